import collections
import enum

import numpy as np
import pytest

import everflow as tf
from support.outcomes import assert_same_outcomes


def described(tensor):
    return tensor.dtype.name, tensor.shape.as_list(), np.asarray(tensor.numpy()).tolist()


def plain_values(tf):
    scalars = [0, -1, 2**31, -(2**31), 2**40, 1.5, 1e39, float("inf"), True, 1j, "é", b"a\0", "", None]
    sequences = [
        [],
        [[], []],
        (1, 2),
        [1, 2.5],
        [2.5, 1],
        [1, 2**40],
        [True, False],
        [1j, 2],
        range(3),
        bytearray(b"ab"),
    ]
    texts = [["a", b"b"], [["a"], ["b"]]]
    refused = [[1, [2]], [[1], [2, 3]], ["a", 1], [1, "a"], [["a"], ["b", "c"]], [None], {"a": 1}, {1}, 2**70]
    return [*scalars, *sequences, *texts, *refused]


def numpy_values(tf):
    scalars = [np.float64(1.5), np.float16(2), np.int64(3), np.uint8(4), np.bool_(True), np.str_("a")]
    arrays = [
        np.arange(3),
        np.ones((2, 1)),
        np.array(["a", "bc"]),
        np.array([b"a"], object),
        np.zeros((0, 2)),
    ]
    lists = [
        [np.float64(1), 2.0],
        [np.int64(1), 2],
        [np.int8(1)],
        [np.array("a")],
        [np.ones(2), np.ones(2)],
        [np.arange(2)],
    ]
    return [*scalars, *arrays, *lists, [np.float32(1), 2], [1, np.float32(2)], [np.ones(2, np.uint8)] * 2]


def tensor_values(tf):
    one, half = tf.constant(1), tf.constant(0.5, tf.float64)
    return [
        one,
        [one, 2],
        [half],
        [[one], [2]],
        (tf.Variable(2.0), 1),
        [one, half],
        tf.TensorShape([2, 3]),
    ]


@pytest.mark.parametrize("values", [plain_values, numpy_values, tensor_values])
def test_default_dtypes_are_tensorflows(oracle, values):
    assert_same_outcomes(oracle, lambda tf, x: described(tf.convert_to_tensor(x)), lambda tf: [values(tf)])


@pytest.mark.parametrize("values", [plain_values, numpy_values, tensor_values])
@pytest.mark.parametrize("argument", ["dtype", "dtype_hint"])
def test_requested_dtypes_are_tensorflows(oracle, values, argument):
    assert_same_outcomes(
        oracle,
        lambda tf, x, dtype: described(tf.convert_to_tensor(x, **{argument: dtype})),
        lambda tf: [values(tf), ["float32", "float64", "int64", "string"]],
    )


def test_constant_with_a_shape_is_tensorflows(oracle):
    assert_same_outcomes(
        oracle,
        lambda tf, x, shape: described(tf.constant(x, shape=shape)),
        lambda tf: [[1, [1.5], [1, 2, 3, 4], "a", tf.constant([1, 2])], [[], [2], [2, 2], [0]]],
    )


@pytest.mark.parametrize(
    ("value", "dtype"),
    [
        (1, tf.int32),
        (2**31, tf.int64),
        ([1, 2.5], tf.float32),
        (1j, tf.complex128),
        ([], tf.float32),
        (np.ones(2), tf.float64),
        (["a", b"b"], tf.string),
        (enum.IntEnum("Size", "SMALL").SMALL, tf.int32),
        (collections.namedtuple("Pair", "x y")(tf.constant(1, tf.int64), 2), tf.int64),
    ],
)
def test_default_dtype(value, dtype):
    assert tf.convert_to_tensor(value).dtype == dtype


def test_floats_do_not_become_integers():
    with pytest.raises(TypeError, match=r"1\.5 .* int32"):
        tf.constant(1.5, tf.int32)
    assert tf.convert_to_tensor(1.5, dtype_hint=tf.int32).dtype == tf.float32


def test_a_tensor_keeps_its_dtype():
    with pytest.raises(ValueError, match=r"tf\.cast"):
        tf.convert_to_tensor(tf.constant(1), tf.float32)


def test_a_list_that_holds_itself_is_refused():
    items = []
    items.append(items)
    with pytest.raises(ValueError, match="nested"):
        tf.constant(items)
    with pytest.raises(ValueError, match="nested"):
        tf.convert_to_tensor(items)


def test_gradients_flow_through_a_list_of_tensors():
    x, v = tf.constant(2.0), tf.Variable(3.0)
    with tf.GradientTape() as tape:
        tape.watch(x)
        total = tf.reduce_sum([[x * v, 1], (v, x)])
    assert [float(g) for g in tape.gradient(total, [x, v])] == [4, 3]


def test_other_types_can_convert():
    class ByProtocol:
        def __tf_tensor__(self, dtype=None, name=None):
            return tf.constant(2, dtype)

    class Registered:
        pass

    tf.register_tensor_conversion_function(
        Registered, lambda value, dtype, name, as_ref: tf.constant(3, dtype)
    )
    assert described(tf.add(ByProtocol(), Registered())) == ("int32", [], 5)
    assert described(tf.constant(1.0) + Registered()) == ("float32", [], 4)


def test_unsigned_integers_among_signed_ones_stay_exact():
    assert described(tf.constant([[1], [2**64 - 1]], tf.uint64)) == ("uint64", [2, 1], [[1], [2**64 - 1]])
    assert described(tf.constant([np.uint64(2**60 + 1), -1])) == ("int64", [2], [2**60 + 1, -1])
    assert described(tf.constant([np.uint64(3), 1])) == ("int32", [2], [3, 1])
    assert described(tf.constant([1, 2.0])) == ("float32", [2], [1.0, 2.0])
    for value, dtype in [
        ([2**63, 1], None),
        ([2**63, 1], tf.int64),
        (2**63, tf.int64),
        ([2**63, -1], tf.uint64),
    ]:
        with pytest.raises(ValueError, match="out-of-range"):
            tf.constant(value, dtype)
