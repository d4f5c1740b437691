"""Runs a partitioned graph, stage by stage."""

from __future__ import annotations

import copy
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

from everflow._src.core.graph import Graph, Node
from everflow._src.core.tensor import EagerTensor, SymbolicTensor, wrap
from everflow._src.engines.analysis import Readiness, is_known
from everflow._src.engines.partition import Stage
from everflow._src.engines.registry import Run


class _Step(NamedTuple):
    run: Run
    inputs: list[int]
    outputs: list[int]
    finished: list[int]  # slots that no later stage reads


class StagedProgram:
    """Hands tensors from stage to stage through numbered slots. `prepare` makes each stage runnable."""

    def __init__(self, graph: Graph, stages: list[Stage], prepare: Callable[[Graph, Readiness], Run]) -> None:
        self._slots = {id(tensor): slot for slot, tensor in enumerate(graph.inputs)}
        last_use = {id(t): i for i, stage in enumerate(stages) for node in stage.nodes for t in node.inputs}
        last_use.update((id(tensor), len(stages)) for tensor in graph.outputs)
        self._steps = []
        for i, stage in enumerate(stages):
            leaving = [t for node in stage.nodes for t in node.outputs if last_use.get(id(t), i) > i]
            part, sources = _extract(graph.name, stage.nodes, leaving)
            finished = [tensor for tensor in sources if last_use[id(tensor)] == i]
            slots = [list(map(self._slot, tensors)) for tensors in (sources, leaving, finished)]
            self._steps.append(_Step(prepare(part, stage.readiness), *slots))
        self._outputs = list(map(self._slot, graph.outputs))

        start: list[Any] = [None] * len(self._slots)
        for tensor in filter(is_known, graph.outputs):
            start[self._slot(tensor)] = wrap(tensor._known, tensor.dtype)
        self._start = start[len(graph.inputs) :]

    def _slot(self, tensor: SymbolicTensor) -> int:
        return self._slots.setdefault(id(tensor), len(self._slots))

    def run(self, inputs: Sequence[EagerTensor]) -> list[EagerTensor]:
        slots = [*inputs, *self._start]
        for run, sources, targets, finished in self._steps:
            for slot, tensor in zip(targets, run([slots[i] for i in sources]), strict=True):
                slots[slot] = tensor
            for slot in finished:
                slots[slot] = None
        return [slots[slot] for slot in self._outputs]


def _extract(
    name: str, nodes: Sequence[Node], outputs: Sequence[SymbolicTensor]
) -> tuple[Graph, list[SymbolicTensor]]:
    """A graph of copies of `nodes`, and the tensors outside them that its arguments stand for."""
    graph = Graph(name)
    copies: dict[int, SymbolicTensor] = {}
    sources = []

    def inside(tensor: SymbolicTensor) -> SymbolicTensor:
        if id(tensor) not in copies:
            if is_known(tensor):
                copies[id(tensor)] = graph.constant(wrap(tensor._known, tensor.dtype))
            else:
                copies[id(tensor)] = graph.add_argument(tensor.dtype, tensor.shape, tensor._handle)
                sources.append(tensor)
        return copies[id(tensor)]

    for node in nodes:
        twin = copy.copy(node)
        twin.graph = graph
        twin.inputs = tuple(map(inside, node.inputs))
        twin.outputs = tuple(_output_of(twin, tensor) for tensor in node.outputs)
        copies.update(zip(map(id, node.outputs), twin.outputs, strict=True))
        graph.nodes.append(twin)
    graph.stateful = any(node.stateful for node in nodes)
    graph.outputs = list(map(inside, outputs))
    return graph, sources


def _output_of(node: Node, like: SymbolicTensor) -> SymbolicTensor:
    tensor = SymbolicTensor(node, like.value_index, like.dtype, like.shape, like._handle)
    tensor._known, tensor._known_mask = like._known, like._known_mask
    return tensor
