"""`tensorflow.python.client`: the older list of devices."""

from typing import Any, NamedTuple

import everflow as tf
from everflow._src.core.exports import export


class DeviceAttributes(NamedTuple):
    name: str
    device_type: str
    physical_device_desc: str


@export("python.client.device_lib.list_local_devices")
def list_local_devices(session_config: Any = None) -> list[DeviceAttributes]:
    """The logical devices. Their memory limits and localities are not given."""
    if session_config is not None:
        raise NotImplementedError("`session_config` is not supported. Use `tf.config.set_visible_devices`.")
    return [
        DeviceAttributes(name, kind, "" if kind == "CPU" else f"device: {name.rpartition(':')[2]}")
        for name, kind in tf.config.list_logical_devices()
    ]
