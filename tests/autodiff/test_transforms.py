"""Custom gradients, Jacobians, forward mode and vectorisation: the same in every mode and context."""

import gc
import weakref

import numpy as np
import pytest

import everflow as tf
from support.compare import arrays, assert_close
from support.modes import MODES, every_mode

X = np.array([[0.3, -0.7, 1.1], [0.9, 0.2, -0.4]], np.float32)


def smooth(tf, x):
    return tf.sin(x) * tf.reduce_sum(x * x, -1, keepdims=True)


def through_cond(tf, x):
    return tf.cond(tf.reduce_sum(x) > -100, lambda: smooth(tf, x), lambda: x)


def through_loop(tf, x):
    return tf.while_loop(lambda i, y: i < 3, lambda i, y: (i + 1, tf.sin(y) * x), (0, x))[1]


def through_call(tf, x):
    return tf.function(lambda y: smooth(tf, y))(x)


def customised(tf, x):
    scale = tf.cos(x)

    @tf.custom_gradient
    def wrong_on_purpose(y):
        inner = tf.exp(y)
        return y * y, lambda g: g * inner * scale

    return wrong_on_purpose(x)


def customised_in_a_call(tf, x):
    return tf.function(lambda y: customised(tf, y))(x)


def customised_in_a_loop(tf, x):
    return tf.while_loop(lambda i, y: i < 2, lambda i, y: (i + 1, customised(tf, y)), (0, x))[1]


def recomputed(tf, x):
    return tf.recompute_grad(lambda y: smooth(tf, y))(x)


def first(tf, function, x):
    with tf.GradientTape() as tape:
        tape.watch(x)
        y = function(tf, x)
    return tape.gradient(y, x)


def second(tf, function, x):
    return first(tf, lambda tf, y: first(tf, function, y), x)


def jacobian(tf, function, x, **options):
    with tf.GradientTape(persistent=True) as tape:
        tape.watch(x)
        y = function(tf, x)
    return tape.jacobian(y, x, **options)


def jacobian_by_rows(tf, function, x):
    return jacobian(tf, function, x, experimental_use_pfor=False)


def jacobian_in_blocks(tf, function, x):
    return jacobian(tf, function, x, parallel_iterations=4)


def batch_jacobian(tf, function, x):
    with tf.GradientTape() as tape:
        tape.watch(x)
        y = function(tf, x)
    return tape.batch_jacobian(y, x)


def hessian(tf, function, x):
    return jacobian(tf, lambda tf, y: first(tf, function, y), x)


def forward(tf, function, x):
    with tf.autodiff.ForwardAccumulator(x, tf.cos(x)) as accumulator:
        y = function(tf, x)
    return accumulator.jvp(y)


def forward_over_reverse(tf, function, x):
    return forward(tf, lambda tf, y: first(tf, function, y), x)


def forward_twice(tf, function, x):
    return forward(tf, lambda tf, y: forward(tf, function, y), x)


def reverse_over_forward(tf, function, x):
    return first(tf, lambda tf, y: forward(tf, function, y), x)


def per_example_gradients(tf, function, x):
    return tf.vectorized_map(lambda row: first(tf, function, row), x)


def gradient_of_a_map(tf, function, x):
    return first(tf, lambda tf, y: tf.vectorized_map(lambda row: function(tf, row), y), x)


def unrolled_loop(tf, x):
    return tf.sin(tf.sin(tf.sin(x) * x) * x) * x


# Each function with a plain one that must have the same derivatives.
FUNCTIONS = {
    smooth: smooth,
    through_cond: smooth,
    through_loop: unrolled_loop,
    through_call: smooth,
    recomputed: smooth,
    customised_in_a_call: customised,
    customised_in_a_loop: lambda tf, x: customised(tf, customised(tf, x)),
}
TRANSFORMS = [
    first,
    second,
    jacobian,
    jacobian_by_rows,
    jacobian_in_blocks,
    batch_jacobian,
    hessian,
    forward,
    forward_over_reverse,
    forward_twice,
    reverse_over_forward,
    per_example_gradients,
    gradient_of_a_map,
]


