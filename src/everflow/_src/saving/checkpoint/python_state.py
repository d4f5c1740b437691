"""`tf.train.experimental.PythonState`."""

from __future__ import annotations

import abc
from collections.abc import Mapping
from typing import Any

from everflow._src.core import dtypes
from everflow._src.core.conversion import convert_to_tensor
from everflow._src.core.exports import export
from everflow._src.core.state import init_scope
from everflow._src.core.trackable import Trackable

_NAME = "py_state"


@export("train.experimental.PythonState")
class PythonState(Trackable, abc.ABC):
    """An object that a checkpoint holds as one string."""

    @abc.abstractmethod
    def serialize(self) -> str | bytes:
        """The state to save."""

    @abc.abstractmethod
    def deserialize(self, string_value: bytes) -> None:
        """Takes the state that `serialize` gave, as bytes."""

    def _serialize_to_tensors(self) -> dict[str, Any]:
        with init_scope():
            return {_NAME: convert_to_tensor(self.serialize(), dtypes.string)}

    def _restore_from_tensors(self, restored_tensors: Mapping[str, Any]) -> None:
        self.deserialize(restored_tensors[_NAME].numpy())
