"""`tf.io.gfile.GFile`."""

import io
import os
from typing import Any, Self

from everflow._src.core import errors
from everflow._src.core.exports import export
from everflow._src.storage import files, limits
from everflow._src.storage.filesystem import PathLike, Reader, Writer, as_path

_MODES = ("r", "w", "a", "r+", "w+", "a+")
_BUFFER_BYTES = 1 << 16


class _RawReader(io.RawIOBase):
    """Lets the standard library buffer a `Reader`."""

    def __init__(self, reader: Reader) -> None:
        self._reader = reader

    def readable(self) -> bool:
        return True

    def seekable(self) -> bool:
        return True

    def readinto(self, buffer: Any) -> int:
        data = self._reader.read_some(len(buffer))
        buffer[: len(data)] = data
        return len(data)

    def readall(self) -> bytes:
        return self._reader.read()

    def seek(self, offset: int, whence: int = os.SEEK_SET) -> int:
        self._reader.position = offset + (self._reader.position if whence == os.SEEK_CUR else 0)
        return self._reader.position

    def close(self) -> None:
        self._reader.close()
        super().close()


@export("io.gfile.GFile")
class GFile:
    """A file on any filesystem, opened at its first read or write.

    Text is UTF-8; sizes and positions count bytes. As in TensorFlow, reading by line drops carriage
    returns, and the first write empties the file unless the mode has an `a`.
    """

    def __init__(self, name: PathLike, mode: str = "r") -> None:
        self._name = name
        self._path = as_path(name)
        self._mode = mode
        self._binary = "b" in mode
        access = mode.replace("b", "")
        if access not in _MODES:
            message = (
                f"mode is not 'r' or 'w' or 'a' or 'r+' or 'w+' or 'a+', with or without 'b': got {mode!r}"
            )
            raise errors.fail(errors.InvalidArgumentError, message)
        self._readable = access not in ("w", "a")
        self._writable = access != "r"
        self._reader: io.BufferedReader | None = None
        self._writer: Writer | None = None
        self._write_position = 0
        self._has_written = False
        self._was_closed = False

    @property
    def name(self) -> PathLike:
        return self._name

    @property
    def mode(self) -> str:
        return self._mode

    @property
    def closed(self) -> bool:
        """Whether `close` was called, and no later read or write has opened the file again."""
        return self._was_closed and self._reader is None and self._writer is None

    def _denied(self, action: str) -> errors.OpError:
        message = f"File isn't open for {action}: {self._path} has mode {self._mode!r}"
        return errors.fail(errors.PermissionDeniedError, message)

    def _open_reader(self) -> io.BufferedReader:
        if self._writer is not None:
            self._writer.flush()
        earlier = self._reader
        if earlier is None or self._has_written:  # On an object store, a reader stays with its version.
            if not self._readable:
                raise self._denied("reading")
            self._reader = io.BufferedReader(_RawReader(files.open_read(self._path)), _BUFFER_BYTES)
            self._has_written = False
            if earlier is not None:
                with earlier:
                    self._reader.seek(earlier.tell())
        assert self._reader is not None
        return self._reader

    def _open_writer(self) -> Writer:
        if self._writer is None:
            if not self._writable:
                raise self._denied("writing")
            append = "a" in self._mode
            self._writer = files.open_write(self._path, append)
            self._write_position = self.size() if append else 0
        return self._writer

    def size(self) -> int:
        """The length of the file in bytes."""
        if self._writer is not None:
            self._writer.flush()
        return files.stat(self._path).length

    def read(self, n: int | None = -1) -> Any:
        """Reads `n` bytes, or all that are left. Text goes on to the end of a character."""
        reader = self._open_reader()
        if n is None or n < 0:
            data = reader.read()
        else:
            data = reader.read(n if n <= limits.CHUNK_BYTES else min(n, self.size()))
        if self._binary:
            return data
        while data and b"\x80" <= reader.peek(1)[:1] <= b"\xbf":
            data += reader.read(1)
        return data.decode()

    def readline(self) -> Any:
        """Reads a line with its newline. It is empty at the end of the file."""
        line = self._open_reader().readline().replace(b"\r", b"")
        return line if self._binary else line.decode()

    def readlines(self) -> list[Any]:
        """Reads all the lines that are left."""
        return list(self)

    def write(self, file_content: str | bytes | bytearray) -> None:
        """Writes text or bytes, whatever the mode."""
        data = file_content.encode() if isinstance(file_content, str) else file_content
        if not isinstance(data, bytes | bytearray | memoryview):
            raise TypeError(f"Expected binary or unicode string, got {type(data).__name__}")
        self._open_writer().write(data)
        self._write_position += memoryview(data).nbytes
        self._has_written = True

    def seek(self, offset: int | None = None, whence: int = 0, position: int | None = None) -> None:
        """Moves the reading position. `position` is an older name for `offset`."""
        reader = self._open_reader()
        if offset is None:
            offset, position = position, None
        if offset is None or position is not None:
            raise TypeError("seek() takes one of offset and position")
        if whence not in (os.SEEK_SET, os.SEEK_CUR, os.SEEK_END):
            message = f"Invalid whence argument: {whence}. Valid values are 0, 1, or 2."
            raise errors.fail(errors.InvalidArgumentError, message)
        size = self.size()
        target = offset + (0, reader.tell(), size)[whence]
        if target < 0:
            raise errors.fail(errors.InvalidArgumentError, f"Seeking to a negative position: {target}")
        if target > size:
            message = f"Cannot seek to {target}: reached end of file {self._path} at {size}"
            raise errors.fail(errors.OutOfRangeError, message)
        reader.seek(target)

    def seekable(self) -> bool:
        return True

    def tell(self) -> int:
        """The reading position, or the writing position of a file that is only written."""
        if self._readable:
            return self._open_reader().tell()
        self._open_writer()
        return self._write_position

    def flush(self) -> None:
        """Hands what has been written to the filesystem."""
        if self._writer is not None:
            self._writer.flush()

    def close(self) -> None:
        reader, writer = self._reader, self._writer
        self._reader = self._writer = None
        self._was_closed = True
        if reader is not None:
            reader.close()
        if writer is not None:
            writer.close()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        self.close()

    def __iter__(self) -> Self:
        return self

    def __next__(self) -> Any:
        if line := self.readline():
            return line
        raise StopIteration

    next = __next__
