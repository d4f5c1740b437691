"""Sorted tables of byte keys and values, in the layout of LevelDB that tensor bundles use as their index."""

import struct
from collections.abc import Iterable, Iterator

from everflow._src.core import errors
from everflow._src.protos import varints
from everflow._src.storage import checksums, compression, limits
from everflow._src.storage.filesystem import Reader, Writer

_MAGIC = bytes.fromhex("57fb808b247547db")
_FOOTER_BYTES = 48
_TRAILER_BYTES = 5
_BLOCK_BYTES = 1 << 18
_RESTART_INTERVAL = 16
_PLAIN, _SNAPPY = 0, 1


def _shared_length(first: bytes, second: bytes) -> int:
    length = min(len(first), len(second))
    difference = int.from_bytes(first[:length]) ^ int.from_bytes(second[:length])
    return length - (difference.bit_length() + 7) // 8


class _BlockBuilder:
    """Each key is stored as what it adds to the one before, except at a restart."""

    def __init__(self, restart_interval: int) -> None:
        self.data = bytearray()
        self.last_key = b""
        self._restart_interval = restart_interval
        self._restarts: list[int] = []
        self._count = 0

    def add(self, key: bytes, value: bytes) -> None:
        if self._count % self._restart_interval:
            shared = _shared_length(self.last_key, key)
        else:
            shared = 0
            self._restarts.append(len(self.data))
        self.data += varints.encode_all((shared, len(key) - shared, len(value))) + key[shared:] + value
        self.last_key = key
        self._count += 1

    def finish(self) -> bytes:
        restarts = self._restarts or [0]
        return bytes(self.data) + struct.pack(f"<{len(restarts) + 1}I", *restarts, len(restarts))


def write_table(file: Writer, entries: Iterable[tuple[bytes, bytes]]) -> None:
    """Writes `(key, value)` pairs, whose keys must increase, to an empty file."""
    offset = 0

    def write_block(builder: _BlockBuilder) -> bytes:
        nonlocal offset
        contents = builder.finish()
        handle = varints.encode_all((offset, len(contents)))
        typed = contents + bytes([_PLAIN])
        file.write(typed + struct.pack("<I", checksums.masked_crc(typed)))
        offset += len(contents) + _TRAILER_BYTES
        return handle

    index = _BlockBuilder(1)
    block = _BlockBuilder(_RESTART_INTERVAL)
    previous = None
    for key, value in entries:
        if previous is not None and key <= previous:
            raise ValueError(f"The keys of a table must increase, but {key!r} follows {previous!r}")
        previous = key
        block.add(key, value)
        if len(block.data) >= _BLOCK_BYTES:
            index.add(key, write_block(block))
            block = _BlockBuilder(_RESTART_INTERVAL)
    if block.data:
        index.add(block.last_key, write_block(block))
    handles = write_block(_BlockBuilder(1)) + write_block(index)
    file.write(handles.ljust(_FOOTER_BYTES - len(_MAGIC), b"\0") + _MAGIC)


def _read_block(file: Reader, path: str, offset: int, size: int) -> bytes:
    if offset + size + _TRAILER_BYTES > file.size():
        raise ValueError(f"the block at offset {offset} runs past the end of the file")
    stored = file.read_at(offset, size + _TRAILER_BYTES)
    if checksums.masked_crc(stored[:-4]) != int.from_bytes(stored[-4:], "little"):
        raise ValueError(f"the block at offset {offset} fails its checksum")
    if stored[size] == _SNAPPY:
        return compression.expand_snappy(stored[:size], f"{path} at offset {offset}")
    if stored[size] != _PLAIN:
        raise ValueError(f"the block at offset {offset} has the unknown compression {stored[size]}")
    return stored[:size]


def _block_entries(block: bytes) -> Iterator[tuple[bytes, bytes]]:
    end = len(block) - 4 * (int.from_bytes(block[-4:], "little") + 1)
    if end < 0:
        raise ValueError("a block is shorter than its list of restarts")
    key = b""
    position = 0
    key_allowance = len(block) * limits.MAX_KEY_EXPANSION
    while position < end:
        (shared, added, value_size), position = varints.decode_all(block, 3, position)
        value_start = position + added
        if shared > len(key) or value_start + value_size > end:
            raise ValueError("an entry runs past the end of its block")
        key = key[:shared] + block[position:value_start]
        key_allowance -= len(key)
        if key_allowance < 0:
            raise ValueError(f"keys expand past the limit of {limits.MAX_KEY_EXPANSION} times their block")
        position = value_start + value_size
        yield key, block[value_start:position]


def _entries(file: Reader, path: str) -> Iterator[tuple[bytes, bytes]]:
    footer = file.read_at(max(file.size() - _FOOTER_BYTES, 0), _FOOTER_BYTES)
    if len(footer) < _FOOTER_BYTES or not footer.endswith(_MAGIC):
        raise ValueError("it does not end as a table does, so it is cut short or another kind of file")
    (meta_offset, meta_size, index_offset, index_size), _ = varints.decode_all(footer, 4)
    _read_block(file, path, meta_offset, meta_size)  # Unused, but it has a checksum.
    next_offset = 0
    previous = None
    for _, handle in _block_entries(_read_block(file, path, index_offset, index_size)):
        (offset, size), _ = varints.decode_all(handle, 2)
        if offset < next_offset:
            raise ValueError(f"the block at offset {offset} overlaps the one before")
        next_offset = offset + size + _TRAILER_BYTES
        for key, value in _block_entries(_read_block(file, path, offset, size)):
            if previous is not None and key <= previous:
                raise ValueError(f"the keys of the block at offset {offset} are out of order")
            previous = key
            yield key, value


def read_table(file: Reader, path: str) -> Iterator[tuple[bytes, bytes]]:
    """The `(key, value)` pairs of a table in order. Damage raises a DataLossError that names `path`."""
    try:
        yield from _entries(file, path)
    except ValueError as error:
        raise errors.fail(errors.DataLossError, f"{path} is not a valid table: {error}.") from None
