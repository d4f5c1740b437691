"""Graphs as a GraphDef and as the functions of its library."""

from __future__ import annotations

import itertools
import re
from collections.abc import Iterable, Sequence
from typing import Any, NamedTuple

from everflow._src.core import dtypes
from everflow._src.core.graph import Graph, Node
from everflow._src.core.handles import Handle
from everflow._src.core.replay import live_nodes
from everflow._src.core.shapes import TensorShape
from everflow._src.core.tensor import SymbolicTensor, handle_of
from everflow._src.core.version import GRAPH_DEF_VERSION
from everflow._src.protos import messages
from everflow._src.saving import attributes
from everflow._src.saving.graph_export import convolutions, pipelines, special_forms  # noqa: F401  (they register rules)
from everflow._src.saving.graph_export.nodes import NodeWriter
from everflow._src.saving.graph_export.ordering import EffectOrder
from everflow._src.saving.graph_import.callbacks import Callback
from everflow._src.tracing.subgraphs import derived

MIN_CONSUMER = 12  # the first that knows of functions
_NOT_IN_IDENTIFIERS = re.compile(r"[^A-Za-z0-9_]")
_LOOP_ARGUMENTS = ("loop_counter", "maximum_iterations")

# Several exports may be imported into one graph, where names of functions and tables must not clash.
_serial_numbers = itertools.count(1)


class CustomGradient(NamedTuple):
    """A written `_CustomGradient` node, whose gradient function is yet to be stored."""

    node: Node
    op_type: str
    writer: NodeWriter


class Library:
    """The functions of one GraphDef.

    Unless `is_strict`, a node that TensorFlow cannot run is written all the same, and Python code as a token.
    """

    def __init__(self, is_strict: bool = True) -> None:
        self.graph_def = messages.GraphDef(versions={"producer": GRAPH_DEF_VERSION})
        self.is_strict = is_strict
        self.custom_gradients: list[CustomGradient] = []
        self.callbacks: set[Callback] = set()
        self.function_names: dict[NodeWriter, str] = {}
        self._functions: dict[tuple[Graph, str], Any] = {}
        self._shared_names: dict[Any, str] = {}

    def top_level(self, add_shapes: bool = True) -> NodeWriter:
        """The writer of the GraphDef's own nodes."""
        return NodeWriter(self, self.graph_def.node, in_function=False, add_shapes=add_shapes)

    def name_of(self, graph: Graph) -> str:
        return str(self.function(graph).signature.name)

    def call_type(self, graph: Graph) -> str:
        """The op type of a node that calls the graph."""
        return "StatefulPartitionedCall" if self.function(graph).signature.is_stateful else "PartitionedCall"

    def function(self, graph: Graph, loop_part: str = "") -> Any:
        """The FunctionDef of a graph, which takes all its `inputs`. `loop_part` is "cond" or "body"."""
        if (graph, loop_part) not in self._functions:
            proto = self._functions[graph, loop_part] = self.graph_def.library.function.add()
            self.graph_def.versions.min_consumer = MIN_CONSUMER
            label = _NOT_IN_IDENTIFIERS.sub("_", graph.name)
            number = derived(graph, ("exported", loop_part), lambda: next(_serial_numbers))
            proto.signature.name = f"__inference_{label}_{number}"
            self._fill(proto, graph, loop_part)
        return self._functions[graph, loop_part]

    def _fill(self, proto: Any, graph: Graph, loop_part: str) -> None:
        writer = NodeWriter(self, proto.node_def, in_function=True)
        self.function_names[writer] = proto.signature.name
        scalar = TensorShape([])
        counters = [
            _add_input(proto, writer, name, dtypes.int32, scalar) for name in _LOOP_ARGUMENTS if loop_part
        ]
        for tensor in graph.inputs:
            name = _add_input(proto, writer, tensor.op.name, tensor.dtype, tensor.shape)
            _describe_handle(proto.signature.input_arg[-1], tensor)
            writer.bind([tensor], [name])
        order = EffectOrder(graph)
        writer.write_all(live_nodes(graph), order)

        if loop_part == "body":
            one, following = writer.constant("one", 1, dtypes.int32), writer.unique("next_count")
            writer.add(following, "AddV2", [counters[0], one], {"T": dtypes.int32})
            for source in (writer.reference(following, "z"), counters[1]):
                _add_output(proto, writer, writer.identity("Identity", source, dtypes.int32), dtypes.int32)
        finished = [writer.unique("NoOp")] if order.writes else []
        for name in finished:
            writer.add(name, "NoOp", after=order.last_writes)
        for position, tensor in enumerate(graph.outputs):
            (source,) = writer.references_of([tensor])
            # TensorFlow knows a loop's invariants, and the variables behind them, by their being arguments.
            if not (loop_part == "body" and tensor is graph.arguments[position]):
                source = writer.identity("Identity", source, tensor.dtype, finished)
                proto.node_def[-1].attr["_output_shapes"].CopyFrom(attributes.encode((tensor.shape,)))
            _describe_handle(_add_output(proto, writer, source, tensor.dtype), tensor)
        proto.signature.is_stateful = writer.is_stateful
        proto.signature.control_output.extend(order.writes)
        proto.control_ret.update({name: name for name in order.writes})

    def shared_name(self, node: Node, name: str, in_function: bool) -> str:
        """The name that makes a table or variable outlive the run that creates it."""
        if node.type == "VarHandleOp" and not in_function:
            return name
        key = node.attrs.get("_slot") or node
        return self._shared_names.setdefault(key, f"{name}_{next(_serial_numbers)}")

    def gradient_type(self, node: Node, writer: NodeWriter) -> str:
        """The name under which TensorFlow will look up a node's custom gradient."""
        self.custom_gradients.append(CustomGradient(node, f"CustomGradient-{next(_serial_numbers)}", writer))
        return self.custom_gradients[-1].op_type


