"""Blocks: runs of elements, held as one column for each flat component of the element."""

from __future__ import annotations

import itertools
from collections.abc import Iterable, Sequence
from typing import Any

import numpy as np

from everflow._src.core.handles import Opaque

BLOCK_BYTES = 1 << 20
"""About how large a stage lets a block grow. One element may be larger."""

BLOCK_ROWS = 1 << 16
"""The most elements that are read ahead of need at once."""

Column = Any
"""An array whose first axis runs over the elements, or a list of their values where shapes may differ."""

Row = Sequence[Any]
"""One element: a raw value (NumPy or `Opaque`) for each flat component."""

_OBJECT_BYTES = 64


class Block:
    """`size` consecutive elements, at least one. Nobody writes to the columns."""

    __slots__ = ("columns", "size")

    def __init__(self, columns: Sequence[Column], size: int) -> None:
        self.columns = columns
        self.size = size

    @staticmethod
    def of_row(row: Row) -> Block:
        return Block([[value] for value in row], 1)

    @staticmethod
    def of_rows(rows: Sequence[Row]) -> Block:
        return Block([list(column) for column in zip(*rows, strict=True)], len(rows))

    def rows(self) -> Iterable[Row]:
        if not self.columns:
            return itertools.repeat((), self.size)
        return zip(*map(values_of, self.columns), strict=True)

    def part(self, start: int, stop: int, step: int = 1) -> Block:
        """The elements of a slice, which must lie within the block. Arrays are shared."""
        span = slice(start, stop, step)
        return Block([column[span] for column in self.columns], -((start - stop) // step))

    def take(self, indices: np.ndarray) -> Block:
        return Block([take(column, indices) for column in self.columns], len(indices))

    @property
    def nbytes(self) -> int:
        return sum(map(byte_size, self.columns))


def values_of(column: Column) -> Iterable[Any]:
    """The column's values, each as a tensor holds it."""
    if type(column) is not list and column.ndim == 1 and column.dtype == object:
        return [item if isinstance(item, Opaque) else np.array(item, object) for item in column]
    return column


def take(column: Column, indices: np.ndarray) -> Column:
    if type(column) is list:
        return [column[index] for index in indices.tolist()]
    return column.take(indices, 0) if column.flags.c_contiguous else column[indices]


def stacked(column: Column) -> np.ndarray | None:
    """The column as one array, or None if its values differ in shape."""
    if type(column) is not list:
        return column
    first = column[0]
    if isinstance(first, Opaque):
        return np.fromiter(column, object, len(column))
    if len(column) == 1:
        return np.asarray(first)[None]
    if len({value.shape for value in column}) > 1:
        return None
    return np.stack(column) if first.dtype == object else np.array(column, first.dtype)


def joined(blocks: Sequence[Block]) -> Block:
    """The elements of several blocks, in one."""
    if len(blocks) == 1:
        return blocks[0]
    columns = zip(*[block.columns for block in blocks], strict=True)
    return Block([_joined_column(parts) for parts in columns], sum([block.size for block in blocks]))


def _joined_column(parts: Sequence[Column]) -> Column:
    shapes = {None if type(part) is list else part.shape[1:] for part in parts}
    if len(shapes) == 1 and None not in shapes:
        return np.concatenate(parts)
    return list(itertools.chain.from_iterable(map(values_of, parts)))


def detached(value: Any) -> Any:
    """A value that does not keep the rest of its block alive."""
    base = getattr(value, "base", None)
    return value if base is None or getattr(base, "nbytes", None) == value.nbytes else value.copy()


def byte_size(value: Any) -> int:
    """About how much memory a value or a column holds."""
    if type(value) is list:
        return sum(map(byte_size, value)) + _OBJECT_BYTES * len(value)
    if isinstance(value, Opaque):
        return value.nbytes if hasattr(value, "nbytes") else _OBJECT_BYTES
    if value.dtype == object and value.size and type(value.flat[0]) is bytes:
        return sum(map(len, value.ravel().tolist())) + _OBJECT_BYTES * value.size
    return value.nbytes


def rows_within_budget(row_bytes: float) -> int:
    """How many elements of that size make a block."""
    return max(1, min(BLOCK_ROWS, int(BLOCK_BYTES // max(row_bytes, 1))))
