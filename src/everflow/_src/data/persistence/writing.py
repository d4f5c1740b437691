"""Writes a run, and commits it in one step."""

from __future__ import annotations

import base64
import hashlib
import time
from collections.abc import Sequence
from contextlib import suppress
from typing import Any

import google_crc32c
import numpy as np

from everflow._src.core import dtypes, errors
from everflow._src.data import blocks
from everflow._src.data.blocks import BLOCK_BYTES, Block
from everflow._src.data.functions import Call
from everflow._src.data.persistence import codec, folders, manifests
from everflow._src.data.persistence.layout import Layout, gathered
from everflow._src.data.persistence.runs import ShardInfo
from everflow._src.data.persistence.shards import ShardReader
from everflow._src.data.running import Runner
from everflow._src.data.stage import Context, invalid
from everflow._src.protos import messages
from everflow._src.saving import structures
from everflow._src.storage import compression as compressions
from everflow._src.storage import files

_FILE_VERSION = 2


class Sharder:
    """Gives each element its shard: by the user's function, or to each of `count` shards in turn."""

    def __init__(self, function: Call | None, context: Context, count: int = 1) -> None:
        self._runner = None if function is None else Runner(function, context)
        self._count = count

    def shard_ids(self, block: Block, first_index: int) -> np.ndarray:
        if self._runner is None:
            return np.arange(first_index, first_index + block.size) % self._count
        parts = []
        for result in self._runner.apply(self._runner.with_draws(block)):
            if isinstance(result, Exception):
                raise result
            ids = blocks.stacked(result.columns[0])
            if ids is None or ids.ndim != 1:
                raise invalid("`shard_func` must return a scalar.")
            parts.append(ids)
        return np.concatenate(parts).astype(np.int64)


class _ShardWriter:
    def __init__(self, path: str, compression: str) -> None:
        files.mkdir(files.parent(path))
        self.path = path
        self._raw = files.open_write(path)
        self.file = compressions.compress(self._raw, compression)
        self.count = 0
        self.checksum = 0

    def write(self, block: Block, kinds: Sequence[dtypes.DType]) -> None:
        framed = codec.encode(block, kinds)
        self.file.write(framed.data)
        if not self._raw.flush_rewrites:
            self._raw.flush()  # A forked child would write a second time whatever stayed in the buffer.
        framed.flags.writeable = False
        self.checksum = google_crc32c.extend(self.checksum, framed)
        self.count += block.size


