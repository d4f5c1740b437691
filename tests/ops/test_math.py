"""What the records of the mathematical ops cannot say: ties, precision, unknown ranks and every dtype."""

import numpy as np
import pytest

import everflow as tf
from support.cases import floats
from support.compare import arrays, assert_close


def gradients(function, *values):
    inputs = [tf.constant(value) for value in values]
    with tf.GradientTape() as tape:
        tape.watch(inputs)
        result = function(*inputs)
    return [g.numpy().tolist() for g in tape.gradient(result, inputs)]


def test_gradients_at_ties_and_corners():
    assert gradients(tf.maximum, 1.0, 1.0) == gradients(tf.minimum, 1.0, 1.0) == [1, 0]
    assert gradients(tf.reduce_max, [3.0, 1.0, 3.0]) == [[0.5, 0, 0.5]]
    assert gradients(lambda x: tf.math.segment_min(x, [0, 0, 1]), [2.0, 2.0, 5.0]) == [[0.5, 0.5, 1]]
    assert gradients(tf.nn.relu, 0.0) == gradients(tf.abs, 0.0) == [0]
    assert gradients(tf.pow, 0.0, 2.0) == [0, 0]
    assert gradients(lambda x: tf.clip_by_norm(x, 1.0), [0.0]) == [[1]]
    assert gradients(lambda x: tf.math.unsorted_segment_prod(x, [0, 0], 1), [0.0, 3.0]) == [[3, 0]]


@pytest.mark.parametrize("function", [tf.sqrt, tf.math.rsqrt, tf.math.reciprocal])
def test_a_masked_pole_gives_no_nan(function):
    assert gradients(lambda x: tf.where(x > 0, function(x), 0), [0.0]) == [[0]]


@pytest.mark.parametrize("dtype", [tf.float16, tf.bfloat16])
def test_16_bit_floats_accumulate_in_float32(dtype):
    ones = tf.ones([4096, 2], dtype)
    sums = [
        tf.reduce_sum(ones, 0),
        tf.cumsum(ones)[-1],
        tf.matmul(ones, ones, transpose_a=True)[0],
        tf.math.unsorted_segment_sum(ones, tf.zeros(4096, tf.int32), 1)[0],
    ]
    assert [float(total[0]) for total in sums] == [4096] * 4


def test_the_mean_of_many_float16_has_a_gradient():
    assert gradients(tf.reduce_mean, np.ones(2**17, np.float16))[0][0] == 2**-17


def test_the_mean_of_integers_does_not_overflow():
    assert int(tf.reduce_mean([2**30] * 4)) == 2**30


@pytest.mark.parametrize("sides", [(701, 33, 35), (33, 701, 35), (33, 35, 701), (101, 103, 105)])
def test_products_of_middling_size(sides):
    a, b = floats(*sides[:2], dtype=np.float64), floats(*sides[1:], dtype=np.float64)
    np.testing.assert_allclose(tf.matmul(a, b), a @ b, atol=1e-10)


def test_clipping_keeps_slices_and_none():
    slices = tf.IndexedSlices(tf.constant([[3.0], [4.0]]), tf.constant([0, 5]))
    (missing, clipped), norm = tf.clip_by_global_norm([None, slices], 2.5)
    assert missing is None
    assert float(norm) == 5
    assert clipped.indices is slices.indices
    np.testing.assert_allclose(clipped.values, [[1.5], [2]], 1e-6)


def test_a_cast_keeps_a_shape_partly_known():
    function = tf.function(lambda x: tf.zeros(tf.cast(tf.shape(x), tf.int64)))
    assert function.get_concrete_function(tf.TensorSpec([None, 3])).output_shapes == [None, 3]


def test_errors_show_the_way_out():
    with pytest.raises(tf.errors.InvalidArgumentError, match="Was transpose_b=True meant"):
        tf.matmul(tf.ones([8, 16]), tf.ones([32, 16]))
    with pytest.raises(tf.errors.UnimplementedError, match="to_number"):
        tf.cast("1", tf.float32)
    with pytest.raises(tf.errors.InvalidArgumentError, match=r"label 7 is outside the range \[0, 2\)"):
        tf.nn.sparse_softmax_cross_entropy_with_logits([7], [[0.0, 1.0]])


