"""Runs a traced function on one element, or on a block of them with the same outcome."""

from __future__ import annotations

import functools
import os
import threading
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from everflow._src.autodiff import vectorize
from everflow._src.core import dtypes, errors
from everflow._src.core.graph import Const, Graph, Node, Placeholder
from everflow._src.core.replay import apply_node, live_nodes, nested_nodes, replay
from everflow._src.core.shapes import TensorShape
from everflow._src.core.state import overridden
from everflow._src.core.static import static_value
from everflow._src.core.tensor import SymbolicTensor, handle_of
from everflow._src.data import blocks
from everflow._src.data.blocks import Block, Row
from everflow._src.data.draws import Drawer, can_draw_apart
from everflow._src.data.functions import Call, Function, is_random
from everflow._src.data.image_chains import fused
from everflow._src.data.parsed_apart import ParsedApart
from everflow._src.data.stage import Context, Effects, invalid
from everflow._src.engines.executable import executable_of
from everflow._src.engines.numpy_engine import NumpyProgram
from everflow._src.ops.random_seed import OpStream

_FEWEST_TO_VECTORIZE = 4
_MOST_IN_A_LOOP = 128
_HEAVY_BYTES = 1 << 16
_HANDLES = (dtypes.variant, dtypes.resource)

# On numbers of static shapes, these raise for no value.
_TOTAL_OPS = frozenset(
    {"Const", "Identity", "Cast", "AddV2", "Sub", "Mul", "Neg", "Abs", "Square", "Maximum", "Minimum"}
    | {"Less", "LessEqual", "Greater", "GreaterEqual", "Equal", "NotEqual", "SelectV2", "Pack"}
)
_TOTAL_FLOAT_OPS = frozenset({"RealDiv", "Exp", "Log", "Sqrt", "Tanh", "Sigmoid"})
_TOTAL_GIVEN_CONSTANTS = frozenset({"Reshape", "ExpandDims", "Squeeze", "Transpose", "OneHot"})


class Plan:
    """How a function is run. All iterators share it.

    A random op whose inputs are constants is taken out of the graph, which gets its values as another
    argument. They are drawn in the order of the elements, and the rest may run in any way.
    """

    def __init__(self, function: Function) -> None:
        graph = function.graph
        self.effects = function.effects
        self.draws = [node for node in live_nodes(graph) if can_draw_apart(node)]
        inner = [node for node in nested_nodes(graph) if is_random(node) and node not in self.draws]
        self.inner_streams = list(
            {id(node.attrs["_stream"]): node.attrs["_stream"] for node in inner}.values()
        )
        self.mapped_count = len(graph.arguments) + len(self.draws)
        self.graph = _without_draws(graph, self.draws) if self.draws else graph
        nodes = [node for node in nested_nodes(self.graph) if node.definition not in (Const, Placeholder)]
        tensors = [*self.graph.arguments[: self.mapped_count], *(t for node in nodes for t in node.outputs)]
        self.has_static_shapes = all(tensor.shape.is_fully_defined() for tensor in tensors)
        self.row_bytes = max(map(_static_bytes, tensors), default=1)
        self.is_heavy = self.row_bytes >= _HEAVY_BYTES or any(node.definition.heavy for node in nodes)
        self.is_total = self.has_static_shapes and not self.draws and all(map(_is_total, nodes))
        self._locks: dict[int, Any] = {}

    @staticmethod
    def of(function: Function) -> Plan:
        attributes = vars(function)
        return attributes.get("_plan") or attributes.setdefault("_plan", Plan(function))

    def new_streams(self) -> list[OpStream]:
        originals = [*(node.attrs["_stream"] for node in self.draws), *self.inner_streams]
        return [OpStream(*stream.seeds) for stream in originals]

    @property
    def lock(self) -> Any:
        """Guards the streams that stayed in the graph. A forked child gets its own."""
        return self._locks.setdefault(os.getpid(), threading.RLock())

    @functools.cached_property
    def run_element(self) -> Callable[[Sequence[Any]], Sequence[Any]]:
        # What is decoded differs in size from file to file, and XLA would compile for each size.
        if any(node.definition.decodes for node in nested_nodes(self.graph)):
            # Applying a random op again would give it another stream.
            return NumpyProgram(self.graph if self.inner_streams else fused(self.graph)).run_values
        return executable_of(self.graph).run_values

    @functools.cached_property
    def run_block(self) -> Callable[[Sequence[Any]], Sequence[Any]] | None:
        """The function on stacked columns, if it has that form. Lengths vary, so it is never compiled."""
        ends = (*self.graph.arguments[: self.mapped_count], *self.graph.outputs)
        if self.effects is Effects.WRITES or self.inner_streams or not self.mapped_count:
            return None
        if any(tensor.dtype in _HANDLES for tensor in ends):
            return None
        try:
            return NumpyProgram(_vectorized(self.graph, self.mapped_count)).run_values
        except (TypeError, ValueError, NotImplementedError):
            return None

    @functools.cached_property
    def parsed_apart(self) -> ParsedApart | None:
        if self.inner_streams or self.run_block is not None:
            return None
        return ParsedApart.of(self.graph, self.mapped_count)

    def on_block(self, block: Block, captured: Sequence[Any]) -> Block | None:
        """The results for a whole block at once, or None if its elements must be run one by one."""
        if block.size < _FEWEST_TO_VECTORIZE or self.run_block is None:
            return None
        columns = [blocks.stacked(column) for column in block.columns]
        if any(column is None for column in columns):
            return None
        try:
            return Block(self.run_block([*columns, *captured]), block.size)
        except errors.OpError:
            return None


