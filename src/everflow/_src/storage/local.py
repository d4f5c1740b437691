"""The local filesystem: plain paths and `file://`."""

import fcntl
import io
import itertools
import os
import shutil
import stat
import weakref
from contextlib import ExitStack, suppress
from typing import cast

from everflow._src.core import errors
from everflow._src.storage import limits
from everflow._src.storage.filesystem import FileStatistics, FileSystem, Lock, Reader, Writer
from everflow._src.storage.os_errors import os_errors, translated

_BUFFER_BYTES = 1 << 16
_MAX_READ_BYTES = 1 << 30  # One call reads less than 2 GiB.
# Leaves room for the staging suffix within the usual 255 bytes of a name.
_MAX_STAGED_NAME_BYTES = 200


def _native(path: str) -> str:
    """Drops `file://` and the host that may follow it."""
    if not path.startswith("file://"):
        return path
    return "/" + path.removeprefix("file://").partition("/")[2]


def _hidden_beside(native: str, suffix: str) -> str:
    folder, name = os.path.split(native)
    return os.path.join(folder, f".{os.fsdecode(os.fsencode(name)[:_MAX_STAGED_NAME_BYTES])}.{suffix}")


def _sync(native: str) -> None:
    descriptor = os.open(native, os.O_RDONLY)
    try:
        os.fsync(descriptor)
    finally:
        os.close(descriptor)


class _LocalReader(Reader):
    def __init__(self, path: str) -> None:
        self._path = path
        with os_errors(path):
            self._file = io.FileIO(_native(path))
        weakref.finalize(self, self._file.close).atexit = False

    def size(self) -> int:
        with os_errors(self._path):
            return os.fstat(self._file.fileno()).st_size

    def read_at(self, offset: int, size: int) -> bytes:
        if size > limits.CHUNK_BYTES:  # pread allocates all that is asked for.
            size = min(size, max(self.size() - offset, limits.CHUNK_BYTES))
        parts = []
        with os_errors(self._path):
            while size > 0 and (part := os.pread(self._file.fileno(), size, offset)):
                parts.append(part)
                offset += len(part)
                size -= len(part)
        return b"".join(parts)

    def close(self) -> None:
        self._file.close()


class _LocalWriter(Writer):
    def __init__(self, path: str, file: io.FileIO) -> None:
        self._path = path
        self._file = io.BufferedWriter(file, _BUFFER_BYTES)
        weakref.finalize(self, self._file.close).atexit = False

    def write(self, data: bytes | bytearray | memoryview) -> None:
        try:
            self._file.write(data)
        except OSError as error:
            raise translated(error, self._path) from None

    def flush(self) -> None:
        with os_errors(self._path):
            self._file.flush()

    def close(self) -> None:
        with os_errors(self._path):
            self._file.close()

    def abort(self) -> None:
        with suppress(OSError):
            self._file.close()


class _FileLock(Lock):
    """An flock, which the kernel drops with its last descriptor."""

    def __init__(self, descriptor: int) -> None:
        self.descriptor = descriptor
        self._release = weakref.finalize(self, os.close, descriptor)
        self._release.atexit = False
        _locks.add(self)

    @property
    def held(self) -> bool:
        return self._release.alive

    def close(self) -> None:
        self._release()


_locks: weakref.WeakSet[_FileLock] = weakref.WeakSet()


def _close_inherited_locks() -> None:
    """A forked child would otherwise keep its parent's locks alive."""
    for lock in list(_locks):
        lock.close()


os.register_at_fork(after_in_child=_close_inherited_locks)


def _acquire(native: str, shared: bool, wait: bool) -> _FileLock | None:
    operation = (fcntl.LOCK_SH if shared else fcntl.LOCK_EX) | (0 if wait else fcntl.LOCK_NB)
    # NFS grants exclusive locks only on files that are open for writing.
    file_flags = (os.O_RDONLY if shared else os.O_RDWR) | os.O_CREAT | os.O_NOFOLLOW
    while True:
        lock = _FileLock(os.open(native, os.O_RDONLY if os.path.isdir(native) else file_flags, 0o666))
        try:
            fcntl.flock(lock.descriptor, operation)
        except BlockingIOError:
            lock.close()
            return None
        # The last holder may have deleted or renamed the file while we waited for it.
        with suppress(FileNotFoundError):
            if os.path.samestat(os.fstat(lock.descriptor), os.stat(native)):
                return lock
        lock.close()


