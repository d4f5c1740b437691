"""The `compat.v1.metrics` that are worked out from counts of right and wrong predictions."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any

import everflow as tf
from everflow._src.core.exports import export
from everflow._src.v1.losses import without_last_axis
from everflow._src.v1.metrics import accumulated, element_weights, published
from everflow._src.v1.variable_scopes import variable_scope

_OUTCOMES = {  # the label and the prediction
    "true_positives": (True, True),
    "false_negatives": (True, False),
    "true_negatives": (False, False),
    "false_positives": (False, True),
}
_EPSILON = 1e-7


def _counts(
    outcomes: Sequence[str], labels: Any, predictions: Any, weights: Any, thresholds: Any = None
) -> tuple[list[Any], list[Any]]:
    """The totals of some outcomes, before and after a batch: one at each threshold, if there are any."""
    labels = tf.cast(labels, tf.bool)
    predictions = without_last_axis(tf.cast(predictions, tf.float32), labels.shape.rank)
    labels = without_last_axis(labels, predictions.shape.rank)
    predictions.shape.assert_is_compatible_with(labels.shape)
    weights, scores = tf.reshape(element_weights(weights, predictions), [-1]), tf.reshape(predictions, [-1])
    if thresholds is None:
        said = tf.not_equal(scores, 0)
    else:
        is_valid = tf.reduce_all((scores >= 0) & (scores <= 1))
        with tf.control_dependencies([tf.debugging.Assert(is_valid, ["predictions must be in [0, 1]"])]):
            said = scores > tf.constant(list(thresholds), tf.float32)[:, None]
    pairs = []
    for outcome in outcomes:
        label, prediction = _OUTCOMES[outcome]
        is_counted = tf.equal(tf.reshape(labels, [-1]), label) & tf.equal(said, prediction)
        name = f"{outcome}/count" if thresholds is None and len(outcomes) > 1 else outcome
        name = "count" if thresholds is None and len(outcomes) == 1 else name
        pairs.append(accumulated(name, said.shape[:-1], tf.reduce_sum(tf.where(is_counted, weights, 0), -1)))
    return [before for before, _ in pairs], [after for _, after in pairs]


def _metric(scope: str, outcomes: str, formula: Callable[..., Any]) -> Callable[..., Any]:
    def metric(
        labels: Any,
        predictions: Any,
        weights: Any = None,
        metrics_collections: Any = None,
        updates_collections: Any = None,
        name: Any = None,
    ) -> tuple[Any, Any]:
        """The metric's value for the boolean predictions so far, and the update that takes in a batch."""
        with variable_scope(name, scope):
            before, after = _counts(outcomes.split(), labels, predictions, weights)
            return published(formula(*before), formula(*after), metrics_collections, updates_collections)

    return metric


def _metric_at_thresholds(scope: str, outcomes: str, formula: Callable[..., Any]) -> Callable[..., Any]:
    def metric(
        labels: Any,
        predictions: Any,
        thresholds: Any,
        weights: Any = None,
        metrics_collections: Any = None,
        updates_collections: Any = None,
        name: Any = None,
    ) -> tuple[Any, Any]:
        """The metric's value at each threshold so far, and the update that takes in a batch."""
        with variable_scope(name, scope):
            before, after = _counts(outcomes.split(), labels, predictions, weights, thresholds)
            return published(formula(*before), formula(*after), metrics_collections, updates_collections)

    return metric


def _share(part: Any, rest: Any) -> Any:
    return tf.math.divide_no_nan(part, part + rest)


def _count(outcome: str, make: Callable[..., Any] = _metric) -> Any:
    return make(outcome, outcome, tf.identity)


