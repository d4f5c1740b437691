"""Gamma variates by the method of Marsaglia and Tsang, drawing from Philox as TensorFlow does."""

from __future__ import annotations

import numpy as np

from everflow._src.kernels import philox
from everflow._src.kernels.box_muller import box_muller
from everflow._src.kernels.distributions import _to_unit_interval

_DOUBLE = np.dtype(np.float64)


class _Draws:
    """A stretch of the stream for each value. A block makes two numbers of one kind, used last first."""

    def __init__(self, stream: philox.Stream, count: int) -> None:
        self._stream = stream
        self._offsets = np.arange(count, dtype=np.uint64) * np.uint64(philox.BLOCKS_PER_VALUE)
        self._spares = {kind: np.full(count, np.nan) for kind in ("uniform", "normal")}

    def next(self, kind: str, owners: np.ndarray) -> np.ndarray:
        spares = self._spares[kind]
        values = spares[owners]
        spares[owners] = np.nan
        is_missing = np.isnan(values)
        refilled = owners[is_missing]
        blocks = philox.blocks_at(np, self._stream, self._offsets[refilled])
        self._offsets[refilled] += 1
        first, second = _to_unit_interval(blocks, _DOUBLE).reshape(-1, 2).T
        spares[refilled], values[is_missing] = (
            box_muller(np, first, second) if kind == "normal" else (first, second)
        )
        return values


def gamma(stream: philox.Stream, alphas: np.ndarray) -> np.ndarray:
    """A float64 value for each shape parameter, or NaN for one that is not positive and finite."""
    draws, values = _Draws(stream, len(alphas)), np.full(len(alphas), np.nan)
    is_exponential = np.abs(alphas - 1) <= np.finfo(_DOUBLE).eps
    values[is_exponential] = -np.log1p(-draws.next("uniform", np.flatnonzero(is_exponential)))
    is_pending = ~is_exponential & (alphas > 0) & np.isfinite(alphas)
    boosted = np.flatnonzero(is_pending & (alphas < 1))  # drawn for alpha + 1, and then scaled down
    centres = alphas + np.where(alphas < 1, 2 / 3, -1 / 3)
    while len(owners := np.flatnonzero(is_pending)):
        normals = draws.next("normal", owners)
        cubes = (1 + normals / (3 * np.sqrt(centres[owners]))) ** 3
        owners, normals, cubes = (vector[cubes > 0] for vector in (owners, normals, cubes))
        bounds = normals**2 / 2 + centres[owners] * (1 - cubes + np.log(cubes))
        is_accepted = np.log(draws.next("uniform", owners)) < bounds
        values[owners] = centres[owners] * cubes
        is_pending[owners] = ~is_accepted
    values[boosted] *= draws.next("uniform", boosted) ** (1 / alphas[boosted])
    return values
