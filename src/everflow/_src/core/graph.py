"""The graph IR: nodes in program order, with TensorFlow's op types and attributes."""

from __future__ import annotations

import contextlib
import os
import sys
from collections.abc import Iterator, Sequence
from types import FrameType
from typing import Any, NamedTuple

from everflow._src.core import dtypes
from everflow._src.core.dtypes import DType
from everflow._src.core.exports import export
from everflow._src.core.graph_access import GraphAccess, NodeAccess
from everflow._src.core.op import Op, out_of_scope
from everflow._src.core.shapes import TensorShape
from everflow._src.core.state import overridden, state
from everflow._src.core.static import FOLD_LIMIT, Static, fold, static_value
from everflow._src.core.tensor import EagerTensor, SymbolicTensor, Tensor, handle_of

_LIBRARY = (os.path.dirname(os.path.dirname(__file__)) + os.sep, contextlib.__file__)

Placeholder = Op("Placeholder", "-> output: dtype", shape=lambda dtype, shape: shape)
Const = Op(
    "Const",
    "-> output: dtype",
    numpy=lambda dtype, value: value,
    shape=lambda dtype, value: TensorShape.of(value.shape),
)


class Origin(NamedTuple):
    """The line of the user's code that made a node."""

    file: str
    line: int
    function: str


def user_origin() -> Origin | None:
    frame: FrameType | None = sys._getframe(1)
    while frame is not None and frame.f_code.co_filename.startswith(_LIBRARY):
        frame = frame.f_back
    return None if frame is None else Origin(frame.f_code.co_filename, frame.f_lineno, frame.f_code.co_name)


@export("Operation")
class Node(NodeAccess):
    """One application of an op in a graph."""

    __slots__ = (
        "__weakref__",
        "_unconditional_update",  # set by Keras 2 in a `tf.Graph`
        "attrs",
        "definition",
        "device",
        "graph",
        "inputs",
        "name",
        "origin",
        "outputs",
        "waits_for",
    )

    def __init__(
        self, graph: Graph, op: Op, inputs: tuple[SymbolicTensor, ...], attrs: dict[str, Any], name: str
    ) -> None:
        self.graph = graph
        self.definition = op
        self.inputs = inputs
        self.attrs = attrs
        self.name = name
        self.device = state.device
        self.origin = state.origin or user_origin()
        self.outputs: tuple[SymbolicTensor, ...] = ()
        self.waits_for: tuple[Node, ...] = ()

    @property
    def type(self) -> str:
        return self.definition.name

    @property
    def subgraphs(self) -> list[Graph]:
        """The graphs among the attributes: branches, or a loop's test and body."""
        groups = (value if type(value) is tuple else (value,) for value in self.attrs.values())
        return [item for group in groups for item in group if isinstance(item, Graph)]

    @property
    def stateful(self) -> bool:
        """Whether it reads or changes state, so that it must run, and in its place in the order."""
        return self.definition.stateful or any(graph.stateful for graph in self.subgraphs)

    def where(self) -> str:
        """Words for an error message that point at the user's line."""
        return "" if self.origin is None else f' (File "{self.origin.file}", line {self.origin.line})'

    def __repr__(self) -> str:
        return f"<tf.Operation '{self.name}' type={self.type}>"


