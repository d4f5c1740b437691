"""`shuffle` and `random`, with TensorFlow's streams."""

from __future__ import annotations

import secrets
import sys
import threading
from collections.abc import Callable
from typing import Any

import numpy as np

from everflow._src.data import blocks
from everflow._src.data.blocks import BLOCK_ROWS, Block
from everflow._src.data.stage import INFINITE, UNKNOWN, Context, Cursor, Stage, invalid
from everflow._src.data.stages.shuffle_buffer import Pool, Queue
from everflow._src.kernels.philox import WordStream

_MOST_WORDS_AHEAD = 1 << 14
_DRAWS_AT_ONCE = 1 << 12


class Seeded(Stage):
    """A stage that draws random words. It counts its passes, to give each its own stream."""

    seeds: tuple[int, int]
    reseed_each_pass: bool

    def _passes(self, fresh_seeds: Callable[[], tuple[int, int]]) -> dict[str, Any]:
        attributes = vars(self)
        if "_counted" not in attributes:
            seeds = self.seeds if any(self.seeds) else fresh_seeds()
            attributes.setdefault("_counted", {"seeds": seeds, "count": 0})
        return attributes["_counted"]

    def next_words(self, context: Context) -> Words:
        passes = self._passes(context.fresh_seeds)
        with vars(self).setdefault("_lock", threading.Lock()):
            seeds, count = passes["seeds"], passes["count"]
            passes["count"] += 1
        if self.reseed_each_pass:
            seeds = WordStream(seeds[0], seeds[1], 2 * count).take(2).tolist()
        return Words(*seeds)

    def get_shared(self) -> Any:
        return dict(self._passes(lambda: (secrets.randbits(64), 1)))

    def set_shared(self, shared: Any) -> None:
        vars(self)["_counted"] = {"seeds": shared["seeds"], "count": shared["count"]}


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
        self.words = stage.next_words(context)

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


class _ShuffleCursor(Cursor):
    """`queue` is TensorFlow's buffer, followed by elements that will enter it one draw at a time.

    It holds numbers that stand for the elements.
    """

    def __init__(self, stage: Shuffle, context: Context) -> None:
        super().__init__(stage, context)
        self.words = stage.next_words(context)
        self.capacity = stage.buffer_size if stage.buffer_size > 0 else sys.maxsize // 2
        self.queue = Queue()
        self.ended = False
        self.rows = 1  # as many as make a block, going by the last one

    def admit(self, most: int) -> None:
        """Appends to the queue, or notes that the input has ended."""
        raise NotImplementedError

    def draw(self, limit: int) -> np.ndarray:
        """Up to `limit` numbers, and none only at the end."""
        while not self.ended and (missing := self.capacity - len(self.queue)) > 0:
            self.admit(min(missing + limit - 1, BLOCK_ROWS))
        held = len(self.queue)
        count = min(limit, held if self.ended else held - self.capacity + 1)
        lengths = np.minimum(np.arange(held, held - count, -1), self.capacity)
        return self.queue.remove(self.words.take(count) % lengths)

    def measured(self, block: Block) -> Block:
        self.rows = blocks.rows_within_budget(block.nbytes / block.size)
        return block

    def get_state(self) -> dict[str, Any]:
        return {**super().get_state(), "words": self.words.state}

    def set_state(self, state: dict[str, Any]) -> None:
        super().set_state(state)
        self.words = Words(*state["words"])


class _IndexShuffleCursor(_ShuffleCursor):
    """Shuffles the positions of an input whose elements can be made in any order."""

    saved = ("position", "ended", "drawn")
    position = 0
    drawn = np.empty(0, np.int64)

    def admit(self, most: int) -> None:
        start, count = self.position, self.stage.input.cardinality()
        self.position = min(start + most, count)
        self.queue.extend(np.arange(start, self.position))
        self.ended = self.position == count

    def read(self, limit: int) -> Block | None:
        count = min(limit, self.rows)
        if len(self.drawn) < count:
            self.drawn = np.concatenate([self.drawn, self.draw(max(count, _DRAWS_AT_ONCE))])
        chosen, self.drawn = self.drawn[:count], self.drawn[count:]
        return self.measured(self.stage.input.gather(chosen)) if len(chosen) else None

    def get_state(self) -> dict[str, Any]:
        return {**super().get_state(), "queue": self.queue.items.copy()}

    def set_state(self, state: dict[str, Any]) -> None:
        super().set_state(state)
        self.queue.extend(state["queue"])


class _PoolShuffleCursor(_ShuffleCursor):
    saved = ("input", "ended")

    def __init__(self, stage: Shuffle, context: Context) -> None:
        super().__init__(stage, context)
        self.input = context.open(stage.input)
        self.pool = Pool(stage.structure)

    def admit(self, most: int) -> None:
        block = self.input.read(most)
        if block is None:
            self.ended = True
        else:
            self.queue.extend(self.pool.put(block, self.capacity + 2 * block.size))

    def read(self, limit: int) -> Block | None:
        slots = self.draw(min(limit, self.rows))
        return self.measured(self.pool.remove(slots)) if len(slots) else None

    def get_state(self) -> dict[str, Any]:
        return {**super().get_state(), "held": self.pool.get(self.queue.items) if self.queue else None}

    def set_state(self, state: dict[str, Any]) -> None:
        super().set_state(state)
        if state["held"] is not None:
            self.queue.extend(self.pool.put(state["held"], self.capacity))
