"""Convolution and pooling as a loop over a window's taps, for any dtype and any machine.

Images are channels-last. Functions that take `xp` work on NumPy and on jax.numpy.
"""

from collections.abc import Iterator
from typing import Any

import ml_dtypes
import numpy as np

from everflow._src.kernels.plan import Shape
from everflow._src.kernels.window import Window

Pixels = tuple[slice, ...]

# TensorFlow's gradient of 3-D max pooling counts all values this near the maximum as winners.
_TIE_TOLERANCE = 1e-5


def convolve(images: np.ndarray, filters: np.ndarray, window: Window) -> np.ndarray:
    groups = images.shape[-1] // filters.shape[-2]
    padded = _pad(np, images, window, 0)
    output = np.zeros(window.output_shape(images.shape, filters.shape[-1]), images.dtype)
    by_group = _by_group(output, groups)
    for tap, pixels in _taps(window, images.shape):
        by_group += _by_group(padded[pixels], groups) @ _by_group(filters[tap], groups)
    return output


def input_gradient(filters: np.ndarray, gradient: np.ndarray, images: Shape, window: Window) -> np.ndarray:
    groups = images[-1] // filters.shape[-2]
    padded = np.zeros(_padded_shape(images, window), gradient.dtype)
    upstream = _by_group(gradient, groups)
    for tap, pixels in _taps(window, images):
        share = upstream @ _by_group(filters[tap], groups).swapaxes(1, 2)
        padded[pixels] += share.swapaxes(0, 1).reshape(padded[pixels].shape)
    return padded[_inside(images, window)]


def filter_gradient(images: np.ndarray, gradient: np.ndarray, filters: Shape, window: Window) -> np.ndarray:
    groups = images.shape[-1] // filters[-2]
    padded, upstream = _pad(np, images, window, 0), _by_group(gradient, groups)
    result = np.empty(filters, images.dtype)
    for tap, pixels in _taps(window, images.shape):
        total = _by_group(padded[pixels], groups).swapaxes(1, 2) @ upstream
        result[tap] = total.swapaxes(0, 1).reshape(filters[-2:])
    return result


def maximum(images: np.ndarray, window: Window, floor: Any) -> np.ndarray:
    """Each window's maximum, at least `floor`. NaNs are passed over."""
    padded = _pad(np, images, window, floor)
    best = np.full(window.output_shape(images.shape, images.shape[-1]), floor, images.dtype)
    for _, pixels in _taps(window, images.shape):
        np.fmax(best, padded[pixels], out=best)
    return best


def maximum_gradient(images: np.ndarray, gradient: np.ndarray, window: Window) -> np.ndarray:
    """A window's first pixel gets its gradient, unless a later one is greater."""
    return to_taps(np, gradient, best_taps(np, images, window)[1], images.shape, window)


def tied_maximum_gradient(xp: Any, images: Any, maxima: Any, gradient: Any, window: Window) -> Any:
    """Every pixel that is as great as a window's maximum gets all of the window's gradient."""
    padded = _pad(xp, images, window, 0)
    result = xp.zeros_like(padded)
    for _, pixels in _taps(window, images.shape):
        share = xp.where(xp.abs(padded[pixels] - maxima) < _TIE_TOLERANCE, gradient, xp.zeros_like(gradient))
        if xp is np:
            result[pixels] += share
        else:
            result = result.at[pixels].add(share)
    return result[_inside(images.shape, window)]


def at_maximum(xp: Any, images: Any, maxima: Any, values: Any, window: Window) -> Any:
    """For each window, the element of `values` at the first pixel that equals its maximum."""
    padded, padded_values = _pad(xp, images, window, 0), _pad(xp, values, window, 0)
    inside = _inside_mask(images.shape, window)
    result = xp.zeros_like(maxima)
    for _, pixels in reversed(list(_taps(window, images.shape))):
        result = xp.where((padded[pixels] == maxima) & inside[pixels], padded_values[pixels], result)
    return result


