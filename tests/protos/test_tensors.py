import numpy as np
import pytest

import everflow as tf
from everflow._src.protos import messages, tensors
from support.mutations import mutations
from support.stored_arrays import described, sample_arrays, sample_variants


def proto(dtype, shape, **fields):
    shape = tensors.shape_to_proto(shape)
    return messages.TensorProto(dtype=dtype.as_datatype_enum, tensor_shape=shape, **fields)


@pytest.mark.parametrize("typed", [False, True])
def test_round_trip(typed):
    for array in [*sample_arrays(), sample_variants()]:
        data = tensors.to_proto(array, typed=typed).SerializeToString()
        assert described(tensors.parse(data)) == described(array)


def test_content_prefix_precedes_raw_bytes():
    for array in sample_arrays():
        if array.dtype != object:
            prefix = tensors.content_prefix(tensors.dtype_of(array), array.shape)
            assert prefix + array.tobytes() == tensors.serialize(array)


def test_last_value_repeats():
    assert tensors.from_proto(proto(tf.int32, [2, 2], int_val=[1, 2])).tolist() == [[1, 2], [2, 2]]
    assert tensors.from_proto(proto(tf.string, [3], string_val=[b"a", b"b\0"])).tolist() == [
        b"a",
        b"b\0",
        b"b\0",
    ]
    assert tensors.from_proto(proto(tf.string, [2])).tolist() == [b"", b""]
    assert tensors.from_proto(proto(tf.float32, [2])).tolist() == [0, 0]
    assert tensors.from_proto(proto(tf.int8, [10**9], int_val=[7])).strides == (0,)


@pytest.mark.parametrize(
    ("bad", "error", "text"),
    [
        (proto(tf.int32, [2**40], tensor_content=b"1234"), "InvalidArgumentError", "but it has 4"),
        (proto(tf.string, [2**40], tensor_content=b"\0"), "InvalidArgumentError", "cannot fit"),
        (proto(tf.string, [1], tensor_content=b"\5a"), "InvalidArgumentError", "need 5 bytes"),
        (proto(tf.int32, [-1]), "InvalidArgumentError", "not fully known"),
        (proto(tf.int32, [0, 2**62, 2**62]), "InvalidArgumentError", "too large"),
        (proto(tf.int32, [1] * 65), "InvalidArgumentError", "rank of 65"),
        (proto(tf.complex64, [1], scomplex_val=[1]), "InvalidArgumentError", "imaginary"),
        (proto(tf.int32, [2**40], int_val=[1]), "ResourceExhaustedError", "limit"),
        (proto(tf.int32, [2**28], int_val=[1, 2]), "ResourceExhaustedError", "limit"),
        (proto(tf.resource, []), "UnimplementedError", "DT_RESOURCE"),
    ],
)
def test_bad_proto_is_refused(bad, error, text):
    with pytest.raises(getattr(tf.errors, error), match=text):
        tensors.from_proto(bad)


def test_variants_share_the_allowance_and_have_a_depth_limit():
    padded = proto(tf.int8, [tensors.MAX_PADDED_BYTES // 2], int_val=[1, 2])
    with pytest.raises(tf.errors.ResourceExhaustedError, match="repeating"):
        tensors.from_proto(proto(tf.variant, [], variant_val=[{"tensors": [padded] * 3}]))
    array = np.array(1)
    for _ in range(tensors.MAX_VARIANT_DEPTH + 1):
        array = np.array(tensors.Variant("box", b"", [array]))
    with pytest.raises(tf.errors.ResourceExhaustedError, match="nested deeper"):
        tensors.parse(tensors.serialize(array))


@pytest.mark.parametrize("typed", [False, True])
def test_mutations_raise_only_op_errors(typed):
    refused = 0
    for seed, array in enumerate([*sample_arrays(), sample_variants()]):
        for data in mutations(tensors.to_proto(array, typed=typed).SerializeToString(), 150, seed):
            try:
                tensors.parse(data)
            except tf.errors.OpError:
                refused += 1
    assert refused > 1000


def test_round_trips_with_tensorflow(oracle):
    def exchange(tf, arrays, typed):
        dtypes = [tf.as_dtype(array.dtype) for array in arrays]
        parsed = [tf.io.parse_tensor(data, dtype) for data, dtype in zip(typed, dtypes, strict=True)]
        serialized = [tf.io.serialize_tensor(tensor).numpy() for tensor in parsed]
        return serialized, [tf.make_tensor_proto(array).SerializeToString() for array in arrays]

    arrays = sample_arrays()
    typed = [tensors.to_proto(array, typed=True).SerializeToString() for array in arrays]
    for theirs in oracle.run(exchange, arrays, typed):
        assert [described(tensors.parse(data)) for data in theirs] == list(map(described, arrays))


def test_variants_round_trip_with_tensorflow(oracle):
    def written(tf):
        return tf.io.serialize_tensor(tf.ragged.constant([[1, 2], [3]])._to_variant()).numpy()

    def read(tf, data):
        return tf.RaggedTensor._from_variant(tf.io.parse_tensor(data, tf.variant), tf.int32, 1).to_list()

    variants = tensors.parse(oracle.run(written))
    assert [array.tolist() for array in variants.item().tensors] == [[0, 2, 3], [1, 2, 3]]
    assert oracle.run(read, tensors.serialize(variants)) == [[1, 2], [3]]
