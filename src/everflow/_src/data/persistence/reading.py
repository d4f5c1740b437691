"""The stages that read a run: `load`, and the shards that a `reader_func` gets."""

from __future__ import annotations

import dataclasses
import functools
import os
from collections.abc import Iterator
from typing import Any

from everflow._src.core import errors
from everflow._src.data.blocks import Block
from everflow._src.data.functions import Call
from everflow._src.data.persistence import folders, runs
from everflow._src.data.persistence.layout import Layout
from everflow._src.data.persistence.manifests import damaged
from everflow._src.data.persistence.runs import Run
from everflow._src.data.persistence.shards import Position, ShardReader, Tally
from everflow._src.data.running import Runner
from everflow._src.data.stage import UNKNOWN, Context, Cursor, Feed, QueueCursor, Stage
from everflow._src.data.stages.sources import Elements
from everflow._src.data.structure import Structure
from everflow._src.storage import file_use, files


class StoredRun(Stage):
    """What the shards of one pass share. A restored iterator finds the run again by its id."""

    folder: str
    run_id: str

    @functools.cached_property
    def run(self) -> Run:
        run = runs.find_held(self.folder, self.run_id) or runs.open_run(self.folder)
        if run.run_id != self.run_id:
            raise errors.fail(
                errors.FailedPreconditionError,
                f"{self.folder} has been written again since this iterator's position was saved, "
                "so the position no longer fits. Make a new iterator.",
            )
        return run

    @functools.cached_property
    def layout(self) -> tuple[Layout, bool]:
        return self.run.layout(self.structure)

    @functools.cached_property
    def tally(self) -> Tally:
        return Tally()

    def get_shared(self) -> Any:
        return [dict(self.tally.counts), self.tally.indices]

    def set_shared(self, shared: Any) -> None:
        self.tally.counts, self.tally.indices = shared


class StoredShard(Stage):
    stored: StoredRun
    index: int

    def open(self, context: Context) -> Cursor:
        return _ShardCursor(self, context)


class _ShardCursor(QueueCursor):
    def __init__(self, stage: StoredShard, context: Context) -> None:
        super().__init__(stage, context)
        self.reader = ShardReader.of(stage.stored.run, stage.index)
        self.ended = False

    def produce(self, limit: int) -> bool:
        if self.ended:
            return False
        self.ended = True  # After an error there is no telling where the next element starts.
        stored: StoredRun = self.stage.stored
        found = self.reader.read()
        if found is None:
            stored.tally.finish(stored.run, self.stage.index, self.reader.position.count)
            return False
        layout, has_index = stored.layout
        for block in found:
            if has_index:
                stored.tally.note_indices(block.columns[0])
            own = Block(block.columns[has_index:], block.size)
            self.pending.append(layout.from_stored(own, self.reader.path))
        self.ended = False
        return True

    def get_state(self) -> dict[str, Any]:
        position = dataclasses.asdict(self.reader.position)
        return {"position": position, "pending": self.pending, "ended": self.ended}

    def set_state(self, state: dict[str, Any]) -> None:
        self.reader.position = Position(**state["position"])
        self.pending, self.ended = state["pending"], state["ended"]

    def close(self) -> None:
        self.reader.close()


def open_feed(stage: Any, run: Run, context: Context) -> Feed:
    """A pass over `run` through the `reader` of a stage that has the reading parameters of `Load`."""
    run.check_files()
    for path in run.paths:
        file_use.note_file(path)
    stored = StoredRun(stage.structure, run.folder, run.run_id)
    vars(stored)["run"] = run
    shards = [StoredShard(stage.structure, stored, index) for index in range(len(run.shards))]
    if len(shards) == 1 and not stage.has_own_reader:
        return context.open(shards[0])
    datasets = Elements.of(stage.shards_structure, Block([shards], len(shards)))
    return context.open(Runner(stage.reader, context)([datasets])[0])


def check_compression(run: Run, given: str | None) -> None:
    has_data = run.kind == runs.DISTRIBUTED or run.manifest is not None or run.shards
    if given is None or given == run.compression or not has_data:
        return
    message = (
        f"{run.folder} was written with {run.compression or 'no'} compression, but {given or 'NONE'} was "
        "given. Leave `compression` out, and it is detected."
    )
    raise ValueError(message) if run.kind == runs.DISTRIBUTED else damaged(message)


class Load(Stage):
    """Holds the run that was current when it was made, which is `opened` or else found at `path`."""

    path: bytes
    opened: Run | None
    compression: str | None
    reader: Call
    has_own_reader: bool
    shards_structure: Structure

    not_fingerprinted = ("opened", "compression")

    def __post_init__(self) -> None:
        run = self.opened
        if run is None:
            folder = runs.locate(os.fsdecode(self.path))
            file_use.note_file(files.join(folder, folders.METADATA))
            run = runs.open_run(folder)
        vars(self)["_run"] = run
        check_compression(run, self.compression)
        run.layout(self.structure)

    @property
    def run(self) -> Run:
        return vars(self)["_run"]

    def cardinality(self) -> int:
        return UNKNOWN if self.run.count is None else self.run.count

    def source_files(self) -> Iterator[str]:
        return iter(self.run.paths)

    def open(self, context: Context) -> Cursor:
        return _LoadCursor(self, context)


class _LoadCursor(Cursor):
    saved = ("feed", "started")
    feed: Feed | None = None
    started = False

    def read(self, limit: int) -> Block | None:
        if not self.started:
            self.started = True
            self.feed = open_feed(self.stage, self.stage.run, self.context)
        return None if self.feed is None else self.feed.read(limit)
