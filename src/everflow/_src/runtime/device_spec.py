"""Device names, taken apart."""

from __future__ import annotations

import dataclasses
from typing import Any

from everflow._src.core.exports import export


@export("DeviceSpec")
@dataclasses.dataclass(frozen=True)
class DeviceSpec:
    """A device name such as `/job:worker/task:1/device:GPU:0`, of which any part may be left open."""

    job: str | None = None
    replica: int | None = None
    task: int | None = None
    device_type: str | None = None
    device_index: int | None = None

    def __post_init__(self) -> None:
        for field in ("replica", "task", "device_index"):
            if getattr(self, field) is not None:
                object.__setattr__(self, field, int(getattr(self, field)))
        if self.device_type in ("cpu", "gpu"):
            object.__setattr__(self, "device_type", self.device_type.upper())

    @classmethod
    def from_string(cls, spec: str) -> DeviceSpec:
        fields: dict[str, Any] = {}
        for part in filter(None, (spec or "").split("/")):
            key, *values = part.split(":")
            if key in ("job", "replica", "task") and len(values) == 1:
                fields[key] = values[0]
                continue
            if key == "device" and len(values) == 2:
                key, *values = values
            elif key.upper() in ("CPU", "GPU", "TPU") and len(values) <= 1:
                key = key.upper()
            else:
                raise ValueError(f"Unknown attribute '{key}' in the device name '{spec}'.")
            if "device_type" in fields:
                raise ValueError(f"The device name '{spec}' has more than one device type.")
            fields.update(device_type=key, device_index=values[0] if values and values[0] != "*" else None)
        return cls(**fields)

    def parse_from_string(self, spec: str) -> DeviceSpec:
        return self.from_string(spec)

    def to_string(self) -> str:
        parts = [(key, getattr(self, key)) for key in ("job", "replica", "task")]
        if self.device_type is not None:
            parts.append(
                ("device", f"{self.device_type}:{'*' if self.device_index is None else self.device_index}")
            )
        return "".join(f"/{key}:{value}" for key, value in parts if value is not None)

    def make_merged_spec(self, dev: DeviceSpec) -> DeviceSpec:
        """This spec with each part that `dev` gives replaced."""
        return self.replace(**{key: value for key, value in vars(dev).items() if value is not None})

    def replace(self, **kwargs: Any) -> DeviceSpec:
        return dataclasses.replace(self, **kwargs)
