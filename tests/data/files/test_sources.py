import gzip
import zlib

import pytest

import everflow as tf
from everflow._src.data.files import text
from everflow._src.storage import records
from support.examples import example, sequence_example
from support.mutations import mutations
from support.reading import assert_resumes_at_every_step, outcomes

Dataset = tf.data.Dataset
COMPRESS = {"": bytes, "GZIP": gzip.compress, "ZLIB": zlib.compress}
PAYLOADS = [b"%03d" % number for number in range(12)]
SOURCES = {
    "records": (bytes(records.frame(PAYLOADS)), lambda tf, *a, **k: tf.data.TFRecordDataset(*a, **k)),
    "lines": (b"\r\n".join(PAYLOADS), lambda tf, *a, **k: tf.data.TextLineDataset(*a, **k)),
    "fixed": (
        b"hh" + b"".join(PAYLOADS) + b"ffff",
        lambda tf, names, **k: tf.data.FixedLengthRecordDataset(names, 3, 2, 4, **k),
    ),
}


def written(folder, data, name="file"):
    (folder / name).write_bytes(data)
    return str(folder / name)


@pytest.mark.parametrize("kind", COMPRESS)
@pytest.mark.parametrize("name", SOURCES)
def test_sources_read_on_after_a_missing_file_and_resume(name, kind, tmp_path):
    data, make = SOURCES[name]
    path = written(tmp_path, COMPRESS[kind](data))
    dataset = make(tf, [path, tmp_path / "absent", path], compression_type=kind, buffer_size=7)
    found = outcomes(dataset)
    assert found[:12] == found[13:] == PAYLOADS
    assert found[12].startswith("NotFoundError") and "absent" in found[12]
    assert_resumes_at_every_step(dataset)


@pytest.mark.parametrize("name", SOURCES)
def test_names_may_come_in_any_form(name, tmp_path):
    data, make = SOURCES[name]
    path = written(tmp_path, data)
    for names in (path, tmp_path / "file", tf.constant([[path]]), Dataset.list_files(tmp_path / "f*")):
        assert outcomes(make(tf, names)) == PAYLOADS
    count = tf.function(lambda path: make(tf, path).reduce(0, lambda count, _: count + 1))
    assert count(tf.constant(path)) == 12
    interleaved = make(tf, [path, path], num_parallel_reads=2)
    assert outcomes(interleaved) == sorted(PAYLOADS * 2)
    assert_resumes_at_every_step(interleaved)
    with pytest.raises(TypeError, match="filenames"):
        make(tf, Dataset.range(3))


@pytest.mark.parametrize("name", SOURCES)
def test_a_cut_compressed_file_gives_its_whole_records_then_names_the_place(name, tmp_path):
    data, make = SOURCES[name]
    path = written(tmp_path, gzip.compress(data, 0)[:-15])
    *good, error = outcomes(make(tf, path, compression_type="GZIP"))
    assert len(good) >= 8 and good == PAYLOADS[: len(good)]
    assert error.startswith(f"DataLossError: {path}: truncated")


@pytest.mark.parametrize("kind", ["", "GZIP"])
@pytest.mark.parametrize("name", SOURCES)
def test_damaged_files_raise_only_errors_that_name_them(name, kind, tmp_path):
    data, make = SOURCES[name]
    dataset = make(tf, tmp_path / "file", compression_type=kind)
    for damaged in mutations(COMPRESS[kind](data), 60):
        path = written(tmp_path, damaged)
        found = outcomes(dataset)
        assert all(path in each for each in found if isinstance(each, str))
        if name == "records":
            good = [each for each in found if isinstance(each, bytes)]
            assert good == PAYLOADS[: len(good)]


def test_a_size_that_does_not_fit_the_record_length_is_refused(tmp_path):
    (error,) = outcomes(tf.data.FixedLengthRecordDataset(written(tmp_path, b"abcde"), 2))
    assert "body length 5 bytes" in error


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16", "utf-32"])
@pytest.mark.parametrize("line_end", ["\n", "\r\n", "\r"])
def test_text_reads_the_same_however_it_was_saved(encoding, line_end, tmp_path, monkeypatch):
    monkeypatch.setattr(text, "_HEAD_BYTES", 4)
    lines = ["é one", "", "two 😀", " ", "last"]
    for ending in ("", line_end):
        dataset = tf.data.TextLineDataset(
            written(tmp_path, (line_end.join(lines) + ending).encode(encoding)), "", 3
        )
        assert outcomes(dataset) == [line.encode() for line in lines]
    assert_resumes_at_every_step(dataset)


