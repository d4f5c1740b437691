"""Positions of extremes, spreads and counts."""

from __future__ import annotations

from typing import Any

import numpy as np

import everflow as tf
from everflow._src.core import dtypes
from everflow._src.core.conversion import convert_to_tensor
from everflow._src.core.dtypes import DType
from everflow._src.core.exports import export
from everflow._src.core.lowering import Batch, require
from everflow._src.core.op import Op, no_gradient
from everflow._src.core.overloads import overloadable
from everflow._src.core.shapes import TensorShape
from everflow._src.core.static import static_value
from everflow._src.core.tensor import Tensor
from everflow._src.ops.array_rules import as_index, past_batch, static_int, unknown_dims
from everflow._src.ops.axes import single_axis
from everflow._src.ops.checks import checked
from everflow._src.ops.families import FLOAT, INDEX, REAL, conj
from everflow._src.ops.precision import widened


def _position_shape(x: Tensor, dimension: Tensor, output_type: DType) -> TensorShape:
    rank, value = x.shape.with_rank_at_least(1).rank, static_value(dimension)
    if rank is None or value is None:
        return unknown_dims(rank and rank - 1)
    axis = single_axis(value, rank)
    return x.shape[:axis] + x.shape[axis + 1 :]


def _position_of_extreme(name: str, worst: float) -> Op:
    def kernel(xp: Any, x: Any, dimension: Any, output_type: DType) -> Any:
        x = widened(x)
        if x.dtype.kind == "f":  # NumPy would choose a NaN, and TensorFlow passes over it
            x = xp.where(xp.isnan(x), worst, x)
        return getattr(x, name.lower())(single_axis(dimension, x.ndim)).astype(output_type.numpy)

    def batch(batch: Batch, x: Tensor, dimension: Tensor, **attrs: Any) -> Any:
        return NotImplemented if batch.mapped[1] else op(x, past_batch(dimension), **attrs)

    op = Op(
        name,
        "input: T, dimension: Tidx -> output: output_type",
        types={
            "T": REAL | {dtypes.bool_},
            "Tidx": INDEX,
            "output_type": INDEX | {dtypes.int16, dtypes.uint16},
        },
        defaults={"output_type": dtypes.int64},
        static=["dimension"],
        kernel=kernel,
        shape=_position_shape,
        batch=batch,
        grad=no_gradient,
    )
    return op


ArgMax = _position_of_extreme("ArgMax", -np.inf)
ArgMin = _position_of_extreme("ArgMin", np.inf)

DenseBincount = Op(
    "DenseBincount",
    "input: Tidx, size: Tidx, weights: T -> output: T",
    types={"Tidx": INDEX, "T": INDEX | {dtypes.float32, dtypes.float64}},
    defaults={"binary_output": False},
    shape=lambda values, size, weights, **attrs: values.shape[:-1].concatenate([static_int(size)]),
)


@DenseBincount.rule("numpy")
def _bincount(values: Any, size: Any, weights: Any, binary_output: bool) -> Any:
    if values.ndim > 2 or values.min(initial=0) < 0:
        raise ValueError("the input must have rank 2 at most, and no negative values.")
    if weights.size and weights.shape != values.shape:
        raise ValueError(f"the weights must have the input's shape, {values.shape}, got {weights.shape}.")
    counts = np.zeros((*values.shape[:-1], size.item()), weights.dtype)
    values = np.atleast_1d(values)
    kept = np.nonzero(values < size)
    np.add.at(counts, (*kept[:-1], values[kept]), np.atleast_1d(weights)[kept] if weights.size else 1)
    return np.minimum(counts, 1) if binary_output else counts


HistogramFixedWidth = Op(
    "HistogramFixedWidth",
    "values: T, value_range: T, nbins: int32 -> out: dtype",
    types={"T": FLOAT | INDEX, "dtype": INDEX},
    defaults={"dtype": dtypes.int32},
    shape=lambda values, value_range, nbins, dtype: [static_int(nbins)],
    grad=no_gradient,
)


@HistogramFixedWidth.rule("numpy")
def _histogram(values: Any, value_range: Any, nbins: Any, dtype: DType) -> Any:
    if value_range.shape != (2,) or not value_range[0] < value_range[1] or nbins <= 0:
        raise ValueError(
            f"it takes a rising pair and a positive number of bins, got {value_range} and {nbins}."
        )
    require(np, ~np.isnan(values), lambda: "the values must not be NaN.")
    low, high = value_range
    positions = (np.maximum(values, low) - low).astype(np.float64) / (
        float(high) / nbins - float(low) / nbins
    )
    bins = np.minimum(positions, nbins - 1).astype(np.intp)
    return np.bincount(np.ravel(bins), minlength=nbins).astype(dtype.numpy)


@export("argmax", "math.argmax")
def argmax(input: Any, axis: Any = None, output_type: Any = dtypes.int64, name: str | None = None) -> Any:
    """The position of the first greatest element along `axis`, by default 0."""
    return ArgMax(
        input, as_index(0 if axis is None else axis), output_type=dtypes.as_dtype(output_type), name=name
    )


@export("argmin", "math.argmin")
def argmin(input: Any, axis: Any = None, output_type: Any = dtypes.int64, name: str | None = None) -> Any:
    """The position of the first least element along `axis`, by default 0."""
    return ArgMin(
        input, as_index(0 if axis is None else axis), output_type=dtypes.as_dtype(output_type), name=name
    )


