"""Loops whose weights are packed beforehand give what they give eagerly."""

import numpy as np
import pytest

import everflow as tf
from everflow._src.engines import loop_weights
from everflow._src.kernels import panels

STEPS, BATCH, INPUTS, UNITS = 9, 6, 70, 120


def numbers(*shape):
    return np.random.default_rng(sum(shape)).normal(0, 0.1, shape).astype(np.float32)


def recurrent(x, w, wide):
    for _ in tf.range(STEPS):
        x = tf.nn.relu(x @ w + tf.range(UNITS, dtype=tf.float32) / 100)
    return x


def trained(x, w, wide):
    with tf.GradientTape() as tape:
        tape.watch(state := x)
        for step in tf.range(STEPS):
            state = tf.tanh(
                tf.concat([tf.fill([BATCH, INPUTS], tf.cast(step, tf.float32) / 9), state], 1) @ wide
            )
    return tape.gradient(state, [x, wide])


def both_ways(x, w, wide):
    for _ in tf.range(STEPS):
        x = tf.matmul(x @ w, w, transpose_b=True)
    return x


def on_a_stack(x, w, wide):
    x = tf.reshape(x, [2, -1, UNITS])
    for _ in tf.range(STEPS):
        x = tf.tanh(x @ w)
    return x


def nested(x, w, wide):
    for outer in tf.range(STEPS):
        scaled = w * tf.cast(outer, tf.float32) / 4
        for inner in tf.range(STEPS):
            x = tf.tanh(x @ scaled + 1) if inner % 2 == 0 else x @ w
    return x


def of_unknown_length(x, w, wide):
    while tf.reduce_sum(x) < 1000:
        x = tf.abs(x @ w) + x
    return x


def assigned_in_the_loop(x, w, wide):
    for _ in tf.range(STEPS):
        x = tf.tanh(x @ w)
        w.assign(tf.roll(w, 1, 0))
    return x


def carried_by_the_loop(x, w, wide):
    matrix = w.read_value()
    for _ in tf.range(STEPS):
        x, matrix = tf.tanh(x @ matrix), tf.roll(matrix, 1, 0)
    return x


def assigned_between_loops(x, w, wide):
    x = recurrent(x, w, wide)
    w.assign(tf.roll(w, 1, 0))
    return recurrent(x, w, wide) @ w


def short(x, w, wide):
    for _ in tf.range(2):
        x = x @ w
    return x


USING_PANELS = [recurrent, trained, both_ways, on_a_stack, nested, of_unknown_length, assigned_between_loops]


@pytest.mark.parametrize("program", [*USING_PANELS, assigned_in_the_loop, carried_by_the_loop, short])
def test_compiled_loops_equal_eager_ones(program, monkeypatch):
    plans, plan = [], panels.product
    monkeypatch.setattr(panels, "product", lambda *arguments: plans.append(arguments) or plan(*arguments))

    def results(function):
        weights = (tf.Variable(numbers(rows, UNITS)) for rows in (UNITS, INPUTS + UNITS))
        return tf.nest.flatten(function(tf.constant(numbers(BATCH, UNITS)), *weights))

    for actual, expected in zip(
        results(tf.function(program, jit_compile=True)), results(program), strict=True
    ):
        np.testing.assert_allclose(actual, expected, rtol=1e-4, atol=2e-5 * np.abs(expected).max())
    assert bool(plans) == (program in USING_PANELS)


def test_a_loop_packs_no_more_than_its_budget(monkeypatch):
    sizes, pack = [], panels.packed
    monkeypatch.setattr(panels, "packed", lambda xp, matrix: sizes.append(matrix.size) or pack(xp, matrix))
    monkeypatch.setattr(loop_weights, "_MOST_FLOATS", 2 * UNITS * UNITS + 1)
    weights = [tf.Variable(numbers(UNITS, UNITS) + shift) for shift in (-0.01, 0, 0.01)]

    def layers(x):
        for _ in tf.range(STEPS):
            x = tf.tanh(x @ weights[0] @ weights[1] @ weights[2])
        return x

    x = tf.constant(numbers(BATCH, UNITS))
    np.testing.assert_allclose(tf.function(layers, jit_compile=True)(x), layers(x), atol=1e-4)
    assert sizes == [UNITS * UNITS] * 2


def test_two_weights_whose_gradients_collect_the_same_items():
    def gradients(x, w, u):
        with tf.GradientTape() as tape:
            state = x
            for _ in tf.range(STEPS):
                state = tf.tanh(x @ w + state @ u)
        return tape.gradient(state, [w, u])

    x, w, u = numbers(BATCH, UNITS), *(tf.Variable(numbers(UNITS, UNITS) * scale) for scale in (1, -0.5))
    for actual, expected in zip(
        tf.function(gradients, jit_compile=True)(x, w, u), gradients(x, w, u), strict=True
    ):
        np.testing.assert_allclose(actual, expected, atol=1e-5)
