"""Stages describe a pipeline, and cursors run it.

A stage is an immutable dataclass whose fields are its parameters: raw values, input stages, `Call`s
and tuples of these. A cursor is one pass over a stage. It hands out blocks, and its state is data.
"""

from __future__ import annotations

import collections
import contextlib
import dataclasses
import enum
import functools
import secrets
import sys
from collections.abc import Iterable, Iterator
from typing import Any, ClassVar, dataclass_transform

import numpy as np

from everflow._src.core import errors
from everflow._src.core.handles import Opaque
from everflow._src.data.blocks import BLOCK_ROWS, Block, Row
from everflow._src.data.structure import Structure
from everflow._src.data.threads import Workers

INFINITE = -1
UNKNOWN = -2
AUTOTUNE = -1

MAX_DEPTH = 200  # Python 3.12 allows some 1,500 levels of C calls, and opening a stage takes six

_READ_AHEAD_GROWTH = 4
# Opening, reading and saving a pipeline recurse through its stages.
_FRAMES_PER_STAGE = 12
_DEFAULT_FRAMES = 1000
_SHALLOW = 40


class Effects(enum.IntEnum):
    """What producing an element does to the world, which decides how early that may happen."""

    NONE = 0  # may be produced ahead of need, in any amount
    READS = 1  # reads what the program may change: produced when needed, many at a time
    WRITES = 2  # produced when needed, one at a time


def invalid(message: str) -> errors.OpError:
    return errors.fail(errors.InvalidArgumentError, message)


@dataclass_transform(eq_default=False, frozen_default=True)
class _Described(Opaque):
    def __init_subclass__(cls) -> None:
        dataclasses.dataclass(frozen=True, eq=False, repr=False)(cls)
        stage_types[cls.__name__] = cls


stage_types: dict[str, type] = {}


class Stage(_Described):
    """What a dataset's variant tensor holds. Every subclass is a frozen dataclass.

    Check the parameters in `__post_init__`. The names `shape`, `size`, `ndim` and `handle` are taken.
    """

    structure: Structure

    own_effects: ClassVar[Effects] = Effects.NONE
    may_stop_early: ClassVar[bool] = False  # whether it can end before its inputs do

    def open(self, context: Context) -> Cursor:
        """A cursor at the start. It opens no file and starts no thread before its first read."""
        raise NotImplementedError

    def cardinality(self) -> int:
        return UNKNOWN

    @property
    def is_indexable(self) -> bool:
        """Whether the cardinality is finite and `gather` works, cheaply and without fail."""
        return False

    def gather(self, indices: np.ndarray) -> Block:
        raise NotImplementedError

    def get_shared(self) -> Any:
        """The state that the dataset keeps from one pass to the next, which is saved with an iterator."""
        return None

    def set_shared(self, shared: Any) -> None:
        raise NotImplementedError

    def rebuilt(self) -> Any:
        """The variant tensor of the same pipeline, made by ops in the graph being traced."""
        from everflow._src.data.rebuilding import rebuilt

        return rebuilt(self)

    def parameters(self) -> dict[str, Any]:
        return {name: getattr(self, name) for name in self.__match_args__}

    @functools.cached_property
    def inputs(self) -> list[Stage]:
        return [item for item in leaves_of(tuple(self.parameters().values())) if isinstance(item, Stage)]

    @functools.cached_property
    def depth(self) -> int:
        """The number of stages on the longest path from here to a source."""
        return 1 + max([stage.depth for stage in self.inputs], default=0)

    @functools.cached_property
    def effects(self) -> Effects:
        """The effects of this stage, of its functions and of all that it reads from."""
        return max(self.own_effects, effects_in(self.parameters().values()))


def make_room_for(stage: Stage) -> None:
    """Lets Python recurse as deep as a new stage needs, or refuses the stage."""
    if stage.depth <= _SHALLOW:
        return
    if stage.depth > MAX_DEPTH:
        raise errors.fail(
            errors.ResourceExhaustedError,
            f"A pipeline may be at most {MAX_DEPTH} stages deep. If stages are added in a loop, "
            "join them: several functions can run in one `map`.",
        )
    sys.setrecursionlimit(max(sys.getrecursionlimit(), _DEFAULT_FRAMES + _FRAMES_PER_STAGE * stage.depth))
    _ = stage.effects  # cached from the source up, so that it never recurses far


def leaves_of(value: Any) -> Iterator[Any]:
    """What a parameter holds, looking into tuples and into arrays of variants."""
    if type(value) is tuple:
        for item in value:
            yield from leaves_of(item)
    elif _holds_variants(value):
        yield from value.flat
    else:
        yield value


def effects_in(values: Iterable[Any]) -> Effects:
    found = Effects.NONE
    for value in values:
        kind = type(value)
        if kind is int or kind is bool or kind is Structure:
            continue
        if kind is tuple or _holds_variants(value):
            effects = effects_in(value if kind is tuple else value.flat)
        else:
            effects = getattr(value, "effects", found)
        if type(effects) is Effects and effects > found:
            found = effects
    return found


def _holds_variants(value: Any) -> bool:
    return type(value) is np.ndarray and value.dtype == object and isinstance(next(value.flat, None), Opaque)


