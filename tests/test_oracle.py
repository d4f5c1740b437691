"""The oracle itself: what goes in and what comes back."""

import collections
import os

import numpy as np
import pytest

import everflow as tf
from support.oracle import OracleError

Pair = collections.namedtuple("Pair", ["left", "right"])


def doubled(x):
    return tf.constant(x) * 2


def test_it_is_real_tensorflow(oracle):
    assert oracle.run(lambda tf: (tf.__name__, tf.__version__)) == ("tensorflow", tf.__version__)


def test_closures_and_module_globals_use_tensorflow(oracle):
    offset = 5
    result = oracle.run(lambda _, x, *, y: {"a": [Pair(doubled(x) + offset, tf.Variable(y))]}, [1, 2], y=3.0)
    (pair,) = result["a"]
    assert isinstance(pair, Pair)
    np.testing.assert_array_equal(pair.left, np.int32([7, 9]), strict=True)
    assert type(pair.right) is np.float32


def test_everflow_objects_are_translated_both_ways(oracle):
    def probe(tf, dtype, shape, function):
        return dtype is tf.bfloat16, function is tf.nest.flatten, dtype, shape[1:], tf.ones([], dtype)

    result = oracle.run(probe, tf.bfloat16, tf.TensorShape([2, None]), tf.nest.flatten)
    assert result == (True, True, tf.bfloat16, tf.TensorShape([None]), 1)
    assert result[-1].dtype == tf.bfloat16.as_numpy_dtype


def test_autograph_finds_the_source(oracle):
    def probe(tf):
        def magnitude(x):
            if x < 0:
                x = -x
            return x

        sign = tf.function(lambda x: 1 if x > 0 else -1)
        return tf.function(magnitude)(tf.constant(-3)), sign(tf.constant(-3))

    assert oracle.run(probe) == (3, -1)


def test_errors_and_printing_leave_the_worker_usable(oracle):
    worker = oracle.run(lambda tf: os.getpid())
    with pytest.raises(OracleError) as caught:
        oracle.run(lambda tf: print("noise", flush=True) or tf.reshape([1, 2], [3]))
    assert caught.value.type_name == "InvalidArgumentError"
    assert oracle.run(lambda tf: os.getpid()) == worker
