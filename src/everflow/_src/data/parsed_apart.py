"""Parses a block of Examples at once for a function that must otherwise run element by element.

Features that vary in length have no batching rule, because their results cannot be stacked. So the
parse op is taken out of the function, and the rest gets its results as further arguments.
"""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from everflow._src.core.graph import Const, Graph, Node
from everflow._src.core.op import KERNEL_FAULTS
from everflow._src.core.replay import apply_node, live_nodes, replay
from everflow._src.core.state import overridden
from everflow._src.core.static import static_value
from everflow._src.core.tensor import SymbolicTensor, handle_of
from everflow._src.data import blocks
from everflow._src.data.blocks import Block
from everflow._src.engines.executable import executable_of

_PARSE_OPS = ("ParseExampleV2", "ParseSequenceExampleV2")


def _position(tensor: SymbolicTensor, tensors: Sequence[SymbolicTensor]) -> int | None:
    return next((index for index, each in enumerate(tensors) if each is tensor), None)


class ParsedApart:
    """A function that parses one of its `mapped_count` arguments. `run_rest` takes a row of `extended`."""

    def __init__(self, graph: Graph, mapped_count: int, node: Node, column: int) -> None:
        self._node = node
        self._column = column
        self._constants = [static_value(tensor) for tensor in node.inputs[1:]]
        rest = _without(graph, mapped_count, node)
        self.run_rest = executable_of(rest).run_values
        mapped = rest.arguments[: mapped_count + len(node.outputs)]
        self._passed_on: list[Any] | None = [_position(tensor, mapped) for tensor in rest.outputs]
        if None in self._passed_on or any(each.definition is not Const for each in live_nodes(rest)):
            self._passed_on = None

    @staticmethod
    def of(graph: Graph, mapped_count: int) -> ParsedApart | None:
        for node in live_nodes(graph):
            if node.type in _PARSE_OPS and node.inputs[0].shape.rank == 0:
                column = _position(node.inputs[0], graph.arguments[:mapped_count])
                if column is not None and all(static_value(each) is not None for each in node.inputs[1:]):
                    return ParsedApart(graph, mapped_count, node, column)
        return None

    def extended(self, block: Block) -> Block | None:
        """The block with the parsed columns after its own, or None if any record is bad."""
        from everflow._src.ops.parsing import row_layouts

        serialized = blocks.stacked(block.columns[self._column])
        kernel = self._node.definition.host_kernel
        try:
            parsed = kernel(serialized, *self._constants, form=row_layouts, **self._node.attrs)
        except KERNEL_FAULTS:
            return None
        return Block([*block.columns, *parsed], block.size)

    def results(self, extended: Block) -> Block | None:
        """The function's results, if it does nothing more than parse."""
        if self._passed_on is None:
            return None
        return Block([extended.columns[index] for index in self._passed_on], extended.size)


def _without(graph: Graph, mapped_count: int, parse: Node) -> Graph:
    rest = Graph(graph.name)

    def like(tensor: SymbolicTensor) -> SymbolicTensor:
        argument = rest.add_argument(tensor.dtype, tensor.shape, handle_of(tensor))
        argument._known, argument._known_mask = tensor._known, tensor._known_mask
        return argument

    with overridden(graph=None, handler=None), rest.as_default():
        mapped = list(map(like, graph.inputs[:mapped_count]))
        parsed = list(map(like, parse.outputs))
        captured = list(map(like, graph.inputs[mapped_count:]))
        outputs = replay(
            graph,
            [*mapped, *captured],
            lambda node, inputs: parsed if node is parse else apply_node(node, inputs),
        )
        rest.outputs = [rest.capture(tensor) for tensor in outputs]
    return rest
