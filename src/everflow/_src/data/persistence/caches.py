"""`cache(filename)`: a tensor bundle with one key for each component of each element.

A bundle cannot be continued, so the elements first go to a run in `<filename>.partial`.
"""

from __future__ import annotations

import functools
import os
import re
from collections.abc import Sequence
from contextlib import ExitStack, suppress
from typing import Any

import numpy as np

from everflow._src.core import errors
from everflow._src.core.dtypes import DType
from everflow._src.core.log import get_logger
from everflow._src.data.blocks import BLOCK_BYTES, Block, byte_size
from everflow._src.data.persistence import fingerprints, folders, manifests, recording
from everflow._src.data.persistence.layout import Layout, gathered
from everflow._src.data.persistence.shards import ShardReader
from everflow._src.data.persistence.writing import RunWriter
from everflow._src.data.stage import Context, Cursor, Feed, Stage, Transform, invalid
from everflow._src.data.stages.caching import MemoryCache
from everflow._src.saving import structures
from everflow._src.storage import bundle, file_use, files, table
from everflow._src.storage.file_use import FileUse
from everflow._src.storage.filesystem import Closing

KEY = re.compile(rb" *\d+_ *\d+")


def _key(element: int, component: int, width: int) -> bytes:
    return b"%7d_%*d" % (element, len(str(width - 1)), component)


def _notes_path(prefix: str) -> str:
    return f"{prefix}.{manifests.NAME}"


def _index_version(prefix: str) -> str | None:
    found = files.find(f"{prefix}.index")
    return None if found is None else found.etag


def read_notes(prefix: str) -> dict[str, Any] | None:
    """The spec and provenance of the cache, where they are known. It can be read without them."""
    with suppress(errors.DataLossError):
        notes = manifests.read(_notes_path(prefix))
        if notes.get("index") == _index_version(prefix):
            return notes
    return None


def _lists_nothing(index_path: str) -> bool:
    with suppress(errors.OpError), files.open_read(index_path) as file:
        return [key for key, _ in table.read_table(file, index_path)] == [b""]
    return False


class CacheReader(Closing):
    """Reads the stored tensors of any element. It never mixes in those of a later commit."""

    def __init__(self, prefix: str) -> None:
        self.prefix = prefix
        self.dtypes: list[DType] = []
        self.count = 0
        self._files = ExitStack()
        try:
            self._bundle = self._files.enter_context(bundle.BundleReader(prefix, streamed=True))
        except errors.DataLossError:
            if not _lists_nothing(f"{prefix}.index"):  # TensorFlow's empty cache has no data file.
                raise
            return
        keys = self._bundle.keys()
        if not all(map(KEY.fullmatch, keys)):
            self.close()
            raise invalid(f"{prefix}.index is not that of a dataset cache. Is it a checkpoint?")
        first = [key for key in keys if key.startswith(b"      0_")]
        self.dtypes = [self._bundle.info(key).dtype for key in first]
        self.count = len(keys) // max(len(first), 1)
        if len(keys) != self.count * len(first):
            self.close()
            raise manifests.damaged(f"{prefix}.index lacks some components of its elements.")

    def element(self, index: int) -> list[np.ndarray]:
        keys = [_key(index, component, len(self.dtypes)) for component in range(len(self.dtypes))]
        if not all(key in self._bundle for key in keys):
            raise manifests.damaged(f"{self.prefix}.index lacks element {index}.")
        values = list(map(self._bundle.read, keys))
        if any(value.dtype != kind.numpy for value, kind in zip(values, self.dtypes, strict=True)):
            raise manifests.damaged(f"{self.prefix}.index gives element {index} other dtypes than the first.")
        return values

    def close(self) -> None:
        self._files.close()


class CachedElements(Stage):
    prefix: str

    def open(self, context: Context) -> Cursor:
        return _CachedCursor(self, context)


class _CachedCursor(Cursor):
    saved = ("index", "count", "failed")
    index = 0
    count: int | None = None
    failed = False
    _reader: CacheReader | None = None

    @functools.cached_property
    def _layout(self) -> Layout:
        return Layout(self.stage.structure)

    def _open(self) -> CacheReader:
        reader = self._reader = CacheReader(self.stage.prefix)
        if reader.count and reader.dtypes != self._layout.dtypes:
            raise invalid(
                f"The cache at {reader.prefix} holds the dtypes {[k.name for k in reader.dtypes]}, "
                f"which do not fit {self.stage.structure}. Delete its files, or give another filename."
            )
        if self.count not in (None, reader.count):
            message = f"The cache at {reader.prefix} has changed since this iterator's position was saved."
            raise errors.fail(errors.FailedPreconditionError, message)
        self.count = reader.count
        return reader

    def read(self, limit: int) -> Block | None:
        if self.failed:
            return None
        self.failed = True
        reader = self._reader or self._open()
        rows: list[list[np.ndarray]] = []
        size = 0
        while len(rows) < limit and size < BLOCK_BYTES and self.index < reader.count:
            rows.append(reader.element(self.index))
            size += byte_size(rows[-1])
            self.index += 1
        block = self._layout.from_stored(gathered([Block.of_rows(rows)]), reader.prefix) if rows else None
        self.failed = False
        return block

    def close(self) -> None:
        if self._reader is not None:
            self._reader.close()


