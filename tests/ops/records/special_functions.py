"""`tf.math.special`, and the rarer reductions and scans."""

import itertools

import numpy as np

from support.cases import Case, floats, ints

ON_HOST = {"compiles": False, "tolerance": 1e-4}
EVERYWHERE = ("bessel_j0", "bessel_j1", "dawsn", "fresnel_cos", "fresnel_sin")
POSITIVE = (
    "bessel_y0",
    "bessel_y1",
    "bessel_k0",
    "bessel_k1",
    "bessel_k0e",
    "bessel_k1e",
    "expint",
    "spence",
)


def special(names):
    return lambda tf, x: [getattr(tf.math.special, name)(x) for name in names]


def running_logsumexp(tf, x):
    return [
        tf.exp(tf.math.cumulative_logsumexp(x, 1, *flags))
        for flags in itertools.product([False, True], repeat=2)
    ]


def order_tests(tf, x):
    tests = (tf.math.is_non_decreasing, tf.math.is_strictly_increasing)
    return [test(part) for test in tests for part in (x, x[0], x[1], x[:0])]


CASES = [
    Case("special_everywhere", special(EVERYWHERE), floats(5), **ON_HOST),
    Case("special_positive", special(POSITIVE), np.float32([0.3, 1.0, 2.5, 7.0]), **ON_HOST),
    Case("special_out_of_range", special(POSITIVE), np.float32([-1, np.nan]), gradient=0, **ON_HOST),
    Case("erfcinv", lambda tf, x: tf.math.erfcinv(x), floats(4, low=0.1, high=1.9), tolerance=1e-4),
    Case("cumulative_logsumexp", running_logsumexp, floats(2, 4), tolerance=1e-4),
    Case(
        "cumulative_logsumexp_large",
        lambda tf, x: tf.math.cumulative_logsumexp(x),
        np.float32([-300, 1, 200, 199]),
        gradient=1,
        tolerance=1e-4,
    ),
    Case(
        "euclidean_norm",
        lambda tf, x: [tf.math.reduce_euclidean_norm(x), tf.math.reduce_euclidean_norm(x, 1, True)],
        floats(2, 3),
    ),
    Case(
        "euclidean_norm_of_others",
        lambda tf, *xs: [tf.math.reduce_euclidean_norm(x, 0) for x in xs],
        ints(3, 2),
        floats(3, dtype=np.complex64),
        gradient=0,
    ),
    Case(
        "accumulate_n",
        lambda tf, x, y: tf.math.accumulate_n([x, y, x]),
        floats(2),
        floats(2, seed=1),
        bad=[((floats(2), floats(3)), "ValueError")],
    ),
    Case("order_tests", order_tests, np.int32([[1, 2, 4], [3, 3, 5]])),
    Case("sobol_sample", lambda tf, x: x * tf.math.sobol_sample(5, 6, 3, x.dtype), floats(), compiles=False),
]
