"""Runs the generated image loops on non-empty NumPy arrays, with the GIL released."""

import ctypes
import functools
import itertools
from typing import Any

import numpy as np

from everflow._src.kernels import allocator, host, linking

ENTRY = "everflow_pixels"
MOST_CHANNELS = 4
# Below this many values NumPy is done before the code would have been generated or even called.
_FEWEST_VALUES = 4096


def suits(values: int, channels: int) -> bool:
    """Whether these loops should make a result of so many values."""
    return values >= _FEWEST_VALUES and channels <= MOST_CHANNELS and host.supported()


def bilinear(images: np.ndarray, rows: tuple[Any, Any], columns: tuple[Any, Any]) -> np.ndarray:
    """Resamples [n, h, w, c] images of uint8 or float32.

    `rows` and `columns` each hold the pairs of indices to mix, equal or adjacent, and the second
    one's share.
    """
    images = np.ascontiguousarray(images)
    count, height, width, channels = images.shape
    output = np.empty((count, len(rows[1]), len(columns[1]), channels), np.float32)
    variant, sizes = ("bilinear", images.dtype == np.uint8, channels), (height, width, *output.shape[1:3])
    left, right = columns[0].T
    across = left * channels, (columns[1] * (left < right)).repeat(channels)
    for index in range(count):
        _run(variant, [images[index], output[index], *rows, *across], sizes)
    return output


def mirror(images: np.ndarray) -> np.ndarray:
    """[..., w, c] images with the order along `w` reversed."""
    *_, width, channels = images.shape
    rows, pixel_bytes = images.reshape(-1, width, channels), channels * images.itemsize
    if not rows[0].flags.c_contiguous:
        rows = np.ascontiguousarray(rows)
    output = np.empty(images.shape, images.dtype)
    _run(("mirror", pixel_bytes), [rows, output], (len(rows), rows.strides[0], width))
    return output


def contrast(images: np.ndarray, factor: Any, output: np.ndarray | None = None) -> np.ndarray:
    """[..., h, w, c] images of float32, with each value's distance from its channel's mean scaled.

    `output`, a contiguous array like `images`, may be `images` itself.
    """
    images, factor = np.ascontiguousarray(images), np.array([factor], np.float32)
    output = np.empty_like(images) if output is None else output
    *leading, height, width, channels = images.shape
    for index in itertools.product(*map(range, leading)):
        _run(("contrast", channels), [images[index], output[index], factor], (height, width))
    return output


def _run(variant: tuple[Any, ...], arrays: list[np.ndarray], sizes: tuple[int, ...]) -> None:
    _loaded(variant, len(arrays), len(sizes))(*[array.ctypes.data for array in arrays], *sizes)


@functools.cache
def _loaded(variant: tuple[Any, ...], arrays: int, sizes: int) -> Any:
    def emit(module: Any) -> None:
        from everflow._src.kernels import emit_pixels

        getattr(emit_pixels, variant[0])(module, *variant[1:])

    allocator.tune()
    signature = ctypes.CFUNCTYPE(None, *[ctypes.c_void_p] * arrays, *[ctypes.c_int64] * sizes)
    return signature(linking.load(variant, emit, [ENTRY])[ENTRY])
