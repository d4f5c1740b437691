"""Cuts a pipeline into smaller ones that give exactly its elements between them."""

from __future__ import annotations

import dataclasses
import itertools
from typing import Any

import numpy as np

from everflow._src.data.blocks import Block, rows_within_budget
from everflow._src.data.files.source import FileSource
from everflow._src.data.stage import INFINITE, Context, Cursor, Stage
from everflow._src.data.stages import background, batching, caching, mapping, nesting, sequence, shuffling
from everflow._src.data.stages.sources import Range

_ONE_FOR_ONE = (mapping.Map, background.Prefetch, sequence.WithOptions, caching.MemoryCache)
# What these make of an element does not depend on the others, but for its place in the order.
_ELEMENTWISE = (
    *_ONE_FOR_ONE,
    mapping.Filter,
    nesting.FlatMap,
    nesting.Interleave,
    batching.Unbatch,
    sequence.IgnoreErrors,
    shuffling.Shuffle,
)


class Picked(Stage):
    """The elements at `positions`, a range or an array, of a stage that can `gather`."""

    source: Stage
    positions: Any

    def cardinality(self) -> int:
        return len(self.positions)

    def open(self, context: Context) -> Cursor:
        return _PickedCursor(self, context)


class _PickedCursor(Cursor):
    saved = ("done",)
    done = 0
    rows = 1

    def read(self, limit: int) -> Block | None:
        chosen = self.stage.positions[self.done : self.done + min(limit, self.rows)]
        if not len(chosen):
            return None
        block = self.stage.source.gather(
            np.arange(chosen.start, chosen.stop, chosen.step) if type(chosen) is range else chosen
        )
        self.done += block.size
        self.rows = rows_within_budget(block.nbytes / block.size)
        return block


def even_ranges(length: int, most: int) -> list[range]:
    """Up to `most` consecutive ranges that cover `length`, none of them empty."""
    count = min(length, most)
    return [range(length * i // count, length * (i + 1) // count) for i in range(count)]


def span(stage: Any, start: int, stop: int) -> Stage | None:
    """Elements `start` to `stop`, which must exist, or None if they need the work of those before them."""
    if isinstance(stage, _ONE_FOR_ONE):
        return _with_input(stage, span(stage.input, start, stop))
    if isinstance(stage, Range) or stage.is_indexable:
        return Picked(stage.structure, stage, range(start, stop))
    if isinstance(stage, sequence.Take):
        return span(stage.input, start, stop)
    if isinstance(stage, sequence.Skip):
        return span(stage.input, start + stage.count, stop + stage.count)
    if isinstance(stage, batching.Batch):
        start, stop, available = start * stage.batch_size, stop * stage.batch_size, stage.input.cardinality()
        return _with_input(stage, span(stage.input, start, stop if available < 0 else min(stop, available)))
    if isinstance(stage, sequence.Zip):
        sources: Any = tuple(span(source, start, stop) for source in stage.sources)
        return None if None in sources else dataclasses.replace(stage, sources=sources)
    return None


def has_spans(stage: Stage) -> bool:
    count = stage.cardinality()
    return (count > 0 or count == INFINITE) and span(stage, 0, 1) is not None


def _with_input(stage: Any, source: Stage | None) -> Stage | None:
    return None if source is None else dataclasses.replace(stage, input=source)


def by_files(stage: FileSource, most: int) -> list[Stage]:
    names = np.ravel(stage.filenames)
    groups = even_ranges(len(names), most)
    return [dataclasses.replace(stage, filenames=names[group.start : group.stop]) for group in groups]


def parts(stage: Any, most: int, later: frozenset[type] = frozenset()) -> list[Stage]:
    """About `most` pipelines, or fewer, for a finite one. Only the order of the elements is lost.

    `later` has the types of the elementwise stages that follow.
    """
    if isinstance(stage, _ELEMENTWISE):
        inputs = parts(stage.input, most, later | {type(stage)})
        return [dataclasses.replace(stage, input=source) for source in inputs]
    if isinstance(stage, FileSource):
        return by_files(stage, most)
    if isinstance(stage, sequence.Concatenate):
        share = max(most // len(stage.sources), 1)
        return [part for source in stage.sources for part in parts(source, share, later)]
    if isinstance(stage, sequence.Repeat) and stage.count > 0:
        inputs = parts(stage.input, most, later)
        passes = even_ranges(stage.count, max(most // max(len(inputs), 1), 1))
        pairs = itertools.product(passes, inputs)
        return [dataclasses.replace(stage, input=source, count=len(some)) for some, source in pairs]
    length = stage.cardinality()
    if shuffling.Shuffle in later and stage.is_indexable:  # Each part is then a sample of the whole.
        count = min(length, most)
        return [Picked(stage.structure, stage, range(first, length, count)) for first in range(count)]
    # An element that fails moves those after it to other places in a batch, or in a `take`.
    if length > 0 and has_spans(stage) and (stage.is_indexable or sequence.IgnoreErrors not in later):
        return [part for some in even_ranges(length, most) if (part := span(stage, some.start, some.stop))]
    return [stage]


def obstacle(stage: Any) -> Stage | None:
    """The stage for which `parts` leaves a pipeline whole, unless there is only one element or file."""
    if isinstance(stage, (*_ELEMENTWISE, sequence.Repeat)):
        return obstacle(stage.input)
    return None if stage.cardinality() in (0, 1) or isinstance(stage, FileSource) else stage
