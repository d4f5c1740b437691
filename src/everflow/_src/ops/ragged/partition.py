"""How a run of values is divided into rows, and the ways of describing that."""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from typing import Any, NamedTuple

import numpy as np

import everflow as tf
from everflow._src.core import dtypes
from everflow._src.core.conversion import convert_to_tensor
from everflow._src.core.dtypes import DType
from everflow._src.core.exports import export
from everflow._src.core.op import Op, no_gradient
from everflow._src.core.shapes import TensorShape
from everflow._src.core.tensor import Tensor
from everflow._src.ops.array_rules import static_int
from everflow._src.ops.checks import checked
from everflow._src.ops.families import INDEX


def splits_array(lengths: Any, dtype: Any = np.int64) -> np.ndarray:
    """The row splits for row lengths, in NumPy."""
    splits = np.zeros(len(lengths) + 1, np.int64)
    np.cumsum(lengths, out=splits[1:], dtype=np.int64)
    if splits[-1] > np.iinfo(dtype).max:
        raise ValueError(f"{splits[-1]} values are too many for row splits of {np.dtype(dtype)}.")
    return splits.astype(dtype, copy=False)


def positions_array(splits: np.ndarray) -> np.ndarray:
    """The place of each value within its row, in NumPy."""
    return np.arange(splits[-1]) - np.repeat(splits[:-1], np.diff(splits))


