"""A shape that is known needs no value of the tensor that it is of."""

import pytest

import everflow


def measure_without_feeding(tf):
    v1 = tf.compat.v1
    with tf.Graph().as_default(), v1.Session() as session:
        whole, part = v1.placeholder(tf.float32, [2, 3]), v1.placeholder(tf.float32, [None, 3])
        never_initialized = v1.Variable([1.0, 2.0, 3.0])
        fetches = [tf.shape(whole * never_initialized), tf.size(whole) + 1, tf.rank(part)]
        return [value.tolist() for value in session.run(fetches)]


def test_known_measures():
    assert measure_without_feeding(everflow) == [[2, 3], 7, 2]


def test_known_measures_on_tensorflow(oracle):
    assert oracle.run(measure_without_feeding) == [[2, 3], 7, 2]


def test_an_unknown_size_needs_the_feed():
    v1 = everflow.compat.v1
    with everflow.Graph().as_default(), v1.Session() as session:
        shape = everflow.shape(v1.placeholder(everflow.float32, [None, 3]))
        with pytest.raises(everflow.errors.InvalidArgumentError, match="must feed"):
            session.run(shape)
