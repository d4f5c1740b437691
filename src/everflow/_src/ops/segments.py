"""Reductions over the rows that share an id."""

from __future__ import annotations

import math
from collections.abc import Callable, Collection
from typing import Any

import numpy as np

import everflow as tf
from everflow._src.core import dtypes
from everflow._src.core.conversion import convert_to_tensor
from everflow._src.core.dtypes import DType
from everflow._src.core.exports import export
from everflow._src.core.lowering import Batch, Lowering, require
from everflow._src.core.op import Op, Rule
from everflow._src.core.overloads import overloadable
from everflow._src.core.shapes import TensorShape
from everflow._src.core.static import static_value
from everflow._src.core.tensor import Tensor
from everflow._src.ops.families import INDEX, NUMERIC, REAL, conj
from everflow._src.ops.precision import widened


def _unsorted_shape(data: Tensor, ids: Tensor, num_segments: Tensor) -> TensorShape:
    if num_segments.shape.rank not in (None, 0):
        raise ValueError(f"`num_segments` must be a scalar, got a tensor of shape {num_segments.shape}.")
    count = static_value(num_segments)
    if count is not None and count < 0:
        raise ValueError(f"`num_segments` must not be negative, got {count}.")
    rank = ids.shape.rank
    if rank is None or data.shape.rank is None:
        return TensorShape(None)
    if not data.shape[:rank].is_compatible_with(ids.shape):
        raise ValueError(f"the shape of `data`, {data.shape}, must start with that of the ids, {ids.shape}.")
    return TensorShape([None if count is None else int(count)]) + data.shape[rank:]


def _scattered(ufunc: np.ufunc, start: Any, data: Any, ids: Any, count: int) -> Any:
    """Combines each row of `data` into the row of its id. Negative ids are dropped."""
    if data.shape[: ids.ndim] != ids.shape:
        raise ValueError("the shape of `data` must start with that of the ids.")
    row_shape = data.shape[ids.ndim :]
    width = math.prod(row_shape)
    rows, ids = widened(data).reshape(ids.size, width), ids.reshape(-1).astype(np.intp)
    if ids.size and ids.max() >= count:
        raise ValueError(f"the segment id {ids.max()} is out of range [0, {count}).")
    if ids.size and ids.min() < 0:
        rows, ids = rows[ids >= 0], ids[ids >= 0]
    result = np.full(count * width, start, rows.dtype)
    # `ufunc.at` is many times quicker on a vector than on rows.
    ufunc.at(result, (ids[:, None] * width + np.arange(width)).reshape(-1), rows.reshape(-1))
    return result.reshape(count, *row_shape).astype(data.dtype, copy=False)


def _unsorted(
    name: str, types: Collection[DType], ufunc: np.ufunc, method: str, start: Rule, grad: Rule
) -> Op:
    """`method` is that of jax's `array.at[...]`, and `start(dtype)` the value of an empty segment."""

    def numpy(data: Any, ids: Any, count: Any) -> Any:
        return _scattered(ufunc, start(dtypes.BY_NUMPY[data.dtype]), data, ids, count.item())

    def xla(cx: Lowering, data: Any, ids: Any, count: Any) -> Any:
        count, rows = count.item(), widened(data)
        ids = ids.astype(np.int64)
        cx.require(ids < count)
        result = cx.jnp.full((count, *data.shape[ids.ndim :]), start(dtypes.BY_NUMPY[data.dtype]), rows.dtype)
        if count:
            result = getattr(result.at[cx.jnp.where(ids < 0, count, ids)], method)(rows, mode="drop")
        return result.astype(data.dtype)

    def batch(batch: Batch, data: Tensor, ids: Tensor, count: Tensor) -> Any:
        if batch.mapped[2] or ids.shape.rank is None:
            return NotImplemented
        ids, count = tf.cast(batch.stacked(1), dtypes.int64), tf.cast(count, dtypes.int64)
        size = tf.cast(batch.size, dtypes.int64)
        offsets = tf.reshape(tf.range(size) * count, [-1] + [1] * (len(ids.shape) - 1))
        # An id past the end must stay so, and not land in the next element's segments.
        ids = tf.where(ids < 0, ids, tf.where(ids < count, ids + offsets, size * count))
        flat = op(batch.stacked(0), ids, size * count)
        return tf.reshape(flat, tf.concat([[size, count], tf.shape(flat, dtypes.int64)[1:]], 0))

    op = Op(
        name,
        "data: T, segment_ids: Tindices, num_segments: Tnumsegments -> output: T",
        types={"T": types, "Tindices": INDEX | {dtypes.int16}, "Tnumsegments": INDEX},
        static=["num_segments"],
        numpy=numpy,
        xla=xla,
        shape=_unsorted_shape,
        batch=batch,
        grad={"data": grad},
    )
    return op


