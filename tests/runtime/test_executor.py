import threading
import weakref

import numpy as np
import pytest

import everflow as tf
from everflow.runtime import Executor, current_executor, executor_scope, step_scope


def blocked_until(gate, value=1.0):
    """A tensor whose op does not finish before `gate` is set."""
    return tf.py_function(lambda: np.float32(value if gate.wait(20) else "nan"), [], tf.float32)


def failing():
    return tf.gather(tf.constant([1.0]), 5)


@pytest.mark.parametrize("read", [lambda x: x.numpy(), lambda x: x.backing_device, lambda x: x.shape])
def test_ops_return_at_once_and_reading_waits(read):
    gate, done = threading.Event(), threading.Event()
    with tf.experimental.async_scope():
        pending = blocked_until(gate) + 1
        assert (pending.dtype, pending.device[-5:]) == (tf.float32, "CPU:0")
        reader = threading.Thread(target=lambda: (read(pending), done.set()))
        reader.start()
        assert not done.wait(0.05)
        gate.set()
        reader.join()
        assert done.is_set()
    assert pending == 2


def test_updates_calls_and_gradients_keep_their_order():
    v = tf.Variable(1.0)
    double = tf.function(lambda: v.assign(v * 2))
    with tf.experimental.async_scope():
        before = v.read_value()
        v.assign_add(2.0)
        double()
        with tf.GradientTape() as tape:
            y = tf.function(tf.square)(v)
        gradient = tape.gradient(y, v)
    assert (before.numpy(), v.numpy(), gradient.numpy()) == (1, 6, 12)


def test_an_error_comes_out_when_read_and_holds_until_cleared():
    gate, v = threading.Event(), tf.Variable(0.0)
    with executor_scope(Executor(asynchronous=True)):
        good = blocked_until(gate)
        bad = failing()
        v.assign(1.0)
        later = good + 1
        gate.set()
        for read in (bad.numpy, lambda: bad.backing_device, later.numpy, lambda: good + 1):
            with pytest.raises(tf.errors.InvalidArgumentError, match="5"):
                read()
        assert good.numpy() == 1
        tf.experimental.async_clear_error()
        assert (v + 2).numpy() == 2


def test_the_scope_raises_an_error_that_nobody_read():
    with pytest.raises(tf.errors.InvalidArgumentError), tf.experimental.async_scope():
        failing()
    assert tf.config.experimental.get_synchronous_execution()
    assert tf.constant(1) + 1 == 2


def test_each_thread_has_its_own_executor():
    seen = []
    tf.config.experimental.set_synchronous_execution(False)
    try:
        thread = threading.Thread(target=lambda: seen.append(current_executor().is_async()))
        thread.start()
        thread.join()
        assert (seen, current_executor().is_async()) == ([False], True)
    finally:
        tf.config.experimental.set_synchronous_execution(True)


def test_a_step_frees_its_temporary_resources_when_the_outermost_scope_ends():
    v, closed = tf.Variable(1.0), []
    with step_scope():
        with step_scope() as resources:
            resources.callback(closed.append, "own")
            with tf.GradientTape(persistent=True) as tape:
                saved = tf.exp(v)
                y = saved + 1
            array = tf.TensorArray(tf.float32, 1).write(0, saved)
            reference = weakref.ref(saved)
            del saved
        assert tape.gradient(y, v).numpy() == pytest.approx(np.e)
        assert not closed
        assert array.size() == 1
    assert closed == ["own"]
    assert reference() is None
    with pytest.raises(RuntimeError, match="step scope"):
        tape.gradient(y, v)
    with pytest.raises(tf.errors.OpError):
        array.read(0)
