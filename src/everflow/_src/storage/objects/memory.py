"""The store behind `ram://`, which lasts as long as the process."""

import itertools
import os
import threading
import time
from collections.abc import Iterable, Iterator, Sequence

from everflow._src.core import errors
from everflow._src.storage.filesystem import FileStatistics, Reader
from everflow._src.storage.objects.bucket import Bucket
from everflow._src.storage.remote_reader import BytesReader


def _steps(key: str) -> Iterator[tuple[str, str]]:
    """Each folder above `key`, the nearest first, with the name in it that leads there."""
    suffix = ""
    while key:
        key, _, name = key.rpartition("/")
        yield key, name + suffix
        suffix = "/"


class MemoryBucket(Bucket):
    url = "ram://"
    part_bytes = 2**63

    def __init__(self) -> None:
        self._objects: dict[str, tuple[bytes, FileStatistics]] = {}
        self._names: dict[str, set[str]] = {}  # in each folder; those of folders end in a slash
        self._versions = itertools.count()
        self._new_lock()
        os.register_at_fork(after_in_child=self._new_lock)

    def _new_lock(self) -> None:
        self._lock = threading.RLock()

    def head(self, key: str) -> FileStatistics | None:
        stored = self._objects.get(key)
        return stored[1] if stored else None

    def open(self, key: str) -> Reader | None:
        stored = self._objects.get(key)
        return BytesReader(stored[0]) if stored else None

    def put(self, key: str, data: bytes) -> None:
        found = FileStatistics(len(data), time.time_ns(), False, str(next(self._versions)))
        with self._lock:
            self._objects[key] = (bytes(data), found)
            for folder, name in _steps(key):
                self._names.setdefault(folder, set()).add(name)

    def put_if(self, key: str, data: bytes, etag: str | None) -> str | None:
        with self._lock:
            found = self.head(key)
            if (found and found.etag) != etag:
                return None
            self.put(key, data)
            return self._objects[key][1].etag

    def put_stream(self, key: str, chunks: Iterable[memoryview]) -> None:
        self.put(key, b"".join(chunks))

    def copy(self, source: str, target: str, size: int) -> None:
        if (stored := self._objects.get(source)) is None:
            raise errors.fail(errors.NotFoundError, f"{self.url}{source}; No such file or directory")
        self.put(target, stored[0])

    def delete(self, keys: Sequence[str]) -> None:
        with self._lock:
            for key in keys:
                if self._objects.pop(key, None):
                    for folder, name in _steps(key):
                        self._names[folder].discard(name)
                        if self._names[folder]:
                            break
                        del self._names[folder]

    def under(self, folder: str) -> Iterator[tuple[str, FileStatistics]]:
        for name in self._names.get(folder, set()).copy():
            key = f"{folder}/{name}".strip("/")
            if name.endswith("/"):
                yield from self.under(key)
            elif found := self.head(key):
                yield key, found

    def children(self, folder: str) -> dict[str, bool]:
        return {name.rstrip("/"): name.endswith("/") for name in self._names.get(folder, set()).copy()}
