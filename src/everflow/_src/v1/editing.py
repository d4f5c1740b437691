"""Changing operations that exist already."""

from __future__ import annotations

from typing import Any

from everflow._src.core import errors
from everflow._src.core.graph import Node
from everflow._src.core.tensor import SymbolicTensor


class Editor:
    """Tells the graph's sessions of each change before it makes it."""

    def __init__(self, graph: Any) -> None:
        self._graph = graph

    def _announce(self, node: Node, change: str) -> None:
        for session in list(self._graph.sessions):
            session._note_change(node, change)

    def update_input(self, node: Node, index: int, tensor: SymbolicTensor) -> None:
        tensor = self._graph.as_graph_element(tensor, allow_operation=False)
        if not 0 <= index < len(node.inputs):
            message = f"Cannot update edge: {node.name!r} has {len(node.inputs)} inputs, so none at {index}."
            raise errors.fail(errors.OutOfRangeError, message)
        old = node.inputs[index]
        if tensor.dtype is not old.dtype or not tensor.shape.is_compatible_with(old.shape):
            message = (
                f"Cannot update edge: {tensor!r} is incompatible with {old!r}, an input of {node.name!r}."
            )
            raise errors.fail(errors.InvalidArgumentError, message)
        self._announce(node, f"updating input tensor {index} to {tensor.name!r}")
        node.inputs = (*node.inputs[:index], tensor, *node.inputs[index + 1 :])
        self._forget_values(node)

    def add_control_input(self, node: Node, other: Node) -> None:
        other = self._graph.as_graph_element(other, allow_tensor=False)
        self._announce(node, f"adding control input {other.name!r}")
        node.waits_for = tuple(dict.fromkeys([*node.waits_for, other]))

    def set_attr(self, node: Node, name: str, attr_value: Any) -> None:
        from everflow._src.saving import attributes

        value = attributes.decode(attr_value)
        self._announce(node, f"setting attribute {name!r}")
        if name in node.attrs:
            node.attrs = {**node.attrs, name: value}
            self._forget_values(node)
        else:  # kernels take only the attributes of their op
            self._graph.annotations.setdefault(node, {})[name] = attr_value

    def set_device(self, node: Node, device: Any) -> None:
        name = device.to_string() if hasattr(device, "to_string") else device or ""
        self._announce(node, f"setting device {name!r}")
        node.device = name

    def _forget_values(self, changed: Node) -> None:
        """Drops the values that were worked out from the node as it was."""
        stale = {changed}
        for node in self._graph.nodes:
            if node in stale or any(tensor.op in stale for tensor in node.inputs):
                stale.add(node)
                for tensor in node.outputs:
                    tensor._known = tensor._known_mask = None
