"""Arithmetic, transcendental and special functions, comparisons, bits and casts."""

import ml_dtypes
import numpy as np

from support.cases import Case, bools, floats, ints, strings

INVALID = "InvalidArgumentError"
X, Y = floats(2, 3), floats(3, seed=1)
POSITIVE, UNIT = floats(2, 3, low=0.5, high=3), floats(2, 3, low=0.1, high=0.9)
Z, W = floats(2, 3, dtype=np.complex64), floats(3, dtype=np.complex64)
EDGES = np.array([0.0, 1.0, -1.0, 0.5, -2.5, 1e30, np.inf, -np.inf, np.nan], np.float32)
NUMERATORS, DIVISORS = np.array([7, -7, 7, -7, 0], np.int32), np.array([2, 2, -2, -2, 5], np.int32)
HALVES = (X.astype(np.float16), X.astype(ml_dtypes.bfloat16))

EVERYWHERE = "negative square exp expm1 sin cos tan atan sinh cosh tanh asinh sigmoid reciprocal"
ON_UNIT = "sqrt rsqrt log log1p asin acos atanh"
RING = "add subtract multiply divide divide_no_nan"


def each(names):
    return lambda tf, *inputs: [getattr(tf.math, name)(*inputs) for name in names.split()]


def on_each_input(names):
    return lambda tf, *inputs: [each(names)(tf, x) for x in inputs]


def operators(tf, x, y):
    return [
        x + y,
        2 + x,
        x - y,
        1 - x,
        x * y,
        3 * x,
        x / y,
        2 / y,
        x // y,
        9 // y,
        x % y,
        9 % y,
        x**2,
        -x,
        abs(x),
    ]


def bits(tf, x, y):
    shifts = [tf.bitwise.left_shift(x, y), tf.bitwise.right_shift(x, y)]
    return [x & y, x | y, x ^ y, ~x, 1 & x, *shifts]


def casts(tf, x):
    kinds = [
        tf.bool,
        tf.int8,
        tf.int32,
        tf.int64,
        tf.uint8,
        tf.float16,
        tf.bfloat16,
        tf.float64,
        tf.complex64,
    ]
    return [tf.cast(x, kind) for kind in kinds]


