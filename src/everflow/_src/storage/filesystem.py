"""The interface through which all I/O goes, and the registry of its implementations by scheme."""

import abc
import os
import re
from contextlib import suppress
from dataclasses import dataclass
from typing import Self

from everflow._src.core import errors
from everflow._src.storage import limits

PathLike = str | bytes | os.PathLike[str] | os.PathLike[bytes]

_SCHEME = re.compile(r"([A-Za-z][A-Za-z0-9.+-]*)://")


@dataclass(frozen=True, slots=True)
class FileStatistics:
    """What is known of a path. `etag` is opaque, and differs between two versions of a file."""

    length: int
    mtime_nsec: int
    is_directory: bool
    etag: str


class Closing(abc.ABC):
    """Something that a `with` block closes. Closing twice is harmless."""

    @abc.abstractmethod
    def close(self) -> None: ...

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        self.close()


class Stream(Closing):
    """Bytes that are read in order."""

    @abc.abstractmethod
    def read_some(self, size: int) -> bytes:
        """Between 1 and `size` bytes, or none at the end."""

    def read(self, size: int = -1) -> bytes:
        """`size` bytes (all if negative), or fewer at the end. Allocates only for what arrives."""
        parts = []
        missing = size if size >= 0 else 2**63
        while missing and (part := self.read_some(min(missing, 16 * limits.CHUNK_BYTES))):
            parts.append(part)
            missing -= len(part)
        return b"".join(parts)


class Reader(Stream):
    """An open file, read by range or in order from `position`. Replacing its path does not affect it."""

    position = 0

    @abc.abstractmethod
    def size(self) -> int: ...

    @abc.abstractmethod
    def read_at(self, offset: int, size: int) -> bytes:
        """`size` bytes from `offset`, or fewer at the end. Several threads may call it at once."""

    def read_some(self, size: int) -> bytes:
        data = self.read_at(self.position, size)
        self.position += len(data)
        return data


class Writer(Closing):
    """A file written in order. A `with` block closes it, or aborts it if the block raises."""

    @abc.abstractmethod
    def write(self, data: bytes | bytearray | memoryview) -> None: ...

    @abc.abstractmethod
    def flush(self) -> None:
        """Hands buffered bytes to the filesystem."""

    @abc.abstractmethod
    def abort(self) -> None:
        """Gives up without raising. An atomic writer leaves its path as it was."""

    def __exit__(self, *exception: object) -> None:
        if exception[0] is None:
            self.close()
        else:
            self.abort()


class Lock(Closing):
    """A held lock. It ends when it is closed or dropped, or when its process dies."""


class FileSystem(abc.ABC):
    """The files of one scheme. Paths come whole, scheme included; failures are `tf.errors` that name them."""

    @abc.abstractmethod
    def open_read(self, path: str) -> Reader: ...

    @abc.abstractmethod
    def open_write(self, path: str, append: bool = False) -> Writer:
        """Writes in place, with no promise about a crash."""

    @abc.abstractmethod
    def open_atomic(self, path: str) -> Writer:
        """Stages a file. Closing it replaces `path` in one step, and returns once that is durable."""

    @abc.abstractmethod
    def stat(self, path: str) -> FileStatistics:
        """Raises NotFoundError if there is nothing at `path`."""

    @abc.abstractmethod
    def listdir(self, path: str) -> list[str]:
        """The sorted names in a folder."""

    @abc.abstractmethod
    def mkdir(self, path: str) -> None:
        """Makes one folder, unless the path exists."""

    @abc.abstractmethod
    def makedirs(self, path: str) -> None:
        """Makes a folder and its missing parents."""

    @abc.abstractmethod
    def remove(self, path: str) -> None:
        """Deletes a file."""

    @abc.abstractmethod
    def rmtree(self, path: str) -> None:
        """Deletes a file, or a folder with all that it holds."""

    @abc.abstractmethod
    def rename(self, source: str, target: str) -> None:
        """Moves a file or folder, replacing a file at `target`."""

    @abc.abstractmethod
    def sync(self, path: str) -> None:
        """Makes a file's bytes, or a folder's list of names, survive a power cut."""

    @abc.abstractmethod
    def lock(self, path: str, shared: bool = False, wait: bool = True) -> Lock | None:
        """Locks a folder, or a file that is created if missing, against other threads and processes.

        Gives None if it is taken and `wait` is false. An exclusive holder may delete the file.
        """

    def find(self, path: str) -> FileStatistics | None:
        """Like `stat`, with None for a missing path."""
        with suppress(errors.NotFoundError):
            return self.stat(path)
        return None


_filesystems: dict[str, FileSystem] = {}


def register(scheme: str, filesystem: FileSystem) -> None:
    """Serves `scheme://` paths from `filesystem`. The empty scheme is that of plain paths."""
    if scheme in _filesystems:
        raise errors.fail(errors.AlreadyExistsError, f"File system scheme '{scheme}' is already registered")
    _filesystems[scheme] = filesystem


def schemes() -> list[str]:
    return sorted(_filesystems)


def as_path(path: PathLike) -> str:
    return os.fsdecode(path)


def scheme_of(path: str) -> str:
    match = _SCHEME.match(path)
    return match[1] if match else ""


def resolve(path: PathLike) -> tuple[FileSystem, str]:
    """The filesystem that serves `path`, and the path as a string."""
    path = as_path(path)
    scheme = scheme_of(path)
    if scheme not in _filesystems:
        known = ", ".join(f"{name}://" for name in schemes() if name)
        message = (
            f"File system scheme '{scheme}' not implemented (file: '{path}'). Use a local path or {known}"
        )
        raise errors.fail(errors.UnimplementedError, message)
    if "\0" in path:
        raise errors.fail(errors.InvalidArgumentError, f"A path cannot hold a zero byte: {path!r}")
    return _filesystems[scheme], path
