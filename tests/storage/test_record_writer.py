import subprocess
import sys
import zlib
from concurrent.futures import ThreadPoolExecutor

import pytest

import everflow as tf
from everflow._src.storage import records

ITEMS = [b"record number %d" % (index * index) for index in range(2000)]


def read(path, kind=""):
    with records.RecordReader(path, kind) as reader:
        return [item for block in reader for item in block.tolist()]


def written(path, options):
    with tf.io.TFRecordWriter(path, options) as writer:
        for item in ITEMS:
            writer.write(item)
    return path.read_bytes()


@pytest.mark.parametrize("kind", ["GZIP", "ZLIB"])
@pytest.mark.parametrize(
    "settings",
    [
        {"compression_level": 0},
        {"window_bits": 9},
        {"mem_level": 1},
        {"compression_strategy": zlib.Z_HUFFMAN_ONLY},
        {"flush_mode": zlib.Z_FULL_FLUSH, "input_buffer_size": 100, "output_buffer_size": 100},
    ],
)
def test_settings_reach_zlib(tmp_path, kind, settings):
    path = tmp_path / "f"
    assert written(path, kind) != written(path, tf.io.TFRecordOptions(kind, **settings))
    assert read(path, kind) == ITEMS


@pytest.mark.parametrize(
    "name",
    [
        "flush_mode",
        "input_buffer_size",
        "output_buffer_size",
        "window_bits",
        "compression_level",
        "mem_level",
    ],
)
def test_bad_setting_is_named_before_the_file_is_touched(tmp_path, name):
    with pytest.raises(tf.errors.InvalidArgumentError, match=name):
        tf.io.TFRecordWriter(tmp_path / "f", tf.io.TFRecordOptions("GZIP", **{name: -5}))
    assert not (tmp_path / "f").exists()


def test_compression_names():
    name = tf.io.TFRecordOptions.get_compression_type_string
    assert [name(None), name(0), name(1), name(tf.io.TFRecordOptions(2))] == ["", "", "ZLIB", "GZIP"]
    with pytest.raises(ValueError, match="SNAPPY"):
        tf.io.TFRecordOptions("SNAPPY")


def test_flush_and_close(tmp_path):
    writer = tf.io.TFRecordWriter(tmp_path / "f")
    writer.write("é")
    writer.flush()
    assert read(tmp_path / "f") == ["é".encode()]
    with pytest.raises(TypeError, match="SerializeToString"):
        writer.write(tf.train.Example())
    writer.close()
    writer.close()
    with pytest.raises(tf.errors.FailedPreconditionError, match="closed"):
        writer.write(b"late")


def test_unclosed_writers_lose_nothing(tmp_path):
    tf.io.TFRecordWriter(tmp_path / "dropped", "GZIP").write(b"a")
    script = "import sys, everflow as tf; w = tf.io.TFRecordWriter(sys.argv[1], 'GZIP'); w.write(b'b')"
    subprocess.run([sys.executable, "-c", script, tmp_path / "exited"], check=True)
    assert read(tmp_path / "dropped", "GZIP") + read(tmp_path / "exited", "GZIP") == [b"a", b"b"]


def test_threads_share_a_writer(tmp_path):
    options = tf.io.TFRecordOptions("GZIP", input_buffer_size=500)
    with tf.io.TFRecordWriter(tmp_path / "f", options) as writer, ThreadPoolExecutor(4) as pool:
        list(pool.map(writer.write, ITEMS))
    assert sorted(read(tmp_path / "f", "GZIP")) == sorted(ITEMS)