def _static_bytes(tensor: SymbolicTensor) -> int:
    return (tensor.shape.num_elements() or 1) * np.dtype(tensor.dtype.numpy).itemsize


def _is_total(node: Node) -> bool:
    if any(tensor.dtype is dtypes.string or tensor.dtype in _HANDLES for tensor in node.inputs):
        return False
    if node.type in _TOTAL_GIVEN_CONSTANTS:
        return all(static_value(tensor) is not None for tensor in node.inputs[1:])
    return node.type in _TOTAL_OPS or (node.type in _TOTAL_FLOAT_OPS and node.inputs[0].dtype.is_floating)


def _like(graph: Graph, tensor: SymbolicTensor) -> SymbolicTensor:
    return graph.add_argument(tensor.dtype, tensor.shape, handle_of(tensor))


def _without_draws(graph: Graph, draws: list[Node]) -> Graph:
    result = Graph(graph.name)
    with result.as_default():
        arguments = [_like(result, tensor) for tensor in graph.arguments]
        drawn = {node: _like(result, node.outputs[0]) for node in draws}
        captured = [_captured_like(result, inside) for _, inside in graph.captures]

        def apply(node: Node, inputs: list[Any]) -> Sequence[Any]:
            if node in drawn:
                return (drawn[node],)
            # The random ops that stay must keep their streams, which inlining would replace.
            if node.stateful:
                return result.apply(node.definition, inputs, node.attrs, node.name)
            return apply_node(node, inputs)

        result.outputs = [result.capture(tensor) for tensor in replay(graph, [*arguments, *captured], apply)]
    return result


def _captured_like(graph: Graph, inside: SymbolicTensor) -> SymbolicTensor:
    tensor = _like(graph, inside)
    tensor._known, tensor._known_mask = inside._known, inside._known_mask
    return tensor


def _vectorized(graph: Graph, mapped_count: int) -> Graph:
    result = Graph(graph.name)
    with overridden(graph=None, handler=None), result.as_default():
        columns = [
            result.add_argument(tensor.dtype, TensorShape([None]).concatenate(tensor.shape))
            for tensor in graph.inputs[:mapped_count]
        ]
        values = [vectorize.Value(column, True) for column in columns]
        values += [vectorize.Value(_captured_like(result, t), False) for t in graph.inputs[mapped_count:]]
        size = vectorize.leading_size(columns[0])
        outputs = vectorize.vectorize(graph, values, size, loop=False)
        result.outputs = [result.capture(vectorize.stacked(value, size)) for value in outputs]
    if result.captured:
        raise vectorize.NotVectorizable("A batching rule used a tensor from outside the function.")
    return result


