"""Starts XLA, and holds all that touches jax's internals or the state of the process."""

from __future__ import annotations

import contextlib
import functools
import os
import sys
import threading
import time
from collections.abc import Callable, Iterator
from typing import Any

import numpy as np

from everflow._src.core import config
from everflow._src.kernels import allocator

COMPILER_OPTIONS = {
    "xla_cpu_enable_fast_min_max": False,  # NaN goes through minimum and maximum
    "xla_gpu_enable_fast_min_max": False,
    "xla_allow_excess_precision": False,  # half-precision results are rounded after each op
}

LOADED_AT = time.time()  # source files that are newer may not be the code that is running

started = False
usable = True
"""False in a child that was forked after XLA had started, since its threads did not come along."""

_starting = threading.Lock()


def _after_fork() -> None:
    global usable
    started_by_user = getattr(sys.modules.get("jax._src.xla_bridge"), "_backends", None)
    usable = usable and not started and not started_by_user


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_after_fork)


def cpu_device() -> Any:
    """The device of a CPU client of our own, which leaves jax's backends and settings as they are."""
    global started
    started = True
    with _starting:
        return _cpu_client().local_devices()[0]


@functools.cache
def _cpu_client() -> Any:
    return new_cpu_client()


def new_cpu_client(**options: Any) -> Any:
    """A client with one device in this process. `options` may join it to those of other processes."""
    global started
    started = True
    allocator.tune()
    from jax._src.lib import xla_client

    # Synchronous, since a hop to another thread costs more than a small step.
    with environment(PJRT_NPROC=str(config.intra_op_threads())):
        return xla_client.make_cpu_client(asynchronous=False, num_devices=1, **options)


@contextlib.contextmanager
def environment(**variables: str) -> Iterator[None]:
    """Sets, for a block, those of the variables that the user has not set."""
    added = {name: value for name, value in variables.items() if name not in os.environ}
    os.environ.update(added)
    try:
        yield
    finally:
        for name in added:
            del os.environ[name]


@functools.cache
def gpu_devices() -> list[Any]:
    global started
    started = True
    import jax
    from jax._src import xla_bridge

    # A forked child runs on NumPy, so jax's warning of a deadlock would be untrue.
    xla_bridge._at_fork_handler_installed = True
    try:
        with environment(XLA_PYTHON_CLIENT_PREALLOCATE="false"):  # memory is taken as needed
            return list(jax.local_devices(backend="cuda"))
    except RuntimeError:  # the plugin is installed, but the machine has no GPU or no driver
        return []


@contextlib.contextmanager
def tracing_on(device: Any) -> Iterator[None]:
    """TensorFlow's numerics, on this thread only, whatever the user has set for jax."""
    import jax

    with (
        jax.enable_x64(True),
        jax.default_device(device),
        jax.default_matmul_precision("highest" if device.platform == "gpu" else None),
        jax.numpy_dtype_promotion("standard"),
        jax.numpy_rank_promotion("allow"),
        jax.disable_jit(False),
    ):
        yield


@functools.cache
def sharding_on(device: Any) -> Any:
    import jax

    if hasattr(jax.sharding, "make_single_device_sharding"):
        return jax.sharding.make_single_device_sharding(device)
    return jax.sharding.SingleDeviceSharding(device)


def with_fast_dispatch(compiled: Any) -> Any:
    """Lets a program that calls back into Python be started from C++, as all others are.

    jax would check each argument in Python, only to get a token to wait on at exit. Our caller waits at once.
    """
    compiled._executable.unsafe_call.has_host_callbacks = False
    return compiled


def quickest_call(compiled: Any) -> Callable[..., Any]:
    """jax's own entry to a program, without the Python method that finds it again for each call."""
    call: Callable[..., Any] = compiled._executable.create_cpp_call(compiled._params) or compiled.__call__
    return call


def transfer_to(
    device: Any, shape: tuple[int, ...], dtype: Any, sharding: Any = None
) -> Callable[[Any], Any]:
    """A function that puts a NumPy value on the device, in a twentieth of `jax.device_put`'s time."""
    import jax
    from jax._src.lib import xla_client

    kind, sharding, targets = jax.core.ShapedArray(shape, dtype), sharding or sharding_on(device), [device]

    def transfer(value: Any) -> Any:
        array = np.asarray(value)
        if array.shape != shape or array.dtype != dtype:
            raise TypeError(f"Compiled for {dtype}{list(shape)}, but got {array.dtype}{list(array.shape)}.")
        return xla_client.batched_device_put(kind, sharding, [array], targets, True, enable_x64=True)

    return transfer
