"""Loads the generated kernels into the process, and runs plans on NumPy arrays."""

import contextlib
import ctypes
import hashlib
import os
import threading
from collections.abc import Iterator
from typing import Any

import numpy as np

from everflow._src.core import config
from everflow._src.kernels import allocator, host
from everflow._src.kernels.plan import MAX_BUFFERS, Plan
from everflow._src.storage import disk_cache

# The symbols that the generated code exports.
RUN = "everflow_run"
XLA_HANDLER = "everflow_xla_handler"
THREAD_LIMIT = "everflow_thread_limit"
MINOR_VERSION = "everflow_ffi_minor_version"

_Buffers = ctypes.c_void_p * MAX_BUFFERS


class Library:
    """The kernels, loaded and ready to call."""

    def __init__(self) -> None:
        machine = target_machine()
        signature = ctypes.CFUNCTYPE(None, ctypes.c_void_p, _Buffers, ctypes.c_int64)
        with linked(_object_code(machine), machine) as engine:
            self.run = signature(engine.get_function_address(RUN))
            self.xla_handler = ctypes.CFUNCTYPE(None)(engine.get_function_address(XLA_HANDLER))
            self.xla_thread_limit = ctypes.c_int64.from_address(engine.get_global_value_address(THREAD_LIMIT))
            self.xla_minor_version = ctypes.c_int32.from_address(
                engine.get_global_value_address(MINOR_VERSION)
            )


def target_machine() -> Any:
    """LLVM's code generator for this CPU."""
    from llvmlite import binding

    binding.initialize_native_target()
    binding.initialize_native_asmprinter()
    target = binding.Target.from_triple(binding.get_process_triple())
    return target.create_target_machine(host.cpu_name(), host.cpu_features(), opt=2, jit=True)


@contextlib.contextmanager
def linked(code: bytes, machine: Any) -> Iterator[Any]:
    """Loads object code for good. The engine gives its addresses until the block ends."""
    from llvmlite import binding

    engine = binding.create_mcjit_compiler(binding.parse_assembly("", binding.create_context()), machine)
    engine.add_object_file(binding.ObjectFileRef.from_data(code))
    engine.finalize_object()
    yield engine
    # XLA and late helper threads may enter the code while Python shuts down, so it is never freed.
    ctypes.pythonapi.Py_IncRef(ctypes.py_object(engine))
    engine.detach()


_library: Library | None = None
loading = threading.Lock()

if hasattr(os, "register_at_fork"):
    # A child must not inherit LLVM in the middle of a compilation.
    os.register_at_fork(
        before=loading.acquire, after_in_parent=loading.release, after_in_child=loading.release
    )


def library() -> Library:
    """The kernels, generated or read from the cache on the first call."""
    global _library
    if _library is None:
        with loading:
            if _library is None:
                allocator.tune()
                _library = Library()
    return _library


def run(plan: Plan, *inputs: np.ndarray) -> np.ndarray:
    """Runs `plan` with the GIL released, and returns its result in a new array."""
    check_inputs(plan, inputs)
    arrays = [np.require(array, requirements=["C", "A"]) for array in inputs]
    output = np.empty(plan.output_shape, np.float32)
    workspace = np.empty(plan.workspace_size, np.float32)
    buffers = _Buffers(*[array.ctypes.data for array in (*arrays, output, workspace)])
    library().run(plan.words.ctypes.data, buffers, config.intra_op_threads())
    return output


def check_inputs(plan: Plan, inputs: tuple[Any, ...]) -> None:
    """Native code checks no bounds, so it gets only the arrays that its plan was made for."""
    shapes = tuple(array.shape for array in inputs)
    if shapes != plan.input_shapes or any(array.dtype != np.float32 for array in inputs):
        given = ", ".join(f"{array.dtype}{list(array.shape)}" for array in inputs)
        raise ValueError(f"This plan takes float32 arrays of shapes {plan.input_shapes}, but got {given}.")


def _object_code(machine: Any) -> bytes:
    """From the compile cache, where it is one small entry for each kind of CPU, or else generated."""
    unit = host.vector_unit()
    key = hashlib.sha256(repr((host.cache_key_parts(), unit)).encode()).hexdigest()
    code = disk_cache.get(key)
    if code is None:
        from everflow._src.kernels import compiler

        code = compiler.object_code(machine, unit)
        disk_cache.put(key, code)
    return code
