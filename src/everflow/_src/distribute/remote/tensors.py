"""Tensors and variables that a server holds, and running work on them there."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from everflow._src.core import dtypes
from everflow._src.core.dtypes import DType
from everflow._src.core.handles import Cell, Handle
from everflow._src.core.shapes import TensorShape
from everflow._src.core.tensor import EagerTensor, wrap
from everflow._src.distribute.remote.sessions import Held, Session
from everflow._src.distribute.remote.store import Source, move_streams, position_of
from everflow._src.ops.random_seed import OpStream
from everflow._src.ops.resources import AssignVariableOp, ReadVariableOp

_SMALL = 64  # a constant of up to so many elements goes with each op that uses it, which saves a call


class RemoteTensor(EagerTensor):
    """A tensor on a remote device. Its value is fetched when it is first read."""

    __slots__ = ("_dims", "_fetched", "device", "held")

    def __init__(
        self, held: Held | None, device: str, dtype: DType, dims: tuple[int, ...], value: Any = None
    ) -> None:
        self.held, self._fetched = held, value
        self.dtype, self._mark = dtype, 0
        self.device, self._dims = device, dims  # type: ignore[misc]

    @property
    def _value(self) -> Any:  # type: ignore[override]
        if self._fetched is None:
            assert self.held is not None
            self._fetched = self.held.session.ask("read", self.held.key, uses=self.held)
        return self._fetched

    @property
    def shape(self) -> TensorShape:
        return TensorShape.of(self._dims)

    @property
    def backing_device(self) -> str:
        return self.device


class RemoteCell(Cell):
    """The state of a remote variable. Its ops are sent to its server.

    A kernel that must run here, as those of `tf.data` do, reads and writes the whole value through this.
    """

    __slots__ = ("device", "held")

    def __init__(self, held: Held, device: str, handle: Handle) -> None:
        self.held, self.device, self._handle = held, device, handle

    def as_tensor(self) -> RemoteTensor:
        return RemoteTensor(self.held, self.device, dtypes.resource, (), self)

    def _run(self, op: Any, attrs: dict[str, Any], inputs: list[Any], kinds: list[DType]) -> Any:
        work = (op, attrs, ())
        return run(self.held.session, "run_op", work, (), self.device, [self.as_tensor(), *inputs], kinds)

    @property  # type: ignore[override]
    def forms(self) -> list[Any]:
        assert self._handle is not None
        dtype = self._handle.dtype
        return [self._run(ReadVariableOp, {"dtype": dtype}, [], [dtype])[0]._value, None]

    @forms.setter
    def forms(self, forms: list[Any]) -> None:
        assert self._handle is not None
        value = wrap(np.asarray(forms[1] if forms[0] is None else forms[0]), self._handle.dtype)
        self._run(AssignVariableOp, {"validate_shape": False}, [value], [])

    def edit(self, write: Callable[[np.ndarray], Any]) -> None:
        array = np.array(self.value, order="C")
        write(array)
        self.value = array


def remote_cell(tensor: EagerTensor) -> RemoteCell | None:
    if tensor.dtype is dtypes.resource and isinstance(tensor._value, RemoteCell):
        return tensor._value
    return None


def _source(session: Session, tensor: EagerTensor) -> Source:
    """What another server holds comes by way of this process."""
    if (cell := remote_cell(tensor)) is not None:
        cell.held.session.check()
        return cell.held.key
    if isinstance(tensor, RemoteTensor) and tensor.held is not None and tensor.held.session is session:
        return tensor.held.key
    return tensor._value, tensor.dtype


def run(
    session: Session,
    method: str,
    work: Any,
    streams: Sequence[OpStream],
    device: str,
    inputs: Sequence[EagerTensor],
    kinds: Sequence[DType],
) -> list[EagerTensor]:
    """Has the server run an op or a function, and keep its outputs, which are of the dtypes `kinds`."""
    outputs = [Held(session) for _ in kinds]
    outlines, positions = session.ask(
        method,
        work,
        device[device.index("/device:") :],
        [_source(session, tensor) for tensor in inputs],
        list(map(position_of, streams)),
        [held.key for held in outputs],
        uses=(inputs, outputs),
    )
    move_streams(streams, positions)
    return [
        twin(inputs[outline]) if isinstance(outline, int) else RemoteTensor(held, device, kind, outline)
        for held, kind, outline in zip(outputs, kinds, outlines, strict=True)
    ]


def twin(tensor: EagerTensor) -> EagerTensor:
    """Another tensor with the same value in the same place, which tapes can tell from the first."""
    copied = object.__new__(type(tensor))
    for kind in type(tensor).__mro__:
        for name in vars(kind).get("__slots__", ()):
            if not name.startswith("__") and getattr(type(tensor), name) is vars(kind)[name]:
                setattr(copied, name, getattr(tensor, name))
    copied._mark = 0
    return copied


def copied_to(session: Session, device: str, tensor: EagerTensor) -> RemoteTensor:
    if not isinstance(tensor, RemoteTensor) and tensor._value.size <= _SMALL:
        return RemoteTensor(None, device, tensor.dtype, tensor._dims, tensor._value)
    held = Held(session)
    session.ask("keep", held.key, _source(session, tensor), uses=(held, tensor))
    return RemoteTensor(held, device, tensor.dtype, tensor._dims)


def new_variable(session: Session, device: str, first: EagerTensor, handle: Handle) -> RemoteTensor:
    held = Held(session)
    session.ask("make_variable", held.key, _source(session, first), handle, uses=(held, first))
    return RemoteCell(held, device, handle).as_tensor()
