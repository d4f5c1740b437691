import pytest

import everflow as tf
from support.processes import output_of

v1 = tf.compat.v1


def test_shared_symbols_are_mirrored_under_all_their_names():
    assert v1.log is v1.math.log is tf.math.log
    assert v1.where_v2 is tf.where
    assert v1.reduce_sum is v1.math.reduce_sum is not tf.reduce_sum


def test_what_tensorflow_1_lacks_is_not_mirrored():
    assert not hasattr(v1.random, "set_seed")
    assert not hasattr(v1, "compilation")


def test_two_names_for_one_parameter():
    assert int(v1.reduce_sum([[1, 2]], reduction_indices=1)[0]) == 3
    with pytest.raises(ValueError, match="Cannot specify both 'axis' and 'reduction_indices'"):
        v1.reduce_sum([[1, 2]], 0, reduction_indices=1)


def test_disabling_eager_execution():
    program = """
import everflow.compat.v1 as tf
tf.disable_v2_behavior()
session = tf.InteractiveSession()
print(tf.executing_eagerly(), (tf.constant(1) + 1).eval())
tf.reset_default_graph()
tf.enable_eager_execution()
print(tf.constant(3).numpy())
"""
    assert output_of(program).split() == ["False", "2", "3"]
