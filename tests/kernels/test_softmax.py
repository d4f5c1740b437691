import numpy as np
import pytest

import everflow as tf
from everflow._src.kernels import native, softmax

SHAPES = [(2100, 16), (3, 700, 17), (300, 131), (1, 40_001)]


def numbers(shape, seed=0):
    return np.random.default_rng(seed).standard_normal(shape, np.float32)


def exact(logits):
    with np.errstate(invalid="ignore"):
        weights = np.exp(logits.astype(float) - logits.max(-1, keepdims=True))
        return weights / weights.sum(-1, keepdims=True)


def run(*operands):
    return native.run(softmax.plan_if_quicker(*operands), *operands)


@pytest.mark.parametrize("shape", SHAPES)
@pytest.mark.parametrize("spread", [1, 40])
def test_softmax_and_its_gradient(shape, spread):
    # These differences are exact, so only the kernel's own rounding shows.
    logits, upstream = np.round(numbers(shape) * spread * 256) / 256, numbers(shape, 1)
    wanted = exact(logits)
    np.testing.assert_allclose(run(logits), wanted, rtol=3e-6, atol=2e-38)
    gradient = (upstream - (upstream * wanted).sum(-1, keepdims=True)) * wanted
    np.testing.assert_allclose(run(upstream, wanted.astype(np.float32)), gradient, rtol=1e-5, atol=1e-6)


@pytest.mark.parametrize("column", [0, 20, 36])
def test_values_that_are_not_finite(column):
    logits = numbers((1000, 37))
    logits[:5, column] = [np.nan, np.inf, -np.inf, -1e9, 3e38]
    logits[5], logits[6] = -np.inf, -3e38
    result = run(logits)
    np.testing.assert_allclose(result, exact(logits), rtol=3e-6)
    assert np.isnan(result).all(1).nonzero()[0].tolist() == [0, 1, 5]


@pytest.mark.parametrize("jit_compile", [False, True])
def test_scaled_attention_and_its_second_derivative_match_float64(jit_compile):
    def derivatives(logits, weights):
        with tf.GradientTape() as outer:
            outer.watch(logits)
            with tf.GradientTape() as inner:
                inner.watch(logits)
                loss = tf.reduce_sum(tf.nn.softmax(logits / 8) * weights)
            first = inner.gradient(loss, logits)
            penalty = tf.reduce_sum(first * weights)
        return tf.nn.softmax(logits + 1) * 0.5, first, outer.gradient(penalty, logits)

    inputs = [numbers((4, 200, 50), seed) * 4 for seed in (0, 1)]
    wanted = derivatives(*(tf.constant(x, tf.float64) for x in inputs))
    function = tf.function(derivatives, jit_compile=True) if jit_compile else derivatives
    for result, expected in zip(function(*map(tf.constant, inputs)), wanted, strict=True):
        np.testing.assert_allclose(result, expected, rtol=1e-4, atol=1e-6)
