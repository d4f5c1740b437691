"""Cuts a specialised graph into stages that run in turn: on the host, on XLA, on the host, and so on."""

from __future__ import annotations

import dataclasses
import math
from collections.abc import Iterable

from everflow._src.core import dtypes
from everflow._src.core.graph import Graph, Node, Placeholder
from everflow._src.core.static import FOLD_LIMIT
from everflow._src.core.tensor import SymbolicTensor
from everflow._src.engines import devices
from everflow._src.engines.analysis import (
    Readiness,
    can_lower,
    is_known,
    node_work,
    nodes_to_run,
    readiness,
    static_inputs,
)
from everflow._src.engines.switch import SMALLEST_CLUSTER

# Reading a variable may move ahead of these, which keeps a step that prints or asserts in one piece.
_CHANGE_NO_VARIABLE = frozenset({"PrintV2", "Assert", "_AllReduce", "_AllGather"})
# A variable is a table if it has this many elements, and a step updates a small share of its rows.
_TABLE_SIZE = 1 << 20
_TABLE_SHARE = 1 / 16


# Stages are numbered in rounds of these. What waits for a shape has a stage to itself, so that a
# change of that shape leaves the other clusters as they are.
_ROUND = (Readiness.HOST, Readiness.READY, Readiness.PENDING)


@dataclasses.dataclass
class Stage:
    nodes: list[Node]
    readiness: Readiness

    @property
    def work(self) -> float:
        return sum(map(node_work, self.nodes))

    @property
    def is_tiny_cluster(self) -> bool:
        return self.readiness is Readiness.READY and self.work < SMALLEST_CLUSTER


def partition(graph: Graph) -> list[Stage]:
    """The fewest stages that keep dependencies and the order of side effects."""
    nodes = nodes_to_run(graph)
    kinds = {node: readiness(node) for node in nodes}
    if not devices.gpus():
        _keep_tables_on_host(nodes, kinds)
    _keep_static_inputs_on_host(nodes, kinds)
    _keep_pending_variants_together(nodes, kinds)
    while True:
        numbers = _earliest_stages(nodes, kinds)
        _delay_until_needed(nodes, numbers)
        stranded = _stranded_variant_users(graph, nodes, numbers)
        if not stranded:
            break
        kinds.update(dict.fromkeys(stranded, Readiness.HOST))
    stages = {number: Stage([], _kind_of(number)) for number in sorted(set(numbers.values()))}
    for node in nodes:
        stages[numbers[node]].nodes.append(node)
    return _merged(stages.values())


def _kind_of(number: int) -> Readiness:
    return _ROUND[number % len(_ROUND)]


def _merged(stages: Iterable[Stage]) -> list[Stage]:
    """A pending stage takes in the small change that follows it, such as arithmetic on its shapes."""
    merged: list[Stage] = []
    for stage in stages:
        follows_pending = merged and merged[-1].readiness is Readiness.PENDING
        if follows_pending and (stage.readiness is Readiness.PENDING or stage.is_tiny_cluster):
            merged[-1].nodes += stage.nodes
        else:
            merged.append(stage)
    return merged


def _keep_tables_on_host(nodes: list[Node], kinds: dict[Node, Readiness]) -> None:
    """NumPy updates a few rows of a large variable in place, where XLA would copy all of it."""
    tables = {id(node.inputs[0]) for node in nodes if _updates_table(node)}
    for node in nodes:
        if node.type.startswith(("ResourceScatter", "ResourceGather")) and id(node.inputs[0]) in tables:
            kinds[node] = Readiness.HOST


def _updates_table(node: Node) -> bool:
    if not node.type.startswith("ResourceScatter") or not can_lower(node):
        return False
    resource, indices, _ = node.inputs
    shape = resource._handle.shape
    rows = indices.shape.num_elements() or 0
    return shape.num_elements() >= _TABLE_SIZE and rows < shape[0] * _TABLE_SHARE


def _unknown_static_inputs(node: Node) -> list[SymbolicTensor]:
    return [node.inputs[i] for i in static_inputs(node) if not is_known(node.inputs[i])]