def streams_of(function: Function, context: Context) -> list[OpStream]:
    """The iterator's own stream for each of the function's random ops, made on first use."""
    plan = Plan.of(function)
    if not (plan.draws or plan.inner_streams):
        return []
    return context.streams.get(function) or context.streams.setdefault(function, plan.new_streams())


class Runner:
    """A function as one iterator runs it, with that iterator's random streams."""

    def __init__(self, call: Call, context: Context) -> None:
        self.plan = plan = Plan.of(call.function)
        self._captured = call.captured
        self._workers = context.workers
        self._streams = streams_of(call.function, context)
        self._drawers = list(map(Drawer, plan.draws, self._streams))
        has_strings = dtypes.string in call.function.result.dtypes
        self._measures = plan.effects is not Effects.WRITES and (has_strings or not plan.has_static_shapes)
        self._row_bytes: float | None = None if self._measures else plan.row_bytes
        self._looped = False

    def __call__(self, row: Row) -> Sequence[Any]:
        """The flat results for one element."""
        if self.plan.draws:
            row = [*row, *(column[0] for column in self._drawn(1))]
        return self._run(row, self.plan.run_element)

    def rows_to_take(self, limit: int, budgets: int = 1) -> int:
        """How many elements to pass to `apply` next, so that blocks stay small and effects in order."""
        if self._row_bytes is None or self.plan.effects is Effects.WRITES:
            return 1
        rows = min(limit, blocks.rows_within_budget(self._row_bytes / budgets))
        if rows > _MOST_IN_A_LOOP and (self._looped or self.plan.run_block is None):
            return _MOST_IN_A_LOOP
        return rows

    def with_draws(self, block: Block) -> Block:
        """The block as `apply` takes it. Call it on the blocks in their order."""
        return Block([*block.columns, *self._drawn(block.size)], block.size) if self.plan.draws else block

    def apply(self, block: Block) -> list[Block | Exception]:
        """The results in order, with an error in the place of each element that fails."""
        whole = self.plan.on_block(block, self._captured)
        results: list[Block | Exception] = [whole] if whole else self._one_by_one(block)
        self._looped = whole is None and block.size >= _FEWEST_TO_VECTORIZE
        if self._measures:
            made = sum([result.nbytes for result in results if isinstance(result, Block)])
            self._row_bytes = max(self.plan.row_bytes, made / block.size)
        return results

    def _one_by_one(self, block: Block) -> list[Block | Exception]:
        run_element = self.plan.run_element
        apart = self.plan.parsed_apart if block.size >= _FEWEST_TO_VECTORIZE else None
        if apart and (extended := apart.extended(block)):
            if whole := apart.results(extended):
                return [whole]
            block, run_element = extended, apart.run_rest
        results: list[Block | Exception] = []
        rows: list[Row] = []
        for row in block.rows():
            if self._workers.cancelled:
                raise self._workers.cancellation()
            try:
                rows.append(self._run(row, run_element))
            except errors.OpError as error:
                results += [Block.of_rows(rows), error] if rows else [error]
                rows = []
        return [*results, Block.of_rows(rows)] if rows else results

    def _drawn(self, count: int) -> list[Any]:
        return [drawer(count) for drawer in self._drawers]

    def _run(self, row: Row, run_element: Callable[[Sequence[Any]], Sequence[Any]]) -> Sequence[Any]:
        try:
            if self.plan.inner_streams:
                return self._run_with_own_streams(row)
            return run_element([*row, *self._captured])
        except errors.OutOfRangeError as error:
            # Left as it is, it would pass for the end of the data.
            raise invalid(f"Function invocation produced OutOfRangeError: {error.message}") from error

    def _run_with_own_streams(self, row: Row) -> Sequence[Any]:
        pairs = list(zip(self.plan.inner_streams, self._streams[len(self.plan.draws) :], strict=True))
        with self.plan.lock:
            for shared, own in pairs:
                shared.value = own.value
            try:
                return self.plan.run_element([*row, *self._captured])
            finally:
                for shared, own in pairs:
                    own.value = shared.value
