"""`tf.io.decode_json_example`."""

import struct
from typing import Any

import numpy as np

from everflow._src.core.exports import export
from everflow._src.core.tensor import Tensor
from everflow._src.ops.parsing.wire import FIRST_FIELD, LIST_TAGS, ONE_FLOAT, ONE_INT64, SECOND_FIELD
from everflow._src.ops.strings import each, string_op
from everflow._src.protos import varints

DecodeJSONExample = string_op("DecodeJSONExample", "json_examples: string -> binary_examples: string")


def _delimited(tag: int, payload: bytes) -> bytes:
    return bytes([tag]) + varints.encode(len(payload)) + payload


def _feature_bytes(feature: Any) -> bytes:
    """As TensorFlow writes it here: with a tag before each number, which protobuf itself would pack."""
    if feature.HasField("int64_list"):
        items = [varints.encode_all([ONE_INT64, value % 2**64]) for value in feature.int64_list.value]
        return _delimited(LIST_TAGS["i"], b"".join(items))
    if feature.HasField("float_list"):
        items = [struct.pack("<Bf", ONE_FLOAT, value) for value in feature.float_list.value]
        return _delimited(LIST_TAGS["f"], b"".join(items))
    return bytes(feature.SerializeToString())


def _example_bytes(text: bytes) -> bytes:
    from google.protobuf import json_format

    from everflow._src.protos import messages

    try:
        example = json_format.Parse(text, messages.Example())
    except json_format.ParseError as error:
        raise ValueError(f"Error while parsing JSON: {str(error)[:300]}") from None
    entries = [
        _delimited(FIRST_FIELD, key.encode()) + _delimited(SECOND_FIELD, _feature_bytes(feature))
        for key, feature in sorted(example.features.feature.items())
    ]
    features = b"".join(_delimited(FIRST_FIELD, entry) for entry in entries)
    return _delimited(FIRST_FIELD, features) if example.HasField("features") else b""


@DecodeJSONExample.rule("numpy")
def _decode(texts: np.ndarray) -> np.ndarray:
    return each(_example_bytes, texts)


@export("io.decode_json_example")
def decode_json_example(json_examples: Any, name: str | None = None) -> Tensor:
    """Serialized Examples from their JSON form."""
    return DecodeJSONExample(json_examples, name=name)
