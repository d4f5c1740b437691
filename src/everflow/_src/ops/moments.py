"""Weighted and pooled moments, and the normalisations of older networks."""

from __future__ import annotations

import math
from typing import Any

import everflow as tf
from everflow._src.core import dtypes
from everflow._src.core.conversion import convert_to_tensor
from everflow._src.core.exports import export


@export("nn.sufficient_statistics")
def sufficient_statistics(
    x: Any, axes: Any, shift: Any = None, keepdims: bool = False, name: str | None = None
) -> tuple[Any, Any, Any, Any]:
    """The count, and the sums of `x - shift` and of its squares, along `axes`; and `shift`."""
    x, axes = convert_to_tensor(x), sorted({int(axis) for axis in axes})
    dims = tf.shape(x)
    count = tf.cast(math.prod(dims[axis] for axis in axes), x.dtype)
    if shift is not None:
        shift = convert_to_tensor(shift, dtype_hint=x.dtype)
        x = x - shift
    return count, tf.reduce_sum(x, axes, keepdims), tf.reduce_sum(tf.square(x), axes, keepdims), shift


@export("nn.normalize_moments")
def normalize_moments(
    counts: Any, mean_ss: Any, variance_ss: Any, shift: Any, name: str | None = None
) -> tuple[Any, Any]:
    """The mean and the variance that the results of `sufficient_statistics` imply."""
    mean = tf.divide(mean_ss, counts)
    return mean if shift is None else mean + shift, tf.divide(variance_ss, counts) - tf.square(mean)


@export("nn.weighted_moments")
def weighted_moments(
    x: Any, axes: Any, frequency_weights: Any, keepdims: bool = False, name: str | None = None
) -> tuple[Any, Any]:
    """The mean and the variance along `axes`, with each element counted `frequency_weights` times."""
    x = convert_to_tensor(x)
    wide = tf.cast(x, dtypes.float32) if x.dtype is dtypes.float16 else x
    weights = tf.cast(frequency_weights, wide.dtype) + tf.zeros_like(wide)

    def average(values: Any, keep: bool) -> Any:
        return tf.math.divide_no_nan(
            tf.reduce_sum(weights * values, axes, keep), tf.reduce_sum(weights, axes, keep)
        )

    mean = average(wide, True)
    variance = average(tf.math.squared_difference(wide, mean), keepdims)
    return tf.cast(mean if keepdims else tf.reduce_sum(mean, axes), x.dtype), tf.cast(variance, x.dtype)


@export("nn.batch_norm_with_global_normalization")
def batch_norm_with_global_normalization(
    input: Any,
    mean: Any,
    variance: Any,
    beta: Any,
    gamma: Any,
    variance_epsilon: Any,
    scale_after_normalization: bool,
    name: str | None = None,
) -> Any:
    """`batch_normalization`, which leaves out `gamma` unless `scale_after_normalization`."""
    scale = gamma if scale_after_normalization else None
    return tf.nn.batch_normalization(input, mean, variance, beta, scale, variance_epsilon, name)


@export("nn.local_response_normalization", "nn.lrn")
def local_response_normalization(
    input: Any,
    depth_radius: int = 5,
    bias: float = 1,
    alpha: float = 1,
    beta: float = 0.5,
    name: str | None = None,
) -> Any:
    """`input / (bias + alpha * s) ** beta`, where `s` sums the squares of the channels within the radius."""
    if depth_radius < 0:
        raise ValueError(f"`depth_radius` must be 0 or more, got {depth_radius}.")
    x = tf.ensure_shape(input, [None] * 4)
    radius = min(depth_radius, x.shape[-1] or depth_radius)
    squares = tf.pad(tf.square(x), [[0, 0]] * 3 + [[radius, radius]])
    sums = tf.add_n([squares[..., start : start - 2 * radius or None] for start in range(2 * radius + 1)])
    return tf.multiply(x, (float(bias) + float(alpha) * sums) ** -float(beta), name)
