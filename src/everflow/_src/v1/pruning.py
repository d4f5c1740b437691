"""Applying just the part of a graph that some fetches need, with state that belongs to its user."""

from __future__ import annotations

import contextlib
import copy
import functools
from collections.abc import Iterable, Iterator, Mapping, Sequence
from typing import Any

from everflow._src.core import dtypes, errors
from everflow._src.core.call_sites import _renewed
from everflow._src.core.graph import Graph, Node, Placeholder
from everflow._src.core.replay import ApplyNode, apply_node, replay, trace
from everflow._src.core.state import overridden, state
from everflow._src.core.tensor import SymbolicTensor, wrap
from everflow._src.v1.graph_variables import VarHandleOp


class GraphState:
    """The variables, tables, iterators and random streams behind the nodes of one graph."""

    def __init__(self, graph: Graph) -> None:
        self.graph = graph
        self.variables: dict[str, Any] = {}
        self.originals: dict[Node, Node] = {}  # nodes as they were before changes that must not count
        self._attrs: dict[Node, dict[str, Any]] = {}
        self._slots: dict[Any, Any] = {}

    def apply(self, fetches: Sequence[Any], feeds: Mapping[int, Any]) -> list[Any]:
        """Applies in the current context what the tensors and operations in `fetches` need.

        `feeds` has values by the `id` of tensors. An operation's result is None.
        """
        values = {id(inside): outside for outside, inside in self.graph.captures}
        values |= {**_static_measures(self.graph), **feeds}
        nodes = self.needed(fetches, values)
        feeds_constants = any(
            id(tensor) in feeds and tensor._known is not None for node in nodes for tensor in node.inputs
        )
        fed_variables = _fed_variables(nodes, feeds)
        apply = functools.partial(_reading_fed, fed_variables) if fed_variables else apply_node
        with overridden(origin=state.origin, device=state.device):
            for node in nodes:
                state.origin = node.origin
                inputs = [values[id(tensor)] for tensor in self._seen(node).inputs]
                for tensor, value in zip(
                    node.outputs, self._apply(node, inputs, feeds_constants, apply), strict=True
                ):
                    values.setdefault(id(tensor), value)
        return [None if isinstance(fetch, Node) else values[id(fetch)] for fetch in fetches]

    def abandon(self) -> None:
        for slot in self._slots.values():
            if hasattr(slot, "abandon"):
                slot.abandon()

    def _seen(self, node: Node) -> Node:
        return self.originals.get(node, node)

    def needed(self, fetches: Iterable[Any], given: Mapping[int, Any]) -> list[Node]:
        """The nodes to run, in the order of their making as far as their edges allow."""

        def sources(items: Iterable[Any]) -> Iterator[Node]:
            for item in items:
                if isinstance(item, SymbolicTensor):
                    if id(item) not in given:
                        yield item.op
                elif not (item.outputs and all(id(tensor) in given for tensor in item.outputs)):
                    yield item

        before: dict[Node, list[Node]] = {}
        pending = list(sources(fetches))
        while pending:
            node = pending.pop()
            if node not in before:
                seen = self._seen(node)
                before[node] = list(sources([*seen.inputs, *seen.waits_for]))
                pending += before[node]
        return _in_order([node for node in self.graph.nodes if node in before], before)

    def _apply(self, node: Node, inputs: list[Any], feeds_constants: bool, apply: ApplyNode) -> Sequence[Any]:
        seen = self._seen(node)
        if node.definition is Placeholder:
            (tensor,) = node.outputs
            raise errors.fail(
                errors.InvalidArgumentError,
                f"You must feed a value for placeholder tensor '{node.name}' with dtype {tensor.dtype.name} "
                f"and shape {tensor.shape}{node.where()}.",
            )
        if node.definition is VarHandleOp:
            return [self._variable(**seen.attrs).handle]
        if node.stateful or node.subgraphs:
            if node not in self._attrs:
                self._attrs[node] = self._own_attrs(seen)
            seen = copy.copy(seen)
            seen.attrs = self._attrs[node]
            if feeds_constants:
                seen.attrs = {name: _without_known_inputs(value) for name, value in seen.attrs.items()}
        try:
            return apply(seen, inputs)
        except ValueError as error:  # a fed value or a change has made shapes clash
            raise errors.fail(
                errors.InvalidArgumentError, f"{error} At {node.name!r}{node.where()}."
            ) from None

    def _own_attrs(self, node: Node) -> dict[str, Any]:
        attrs = {name: _renewed(value) for name, value in node.attrs.items()}
        if (slot := attrs.get("_slot")) is not None:
            attrs["_slot"] = self._slots.setdefault(slot, type(slot)())
        elif "HashTable" in node.type and node.outputs and node.outputs[0].dtype is dtypes.resource:
            from everflow._src.ops.lookup_ops import TableSlot

            attrs["_slot"] = TableSlot()
        return attrs

    def _variable(self, shared_name: str, dtype: Any, shape: Any) -> Any:
        from everflow._src.saving.graph_import.variables import unset_variable

        if shared_name not in self.variables:
            with overridden(graph=None, handler=None):
                self.variables[shared_name] = unset_variable(shared_name, dtype, shape, trainable=False)
        return self.variables[shared_name]


