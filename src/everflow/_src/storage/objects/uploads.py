"""Writing an object in bounded memory. It appears whole, when the upload is completed."""

import mmap
import os
import threading
import weakref
from collections.abc import Callable, Iterator

from everflow._src.core import errors
from everflow._src.storage import limits
from everflow._src.storage.filesystem import Reader, Writer
from everflow._src.storage.objects.bucket import Bucket

_PARTS_AT_ONCE = 4


def chunks_of(reader: Reader | None) -> Iterator[bytes]:
    if reader is not None:
        with reader:
            while chunk := reader.read_some(limits.CHUNK_BYTES):
                yield chunk


class _Stream:
    """An upload on a thread of its own, since the client pulls what a writer pushes.

    The client takes the parts that have gathered since it last asked, so a slow store gets several at once.
    """

    def __init__(self, bucket: Bucket, key: str) -> None:
        self._bucket, self._key = bucket, key
        self._waiting: list[bytes] = []
        self._waiting_bytes = 0
        self._changed = threading.Condition()
        self._is_ended = False
        self._is_given_up = False
        self._is_over = False
        self._error: BaseException | None = None
        self._thread = threading.Thread(target=self._run, name="everflow-upload", daemon=True)
        self._thread.start()

    def _run(self) -> None:
        try:
            self._bucket.put_stream(self._key, iter(self._take, None))
        except BaseException as error:
            self._error = error
        with self._changed:
            self._is_over = True
            self._changed.notify_all()

    def _take(self) -> memoryview | None:
        part = self._bucket.part_bytes
        with self._changed:
            self._changed.wait_for(lambda: self._waiting_bytes >= part or self._is_ended)
            if self._is_given_up:
                raise errors.fail(errors.CancelledError, "The upload was given up.")
            if not self._waiting_bytes:
                return None
            # On the heap, large blocks of changing sizes would leave holes as large again.
            taken = mmap.mmap(-1, self._waiting_bytes, mmap.MAP_PRIVATE)
            for piece in self._waiting:
                taken.write(piece)
            # A part's beginning, left with the client, would keep all that came with it in memory.
            size = len(taken) if self._is_ended else len(taken) // part * part
            self._waiting, self._waiting_bytes = [taken[size:]], len(taken) - size
            self._changed.notify_all()
        return memoryview(taken)[:size]

    def send(self, data: bytes | bytearray) -> None:
        room = _PARTS_AT_ONCE * self._bucket.part_bytes
        with self._changed:
            self._waiting.append(bytes(data))
            self._waiting_bytes += len(data)
            self._changed.notify_all()
            self._changed.wait_for(lambda: self._waiting_bytes < room or self._is_over)
        if self._error is not None:
            raise self._error

    def finish(self) -> None:
        with self._changed:
            self._is_ended = True
            self._changed.notify_all()
        self._thread.join()
        if self._error is not None:
            raise self._error

    def abort(self) -> None:
        with self._changed:
            self._is_ended = self._is_given_up = True
            self._changed.notify_all()
        # The collector can drop a writer on any thread, even this one.
        if threading.current_thread() is not self._thread:
            self._thread.join()


class _Upload:
    """A writer's state, which is apart from it so that a finalizer can hold it.

    An object cannot grow. To go on after publishing it, we send it again: from memory while it is
    small, and otherwise by reading it back.
    """

    def __init__(self, bucket: Bucket, key: str, append: bool, before_commit: Callable[[], None]) -> None:
        self._bucket, self._key, self._before_commit = bucket, key, before_commit
        self._process = os.getpid()
        self._buffer = bytearray()
        self._stream: _Stream | None = None
        self._stored = bucket.head(key) if append else None  # what comes before the buffer
        self._has_news = self._stored is None
        self._is_open = True
        self._is_closed = False

    def _guarded(self, step: Callable[..., None], *arguments: object) -> None:
        if not self._is_open or os.getpid() != self._process:
            why = "belongs to the process that this one was forked from" if self._is_open else "has ended"
            message = f"The write of {self._bucket.url}{self._key} {why}."
            raise errors.fail(errors.FailedPreconditionError, message)
        try:
            step(*arguments)
        except BaseException:
            self.abort()  # An object with a hole must never be completed.
            raise

    def _earlier_chunks(self) -> Iterator[bytes]:
        if self._stored is None:
            return iter(())
        reader = self._bucket.open(self._key)
        found = self._bucket.head(self._key)
        if reader is None or found is None or found.etag != self._stored.etag:
            message = (
                f"{self._bucket.url}{self._key} was changed by another writer, so it cannot be added to."
            )
            raise errors.fail(errors.AbortedError, message)
        return chunks_of(reader)

    def _start_stream(self) -> None:
        earlier = self._earlier_chunks()
        try:
            self._stream = _Stream(self._bucket, self._key)
        except RuntimeError:  # No thread can start while Python exits, so the rest stays in memory.
            self._buffer[:0] = b"".join(earlier)
        else:
            for chunk in earlier:
                self._stream.send(chunk)
        self._stored = None

    def _write(self, data: memoryview) -> None:
        for start in range(0, len(data), limits.CHUNK_BYTES):
            self._has_news = True
            self._buffer += data[start : start + limits.CHUNK_BYTES]
            if self._stream is None and len(self._buffer) > self._bucket.part_bytes:
                self._start_stream()
            if self._stream is not None and len(self._buffer) >= limits.CHUNK_BYTES:
                self._stream.send(self._buffer)
                self._buffer.clear()

    def _publish(self, goes_on: bool) -> None:
        if not self._has_news:
            return
        if self._stored is not None and self._stored.length > self._bucket.part_bytes:
            self._start_stream()
        if self._stream is None:
            self._buffer[:0] = b"".join(self._earlier_chunks())
            self._stored = None
            self._before_commit()
            self._bucket.put(self._key, bytes(self._buffer))
        else:
            self._stream.send(self._buffer)
            self._buffer.clear()
            self._before_commit()
            self._stream.finish()
            self._stream = None
            if goes_on and (stored := self._bucket.head(self._key)) is None:
                message = f"{self._bucket.url}{self._key} was deleted while it was being written."
                raise errors.fail(errors.AbortedError, message)
            self._stored = stored if goes_on else None
        self._has_news = False

    def write(self, data: bytes | bytearray | memoryview) -> None:
        view = memoryview(data)
        if view.nbytes:
            self._guarded(self._write, view.cast("B"))

    def flush(self) -> None:
        self._guarded(self._publish, True)

    def close(self) -> None:
        if not self._is_closed:
            self._guarded(self._publish, False)
            self._is_closed = True
            self.abort()

    def close_if_open(self) -> None:
        if self._is_open and os.getpid() == self._process:
            self.close()

    def abort(self) -> None:
        self._is_open = False
        self._buffer = bytearray()
        stream, self._stream = self._stream, None
        if stream is not None and os.getpid() == self._process:
            stream.abort()


class ObjectWriter(Writer):
    """An atomic one publishes only when it is closed. Any other also when it is flushed or dropped."""

    def __init__(
        self, bucket: Bucket, key: str, before_commit: Callable[[], None], atomic: bool, append: bool = False
    ) -> None:
        self._upload = _Upload(bucket, key, append, before_commit)
        self.flush_rewrites = not atomic
        weakref.finalize(self, self._upload.abort if atomic else self._upload.close_if_open)

    def write(self, data: bytes | bytearray | memoryview) -> None:
        self._upload.write(data)

    def flush(self) -> None:
        if self.flush_rewrites:
            self._upload.flush()

    def close(self) -> None:
        self._upload.close()

    def abort(self) -> None:
        self._upload.abort()
