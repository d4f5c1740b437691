"""Activations, softmax, losses, normalisation and clipping."""

import ml_dtypes
import numpy as np

from support.cases import Case, floats, ints

INVALID = "InvalidArgumentError"
X, CUBE = floats(3, 4, low=-8, high=8), floats(2, 3, 4)
ACTIVATIONS = ["relu", "relu6", "leaky_relu", "elu", "selu", "softplus", "softsign", "silu", "gelu"]


def activations(tf, x):
    plain = [getattr(tf.nn, name)(x) for name in ACTIVATIONS]
    return [*plain, tf.nn.gelu(x, True), tf.nn.silu(x, 2.0), tf.nn.leaky_relu(x, 1.5), tf.math.log_sigmoid(x)]


def softmaxes(tf, x):
    return [function(x, axis) for function in (tf.nn.softmax, tf.nn.log_softmax) for axis in (None, 0)]


def sparse_loss(tf, labels, logits):
    return tf.nn.sparse_softmax_cross_entropy_with_logits(labels, logits)


def dense_loss(axis):
    return lambda tf, y, x: tf.nn.softmax_cross_entropy_with_logits(tf.nn.softmax(y, axis), x, axis)


def elementwise_losses(tf, labels, logits):
    return [
        tf.nn.sigmoid_cross_entropy_with_logits(labels, logits),
        tf.nn.weighted_cross_entropy_with_logits(labels, logits, 2.5),
        tf.nn.log_poisson_loss(labels * 3, logits, compute_full_loss=True),
        tf.nn.l2_loss(logits),
    ]


def batch_normalization(tf, x, offset, scale):
    mean, variance = tf.nn.moments(x, [0, 1])
    return [
        tf.nn.moments(x, [-1], keepdims=True),
        tf.nn.batch_normalization(x, mean, variance, offset, scale, 1e-3),
        tf.nn.batch_normalization(x, mean, variance, None, None, 1e-3),
    ]


def clipped(tf, x, y):
    return [
        tf.clip_by_value(x, -1.0, tf.abs(y)),
        tf.clip_by_norm(x, 9.0, axes=[1]),
        tf.clip_by_norm(x, 99.0),
        tf.clip_by_global_norm([x, y], 2.0),
    ]


CASES = [
    Case("activations", activations, X),
    Case("activations_edges", activations, np.float32([0, 6, -100, 100, np.nan]), gradient=0),
    Case("activations_bfloat16", activations, floats(5, dtype=ml_dtypes.bfloat16), gradient=0),
    Case(
        "relu_integers", lambda tf, x: [tf.nn.relu(x), tf.nn.relu6(x), tf.nn.leaky_relu(x)], ints(9, high=9)
    ),
    Case("softmax", softmaxes, CUBE, bad=[(floats(), INVALID)]),
    Case("softmax_edges", softmaxes, np.float32([[1e4, 0], [-np.inf, 0]]), gradient=0),
    Case("softmax_empty", softmaxes, floats(0, 3)),
    Case("softmax_float16", softmaxes, floats(2, 3, dtype=np.float16), gradient=0),
    Case(
        "sparse_cross_entropy",
        sparse_loss,
        ints(3, low=0, high=4),
        X,
        bad=[
            ((np.int32([0, 4, 1]), X), INVALID),
            ((np.int64([0, -1, 1]), X), INVALID),
            ((np.int32([0, 1]), X), "ValueError"),
        ],
    ),
    Case("sparse_cross_entropy_cube", sparse_loss, ints(2, 3, low=0, high=4, dtype=np.int64), CUBE),
    Case("sparse_cross_entropy_vector", sparse_loss, np.int32(1), floats(3)),
    Case("cross_entropy", dense_loss(-1), floats(3, 4, seed=1), X),
    Case("cross_entropy_axis", dense_loss(1), floats(2, 3, 4, seed=1), CUBE),
    Case("elementwise_losses", elementwise_losses, floats(2, 3, low=0, high=1), floats(2, 3, seed=1)),
    Case(
        "sigmoid_cross_entropy_at_zero",
        lambda tf, y, x: tf.nn.sigmoid_cross_entropy_with_logits(y, x),
        np.float32([0.25, 1, 0]),
        np.float32([0, -90, 90]),
        bad=[((floats(2), floats(2, 1)), "ValueError")],
    ),
    Case(
        "in_top_k",
        lambda tf, targets, x: tf.math.in_top_k(targets, x, 1),
        np.int32([1, 0, 5, 0]),
        np.float32([[2, 2], [1, 3], [1, 1], [4, np.nan]]),
        gradient=0,
    ),
    Case(
        "bias_add", lambda tf, x, b: tf.nn.bias_add(x, b), CUBE, floats(4), bad=[((CUBE, floats(1)), INVALID)]
    ),
    Case("bias_add_channels_first", lambda tf, x, b: tf.nn.bias_add(x, b, "NCW"), CUBE, floats(3)),
    # As in TensorFlow, the mean is a constant to the variance, which only the first order allows.
    Case("batch_normalization", batch_normalization, CUBE, floats(4), floats(4, seed=1), gradient=1),
    Case("clipping", clipped, X, floats(4)),
]
