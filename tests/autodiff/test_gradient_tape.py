import gc
import weakref

import numpy as np
import pytest

import everflow as tf
from support.modes import every_mode


def test_plain_tape_refuses_a_second_call():
    x = tf.Variable(3.0)
    with tf.GradientTape() as tape:
        y = x * x
    assert tape.gradient(y, x) == 6
    with pytest.raises(RuntimeError, match="persistent=True"):
        tape.gradient(y, x)
    assert tape.watched_variables()[0] is x


def record_chain(persistent):
    """A tape, its target and source, and weak references to the values between them."""
    x = tf.Variable([1.0, 2.0])
    with tf.GradientTape(persistent=persistent) as tape:
        saved = tf.exp(x)
        unsaved = saved + 1.0
        y = tf.reduce_sum(unsaved + 1.0)
    return tape, y, x, weakref.ref(saved), weakref.ref(unsaved)


def test_tape_keeps_only_what_rules_read_and_frees_it_in_the_backward_pass():
    tape, y, x, saved, unsaved = record_chain(persistent=False)
    assert saved() is not None
    assert unsaved() is None
    tape.gradient(y, x)
    assert saved() is None


def test_values_are_freed_before_the_backward_pass_ends():
    alive = []

    @tf.custom_gradient
    def probe(x):
        def backward(g):
            alive.append(later() is not None)
            return g

        return x + 0.0, backward

    x = tf.Variable(1.0)
    with tf.GradientTape() as tape:
        middle = tf.exp(probe(x))
        y = middle + 1.0
    later = weakref.ref(middle)
    del middle
    tape.gradient(y, x)
    assert alive == [False]


def test_persistent_tape_serves_many_calls_and_frees_all_without_the_collector():
    gc.disable()
    try:
        tape, y, x, saved, _ = record_chain(persistent=True)
        with tape:
            first = tape.gradient(y, x).numpy()
        np.testing.assert_array_equal(first, tape.gradient(y, x))
        assert saved() is not None
        del tape
        assert saved() is None
    finally:
        gc.enable()


@every_mode
def test_fourth_derivative(mode):
    def derivative(function):
        def result(x):
            with tf.GradientTape() as tape:
                tape.watch(x)
                y = function(x)
            return tape.gradient(y, x)

        return result

    function = lambda x: x**5 + tf.sin(x)  # noqa: E731
    for _ in range(4):
        function = derivative(function)
    assert mode(function)(tf.constant(0.5)).numpy() == pytest.approx(60 + np.sin(0.5))


@every_mode
def test_unconnected_sources(mode):
    @mode
    def gradients(a, b, choice):
        with tf.GradientTape() as tape:
            tape.watch([a, b])
            used, _ = tf.identity_n([a, b])
            y = used * 2
        return tape.gradient(y, {"a": a, "b": b}, unconnected_gradients=choice)

    a, b = tf.constant(1.0), tf.constant([1.0, 1.0])
    assert gradients(a, b, "none")["b"] is None
    found = gradients(a, b, tf.UnconnectedGradients.ZERO)
    assert (found["a"].numpy(), found["b"].numpy().tolist()) == (2, [0, 0])


@every_mode
def test_output_gradients_stop_recording_and_intermediate_sources(mode):
    @mode
    def gradients(x):
        with tf.GradientTape() as tape:
            tape.watch(x)
            middle = x * 3
            with tape.stop_recording():
                constant = x * x
            y = middle * constant
        return tape.gradient([y, middle], [x, middle], output_gradients=[tf.constant(10.0), None])

    assert [g.numpy() for g in gradients(tf.constant(2.0))] == [123, 41]