def _argument_name(writer: NodeWriter, name: str) -> str:
    name = _NOT_IN_IDENTIFIERS.sub("_", name).lower()
    return writer.unique(name if name[:1].isalpha() else f"arg_{name}")


def _add_input(proto: Any, writer: NodeWriter, name: str, dtype: dtypes.DType, shape: TensorShape) -> str:
    attrs = proto.arg_attr[len(proto.signature.input_arg)].attr
    attrs["_user_specified_name"].s = name.encode()
    attrs["_output_shapes"].CopyFrom(attributes.encode((shape,)))
    proto.attr["_input_shapes"].list.shape.append(attributes.encode_shape(shape))
    argument = proto.signature.input_arg.add(name=_argument_name(writer, name), type=dtype.as_datatype_enum)
    return str(argument.name)


def _add_output(proto: Any, writer: NodeWriter, source: str, dtype: dtypes.DType) -> Any:
    argument = proto.signature.output_arg.add(name=writer.unique("output"), type=dtype.as_datatype_enum)
    proto.ret[argument.name] = source
    return argument


def _describe_handle(argument: Any, tensor: SymbolicTensor) -> None:
    handle = handle_of(tensor)
    if tensor.dtype is dtypes.resource and type(handle) is Handle:
        shape = attributes.encode_shape(handle.shape)
        argument.handle_data.add(dtype=handle.dtype.as_datatype_enum, shape=shape)


def graph_def(
    graph: Graph, nodes: Iterable[Node] | None = None, add_shapes: bool = False, is_strict: bool = True
) -> Any:
    """The GraphDef of a graph, or of some of its `nodes`. Arguments and captures become placeholders.

    Raises UnimplementedError for a node that TensorFlow cannot run, if `is_strict`.
    """
    library = Library(is_strict)
    chosen: Sequence[Node] = list(graph.nodes if nodes is None else nodes)
    library.top_level(add_shapes).write_all(
        chosen, None if getattr(graph, "is_dataflow", False) else EffectOrder(graph)
    )
    # Their tokens hold for as long as the graph exists.
    vars(graph).setdefault("_exported_callbacks", set()).update(library.callbacks)
    return library.graph_def
