"""Making graphs from Python functions, and applying a graph's ops again."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import Any

from everflow._src.core.conversion import convert_to_tensor, from_array
from everflow._src.core.graph import Const, Graph, Node, Placeholder
from everflow._src.core.state import merged_device, overridden, state
from everflow._src.core.tensor import SymbolicTensor, Tensor, handle_of

ApplyNode = Callable[[Node, list[Any]], Sequence[Any]]


def trace(
    function: Callable[..., Iterable[Any]], likes: Iterable[Any], name: str, outer: Graph | None = None
) -> Graph:
    """The graph of a function from flat tensors to flat tensors.

    Each of `likes`, a tensor or a `TensorSpec`, gives the dtype and shape of one argument. The graph
    may capture tensors of `outer`, which is the graph now being traced unless given.
    """
    graph = Graph(name, outer or state.graph)
    with graph.as_default():
        for like in likes:
            graph.add_argument(like.dtype, like.shape, handle_of(like) if isinstance(like, Tensor) else None)
        graph.outputs = [graph.capture(convert_to_tensor(result)) for result in function(*graph.arguments)]
    return graph


def apply_node(node: Node, inputs: list[Any]) -> Sequence[Tensor]:
    """Applies a node's op to other inputs, in the current context."""
    op = node.definition
    if op is Const:
        return (from_array(node.attrs["value"], node.attrs["dtype"], node.name),)
    result = op(*inputs, name=node.name, **node.attrs)
    outputs = (result,) if op.single_output else result or ()
    for old, new in zip(node.outputs, outputs, strict=True):
        # Keeps what the user added with `set_shape`.
        if (
            isinstance(new, SymbolicTensor)
            and new._shape != old._shape
            and new._shape.is_compatible_with(old._shape)
        ):
            new.set_shape(old._shape)
    return outputs


def replay(graph: Graph, inputs: Sequence[Any], apply: ApplyNode = apply_node) -> list[Any]:
    """Applies a graph's ops to `inputs`, one for each of `graph.inputs`, and gives its outputs.

    While tracing this inlines the graph; eagerly it interprets it. Tapes see every op. A transform
    passes its own `apply`, and may then carry any values in place of tensors.
    """
    values = {id(inside): value for inside, value in zip(graph.inputs, inputs, strict=True)}
    return _replay_nodes(live_nodes(graph), values, graph.outputs, apply)


def _replay_nodes(
    nodes: Sequence[Node], values: dict[int, Any], wanted: Sequence[SymbolicTensor], apply: ApplyNode
) -> list[Any]:
    last_use = {id(tensor): node for node in nodes for tensor in node.inputs}
    for tensor in wanted:
        last_use.pop(id(tensor), None)
    device, is_tracing = state.device, state.graph is not None
    with overridden(origin=state.origin, device=device):
        for node in nodes:
            state.origin = node.origin
            if is_tracing:
                state.device = merged_device(device, node.device)
            outputs = apply(node, [values[id(tensor)] for tensor in node.inputs])
            values.update(zip(map(id, node.outputs), outputs, strict=True))
            for tensor in node.inputs:
                if last_use.get(id(tensor)) is node:
                    values.pop(id(tensor), None)
    return [values[id(tensor)] for tensor in wanted]


def live_nodes(graph: Graph) -> list[Node]:
    """The nodes that must run, in order: the stateful ones, and those that they or the outputs need."""
    return _needed(graph, graph.outputs, lambda node: node.stateful)


def nested_nodes(graph: Graph, nodes_of: Callable[[Graph], Iterable[Node]] = live_nodes) -> Iterator[Node]:
    """The nodes of a graph, with those of their branches and bodies."""
    for node in nodes_of(graph):
        yield node
        for subgraph in node.subgraphs:
            yield from nested_nodes(subgraph, nodes_of)


def _needed(graph: Graph, wanted: Iterable[SymbolicTensor], keep: Callable[[Node], bool]) -> list[Node]:
    needed = {tensor.op for tensor in wanted}
    nodes = []
    for node in reversed(graph.nodes):
        if node.definition is not Placeholder and (node in needed or keep(node)):
            needed.update(tensor.op for tensor in node.inputs)
            nodes.append(node)
    return nodes[::-1]


def evaluate(tensor: Tensor) -> Tensor:
    """The value of a tensor that is being traced, by running eagerly the ops that it comes from.

    Call it inside `init_scope`. Raises ValueError if it needs an argument that has no value yet.
    """
    if not isinstance(tensor, SymbolicTensor):
        return tensor
    if tensor._known is not None and tensor._known_mask is None:
        return from_array(tensor._known, tensor.dtype)
    graph = tensor.graph
    nodes = _needed(graph, [tensor], lambda node: False)
    sources = {id(inside): outside for outside, inside in graph.captures}
    sources.update(zip(map(id, graph.arguments), graph.argument_values, strict=False))
    values = {}
    for used in (tensor, *(used for node in nodes for used in node.inputs)):
        if used.op.definition is Placeholder and id(used) not in values:
            if id(used) not in sources:
                raise ValueError(f"{tensor!r} depends on {used!r}, which has no value while it is traced.")
            values[id(used)] = evaluate(sources[id(used)])
    return _replay_nodes(nodes, values, [tensor], apply_node)[0]