def _static_measures(graph: Graph) -> dict[int, Any]:
    """The shapes, sizes and ranks that are known without running or feeding the tensors they are of."""
    return {
        id(tensor): wrap(tensor._known, tensor.dtype)
        for node in graph.nodes
        if node.type in ("Shape", "Size", "Rank") and not node.waits_for
        for tensor in node.outputs
        if tensor._known is not None and tensor._known_mask is None
    }


def _fed_variables(nodes: Iterable[Node], feeds: Mapping[int, Any]) -> dict[int, Any]:
    """The value of each variable that is fed, by the `id` of its handle."""
    found = {}
    for handle in (node.outputs[0] for node in nodes if node.definition is VarHandleOp):
        reference = handle._handle.variable
        snapshot = getattr(reference and reference(), "_snapshot", None)
        if id(snapshot) in feeds:
            found[id(handle)] = feeds[id(snapshot)]
    return found


def _reading_fed(fed_variables: Mapping[int, Any], node: Node, inputs: list[Any]) -> Sequence[Any]:
    """Applies a node that reads the fed values. One that changes a variable gets the variable itself."""
    from everflow._src.v1.freezing import apply_on_values

    if node.type != "Identity":  # through which the reads that follow an update go
        with contextlib.suppress(ValueError):
            pairs = zip(node.inputs, inputs, strict=True)
            return apply_on_values(node, [fed_variables.get(id(old), new) for old, new in pairs])
    return apply_on_values(node, inputs)


def _without_known_inputs(value: Any) -> Any:
    """A subgraph that does not count on the constants that it captured, since they may be fed."""
    if type(value) is tuple:
        return tuple(map(_without_known_inputs, value))
    if not isinstance(value, Graph):
        return value

    def apply(node: Node, inputs: list[Any]) -> Sequence[Any]:
        node = copy.copy(node)
        node.attrs = {name: _without_known_inputs(item) for name, item in node.attrs.items()}
        return apply_node(node, inputs)

    return trace(lambda *inputs: replay(value, inputs, apply), value.inputs, value.name)


def _in_order(nodes: list[Node], before: Mapping[Node, list[Node]]) -> list[Node]:
    done: dict[Node, None] = {}
    for first in nodes:
        path = {} if first in done else {first: iter(before[first])}
        while path:
            node = next(reversed(path))
            earlier = next((other for other in path[node] if other not in done), None)
            if earlier is None:
                path.popitem()
                done[node] = None
            elif earlier in path:
                message = f"The graph has a cycle through the operation {earlier.name!r}."
                raise errors.fail(errors.InvalidArgumentError, message)
            else:
                path[earlier] = iter(before[earlier])
    return list(done)
