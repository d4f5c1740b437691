"""Ties, values that are not finite and bad attributes. The expected values are TensorFlow's on a CPU."""

import numpy as np
import pytest

import everflow as tf
from everflow._src.core.replay import trace
from everflow._src.engines.analysis import nodes_to_run
from everflow._src.engines.specialize import specialize

MODES = pytest.mark.parametrize(
    "mode", [lambda f: f, tf.function(jit_compile=True)], ids=["eager", "compiled"]
)
IMAGES = np.ones((2, 4, 4, 4), np.float32)


def pooled(pool, x):
    with tf.GradientTape() as tape:
        tape.watch(x)
        y = pool(x, 2, 2, "SAME")
    return y, tape.gradient(y, x)


@MODES
@pytest.mark.parametrize("dtype", [tf.float32, tf.float64, tf.bfloat16])
def test_the_first_of_equal_maxima_gets_the_gradient(mode, dtype):
    x = tf.constant([1, 3, 3, 0], dtype, shape=[1, 2, 2, 1])
    _, gradient = mode(lambda x: pooled(tf.nn.max_pool2d, x))(x)
    assert gradient.numpy().ravel().tolist() == [0, 1, 0, 0]


@MODES
def test_in_three_dimensions_all_equal_maxima_get_it(mode):
    x = tf.constant([1.0, 3, 3, 0], shape=[1, 1, 2, 2, 1])
    _, gradient = mode(lambda x: pooled(tf.nn.max_pool3d, x))(x)
    assert gradient.numpy().ravel().tolist() == [0, 1, 1, 0]


@MODES
@pytest.mark.parametrize("dtype", [np.float16, np.float32, np.float64])
def test_a_maximum_passes_over_nan_and_is_finite(mode, dtype):
    x = np.array([np.nan, 1, -np.inf, -np.inf, np.nan, np.nan], dtype).reshape(1, 6, 1)
    maxima = mode(lambda x: tf.nn.max_pool1d(x, 2, 2, "VALID"))(x)
    assert maxima.numpy().ravel().tolist() == [1, np.finfo(dtype).min, np.finfo(dtype).min]


@MODES
def test_second_gradient_with_explicit_padding(mode):
    def second(x, probe):
        upstream = tf.ones([1, 2, 1])
        with tf.GradientTape() as outer:
            outer.watch(upstream)
            with tf.GradientTape() as inner:
                inner.watch(x)
                y = tf.nn.max_pool1d(x, 2, 2, [[0, 0], [1, 0], [0, 0]])
            gradient = inner.gradient(y, x, upstream)
        return outer.gradient(gradient, upstream, probe)

    x, probe = (tf.constant(values, shape=[1, 3, 1]) for values in ([0.0, -2, -1], [5.0, 6, 7]))
    assert mode(second)(x, probe).numpy().ravel().tolist() == [5, 7]


def test_relu_and_its_gradient_move_to_the_small_side_of_a_pool():
    def layer(x):
        return pooled(lambda images, *window: tf.nn.max_pool2d(tf.nn.relu(images), *window), x)

    spec = tf.TensorSpec(IMAGES.shape)
    graph = specialize(trace(layer, [spec], "layer"), [spec])
    shapes = [node.outputs[0].shape for node in nodes_to_run(graph) if node.type in ("Relu", "ReluGrad")]
    assert shapes == [[2, 2, 2, 4]] * 2


@pytest.mark.parametrize(
    ("call", "error", "message"),
    [
        (lambda: tf.nn.max_pool2d(IMAGES, 0, 1, "VALID"), tf.errors.InvalidArgumentError, "positive"),
        (lambda: tf.nn.avg_pool(IMAGES, [2, 1, 1, 1], 1, "VALID"), tf.errors.UnimplementedError, "batch"),
        (lambda: tf.nn.avg_pool(IMAGES[0, 0], 2, 1, "VALID"), ValueError, "3, 4 or 5 dimensions"),
        (lambda: tf.nn.avg_pool(IMAGES, 2, 1, [[0, 0]] * 4), TypeError, "'SAME' or 'VALID'"),
        (
            lambda: tf.nn.max_pool2d(IMAGES, 2, 1, [[0, 0], [2, 0], [0, 0], [0, 0]]),
            tf.errors.InvalidArgumentError,
            "smaller than the window",
        ),
        (lambda: tf.nn.pool(IMAGES, [2, 2], "MIN"), ValueError, "'MAX' or 'AVG'"),
        (lambda: tf.nn.pool(IMAGES, [2, 2], "MAX", [3, 3]), ValueError, "cannot exceed"),
        (lambda: tf.nn.pool(IMAGES, [2, 2], "MAX", padding="SAME", dilations=[2, 2]), ValueError, "'VALID'"),
    ],
)
def test_bad_attributes(call, error, message):
    with pytest.raises(error, match=message):
        call()
