import numpy as np

from support.cases import Case, floats, ints, strings

INVALID = "InvalidArgumentError"

TIES = np.float32([[1, 3, -0.0, 3, 0, -2], [2, 2, 2, -np.inf, np.inf, 2]])

CASES = [
    Case(
        "top_k",
        lambda tf, x: [tuple(tf.math.top_k(x, k)) for k in (0, 1, 5)],
        floats(2, 5),
        bad=[(floats(2, 4), INVALID), (floats(), INVALID)],
    ),
    Case(
        "top_k_ties",
        lambda tf, x: [
            tuple(tf.nn.top_k(tf.cast(x, dtype), k, index_type=tf.int64))
            for k, dtype in ((1, tf.float16), (6, tf.bfloat16), (3, tf.float32), (3, tf.float64))
        ],
        TIES,
        gradient=0,
    ),
    Case(
        "sort",
        lambda tf, x: [
            f(x, axis, direction)
            for f in (tf.sort, tf.argsort)
            for axis, direction in ((0, "ASCENDING"), (-1, "DESCENDING"))
        ],
        floats(3, 2, 4),
    ),
    Case(
        "sort_integers",
        lambda tf, x: [
            f(tf.cast(x, dtype)) for f in (tf.sort, tf.argsort) for dtype in (tf.int8, tf.uint32, tf.int64)
        ],
        np.int32([5, -128, 127, 0, 5, -1]),
    ),
    Case(
        "searchsorted",
        lambda tf, s, v: [
            tf.searchsorted(s, v),
            tf.searchsorted(s, v, "right", tf.int64),
            tf.searchsorted(s[0], v[0]),
            tf.searchsorted(s[0], v[0, :0]),
        ],
        np.int32([[1, 3, 3, 7], [0, 0, 2, 4]]),
        np.int32([[3, 0, 9], [0, 4, 1]]),
        bad=[((ints(2, 4), ints(3, 3)), INVALID)],
    ),
    Case(
        "searchsorted_nan",
        lambda tf, v: [tf.searchsorted([1.0, 2.0], v, side) for side in ("left", "right")],
        np.float32([np.nan, 2]),
        gradient=0,
    ),
    Case(
        "invert_permutation",
        lambda tf, p: tf.math.invert_permutation(p),
        np.int32([2, 0, 3, 1]),
        vectorizes=False,
        bad=[(np.int32([0, 0]), INVALID), (np.int32([0, 2]), INVALID)],
    ),
    Case(
        "unravel_index",
        lambda tf, i: [tf.unravel_index(i, [3, 4]), tf.unravel_index(i[0], [3, 4])],
        np.int32([5, 11, 0]),
        vectorizes=False,
        bad=[(np.int32([12]), INVALID)],
    ),
    Case(
        "unique",
        lambda tf, x: [
            tuple(tf.unique(x)),
            tuple(tf.unique_with_counts(x, tf.int64)),
            tuple(tf.unique_with_counts(x[:0])),
        ],
        np.int32([4, 1, 4, 9, 1, 4]),
        dynamic=True,
        bad=[(ints(2, 2), INVALID)],
    ),
    Case(
        "unique_floats",
        lambda tf, x: tuple(tf.unique(x)),
        np.float32([0, 2, -0.0, np.nan, np.nan, 2]),
        dynamic=True,
        gradient=0,
    ),
    Case(
        "unique_strings",
        lambda tf, x: tuple(tf.unique_with_counts(x)),
        strings(["b", "a", "b", ""]),
        dynamic=True,
    ),
    Case(
        "dynamic_partition",
        lambda tf, x, p: [tf.dynamic_partition(x, p, 3), tf.dynamic_partition(x, p[0, 0], 3)],
        floats(2, 2, 3),
        np.int32([[2, 0], [2, 2]]),
        dynamic=True,
        bad=[((floats(2), np.int32([[0, 3]])), INVALID)],
    ),
    Case(
        "dynamic_stitch",
        lambda tf, x, y, i: tf.dynamic_stitch([i, 1], [x, y]),
        floats(2, 3),
        floats(3),
        np.int32([2, 0]),
        dynamic=True,
        bad=[
            ((floats(2, 3), floats(3), np.int32([2, -1])), INVALID),
            ((floats(2, 3), floats(2), np.int32([2, 0])), INVALID),
        ],
    ),
]
