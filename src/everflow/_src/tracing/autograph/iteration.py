"""What a graph loop can iterate over: tensors, ranges, datasets, iterators, and combinations of them."""

import functools
from collections.abc import Callable, Iterator, Sequence
from typing import Any, NamedTuple

import everflow as tf
from everflow._src.core.conversion import convert_to_tensor
from everflow._src.core.recognition import DistributedDataset
from everflow._src.core.state import state
from everflow._src.core.static import static_value
from everflow._src.core.tensor import Operand, SymbolicTensor


class Source(NamedTuple):
    length: Any  # a tensor, or None if only fetching tells when it ends
    # Given the iteration's number: whether there is an item (None if `length` says so), and a way to get it.
    fetch: Callable[[Any], tuple[Any, Callable[[], Any]]]
    has_stream: bool = False  # whether a fetch can find that there is no item


class Combined:
    """`enumerate` or `zip` of things that a graph loop can iterate over. Elsewhere it is Python's own."""

    def __init__(self, source: Callable[[], Source], python: Callable[[], Iterator[Any]]) -> None:
        self.source = source
        self._python = functools.cache(python)

    def __iter__(self) -> Iterator[Any]:
        return self._python()

    def __next__(self) -> Any:
        return next(self._python())


def is_dataset(value: Any) -> bool:
    return hasattr(type(value), "as_numpy_iterator")


def is_iterator(value: Any) -> bool:
    return hasattr(type(value), "get_next_as_optional")


def _is_ragged(value: Any) -> bool:
    return hasattr(type(value), "nested_row_splits")


def is_staged_iterable(value: Any) -> bool:
    return state.graph is not None and (
        isinstance(value, Operand | Combined | DistributedDataset)
        or is_dataset(value)
        or is_iterator(value)
        or _is_ragged(value)
    )


def source_of(iterable: Any) -> Source:
    if isinstance(iterable, Combined):
        return iterable.source()
    if _is_ragged(iterable):
        return Source(iterable.nrows(tf.int32), lambda index: (None, lambda: iterable[index]))
    if not isinstance(iterable, Operand):
        return _stream(iterable if is_iterator(iterable) else iter(iterable))
    tensor = convert_to_tensor(iterable)
    if isinstance(tensor, SymbolicTensor) and tensor.op.type == "Range" and tensor.dtype.is_integer:
        return _range(*tensor.op.inputs)
    if tensor.shape.rank == 0:
        raise TypeError(f"Cannot iterate over a scalar tensor, {tensor}. For a count, use `tf.range`.")
    return Source(
        convert_to_tensor(length_of(tensor)), lambda index: (None, lambda: tf.gather(tensor, index))
    )


def length_of(tensor: Any) -> Any:
    """The size of the first axis: an int if it is known while tracing."""
    if tensor.shape.rank == 0:
        raise ValueError(f"len() needs a tensor with at least one axis, got {tensor}.")
    size = None if tensor.shape.rank is None else tensor.shape[0]
    return tf.shape(tensor)[0] if size is None else size


def _range(start: Any, limit: Any, delta: Any) -> Source:
    """Counts, so that nothing reads the `Range` op and it never runs."""
    if static_value(start) == 0 and static_value(delta) == 1:
        return Source(limit, lambda index: (None, lambda: tf.cast(index, limit.dtype)))
    length = -((start - limit) // delta)
    return Source(length, lambda index: (None, lambda: start + tf.cast(index, start.dtype) * delta))


def _stream(iterator: Any) -> Source:
    def fetch(index: Any) -> tuple[Any, Callable[[], Any]]:
        optional = iterator.get_next_as_optional()
        return optional.has_value(), optional.get_value

    return Source(None, fetch, has_stream=True)


def enumerated(iterable: Any, start: Any) -> Source:
    source = source_of(iterable)

    def fetch(index: Any) -> tuple[Any, Callable[[], Any]]:
        present, get = source.fetch(index)
        return present, lambda: (index + tf.cast(start, index.dtype), get())

    return source._replace(fetch=fetch)


def zipped(iterables: Sequence[Any]) -> Source:
    sources = [source_of(iterable) for iterable in iterables]
    lengths = [source.length for source in sources if source.length is not None]
    if len({length.dtype for length in lengths}) > 1:
        lengths = [tf.cast(length, tf.int64) for length in lengths]

    def fetch(index: Any) -> tuple[Any, Callable[[], Any]]:
        fetched = [source.fetch(index) for source in sources]
        flags = [present for present, _ in fetched if present is not None]
        present = functools.reduce(tf.logical_and, flags) if flags else None
        return present, lambda: tuple(get() for _, get in fetched)

    length = functools.reduce(tf.minimum, lengths) if lengths else None
    return Source(length, fetch, any(source.has_stream for source in sources))
