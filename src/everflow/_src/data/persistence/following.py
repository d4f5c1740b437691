"""Reads a distributed snapshot while it is written: each chunk as it arrives, until it is done."""

from __future__ import annotations

import functools
import os
import time
from typing import Any

from everflow._src.core import errors
from everflow._src.core.log import get_logger
from everflow._src.data.blocks import Block
from everflow._src.data.dataset import Dataset
from everflow._src.data.dataset_base import staged
from everflow._src.data.functions import Call
from everflow._src.data.persistence import manifests, runs
from everflow._src.data.persistence.layout import Layout
from everflow._src.data.persistence.reading import StoredRun, StoredShard
from everflow._src.data.running import Runner
from everflow._src.data.stage import Context, Cursor, Effects, Feed, Stage
from everflow._src.data.structure import Structure
from everflow._src.storage import file_use, files

_SHORTEST_POLL_SECONDS = 0.05
_LONGEST_POLL_SECONDS = 2.0
_QUIET_SECONDS = 300.0


def job_id(folder: str) -> str:
    """That of our job which writes, or wrote, the folder. Empty if there is none."""
    path = files.join(folder, runs.JOB)
    try:
        return str(manifests.parse(files.read_limited(path), path).get("id", ""))
    except (errors.NotFoundError, errors.FailedPreconditionError):  # The latter if `folder` is a file.
        return ""


def follow(run: runs.Run, structure: Structure, reading: dict[str, Any]) -> Dataset:
    parameters = {name: reading[name] for name in ("reader", "shards_structure")}
    parameters |= {"folder": run.folder, "job": job_id(run.folder), "compression": run.compression}
    return staged("_LoadDataset", Follow, None, structure, **parameters)


class Follow(Stage):
    folder: str
    job: str
    compression: str
    reader: Call
    shards_structure: Structure

    own_effects = Effects.READS  # Reading ahead would wait for chunks that nobody has asked for.

    def open(self, context: Context) -> Cursor:
        return _FollowCursor(self, context)


class _FollowCursor(Cursor):
    saved = ("feed",)
    feed: Feed | None = None

    def read(self, limit: int) -> Block | None:
        if self.feed is None:
            chunks = ArrivingChunks(self.stage.shards_structure, self.stage)
            self.feed = self.context.open(Runner(self.stage.reader, self.context)([chunks])[0])
        return self.feed.read(limit)


class ArrivedChunk(StoredRun):
    """A run of just the chunk whose name is `run_id`."""

    compression: str

    @functools.cached_property
    def run(self) -> runs.Run:
        chunk = runs.named_chunk(self.folder, self.run_id)
        kinds, structure = Layout(self.structure).dtypes, self.structure
        description = runs.DISTRIBUTED, kinds, [chunk], chunk.count, self.compression, structure
        return runs.Run(self.folder, self.run_id, *description)


class ArrivingChunks(Stage):
    """A dataset for each chunk."""

    snapshot: Follow

    own_effects = Effects.READS

    def open(self, context: Context) -> Cursor:
        return _ArrivalCursor(self, context)


class _ArrivalCursor(Cursor):
    saved = ("given",)

    def __init__(self, stage: ArrivingChunks, context: Context) -> None:
        super().__init__(stage, context)
        self.given: set[str] = set()
        self._waiting: list[str] = []
        self._is_done = False

    def read(self, limit: int) -> Block | None:
        if not (self._waiting or self._is_done):
            try:
                self._wait()
            except (errors.OpError, ValueError) as error:
                # Neither `ignore_errors` nor a caller may read on, as if nothing were missing.
                self.context.workers.cancel(str(error))
                raise
        if not self._waiting:
            return None
        snapshot, name = self.stage.snapshot, self._waiting.pop()
        self.given.add(name)
        folder = files.join(snapshot.folder, runs.CHUNKS)
        file_use.note_file(files.join(folder, name))
        chunk = ArrivedChunk(snapshot.structure, folder, name, snapshot.compression)
        return Block([[StoredShard(snapshot.structure, chunk, 0)]], 1)

    def _wait(self) -> None:
        workers, pause, warn_at = self.context.workers, _SHORTEST_POLL_SECONDS, _QUIET_SECONDS
        start = time.monotonic()
        while True:
            self._look()
            if self._waiting or self._is_done:
                return
            if time.monotonic() - start > warn_at:
                message = "No chunk has come to %s for %d s. If its job has stopped, start that again."
                get_logger().warning(message, self.stage.snapshot.folder, warn_at)
                warn_at *= 2
            with workers.changed:
                if workers.changed.wait_for(lambda: workers.cancelled, pause):
                    raise workers.cancellation()
            pause = min(pause * 1.3, _LONGEST_POLL_SECONDS)

    def _look(self) -> None:
        folder = self.stage.snapshot.folder
        if failure := runs.failure_of(folder):
            raise failure
        if is_done := files.exists(files.join(folder, runs.DONE)):
            names = [os.path.basename(path) for path in runs.open_run(folder).paths]
        else:
            chunks = files.join(folder, runs.CHUNKS)
            names = [name for _, _, name in runs.listed_chunks(chunks)] if files.isdir(chunks) else []
        if job_id(folder) != self.stage.snapshot.job or not self.given.issubset(names):
            raise errors.fail(errors.AbortedError, f"{folder} was removed or replaced while it was read.")
        self._waiting, self._is_done = [name for name in reversed(names) if name not in self.given], is_done
