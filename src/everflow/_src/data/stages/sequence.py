"""Stages that choose, repeat and join elements by their positions."""

from __future__ import annotations

from typing import Any

import numpy as np

from everflow._src.core import errors
from everflow._src.core.log import get_logger
from everflow._src.data.blocks import BLOCK_ROWS, Block, rows_within_budget
from everflow._src.data.stage import (
    INFINITE,
    UNKNOWN,
    Context,
    Cursor,
    Feed,
    InputCursor,
    Stage,
    Transform,
    invalid,
)
from everflow._src.data.stages.shuffling import Shuffle

SHARD_HINT = -1  # in place of the number of shards, for a distribution strategy to fill in

_SHORT_PASS = 64


class _CountingCursor(InputCursor):
    saved = ("input", "seen")
    seen = 0

    def counted(self, limit: int) -> Block | None:
        block = self.input.read(limit)
        self.seen += block.size if block else 0
        return block


class Take(Transform):
    count: int

    may_stop_early = True

    def cardinality(self) -> int:
        available = self.input.cardinality()
        if self.count < 0 or available == UNKNOWN:
            return available
        return self.count if available == INFINITE else min(available, self.count)

    def open(self, context: Context) -> Cursor:
        return _TakeCursor(self, context) if self.count else _EmptyCursor(self, context)


class _EmptyCursor(Cursor):
    def read(self, limit: int) -> Block | None:
        return None


class _TakeCursor(_CountingCursor):
    def read(self, limit: int) -> Block | None:
        count = self.stage.count
        if count < 0:
            return self.input.read(limit)
        if self.seen >= count:
            return None
        return self.counted(min(limit, count - self.seen))


class Skip(Transform):
    count: int

    def cardinality(self) -> int:
        available = self.input.cardinality()
        if available < 0:
            return available
        return 0 if self.count < 0 else max(0, available - self.count)

    def open(self, context: Context) -> Cursor:
        return _SkipCursor(self, context) if self.count >= 0 else _EmptyCursor(self, context)


class _SkipCursor(_CountingCursor):
    def read(self, limit: int) -> Block | None:
        while self.seen < self.stage.count:
            if self.counted(min(self.stage.count - self.seen, BLOCK_ROWS)) is None:
                return None
        return self.input.read(limit)


class Shard(Transform):
    num_shards: int
    index: int

    def __post_init__(self) -> None:
        if self.num_shards == SHARD_HINT:
            return
        if self.num_shards <= 0:
            raise invalid(f"Number of shards must be greater than zero, but is {self.num_shards}.")
        if not 0 <= self.index < self.num_shards:
            raise invalid(f"Index must be between 0 and {self.num_shards - 1}, but is {self.index}.")

    def cardinality(self) -> int:
        available = UNKNOWN if self.num_shards == SHARD_HINT else self.input.cardinality()
        return available if available < 0 else len(range(self.index, available, self.num_shards))

    def open(self, context: Context) -> Cursor:
        if self.num_shards == SHARD_HINT:
            raise errors.fail(
                errors.FailedPreconditionError,
                "`shard(SHARD_HINT, ...)` can only be read after it is distributed with a `HINT` policy.",
            )
        return _ShardCursor(self, context)


class _ShardCursor(_CountingCursor):
    def read(self, limit: int) -> Block | None:
        step = self.stage.num_shards
        while True:
            first = (self.stage.index - self.seen) % step
            block = self.counted(min(first + 1 + (limit - 1) * step, BLOCK_ROWS))
            if block is None:
                return None
            if first < block.size:
                return block.part(first, block.size, step)


class Repeat(Transform):
    count: int

    def cardinality(self) -> int:
        available = self.input.cardinality()
        if self.count == 0 or available == 0:
            return 0
        if self.count < 0:
            return INFINITE
        return available if available < 0 else available * self.count

    def open(self, context: Context) -> Cursor:
        if self.count == 0:
            return _EmptyCursor(self, context)
        is_short = self.input.is_indexable and 0 < self.input.cardinality() <= _SHORT_PASS
        return (_TilingCursor if is_short else _RepeatCursor)(self, context)


class _TilingCursor(Cursor):
    """Makes blocks of many passes."""

    saved = ("position",)
    position = 0
    rows = 1

    def read(self, limit: int) -> Block | None:
        source, stop = self.stage.input, self.position + min(limit, self.rows)
        if self.stage.count > 0:
            stop = min(stop, self.stage.cardinality())
        if stop == self.position:
            return None
        block = source.gather(np.arange(self.position, stop) % source.cardinality())
        if self.rows == 1:
            self.rows = rows_within_budget(max(block.nbytes, source.structure.least_bytes))
        self.position = stop
        return block


