import threading

import pytest

import everflow as tf
from everflow._src.core.op import Op
from support.processes import run_python


@pytest.fixture
def checking():
    plain = Op.__call__.__code__
    tf.debugging.enable_check_numerics()
    yield
    tf.debugging.disable_check_numerics()
    assert Op.__call__.__code__ is plain


def fails_in(op):
    return pytest.raises(tf.errors.InvalidArgumentError, match=f'(?s)Infinity or NaN.*"{op}"')


def test_eager_ops_and_operators_are_checked(checking):
    x = tf.constant(0.0)
    assert x - x == 0
    with fails_in("Log"):
        tf.math.log(x)
    with fails_in("Sub"):
        tf.constant(float("inf")) - x


def test_gradients_are_checked(checking):
    x = tf.Variable(0.0)
    with tf.GradientTape() as tape:
        y = tf.sqrt(x)
    with fails_in("SqrtGrad"):
        tape.gradient(y, x)


@pytest.mark.parametrize("jit_compile", [None, True])
def test_a_function_names_the_line(checking, jit_compile):
    function = tf.function(lambda x: tf.exp(tf.math.log(x)), jit_compile=jit_compile)
    assert function(tf.constant(1.0)) == 1
    with fails_in("Log") as caught:
        function(tf.constant(0.0))
    assert "tf.exp(tf.math.log(x))" in str(caught.value)


def test_sessions_are_checked(checking):
    with tf.Graph().as_default(), tf.compat.v1.Session() as session, fails_in("Log"):
        session.run(tf.exp(tf.math.log(0.0)))


def test_another_thread_neither_checks_nor_ends_the_checks(checking):
    results = []

    def work():
        tf.debugging.enable_check_numerics()
        tf.debugging.disable_check_numerics()
        results.append(float(tf.math.log(0.0)))

    thread = threading.Thread(target=work)
    thread.start()
    thread.join()
    assert results == [float("-inf")]
    with fails_in("Log"):
        tf.math.log(0.0)


@pytest.mark.slow
@pytest.mark.parametrize("switch", ["enable", "disable"])
def test_traceback_filtering(switch):
    code = "import everflow as tf; tf.debugging.enable_traceback_filtering()"
    code += f"; tf.debugging.{switch}_traceback_filtering()"
    shown = run_python("-c", f"{code}\ntf.constant(1.0) + tf.constant(1)").stderr
    assert 'File "<string>", line 2' in shown and "InvalidArgumentError" in shown
    assert ("operators.py" in shown) == (switch == "disable")
