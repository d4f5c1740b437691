"""Runs the generated image loops on NumPy arrays, with the GIL released."""

import ctypes
import hashlib
from typing import Any

import numpy as np

from everflow._src.kernels import allocator, host, native
from everflow._src.storage import disk_cache

MOST_CHANNELS = 4

_loaded: dict[tuple[Any, ...], Any] = {}


def bilinear(images: np.ndarray, rows: tuple[Any, Any], columns: tuple[Any, Any]) -> np.ndarray:
    """Resamples non-empty [n, h, w, c] images of uint8 or float32.

    `rows` and `columns` each hold the pairs of indices to mix, all in range, and the second one's share.
    """
    images = np.ascontiguousarray(images)
    count, _, width, channels = images.shape
    row_offsets = rows[0].astype(np.int64) * (width * channels)
    column_offsets = columns[0].astype(np.int64) * channels
    output = np.empty((count, len(row_offsets), len(column_offsets), channels), np.float32)
    for image, resized in zip(images, output, strict=True):
        arrays = [image, resized, row_offsets, rows[1], column_offsets, columns[1]]
        _run(("bilinear", images.dtype == np.uint8, channels), arrays, resized.shape[:2])
    return output


def smooth_chroma(pixels: np.ndarray, across: bool, down: bool) -> np.ndarray:
    """RGB from [h, w, 4] bytes of Y, Cb, Cr and padding, whose chroma was upsampled by repeating it."""
    height, width, _ = pixels.shape
    output = np.empty((height, width, 3), np.uint8)
    _run(("smooth_chroma", across, down), [pixels, output, np.empty(width + 2, np.uint32)], (height, width))
    return output


def _run(variant: tuple[Any, ...], arrays: list[np.ndarray], sizes: tuple[int, ...]) -> None:
    if variant not in _loaded:
        with native.loading:
            if variant not in _loaded:
                signature = ctypes.CFUNCTYPE(
                    None, *[ctypes.c_void_p] * len(arrays), *[ctypes.c_int64] * len(sizes)
                )
                _loaded[variant] = signature(_load(variant))
    _loaded[variant](*[array.ctypes.data for array in arrays], *sizes)


def _load(variant: tuple[Any, ...]) -> int:
    """The address of a generator's function, from the compile cache or else compiled now."""
    from llvmlite import binding, ir

    from everflow._src.kernels import emit_pixels

    allocator.tune()
    machine = native.target_machine()
    key = hashlib.sha256(repr((host.cache_key_parts(), variant)).encode()).hexdigest()
    code = disk_cache.get(key)
    if code is None:
        source = ir.Module("everflow_pixels")
        source.triple, source.data_layout = machine.triple, str(machine.target_data)
        getattr(emit_pixels, variant[0])(source, *variant[1:])
        module = binding.parse_assembly(str(source), binding.create_context())
        builder = binding.create_pass_builder(machine, binding.create_pipeline_tuning_options(2))
        builder.getModulePassManager().run(module, builder)
        code = bytes(machine.emit_object(module))
        disk_cache.put(key, code)
    with native.linked(code, machine) as engine:
        return int(engine.get_function_address(emit_pixels.ENTRY))
