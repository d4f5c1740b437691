"""An iterator's position as a part of a checkpoint."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any

from everflow._src.core.op import Op, no_gradient
from everflow._src.core.tensor import Tensor
from everflow._src.core.trackable import Trackable
from everflow._src.data import positions

GetPosition = Op(
    "_GetIteratorPosition",
    "iterator: resource -> position: string",
    numpy=lambda iterator: positions.to_bytes(iterator.get_state()),
    shape=lambda iterator: [],
    grad=no_gradient,
    stateful=True,
)
SetPosition = Op(
    "_SetIteratorPosition",
    "iterator: resource, position: string ->",
    numpy=lambda iterator, position: iterator.set_state(positions.from_bytes(position.item())),
    grad=no_gradient,
    stateful=True,
)


class SavedPosition(Trackable):
    def __init__(self, handle: Tensor) -> None:
        self._handle = handle

    def _serialize_to_tensors(self) -> dict[str, Any]:
        return {"POSITION": GetPosition(self._handle)}

    def _restore_from_tensors(self, restored_tensors: Mapping[str, Any]) -> None:
        SetPosition(self._handle, restored_tensors["POSITION"])
