"""`tensorflow.python.ops.linalg.sparse`: sparse matrices."""

from typing import Any

import everflow as tf
from everflow._src.core.exports import export


@export("python.ops.linalg.sparse.sparse_csr_matrix_ops.sparse_tensor_to_csr_sparse_matrix")
def sparse_tensor_to_csr_sparse_matrix(indices: Any, values: Any, dense_shape: Any) -> Any:
    """A sparse matrix, or a stack of them. Here that is a `tf.SparseTensor` in row order."""
    return tf.sparse.reorder(tf.SparseTensor(indices, values, dense_shape))


@export("python.ops.linalg.sparse.sparse_csr_matrix_ops.csr_sparse_matrix_to_sparse_tensor")
def csr_sparse_matrix_to_sparse_tensor(sparse_matrix: Any, type: Any) -> Any:
    """The `indices`, `values` and `dense_shape` of a sparse matrix."""
    return sparse_matrix.with_values(tf.convert_to_tensor(sparse_matrix.values, type))


def _positions(indices: Any, shape: Any) -> Any:
    return tf.reduce_sum(indices * tf.math.cumprod(shape, exclusive=True, reverse=True), 1)


@export("python.ops.linalg.sparse.sparse_csr_matrix_ops.sparse_matrix_sparse_mat_mul")
def sparse_matrix_sparse_mat_mul(a: Any, b: Any, type: Any) -> Any:
    """The product of two sparse matrices, or of two stacks of them."""
    stack_and_rows = b.dense_shape[:-1]
    a_stack_and_columns = tf.concat([a.dense_shape[:-2], a.dense_shape[-1:]], 0)
    tf.debugging.assert_equal(a_stack_and_columns, stack_and_rows, "The sparse matrices do not fit.")
    # Each entry of `a` meets the entries of one row of `b`, which are consecutive.
    rows = _positions(b.indices[:, :-1], stack_and_rows)
    wanted = _positions(tf.concat([a.indices[:, :-2], a.indices[:, -1:]], 1), stack_and_rows)
    pairs = tf.ragged.range(tf.searchsorted(rows, wanted), tf.searchsorted(rows, wanted, side="right"))
    of_a, of_b = pairs.value_rowids(), pairs.values
    shape = tf.concat([a.dense_shape[:-1], b.dense_shape[-1:]], 0)
    indices = tf.concat([tf.gather(a.indices[:, :-1], of_a), tf.gather(b.indices[:, -1:], of_b)], 1)
    positions, groups = tf.unique(_positions(indices, shape))
    terms = tf.gather(tf.convert_to_tensor(a.values, type), of_a) * tf.gather(b.values, of_b)
    values = tf.math.unsorted_segment_sum(terms, groups, tf.size(positions))
    return tf.sparse.reorder(tf.SparseTensor(tf.transpose(tf.unravel_index(positions, shape)), values, shape))
