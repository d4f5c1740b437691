"""The machine's devices, as `tf.config` lists and divides them."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any, NamedTuple

from everflow._src.core import errors
from everflow._src.core.exports import export
from everflow._src.engines import devices


@export("config.PhysicalDevice")
class PhysicalDevice(NamedTuple):
    """A piece of hardware."""

    name: str
    device_type: str


@export("config.LogicalDevice")
class LogicalDevice(NamedTuple):
    """A device that ops can be placed on."""

    name: str
    device_type: str


@export("config.LogicalDeviceConfiguration", "config.experimental.VirtualDeviceConfiguration")
class LogicalDeviceConfiguration(NamedTuple):
    """One of the logical devices that a physical one is divided into."""

    memory_limit: float | None = None
    experimental_priority: int | None = None
    experimental_device_ordinal: int | None = None


_CPU = PhysicalDevice("/physical_device:CPU:0", "CPU")
_divisions: dict[PhysicalDevice, list[LogicalDeviceConfiguration]] = {}
_memory_growth: dict[PhysicalDevice, bool] = {}

remote_devices: list[LogicalDevice] = []
"""Those of the cluster that this process is connected to."""


def _of_type(found: Sequence[Any], device_type: str | None) -> list[Any]:
    return [device for device in found if device_type in (None, device.device_type)]


def _check_known(device: Any) -> None:
    if device not in list_physical_devices():
        raise ValueError(
            f"Unrecognized device: {device!r}. Take one from `tf.config.list_physical_devices()`."
        )


@export("config.list_physical_devices", "config.experimental.list_physical_devices")
def list_physical_devices(device_type: str | None = None) -> list[PhysicalDevice]:
    """The CPU, and each CUDA GPU if the `cuda` extra is installed."""
    gpus = [PhysicalDevice(f"/physical_device:GPU:{i}", "GPU") for i in range(len(devices.gpus()))]
    return _of_type([_CPU, *gpus], device_type)


@export("config.get_visible_devices", "config.experimental.get_visible_devices")
def get_visible_devices(device_type: str | None = None) -> list[PhysicalDevice]:
    """The physical devices that may be used."""
    gpus = list_physical_devices("GPU")
    visible = gpus if devices.visible_gpus is None else [gpus[i] for i in devices.visible_gpus]
    return _of_type([_CPU, *visible], device_type)


@export("config.set_visible_devices", "config.experimental.set_visible_devices")
def set_visible_devices(devices: Any, device_type: str | None = None) -> None:
    """Uses only these of the GPUs from now on. The CPU is always visible."""
    chosen = list(devices) if isinstance(devices, list) else [devices]
    for device in chosen:
        _check_known(device)
        if device_type not in (None, device.device_type):
            raise ValueError(f"{device!r} is not of the type {device_type!r}.")
    if device_type in (None, "GPU"):
        _show_only(chosen)


def _show_only(chosen: Sequence[PhysicalDevice]) -> None:
    devices.visible_gpus = [i for i, gpu in enumerate(list_physical_devices("GPU")) if gpu in chosen]


@export("config.list_logical_devices", "config.experimental.list_logical_devices")
def list_logical_devices(device_type: str | None = None) -> list[LogicalDevice]:
    """The devices that `tf.device` can name."""
    found = [
        LogicalDevice(f"/device:{kind}:{i}", kind)
        for kind in ("CPU", "GPU")
        for i in range(logical_count(kind))
    ]
    return _of_type([*found, *remote_devices], device_type)


def logical_count(device_type: str) -> int:
    if device_type == "CPU":
        return len(_divisions.get(_CPU, ())) or 1
    if device_type != "GPU":
        return 0
    return len(devices.gpus() if devices.visible_gpus is None else devices.visible_gpus)


@export("config.set_logical_device_configuration", "config.experimental.set_virtual_device_configuration")
def set_logical_device_configuration(device: PhysicalDevice, logical_devices: Sequence[Any]) -> None:
    """Divides the CPU into several logical devices, which share its memory and threads."""
    _check_known(device)
    if device.device_type != "CPU":
        message = "Dividing a GPU into logical devices, or limiting its memory, is not supported."
        raise errors.fail(errors.UnimplementedError, message)
    if any(configuration != LogicalDeviceConfiguration() for configuration in logical_devices):
        raise ValueError("A logical CPU device takes no memory limit, priority or ordinal.")
    _divisions[device] = list(logical_devices)


@export("config.get_logical_device_configuration", "config.experimental.get_virtual_device_configuration")
def get_logical_device_configuration(device: PhysicalDevice) -> list[LogicalDeviceConfiguration] | None:
    """How the device was divided, or None."""
    _check_known(device)
    return _divisions.get(device)


@export("config.experimental.set_memory_growth")
def set_memory_growth(device: PhysicalDevice, enable: bool) -> None:
    """Notes the choice for a GPU. Its memory is taken as needed either way."""
    _check_known(device)
    if device.device_type != "GPU":
        raise ValueError("Cannot set memory growth on a device that is not a GPU.")
    _memory_growth[device] = enable


@export("config.experimental.get_memory_growth")
def get_memory_growth(device: PhysicalDevice) -> bool | None:
    """What `set_memory_growth` was told, or None."""
    _check_known(device)
    return _memory_growth.get(device)


def forget_configuration() -> None:
    """Makes every local device visible and undivided again."""
    devices.visible_gpus = None
    _divisions.clear()
    _memory_growth.clear()


@export("config.experimental.get_device_details")
def get_device_details(device: PhysicalDevice) -> dict[str, Any]:
    """A GPU's `device_name` and `compute_capability`."""
    _check_known(device)
    if device.device_type != "GPU":
        return {}
    gpu = devices.gpus()[list_physical_devices("GPU").index(device)]
    return {
        "device_name": gpu.device_kind,
        "compute_capability": tuple(map(int, gpu.compute_capability.split("."))),
    }


@export("test.gpu_device_name")
def gpu_device_name() -> str:
    """The name of the first GPU, or an empty string."""
    return "/device:GPU:0" if logical_count("GPU") else ""


@export("test.is_built_with_cuda", "test.is_built_with_gpu_support")
def is_built_with_cuda() -> bool:
    """Whether the `cuda` extra is installed."""
    return devices.has_cuda_plugin()


@export("test.is_gpu_available")
def is_gpu_available(cuda_only: bool = False, min_cuda_compute_capability: Any = None) -> bool:
    """Whether a CUDA GPU of at least that compute capability is visible."""
    least = tuple(min_cuda_compute_capability or ())
    return any(get_device_details(gpu)["compute_capability"] >= least for gpu in get_visible_devices("GPU"))
