"""Reads one shard's stored elements, and checks them against all that was recorded."""

from __future__ import annotations

import dataclasses
from collections.abc import Iterator, Sequence
from typing import Any

import google_crc32c
import numpy as np

from everflow._src.core import errors
from everflow._src.core.dtypes import DType
from everflow._src.data.blocks import BLOCK_ROWS, Block
from everflow._src.data.persistence import codec
from everflow._src.data.persistence.manifests import damaged
from everflow._src.data.persistence.periodic import PeriodicReader
from everflow._src.data.persistence.runs import Run, ShardInfo
from everflow._src.storage import snapshot_v1
from everflow._src.storage.filesystem import Closing
from everflow._src.storage.records import RecordBlock


@dataclasses.dataclass
class Position:
    """`offset` is in the expanded bytes of file number `file`. `partial` has an element's first records."""

    file: int = 0
    offset: int = 0
    count: int = 0
    checksum: int = 0
    partial: list[bytes] = dataclasses.field(default_factory=list)


class ShardReader(Closing):
    def __init__(self, shard: ShardInfo, kinds: Sequence[DType], compression: str, version: int = 2) -> None:
        self.position = Position()
        self._shard = shard
        self._dtypes = kinds
        self._compression = compression
        self._version = version
        self._reader: Any = None

    @staticmethod
    def of(run: Run, index: int) -> ShardReader:
        return ShardReader(run.shards[index], run.dtypes, run.compression, run.version)

    @property
    def path(self) -> str:
        return self._shard.paths[min(self.position.file, len(self._shard.paths) - 1)]

    def __iter__(self) -> Iterator[Block]:
        while (blocks := self.read()) is not None:
            yield from blocks

    def read(self) -> list[Block] | None:
        """Any number of further blocks, or None once the whole shard has passed its checks."""
        at = self.position
        if not self._dtypes:
            size = min((self._shard.count or 0) - at.count, BLOCK_ROWS)
            blocks = [Block([], size)] if size else None
        else:
            blocks = self._read_files()
        at.count += sum(block.size for block in blocks or ())
        wanted = self._shard.count
        if wanted is not None and (at.count != wanted if blocks is None else at.count > wanted):
            raise damaged(f"{self.path} holds {at.count} elements, but {wanted} were written.")
        if blocks is None and self._shard.checksum not in (None, at.checksum):
            raise damaged(f"{self.path} fails its checksum: its records are not those that were written.")
        return blocks

    def _read_files(self) -> list[Block] | None:
        at = self.position
        while at.file < len(self._shard.paths):
            try:
                self._reader = self._reader or self._open()
                blocks = self._read_version_1() if self._version == 1 else self._read_version_2()
            except errors.NotFoundError:
                raise damaged(f"{self.path} is missing.") from None
            except errors.InvalidArgumentError as error:
                raise damaged(f"{self.path} is damaged after offset {at.offset}: {error.message}") from None
            at.offset = self._reader.position
            if blocks is not None:
                return blocks
            if at.partial:
                raise damaged(f"{self.path} is cut: it ends inside element {at.count}.")
            self.close()
            at.file, at.offset = at.file + 1, 0
        return None

    def _open(self) -> Any:
        if self._version == 1:
            return snapshot_v1.ElementReader(self.path, self._compression, self._dtypes, self.position.offset)
        return PeriodicReader(self.path, self._compression, self.position.offset, len(self._dtypes))

    def _read_version_1(self) -> list[Block] | None:
        element = next(self._reader, None)
        return None if element is None else [Block.of_row(element)]

    def _read_version_2(self) -> list[Block] | None:
        records: RecordBlock | None = next(self._reader, None)
        if records is None:
            return None
        at, width = self.position, len(self._dtypes)
        framed = np.frombuffer(records.data, np.uint8, self._reader.position - records.offset)
        at.checksum = google_crc32c.extend(at.checksum, framed)
        blocks = []
        if at.partial:
            missing = width - len(at.partial)
            at.partial, records = at.partial + records[:missing].tolist(), records[missing:]
            if len(at.partial) < width:
                return []
            blocks.append(Block.of_row(list(map(codec.parse, at.partial, self._dtypes))))
        whole = len(records) - len(records) % width
        at.partial = records[whole:].tolist()
        return [*blocks, codec.decode(records[:whole], self._dtypes)] if whole else blocks

    def close(self) -> None:
        reader, self._reader = self._reader, None
        if reader is not None:
            reader.close()


class Tally:
    """Checks the total of a run whose shards have no counts, once each has been read to its end.

    TensorFlow's snapshots have no total either, but the indices of their elements leave no gaps.
    """

    def __init__(self) -> None:
        self.counts: dict[int, int] = {}
        self.indices = 0

    def note_indices(self, column: Any) -> None:
        self.indices = max(self.indices, int(np.max(column)) + 1)

    def finish(self, run: Run, index: int, count: int) -> None:
        self.counts[index] = count
        wanted = run.count or self.indices
        if wanted and len(self.counts) == len(run.shards) and sum(self.counts.values()) != wanted:
            raise run.miscounted(sum(self.counts.values()), wanted)
