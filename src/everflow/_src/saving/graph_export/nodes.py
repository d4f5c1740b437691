"""Writing the nodes of one graph or function as NodeDefs."""

from __future__ import annotations

import re
from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import TYPE_CHECKING, Any

import numpy as np

from everflow._src.core import dtypes, errors
from everflow._src.core.graph import Const, Graph, Node
from everflow._src.core.replay import live_nodes
from everflow._src.core.signature import layout
from everflow._src.core.tensor import SymbolicTensor
from everflow._src.saving import attributes
from everflow._src.saving.graph_export.convolutions import groups_of
from everflow._src.saving.graph_export.ordering import EffectOrder
from everflow._src.saving.graph_export.rewrites import replacement

if TYPE_CHECKING:
    from everflow._src.saving.graph_export.library import Library

_NOT_IN_NAMES = re.compile(r"[^A-Za-z0-9_.\-/>]")

_REFUSED = dict.fromkeys(
    ["_GetIteratorPosition", "_SetIteratorPosition"], "an iterator's position is our own data"
)


def valid_name(name: str) -> str:
    name = _NOT_IN_NAMES.sub("_", name)
    return name if name[:1].isalnum() else name.lstrip("_-/>") or "node"


def refusal(node: Node, reason: str) -> errors.OpError:
    message = f"The {node.type} node '{node.name}'{node.where()} cannot be exported: {reason}."
    return errors.fail(errors.UnimplementedError, message)


class NodeWriter:
    """Adds NodeDefs to a list. A tensor is passed around as the text by which an input refers to it."""

    def __init__(self, library: Library, protos: Any, in_function: bool, add_shapes: bool = True) -> None:
        self.library = library
        self.protos = protos
        self.in_function = in_function
        self.add_shapes = add_shapes
        self.references: dict[int, str] = {}  # by the id of a tensor
        self.is_stateful = False
        self._names: dict[int, str] = {}  # by the id of a node
        self._name_counts: dict[str, int] = {}
        self._replacements: list[Graph] = []  # kept so that the ids above stay unique

    def unique(self, name: str) -> str:
        name = unique = valid_name(name)
        while unique in self._name_counts:
            self._name_counts[name] += 1
            unique = f"{name}_{self._name_counts[name]}"
        self._name_counts[unique] = 0
        return unique

    def reference(self, name: str, argument: str, index: int = 0, position: int | None = None) -> str:
        """Item `index` of a node's output `argument`, which is at `position` among all its outputs."""
        if self.in_function:
            return f"{name}:{argument}:{index}"
        position = index if position is None else position
        return f"{name}:{position}" if position else name

    def add(
        self,
        name: str,
        op: str,
        inputs: Iterable[str] = (),
        attrs: Mapping[str, Any] | None = None,
        after: Iterable[str] = (),
    ) -> Any:
        """Adds one NodeDef under a name from `unique`."""
        proto = self.protos.add(name=name, op=op, input=[*inputs, *(f"^{other}" for other in after)])
        for key, value in (attrs or {}).items():
            proto.attr[key].CopyFrom(attributes.encode(value, self.library.name_of))
        return proto

    def constant(self, name: str, value: Any, dtype: dtypes.DType) -> str:
        name = self.unique(name)
        self.add(name, "Const", attrs={"dtype": dtype, "value": np.asarray(value, dtype.numpy)})
        return self.reference(name, "output")

    def identity(self, name: str, source: str, dtype: dtypes.DType, after: Iterable[str] = ()) -> str:
        name = self.unique(name)
        self.add(name, "Identity", [source], {"T": dtype}, after)
        return self.reference(name, "output")

    def call(self, name: str, graph: Graph, inputs: Sequence[str]) -> tuple[str, list[str]]:
        """Adds a node that calls a graph as a function, and gives that node's name and its outputs."""
        name = self.unique(name)
        attrs = {
            "f": graph,
            "Tin": tuple(tensor.dtype for tensor in graph.inputs),
            "Tout": tuple(tensor.dtype for tensor in graph.outputs),
            "_output_shapes": tuple(tensor.shape for tensor in graph.outputs),
        }
        self.add(name, self.library.call_type(graph), inputs, attrs)
        return name, [self.reference(name, "output", i) for i in range(len(graph.outputs))]

    def bind(self, tensors: Sequence[SymbolicTensor], references: Iterable[str]) -> None:
        self.references.update(zip(map(id, tensors), references, strict=True))

    def references_of(self, tensors: Iterable[SymbolicTensor]) -> list[str]:
        return [self.references[id(tensor)] for tensor in tensors]

    def write_all(self, nodes: Sequence[Node], order: EffectOrder | None, prefix: str = "") -> None:
        """Writes nodes. Without an `order`, only their own control inputs order their side effects."""
        for node in nodes:  # first, so that no added node takes the name of a later one
            self._names[id(node)] = self.unique(prefix + node.name)
        for node in nodes:
            name = self._names[id(node)]
            controls = getattr(node, "control_inputs", ())
            after = [self._names[id(other)] for other in controls if id(other) in self._names]
            self.is_stateful |= node.stateful
            self._write(node, name, after if order is None else after + order.add(node, name))

    def inline(self, graph: Graph, inputs: Sequence[str], prefix: str) -> list[str]:
        """Writes a graph's nodes here, with no order between their side effects, and gives its outputs."""
        self._replacements.append(graph)
        self.bind(graph.inputs, inputs)
        self.write_all(live_nodes(graph), None, f"{prefix}/")
        return self.references_of(graph.outputs)

    def _write(self, node: Node, name: str, after: list[str]) -> None:
        if (special := SPECIAL_FORMS.get(node.type)) is not None:
            special(self, node, name, after)
        elif (graph := replacement(node)) is not None:
            self.write_replacement(node, name, after, graph)
        else:
            if node.type in _REFUSED or node.type.startswith("_"):
                self.refuse(node, _REFUSED.get(node.type, "TensorFlow has no such op"))
            self.write_plain(node, name, after, **_optimizer_hints(node))

    def refuse(self, node: Node, reason: str) -> None:
        if self.library.is_strict:
            raise refusal(node, reason)

    def write_replacement(self, node: Node, name: str, after: list[str], graph: Graph) -> None:
        first = len(self.protos)
        results = self.inline(graph, self.references_of(node.inputs), name)
        stateful = [self._names[id(inner)] for inner in graph.nodes if inner.stateful]
        for proto in self.protos[first:]:
            if proto.name in stateful:
                proto.input.extend(f"^{other}" for other in after)
        self.stand_for(node, name, results, [*after, *stateful])

    def stand_for(self, node: Node, name: str, results: Sequence[str], after: Sequence[str] = ()) -> None:
        """Gives the node's name, and the numbers of its outputs, to results of other nodes."""
        kinds = tuple(output.dtype for output in node.outputs)
        if not kinds:
            self.add(name, "NoOp", after=after)
            return
        op, types = ("Identity", kinds[0]) if len(kinds) == 1 else ("IdentityN", kinds)
        self.add(name, op, results, {"T": types, **self.shapes_of(node)}, after)
        self.bind(node.outputs, [self.reference(name, "output", i) for i in range(len(kinds))])

    def shapes_of(self, node: Node) -> dict[str, Any]:
        shapes = tuple(output.shape for output in node.outputs)
        return {"_output_shapes": shapes} if self.add_shapes and shapes else {}

    def write_plain(self, node: Node, name: str, after: Sequence[str], op: str = "", **extra: Any) -> None:
        """Writes a node with its own inputs and outputs, perhaps as another op and with more attributes."""
        attrs = {**public_attrs(node), **extra, **self.shapes_of(node)}
        try:
            proto = self.add(name, op or node.type, self.references_of(node.inputs), attrs, after)
        except TypeError as error:
            raise refusal(node, str(error).rstrip(".")) from None
        proto.device = node.device or ""
        if attrs.get("shared_name") == "" and not attrs.get("use_node_name_sharing"):
            proto.attr["shared_name"].s = self.library.shared_name(node, name, self.in_function).encode()
            if node.type == "HashTableV2" and node.attrs.get("_slot"):
                # Without this, TensorFlow's loader gives each node of that name a table of its own.
                proto.attr["use_node_name_sharing"].b = True
        outputs = node.definition.outputs
        for argument, span in zip(outputs, layout(outputs, len(node.outputs), attrs), strict=True):
            for index, position in enumerate(span):
                reference = self.reference(name, argument.name, index, position)
                self.references[id(node.outputs[position])] = reference


