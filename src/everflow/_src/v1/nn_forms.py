"""The TensorFlow 1 forms of `tf.nn`."""

from __future__ import annotations

from typing import Any

import everflow as tf
from everflow._src.core.exports import export
from everflow._src.core.graph import named
from everflow._src.v1.older_forms import older
from everflow._src.v1.partitions import PartitionedVariable

_POOL = "value:input, ksize, strides, padding, data_format, name, input"
avg_pool = export("compat.v1.nn.avg_pool")(older(tf.nn.avg_pool2d, _POOL))
max_pool = export("compat.v1.nn.max_pool")(older(tf.nn.max_pool2d, _POOL))
pool = export("compat.v1.nn.pool")(
    older(
        tf.nn.pool,
        "input, window_shape, pooling_type, padding, "
        "dilation_rate:dilations, strides, name, data_format, dilations",
    )
)
conv1d = export("compat.v1.nn.conv1d")(
    older(
        tf.nn.conv1d,
        "value:input, filters, stride, padding, use_cudnn_on_gpu:, data_format, name, input, dilations",
    )
)
conv2d = export("compat.v1.nn.conv2d")(
    older(
        tf.nn.conv2d,
        "input, filter:filters, strides, padding, use_cudnn_on_gpu:, data_format, dilations, name, filters",
        use_cudnn_on_gpu=True,
    )
)
conv3d = export("compat.v1.nn.conv3d")(
    older(tf.nn.conv3d, "input, filter:filters, strides, padding, data_format, dilations, name, filters")
)
_TRANSPOSED = (
    "value:input, filter:filters, output_shape, strides, padding, data_format, name, "
    "input, filters, dilations"
)
conv2d_transpose = export("compat.v1.nn.conv2d_transpose")(older(tf.nn.conv2d_transpose, _TRANSPOSED))
conv3d_transpose = export("compat.v1.nn.conv3d_transpose")(older(tf.nn.conv3d_transpose, _TRANSPOSED))
convolution = export("compat.v1.nn.convolution")(
    older(
        tf.nn.convolution,
        "input, filter:filters, padding, strides, "
        "dilation_rate:dilations, name, data_format, filters, dilations",
    )
)
_DEPTHWISE = "strides, padding, rate:dilations, name, data_format, dilations"
depthwise_conv2d = export("compat.v1.nn.depthwise_conv2d")(
    older(tf.nn.depthwise_conv2d, f"input, filter, {_DEPTHWISE}")
)
separable_conv2d = export("compat.v1.nn.separable_conv2d")(
    older(tf.nn.separable_conv2d, f"input, depthwise_filter, pointwise_filter, {_DEPTHWISE}")
)
depth_to_space = export("compat.v1.depth_to_space")(
    older(tf.nn.depth_to_space, "input, block_size, name, data_format")
)
space_to_depth = export("compat.v1.space_to_depth")(
    older(tf.nn.space_to_depth, "input, block_size, name, data_format")
)
batch_to_space_nd = export("compat.v1.batch_to_space_nd")(
    older(tf.batch_to_space, "input, block_shape, crops, name")
)
in_top_k = export("compat.v1.nn.in_top_k")(older(tf.nn.in_top_k, "predictions, targets, k, name"))
softmax = export("compat.v1.nn.softmax")(older(tf.nn.softmax, "logits, axis, name, dim:axis"))
log_softmax = export("compat.v1.nn.log_softmax")(older(tf.nn.log_softmax, "logits, axis, name, dim:axis"))
moments = export("compat.v1.nn.moments")(
    older(tf.nn.moments, "x, axes, shift, name, keep_dims:keepdims, keepdims")
)
sigmoid_cross_entropy = export("compat.v1.nn.sigmoid_cross_entropy_with_logits")(
    tf.nn.sigmoid_cross_entropy_with_logits
)
sparse_cross_entropy = export("compat.v1.nn.sparse_softmax_cross_entropy_with_logits")(
    older(tf.nn.sparse_softmax_cross_entropy_with_logits, "labels, logits, name", labels=None)
)
weighted_cross_entropy = export("compat.v1.nn.weighted_cross_entropy_with_logits")(
    older(tf.nn.weighted_cross_entropy_with_logits, "labels, logits, pos_weight, name, targets:labels")
)
softmax_cross_entropy_v2 = export("compat.v1.nn.softmax_cross_entropy_with_logits_v2")(
    older(tf.nn.softmax_cross_entropy_with_logits, "labels, logits, axis, name, dim:axis")
)


