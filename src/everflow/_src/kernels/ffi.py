"""Runs plans inside XLA programs on the CPU, through one FFI target that serves every plan."""

import functools
import re
from pathlib import Path
from typing import Any

import numpy as np

from everflow._src.core import config
from everflow._src.kernels import host, native
from everflow._src.kernels.plan import Plan

TARGET = "everflow_run_plan"
# The versions of xla/ffi/api/c_api.h whose structures the generated handler was checked against.
_KNOWN_VERSIONS = ((0, 3), (0, 4), (0, 5))


def interface_version() -> tuple[int, ...] | None:
    """The version of XLA's FFI in the installed jaxlib, or None if it does not say."""
    import jax

    header = Path(jax.ffi.include_dir(), "xla", "ffi", "api", "c_api.h")
    if not header.is_file():
        return None
    return tuple(map(int, re.findall(rb"#define XLA_FFI_API_M(?:AJ|IN)OR (\d+)", header.read_bytes())))


@functools.cache
def available() -> bool:
    """Whether `call` can be used. If not, callers lower to XLA's own operations."""
    return host.supported() and interface_version() in _KNOWN_VERSIONS


def register() -> None:
    """Makes `TARGET` known to XLA. Call it before loading a stored executable that may use it."""
    if available():
        _register_target()
        native.library().xla_thread_limit.value = config.intra_op_threads()


@functools.cache
def _register_target() -> None:
    import jax

    jax.ffi.register_ffi_target(TARGET, jax.ffi.pycapsule(native.library().xla_handler), platform="cpu")


def call(plan: Plan, *inputs: Any) -> Any:
    """The result of `plan` on jax arrays, in a program that is compiled for the CPU."""
    import jax

    native.check_inputs(plan, inputs)
    register()
    results = [
        jax.ShapeDtypeStruct(shape, np.float32) for shape in (plan.output_shape, (plan.workspace_size,))
    ]
    output, _workspace = jax.ffi.ffi_call(TARGET, results, vmap_method="sequential")(*inputs, plan=plan.words)
    return output
