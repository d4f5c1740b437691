import numpy as np

import everflow as tf


def test_sparse_functions_agree_with_numpy():
    generator = np.random.default_rng(0)
    for _ in range(30):
        shape = generator.integers(0, 4, 3)
        x, y = generator.integers(-2, 3, (2, *shape)) * generator.integers(0, 2, (2, *shape))
        a, b = tf.sparse.from_dense(x), tf.sparse.from_dense(y)
        axis, order = int(generator.integers(-3, 3)), generator.permutation(3)
        for got, wanted in [
            (tf.sparse.add(a, b), x + y),
            (tf.sparse.minimum(a, b), np.minimum(x, y)),
            (tf.sparse.concat(axis, [a, b]), np.concatenate([x, y], axis)),
            (tf.sparse.transpose(a, order), x.transpose(order)),
            (tf.sparse.reshape(a, shape[::-1]), x.reshape(shape[::-1])),
            (tf.sparse.slice(a, [1, 0, 1], [2, 2, 1]), x[1:3, :2, 1:2]),
            (tf.sparse.reduce_sum(a, axis, output_is_sparse=True), x.sum(axis)),
        ]:
            np.testing.assert_array_equal(tf.sparse.to_dense(got).numpy(), wanted, strict=True)


def test_a_huge_dense_shape_costs_nothing():
    huge = tf.SparseTensor([[2**40, 5], [3, 2**41]], [1.0, 2.0], [2**42, 2**42])
    total = tf.sparse.add(huge, tf.sparse.transpose(huge))
    assert total.indices.numpy().tolist() == [[3, 2**41], [5, 2**40], [2**40, 5], [2**41, 3]]


def test_static_shapes_reach_through_a_trace():
    def function(x):
        assert x.shape == [None, 6]
        assert tf.sparse.reshape(x, [-1, 2, 3]).shape == [None, 2, 3]
        assert tf.sparse.transpose(x).shape == [6, None]
        assert tf.sparse.reduce_sum(x, 0).shape == [6]
        assert tf.sparse.sparse_dense_matmul(x, tf.ones([6, 4])).shape == [None, 4]
        return tf.sparse.to_dense(x)

    concrete = tf.function(function, autograph=False).get_concrete_function(tf.SparseTensorSpec([None, 6]))
    assert concrete.structured_outputs.shape == [None, 6]


def test_datasets_slice_and_batch():
    dense = np.array([[0, 1, 0], [0, 0, 0], [2, 0, 3]])
    rows = tf.data.Dataset.from_tensor_slices(tf.sparse.from_dense(dense))
    (batch,) = rows.map(lambda row: row * 2).batch(3)
    np.testing.assert_array_equal(tf.sparse.to_dense(batch), dense * 2)
    (batch,) = tf.data.Dataset.range(3).map(lambda n: tf.range(n) + 1).sparse_batch(3, [2])
    assert tf.sparse.to_dense(batch).numpy().tolist() == [[0, 0], [1, 0], [1, 2]]


def test_segment_gradients_can_name_only_the_rows_read():
    table = tf.ones([5, 2])
    with tf.GradientTape() as tape:
        tape.watch(table)
        means = tf.sparse.segment_mean(table, [3, 0, 3], [0, 0, 1], sparse_gradient=True)
    gradient = tape.gradient(means, table)
    assert gradient.indices.numpy().tolist() == [0, 3]
    assert gradient.values.numpy().tolist() == [[0.5, 0.5], [1.5, 1.5]]
