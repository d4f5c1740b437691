import contextlib
import csv
import gzip
import io
import pickle
import random

import numpy as np
import pytest

import everflow as tf
from everflow._src.ops.parsing import wire
from everflow._src.storage import limits
from support.examples import KINDS, entry, example, feature, field, random_example, sequence_example
from support.mutations import mutations

DTYPES = {"bytes": tf.string, "float": tf.float32, "int64": tf.int64}
Ragged = tf.io.RaggedFeature


def lists_by_kind(tf, records):
    features = {
        kind: tf.io.RaggedFeature(dtype)
        for kind, dtype in zip(KINDS, ("string", "float32", "int64"), strict=True)
    }
    return {kind: value.to_list() for kind, value in tf.io.parse_example(records, features).items()}


def random_examples(count):
    rng = random.Random(0)
    return [random_example(rng) for _ in range(count)]


@pytest.mark.parametrize("capacity", [1 << 20, 3])
def test_any_encoding_reads_as_protobuf_reads_it(capacity, monkeypatch):
    monkeypatch.setattr(wire, "_FIRST_CAPACITY", capacity)
    records = random_examples(500)
    maps = [tf.train.Example.FromString(record).features.feature for record in records]
    want = {kind: [list(getattr(each[kind], f"{kind}_list").value) for each in maps] for kind in KINDS}
    assert lists_by_kind(tf, records) == want


def test_any_encoding_reads_as_tensorflow_reads_it(oracle):
    records = random_examples(500)
    assert lists_by_kind(tf, records) == oracle.run(lists_by_kind, records)


def test_an_empty_feature_leaves_an_earlier_one_as_in_tensorflow(oracle):
    def parse(tf, record):
        parsed = tf.io.parse_single_example(
            record, {"a": tf.io.FixedLenFeature([], tf.int64, 0), "b": tf.io.VarLenFeature(tf.int64)}
        )
        return int(parsed["a"]), parsed["b"].values.numpy().tolist()

    record = example(a=[1], b=[2]) + example(a=[], b=[])
    assert parse(tf, record) == oracle.run(parse, record)


def test_a_list_in_several_runs_is_read_whole():
    runs = field(3, field(1, b"\x01\x02") + b"\x08\x03" + field(1, b"\x04"))
    assert lists_by_kind(tf, [field(1, entry("int64", runs))])["int64"] == [[1, 2, 3, 4]]


def test_many_keys_are_told_apart():
    values = {f"k{index}": [index] for index in range(300)} | {"Aa": [-1], "BB": [-2], "": [-3]}
    parsed = tf.io.parse_single_example(
        example(**values), dict.fromkeys(values, tf.io.FixedLenFeature([1], tf.int64))
    )
    assert {key: value.numpy().tolist() for key, value in parsed.items()} == values


@pytest.mark.parametrize(
    ("record", "message"),
    [
        (example(a=[1.0]), "Name: two, Key: a, Index: 1.*Data type: float but expected type: int64"),
        (example(a=[1, 2]), r"Key: a, Index: 1.*Values size: 2 but output shape: \[\]"),
        (example(b=[1]), r"Index: 1.*Feature: a \(data type: int64\) is required"),
        (field(1, entry("a", field(3, field(1, b"\x80")))), "Key: a, Index: 1.  Can't parse"),
        (field(1, entry("a", feature("int64", [1])[:-1])), "Key: a, Index: 1.  Can't parse"),
        (b"\x0a" + b"\xff" * 9 + b"\x01", "Could not parse example input.*Index: 1"),
    ],
)
def test_errors_name_the_key_and_the_index(record, message):
    with pytest.raises(tf.errors.InvalidArgumentError, match=message):
        tf.io.parse_example(
            [example(a=[1]), record], {"a": tf.io.FixedLenFeature([], tf.int64)}, ["one", "two"]
        )


def test_an_error_in_a_feature_list_names_the_step():
    records = [sequence_example({}, a=[[1]]), sequence_example({}, a=[[1], [2], [3, 4]])]
    with pytest.raises(tf.errors.InvalidArgumentError, match="Key: a, Index: 1, Step: 2"):
        tf.io.parse_sequence_example(records, None, {"a": tf.io.FixedLenSequenceFeature([], tf.int64)})


@pytest.mark.parametrize(
    ("partition", "numbers"),
    [
        (Ragged.RowSplits, [0, 2, 1, 3]),
        (Ragged.RowSplits, [1, 3]),
        (Ragged.RowLengths, [1, 1]),
        (Ragged.RowLengths, [4, -1]),
        (Ragged.RowStarts, [0, 4]),
        (Ragged.RowLimits, [2]),
        (Ragged.RowLimits, []),
        (Ragged.ValueRowIds, [0, 1]),
        (Ragged.ValueRowIds, [1, 0, 1]),
        (Ragged.ValueRowIds, [0, 0, 2**40]),
    ],
)
def test_a_partition_that_does_not_fit_is_refused(partition, numbers):
    with pytest.raises(tf.errors.InvalidArgumentError, match="Feature v: its"):
        tf.io.parse_example(
            [example(v=[1, 2, 3], p=numbers)], {"v": Ragged(tf.int64, None, [partition("p")])}
        )