_PRECISION, _RECALL = "true_positives false_positives", "true_positives false_negatives"
precision = export("compat.v1.metrics.precision")(_metric("precision", _PRECISION, _share))
recall = export("compat.v1.metrics.recall")(_metric("recall", _RECALL, _share))
true_positives = export("compat.v1.metrics.true_positives")(_count("true_positives"))
true_negatives = export("compat.v1.metrics.true_negatives")(_count("true_negatives"))
false_positives = export("compat.v1.metrics.false_positives")(_count("false_positives"))
false_negatives = export("compat.v1.metrics.false_negatives")(_count("false_negatives"))
precision_at_thresholds = export("compat.v1.metrics.precision_at_thresholds")(
    _metric_at_thresholds("precision_at_thresholds", _PRECISION, _share)
)
recall_at_thresholds = export("compat.v1.metrics.recall_at_thresholds")(
    _metric_at_thresholds("recall_at_thresholds", _RECALL, _share)
)
true_positives_at_thresholds = export("compat.v1.metrics.true_positives_at_thresholds")(
    _count("true_positives", _metric_at_thresholds)
)
true_negatives_at_thresholds = export("compat.v1.metrics.true_negatives_at_thresholds")(
    _count("true_negatives", _metric_at_thresholds)
)
false_positives_at_thresholds = export("compat.v1.metrics.false_positives_at_thresholds")(
    _count("false_positives", _metric_at_thresholds)
)
false_negatives_at_thresholds = export("compat.v1.metrics.false_negatives_at_thresholds")(
    _count("false_negatives", _metric_at_thresholds)
)

_HEIGHTS: dict[str, Callable[[Any, Any], Any]] = {
    "trapezoidal": lambda left, right: (left + right) / 2,
    "minoring": lambda left, right: tf.minimum(left, right),
    "majoring": lambda left, right: tf.maximum(left, right),
}


@export("compat.v1.metrics.auc")
def auc(
    labels: Any,
    predictions: Any,
    weights: Any = None,
    num_thresholds: int = 200,
    metrics_collections: Any = None,
    updates_collections: Any = None,
    curve: str = "ROC",
    name: Any = None,
    summation_method: str = "trapezoidal",
    thresholds: Any = None,
) -> tuple[Any, Any]:
    """The area under the "ROC" or the "PR" curve, from counts at thresholds."""
    if curve == "ROC" and summation_method == "careful_interpolation":
        summation_method = "trapezoidal"
    if summation_method == "careful_interpolation":
        raise NotImplementedError('"careful_interpolation" of the PR curve is not supported.')
    if curve not in ("ROC", "PR") or summation_method not in _HEIGHTS:
        raise ValueError(f"Unknown curve {curve!r} or summation method {summation_method!r}.")
    even = [i / (num_thresholds - 1) for i in range(1, num_thresholds - 1)]
    limits = [-_EPSILON, *(even if thresholds is None else sorted(thresholds)), 1 + _EPSILON]

    def area(hits: Any, misses: Any, rejections: Any, alarms: Any) -> Any:
        tiny = 10 * _EPSILON
        found = (hits + tiny) / (hits + misses + tiny)
        if curve == "ROC":
            x, y = alarms / (alarms + rejections + tiny), found
        else:
            x, y = found, (hits + tiny) / (hits + alarms + tiny)
        return tf.reduce_sum((x[:-1] - x[1:]) * _HEIGHTS[summation_method](y[:-1], y[1:]))

    with variable_scope(name, "auc"):
        before, after = _counts(list(_OUTCOMES), labels, predictions, weights, limits)
        return published(area(*before), area(*after), metrics_collections, updates_collections)


@export("compat.v1.metrics.mean_iou")
def mean_iou(
    labels: Any,
    predictions: Any,
    num_classes: int,
    weights: Any = None,
    metrics_collections: Any = None,
    updates_collections: Any = None,
    name: Any = None,
) -> tuple[Any, Any]:
    """The mean over the classes seen of intersection over union. The update gives the confusion matrix."""
    with variable_scope(name, "mean_iou"):
        labels, predictions, weights = (
            x if x is None else tf.reshape(x, [-1]) for x in (labels, predictions, weights)
        )
        batch = tf.math.confusion_matrix(labels, predictions, num_classes, weights, tf.float64)
        total, update = accumulated("total_confusion_matrix", [num_classes] * 2, batch)
        matrix = tf.cast(total, tf.float32)
        both = tf.linalg.diag_part(matrix)
        either = tf.reduce_sum(matrix, 0) + tf.reduce_sum(matrix, 1) - both
        seen = tf.math.count_nonzero(either, dtype=tf.float32)
        value = tf.math.divide_no_nan(tf.reduce_sum(tf.math.divide_no_nan(both, either)), seen)
        return published(value, tf.identity(update), metrics_collections, updates_collections)
