import gzip

import cramjam
import numpy as np
import pytest

import everflow as tf
from everflow._src.protos import messages, tensors
from everflow._src.storage import snapshot_v1
from support.mutations import mutations

KINDS = ["", "GZIP", "SNAPPY"]
DTYPES = [tf.int64, tf.string]
VALUES = [[[index, -index], b"%d" % index] for index in range(4)]


def file_bytes(kind):
    payloads = []
    for numbers, text in VALUES:
        arrays = [np.array(numbers), np.array(text, object)]
        if kind != "SNAPPY":
            payloads.append(messages.SnapshotRecord(tensor=map(tensors.to_proto, arrays)).SerializeToString())
            continue
        parts = [arrays[0].tobytes(), tensors.serialize(arrays[1])]
        metadata = messages.SnapshotTensorMetadata()
        for array, part in zip(arrays, parts, strict=True):
            shape = tensors.shape_to_proto(array.shape)
            metadata.tensor_metadata.add(tensor_shape=shape, tensor_size_bytes=len(part))
        payloads += metadata.SerializeToString(), bytes(cramjam.snappy.compress_raw(b"".join(parts)))
    framed = b"".join(len(payload).to_bytes(8, "little") + payload for payload in payloads)
    return gzip.compress(framed, mtime=0) if kind == "GZIP" else framed


def read(path, kind, position=0):
    with snapshot_v1.ElementReader(path, kind, DTYPES, position) as reader:
        return [[array.tolist() for array in element] for element in reader]


@pytest.mark.parametrize("kind", KINDS)
def test_read_resume_and_cut(tmp_path, kind):
    path = tmp_path / "f"
    path.write_bytes(file_bytes(kind))
    assert snapshot_v1.detect_compression(path) == kind
    assert read(path, kind) == VALUES
    with snapshot_v1.ElementReader(path, kind, DTYPES) as reader:
        next(reader)
    assert read(path, kind, reader.position) == VALUES[1:]
    for other in set(KINDS) - {kind}:
        with pytest.raises(tf.errors.DataLossError, match=f"pass {kind!r}"):
            read(path, other)
    path.write_bytes(file_bytes(kind)[:-1])
    with pytest.raises(tf.errors.DataLossError, match=str(path)):
        read(path, kind)


@pytest.mark.parametrize("kind", KINDS)
def test_mutations_raise_only_op_errors(tmp_path, kind):
    refused = 0
    for data in mutations(file_bytes(kind), 300):
        (tmp_path / "f").write_bytes(data)
        try:
            read(tmp_path / "f", kind)
        except tf.errors.OpError:
            refused += 1
    assert refused > 200


@pytest.mark.parametrize("kind", KINDS)
def test_reads_what_tensorflow_wrote(oracle, tmp_path, kind):
    def write(tf, path):
        from tensorflow.python.data.experimental.ops.snapshot import legacy_snapshot

        dataset = tf.data.Dataset.range(4).map(lambda index: (tf.stack([index, -index]), tf.as_string(index)))
        for _ in dataset.apply(legacy_snapshot(path, compression=kind or None)):
            pass

    oracle.run(write, str(tmp_path))
    (path,) = tmp_path.glob("*/*/*.snapshot")
    assert snapshot_v1.detect_compression(path) == kind
    assert read(path, kind) == VALUES
