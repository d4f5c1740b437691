"""Each row is an expression in `np`, which is NumPy, our module or TensorFlow's in turn."""

import numpy
import pytest

import everflow as tf

_random = numpy.random.default_rng(0)
VALUES = {
    "x": _random.uniform(0.1, 0.9, (2, 3)),
    "y": _random.uniform(-2, 2, 3).astype("float32"),
    "t": _random.uniform(-2, 2, (2, 3, 4)),
    "z": numpy.array([1 + 2j, -3, 0.5j]),
    "w": numpy.array([numpy.nan, numpy.inf, -numpy.inf, 0, -1.5]),
    "i": numpy.array([[4, -6, 0], [9, 3, 12]], "int32"),
    "j": numpy.array([2, 1, 1], "int64"),
    "u": numpy.array([3, 200, 7], "uint8"),
    "b": numpy.array([True, False, True]),
}


def each(names, arguments):
    return [f"{name}({listed})" for name in names.split() for listed in arguments]


SHARED = [
    *each("sin cos tan sinh cosh tanh exp sqrt arcsin arccos arctan arcsinh arctanh log log1p expm1", ["x"]),
    *each("log2 log10 exp2 reciprocal deg2rad rad2deg positive", ["x"]),
    *each("floor ceil fix cbrt sinc signbit sign abs fabs negative square around copy real imag", ["y"]),
    *each("conj abs real imag angle iscomplex isreal iscomplexobj isrealobj sqrt", ["z"]),
    *each("isnan isinf isfinite isposinf isneginf", ["w"]),
    *each("bitwise_not logical_not", ["i", "b"]),
    *each("add multiply maximum minimum equal not_equal less greater_equal", ["x, y", "i, 1.5", "b, b"]),
    *each("subtract divide less_equal greater power", ["x, y", "i, j"]),
    *each("floor_divide mod divmod gcd lcm bitwise_and bitwise_or bitwise_xor", ["i, j"]),
    *each("arctan2 hypot logaddexp logaddexp2 heaviside nextafter isclose allclose array_equal", ["x, y"]),
    *each("logical_and logical_or logical_xor", ["i, b"]),
    *each("sum prod mean max min ptp std var cumsum cumprod argmax argmin sort argsort", ["t", "t, 1"]),
    *each("sum mean max min all any count_nonzero nonzero average", ["i", "b"]),
    *each("sum mean amax amin var all nansum nanprod nanmean", ["t, (0, -1), keepdims=True"]),
    *each("nansum nanprod nanmean", ["w[::4]"]),
    *each("ravel transpose flip flipud fliplr rot90 diagonal tril triu trace diff squeeze", ["t"]),
    *each("atleast_1d atleast_2d atleast_3d", ["1.5", "y", "x, t"]),
    *each("zeros_like ones_like", ["i", "[1.5], np.int8"]),
    *each("hstack vstack dstack stack concatenate", ["[x, i]", "[y, j]"]),
    *each("dot inner outer kron matmul", ["x, y", "j, j"]),
    *each("zeros ones", ["2", "(2, 0), np.int32", "[], bool"]),
    *each("eye tri", ["3", "2, 4, 1", "3, 2, -1, int"]),
    *each("diag diagflat tril triu", ["x", "x, 1", "x, -1"]),
    *each("diag diagflat", ["y, -2"]),
    *each("array asarray", ["[1, 2]", "[[0.1], [2]]", "[True]", "y", "[1.5], int", "[y, y]", "[]"]),
    *each("arange", ["3", "5, 0, -2", "3, 1", "0, 1, 0.25", "3, dtype=np.float32"]),
    *each("linspace logspace geomspace", ["1, 3, 4", "1.0, 3.0, 3, False", "x, x + 1, 3, axis=1"]),
    *each("split", ["t, 2", "t, [1, 3, 9], 2"]),
    *each("rot90", ["t, 2", "t, -1, (2, 1)"]),
    "around(x, 1)",
    *each("pad", ["x, [[1, 0], [2, 1]], 'reflect'", "y, [[1, 2]], 'constant', constant_values=2"]),
    *each("take", ["t, [[5], [0]], 1, mode='clip'", "x, i, mode='wrap'"]),
    *each("repeat", ["x, 2", "x, [1, 0, 2], 1"]),
    *each("tile", ["x, 2", "y, (2, 1, 2)"]),
    *each("roll", ["x, 1", "t, (1, -1), (0, 2)"]),
    *each("cross", ["x, y", "x[:, :2], y", "x[:, :2], x[::-1, 1:]", "t, t[::-1], axis=1"]),
    *each("clip", ["x, 0.3, 0.6", "i, None, j", "y, 0, None"]),
    *each("average", ["t, 1, y", "x, None, x, True"]),
    *each("reshape", ["t, -1", "t, (4, 6), 'F'"]),
    "arccosh(x + 1)",
    "sum(u)",
    "cumsum(i)",
    "angle(z, True)",
    "sqrt(j)",
    "isclose(w[3:], [1e-9, 1], equal_nan=True)",
    "array_equal(i, i)",
    "array(y, ndmin=3)",
    "ascontiguousarray(2)",
    "full((2, 3), y)",
    "full_like(i, 1.5)",
    "identity(2)",
    "linspace(0, 1, 3, retstep=True)",
    "broadcast_to(y, (2, 3))",
    "broadcast_arrays(y, x[:, :1])",
    "meshgrid(y, y[:2])",
    "meshgrid(j, j[:2], j, indexing='ij')",
    "ix_(j, b)",
    "expand_dims(x, -1)",
    "squeeze(x[:1], 0)",
    "transpose(t, (1, 0, 2))",
    "swapaxes(t, 0, -1)",
    "moveaxis(t, (0, 1), (-1, 0))",
    "append(x, y)",
    "stack([x, x], -1)",
    "vsplit(t, 2)",
    "hsplit(x, [1])",
    "dsplit(t, 2)",
    "diagonal(t, -1, 2, 1)",
    "trace(t, 1, 1, 2)",
    "diff(t, 2, 1)",
    "diff(b)",
    "where(b, x, 0)",
    "select([x > 0.5, b], [x, y], 7)",
    "compress([False, True], t, 1)",
    "take_along_axis(x, np.argsort(i) - 3, 1)",
    "dot(x, t)",
    "dot(x, 2)",
    "vdot(z, z)",
    "matmul(x, t)",
    "matmul(y, t)",
    "tensordot(x, t)",
    "einsum('ij,ijk->k', i, t)",
    "polyval(y, x)",
    "vander(x[0])",
    "vander(j, 4, True)",
    "size(t)",
    "ndim(t)",
]