class RunWriter:
    """Fills a new run of `folder`. Nothing that a reader sees changes before `commit`.

    With `indexed`, each element is stored after its index, as in TensorFlow's snapshots. `earlier` is
    what `mark` gave for another writer, whose elements this one starts with.
    """

    def __init__(
        self, folder: str, layout: Layout, compression: str, indexed: bool = False, earlier: Any = None
    ) -> None:
        self.folder = folder
        self.run_id = folders.new_run_id()
        self.count = 0
        self.dtypes = [dtypes.int64, *layout.dtypes] if indexed else layout.dtypes
        self._layout = layout
        self._compression = compression
        self._indexed = indexed
        self._shards: dict[int, _ShardWriter] = {}
        self._waiting: list[Block] = []  # each has the shard ids as its last column
        self._waiting_bytes = 0
        self._is_marked = False
        self._is_open = True
        files.makedirs(folder)
        with files.lock(folder):
            source = None if earlier is None else folders.hold(folder, earlier["run_id"])
            folders.sweep(folder)
            files.mkdir(files.join(folder, self.run_id))
            self._held = folders.hold(folder, self.run_id)
        if source is not None:
            with source:
                try:
                    self._copy(earlier)
                except BaseException:
                    self.close()
                    raise

    def _shard(self, shard_id: int) -> _ShardWriter:
        if shard_id not in self._shards:
            path = files.join(self.folder, self.run_id, folders.shard_file(shard_id))
            self._shards[shard_id] = _ShardWriter(path, self._compression)
        return self._shards[shard_id]

    def write(self, block: Block, shard_ids: np.ndarray) -> None:
        index = [np.arange(self.count, self.count + block.size, dtype=np.int64)] if self._indexed else []
        stored = Block([*index, *self._layout.to_stored(block).columns, shard_ids], block.size)
        self.count += block.size
        self._waiting.append(stored)
        self._waiting_bytes += block.nbytes + shard_ids.nbytes
        if self._waiting_bytes >= BLOCK_BYTES // 2:
            self._write_waiting()

    def _write_waiting(self) -> None:
        if not self._waiting:
            return
        waiting, self._waiting, self._waiting_bytes = self._waiting, [], 0
        *columns, ids = (whole := gathered(waiting)).columns
        block = Block(columns, whole.size)
        if (ids == ids[0]).all():
            self._shard(int(ids[0])).write(block, self.dtypes)
            return
        order = np.argsort(ids, kind="stable")
        for members in np.split(order, np.flatnonzero(np.diff(ids[order])) + 1):
            self._shard(int(ids[members[0]])).write(block.take(members), self.dtypes)

    def mark(self) -> dict[str, Any]:
        """What a later writer needs to go on from here. The run now stays until the next write starts."""
        self._write_waiting()
        for shard in self._shards.values():
            shard.file.flush()
        self._is_marked = True
        counts = {shard_id: shard.count for shard_id, shard in self._shards.items()}
        return {"run_id": self.run_id, "counts": counts}

    def _copy(self, earlier: Any) -> None:
        for shard_id, count in earlier["counts"].items():
            path = files.join(self.folder, earlier["run_id"], folders.shard_file(shard_id))
            target = self._shard(shard_id)
            # With no components there are no records, and only the count says how many elements there are.
            source = ShardInfo((path,), None if self.dtypes else count)
            with ShardReader(source, self.dtypes, self._compression) as reader:
                for block in reader:
                    target.write(block.part(0, min(block.size, count - target.count)), self.dtypes)
                    if target.count == count:
                        break
                else:
                    raise manifests.damaged(f"{path} ends before element {count}.")
            self.count += count

    def finish(self) -> dict[int, ShardInfo]:
        """Ends the files. The shards are in the order in which TensorFlow lists them."""
        self._write_waiting()
        found = {}
        for shard_id in sorted(self._shards, key=folders.shard_file):
            shard = self._shards[shard_id]
            shard.file.close()
            size = files.stat(shard.path).length
            found[shard_id] = ShardInfo((shard.path,), shard.count, size, shard.checksum)
        return found

    def commit(self, graph_hash: str = "", provenance: Any = None) -> None:
        """Makes this the folder's current run. Only a snapshot has a `graph_hash`."""
        shards = self.finish()
        for shard in self._shards.values():
            files.sync(shard.path)
            files.sync(files.parent(shard.path))
        spec = structures.to_bytes(self._layout.structure.spec)
        metadata = messages.SnapshotMetadataRecord(
            graph_hash=graph_hash,
            run_id=self.run_id,
            creation_timestamp=time.time_ns() // 1000,
            version=_FILE_VERSION,
            dtype=[kind.as_datatype_enum for kind in self.dtypes],
            num_elements=self.count,
            finalized=True,
        ).SerializeToString()
        manifest = {
            "metadata_sha256": hashlib.sha256(metadata).hexdigest(),
            "element_spec": base64.b64encode(spec).decode(),
            "compression": self._compression,
            "shards": [[key, shard.count, shard.size, shard.checksum] for key, shard in shards.items()],
            "provenance": provenance,
        }
        with files.lock(self.folder):
            self._held.confirm()  # Otherwise the run may have been swept away.
            manifest["replaces"] = folders.replaced_foreign_runs(self.folder)
            manifests.write(files.join(self.folder, self.run_id, manifests.NAME), manifest)
            files.sync(self.folder)
            self._publish(metadata, None if graph_hash else spec)
            folders.sweep(self.folder)

    def _publish(self, metadata: bytes, spec: bytes | None) -> None:
        """We read the spec from the run. TensorFlow's copy follows the commit, or precedes the first."""
        metadata_path, spec_path = (files.join(self.folder, n) for n in (folders.METADATA, folders.SPEC))
        earlier = files.find(metadata_path)

        def switch() -> None:
            if files.is_local(metadata_path):  # A lock of the kernel's cannot be lost.
                files.write_atomic(metadata_path, metadata)
            else:
                files.commit_if(metadata_path, metadata, earlier.etag if earlier else None)

        if earlier is None:
            with suppress(errors.PermissionDeniedError):  # A folder that may be entered but not listed.
                files.sync(files.parent(self.folder))
        if spec is None or earlier is None:
            if spec is not None:
                files.write_atomic(spec_path, spec)
            switch()
            return
        with files.open_atomic(spec_path) as staged:
            staged.write(spec)
            staged.flush()
            switch()

    def close(self, keep_marked: bool = True) -> None:
        """Lets go of the run, and removes it unless it is current. It never waits, and may be repeated."""
        if not self._is_open:
            return
        self._is_open = False
        self._waiting = []
        for shard in self._shards.values():
            shard.file.abort()
        self._held.close()
        if not (self._is_marked and keep_marked):
            folders.discard(self.folder, self.run_id)
