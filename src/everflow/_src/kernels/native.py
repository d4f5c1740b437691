"""Loads the generated kernels into the process, and runs plans on NumPy arrays."""

import ctypes
import os
from typing import Any

import numpy as np

from everflow._src.core import config
from everflow._src.kernels import allocator, host, linking, stages
from everflow._src.kernels.plan import MAX_BUFFERS, Plan

# The symbols that the generated code exports.
RUN = "everflow_run"
XLA_HANDLER = "everflow_xla_handler"
THREAD_LIMIT = "everflow_thread_limit"
MINOR_VERSION = "everflow_ffi_minor_version"
SEATS = "everflow_seats"

MAX_HELPERS = 255

_Buffers = ctypes.c_void_p * MAX_BUFFERS


class Library:
    """The kernels, loaded and ready to call."""

    def __init__(self) -> None:
        allocator.tune()
        symbols = RUN, XLA_HANDLER, THREAD_LIMIT, MINOR_VERSION, SEATS
        addresses = linking.load(("plans", host.vector_unit()), _emit, symbols)
        self.run = ctypes.CFUNCTYPE(None, ctypes.c_void_p, _Buffers, ctypes.c_int64)(addresses[RUN])
        self.xla_handler = ctypes.CFUNCTYPE(None)(addresses[XLA_HANDLER])
        self.xla_thread_limit = ctypes.c_int64.from_address(addresses[THREAD_LIMIT])
        self.xla_minor_version = ctypes.c_int32.from_address(addresses[MINOR_VERSION])
        # A forked child has none of the helpers.
        os.register_at_fork(after_in_child=lambda: ctypes.memset(addresses[SEATS], 0, 8 * MAX_HELPERS))


def _emit(module: Any) -> None:
    from everflow._src.kernels import emit_copies, emit_pooling, emit_product, emit_runner

    unit = host.vector_unit()
    emit_copies.emit(module, unit.lanes)
    emit_pooling.emit(module)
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


def run(plan: Plan, *inputs: np.ndarray) -> np.ndarray:
    """Runs `plan` with the GIL released, and returns its result in a new array."""
    check_inputs(plan, inputs)
    arrays = [array if array.flags.c_contiguous and array.flags.aligned else array.copy() for array in inputs]
    output = np.empty(plan.output_shape, np.float32)
    workspace = np.empty(plan.workspace_size, np.float32)
    buffers = _Buffers(*[array.ctypes.data for array in (*arrays, output, workspace)])
    library().run(plan.address, buffers, config.intra_op_threads())
    return output


def check_inputs(plan: Plan, inputs: tuple[Any, ...]) -> None:
    """Native code checks no bounds, so it gets only the arrays that its plan was made for."""
    shapes = tuple(array.shape for array in inputs)
    if shapes != plan.input_shapes or any(array.dtype != np.float32 for array in inputs):
        given = ", ".join(f"{array.dtype}{list(array.shape)}" for array in inputs)
        raise ValueError(f"This plan takes float32 arrays of shapes {plan.input_shapes}, but got {given}.")
