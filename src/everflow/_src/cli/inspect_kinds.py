"""The kinds of stored things that `inspect` and `verify` know. A new one is a class listed in `KINDS`."""

from __future__ import annotations

import functools
import itertools
from collections.abc import Callable, Iterator

from everflow._src.cli import inspect_values
from everflow._src.cli.inspect_checkpoints import CheckpointFiles
from everflow._src.cli.inspect_models import SavedModelFiles
from everflow._src.cli.stored import Advance, Report, Stored
from everflow._src.core import errors
from everflow._src.data.blocks import Block
from everflow._src.data.persistence import caches, folders, runs
from everflow._src.data.persistence.layout import Layout, structure_from_bytes, structure_of_dtypes
from everflow._src.data.persistence.shards import ShardReader, Tally
from everflow._src.storage import bundle, files, patterns, records

_SAMPLED_RECORDS = 1000


def problem_of(error: Exception) -> str:
    return error.message if isinstance(error, errors.OpError) else str(error)


class RecordFile(Stored):
    kind = "TFRecord file"

    def __init__(self, path: str) -> None:
        self.path = path
        self._compression = records.detect_compression(path)

    @classmethod
    def find(cls, path: str) -> list[Callable[[], Stored]]:
        return [lambda: cls(path)] if files.exists(path) and not files.isdir(path) else []

    def _blocks(self) -> Iterator[records.RecordBlock]:
        with records.RecordReader(self.path, self._compression) as reader:
            yield from reader

    def describe(self, shown: int) -> Report:
        count, sample = 0, list[bytes]()
        for block in self._blocks():
            wanted = max(shown, 0 if count else _SAMPLED_RECORDS) - count
            sample += block[: max(wanted, 0)].tolist()
            count += len(block)
        return {
            "compression": self._compression or None,
            "count": count,
            "bytes": files.stat(self.path).length,
            "element_spec": "TensorSpec(shape=(), dtype=tf.string, name=None)",
            **inspect_values.describe_records(sample, shown),
        }

    def verify(self, advance: Advance) -> Report:
        count, problems = 0, []
        try:
            for block in self._blocks():
                count += len(block)
                advance(len(block))
        except errors.OpError as error:
            problems.append(error.message)
        return {"count": count, "problems": problems}


class SavedDataset(Stored):
    def __init__(self, folder: str) -> None:
        self.path = folder
        self._run = runs.open_run(folder)
        self.kind = self._run.kind
        self._layout, self._has_index = self._run.layout(self._run.structure)

    @classmethod
    def find(cls, path: str) -> list[Callable[[], Stored]]:
        if not files.isdir(path):
            return []
        inner = [] if files.exists(files.join(path, folders.METADATA)) else runs.snapshots_in(path)
        return [functools.partial(cls, folder) for folder in inner or [runs.locate(path)]]

    def expected_count(self) -> int | None:
        return self._run.count

    def _blocks(self, index: int, tally: Tally) -> Iterator[Block]:
        runs.check_size(self._run.shards[index])
        with ShardReader.of(self._run, index) as reader:
            for block in reader:
                if self._has_index:
                    tally.note_indices(block.columns[0])
                yield self._layout.from_stored(
                    Block(block.columns[self._has_index :], block.size), reader.path
                )
            tally.finish(self._run, index, reader.position.count)

    def _all_blocks(self) -> Iterator[Block]:
        tally = Tally()
        for index in range(len(self._run.shards)):
            yield from self._blocks(index, tally)

    def describe(self, shown: int) -> Report:
        run = self._run
        run.check_files()
        rows = itertools.islice((row for block in self._all_blocks() for row in block.rows()), shown)
        return {
            "compression": run.compression or None,
            "count": sum(block.size for block in self._all_blocks()) if run.count is None else run.count,
            "bytes": sum(files.stat(path).length for path in run.paths),
            "shards": len(run.shards),
            "file_version": run.version,
            "written_by": "everflow" if run.manifest else "TensorFlow",
            "element_spec": repr(self._layout.structure),
            "elements": [inspect_values.element(self._layout.structure, row) for row in rows],
        }

    def verify(self, advance: Advance) -> Report:
        run, tally, count = self._run, Tally(), 0
        problems = [run.miscounted(0).message] if run.count and not run.shards else []
        for index in range(len(run.shards)):
            try:
                for block in self._blocks(index, tally):
                    count += block.size
                    advance(block.size)
            except errors.OpError as error:
                problems.append(error.message)
        report = {"count": count, "problems": problems + self._spec_problems()}
        if run.count is None:
            report["note"] = "No count was recorded, so a lost shard would not be noticed."
        return report

    def _spec_problems(self) -> list[str]:
        """We read our own copy of the spec, but TensorFlow reads this one."""
        run, path = self._run, files.join(self.path, folders.SPEC)
        if run.kind != runs.SAVED or run.manifest is None:
            return []
        with files.lock(self.path, shared=True):
            try:
                if folders.current_run_id(self.path) != run.run_id:
                    return []
                if structure_from_bytes(files.read_limited(path), path) == run.structure:
                    return []
            except errors.OpError as error:
                return [error.message]
        return [f"{path} is not the spec of the saved elements, so TensorFlow cannot load them."]


