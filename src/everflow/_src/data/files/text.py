"""Text files as UTF-8 with no byte order mark, and the dataset of their lines."""

from __future__ import annotations

import codecs
from collections.abc import Iterator
from typing import Any

import numpy as np

from everflow._src.core import errors
from everflow._src.core.exports import export
from everflow._src.data.files.source import (
    FileSource,
    Pieces,
    StringFileDataset,
    common_parameters,
    string_block,
)
from everflow._src.data.stage import invalid
from everflow._src.storage import compression
from everflow._src.storage.filesystem import Closing

MAX_LINE_BYTES = 1 << 28
"""The longest line of text or row of CSV."""

# The marks of UTF-32 come first, because one starts with a mark of UTF-16.
_ENCODINGS = {
    codecs.BOM_UTF32_LE: "utf-32",
    codecs.BOM_UTF32_BE: "utf-32",
    codecs.BOM_UTF16_LE: "utf-16",
    codecs.BOM_UTF16_BE: "utf-16",
}
_HEAD_BYTES = 1 << 16


class TextFile(Closing):
    """A window that moves over a text file: `more` extends `unread`, and `consume` drops its start.

    `position` is that of `unread` in the text. Only a file with the mark of UTF-16 or UTF-32 is decoded.
    """

    def __init__(self, path: str, kind: Any, position: int, read_size: int) -> None:
        self.path = path
        self.position = position
        self.unread = b""
        self.at_end = False
        self._read_size = read_size
        self._damage: errors.OpError | None = None
        self._pieces = self._read(kind, position)

    def _read(self, kind: Any, position: int) -> Any:
        with compression.open_read(self.path, kind) as stream:
            head = b""
            while len(head) < len(codecs.BOM_UTF32) and (piece := stream.read_some(len(codecs.BOM_UTF32))):
                head += piece
        if not kind and head.startswith(b"\x1f\x8b\x08"):
            raise invalid(f"{self.path} is not text.{compression.advice('', 'GZIP')}")
        encoding = next((name for mark, name in _ENCODINGS.items() if head.startswith(mark)), None)
        mark = len(codecs.BOM_UTF8) if head.startswith(codecs.BOM_UTF8) else 0
        with compression.open_read(self.path, kind, 0 if encoding else mark + position) as stream:
            pieces = iter(lambda: stream.read_some(self._read_size), b"")
            yield from self._decoded(pieces, encoding, position) if encoding else pieces

    def _decoded(self, pieces: Iterator[bytes], encoding: str, skipped: int) -> Iterator[bytes]:
        try:
            for text in codecs.iterdecode(pieces, encoding):
                piece = text.encode()
                yield piece[skipped:]
                skipped = max(skipped - len(piece), 0)
        except UnicodeError as error:
            raise invalid(f"{self.path} starts as {encoding.upper()} text, but is not: {error}.") from None

    def more(self, line: int, at_least: int = 1) -> bool:
        """Reads on; false if the end was already reached. `line` is the one that `unread` starts with."""
        if self._damage is not None:
            raise errors.fail(type(self._damage), f"{self._damage.message} Reading stopped at line {line}.")
        if self.at_end:
            return False
        if len(self.unread) > MAX_LINE_BYTES:
            message = (
                f"{self.path}: line {line} is longer than the limit of {MAX_LINE_BYTES} bytes. "
                "Is it a text file, and are its quotes closed?"
            )
            raise errors.fail(errors.ResourceExhaustedError, message)
        # Doubling keeps the work on a long line in proportion to it.
        missing = max(at_least, min(len(self.unread), MAX_LINE_BYTES + 1 - len(self.unread)))
        parts = [self.unread]
        try:
            while missing > 0:
                parts.append(next(self._pieces))
                missing -= len(parts[-1])
        except StopIteration:
            self.at_end = True
        except errors.DataLossError as error:
            self._damage = error
        self.unread = b"".join(parts)
        return True

    def consume(self, size: int) -> None:
        self.unread = self.unread[size:]
        self.position += size

    def close(self) -> None:
        self._pieces.close()


class TextLines(FileSource):
    def read_file(self, path: str, position: Any) -> Pieces:
        offset, line, line_end = position or (0, 1, None)
        with TextFile(path, self.compression, offset, self.read_size) as file:
            while file.more(line, 1 if line_end else _HEAD_BYTES):
                text = file.unread
                line_end = line_end or _line_end(text, file.at_end)
                if line_end is None:
                    continue
                size = len(text) if file.at_end else text.rfind(line_end) + 1
                file.consume(size)
                text = text[:size]
                # TensorFlow drops every carriage return, not only those before a line feed.
                lines = (text.replace(b"\r", b"") if line_end == b"\n" else text).split(line_end)
                if not lines[-1]:
                    lines.pop()
                line += len(lines)
                yield string_block(np.fromiter(lines, object, len(lines))), (file.position, line, line_end)


def _line_end(head: bytes, at_end: bool) -> bytes | None:
    """What ends the lines: a carriage return, if no line feed comes before it or within 64 KiB after."""
    first = head.find(b"\r")
    if b"\n" in (head if first < 0 else head[: first + _HEAD_BYTES]):
        return b"\n"
    return b"\r" if at_end or 0 <= first <= len(head) - _HEAD_BYTES else None


@export("data.TextLineDataset")
class TextLineDataset(StringFileDataset):
    """The lines of text files, without their line ends."""

    def __init__(
        self,
        filenames: Any,
        compression_type: Any = None,
        buffer_size: Any = None,
        num_parallel_reads: Any = None,
        name: str | None = None,
    ) -> None:
        super().__init__(
            TextLines, filenames, num_parallel_reads, name, **common_parameters(compression_type, buffer_size)
        )


TextLineDataset.__name__ += "V2"  # the name that TensorFlow's reprs show
