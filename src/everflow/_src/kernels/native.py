"""Loads the generated kernels into the process, and runs plans on NumPy arrays."""

import ctypes
import math
import os
from typing import Any

import numpy as np

from everflow._src.core import config
from everflow._src.kernels import allocator, host, linking, stages
from everflow._src.kernels.plan import CACHE_LINE_FLOATS, Plan, Shape, dense_steps

# The symbols that the generated code exports.
RUN = "everflow_run"
XLA_HANDLER = "everflow_xla_handler"
THREAD_LIMIT = "everflow_thread_limit"
MINOR_VERSION = "everflow_ffi_minor_version"
SEATS = "everflow_seats"

MAX_HELPERS = 255
# Where a list keeps its length and items, and a NumPy array its data. Compiled extensions rely on these too.
LIST_OFFSETS = object.__basicsize__, object.__basicsize__ + ctypes.sizeof(ctypes.c_ssize_t)
DATA_OFFSET = object.__basicsize__

_PLAIN_LAYOUT = 0x101  # NPY_ARRAY_C_CONTIGUOUS and NPY_ARRAY_ALIGNED
_FLOAT32 = np.dtype(np.float32)


class Library:
    """The kernels, loaded and ready to call."""

    def __init__(self) -> None:
        allocator.tune()
        symbols = RUN, XLA_HANDLER, THREAD_LIMIT, MINOR_VERSION, SEATS
        addresses = linking.load(("plans", host.vector_unit(), DATA_OFFSET), _emit, symbols)
        self.run = ctypes.CFUNCTYPE(None, ctypes.c_void_p, ctypes.c_int64, ctypes.py_object)(addresses[RUN])
        self.xla_handler = ctypes.CFUNCTYPE(None)(addresses[XLA_HANDLER])
        self.xla_thread_limit = ctypes.c_int64.from_address(addresses[THREAD_LIMIT])
        self.xla_minor_version = ctypes.c_int32.from_address(addresses[MINOR_VERSION])
        # A forked child has none of the helpers.
        os.register_at_fork(after_in_child=lambda: ctypes.memset(addresses[SEATS], 0, 8 * MAX_HELPERS))


def _emit(module: Any) -> None:
    from everflow._src.kernels import (
        emit_copies,
        emit_formulas,
        emit_pooling,
        emit_product,
        emit_runner,
        emit_softmax,
    )

    unit = host.vector_unit()
    emit_copies.emit(module, unit.lanes)
    emit_formulas.emit(module, unit.lanes)
    emit_pooling.emit(module)
    emit_softmax.emit(module, unit.lanes)
    emit_product.emit(module, unit)
    emit_runner.emit(module, stages.Kernel.PRODUCT + len(stages.tiles(unit)))


_library: Library | None = None


def library() -> Library:
    """The kernels, generated or read from the cache on the first call."""
    global _library
    if _library is None:
        loaded = Library()
        # Threads that race here must all end up with the same one, whose variables XLA's handler reads.
        _library = _library or loaded
    return _library


def is_loaded() -> bool:
    return _library is not None


def dense_strides(shape: Shape) -> Shape:
    """The strides of a contiguous float32 array."""
    return tuple(_FLOAT32.itemsize * step for step in dense_steps(shape))


def run(plan: Plan, *inputs: np.ndarray) -> np.ndarray:
    """Runs `plan` with the GIL released, and returns its result in a new array."""
    arrays = []
    for array, shape in zip(inputs, plan.input_shapes, strict=True):
        if array.shape != shape or array.dtype is not _FLOAT32:
            check_inputs(plan, inputs)
        is_plain = type(array) is np.ndarray and array.flags.num & _PLAIN_LAYOUT == _PLAIN_LAYOUT
        arrays.append(array if is_plain else np.array(array, order="C"))
    return run_unchecked(plan, arrays)


def run_unchecked(plan: Plan, arrays: list[np.ndarray]) -> np.ndarray:
    """As `run`, for arrays whose memory is known to be laid out as the plan expects. It adds to the list."""
    empty, threads = (_aligned, config.intra_op_threads()) if plan.threads > 1 else (np.empty, 1)
    arrays.append(output := empty(plan.output_shape, _FLOAT32))
    if plan.workspace_size > 1:
        arrays.append(empty((plan.workspace_size,), _FLOAT32))
    # The native side finds the data, since `array.ctypes` would cost as much as a small product.
    (_library or library()).run(plan.address, threads, arrays)
    return output


def _aligned(shape: Shape, dtype: np.dtype) -> np.ndarray:
    """An array that starts a cache line, so that no vector straddles two and no two threads share one."""
    memory = np.empty(math.prod(shape) + CACHE_LINE_FLOATS, dtype)
    address = ctypes.addressof(ctypes.c_char.from_buffer(memory.data))
    return np.ndarray(shape, dtype, memory, -address % (CACHE_LINE_FLOATS * dtype.itemsize))


def check_inputs(plan: Plan, inputs: tuple[Any, ...]) -> None:
    """Native code checks no bounds, so it gets only the arrays that its plan was made for."""
    shapes = tuple(array.shape for array in inputs)
    if shapes != plan.input_shapes or any(array.dtype != np.float32 for array in inputs):
        given = ", ".join(f"{array.dtype}{list(array.shape)}" for array in inputs)
        raise ValueError(f"This plan takes float32 arrays of shapes {plan.input_shapes}, but got {given}.")
