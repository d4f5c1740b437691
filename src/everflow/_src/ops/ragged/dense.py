"""Ragged tensors to and from dense and sparse ones."""

from __future__ import annotations

import itertools
from collections.abc import Sequence
from typing import Any

import numpy as np

import everflow as tf
from everflow._src.core import dtypes
from everflow._src.core.conversion import convert_to_tensor
from everflow._src.core.dtypes import DType
from everflow._src.core.op import Op
from everflow._src.core.shapes import TensorShape
from everflow._src.core.static import static_items
from everflow._src.core.tensor import Tensor
from everflow._src.ops.array_rules import scalar
from everflow._src.ops.checks import checked
from everflow._src.ops.families import INDEX
from everflow._src.ops.ragged import partition as rows
from everflow._src.ops.sparse.tensor import as_sparse


def _levels(tensors: Sequence[Any], kinds: Sequence[str]) -> list[np.ndarray]:
    """The row splits of each level, from the op's description of them."""
    levels: list[np.ndarray] = []
    nrows = None
    for tensor, kind in zip(tensors, kinds, strict=True):
        if kind == "FIRST_DIM_SIZE":
            nrows = int(tensor)
            continue
        if kind == "VALUE_ROWIDS" and nrows is not None:
            if (np.diff(tensor) < 0).any() or (tensor.size and tensor[-1] >= nrows):
                raise ValueError("The value row ids must be sorted, and less than the number of rows.")
            tensor = np.searchsorted(tensor, np.arange(nrows + 1))
        elif kind != "ROW_SPLITS":
            raise ValueError(f"Cannot use the row partition types {list(kinds)}.")
        if tensor.ndim != 1 or not tensor.size or tensor[0] or (np.diff(tensor) < 0).any():
            raise ValueError("Row splits must be a sorted vector that starts at zero.")
        if levels and len(tensor) - 1 != nrows:
            raise ValueError("The row partitions do not fit each other.")
        levels.append(tensor)
        nrows = int(tensor[-1])
    return levels


def _to_tensor(shape: Any, values: Any, default: Any, *tensors: Any, row_partition_types: Any) -> Any:
    levels = _levels(tensors, row_partition_types)
    if not levels or not values.ndim or levels[-1][-1] != len(values):
        raise ValueError("The row partitions do not fit the values.")
    lengths = [np.diff(splits) for splits in levels]
    dims = [len(lengths[0]), *[int(each.max(initial=0)) for each in lengths], *values.shape[1:]]
    if shape.ndim:
        if len(shape) != len(dims):
            raise ValueError(f"`shape` has rank {len(shape)}, but the ragged tensor has rank {len(dims)}.")
        dims = [own if wanted < 0 else wanted for own, wanted in zip(dims, shape.tolist(), strict=True)]
    if np.ndim(default) >= values.ndim:
        raise ValueError(f"`default_value` of shape {default.shape} must broadcast to {values.shape[1:]}.")
    result = np.empty(dims, values.dtype)
    result[...] = default
    places = [np.arange(len(lengths[0]))]
    for splits, each in zip(levels, lengths, strict=True):
        places = [*[np.repeat(place, each) for place in places], rows.positions_array(splits)]
    inside = np.logical_and.reduce([place < size for place, size in zip(places, dims, strict=False)])
    if not inside.all():
        places, values = [place[inside] for place in places], values[inside]
    inner: list[Any] = [slice(min(pair)) for pair in zip(dims[len(places) :], values.shape[1:], strict=True)]
    result[*places, *inner] = values[:, *inner]
    return result


def _to_tensor_shape(
    shape: Tensor, values: Tensor, default: Tensor, *tensors: Tensor, row_partition_types: Any
) -> TensorShape:
    ragged_rank = len(tensors) - row_partition_types.count("FIRST_DIM_SIZE")
    nrows = rows.Partition(tensors[0]).static_nrows if row_partition_types[0] == "ROW_SPLITS" else None
    own = TensorShape([nrows] + [None] * ragged_rank).concatenate(values.shape[1:])
    if shape.shape.rank == 0:
        return own
    if (wanted := static_items(shape)) is None:
        return TensorShape(None).with_rank(own.rank)
    pairs = zip(own.with_rank(len(wanted)), wanted, strict=True)
    return TensorShape([size if asked == -1 else asked for size, asked in pairs])


def _sources(
    g: Tensor, values: Tensor, tensors: Sequence[Tensor], row_partition_types: Any
) -> tuple[Any, Any]:
    """For each element of the output, its flat index among the values, or -1; and the number of values."""
    count = tf.size(values, dtypes.int64)
    numbers = tf.reshape(tf.range(count), tf.shape(values))
    inputs = (tf.shape(g, dtypes.int64), numbers, -1, *tensors)
    return RaggedTensorToTensor(*inputs, row_partition_types=row_partition_types), count


def _values_grad(g: Tensor, values_like: Tensor, row_partition_tensors: Any, row_partition_types: Any) -> Any:
    sources, count = _sources(g, values_like, row_partition_tensors, row_partition_types)
    return tf.reshape(tf.math.unsorted_segment_sum(g, sources, count), tf.shape(values_like))


def _default_grad(
    g: Tensor,
    values_like: Tensor,
    default_value_like: Tensor,
    row_partition_tensors: Any,
    row_partition_types: Any,
) -> Any:
    sources, _ = _sources(g, values_like, row_partition_tensors, row_partition_types)
    count, dims = tf.size(default_value_like), tf.shape(default_value_like)
    targets = tf.where(sources < 0, tf.reshape(tf.range(count), dims), -1)
    return tf.reshape(tf.math.unsorted_segment_sum(g, targets, count), dims)