class Context:
    """What all the cursors of one iterator share."""

    def __init__(self, options: dict[str, Any] | None = None, reads_ahead: bool = True) -> None:
        self.options = options or {}
        self.reads_ahead = reads_ahead
        self.workers = Workers()
        self.streams: dict[Any, list[Any]] = {}  # the random streams of each traced function
        self.entropy = (secrets.randbits(64), 0)

    def fresh_seeds(self) -> tuple[int, int]:
        """Seeds for a stage that was given none. A restored iterator goes on to the same ones."""
        with self.workers.changed:
            self.entropy = (self.entropy[0], self.entropy[1] + 1)
            return self.entropy

    def open(self, stage: Stage) -> Feed:
        return Feed(stage, self)


class Cursor:
    """One pass over a stage.

    `saved` names the attributes that make up its state. They may hold numbers, strings, bytes, arrays,
    blocks, errors, stages, other cursors, and lists, tuples, deques and dicts of these. To restore a
    state, the stage is opened afresh and `set_state` is called.
    """

    saved: ClassVar[tuple[str, ...]] = ()

    def __init__(self, stage: Any, context: Context) -> None:
        self.stage = stage
        self.context = context

    def read(self, limit: int) -> Block | None:
        """The next elements, or None at the end, after which it is not called again.

        `limit` is how many the reader can use; a `Feed` keeps any excess. Return as soon as there is
        something, and only one element where making it has side effects. An error stands for one
        element: first return those before it, then raise, and go on with the next call.
        """
        raise NotImplementedError

    def get_state(self) -> dict[str, Any]:
        return {name: getattr(self, name) for name in self.saved}

    def set_state(self, state: dict[str, Any]) -> None:
        for name in self.saved:
            setattr(self, name, state[name])

    def paused(self) -> contextlib.AbstractContextManager[Any]:
        """A block within which no thread of this cursor changes its state or that of its inputs."""
        return contextlib.nullcontext()

    def sources(self) -> Iterator[Cursor]:
        """The cursors among the attributes, and in the lists among them."""
        for value in list(vars(self).values()):
            for item in value if type(value) is list else (value,):
                if isinstance(item, Cursor):
                    yield item

    def close(self) -> None:
        """Releases files and threads, here and in the sources. May be called twice."""
        for source in self.sources():
            source.close()


class QueueCursor(Cursor):
    """A cursor that makes several results at once, some of which may be errors. Save `pending`."""

    def __init__(self, stage: Any, context: Context) -> None:
        super().__init__(stage, context)
        self.pending: collections.deque[Block | Exception] = collections.deque()

    def produce(self, limit: int) -> bool:
        """Appends any number of blocks and errors to `pending`. False if there will be no more."""
        raise NotImplementedError

    def read(self, limit: int) -> Block | None:
        while not self.pending:
            if not self.produce(limit) and not self.pending:
                return None
        if isinstance(self.pending[0], Exception):
            raise self.pending.popleft()  # type: ignore[misc]
        return self.pending.popleft()  # type: ignore[return-value]


class Feed(Cursor):
    """How a stage is read: in the amounts asked for, while fetching ahead where nobody can tell."""

    saved = ("cursor", "block", "ahead")

    def __init__(self, stage: Stage, context: Context) -> None:
        self.stage = stage
        self.context = context
        self.cursor: Cursor | None = stage.open(context)
        self.block: Block | None = None
        self.offset = 0
        self.ahead = 1

    def read(self, limit: int) -> Block | None:
        """Between one and `limit` elements, or None at the end."""
        block = self.block
        if block is None or self.offset == block.size:
            block = self._fetch(limit)
            if block is None:
                return None
        start = self.offset
        stop = self.offset = min(start + limit, block.size)
        return block if stop - start == block.size else block.part(start, stop)

    def unread(self, count: int) -> None:
        """Puts back the last `count` elements of the latest read."""
        self.offset -= count

    def row(self) -> Row | None:
        """The next element, or None at the end."""
        block = self.read(1)
        return None if block is None else next(iter(block.rows()))

    @property
    def held(self) -> int:
        """How many elements can be read with no further work."""
        return 0 if self.block is None else self.block.size - self.offset

    def _fetch(self, limit: int) -> Block | None:
        self.block = None
        if self.cursor is None:
            return None
        if self.context.workers.cancelled:
            raise self.context.workers.cancellation()
        if not self.stage.effects and self.context.reads_ahead:
            # Growing step by step keeps the first element quick, and unused work in proportion.
            limit = max(limit, self.ahead)
            self.ahead = min(self.ahead * _READ_AHEAD_GROWTH, BLOCK_ROWS)
        block = self.block = self.cursor.read(limit)
        self.offset = 0
        if block is None:
            self.close()
        return block

    def get_state(self) -> dict[str, Any]:
        block = self.block
        rest = block.part(self.offset, block.size) if block and self.held else None
        return {**super().get_state(), "block": rest}

    def close(self) -> None:
        cursor, self.cursor, self.block = self.cursor, None, None
        if cursor is not None:
            cursor.close()


class Transform(Stage):
    """A stage with one input."""

    input: Stage


class InputCursor(Cursor):
    """The cursor of a `Transform`."""

    saved: ClassVar[tuple[str, ...]] = ("input",)

    def __init__(self, stage: Any, context: Context) -> None:
        super().__init__(stage, context)
        self.input = context.open(stage.input)
