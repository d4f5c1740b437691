import numpy as np

from support.cases import Case, floats

PLACES = [[0, 1], [0, 3], [2, 0], [3, 2]]


def sparse(tf, values, places=PLACES):
    return tf.SparseTensor(places, values, [5, 4])


def ragged(tf, values):
    return tf.RaggedTensor.from_nested_row_splits(values, [[0, 2, 2, 3], [0, 1, 4, 6]])


def on_host(name, function, *inputs, **options):
    return Case(name, function, *inputs, dynamic=True, compiles=False, vectorizes=False, **options)


def sparse_reductions(tf, x):
    return tf.sparse.reduce_sum(sparse(tf, x), 1), tf.sparse.softmax(sparse(tf, x))


def sparse_segments(tf, x):
    functions = (tf.sparse.segment_sum, tf.sparse.segment_mean, tf.sparse.segment_sqrt_n)
    return [function(x, [3, 0, 3], [0, 0, 2]) for function in functions]


def embeddings(tf, table, weights):
    ids = sparse(tf, [2, 0, 1, 2])
    return [tf.nn.embedding_lookup_sparse(table, ids, sparse(tf, weights), how) for how in ("mean", "sqrtn")]


def ragged_parts(tf, x):
    value = ragged(tf, x)
    return value[:, :, ::-1], tf.gather(value, [2, 0, 2]), tf.concat([value, value], 1)


def ragged_products(tf, x, y):
    matrices = tf.RaggedTensor.from_row_lengths(x, [2, 0, 3])
    return tf.matmul(matrices, y), tf.matmul(matrices, matrices, transpose_b=True)


def ragged_groups(tf, x):
    value = ragged(tf, x)
    sums = tf.math.unsorted_segment_sum(value, [1, 0, 1], 2)
    return sums, tf.cumsum(value, 2, reverse=True), tf.ragged.stack_dynamic_partitions(value, [1, 0, 1], 3)


def ragged_fill(tf, x, y):
    return tf.ragged_fill_empty_rows([0, 0, 3], x, 5, y).output_values


CASES = [
    on_host("ragged_matmul", ragged_products, floats(5, 2), floats(3, 2, 2), gradient=1),
    on_host("ragged_groups", ragged_groups, floats(6), gradient=1),
    on_host("ragged_fill", ragged_fill, floats(3), floats(), gradient=1),
    on_host(
        "sparse_to_dense",
        lambda tf, x: tf.sparse.to_dense(sparse(tf, x)),
        floats(4),
        bad=[(floats(3), "ValueError")],
    ),
    on_host(
        "sparse_fill",
        lambda tf, x, y: tf.sparse.fill_empty_rows(sparse(tf, x), y),
        floats(4),
        floats(),
        gradient=1,
    ),
    on_host(
        "sparse_add",
        lambda tf, x, y: tf.sparse.add(sparse(tf, x), sparse(tf, y, [[0, 1], [4, 0]])),
        floats(4),
        floats(2),
        gradient=1,
    ),
    on_host("sparse_reductions", sparse_reductions, floats(4), gradient=1),
    on_host(
        "sparse_dense_matmul",
        lambda tf, x, y: tf.sparse.sparse_dense_matmul(sparse(tf, x), y, adjoint_b=True),
        floats(4, dtype=np.complex64),
        floats(2, 4, dtype=np.complex64),
        gradient=1,
    ),
    on_host("sparse_segments", sparse_segments, floats(4, 2), gradient=1),
    on_host("embedding_lookup_sparse", embeddings, floats(3, 2), floats(4, low=0.5), gradient=1),
    on_host(
        "ragged_to_tensor",
        lambda tf, x: ragged(tf, x).to_tensor(1, shape=[4, 2, 2, 2]),
        floats(6, 2),
        gradient=1,
    ),
    on_host("ragged_parts", ragged_parts, floats(6), gradient=1),
    on_host("ragged_broadcast", lambda tf, x, y: ragged(tf, x) * y, floats(6), floats(3, 1, 1)),
    on_host(
        "ragged_sums", lambda tf, x: [tf.reduce_sum(ragged(tf, x), axis) for axis in range(3)], floats(6)
    ),
]
