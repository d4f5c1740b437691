"""The older function forms of `save`, `load` and `snapshot`."""

from collections.abc import Callable
from typing import Any

from everflow._src.core.exports import export
from everflow._src.data.dataset import Dataset


@export("data.experimental.save")
def save(
    dataset: Dataset, path: Any, compression: Any = None, shard_func: Any = None, checkpoint_args: Any = None
) -> None:
    """The same as `dataset.save`."""
    dataset.save(path, compression, shard_func, checkpoint_args)


@export("data.experimental.load")
def load(path: Any, element_spec: Any = None, compression: Any = None, reader_func: Any = None) -> Dataset:
    """The same as `tf.data.Dataset.load`."""
    return Dataset.load(path, element_spec, compression, reader_func)


@export("data.experimental.snapshot")
def snapshot(
    path: Any, compression: Any = "AUTO", reader_func: Any = None, shard_func: Any = None
) -> Callable[[Dataset], Dataset]:
    """`Dataset.snapshot`, as a function for `Dataset.apply`."""
    return lambda dataset: dataset.snapshot(path, compression, reader_func, shard_func)
