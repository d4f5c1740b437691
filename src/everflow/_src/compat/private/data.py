"""`tensorflow.python.data.experimental`."""

from typing import Any

import numpy as np

import everflow as tf
from everflow._src.core.exports import export
from everflow._src.data.stage import Stage
from everflow._src.data.stages import background, batching, caching, mapping, sequence, shuffling

_UNKNOWN = -1
_KEEP_BATCHES = (
    background.Prefetch,
    caching.MemoryCache,
    mapping.Filter,
    mapping.TakeWhile,
    sequence.AssertCardinality,
    sequence.IgnoreErrors,
    sequence.Repeat,
    sequence.Shard,
    sequence.Skip,
    sequence.Take,
    sequence.WithOptions,
    shuffling.Shuffle,
)


@export("python.data.experimental.ops.distribute.compute_batch_size")
def compute_batch_size(dataset: Any) -> Any:
    """The size of a dataset's full batches, from its shapes or its last batching. -1 if it is not known."""
    shapes = [getattr(spec, "shape", None) for spec in tf.nest.flatten(dataset.element_spec)]
    sizes = {shape[0] if shape is not None and shape.rank else None for shape in shapes}
    return tf.constant(
        _batched_to(dataset._variant_tensor._value) if None in sizes else _only(sizes), tf.int64
    )


def _only(sizes: set[Any]) -> int:
    return int(*sizes) if len(sizes) == 1 else _UNKNOWN


def _batched_to(stage: Stage) -> int:
    if isinstance(stage, batching.Batch):
        return stage.batch_size
    if isinstance(stage, batching.Rebatch):
        return _only(set(np.ravel(stage.batch_sizes)))
    if isinstance(stage, (*_KEEP_BATCHES, sequence.Concatenate, sequence.Zip)):
        return _only(set(map(_batched_to, stage.inputs)))
    return _UNKNOWN
