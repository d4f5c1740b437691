"""TFRecord framing, a block of records at a time.

A record is `u64 length | u32 masked CRC of the length | payload | u32 masked CRC of the payload`.
Unlike in TensorFlow, a file that ends inside a header is damaged, not complete.
"""

import itertools
import struct
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, Self, TypeAlias

import numpy as np

from everflow._src.core import errors
from everflow._src.storage import checksums, files, limits
from everflow._src.storage import compression as compressions
from everflow._src.storage.filesystem import Closing, PathLike, as_path

Data: TypeAlias = bytes | memoryview

HEADER_BYTES = 12
FOOTER_BYTES = 4
OVERHEAD_BYTES = HEADER_BYTES + FOOTER_BYTES

_HEADER = struct.Struct("<QI")
_LENGTH = struct.Struct("<Q")
_CRC = struct.Struct("<I")

# Any payload followed by its own unmasked CRC has this CRC, and after it the twelve bytes of
# _RESTART bring the CRC back to that of no bytes at all.
_RESIDUE = 0x48674BC7
_RESTART = np.void(bytes.fromhex("38b498b70000000054641f64"))
# With fewer records than this, or longer ones, a call for each beats the work on whole arrays.
_MIN_BATCH = 32
_MAX_BATCHED_LENGTH = 4096


def _at_every_byte(buffer: bytes | bytearray | np.ndarray, dtype: np.dtype | str) -> np.ndarray:
    """A view whose item `i` is the value that starts at byte `i`."""
    dtype = np.dtype(dtype)
    return np.ndarray(len(buffer) - dtype.itemsize + 1, dtype, buffer, strides=(1,))


def _length_crcs(lengths: np.ndarray) -> np.ndarray:
    return checksums.masked_row_crcs(lengths.astype("<u8").view(np.uint8).reshape(-1, _LENGTH.size))


def _check_length(length: int, what: str) -> None:
    if length > limits.MAX_RECORD_BYTES:
        message = f"{what} has {length} bytes, over the limit of {limits.MAX_RECORD_BYTES} for a record."
        raise errors.fail(errors.ResourceExhaustedError, message)


def _header(length: int) -> bytes:
    _check_length(length, "The record to write")
    return _HEADER.pack(length, checksums.masked_crc(_LENGTH.pack(length)))


def frame(payloads: Sequence[bytes]) -> bytes | bytearray:
    """The bytes of a TFRecord file that holds `payloads`."""
    if len(payloads) < _MIN_BATCH:
        parts: list[bytes] = []
        for payload in payloads:
            parts += _header(len(payload)), payload, _CRC.pack(checksums.masked_crc(payload))
        return b"".join(parts)
    lengths = np.fromiter(map(len, payloads), np.int64, len(payloads))
    _check_length(int(lengths.max()), "The record to write")
    spaced = [bytes(HEADER_BYTES) + payloads[0], *payloads[1:-1], payloads[-1] + bytes(FOOTER_BYTES)]
    framed = bytearray(OVERHEAD_BYTES).join(spaced)
    ends = np.cumsum(lengths + OVERHEAD_BYTES)
    starts = ends - lengths - OVERHEAD_BYTES
    _at_every_byte(framed, "<u8")[starts] = lengths
    words = _at_every_byte(framed, "<u4")
    words[starts + _LENGTH.size] = _length_crcs(lengths)
    words[ends - FOOTER_BYTES] = checksums.masked_crcs(payloads)
    return framed


def frame_rows(rows: np.ndarray) -> memoryview:
    """Like `frame`, for payloads of one length given as the rows of a uint8 matrix."""
    count, length = rows.shape
    framed = np.empty((count, length + OVERHEAD_BYTES), np.uint8)
    framed[:, :HEADER_BYTES] = np.frombuffer(_header(length), np.uint8)
    payloads = framed[:, HEADER_BYTES:-FOOTER_BYTES]
    payloads[...] = rows
    framed[:, -FOOTER_BYTES:].view("<u4")[:, 0] = checksums.masked_row_crcs(payloads)
    return framed.reshape(-1).data


