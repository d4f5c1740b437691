import numpy as np
import pytest
from google.protobuf import descriptor_pb2

import everflow as tf


def test_repeated_fields_are_padded_and_written_back():
    lists = [tf.train.Int64List(value=value).SerializeToString() for value in ([1, -2], [], [3])]
    sizes, values = tf.function(tf.io.decode_proto)(lists, "tensorflow.Int64List", ["value"], [tf.int64])
    assert sizes.numpy().tolist() == [[2], [0], [1]]
    assert values[0].numpy().tolist() == [[1, -2], [0, 0], [3, 0]]
    assert tf.io.encode_proto(sizes, values, ["value"], "tensorflow.Int64List").numpy().tolist() == lists


def test_a_type_of_one_s_own_has_defaults_and_the_last_value_wins():
    descriptors = descriptor_pb2.FileDescriptorSet()
    message = descriptors.file.add(name="own.proto").message_type.add(name="Own")
    message.field.add(name="count", number=200, label="LABEL_OPTIONAL", type="TYPE_UINT32", default_value="7")
    source = b"bytes://" + descriptors.SerializeToString()
    twice = tf.io.encode_proto([2], [[5, -1]], ["count"], "Own", source)
    sizes, (counts,) = tf.io.decode_proto([twice, b""], "Own", ["count"], [tf.int64], source)
    np.testing.assert_array_equal(sizes, [[1], [0]])
    np.testing.assert_array_equal(counts, [[2**32 - 1], [7]])


@pytest.mark.parametrize(
    ("arguments", "error", "cause"),
    [
        ((b"", "Nothing", ["value"], [tf.int64]), tf.errors.InvalidArgumentError, "No descriptor"),
        ((b"", "tensorflow.Int64List", ["x"], [tf.int64]), tf.errors.InvalidArgumentError, "Unknown field"),
        ((b"", "tensorflow.Int64List", ["value"], [tf.bool]), tf.errors.InvalidArgumentError, "takes int64"),
        ((b"\n\x09", "tensorflow.Int64List", ["value"], [tf.int64]), tf.errors.DataLossError, "not a valid"),
    ],
)
def test_bad_input_names_its_cause(arguments, error, cause):
    with pytest.raises(error, match=cause):
        tf.io.decode_proto(*arguments)


def test_fields_are_written_in_the_order_of_their_numbers():
    written = tf.io.encode_proto(
        [[1, 1]], [[["a"]], [[7]]], ["string_val", "dtype"], "tensorflow.TensorProto"
    )
    assert written.numpy().tolist() == [b"\x08\x07B\x01a"]
