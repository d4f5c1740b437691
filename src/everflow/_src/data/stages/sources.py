"""Sources that hold or compute their elements."""

from __future__ import annotations

import functools
from typing import Any

import numpy as np

from everflow._src.data import blocks, composites
from everflow._src.data.blocks import BLOCK_ROWS, Block
from everflow._src.data.stage import INFINITE, Context, Cursor, Stage, invalid


class _Held(Stage):
    """A source whose elements are all in memory."""

    @property
    def block(self) -> Block:
        raise NotImplementedError

    @functools.cached_property
    def nbytes(self) -> int:
        return self.block.nbytes

    def cardinality(self) -> int:
        return self.block.size

    def open(self, context: Context) -> Cursor:
        return _PositionCursor(self, context)

    def between(self, start: int, stop: int) -> Block:
        if stop - start > 1 and self.nbytes > blocks.BLOCK_BYTES:
            stop = min(stop, start + blocks.rows_within_budget(self.nbytes / self.block.size))
        return self.block.part(start, stop)

    @property
    def is_indexable(self) -> bool:
        return True

    def gather(self, indices: np.ndarray) -> Block:
        return self.block.take(indices)


class _PositionCursor(Cursor):
    saved = ("position",)
    position = 0

    def read(self, limit: int) -> Block | None:
        count = self.stage.cardinality()
        stop = self.position + limit if count == INFINITE else min(self.position + limit, count)
        if stop <= self.position:
            return None
        block = self.stage.between(self.position, stop)
        self.position += block.size
        return block

    def close(self) -> None:
        pass


class Tensors(_Held):
    """One element."""

    components: tuple[Any, ...]

    @functools.cached_property
    def block(self) -> Block:
        return Block.of_row(self.components)


class TensorSlices(_Held):
    """The slices of one value, whose structure is `whole`, along its first axis."""

    whole: Any
    components: tuple[Any, ...]

    def __post_init__(self) -> None:
        vars(self)["_block"] = composites.unstack(self.whole, self.components)

    @property
    def block(self) -> Block:
        return vars(self)["_block"]


class Elements(_Held):
    """Elements that are already in columns, such as those of a window."""

    columns: tuple[Any, ...]  # a column that would be a list is a tuple
    count: int

    @staticmethod
    def of(structure: Any, block: Block) -> Elements:
        columns = tuple([tuple(column) if type(column) is list else column for column in block.columns])
        return Elements(structure, columns, block.size)

    @functools.cached_property
    def block(self) -> Block:
        return Block(
            [list(column) if type(column) is tuple else column for column in self.columns], self.count
        )


class Range(Stage):
    """Evenly spaced integers, without end if `stop` is None."""

    start: int
    stop: int | None
    step: int

    def __post_init__(self) -> None:
        if self.step == 0 and self.stop is not None:
            raise invalid("The `step` of a range must not be zero.")

    def cardinality(self) -> int:
        return INFINITE if self.stop is None else max(0, -((self.start - self.stop) // self.step))

    def open(self, context: Context) -> Cursor:
        return _PositionCursor(self, context)

    def between(self, start: int, stop: int) -> Block:
        return self.gather(np.arange(start, min(stop, start + BLOCK_ROWS)))

    @property
    def is_indexable(self) -> bool:
        return self.stop is not None

    def gather(self, indices: np.ndarray) -> Block:
        values = indices if self.step == 1 else indices * self.step
        values = values + self.start if self.start else values
        return Block([values.astype(self.structure.dtypes[0].numpy, copy=False)], len(indices))
