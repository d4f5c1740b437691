"""The pass that `snapshot` and `cache(filename)` share: read what is stored, or store what passes."""

from __future__ import annotations

from typing import Any

from everflow._src.core import errors
from everflow._src.core.log import get_logger
from everflow._src.data.blocks import Block
from everflow._src.data.persistence import fingerprints
from everflow._src.data.persistence.writing import RunWriter, Sharder
from everflow._src.data.stage import Context, Feed, QueueCursor, Stage
from everflow._src.storage import file_use
from everflow._src.storage.file_use import FileUse


def fingerprint_of(stage: Any, settings: dict[str, Any]) -> fingerprints.Fingerprint:
    """That of a stage's input, as it is now."""
    return fingerprints.of_pipeline(stage.input, settings, vars(stage).setdefault("_digests", {}))


def provenance_of(fingerprint: fingerprints.Fingerprint, stage: Stage, use: FileUse) -> dict[str, Any]:
    """What stored elements were made from, as plain data."""
    declared = fingerprints.declared_files(stage)
    return {"parts": fingerprint.parts, "declared": declared, "files": use.paths, "patterns": use.patterns}


def changed_files(provenance: dict[str, Any], stage: Stage) -> list[str]:
    """The source files that are not what they were. If there are none, they count as used once more."""
    use = FileUse(provenance["files"], provenance["patterns"])
    changed = sorted(set(provenance["declared"]) ^ set(fingerprints.declared_files(stage))) or use.changes()
    if not changed:
        file_use.note_all(use)
    return changed


class RecordingCursor(QueueCursor):
    """`feed` is over the stored elements or, while `use` is set, over the input that is being stored.

    Only a pass that reaches the end with no error is committed. A saved position names the unfinished
    run, from which a restored cursor copies the elements that it does not see again.
    """

    saved: tuple[str, ...] = ("pending", "feed", "started", "number")  # type: ignore[misc]
    feed: Feed | None = None
    started = False
    number = 0  # the fingerprint when the pass started

    def __init__(self, stage: Any, context: Context) -> None:
        super().__init__(stage, context)
        self.use: FileUse | None = None
        self._writer: RunWriter | None = None
        self._earlier: Any = None
        self._sharder = Sharder(None, context)

    def open_stored(self) -> Feed | None:
        """A pass over the stored elements, if they can be used. Otherwise it sets `number`."""
        raise NotImplementedError

    def new_writer(self, earlier: Any) -> RunWriter:
        raise NotImplementedError

    def commit(self, writer: RunWriter, use: FileUse) -> None:
        raise NotImplementedError

    def produce(self, limit: int) -> bool:
        if not self.started:
            self.started = True
            self._start()
        if self.feed is None:
            return False
        if self.use is None:
            return self._pass_on(self.feed.read(limit))
        try:
            with file_use.recording(self.use):
                return self._record(self.feed, self.use, limit)
        except BaseException as error:
            self._stop_recording(keep_marked=isinstance(error, KeyboardInterrupt | errors.CancelledError))
            if not isinstance(error, errors.OpError):
                raise
            self.pending.append(error)
            return True

    def _start(self) -> None:
        self.feed = self.open_stored()
        if self.feed is None:
            self.feed = self.context.open(self.stage.input)
            self.use = FileUse()
            for path in fingerprints.declared_files(self.stage.input):
                self.use.add(path)

    def _pass_on(self, block: Block | None) -> bool:
        if block is not None:
            self.pending.append(block)
        return block is not None

    def _record(self, feed: Feed, use: FileUse, limit: int) -> bool:
        writer = self._writer = self._writer or self._open_writer()
        if writer is None:
            self.use = None
            return True
        while (block := feed.read(limit)) is not None:
            self.pending.append(block)
            writer.write(block, self._sharder.shard_ids(block, writer.count))
            # A reader that knows the length may never ask for the end, so look for it now.
            if writer.count != self.stage.cardinality():
                return True
        if not self.context.workers.cancelled:
            self.commit(writer, use)
        self._stop_recording(keep_marked=False)
        return False

    def _open_writer(self) -> RunWriter | None:
        earlier, self._earlier = self._earlier, None
        try:
            return self.new_writer(earlier)
        except errors.DataLossError as error:
            get_logger().info("The rest of this restored pass is not stored: %s", error.message)
            return None

    def _stop_recording(self, keep_marked: bool) -> None:
        writer, self._writer, self.use = self._writer, None, None
        if writer is not None:
            writer.close(keep_marked)

    def get_state(self) -> dict[str, Any]:
        try:
            earlier = self._earlier if self._writer is None else self._writer.mark()
        except BaseException:
            self._stop_recording(keep_marked=True)
            raise
        use = self.use and [dict(self.use.paths), dict(self.use.patterns)]
        return {**super().get_state(), "earlier": earlier, "use": use}

    def set_state(self, state: dict[str, Any]) -> None:
        super().set_state(state)
        self._earlier = state["earlier"]
        self.use = state["use"] and FileUse(*state["use"])

    def close(self) -> None:
        self._stop_recording(keep_marked=True)
        super().close()
