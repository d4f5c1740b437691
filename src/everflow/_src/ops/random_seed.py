"""The global seed, the seeds of single ops, and the streams that stateful random ops draw from."""

from __future__ import annotations

import dataclasses
import operator
import os
import random
import threading
import weakref
from collections.abc import Hashable
from typing import Any

import numpy as np

from everflow._src.core.config import settings
from everflow._src.core.exports import export
from everflow._src.core.graph import Graph
from everflow._src.core.handles import Cell
from everflow._src.core.state import state
from everflow._src.kernels import philox

_SEED_LIMIT = 2**31 - 1
_DEFAULT_GLOBAL_SEED = 87654321


class OpStream(Cell):
    """How far a stateful op has read the stream of its seeds: a key and a counter, as three uint64."""

    __slots__ = ("sampler", "seeds")
    _lock = threading.Lock()

    def __init__(self, seed: int, seed2: int) -> None:
        super().__init__(None)
        self.seeds = (seed, seed2)
        self.restart()

    def restart(self) -> None:
        self.value = np.array(philox.seeded(*self.seeds), np.uint64)
        self.sampler: Any = None  # the tables of a candidate sampler, which last as long as its stream

    @property
    def belongs_to_call_site(self) -> bool:
        """Whether each use of the node needs its own stream. Unseeded uses may as well share one."""
        return self.seeds != (0, 0)

    def for_call_site(self) -> OpStream:
        return _traced_stream(*self.seeds)

    def reserve(self, xp: Any, blocks: int) -> philox.Stream:
        """The stream where it stands. The next draw will start `blocks` further on."""
        if xp is not np:
            stream = philox.Stream(*self.value)
            self.value = xp.stack(stream.skip(blocks))
            return stream
        with self._lock:
            stream = philox.Stream(*self.value.tolist())
            self.value = np.array(stream.skip(blocks), np.uint64)
        return stream


@dataclasses.dataclass
class _GraphSeeds:
    seed: int | None
    next_op_seed: int = 0


class _EagerSeeds:
    """All that `set_seed` replaces."""

    def __init__(self, seed: int | None) -> None:
        self.seed = seed
        self.op_seeds = random.Random(seed)
        self.streams: dict[Hashable, OpStream] = {}


_eager = _EagerSeeds(None)
_graphs: weakref.WeakKeyDictionary[Graph, _GraphSeeds] = weakref.WeakKeyDictionary()
_traced_streams: weakref.WeakValueDictionary[int, OpStream] = weakref.WeakValueDictionary()


def _as_seed(seed: Any) -> int:
    try:
        return operator.index(seed)
    except TypeError:
        raise TypeError(f"A seed must be an integer that is known now, got {seed!r}.") from None


def _seeds_of(graph: Graph) -> _GraphSeeds:
    if graph not in _graphs:
        _graphs[graph] = _GraphSeeds(_eager.seed if graph.outer is None else _seeds_of(graph.outer).seed)
    return _graphs[graph]


def _live_traced_streams() -> list[OpStream]:
    streams = (reference() for reference in _traced_streams.valuerefs())
    return [stream for stream in streams if stream is not None]


@export("random.set_seed")
def set_seed(seed: Any) -> None:
    """Sets the global seed, and restarts every random op's stream. While tracing it seeds that graph."""
    global _eager
    seed = None if seed is None else _as_seed(seed)
    if state.graph is not None:
        _seeds_of(state.graph).seed = seed
        return
    _eager = _EagerSeeds(seed)
    for stream in _live_traced_streams():
        stream.restart()


def get_seed(op_seed: Any) -> tuple[int, int] | tuple[None, None]:
    """The (global, op) seeds of an op that is made now. They are None where nothing has been seeded."""
    graph_seeds = None if state.graph is None else _seeds_of(state.graph)
    global_seed = (graph_seeds or _eager).seed
    if op_seed is not None:
        op_seed = _as_seed(op_seed)
    elif global_seed is None:
        if settings.deterministic_ops:
            raise RuntimeError(
                "Random ops require a seed to be set when determinism is enabled, and this one has none. "
                "Call `tf.random.set_seed` first, or pass `seed`."
            )
        return None, None
    elif graph_seeds is None:
        op_seed = _eager.op_seeds.randint(0, _SEED_LIMIT)
    else:
        op_seed = graph_seeds.next_op_seed
        graph_seeds.next_op_seed += 1
    seeds = (
        (_DEFAULT_GLOBAL_SEED if global_seed is None else global_seed) % _SEED_LIMIT,
        op_seed % _SEED_LIMIT,
    )
    return (0, _SEED_LIMIT) if seeds == (0, 0) else seeds


def _traced_stream(seed: int, seed2: int) -> OpStream:
    """A new stream for a graph node, which `set_seed` restarts."""
    stream = OpStream(seed, seed2)
    _traced_streams[id(stream)] = stream
    return stream


def seed_attrs(op_seed: Any, *kind: Hashable) -> dict[str, Any]:
    """The attributes `seed`, `seed2` and `_stream` of a stateful op.

    A node has a stream of its own. Eager calls share one if their seeds and `kind` (the op and its
    dtypes) are the same.
    """
    first, second = get_seed(op_seed)
    seeds = (first or 0, second or 0)
    if state.graph is not None:
        stream = _traced_stream(*seeds)
    elif op_seed is None and first is not None:
        stream = OpStream(*seeds)  # this op seed was drawn, and will not come again
    else:
        key = (*seeds, *kind)
        stream = _eager.streams.get(key) or _eager.streams.setdefault(key, OpStream(*seeds))
    return {"seed": seeds[0], "seed2": seeds[1], "_stream": stream}


def unseeded_attrs() -> dict[str, Any]:
    """As `seed_attrs`, for an op that the global seed does not reach."""
    return {"seed": 0, "seed2": 0, "_stream": _traced_stream(0, 0)}


def _reseed_in_child() -> None:
    OpStream._lock = threading.Lock()
    for stream in (*_eager.streams.values(), *_live_traced_streams()):
        if stream.seeds == (0, 0):
            stream.restart()


os.register_at_fork(after_in_child=_reseed_in_child)