@every_mode
@pytest.mark.parametrize("function", FUNCTIONS)
def test_every_transform_agrees_in_every_context(mode, function):
    # Each loop is a compilation of its own, so the compiled mode takes one transform of each kind.
    transforms = [second, jacobian, forward, gradient_of_a_map] if mode is MODES["compiled"] else TRANSFORMS

    def results(function, x):
        return [transform(tf, function, x) for transform in transforms]

    want = results(FUNCTIONS[function], tf.constant(X))
    assert_close(arrays(tf, mode(lambda x: results(function, x))(tf.constant(X))), arrays(tf, want), 2e-4)


@every_mode
def test_transforms_take_empty_tensors(mode):
    got = mode(lambda x: [transform(tf, smooth, x) for transform in TRANSFORMS])(tf.zeros([0, 3]))
    assert {tuple(result.shape) for result in got} == {(0, 3), (0, 3, 0, 3), (0, 3, 3)}


@pytest.mark.parametrize("transform", TRANSFORMS)
def test_transforms_take_unknown_dimensions(transform):
    traced = tf.function(lambda x: transform(tf, smooth, x), [tf.TensorSpec([None, 3])])
    np.testing.assert_allclose(traced(X), transform(tf, smooth, tf.constant(X)), 1e-5, 1e-5)


# In eager forward mode TensorFlow passes over a custom gradient. We use it in every mode.
@pytest.mark.parametrize(
    ("transform", "function"),
    [(transform, smooth) for transform in TRANSFORMS]
    + [(transform, customised) for transform in TRANSFORMS[:-1] if "forward" not in transform.__name__],
)
def test_transforms_agree_with_tensorflow(oracle, transform, function):
    def result(tf):
        return arrays(tf, transform(tf, function, tf.constant(X)))

    assert_close(result(tf), oracle.run(result), 1e-4)


def test_jacobian_values():
    x = tf.constant([1.0, 2.0])
    assert jacobian(tf, lambda tf, y: y * y[0], x).numpy().tolist() == [[2, 0], [2, 1]]
    assert forward(tf, lambda tf, y: y * y, tf.constant(0.0) + 2).numpy() == pytest.approx(4 * np.cos(2))


def test_jacobian_of_variables_and_unconnected_sources():
    used, unused = tf.Variable([1.0, 2.0]), tf.Variable([[1.0]])
    with tf.GradientTape(persistent=True) as tape:
        y = tf.gather(used, [1, 1, 0]) * 2
    of_used, of_unused = tape.jacobian(y, [used, unused])
    assert of_used.numpy().tolist() == [[0, 2], [0, 2], [2, 0]]
    assert of_unused is None
    assert tape.jacobian(y, unused, unconnected_gradients="zero").shape == [3, 1, 1]
    with pytest.raises(ValueError, match="rank 2"):
        tape.batch_jacobian(y, used)


def test_repeated_jacobians_log_nothing(caplog):
    for _ in range(12):
        jacobian(tf, smooth, tf.constant(X))
    assert not caplog.messages


@every_mode
def test_custom_gradient_of_a_method_with_variables(mode):
    class Scaler:
        weight = tf.Variable(3.0)

        @tf.custom_gradient
        def apply(self, x):
            return x * self.weight, lambda g, variables: (g * 10, [g * x * 100])

    @mode
    def gradients(x):
        with tf.GradientTape() as tape:
            tape.watch(x)
            y = tf.function(Scaler().apply)(x)
        return tape.gradient(y, [x, Scaler.weight])

    assert [g.numpy() for g in gradients(tf.constant(2.0))] == [10, 200]


@every_mode
def test_custom_gradient_that_calls_itself(mode):
    @tf.custom_gradient
    def exponential(x):
        return tf.exp(x), lambda g: g * exponential(x)

    inner = tf.function(exponential)
    assert mode(lambda x: second(tf, lambda tf, y: inner(y), x))(tf.constant(1.0)).numpy() == pytest.approx(
        np.e
    )


