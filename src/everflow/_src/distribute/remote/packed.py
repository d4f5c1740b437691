"""One tensor that stands for several, each on a device of its own."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any, NoReturn

from everflow._src.autodiff.tape import variable_of
from everflow._src.core import dtypes, errors
from everflow._src.core.handles import Opaque
from everflow._src.core.tensor import EagerTensor, handle_of

COMPOSITE_DEVICE = "/job:localhost/replica:0/task:0/device:COMPOSITE:0"


class _Parts(Opaque):
    def __init__(self, tensors: Sequence[EagerTensor]) -> None:
        self.tensors = tuple(tensors)
        self.shape = tensors[0]._dims

    @property
    def handle(self) -> Any:
        return handle_of(self.tensors[0])


class PackedTensor(EagerTensor):
    """An op that takes it gets the part that is on the op's device."""

    __slots__ = ()
    is_packed = True
    device = backing_device = COMPOSITE_DEVICE

    def __init__(self, tensors: Sequence[EagerTensor]) -> None:
        self._value, self.dtype, self._mark = _Parts(tensors), tensors[0].dtype, 0

    def _array(self) -> NoReturn:
        raise errors.fail(errors.InvalidArgumentError, "A packed tensor has no one value to read.")


def _device_of(part: EagerTensor) -> str:
    variable = variable_of(part) if part.dtype is dtypes.resource else None
    return part.device if variable is None else variable.device


def part_on(device: str, tensor: EagerTensor) -> EagerTensor:
    """What an op on `device` gets for this input."""
    if not isinstance(tensor, PackedTensor):
        return tensor
    devices = list(map(_device_of, tensor._value.tensors))
    if device not in devices:
        message = f"A packed tensor is used on {device}, but has parts only on {', '.join(devices)}."
        raise errors.fail(errors.InvalidArgumentError, message)
    return tensor._value.tensors[devices.index(device)]