class Graph(GraphAccess):
    """A traced function. It takes `arguments`, then one input for each of its `captures`."""

    def __init__(self, name: str, outer: Graph | None = None) -> None:
        self.name = name
        self.outer = outer  # the graph whose tensors this one may capture, with that graph's own outers
        self.nodes: list[Node] = []
        self.arguments: list[SymbolicTensor] = []
        self.outputs: list[SymbolicTensor] = []
        self.stateful = False
        self.must_compile = False  # true in the trace of a function with `jit_compile=True`
        self.created_variables: list[Any] = []
        self.argument_values: Sequence[Tensor] = ()  # those of the call being traced, for initialisers
        self._captures: dict[int, tuple[Tensor, SymbolicTensor]] = {}
        self._embedded: dict[int, tuple[EagerTensor, SymbolicTensor]] = {}
        self._name_counts: dict[str, int] = {}

    @property
    def captures(self) -> list[tuple[Tensor, SymbolicTensor]]:
        """Each outside tensor that the graph uses, with the placeholder that stands for it."""
        return list(self._captures.values())

    @property
    def captured(self) -> list[Tensor]:
        return [outside for outside, _ in self._captures.values()]

    @property
    def inputs(self) -> list[SymbolicTensor]:
        return [*self.arguments, *(inside for _, inside in self._captures.values())]

    def get_operations(self) -> list[Node]:
        return list(self.nodes)

    def lineage(self) -> Iterator[Graph]:
        """This graph, then those around it."""
        graph: Graph | None = self
        while graph is not None:
            yield graph
            graph = graph.outer

    def as_default(self) -> contextlib.AbstractContextManager[Any]:
        """Within this block ops are added to the graph, unseen by the tapes outside it."""
        if state.graph is self:  # Libraries enter the current graph again, and their tapes go on.
            return overridden(handler=self)
        eager_context = (state.handler, state.recorders) if state.graph is None else state.eager_context
        return overridden(graph=self, handler=self, recorders=(), name_scope="", eager_context=eager_context)

    def unique_name(self, name: str, mark_as_used: bool = True) -> str:
        name = state.name_scope + name
        count = self._name_counts.get(name, 0)
        unique = name
        while unique in self._name_counts:
            unique = f"{name}_{count}"
            count += 1
        if mark_as_used:
            self._name_counts[name] = max(count, 1)
            self._name_counts.setdefault(unique, 1)
        return unique

    def add_argument(
        self, dtype: DType, shape: TensorShape, handle: Any = None, name: str | None = None
    ) -> SymbolicTensor:
        self.arguments.append(self._placeholder(dtype, shape, handle, name))
        return self.arguments[-1]

    def _placeholder(self, dtype: DType, shape: TensorShape, handle: Any, name: str | None) -> SymbolicTensor:
        (tensor,) = self.apply(Placeholder, (), {"dtype": dtype, "shape": shape}, name)
        tensor._handle = handle
        return tensor

    def constant(self, tensor: EagerTensor, name: str | None = None) -> SymbolicTensor:
        (result,) = self.apply(Const, (), {"dtype": tensor.dtype, "value": tensor._value}, name)
        result._known = tensor._value
        return result

    def capture(self, tensor: Tensor) -> SymbolicTensor:
        """The tensor of this graph that stands for `tensor`, wherever that comes from."""
        if isinstance(tensor, SymbolicTensor) and tensor.op.graph is self:
            return tensor
        if (entry := self._captures.get(id(tensor)) or self._embedded.get(id(tensor))) is not None:
            return entry[1]
        if isinstance(tensor, SymbolicTensor) and tensor.op.graph not in self.lineage():
            raise out_of_scope(tensor)
        is_small = (tensor.shape.num_elements() or 0) <= FOLD_LIMIT
        # Only what a gradient could flow to, or what is large or has state, needs to stay an input.
        if isinstance(tensor, EagerTensor) and is_small and _is_inert(tensor):
            self._embedded[id(tensor)] = (tensor, self.constant(tensor))
            return self._embedded[id(tensor)][1]
        inside = self._placeholder(tensor.dtype, tensor.shape, handle_of(tensor), "capture")
        if isinstance(tensor, SymbolicTensor):
            inside._known, inside._known_mask = tensor._known, tensor._known_mask
        elif is_small:
            inside._known = static_value(tensor)
        self._captures[id(tensor)] = (tensor, inside)
        return inside

    def apply(
        self, op: Op, inputs: Sequence[Tensor], attrs: dict[str, Any], name: str | None
    ) -> tuple[SymbolicTensor, ...]:
        """Adds a node. Raises TypeError for dtypes and ValueError for shapes that the op cannot take."""
        inside = tuple([self.capture(tensor) for tensor in inputs])
        kinds = op.output_dtypes(inside, attrs)
        shapes = _output_shapes(op, inside, attrs, len(kinds))
        node = Node(self, op, inside, attrs, self.unique_name(name or op.name))
        node.outputs = tuple(
            SymbolicTensor(node, i, kind, shape.shape, shape.handle)
            if isinstance(shape, Static)
            else SymbolicTensor(node, i, kind, shape)
            for i, (kind, shape) in enumerate(zip(kinds, shapes, strict=True))
        )
        fold(node)
        self.nodes.append(node)
        self.stateful = self.stateful or node.stateful
        return node.outputs

    def __repr__(self) -> str:
        return f"FuncGraph(name={self.name}, id={id(self)})"


def _is_inert(tensor: Tensor) -> bool:
    if static_value(tensor) is None:
        return False
    if tensor.dtype is dtypes.string:
        return not hasattr(tensor, "_is_asset_path")  # a SavedModel gives that another value
    return tensor.dtype.is_integer or tensor.dtype.is_bool


def _output_shapes(op: Op, inputs: Sequence[Tensor], attrs: dict[str, Any], count: int) -> list[Any]:
    if op.shape is None:
        return [TensorShape(None)] * count
    try:
        result = op.shape(*inputs, **attrs)
    except ValueError as error:
        shapes = ", ".join(str(tensor.shape) for tensor in inputs)
        raise ValueError(f"{op.name}: {error} Input shapes: {shapes}.") from None
    results = (result,) if op.single_output else result or ()
    return [item if isinstance(item, TensorShape | Static) else TensorShape(item) for item in results]


def named(tensor: Any, name: str | None) -> Any:
    """Gives `name` to the node behind a result that was composed of several ops."""
    if (
        name
        and isinstance(tensor, SymbolicTensor)
        and tensor.op is tensor.graph.nodes[-1]
        and tensor.op.inputs
    ):
        tensor.op.name = tensor.graph.unique_name(name)
    return tensor
