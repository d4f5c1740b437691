"""The two halves of a shuffle's buffer: the order of its elements, and their values."""

from __future__ import annotations

from typing import Any

import numpy as np

from everflow._src.core import dtypes
from everflow._src.core.specs import TensorSpec
from everflow._src.data import blocks
from everflow._src.data.blocks import Block
from everflow._src.data.stage import invalid
from everflow._src.data.structure import Structure

_FEWEST_IN_BULK = 48
_MOST_VALUES_IN_A_POOLED_ROW = 1 << 14


class Queue:
    """Integers in a row."""

    def __init__(self) -> None:
        self._store = np.empty(0, np.int64)
        self._front = self._back = 0

    def __len__(self) -> int:
        return self._back - self._front

    @property
    def items(self) -> np.ndarray:
        return self._store[self._front : self._back]

    def extend(self, items: np.ndarray) -> None:
        if self._back + len(items) > len(self._store):
            held = self.items
            self._store = np.empty(2 * (len(held) + len(items)), np.int64)
            self._store[: len(held)] = held
            self._front, self._back = 0, len(held)
        self._store[self._back : self._back + len(items)] = items
        self._back += len(items)

    def remove(self, places: np.ndarray) -> np.ndarray:
        """For each place in turn: takes the item there, moves the front item to it, and drops the front."""
        items, count = self.items, len(places)
        self._front += count
        if count >= _FEWEST_IN_BULK:
            return _swap_all(items, places + np.arange(count))
        for step, place in enumerate(places.tolist()):
            items[step], items[step + place] = items[step + place], items[step]
        return items[:count].copy()


def _swap_all(items: np.ndarray, targets: np.ndarray) -> np.ndarray:
    """What swapping `items[i]` with `items[targets[i]]`, for i upward, would leave at the front."""
    count = len(targets)
    steps = np.arange(count)
    order = np.sort(targets * count + steps) % count  # by target, then by step
    repeats = targets[order[1:]] == targets[order[:-1]]
    last_writers = order[np.append(~repeats, True)]

    # A step moves the item that began at its position, unless an earlier step has put another there.
    origin = steps.copy()
    inward = last_writers[targets[last_writers] < count]
    origin[targets[inward]] = inward
    while not np.array_equal(further := origin[origin], origin):
        origin = further
    moved = items[origin]

    taken = items[targets]
    taken[order[1:][repeats]] = moved[order[:-1][repeats]]
    items[targets[last_writers]] = moved[last_writers]
    return taken


class Pool:
    """Elements in numbered slots, which are used again. It keeps none of the blocks that they came in."""

    def __init__(self, structure: Structure) -> None:
        self._columns = [_empty_column(component) for component in structure.components]
        self._free: list[int] = []
        self._used = 0
        self._capacity = 0

    def put(self, block: Block, most: int) -> np.ndarray:
        """The slots of the block's elements. `most` is about how many the pool will ever hold."""
        kept = max(0, len(self._free) - block.size)
        reused = self._free[kept:]
        del self._free[kept:]
        start, self._used = self._used, self._used + block.size - len(reused)
        slots = np.array([*reused, *range(start, self._used)])
        if self._used > self._capacity:
            self._grow(max(self._used, min(4 * self._capacity, most)), start)
        for store, column in zip(self._columns, block.columns, strict=True):
            if type(store) is list:
                for slot, value in zip(slots.tolist(), blocks.values_of(column), strict=True):
                    store[slot] = blocks.detached(value)
                continue
            array = blocks.stacked(column)
            if array is None or array.shape[1:] != store.shape[1:]:
                raise invalid(f"An element does not have the shape {list(store.shape[1:])} of its spec.")
            store[slots] = array
        return slots

    def _grow(self, capacity: int, filled: int) -> None:
        for index, store in enumerate(self._columns):
            if type(store) is list:
                store += [None] * (capacity - self._capacity)
            else:
                self._columns[index] = np.empty((capacity, *store.shape[1:]), store.dtype)
                self._columns[index][:filled] = store[:filled]
        self._capacity = capacity

    def get(self, slots: np.ndarray) -> Block:
        return Block(self._columns, self._capacity).take(slots)

    def remove(self, slots: np.ndarray) -> Block:
        self._free += slots.tolist()
        return self.get(slots)


def _empty_column(spec: TensorSpec) -> Any:
    count = spec.shape.num_elements()
    if (
        count is None
        or count > _MOST_VALUES_IN_A_POOLED_ROW
        or spec.dtype in (dtypes.variant, dtypes.resource)
    ):
        return []
    return np.empty((0, *spec.shape.as_list()), spec.dtype.numpy)
