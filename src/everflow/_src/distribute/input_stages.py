"""The stages that deal a pipeline's elements to replicas."""

from __future__ import annotations

from typing import Any

import numpy as np

from everflow._src.core import dtypes
from everflow._src.data import composites
from everflow._src.data.blocks import Block, Row
from everflow._src.data.stage import (
    INFINITE,
    UNKNOWN,
    Context,
    Cursor,
    Effects,
    InputCursor,
    Stage,
    Transform,
    invalid,
)
from everflow._src.data.structure import Structure
from everflow._src.engines import collectives


class BatchShares(Transform):
    """Cuts each batch into `count` shares, of which the last may be short or empty.

    It gives those from `first` on, in steps of `stride`.
    """

    count: int
    first: int
    stride: int

    def cardinality(self) -> int:
        available = self.input.cardinality()
        return available if available < 0 else available * (self.count // self.stride)

    def open(self, context: Context) -> Cursor:
        return _BatchSharesCursor(self, context)


class _BatchSharesCursor(InputCursor):
    def read(self, limit: int) -> Block | None:
        stage, batch = self.stage, self.input.row()
        if batch is None:
            return None
        structure = stage.input.structure
        size = _batch_size(structure, batch)
        share = -(-size // stage.count)
        starts = [min(i * share, size) for i in range(stage.first, stage.count, stage.stride)]
        return Block.of_rows([_sliced(structure, batch, start, min(start + share, size)) for start in starts])


def _batch_size(structure: Structure, batch: Row) -> int:
    sizes = set()
    for leaf, span in zip(structure.leaves, structure.spans, strict=True):
        parts = batch[span]
        if composites.is_sparse(leaf):
            sizes.add(int(parts[2][0]) if len(parts[2]) else None)
        elif composites.is_ragged(leaf) and len(parts) > 1:
            sizes.add(len(parts[1]) - 1)
        else:
            sizes.update(part.shape[0] if part.shape else None for part in parts)
    if len(sizes) != 1 or (size := sizes.pop()) is None:
        raise invalid("To be shared among replicas, every tensor of an element needs the same batch size.")
    return size


def _sliced(structure: Structure, batch: Row, start: int, stop: int) -> Row:
    row: list[Any] = []
    for leaf, span in zip(structure.leaves, structure.spans, strict=True):
        if composites.is_sparse(leaf):
            row += _sliced_sparse(start, stop, *batch[span])
        elif composites.is_ragged(leaf):
            row += _sliced_ragged(start, stop, *batch[span])
        else:
            row += [part[start:stop] for part in batch[span]]
    return row


def _sliced_sparse(start: int, stop: int, indices: Any, values: Any, dense_shape: Any) -> list[Any]:
    inside = (start <= indices[:, 0]) & (indices[:, 0] < stop)
    indices, dense_shape = indices[inside], dense_shape.copy()
    indices[:, 0] -= start
    dense_shape[0] = stop - start
    return [indices, values[inside], dense_shape]


def _sliced_ragged(start: int, stop: int, values: Any, *levels: Any) -> list[Any]:
    kept = []
    for splits in levels:
        kept.append(splits[start : stop + 1] - splits[start])
        start, stop = splits[start], splits[stop]
    return [values[start:stop], *kept]


def _empty_batch(structure: Structure) -> Row:
    """An element for a replica that has none left: batches of size 0, and zero for a scalar."""
    row: list[Any] = []
    for leaf, span in zip(structure.leaves, structure.spans, strict=True):
        parts = [_blank(_without_rows(part.shape), part.dtype) for part in structure.components[span]]
        if composites.is_sparse(leaf):
            parts[2] = np.array(_without_rows(leaf.shape), np.int64)
        elif composites.is_ragged(leaf):
            parts[1:] = [np.zeros(1, splits.dtype) for splits in parts[1:]]
        row += parts
    return row


def _without_rows(shape: Any) -> list[int]:
    dims = [None] if shape.rank is None else shape.as_list()
    return [size if axis and size else 0 for axis, size in enumerate(dims)]


def _blank(dims: list[int], dtype: Any) -> np.ndarray:
    return np.full(dims, b"" if dtype is dtypes.string else 0, dtype.numpy)


class ReplicaSteps(Stage):
    """For each step, an element for each local replica: from a source of its own, or from one in turn.

    With `pads`, the steps go on while any replica has an element, and the others get empty batches.
    """

    sources: tuple[Stage, ...]
    replicas: int
    pads: bool

    def cardinality(self) -> int:
        counts = [source.cardinality() for source in self.sources]
        if UNKNOWN in counts:
            return UNKNOWN
        readers = self.replicas // len(self.sources)
        steps = [-(-count // readers) if self.pads else count // readers for count in counts if count >= 0]
        if not steps or (self.pads and INFINITE in counts):
            return INFINITE
        return max(steps) if self.pads else min(steps)

    def open(self, context: Context) -> Cursor:
        return _ReplicaStepsCursor(self, context)

    def goes_on(self, has_elements: bool) -> bool:
        return has_elements


class WorkerSteps(ReplicaSteps):
    """The same where workers may run out at different times, so that they ask each other at every step."""

    own_effects = Effects.WRITES  # which keeps the question from being asked ahead of need

    def cardinality(self) -> int:
        return UNKNOWN

    def goes_on(self, has_elements: bool) -> bool:
        return bool(collectives.group().sum([np.int32(has_elements)])[0])


class _ReplicaStepsCursor(Cursor):
    saved = ("feeds",)

    def __init__(self, stage: ReplicaSteps, context: Context) -> None:
        super().__init__(stage, context)
        self.feeds = [context.open(source) for source in stage.sources]

    def read(self, limit: int) -> Block | None:
        stage, structure = self.stage, self.stage.sources[0].structure
        found = [self.feeds[i % len(self.feeds)].row() for i in range(stage.replicas)]
        present = [row is not None for row in found]
        if not stage.goes_on(any(present) if stage.pads else all(present)):
            return None
        rows = [_empty_batch(structure) if row is None else row for row in found]
        return Block.of_row([value for span in structure.spans for row in rows for value in row[span]])
