"""Sparse tensors give TensorFlow's results and errors, eagerly and traced."""

import pytest

import everflow as tf
from support.expressions import (
    assert_like_tensorflow,
    assert_stored_both_ways,
    assert_traced_equals_eager,
    outcomes,
)


def make_names(tf):
    return {
        "a": tf.SparseTensor([[0, 1], [0, 3], [2, 0], [3, 2]], [1.0, -2.0, 3.0, -4.0], [5, 4]),
        "b": tf.SparseTensor([[0, 1], [1, 1], [3, 2]], [-1.0, 0.25, 7.0], [5, 4]),
        "c": tf.SparseTensor([[0, 0, 1], [1, 0, 0], [1, 2, 1]], [1, 2, 3], [2, 3, 2]),
        "mixed": tf.SparseTensor([[2, 1], [0, 1], [2, 0]], ["x", "y", "z"], [4, 2]),
        "empty": tf.SparseTensor(tf.zeros([0, 2], tf.int64), tf.zeros([0]), [2, 4]),
        "ids": tf.SparseTensor([[0, 0], [0, 1], [2, 0], [2, 1]], [3, 1, 0, 0], [4, 2]),
        "d": tf.reshape(tf.range(8.0), [4, 2]),
    }


TRACEABLE = """
tf.sparse.to_dense(a), tf.sparse.to_dense(c, 9), tf.sparse.to_dense(mixed, validate_indices=False)
tf.sparse.to_dense(empty), tf.sparse.from_dense(d), tf.sparse.from_dense([["", "a"]]), tf.sparse.eye(2, 3)
tf.sparse.reorder(mixed), tf.sparse.reorder(empty), tf.sparse.transpose(a), tf.sparse.transpose(c, [1, 2, 0])
tf.sparse.reshape(a, [2, -1, 2]), tf.sparse.reshape(c, [-1]), tf.sparse.reshape(empty, [8])
tf.sparse.slice(a, [0, 1], [3, 9]), tf.sparse.slice(a, [7, 0], [1, 1]), tf.sparse.retain(a, a.values > 0)
tf.sparse.split(a, 3, 0), tf.sparse.split(c, 2, -1)
tf.sparse.concat(0, [a, empty, b]), tf.sparse.concat(-1, [a, b]), tf.sparse.concat(1, [a, empty], True)
tf.sparse.expand_dims(a), tf.sparse.expand_dims(c, 1), tf.sparse.expand_dims(a, -3)
tf.sparse.reset_shape(a), tf.sparse.reset_shape(a, [6, 6]), tf.sparse.reset_shape(empty)
tf.sparse.fill_empty_rows(a, 9), tf.sparse.fill_empty_rows(mixed, "-"), tf.sparse.fill_empty_rows(empty, 1)
tf.sparse.to_indicator(ids, 5), tf.sparse.to_indicator(c, 4)
tf.sparse.add(a, b), tf.sparse.add(a, b, 0.5), tf.sparse.add(a, tf.ones([5, 4])), tf.sparse.add(empty, empty)
tf.sparse.maximum(a, b), tf.sparse.minimum(a, b), tf.sparse.map_values(tf.add, a, a), tf.sparse.softmax(a)
tf.sparse.reduce_sum(a), tf.sparse.reduce_sum(a, 0), tf.sparse.reduce_sum(c, [0, -1], keepdims=True)
tf.sparse.reduce_max(a, 1), tf.sparse.reduce_max(c, 1, output_is_sparse=True), tf.sparse.reduce_sum(empty, 1)
tf.sparse.reduce_sum(c, 0, True, True), tf.sparse.reduce_sum(empty)
tf.sparse.sparse_dense_matmul(a, d), tf.sparse.sparse_dense_matmul(empty, tf.transpose(d), adjoint_b=True)
tf.sparse.sparse_dense_matmul(empty, d[:2], adjoint_a=True), tf.sparse.sparse_dense_matmul(d, a, True, True)
tf.sparse.segment_sum(d, [0, 3, 1], [0, 0, 2]), tf.sparse.segment_mean(d, [0, 3, 1], [0, 0, 2], 4)
tf.sparse.segment_sqrt_n(d, [0, 3, 1], [1, 1, 1])
[tf.nn.embedding_lookup_sparse(d, ids, None, combiner) for combiner in (None, "sum", "sqrtn")]
[tf.nn.embedding_lookup_sparse(d, ids, ids.with_values(a.values), how) for how in ("mean", "sum", "sqrtn")]
tf.nn.embedding_lookup_sparse(d, R.from_sparse(ids), None, max_norm=2.0)
a * 2.0, a / [1.0, 2.0, 4.0, 8.0], a * tf.range(5.0)[:, None], tf.cast(a, tf.int32)
tf.abs(a), tf.negative(a), tf.sign(a), tf.square(c), tf.sqrt(tf.abs(a)), tf.tanh(a)
tf.shape(c), tf.shape(c, tf.int64), tf.size(c), tf.rank(c)
tf.map_fn(lambda row: row * 2.0, a), tf.map_fn(tf.sparse.reduce_sum, c, fn_output_signature=tf.int32)
tf.while_loop(lambda x: x.values[0] < 9, lambda x: [x * 2.0], [a])
""".strip().splitlines()

EAGER = """
repr(a), str(mixed), a.shape, tf.type_spec_from_value(c), tf.SparseTensorSpec([None, 2])._batch(3)
""".strip().splitlines()

BAD = """
tf.SparseTensor([0, 1], [1, 2], [3])
tf.SparseTensor([[0], [1]], [1], [3])
tf.SparseTensor([[0, 0]], [1], [3])
tf.sparse.to_dense(mixed)
tf.sparse.to_dense(tf.SparseTensor([[3]], [1], [3]))
tf.sparse.to_dense(tf.SparseTensor([[1], [1]], [1, 2], [3]))
tf.sparse.to_dense(d)
tf.sparse.reshape(a, [3, -1])
tf.sparse.reshape(a, [-1, -1])
tf.sparse.concat(1, [a, empty])
tf.sparse.add(a, empty)
tf.sparse.add(d, d)
tf.sparse.reset_shape(a, [2, 2])
tf.sparse.retain(a, [True])
tf.sparse.reduce_sum(a, 2)
tf.sparse.sparse_dense_matmul(a, d[:3])
tf.sparse.segment_sum(d, [4], [0])
tf.sparse.segment_sum(d, [0, 1], [1, 0])
tf.sparse.to_indicator(ids, 2)
tf.nn.embedding_lookup_sparse(d, ids, None, "median")
a * [1.0, 2.0]
tf.exp(a)
tf.add(a, 1.0)
""".strip().splitlines()


def test_results_and_errors_are_tensorflows(oracle):
    assert_like_tensorflow(oracle, make_names, TRACEABLE + EAGER, BAD)


@pytest.mark.parametrize("expression", TRACEABLE)
def test_traced_equals_eager(expression):
    assert_traced_equals_eager(make_names(tf), expression)


def test_bad_input_is_refused():
    found = zip(BAD, outcomes(tf, make_names, BAD), strict=True)
    assert [expression for expression, outcome in found if not isinstance(outcome, dict)] == []


def test_stored_functions_open_both_ways(oracle, tmp_path):
    assert_stored_both_ways(oracle, make_names, TRACEABLE, tmp_path)
