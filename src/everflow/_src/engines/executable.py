"""A graph that is ready to run."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from everflow._src.core.graph import Graph
from everflow._src.core.state import overridden
from everflow._src.core.tensor import EagerTensor
from everflow._src.engines.numpy_engine import NumpyProgram


class Executable:
    """Runs a graph on eager tensors, one for each of `graph.inputs`."""

    def __init__(self, graph: Graph, jit_compile: bool | None = None) -> None:
        self.graph = graph
        self.jit_compile = jit_compile
        self._program = NumpyProgram(graph)

    def run(self, inputs: Sequence[EagerTensor]) -> Sequence[EagerTensor]:
        with overridden(handler=None, graph=None, recorders=()):
            return self._program.run(inputs)

    def run_values(self, values: Sequence[Any]) -> Sequence[Any]:
        return self._program.run_values(values)


def executable_of(graph: Graph) -> Executable:
    """The one executable that all callers of a finished graph share."""
    attributes = vars(graph)
    return attributes.get("_executable") or attributes.setdefault("_executable", Executable(graph))
