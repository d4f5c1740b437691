"""A graph that is ready to run."""

from __future__ import annotations

from collections.abc import Sequence

from everflow._src.core.graph import Graph
from everflow._src.core.replay import replay
from everflow._src.core.state import overridden
from everflow._src.core.tensor import EagerTensor


class Executable:
    """Runs a graph on eager tensors, one for each of `graph.inputs`."""

    def __init__(self, graph: Graph, jit_compile: bool | None = None) -> None:
        self.graph = graph
        self.jit_compile = jit_compile

    def run(self, inputs: Sequence[EagerTensor]) -> Sequence[EagerTensor]:
        with overridden(handler=None, graph=None, recorders=()):
            return replay(self.graph, inputs)