# TensorFlow refuses these, or gives another answer than NumPy.
OURS_ALONE = [
    "linspace(0, 5, 3, dtype=int)",
    "logspace(0, 1, 2, dtype=np.float32)",
    "geomspace(1, 1000, 4, dtype=int)",
    "arange(0, 1, 0.1)",
    "log2(y * y)",
    "angle(x - 0.5)",
    "signbit(-w[3:])",
    "isinf(i)",
    "isclose(w, w)",
    "logaddexp(w[1:], w[1:])",
    "hypot(1e200, 1e200)",
    "abs(u)",
    "around(i, -1)",
    "var(t, 1, ddof=1)",
    "cumsum(b)",
    "sign(u)",
    "dot(b, b)",
    "matmul(u, u)",
    "pad(x, 1, 'symmetric')",
    "take(t, [-1], 2, mode='raise')",
    "flip(t, (0, 2))",
    "expand_dims(x, (0, -1))",
    "meshgrid(y, j, sparse=True)",
    "concatenate([x, y], None)",
    "stack(t, 2)",
    "size(t, 1)",
    "diag(x, 5)",
    "around(z / 3, 1)",
]


def evaluated(np, row, values):
    return eval(f"np.{row}", {"np": np, **values})


def assert_same(found, wanted):
    found, wanted = (x if isinstance(x, list | tuple) else [x] for x in (found, wanted))
    for a, b in zip(map(numpy.asarray, found), map(numpy.asarray, wanted), strict=True):
        numpy.testing.assert_allclose(a, b, rtol=1e-6, atol=1e-7, strict=True)


