"""How Python's operators treat what is not a tensor of the same dtype and shape."""

import operator

import numpy as np
import pytest

import everflow as tf


class Reflecting:
    def __radd__(self, other):
        return "radd"

    def __rmul__(self, other):
        return "rmul"

    def __gt__(self, other):
        return "gt"


def test_none_is_unequal():
    x = tf.constant([1, 2])
    assert operator.eq(x, None) is False
    assert operator.ne(x, None) is True


def test_shapes_that_do_not_broadcast_are_unequal():
    def compare(x, y):
        return x == y, x != y

    unknown = tf.function(compare, input_signature=[tf.TensorSpec([None], tf.int32)] * 2)
    for function in (compare, tf.function(compare), unknown):
        results = function(tf.constant([1, 2]), tf.constant([1, 2, 3]))
        assert [result.numpy().tolist() for result in results] == [False, True]
    assert unknown([1, 2], [1, 3])[0].numpy().tolist() == [True, False]


def test_an_operand_that_does_not_convert_gets_its_turn():
    x = tf.constant(1.0)
    assert (x + Reflecting(), x * Reflecting(), x < Reflecting()) == ("radd", "rmul", "gt")
    with pytest.raises(ValueError, match="unsupported type"):
        x - Reflecting()


def test_arrays_and_lists_take_the_dtype_of_the_tensor():
    x = tf.Variable([[2.0]])
    results = [np.ones((1, 1)) * x, x - np.ones(1), [[3]] @ x, 2**x, [1] / x]
    assert [(y.dtype, y.numpy().item()) for y in results] == [(tf.float32, v) for v in (2, 1, 6, 4, 0.5)]


@pytest.mark.parametrize("function", [operator.mul, operator.truediv, operator.lt, operator.eq])
def test_a_float_does_not_become_an_integer(function):
    with pytest.raises(TypeError):
        function(tf.constant(1), 2.5)


def test_true_division_refuses_mixed_dtypes():
    with pytest.raises(TypeError, match="same dtype"):
        tf.constant(1) / tf.constant(1.0)


def test_nodes_have_tensorflows_names():
    def names(x):
        return [y.op.name for y in (x + x, x + x, x * x, x / x, x @ x, tf.add(x, x), tf.matmul(x, x), -x)]

    seen = []
    tf.function(lambda x: seen.extend(names(x)))(tf.ones([1, 1]))
    assert seen == ["add", "add_1", "mul", "truediv", "matmul", "Add", "MatMul", "Neg"]
