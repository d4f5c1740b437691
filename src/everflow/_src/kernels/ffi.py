"""Runs plans inside XLA programs on the CPU, through one FFI target that serves every plan."""

import functools
import re
from pathlib import Path
from typing import Any

import numpy as np

from everflow._src.core import config
from everflow._src.kernels import host, native
from everflow._src.kernels.plan import Plan, PlanBuilder, Shape

TARGET = "everflow_run_plan"
# The handler was checked against versions 0.3 to 0.6 of xla/ffi/api/c_api.h. By that header's rules a later
# minor version only adds or renames fields, and anything else takes a new major version.
_OLDEST_VERSION, _FIRST_UNKNOWN_VERSION = (0, 3), (1, 0)


def interface_version() -> tuple[int, ...]:
    """The version of XLA's FFI in the installed jaxlib; empty if it does not say."""
    import jax

    header = Path(jax.ffi.include_dir(), "xla", "ffi", "api", "c_api.h")
    if not header.is_file():
        return ()
    return tuple(map(int, re.findall(rb"#define XLA_FFI_API_M(?:AJ|IN)OR (\d+)", header.read_bytes())))


@functools.cache
def available() -> bool:
    """Whether `call` can be used. If not, callers lower to XLA's own operations."""
    return host.supported() and _OLDEST_VERSION <= interface_version() < _FIRST_UNKNOWN_VERSION


def register() -> None:
    """Makes `TARGET` known to XLA. Call it before loading a stored executable that may use it."""
    if available():
        _register_target()
        native.library().xla_thread_limit.value = config.intra_op_threads()


@functools.cache
def _register_target() -> None:
    import jax

    # XLA refuses a handler that states a version more than about a year old.
    native.library().xla_minor_version.value = interface_version()[1]
    jax.ffi.register_ffi_target(TARGET, jax.ffi.pycapsule(native.library().xla_handler), platform="cpu")


def call(plan: Plan, *inputs: Any, **labels: Any) -> Any:
    """The result of `plan` on jax arrays, in a program that is compiled for the CPU."""
    import jax

    native.check_inputs(plan, inputs)
    register()
    results = [
        jax.ShapeDtypeStruct(shape, np.float32) for shape in (plan.output_shape, (plan.workspace_size,))
    ]
    run = jax.ffi.ffi_call(TARGET, results, vmap_method="sequential")
    # The handler reads the attribute whose name sorts first.
    return run(*inputs, plan=plan.words, **labels)[0]


def uninitialized(shape: Shape, serial: int) -> Any:
    """A float32 array that costs nothing to make. XLA would merge two with one `serial`, and then copy."""
    return call(PlanBuilder([], shape).finish(), serial=np.int64(serial))
