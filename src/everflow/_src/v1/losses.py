"""`compat.v1.losses`: weighted, reduced losses that are kept in a collection."""

from __future__ import annotations

from typing import Any

import everflow as tf
from everflow._src.core.exports import export
from everflow._src.core.state import state
from everflow._src.v1.default_graph import add_to_collection, get_collection
from everflow._src.v1.keys import GraphKeys


@export("compat.v1.losses.Reduction")
class Reduction:
    """What the sum of the weighted losses is divided by."""

    NONE = "none"
    SUM = "weighted_sum"
    SUM_OVER_BATCH_SIZE = "weighted_sum_over_batch_size"
    MEAN = "weighted_mean"
    SUM_BY_NONZERO_WEIGHTS = SUM_OVER_NONZERO_WEIGHTS = "weighted_sum_by_nonzero_weights"

    @classmethod
    def all(cls) -> tuple[str, ...]:
        return cls.NONE, cls.SUM, cls.MEAN, cls.SUM_OVER_BATCH_SIZE, cls.SUM_OVER_NONZERO_WEIGHTS

    @classmethod
    def validate(cls, key: str) -> None:
        if key not in cls.all():
            raise ValueError(f"Invalid Reduction Key {key}. Key should be one of {cls.all()}.")


_LOSSES, _BY_COUNT = GraphKeys.LOSSES, Reduction.SUM_BY_NONZERO_WEIGHTS


@export("compat.v1.losses.add_loss")
def add_loss(loss: Any, loss_collection: Any = _LOSSES) -> None:
    """In a graph, adds a loss to a collection."""
    if loss_collection and state.graph is not None:
        add_to_collection(loss_collection, loss)


@export("compat.v1.losses.get_losses")
def get_losses(scope: str | None = None, loss_collection: Any = _LOSSES) -> Any:
    """The losses in a collection."""
    return get_collection(loss_collection, scope)


@export("compat.v1.losses.get_regularization_losses")
def get_regularization_losses(scope: str | None = None) -> Any:
    """The losses that regularizers have made."""
    return get_collection(GraphKeys.REGULARIZATION_LOSSES, scope)


@export("compat.v1.losses.get_regularization_loss")
def get_regularization_loss(scope: str | None = None, name: str = "total_regularization_loss") -> Any:
    """The sum of the losses that regularizers have made."""
    return tf.add_n(get_regularization_losses(scope) or [tf.constant(0.0)], name=name)


@export("compat.v1.losses.get_total_loss")
def get_total_loss(
    add_regularization_losses: bool = True, name: str = "total_loss", scope: Any = None
) -> Any:
    """The sum of the collected losses."""
    extra = get_regularization_losses(scope) if add_regularization_losses else []
    return tf.add_n(get_losses(scope) + extra, name=name)


def broadcast_weights(weights: Any, values: Any) -> Any:
    """`weights`, with the dtype and shape of `values`."""
    weights = tf.cast(weights, values.dtype)
    if weights.shape.rank and values.shape.rank is not None:
        stretched = [None if size == 1 else size for size in weights.shape]
        if not values.shape.is_compatible_with(stretched):
            raise ValueError(
                f"Weights of shape {weights.shape} can not be broadcast to values of {values.shape}."
            )
    weights = tf.broadcast_to(weights, tf.shape(values))
    weights.set_shape(values.shape)
    return weights


def without_last_axis(tensor: Any, rank: int | None) -> Any:
    """Drops a last axis of size one, if that gives the tensor this rank."""
    tensor = tf.convert_to_tensor(tensor)
    is_extra = rank is not None and tensor.shape.rank == rank + 1 and tensor.shape[-1] in (1, None)
    return tf.squeeze(tensor, [-1]) if is_extra else tensor


@export("compat.v1.losses.compute_weighted_loss")
def compute_weighted_loss(
    losses: Any,
    weights: Any = 1.0,
    scope: Any = None,
    loss_collection: Any = _LOSSES,
    reduction: str = _BY_COUNT,
) -> Any:
    """The losses times the weights, reduced, and added to a collection."""
    Reduction.validate(reduction)
    with tf.name_scope(scope or "weighted_loss"):
        given = tf.convert_to_tensor(losses)
        values = tf.cast(given, tf.float32)
        weights = broadcast_weights(weights, values)
        loss = values * weights if reduction == Reduction.NONE else tf.reduce_sum(values * weights)
        if reduction == Reduction.MEAN:
            loss = tf.math.divide_no_nan(loss, tf.reduce_sum(weights), "value")
        elif reduction == _BY_COUNT:
            loss = tf.math.divide_no_nan(loss, tf.math.count_nonzero(weights, dtype=tf.float32), "value")
        elif reduction == Reduction.SUM_OVER_BATCH_SIZE:
            loss = tf.math.divide_no_nan(loss, tf.cast(tf.size(values), tf.float32), "value")
        loss = tf.cast(loss, given.dtype)
    add_loss(loss, loss_collection)
    return loss


def _pair(labels: Any, predictions: Any, dtype: Any = tf.float32) -> tuple[Any, Any]:
    if labels is None or predictions is None:
        raise ValueError("Neither the labels nor the predictions may be None.")
    predictions = tf.convert_to_tensor(predictions) if dtype is None else tf.cast(predictions, dtype)
    labels = tf.cast(labels, predictions.dtype)
    predictions.shape.assert_is_compatible_with(labels.shape)
    return labels, predictions


