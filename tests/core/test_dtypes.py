import copy
import pickle

import ml_dtypes
import numpy as np
import pytest

import everflow as tf
from support.outcomes import assert_same_outcomes

NAMES = [
    *("float16", "bfloat16", "float32", "float64", "complex64", "complex128", "bool", "string"),
    *("int8", "int16", "int32", "int64", "uint8", "uint16", "uint32", "uint64"),
]
ATTRIBUTES = [
    *("name", "as_datatype_enum", "size", "base_dtype", "real_dtype", "is_numpy_compatible", "is_quantized"),
    *("is_bool", "is_complex", "is_floating", "is_integer", "is_numeric", "is_unsigned"),
]
SPELLINGS = [
    *(
        float,
        int,
        bool,
        str,
        bytes,
        object,
        complex,
        None,
        1,
        9,
        0,
        99,
        1.5,
        [],
        "float",
        "half",
        "int",
        "f4",
    ),
    *(np.float32, np.longlong, np.intc, np.str_, np.bytes_, np.object_, np.bool_, ml_dtypes.bfloat16),
    *(np.dtype("U3"), np.dtype("S1"), np.dtype("O"), np.dtype("M8[s]"), np.zeros(2, np.int8), np.int16(2)),
]


@pytest.mark.parametrize("name", NAMES)
def test_each_spelling_gives_the_same_object(name):
    dtype = getattr(tf, name)
    assert dtype.name == name
    for spelling in (
        name,
        dtype,
        dtype.as_numpy_dtype,
        np.dtype(dtype.as_numpy_dtype),
        dtype.as_datatype_enum,
    ):
        assert tf.as_dtype(spelling) is dtype
        assert dtype == spelling
    assert tf.DType(dtype.as_datatype_enum) is dtype
    assert pickle.loads(pickle.dumps(dtype)) is copy.deepcopy(dtype) is dtype


def test_comparing_with_other_things_is_false():
    for other in (None, "nonsense", tf.float64, np.float64, [1], np.floating):
        assert tf.float32 != other


def test_ranges():
    assert (tf.int8.min, tf.uint64.max, tf.float16.max) == (-128, 2**64 - 1, 65504)
    with pytest.raises(TypeError, match="maximum"):
        _ = tf.complex64.max


def test_an_unknown_name_lists_the_known_ones():
    with pytest.raises(TypeError, match=r"'float33'.*bfloat16, bool"):
        tf.as_dtype("float33")


def test_attributes_match_tensorflow(oracle):
    def describe(tf, name, attribute):
        dtype = getattr(tf.dtypes, name)
        return str(dtype), getattr(dtype, attribute)

    assert_same_outcomes(oracle, describe, lambda tf: [[*NAMES, "resource", "variant", "double"], ATTRIBUTES])
    assert_same_outcomes(oracle, describe, lambda tf: [NAMES, ["limits"]])
    assert_same_outcomes(
        oracle,
        lambda tf, name, end: float(getattr(tf.as_dtype(name), end)),
        lambda tf: [NAMES, ["min", "max"]],
    )


def test_conversion_matches_tensorflow(oracle):
    assert_same_outcomes(oracle, lambda tf, value: tf.as_dtype(value), lambda tf: [SPELLINGS])
    assert_same_outcomes(oracle, lambda tf, a, b: tf.as_dtype(a) == b, lambda tf: [NAMES, SPELLINGS])


def test_as_dtype_takes_the_numpy_dtypes_that_conversion_takes():
    for dtype in (np.dtype(">f4"), np.dtype(">i8"), np.dtypes.StringDType()):
        assert tf.as_dtype(dtype) is tf.constant(np.zeros(1, dtype)).dtype
