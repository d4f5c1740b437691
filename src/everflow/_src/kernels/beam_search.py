"""Prefix beam search for connectionist temporal classification (Graves, 2012; Hannun et al., 2014)."""

from __future__ import annotations

import heapq
import math
from typing import NamedTuple

import numpy as np

_Prefix = tuple[int, ...]


class _Mass(NamedTuple):
    """The log-probabilities of a prefix: in all, and with its last frame a blank or a label."""

    total: float
    blank: float
    label: float


def _add(first: float, second: float) -> float:
    low, high = sorted((first, second))
    return high if low == -math.inf else high + math.log1p(math.exp(low - high))


def _before(mass: _Mass, prefix: _Prefix, label: int) -> float:
    """What a prefix passes on to its extension by `label`. A repeat needs a blank between."""
    return mass.blank if prefix[-1:] == (label,) else mass.total


def _unextended(beam: dict[_Prefix, _Mass], frame: list[float]) -> dict[_Prefix, _Mass]:
    """The same prefixes, a frame later."""
    moved = {}
    for prefix, mass in beam.items():
        label, blank = mass.label, mass.total + frame[-1]
        if prefix:
            if (parent := beam.get(prefix[:-1])) is not None:
                label = _add(label, _before(parent, prefix[:-1], prefix[-1]))
            label += frame[prefix[-1]]
        moved[prefix] = _Mass(_add(blank, label), blank, label)
    return moved


def _step(beam: dict[_Prefix, _Mass], log_probs: np.ndarray, width: int) -> dict[_Prefix, _Mass]:
    frame = log_probs.tolist()
    moved = _unextended(beam, frame)
    heap = [(mass.total, prefix) for prefix, mass in moved.items()]
    heapq.heapify(heap)
    children: dict[_Prefix, list[int]] = {}
    for prefix in filter(None, beam):
        children.setdefault(prefix[:-1], []).append(prefix[-1])
    # As in TensorFlow, a prefix is not extended if it was already out when its parent's turn came.
    barred = set()

    def bar() -> float:
        return heap[0][0] if len(heap) == width else -math.inf

    for prefix, mass in beam.items():
        if prefix in barred or not mass.total > bar():
            continue
        promising = np.flatnonzero(log_probs[:-1] > bar() - mass.total).tolist()
        for label in sorted({*promising, *children.get(prefix, ())}):
            if (child := (*prefix, label)) in moved:
                continue
            if (total := _before(mass, prefix, label) + frame[label]) <= bar():
                barred.add(child)
                continue
            if len(heap) == width:
                del moved[heapq.heappop(heap)[1]]
            heapq.heappush(heap, (total, child))
            moved[child] = _Mass(total, -math.inf, total)
    return dict(sorted(moved.items(), key=lambda item: -item[1].total))


def best_labellings(log_probs: np.ndarray, width: int, count: int) -> list[tuple[_Prefix, float]]:
    """The best labellings of `[frames, classes]`, whose last class is the blank, with their scores."""
    beam: dict[_Prefix, _Mass] = {(): _Mass(0.0, 0.0, -math.inf)}
    for frame in log_probs:
        beam = _step(beam, frame, width)
    if len(beam) < count:
        raise ValueError(f"{count} paths were wanted, but a sequence has only {len(beam)}.")
    return [(prefix, mass.total) for prefix, mass in beam.items()][:count]
