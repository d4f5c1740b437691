import random

import pytest

import everflow as tf
from everflow._src.storage import checksums, files, table
from support.mutations import mutations


def write(path, entries):
    with files.open_write(path) as file:
        table.write_table(file, entries)
    return path


def read(path):
    with files.open_read(path) as file:
        return list(table.read_table(file, str(path)))


def entries(count, value_size):
    rng = random.Random(0)
    keys = {bytes(rng.choices(b"\0a\xff", k=rng.randrange(12))) for _ in range(count)}
    return [(key, rng.randbytes(rng.randrange(value_size))) for key in sorted(keys)]


@pytest.mark.parametrize("count", [0, 1, 40, 3000])
def test_round_trip(tmp_path, count):
    pairs = entries(count, 1500)
    assert read(write(tmp_path / "t", pairs)) == pairs


def test_keys_must_increase(tmp_path):
    with pytest.raises(ValueError, match="must increase"):
        write(tmp_path / "t", [(b"a", b""), (b"a", b"")])


def test_keys_cannot_expand_without_bound(tmp_path, monkeypatch):
    monkeypatch.setattr(table, "_RESTART_INTERVAL", 10**6)
    with pytest.raises(tf.errors.DataLossError, match="limit"):
        read(write(tmp_path / "t", [(b"k" * length, b"") for length in range(2000)]))


@pytest.mark.parametrize("checksummed", [True, False])
def test_mutations(tmp_path, monkeypatch, checksummed):
    if not checksummed:  # Lets the damage through to the parser.
        monkeypatch.setattr(checksums, "masked_crc", lambda data: 0)
    pairs = entries(30, 5)
    path = write(tmp_path / "t", pairs)
    refused = 0
    for data in mutations(path.read_bytes(), 500):
        path.write_bytes(data)
        try:
            assert read(path) == pairs or not checksummed
        except tf.errors.DataLossError as error:
            assert str(path) in error.message
            refused += 1
    assert refused > 300
