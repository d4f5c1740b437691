"""Fused layers and their gradients, as compositions. The compiler fuses them again."""

from __future__ import annotations

from typing import Any

import everflow as tf
from everflow._src.core.tensor import Tensor
from everflow._src.saving.graph_import.catalog import composition

_STATISTICS = "y batch_mean batch_variance reserve_space_1 reserve_space_2 reserve_space_3"
_RANKS = {"NHWC": 4, "NCHW": 4, "NDHWC": 5, "NCDHW": 5}


class _Channels:
    """Moves between a tensor and vectors with one value for each of its channels."""

    def __init__(self, data_format: str) -> None:
        if data_format not in _RANKS:
            raise NotImplementedError(f"the attribute data_format={data_format!r} is not supported")
        self._rank, self._axis = _RANKS[data_format], data_format.index("C")
        self.others = [axis for axis in range(self._rank) if axis != self._axis]

    def spread(self, vector: Any) -> Any:
        trailing = self._rank - 1 - self._axis
        return tf.reshape(vector, [-1] + [1] * trailing) if trailing else vector


@composition("FusedBatchNorm FusedBatchNormV2 FusedBatchNormV3", _STATISTICS)
def _batch_norm(
    x: Tensor,
    scale: Any,
    offset: Any,
    mean: Any,
    variance: Any,
    *,
    epsilon: float = 1e-4,
    exponential_avg_factor: float = 1.0,
    data_format: str = "NHWC",
    is_training: bool = True,
) -> Any:
    channels, wide = _Channels(data_format), tf.cast(x, scale.dtype)
    if not is_training:
        mean, variance = tf.stop_gradient(mean), tf.stop_gradient(variance)
        factor = scale * tf.math.rsqrt(variance + epsilon)
        y = wide * channels.spread(factor) + channels.spread(offset - mean * factor)
        return [tf.cast(y, x.dtype), mean, variance, mean, variance, tf.zeros([], scale.dtype)]
    batch_mean = tf.reduce_mean(wide, channels.others)
    centred = wide - channels.spread(batch_mean)
    batch_variance = tf.reduce_mean(tf.square(centred), channels.others)
    y = centred * channels.spread(scale * tf.math.rsqrt(batch_variance + epsilon)) + channels.spread(offset)
    count = tf.cast(tf.size(x) // tf.size(scale), scale.dtype)
    running = [batch_mean, batch_variance * (count / tf.maximum(count - 1, 1))]
    if exponential_avg_factor != 1:
        pairs = zip((mean, variance), running, strict=True)
        running = [(1 - exponential_avg_factor) * old + exponential_avg_factor * new for old, new in pairs]
    statistics = map(tf.stop_gradient, (*running, batch_mean, batch_variance))
    return [tf.cast(y, x.dtype), *statistics, tf.zeros([], scale.dtype)]


@composition(
    "FusedBatchNormGrad FusedBatchNormGradV2 FusedBatchNormGradV3",
    "x_backprop scale_backprop offset_backprop reserve_space_3 reserve_space_4 reserve_space_5",
)
def _batch_norm_grad(
    g: Any,
    x: Tensor,
    scale: Any,
    mean: Any,
    variance: Any,
    *unused: Tensor,
    epsilon: float = 1e-4,
    data_format: str = "NHWC",
    is_training: bool = True,
) -> Any:
    channels = _Channels(data_format)
    g, inverse = tf.cast(g, scale.dtype), tf.math.rsqrt(variance + epsilon)
    normalised = (tf.cast(x, scale.dtype) - channels.spread(mean)) * channels.spread(inverse)
    of_scale, of_offset = tf.reduce_sum(g * normalised, channels.others), tf.reduce_sum(g, channels.others)
    if is_training:
        count = tf.cast(tf.size(x) // tf.size(scale), scale.dtype)
        g = g - channels.spread(of_offset / count) - normalised * channels.spread(of_scale / count)
    of_x = tf.cast(g * channels.spread(scale * inverse), x.dtype)
    return [of_x, of_scale, of_offset, *[tf.zeros([0], scale.dtype)] * 3]


@composition("BatchNormWithGlobalNormalization")
def _global_norm(
    x: Any,
    mean: Any,
    variance: Any,
    beta: Any,
    gamma: Any,
    *,
    variance_epsilon: float,
    scale_after_normalization: bool,
) -> Any:
    factor = tf.math.rsqrt(variance + variance_epsilon)
    return (x - mean) * (factor * gamma if scale_after_normalization else factor) + beta


@composition("BiasAddGrad")
def _bias_grad(g: Tensor, *, data_format: str = "NHWC") -> Any:
    rank = tf.rank(g)
    others = tf.concat([[0], tf.range(2, rank)], 0) if data_format == "NCHW" else tf.range(rank - 1)
    return tf.reduce_sum(g, others)


composition("SoftsignGrad")(lambda g, x: g / tf.square(1 + tf.abs(x)))
composition("SoftplusGrad")(lambda g, x: g * tf.sigmoid(x))
