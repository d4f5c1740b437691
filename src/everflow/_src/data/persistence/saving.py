"""Runs a save: in one go, with checkpoints to go on from, or as the elements pass."""

from __future__ import annotations

import os
from collections.abc import Mapping
from contextlib import closing, suppress
from typing import Any

import everflow as tf
from everflow._src.core import errors
from everflow._src.core.log import get_logger
from everflow._src.data import passes, positions
from everflow._src.data.blocks import BLOCK_ROWS
from everflow._src.data.functions import Call
from everflow._src.data.persistence import fingerprints, folders
from everflow._src.data.persistence.layout import Layout
from everflow._src.data.persistence.recording import RecordingCursor
from everflow._src.data.persistence.writing import RunWriter, Sharder
from everflow._src.data.stage import INFINITE, Context, Cursor, Feed, Transform, invalid
from everflow._src.saving.checkpoint.python_state import PythonState
from everflow._src.storage.file_use import FileUse


class Save(Transform):
    """The arguments of a save. Read as a dataset, it gives its input's elements and commits at their end."""

    path: bytes
    compression: str
    shard_function: Call | None

    def __post_init__(self) -> None:
        if self.input.cardinality() == INFINITE:
            raise invalid("An infinite dataset cannot be saved. Use `take` to end it.")

    def cardinality(self) -> int:
        return self.input.cardinality()

    def new_writer(self, earlier: Any = None) -> RunWriter:
        return RunWriter(os.fsdecode(self.path), Layout(self.structure), self.compression, earlier=earlier)

    def open(self, context: Context) -> Cursor:
        return _SaveCursor(self, context)


class _SaveCursor(RecordingCursor):
    def __init__(self, stage: Save, context: Context) -> None:
        super().__init__(stage, context)
        self._sharder = Sharder(stage.shard_function, context)

    def open_stored(self) -> Feed | None:
        return None

    def new_writer(self, earlier: Any) -> RunWriter:
        try:
            return self.stage.new_writer(earlier)  # type: ignore[no-any-return]
        except errors.DataLossError as error:  # A cache may go on unstored, but a save may not.
            message = f"The save cannot go on from this position: {error.message}"
            raise errors.fail(errors.FailedPreconditionError, message) from None

    def commit(self, writer: RunWriter, use: FileUse) -> None:
        writer.commit()


def run(stage: Save) -> None:
    with closing(stage.new_writer()) as writer, passes.reading(stage.input) as feed:
        sharder = Sharder(stage.shard_function, feed.context)
        while (block := feed.read(BLOCK_ROWS)) is not None:
            writer.write(block, sharder.shard_ids(block, writer.count))
        writer.commit()


class _Progress(PythonState):
    """How far a save has come: its unfinished run, and the position in its input."""

    writer: RunWriter
    feed: Feed

    def __init__(self, stage: Save) -> None:
        self._stage = stage
        self._fingerprint = int(fingerprints.with_files(stage))
        self._restored: Any = None

    def serialize(self) -> bytes:
        mark = self.writer.mark()
        return positions.to_bytes(
            {
                "fingerprint": self._fingerprint,
                "mark": {**mark, "counts": list(mark["counts"].items())},
                "position": positions.save(self._stage, self.feed, None),
            }
        )

    def deserialize(self, string_value: bytes) -> None:
        self._restored = positions.from_bytes(string_value)

    def resumed_writer(self) -> RunWriter | None:
        """A writer that has the elements up to the restored checkpoint, if the save can go on from that."""
        if self._restored is None:
            return None
        folder, mark = os.fsdecode(self._stage.path), self._restored["mark"]
        reason = "its arguments, its pipeline or its source files have changed"
        if self._restored["fingerprint"] == self._fingerprint:
            reason = "the unfinished data is gone or damaged"
            with suppress(errors.DataLossError):
                if folders.current_run_id(folder) == mark["run_id"]:
                    return None  # That save was finished, so this is another.
                return self._stage.new_writer({**mark, "counts": dict(mark["counts"])})
        get_logger().warning(
            "The save to %s starts from the beginning, not its checkpoint: %s.", folder, reason
        )
        return None

    def restored_feed(self, context: Context) -> Feed:
        return positions.restore(self._stage, context, self._restored["position"])[0]


def run_with_checkpoints(stage: Save, arguments: Mapping[str, Any]) -> None:
    """`arguments` are those of a `CheckpointManager`. Each element is one step."""
    if "checkpoint" in arguments:
        raise ValueError("Invalid `checkpoint_args`. They must not include 'checkpoint'.")
    progress = _Progress(stage)
    manager = tf.train.CheckpointManager(tf.train.Checkpoint(everflow_save=progress), **arguments)
    manager.checkpoint.restore(manager.latest_checkpoint).expect_partial()
    resumed = progress.resumed_writer()
    with (
        closing(resumed or stage.new_writer()) as writer,
        passes.reading(stage.input, progress.restored_feed if resumed else None) as feed,
    ):
        progress.writer, progress.feed = writer, feed
        sharder, until_due = Sharder(stage.shard_function, feed.context), 1
        while (block := feed.read(min(until_due, BLOCK_ROWS))) is not None:
            writer.write(block, sharder.shard_ids(block, writer.count))
            if (counter := arguments.get("step_counter")) is not None:
                counter.assign_add(block.size)
            if not (until_due := until_due - block.size):
                until_due = max(manager.checkpoint_interval or 1, 1) if manager.save() else 1
        writer.commit()
