"""Calling a traced graph, in whatever context the caller is in."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from everflow._src.core.graph import Graph
from everflow._src.core.replay import replay
from everflow._src.core.state import state
from everflow._src.engines.executable import Executable


class GraphCall:
    """Runs a graph eagerly, or inlines it into the graph being traced."""

    def __init__(self, graph: Graph, jit_compile: bool | None = None) -> None:
        self.graph = graph
        self.executable = Executable(graph, jit_compile)

    def __call__(self, inputs: Sequence[Any]) -> Sequence[Any]:
        """`inputs` are flat tensors: the arguments, then `graph.captured`."""
        if state.handler is None and not state.recorders:
            return self.executable.run(inputs)
        return replay(self.graph, inputs)
