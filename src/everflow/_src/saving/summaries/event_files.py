"""Event files: records of `Event` messages."""

from __future__ import annotations

import collections
import itertools
import os
import socket
import threading
import time
import weakref
from typing import Any, Self

from everflow._src.core import errors
from everflow._src.core.exports import export
from everflow._src.core.handles import Opaque
from everflow._src.protos import messages
from everflow._src.storage import files, records
from everflow._src.storage.filesystem import PathLike, as_path

_FILE_VERSION = "brain.Event:2"
# Where each flush sends the whole file again, the events after this many bytes go to a new file.
_MAX_REWRITTEN_BYTES = 4 << 20

_file_numbers = itertools.count()


class _Queue:
    """The events that wait to be written. It is apart from its owner so that a finalizer can hold it."""

    def __init__(self, folder: str, suffix: str) -> None:
        self.events: list[bytes] = []
        self.lock = threading.RLock()
        self.flushed_at = time.monotonic()
        self._folder = folder
        self._suffix = suffix if suffix.startswith(".") else f".{suffix}"
        self._process = os.getpid()
        self._start_file()

    def _start_file(self) -> None:
        parts = (int(time.time()), socket.gethostname(), os.getpid(), next(_file_numbers))
        self.path = files.join(self._folder, f"events.out.tfevents.{'.'.join(map(str, parts))}{self._suffix}")
        self._file = files.open_write(self.path)
        self._size = 0
        self.events.insert(
            0, messages.Event(file_version=_FILE_VERSION, wall_time=time.time()).SerializeToString()
        )

    def flush(self) -> None:
        with self.lock:
            if self.events and self._file.flush_rewrites and self._size > _MAX_REWRITTEN_BYTES:
                self._file.close()
                self._start_file()
            framed, self.events = records.frame(self.events), []
            self._size += len(framed)
            self._file.write(framed)
            self._file.flush()
            self.flushed_at = time.monotonic()

    def close(self) -> None:
        with self.lock:
            try:
                if os.getpid() == self._process:  # a forked child would write its parent's events again
                    self.flush()
                    self._file.close()
            finally:
                self._file.abort()


class EventFile(Opaque):
    """A new event file in a folder. It is closed when it is dropped, or when the program ends."""

    def __init__(self, folder: str, suffix: str, max_queue: int, flush_millis: int) -> None:
        files.makedirs(folder)
        self._queue = _Queue(folder, suffix)
        self._max_queue, self._flush_seconds = max_queue, flush_millis / 1000
        self._finalizer = weakref.finalize(self, self._queue.close)
        self.flush()

    @property
    def path(self) -> str:
        return self._queue.path

    @property
    def is_open(self) -> bool:
        return self._finalizer.alive

    def add(self, event: Any) -> None:
        """Stamps an event with the time, and writes the queue if it is now too long or too old."""
        event.wall_time = event.wall_time or time.time()
        queue = self._queue
        with queue.lock:
            if not self.is_open:
                raise errors.fail(errors.NotFoundError, f"The summary writer of {self.path} is closed.")
            queue.events.append(event.SerializeToString())
            if (
                len(queue.events) > self._max_queue
                or time.monotonic() - queue.flushed_at > self._flush_seconds
            ):
                queue.flush()

    def flush(self) -> None:
        with self._queue.lock:
            if self.is_open:
                self._queue.flush()

    def close(self) -> None:
        with self._queue.lock:
            self._finalizer()


class _EventIterator:
    def __init__(self, path: str) -> None:
        files.stat(path)  # reports a missing file now
        self._path = path
        self._position = 0
        self._pending: collections.deque[bytes] = collections.deque()

    def __iter__(self) -> Self:
        return self

    def __next__(self) -> Any:
        if not self._pending:
            with records.RecordReader(self._path, "", self._position) as reader:
                block = next(reader)
            self._pending.extend(block.tolist())
            self._position = block.position_after(len(block) - 1)
        return messages.parse(messages.Event, self._pending.popleft(), f"A record of {self._path}")


@export("compat.v1.train.summary_iterator")
def summary_iterator(path: PathLike) -> Any:
    """An iterator of a file's `Event` messages. Once exhausted, it goes on with any that are added later."""
    return _EventIterator(as_path(path))
