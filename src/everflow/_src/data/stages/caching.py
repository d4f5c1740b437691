"""`cache()` in memory."""

from __future__ import annotations

from typing import Any

from everflow._src.data import blocks
from everflow._src.data.blocks import BLOCK_BYTES, Block
from everflow._src.data.stage import Context, Cursor, Feed, Transform
from everflow._src.storage import file_use

_SMALL_BYTES = BLOCK_BYTES // 16


class MemoryCache(Transform):
    """Keeps the elements of the first pass that reaches the end."""

    def cardinality(self) -> int:
        return self.input.cardinality()

    def open(self, context: Context) -> Cursor:
        return _CacheCursor(self, context)

    def get_shared(self) -> Any:
        return {"blocks": vars(self).get("_blocks")}

    def set_shared(self, shared: Any) -> None:
        vars(self)["_blocks"] = shared["blocks"]


class _CacheCursor(Cursor):
    """Reads `input` into `kept` until the cache is complete; a later pass has no input and reads that."""

    saved = ("input", "kept", "count", "index")

    def __init__(self, stage: MemoryCache, context: Context) -> None:
        super().__init__(stage, context)
        is_complete = stage.get_shared()["blocks"] is not None
        self.input: Feed | None = None if is_complete else context.open(stage.input)
        self.kept: list[Block] | None = None if is_complete else []
        self.count = 0
        self.index = 0
        self._expected = stage.cardinality()
        self._use = file_use.FileUse()

    def read(self, limit: int) -> Block | None:
        if self.input is None:
            cached = self.stage.get_shared()["blocks"]
            if not self.index and (use := vars(self.stage).get("_use")):
                file_use.note_all(use)  # for a snapshot further on, which does not see the files being read
            self.index += 1
            return cached[self.index - 1] if self.index <= len(cached) else None
        with file_use.recording(self._use):
            block = self.input.read(limit)
        if self.kept is not None:
            if block is not None:
                self.kept.append(block)
                self.count += block.size
            if block is None or self.count == self._expected:
                self._complete(self.kept)
        return block

    def _complete(self, kept: list[Block]) -> None:
        self.kept = None
        if self.stage.get_shared()["blocks"] is None:
            vars(self.stage)["_use"] = self._use
            self.stage.set_shared({"blocks": _coalesced(kept)})


def _coalesced(kept: list[Block]) -> list[Block]:
    """The same elements, with runs of small blocks joined so that later passes go a block at a time."""
    result: list[Block] = []
    run: list[Block] = []
    run_bytes = 0
    kept.reverse()
    while kept:
        block = kept.pop()
        size = block.nbytes
        if size < _SMALL_BYTES:
            run.append(block)
            run_bytes += size
        if run and (size >= _SMALL_BYTES or run_bytes >= BLOCK_BYTES or not kept):
            whole = blocks.joined(run)
            columns = [c if (array := blocks.stacked(c)) is None else array for c in whole.columns]
            result.append(Block(columns, whole.size))
            run, run_bytes = [], 0
        if size >= _SMALL_BYTES:
            result.append(block)
    return result
