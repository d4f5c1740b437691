"""What keeps a specialised graph from being compiled whole."""

from __future__ import annotations

from collections.abc import Iterator

from everflow._src.core import dtypes
from everflow._src.core.graph import Graph, Node
from everflow._src.engines.analysis import (
    Readiness,
    can_lower,
    is_known,
    nodes_to_run,
    readiness,
    static_inputs,
)


def obstacles_in(graph: Graph) -> Iterator[str]:
    """A sentence for each node that is a cause, and not only a sufferer, of a cut."""
    for node in nodes_to_run(graph):
        if node.type == "Const" or readiness(node) is Readiness.READY:
            continue
        inner = [obstacle for subgraph in node.subgraphs for obstacle in obstacles_in(subgraph)]
        if inner:
            yield from inner
        elif reason := _reason(node):
            yield f"{node.type} {reason}{node.where()}"


def _reason(node: Node) -> str | None:
    if any(tensor.dtype is dtypes.string for tensor in (*node.inputs, *node.outputs)):
        return "works on strings"
    if not all(tensor.shape.is_fully_defined() for tensor in node.inputs):
        return None if can_lower(node) else "runs only on the host"
    if not all(is_known(node.inputs[i]) for i in static_inputs(node)):
        return "takes a shape or an axis that depends on the data"
    if not all(tensor.shape.is_fully_defined() for tensor in node.outputs):
        return "gives a shape that depends on the data"
    return "runs only on the host"
