"""`shuffle` and `random`, with TensorFlow's streams."""

from __future__ import annotations

import functools
import os
import sys
import threading
from typing import Any

import numpy as np

from everflow._src.core import dtypes
from everflow._src.core.specs import TensorSpec
from everflow._src.data import blocks
from everflow._src.data.blocks import BLOCK_ROWS, Block
from everflow._src.data.stage import INFINITE, UNKNOWN, Context, Cursor, Stage, invalid
from everflow._src.data.structure import Structure
from everflow._src.kernels.philox import WordStream

_MOST_WORDS_AHEAD = 1 << 14


class Seeded(Stage):
    """A stage that draws random words. It counts its passes, to give each its own stream."""

    seeds: tuple[int, int]
    reseed_each_pass: bool

    @functools.cached_property
    def _passes(self) -> dict[str, Any]:
        seeds = (
            self.seeds if any(self.seeds) else (int.from_bytes(os.urandom(7)), int.from_bytes(os.urandom(7)))
        )
        return {"seeds": seeds, "count": 0}

    @functools.cached_property
    def _lock(self) -> threading.Lock:
        return threading.Lock()

    def next_words(self) -> Words:
        with self._lock:
            seeds, count = self._passes["seeds"], self._passes["count"]
            self._passes["count"] += 1
        if self.reseed_each_pass:
            seeds = WordStream(*seeds, position=2 * count).take(2).tolist()
        return Words(*seeds)

    def get_shared(self) -> Any:
        return dict(self._passes)

    def set_shared(self, shared: Any) -> None:
        self._passes.update(seeds=shared["seeds"], count=shared["count"])


class Words:
    """A `WordStream` that is computed in bulk, however little is taken at a time."""

    def __init__(self, seed: int, seed2: int, position: int = 0) -> None:
        self._stream = WordStream(seed, seed2, position)
        self._ready = np.empty(0, np.int64)
        self._ahead = 32

    @property
    def state(self) -> tuple[int, int, int]:
        seed, seed2, position = self._stream.state
        return seed, seed2, position - len(self._ready)

    def take(self, count: int) -> np.ndarray:
        """The next words, as int64."""
        if count > len(self._ready):
            self._ready = np.concatenate([self._ready, self._stream.take(max(count, self._ahead))])
            self._ahead = min(self._ahead * 16, _MOST_WORDS_AHEAD)
        words, self._ready = self._ready[:count], self._ready[count:]
        return words


class Random(Seeded):
    def cardinality(self) -> int:
        return INFINITE

    def open(self, context: Context) -> Cursor:
        return _RandomCursor(self, context)


class _RandomCursor(Cursor):
    def __init__(self, stage: Seeded, context: Context) -> None:
        super().__init__(stage, context)
        self.words = stage.next_words()

    def read(self, limit: int) -> Block | None:
        words = self.words.take(min(limit, BLOCK_ROWS))
        return Block([words], len(words))

    def get_state(self) -> dict[str, Any]:
        return {"words": self.words.state}

    def set_state(self, state: dict[str, Any]) -> None:
        self.words = Words(*state["words"])


class Shuffle(Seeded):
    input: Stage
    buffer_size: int

    def __post_init__(self) -> None:
        if self.buffer_size <= 0 and self.buffer_size != UNKNOWN:
            raise invalid(
                f"buffer_size must be greater than zero or UNKNOWN_CARDINALITY, but is {self.buffer_size}."
            )

    def cardinality(self) -> int:
        return self.input.cardinality()

    def open(self, context: Context) -> Cursor:
        return (_IndexShuffleCursor if self.input.is_indexable else _PoolShuffleCursor)(self, context)


class _Pool:
    """Elements in numbered slots, which are used again. It shares no memory with the blocks that came."""

    def __init__(self, structure: Structure) -> None:
        self.columns = [_empty_column(component) for component in structure.components]
        self.free: list[int] = []
        self.used = 0
        self.capacity = 0

    def put(self, block: Block, most: int) -> list[int]:
        kept = max(0, len(self.free) - block.size)
        slots = self.free[kept:]
        del self.free[kept:]
        start, self.used = self.used, self.used + block.size - len(slots)
        slots += range(start, self.used)
        if self.used > self.capacity:
            self._grow(max(self.used, min(4 * self.capacity, most)), start)
        where = slice(start, self.used) if self.used - start == block.size else np.array(slots)
        for store, column in zip(self.columns, block.columns, strict=True):
            if type(store) is list:
                for slot, value in zip(slots, blocks.values_of(column), strict=True):
                    store[slot] = value if getattr(value, "base", None) is None else value.copy()
                continue
            array = blocks.stacked(column)
            if array is None or array.shape[1:] != store.shape[1:]:
                raise invalid(f"An element does not have the shape {list(store.shape[1:])} of its spec.")
            store[where] = array
        return slots

    def _grow(self, capacity: int, filled: int) -> None:
        for index, store in enumerate(self.columns):
            if type(store) is list:
                store += [None] * (capacity - self.capacity)
            else:
                self.columns[index] = np.empty((capacity, *store.shape[1:]), store.dtype)
                self.columns[index][:filled] = store[:filled]
        self.capacity = capacity

    def get(self, slots: list[int]) -> Block:
        return Block(self.columns, self.capacity).take(np.array(slots))


