"""`compat.v1.metrics`: each gives its value so far, and a tensor that takes in one more batch."""

from __future__ import annotations

from typing import Any

import everflow as tf
from everflow._src.core.exports import export
from everflow._src.core.state import state
from everflow._src.v1.default_graph import add_to_collections
from everflow._src.v1.keys import GraphKeys
from everflow._src.v1.losses import broadcast_weights, without_last_axis
from everflow._src.v1.variable_scopes import variable_scope
from everflow._src.v1.variables import Variable


def accumulated(name: str, shape: Any, amount: Any) -> tuple[Any, Any]:
    """A local variable that starts at zero, and that variable once `amount` is added to it."""
    if state.graph is None:
        raise RuntimeError("tf.metrics are not supported when eager execution is enabled.")
    collections = [GraphKeys.LOCAL_VARIABLES, GraphKeys.METRIC_VARIABLES]
    total: Any = Variable(lambda: tf.zeros(shape, amount.dtype), False, collections, name=name)
    return total, total.assign_add(amount)


def element_weights(weights: Any, values: Any) -> Any:
    weights = without_last_axis(1.0 if weights is None else weights, values.shape.rank)
    if weights.shape.rank and values.shape.rank == weights.shape.rank + 1:
        weights = weights[..., None]
    return broadcast_weights(weights, values)


def published(value: Any, update: Any, value_collections: Any, update_collections: Any) -> tuple[Any, Any]:
    add_to_collections(value_collections or (), value)
    add_to_collections(update_collections or (), update)
    return value, update


@export("compat.v1.metrics.mean")
def mean(
    values: Any,
    weights: Any = None,
    metrics_collections: Any = None,
    updates_collections: Any = None,
    name: Any = None,
) -> tuple[Any, Any]:
    """The weighted mean of all the values so far, in local variables."""
    with variable_scope(name, "mean"):
        values = tf.cast(values, tf.float32)
        weights = element_weights(weights, values)
        total, new_total = accumulated("total", [], tf.reduce_sum(values * weights))
        count, new_count = accumulated("count", [], tf.reduce_sum(weights))
        value = tf.math.divide_no_nan(total, count, "value")
        update = tf.math.divide_no_nan(new_total, new_count, "update_op")
    return published(value, update, metrics_collections, updates_collections)


def _aligned(labels: Any, predictions: Any) -> tuple[Any, Any]:
    labels = tf.convert_to_tensor(labels)
    predictions = without_last_axis(predictions, labels.shape.rank)
    labels = without_last_axis(labels, predictions.shape.rank)
    predictions.shape.assert_is_compatible_with(labels.shape)
    return labels, predictions


@export("compat.v1.metrics.accuracy")
def accuracy(
    labels: Any,
    predictions: Any,
    weights: Any = None,
    metrics_collections: Any = None,
    updates_collections: Any = None,
    name: Any = None,
) -> tuple[Any, Any]:
    """The share of predictions so far that equal their labels."""
    labels, predictions = _aligned(labels, predictions)
    right = tf.equal(labels, tf.cast(predictions, labels.dtype))
    return mean(right, weights, metrics_collections, updates_collections, name or "accuracy")


@export("compat.v1.metrics.mean_squared_error")
def mean_squared_error(
    labels: Any,
    predictions: Any,
    weights: Any = None,
    metrics_collections: Any = None,
    updates_collections: Any = None,
    name: Any = None,
) -> tuple[Any, Any]:
    """The mean of the squared errors so far."""
    errors = tf.math.squared_difference(*_aligned(labels, predictions))
    return mean(errors, weights, metrics_collections, updates_collections, name or "mean_squared_error")


@export("compat.v1.metrics.root_mean_squared_error")
def root_mean_squared_error(
    labels: Any,
    predictions: Any,
    weights: Any = None,
    metrics_collections: Any = None,
    updates_collections: Any = None,
    name: Any = None,
) -> tuple[Any, Any]:
    """The root of the mean of the squared errors so far."""
    value, update = mean_squared_error(labels, predictions, weights, name=name or "root_mean_squared_error")
    return published(tf.sqrt(value), tf.sqrt(update), metrics_collections, updates_collections)


@export("compat.v1.metrics.mean_absolute_error")
def mean_absolute_error(
    labels: Any,
    predictions: Any,
    weights: Any = None,
    metrics_collections: Any = None,
    updates_collections: Any = None,
    name: Any = None,
) -> tuple[Any, Any]:
    """The mean of the absolute errors so far."""
    errors = tf.abs(tf.subtract(*_aligned(labels, predictions)))
    return mean(errors, weights, metrics_collections, updates_collections, name or "mean_absolute_error")
