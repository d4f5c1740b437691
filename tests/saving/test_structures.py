import collections

import pytest

import everflow as tf
from everflow._src.protos import messages
from everflow._src.saving import structures


def test_values_come_back_as_they_were():
    point = collections.namedtuple("Point", "y x")
    specs = [tf.TensorSpec([None, 2], tf.int8, "n"), tf.TensorSpec(None), tf.SparseTensorSpec([3], tf.string)]
    specs += [tf.RaggedTensorSpec([2, None]), tf.OptionalSpec(specs[0]), tf.data.DatasetSpec(specs[1])]
    value = {
        "a": [1, 2.5, "é", True, None, (), [], {}],
        "b": point(tf.int64, tf.TensorShape([0])),
        "c": specs,
    }
    back = structures.from_bytes(structures.to_bytes(value), "here")
    assert repr(back) == repr(value)


def test_what_has_no_stored_form_is_refused():
    with pytest.raises(TypeError, match="keys are strings"):
        structures.encode({1: None})
    with pytest.raises(TypeError, match="set cannot be stored"):
        structures.encode([set()])


def test_whatever_depth_is_written_can_be_read():
    value = tf.TensorSpec([1])
    for _ in range(structures.MAX_DEPTH):
        value = {"k": value}
    assert structures.from_bytes(structures.to_bytes(value), "here") == value
    with pytest.raises(ValueError, match="limit of 30"):
        structures.encode([value])


def test_a_stored_name_is_never_code():
    proto = messages.StructuredValue(named_tuple_value={"name": "A(); print(1)"})
    with pytest.raises(tf.errors.DataLossError, match="here is not a valid structure"):
        structures.from_bytes(proto.SerializeToString(), "here")