CASES = [
    Case("unary", each(f"{EVERYWHERE} abs sign"), X),
    Case("unary_on_unit", each(ON_UNIT), UNIT, bad=[(ints(2), INVALID)]),
    Case("acosh", lambda tf, x: tf.acosh(x + 1), POSITIVE),
    Case("unary_complex", each(f"{EVERYWHERE} {ON_UNIT}"), Z, tolerance=1e-4),
    Case("abs_complex", each("abs"), Z, gradient=1),
    Case(
        "unary_edges", each(f"{ON_UNIT} exp tanh sigmoid abs sign floor ceil round rint"), EDGES, gradient=0
    ),
    Case("unary_halves", on_each_input("exp tanh sigmoid square abs sign floor"), *HALVES),
    Case("unary_integers", on_each_input("negative square abs sign round"), ints(4), ints(4, dtype=np.int8)),
    Case("binary", each(f"{RING} squared_difference maximum minimum atan2 multiply_no_nan floormod"), X, Y),
    Case("binary_complex", each(RING), Z, W),
    Case("binary_halves", each(f"{RING} maximum"), HALVES[1], Y.astype(ml_dtypes.bfloat16), gradient=0),
    Case("binary_empty", each(RING), floats(0, 3), Y),
    Case("binary_positive", each("pow xlogy xlog1py xdivy"), POSITIVE, UNIT[0]),
    Case(
        "binary_edges",
        each("maximum minimum divide divide_no_nan multiply_no_nan xlogy xdivy"),
        EDGES[:, None],
        EDGES,
        gradient=0,
    ),
    Case("pow_complex", each("pow"), Z, W, tolerance=1e-4),
    Case("pow_integers", each("pow"), ints(4), ints(4, low=0), bad=[((ints(1), np.int32([-1])), INVALID)]),
    Case("add", each("add"), X, Y, bad=[((X, floats(2)), INVALID), ((X, ints(3)), INVALID)]),
    Case("add_strings", lambda tf, x, y: [x + y, tf.add(y, y), "<" + y], strings(["a", ""]), strings("b")),
    Case("add_n", lambda tf, x, y: tf.add_n([x, y, x]), X, POSITIVE, bad=[((X, Y), INVALID)]),
    Case("polyval", lambda tf, x, y: [tf.math.polyval([y, 2.0, x], x), tf.scalar_mul(y[0], x)], X, Y),
    Case("operators", operators, X, Y),
    Case("operators_integers", operators, NUMERATORS, DIVISORS, bad=[((ints(1), np.int32([0])), INVALID)]),
    Case("truncation", lambda tf, x, y: [tf.truncatediv(x, y), tf.truncatemod(x, y)], NUMERATORS, DIVISORS),
    Case("divide_bytes", lambda tf, x: [x / 3, x // 3, x * x], ints(4, low=0, high=255, dtype=np.uint8)),
    Case("error_functions", each("erf erfc erfinv ndtri"), UNIT),
    Case("gamma_functions", each("lgamma digamma lbeta"), POSITIVE, compiles=False),
    Case(
        "zeta",
        lambda tf, x: [tf.math.zeta(tf.cast(2.5, x.dtype), x), tf.math.polygamma(tf.cast(2, x.dtype), x)],
        POSITIVE,
        compiles=False,
    ),
    Case("igamma", each("igamma igammac"), POSITIVE, UNIT * 4, gradient=1, compiles=False),
    Case(
        "gamma_edges",
        lambda tf, a, x: [*each("igamma igammac")(tf, a, x), tf.math.lgamma(a / x)],
        np.float32([0, 1, -1, 0, -1]),
        np.float32([1, 0, 1, 0, 0]),
        gradient=0,
    ),
    Case("betainc", lambda tf, x: tf.math.betainc(tf.cast(2, x.dtype), tf.cast(3.5, x.dtype), x), UNIT),
    Case("nextafter", lambda tf, x, y: tf.bitcast(tf.math.nextafter(x, y), tf.int32), X, Y, gradient=0),
    Case("order", each("equal not_equal less less_equal greater greater_equal"), EDGES[:, None], EDGES),
    Case("order_operators", lambda tf, x: [x == 1, x != 1, x < 1, x <= 1, x > 1, x >= 1], ints(9)),
    Case("equal_strings", each("equal not_equal"), strings(["a", "b"]), strings("a")),
    Case("equal_shapes", each("equal"), ints(2), ints(2, 1), bad=[((ints(2), ints(3)), INVALID)]),
    Case("float_tests", each("is_nan is_inf is_finite"), EDGES),
    Case("logic", lambda tf, x, y: [x & y, x | y, x ^ y, ~x, True & x], bools(2, 4), bools(4)),
    Case("bits", bits, ints(6, low=-99, high=99), np.int32([0, 1, 5, 31, 32, -1])),
    Case("cast_floats", casts, np.float32([0, 0.7, -1.7, 100.2]), gradient=0),
    Case("cast_others", lambda tf, *xs: [casts(tf, x) for x in xs], ints(4, high=999), bools(4)),
    Case("cast_gradient", lambda tf, x, z: [tf.cast(x, tf.complex128), tf.cast(z, tf.float64)], X, Z),
    Case(
        "saturate_cast",
        lambda tf, x, n: [
            tf.saturate_cast(v, kind) for v in (x, n) for kind in (tf.uint8, tf.int16, tf.float16)
        ],
        np.float32([-1e9, -3.5, 200.5, 1e9]),
        np.int32([-40000, 7, 60000]),
        gradient=0,
    ),
    Case(
        "bitcast",
        lambda tf, x: [tf.bitcast(x, kind) for kind in (tf.uint32, tf.uint8, tf.int64)],
        ints(3, 2),
        bad=[(ints(3), INVALID)],
    ),
    Case("complex", lambda tf, x, y: tf.complex(x, y), X, Y),
    Case("complex_parts", on_each_input("real imag conj angle"), Z, X),
]