class _RepeatCursor(InputCursor):
    saved = ("input", "passes", "has_yielded")
    passes = 1
    has_yielded = False

    def read(self, limit: int) -> Block | None:
        while (block := self.input.read(limit)) is None:
            if self.stage.count < 0 and not self.has_yielded:
                return None
            if self.passes == self.stage.count:
                self._count_spare_pass()
                return None
            self.passes += 1
            self.has_yielded = False
            self.input = self.context.open(self.stage.input)
        self.has_yielded = True
        return block

    def _count_spare_pass(self) -> None:
        """TensorFlow opens its input once more after the last pass, which moves seeded shuffles on.

        It does not where it has dropped a repeat of one pass, or fused it with a shuffle just before it.
        """
        options = self.context.options
        by_default = options.get("experimental_optimization.apply_default_optimizations", True)
        fuses = options.get("experimental_optimization.shuffle_and_repeat_fusion", by_default)
        drops = options.get("experimental_optimization.noop_elimination", by_default)
        if not (drops and self.stage.count == 1) and not (fuses and isinstance(self.stage.input, Shuffle)):
            self.context.open(self.stage.input).close()


class Concatenate(Stage):
    sources: tuple[Stage, ...]

    def __post_init__(self) -> None:
        # A chain becomes one stage, so that its length costs neither stack nor time for each element.
        groups = [source.sources if isinstance(source, Concatenate) else (source,) for source in self.sources]
        vars(self)["sources"] = sum(groups, ())

    def cardinality(self) -> int:
        counts = [source.cardinality() for source in self.sources]
        if INFINITE in counts:
            return INFINITE
        return UNKNOWN if UNKNOWN in counts else sum(counts)

    def open(self, context: Context) -> Cursor:
        return _ConcatenateCursor(self, context)


class _ConcatenateCursor(Cursor):
    saved = ("input", "index")
    index = 0

    def __init__(self, stage: Concatenate, context: Context) -> None:
        super().__init__(stage, context)
        self.input = context.open(stage.sources[0])

    def read(self, limit: int) -> Block | None:
        while (block := self.input.read(limit)) is None and self.index + 1 < len(self.stage.sources):
            self.index += 1
            self.input = self.context.open(self.stage.sources[self.index])
        return block


class Zip(Stage):
    sources: tuple[Stage, ...]

    may_stop_early = True

    def cardinality(self) -> int:
        counts = [source.cardinality() for source in self.sources]
        if UNKNOWN in counts:
            return UNKNOWN
        return min((count for count in counts if count != INFINITE), default=INFINITE)

    def open(self, context: Context) -> Cursor:
        return _ZipCursor(self, context)


class _ZipCursor(Cursor):
    saved = ("feeds",)

    def __init__(self, stage: Zip, context: Context) -> None:
        super().__init__(stage, context)
        self.feeds: list[Feed] = [context.open(source) for source in stage.sources]

    def read(self, limit: int) -> Block | None:
        parts: list[Block] = []
        failure: Exception | None = None
        for feed in self.feeds:
            try:
                block = feed.read(limit)
            except errors.OpError as error:
                # The other inputs lose their element too, so that they stay in step.
                failure, block = failure or error, Block((), 1)
            if block is None:
                if failure is None:
                    return None
                block = Block((), 1)
            parts.append(block)
            limit = block.size
        columns: list[Any] = []
        for feed, block in zip(self.feeds, parts, strict=True):
            feed.unread(block.size - limit)
            columns += block.columns if block.size == limit else block.part(0, limit).columns
        if failure is not None:
            raise failure
        return Block(columns, limit)


class IgnoreErrors(Transform):
    log_warning: bool

    def open(self, context: Context) -> Cursor:
        return _IgnoreErrorsCursor(self, context)


class _IgnoreErrorsCursor(InputCursor):
    def read(self, limit: int) -> Block | None:
        while True:
            try:
                return self.input.read(limit)
            except errors.OpError as error:
                if self.context.workers.cancelled:
                    raise
                if self.stage.log_warning:
                    get_logger().warning("`ignore_errors` dropped an element: %s", error.message)


class AssertCardinality(Transform):
    count: int

    def cardinality(self) -> int:
        return self.count

    def open(self, context: Context) -> Cursor:
        return _AssertCardinalityCursor(self, context)


class _AssertCardinalityCursor(_CountingCursor):
    def read(self, limit: int) -> Block | None:
        count = self.stage.count
        block = self.counted(limit if count < 0 else max(1, min(limit, count - self.seen)))
        if block is None and self.seen != count:
            actual = f"only {_elements(self.seen)}"
        elif 0 <= count < self.seen:
            actual = f"at least {_elements(self.seen)}"
        else:
            return block
        self.input.close()
        self.seen = count  # so that the next read ends the data
        raise errors.fail(
            errors.FailedPreconditionError,
            f"Input dataset was expected to contain {_elements(count)} but contained {actual}.",
        )


def _elements(count: int) -> str:
    return {1: "1 element", INFINITE: "an infinite number of elements"}.get(count, f"{count} elements")


class WithOptions(Transform):
    """Carries the options that were set, by their dotted names."""

    settings: tuple[tuple[str, Any], ...]

    def cardinality(self) -> int:
        return self.input.cardinality()

    def open(self, context: Context) -> Cursor:
        return context.open(self.input)


def options_of(stage: Stage) -> dict[str, Any]:
    """The options that hold for a pipeline. Those of later stages win."""
    found: dict[str, Any] = {}
    for source in stage.inputs:
        found.update(options_of(source))
    return {**found, **dict(stage.settings)} if isinstance(stage, WithOptions) else found