def _range(starts: Any, limits: Any, deltas: Any, Tsplits: DType) -> Any:
    if max(starts.ndim, limits.ndim, deltas.ndim) > 1:
        raise ValueError("starts, limits and deltas must be scalars or vectors.")
    if len({part.shape for part in (starts, limits, deltas) if part.ndim}) > 1:
        raise ValueError("starts, limits and deltas must have the same shape.")
    starts, limits, deltas = np.broadcast_arrays(np.atleast_1d(starts), limits, deltas)
    if not deltas.all():
        raise ValueError("Requires delta != 0")
    if starts.dtype.kind == "i":
        sizes = -((starts.astype(np.int64) - limits) // deltas)
    else:
        sizes = np.ceil((limits - starts) / deltas)
    sizes = np.maximum(sizes, 0)
    if not sizes.sum(dtype=np.float64) < 2**62:
        raise ValueError("The ranges must have a finite size that fits the row splits.")
    sizes = sizes.astype(np.int64)
    splits = splits_array(sizes, Tsplits.numpy)
    values = np.repeat(starts, sizes) + positions_array(splits) * np.repeat(deltas, sizes)
    return splits, values.astype(starts.dtype, copy=False)


def _range_shape(*parts: Tensor, Tsplits: DType) -> list[TensorShape]:
    rows = TensorShape([None if any(part.shape.rank != 0 for part in parts) else 1])
    for part in parts:
        if part.shape.with_rank_at_most(1).rank:
            rows = rows.merge_with(part.shape)
    return [TensorShape([None if rows[0] is None else rows[0] + 1]), TensorShape([None])]


RaggedRange = Op(
    "RaggedRange",
    "starts: T, limits: T, deltas: T -> rt_nested_splits: Tsplits, rt_dense_values: T",
    types={"T": INDEX | {dtypes.bfloat16, dtypes.float32, dtypes.float64}, "Tsplits": INDEX},
    defaults={"Tsplits": dtypes.int64},
    numpy=_range,
    shape=_range_shape,
    grad=no_gradient,
)


def _places(splits: np.ndarray) -> Any:
    rowids = np.repeat(np.arange(len(splits) - 1, dtype=splits.dtype), np.diff(splits))
    return rowids, np.arange(len(rowids), dtype=splits.dtype) - splits[rowids]


# `tf.repeat` and `RaggedRange` can give the same, at many times the cost for a small batch.
Places = Op(
    "_RaggedPlaces",
    "splits: T -> rowids: T, positions: T",
    types={"T": INDEX},
    numpy=_places,
    shape=lambda splits: [TensorShape([None])] * 2,
    grad=no_gradient,
)


class Partition(NamedTuple):
    """Row `i` holds the values from `splits[i]` up to `splits[i + 1]`."""

    splits: Any
    uniform: Any = None  # the length of every row, where the dimension is not ragged

    @property
    def dtype(self) -> DType:
        return self.splits.dtype

    @property
    def static_nrows(self) -> int | None:
        count = self.splits.shape.with_rank(1)[0]
        return None if count is None else count - 1

    @property
    def static_length(self) -> int | None:
        return None if self.uniform is None else static_int(self.uniform)

    def nrows(self) -> Any:
        return length_of(self.splits, self.dtype) - 1

    def lengths(self) -> Any:
        return self.splits[1:] - self.splits[:-1]

    def rowids(self) -> Any:
        return Places(self.splits)[0]

    def positions(self) -> Any:
        """The place of each value within its row."""
        return Places(self.splits)[1]

    def longest(self) -> Any:
        return tf.maximum(tf.reduce_max(self.lengths()), 0) if self.uniform is None else self.uniform

    def cast(self, dtype: DType) -> Partition:
        if dtype is self.dtype:
            return self
        return Partition(*[None if part is None else tf.cast(part, dtype) for part in self])

    def take(self, rows: Any) -> tuple[Partition, Any]:
        """The partition of some rows, and the indices of their values."""
        taken, indices = ranges(tf.gather(self.splits[:-1], rows), tf.gather(self.splits[1:], rows))
        return Partition(taken.splits, self.uniform), indices


def ranges(starts: Any, limits: Any, deltas: Any = 1) -> tuple[Partition, Any]:
    """A row of indices for each limit."""
    splits, values = RaggedRange(starts, limits, deltas, Tsplits=limits.dtype)
    return Partition(splits), values


def length_of(values: Any, dtype: DType) -> Any:
    """The size of the first axis of a dense or ragged tensor."""
    if not isinstance(values, Tensor):
        return values.nrows(dtype)
    size = values.shape[0]
    return tf.shape(values, dtype)[0] if size is None else convert_to_tensor(size, dtype)


def as_indices(value: Any, name: str, hint: DType | None = None, rank: int | None = 1) -> Any:
    """A description of rows as an integer tensor. Plain values become `hint`, or int64."""
    if isinstance(value, np.ndarray) and value.dtype == np.int32:
        hint = dtypes.int32
    tensor = convert_to_tensor(value, dtype_hint=hint or dtypes.int64)
    if tensor.dtype not in INDEX:
        raise ValueError(f"`{name}` must have dtype int32 or int64, got {tensor.dtype.name}.")
    if rank is not None:
        if tensor.shape.rank not in (None, rank):
            raise ValueError(f"`{name}` must have rank {rank}, got shape {tensor.shape}.")
        tensor.set_shape([None] * rank)
    return tensor


def validated(splits: Any, count: Any, name: str) -> Any:
    """`splits`, checked to divide `count` values. `name` is the argument that they came from."""
    problem = f"`{name}` does not form a valid RaggedTensor:"
    splits = checked(splits, tf.size(splits) > 0, f"{problem} it may not be empty.")
    splits = checked(splits, tf.equal(splits[:1], 0), f"{problem} the first row must start at zero.")
    splits = checked(splits, splits[1:] >= splits[:-1], f"{problem} a row has a negative length.")
    return checked(splits, tf.equal(splits[-1:], count), f"{problem} the rows must hold exactly the values.")


def from_lengths(lengths: Any) -> Partition:
    return Partition(tf.concat([tf.zeros([1], lengths.dtype), tf.cumsum(lengths)], 0))


def from_uniform(length: Any, nrows: Any) -> Partition:
    """`nrows`, a tensor, rows of one length."""
    length = tf.cast(length, nrows.dtype)
    return Partition(tf.range(nrows + 1) * length, length)


def from_rowids(rowids: Any, nrows: Any = None, validate: bool = False) -> Partition:
    """The rows of values whose row numbers, in rising order, are given."""
    if nrows is None:
        nrows = tf.maximum(tf.reduce_max(rowids[-1:]), -1) + 1
    if validate:
        rowids = checked(rowids, rowids[1:] >= rowids[:-1], "The row of each value must be in sorted order.")
        inside = (rowids >= 0) & (rowids < nrows)
        rowids = checked(rowids, inside, "The row of each value must be at least 0 and less than `nrows`.")
    return Partition(tf.searchsorted(rowids, tf.range(nrows + 1), out_type=rowids.dtype))


def is_ragged(value: Any) -> bool:
    return isinstance(value, tf.RaggedTensor)


def nested(values: Any, partitions: Sequence[Partition]) -> Any:
    """`values` divided by partitions, which are listed from the outermost. Nothing is checked."""
    for partition in reversed(partitions):
        values = tf.RaggedTensor(values, partition, internal=True)
    return values


def as_tensor(value: Any, dtype_hint: DType | None = None) -> Any:
    """A dense or ragged tensor."""
    return value if is_ragged(value) else convert_to_tensor(value, dtype_hint=dtype_hint)


def splits_dtype(values: Iterable[Any]) -> DType:
    """The dtype that the row splits of the ragged ones among `values` share."""
    kinds = {value.row_splits.dtype for value in values if is_ragged(value)}
    if len(kinds) > 1:
        raise ValueError(
            "Input RaggedTensors have mismatched row_splits dtypes. Use `with_row_splits_dtype` on them."
        )
    return kinds.pop() if kinds else dtypes.int64


def ragged_rank_of(value: Any) -> int:
    return value.ragged_rank if is_ragged(value) else 0


def rank_of(value: Any, what: str) -> int:
    if value.shape.rank is None:
        raise ValueError(f"{what} needs the rank of its input to be known while tracing.")
    return value.shape.rank


def reshaped_front(dense: Any, count: int, front: Sequence[Any]) -> Any:
    """A dense tensor with other sizes in place of its first `count` axes."""
    sizes = [tf.reshape(tf.cast(size, dtypes.int64), [-1]) for size in front]
    return tf.reshape(dense, tf.concat([*sizes, tf.shape(dense, dtypes.int64)[count:]], 0))


def with_ragged_rank(value: Any, ragged_rank: int, dtype: DType) -> Any:
    """The same tensor with at least this many partitions; the new ones are uniform."""
    if ragged_rank <= ragged_rank_of(value):
        return value
    if not is_ragged(value):
        value.shape.with_rank_at_least(2)
        dims = tf.shape(value, dtype)
        value = nested(reshaped_front(value, 2, [dims[0] * dims[1]]), [from_uniform(dims[1], dims[0])])
    return value.with_values(with_ragged_rank(value.values, ragged_rank - 1, dtype))


@export("ragged.row_splits_to_segment_ids")
def row_splits_to_segment_ids(splits: Any, name: str | None = None, out_type: Any = None) -> Any:
    """The row of each value, from row splits."""
    splits = as_indices(splits, "splits")
    if splits.shape[0] == 0:
        raise ValueError("Invalid row_splits: they may not be empty.")
    return tf.cast(Partition(splits).rowids(), out_type or splits.dtype)


@export("ragged.segment_ids_to_row_splits")
def segment_ids_to_row_splits(
    segment_ids: Any, num_segments: Any = None, out_type: Any = None, name: str | None = None
) -> Any:
    """Row splits, from the row of each value."""
    ids = as_indices(segment_ids, "segment_ids", getattr(num_segments, "dtype", None))
    if num_segments is not None:
        num_segments = tf.cast(as_indices(num_segments, "num_segments", rank=0), ids.dtype)
    ids = checked(ids, ids >= 0, "`segment_ids` must not be negative.")
    return tf.cast(from_rowids(tf.sort(ids), num_segments).splits, out_type or ids.dtype)
