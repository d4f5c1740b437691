"""Plans: what to run, written as a short list of integers that the generated code interprets.

The native code is one fixed set of kernels that know no shapes. A plan names some of them in order,
each with its sizes and strides and a number of tasks that threads share. So a new shape costs a few
integers and no compilation, and a plan stored inside an XLA executable is valid in a later process.

A plan's words are a `Header`, then for each stage a `StageHeader` and that kernel's arguments.
"""

import functools
import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple, TypeAlias

import numpy as np

Shape: TypeAlias = tuple[int, ...]
# An `int` while a plan is written, and an `emit.Value` in the generator that reads it back.
Word: TypeAlias = Any

MAX_BUFFERS = 8
MAX_SPATIAL_RANK = 3
# Work is counted in multiply-adds. Moving one value through memory costs about this many.
MOVE_COST = 16
_WORK_PER_THREAD = 1_000_000
_WORK_PER_TASK = 500_000
_MAX_TASKS = 256
CACHE_LINE_FLOATS = 16
# More than any machine has, and little enough that no offset overflows a word.
_MAX_WORKSPACE_FLOATS = 1 << 44


class Header(NamedTuple):
    threads: Word
    tasks: Word


class StageHeader(NamedTuple):
    """Tasks are numbered through the whole plan; this stage has those from `first` up to `end`."""

    kernel: Word
    words: Word
    first: Word
    end: Word
    starts_after: Word


class Place(NamedTuple):
    """A position in one of the call's buffers: its inputs, then its output, then its workspace."""

    buffer: Word
    offset: Word = 0

    def shifted(self, offset: int) -> "Place":
        return Place(self.buffer, self.offset + offset)


class Axes(NamedTuple):
    """One number for each spatial axis."""

    depth: Word
    height: Word
    width: Word

    @classmethod
    def of(cls, values: Sequence[int], fill: int) -> "Axes":
        """`values` for the last axes, and `fill` for the leading ones that an image lacks."""
        return cls(*[fill] * (MAX_SPATIAL_RANK - len(values)), *values)


class Stage(NamedTuple):
    """One kernel run over `tasks` tasks. With `waits` false it may overlap the stage before it."""

    kernel: int
    arguments: tuple[Any, ...]
    tasks: int
    work: int
    waits: bool = True


@dataclass(frozen=True, eq=False)
class Plan:
    """A native computation from float32 arrays of fixed shapes to one float32 array."""

    words: np.ndarray
    input_shapes: tuple[Shape, ...]
    output_shape: Shape
    workspace_size: int
    threads: int
    stages: tuple[Stage, ...]

    @functools.cached_property
    def address(self) -> int:
        return self.words.ctypes.data


class PlanBuilder:
    """Collects the stages of a plan and hands out its workspace."""

    def __init__(self, input_shapes: Sequence[Shape], output_shape: Shape) -> None:
        self._input_shapes = tuple(input_shapes)
        self._output_shape = output_shape
        self._stages: list[Stage] = []
        self._workspace_size = 0
        self.inputs = [Place(index) for index in range(len(input_shapes))]
        self.output = Place(len(input_shapes))

    def reserve(self, size: int) -> Place:
        """A part of the workspace that holds `size` values."""
        place = Place(self.output.buffer + 1, self._workspace_size)
        self._workspace_size += round_up(size, CACHE_LINE_FLOATS)
        if self._workspace_size > _MAX_WORKSPACE_FLOATS:
            raise MemoryError(f"Padding makes an array of {size} values.")
        return place

    def add(self, stage: Stage) -> None:
        self._stages.append(stage)

    def finish(self) -> Plan:
        words: list[int] = []
        first = starts_after = 0
        for stage in self._stages:
            if stage.waits:
                starts_after = first
            arguments = _flatten(stage.arguments, [])
            size = len(StageHeader._fields) + len(arguments)
            words += [*StageHeader(stage.kernel, size, first, first + stage.tasks, starts_after), *arguments]
            first += stage.tasks
        # A thread must earn the time that waking it takes, so their number grows slower than the work.
        shares = sum(stage.work for stage in self._stages) // _WORK_PER_THREAD
        threads = max(1, min(first, shares, 2 * math.isqrt(shares)))
        encoded = np.array([*Header(threads, first), *words], np.int64)
        shapes = self._input_shapes, self._output_shape
        return Plan(encoded, *shapes, max(1, self._workspace_size), threads, tuple(self._stages))


def ceil_div(a: int, b: int) -> int:
    return -(-a // b)


def round_up(a: int, multiple: int) -> int:
    return ceil_div(a, multiple) * multiple


def dense_steps(shape: Shape) -> Shape:
    """The elements from one position to the next along each axis of a contiguous array."""
    return tuple(math.prod(shape[axis + 1 :]) for axis in range(len(shape)))


def task_count(work: int) -> int:
    """How many tasks `work` is worth. It ignores the thread count, so that results do too."""
    return max(1, min(_MAX_TASKS, work // _WORK_PER_TASK))


def share(items: int, work: int) -> tuple[int, int]:
    """Splits `items` that cost `work` in all into tasks. Returns items per task, and tasks."""
    per_task = max(1, ceil_div(items, task_count(work)))
    return per_task, ceil_div(items, per_task)


def _flatten(record: tuple[Any, ...], words: list[int]) -> list[int]:
    for field in record:
        if isinstance(field, tuple):
            _flatten(field, words)
        else:
            words.append(field)
    return words
