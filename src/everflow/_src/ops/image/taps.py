"""Which input pixels make up each output pixel along one axis, for every way of resizing.

Positions are worked out in float32, because TensorFlow's rounding of them decides which pixels are read.
"""

from __future__ import annotations

import functools
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

_CUBIC_STEPS = 1024
_SMALLEST_TOTAL = 1000 * np.finfo(np.float32).tiny


class Taps(NamedTuple):
    """Output `i` is the sum over `k` of `weights[i, k] * input[indices[i, k]]`."""

    indices: np.ndarray
    weights: np.ndarray

    def apply(self, xp: Any, images: Any, axis: int) -> Any:
        """Resamples axis 1 or 2 of [n, h, w, c] floats."""
        weights = self.weights.reshape(*self.weights.shape, *[1] * (3 - axis))
        if xp is not np:
            return (xp.take(images, self.indices, axis) * weights).sum(axis + 1)
        total = images.take(self.indices[:, 0], axis) * weights[:, 0]
        for tap in range(1, self.indices.shape[1]):
            total += images.take(self.indices[:, tap], axis) * weights[:, tap]
        return total

    def transposed(self, inputs: int) -> Taps:
        """The taps that carry a gradient from the outputs back to the `inputs` pixels."""
        outputs, taps = np.nonzero(self.weights)
        order = np.argsort(self.indices[outputs, taps], kind="stable")
        outputs, taps = outputs[order], taps[order]
        sources = self.indices[outputs, taps]
        slots = np.arange(len(sources)) - np.searchsorted(sources, sources)
        shape = (inputs, slots.max(initial=0) + 1)
        indices, weights = np.zeros(shape, np.intp), np.zeros(shape, np.float32)
        indices[sources, slots], weights[sources, slots] = outputs, self.weights[outputs, taps]
        return Taps(indices, weights)


def _step(old: int, new: int, align_corners: bool) -> np.float32:
    ends = int(align_corners and new > 1)
    return np.float32(old - ends) / np.float32(new - ends)


def _positions(old: int, new: int, align_corners: bool, half_pixel_centers: bool, shift: float = 0.5) -> Any:
    if align_corners and half_pixel_centers:
        raise ValueError("`align_corners` and `half_pixel_centers` cannot both be true.")
    outputs, step = np.arange(new, dtype=np.float32), _step(old, new, align_corners)
    return (outputs + 0.5) * step - shift if half_pixel_centers else outputs * step


def nearest_indices(old: int, new: int, align_corners: bool, half_pixel_centers: bool) -> np.ndarray:
    positions = _positions(old, new, align_corners, half_pixel_centers, shift=0.0).astype(np.float64)
    return np.minimum((positions + 0.5 * align_corners).astype(np.intp), old - 1)


def nearest(old: int, new: int, **alignment: bool) -> Taps:
    return Taps(nearest_indices(old, new, **alignment)[:, None], np.ones((new, 1), np.float32))


@functools.lru_cache(maxsize=256)
def linear_pairs(old: int, new: int, align_corners: bool, half_pixel_centers: bool) -> tuple[Any, Any]:
    """The two pixels around each output, and the share of the second."""
    positions = _positions(old, new, align_corners, half_pixel_centers)
    below = np.floor(positions)
    return np.stack([below, np.ceil(positions)], 1).astype(np.intp).clip(0, old - 1), positions - below


def linear(old: int, new: int, **alignment: bool) -> Taps:
    pairs, share = linear_pairs(old, new, **alignment)
    return Taps(pairs, np.stack([1 - share, share], 1))


def _cubic(x: Any, a: float) -> Any:
    inner, outer = ((a + 2) * x - (a + 3)) * x * x + 1, ((a * x - 5 * a) * x + 8 * a) * x - 4 * a
    return np.where(x < 1, inner, np.where(x < 2, outer, 0))


def _normalized(weights: np.ndarray) -> np.ndarray:
    totals = weights.sum(1, keepdims=True)
    return (weights * (1 / np.where(abs(totals) < _SMALLEST_TOTAL, np.inf, totals))).astype(np.float32)


def cubic(old: int, new: int, align_corners: bool, half_pixel_centers: bool) -> Taps:
    positions = _positions(old, new, align_corners, half_pixel_centers)[:, None]
    below, offsets = np.floor(positions), np.arange(-1, 3)
    fractions = np.rint((positions - below) * _CUBIC_STEPS) / _CUBIC_STEPS
    indices = below.astype(np.intp) + offsets
    inside = indices.clip(0, old - 1)
    weights = _cubic(abs(offsets - fractions), -0.5 if half_pixel_centers else -0.75).astype(np.float32)
    return Taps(inside, _normalized(weights * (indices == inside)) if half_pixel_centers else weights)


def area(old: int, new: int, align_corners: bool) -> Taps:
    step = _step(old, new, align_corners)
    edges = np.arange(new + 1, dtype=np.float32)[:, None] * step
    cells = np.floor(edges[:-1]) + np.arange(np.ceil(step) + 1, dtype=np.float32)
    overlaps = np.maximum(np.minimum(cells + 1, edges[1:]) - np.maximum(cells, edges[:-1]), 0)
    return Taps(np.minimum(cells.astype(np.intp), old - 1), overlaps / step)


def _lanczos(radius: int, x: Any) -> Any:
    return np.where(x > radius, 0, np.where(x <= 1e-3, 1, np.sinc(x) * np.sinc(x / radius)))


def _mitchell(x: Any) -> Any:
    inner, outer = (7 / 6 * x - 2) * x * x + 8 / 9, ((-7 / 18 * x + 2) * x - 10 / 3) * x + 16 / 9
    return np.where(x < 1, inner, np.where(x < 2, outer, 0))


FILTERS: dict[str, tuple[float, Callable[[Any], Any]]] = {
    "lanczos1": (1, functools.partial(_lanczos, 1)),
    "lanczos3": (3, functools.partial(_lanczos, 3)),
    "lanczos5": (5, functools.partial(_lanczos, 5)),
    "gaussian": (1.5, lambda x: np.where(x < 1.5, np.exp(-2 * x * x), 0)),
    "box": (1, lambda x: np.sign(0.5 - x) / 2 + 0.5),
    "triangle": (1, lambda x: np.maximum(1 - x, 0)),
    "keyscubic": (2, functools.partial(_cubic, a=-0.5)),
    "mitchellcubic": (2, _mitchell),
}
"""The radius of each filter, and its weight at a distance."""


def filtered(old: int, new: int, scale: Any, translation: Any, kernel_type: str, antialias: bool) -> Taps:
    if kernel_type not in FILTERS:
        raise ValueError(f"`kernel_type` must be one of {sorted(FILTERS)}, got {kernel_type!r}.")
    if not scale > 0:
        raise ValueError(f"`scale` must be positive, got {scale}.")
    radius, weight_at = FILTERS[kernel_type]
    step = 1 / scale
    stretch = max(step, np.float32(1)) if antialias else np.float32(1)
    centers = (np.arange(new, dtype=np.float32)[:, None] + 0.5) * step - step * translation
    first = np.ceil(centers - radius * stretch - 0.5).clip(0, old - 1)
    last = np.floor(centers + radius * stretch - 0.5).clip(0, old - 1)
    cells = first + np.arange((last - first).max() + 1, dtype=np.float32)
    is_used = (cells <= last) & (centers >= 0) & (centers <= old)
    weights = weight_at(abs((cells + 0.5 - centers) * (1 / stretch))) * is_used
    return Taps(np.minimum(cells, last).astype(np.intp), _normalized(weights))
