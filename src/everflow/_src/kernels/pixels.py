"""Runs the generated image loops on non-empty NumPy arrays, with the GIL released."""

import ctypes
import functools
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

    `rows` and `columns` each hold the pairs of indices to mix, in range and in order, and the second
    one's share.
    """
    images = np.ascontiguousarray(images)
    count, height, width, channels = images.shape
    output = np.empty((count, len(rows[1]), len(columns[1]), channels), np.float32)
    variant, sizes = ("bilinear", images.dtype == np.uint8, channels), (height, width, *output.shape[1:3])
    for index in range(count):
        _run(variant, [images[index], output[index], *rows, *columns], sizes)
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


def contrast(images: np.ndarray, factor: Any) -> np.ndarray:
    """[..., h, w, c] images of float32, with each value's distance from its channel's mean scaled."""
    *_, height, width, channels = images.shape
    stack = np.ascontiguousarray(images).reshape(-1, height, width, channels)
    output, factor = np.empty_like(stack), np.array([factor], np.float32)
    for index in range(len(stack)):
        _run(("contrast", channels), [stack[index], output[index], factor], (height, width))
    return output.reshape(images.shape)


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
