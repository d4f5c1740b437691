"""Reading one version of a remote file through the block cache."""

import os
import tempfile
import weakref
from typing import IO

from everflow._src.storage import block_cache, limits
from everflow._src.storage.filesystem import Reader
from everflow._src.storage.os_errors import os_errors

SMALL_FILE_BYTES = 1 << 20


class BytesReader(Reader):
    def __init__(self, data: bytes) -> None:
        self._data = data

    def size(self) -> int:
        return len(self._data)

    def read_at(self, offset: int, size: int) -> bytes:
        return self._data[offset : offset + size]

    def close(self) -> None:
        pass


class _CopyReader(Reader):
    """Reads a copy in a temporary file that has no name."""

    def __init__(self, original: Reader) -> None:
        self._size = original.size()
        with os_errors(f"A temporary copy in {tempfile.gettempdir()}"):
            self._file: IO[bytes] = tempfile.TemporaryFile()  # noqa: SIM115
            self._close = weakref.finalize(self, self._file.close)
            for offset in range(0, self._size, limits.CHUNK_BYTES):
                self._file.write(original.read_at(offset, limits.CHUNK_BYTES))
            self._file.flush()

    def size(self) -> int:
        return self._size

    def read_at(self, offset: int, size: int) -> bytes:
        stop, step = min(offset + size, self._size), 1 << 30  # One call reads less than 2 GiB.
        starts = range(offset, stop, step)
        return b"".join(os.pread(self._file.fileno(), min(step, stop - start), start) for start in starts)

    def close(self) -> None:
        self._close()


class _BlockReader(Reader):
    def __init__(self, source: block_cache.Source) -> None:
        self._source = source
        self._last_stop = -1
        block_cache.open_readers.add(self)

    def size(self) -> int:
        return self._source.size

    def read_at(self, offset: int, size: int) -> bytes:
        stop = min(offset + size, self._source.size)
        if stop <= offset:
            return b""
        is_sequential, self._last_stop = offset == self._last_stop, stop
        return block_cache.current().read(self._source, offset, stop, is_sequential)

    def _extended_view(self, kept: int, more: int) -> memoryview | None:
        start, stop = self.position - kept, min(self.position + more, self._source.size)
        if stop <= self.position:
            return None
        view = block_cache.current().view(self._source, start, stop, self.position == self._last_stop)
        if view is not None:
            self.position = self._last_stop = stop
        return view

    def pinned(self) -> Reader:
        with self:
            return _CopyReader(self)

    def close(self) -> None:
        block_cache.open_readers.discard(self)


def open_source(source: block_cache.Source) -> Reader:
    """A small file is read at once, so that no later change can get in its way."""
    block_cache.current().forget(source.file, keep_version=source.version)
    reader = _BlockReader(source)
    if source.size > SMALL_FILE_BYTES:
        return reader
    with reader:
        return BytesReader(reader.read_at(0, source.size))
