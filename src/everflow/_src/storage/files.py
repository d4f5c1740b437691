"""File operations on any path. Each one is served by the filesystem of the path's scheme."""

import functools
import posixpath
from collections.abc import Iterator
from contextlib import contextmanager, suppress

from everflow._src.core import errors
from everflow._src.storage import filesystem, limits, patterns
from everflow._src.storage.filesystem import (
    FileChangedError,
    FileStatistics,
    FileSystem,
    Lock,
    PathLike,
    Reader,
    Writer,
    as_path,
    rereading,
    resolve,
)
from everflow._src.storage.local import LocalFileSystem


def _object_filesystem(scheme: str) -> FileSystem:
    from everflow._src.storage.objects import schemes

    return schemes.filesystem_for(scheme)


_local = LocalFileSystem()
for _scheme in ("", "file"):
    filesystem.register(_scheme, lambda: _local)
for _scheme in ("ram", "s3", "gs", "az"):
    filesystem.register(_scheme, functools.partial(_object_filesystem, _scheme))


def is_local(path: PathLike) -> bool:
    return filesystem.scheme_of(as_path(path)) in ("", "file")


def renames_by_copying(path: PathLike) -> bool:
    """Whether `path` is on a filesystem, such as an object store, where a rename takes several steps."""
    return resolve(path)[0].renames_by_copying


def join(path: PathLike, *names: PathLike) -> str:
    return posixpath.join(as_path(path), *map(as_path, names))


def parent(path: PathLike) -> str:
    """The folder that holds `path`."""
    path = as_path(path).rstrip("/")
    return path[: path.rfind("/") + 1] or "."


def open_read(path: PathLike) -> Reader:
    system, path = resolve(path)
    return system.open_read(path)


def open_write(path: PathLike, append: bool = False) -> Writer:
    """Writes in place, with no promise about a crash."""
    system, path = resolve(path)
    return system.open_write(path, append)


def open_atomic(path: PathLike) -> Writer:
    """Stages a file. Closing it replaces `path` durably in one step; aborting leaves `path` alone."""
    system, path = resolve(path)
    return system.open_atomic(path)


def read_bytes(path: PathLike) -> bytes:
    system, path = resolve(path)
    return system.read_whole(path, 2**63)


def read_limited(path: str, limit: int = limits.MAX_METADATA_BYTES) -> bytes:
    system, path = resolve(path)
    return system.read_whole(path, limit)


def read_with_etag(path: str) -> tuple[bytes, str]:
    """A small file, and the etag with which `put_if` replaces just that version."""

    def read() -> tuple[bytes, str]:
        etag = stat(path).etag
        data = read_limited(path)
        if stat(path).etag != etag:
            raise errors.fail(FileChangedError, f"{path} keeps changing while it is read.")
        return data, etag

    return rereading(read)


def write_atomic(path: PathLike, data: bytes) -> None:
    with open_atomic(path) as writer:
        writer.write(data)


def put_if(path: PathLike, data: bytes, etag: str | None) -> str | None:
    """Writes a small file in one step, only if it has that `etag`, or with None only if it is missing.

    Gives the new etag, or None if the condition failed. Of several racing calls, one succeeds.
    """
    system, path = resolve(path)
    return system.put_if(path, data, etag)


def commit_if(path: str, data: bytes, etag: str | None) -> None:
    """`put_if` for the holder of a lock, who expects no rival. Raises AbortedError if there was one."""
    # A put that was sent twice fails against its own first try.
    if put_if(path, data, etag) is None and not (exists(path) and read_bytes(path) == data):
        raise errors.fail(errors.AbortedError, f"{path} was not committed: another writer changed it first.")


def stat(path: PathLike) -> FileStatistics:
    system, path = resolve(path)
    return system.stat(path)


def find(path: PathLike) -> FileStatistics | None:
    """Like `stat`, with None for a missing path."""
    system, path = resolve(path)
    return system.find(path)


def exists(path: PathLike) -> bool:
    return find(path) is not None


def isdir(path: PathLike) -> bool:
    found = find(path)
    return found is not None and found.is_directory


def listdir(path: PathLike) -> list[str]:
    """The sorted names in a folder."""
    system, path = resolve(path)
    return system.listdir(path)


def entries(path: PathLike) -> dict[str, bool]:
    """For each of the sorted names in a folder, whether it is a folder."""
    system, path = resolve(path)
    return system.entries(path)


def stat_files(path: PathLike) -> dict[str, FileStatistics]:
    """The files in a folder, by name."""
    system, path = resolve(path)
    return system.stat_files(path)


def glob(pattern: PathLike) -> list[str]:
    """The sorted paths that match a pattern (see `patterns`)."""
    return patterns.glob(*resolve(pattern))


def mkdir(path: PathLike) -> None:
    system, path = resolve(path)
    system.mkdir(path)


def makedirs(path: PathLike) -> None:
    system, path = resolve(path)
    system.makedirs(path)


def remove(path: PathLike) -> None:
    system, path = resolve(path)
    system.remove(path)


def rmtree(path: PathLike) -> None:
    system, path = resolve(path)
    system.rmtree(path)


def rename(source: PathLike, target: PathLike) -> None:
    """Moves a file or folder within one filesystem, replacing a file at `target`."""
    system, source = resolve(source)
    target_system, target = resolve(target)
    if system is not target_system:
        message = f"Cannot rename {source} to {target}, which is on another file system; copy it instead"
        raise errors.fail(errors.UnimplementedError, message)
    system.rename(source, target)


def sync(path: PathLike) -> None:
    """Makes a file's bytes, or a folder's list of names, survive a power cut."""
    system, path = resolve(path)
    system.sync(path)


def copy(source: PathLike, target: PathLike) -> None:
    """Copies a file, within or between filesystems. `target` is replaced in one step."""
    system, source = resolve(source)
    target_system, target = resolve(target)
    if system is target_system and system.copy_within(source, target):
        return
    with open_read(source) as reader, open_atomic(target) as writer:
        while chunk := reader.read_some(limits.CHUNK_BYTES):
            writer.write(chunk)


def try_lock(path: PathLike, shared: bool = False) -> Lock | None:
    """Like `lock`, with None at once if the lock is taken."""
    system, path = resolve(path)
    return system.lock(path, shared, wait=False)


def lock(path: PathLike, shared: bool = False) -> Lock:
    """Waits for a lock on a folder, or on a file that is created if missing. It is not re-entrant."""
    system, path = resolve(path)
    held = system.lock(path, shared, wait=True)
    assert held is not None
    return held


@contextmanager
def lock_file(path: str) -> Iterator[Lock]:
    """Holds an exclusive lock on a file that is there only for as long."""
    with lock(path) as held:
        try:
            yield held
        finally:
            with suppress(errors.OpError):  # The next holder removes it.
                remove(path)