@export("compat.v1.nn.softmax_cross_entropy_with_logits")
def softmax_cross_entropy(
    labels: Any = None, logits: Any = None, dim: int = -1, name: Any = None, axis: Any = None
) -> Any:
    """The cross-entropy of exclusive classes. No gradient flows to the labels."""
    return softmax_cross_entropy_v2(tf.stop_gradient(labels), logits, dim if axis is None else axis, name)


@export("compat.v1.nn.dropout")
def dropout(
    x: Any,
    keep_prob: Any = None,
    noise_shape: Any = None,
    seed: Any = None,
    name: Any = None,
    rate: Any = None,
) -> Any:
    """Keeps each element with probability `keep_prob`, or `1 - rate`, and scales those that it keeps."""
    if (keep_prob is None) == (rate is None):
        raise ValueError("Give either `rate` or `keep_prob` to dropout.")
    return tf.nn.dropout(x, 1.0 - keep_prob if rate is None else rate, noise_shape, seed, name)


@export("compat.v1.nn.xw_plus_b")
def xw_plus_b(x: Any, weights: Any, biases: Any, name: str | None = None) -> Any:
    """`x @ weights + biases`."""
    with tf.name_scope(name or "xw_plus_b") as scope:
        return tf.nn.bias_add(tf.matmul(x, weights), biases, name=scope)


def _consecutive(params: Any, ids: Any, partition_strategy: str) -> tuple[Any, Any]:
    """The shards, and where the rows `ids` are once those are put end to end."""
    if partition_strategy not in ("mod", "div"):
        raise ValueError(f"`partition_strategy` must be 'mod' or 'div', got {partition_strategy!r}.")
    if not isinstance(params, list | tuple | PartitionedVariable):
        return params, ids
    shards, ids = list(params), tf.convert_to_tensor(ids)
    if partition_strategy == "div" or len(shards) < 2:
        return shards, ids
    starts = tf.cumsum([tf.shape(shard, ids.dtype)[0] for shard in shards], exclusive=True)
    return shards, tf.gather(starts, ids % len(shards)) + ids // len(shards)


@export("compat.v1.nn.embedding_lookup")
def embedding_lookup(
    params: Any,
    ids: Any,
    partition_strategy: str = "mod",
    name: Any = None,
    validate_indices: bool = True,
    max_norm: Any = None,
) -> Any:
    """The rows of `params` that `ids` name."""
    return tf.nn.embedding_lookup(*_consecutive(params, ids, partition_strategy), max_norm, name)


@export("compat.v1.nn.embedding_lookup_sparse")
def embedding_lookup_sparse(
    params: Any,
    sp_ids: Any,
    sp_weights: Any,
    partition_strategy: str = "mod",
    name: Any = None,
    combiner: Any = None,
    max_norm: Any = None,
    allow_fast_lookup: bool = False,
) -> Any:
    """One combined embedding for each row of ids in `sp_ids`."""
    params, rows = _consecutive(params, sp_ids.values, partition_strategy)
    sp_ids = sp_ids.with_values(rows)
    return tf.nn.embedding_lookup_sparse(
        params, sp_ids, sp_weights, combiner, max_norm, name, allow_fast_lookup
    )


@export("compat.v1.space_to_batch")
def space_to_batch(
    input: Any, paddings: Any, block_size: Any = None, name: Any = None, block_shape: Any = None
) -> Any:
    """Moves square blocks of an image to the batch."""
    return named(tf.space_to_batch(input, [block_size or block_shape] * 2, paddings), name)


@export("compat.v1.batch_to_space")
def batch_to_space(input: Any, crops: Any, block_size: Any, name: Any = None, block_shape: Any = None) -> Any:
    """Undoes `space_to_batch`."""
    return named(tf.batch_to_space(input, [block_size or block_shape] * 2, crops), name)