@pytest.mark.parametrize(
    ("features", "message"),
    [
        ({}, "cannot be None or empty"),
        ({"a": tf.int64}, "Unsupported DType"),
        ({"a": tf.io.FixedLenFeature([None], tf.int64)}, "need to be known"),
        ({"a": tf.io.FixedLenSequenceFeature([], tf.int64)}, "allow_missing"),
        ({"a": tf.io.VarLenFeature(tf.int64), "b": Ragged(tf.int64, "a")}, "must not intersect"),
        ({"a": Ragged(tf.string), "b": Ragged(tf.int64, "a")}, "Conflicting type"),
    ],
)
def test_bad_descriptions_are_refused(features, message):
    with pytest.raises(ValueError, match=message):
        tf.io.parse_example([b""], features)


def test_descriptions_can_be_pickled():
    described = Ragged(tf.int64, "v", [Ragged.RowSplits("s")])
    assert pickle.loads(pickle.dumps(described)) == described


def damaged(data, count=300):
    rng = random.Random(1)
    return [*mutations(data, count), *(rng.randbytes(rng.randrange(30)) for _ in range(count // 3))]


SEQUENCE = sequence_example(
    {"v": [1, 300], "p": [0, 1], "f": [1.0], "s": [b"ab"]}, v=[[1], [2, 3]], p=[[0], [0, 1]]
)
BY_IDS = {"v": Ragged(tf.int64, None, [Ragged.ValueRowIds("p")])}
PLAIN = {"f": tf.io.FixedLenFeature([], tf.float32), "s": tf.io.VarLenFeature(tf.string)}
SPARSE_PARTS = [tf.io.serialize_tensor(np.array(part)).numpy() for part in ([[0], [2]], [1, 2], [3])]
FUZZED = {
    "example": (SEQUENCE, lambda x: tf.io.parse_example([x], PLAIN | BY_IDS)),
    "sequence": (SEQUENCE, lambda x: tf.io.parse_single_sequence_example(x, PLAIN, BY_IDS)),
    "csv": (b'12,-1.5e3,"a,""b""",7', lambda x: tf.io.decode_csv([x], [0, 0.0, "", np.int64(0)])),
    "tensor": (SPARSE_PARTS[0], lambda x: tf.io.parse_tensor(x, tf.int64)),
    "sparse": (SPARSE_PARTS[0], lambda x: tf.io.deserialize_many_sparse([[x, *SPARSE_PARTS[1:]]], tf.int64)),
    "gzip": (gzip.compress(b"abc" * 50, mtime=0), lambda x: tf.io.decode_compressed(x, "GZIP")),
    "json": (b'{"features":{"feature":{"a":{"floatList":{"value":[1.5]}}}}}', tf.io.decode_json_example),
}


@pytest.mark.parametrize("name", FUZZED)
def test_damaged_input_raises_only_op_errors(name):
    data, parse = FUZZED[name]
    parse(data)
    inputs, accepted = damaged(data), 0
    for each in inputs:
        with contextlib.suppress(tf.errors.OpError):
            parse(each)
            accepted += 1
    assert accepted < len(inputs) * 0.8


def test_csv_fields_are_those_that_python_wrote():
    rng = random.Random(2)
    rows = [["".join(rng.choices('ab,"\n\r é', k=rng.randrange(5))) for _ in range(3)] for _ in range(300)]
    lines = []
    for row in rows:
        csv.writer(text := io.StringIO()).writerow(row)
        lines.append(text.getvalue())
    columns = [column.numpy() for column in tf.io.decode_csv(lines, [""] * 3)]
    assert [[each.decode() for each in row] for row in zip(*columns, strict=True)] == rows


def test_csv_numbers_are_rounded_correctly():
    rng = random.Random(3)
    texts = [
        f"{rng.uniform(-1, 1) * 10 ** rng.randint(-25, 25):.{rng.randint(0, 20)}{rng.choice('feg')}}"
        for _ in range(3000)
    ]
    texts += [
        "-0.0",
        "1e400",
        "1e-400",
        "+.5",
        "5.",
        " 1 ",
        "1e99999999999999999999",
        "1.00000005960464477539062501",
    ]
    (doubles,) = tf.io.decode_csv(texts, [np.float64(0)])
    assert doubles.numpy().tobytes() == np.array(list(map(float, texts))).tobytes()
    assert (
        tf.io.decode_csv(texts, [0.0])[0].numpy().tobytes() == tf.strings.to_number(texts).numpy().tobytes()
    )


def test_expansion_is_limited(monkeypatch):
    monkeypatch.setattr(limits, "MAX_RECORD_BYTES", 1000)
    assert tf.io.decode_compressed(gzip.compress(b"a") + gzip.compress(b"b"), "GZIP") == b"ab"
    with pytest.raises(tf.errors.ResourceExhaustedError, match="limit of 1000"):
        tf.io.decode_compressed(gzip.compress(bytes(1001)), "GZIP")


def test_files_are_written_found_and_read(tmp_path):
    tf.function(lambda: tf.io.write_file(str(tmp_path / "new" / "b.txt"), "two"))()
    tf.io.write_file(tmp_path / "new" / "a.txt", b"one\0")
    names = tf.io.matching_files(str(tmp_path / "*" / "*.txt"))
    assert [tf.io.read_file(name).numpy() for name in names] == [b"one\0", b"two"]
    read = tf.function(lambda: tf.io.read_file(names[0]))
    read()
    tf.io.write_file(names[0], "changed")
    assert read() == b"changed"
    with pytest.raises(tf.errors.NotFoundError, match="absent"):
        tf.io.read_file(tmp_path / "absent")
