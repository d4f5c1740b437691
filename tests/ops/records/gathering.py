import numpy as np

from support.cases import Case, floats, ints, strings

INVALID = "InvalidArgumentError"

ROWS = np.int32([[2, 0], [1, 1], [0, 2]])

CASES = [
    Case(
        "gather",
        lambda tf, x, i: [
            tf.gather(x, i),
            tf.gather(x, i[0], axis=1),
            tf.gather(x, i[0, 0], axis=-1),
            tf.gather(x, i[:0]),
        ],
        floats(3, 4, 3),
        ROWS,
        bad=[((floats(3, 4, 3), ROWS + shift), INVALID) for shift in (1, -1)],
    ),
    Case(
        "gather_from_view",
        lambda tf, x, i: [tf.gather(x[::-1, 1:], i, axis=1), tf.gather(x[:, 0], i[0, 0])],
        floats(3, 4),
        ROWS,
    ),
    Case(
        "gather_batched",
        lambda tf, x, i: [
            tf.gather(x, i, batch_dims=1),
            tf.gather(x, i, axis=2, batch_dims=1),
            tf.gather(x, i[:, 0], axis=1, batch_dims=1),
            tf.gather(x, i, axis=1, batch_dims=-1),
        ],
        floats(3, 4, 3),
        ROWS.astype(np.int64),
        bad=[((floats(2, 4, 3), ROWS), INVALID)],
    ),
    Case(
        "gather_plain",
        lambda tf, x: [tf.gather(x, [[1], [0]], axis=0, batch_dims=1), tf.gather(x, 1), tf.gather(x, [1, 0])],
        floats(2, 3),
    ),
    Case(
        "gather_strings",
        lambda tf, x, i: [
            tf.gather(x, i),
            tf.gather(x, i[0, 0]),
            tf.gather_nd(x, i[:, :1]),
            tf.gather_nd(x, [1]),
        ],
        strings(["a", "b", "c"]),
        ROWS,
    ),
    Case(
        "gather_nd",
        lambda tf, x, i: [
            tf.gather_nd(x, i),
            tf.gather_nd(x, i[:, :1]),
            tf.gather_nd(x, i[:0]),
            tf.gather_nd(x, i, batch_dims=1),
            tf.gather_nd(x, i[..., None], batch_dims=1),
        ],
        floats(3, 4, 3),
        ROWS,
        bad=[((floats(3, 4, 3), ROWS + shift), INVALID) for shift in (1, -1)],
    ),
    Case(
        "gather_nd_ignoring",
        lambda tf, x, i: tf.gather_nd(x, i, bad_indices_policy="IGNORE"),
        floats(2, 3),
        ROWS,
    ),
    Case(
        "scatter_nd",
        lambda tf, i, u: [
            tf.scatter_nd(i, u, [3, 3, 2]),
            tf.scatter_nd(i[:, :1] // 2, u, [2, 2]),
            tf.scatter_nd(i[:0], u[:0], [3, 3, 2]),
            tf.scatter_nd(i, u > 0, [3, 3, 2]),
        ],
        ROWS,
        floats(3, 2),
        bad=[((ROWS + 1, floats(3, 2)), INVALID), ((ROWS, floats(2, 2)), INVALID)],
    ),
    Case(
        "scatter_nd_ignoring",
        lambda tf, i, u: tf.scatter_nd(i - 1, u, [2, 2], "IGNORE"),
        ROWS,
        floats(3),
        gradient=0,
    ),
    Case(
        "tensor_scatter_nd",
        lambda tf, x, i, u: [
            getattr(tf, f"tensor_scatter_nd_{how}")(x, i, u) for how in ("update", "add", "sub", "min", "max")
        ],
        floats(3, 3, 2),
        ROWS,
        floats(3, 2),
        bad=[((floats(3, 2, 2), ROWS, floats(3, 2)), INVALID), ((floats(3, 3, 2), ROWS, floats(3)), INVALID)],
    ),
    Case(
        "tensor_scatter_nd_repeated",
        lambda tf, x, u: [
            getattr(tf, f"tensor_scatter_nd_{how}")(x, [[1], [1], [0]], u)
            for how in ("update", "add", "sub", "min", "max")
        ],
        ints(3, 2),
        ints(3, 2, seed=1),
    ),
    Case(
        "tensor_scatter_nd_strings",
        lambda tf, x: tf.tensor_scatter_nd_update(x, [[1]], ["z"]),
        strings(["a", "b"]),
    ),
    Case(
        "embedding_lookup",
        lambda tf, x, i: [tf.nn.embedding_lookup(x, i), tf.nn.embedding_lookup(x, i, max_norm=1.5)],
        floats(3, 4),
        ROWS,
    ),
    Case(
        "embedding_lookup_shards",
        lambda tf, x, y, i: tf.nn.embedding_lookup([x, y], i),
        floats(2, 4),
        floats(1, 4),
        ROWS,
        dynamic=True,
    ),
]
