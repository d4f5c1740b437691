"""Datasets of every element kind, and stored forms that are built by hand."""

import collections

import numpy as np

from everflow._src.protos import messages, tensors
from everflow._src.saving import structures
from everflow._src.storage import compression, files, records
from support.pipelines import plain

COMPRESSIONS = [None, "GZIP", "ZLIB", "SNAPPY"]
NUMBERS = ["bool", "float16", "bfloat16", "float32", "float64", "complex64", "complex128"]
NUMBERS += [f"{sign}int{bits}" for sign in ("", "u") for bits in (8, 16, 32, 64)]


def kinds(tf):
    """By name, a dataset of each kind of element."""
    slices, rows = tf.data.Dataset.from_tensor_slices, tf.data.Dataset.range(5)
    pair = collections.namedtuple("Pair", "right left")
    ragged = slices(tf.ragged.constant([[[1, 2], []], [[3]], [], [[4], [5, 6]]]))
    sparse = slices(tf.SparseTensor([[0, 1], [2, 0], [2, 2]], ["a", "b", ""], [3, 4]))
    optional = tf.experimental.Optional
    return {
        "numbers": slices(tuple(tf.cast(np.arange(12).reshape(6, 2), name) for name in NUMBERS)),
        "nests": rows.map(lambda i: {"b": pair(i, (i + 1, None)), "a": tf.fill([2], i)}),
        "strings": slices(([b"", b"\0\xff", b"x" * 127, b"y" * 200, b"ab"], [[b"a", b""]] * 5)),
        "varied": rows.map(lambda i: (tf.range(i), tf.zeros([i, 4 - i]), tf.zeros([0, 2]))),
        "sparse": sparse,
        "sparse_batches": sparse.batch(2),
        "ragged": ragged,
        "ragged_batches": ragged.batch(3),
        "ragged_rows": slices(tf.ragged.constant([[1.5], [], [2.0, 3.0]])),
        "optional": rows.map(lambda i: (optional.from_value((i, "x")), optional.empty(tf.TensorSpec([])))),
        "empty": rows.take(0),
    }


def contents(tf, dataset):
    def opened(leaf):
        if isinstance(leaf, tf.experimental.Optional):
            return leaf.get_value() if leaf.has_value() else None
        return leaf

    return [plain(tf, tf.nest.map_structure(opened, element)) for element in dataset]


def numbers(dataset):
    return [int(value) for value in dataset.as_numpy_iterator()]


def shard_files(folder):
    return sorted(folder.rglob("*.snapshot"))


def run_names(folder):
    return sorted(path.name for path in folder.iterdir() if path.is_dir())


def _write(path, data, kind):
    path.parent.mkdir(parents=True, exist_ok=True)
    with compression.compress(files.open_write(path), kind) as file:
        file.write(data)


def _records(values):
    return records.frame([tensors.serialize(np.array(value, np.int64)) for value in values])


def write_foreign_save(folder, spec, shards, version=2, kind=None, **fields):
    """A save of int64 scalars with nothing of ours in it."""
    for index, values in enumerate(shards):
        data = _records(values)
        if version == 1:
            protos = [messages.SnapshotRecord(tensor=[tensors.to_proto(np.array(v))]) for v in values]
            data = b"".join(p.ByteSize().to_bytes(8, "little") + p.SerializeToString() for p in protos)
        _write(folder / "123" / f"{index:08d}.shard" / "00000000.snapshot", data, kind)
    fields = {"run_id": "123", "finalized": True, "num_elements": sum(map(len, shards)), **fields}
    metadata = messages.SnapshotMetadataRecord(version=version, dtype=[9], **fields)
    (folder / "snapshot.metadata").write_bytes(metadata.SerializeToString())
    (folder / "dataset_spec.pb").write_bytes(structures.to_bytes(spec))


def write_distributed(folder, spec, streams):
    for stream, chunks in enumerate(streams):
        for index, values in enumerate(chunks):
            _write(folder / "chunks" / f"chunk_{stream}_{index}_{len(values)}", _records(values), "SNAPPY")
    metadata = messages.DistributedSnapshotMetadata(
        element_spec=structures.to_bytes(spec), compression="SNAPPY"
    )
    (folder / "snapshot.metadata").write_text(str(metadata))
    (folder / "DONE").touch()