def best_taps(xp: Any, images: Any, window: Window, heights: Any = None) -> tuple[Any, Any]:
    """Each window's greatest pixel, with `heights[tap]` added if given, and the number of its first tap.

    A window that lies wholly in the padding has the lowest value and the tap -1.
    """
    padded, inside = _pad(xp, images, window, 0), _inside_mask(images.shape, window)
    limits = np.iinfo(images.dtype) if images.dtype.kind in "iu" else ml_dtypes.finfo(images.dtype)
    best = xp.full(window.output_shape(images.shape, images.shape[-1]), limits.min, images.dtype)
    winner = xp.full(best.shape, -1, np.int32)
    for index, (tap, pixels) in enumerate(_taps(window, images.shape)):
        values = padded[pixels] if heights is None else padded[pixels] + heights[tap]
        wins = inside[pixels] & ((winner < 0) | (values > best))
        best, winner = xp.where(wins, values, best), xp.where(wins, np.int32(index), winner)
    return best, winner


def to_taps(xp: Any, gradient: Any, winner: Any, images: Shape, window: Window) -> Any:
    """Images that hold each window's gradient at the pixel under its winning tap."""
    result = xp.zeros(_padded_shape(images, window), gradient.dtype)
    for index, (_, pixels) in enumerate(_taps(window, images)):
        share = xp.where(winner == index, gradient, xp.zeros_like(gradient))
        if xp is np:
            result[pixels] += share
        else:
            result = result.at[pixels].add(share)
    return result[_inside(images, window)]


def average(images: np.ndarray, window: Window) -> np.ndarray:
    padded = _pad(np, images, window, 0)
    total = np.zeros(window.output_shape(images.shape, images.shape[-1]), images.dtype)
    for _, pixels in _taps(window, images.shape):
        total += padded[pixels]
    return np.divide(total, pixel_counts(images.shape, window), out=total)


def average_gradient(gradient: np.ndarray, images: Shape, window: Window) -> np.ndarray:
    share = gradient / pixel_counts(images, window).astype(gradient.dtype)
    result = np.zeros(_padded_shape(images, window), gradient.dtype)
    for _, pixels in _taps(window, images):
        result[pixels] += share
    return result[_inside(images, window)]


def pixel_counts(images: Shape, window: Window) -> np.ndarray:
    """How many pixels of each window are not padding, shaped to broadcast with the output."""
    counts = np.ones((), np.int64)
    for axis, outputs in enumerate(window.output_size(images[1:-1])):
        starts = np.arange(outputs) * window.strides[axis] - window.padding[axis][0]
        ends = np.minimum(starts + window.size[axis], images[axis + 1])
        counts = np.multiply.outer(counts, ends - np.maximum(starts, 0))
    return counts[..., np.newaxis]


def _taps(window: Window, images: Shape) -> Iterator[tuple[Shape, Pixels]]:
    """Each position in the window, with the pixels of the padded images that it passes over."""
    output = window.output_size(images[1:-1])
    for tap in np.ndindex(*window.size):
        starts = np.multiply(tap, window.dilations).tolist()
        axes = zip(starts, output, window.strides, strict=True)
        yield tap, (slice(None), *(slice(start, start + count * step, step) for start, count, step in axes))


def _by_group(array: np.ndarray, groups: int) -> np.ndarray:
    """`[..., channels]` as `[groups, everything else, channels of a group]`."""
    return array.reshape(-1, groups, array.shape[-1] // groups).swapaxes(0, 1)


def _pad(xp: Any, images: Any, window: Window, value: Any) -> Any:
    return xp.pad(images, [(0, 0), *window.padding, (0, 0)], constant_values=value)


def _padded_shape(images: Shape, window: Window) -> Shape:
    return (images[0], *window.padded_size(images[1:-1]), images[-1])


def _inside(images: Shape, window: Window) -> Pixels:
    axes = zip(window.padding, images[1:-1], strict=True)
    return (slice(None), *(slice(before, before + size) for (before, _), size in axes))


def _inside_mask(images: Shape, window: Window) -> Any:
    return _pad(np, np.ones((1, *images[1:-1], 1), bool), window, False)
