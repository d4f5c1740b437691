"""The numbers that rejection samplers use up, each value reading its own stretch of a Philox stream."""

from __future__ import annotations

from typing import Any

import numpy as np

from everflow._src.kernels import philox
from everflow._src.kernels.box_muller import box_muller
from everflow._src.kernels.distributions import to_unit_interval


class Draws:
    """A stretch of the stream for each value. A block makes two numbers of one kind, used last first."""

    def __init__(self, stream: philox.Stream, count: int, blocks_each: Any = philox.BLOCKS_PER_VALUE) -> None:
        self._stream = stream
        self._offsets = np.arange(count, dtype=np.uint64) * np.asarray(blocks_each, np.uint64)
        self._spares = {kind: np.full(count, np.nan) for kind in ("uniform", "normal")}

    def next(self, kind: str, owners: np.ndarray) -> np.ndarray:
        spares = self._spares[kind]
        values = spares[owners]
        spares[owners] = np.nan
        is_missing = np.isnan(values)
        refilled = owners[is_missing]
        blocks = philox.blocks_at(np, self._stream, self._offsets[refilled])
        self._offsets[refilled] += 1
        first, second = to_unit_interval(blocks, np.dtype(np.float64)).reshape(-1, 2).T
        spares[refilled], values[is_missing] = (
            box_muller(np, first, second) if kind == "normal" else (first, second)
        )
        return values
