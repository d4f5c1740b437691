"""Stages that read from several datasets: `flat_map`, `interleave` and `choose_from_datasets`."""

from __future__ import annotations

import threading
from typing import Any, ClassVar

import numpy as np

from everflow._src.core import errors
from everflow._src.core.config import usable_cpus
from everflow._src.data import blocks
from everflow._src.data.blocks import Block
from everflow._src.data.functions import Call
from everflow._src.data.running import Runner
from everflow._src.data.stage import AUTOTUNE, Context, Cursor, Feed, InputCursor, Stage, Transform, invalid
from everflow._src.data.stages.background import (
    Prefetch,
    PrefetchCursor,
    check_parallelism,
    is_ordered,
    parallelism_of,
)


class FlatMap(Transform):
    function: Call

    def open(self, context: Context) -> Cursor:
        return _FlatMapCursor(self, context)


class _NestingCursor(InputCursor):
    def __init__(self, stage: Any, context: Context) -> None:
        super().__init__(stage, context)
        self.runner = Runner(stage.function, context)

    def next_dataset(self) -> Stage | None:
        row = self.input.row()
        return None if row is None else self.runner(row)[0]


class _FlatMapCursor(_NestingCursor):
    saved = ("input", "inner")
    inner: Feed | None = None

    def read(self, limit: int) -> Block | None:
        while self.inner is None or (block := self.inner.read(limit)) is None:
            self.inner = None
            if (dataset := self.next_dataset()) is None:
                return None
            self.inner = self.context.open(dataset)
        return block


