import itertools
import random
import struct
import tracemalloc

import numpy as np
import pytest

import everflow as tf
from everflow._src.protos import tensors
from everflow._src.storage import block_cache, checksums, compression, files, records, remote_reader
from support.mutations import mutations


def payloads(lengths):
    rng = random.Random(0)
    return [rng.randbytes(length) for length in lengths]


MIXED = payloads([20] * 40 + [index * 7 % 50 for index in range(60)])
LAYOUTS = [[], [b""], [b""] * 99, payloads([9] * 500), MIXED, payloads([5, 300_000, 0, 70_000])]


def write(path, items, kind=""):
    with compression.compress(files.open_write(path), kind) as writer:
        writer.write(records.frame(items))
    return path


def read(path, *args, **kwargs):
    """The records that arrive, and the message of the DataLossError that follows them."""
    found = []
    with records.RecordReader(path, *args, **kwargs) as reader:
        try:
            for block in reader:
                found += block.tolist()
        except tf.errors.DataLossError as error:
            return found, error.message
    return found, None


def test_framing_of_one_and_many_agree():
    assert records.frame([b"abc"]).hex() == "0300000000000000b099490e6162636e57f121"
    for items in LAYOUTS:
        assert records.frame(items) == b"".join(records.frame([item]) for item in items)
    for width in (0, 1, 32, 33):
        rows = np.random.default_rng(0).integers(0, 256, (width, 50), np.uint8).T
        assert records.frame_rows(rows) == records.frame([row.tobytes() for row in rows])


@pytest.mark.parametrize("kind", compression.KINDS)
@pytest.mark.parametrize("block_bytes", [1, 2000, 1 << 20])
def test_round_trip(tmp_path, kind, block_bytes):
    for items in LAYOUTS:
        assert read(write(tmp_path / "f", items, kind), kind, block_bytes=block_bytes) == (items, None)
    assert records.detect_compression(tmp_path / "f") == kind


def test_intact_blocks_need_no_check_per_record(tmp_path, monkeypatch):
    write(tmp_path / "f", MIXED)
    calls = []
    monkeypatch.setattr(
        checksums, "masked_crc", lambda data, crc=checksums.masked_crc: calls.append(1) or crc(data)
    )
    assert read(tmp_path / "f") == (MIXED, None)
    assert len(calls) == 1


@pytest.mark.parametrize("cache_block", [0, 7, 100, 1000, 1 << 20])
@pytest.mark.parametrize("block_bytes", [1, 64, 5000])
def test_remote_records_are_read_where_the_cache_holds_them(cache_block, block_bytes, monkeypatch):
    def opened(data):
        source = block_cache.Source(len(data), "1", len(data), lambda a, b: memoryview(data[a:b]))
        monkeypatch.setattr(files, "open_read", lambda path: remote_reader.open_source(source))

    monkeypatch.setattr(remote_reader, "SMALL_FILE_BYTES", 0)
    monkeypatch.setattr(block_cache, "_current", block_cache.BlockCache(block_cache.Settings(cache_block)))
    opened(whole := bytes(records.frame(MIXED)))
    found, error = read("remote", block_bytes=block_bytes)
    assert (found, error) == (MIXED, None) and set(map(type, found)) == {bytes}
    with records.RecordReader("remote", block_bytes=block_bytes) as reader:
        assert cache_block < len(whole) or {type(block.data) for block in reader} == {memoryview}
    opened(whole[:-1])
    found, error = read("remote", block_bytes=block_bytes)
    assert found == MIXED[:-1] and "truncated record" in error


def test_block_views(tmp_path):
    with records.RecordReader(write(tmp_path / "f", MIXED), block_bytes=2000) as reader:
        block = next(reader)
    assert len(block.data) <= 2000 and block.rows() is None
    assert [row.tobytes() for row in block[3:40].rows()] == MIXED[3:40]
    assert block[38:45].strings().tolist() == MIXED[38:45]


@pytest.mark.parametrize("kind", compression.KINDS)
def test_resume_after_any_record(tmp_path, kind):
    path = write(tmp_path / "f", MIXED, kind)
    with records.RecordReader(path, kind, block_bytes=500) as reader:
        positions = [block.position_after(index) for block in reader for index in range(len(block))]
        assert reader.position == positions[-1]
    for count, position in enumerate(positions, 1):
        assert read(path, kind, position) == (MIXED[count:], None)


