import numpy as np

from support.cases import Case, bools, floats, ints, strings

INVALID = "InvalidArgumentError"

CASES = [
    Case(
        "where",
        lambda tf, c, x, y: [tf.where(c, x, y), tf.where(c, x, 0), tf.where(c, 1, 2)],
        bools(2, 3),
        floats(3),
        floats(2, 1),
        bad=[((bools(2), floats(3), floats(3)), INVALID)],
    ),
    Case(
        "where_strings",
        lambda tf, c, x: [tf.where(c, x, "z"), tf.where(c[0], x[0], x[1])],
        bools(2),
        strings(["a", "b"]),
    ),
    Case(
        "where_true",
        lambda tf, x: [tf.where(x > 0), tf.where(x), tf.where(x > 9)],
        ints(2, 3),
        dynamic=True,
    ),
    Case(
        "boolean_mask",
        lambda tf, x, m: [tf.boolean_mask(x, m), tf.boolean_mask(x, m[0], axis=1), x[m], x[m[:, 0]]],
        floats(2, 3, 2),
        np.array([[True, False, True], [False, False, True]]),
        dynamic=True,
        bad=[((floats(2, 2, 2), bools(2, 3)), "ValueError")],
    ),
    Case(
        "one_hot",
        lambda tf, i: [
            tf.one_hot(i, 3),
            tf.one_hot(i, 4, 5, -1, axis=0),
            tf.one_hot(i, 2, axis=1, dtype=tf.int64),
            tf.one_hot(i, 3, True, False),
            tf.one_hot(i[0, 0], 2, on_value=0.9),
            tf.one_hot(i, 0),
            tf.one_hot(tf.cast(i + 1, tf.uint8), 300),
        ],
        np.int64([[0, 2], [-1, 3]]),
    ),
    Case(
        "one_hot_strings",
        lambda tf, i, on: tf.one_hot(i, 3, on, "-"),
        np.int32([2, 0]),
        strings("x"),
        vectorizes=False,
    ),
    Case(
        "sequence_mask",
        lambda tf, n: [tf.sequence_mask(n, 4), tf.sequence_mask(n, 2, tf.float32)],
        np.int64([[1, 3], [0, 5]]),
    ),
    Case(
        "sequence_mask_longest",
        lambda tf, n: [tf.sequence_mask(n), tf.sequence_mask(n[:0])],
        np.int32([1, 3]),
        dynamic=True,
    ),
]
