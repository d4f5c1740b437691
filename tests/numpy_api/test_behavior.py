import itertools
import operator

import numpy as np
import pytest

import everflow as tf
from everflow._src.core.tensor import Operand
from everflow._src.numpy_api.behavior import disable_numpy_behavior

enable = tf.experimental.numpy.experimental_enable_numpy_behavior
CUBE = np.arange(24.0).reshape(2, 3, 4)


@pytest.fixture(autouse=True)
def plain_tensors_afterwards():
    yield
    disable_numpy_behavior()


def test_nothing_is_replaced_until_it_is_enabled():
    def state():
        return dict(vars(Operand)), dict(vars(tf.Tensor)), tf.add.__code__

    before = state()
    enable(dtype_conversion_mode="all")
    assert state() != before
    disable_numpy_behavior()
    assert state() == before


EXPRESSIONS = [
    "x[[1, 0]]",
    "x[:, [-1, 0], 1:]",
    "x[..., np.array([[0], [3]])]",
    "x[[0, 1], :, [1, -1]]",
    "x[:, [[0], [2]], [1, 3]]",
    "x[None, 1, [0, 2], ::-1]",
    "x[x > 20]",
    "x[:, np.array([True, False, True])]",
    "x[[True, False]]",
    "x.T",
    "x.reshape(4, -1)",
    "x.reshape((-1,))",
    "x.transpose((1, 0, 2))",
    "x.flatten('F')",
    "x.ravel().astype(np.int8)",
    "x.clip(2, 5).max(1).min(0).mean()",
    "+x[0] @ x[0, 0]",
    "x.astype('int32') + 0.5",
    "x.astype('float32') * 2.5 - x.astype('uint8')",
    "1.5 < x.astype('int32')",
    "np.ones(4) / x[1].astype('float32')",
]
TENSORFLOW_LACKS = ["x[:, x[0] > 8]", "x[[]]", "x.transpose(2, 0, 1)"]


def result(tf, expression):
    tf.experimental.numpy.experimental_enable_numpy_behavior()
    return eval(expression, {"np": np, "x": tf.constant(CUBE)})


@pytest.mark.parametrize("expression", EXPRESSIONS + TENSORFLOW_LACKS)
def test_like_an_array(expression):
    wanted = eval(expression, {"np": np, "x": CUBE})
    if expression.startswith("x[None, 1"):
        wanted = CUBE[1][None, [0, 2], ::-1]
    np.testing.assert_array_equal(result(tf, expression).numpy(), wanted, strict=True)
    traced = tf.function(lambda x: eval(expression, {"np": np, "x": x}), autograph=False)
    concrete = traced.get_concrete_function(tf.TensorSpec([None] * 3, tf.float64))
    np.testing.assert_array_equal(concrete(CUBE).numpy(), wanted, strict=True)


@pytest.mark.parametrize("expression", [*EXPRESSIONS, "x[0, :, [1, 2]]", "x[[[0, 1], [1, 2]]]"])
def test_like_tensorflow(oracle, expression):
    np.testing.assert_array_equal(result(tf, expression).numpy(), oracle.run(result, expression), strict=True)


def test_gradients_pass_through_indices_and_promotion():
    enable()
    v = tf.Variable([1.0, 2.0, 3.0])
    with tf.GradientTape() as tape:
        loss = tf.math.erf(v * 0)[[0, 0, 2]] + (v * np.float64(2))[[0, 0, 2]]
    gradient = tf.convert_to_tensor(tape.gradient(loss, v))
    assert (loss.dtype, gradient.dtype, gradient.tolist()) == (tf.float64, tf.float32, [4, 0, 2])


def test_bad_indices():
    enable()
    for key in ([0.5], (0, [True, False])):
        with pytest.raises(IndexError):
            tf.constant(CUBE)[key]


DTYPES = "bool uint8 uint16 uint32 uint64 int8 int16 int32 int64"
DTYPES += " bfloat16 float16 float32 float64 complex64 complex128"


def promotions(tf, mode, prefer_float32=False):
    """The dtype and weakness of the sum of each pair of kinds."""
    tf.experimental.numpy.experimental_enable_numpy_behavior(prefer_float32, mode)
    tensors = [tf.constant(np.ones((), tf.as_dtype(name).as_numpy_dtype)) for name in DTYPES.split()]
    tensors += [tf.constant(1), tf.constant(1.0), tf.constant(1j)]
    found = {}
    for (i, x), (j, y) in itertools.product(enumerate(tensors), enumerate([*tensors, 1, 1.0, 1j])):
        try:
            total = x + y if i or j else x | y
            found[i, j] = (total.dtype.name, "weak=True" in repr(total))
        except TypeError:
            found[i, j] = None
    return found


@pytest.mark.parametrize("settings", [("legacy",), ("legacy", True), ("safe",), ("all",)])
def test_every_pair_of_dtypes(oracle, settings):
    assert set(promotions(tf, *settings).items()) == set(oracle.run(promotions, *settings).items())


def test_weak_types():
    enable(dtype_conversion_mode="safe")
    half = tf.constant(np.float16(1))
    assert (tf.exp(-tf.constant(1.0) * 2) + half).dtype is tf.float16
    assert (tf.cast(tf.constant(1.0), tf.float32) + half).dtype is tf.float32
    assert tf.function(lambda x: tf.multiply(x, tf.constant(2.0)))(half).dtype is tf.float16
    assert tf.Variable(0, dtype=tf.float64).assign_add(half).numpy() == 1
    for refused in (operator.add, tf.add):
        with pytest.raises(TypeError, match="int32 and float16 is disallowed"):
            refused(tf.constant(1, tf.int32), half)
    with pytest.raises(TypeError, match="immutable"):
        tf.Variable(half).assign(tf.ones([], tf.float32))
    enable(dtype_conversion_mode="all")
    assert tf.add(tf.constant(1, tf.int32), half).dtype is tf.float16
    enable(dtype_conversion_mode="off")
    with pytest.raises(tf.errors.InvalidArgumentError):
        tf.constant(1) + half


def test_a_long_list_is_as_wide_as_its_largest_integer():
    enable(dtype_conversion_mode="all")
    assert tf.experimental.numpy.asarray([0] * 20 + [2**40])[-1].numpy() == 2**40
