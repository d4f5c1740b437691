"""Preparing a `GraphDef` for inference."""

from __future__ import annotations

from collections.abc import Iterable
from typing import Any

from everflow._src.core.exports import export
from everflow._src.protos import messages


def _node_of(source: str) -> str:
    return source.lstrip("^").partition(":")[0]


@export("compat.v1.graph_util.remove_training_nodes")
def remove_training_nodes(input_graph: Any, protected_nodes: Iterable[str] | None = None) -> Any:
    """The graph without its `CheckNumerics` nodes, and the `Identity` nodes that no control edge touches."""
    nodes, kept = input_graph.node, set(protected_nodes or ())
    checks = {node.name for node in nodes if node.op == "CheckNumerics"} - kept
    inputs = {
        node.name: [source for source in node.input if source[:1] != "^" or source[1:] not in checks]
        for node in nodes
    }
    for node in nodes:
        if waits := [source[1:] for source in inputs[node.name] if source.startswith("^")]:
            kept.update([node.name, *waits])
        if "_class" in node.attr:
            kept.update(name.decode().removeprefix("loc:@") for name in node.attr["_class"].list.s)
    dropped = checks | ({node.name for node in nodes if node.op == "Identity"} - kept)

    def origin(source: str) -> str:
        for _ in dropped:
            if _node_of(source) not in dropped:
                break
            source = inputs[_node_of(source)][0]
        return source

    result = messages.GraphDef(
        node=[node for node in nodes if node.name not in dropped],
        library=input_graph.library,
        versions=input_graph.versions,
    )
    for node in result.node:
        node.input[:] = map(origin, inputs[node.name])
    return result
