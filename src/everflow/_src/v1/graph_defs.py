"""Graphs as `GraphDef` messages, and tensors as `TensorProto`."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import numpy as np
from google.protobuf import text_format

import everflow as tf
from everflow._src.core.conversion import stated_dtype, to_array
from everflow._src.core.exports import export
from everflow._src.core.graph import Graph, Node
from everflow._src.protos import messages, tensors
from everflow._src.saving import attributes
from everflow._src.saving.graph_export import library
from everflow._src.storage import files
from everflow._src.v1.array_forms import filled

GraphDef = export("compat.v1.GraphDef")(messages.GraphDef)
NodeDef = export("compat.v1.NodeDef")(messages.NodeDef)
AttrValue = export("compat.v1.AttrValue")(messages.AttrValue)
NameAttrList = export("compat.v1.NameAttrList")(messages.NameAttrList)
MetaGraphDef = export("compat.v1.MetaGraphDef")(messages.MetaGraphDef)
TensorInfo = export("compat.v1.TensorInfo")(messages.TensorInfo)
ConfigProto = export("compat.v1.ConfigProto")(messages.ConfigProto)
GPUOptions = export("compat.v1.GPUOptions")(messages.GPUOptions)
GraphOptions = export("compat.v1.GraphOptions")(messages.GraphOptions)
OptimizerOptions = export("compat.v1.OptimizerOptions")(messages.OptimizerOptions)


def graph_def_of(graph: Graph, add_shapes: bool = False) -> Any:
    nodes = graph.nodes
    if graph.is_dataflow:  # after a change, a node may take one that was made later
        from everflow._src.v1.pruning import GraphState

        nodes = GraphState(graph).needed(nodes, {})
    proto = library.graph_def(graph, nodes, add_shapes, is_strict=False)
    by_name = {written.name: written for written in proto.node}
    for node in nodes:
        if node.name in by_name:
            _add_notes(node, by_name[node.name])
    return proto


def _add_notes(node: Node, proto: Any) -> None:
    proto.device = node.device
    for name, value in getattr(node.graph, "annotations", {}).get(node, {}).items():
        proto.attr[name].CopyFrom(value)


def _stored_attrs(node: Node) -> dict[str, Any]:
    attrs = {**node.definition.type_attrs(node.inputs, node.attrs), **node.attrs}
    if node.type == "Const":
        attrs["value"] = np.asarray(attrs["value"])
    return {name: value for name, value in attrs.items() if not name.startswith("_")}


def node_def_of(node: Node) -> Any:
    inputs = [tensor.name.removesuffix(":0") for tensor in node.inputs]
    proto = NodeDef(
        name=node.name, op=node.type, input=inputs + [f"^{other.name}" for other in node.waits_for]
    )
    for name, value in _stored_attrs(node).items():
        proto.attr[name].CopyFrom(attributes.encode(value, lambda graph: graph.name))
    _add_notes(node, proto)
    return proto


def attr_of(node: Node, name: str) -> Any:
    stored = node_def_of(node).attr
    if name not in stored:
        raise ValueError(f"Operation '{node.name}' has no attr named '{name}'.")
    field = stored[name].WhichOneof("value")
    if field != "list":
        return tf.as_dtype(stored[name].type) if field == "type" else getattr(stored[name], field)
    groups = stored[name].list.ListFields()
    return [tf.as_dtype(item) if kind.name == "type" else item for kind, items in groups for item in items]


def write_message(path: Any, message: Any, as_text: bool) -> None:
    files.makedirs(files.parent(path) or ".")
    data = (
        text_format.MessageToString(message).encode()
        if as_text
        else message.SerializeToString(deterministic=True)
    )
    files.write_atomic(path, data)


@export("io.write_graph")
def write_graph(graph_or_graph_def: Any, logdir: Any, name: str, as_text: bool = True) -> str:
    """Writes a graph to `logdir/name`, and gives that path."""
    is_graph = isinstance(graph_or_graph_def, Graph)
    path = files.join(logdir, name)
    write_message(path, graph_or_graph_def.as_graph_def() if is_graph else graph_or_graph_def, as_text)
    return path


@export("compat.v1.graph_util.extract_sub_graph")
def extract_sub_graph(graph_def: Any, dest_nodes: Sequence[str]) -> Any:
    """The nodes of a `GraphDef` that the named ones need."""
    if isinstance(dest_nodes, str):
        raise TypeError(f"dest_nodes must be an iterable of strings, but got {dest_nodes!r}.")
    nodes = {node.name: node for node in graph_def.node}
    kept, pending = set(), list(dest_nodes)
    while pending:
        name = pending.pop()
        if name not in nodes:
            raise AssertionError(f"{name} is not in graph")
        if name not in kept:
            kept.add(name)
            pending += [source.lstrip("^").partition(":")[0] for source in nodes[name].input]
    chosen = [node for node in graph_def.node if node.name in kept]
    return GraphDef(node=chosen, library=graph_def.library, versions=graph_def.versions)


@export("make_tensor_proto")
def make_tensor_proto(
    values: Any,
    dtype: Any = None,
    shape: Any = None,
    verify_shape: bool = False,
    allow_broadcast: bool = False,
) -> Any:
    """A `TensorProto` of the values. If they are too few for `shape`, the last stands for the rest."""
    if isinstance(values, messages.TensorProto):
        return values
    if allow_broadcast and verify_shape:
        raise ValueError("allow_broadcast and verify_shape are not both allowed.")
    dtype = None if dtype is None else tf.as_dtype(dtype)
    is_array = isinstance(values, np.ndarray | np.generic) and dtype not in (None, tf.string)
    array = np.asarray(to_array(values.astype(dtype.numpy) if is_array else values, dtype))
    full = array if shape is None else filled(array, shape, verify_shape)
    if allow_broadcast and array.size not in (1, full.size):
        raise TypeError(f"Expected Tensor's shape: {full.shape}, but got {array.shape}.")
    proto = tensors.to_proto(
        array, dtype or stated_dtype(values), typed=array.size == 1 or array.size != full.size
    )
    proto.tensor_shape.CopyFrom(tensors.shape_to_proto(full.shape))
    return proto


@export("make_ndarray")
def make_ndarray(tensor: Any) -> np.ndarray:
    """The values of a `TensorProto`."""
    return np.array(tensors.from_proto(tensor))
