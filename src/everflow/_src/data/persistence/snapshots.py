"""`snapshot`: a folder for each fingerprint, whose run is replaced when a source file changes."""

from __future__ import annotations

import os
from contextlib import suppress
from typing import Any

from everflow._src.core import errors
from everflow._src.core.log import get_logger
from everflow._src.data.functions import Call
from everflow._src.data.persistence import fingerprints, folders, reading, recording, runs
from everflow._src.data.persistence.fingerprints import Fingerprint
from everflow._src.data.persistence.layout import Layout
from everflow._src.data.persistence.runs import Run
from everflow._src.data.persistence.writing import RunWriter, Sharder
from everflow._src.data.stage import Context, Cursor, Feed, Transform
from everflow._src.data.structure import Structure
from everflow._src.storage import files
from everflow._src.storage.file_use import FileUse


class Snapshot(Transform):
    """With no `shard_function`, the elements go to each of `shard_count` shards in turn."""

    path: bytes
    compression: str
    shard_function: Call | None
    shard_count: int
    reader: Call
    has_own_reader: bool
    shards_structure: Structure

    def cardinality(self) -> int:
        return self.input.cardinality()

    def fingerprint(self) -> Fingerprint:
        sharding = (self.shard_function, self.shard_count)
        return recording.fingerprint_of(self, {"the compression": self.compression, "the sharding": sharding})

    def open(self, context: Context) -> Cursor:
        return _SnapshotCursor(self, context)


def _committed(folder: str) -> Run | None:
    """The folder's run, if it says what it was made from."""
    if not files.exists(files.join(folder, folders.METADATA)):
        return None
    run = runs.open_run(folder)
    return run if run.manifest and run.manifest["provenance"] else None


def _provenance(run: Run) -> dict[str, Any]:
    return (run.manifest or {})["provenance"]


class _SnapshotCursor(recording.RecordingCursor):
    def __init__(self, stage: Snapshot, context: Context) -> None:
        super().__init__(stage, context)
        self._root = os.fsdecode(stage.path)
        self._sharder = Sharder(stage.shard_function, context, stage.shard_count)

    @property
    def _folder(self) -> str:
        return files.join(self._root, str(self.number))

    def open_stored(self) -> Feed | None:
        fingerprint = self.stage.fingerprint()
        self.number = fingerprint.number
        run = _committed(self._folder)
        if run is None:
            self._explain_miss(fingerprint)
            return None
        if changed := recording.changed_files(_provenance(run), self.stage.input):
            message = "Writing the snapshot at %s again, because its source changed: %s."
            get_logger().warning(message, self._folder, fingerprints.summary(changed))
            return None
        folders.tidy(self._folder)
        return reading.open_feed(self.stage, run, self.context)

    def _explain_miss(self, fingerprint: Fingerprint) -> None:
        with suppress(errors.OpError):
            others = runs.snapshots_in(self._root)
            newest_first = sorted(
                others, key=lambda f: -files.stat(files.join(f, folders.METADATA)).mtime_nsec
            )
            if run := next(filter(None, map(_committed, newest_first)), None):
                message = "Writing a new snapshot at %s. Its pipeline differs from that of %s in %s."
                changes = fingerprint.differences(_provenance(run)["parts"])
                get_logger().warning(message, self._folder, run.folder, changes)

    def new_writer(self, earlier: Any) -> RunWriter:
        stage = self.stage
        is_indexed = stage.shard_function is None
        return RunWriter(self._folder, Layout(stage.structure), stage.compression, is_indexed, earlier)

    def commit(self, writer: RunWriter, use: FileUse) -> None:
        fingerprint = self.stage.fingerprint()
        if fingerprint.number != self.number:
            message = "The snapshot at %s is not kept: a variable or function that it uses changed meanwhile."
            get_logger().warning(message, self._folder)
        elif not self._is_fresh():
            writer.commit(str(self.number), recording.provenance_of(fingerprint, self.stage.input, use))

    def _is_fresh(self) -> bool:
        """Whether another writer has finished first. Its readers then keep what they have seen."""
        run = _committed(self._folder)
        return run is not None and not recording.changed_files(_provenance(run), self.stage.input)
