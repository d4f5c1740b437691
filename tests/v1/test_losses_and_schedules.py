"""Arguments of TensorFlow 1's losses, metrics and schedules that could give a wrong number unnoticed."""

import numpy as np

import everflow as tf


def outcomes(tf):
    v1 = tf.compat.v1
    column, square = np.ones([3, 1], np.float32), np.ones([3, 3], np.float32)

    def fed(value):
        return v1.placeholder_with_default(value, [None, None])

    def restarts(factor):
        return v1.train.cosine_decay_restarts(1.0, tf.constant(25), 10, tf.constant(factor), tf.constant(0.5))

    cases = {
        "narrow weights": lambda: v1.losses.compute_weighted_loss(square, column * 2),
        "wide weights": lambda: v1.losses.compute_weighted_loss(column, square),
        "wide fed weights": lambda: v1.losses.compute_weighted_loss(fed(column), fed(square)),
        "wide weights of a mean": lambda: v1.metrics.mean(column, square)[1],
        "accuracy": lambda: v1.metrics.accuracy([1, 2], [1.0, 3.0])[1],
        "squared error": lambda: v1.metrics.mean_squared_error(tf.constant([1]), tf.constant([1.5]))[1],
        "absolute error": lambda: v1.metrics.mean_absolute_error(tf.constant([1]), tf.constant([1.5]))[1],
        "plain error": lambda: v1.metrics.mean_absolute_error([1.0], [1.5])[1],
        "growing periods": lambda: restarts(2.0),
        "equal periods": lambda: restarts(1.0),
    }
    found = {}
    for name, build in cases.items():
        with tf.Graph().as_default(), v1.Session() as session:
            try:
                result = build()
                session.run(v1.local_variables_initializer())
                found[name] = round(float(session.run(result)), 4)
            except (TypeError, ValueError, tf.errors.InvalidArgumentError):
                found[name] = "refused"
    return found


WANTED = {
    "narrow weights": 2.0,
    "wide weights": "refused",
    "wide fed weights": "refused",
    "wide weights of a mean": "refused",
    "accuracy": 0.5,
    "squared error": "refused",
    "absolute error": "refused",
    "plain error": 0.5,
    "growing periods": 0.0732,
    "equal periods": 0.125,
}


def test_the_outcomes():
    assert outcomes(tf) == WANTED


def test_tensorflow_has_the_same(oracle):
    assert oracle.run(outcomes) == WANTED