def test_good_records_precede_the_error_for_any_damaged_byte(tmp_path):
    items = payloads([3] * 20 + [0, 1, 2, 5] * 5)
    whole = bytes(records.frame(items))
    starts = list(itertools.accumulate((len(item) + 16 for item in items), initial=0))
    path = tmp_path / "f"
    for index, (start, end) in enumerate(itertools.pairwise(starts)):
        for at in range(start, end):
            flipped = whole[:at] + bytes([whole[at] ^ 1 << at % 8]) + whole[at + 1 :]
            for data in [flipped] + [whole[:at]] * (at > start):
                path.write_bytes(data)
                found, message = read(path)
                assert found == items[:index]
                assert str(path) in message and f"offset {start}:" in message


def test_swapped_payloads_do_not_cancel_out(tmp_path):
    framed = np.frombuffer(records.frame(payloads([8] * 64)), np.uint8).reshape(64, 24)
    framed[[5, 9], 12:20] = framed[[9, 5], 12:20]
    (tmp_path / "f").write_bytes(framed.tobytes())
    found, message = read(tmp_path / "f")
    assert len(found) == 5 and "checksum" in message


def test_records_precede_a_bad_gzip_trailer(tmp_path):
    path = write(tmp_path / "f", MIXED, "GZIP")
    path.write_bytes(path.read_bytes()[:-8] + bytes(8))
    found, message = read(path, "GZIP")
    assert found == MIXED and "corrupted GZIP" in message


@pytest.mark.parametrize(("actual", "given"), list(itertools.permutations(compression.KINDS, 2)))
def test_wrong_compression_names_the_right_one(tmp_path, actual, given):
    found, message = read(write(tmp_path / "f", MIXED, actual), given)
    assert found == [] and f"pass {actual!r}" in message


def test_length_is_not_trusted(tmp_path):
    def claim(length):
        field = struct.pack("<Q", length)
        (tmp_path / "f").write_bytes(field + struct.pack("<I", checksums.masked_crc(field)) + b"short")
        return read(tmp_path / "f")

    tracemalloc.start()
    _, message = claim(2**31 - 1)
    _, peak = tracemalloc.get_traced_memory()
    tracemalloc.stop()
    assert "truncated" in message and peak < 1 << 23
    with pytest.raises(tf.errors.ResourceExhaustedError, match="limit"):
        claim(2**64 - 1)


@pytest.mark.parametrize("kind", compression.KINDS)
def test_mutations_never_fake_a_record(tmp_path, kind):
    path = write(tmp_path / "f", MIXED, kind)
    for data in mutations(path.read_bytes(), 300):
        path.write_bytes(data)
        found, message = read(path, kind)
        assert found == MIXED[: len(found)]
        assert message or found == MIXED or data in (b"", records.frame(found))


@pytest.mark.parametrize("kind", ["", "GZIP", "ZLIB"])
def test_round_trips_with_tensorflow(oracle, tmp_path, kind):
    def write_publicly(tf, path, items):
        with tf.io.TFRecordWriter(path, kind) as writer:
            for item in items:
                writer.write(item)

    def read_publicly(tf, path):
        return list(tf.data.TFRecordDataset(path, kind).as_numpy_iterator())

    path, items = str(tmp_path / "f"), list(itertools.chain(*LAYOUTS))
    write_publicly(tf, path, items)
    assert oracle.run(read_publicly, path) == items
    oracle.run(write_publicly, path, items)
    assert read(path, kind) == (items, None)


def test_snappy_round_trips_with_tensorflow(oracle, tmp_path):
    def save(tf, path, rows):
        tf.data.Dataset.from_tensor_slices(rows).save(path, "SNAPPY")

    def load(tf, path):
        return list(tf.data.Dataset.load(path, compression="SNAPPY").as_numpy_iterator())

    rows = np.arange(200_000).reshape(2, -1)
    oracle.run(save, str(tmp_path), rows)
    (shard,) = tmp_path.glob("*/*.shard/*.snapshot")
    found, message = read(shard, "SNAPPY")
    assert message is None and found == [tensors.serialize(row) for row in rows]
    write(shard, found[::-1], "SNAPPY")
    np.testing.assert_array_equal(oracle.run(load, str(tmp_path)), rows[::-1])
