"""What a server holds and does for one client. A request names a method of `Store`."""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from typing import Any

from everflow._src.core import dtypes
from everflow._src.core.dtypes import DType
from everflow._src.core.graph import Graph
from everflow._src.core.handles import Cell, Handle
from everflow._src.core.op import Op
from everflow._src.core.state import overridden
from everflow._src.core.tensor import EagerTensor, wrap
from everflow._src.engines.executable import Executable
from everflow._src.ops.random_seed import OpStream
from everflow._src.runtime.placement import execute_on, resolve

Source = int | tuple[Any, DType]
"""An input: the key of a tensor that is held here, or a value that came with the request."""

Outline = tuple[int, ...] | int
"""What the client learns of an output: its dimensions, or which input it is if that is a variable."""


def position_of(stream: OpStream) -> Any:
    return stream.value, stream.sampler


def move_streams(streams: Sequence[OpStream], positions: Sequence[Any]) -> None:
    for stream, position in zip(streams, positions, strict=True):
        stream.value, stream.sampler = position


class Store:
    """The client chooses the keys. A `device` is a name within this process, such as `/device:CPU:0`.

    Seeded random streams are the client's: a request says where they stand, and its reply where they
    have got to. So they give the numbers that they would give there, and `set_seed` reaches them.
    """

    def __init__(self) -> None:
        self.tensors: dict[int, EagerTensor] = {}
        self.functions: dict[int, tuple[Executable, Sequence[OpStream]]] = {}

    def release(self, keys: Iterable[int]) -> None:
        for key in keys:
            self.tensors.pop(key, None)
            self.functions.pop(key, None)

    def read(self, key: int) -> Any:
        return self.tensors[key]._value

    def keep(self, key: int, source: Source) -> None:
        self.tensors[key] = self._tensor(source)

    def make_variable(self, key: int, source: Source, handle: Handle) -> None:
        self.tensors[key] = wrap(Cell(self._tensor(source)._value, handle), dtypes.resource)

    def define(self, key: int, graph: Graph, jit_compile: bool | None, streams: Sequence[OpStream]) -> None:
        self.functions[key] = Executable(graph, jit_compile), streams

    def run_op(
        self,
        work: tuple[Op, dict[str, Any], Sequence[OpStream]],
        device: str,
        sources: Sequence[Source],
        positions: Sequence[Any],
        keys: Sequence[int],
    ) -> tuple[list[Outline], list[Any]]:
        op, attrs, streams = work
        inputs = list(map(self._tensor, sources))
        move_streams(streams, positions)
        outputs = execute_on(resolve(device), op, inputs, attrs)
        return self._kept(keys, outputs, inputs), list(map(position_of, streams))

    def run_function(
        self, work: int, device: str, sources: Sequence[Source], positions: Sequence[Any], keys: Sequence[int]
    ) -> tuple[list[Outline], list[Any]]:
        executable, streams = self.functions[work]
        inputs = list(map(self._tensor, sources))
        move_streams(streams, positions)
        with overridden(device=resolve(device)):
            outputs = executable.run(inputs)
        return self._kept(keys, outputs, inputs), list(map(position_of, streams))

    def _tensor(self, source: Source) -> EagerTensor:
        return self.tensors[source] if isinstance(source, int) else wrap(*source)

    def _kept(
        self, keys: Sequence[int], outputs: Sequence[EagerTensor], inputs: Sequence[EagerTensor]
    ) -> list[Outline]:
        variables = {id(x._value): i for i, x in enumerate(inputs) if x.dtype is dtypes.resource}
        outlines: list[Outline] = []
        for key, output in zip(keys, outputs, strict=True):
            if output.dtype is dtypes.resource and id(output._value) in variables:
                outlines.append(variables[id(output._value)])
            else:
                self.tensors[key] = output
                outlines.append(output._dims)
        return outlines
