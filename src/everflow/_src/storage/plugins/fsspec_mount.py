"""Any fsspec filesystem as a plugin."""

import contextlib
import datetime
import errno
import glob
import os
import posixpath
import weakref
from typing import Any

from everflow._src.core import errors
from everflow._src.core.exports import export
from everflow._src.storage import block_cache, files, remote_reader
from everflow._src.storage.filesystem import FileChangedError, FileStatistics, Reader, Writer
from everflow._src.storage.os_errors import os_errors, translated
from everflow._src.storage.plugins.base import INTERFACE_VERSION, PluginFileSystem
from everflow._src.storage.plugins.registration import register_filesystem

# Implementations agree on no name for the time of the last change.
_TIME_FIELDS = ("mtime", "LastModified", "last_modified", "updated", "created")


class _fsspec_errors(os_errors):
    def __exit__(self, kind: object, error: object, traceback: object) -> None:
        if isinstance(error, NotImplementedError):
            error = OSError(errno.ENOSYS, f"The fsspec filesystem does not implement this: {error!r}")
        super().__exit__(kind, error, traceback)


def _os_error(number: int, path: str) -> errors.OpError:
    return translated(OSError(number, os.strerror(number)), path)


def _modified(info: dict[str, Any]) -> int:
    when = next((info[field] for field in _TIME_FIELDS if info.get(field)), 0)
    if isinstance(when, datetime.datetime):
        when = when.timestamp()
    return int(when * 1e9) if isinstance(when, int | float) else 0


class _FsspecWriter(Writer):
    """Many implementations publish only on closing, so a flush closes, and the next write appends."""

    flush_rewrites = True

    def __init__(self, fs: Any, inner: str, path: str, mode: str) -> None:
        self._fs, self._inner, self._path = fs, inner, path
        self._open(mode)

    def _open(self, mode: str) -> None:
        with _fsspec_errors(self._path):
            self._file = self._fs.open(self._inner, mode)
        self._publish = weakref.finalize(self, self._file.close)
        self._publish.atexit = False

    def write(self, data: bytes | bytearray | memoryview) -> None:
        if not self._publish.alive:
            self._open("ab")
        with _fsspec_errors(self._path):
            self._file.write(bytes(data))

    def flush(self) -> None:
        with _fsspec_errors(self._path):
            self._publish()
        block_cache.current().forget(self._path)

    def close(self) -> None:
        self.flush()

    def abort(self) -> None:
        with contextlib.suppress(errors.OpError):
            self.flush()


class FsspecFileSystem(PluginFileSystem):
    interface_version = INTERFACE_VERSION
    renames_by_copying = True

    def __init__(self, fs: Any, root: str) -> None:
        self._fs, self._root = fs, root

    def _inner(self, path: str) -> str:
        relative = posixpath.normpath("/" + path.partition("://")[2].lstrip("/"))[1:]
        return posixpath.join(self._root or self._fs.root_marker, relative)

    def stat(self, path: str) -> FileStatistics:
        inner = self._inner(path)
        with _fsspec_errors(path):
            self._fs.invalidate_cache()
            try:
                info = self._fs.info(inner)
            except NotADirectoryError:
                raise _os_error(errno.ENOENT, path) from None
        etag = repr(sorted((name, str(value)) for name, value in info.items() if "atime" not in name))
        return FileStatistics(info.get("size") or 0, _modified(info), info["type"] == "directory", etag)

    def _file(self, path: str) -> FileStatistics:
        found = self.stat(path)
        if found.is_directory:
            raise _os_error(errno.EISDIR, path)
        return found

    def _check_folder(self, path: str) -> None:
        if not self.stat(path).is_directory:
            raise _os_error(errno.ENOTDIR, path)

    def _check_not_folder(self, path: str) -> None:
        if (found := self.find(path)) and found.is_directory:
            raise _os_error(errno.EISDIR, path)

    def open_read(self, path: str) -> Reader:
        return files.rereading(lambda: self._open_version(path, self._file(path)))

    def _open_version(self, path: str, found: FileStatistics) -> Reader:
        def fetch(start: int, stop: int) -> memoryview:
            with contextlib.suppress(errors.NotFoundError), _fsspec_errors(path):
                data = self._fs.cat_file(self._inner(path), start=start, end=stop)
                if self.stat(path).etag == found.etag and len(data) == stop - start:
                    return memoryview(data)
            raise errors.fail(FileChangedError, f"{path} was replaced or deleted while it was being read.")

        return remote_reader.open_source(block_cache.Source(path, found.etag, found.length, fetch))

    def open_write(self, path: str, append: bool = False) -> Writer:
        self._check_not_folder(path)
        return _FsspecWriter(self._fs, self._inner(path), path, "ab" if append and self.find(path) else "wb")

    def listdir(self, path: str) -> list[str]:
        self._check_folder(path)
        with _fsspec_errors(path):
            listed = self._fs.ls(self._inner(path), detail=False)
        return [posixpath.basename(name.rstrip("/")) for name in listed]

    def mkdir(self, path: str) -> None:
        if self.find(path) is None:
            self._check_folder(files.parent(path))
            with _fsspec_errors(path), contextlib.suppress(FileExistsError):
                self._fs.mkdir(self._inner(path))

    def remove(self, path: str) -> None:
        self._file(path)
        with _fsspec_errors(path):
            self._fs.rm_file(self._inner(path))

    def rmdir(self, path: str) -> None:
        with _fsspec_errors(path), contextlib.suppress(FileNotFoundError):  # It may go with its last file.
            self._fs.rmdir(self._inner(path))

    def rename(self, source: str, target: str) -> None:
        old, new = self._inner(source), self._inner(target)
        if self.stat(source).is_directory or old == new:
            super().rename(source, target)
            return
        self._check_not_folder(target)
        with _fsspec_errors(source):
            if glob.has_magic(old + new):  # `mv` would take it for a pattern.
                self._fs.cp_file(old, new)
                self._fs.rm_file(old)
            else:
                self._fs.mv(old, new)
        block_cache.current().forget(target)


@export("storage.mount_fsspec")
def mount_fsspec(scheme: str, fs: Any, root: str = "") -> None:
    """Serves `scheme://name` from `root/name` of an fsspec filesystem object."""
    register_filesystem(scheme, FsspecFileSystem(fs, root))
