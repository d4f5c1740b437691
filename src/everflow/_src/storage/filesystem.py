"""The interface through which all I/O goes, and the registry of its implementations by scheme."""

import abc
import os
import posixpath
import re
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass
from typing import Self, TypeVar

from everflow._src.core import errors
from everflow._src.core.exports import export
from everflow._src.storage import limits

T = TypeVar("T")
PathLike = str | bytes | os.PathLike[str] | os.PathLike[bytes]

SCHEME = re.compile(r"([A-Za-z][A-Za-z0-9.+-]*)://")

# What stands in for an empty folder, and for locks, where a filesystem has neither. Listings leave them out.
FOLDER_MARKER = ".everflow-folder"
LOCKS = ".everflow-locks"

_MAX_REREADS = 100


class FileChangedError(errors.AbortedError):
    """The version of a file that was being read is no longer there."""


def rereading(read: Callable[[], T]) -> T:
    """Calls `read`, and again whenever a file was replaced under it."""
    for _ in range(_MAX_REREADS):
        with suppress(FileChangedError):
            return read()
    return read()


@export("storage.FileStatistics")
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

    def _extended_view(self, kept: int, more: int) -> memoryview | None:
        """The last `kept` bytes that were read and up to `more` new ones, if they are together in memory."""
        return None

    def read(self, size: int = -1) -> bytes:
        """`size` bytes (all if negative), or fewer at the end. Allocates only for what arrives."""
        parts = []
        missing = size if size >= 0 else 2**63
        while missing and (part := self.read_some(min(missing, 16 * limits.CHUNK_BYTES))):
            parts.append(part)
            missing -= len(part)
        return b"".join(parts)


@export("storage.Reader")
class Reader(Stream):
    """An open file, read by range or in order from `position`.

    If its path is replaced, it goes on with the version that it opened, or raises AbortedError.
    """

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

    def pinned(self) -> "Reader":
        """A reader of the same version that outlasts any change to the path, if need be by copying it."""
        return self


@export("storage.Writer")
class Writer(Closing):
    """A file written in order. A `with` block closes it, or aborts it if the block raises."""

    flush_rewrites = False
    """Whether each flush sends the whole file again, as on an object store."""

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


@export("storage.Lock")
class Lock(Closing):
    """A held lock. It ends when it is closed or dropped, or when its process dies."""

    def confirm(self) -> None:
        """Raises AbortedError if others have taken this process for dead, and its lock away."""


class FileSystem(abc.ABC):
    """The files of one scheme. Paths come whole, scheme included; failures are `tf.errors` that name them."""

    renames_by_copying = False

    @abc.abstractmethod
    def open_read(self, path: str) -> Reader: ...

    @abc.abstractmethod
    def open_write(self, path: str, append: bool = False) -> Writer:
        """Writes in place, with no promise about a crash."""

    @abc.abstractmethod
    def open_atomic(self, path: str) -> Writer:
        """Stages a file. Closing it replaces `path` in one step, and returns once that is durable."""

    @abc.abstractmethod
    def put_if(self, path: str, data: bytes, etag: str | None) -> str | None:
        """Writes a small file in one step, only if it has that `etag`, or with None only if it is missing.

        Gives the new etag, or None if the condition failed. Of several racing calls, one succeeds.
        """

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

    def read_whole(self, path: str, limit: int) -> bytes:
        """All of one version of a file, which may have no more than `limit` bytes."""

        def read() -> bytes:
            with self.open_read(path) as file:
                if file.size() > limit:
                    message = f"{path} has {file.size()} bytes, over the limit of {limit} for such a file."
                    raise errors.fail(errors.ResourceExhaustedError, message)
                return file.read(limit)

        return rereading(read)

    def entries(self, path: str) -> dict[str, bool]:
        """For each of the sorted names in a folder, whether it is a folder that can be reached."""
        kinds = dict.fromkeys(self.listdir(path), False)
        for name in kinds:
            with suppress(errors.OpError):
                kinds[name] = self.stat(posixpath.join(path, name)).is_directory
        return kinds

    def stat_files(self, path: str) -> dict[str, FileStatistics]:
        """The files in a folder, by name."""
        found = {name: self.find(posixpath.join(path, name)) for name in self.listdir(path)}
        return {name: each for name, each in found.items() if each and not each.is_directory}

    def copy_within(self, source: str, target: str) -> bool:
        """Copies a file in one step without reading it, if that can be done."""
        return False


_filesystems: dict[str, FileSystem] = {}
_makers: dict[str, Callable[[], FileSystem]] = {}


def register(scheme: str, make: Callable[[], FileSystem]) -> None:
    """Serves `scheme://` paths from what `make` gives at their first use. Plain paths have the scheme ""."""
    if _makers.setdefault(scheme, make) is not make:
        raise errors.fail(errors.AlreadyExistsError, f"File system scheme '{scheme}' is already registered")


def _add_installed_plugins() -> None:
    from everflow._src.storage.plugins import registration

    registration.add_installed()


def schemes() -> list[str]:
    _add_installed_plugins()
    return sorted(_makers)


def as_path(path: PathLike) -> str:
    return os.fsdecode(path)


def scheme_of(path: str) -> str:
    match = "://" in path and SCHEME.match(path)
    return match[1] if match else ""


def resolve(path: PathLike) -> tuple[FileSystem, str]:
    """The filesystem that serves `path`, and the path as a string."""
    path = as_path(path)
    scheme = scheme_of(path)
    if scheme not in _filesystems:
        if scheme not in _makers and scheme not in schemes():
            known = ", ".join(f"{name}://" for name in schemes() if name)
            message = (
                f"File system scheme '{scheme}' not implemented (file: '{path}'). Use a local path or {known}"
            )
            raise errors.fail(errors.UnimplementedError, message)
        _filesystems.setdefault(scheme, _makers[scheme]())
    if "\0" in path:
        raise errors.fail(errors.InvalidArgumentError, f"A path cannot hold a zero byte: {path!r}")
    return _filesystems[scheme], path