def used_values(row):
    return {name: VALUES[name] for name in compile(row, "", "eval").co_names if name in VALUES}


def in_numpy(row):
    values = used_values(row)
    if row.startswith("cross"):  # NumPy has dropped vectors of size 2
        return cross_in_numpy(row, values)
    with numpy.errstate(all="ignore"):
        return evaluated(numpy, row, values)


def cross_in_numpy(row, values):
    def cross(a, b, axis=-1):
        padded = (numpy.pad(v, [(0, 0)] * (v.ndim - 1) + [(0, max(0, 3 - v.shape[-1]))]) for v in (a, b))
        return numpy.cross(*padded, axis=axis)[..., 2 if a.shape[-1] == b.shape[-1] == 2 else slice(None)]

    return eval(row, {"cross": cross, **values})


@pytest.mark.parametrize("row", SHARED + OURS_ALONE)
def test_eager(row):
    tensors = {name: tf.constant(value) for name, value in used_values(row).items()}
    assert_same(evaluated(tf.experimental.numpy, row, tensors), in_numpy(row))


@pytest.mark.slow
@pytest.mark.parametrize("row", [row for row in SHARED + OURS_ALONE if used_values(row)])
def test_traced_with_unknown_sizes(row):
    values = used_values(row)
    specs = {name: tf.TensorSpec([None] * value.ndim, value.dtype) for name, value in values.items()}
    if row.startswith("cross(x[:, :2]"):  # the size of the vectors decides the rank of the result
        specs["x"] = tf.TensorSpec([None, 3], tf.float64)
    function = tf.function(
        lambda tensors: evaluated(tf.experimental.numpy, row, tensors),
        input_signature=[specs],
        autograph=False,
    )
    found = function(values)
    if row.startswith(("size", "ndim")):
        found = tf.cast(found, tf.int64)
    assert_same(found, in_numpy(row))


@pytest.mark.slow
@pytest.mark.parametrize("row", [row for row in SHARED if {"x", "t"} & set(used_values(row))])
def test_gradients(row):
    tensors = {name: tf.constant(value) for name, value in used_values(row).items()}
    name = "x" if "x" in tensors else "t"

    def function(value):
        results = tf.nest.flatten(evaluated(tf.experimental.numpy, row, {**tensors, name: value}))
        floats = [x for x in results if isinstance(x, tf.Tensor) and x.dtype.is_floating]
        return tf.add_n([tf.reduce_sum(tf.sin(tf.cast(x, tf.float64))) for x in [value, *floats]])

    (theoretical,), (numerical,) = tf.test.compute_gradient(function, [tensors[name]], 1e-6)
    numpy.testing.assert_allclose(theoretical, numerical, rtol=1e-4, atol=1e-4)


def in_tensorflow(tf, row):
    tf.experimental.numpy.experimental_enable_numpy_behavior()
    return evaluated(tf.experimental.numpy, row, {name: tf.constant(x) for name, x in VALUES.items()})


@pytest.mark.parametrize("row", SHARED)
def test_tensorflow_agrees(oracle, row):
    assert_same(oracle.run(in_tensorflow, row), in_numpy(row))


def draws(tf):
    random = tf.experimental.numpy.random
    random.seed(3)
    return [
        random.randn(2, 1),
        random.standard_normal(),
        random.rand(2),
        random.random((1, 2)),
        random.uniform([0, 10], 20),
        random.randint(5, size=3),
        random.randint(-3, 3, (2,), numpy.int32),
        random.poisson(3.0, 4),
    ]


def test_the_same_draws(oracle):
    assert_same(draws(tf), oracle.run(draws))
    tf.random.set_seed(None)


@pytest.mark.parametrize(
    "row",
    [
        "arange(0, 1, 0)",
        "mean(x, out=x)",
        "pad(x, 1, 'edge')",
        "split(x, 2, 1)",
        "moveaxis(x, 2, 0)",
        "where(b, x)",
        "matmul(x, x)",
        "gcd(x, x)",
        "diag(t)",
        "average(x, weights=y[:2])",
    ],
)
def test_bad_arguments(row):
    with pytest.raises(ValueError):
        evaluated(tf.experimental.numpy, row, VALUES)