class _AtomicWriter(Writer):
    """Stages in the first of `.<name>.staging0`, `1`, ... that no living writer has locked.

    So the next writer finds what a killed one left, without listing the folder.
    """

    def __init__(self, path: str) -> None:
        self._path = path
        self._target = os.path.realpath(_native(path))
        self._buffer = bytearray()
        self._committed = False
        with os_errors(path):
            for slot in itertools.count():
                if lock := _acquire(self._slot_path(slot), shared=False, wait=False):
                    break
            assert lock is not None
            self._lock = lock
            self._staged = self._slot_path(slot)
            self._discard = weakref.finalize(self, self._remove_staged, self._staged, lock)
            os.ftruncate(lock.descriptor, 0)
            self._remove_leftovers(slot + 1)

    def _slot_path(self, slot: int) -> str:
        return _hidden_beside(self._target, f"staging{slot}")

    def _remove_leftovers(self, first_slot: int) -> None:
        for staged in itertools.takewhile(os.path.exists, map(self._slot_path, itertools.count(first_slot))):
            if lock := _acquire(staged, shared=False, wait=False):
                self._remove_staged(staged, lock)

    @staticmethod
    def _remove_staged(staged: str, lock: _FileLock) -> None:
        if lock.held:
            with lock, suppress(OSError):
                os.remove(staged)

    def write(self, data: bytes | bytearray | memoryview) -> None:
        if len(data) >= _BUFFER_BYTES:
            self.flush()
            self._write_through(data)
            return
        self._buffer += data
        if len(self._buffer) >= _BUFFER_BYTES:
            self.flush()

    def flush(self) -> None:
        buffered, self._buffer = self._buffer, bytearray()
        self._write_through(buffered)

    def _write_through(self, data: bytes | bytearray | memoryview) -> None:
        if not self._lock.held:
            raise errors.fail(errors.FailedPreconditionError, f"The write of {self._path} has already ended")
        rest = memoryview(data).cast("B")
        try:
            with os_errors(self._path):
                while rest:
                    rest = rest[os.write(self._lock.descriptor, rest) :]
        except BaseException:
            self.abort()  # A file with a hole must never be committed.
            raise

    def date_after(self, mtime_nsec: int) -> None:
        """Inodes are reused and the clock is coarse, so only a later time makes sure of a new etag."""
        self.flush()
        if os.fstat(self._lock.descriptor).st_mtime_ns <= mtime_nsec:
            os.utime(self._lock.descriptor, ns=(mtime_nsec + 1000,) * 2)

    def close(self) -> None:
        if self._committed:
            return
        try:
            self.flush()
            with os_errors(self._path):
                with suppress(FileNotFoundError):
                    os.fchmod(self._lock.descriptor, stat.S_IMODE(os.stat(self._target).st_mode))
                os.fsync(self._lock.descriptor)
                os.replace(self._staged, self._target)
                self._lock.close()
                self._committed = True
                _sync(os.path.dirname(self._target))
        finally:
            self.abort()

    def abort(self) -> None:
        self._discard()


class LocalFileSystem(FileSystem):
    def open_read(self, path: str) -> Reader:
        return _LocalReader(path)

    def read_whole(self, path: str, limit: int) -> bytes:
        """In four system calls, since each gives up the GIL and a pipeline may read a file per element."""
        try:
            descriptor = os.open(_native(path), os.O_RDONLY)
            try:
                size = os.fstat(descriptor).st_size
                # Asking for one byte more shows that the file ends where it says.
                if (
                    size <= min(limit, _MAX_READ_BYTES)
                    and len(data := os.pread(descriptor, size + 1, 0)) == size
                ):
                    return data
            finally:
                os.close(descriptor)
        except OSError as error:
            raise translated(error, path) from None
        return super().read_whole(path, limit)

    def open_write(self, path: str, append: bool = False) -> Writer:
        with os_errors(path):
            return _LocalWriter(path, io.FileIO(_native(path), "a" if append else "w"))

    def open_atomic(self, path: str) -> Writer:
        native = _native(path)
        if os.path.exists(native) and not (os.path.isfile(native) or os.path.isdir(native)):
            return self.open_write(path)  # A device or a pipe is written to, never replaced.
        return _AtomicWriter(path)

    def put_if(self, path: str, data: bytes, etag: str | None) -> str | None:
        guard = _hidden_beside(os.path.realpath(_native(path)), "swap-lock")
        with os_errors(path), ExitStack() as cleanup:
            cleanup.enter_context(cast(Lock, _acquire(guard, shared=False, wait=True)))
            cleanup.callback(os.remove, guard)
            found = self.find(path)
            if (found and found.etag) != etag:
                return None
            with _AtomicWriter(path) as writer:
                writer.write(data)
                writer.date_after(found.mtime_nsec if found else 0)
            return self.stat(path).etag

    def stat(self, path: str) -> FileStatistics:
        with os_errors(path):
            try:
                found = os.stat(_native(path))
            except NotADirectoryError as error:
                raise errors.fail(errors.NotFoundError, f"{path}; {error.strerror}") from None
        etag = f"{found.st_ino:x}-{found.st_mtime_ns:x}-{found.st_size:x}"
        return FileStatistics(found.st_size, found.st_mtime_ns, stat.S_ISDIR(found.st_mode), etag)

    def listdir(self, path: str) -> list[str]:
        with os_errors(path):
            return sorted(os.listdir(_native(path)))

    def mkdir(self, path: str) -> None:
        with os_errors(path), suppress(FileExistsError):
            os.mkdir(_native(path))

    def makedirs(self, path: str) -> None:
        with os_errors(path):
            try:
                os.makedirs(_native(path) or ".", exist_ok=True)
            except FileExistsError:
                raise errors.fail(errors.FailedPreconditionError, f"{path} is not a directory") from None

    def remove(self, path: str) -> None:
        with os_errors(path):
            os.remove(_native(path))

    def rmtree(self, path: str) -> None:
        native = _native(path)
        with os_errors(path):
            if stat.S_ISDIR(os.lstat(native).st_mode):
                shutil.rmtree(native)
            else:
                os.remove(native)

    def rename(self, source: str, target: str) -> None:
        with os_errors(f"{source} (renaming it to {target})"):
            os.replace(_native(source), _native(target))

    def sync(self, path: str) -> None:
        with os_errors(path):
            _sync(_native(path) or ".")

    def lock(self, path: str, shared: bool = False, wait: bool = True) -> Lock | None:
        with os_errors(path):
            return _acquire(_native(path), shared, wait)
