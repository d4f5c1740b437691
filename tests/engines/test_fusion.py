"""Ops that are folded into a product's kernel give what they give one by one."""

import numpy as np
import pytest

import everflow as tf
from everflow._src.engines import fusion
from everflow._src.kernels import convolution, matmul, native, panels
from everflow._src.kernels.finishing import Finishing, finished
from everflow._src.kernels.window import Window


def numbers(*shape):
    return np.random.default_rng(sum(shape)).integers(-4, 5, shape).astype(np.float32)


SAME, STRIDED = (Window((3, 3), (step, step), (1, 1), ((1, 1), (1, 1))) for step in (1, 2))
PLANS = {
    "partial tiles": lambda: matmul.product((13, 7), (7, 21), False, False),
    "several blocks of the depth": lambda: matmul.product((500, 200), (70, 500), True, True),
    "tapering rows of strips": lambda: matmul.product((150, 700), (150, 300), True, False),
    "parts of the depth": lambda: matmul.product((20, 6000), (6000, 40), False, False),
    "a stack": lambda: matmul.product((3, 9, 5), (3, 5, 32), False, False),
    "packed panels": lambda: panels.product(
        (13, 200), (600 * panels.width(),), range(3 * panels.width() - 5)
    ),
    "clipped regions": lambda: convolution.forward((16, 5, 5, 4), (3, 3, 4, 10), SAME),
    "groups": lambda: convolution.forward((2, 5, 5, 6), (3, 3, 2, 15), SAME),
    "depthwise": lambda: convolution.forward((2, 5, 5, 16), (3, 3, 1, 16), SAME),
    "strided gradient": lambda: convolution.input_gradient((2, 7, 7, 9), (3, 3, 9, 5), STRIDED),
    "filter gradient": lambda: convolution.filter_gradient((2, 7, 7, 9), (3, 3, 9, 5), SAME),
}


@pytest.mark.parametrize("name", PLANS)
@pytest.mark.parametrize("addend_axes", [0, 1, 9])
@pytest.mark.parametrize("rectifies", [False, True])
def test_a_finished_plan_takes_each_step(name, addend_axes, rectifies):
    plan = PLANS[name]()
    inputs, shape = [numbers(*dims) for dims in plan.input_shapes], plan.output_shape
    expected = -0.5 * native.run(plan, *inputs)
    addend_shape = shape[-addend_axes:] if addend_axes else None
    longer = finished(plan, Finishing(-0.5, addend_shape, rectifies, masks=rectifies))
    if name == "parts of the depth" and rectifies:
        assert longer is None
        return
    if addend_axes:
        inputs.append(numbers(*addend_shape))
        expected += inputs[-1]
    if rectifies:
        inputs.append(numbers(*shape, 1)[..., 0])
        expected = np.maximum(expected, 0) * (inputs[-1] > 0)
    np.testing.assert_array_equal(native.run(longer, *inputs), expected)


def descend(x, w, b):
    w = tf.Variable(w) if tf.executing_eagerly() else w
    with tf.GradientTape() as tape:
        loss = tf.nn.relu(tf.nn.relu(x @ w + b) @ w)
    w.assign_sub(0.25 * tape.gradient(loss, w))
    return w.read_value()


def gradient_of_one_part(x, w, b):
    with tf.GradientTape() as tape:
        tape.watch(part := x[:, 3:])
        loss = tf.square(tf.concat([x[:, :3], part], 1) @ w)
    return tape.gradient(loss, part)


# Each program, and the most steps that are folded into one of its kernels.
PROGRAMS = {
    "dense layer": (lambda x, w, b: tf.nn.relu(tf.nn.bias_add(x @ w, b)), 2),
    "on a stack": (lambda x, w, b: tf.nn.relu(b + tf.reshape(x, [2, 4, 8]) @ w), 2),
    "a column is no bias": (lambda x, w, b: x @ w + b[:, None], 0),
    "another last axis": (lambda x, w, b: tf.reshape(x @ w, [4, 16]) + tf.tile(b, [2]), 0),
    "used twice": (lambda x, w, b: tf.nn.relu(product := x @ w) * product, 0),
    "steps out of order": (lambda x, w, b: (tf.nn.relu(x @ w) + x) * 0.5, 1),
    "a sum that broadcasts": (lambda x, w, b: x @ w + tf.reshape(x, [1, 8, 8]), 0),
    "a NaN": (lambda x, w, b: tf.nn.relu((x / x) @ w), 1),
    "a bias with two axes": (lambda x, w, b: tf.reshape(x @ w, [8, 2, 4]) + tf.reshape(b, [2, 4]), 1),
    "no bias across axes": (lambda x, w, b: tf.reshape(x @ w, [2, 8, 4]) + tf.reshape(b, [2, 1, 4]), 0),
    "a quotient": (lambda x, w, b: x @ w / 8, 1),
    "a divisor": (lambda x, w, b: 8 / tf.nn.relu(x @ w), 1),
    "a quotient by zero": (lambda x, w, b: x @ w / 0, 0),
    "descent": (descend, 2),
    "one part's gradient": (gradient_of_one_part, 0),
}


@pytest.mark.parametrize(("program", "most_steps"), PROGRAMS.values(), ids=PROGRAMS)
def test_compiled_programs_equal_eager_ones(program, most_steps, monkeypatch):
    counts = [0]

    def counting(plan, steps):
        counts.append(sum(step != default for step, default in zip(steps, Finishing(), strict=True)))
        return finished(plan, steps)

    monkeypatch.setattr(fusion, "finished", counting)
    x, w, b = tf.constant(numbers(8, 8)), tf.Variable(numbers(8, 9)[:, :8]), tf.range(-3.0, 5.0)
    expected = program(x, w, b)
    np.testing.assert_array_equal(tf.function(program, jit_compile=True)(x, w, b), expected)
    assert max(counts) == most_steps
