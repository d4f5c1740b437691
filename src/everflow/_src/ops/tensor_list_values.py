"""A tensor list on the host: an immutable value that shares its storage with the lists it came from."""

from __future__ import annotations

import dataclasses
from collections.abc import Iterator
from typing import Any

import numpy as np

from everflow._src.core import dtypes
from everflow._src.core.dtypes import DType
from everflow._src.core.handles import Opaque
from everflow._src.core.shapes import TensorShape

# Written items lie in a tree of this many children a node. A write copies one path of it.
_BITS = 5
_WIDTH = 1 << _BITS
_MASK = _WIDTH - 1


def _with_item(node: list[Any] | None, shift: int, index: int, item: Any) -> list[Any]:
    node = [None] * _WIDTH if node is None else node.copy()
    slot = (index >> shift) & _MASK
    node[slot] = _with_item(node[slot], shift - _BITS, index, item) if shift else item
    return node


def _entries(node: list[Any] | None, shift: int, start: int) -> Iterator[tuple[int, Any]]:
    for slot, child in enumerate(node or ()):
        if child is not None and shift:
            yield from _entries(child, shift - _BITS, start + (slot << shift))
        elif child is not None:
            yield start + slot, child


@dataclasses.dataclass(slots=True, eq=False, repr=False)
class TensorList(Opaque):
    """`length` items, each written, or else a row of `rows`, or zeros like that of `outline`, or unset."""

    element_dtype: DType
    element_shape: TensorShape
    length: int
    limit: int = -1  # the most items that pushing may leave, if not negative
    rows: np.ndarray | None = None
    outline: TensorList | None = None
    root: list[Any] | None = None
    shift: int = 0
    writes: int = 0

    @staticmethod
    def empty() -> TensorList:
        return TensorList(dtypes.float32, TensorShape(None), 0)

    def stored(self, index: int) -> Any:
        """The item, or None where it is unset or known to be zeros."""
        node, shift = self.root, self.shift
        if index >> shift < _WIDTH:
            while node is not None and shift >= 0:
                node, shift = node[(index >> shift) & _MASK], shift - _BITS
            if node is not None:
                return node
        return self.rows[index, ...] if self.rows is not None and index < len(self.rows) else None

    def item(self, index: int) -> Any:
        """The item, or None where it is unset."""
        value = self.stored(index)
        if value is not None or self.outline is None or index >= self.outline.length:
            return value
        like = self.outline.item(index)
        if like is None:
            return None
        return like.zeros_like() if isinstance(like, Opaque) else zeros(like.shape, self.element_dtype)  # type: ignore[attr-defined]

    def items(self) -> list[Any]:
        if self.rows is not None or self.outline is not None:
            return list(map(self.item, range(self.length)))
        items = [None] * self.length
        for index, item in _entries(self.root, self.shift, 0):
            items[index] = item
        return items

    def with_item(self, index: int, item: Any) -> TensorList:
        """The list with `item` at `index`, longer if need be."""
        root, shift = self.root, self.shift
        while index >> shift >= _WIDTH:
            root, shift = root and [root, *[None] * _MASK], shift + _BITS
        return TensorList(
            self.element_dtype,
            self.element_shape,
            max(self.length, index + 1),
            self.limit,
            self.rows,
            self.outline,
            _with_item(root, shift, index, item),
            shift,
            self.writes + 1,
        )

    def resized(self, length: int) -> TensorList:
        if length == self.length:
            return self
        result = dataclasses.replace(self, length=length)
        if length < self.length:
            for index in range(length, min(self.length, _WIDTH << self.shift) if self.root else 0):
                result.root = _with_item(result.root, self.shift, index, None)
            if self.rows is not None:
                result.rows = self.rows[:length]
            if self.outline is not None and self.outline.length > length:
                result.outline = dataclasses.replace(self.outline, length=length)
        return result

    def zeros_like(self) -> TensorList:
        if self.root is None and self.rows is None:
            return self
        return TensorList(self.element_dtype, self.element_shape, self.length, self.limit, outline=self)

    def __add__(self, other: TensorList) -> TensorList:
        """Takes time in proportion to the sparser list, so that summing one-item gradients is linear."""
        if self.length != other.length:
            raise ValueError(f"Trying to add lists of lengths {self.length} and {other.length}.")
        sparse, total = sorted((self, other), key=lambda side: (side.rows is not None, side.writes))
        entries = _entries(sparse.root, sparse.shift, 0) if sparse.rows is None else enumerate(sparse.items())
        for index, item in entries:
            if item is not None:
                earlier = total.stored(index)
                total = total.with_item(index, item if earlier is None else earlier + item)
        return total


def zeros(dims: Any, dtype: DType) -> Any:
    if dtype is dtypes.variant:
        return TensorList.empty()
    return np.full(dims, b"", object) if dtype is dtypes.string else np.zeros(dims, dtype.numpy)
