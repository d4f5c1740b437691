"""The ops that read records from the files whose names they take from a queue."""

from __future__ import annotations

import functools
import itertools
import threading
from collections.abc import Callable, Iterator
from typing import Any

import numpy as np

from everflow._src.core import errors
from everflow._src.core.handles import Opaque
from everflow._src.core.op import Op
from everflow._src.ops.families import scalar_shape
from everflow._src.ops.queues.queue_ops import RULES, maker
from everflow._src.ops.queues.values import Fifo
from everflow._src.storage import compression, files, limits

Records = Iterator[tuple[bytes, bytes]]
"""The key and the value of each record of one file."""


class _Reader(Opaque):
    def __init__(self, open_file: Callable[..., Records], **attrs: Any) -> None:
        self._open = functools.partial(open_file, **attrs)
        self._lock = threading.Lock()
        self.reset()

    def reset(self) -> None:
        self._records: Records | None = None
        self.produced = self.completed = 0

    def read(self, queue: Fifo, count: int) -> list[tuple[bytes, bytes]]:
        """Up to `count` records, all of one file."""
        with self._lock:
            found: list[tuple[bytes, bytes]] = []
            while count > 0 and not found:
                self._records = self._records or self._open(queue.dequeue(1)[0][0].item())
                try:
                    found = list(itertools.islice(self._records, count))
                finally:
                    if len(found) < count:
                        self._records, self.completed = None, self.completed + 1
            self.produced += len(found)
            return found


def _lines(path: bytes, skip_header_lines: int) -> Records:
    def lines() -> Iterator[bytes]:
        with files.open_read(path) as file:
            rest = b""
            while chunk := file.read_some(limits.CHUNK_BYTES):
                *whole, rest = (rest + chunk).split(b"\n")
                yield from whole
            if rest:
                yield rest

    for number, line in itertools.islice(enumerate(lines(), 1), skip_header_lines, None):
        yield b"%s:%d" % (path, number), line.replace(b"\r", b"")


def _tf_records(path: bytes, compression_type: str) -> Records:
    from everflow._src.storage.records import RecordReader

    with RecordReader(path, compression_type) as reader:
        position = 0
        for block in reader:
            for index, record in enumerate(block.tolist()):
                yield b"%s:%d" % (path, position), record
                position = block.position_after(index)


def _fixed_records(
    path: bytes, record_bytes: int, header_bytes: int, footer_bytes: int, hop_bytes: int, encoding: str
) -> Records:
    if record_bytes < 1 or min(header_bytes, footer_bytes, hop_bytes) < 0:
        raise errors.fail(errors.InvalidArgumentError, "record_bytes must be positive, and no size negative.")
    with compression.open_read(path, encoding) as file:
        window, hop = (
            file.read(header_bytes + record_bytes + footer_bytes)[header_bytes:],
            hop_bytes or record_bytes,
        )
        for number in itertools.count():
            if len(window) < record_bytes + footer_bytes:
                return
            yield b"%s:%d" % (path, number), window[:record_bytes]
            window = (window + file.read(hop))[hop:]


def _reader(kind: str, open_file: Callable[..., Records], **defaults: Any) -> Op:
    return maker(f"{kind}ReaderV2", functools.partial(_Reader, open_file), defaults, "reader_handle")


IdentityReaderV2 = _reader("Identity", lambda path: iter([(path, path)]))
WholeFileReaderV2 = _reader("WholeFile", lambda path: iter([(path, files.read_bytes(path))]))
TextLineReaderV2 = _reader("TextLine", _lines, skip_header_lines=0)
TFRecordReaderV2 = _reader("TFRecord", _tf_records, compression_type="")
FixedLengthRecordReaderV2 = _reader(
    "FixedLengthRecord", _fixed_records, header_bytes=0, footer_bytes=0, hop_bytes=0, encoding=""
)

ReaderReadV2 = Op(
    "ReaderReadV2",
    "reader_handle: resource, queue_handle: resource -> key: string, value: string",
    numpy=lambda reader, queue: [np.array(part, object) for part in reader.read(queue, 1)[0]],
    shape=lambda *handles: [[], []],
    **RULES,
)
ReaderReadUpToV2 = Op(
    "ReaderReadUpToV2",
    "reader_handle: resource, queue_handle: resource, num_records: int64 -> keys: string, values: string",
    numpy=lambda reader, queue, count: list(
        np.array(reader.read(queue, int(count)), object).reshape(-1, 2).T
    ),
    shape=lambda *inputs: [[None], [None]],
    **RULES,
)
ReaderNumRecordsProducedV2 = Op(
    "ReaderNumRecordsProducedV2",
    "reader_handle: resource -> records_produced: int64",
    numpy=lambda reader: np.int64(reader.produced),
    shape=scalar_shape,
    **RULES,
)
ReaderNumWorkUnitsCompletedV2 = Op(
    "ReaderNumWorkUnitsCompletedV2",
    "reader_handle: resource -> units_completed: int64",
    numpy=lambda reader: np.int64(reader.completed),
    shape=scalar_shape,
    **RULES,
)
ReaderResetV2 = Op(
    "ReaderResetV2", "reader_handle: resource ->", numpy=lambda reader: reader.reset(), **RULES
)
