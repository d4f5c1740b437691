"""Dynamic sharding: each worker runs the whole pipeline, whose sources take turns from the dispatcher."""

from __future__ import annotations

import collections
import dataclasses
import itertools
from collections.abc import Callable, Iterator, Sequence
from typing import Any

import numpy as np

from everflow._src.data.blocks import BLOCK_ROWS, Block
from everflow._src.data.dataset_base import INT64
from everflow._src.data.files.source import FileSource
from everflow._src.data.passes import reading
from everflow._src.data.stage import INFINITE, Context, Cursor, Feed, InputCursor, Stage, Transform
from everflow._src.data.stages import nesting, sequence, shuffling
from everflow._src.data.stages.sources import Range
from everflow._src.distribute.service import splitting

_SPLITS = 256  # of a source with at least that many elements
_ENDLESS_SPLIT = 1024  # elements


class Dealer:
    """One worker's side of a job. `take(source, repetition)` gives a number that no other worker gets."""

    def __init__(self, take: Callable[[int, int], int], seed: int) -> None:
        self.seed = seed
        self.missed = 0  # how many splits have gone to other workers
        self._take = take
        self._repetitions: collections.Counter[int] = collections.Counter()

    def next_repetition(self, source: int) -> int:
        self._repetitions[source] += 1
        return self._repetitions[source] - 1

    def numbers(self, source: int, repetition: int, count: int | None) -> Iterator[int]:
        """This worker's share of `count` splits, or of an endless row of them."""
        expected = 0
        while True:
            number = self._take(source, repetition)
            is_over = count is not None and number >= count
            self.missed += (count or 0) - expected if is_over else number - expected
            if is_over:
                return
            expected = number + 1
            yield number


class Dealt(Stage):
    """The splits of `source` that fall to this worker."""

    source: Stage
    number: int
    dealer: Dealer

    def open(self, context: Context) -> Cursor:
        return _DealtCursor(self, context)

    def splits(self) -> Iterator[Any]:
        repetition = self.dealer.next_repetition(self.number)
        count, split = _cut(self.source, self.dealer.seed + self.number, repetition)
        return map(split, self.dealer.numbers(self.number, repetition, count))


def _cut(source: Stage, seed: int, repetition: int) -> tuple[int | None, Callable[[int], Any]]:
    """How many splits there are, and how to make each. All workers come to the same ones."""
    length = source.cardinality()
    if splitting.has_spans(source):
        if length == INFINITE:
            return None, lambda n: splitting.span(source, n * _ENDLESS_SPLIT, (n + 1) * _ENDLESS_SPLIT)
        ranges = splitting.even_ranges(length, _SPLITS)
        return len(ranges), lambda n: splitting.span(source, ranges[n].start, ranges[n].stop)
    splits: Sequence[Stage] = [source]
    if isinstance(source, FileSource):
        splits = splitting.by_files(source, _SPLITS)
    elif _shuffles_positions(source):
        orders = np.array_split(_order(source, seed, repetition), min(length, _SPLITS))
        splits = [splitting.Picked(source.structure, source.inputs[0], order) for order in orders]
    return len(splits), splits.__getitem__


def _shuffles_positions(stage: Stage) -> bool:
    """Such a shuffle comes before the dealing, or one worker's buffer would take in all of a file list."""
    return isinstance(stage, shuffling.Shuffle) and stage.input.is_indexable and stage.cardinality() > 0


def _order(shuffle: Any, seed: int, repetition: int) -> np.ndarray:
    positions = dataclasses.replace(shuffle, structure=INT64, input=Range(INT64, 0, shuffle.cardinality(), 1))
    positions.set_shared({"seeds": shuffle.seeds if any(shuffle.seeds) else (seed, 1), "count": repetition})
    with reading(positions) as feed:
        return np.concatenate([block.columns[0] for block in iter(lambda: feed.read(BLOCK_ROWS), None)])


class _DealtCursor(Cursor):
    splits: Iterator[Stage] | None = None
    split: Feed | None = None

    def read(self, limit: int) -> Block | None:
        self.splits = self.splits or self.stage.splits()
        while self.split is None or (block := self.split.read(limit)) is None:
            if (stage := next(self.splits, None)) is None:
                return None
            self.split = self.context.open(stage)
        return block


class Forever(Transform):
    """An endless `repeat`, which must not take a pass whose data went to others for an empty dataset."""

    dealer: Dealer

    def open(self, context: Context) -> Cursor:
        return _ForeverCursor(self, context)


class _ForeverCursor(InputCursor):
    def read(self, limit: int) -> Block | None:
        missed_before = None
        while (block := self.input.read(limit)) is None:
            if missed_before == self.stage.dealer.missed:
                return None
            missed_before = self.stage.dealer.missed
            self.input = self.context.open(self.stage.input)
        return block


def dealt(root: Stage, dealer: Dealer) -> Stage:
    """The pipeline for one worker. What cannot be split is a single split, and goes to one of them."""
    numbers = itertools.count()

    def rewritten(stage: Any) -> Stage:
        if splitting.has_spans(stage) or _shuffles_positions(stage):
            return Dealt(stage.structure, stage, next(numbers), dealer)
        if isinstance(stage, sequence.Concatenate | nesting.DirectedInterleave):
            return dataclasses.replace(stage, sources=tuple(map(rewritten, stage.sources)))
        if isinstance(stage, sequence.AssertCardinality):  # The count is that of all workers together.
            return rewritten(stage.input)
        if isinstance(stage, sequence.Repeat) and stage.count < 0:
            return Forever(stage.structure, rewritten(stage.input), dealer)
        # What a stage of another package stores on disk is meant to be the whole of the data.
        if hasattr(stage, "input") and ".stages." in type(stage).__module__:
            return dataclasses.replace(stage, input=rewritten(stage.input))
        return Dealt(stage.structure, stage, next(numbers), dealer)

    return rewritten(root)