@every_mode
def test_empty_tensors(mode):
    w = tf.Variable(tf.ones([3, 2]))

    @mode
    def gradients(x):
        with tf.GradientTape() as tape:
            tape.watch(x)
            y = tf.reduce_sum(tf.tanh(x @ w + 1.0))
        return tape.gradient(y, [x, w])

    of_x, of_w = gradients(tf.zeros([0, 3]))
    assert of_x.shape == [0, 3]
    np.testing.assert_array_equal(of_w, np.zeros((3, 2)))


@pytest.mark.parametrize(
    "shapes", [([3], [1]), ([2, 1], [3]), ([], [2, 2]), ([1, 3], [2, 3]), ([0, 1], [1, 2])]
)
@pytest.mark.parametrize("known", ["nothing", "rank"])
def test_broadcasting_is_undone_where_shapes_are_unknown(shapes, known):
    def gradients(a, b):
        with tf.GradientTape() as tape:
            tape.watch([a, b])
            y = a * b
        return tape.gradient(y, [a, b])

    specs = [tf.TensorSpec(None if known == "nothing" else [None] * len(shape)) for shape in shapes]
    inputs = [tf.fill(shape, 2.0) for shape in shapes]
    for got, want in zip(tf.function(gradients, specs)(*inputs), gradients(*inputs), strict=True):
        np.testing.assert_array_equal(got, want, strict=True)


def test_gathers_of_a_variable_give_slices():
    table = tf.Variable(tf.ones([4, 2]))
    with tf.GradientTape() as tape:
        y = tf.reduce_sum(tf.gather(table, [1, 1])) + tf.reduce_sum(tf.gather(table, [3]))
    gradient = tape.gradient(y, table)
    assert isinstance(gradient, tf.IndexedSlices)
    assert tf.convert_to_tensor(gradient).numpy()[:, 0].tolist() == [0, 2, 0, 1]


def test_gradient_uses_the_value_that_was_read():
    v = tf.Variable(3.0)
    with tf.GradientTape() as tape:
        y = v * v
        v.assign(100.0)
    assert tape.gradient(y, v) == 6


def test_reset_forgets():
    v = tf.Variable(3.0)
    with tf.GradientTape() as tape:
        forgotten = v * v
        tape.reset()
        y = forgotten + v
    assert tape.gradient(y, v) == 1


def test_bad_arguments_are_named():
    v = tf.Variable(1.0)
    with tf.GradientTape(persistent=True) as tape:
        y = v * v
        with pytest.raises(ValueError, match="already recording"), tape:
            pass
        with pytest.raises(ValueError, match="watch"):
            tape.watch(1.0)
    for target in (None, [y, None], 1.0):
        with pytest.raises(TypeError, match="target"):
            tape.gradient(target, v)
    with pytest.raises(ValueError, match="output_gradients"):
        tape.gradient(y, v, [y, y])
    with pytest.raises(ValueError, match="sideways"):
        tape.gradient(y, v, unconnected_gradients="sideways")


@pytest.mark.parametrize(
    ("source", "function", "words"),
    [
        (lambda: tf.constant(2.0), lambda x: x * x, "never watched"),
        (lambda: tf.Variable(2.0), lambda x: tf.constant(x.numpy()) * 3, ".numpy()"),
        (lambda: tf.Variable(2.0), lambda x: tf.cast(tf.cast(x, "int32"), "float32"), "Cast (giving int32)"),
        (lambda: tf.Variable(2.0), tf.stop_gradient, "StopGradient"),
        (lambda: tf.Variable(2), lambda x: tf.cast(x, "float32"), "source has dtype int32"),
        (lambda: tf.Variable(2.0, trainable=False), tf.exp, "not trainable"),
        (lambda: tf.Variable(2.0), lambda x: tf.constant(1.0), "not used inside"),
    ],
)
def test_all_none_is_explained_once_for_a_line(caplog, source, function, words):
    for _ in range(3):
        x = source()
        with tf.GradientTape() as tape:
            y = function(x)
        assert tape.gradient(y, x) is None
    (message,) = caplog.messages
    assert words in message
    assert __file__ in message
