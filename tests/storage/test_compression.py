import gzip
import random
import zlib

import cramjam
import pytest

import everflow as tf
from everflow._src.storage import compression, files, limits

DATA = random.Random(0).randbytes(1000) * 700


def write(path, kind, data):
    with compression.compress(files.open_write(path), kind) as writer:
        writer.write(data[:10])
        writer.flush()
        writer.write(data[10:])


def read(path, kind, offset=0):
    with compression.open_read(path, kind, offset) as stream:
        return stream.read()


@pytest.mark.parametrize("kind", compression.KINDS)
def test_round_trip_from_any_offset(tmp_path, kind):
    write(tmp_path / "f", kind, DATA)
    assert compression.sniff((tmp_path / "f").read_bytes()[: compression.SNIFF_BYTES]) == kind
    for offset in (0, 1, 300_000, len(DATA)):
        assert read(tmp_path / "f", kind, offset) == DATA[offset:]
    with pytest.raises(tf.errors.DataLossError, match="ends before offset"):
        read(tmp_path / "f", kind, len(DATA) + 1)


def test_gzip_members_are_joined(tmp_path):
    (tmp_path / "f").write_bytes(b"".join(map(gzip.compress, [b"one", b"", DATA, b"two"])))
    assert read(tmp_path / "f", "GZIP") == b"one" + DATA + b"two"


def test_expansion_is_bounded(tmp_path):
    (tmp_path / "f").write_bytes(zlib.compress(bytes(8 * limits.CHUNK_BYTES)))
    with compression.open_read(tmp_path / "f", "ZLIB") as stream:
        assert len(stream.read_some(2**40)) == limits.CHUNK_BYTES


@pytest.mark.parametrize("kind", ["GZIP", "ZLIB", "SNAPPY"])
def test_every_cut_is_noticed(tmp_path, kind):
    path = tmp_path / "f"
    with compression.compress(files.open_write(path), kind) as writer:
        writer.write(b"some text, and some text again")
    whole = path.read_bytes()
    for size in range(1, len(whole)):
        path.write_bytes(whole[:size])
        with pytest.raises(tf.errors.DataLossError, match="truncated"):
            read(path, kind)


def test_snappy_blocks_may_be_large_but_not_claim_to_be(tmp_path):
    block = bytes(cramjam.snappy.compress_raw(bytes(1 << 22)))
    (tmp_path / "f").write_bytes(len(block).to_bytes(4, "big") + block)
    assert read(tmp_path / "f", "SNAPPY") == bytes(1 << 22)
    with pytest.raises(tf.errors.DataLossError, match="cannot expand to 4294967295"):
        compression.expand_snappy(b"\xff\xff\xff\xff\x0f\x00a", "block")


@pytest.mark.parametrize("kind", compression.KINDS)
def test_exception_aborts_the_file_below(tmp_path, kind):
    with pytest.raises(KeyError), compression.compress(files.open_atomic(tmp_path / "f"), kind) as writer:
        writer.write(DATA)
        raise KeyError
    assert files.listdir(tmp_path) == []


def test_unknown_kind_is_named():
    with pytest.raises(tf.errors.InvalidArgumentError, match="'gzip': use 'GZIP'"):
        compression.normalize("gzip")
