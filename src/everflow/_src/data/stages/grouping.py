"""Stages that gather elements into datasets, or remember those they have seen."""

from __future__ import annotations

from typing import Any

import numpy as np

from everflow._src.data import blocks
from everflow._src.data.blocks import Block, Row
from everflow._src.data.functions import Call
from everflow._src.data.running import Runner
from everflow._src.data.stage import Context, Cursor, Feed, InputCursor, Transform, invalid
from everflow._src.data.stages.sources import Elements
from everflow._src.data.structure import Structure


class Window(Transform):
    """Each element has one dataset for each leaf of the input, whose structure is in `leaves`."""

    leaves: tuple[Structure, ...]
    window_size: int
    shift: int
    stride: int
    drop_remainder: bool

    def __post_init__(self) -> None:
        for name, value in (("size", self.window_size), ("shift", self.shift), ("stride", self.stride)):
            if value <= 0:
                raise invalid(f"Window {name} must be greater than zero, but is {value}.")

    @property
    def span(self) -> int:
        return (self.window_size - 1) * self.stride + 1

    def cardinality(self) -> int:
        available = self.input.cardinality()
        if available < 0:
            return available
        return len(range(0, available - self.span + 1 if self.drop_remainder else available, self.shift))

    def open(self, context: Context) -> Cursor:
        return _WindowCursor(self, context)


class _WindowCursor(InputCursor):
    saved = ("input", "parts", "to_skip")

    def __init__(self, stage: Window, context: Context) -> None:
        super().__init__(stage, context)
        self.parts: list[Block] = []
        self.to_skip = 0

    def read(self, limit: int) -> Block | None:
        stage = self.stage
        while self.to_skip and (block := self.input.read(self.to_skip)) is not None:
            self.to_skip -= block.size
        missing = stage.span - sum([part.size for part in self.parts])
        while missing and (block := self.input.read(missing)) is not None:
            self.parts.append(block)
            missing -= block.size
        if not self.parts or (missing and stage.drop_remainder):
            return None
        held = blocks.joined(self.parts)
        self.parts = [held.part(stage.shift, held.size)] if stage.shift < held.size else []
        self.to_skip = max(0, stage.shift - held.size)
        window = held.part(0, held.size, stage.stride)
        pairs = zip(stage.leaves, stage.input.structure.spans, strict=True)
        return Block.of_row(
            [Elements.of(leaf, Block(window.columns[span], window.size)) for leaf, span in pairs]
        )


def _integer(results: Row, name: str) -> int:
    if results[0].shape:
        raise invalid(f"`{name}` must return a scalar int64, but its result has shape {results[0].shape}.")
    return int(results[0])


class GroupByWindow(Transform):
    key_function: Call
    reduce_function: Call
    size_function: Call

    def open(self, context: Context) -> Cursor:
        return _GroupByWindowCursor(self, context)


class _GroupByWindowCursor(InputCursor):
    saved = ("input", "groups", "sizes", "inner", "last_keys")

    def __init__(self, stage: GroupByWindow, context: Context) -> None:
        super().__init__(stage, context)
        self.key_of = Runner(stage.key_function, context)
        self.reduce = Runner(stage.reduce_function, context)
        self.size_of = Runner(stage.size_function, context)
        self.groups: dict[int, list[Row]] = {}
        self.sizes: dict[int, int] = {}
        self.inner: Feed | None = None
        self.last_keys: list[int] | None = None  # of the unfinished groups, once the input has ended

    def read(self, limit: int) -> Block | None:
        while self.inner is None or (block := self.inner.read(limit)) is None:
            self.inner = None
            if (key := self._next_key()) is None:
                return None
            window = Elements.of(self.stage.input.structure, Block.of_rows(self.groups.pop(key)))
            self.inner = self.context.open(self.reduce([np.int64(key), window])[0])
        return block

    def _next_key(self) -> int | None:
        while (row := self.input.row()) is not None:
            key = _integer(self.key_of(row), "key_func")
            if key not in self.sizes:
                size = _integer(self.size_of([np.int64(key)]), "window_size_func")
                if size <= 0:
                    raise invalid(f"Window size must be greater than zero, but got {size}.")
                self.sizes[key] = size
            group = self.groups.setdefault(key, [])
            group.append(tuple(map(blocks.detached, row)))
            if len(group) == self.sizes[key]:
                return key
        if self.last_keys is None:
            self.last_keys = sorted(self.groups, reverse=True)
        return self.last_keys.pop() if self.last_keys else None


class GroupByReducer(Transform):
    functions: tuple[Call, Call, Call, Call]  # key, initial state, next state, result

    def open(self, context: Context) -> Cursor:
        return _GroupByReducerCursor(self, context)


class _GroupByReducerCursor(InputCursor):
    saved = ("input", "states", "last_keys")

    def __init__(self, stage: GroupByReducer, context: Context) -> None:
        super().__init__(stage, context)
        self.key_of, self.start, self.reduce, self.finish = [Runner(f, context) for f in stage.functions]
        self.states: dict[int, Row] = {}
        self.last_keys: list[int] | None = None

    def read(self, limit: int) -> Block | None:
        while (row := self.input.row()) is not None:
            key = _integer(self.key_of(row), "key_func")
            state = self.states[key] if key in self.states else self.start([np.int64(key)])
            self.states[key] = self.reduce([*state, *row])
        if self.last_keys is None:
            self.last_keys = sorted(self.states, reverse=True)
        return Block.of_row(self.finish(self.states.pop(self.last_keys.pop()))) if self.last_keys else None


class Unique(Transform):
    def open(self, context: Context) -> Cursor:
        return _UniqueCursor(self, context)


class _UniqueCursor(InputCursor):
    saved = ("input", "seen")

    def __init__(self, stage: Unique, context: Context) -> None:
        super().__init__(stage, context)
        self.seen: set[Any] = set()

    def read(self, limit: int) -> Block | None:
        while (block := self.input.read(limit)) is not None:
            fresh = []
            for index, key in enumerate(_keys(block.columns[0])):
                if key not in self.seen:
                    self.seen.add(key)
                    fresh.append(index)
            if fresh:
                return block.take(np.array(fresh))
        return None


def _keys(column: Any) -> list[Any]:
    if type(column) is not list and column.ndim == 1:
        return column.tolist()
    return [(value.shape, *value.ravel().tolist()) if value.shape else value.item() for value in column]
