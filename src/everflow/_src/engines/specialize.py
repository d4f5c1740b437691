"""Specialising a graph: its ops applied again to concrete shapes, folded, shared and rewritten."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from everflow._src.core import dtypes
from everflow._src.core.graph import Const, Graph, Node
from everflow._src.core.replay import apply_node, replay
from everflow._src.core.state import overridden
from everflow._src.core.static import FOLD_LIMIT, Static, static_value
from everflow._src.core.tensor import SymbolicTensor, Tensor, handle_of, wrap
from everflow._src.engines.fingerprint import attribute_key
from everflow._src.engines.rewrites import REWRITES


def specialize(graph: Graph, likes: Sequence[Any]) -> Graph:
    """A graph with no captures that does the same on inputs like `likes`, one for each of `graph.inputs`.

    A tensor gives its shape, its handle, and its value if that is small and known. A `TensorSpec` or a
    `Static` gives no value. Raises ValueError for shapes that an op cannot take.
    """
    result = Graph(graph.name)
    with result.as_default(), overridden(device=""):
        builder = _Builder(result)
        inputs = [builder.add_input(old, like) for old, like in zip(graph.inputs, likes, strict=True)]
        result.outputs = replay(graph, inputs, builder.apply)
    return result


class _Builder:
    def __init__(self, graph: Graph) -> None:
        self._graph = graph
        self._applied: dict[Any, Sequence[SymbolicTensor]] = {}
        self._constants: dict[Any, SymbolicTensor] = {}

    def add_input(self, old: SymbolicTensor, like: Any) -> SymbolicTensor:
        handle = like.handle if isinstance(like, Static) else None
        if isinstance(like, Tensor):
            handle = handle_of(like)
        new = self._graph.add_argument(old.dtype, like.shape, handle or old._handle, old.op.name)
        source = like if isinstance(like, Tensor) else old
        count = like.shape.num_elements()
        if count is not None and count <= FOLD_LIMIT and (value := static_value(source)) is not None:
            return self._constant(value, old.dtype)
        return new

    def apply(self, node: Node, inputs: list[Any]) -> Sequence[SymbolicTensor]:
        if node.definition is Const:
            return (self._constant(node.attrs["value"], node.attrs["dtype"]),)
        if node.stateful:
            return self._applied_anew(node, inputs)
        key = (node.definition, *map(id, inputs), attribute_key(node.attrs))
        if key not in self._applied:
            self._applied[key] = self._applied_anew(node, inputs)
        return self._applied[key]

    def _applied_anew(self, node: Node, inputs: list[Any]) -> Sequence[SymbolicTensor]:
        op = node.definition
        with overridden(device=node.device):
            for rule in (op.specialize, *REWRITES.get(op.name, ())):
                result = NotImplemented if rule is None else rule(*inputs, **node.attrs)
                if result is not NotImplemented:
                    outputs = (result,) if op.single_output else result or ()
                    break
            else:
                outputs = apply_node(node, inputs)
        return [self._folded(self._graph.capture(tensor)) for tensor in outputs]

    def _folded(self, tensor: SymbolicTensor) -> SymbolicTensor:
        value = static_value(tensor)
        return tensor if value is None else self._constant(value, tensor.dtype)

    def _constant(self, value: Any, dtype: dtypes.DType) -> SymbolicTensor:
        by_identity = value.size > FOLD_LIMIT or dtype in (dtypes.string, dtypes.resource, dtypes.variant)
        key = (dtype, id(value)) if by_identity else (dtype, value.shape, value.tobytes())
        if key not in self._constants:
            self._constants[key] = self._graph.constant(wrap(value, dtype))
        return self._constants[key]