def _rows_for(values: Tensor, ids: Tensor) -> Any:
    """The row of `values` for each id, and zeros for negative ids."""
    known = static_value(ids)
    if known is not None and (known >= 0).all():
        return tf.gather(values, ids)
    blank = tf.zeros(tf.concat([[1], tf.shape(values)[1:]], 0), values.dtype)
    return tf.gather(tf.concat([blank, values], 0), tf.maximum(ids + 1, 0))


def _extreme_grad(g: Tensor, data: Tensor, segment_ids: Tensor, output: Tensor) -> Any:
    """Rows that tie share the gradient equally."""
    winners = tf.cast(tf.equal(data, _rows_for(output, segment_ids)), g.dtype)
    ties = UnsortedSegmentSum(winners, segment_ids, tf.shape(output)[0])
    return winners * _rows_for(g / tf.maximum(ties, 1), segment_ids)


def _prod_grad(g: Tensor, data: Tensor, segment_ids: Tensor) -> Any:
    """The product of the other rows of the segment, where zeros are counted and not divided by."""
    count, is_zero = tf.shape(g)[0], tf.equal(data, 0)
    nonzero, zeros = tf.where(is_zero, 1, data), tf.cast(is_zero, dtypes.int32)
    other_zeros = _rows_for(UnsortedSegmentSum(zeros, segment_ids, count), segment_ids) - zeros
    others = _rows_for(UnsortedSegmentProd(nonzero, segment_ids, count), segment_ids) / nonzero
    return _rows_for(g, segment_ids) * conj(tf.where(other_zeros > 0, 0, others))


def _sum_grad(g: Tensor, segment_ids: Tensor) -> Any:
    return _rows_for(g, segment_ids)


UnsortedSegmentSum = _unsorted("UnsortedSegmentSum", NUMERIC, np.add, "add", lambda dtype: 0, _sum_grad)
UnsortedSegmentProd = _unsorted(
    "UnsortedSegmentProd", NUMERIC, np.multiply, "multiply", lambda dtype: 1, _prod_grad
)
UnsortedSegmentMax = _unsorted(
    "UnsortedSegmentMax", REAL, np.maximum, "max", lambda dtype: dtype.min, _extreme_grad
)
UnsortedSegmentMin = _unsorted(
    "UnsortedSegmentMin", REAL, np.minimum, "min", lambda dtype: dtype.max, _extreme_grad
)


def _sorted_shape(data: Tensor, ids: Tensor) -> TensorShape:
    data.shape.with_rank_at_least(1)[:1].merge_with(ids.shape.with_rank(1))
    known = static_value(ids)
    count = None if known is None else max(int(known.max(initial=-1)) + 1, 0)
    return TensorShape([count]).concatenate(data.shape[1:])


