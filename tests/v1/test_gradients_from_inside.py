"""`tf.gradients` in a loop's body, of what was partly computed outside the loop."""

import pytest

import everflow


def diagonal(tf, x):
    """Of the Jacobian of `x ** 3 + x`, whose square is made outside."""
    square = x * x
    return tf.map_fn(lambda i: tf.gradients((square * x + x)[i], x)[0][i], tf.range(2), tf.float32)


def in_a_session(tf):
    with tf.Graph().as_default(), tf.compat.v1.Session() as session:
        x = tf.Variable([1.0, 2.0])
        session.run(x.initializer)
        return [session.run(diagonal(tf, each)).tolist() for each in (tf.identity(x), x)]


def in_a_function(tf):
    run = tf.function(lambda x: [diagonal(tf, x), diagonal(tf, tf.abs(x))])
    return [result.numpy().tolist() for result in run(tf.constant([1.0, 2.0]))]


@pytest.mark.parametrize("program", [in_a_session, in_a_function])
def test_both_parts_of_the_way_count(program):
    assert program(everflow) == [[4, 13]] * 2


@pytest.mark.parametrize("program", [in_a_session, in_a_function])
def test_on_tensorflow(program, oracle):
    assert oracle.run(program) == [[4, 13]] * 2


def test_through_a_branch_outside_and_up_to_a_stop():
    @everflow.function
    def slopes(x):
        square = everflow.cond(x > 0, lambda: x * x, lambda: x)

        def inside():
            return [everflow.gradients(square * x, x, stop_gradients=stop)[0] for stop in (None, square)]

        return everflow.cond(x > 1, inside, lambda: [x, x])

    assert list(map(float, slopes(everflow.constant(2.0)))) == [12, 4]
