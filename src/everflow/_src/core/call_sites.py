"""State that belongs to one use of a graph: each call site of a function has its own random streams."""

from __future__ import annotations

import copy
from collections.abc import Sequence
from typing import Any

from everflow._src.core.graph import Graph, Node
from everflow._src.core.replay import apply_node, replay, trace
from everflow._src.core.state import state


def inline(graph: Graph, inputs: Sequence[Any]) -> list[Any]:
    """Replays a graph into the one being traced, as a new call site."""
    caller: Any = state.graph
    if caller is not None and caller.is_dataflow:
        results: list[Any] = caller.as_one_step(graph.name, lambda: replay(graph, inputs, _apply_at_new_site))
        return results
    return replay(graph, inputs, _apply_at_new_site)


def for_call_site(graph: Graph) -> Graph:
    """The graph itself, or a copy with its seeded streams at their start, whose inputs are all arguments."""
    if not _has_site_state(graph):
        return graph
    return trace(lambda *inputs: inline(graph, inputs), graph.inputs, graph.name)


def _has_site_state(graph: Graph) -> bool:
    return graph.stateful and any(
        any(map(_has_site_state, node.subgraphs)) or any(map(_is_site_state, node.attrs.values()))
        for node in graph.nodes
    )


def _is_site_state(value: Any) -> bool:
    return getattr(value, "belongs_to_call_site", False)


def _renewed(value: Any) -> Any:
    if type(value) is tuple:
        return tuple(map(_renewed, value))
    if isinstance(value, Graph):
        return for_call_site(value)
    return value.for_call_site() if _is_site_state(value) else value


def _apply_at_new_site(node: Node, inputs: list[Any]) -> Sequence[Any]:
    if node.stateful:
        node = copy.copy(node)
        node.attrs = {name: _renewed(value) for name, value in node.attrs.items()}
    return apply_node(node, inputs)