def _keep_static_inputs_on_host(nodes: list[Node], kinds: dict[Node, Readiness]) -> None:
    """Shapes and axes that take little to work out come first, so that the rest need not be cut for them."""
    cheap: set[Node] = set()
    for node in nodes:
        if kinds[node] is Readiness.PENDING:
            # An argument that is still unknown here was too large to specialise on.
            if any(tensor.op.definition is Placeholder for tensor in _unknown_static_inputs(node)):
                kinds[node] = Readiness.HOST
        elif kinds[node] is Readiness.READY and _is_cheap(node):
            sources = [tensor.op for tensor in node.inputs]
            if all(op in cheap or kinds.get(op, Readiness.HOST) is Readiness.HOST for op in sources):
                cheap.add(node)
    wanted: set[Node] = set()
    for node in reversed(nodes):
        if kinds[node] is Readiness.PENDING:
            wanted.update(tensor.op for tensor in _unknown_static_inputs(node))
        elif node in wanted and node in cheap:
            kinds[node] = Readiness.HOST
            wanted.update(tensor.op for tensor in node.inputs)


def _is_cheap(node: Node) -> bool:
    if node.subgraphs or (node.stateful and not node.definition.reads_only):
        return False
    return all((tensor.shape.num_elements() or 0) <= FOLD_LIMIT for tensor in (*node.inputs, *node.outputs))


def _variant_sources(node: Node) -> list[Node]:
    return [tensor.op for tensor in node.inputs if tensor.dtype is dtypes.variant]


def _keep_pending_variants_together(nodes: list[Node], kinds: dict[Node, Readiness]) -> None:
    """A list cannot enter a cluster, so all the ops on it wait for their shapes if one does."""
    for node in (*reversed(nodes), *nodes):
        linked = [node, *_variant_sources(node)]
        if any(kinds.get(other) is Readiness.PENDING for other in linked):
            kinds.update(
                (other, Readiness.PENDING) for other in linked if kinds.get(other) is Readiness.READY
            )


def _may_write(node: Node) -> bool:
    return node.stateful and not node.definition.reads_only and node.type not in _CHANGE_NO_VARIABLE


def _earliest_stages(nodes: list[Node], kinds: dict[Node, Readiness]) -> dict[Node, int]:
    numbers: dict[Node, int] = {}
    last_effect = last_write = 0
    for node in nodes:
        if any(kinds.get(source, Readiness.HOST) is Readiness.HOST for source in _variant_sources(node)):
            kinds[node] = Readiness.HOST
        earliest = max((numbers.get(tensor.op, 0) for tensor in node.inputs), default=0)
        if node.stateful:
            earliest = max(earliest, last_write if node.definition.reads_only else last_effect)
        numbers[node] = earliest + (_ROUND.index(kinds[node]) - earliest) % len(_ROUND)
        if node.stateful:
            last_effect = max(last_effect, numbers[node])
        if _may_write(node):
            last_write = last_effect
    return numbers


def _delay_until_needed(nodes: list[Node], numbers: dict[Node, int]) -> None:
    """Lists are made, and variables read, in the stage that first needs them, which saves a copy."""
    first_use: dict[Node, int] = {}
    next_write = math.inf
    for node in reversed(nodes):
        if node in first_use and _kind_of(numbers[node]) is not Readiness.HOST:
            wanted = first_use[node]
            makes_list = not node.stateful and all(tensor.dtype is dtypes.variant for tensor in node.outputs)
            may_move = _kind_of(numbers[node]) is Readiness.READY or _kind_of(wanted) is not Readiness.READY
            if may_move and (makes_list or (node.type == "ReadVariableOp" and wanted <= next_write)):
                numbers[node] = wanted
        if _may_write(node):
            next_write = numbers[node]
        for tensor in node.inputs:
            first_use[tensor.op] = min(numbers[node], first_use.get(tensor.op, numbers[node]))


def _stranded_variant_users(graph: Graph, nodes: list[Node], numbers: dict[Node, int]) -> set[Node]:
    """The nodes on XLA that would take a variant from outside their stage, or give one that cannot leave."""
    stranded = set()
    leaving = [tensor for tensor in graph.outputs if tensor.dtype is dtypes.variant]
    for node in nodes:
        for tensor in node.inputs:
            if tensor.dtype is dtypes.variant and numbers.get(tensor.op) != numbers[node]:
                leaving.append(tensor)
                stranded.add(node)
    unable = {tensor.op for tensor in leaving if not hasattr(tensor._handle, "from_arrays")}
    for node in reversed(nodes):
        if node in unable:
            unable.update(_variant_sources(node))
    return {node for node in stranded | unable if _kind_of(numbers.get(node, 0)) is not Readiness.HOST}