@export("math.count_nonzero")
def count_nonzero(
    input: Any, axis: Any = None, keepdims: Any = None, dtype: Any = dtypes.int64, name: str | None = None
) -> Any:
    """The number of elements along `axis` that are not zero, false or the empty string."""
    x = convert_to_tensor(input)
    counted = tf.cast(tf.not_equal(x, tf.zeros([], x.dtype)), dtypes.int64)
    return tf.cast(tf.reduce_sum(counted, axis, keepdims, name), dtype)


@export("reduce_logsumexp", "math.reduce_logsumexp")
@overloadable
def reduce_logsumexp(
    input_tensor: Any, axis: Any = None, keepdims: bool = False, name: str | None = None
) -> Any:
    """`log(sum(exp(x)))` along `axis`, without overflow."""
    x = convert_to_tensor(input_tensor)
    greatest = tf.stop_gradient(tf.reduce_max(x, axis, keepdims=True))
    shift = tf.where(tf.math.is_finite(greatest), greatest, 0)
    logs = tf.math.log(tf.reduce_sum(tf.exp(x - shift), axis, keepdims))
    return tf.add(logs, shift if keepdims else tf.reduce_sum(shift, axis), name)


@export("math.reduce_variance")
@overloadable
def reduce_variance(
    input_tensor: Any, axis: Any = None, keepdims: bool = False, name: str | None = None
) -> Any:
    """The mean squared distance from the mean, along `axis`."""
    x = convert_to_tensor(input_tensor)
    if x.dtype.is_integer:
        raise TypeError(
            f"The input must be real or complex, got a tensor of dtype {x.dtype.name}. Use `tf.cast`."
        )
    deviations = x - tf.reduce_mean(x, axis, keepdims=True)
    return tf.reduce_mean(tf.math.real(deviations * conj(deviations)), axis, keepdims, name)


@export("math.reduce_std")
@overloadable
def reduce_std(input_tensor: Any, axis: Any = None, keepdims: bool = False, name: str | None = None) -> Any:
    """The square root of `reduce_variance`."""
    return tf.sqrt(reduce_variance(input_tensor, axis, keepdims), name)


@export("math.bincount")
@overloadable
def bincount(
    arr: Any,
    weights: Any = None,
    minlength: Any = None,
    maxlength: Any = None,
    dtype: Any = dtypes.int32,
    name: str | None = None,
    axis: int | None = None,
    binary_output: bool = False,
) -> Any:
    """How often each integer occurs, or the sum of its `weights`. With `axis=-1`, in each row."""
    if axis not in (None, 0, -1):
        raise ValueError(f"`axis` must be 0 or -1, got {axis}.")
    if weights is not None and binary_output:
        raise ValueError("Only one of `weights` and `binary_output` can be given.")
    values = convert_to_tensor(arr, dtype_hint=dtypes.int32)
    if not values.dtype.is_integer:
        values = tf.cast(values, dtypes.int32)
    size = tf.maximum(tf.reduce_max(values), -1) + 1
    if minlength is not None:
        size = tf.maximum(size, tf.cast(minlength, size.dtype))
    if maxlength is not None:
        size = tf.minimum(size, tf.cast(maxlength, size.dtype))
    weights = tf.zeros([0], dtype) if weights is None else convert_to_tensor(weights)
    if axis != -1:
        values, weights = tf.reshape(values, [-1]), tf.reshape(weights, [-1])
    return DenseBincount(values, size, weights, binary_output=bool(binary_output), name=name)


@export("histogram_fixed_width")
def histogram_fixed_width(
    values: Any, value_range: Any, nbins: Any = 100, dtype: Any = dtypes.int32, name: str | None = None
) -> Any:
    """The counts in `nbins` equal parts of `value_range`. Values outside it go to the first or last."""
    return HistogramFixedWidth(values, value_range, nbins, dtype=dtypes.as_dtype(dtype), name=name)


@export("histogram_fixed_width_bins")
def histogram_fixed_width_bins(
    values: Any, value_range: Any, nbins: Any = 100, dtype: Any = dtypes.int32, name: str | None = None
) -> Any:
    """The bin of `histogram_fixed_width` for each value. As in TensorFlow it is int32, whatever `dtype`."""
    values, nbins = tf.convert_to_tensor(values), tf.convert_to_tensor(nbins, dtypes.int32)
    limits = tf.convert_to_tensor(value_range, dtype_hint=values.dtype)
    fractions = (values - limits[0]) / (limits[1] - limits[0])
    count = tf.cast(checked(nbins, nbins > 0, "`nbins` must be positive."), fractions.dtype)
    return tf.cast(tf.clip_by_value(tf.floor(count * fractions), 0, count - 1), dtypes.int32, name)


@export("math.confusion_matrix")
def confusion_matrix(
    labels: Any,
    predictions: Any,
    num_classes: Any = None,
    weights: Any = None,
    dtype: Any = dtypes.int32,
    name: str | None = None,
) -> Any:
    """How often each label (the row) met each prediction (the column), or the sum of their `weights`."""
    pairs = tf.stack([tf.reshape(tf.cast(side, dtypes.int64), [-1]) for side in (labels, predictions)], 1)
    size = tf.reduce_max(pairs) + 1 if num_classes is None else tf.cast(num_classes, dtypes.int64)
    counts = (
        tf.ones_like(pairs[:, 0], dtype) if weights is None else tf.reshape(tf.cast(weights, dtype), [-1])
    )
    return tf.scatter_nd(pairs, counts, [size, size], name=name)


@export("math.zero_fraction", "nn.zero_fraction")
def zero_fraction(value: Any, name: str | None = None) -> Any:
    """The share of the elements that are zero, as float32."""
    x = convert_to_tensor(value)
    size = tf.size(x, dtypes.int64)
    return tf.cast((size - count_nonzero(x)) / size, dtypes.float32, name)
