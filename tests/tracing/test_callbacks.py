import numpy as np
import pytest

import everflow as tf
from support.modes import every_mode

both_kinds = pytest.mark.parametrize("call", [tf.py_function, tf.numpy_function])


@every_mode
@both_kinds
def test_the_function_runs_eagerly_at_every_call_and_in_order(mode, call):
    seen, counter = [], tf.Variable(0)

    def note(x):
        seen.append((tf.executing_eagerly(), int(x), int(counter)))
        return x + 1, x * 2

    def function(x):
        counter.assign_add(1)
        return call(note, [x], [tf.int32, tf.int32])

    function = mode(function)
    assert [np.array(function(tf.constant(x))).tolist() for x in (3, 4)] == [[4, 6], [5, 8]]
    assert seen == [(True, 3, 1), (True, 4, 2)]


@both_kinds
def test_as_a_decorator(call):
    @call(Tout=tf.string)
    def greet(name):
        return b"hello " + np.asarray(name).item()

    assert greet.__name__ == "greet"
    assert tf.function(lambda name: greet(name))(tf.constant("you")) == b"hello you"


@both_kinds
@pytest.mark.parametrize(
    ("fault", "error"),
    [
        (ValueError, "InvalidArgumentError"),
        (TypeError, "InvalidArgumentError"),
        (StopIteration, "OutOfRangeError"),
        (NotImplementedError, "UnimplementedError"),
        (KeyError, "UnknownError"),
    ],
)
def test_exceptions_become_op_errors(call, fault, error):
    def fail():
        raise fault("no good")

    with pytest.raises(getattr(tf.errors, error), match=f"{fault.__name__}: .?no good") as raised:
        tf.function(lambda: call(fail, [], []))()
    assert isinstance(raised.value.__cause__, fault)


@both_kinds
def test_results_are_checked(call):
    with pytest.raises(tf.errors.InvalidArgumentError, match="returns 1 values, but expects to see 2"):
        tf.function(lambda: call(lambda x: x, [1.0], [tf.float32, tf.float32]))()
    with pytest.raises(tf.errors.InvalidArgumentError, match="int32"):
        tf.function(lambda: call(lambda x: x, [1], tf.float32))()


def test_numpy_warns_as_usual_and_cannot_change_tensors():
    kept = np.zeros(1, np.float32)

    def overwrite(x):
        x /= 0
        return kept

    x = tf.ones([1])
    with pytest.warns(RuntimeWarning, match="divide by zero"):
        result = tf.function(lambda x: tf.numpy_function(overwrite, [x], tf.float32))(x)
    kept += 5
    assert (x, result) == (1, 0)


def test_only_a_stateless_function_is_dropped_when_unused():
    calls = []

    @tf.function
    def function(x):
        for stateful in (True, False):
            tf.numpy_function(lambda x, s=stateful: calls.append(s) or x, [x], tf.float32, stateful=stateful)

    function(tf.constant(1.0))
    assert calls == [True]


@every_mode
def test_py_function_has_gradients_and_runs_once_for_them(mode):
    calls = []

    def cube(x, unused):
        calls.append(1)
        return x * x * x

    def function(x):
        with tf.GradientTape() as outer:
            outer.watch(x)
            with tf.GradientTape() as inner:
                inner.watch(x)
                y = tf.py_function(cube, [x, x], tf.float32)
            slope = inner.gradient(y, x)
        return y, slope, outer.gradient(slope, x)

    assert np.array(mode(function)(tf.constant(2.0))).tolist() == [8, 12, 12]
    assert calls == [1]


def test_py_function_takes_and_gives_composites():
    slices = tf.IndexedSlices(tf.ones([1, 2]), tf.constant([1]), tf.constant([2, 2]))
    spec = tf.type_spec_from_value(slices)
    result = tf.function(lambda: tf.py_function(lambda s: -s, [slices], spec))()
    assert tf.convert_to_tensor(result).numpy().tolist() == [[0, 0], [-1, -1]]
