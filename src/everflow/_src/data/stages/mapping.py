"""Stages that apply a function to each element: `map`, `filter`, `take_while` and `scan`."""

from __future__ import annotations

import collections
import functools
from typing import Any, ClassVar

import numpy as np

from everflow._src.data import blocks
from everflow._src.data.blocks import BLOCK_ROWS, Block
from everflow._src.data.constant_inputs import with_constants_captured
from everflow._src.data.functions import Call
from everflow._src.data.running import Plan, Runner
from everflow._src.data.stage import Context, Cursor, Effects, InputCursor, QueueCursor, Transform, invalid
from everflow._src.data.stages.background import (
    BackgroundCursor,
    check_parallelism,
    is_ordered,
    parallelism_of,
)

# Handing a job to a thread and back costs about as much as a small image takes to decode.
_ROWS_IN_A_HEAVY_JOB = 8
_BLOCKS_IN_A_HEAVY_JOB = 4


class Map(Transform):
    function: Call
    parallelism: int | None = None
    deterministic: bool | None = None

    def __post_init__(self) -> None:
        check_parallelism(self.parallelism)
        if simpler := with_constants_captured(self.input, self.function):
            vars(self)["input"], vars(self)["function"] = simpler

    def cardinality(self) -> int:
        return self.input.cardinality()

    def open(self, context: Context) -> Cursor:
        if self.parallelism is not None:
            plan = Plan.of(self.function.function)
            # Light functions would only fight over the GIL, and random ops inside must draw in order.
            if (plan.is_heavy or plan.effects is Effects.WRITES) and not plan.inner_streams:
                return _ParallelMapCursor(self, context)
        return _MapCursor(self, context)

    @property
    def is_indexable(self) -> bool:
        return self.input.is_indexable and Plan.of(self.function.function).is_total

    def gather(self, indices: np.ndarray) -> Block:
        plan, captured = Plan.of(self.function.function), self.function.captured
        block = self.input.gather(indices)
        whole = plan.on_block(block, captured)
        return whole or Block.of_rows([plan.run_element([*row, *captured]) for row in block.rows()])


class _FunctionCursor(QueueCursor, InputCursor):
    saved: ClassVar[tuple[str, ...]] = ("input", "pending")

    def __init__(self, stage: Any, context: Context) -> None:
        super().__init__(stage, context)
        self.runner = Runner(stage.function, context)


class _MapCursor(_FunctionCursor):
    def produce(self, limit: int) -> bool:
        block = self.input.read(self.runner.rows_to_take(limit))
        if block is not None:
            self.pending += self.runner.apply(self.runner.with_draws(block))
        return block is not None


class _ParallelMapCursor(BackgroundCursor):
    """Its buffer holds a deque of results for each job, which is empty while the job runs."""

    def __init__(self, stage: Map, context: Context) -> None:
        super().__init__(stage, context)
        self.runner = Runner(stage.function, context)
        self.parallelism = parallelism_of(stage.parallelism or 1, context)
        self.ordered = is_ordered(stage.deterministic, context)
        self.running = 0

    def has_room(self) -> bool:
        spare = 1 if self.stage.effects else 2
        return self.running < self.parallelism and len(self.buffer) < self.parallelism * spare

    def is_busy(self) -> bool:
        return super().is_busy() or self.running > 0

    def fetch(self) -> Block | None:
        limit = 1 if self.stage.effects or not self.ordered else _ROWS_IN_A_HEAVY_JOB
        block = self.input.read(self.runner.rows_to_take(limit, _BLOCKS_IN_A_HEAVY_JOB))
        return block and self.runner.with_draws(block)

    def add(self, item: Any) -> None:
        results: collections.deque[Any] = collections.deque()
        self.buffer.append(results)
        if isinstance(item, Block):
            self.running += 1
            self.workers.submit(functools.partial(self._run_job, item, results))
        else:
            results.append(item)

    def _run_job(self, block: Block, results: collections.deque[Any]) -> None:
        made: list[Any]
        try:
            made = self.runner.apply(block)
        except BaseException as error:
            made = [error]
        with self.workers.changed:
            results += made
            del made  # an error's traceback holds this frame
            self.running -= 1
            self.start()
            self.workers.changed.notify_all()

    def pop(self) -> Any:
        for index, results in enumerate(self.buffer):
            if results:
                if len(results) == 1:
                    del self.buffer[index]
                return results.popleft()
            if self.ordered:
                break
        return None


def _verdicts(result: Block | Exception, name: str) -> np.ndarray | Exception:
    """The answers of a predicate as a vector."""
    if isinstance(result, Exception):
        return result
    answers = blocks.stacked(result.columns[0])
    if answers is None or answers.ndim != 1:
        return invalid(f"The predicate of `{name}` must return a scalar bool.")
    return answers


class Filter(Transform):
    function: Call

    def open(self, context: Context) -> Cursor:
        return _FilterCursor(self, context)


class _FilterCursor(_FunctionCursor):
    rejected = 0

    def produce(self, limit: int) -> bool:
        if not self.stage.effects:
            limit = min(max(limit, self.rejected), BLOCK_ROWS)
        block = self.input.read(self.runner.rows_to_take(limit))
        if block is None:
            return False
        start = 0
        for result in self.runner.apply(self.runner.with_draws(block)):
            keep = _verdicts(result, "filter")
            if isinstance(keep, Exception):
                self.pending.append(keep)
            elif len(keep) == block.size and keep.all():
                self.pending.append(block)
            elif keep.any():
                self.pending.append(block.take(start + np.flatnonzero(keep)))
            start += result.size if isinstance(result, Block) else 1
        self.rejected = 0 if self.pending else self.rejected + block.size
        return True


class TakeWhile(Transform):
    function: Call

    may_stop_early = True

    def open(self, context: Context) -> Cursor:
        return _TakeWhileCursor(self, context)


class _TakeWhileCursor(_FunctionCursor):
    def produce(self, limit: int) -> bool:
        # Draws for elements past the last would be missing from the next pass.
        draws = self.runner.plan.draws or self.runner.plan.inner_streams
        block = self.input.read(1 if draws else self.runner.rows_to_take(limit))
        if block is None:
            return False
        start = 0
        for result in self.runner.apply(self.runner.with_draws(block)):
            keep = _verdicts(result, "take_while")
            if isinstance(keep, Exception):
                self.pending.append(keep)
            else:
                count = len(keep) if keep.all() else int(keep.argmin())
                if count:
                    self.pending.append(block.part(start, start + count))
                if count < len(keep):
                    self.input.close()
                    return False
            start += result.size if isinstance(result, Block) else 1
        return True


class Scan(Transform):
    """`function` takes the state and an element, and gives the new state and an element."""

    initial_state: tuple[Any, ...]
    function: Call

    def cardinality(self) -> int:
        return self.input.cardinality()

    def open(self, context: Context) -> Cursor:
        return _ScanCursor(self, context)


class _ScanCursor(_FunctionCursor):
    saved = ("input", "pending", "state")

    def __init__(self, stage: Scan, context: Context) -> None:
        super().__init__(stage, context)
        self.state = stage.initial_state

    def produce(self, limit: int) -> bool:
        row = self.input.row()
        if row is not None:
            results, count = self.runner([*self.state, *row]), len(self.state)
            self.state = tuple(results[:count])
            self.pending.append(Block.of_row(results[count:]))
        return row is not None