def _empty_column(spec: TensorSpec) -> Any:
    count = spec.shape.num_elements()
    if count is None or spec.dtype in (dtypes.variant, dtypes.resource) or count > BLOCK_ROWS:
        return []
    return np.empty((0, *spec.shape.as_list()), spec.dtype.numpy)


class _ShuffleCursor(Cursor):
    """`queue[front:]` is TensorFlow's buffer, followed by elements that will enter it one draw at a time.

    It holds numbers that stand for the elements.
    """

    def __init__(self, stage: Shuffle, context: Context) -> None:
        super().__init__(stage, context)
        self.words = stage.next_words()
        self.capacity = stage.buffer_size if stage.buffer_size > 0 else sys.maxsize // 2
        self.queue: list[int] = []
        self.front = 0
        self.ended = False
        self.rows = 1  # as many as make a block, going by the last one

    def admit(self, most: int) -> None:
        """Appends to the queue, or notes that the input has ended."""
        raise NotImplementedError

    def release(self, chosen: list[int]) -> Block:
        raise NotImplementedError

    def read(self, limit: int) -> Block | None:
        limit = min(limit, self.rows)
        while not self.ended and (missing := self.capacity - len(self.queue) + self.front) > 0:
            self.admit(min(missing + limit - 1, BLOCK_ROWS))
        held = len(self.queue) - self.front
        count = min(limit, held if self.ended else held - self.capacity + 1)
        if count == 0:
            return None
        block = self.release(self._draw(count, held))
        self.rows = blocks.rows_within_budget(block.nbytes / count)
        return block

    def _draw(self, count: int, held: int) -> list[int]:
        queue, front = self.queue, self.front
        steps = np.arange(count)
        places = self.words.take(count) % np.minimum(held - steps, self.capacity) + (steps + front)
        for index, place in enumerate(places.tolist(), front):
            queue[index], queue[place] = queue[place], queue[index]
        self.front += count
        chosen = queue[front : self.front]
        if 2 * self.front > len(queue):
            del queue[: self.front]
            self.front = 0
        return chosen

    def get_state(self) -> dict[str, Any]:
        return {**super().get_state(), "words": self.words.state}

    def set_state(self, state: dict[str, Any]) -> None:
        super().set_state(state)
        self.words = Words(*state["words"])


class _IndexShuffleCursor(_ShuffleCursor):
    """Shuffles the positions of an input whose elements can be made in any order."""

    saved = ("position", "ended")
    position = 0

    def admit(self, most: int) -> None:
        start, count = self.position, self.stage.input.cardinality()
        self.position = min(start + most, count)
        self.queue += range(start, self.position)
        self.ended = self.position == count

    def release(self, chosen: list[int]) -> Block:
        return self.stage.input.gather(np.array(chosen))

    def get_state(self) -> dict[str, Any]:
        return {**super().get_state(), "queue": np.array(self.queue[self.front :], np.int64)}

    def set_state(self, state: dict[str, Any]) -> None:
        super().set_state(state)
        self.queue = state["queue"].tolist()

    def close(self) -> None:
        pass


class _PoolShuffleCursor(_ShuffleCursor):
    saved = ("input", "ended")

    def __init__(self, stage: Shuffle, context: Context) -> None:
        super().__init__(stage, context)
        self.input = context.open(stage.input)
        self.pool = _Pool(stage.structure)

    def admit(self, most: int) -> None:
        block = self.input.read(most)
        if block is None:
            self.ended = True
        else:
            self.queue += self.pool.put(block, self.capacity + 2 * block.size)

    def release(self, chosen: list[int]) -> Block:
        self.pool.free += chosen
        return self.pool.get(chosen)

    def get_state(self) -> dict[str, Any]:
        queue = self.queue[self.front :]
        return {**super().get_state(), "held": self.pool.get(queue) if queue else None}

    def set_state(self, state: dict[str, Any]) -> None:
        super().set_state(state)
        if state["held"] is not None:
            self.queue = self.pool.put(state["held"], self.capacity)

    def close(self) -> None:
        self.input.close()