def _sorted(name: str, types: Collection[DType], ufunc: np.ufunc, grad: Rule, mean: bool = False) -> Op:
    def numpy(data: Any, ids: Any) -> Any:
        if ids.ndim != 1 or data.shape[:1] != ids.shape:
            raise ValueError("there must be one segment id for each row of `data`.")
        steps = np.diff(ids, prepend=-1)
        require(np, (ids >= 0) & (steps >= 0), lambda: "the segment ids must be sorted and not negative.")
        starts, rows = np.flatnonzero(steps), widened(data)
        result = np.full((ids.max(initial=-1) + 1, *data.shape[1:]), ufunc.identity or 0, data.dtype)
        combined = ufunc.reduceat(rows, starts)
        if mean:
            sizes = np.diff(starts, append=ids.size).reshape(-1, *[1] * (data.ndim - 1))
            exact = data.dtype.kind in "iu"
            combined = np.sign(combined) * (abs(combined) // sizes) if exact else combined / sizes
        result[ids[starts]] = combined
        return result

    return Op(
        name,
        "data: T, segment_ids: Tindices -> output: T",
        types={"T": types, "Tindices": INDEX},
        numpy=numpy,
        shape=_sorted_shape,
        grad={"data": grad},
    )


def _sizes_like(sums: Tensor, ids: Any) -> Any:
    """The number of rows in each segment, at least 1, shaped to divide `sums`."""
    dims = tf.shape(sums)
    sizes = tf.maximum(UnsortedSegmentSum(tf.ones_like(ids, dtypes.int32), ids, dims[0]), 1)
    return tf.reshape(tf.cast(sizes, sums.dtype), tf.concat([dims[:1], tf.ones_like(dims[1:])], 0))


SegmentSum = _sorted("SegmentSum", NUMERIC, np.add, lambda g, segment_ids: tf.gather(g, segment_ids))
SegmentProd = _sorted("SegmentProd", NUMERIC, np.multiply, _prod_grad)
SegmentMax = _sorted("SegmentMax", REAL, np.maximum, _extreme_grad)
SegmentMin = _sorted("SegmentMin", REAL, np.minimum, _extreme_grad)
SegmentMean = _sorted(
    "SegmentMean",
    NUMERIC,
    np.add,
    lambda g, segment_ids: tf.gather(g / _sizes_like(g, segment_ids), segment_ids),
    mean=True,
)


def _unsorted_function(op: Op, what: str) -> Callable[..., Any]:
    def function(data: Any, segment_ids: Any, num_segments: Any, name: str | None = None) -> Any:
        return op(data, segment_ids, num_segments, name=name)

    function.__name__ = function.__qualname__ = f"unsorted_segment_{op.name[15:].lower()}"
    function.__doc__ = f"The {what} of the rows with each id below `num_segments`. Negative ids are dropped."
    return overloadable(function)


def _sorted_function(op: Op, what: str) -> Callable[..., Any]:
    def function(data: Any, segment_ids: Any, name: str | None = None) -> Any:
        return op(data, segment_ids, name=name)

    function.__name__ = function.__qualname__ = f"segment_{op.name[7:].lower()}"
    function.__doc__ = f"The {what} of the rows with each id. The ids must be sorted."
    return function


@export("math.unsorted_segment_mean")
@overloadable
def unsorted_segment_mean(data: Any, segment_ids: Any, num_segments: Any, name: str | None = None) -> Any:
    """The mean of the rows with each id below `num_segments`, and 0 where there are none."""
    ids = convert_to_tensor(segment_ids, dtype_hint=dtypes.int64)
    sums = UnsortedSegmentSum(data, ids, num_segments)
    return tf.divide(sums, _sizes_like(sums, ids), name)


@export("math.unsorted_segment_sqrt_n")
@overloadable
def unsorted_segment_sqrt_n(data: Any, segment_ids: Any, num_segments: Any, name: str | None = None) -> Any:
    """The sum of the rows with each id below `num_segments`, over the square root of their number."""
    ids = convert_to_tensor(segment_ids, dtype_hint=dtypes.int64)
    sums = UnsortedSegmentSum(data, ids, num_segments)
    return tf.divide(sums, tf.sqrt(_sizes_like(sums, ids)), name)


unsorted_segment_sum = export("math.unsorted_segment_sum")(_unsorted_function(UnsortedSegmentSum, "sum"))
unsorted_segment_prod = export("math.unsorted_segment_prod")(
    _unsorted_function(UnsortedSegmentProd, "product")
)
unsorted_segment_max = export("math.unsorted_segment_max")(_unsorted_function(UnsortedSegmentMax, "maximum"))
unsorted_segment_min = export("math.unsorted_segment_min")(_unsorted_function(UnsortedSegmentMin, "minimum"))
segment_sum = export("math.segment_sum")(_sorted_function(SegmentSum, "sum"))
segment_prod = export("math.segment_prod")(_sorted_function(SegmentProd, "product"))
segment_max = export("math.segment_max")(_sorted_function(SegmentMax, "maximum"))
segment_min = export("math.segment_min")(_sorted_function(SegmentMin, "minimum"))
segment_mean = export("math.segment_mean")(_sorted_function(SegmentMean, "mean"))
