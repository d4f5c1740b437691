"""Runs a graph that XLA takes whole."""

from __future__ import annotations

import functools
import threading
import time
from collections.abc import Sequence
from typing import Any

from everflow._src.core.graph import Graph
from everflow._src.core.handles import Cell
from everflow._src.core.state import state
from everflow._src.core.tensor import EagerTensor
from everflow._src.engines import collectives, devices, runtime
from everflow._src.engines.activity import Account
from everflow._src.engines.analysis import is_collective, nodes_to_run
from everflow._src.engines.compiler import compile_cluster
from everflow._src.engines.handover import Step, lock_of, make_step
from everflow._src.engines.lowering import Interface
from everflow._src.engines.numpy_engine import NumpyProgram
from everflow._src.storage import disk_cache


class Cluster:
    """Compiles for each device and each pattern of aliased variables that it meets."""

    def __init__(self, graph: Graph, account: Account) -> None:
        self._graph = graph
        self._account = account
        self.function = account.function
        self._interface = Interface(graph)
        self._resource_positions = self._interface.resource_positions
        self._steps: dict[Any, Step | None] = {}
        self._compiling = threading.RLock()
        self._has_choice = devices.has_cuda_plugin()
        requests = {node.device for node in nodes_to_run(graph)}
        self._request = requests.pop() if len(requests) == 1 else ""

    @functools.cached_property
    def _on_host(self) -> NumpyProgram:
        return NumpyProgram(self._graph)

    def run(self, inputs: Sequence[EagerTensor]) -> Sequence[EagerTensor]:
        if not runtime.usable:
            return self._on_host.run(inputs)
        cells = [inputs[i]._value for i in self._resource_positions]
        key: Any = state.device if self._has_choice else ""
        if len(set(cells)) != len(cells):
            key = (key, _aliases(cells))
        try:
            step = self._steps[key]
        except KeyError:
            return self._compile_and_run(key, cells, inputs)
        outputs = None if step is None else step(inputs, cells)
        return self._on_host.run(inputs) if outputs is None else outputs

    def _compile_and_run(self, key: Any, cells: list[Cell], inputs: Sequence[EagerTensor]) -> Any:
        device = devices.choose(self._request or state.device)
        disk_cache.max_bytes()  # a bad setting is the user's to hear of, and no fault of the compiler
        with self._compiling:
            if key not in self._steps:
                start = time.perf_counter_ns()
                try:
                    compiled = compile_cluster(self._graph, self._interface, _aliases(cells), device)
                except Exception as fault:
                    return self._run_uncompiled(key, inputs, fault)
                step = make_step(self._graph, self._interface, compiled, device)
                if any(map(is_collective, self._graph.nodes)):
                    step = _collective(step, self._graph, lock_of(self._interface, compiled.layout))
                self._steps[key] = step
                self._account.report((time.perf_counter_ns() - start) // 1000, compiled.from_cache)
        return self.run(inputs)

    def _run_uncompiled(self, key: Any, inputs: Sequence[EagerTensor], fault: Exception) -> Any:
        # If the fault is the input's, this raises it in TensorFlow's words.
        outputs = self._on_host.run(inputs)
        # A kernel may rightly refuse its input in a branch that was not taken.
        has_branches = any(node.subgraphs for node in self._graph.nodes)
        self._account.give_up(fault, excusable=has_branches and isinstance(fault, ValueError | IndexError))
        self._steps[key] = None
        return outputs


def _collective(step: Step, graph: Graph, lock: Any) -> Step:
    """For code that meets other workers, which a second run on NumPy must not do again."""

    def run(inputs: Sequence[EagerTensor], cells: Sequence[Cell]) -> list[EagerTensor]:
        with lock, collectives.group().compiled_step():
            outputs = step(inputs, cells)
            return NumpyProgram(graph).run(inputs) if outputs is None else outputs

    return run


def _aliases(cells: Sequence[Cell]) -> tuple[int, ...]:
    first: dict[Cell, int] = {}
    return tuple(first.setdefault(cell, slot) for slot, cell in enumerate(cells))
