"""What a fault-tolerant dispatcher keeps in its `work_dir`: pickles, each in a file of its own."""

from __future__ import annotations

import contextlib
import hashlib
import pickle
from typing import Any

from everflow._src.core import errors
from everflow._src.core.log import get_logger
from everflow._src.distribute.tasks import calls
from everflow._src.storage import files

DATASET, SNAPSHOT = "dataset", "snapshot"


def _header(data: bytes) -> bytes:
    return f"{calls.VERSIONS}, {hashlib.sha256(data).hexdigest()}".encode()


class Journal:
    def __init__(self, work_dir: Any) -> None:
        self._folder = files.join(work_dir, "everflow-dispatcher")
        files.makedirs(self._folder)

    def _path(self, kind: str, key: bytes) -> str:
        return files.join(self._folder, f"{kind}-{hashlib.sha256(key).hexdigest()}")

    def put(self, kind: str, key: bytes, value: Any) -> None:
        data = pickle.dumps(value, pickle.HIGHEST_PROTOCOL)
        files.write_atomic(self._path(kind, key), b"%s\n%s" % (_header(data), data))

    def remove(self, kind: str, key: bytes) -> None:
        with contextlib.suppress(errors.NotFoundError):
            files.remove(self._path(kind, key))

    def values(self, kind: str) -> list[Any]:
        found = []
        for name in files.listdir(self._folder):
            if name.startswith(f"{kind}-") and "." not in name:
                header, _, data = files.read_bytes(path := files.join(self._folder, name)).partition(b"\n")
                if header == _header(data):
                    found.append(pickle.loads(data))
                else:
                    get_logger().warning("%s is skipped: it is damaged, or not of %s.", path, calls.VERSIONS)
        return found
