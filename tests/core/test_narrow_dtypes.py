"""The quantized dtypes, whose values are plain integers, and those of eight bits or fewer."""

import numpy as np
import pytest

import everflow as tf
from everflow._src.core.dtypes import NARROW_DTYPES

NAMES = sorted(dtype.name for dtype in tf.dtypes.QUANTIZED_DTYPES | NARROW_DTYPES)


def described(tf, names):
    flags = [
        "size",
        "as_datatype_enum",
        "is_floating",
        "is_integer",
        "is_unsigned",
        "is_numeric",
        "is_quantized",
    ]
    kinds = [tf.as_dtype(name) for name in names]
    limits = [(float(kind.min), float(kind.max)) for kind in kinds if not kind.is_quantized]
    return [[getattr(kind, flag) for flag in flags] for kind in kinds], limits


def test_the_properties_are_tensorflows(oracle):
    assert described(tf, NAMES) == oracle.run(described, NAMES)


@pytest.mark.parametrize("name", NAMES)
def test_a_dtype_survives_the_ways_of_holding_a_value(name, tmp_path):
    dtype = tf.as_dtype(name)
    x = tf.constant([1, 0], dtype)
    module = tf.Module()
    module.value = tf.Variable(x)
    module.read = tf.function(lambda: (module.value.read_value(), tf.constant([1, 0], dtype)))
    module.read()
    tf.saved_model.save(module, str(tmp_path))
    for y in (
        tf.convert_to_tensor(np.array([1, 0]).astype(dtype.as_numpy_dtype)),
        tf.concat([tf.ones([1], dtype), tf.zeros_like(x)[:1]], 0),
        tf.function(lambda value: tf.reshape(value, [-1]), jit_compile=True)(x),
        next(iter(tf.data.Dataset.from_tensor_slices(x).batch(2))),
        *tf.saved_model.load(str(tmp_path)).read(),
    ):
        assert y.dtype is dtype
        assert tf.cast(y, tf.float32).numpy().tolist() == [1, 0]
    reader = tf.train.load_checkpoint(str(tmp_path / "variables/variables"))
    assert dtype in reader.get_variable_to_dtype_map().values()
    proto = tf.make_tensor_proto(1, dtype)
    assert (proto.dtype, float(tf.make_ndarray(proto))) == (dtype.as_datatype_enum, 1)


def test_quantized_values_compare():
    assert (tf.constant([1, 2], tf.qint8) == tf.constant([1, 3], tf.qint8)).numpy().tolist() == [True, False]


@pytest.mark.parametrize("name", ["qint8", "int4", "float8_e5m2"])
def test_there_is_no_arithmetic(name):
    with pytest.raises(tf.errors.InvalidArgumentError, match="not in the list of allowed values"):
        tf.ones([2], name) + tf.ones([2], name)


def read_back(tf, folder):
    loaded = tf.saved_model.load(folder)
    return [(x.dtype.name, tf.cast(x, tf.float32).numpy().tolist()) for x in loaded.read()]


def test_tensorflow_loads_a_quantized_model(oracle, tmp_path):
    module = tf.Module()
    module.value = tf.Variable(tf.constant([1, -2], tf.qint8))
    module.read = tf.function(lambda: (module.value.read_value(), tf.constant([3, 200], tf.quint8)))
    module.read()
    tf.saved_model.save(module, str(tmp_path))
    assert oracle.run(read_back, str(tmp_path)) == [("qint8", [1, -2]), ("quint8", [3, 200])]
