"""When a graph moves from NumPy to XLA. It depends on counts alone, so every run decides alike."""

from __future__ import annotations

import math

from everflow._src.engines.analysis import NODE_WORK

SMALLEST_CLUSTER = 15 * NODE_WORK
"""Less work than this is done on NumPy before a call into XLA would return."""

KEPT_VARIANTS = 32
COUNTED_SHAPES = 1024
FREE_VARIANTS = 8
"""How many sets of shapes are compiled before new ones have to prove that they are common."""

_COMPILE_WORK = 20_000_000
_COMPILE_WORK_PER_NODE = 1_000_000
_LONG_LOOP_WORK = 10 * _COMPILE_WORK
_HEAVY_LOOP_BODY = 16 * SMALLEST_CLUSTER
_CALLS_AFTER_BACKING_OFF = 16


def is_due(calls: int, work: float, node_count: int, compiled: int, first_call: int) -> bool:
    """Whether to compile for shapes that have come `calls` times, when `compiled` others have been."""
    price = _COMPILE_WORK + _COMPILE_WORK_PER_NODE * node_count
    return calls >= calls_needed(compiled, first_call) and calls * work >= price * _reluctance(compiled)


def calls_needed(compiled: int, first_call: int) -> int:
    return first_call if compiled < FREE_VARIANTS else _CALLS_AFTER_BACKING_OFF * _reluctance(compiled)


def _reluctance(compiled: int) -> int:
    return 1 << (compiled // (2 * FREE_VARIANTS))


def trips_before_compiling(work_of_one: float) -> float:
    """After how many iterations on the host the rest of a loop is compiled. A heavy body compiles alone."""
    if work_of_one > _HEAVY_LOOP_BODY:
        return math.inf
    return _LONG_LOOP_WORK // max(work_of_one, NODE_WORK)
