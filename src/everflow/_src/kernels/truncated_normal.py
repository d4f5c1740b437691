"""Normal variates between any two bounds, by the proposals of Robert (1995)."""

from __future__ import annotations

import itertools
from collections.abc import Callable
from typing import Any

import numpy as np

from everflow._src.kernels import distributions, philox

# TensorFlow reads one stream in order for a draw of up to about this size. It splits a larger one
# between threads, so that its values depend on the machine.
_IN_ORDER = 512
_BLOCKS_PER_VALUE = 512
_WIDE = 1.3  # with a bound this many deviations out, plain normal values are the best proposals

# From rows of words and columns of bounds: rows of candidates, and which of them are accepted.
_Proposal = Callable[[np.ndarray, Any, Any], tuple[np.ndarray, np.ndarray]]


def _uniforms(words: np.ndarray, dtype: np.dtype) -> np.ndarray:
    return distributions.to_unit_interval(words, dtype).reshape(len(words), -1)


def _normal(words: np.ndarray, low: Any, high: Any) -> tuple[np.ndarray, np.ndarray]:
    z = distributions.to_normal(np, words, low.dtype).astype(low.dtype).reshape(len(words), -1)
    return z, (z >= low) & (z <= high)


def _flat(words: np.ndarray, low: Any, high: Any) -> tuple[np.ndarray, np.ndarray]:
    places, heights = np.split(_uniforms(words, low.dtype), 2, axis=1)
    z, peak = places * (high - low) + low, np.maximum(low, 0)
    return z, heights <= np.exp((peak - z) * (peak + z) / 2)


def _best_rate(low: Any) -> Any:
    return low / 2 + np.hypot(low / 2, 1)


def _exponential(words: np.ndarray, low: Any, high: Any) -> tuple[np.ndarray, np.ndarray]:
    uniforms, rate = _uniforms(words, low.dtype), _best_rate(low)
    z = low - np.log(uniforms[:, ::2]) / rate
    return z, (uniforms[:, 1::2] <= np.exp(-np.square(z - rate) / 2)) & (z <= high) & (z < np.inf)


_PROPOSALS: tuple[tuple[_Proposal, int], ...] = ((_normal, 1), (_flat, 2), (_exponential, 1))
"""Each with the number of blocks that one round of it reads."""


def _choose(low: np.ndarray, high: np.ndarray) -> np.ndarray:
    rate = _best_rate(low)
    is_wide = ((low < -_WIDE) & (high >= 0)) | ((high > _WIDE) & (low <= 0))
    is_narrow = high - low < np.exp(0.5 - low / (2 * rate)) / rate
    return np.select([is_wide, is_narrow], [0, 1], 2)


def _round(stream: philox.Stream, method: int, offsets: np.ndarray, low: Any, high: Any) -> Any:
    propose, blocks = _PROPOSALS[method]
    places = (offsets[:, None] + np.arange(blocks)).astype(np.uint64).ravel()
    return propose(philox.blocks_at(np, stream, places).reshape(len(offsets), -1), low, high)


def _in_order(stream: philox.Stream, low: np.ndarray, high: np.ndarray, each: int) -> np.ndarray:
    """Each run of `each` values starts at the block after the last that the run before it used."""
    values, offset = np.empty(len(low), low.dtype), 0
    for start, method in zip(range(0, len(low), each), _choose(low[::each], high[::each]), strict=True):
        blocks = _PROPOSALS[method][1]
        for doublings in itertools.count():
            offsets = offset + blocks * np.arange(each << doublings)
            z, is_accepted = _round(stream, method, offsets, low[start], high[start])
            if len(taken := np.flatnonzero(is_accepted)[:each]) == each:
                break
        values[start : start + each] = z.ravel()[taken]
        offset += blocks * (taken[-1] // z.shape[1] + 1)
    return values


def _independently(stream: philox.Stream, low: np.ndarray, high: np.ndarray) -> np.ndarray:
    values, methods = np.empty(len(low), low.dtype), _choose(low, high)
    for method, (_, blocks) in enumerate(_PROPOSALS):
        owners, used = np.flatnonzero(methods == method), 0
        while len(owners):
            offsets = owners * _BLOCKS_PER_VALUE + used
            z, is_accepted = _round(stream, method, offsets, low[owners, None], high[owners, None])
            values[owners] = z[np.arange(len(z)), is_accepted.argmax(axis=1)]
            owners, used = owners[~is_accepted.any(axis=1)], used + blocks
    return values


def truncated_normal(stream: philox.Stream, each: int, *parameters: np.ndarray) -> np.ndarray:
    """A value for each mean, deviation, lower and upper bound. These come in runs of `each` equal ones."""
    mean, deviation, minval, maxval = parameters
    # Mirrored, so that the bound nearer to the mean is the lower one.
    is_mirrored = (minval == -np.inf) | (maxval < mean)
    scale = np.where(is_mirrored, -deviation, deviation)
    low = (np.where(is_mirrored, maxval, minval) - mean) / scale
    high = (np.where(is_mirrored, minval, maxval) - mean) / scale
    if not np.all((deviation > 0) & (minval < maxval) & np.isfinite(low) & (low <= high)):
        raise ValueError(
            "Invalid parameters: each needs stddev > 0, minval < maxval, a finite mean and a finite bound."
        )
    z = _in_order(stream, low, high, each) if len(low) <= _IN_ORDER else _independently(stream, low, high)
    return np.clip(z * scale + mean, minval, maxval)
