"""Losses other than those of softmax, and the test of a prediction's rank."""

from __future__ import annotations

import math
from typing import Any

import everflow as tf
from everflow._src.core.conversion import convert_to_tensor
from everflow._src.core.exports import export
from everflow._src.core.lowering import Batch
from everflow._src.core.op import Op, no_gradient
from everflow._src.core.overloads import maps_over
from everflow._src.core.tensor import Tensor
from everflow._src.ops.axes import as_rows
from everflow._src.ops.checks import checked
from everflow._src.ops.families import FLOAT, INDEX, scalar_shape
from everflow._src.ops.precision import in_float32

L2Loss = Op(
    "L2Loss",
    "t: T -> output: T",
    types={"T": FLOAT},
    kernel=in_float32(lambda xp, t: (t * t).sum() / 2),
    shape=scalar_shape,
    grad=lambda g, t: g * t,
    batch=lambda batch, t: tf.reduce_sum(t * t, tf.range(1, tf.rank(t))) / 2,
)

InTopKV2 = Op(
    "InTopKV2",
    "predictions: float32, targets: T, k: T -> precision: bool",
    types={"T": INDEX},
    shape=lambda predictions, targets, k: predictions.shape.with_rank(2)[:1].merge_with(targets.shape),
    grad=no_gradient,
)


@InTopKV2.rule("kernel")
def _in_top_k(xp: Any, predictions: Any, targets: Any, k: Any) -> Any:
    if predictions.ndim != 2 or targets.shape != predictions.shape[:1] or k.ndim:
        raise ValueError("it takes a matrix of predictions, a target for each row, and a scalar `k`.")
    is_target = targets[:, None] == xp.arange(predictions.shape[1])
    scores = xp.where(is_target, predictions, 0).sum(1, keepdims=True)
    return is_target.any(1) & xp.isfinite(predictions).all(1) & ((predictions > scores).sum(1) < k)


@InTopKV2.rule("batch")
def _in_top_k_batch(batch: Batch, predictions: Tensor, targets: Tensor, k: Tensor) -> Any:
    if batch.mapped[2]:
        return NotImplemented
    targets = batch.stacked(1)
    return tf.reshape(InTopKV2(as_rows(batch.stacked(0)), tf.reshape(targets, [-1]), k), tf.shape(targets))


@export("math.in_top_k", "nn.in_top_k")
def in_top_k(targets: Any, predictions: Any, k: Any, name: str | None = None) -> Any:
    """Whether fewer than `k` classes of each row score above its target."""
    return InTopKV2(predictions, targets, k, name=name)


@export("nn.l2_loss")
def l2_loss(t: Any, name: str | None = None) -> Any:
    """Half the sum of the squares."""
    return L2Loss(t, name=name)


def _alike(labels: Any, logits: Any) -> tuple[Any, Any]:
    if labels is None or logits is None:
        raise ValueError("Both `labels` and `logits` must be given.")
    logits = convert_to_tensor(logits)
    labels = convert_to_tensor(labels, dtype_hint=logits.dtype)
    if not labels.shape.is_compatible_with(logits.shape):
        raise ValueError(
            f"`logits` and `labels` must have the same shape, got {logits.shape} and {labels.shape}."
        )
    return labels, logits


@export("nn.sigmoid_cross_entropy_with_logits")
@maps_over("labels", "logits")
def sigmoid_cross_entropy_with_logits(labels: Any = None, logits: Any = None, name: str | None = None) -> Any:
    """The cross-entropy of `sigmoid(logits)` against the probabilities in `labels`, elementwise."""
    labels, logits = _alike(labels, logits)
    # The two sides are selected, since `relu` and `abs` would give a wrong gradient at 0.
    is_positive = logits >= 0
    linear = tf.where(is_positive, logits, 0) - logits * labels
    return tf.add(
        linear, tf.math.log1p(tf.exp(tf.where(is_positive, -logits, logits))), name or "logistic_loss"
    )


@export("nn.weighted_cross_entropy_with_logits")
def weighted_cross_entropy_with_logits(
    labels: Any, logits: Any, pos_weight: Any, name: str | None = None
) -> Any:
    """As `sigmoid_cross_entropy_with_logits`, with the positive term scaled by `pos_weight`."""
    labels, logits = _alike(labels, logits)
    return tf.add((1 - labels) * logits, (1 + (pos_weight - 1) * labels) * tf.nn.softplus(-logits), name)


@export("nn.log_poisson_loss")
def log_poisson_loss(
    targets: Any, log_input: Any, compute_full_loss: bool = False, name: str | None = None
) -> Any:
    """The Poisson negative log-likelihood. The full loss adds Stirling's estimate of `log(targets!)`."""
    targets, log_input = _alike(targets, log_input)
    loss = tf.subtract(tf.exp(log_input), log_input * targets, name)
    if not compute_full_loss:
        return loss
    stirling = targets * tf.math.log(targets) - targets + 0.5 * tf.math.log(2 * math.pi * targets)
    return loss + tf.where((targets >= 0) & (targets <= 1), 0, stirling)


def _replicas(function_name: str) -> int:
    if tf.distribute.has_strategy() and tf.distribute.in_cross_replica_context():
        raise RuntimeError(
            f"You are calling `{function_name}` in cross replica context. Call it inside `strategy.run`."
        )
    return int(tf.distribute.get_strategy().num_replicas_in_sync)


@export("nn.scale_regularization_loss")
def scale_regularization_loss(regularization_loss: Any) -> Any:
    """This replica's share of a loss that every replica computes: its sum over their number."""
    return tf.reduce_sum(regularization_loss) / _replicas("scale_regularization_loss")


def _weighted(losses: Any, weights: Any) -> Any:
    """Weights may lack the last axis of the losses, or have one more of length one."""
    weights = tf.cast(weights, losses.dtype)
    if weights.shape.rank == 0:
        return losses * weights
    extra, dims = tf.rank(weights) - tf.rank(losses), tf.shape(weights)
    length = tf.rank(weights) - tf.where(tf.abs(extra) == 1, extra, 0)
    return losses * tf.reshape(weights, tf.pad(dims, [[0, 1]], constant_values=1)[:length])


@export("nn.compute_average_loss")
def compute_average_loss(
    per_example_loss: Any, sample_weight: Any = None, global_batch_size: Any = None
) -> Any:
    """The sum of the weighted losses over the size of the batch on all replicas together."""
    losses = convert_to_tensor(per_example_loss)
    if losses.shape.rank == 0:
        raise ValueError("Invalid value passed for `per_example_loss`: it needs a batch axis, got a scalar.")
    if global_batch_size is None:
        size = tf.shape(losses)[0] * _replicas("compute_average_loss")
    else:
        size = convert_to_tensor(global_batch_size)
        tf.debugging.assert_scalar(size, "global_batch_size must be scalar.")
        tf.debugging.assert_integer(size, "global_batch_size must be an integer.")
        size = checked(size, size >= 0, "global_batch_size must be non-negative.")
    total = tf.reduce_sum(losses if sample_weight is None else _weighted(losses, sample_weight))
    return tf.math.divide_no_nan(total, tf.cast(size, losses.dtype))
