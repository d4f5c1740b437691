"""Switches for parts of TensorFlow that everflow does without. One that would change a result raises."""

from __future__ import annotations

import contextlib
import dataclasses
import tracemalloc
from collections.abc import Iterator, Mapping
from typing import Any

from everflow._src.core import errors
from everflow._src.core.exports import export
from everflow._src.engines import devices
from everflow._src.runtime.inventory import logical_count
from everflow._src.runtime.placement import parse

_DEVICE_POLICIES = ("silent", "silent_for_int32", "warn", "explicit")
_CHANGE_RESULTS = ("debug_stripper", "auto_mixed_precision_onednn_bfloat16", "auto_mixed_precision_mkl")


@dataclasses.dataclass
class _Options:
    jit: bool = False
    tensor_float_32: bool = True
    device_policy: str = "silent"
    rewrites: dict[str, Any] = dataclasses.field(default_factory=dict)


_options = _Options()


@export("config.optimizer.set_jit")
def set_jit(enabled: bool | str) -> None:
    """Notes the choice. Graphs are compiled whenever that pays, either way."""
    _options.jit = enabled in (True, "autoclustering")


@export("config.optimizer.get_jit")
def get_jit() -> str:
    """`"autoclustering"` if that was asked for, otherwise an empty string."""
    return "autoclustering" if _options.jit else ""


@export("config.optimizer.set_experimental_options")
def set_experimental_options(options: Mapping[str, Any]) -> None:
    """Notes choices among TensorFlow's graph rewrites. Those that change results are refused."""
    for name in (*_CHANGE_RESULTS, "auto_mixed_precision"):
        if options.get(name) and (name in _CHANGE_RESULTS or logical_count("GPU")):
            raise NotImplementedError(f"The graph rewrite `{name}` is not supported.")
    _options.rewrites.update(options)


@export("config.optimizer.get_experimental_options")
def get_experimental_options() -> dict[str, Any]:
    """The choices that were made."""
    chosen = {name: value for name, value in _options.rewrites.items() if value is not None}
    return {"disable_model_pruning": False, "disable_meta_optimizer": False, **chosen}


@export("config.experimental.enable_tensor_float_32_execution")
def enable_tensor_float_32_execution(enabled: bool) -> None:
    """Allows or forbids TensorFloat-32. Products are in full float32 either way."""
    _options.tensor_float_32 = bool(enabled)


@export("config.experimental.tensor_float_32_execution_enabled")
def tensor_float_32_execution_enabled() -> bool:
    """Whether TensorFloat-32 is allowed, as it is by default."""
    return _options.tensor_float_32


@export("config.experimental.enable_mlir_bridge", "config.experimental.disable_mlir_bridge")
def choose_bridge() -> None:
    """Changes nothing: graphs reach XLA in one way only."""


@export("config.experimental.set_device_policy")
def set_device_policy(device_policy: str | None) -> None:
    """What happens to an input on another device. With a GPU in use, only `silent` copying is supported."""
    policy = "silent" if device_policy is None else device_policy
    if policy not in _DEVICE_POLICIES:
        raise ValueError(f"`device_policy` must be None or one of {_DEVICE_POLICIES}, got {policy!r}.")
    if policy != "silent" and logical_count("GPU"):
        raise NotImplementedError(f"The device policy {policy!r} is not supported: inputs are always copied.")
    _options.device_policy = policy


@export("config.experimental.get_device_policy")
def get_device_policy() -> str:
    """The policy that was set, which is `silent` by default."""
    return _options.device_policy


def _is_gpu(device: str) -> bool:
    spec = parse(device)
    if spec.device_type is None or (spec.device_index or 0) >= logical_count(spec.device_type):
        raise ValueError(f"No device matches {device!r}. Give a name such as 'CPU:0' or 'GPU:0'.")
    return spec.device_type == "GPU"


@export("config.experimental.get_memory_info")
def get_memory_info(device: str) -> dict[str, int]:
    """The `current` and `peak` bytes in use. The CPU's are counted only while `tracemalloc` is tracing."""
    if _is_gpu(device):
        stats = devices.choose(device).memory_stats()
        return {"current": stats["bytes_in_use"], "peak": stats["peak_bytes_in_use"]}
    return dict(zip(("current", "peak"), tracemalloc.get_traced_memory(), strict=True))


@export("config.experimental.get_memory_usage")
def get_memory_usage(device: str) -> int:
    """The bytes in use now."""
    return get_memory_info(device)["current"]


@export("config.experimental.reset_memory_stats")
def reset_memory_stats(device: str) -> None:
    """Starts the CPU's peak again from what is in use now."""
    if _is_gpu(device):
        raise errors.fail(errors.UnimplementedError, "The peak memory of a GPU cannot be reset.")
    tracemalloc.reset_peak()


@export("experimental.function_executor_type")
@contextlib.contextmanager
def function_executor_type(executor_type: str | None) -> Iterator[None]:
    """Checks the name of an executor for functions. Host ops run one at a time under either."""
    if executor_type not in (None, "", "DEFAULT", "SINGLE_THREADED_EXECUTOR"):
        raise errors.fail(errors.NotFoundError, f"There is no executor of the type {executor_type!r}.")
    yield


@export("experimental.enable_strict_mode")
def enable_strict_mode() -> None:
    """Changes nothing: it makes errors of warnings about deprecated functions, and everflow gives none."""