@export("compat.v1.losses.absolute_difference")
def absolute_difference(
    labels: Any,
    predictions: Any,
    weights: Any = 1.0,
    scope: Any = None,
    loss_collection: Any = _LOSSES,
    reduction: str = _BY_COUNT,
) -> Any:
    """The absolute error."""
    losses = tf.abs(tf.subtract(*_pair(labels, predictions)))
    return compute_weighted_loss(losses, weights, scope or "absolute_difference", loss_collection, reduction)


@export("compat.v1.losses.mean_squared_error")
def mean_squared_error(
    labels: Any,
    predictions: Any,
    weights: Any = 1.0,
    scope: Any = None,
    loss_collection: Any = _LOSSES,
    reduction: str = _BY_COUNT,
) -> Any:
    """The squared error."""
    losses = tf.math.squared_difference(*_pair(labels, predictions))
    return compute_weighted_loss(losses, weights, scope or "mean_squared_error", loss_collection, reduction)


@export("compat.v1.losses.huber_loss")
def huber_loss(
    labels: Any,
    predictions: Any,
    weights: Any = 1.0,
    delta: Any = 1.0,
    scope: Any = None,
    loss_collection: Any = _LOSSES,
    reduction: str = _BY_COUNT,
) -> Any:
    """Half the squared error up to `delta`, and linear from there."""
    error = tf.abs(tf.subtract(*_pair(labels, predictions)))
    inner = tf.minimum(error, delta)
    losses = 0.5 * tf.square(inner) + delta * (error - inner)
    return compute_weighted_loss(losses, weights, scope or "huber_loss", loss_collection, reduction)


@export("compat.v1.losses.hinge_loss")
def hinge_loss(
    labels: Any,
    logits: Any,
    weights: Any = 1.0,
    scope: Any = None,
    loss_collection: Any = _LOSSES,
    reduction: str = _BY_COUNT,
) -> Any:
    """The hinge loss, for labels of zero and one."""
    labels, logits = _pair(labels, logits)
    losses = tf.nn.relu(1 - (2 * labels - 1) * logits)
    return compute_weighted_loss(losses, weights, scope or "hinge_loss", loss_collection, reduction)


@export("compat.v1.losses.log_loss")
def log_loss(
    labels: Any,
    predictions: Any,
    weights: Any = 1.0,
    epsilon: Any = 1e-7,
    scope: Any = None,
    loss_collection: Any = _LOSSES,
    reduction: str = _BY_COUNT,
) -> Any:
    """The cross-entropy of predicted probabilities."""
    labels, predictions = _pair(labels, predictions)
    losses = -labels * tf.math.log(predictions + epsilon) - (1 - labels) * tf.math.log(
        1 - predictions + epsilon
    )
    return compute_weighted_loss(losses, weights, scope or "log_loss", loss_collection, reduction)


@export("compat.v1.losses.sigmoid_cross_entropy")
def sigmoid_cross_entropy(
    multi_class_labels: Any,
    logits: Any,
    weights: Any = 1.0,
    label_smoothing: Any = 0,
    scope: Any = None,
    loss_collection: Any = _LOSSES,
    reduction: str = _BY_COUNT,
) -> Any:
    """The cross-entropy of independent classes."""
    labels, logits = _pair(multi_class_labels, logits, None)
    labels = labels * (1 - label_smoothing) + 0.5 * label_smoothing
    losses = tf.nn.sigmoid_cross_entropy_with_logits(labels, logits)
    return compute_weighted_loss(
        losses, weights, scope or "sigmoid_cross_entropy_loss", loss_collection, reduction
    )


@export("compat.v1.losses.softmax_cross_entropy")
def softmax_cross_entropy(
    onehot_labels: Any,
    logits: Any,
    weights: Any = 1.0,
    label_smoothing: Any = 0,
    scope: Any = None,
    loss_collection: Any = _LOSSES,
    reduction: str = _BY_COUNT,
) -> Any:
    """The cross-entropy of exclusive classes. No gradient flows to the labels."""
    labels, logits = _pair(onehot_labels, logits, None)
    labels = labels * (1 - label_smoothing) + label_smoothing / tf.cast(tf.shape(labels)[-1], logits.dtype)
    losses = tf.nn.softmax_cross_entropy_with_logits(tf.stop_gradient(labels), logits)
    return compute_weighted_loss(
        losses, weights, scope or "softmax_cross_entropy_loss", loss_collection, reduction
    )


@export("compat.v1.losses.sparse_softmax_cross_entropy")
def sparse_softmax_cross_entropy(
    labels: Any,
    logits: Any,
    weights: Any = 1.0,
    scope: Any = None,
    loss_collection: Any = _LOSSES,
    reduction: str = _BY_COUNT,
) -> Any:
    """The cross-entropy of exclusive classes that are given by number."""
    logits = tf.convert_to_tensor(logits)
    labels = without_last_axis(labels, logits.shape.rank and logits.shape.rank - 1)
    losses = tf.nn.sparse_softmax_cross_entropy_with_logits(labels, logits)
    weights = without_last_axis(weights, losses.shape.rank)
    scope = scope or "sparse_softmax_cross_entropy_loss"
    return compute_weighted_loss(losses, weights, scope, loss_collection, reduction)
