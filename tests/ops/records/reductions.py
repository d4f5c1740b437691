"""Reductions, scans, segments and counts."""

import ml_dtypes
import numpy as np

from support.cases import Case, bools, floats, ints, strings

INVALID = "InvalidArgumentError"
X = floats(2, 3, 4)
ROWS = floats(5, 2)
TIES = np.float32([[1, 3, 3], [0, 0, 2], [0, 5, 5]])
PLAIN = "sum mean prod max min"


def reduced(names, *arguments):
    def function(tf, x):
        return [
            getattr(tf.math, f"reduce_{name}")(x, *given) for name in names.split() for given in arguments
        ]

    return function


def scans(tf, x):
    flags = [(False, False), (True, False), (False, True), (True, True)]
    return [scan(x, -1, *pair) for scan in (tf.cumsum, tf.math.cumprod) for pair in flags]


def unsorted(names):
    return lambda tf, x, ids: [getattr(tf.math, f"unsorted_segment_{n}")(x, ids, 4) for n in names.split()]


def segments(tf, x, ids):
    return [getattr(tf.math, f"segment_{name}")(x, ids) for name in PLAIN.split()]


def bincounts(tf, x):
    return [
        tf.math.bincount(x),
        tf.math.bincount(x, x * 2, minlength=9),
        tf.math.bincount(x, maxlength=3, dtype=tf.float32, axis=-1),
        tf.math.bincount(x, binary_output=True),
    ]


CASES = [
    Case("reduce", reduced(PLAIN, [None], [1], [[0, -1], True]), X, bad=[(floats(2), INVALID)]),
    Case("reduce_no_axes", reduced(PLAIN, [[]], [None]), floats()),
    Case("reduce_scalar_axis", reduced("sum", [0]), floats(2), bad=[(floats(), INVALID)]),
    Case("reduce_repeated_axis", reduced("sum", [[1, -1]]), X, bad=[(ROWS, INVALID)]),
    Case("reduce_empty", reduced(PLAIN, [0], [1]), floats(0, 2), gradient=0),
    Case("reduce_empty_gradient", reduced("sum mean prod", [1]), floats(0, 2)),
    Case("reduce_integers", reduced(PLAIN, [None], [0]), ints(4, 3, low=-99, high=99, dtype=np.int8)),
    Case("reduce_unsigned", reduced(PLAIN, [0]), ints(4, 3, low=0, high=255, dtype=np.uint8)),
    Case("reduce_bfloat16", reduced("sum mean max", [0]), floats(4, 2, dtype=ml_dtypes.bfloat16)),
    Case("reduce_complex", reduced("sum mean prod variance", [0]), floats(3, 2, dtype=np.complex64)),
    Case("reduce_nan", reduced(PLAIN, [1]), np.float32([[1, np.nan], [np.nan, 1], [np.inf, 1]]), gradient=0),
    Case("prod_with_zeros", reduced("prod", [1]), TIES, gradient=1),
    Case(
        "reduce_bools", reduced("all any", [None], [1], [0, True]), bools(3, 2), bad=[(ints(2, 2), INVALID)]
    ),
    Case(
        "reduce_tensor_axis",
        lambda tf, x, axis: [tf.reduce_mean(x, axis), tf.reduce_max(x, axis), tf.reduce_prod(x, axis)],
        X,
        np.int32([-1, 0]),
        dynamic=True,
    ),
    Case("spreads", reduced("logsumexp variance std", [None], [1], [-1, True]), X),
    Case("logsumexp_edges", reduced("logsumexp", [1]), np.float32([[-np.inf] * 2, [1e4, 1e4]]), gradient=0),
    Case(
        "argmax",
        lambda tf, x: [tf.argmax(x), tf.argmin(x, -1), tf.argmax(x, 1, tf.int32), tf.argmax(x > 0)],
        np.vstack([TIES, np.float32([np.nan, 1, 0])]),
        bad=[(floats(0, 2), INVALID)],
    ),
    Case(
        "count_nonzero",
        lambda tf, x, s: [tf.math.count_nonzero(x, 1, True, tf.int32), tf.math.count_nonzero(s)],
        TIES,
        strings(["", "0"]),
    ),
    Case("scans", scans, floats(2, 3), bad=[(floats(), INVALID)]),
    Case("scans_integers", scans, ints(2, 3, high=99, dtype=np.int8)),
    Case("scans_empty", scans, floats(2, 0)),
    Case(
        "unsorted_segments",
        unsorted("sum prod mean sqrt_n"),
        ROWS,
        np.int32([2, 0, -1, 2, 3]),
        bad=[((ROWS, np.int32([0, 0, 0, 0, 4])), INVALID), ((ROWS, np.int32([0])), INVALID)],
    ),
    Case("unsorted_extremes", unsorted("max min"), ROWS, np.int32([2, 0, 1, 2, 3])),
    Case("unsorted_integers", unsorted("sum prod max min"), ints(2, 2, 3), np.int64([[3, -1], [0, 3]])),
    Case(
        "segments",
        segments,
        ROWS,
        np.int32([0, 0, 2, 2, 3]),
        dynamic=True,
        bad=[((ROWS, np.int32([0, 2, 1, 2, 3])), INVALID)],
    ),
    Case("segments_integers", segments, ints(4), np.int64([1, 1, 1, 2]), dynamic=True),
    Case(
        "histogram",
        lambda tf, x: [tf.histogram_fixed_width(x, [-1.0, 1.5], 5), tf.math.zero_fraction(tf.round(x))],
        floats(40),
        compiles=False,
        vectorizes=False,
        gradient=0,
        bad=[(np.float32([np.nan]), INVALID)],
    ),
    Case(
        "confusion_matrix",
        lambda tf, y, p: [
            tf.math.confusion_matrix(y, p),
            tf.math.confusion_matrix(y, p, 4, y + 1, tf.float32),
        ],
        np.int32([0, 2, 2, 1]),
        np.int64([1, 2, 2, 0]),
        dynamic=True,
        bad=[((np.int32([4]), np.int32([0])), INVALID), ((np.int32([0]), np.int32([-1])), INVALID)],
    ),
    Case("bincount", bincounts, ints(2, 5, low=0), dynamic=True, bad=[(np.int32([[1, -1]]), INVALID)]),
]
