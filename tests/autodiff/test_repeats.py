"""A backward pass that keeps coming is traced. Nothing but the speed may show it."""

import numpy as np
import pytest

import everflow as tf
from everflow._src.autodiff import repeats

STEPS = repeats.WALKS_BEFORE_TRACING + 5


@pytest.fixture
def passes(monkeypatch):
    monkeypatch.setattr(repeats, "_walks", {})
    monkeypatch.setattr(repeats, "_passes", {})
    return repeats._passes


def gradients(loss, *sources):
    with tf.GradientTape() as tape:
        tape.watch(sources)
        target = loss(*sources)
    return tape.gradient(target, sources)


def as_lists(results):
    return [None if g is None else (type(g), np.asarray(tf.convert_to_tensor(g)).tolist()) for g in results]


def dense_layer(step, x, w):
    labels = tf.constant([step % 3, 1, 0])
    return tf.nn.sparse_softmax_cross_entropy_with_logits(labels, tf.tanh(x @ w))


def second_order(step, x, w):
    return tf.square(gradients(lambda x: tf.sin(x @ w), x)[0])


LOSSES = {
    "dense layer": dense_layer,
    "second order": second_order,
    "one slope many times": lambda step, x, w: tf.square(gradients(lambda x: tf.tanh(x @ w / 9), x)[0]),
    "slices": lambda step, x, w: tf.gather(w, [step % 3, 2]) * x[0],
    "an axis that changes": lambda step, x, w: tf.reduce_max(x * w, step % 2) * [1.0, 2.0, 3.0],
    "an attribute that changes": lambda step, x, w: tf.matmul(x, w, transpose_a=step % 2 == 0) ** 2,
    "wiring that changes": lambda step, x, w: tf.exp(x) / (w, x)[step % 2] - tf.exp(w),
    "a source without a gradient": lambda step, x, w: tf.split(x, 3)[1] * 2,
}


@pytest.mark.parametrize("loss", LOSSES.values(), ids=LOSSES)
def test_traced_passes_give_the_bits_of_walked_ones(loss, passes, monkeypatch):
    def train():
        rng = np.random.default_rng(0)
        w = tf.Variable(rng.random((3, 3), "float32") + 1)
        batches = tf.unstack(rng.random((2 * STEPS, 3, 3), "float32") + 1)
        return [as_lists(gradients(lambda x, w, i=i: loss(i, x, w), x, w)) for i, x in enumerate(batches)]

    with_tracing = train()
    assert passes and None not in passes.values()
    monkeypatch.setattr(repeats, "_MOST_STEPS", 0)
    assert with_tracing == train()


def test_a_custom_gradient_is_called_every_time(passes):
    calls = []

    @tf.custom_gradient
    def noted(x):
        return x * 1, lambda g: g * len([*calls, calls.append(0)])

    assert [float(gradients(noted, tf.constant(1.0))[0]) for _ in range(STEPS)] == [*range(1, STEPS + 1)]


def test_numerics_are_checked_after_a_pass_was_traced(passes):
    for _ in range(STEPS):
        gradients(tf.sqrt, tf.constant(0.0))
    assert any(passes.values())
    tf.debugging.enable_check_numerics()
    try:
        with pytest.raises(tf.errors.InvalidArgumentError, match="Infinity or NaN"):
            gradients(tf.sqrt, tf.constant(0.0))
    finally:
        tf.debugging.disable_check_numerics()


def test_a_pass_that_saved_much_is_walked(passes, monkeypatch):
    monkeypatch.setattr(repeats, "_MOST_ELEMENTS", 99)
    for _ in range(STEPS):
        gradients(tf.exp, tf.ones([100]))
    assert not passes
