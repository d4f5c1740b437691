"""An iterator's position as a part of a checkpoint."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

from everflow._src.core.dtypes import DType
from everflow._src.core.exports import export
from everflow._src.core.op import Op, no_gradient
from everflow._src.core.state import state
from everflow._src.core.tensor import SymbolicTensor, Tensor
from everflow._src.core.trackable import Trackable
from everflow._src.data import positions

GetPosition = Op(
    "_GetIteratorPosition",
    "iterator: resource -> position: string",
    numpy=lambda iterator, **policy: positions.to_bytes(iterator.get_state(**policy)),
    shape=lambda iterator, **policy: [],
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


class _TensorToSave(NamedTuple):
    tensor: Tensor
    slice_spec: str
    name: str
    dtype: DType


class _IteratorSaveable:
    """An iterator's position, in the form in which a `compat.v1.train.Saver` takes any state."""

    def __init__(self, handle: Tensor, refuses_external_state: bool) -> None:
        self.op = handle
        self.name = handle.name if isinstance(handle, SymbolicTensor) else "Iterator"
        self._refuses_external_state = refuses_external_state

    @property
    def specs(self) -> list[_TensorToSave]:
        """Made on each use, since eagerly the tensor is the position at that time."""
        position = GetPosition(self.op, refuses_external_state=self._refuses_external_state)
        return [_TensorToSave(position, "", f"{self.name}-state", position.dtype)]

    def restore(self, restored_tensors: Sequence[Any], restored_shapes: Any = None) -> Any:
        SetPosition(self.op, restored_tensors[0])
        return None if state.graph is None else state.graph.nodes[-1]


@export("data.experimental.make_saveable_from_iterator")
def make_saveable_from_iterator(iterator: Any, external_state_policy: Any = None) -> Any:
    """An iterator's position for a `compat.v1.train.Saver`. The policy is "fail", "warn" or "ignore"."""
    policy = getattr(external_state_policy, "name", external_state_policy or "fail").lower()
    if policy not in ("fail", "warn", "ignore"):
        raise ValueError(f"`external_state_policy` must be 'warn', 'ignore' or 'fail', but is {policy!r}.")
    return _IteratorSaveable(getattr(iterator, "_owned", iterator)._iterator_resource, policy == "fail")
