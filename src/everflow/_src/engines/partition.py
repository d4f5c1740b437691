"""Cuts a specialised graph into stages that run in turn: on the host, on XLA, on the host, and so on."""

from __future__ import annotations

import copy
import dataclasses
from collections.abc import Sequence

from everflow._src.core import dtypes
from everflow._src.core.graph import Graph, Node, Placeholder
from everflow._src.core.static import FOLD_LIMIT
from everflow._src.core.tensor import SymbolicTensor, wrap
from everflow._src.engines import devices
from everflow._src.engines.analysis import (
    Readiness,
    can_lower,
    is_known,
    nodes_to_run,
    readiness,
    static_inputs,
)

# Reading a variable may move ahead of these, which keeps a step that prints or asserts in one piece.
_CHANGE_NO_VARIABLE = frozenset({"PrintV2", "Assert"})
# A variable is a table if it has this many elements, and a step updates a small share of its rows.
_TABLE_SIZE = 1 << 20
_TABLE_SHARE = 1 / 16


@dataclasses.dataclass
class Stage:
    nodes: list[Node]
    readiness: Readiness  # PENDING if any of its nodes is


def partition(graph: Graph) -> list[Stage]:
    """The fewest stages that keep dependencies and the order of side effects."""
    nodes = nodes_to_run(graph)
    kinds = {node: readiness(node) for node in nodes}
    if not devices.gpus():
        _keep_tables_on_host(nodes, kinds)
    _keep_static_inputs_on_host(nodes, kinds)
    while True:
        numbers = _schedule(nodes, kinds)
        stranded = _stranded_variant_users(graph, nodes, kinds, numbers)
        if not stranded:
            break
        kinds.update(dict.fromkeys(stranded, Readiness.HOST))
    stages: dict[int, Stage] = {}
    for node in nodes:
        stage = stages.setdefault(numbers[node], Stage([], kinds[node]))
        stage.nodes.append(node)
        if kinds[node] is Readiness.PENDING:
            stage.readiness = Readiness.PENDING
    return [stages[number] for number in sorted(stages)]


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


def _schedule(nodes: list[Node], kinds: dict[Node, Readiness]) -> dict[Node, int]:
    """The earliest stage of each node: even on the host, odd on XLA."""
    numbers: dict[Node, int] = {}
    may_fold: set[Node] = set()  # when their stage is specialised again, as `tf.shape` arithmetic does
    last_effect = last_write = 0
    for node in nodes:
        if any(kinds.get(source, Readiness.HOST) is Readiness.HOST for source in _variant_sources(node)):
            kinds[node] = Readiness.HOST
        earliest = max((numbers.get(tensor.op, 0) for tensor in node.inputs), default=0)
        if node.stateful:
            earliest = max(earliest, last_write if node.definition.reads_only else last_effect)
        if kinds[node] is Readiness.PENDING:
            for tensor in _unknown_static_inputs(node):
                if kinds.get(tensor.op) is Readiness.READY and tensor.op not in may_fold:
                    earliest = max(earliest, numbers[tensor.op] + 1)
        is_misplaced = (earliest % 2 == 0) != (kinds[node] is Readiness.HOST)
        numbers[node] = earliest + is_misplaced
        sources = [tensor.op for tensor in node.inputs if numbers.get(tensor.op) == numbers[node]]
        if kinds[node] is Readiness.PENDING or not may_fold.isdisjoint(sources):
            may_fold.add(node)
        if node.stateful:
            last_effect = max(last_effect, numbers[node])
            if not node.definition.reads_only and node.type not in _CHANGE_NO_VARIABLE:
                last_write = last_effect
    _delay_variant_makers(nodes, kinds, numbers)
    return numbers


def _delay_variant_makers(nodes: list[Node], kinds: dict[Node, Readiness], numbers: dict[Node, int]) -> None:
    """A list cannot enter a cluster, so it is made in the stage that first needs it."""
    first_use: dict[Node, int] = {}
    for node in reversed(nodes):
        makes_only_variants = all(tensor.dtype is dtypes.variant for tensor in node.outputs)
        if (
            makes_only_variants
            and node in first_use
            and not node.stateful
            and kinds[node] is not Readiness.HOST
        ):
            numbers[node] = first_use[node]
            if numbers[node] % 2 == 0:
                kinds[node] = Readiness.HOST
        for tensor in node.inputs:
            first_use[tensor.op] = min(numbers[node], first_use.get(tensor.op, numbers[node]))


def _stranded_variant_users(
    graph: Graph, nodes: list[Node], kinds: dict[Node, Readiness], numbers: dict[Node, int]
) -> set[Node]:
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
    return {node for node in stranded | unable if kinds.get(node, Readiness.HOST) is not Readiness.HOST}


def extract(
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