@dataclass(frozen=True)
class RecordBlock:
    """Consecutive checked records: payload `i` is `data[starts[i] : starts[i] + lengths[i]]`.

    `offset` is the position of `data[0]` in the expanded file.
    """

    data: Data
    starts: np.ndarray
    lengths: np.ndarray
    offset: int

    def __len__(self) -> int:
        return len(self.starts)

    def __getitem__(self, records: slice) -> "RecordBlock":
        """Some consecutive records, without a copy."""
        if records.step not in (None, 1):
            raise ValueError(f"A block holds consecutive records, so it has no slice of step {records.step}")
        return RecordBlock(self.data, self.starts[records], self.lengths[records], self.offset)

    def position_after(self, index: int) -> int:
        """Where a reader starts in order to go on after record `index`."""
        return self.offset + int(self.starts[index] + self.lengths[index]) + FOOTER_BYTES

    def rows(self) -> np.ndarray | None:
        """The payloads as a read-only uint8 matrix that shares `data`, if they have one length."""
        if not len(self) or (self.lengths != self.lengths[0]).any():
            return None
        length = int(self.lengths[0])
        strides = (length + OVERHEAD_BYTES, 1)
        return np.ndarray((len(self), length), np.uint8, self.data, int(self.starts[0]), strides)

    def tolist(self) -> list[bytes]:
        rows = self.rows()
        if rows is not None:
            return checksums.row_bytes(rows)
        data = self.data
        ends = (self.starts + self.lengths).tolist()
        payloads: list[Any] = [data[start:end] for start, end in zip(self.starts.tolist(), ends, strict=True)]
        return payloads if type(data) is bytes else list(map(bytes, payloads))

    def strings(self) -> np.ndarray:
        """The payloads as an object array of bytes."""
        return np.fromiter(self.tolist(), object, len(self))


