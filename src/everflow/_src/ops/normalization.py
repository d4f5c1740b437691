"""Biases, moments, norms and clipping."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import Any

import everflow as tf
from everflow._src.core import dtypes
from everflow._src.core.conversion import convert_to_tensor
from everflow._src.core.exports import export
from everflow._src.core.graph import named
from everflow._src.core.lowering import Batch
from everflow._src.core.op import Op
from everflow._src.core.overloads import maps_over
from everflow._src.core.shapes import TensorShape
from everflow._src.core.tensor import Tensor
from everflow._src.ops.families import NUMERIC, conj
from everflow._src.ops.indexed_slices import IndexedSlices

BiasAdd = Op(
    "BiasAdd", "value: T, bias: T -> output: T", types={"T": NUMERIC}, defaults={"data_format": "NHWC"}
)


@BiasAdd.rule("kernel")
def _bias_add(xp: Any, value: Any, bias: Any, data_format: str) -> Any:
    last = data_format == "NHWC"
    if value.ndim < 2 or bias.shape != (value.shape[-1 if last else 1],):
        raise ValueError("`value` must have rank 2 or more, and `bias` one element for each channel.")
    return value + (bias if last else bias.reshape(bias.shape + (1,) * (value.ndim - 2)))


@BiasAdd.rule("shape")
def _bias_add_shape(value: Tensor, bias: Tensor, data_format: str) -> TensorShape:
    shape, channels = value.shape.with_rank_at_least(2), bias.shape.with_rank(1)
    if shape.rank is None:
        return shape
    axis = shape.rank - 1 if data_format == "NHWC" else 1
    return shape[:axis] + shape[axis : axis + 1].merge_with(channels) + shape[axis + 1 :]


def _bias_grad(g: Tensor, data_format: str) -> Any:
    rank = g.shape.rank
    if data_format == "NHWC":
        return tf.reduce_sum(g, tf.range(tf.rank(g) - 1) if rank is None else list(range(rank - 1)))
    return tf.reduce_sum(
        g, tf.concat([[0], tf.range(2, tf.rank(g))], 0) if rank is None else [0, *range(2, rank)]
    )


BiasAdd.grad = {"value": lambda g: g, "bias": _bias_grad}


@BiasAdd.rule("batch")
def _bias_add_batch(batch: Batch, value: Tensor, bias: Tensor, data_format: str) -> Any:
    if value.shape.rank is None:
        return NotImplemented
    rank = value.shape.rank - batch.mapped[0]
    channel_axis = rank - 1 if data_format == "NHWC" else 1
    for axis in range(rank):
        if axis != channel_axis:
            bias = tf.expand_dims(bias, axis + batch.mapped[1])
    return value + bias


@export("nn.bias_add")
def bias_add(value: Any, bias: Any, data_format: str | None = None, name: str | None = None) -> Any:
    """Adds the vector `bias` along the channels: the last axis, or the second for a format like `NCHW`."""
    if data_format is None or (data_format.startswith("N") and data_format.endswith("C")):
        return BiasAdd(value, bias, name=name)
    if not data_format.startswith("NC"):
        raise ValueError(f"`data_format` must have the form `N...C` or `NC...`, got {data_format!r}.")
    return BiasAdd(value, bias, data_format="NCHW", name=name)


@export("nn.moments")
def moments(x: Any, axes: Any, shift: Any = None, keepdims: bool = False, name: str | None = None) -> Any:
    """The mean and the variance along `axes`. `shift` has no effect on them."""
    x = convert_to_tensor(x)
    wide = tf.cast(x, dtypes.float32) if x.dtype is dtypes.float16 else x
    mean = tf.reduce_mean(wide, axes, keepdims=True, name="mean")
    # The deviations sum to zero, so no gradient would flow through the mean.
    deviations = tf.math.squared_difference(wide, tf.stop_gradient(mean))
    variance = tf.reduce_mean(deviations, axes, keepdims=keepdims, name="variance")
    if not keepdims:
        mean = tf.reduce_sum(mean, axes)
    return tf.cast(mean, x.dtype), tf.cast(variance, x.dtype)


@export("nn.batch_normalization")
def batch_normalization(
    x: Any, mean: Any, variance: Any, offset: Any, scale: Any, variance_epsilon: Any, name: str | None = None
) -> Any:
    """`(x - mean) / sqrt(variance + variance_epsilon) * scale + offset`; `scale` and `offset` may be None."""
    x = convert_to_tensor(x)
    factor = tf.math.rsqrt(variance + variance_epsilon)
    if scale is not None:
        factor = factor * scale
    shift = -(mean * factor) if offset is None else offset - mean * factor
    return tf.add(x * tf.cast(factor, x.dtype), tf.cast(shift, x.dtype), name)


@export("math.l2_normalize", "linalg.l2_normalize", "nn.l2_normalize")
def l2_normalize(
    x: Any, axis: Any = None, epsilon: Any = 1e-12, name: str | None = None, dim: Any = None
) -> Any:
    """`x / sqrt(max(sum(abs(x) ** 2), epsilon))` along `axis`, whose old name is `dim`."""
    if axis is not None and dim is not None:
        raise ValueError("Cannot specify both 'dim' and 'axis'.")
    x = convert_to_tensor(x)
    squares = tf.reduce_sum(tf.math.real(x * conj(x)), dim if axis is None else axis, keepdims=True)
    return tf.multiply(
        x, tf.cast(tf.math.rsqrt(tf.maximum(squares, epsilon)), x.dtype), name or "l2_normalize"
    )


@export("norm", "linalg.norm")
def norm(
    tensor: Any, ord: Any = "euclidean", axis: Any = None, keepdims: Any = None, name: str | None = None
) -> Any:
    """The norm of the vectors along one axis, of the matrices along two, or of all elements as a vector."""
    x = convert_to_tensor(tensor)
    if isinstance(axis, list | tuple) and len(axis) == 2:
        if ord not in ("euclidean", "fro", 1, 2, math.inf) or axis[0] == axis[1]:
            raise ValueError(
                f"A matrix norm takes two axes and 'euclidean', 'fro', 1, 2 or inf, got {axis} and {ord!r}."
            )
        if ord not in ("euclidean", "fro"):
            return named(tf.cast(_induced_norm(x, ord, axis, bool(keepdims)), x.dtype), name)
    elif not (axis is None or isinstance(axis, int)):
        raise ValueError(f"`axis` must be None, an integer or a pair of them, got {axis!r}.")
    elif ord != "euclidean" and (isinstance(ord, str) or ord <= 0):
        raise ValueError(f"A vector norm takes 'euclidean', inf or a positive number as `ord`, got {ord!r}.")
    if ord in ("euclidean", "fro", 2):
        return tf.sqrt(tf.reduce_sum(x * conj(x), axis, keepdims), name)
    if ord in (1, math.inf):
        result = (tf.reduce_sum if ord == 1 else tf.reduce_max)(tf.abs(x), axis, keepdims)
    else:
        result = tf.reduce_sum(tf.abs(x) ** float(ord), axis, keepdims) ** (1.0 / ord)
    return named(tf.cast(result, x.dtype), name)


def _induced_norm(x: Tensor, order: Any, axes: Sequence[int], keepdims: bool) -> Any:
    if order != 2:
        sums = tf.reduce_sum(tf.abs(x), axes[0 if order == 1 else 1], keepdims=True)
        return tf.reduce_max(sums, axes, keepdims)
    rank = len(x.shape)
    pair = sorted(range(rank)[axis] for axis in axes)
    matrices = tf.transpose(x, [axis for axis in range(rank) if axis not in pair] + pair)
    result = tf.reduce_max(tf.linalg.svd(matrices, compute_uv=False), -1)
    return tf.expand_dims(tf.expand_dims(result, pair[0]), pair[1]) if keepdims else result


@export("linalg.normalize")
def normalize(tensor: Any, ord: Any = "euclidean", axis: Any = None, name: str | None = None) -> Any:
    """`tensor` divided by its norm, and that norm."""
    x = convert_to_tensor(tensor)
    length = norm(x, ord, axis, keepdims=True)
    return tf.divide(x, length, name), length


def _values(tensor: Any) -> Any:
    return convert_to_tensor(tensor.values if isinstance(tensor, IndexedSlices) else tensor)


def _with_values(tensor: Any, values: Any) -> Any:
    return (
        IndexedSlices(values, tensor.indices, tensor.dense_shape)
        if isinstance(tensor, IndexedSlices)
        else values
    )


@export("clip_by_value")
@maps_over("t")
def clip_by_value(t: Any, clip_value_min: Any, clip_value_max: Any, name: str | None = None) -> Any:
    """`t` with each element held between the two limits, which broadcast to its shape."""
    values = _values(t)
    clipped = tf.maximum(tf.minimum(values, clip_value_max), clip_value_min, name or "clip_by_value")
    values.shape.assert_is_compatible_with(clipped.shape)
    return _with_values(t, clipped)


@export("clip_by_norm")
def clip_by_norm(t: Any, clip_norm: Any, axes: Any = None, name: str | None = None) -> Any:
    """`t`, scaled down where its Euclidean norm along `axes` is above `clip_norm`."""
    values = _values(t)
    squares = tf.reduce_sum(values * values, axes, keepdims=True)
    # The root is kept away from zero, where its gradient is infinite.
    length = tf.where(squares > 0, tf.sqrt(tf.where(squares > 0, squares, 1)), squares)
    limit = tf.maximum(convert_to_tensor(clip_norm, dtype_hint=values.dtype), 0)
    scaled = values * limit
    values.shape.assert_is_compatible_with(scaled.shape)
    return _with_values(t, tf.divide(scaled, tf.maximum(length, limit), name or "clip_by_norm"))


@export("linalg.global_norm")
def global_norm(t_list: Any, name: str | None = None) -> Any:
    """The Euclidean norm of all the tensors' elements together. Items that are None are skipped."""
    if not isinstance(t_list, Sequence) or isinstance(t_list, str):
        raise TypeError(f"`t_list` must be a sequence of tensors, got {type(t_list).__name__}.")
    halves = [tf.nn.l2_loss(_values(t)) for t in t_list if t is not None]
    return tf.sqrt(tf.reduce_sum(halves) * 2.0, name or "global_norm")


@export("clip_by_global_norm")
def clip_by_global_norm(t_list: Any, clip_norm: Any, use_norm: Any = None, name: str | None = None) -> Any:
    """The tensors, scaled down together if their global norm is above `clip_norm`, and that norm."""
    length = global_norm(t_list) if use_norm is None else convert_to_tensor(use_norm)
    limit = convert_to_tensor(clip_norm, length.dtype)
    # The last term makes every result NaN if the norm is infinite.
    scale = limit * tf.minimum(1.0 / length, 1.0 / limit) + (length - length)

    def scaled(tensor: Any) -> Any:
        values = _values(tensor)
        return _with_values(tensor, tf.multiply(values, tf.cast(scale, values.dtype), name))

    return [None if tensor is None else scaled(tensor) for tensor in t_list], length
