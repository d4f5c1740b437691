"""The objects that stand in for those that a SavedModel was made from."""

from __future__ import annotations

from collections.abc import Iterator, Mapping
from typing import Any

from everflow._src.core.conversion import convert_to_tensor
from everflow._src.core.static import get_static_value
from everflow._src.core.tensor import Tensor
from everflow._src.core.trackable import SaveType, Trackable
from everflow._src.core.tracking import AutoTrackable
from everflow._src.ops.tracked_resources import Asset, TrackableResource
from everflow._src.ops.variables import Variable

OWN_TENSORS = ".TENSORS"  # the key of the pair of functions that covers all of an object's state
SLOT_CHILD = "_optimizer_slot_"  # then the id of a variable, "_" and a slot's name: how `save` stores slots


def captured_tensor(value: Any) -> Any:
    """What a function captures when it uses the object, or None."""
    if isinstance(value, Variable):
        return value.handle
    if isinstance(value, Asset):
        return value.asset_path
    if isinstance(value, TrackableResource):
        return value.resource_handle
    return value if isinstance(value, Tensor) else None


class _UserObject(AutoTrackable):
    """Has the saved object's tracked attributes, and none of its Python code."""


class _CallableUserObject(_UserObject):
    def __call__(self, /, *args: Any, **kwargs: Any) -> Any:
        return vars(self)["__call__"](*args, **kwargs)


class RestoredOptimizer(_UserObject):
    """An optimizer's variables and slots."""

    def __init__(self) -> None:
        vars(self)["_self_slots"] = {}

    def add_restored_slot(self, variable: Any, slot_name: str, slot: Any) -> None:
        vars(self)["_self_slots"][variable.ref(), slot_name] = slot

    def get_slot_names(self) -> list[str]:
        return list(dict.fromkeys(name for _, name in vars(self)["_self_slots"]))

    def get_slot(self, var: Any, slot_name: str) -> Any:
        return vars(self)["_self_slots"][var.ref(), slot_name]


class RestoredResource(TrackableResource):
    """A resource, such as a table, whose saved functions make and fill it."""

    failure: Exception | None = None  # why it could not be filled; raised by the functions that use it


class _SignatureMap(Mapping[str, Any], Trackable):
    """A model's signatures by name. It cannot be changed."""

    __hash__ = Trackable.__hash__

    def __init__(self, signatures: Mapping[str, Any] | None = None) -> None:
        self._signatures = dict(signatures or {})

    def __getitem__(self, key: str) -> Any:
        if key not in self._signatures:
            raise KeyError(f"The model has no signature {key!r}. It has {list(self._signatures)}.")
        return self._signatures[key]

    def __iter__(self) -> Iterator[str]:
        return iter(self._signatures)

    def __len__(self) -> int:
        return len(self._signatures)

    def __repr__(self) -> str:
        return f"_SignatureMap({self._signatures})"

    @property
    def _object_identifier(self) -> str:
        return "signature_map"

    def _trackable_children(self, save_type: str = SaveType.CHECKPOINT, **kwargs: Any) -> dict[str, Any]:
        return dict(self._signatures) if save_type == SaveType.SAVEDMODEL else {}


class NamedState:
    """An object's own tensors, in the older form of a pair of functions for each named part."""

    def __init__(self, parts: Mapping[str, tuple[Any, Any]]) -> None:
        self._parts = parts

    def _tensors(self, name: str) -> dict[str, Any]:
        entries = self._parts[name][0](convert_to_tensor(name))
        return {get_static_value(entry["name"]).decode(): entry["tensor"] for entry in entries}

    def serialize(self) -> dict[str, Any]:
        return {key: tensor for name in self._parts for key, tensor in self._tensors(name).items()}

    def restore(self, restored_tensors: Mapping[str, Any]) -> None:
        for name, (_, restore) in self._parts.items():
            concrete = getattr(restore, "concrete_functions", [restore])[0]
            concrete.call_flat([restored_tensors[key] for key in self._tensors(name)])