def _optimizer_hints(node: Node) -> dict[str, Any]:
    """TensorFlow would fuse a convolution with its bias, into a CPU kernel that refuses groups."""
    is_grouped = node.type == "Conv2D" and groups_of(*node.inputs) > 1
    return {"_grappler_do_not_remove": True} if is_grouped else {}


def public_attrs(node: Node) -> dict[str, Any]:
    """The attributes that TensorFlow's op has. Ours beyond those are caches and run-time state."""
    op = node.definition
    given = {key: value for key, value in node.attrs.items() if not key.startswith("_") and value is not None}
    if node.type.startswith("_"):  # only written where the graph is for show
        given = {key: value for key, value in given.items() if isinstance(value, int | float | str)}
    attrs = {**given, **op.type_attrs(node.inputs, node.attrs)}
    for key, default in op.defaults.items():
        if key in attrs and type(default) is float:
            attrs[key] = float(attrs[key])
        elif key in attrs and type(default) is tuple and default and type(default[0]) is float:
            attrs[key] = tuple(map(float, attrs[key]))
    if op is Const:
        if not attrs["dtype"].size and attrs["dtype"] is not dtypes.string:
            raise refusal(node, f"a constant cannot be a {attrs['dtype'].name}")
        attrs["value"] = np.asarray(attrs["value"], attrs["dtype"].as_numpy_dtype)
    return attrs


SpecialForm = Callable[[NodeWriter, Node, str, list[str]], None]
SPECIAL_FORMS: dict[str, SpecialForm] = {}
"""How to write the nodes whose stored form has other inputs or outputs. Other files here fill it."""
