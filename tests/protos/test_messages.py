import copy
import pickle
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
from google.protobuf import descriptor_pb2, descriptor_pool, json_format, text_format

import everflow as tf
from everflow._src.protos import messages

ROOT = Path(__file__).parents[2]


def example(tf):
    feature = {
        "ints": tf.train.Feature(int64_list=tf.train.Int64List(value=np.array([1, -2]))),
        "floats": tf.train.Feature(float_list=tf.train.FloatList(value=np.float32([0.5]))),
        "bytes": tf.train.Feature(bytes_list=tf.train.BytesList(value=np.array([b"a\xff"]))),
    }
    return tf.train.Example(features=tf.train.Features(feature=feature))


def test_example_survives_every_encoding():
    original = example(tf)
    assert original.features.feature["ints"].int64_list.value == [1, -2]
    assert tf.train.Example.FromString(original.SerializeToString()) == original
    assert text_format.Parse(str(original), tf.train.Example()) == original
    assert json_format.Parse(json_format.MessageToJson(original), tf.train.Example()) == original
    assert pickle.loads(pickle.dumps(original)) == copy.deepcopy(original) == original
    assert pickle.loads(pickle.dumps(tf.train.SequenceExample)) is tf.train.SequenceExample


def test_default_pool_is_left_to_tensorflow():
    assert tf.train.Example.DESCRIPTOR.full_name == "tensorflow.Example"
    with pytest.raises(KeyError):
        descriptor_pool.Default().FindMessageTypeByName("tensorflow.Example")


def test_malformed_bytes_name_their_source():
    with pytest.raises(tf.errors.DataLossError, match="some/file is not a valid Example"):
        messages.parse(messages.Example, b"\x0a\x05", "some/file")


def test_descriptor_set_is_current():
    pytest.importorskip("grpc_tools", reason="the generator is part of the dev extra")
    result = subprocess.run(
        [sys.executable, ROOT / "tools/generate_protos.py", "--check"], capture_output=True
    )
    assert result.returncode == 0, result.stderr


# Our pool is private, so it has its own copies of protobuf's well-known types.
RENAMED = {
    "google.protobuf.Any": "tensorflow.AnyMessage",
    "google.protobuf.BoolValue": "tensorflow.TrackableObjectGraph.TrackableObject.Flag",
}


def describe(pool, names):
    def enum(descriptor):
        return {value.name: value.number for value in descriptor.values}

    def field(f):
        target = f.message_type or f.enum_type
        oneof = f.containing_oneof
        target_name = target and RENAMED.get(target.full_name, target.full_name)
        return f.number, f.type, f.is_repeated, f.is_packed, target_name, oneof and oneof.name

    def message(descriptor):
        fields = {f.name: (field(f), f.enum_type and enum(f.enum_type)) for f in descriptor.fields}
        own = [nested for nested in descriptor.nested_types if nested.full_name not in RENAMED.values()]
        return fields, {nested.name: message(nested) for nested in own}

    return {name: message(pool.FindMessageTypeByName(name)) for name in names}


def cut_to(original, ours):
    """Without the fields that we leave out, which protobuf carries along as unknown ones."""
    return {
        name: ({key: original[name][0].get(key) for key in fields}, cut_to(original[name][1], nested))
        for name, (fields, nested) in ours.items()
    }


def test_every_field_matches_tensorflow(oracle):
    serialized = Path(messages.__file__).with_name("descriptors.binpb").read_bytes()
    files = descriptor_pb2.FileDescriptorSet.FromString(serialized).file
    names = [f"{file.package}.{message.name}" for file in files for message in file.message_type]

    def theirs(tf):
        import importlib

        for module in ("core.protobuf.tensor_bundle_pb2", "compiler.xla.tsl.protobuf.status_pb2"):
            importlib.import_module(f"tensorflow.{module}")
        their_names = {ours: original for original, ours in RENAMED.items()}
        found = describe(
            tf.train.Example.DESCRIPTOR.file.pool, [their_names.get(name, name) for name in names]
        )
        return {RENAMED.get(name, name): fields for name, fields in found.items()}

    assert len(names) > 30
    ours, original = describe(messages.POOL, names), oracle.run(theirs)
    assert ours == cut_to(original, ours)


def test_example_bytes_and_text_match_tensorflow(oracle):
    def encodings(tf):
        return example(tf).SerializeToString(deterministic=True), str(example(tf))

    assert encodings(tf) == oracle.run(encodings)