def test_a_line_has_a_limit(tmp_path, monkeypatch):
    monkeypatch.setattr(text, "MAX_LINE_BYTES", 100)
    monkeypatch.setattr(text, "_HEAD_BYTES", 4)
    first, error = outcomes(tf.data.TextLineDataset(written(tmp_path, b"a\n" + b"b" * 500), buffer_size=8))
    assert first == b"a"
    assert error.startswith("ResourceExhaustedError") and "line 2 is longer" in error


def test_compressed_text_is_not_read_as_lines(tmp_path):
    (error,) = outcomes(tf.data.TextLineDataset(written(tmp_path, gzip.compress(b"a\n"))))
    assert "pass 'GZIP'" in error


def test_list_files_needs_a_match(tmp_path):
    with pytest.raises(tf.errors.InvalidArgumentError, match="No files matched pattern"):
        Dataset.list_files(str(tmp_path / "*.x"))


def test_a_failed_write_leaves_the_old_records(tmp_path):
    writer = tf.data.experimental.TFRecordWriter(tmp_path / "file", "GZIP")
    writer.write(Dataset.from_tensor_slices(PAYLOADS))
    with pytest.raises(tf.errors.NotFoundError):
        writer.write(Dataset.from_tensors(b"new").concatenate(tf.data.TextLineDataset(tmp_path / "absent")))
    assert list(tf.compat.v1.io.tf_record_iterator(tmp_path / "file", "GZIP")) == PAYLOADS


@pytest.mark.parametrize("make", [tf.io.VarLenFeature, tf.io.RaggedFeature])
def test_a_map_that_parses_equals_parsing_each_record(make):
    features = {
        "i": make(tf.int64),
        "s": make(tf.string),
        "n": tf.io.FixedLenFeature([], tf.string),
        "p": tf.io.FixedLenSequenceFeature([2], tf.int64, True),
    }
    texts = [
        example(i=[n] * (n % 4), s=[b"x"] * (n % 3), n=[b"%d" % n], p=[n, 1] * (n % 2)) for n in range(90)
    ]
    texts[50] = example(i=[1])

    def components(record):
        return tf.nest.flatten(tf.io.parse_single_example(record, features), expand_composites=True)

    for function in (components, lambda record: [record, *map(tf.size, components(record))]):
        found = outcomes(Dataset.from_tensor_slices(texts).map(function))
        assert "is required" in found.pop(50)
        assert found == outcomes(tuple(function(tf.constant(each))) for each in texts[:50] + texts[51:])


@pytest.mark.parametrize("make", [tf.io.VarLenFeature, tf.io.RaggedFeature])
def test_a_map_that_parses_sequences_equals_parsing_each_record(make):
    lists = {"v": make(tf.int64), "d": tf.io.FixedLenSequenceFeature([2], tf.string)}
    texts = [
        sequence_example(
            {"c": [1.5] * (n % 2)}, v=[[n] * (k % 3) for k in range(n % 5)], d=[[b"a", b"b"]] * (n % 3)
        )
        for n in range(40)
    ]

    def components(record):
        parsed = tf.io.parse_sequence_example(record, {"c": make(tf.float32)}, lists)
        return tuple(tf.nest.flatten(parsed, expand_composites=True))

    want = outcomes(components(tf.constant(each)) for each in texts)
    assert outcomes(Dataset.from_tensor_slices(texts).map(components)) == want


def file_pipelines(tf, folder):
    features = {
        "x": tf.io.FixedLenFeature([], tf.int64),
        "v": tf.io.FixedLenSequenceFeature([], tf.float32, True),
    }
    experimental, pattern = tf.data.experimental, f"{folder}/*.records"
    datasets = [
        tf.data.Dataset.list_files(pattern, seed=3).repeat(2),
        tf.data.TFRecordDataset(tf.data.Dataset.list_files(pattern, False), num_parallel_reads=3),
        tf.data.TextLineDataset(f"{folder}/lines"),
        experimental.make_batched_features_dataset(
            pattern, 4, features, label_key="x", num_epochs=2, shuffle_seed=5, reader_num_threads=2
        ),
    ]
    return [(repr(each.element_spec), repr(list(each.as_numpy_iterator()))) for each in datasets]


def test_pipelines_agree_with_tensorflow(oracle, tmp_path):
    for shard in range(5):
        texts = [example(x=[shard * 10 + n], v=[0.5] * n) for n in range(shard * 2 % 5)]
        written(tmp_path, records.frame(texts), f"{shard}.records")
    written(tmp_path, b"a\rb\r\n\n\xff\0\n\r", "lines")
    assert file_pipelines(tf, str(tmp_path)) == oracle.run(file_pipelines, str(tmp_path))