def _find_boundaries(data: Data) -> np.ndarray:
    """0, then where each whole record in `data` ends, going by length fields that are not yet checked."""
    read_length = _LENGTH.unpack_from
    size = len(data)
    (length,) = read_length(data)
    stride = length + OVERHEAD_BYTES
    differs = np.ndarray(size // stride, "<u8", data, strides=(stride,)) != length
    run = int(differs.argmax()) if differs.any() else len(differs)
    end = run * stride
    last_start = size - OVERHEAD_BYTES
    ends = []
    while end <= last_start:
        end += read_length(data, end)[0] + OVERHEAD_BYTES
        ends.append(end)
    if end > size:
        ends.pop()
    return np.concatenate([np.arange(run + 1) * stride, np.array(ends, np.int64)])


def all_intact(data: Data, boundaries: np.ndarray) -> bool:
    """Checks every payload with one pass of the CRC over the whole block.

    In a copy, each stored CRC is unmasked and each header replaced by `_RESTART`. Then the CRC
    after every intact record is `_RESIDUE`, and any difference from that lasts to the end.
    """
    starts, footers = boundaries[:-1], boundaries[1:] - FOOTER_BYTES
    copy = np.frombuffer(data, np.uint8, boundaries[-1]).copy()
    words = _at_every_byte(copy, "<u4")
    if (words[starts + _LENGTH.size] != _length_crcs(footers - starts - HEADER_BYTES)).any():
        return False
    words[footers] = checksums.unmask_all(words[footers])
    _at_every_byte(copy, _RESTART.dtype)[starts] = _RESTART
    return bool(checksums.crc32c(copy[HEADER_BYTES:]) == _RESIDUE)


def _has_intact_header(data: Data, start: int = 0) -> bool:
    if len(data) - start < HEADER_BYTES:
        return False
    return bool(
        _HEADER.unpack_from(data, start)[1] == checksums.masked_crc(bytes(data[start : start + _LENGTH.size]))
    )


def _count_intact(data: Data, boundaries: np.ndarray) -> int:
    """How many records precede the first damaged one."""
    count = len(boundaries) - 1
    if count >= _MIN_BATCH and boundaries[-1] <= count * _MAX_BATCHED_LENGTH and all_intact(data, boundaries):
        return count
    array = np.frombuffer(data, np.uint8)
    for index, (start, end) in enumerate(itertools.pairwise(boundaries.tolist())):
        footer = end - FOOTER_BYTES
        crc = checksums.masked_crc(array[start + HEADER_BYTES : footer])
        if not _has_intact_header(data, start) or _CRC.unpack_from(data, footer)[0] != crc:
            return index
    return count


def detect_compression(path: PathLike) -> str:
    """The compression of a TFRecord file, going by its first bytes."""
    with files.open_read(path) as file:
        head = file.read(compressions.SNIFF_BYTES)
    return "" if _has_intact_header(head) else compressions.sniff(head)


class RecordReader(Closing):
    """Iterates over the `RecordBlock`s of a file, each of about `block_bytes` or one longer record.

    The records before a damaged one are delivered, then DataLossError is raised. `position` is
    where the next block starts in the expanded file; a new reader can start from it.
    """

    def __init__(
        self,
        path: PathLike,
        compression: str | bytes | None = None,
        position: int = 0,
        block_bytes: int = limits.CHUNK_BYTES,
    ) -> None:
        self.path = as_path(path)
        self.position = position
        self._compression = compressions.normalize(compression)
        self._block_bytes = block_bytes
        self._stream = compressions.open_read(self.path, self._compression, position)
        self._unread: Data = b""
        self._stream_error: errors.DataLossError | None = None

    def __iter__(self) -> Self:
        return self

    def __next__(self) -> RecordBlock:
        self._fill(max(self._block_bytes, HEADER_BYTES))
        if not self._unread and self._stream_error is None:
            raise StopIteration
        self._require(HEADER_BYTES)
        if not _has_intact_header(self._unread):
            raise self._damage("corrupted record", "its length fails its checksum")
        (length,) = _LENGTH.unpack_from(self._unread)
        _check_length(length, f"{self.path}: the record at offset {self.position}")
        self._require(length + OVERHEAD_BYTES)

        data = self._unread
        boundaries = _find_boundaries(data)
        boundaries = boundaries[: _count_intact(data, boundaries) + 1]
        if len(boundaries) == 1:
            raise self._damage("corrupted record", "its payload fails its checksum")
        lengths = np.diff(boundaries) - OVERHEAD_BYTES
        block = RecordBlock(data, boundaries[:-1] + HEADER_BYTES, lengths, self.position)
        self._unread = data[boundaries[-1] :]
        self.position += int(boundaries[-1])
        return block

    def _fill(self, size: int) -> None:
        """Reads until `size` bytes are at hand. An error waits until the bytes after it are needed."""
        missing = size - len(self._unread)
        if missing <= 0:
            return
        if view := self._stream._extended_view(len(self._unread), missing):
            self._unread = view
            return
        parts = [self._unread] if self._unread else []
        try:
            while missing > 0 and self._stream_error is None and (part := self._stream.read_some(missing)):
                parts.append(part)
                missing -= len(part)
        except errors.DataLossError as error:
            self._stream_error = error
        finally:
            self._unread = b"".join(parts)

    def _require(self, size: int) -> None:
        self._fill(size)
        if len(self._unread) >= size:
            return
        if self._stream_error is not None:
            message = f"{self._stream_error.message} Reading stopped at the record at offset {self.position}."
            raise errors.fail(errors.DataLossError, message)
        raise self._damage("truncated record", f"the file ends {len(self._unread)} bytes into it")

    def _damage(self, what: str, why: str) -> errors.DataLossError:
        message = f"{self.path}: {what} at offset {self.position}: {why}."
        if self.position == 0 and not _has_intact_header(self._unread):
            advice = compressions.advice(self._compression, detect_compression(self.path))
            message += advice or " Is it a TFRecord file?"
        return errors.fail(errors.DataLossError, message)

    def close(self) -> None:
        self._stream.close()
