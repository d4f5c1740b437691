"""Counts of integers, as sparse tensors."""

from __future__ import annotations

from typing import Any

import everflow as tf
from everflow._src.core import dtypes
from everflow._src.core.conversion import convert_to_tensor
from everflow._src.core.exports import export
from everflow._src.ops.checks import checked


def _flat_values(value: Any) -> Any:
    if isinstance(value, tf.SparseTensor | tf.RaggedTensor):
        return _flat_values(value.values)
    return tf.reshape(value, [-1])


def _flat_weights(weights: Any, values: Any) -> Any:
    flat, message = _flat_values(weights), "`weights` must have a weight at the place of each value."
    if isinstance(values, tf.SparseTensor) and isinstance(weights, tf.SparseTensor):
        return checked(flat, tf.equal(values.indices, weights.indices), message)
    if isinstance(values, tf.RaggedTensor) and isinstance(weights, tf.RaggedTensor):
        for ours, theirs in zip(values.nested_row_splits, weights.nested_row_splits, strict=False):
            flat = checked(flat, tf.equal(ours, theirs), message)
    return flat


def _rows(value: Any) -> tuple[Any, Any]:
    """The row of each of `_flat_values`, and the number of rows."""
    if isinstance(value, tf.SparseTensor):
        return value.indices[:, 0], value.dense_shape[0]
    if isinstance(value, tf.RaggedTensor):
        return tf.cast(value.value_rowids(), dtypes.int64), value.nrows(dtypes.int64)
    count, width = tf.unstack(tf.shape(value, dtypes.int64), 2)
    return tf.repeat(tf.range(count), width), count


@export("sparse.bincount")
def bincount(
    values: Any,
    weights: Any = None,
    axis: int | None = 0,
    minlength: int | None = None,
    maxlength: int | None = None,
    binary_output: bool = False,
    name: str | None = None,
) -> Any:
    """How often each integer occurs, or the sum of its `weights`. With `axis=-1`, in each row of a matrix."""
    if axis not in (None, 0, -1):
        raise ValueError(f"`axis` must be 0 or -1, got {axis}.")
    if weights is not None and binary_output:
        raise ValueError("Only one of `weights` and `binary_output` can be given.")
    values = values if isinstance(values, tf.SparseTensor | tf.RaggedTensor) else convert_to_tensor(values)
    bins = tf.cast(_flat_values(values), dtypes.int64)
    bins = checked(bins, bins >= 0, "Input values must all be non-negative.")
    amounts = tf.ones_like(_flat_values(values)) if weights is None else _flat_weights(weights, values)
    by_row = axis == -1 and values.shape.with_rank_at_most(2).rank != 1
    rows, row_count = _rows(values) if by_row else (tf.zeros_like(bins), 1)
    width = tf.maximum(tf.maximum(tf.reduce_max(bins), 0) + 1, minlength or 0)
    if maxlength is not None:
        width = tf.constant(maxlength, dtypes.int64)
        rows, bins, amounts = (tf.boolean_mask(part, bins < width) for part in (rows, bins, amounts))
    places, groups = tf.unique(rows * width + bins)
    totals = tf.math.unsorted_segment_sum(amounts, groups, tf.size(places))
    indices, shape = (
        ([places // width, places % width], [row_count, width]) if by_row else ([places], [width])
    )
    counts = tf.SparseTensor(tf.stack(indices, 1), tf.ones_like(totals) if binary_output else totals, shape)
    return tf.sparse.reorder(counts, name)


def dense_bincount(
    arr: Any,
    weights: Any = None,
    minlength: Any = None,
    maxlength: Any = None,
    dtype: Any = dtypes.int32,
    name: str | None = None,
    axis: int | None = None,
    binary_output: bool = False,
) -> Any:
    """`tf.math.bincount` of a sparse or ragged tensor."""
    counts = bincount(arr, weights, axis, binary_output=binary_output)
    width = tf.maximum(tf.reduce_max(counts.indices[:, -1]), -1) + 1
    width = width if minlength is None else tf.maximum(width, tf.cast(minlength, dtypes.int64))
    width = width if maxlength is None else tf.minimum(width, tf.cast(maxlength, dtypes.int64))
    kept = tf.sparse.retain(counts, counts.indices[:, -1] < width)
    values = tf.cast(kept.values, dtype) if weights is None else kept.values
    return tf.scatter_nd(kept.indices, values, tf.concat([counts.dense_shape[:-1], [width]], 0), name=name)
