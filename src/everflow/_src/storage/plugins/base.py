"""The base class of plugins, with a default for each operation that can be built on the others."""

import posixpath
import secrets
import time
import weakref
from contextlib import suppress

from everflow._src.core import errors
from everflow._src.core.exports import export
from everflow._src.storage import files, leases, limits
from everflow._src.storage.filesystem import LOCKS, FileStatistics, FileSystem, Lock, Reader, Writer

INTERFACE_VERSION = export("storage.INTERFACE_VERSION")((1, 1))

# For each minor version, the operations that it added.
OPERATIONS = (
    (
        *("open_read", "open_write", "open_atomic", "stat", "listdir", "mkdir", "makedirs"),
        *("remove", "rmdir", "rmtree", "rename", "sync", "lock"),
    ),
    ("put_if", "entries"),
)

# An etag is often made of a file's time, which must therefore differ between two versions.
_CLOCK_TICK_SECONDS = 0.01


def _unimplemented(operation: str, path: str) -> errors.OpError:
    return errors.fail(
        errors.UnimplementedError, f"The filesystem of {path} does not implement `{operation}`."
    )


def _hidden_beside(path: str, suffix: str) -> str:
    return files.join(files.parent(path), f".{posixpath.basename(path)}.{suffix}")


def _discard(system: FileSystem, staged: str, file: Writer) -> None:
    file.abort()
    with suppress(errors.OpError):
        system.remove(staged)


class _RenamingWriter(Writer):
    def __init__(self, system: FileSystem, path: str) -> None:
        self._system, self._path = system, path
        self._staged = _hidden_beside(path, f"staging-{secrets.token_hex(8)}")
        self._file = system.open_write(self._staged)
        self._discard = weakref.finalize(self, _discard, system, self._staged, self._file)
        self._is_committed = False

    def write(self, data: bytes | bytearray | memoryview) -> None:
        try:
            self._file.write(data)
        except BaseException:
            self.abort()
            raise

    def flush(self) -> None:
        pass

    def close(self) -> None:
        if self._is_committed:
            return
        if not self._discard.alive:
            raise errors.fail(errors.FailedPreconditionError, f"The write of {self._path} has ended.")
        try:
            self._file.close()
            self._system.sync(self._staged)
            self._system.rename(self._staged, self._path)
            self._is_committed = bool(self._discard.detach())
        finally:
            self.abort()

    def abort(self) -> None:
        self._discard()


class _FileClaims(leases.Claims):
    """Claims as plain files. `put_if` may be built on them, so they do without it."""

    def __init__(self, system: FileSystem, folder: str) -> None:
        self._system, self._folder = system, folder

    def _path(self, name: str) -> str:
        return files.join(self._folder, f"{LOCKS}.{name}")

    def list(self) -> dict[str, FileStatistics]:
        listed = self._system.listdir(self._folder)
        names = [name.removeprefix(f"{LOCKS}.") for name in listed if name.startswith(f"{LOCKS}.")]
        return {name: found for name in names if (found := self.find(name))}

    def add(self, name: str, data: bytes) -> None:
        with self._system.open_write(self._path(name)) as file:
            file.write(data)

    def replace(self, name: str, data: bytes, etag: str) -> bool:
        found = self.find(name)
        if is_unchanged := found is not None and found.etag == etag:
            self.add(name, data)
        return is_unchanged

    def find(self, name: str) -> FileStatistics | None:
        return self._system.find(self._path(name))

    def remove(self, name: str) -> None:
        with suppress(errors.NotFoundError):
            self._system.remove(self._path(name))


@export("storage.FileSystem")
class PluginFileSystem(FileSystem):
    """The files of one scheme. Paths come whole, scheme included, and failures are `tf.errors`.

    A plugin states the `interface_version` that it was written for. It needs `stat` and `open_read`;
    with `open_write`, `listdir`, `mkdir`, `remove` and `rmdir`, everything else has a default.
    """

    interface_version: tuple[int, int]

    def open_read(self, path: str) -> Reader:
        raise _unimplemented("open_read", path)

    def stat(self, path: str) -> FileStatistics:
        raise _unimplemented("stat", path)

    def open_write(self, path: str, append: bool = False) -> Writer:
        raise _unimplemented("open_write", path)

    def listdir(self, path: str) -> list[str]:
        raise _unimplemented("listdir", path)

    def mkdir(self, path: str) -> None:
        raise _unimplemented("mkdir", path)

    def remove(self, path: str) -> None:
        raise _unimplemented("remove", path)

    def rmdir(self, path: str) -> None:
        """Deletes an empty folder."""
        raise _unimplemented("rmdir", path)

    def open_atomic(self, path: str) -> Writer:
        """By default, writes a hidden file and renames it, which is one step if `rename` is."""
        return _RenamingWriter(self, path)

    def put_if(self, path: str, data: bytes, etag: str | None) -> str | None:
        """By default, compares and writes under a lock."""
        with files.lock_file(_hidden_beside(path, "swap-lock")):
            found = self.find(path)
            if (found and found.etag) != etag:
                return None
            time.sleep(_CLOCK_TICK_SECONDS)
            with self.open_atomic(path) as file:
                file.write(data)
            return self.stat(path).etag

    def makedirs(self, path: str) -> None:
        if (found := self.find(path)) is None:
            if not path.endswith("://"):
                self.makedirs(files.parent(path))
            self.mkdir(path)
        elif not found.is_directory:
            raise errors.fail(errors.FailedPreconditionError, f"{path} is not a directory")

    def rmtree(self, path: str) -> None:
        if not self.stat(path).is_directory:
            self.remove(path)
            return
        for name in sorted(self.listdir(path), key=lambda name: name.startswith(LOCKS)):
            with suppress(errors.NotFoundError):
                self.rmtree(files.join(path, name))
        self.rmdir(path)

    def rename(self, source: str, target: str) -> None:
        """By default, copies and then deletes."""
        is_folder = self.stat(source).is_directory
        if source.rstrip("/") == target.rstrip("/"):
            return
        if target.startswith(files.join(source, "")):
            raise errors.fail(errors.InvalidArgumentError, f"{source} cannot be moved into itself")
        if is_folder:
            self.makedirs(target)
            if self.listdir(target):
                raise errors.fail(errors.FailedPreconditionError, f"{target} is not an empty directory")
            for name in self.listdir(source):
                self.rename(files.join(source, name), files.join(target, name))
            self.rmdir(source)
            return
        with self.open_read(source) as reader, self.open_write(target) as writer:
            while chunk := reader.read_some(limits.CHUNK_BYTES):
                writer.write(chunk)
        self.remove(source)

    def sync(self, path: str) -> None:
        """By default, a closed file is taken to be durable."""

    def lock(self, path: str, shared: bool = False, wait: bool = True) -> Lock | None:
        """By default, a lease, which needs listings that show every finished write."""
        found = self.find(path)
        if found is not None and found.is_directory:
            return leases.acquire(_FileClaims(self, path), "", path, shared, wait)
        lease = leases.acquire(
            _FileClaims(self, files.parent(path)), posixpath.basename(path), path, shared, wait
        )
        if isinstance(lease, leases.Lease) and self.find(path) is None:
            self.open_write(path).close()
        return lease