@pytest.mark.parametrize(
    "function",
    [
        lambda x: tf.reduce_mean(x),
        lambda x: tf.reduce_prod(x, [0, -1]) + tf.reduce_max(x, [0, 2]),
        lambda x: tf.nn.softmax(x, 1) * x,
        lambda x: tf.nn.softmax_cross_entropy_with_logits(tf.nn.softmax(x), x),
        lambda x: tf.nn.bias_add(x, x[0, 0]),
        lambda x: x @ x[0] + x @ tf.ones([3, 3]),
        lambda x: tf.tensordot(x, x, [[0, 2], [0, 1]]),
        lambda x: tf.einsum("...ij,...j->...i", x, x[0, 0]),
        lambda x: tf.linalg.triangular_solve(x[0], x),
    ],
)
def test_unknown_rank(function):
    def with_gradient(x):
        with tf.GradientTape() as tape:
            tape.watch(x)
            y = function(x)
        return y, tape.gradient(y, x)

    x = tf.constant(floats(2, 3, 3))
    traced = tf.function(with_gradient, input_signature=[tf.TensorSpec(None)])
    assert_close(arrays(tf, traced(x)), arrays(tf, with_gradient(x)))


def on_every_dtype(tf):
    """The result of each function on each dtype that it takes."""
    unary = "abs negative square sign round sqrt rsqrt exp log1p tanh sigmoid asinh erf floor is_nan"
    unary += " softplus softmax reduce_sum reduce_mean reduce_max reduce_prod cumsum argmax count_nonzero"
    binary = "add subtract multiply divide floordiv floormod pow maximum equal less xlogy squared_difference"
    kinds = "float16 bfloat16 float32 float64 int8 int16 int32 int64 uint8 uint16 uint32 uint64 complex128"
    results = {}
    for kind in kinds.split():
        x, y = tf.cast([[1, 2], [3, 4]], kind), tf.cast([[2, 3], [1, 2]], kind)
        calls = {name: (getattr(tf.math, name), x) for name in unary.split()}
        calls |= {name: (getattr(tf.math, name), x, y) for name in binary.split()}
        calls |= {name: (getattr(tf.nn, name), x) for name in ("relu", "relu6", "elu", "selu")}
        calls |= {"matmul": (tf.matmul, x, y), "einsum": (tf.einsum, "ij,kj", x, y)}
        for name, (function, *arguments) in calls.items():
            try:
                results[name, kind] = np.asarray(function(*arguments).numpy())
            except (tf.errors.InvalidArgumentError, tf.errors.NotFoundError):
                continue
    return results


def test_every_dtype_that_tensorflow_takes(oracle):
    ours, theirs = on_every_dtype(tf), oracle.run(on_every_dtype)
    assert not theirs.keys() - ours.keys()
    for key, want in theirs.items():
        assert ours[key].dtype == want.dtype, key
        assert_close([ours[key]], [want])


def test_a_python_value_that_does_not_fit_the_tensor_before_it_is_a_type_error():
    integers = tf.constant([1, 2])
    for call in (tf.minimum, tf.multiply, tf.equal, lambda x, y: tf.clip_by_value(x, -y, y)):
        with pytest.raises(TypeError, match="int32"):
            call(integers, 3.1)
    with pytest.raises(tf.errors.InvalidArgumentError):
        tf.add(integers, 3.1)


@pytest.mark.parametrize("distinct", [7, 10**9])
def test_top_k_of_wide_numbers_is_stable(distinct):
    values = np.random.default_rng(0).integers(distinct, size=(2, 3, 100))
    values[..., [5, 50]] = distinct
    expected = np.argsort(-values, kind="stable")[..., :4]
    for dtype in (np.int64, np.float64):
        np.testing.assert_array_equal(tf.math.top_k(values.astype(dtype), 4).indices, expected)


def test_a_gradient_passes_through_rounding():
    x, scale = tf.Variable(0.8), tf.Variable(3.0)
    with tf.GradientTape() as tape:
        y = 5 * tf.grad_pass_through(lambda x: tf.round(x * scale))(x)
    assert (y, *tape.gradient(y, [x, scale])) == (10, 5, None)
