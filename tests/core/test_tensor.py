import copy
import operator
import pickle
import sys

import numpy as np
import pytest

import everflow as tf
from support.outcomes import assert_same_outcomes


def tensors(tf):
    scalars = [1, 0.1, np.float64(0.1), np.float16(0.1), 1e20, True, "é", np.uint8(0)]
    others = [[], [3], [1.5, 2], [[1, 2], [3, 4]], ["a", "b"], np.zeros((0, 2)), np.arange(2000), [True]]
    return [*map(tf.constant, scalars + others), tf.constant([0.5], tf.bfloat16)]


def test_protocols_are_tensorflows(oracle):
    uses = {
        "str": str,
        "repr": repr,
        "format": lambda x: f"{x}",
        "rounded": lambda x: f"{x:.2f}",
        "bool": bool,
        "int": int,
        "float": float,
        "complex": complex,
        "index": lambda x: x.dtype.is_integer and operator.index(x),
        "len": len,
        "list": lambda x: list(x)[:3],
        "hash": hash,
        "numpy": lambda x: (type(x.numpy()), x.numpy()),
        "array": np.array,
        "asarray": lambda x: np.asarray(x, np.float64),
        "ndim": lambda x: x.ndim,
        "device": lambda x: x.device,
        "name": lambda x: x.name,
        "contains": lambda x: x[0] in x,
    }
    assert_same_outcomes(oracle, lambda tf, use, x: uses[use](x), lambda tf: [list(uses), tensors(tf)])


def test_text():
    assert str(tf.constant([1, 2])) == "tf.Tensor([1 2], shape=(2,), dtype=int32)"
    assert repr(tf.constant(1.5)) == "<tf.Tensor: shape=(), dtype=float32, numpy=1.5>"
    assert str(tf.constant([[b"a"], [b"b"]])) == "tf.Tensor(\n[[b'a']\n [b'b']], shape=(2, 1), dtype=string)"
    assert f"{tf.constant(0.125):.2f}" == "0.12"


def test_a_tensor_does_not_share_the_array_it_came_from():
    array = np.zeros(3, np.float32)
    made = [tf.constant(array), tf.convert_to_tensor(array), tf.identity(array), tf.reshape(array, [3])]
    made.append(tf.Variable(array))
    array[:] = 1
    assert [x.numpy().tolist() for x in made] == [[0, 0, 0]] * 5


def test_a_tensor_cannot_be_changed_through_what_it_gives_out():
    x = tf.zeros([3])
    for array in (x.numpy(), np.array(x), np.from_dlpack(x), x[:2].numpy(), tf.get_static_value(x)):
        array[:] = 1
    with pytest.raises(ValueError, match="read-only"):
        np.asarray(x)[:] = 1
    with pytest.raises(TypeError, match="item assignment"):
        x[0] = 1
    assert x.numpy().tolist() == [0, 0, 0]


def test_numpy_on_the_left_gives_a_tensor():
    x = tf.constant([1.0, 2.0])
    for result in (np.ones(2, np.float32) + x, np.float32(2) * x, np.ones(2, np.float32) < x):
        assert isinstance(result, tf.Tensor)
    assert np.sum(x) == 3
    assert np.arange(5)[tf.constant(2)] == 2


@pytest.mark.parametrize("value", [1.5, [[1, 2]], ["a", ""], "a"])
def test_copies_and_pickles(value):
    x = tf.constant(value)
    for twin in (copy.copy(x), copy.deepcopy(x), pickle.loads(pickle.dumps(x))):
        assert repr(twin) == repr(x)
        assert twin.dtype is x.dtype


def test_references_compare_by_identity():
    x, y = tf.constant(1), tf.constant(1)
    assert len({x.ref(), x.ref(), y.ref()}) == 2
    assert x.ref().deref() is x
    with pytest.raises(TypeError, match=r"ref\(\)"):
        hash(x)


@pytest.mark.parametrize("dtype", [tf.float32, tf.int64, tf.bool, tf.complex64])
def test_dlpack_round_trip(dtype):
    x = tf.transpose(tf.cast([[1, 0, 3], [4, 5, 0]], dtype))
    capsule = tf.experimental.dlpack.to_dlpack(x)
    assert repr(tf.experimental.dlpack.from_dlpack(capsule)) == repr(x)
    with pytest.raises(tf.errors.InvalidArgumentError, match="consumed"):
        tf.experimental.dlpack.from_dlpack(capsule)


def test_a_tensor_from_dlpack_does_not_follow_its_source():
    array = np.zeros(2)
    x = tf.experimental.dlpack.from_dlpack(array.__dlpack__())
    array[:] = 1
    assert x.numpy().tolist() == [0, 0]


def test_strings_have_no_dlpack_form():
    with pytest.raises(tf.errors.InvalidArgumentError, match="string"):
        tf.experimental.dlpack.to_dlpack(tf.constant("a"))


def test_symbolic_tensors_behave_as_tensorflows(oracle):
    uses = {"str": str, "repr": repr, "bool": bool, "array": np.array, "int": int}

    def use_in_trace(tf, use, shape):
        seen = []
        function = tf.function(lambda x: seen.append(uses[use](x)), autograph=False)
        function.get_concrete_function(tf.TensorSpec(shape))
        return seen

    assert_same_outcomes(oracle, use_in_trace, lambda tf: [list(uses), [[], [2], [None, 3], None]])


@pytest.mark.skipif(sys.version_info < (3, 12), reason="Python classes export buffers from 3.12 on")
def test_a_tensor_is_a_read_only_buffer():
    view = memoryview(tf.transpose([[1, 2], [3, 4]]))
    assert view.readonly and view.c_contiguous and view.tolist() == [[1, 3], [2, 4]]
    assert memoryview(tf.constant(1.5)).tolist() == 1.5
    for tensor in (tf.constant(["a"]), tf.ones([1], tf.bfloat16)):
        assert np.asarray(tensor).dtype == tensor.numpy().dtype
        with pytest.raises(BufferError, match="no buffer"):
            memoryview(tensor)