RaggedTensorToTensor = Op(
    "RaggedTensorToTensor",
    "shape: Tshape, values: T, default_value: T, row_partition_tensors: num_row_partition_tensors*Tindex"
    " -> result: T",
    types={"Tindex": INDEX, "Tshape": INDEX},
    numpy=_to_tensor,
    shape=_to_tensor_shape,
    grad={"values": _values_grad, "default_value": _default_grad},
)


def to_tensor(ragged: Any, default_value: Any, shape: Any) -> Any:
    dtype = ragged.dtype
    default = scalar(0, dtype) if default_value is None else convert_to_tensor(default_value, dtype)
    if isinstance(shape, TensorShape):
        shape = shape._dims
    if shape is None and ragged.shape.rank is not None:
        shape = [None] * ragged.shape.rank
    if shape is None:
        shape = np.int64(-1)
    elif isinstance(shape, list | tuple):
        sizes = [own if size is None else size for own, size in itertools.zip_longest(ragged.shape, shape)]
        shape = tf.stack(
            [tf.cast(-1 if size is None else size, dtypes.int64) for size in sizes[: len(shape)]]
        )
    splits = ragged.nested_row_splits
    kinds = ("ROW_SPLITS",) * len(splits)
    return RaggedTensorToTensor(shape, ragged.flat_values, default, *splits, row_partition_types=kinds)


def _trimmed(ragged: Any, lengths: Any) -> Any:
    """The first `lengths[i]` values of each row."""
    partition = ragged._partition
    lengths = tf.cast(rows.as_indices(lengths, "lengths"), partition.dtype)
    fits = tf.equal(rows.length_of(lengths, partition.dtype), partition.nrows())
    lengths = checked(lengths, fits, "`lengths` must have an item for each row.")
    starts = partition.splits[:-1]
    kept, indices = rows.ranges(starts, starts + tf.minimum(lengths, partition.lengths()))
    return rows.nested(tf.gather(ragged.values, indices), [kept])


def _trimmed_levels(ragged: Any, levels: Sequence[Any]) -> Any:
    ragged = _trimmed(ragged, levels[0])
    return ragged.with_values(_trimmed_levels(ragged.values, levels[1:])) if levels[1:] else ragged


def _lengths_before_padding(ragged: Any, padding: Any) -> Any:
    values = ragged.values
    padding = convert_to_tensor(padding, values.dtype)
    if values.shape.rank is not None:
        padding.shape.with_rank_at_most(values.shape.rank - 1)
    is_data = tf.reduce_any(tf.not_equal(values, padding), tf.range(1, tf.rank(values)))
    partition = ragged._partition
    ends = (partition.positions() + 1) * tf.cast(is_data, partition.dtype)
    return tf.maximum(tf.math.unsorted_segment_max(ends, partition.rowids(), partition.nrows()), 0)


def from_tensor(tensor: Any, lengths: Any, padding: Any, ragged_rank: int, dtype: DType) -> Any:
    if lengths is not None and padding is not None:
        raise ValueError("Specify argument `lengths` or `padding`, but not both.")
    if not isinstance(ragged_rank, int):
        raise TypeError(f"`ragged_rank` must be an int, got {ragged_rank!r}.")
    if ragged_rank <= 0:
        raise ValueError(f"`ragged_rank` must be greater than 0, got {ragged_rank}.")
    levels = [] if lengths is None else [lengths]
    if isinstance(lengths, list | tuple) and lengths and np.ndim(lengths[0]):
        if ragged_rank not in (1, len(lengths)):
            raise ValueError(f"`ragged_rank` is {ragged_rank}, but `lengths` has {len(lengths)} levels.")
        levels, ragged_rank = list(lengths), len(lengths)
    tensor = convert_to_tensor(tensor)
    tensor.shape.with_rank_at_least(ragged_rank + 1)
    ragged = rows.with_ragged_rank(tensor, ragged_rank, dtype)
    if len(levels) > 1:
        return _trimmed_levels(ragged, levels)
    if not levels and padding is None:
        return ragged
    *outer, last = ragged._partitions
    innermost = rows.nested(ragged.flat_values, [last])
    lengths = levels[0] if levels else _lengths_before_padding(innermost, padding)
    return rows.nested(_trimmed(innermost, lengths), outer)


def to_sparse(ragged: Any) -> Any:
    ragged = ragged.with_row_splits_dtype(dtypes.int64)
    ragged = rows.with_ragged_rank(ragged, rows.rank_of(ragged, "to_sparse") - 1, dtypes.int64)
    places = [tf.range(ragged.nrows())]
    for partition in ragged._partitions:
        rowids = partition.rowids()
        places = [*[tf.gather(place, rowids) for place in places], partition.positions()]
    return tf.SparseTensor(tf.stack(places, 1), ragged.flat_values, ragged.bounding_shape())


def from_sparse(sparse: Any, dtype: DType) -> Any:
    sparse = as_sparse(sparse)
    if sparse.shape.rank not in (None, 2):
        raise ValueError(f"rank(st_input) must be 2, got shape {sparse.shape}.")
    indices = tf.cast(sparse.indices, dtype)
    partition = rows.from_rowids(indices[:, 0], tf.cast(sparse.dense_shape[0], dtype), validate=True)
    message = "SparseTensor is not right-ragged: each row must be filled from its start, in order."
    splits = checked(partition.splits, tf.equal(indices[:, 1], partition.positions()), message)
    return rows.nested(sparse.values, [rows.Partition(splits)])
