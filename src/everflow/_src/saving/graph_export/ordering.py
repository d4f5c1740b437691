"""The control edges that keep a graph's side effects in program order."""

from __future__ import annotations

from everflow._src.core import dtypes
from everflow._src.core.graph import Graph, Node
from everflow._src.core.tensor import EagerTensor, SymbolicTensor


def _only_reads(node: Node) -> bool:
    if node.subgraphs:
        inner = (each for graph in node.subgraphs for each in graph.nodes if each.stateful)
        return all(map(_only_reads, inner))
    return node.definition.reads_only


def _source(tensor: SymbolicTensor) -> Node:
    return tensor.op.inputs[0].op if tensor.op.type == "Identity" else tensor.op


class EffectOrder:
    """An op on one captured resource waits only for others on that resource. Any other waits for all.

    Reads do not wait for each other.
    """

    def __init__(self, graph: Graph) -> None:
        self._resources = {
            id(inside): id(outside._value)
            for outside, inside in graph.captures
            if isinstance(outside, EagerTensor) and outside.dtype is dtypes.resource
        }
        # By resource, with None for the ops that may touch any.
        self._last_write: dict[int | None, str] = {}
        self._reads: dict[int | None, list[str]] = {}
        self._names: dict[Node, str] = {}
        self.writes: list[str] = []

    @property
    def last_writes(self) -> list[str]:
        """The writes that, between them, follow all the others."""
        return list(self._last_write.values())

    def add(self, node: Node, name: str) -> list[str]:
        """Notes the next node, and gives those that it must follow."""
        if not node.stateful or "_stream" in node.attrs:  # a random op has a stream of its own
            return []
        self._names[node] = name
        # OpenVINO cannot match a variable to its stored value if a control edge doubles a data edge.
        sources = {self._names.get(_source(tensor)) for tensor in node.inputs}
        return [other for other in self._predecessors(node, name) if other not in sources]

    def _predecessors(self, node: Node, name: str) -> list[str]:
        touched = {self._resources.get(id(x)) for x in node.inputs if x.dtype is dtypes.resource}
        key = touched.pop() if len(touched) == 1 and not node.subgraphs else None
        related = [*{**self._last_write, **self._reads}] if key is None else [None, key]
        after = [self._last_write[each] for each in related if each in self._last_write]
        if _only_reads(node):
            self._reads.setdefault(key, []).append(name)
            return after
        after += [read for each in related for read in self._reads.get(each, ())]
        if key is None:
            self._last_write, self._reads = {}, {}
        self._reads.pop(key, None)
        self._last_write[key] = name
        self.writes.append(name)
        return after