class FileCache(Transform):
    filename: bytes

    def cardinality(self) -> int:
        return self.input.cardinality()

    @functools.cached_property
    def _in_memory(self) -> Stage:
        return MemoryCache(self.structure, self.input)

    def open(self, context: Context) -> Cursor:
        # A name that is computed may turn out empty, and elements with no components would leave no keys.
        if not self.filename or not self.structure.components:
            return context.open(self._in_memory)
        return _FileCacheCursor(self, context)


class _FileCacheCursor(recording.RecordingCursor):
    def __init__(self, stage: FileCache, context: Context) -> None:
        super().__init__(stage, context)
        self._prefix = os.fsdecode(stage.filename)
        self._partial = f"{self._prefix}.partial"

    def open_stored(self) -> Feed | None:
        if not bundle.exists(self._prefix):
            return None
        self._clean_up_after_others()
        if not vars(self.stage).get("_is_checked"):
            vars(self.stage)["_is_checked"] = True
            self._warn_if_stale()
        file_use.note_file(f"{self._prefix}.index")
        return self.context.open(CachedElements(self.stage.structure, self._prefix))

    def _warn_if_stale(self) -> None:
        """As in TensorFlow, the name alone identifies a cache, so it is used all the same."""
        if notes := read_notes(self._prefix):
            fingerprint, earlier = recording.fingerprint_of(self.stage, {}), notes["provenance"]
            changes = fingerprints.summary(recording.changed_files(earlier, self.stage.input))
            if fingerprint.parts != earlier["parts"]:
                changes = fingerprint.differences(earlier["parts"])
            if changes:
                message = (
                    "The cache at %s may be stale, given a change in %s. Delete its files to rebuild it."
                )
                get_logger().warning(message, self._prefix, changes)

    def _clean_up_after_others(self) -> None:
        with suppress(errors.OpError):
            bundle.tidy(self._prefix)
            if files.isdir(self._partial):
                files.open_atomic(_notes_path(self._prefix)).abort()  # Takes over a staged file.
        self._tidy(sweep=True)

    def new_writer(self, earlier: Any) -> RunWriter:
        files.makedirs(files.parent(self._partial))
        with files.lock(files.parent(self._partial), shared=True):
            return RunWriter(self._partial, Layout(self.stage.structure), "", earlier=earlier)

    def commit(self, writer: RunWriter, use: FileUse) -> None:
        if bundle.exists(self._prefix):
            return
        with bundle.BundleWriter(self._prefix) as target:
            for shard in writer.finish().values():
                with ShardReader(shard, writer.dtypes, "") as reader:
                    _copy(reader, target, writer.dtypes)
        provenance = recording.provenance_of(recording.fingerprint_of(self.stage, {}), self.stage.input, use)
        notes = {"index": _index_version(self._prefix), "provenance": provenance}
        with suppress(
            TypeError, ValueError
        ):  # A cache needs no spec, so it takes those that have no stored form.
            notes["element_spec"] = structures.to_bytes(self.stage.structure.spec).hex()
        manifests.write(_notes_path(self._prefix), notes)

    def _stop_recording(self, keep_marked: bool) -> None:
        was_writing = self._writer is not None
        super()._stop_recording(keep_marked)
        if was_writing:
            self._tidy(sweep=not keep_marked)

    def _tidy(self, sweep: bool) -> None:
        """Removes the partial folder if it can. The parent's lock keeps new writers out of it."""
        with suppress(errors.OpError):
            if files.isdir(self._partial) and (lock := files.try_lock(files.parent(self._partial))):
                with lock:
                    if sweep:
                        folders.tidy(self._partial)
                    if not files.listdir(self._partial):
                        files.rmtree(self._partial)


def _copy(reader: ShardReader, target: bundle.BundleWriter, kinds: Sequence[DType]) -> None:
    rows = (row for block in reader for row in block.rows())
    for index, row in enumerate(rows):
        for component, (value, kind) in enumerate(zip(row, kinds, strict=True)):
            target.add(_key(index, component, len(kinds)), np.asarray(value), kind)