def test_custom_gradient_mistakes_are_named():
    weight = tf.Variable(1.0)
    with pytest.raises(TypeError, match="variables"):
        tf.custom_gradient(lambda x: (x * weight, lambda g: g))(tf.constant(1.0))
    two_for_one = tf.custom_gradient(lambda x: (x + 1, lambda g: (g, g)))
    with pytest.raises(ValueError, match="return 1 gradients"):
        first(tf, lambda tf, x: two_for_one(x), tf.constant(1.0))


def test_a_failing_gradient_function_fails_only_when_asked():
    def refuse(g):
        raise NotImplementedError("no gradient here")

    function = tf.function(tf.custom_gradient(lambda x: (x + 1, refuse)))
    assert function(tf.constant(1.0)) == 2
    with pytest.raises(NotImplementedError, match="no gradient here"):
        first(tf, lambda tf, x: function(x), tf.constant(1.0))


def test_custom_gradient_rules_are_freed_with_their_function():
    rules = []

    @tf.custom_gradient
    def rounded(x):
        def backward(g):
            return g * x

        rules.append(weakref.ref(backward))
        return tf.round(x), backward

    function = tf.function(rounded)
    first(tf, lambda tf, x: rounded(x), tf.constant(1.0))
    function(tf.constant(1.0))
    del function
    gc.collect()
    assert [rule() for rule in rules] == [None, None]


def test_recompute_grad_keeps_no_intermediates_and_finds_variables():
    weight, inner = tf.Variable(2.0), []

    @tf.recompute_grad
    def block(x, power):
        middle = tf.exp(x * weight)
        inner.append(weakref.ref(middle))
        return middle**power

    x = tf.constant(0.5)
    with tf.GradientTape() as tape:
        tape.watch(x)
        y = block(x, power=2)
    assert inner[0]() is None
    np.testing.assert_allclose(tape.gradient(y, [x, weight]), [4 * np.e**2, np.e**2], 1e-6)


def test_forward_mode_of_variables_and_unconnected_tensors():
    v, other = tf.Variable([1.0, 2.0]), tf.constant(1.0)
    with tf.autodiff.ForwardAccumulator(v, tf.constant([1.0, 10.0])) as accumulator:
        y = tf.reduce_sum(v * v)
    assert accumulator.jvp(y) == 42
    assert accumulator.jvp(other) is None
    assert accumulator.jvp(other, "zero") == 0
    with pytest.raises(ValueError, match="more than once"):
        tf.autodiff.ForwardAccumulator([other, other], [1.0, 1.0])


def test_vectorized_map_broadcasts_loops_and_refuses():
    got = tf.vectorized_map(lambda pair: {"sum": pair[0] + pair[1], "none": None}, (X, X[:1]))
    np.testing.assert_array_equal(got["sum"], X + X[:1])
    assert got["none"] is None

    def on_the_host(row):
        return tf.numpy_function(np.flip, [row], tf.float32)

    np.testing.assert_array_equal(tf.vectorized_map(on_the_host, X), X[:, ::-1])
    with pytest.raises(ValueError, match="cannot be vectorised"):
        tf.vectorized_map(on_the_host, X, fallback_to_while_loop=False)
    with pytest.raises(ValueError, match="equal or 1"):
        tf.vectorized_map(lambda pair: pair, (tf.ones([2]), tf.ones([3])))


def test_vectorized_map_draws_afresh_for_each_row():
    rows = tf.vectorized_map(lambda row: tf.random.uniform([4]), tf.range(3)).numpy()
    assert len(np.unique(rows)) == 12


def test_vectorized_map_converts_python_control_flow():
    got = tf.vectorized_map(lambda row: row * 2 if row[0] > 0.5 else row, X)
    np.testing.assert_array_equal(got, X * np.float32([[1], [2]]))
