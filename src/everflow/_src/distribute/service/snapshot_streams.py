"""Writes one part of a pipeline as one stream of a distributed snapshot.

It is safe to run again after a kill, and twice at once. A chunk is staged under a name of its own, and
is committed by a conditional put of the stream's record, which also has the position after it. Only
then does it move to where readers look. Whoever loses that put goes on from the winner's record.
"""

from __future__ import annotations

import contextlib
import dataclasses
import functools
import json
import secrets
import time
from collections.abc import Callable
from typing import Any

import google_crc32c
import numpy as np

from everflow._src.core import errors
from everflow._src.data import positions
from everflow._src.data.blocks import BLOCK_BYTES, BLOCK_ROWS, Block
from everflow._src.data.functions import Function
from everflow._src.data.passes import reading
from everflow._src.data.persistence import codec, manifests, runs
from everflow._src.data.persistence.layout import Layout, gathered
from everflow._src.data.running import streams_of
from everflow._src.data.stage import Context, Feed, Stage
from everflow._src.data.walking import walk
from everflow._src.distribute.service.snapshot_folder import UNCOMMITTED, SnapshotFolder
from everflow._src.storage import compression as compressions
from everflow._src.storage import files, limits

CHUNK_BYTES = 256 << 20
CHUNK_SECONDS = 30.0
_DRAWS_PER_STREAM = 1 << 48  # Philox blocks


@dataclasses.dataclass(frozen=True)
class Job:
    """A snapshot in the making. A chunk ends after `chunk_bytes` before compression, or `chunk_seconds`."""

    folder: SnapshotFolder
    compression: str
    chunk_bytes: int
    chunk_seconds: float


def write_stream(job: Job, stream: int, part: Stage, check_wanted: Callable[[], None]) -> None:
    """Returns once the whole part is in published chunks. `check_wanted` raises to stop it early."""
    while True:
        job.folder.check_current()
        record, etag = job.folder.record_of(stream)
        _publish(job, stream, record)
        if record["is_done"]:
            return
        files.makedirs(job.folder.stream_file(stream, UNCOMMITTED))
        with reading(part, functools.partial(_open, part, stream, record["position"])) as feed:
            if _Writer(job, stream, part, feed, check_wanted).write_rest(record, etag):
                return


def _open(part: Stage, stream: int, position: str | None, context: Context) -> Feed:
    if position is not None:
        return positions.restore(part, context, positions.from_bytes(position.encode()))[0]
    # With one seed, every part would otherwise draw the same numbers.
    for function in {item for item in walk(part) if isinstance(item, Function)}:
        for draws in streams_of(function, context):
            draws.reserve(np, stream * _DRAWS_PER_STREAM % 2**64)
    return context.open(part)


def _publish(job: Job, stream: int, record: dict[str, Any]) -> None:
    """Moves the last chunk into place, unless somebody has. The earlier ones were moved before it."""
    if record["staged"] is None:
        return
    target = files.join(job.folder.path, runs.CHUNKS, record["chunks"][-1][0])
    try:
        files.rename(job.folder.stream_file(stream, UNCOMMITTED, record["staged"]), target)
    except errors.OpError:
        if not files.exists(target):
            raise
    files.sync(files.parent(target))


class _Writer:
    def __init__(
        self, job: Job, stream: int, part: Stage, feed: Feed, check_wanted: Callable[[], None]
    ) -> None:
        self._job = job
        self._stream = stream
        self._part = part
        self._feed = feed
        self._check_wanted = check_wanted
        self._layout = Layout(part.structure)
        self._can_resume = True

    def write_rest(self, record: dict[str, Any], etag: str | None) -> bool:
        """False if another writer of this stream got ahead."""
        job, stream = self._job, self._stream
        while not record["is_done"]:
            name = f"chunk_{stream}_{len(record['chunks'])}"
            staged = f"{name}.{secrets.token_hex(8)}"
            path = job.folder.stream_file(stream, UNCOMMITTED, staged)
            try:
                count, checksum, position = self._write_chunk(path)
                job.folder.check_current()
            except BaseException:
                _discard(path)
                raise
            added = [[f"{name}_{count}", count, files.stat(path).length, checksum]] if count else []
            record = {
                "chunks": record["chunks"] + added,
                "staged": staged if count else None,
                "position": position,
                "is_done": position is None,
            }
            etag = files.put_if(job.folder.stream_file(stream, manifests.NAME), manifests.dumps(record), etag)
            if etag is None:
                return False  # The staged file stays: a put that was sent twice loses to itself.
            _publish(job, stream, record)
        return True

    def _write_chunk(self, path: str) -> tuple[int, int, str | None]:
        """Its count, its checksum, and the position after it, which is None at the end."""
        count = checksum = size = waiting_bytes = 0
        waiting: list[Block] = []
        position, deadline = None, time.monotonic() + self._job.chunk_seconds
        with compressions.compress(files.open_write(path), self._job.compression) as file:
            while True:
                self._check_wanted()
                if (block := self._feed.read(BLOCK_ROWS)) is not None:
                    waiting.append(self._layout.to_stored(block))
                    count, waiting_bytes = count + block.size, waiting_bytes + block.nbytes
                    if size + waiting_bytes >= self._job.chunk_bytes or time.monotonic() >= deadline:
                        position = self._position()
                is_last = block is None or position is not None
                if waiting and (is_last or waiting_bytes >= BLOCK_BYTES // 2):
                    framed = codec.encode(gathered(waiting), self._layout.dtypes)
                    file.write(framed.data)
                    framed.flags.writeable = False
                    checksum = google_crc32c.extend(checksum, framed)
                    waiting, waiting_bytes, size = [], 0, size + len(framed)
                if is_last:
                    break
        files.sync(path)
        files.sync(files.parent(path))
        return count, checksum, position

    def _position(self) -> str | None:
        """None where there is none to be had, or it is too large. The chunk then runs to the end."""
        if self._can_resume:
            with contextlib.suppress(errors.UnimplementedError):
                text = positions.to_bytes(positions.save(self._part, self._feed, None)).decode()
                if len(json.dumps(text)) < limits.MAX_METADATA_BYTES // 2:
                    return text
        self._can_resume = False
        return None


def _discard(path: str) -> None:
    with contextlib.suppress(errors.OpError):
        files.remove(path)