class Interleave(Transform):
    function: Call
    cycle_length: int
    block_length: int
    parallelism: int | None = None
    deterministic: bool | None = None

    def __post_init__(self) -> None:
        check_parallelism(self.parallelism)
        if self.cycle_length <= 0 and self.cycle_length != AUTOTUNE:
            raise invalid(f"cycle_length must be greater than zero, but is {self.cycle_length}.")
        if self.block_length <= 0:
            raise invalid(f"block_length must be greater than zero, but is {self.block_length}.")
        if self.cycle_length != AUTOTUNE and (self.parallelism or 0) > self.cycle_length:
            raise invalid("num_parallel_calls must be less than or equal to cycle_length.")

    @property
    def slot_count(self) -> int:
        """The cycle length. For AUTOTUNE it is TensorFlow's choice, on which the order depends."""
        if self.cycle_length != AUTOTUNE:
            return self.cycle_length
        if self.parallelism is None:
            return usable_cpus()
        return (
            -(-usable_cpus() // 3) if self.parallelism == AUTOTUNE else min(self.parallelism, usable_cpus())
        )

    def open(self, context: Context) -> Cursor:
        return (_InterleaveCursor if self.parallelism is None else _ParallelInterleaveCursor)(self, context)


class _InterleaveCursor(_NestingCursor):
    """It is the turn of `slots[turn]`, which has given `given` elements in this turn."""

    saved: ClassVar[tuple[str, ...]] = ("input", "slots", "turn", "given", "input_ended")

    def __init__(self, stage: Interleave, context: Context) -> None:
        super().__init__(stage, context)
        self.slots: list[Feed | None] = [None] * stage.slot_count
        self.turn = 0
        self.given = 0
        self.input_ended = False

    def next_feed(self) -> Feed | None:
        dataset = self.next_dataset()
        return None if dataset is None else self.context.open(dataset)

    def choose_turn(self) -> None:
        """A hook that may pass the turn to another slot."""

    def read(self, limit: int) -> Block | None:
        length = self.stage.block_length
        while not self.input_ended or any(self.slots):
            self.choose_turn()
            feed = self.slots[self.turn]
            if feed is None and not self.input_ended:
                self.slots[self.turn] = self.next_feed()
                self.input_ended = self.slots[self.turn] is None
                continue
            if feed is not None and not self.given and (rounds := self._whole_rounds(limit)):
                return rounds
            block = None if feed is None else feed.read(min(limit, length - self.given))
            if block is None:
                self.slots[self.turn] = None
            else:
                self.given += block.size
            if block is None or self.given == length:
                self.turn, self.given = (self.turn + 1) % len(self.slots), 0
            if block is not None:
                return block
        return None

    def _whole_rounds(self, limit: int) -> Block | None:
        """As many turns of every slot as they hold elements for, in one block."""
        length = self.stage.block_length
        if limit < 2 * length or not (self.input_ended or all(self.slots)):
            return None
        feeds = [feed for feed in self.slots[self.turn :] + self.slots[: self.turn] if feed is not None]
        rounds = min(limit // len(feeds), *[feed.held for feed in feeds]) // length
        if not rounds:
            return None
        parts = [block for feed in feeds if (block := feed.read(rounds * length))]
        order = np.arange(len(feeds) * rounds * length).reshape(len(feeds), rounds, length)
        return blocks.joined(parts).take(order.transpose(1, 0, 2).ravel())


class _ParallelInterleaveCursor(_InterleaveCursor):
    """Each dataset is prefetched on its own thread, from as soon as there is a slot for it."""

    saved = (*_InterleaveCursor.saved, "upcoming")

    def __init__(self, stage: Interleave, context: Context) -> None:
        super().__init__(stage, context)
        self.gate = threading.Semaphore(parallelism_of(stage.parallelism or 1, context))
        self.ordered = is_ordered(stage.deterministic, context)
        self.upcoming: list[Any] = []  # feeds and errors, then None once the input has ended

    def next_feed(self) -> Feed | None:
        while len(self.upcoming) < self.slots.count(None) and None not in self.upcoming[-1:]:
            try:
                self.upcoming.append(self._started(self.next_dataset()))
            except errors.OpError as error:
                self.upcoming.append(error)
        if isinstance(self.upcoming[0], Exception):
            raise self.upcoming.pop(0)
        return self.upcoming.pop(0)

    def _started(self, dataset: Stage | None) -> Feed | None:
        if dataset is None:
            return None
        if dataset.is_indexable:
            return self.context.open(dataset)
        feed = self.context.open(Prefetch(dataset.structure, dataset, 2 * self.stage.block_length))
        self._is_ready(feed)
        return feed

    def _is_ready(self, feed: Feed) -> bool:
        """Whether a read would not wait. If it would, the feed's thread is running afterwards."""
        cursor = feed.cursor
        if feed.held or not isinstance(cursor, PrefetchCursor):
            return True
        cursor.gate = self.gate
        with self.context.workers.changed:
            cursor.start()
            return bool(cursor.buffer) or cursor.ended

    def choose_turn(self) -> None:
        if self.ordered:
            return
        count, workers = len(self.slots), self.context.workers
        with workers.changed:
            while True:
                for turn in range(self.turn, self.turn + count):
                    feed = self.slots[turn % count]
                    if not self.input_ended if feed is None else self._is_ready(feed):
                        if turn != self.turn:
                            self.turn, self.given = turn % count, 0
                        return
                workers.wait()

    def set_state(self, state: dict[str, Any]) -> None:
        super().set_state(state)
        for feed in self.sources():
            if feed is not self.input and isinstance(cursor := vars(feed)["cursor"], PrefetchCursor):
                cursor.gate = self.gate


class DirectedInterleave(Transform):
    """Each element of `input` is the index of the source that gives the next element."""

    sources: tuple[Stage, ...]
    stop_on_empty: bool

    may_stop_early = True

    def open(self, context: Context) -> Cursor:
        return _DirectedCursor(self, context)


class _DirectedCursor(InputCursor):
    saved = ("input", "feeds")

    def __init__(self, stage: DirectedInterleave, context: Context) -> None:
        super().__init__(stage, context)
        self.feeds: list[Feed | None] = [context.open(source) for source in stage.sources]

    def read(self, limit: int) -> Block | None:
        while any(self.feeds) and (row := self.input.row()) is not None:
            index = int(row[0])
            if not 0 <= index < len(self.feeds):
                raise invalid(f"Selector index out of range: {index} is not in [0, {len(self.feeds)}).")
            feed = self.feeds[index]
            if feed is not None and (block := feed.read(1)) is not None:
                return block
            if self.stage.stop_on_empty:
                break
            self.feeds[index] = None
        return None
