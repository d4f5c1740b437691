"""Questions about a graph: what must run, what it costs, and what XLA can take."""

from __future__ import annotations

import enum
import math
from collections.abc import Iterator

from everflow._src.core import dtypes
from everflow._src.core.graph import Const, Graph, Node, Placeholder
from everflow._src.core.handles import Handle
from everflow._src.core.replay import nested_nodes
from everflow._src.core.static import static_value
from everflow._src.core.tensor import SymbolicTensor

NODE_WORK = 4_000
"""What calling one NumPy kernel costs, in the unit of `work`: elements touched, or flops."""

_GUESSED_DIMENSION = 32


class Readiness(enum.Enum):
    READY = "XLA can take the node as it is"
    PENDING = "it may, once the shapes and the static values that reach the node are known"
    HOST = "it cannot"


def is_known(tensor: SymbolicTensor) -> bool:
    return static_value(tensor) is not None


def nodes_to_run(graph: Graph) -> list[Node]:
    """The stateful nodes, and those that they or the outputs need for a value that is not known."""
    needed = {tensor.op for tensor in graph.outputs if not is_known(tensor)}
    nodes = []
    for node in reversed(graph.nodes):
        if node.definition is not Placeholder and (node in needed or node.stateful):
            needed.update(tensor.op for tensor in node.inputs if not is_known(tensor))
            nodes.append(node)
    return nodes[::-1]


def all_nodes(graph: Graph) -> Iterator[Node]:
    """The nodes to run, with those of their subgraphs."""
    return nested_nodes(graph, nodes_to_run)


def work(graph: Graph) -> float:
    """An estimate of what one run on NumPy costs."""
    return sum(map(node_work, nodes_to_run(graph)))


def node_work(node: Node) -> float:
    if node.definition is Const:
        return 0
    tensors = (*node.inputs, *node.outputs)
    subgraphs = node.subgraphs
    flops = node.definition.flops
    if flops is not None and (subgraphs or all(tensor.shape.is_fully_defined() for tensor in tensors)):
        return NODE_WORK + flops(node)
    if subgraphs:
        return NODE_WORK + sum(map(work, subgraphs))
    return NODE_WORK + max(map(_guessed_size, tensors), default=0)


def _guessed_size(tensor: SymbolicTensor) -> int:
    dims = tensor.shape._dims
    return math.prod(
        _GUESSED_DIMENSION if dim is None else dim for dim in ((None,) if dims is None else dims)
    )


def static_inputs(node: Node) -> list[int]:
    """The positions of the inputs that must be constants for the node to compile."""
    op = node.definition
    return op.positions(op.static, len(node.inputs), node.attrs) if op.static else []


def can_lower(node: Node) -> bool:
    """Whether the op has code for XLA, and XLA has its dtypes."""
    op = node.definition
    has_rule = op.xla is not None or op.kernel is not None
    return has_rule and all(map(_has_device_form, (*node.inputs, *node.outputs)))


def _has_device_form(tensor: SymbolicTensor) -> bool:
    if tensor.dtype is dtypes.resource:
        handle = tensor._handle
        return isinstance(handle, Handle) and _is_numeric(handle.dtype) and handle.shape.is_fully_defined()
    return tensor.dtype is dtypes.variant or _is_numeric(tensor.dtype)


def _is_numeric(dtype: dtypes.DType) -> bool:
    return dtype.is_floating or dtype.is_integer or dtype.is_complex or dtype.is_bool


def readiness(node: Node) -> Readiness:
    if not can_lower(node):
        return Readiness.HOST
    if not all(tensor.shape.is_fully_defined() for tensor in node.inputs):
        return Readiness.PENDING
    if not all(is_known(node.inputs[i]) for i in static_inputs(node)):
        return Readiness.PENDING
    if not all(tensor.shape.is_fully_defined() for tensor in node.outputs):
        return Readiness.HOST
    compiles = node.definition.compiles
    return Readiness.READY if compiles is None or compiles(node) else Readiness.HOST


def is_collective(node: Node) -> bool:
    """Whether it meets other workers. A cluster keeps what such nodes receive, so none may be in a loop."""
    return node.type == "_AllReduce"


def is_compilable(graph: Graph) -> bool:
    """Whether XLA can take the whole of a specialised subgraph."""
    return all(map(_has_device_form, graph.outputs)) and all(
        node.definition is Const or (readiness(node) is Readiness.READY and not is_collective(node))
        for node in nodes_to_run(graph)
    )
