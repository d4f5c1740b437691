"""Sparse and ragged arguments that do not fit each other, or their own shapes."""

import pytest

import everflow as tf


@pytest.mark.parametrize("row", [-1, 2])
def test_a_row_outside_the_shape_is_refused(row):
    stray, fine = (tf.SparseTensor([[place, 0]], ["a"], [2, 1]) for place in (row, 0))
    for call in (tf.sets.size, lambda x: tf.sets.union(fine, x), lambda x: tf.sparse.cross([fine, x])):
        with pytest.raises(tf.errors.InvalidArgumentError, match=r"out of bounds|is not in"):
            call(stray)


@pytest.mark.parametrize("make", [tf.sparse.from_dense, lambda x: tf.RaggedTensor.from_tensor(x, padding=0)])
def test_weights_must_lie_where_the_values_do(make):
    values = make([[1, 2], [2, 0]])
    assert tf.math.bincount(values, make([[4, 5], [6, 0]])).numpy().tolist() == [0, 4, 11]
    with pytest.raises(tf.errors.InvalidArgumentError, match="at the place of each value"):
        tf.math.bincount(values, make([[4, 0], [5, 6]]))


def test_a_permutation_must_name_every_axis():
    with pytest.raises(ValueError, match="compatible"):
        tf.sparse.transpose(tf.sparse.eye(2), [0])


def test_the_shape_of_a_sparse_tensor_can_be_asserted():
    def check(x):
        tf.debugging.assert_rank(x, 2)
        tf.debugging.assert_shapes([(x, ["N", "N"])])

    traced = tf.function(check, input_signature=[tf.SparseTensorSpec()])
    for call, error in ((check, ValueError), (traced, tf.errors.InvalidArgumentError)):
        call(tf.sparse.eye(2))
        with pytest.raises(error, match="must have size"):
            call(tf.sparse.eye(2, 3))
        with pytest.raises(error, match="must have rank"):
            call(tf.sparse.from_dense([1.0]))
