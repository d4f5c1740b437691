"""A graph that is ready to run."""

from __future__ import annotations

import functools
from collections.abc import Sequence
from typing import Any

from everflow._src.core.graph import Graph
from everflow._src.core.state import overridden, state
from everflow._src.core.tensor import EagerTensor
from everflow._src.engines.activity import Account
from everflow._src.engines.numpy_engine import NumpyProgram
from everflow._src.engines.registry import Program, choose_engine, get_engine, register_engine
from everflow._src.engines.xla_engine import XlaProgram

register_engine("numpy", NumpyProgram)
register_engine("xla", functools.partial(XlaProgram, at_once=True))
register_engine("auto", functools.partial(XlaProgram, at_once=False))


class Executable:
    """Runs a finished graph on one value for each of `graph.inputs`."""

    def __init__(self, graph: Graph, jit_compile: bool | None = None) -> None:
        self.graph = graph
        self.jit_compile = jit_compile

    @functools.cached_property
    def _program(self) -> Program:
        # Threads that get here at once must end up with the same program.
        return vars(self).setdefault("_program", choose_engine(self.jit_compile)(self.graph))

    def run(self, inputs: Sequence[EagerTensor]) -> Sequence[EagerTensor]:
        if state.handler is None and not state.recorders:
            return self._program.run(inputs)
        with overridden(handler=None, graph=None, recorders=()):
            return self._program.run(inputs)

    def run_values(self, values: Sequence[Any]) -> Sequence[Any]:
        """As `run`, on the NumPy values and `Opaque` objects that tensors hold."""
        return self._program.run_values(values)


def executable_of(graph: Graph) -> Executable:
    """The one executable that all callers of a finished graph share."""
    attributes = vars(graph)
    return attributes.get("_executable") or attributes.setdefault("_executable", Executable(graph))


def hot_program(graph: Graph) -> Program:
    """A program for a graph that is known to be worth compiling, whatever its estimated work."""
    if choose_engine(None) is not get_engine("auto"):
        return executable_of(graph)
    return XlaProgram(graph, at_once=True, account=Account(graph.name, strict=False))
