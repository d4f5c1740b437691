"""Exchanging tensors with other libraries as DLPack capsules."""

from __future__ import annotations

import dataclasses
from typing import Any

import numpy as np

from everflow._src.core import errors
from everflow._src.core.conversion import convert_to_tensor
from everflow._src.core.exports import export
from everflow._src.core.tensor import EagerTensor


@dataclasses.dataclass
class _Producer:
    """A capsule behind the protocol through which NumPy reads one."""

    capsule: Any

    def __dlpack__(self, **options: Any) -> Any:
        return self.capsule


@export("experimental.dlpack.to_dlpack")
def to_dlpack(tf_tensor: Any) -> Any:
    """A capsule with a copy of an eager tensor's value, which its consumer may write to."""
    if not isinstance(tf_tensor, EagerTensor):
        message = f"`to_dlpack` takes an eager tensor, got {type(tf_tensor).__name__}."
        raise errors.fail(errors.InvalidArgumentError, message)
    try:
        return tf_tensor.__dlpack__()
    except BufferError as error:
        message = f"A tensor of {tf_tensor.dtype.name} cannot be exported through DLPack: {error}"
        raise errors.fail(errors.InvalidArgumentError, message) from None


@export("experimental.dlpack.from_dlpack")
def from_dlpack(dlcapsule: Any) -> Any:
    """A tensor with a copy of what a capsule holds. A capsule can be consumed only once."""
    try:
        array = np.from_dlpack(_Producer(dlcapsule))  # type: ignore[arg-type]
    except (ValueError, TypeError, BufferError, RuntimeError) as error:
        message = f"`from_dlpack` takes a DLPack capsule of host memory that was not consumed before: {error}"
        raise errors.fail(errors.InvalidArgumentError, message) from None
    return convert_to_tensor(array)