class CacheFiles(Stored):
    kind = "dataset cache"

    def __init__(self, prefix: str) -> None:
        self.path = prefix
        self._reader = caches.CacheReader(prefix)
        spec = (caches.read_notes(prefix) or {}).get("element_spec")
        structure = spec and structure_from_bytes(bytes.fromhex(spec), prefix)
        self._layout = Layout(structure or structure_of_dtypes(self._reader.dtypes), raw_variants=True)

    @classmethod
    def find(cls, path: str) -> list[Callable[[], Stored]]:
        prefix = bundle.FILE_SUFFIX.sub("", path)
        is_named = prefix != path or not files.exists(path)
        return [lambda: cls(prefix)] if is_named and bundle.exists(prefix) else []

    def expected_count(self) -> int | None:
        return self._reader.count

    def _element(self, index: int) -> Block:
        return self._layout.from_stored(Block.of_row(self._reader.element(index)), self.path)

    def describe(self, shown: int) -> Report:
        stem = patterns.escape(self.path)
        paths = files.glob(f"{stem}.index*") + files.glob(f"{stem}.data-*")
        rows = [row for index in range(min(shown, self._reader.count)) for row in self._element(index).rows()]
        return {
            "count": self._reader.count,
            "bytes": sum(files.stat(path).length for path in paths),
            "element_spec": repr(self._layout.structure),
            "elements": [inspect_values.element(self._layout.structure, row) for row in rows],
        }

    def verify(self, advance: Advance) -> Report:
        for index in range(self._reader.count):
            try:
                self._element(index)
            except errors.OpError as error:
                return {"count": index, "problems": [error.message]}
            advance(1)
        return {"count": self._reader.count, "problems": []}


KINDS: list[type[Stored]] = [SavedModelFiles, CheckpointFiles, CacheFiles, SavedDataset, RecordFile]


def reports(path: str, examine: Callable[[Stored], Report]) -> Report:
    """What `examine` says of the thing at `path`. Where there are several, theirs are the `members`."""

    def guarded(make: Callable[[], Report]) -> Report:
        try:
            report = {"path": path, "kind": None, **make()}
        except (errors.OpError, ValueError, TypeError) as error:
            report = {"path": path, "kind": None, "problems": [problem_of(error)]}
        is_whole = not report.get("problems") and all(each["ok"] for each in report.get("members", ()))
        return {**report, "ok": is_whole}

    def one(opener: Callable[[], Stored]) -> Report:
        stored = opener()
        return {"path": stored.path, "kind": stored.kind, **examine(stored)}

    def whole() -> Report:
        openers = next(filter(None, (kind.find(path) for kind in KINDS)), None)
        if openers is None:
            raise errors.fail(errors.NotFoundError, f"There is nothing at {path}.")
        if len(openers) == 1:
            return one(openers[0])
        return {"kind": "collection", "members": [guarded(functools.partial(one, each)) for each in openers]}

    return guarded(whole)
