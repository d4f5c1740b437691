"""The graph view of a SavedModel, which servers and TensorFlow 1 loaders read."""

from __future__ import annotations

import collections
from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np

import everflow as tf
from everflow._src.core import dtypes
from everflow._src.core.conversion import convert_to_tensor
from everflow._src.core.graph import Graph
from everflow._src.core.replay import trace
from everflow._src.core.shapes import TensorShape
from everflow._src.core.specs import TensorSpec
from everflow._src.core.state import overridden
from everflow._src.core.tensor import Tensor
from everflow._src.ops.checkpoint_io import RestoreV2, SaveV2
from everflow._src.ops.tracked_resources import Asset
from everflow._src.ops.variables import Variable
from everflow._src.protos import messages
from everflow._src.saving import structures
from everflow._src.saving.attributes import encode_shape
from everflow._src.saving.checkpoint import writing
from everflow._src.saving.checkpoint.object_graph import attribute_key
from everflow._src.saving.graph_export.nodes import NodeWriter
from everflow._src.saving.saved_model import constants
from everflow._src.saving.saved_model.save_functions import SAVING
from everflow._src.saving.saved_model.save_objects import ObjectView, asset_source, is_resource
from everflow._src.tracing.concrete import ConcreteFunction

_SCALAR = TensorShape([])


def _tensor_name(reference: str) -> str:
    return reference if ":" in reference else f"{reference}:0"


def _tensor_info(spec: Any, references: Iterator[str]) -> Any:
    """The TensorInfo of a value, which takes as many of `references` as it has tensors."""
    if isinstance(spec, TensorSpec | Tensor):
        name, dtype = _tensor_name(next(references)), spec.dtype.as_datatype_enum
        return messages.TensorInfo(name=name, dtype=dtype, tensor_shape=encode_shape(spec.shape))
    parts = [_tensor_info(part, references) for part in tf.nest.flatten(spec, expand_composites=True)]
    if isinstance(spec, tf.SparseTensorSpec):
        fields = ("indices_tensor_name", "values_tensor_name", "dense_shape_tensor_name")
        names = {field: part.name for field, part in zip(fields, parts, strict=True)}
        return messages.TensorInfo(
            coo_sparse=names, dtype=parts[1].dtype, tensor_shape=encode_shape(spec.shape)
        )
    stored = structures.encode(spec).type_spec_value
    return messages.TensorInfo(composite_tensor={"type_spec": stored, "components": parts})


class GraphView:
    """Writes a node for each variable, table, asset and constant, and the calls that use them."""

    def __init__(self, objects: ObjectView, writer: NodeWriter, meta_graph: Any) -> None:
        self._objects, self._writer, self._meta_graph = objects, writer, meta_graph
        self._references: dict[int, str] = {}
        self._fed_paths: dict[str, str] = {}  # by an asset's source, the placeholder that a loader feeds
        self._kept_paths: dict[str, str] = {}  # and the read of the variable that keeps what was fed
        self._initializers: list[str] = []
        self._inputs: dict[str, list[str]] = {}
        for key, function in (objects.signatures or {}).items():  # first, to get their plain names
            arguments = function.graph.arguments
            self._inputs[key] = [self._placeholder(f"{key}_{x.op.name}", x.dtype, x.shape) for x in arguments]
        # OpenVINO looks a variable up by its name first, so no node gets a name that several variables have.
        names = [each.name.removesuffix(":0") for each in objects.graph.objects if isinstance(each, Variable)]
        for name, count in collections.Counter(names).items():
            if count > 1:
                writer.unique(name)
        for path, filename in objects.asset_names.items():
            self._add_asset(path, filename)

    def _placeholder(self, name: str, dtype: dtypes.DType, shape: TensorShape) -> str:
        name = self._writer.unique(name)
        self._writer.add(name, "Placeholder", attrs={"dtype": dtype, "shape": shape})
        return name

    def _variable(self, name: str, dtype: dtypes.DType, shape: TensorShape) -> tuple[str, str]:
        """The names of a new handle and of a read of it."""
        writer = self._writer
        name = writer.unique(name)
        writer.add(name, "VarHandleOp", attrs={"dtype": dtype, "shape": shape, "shared_name": name})
        read = writer.unique(f"{name}/Read/ReadVariableOp")
        writer.add(read, "ReadVariableOp", [name], {"dtype": dtype})
        return name, read

    def _add_asset(self, path: str, filename: str) -> None:
        fed = self._fed_paths[path] = self._placeholder("asset_path_initializer", dtypes.string, _SCALAR)
        handle, self._kept_paths[path] = self._variable("asset_path", dtypes.string, _SCALAR)
        self._initializers.append(self._writer.unique(f"{handle}/Assign"))
        self._writer.add(self._initializers[-1], "AssignVariableOp", [handle, fed], {"dtype": dtypes.string})
        info = _tensor_info(TensorSpec([], dtypes.string), iter([fed]))
        self._meta_graph.asset_file_def.add(filename=filename, tensor_info=info)

    def _captures(self, graph: Graph, while_loading: bool) -> list[str]:
        return [self._reference(self._objects.owner_of(x, graph), while_loading) for x in graph.captured]

    def _reference(self, node_id: int, while_loading: bool = False) -> str:
        value = self._objects.graph.objects[node_id]
        if isinstance(value, Asset):
            return (self._fed_paths if while_loading else self._kept_paths)[asset_source(value)]
        if node_id not in self._references:
            if isinstance(value, Variable):
                reference, _ = self._variable(value.name.removesuffix(":0"), value.dtype, value.shape)
            elif isinstance(value, Tensor):
                reference = self._writer.constant("Const", value._value, value.dtype)  # type: ignore[attr-defined]
            else:
                creator = self._objects.step_of(node_id, "_create_resource").graph
                (reference,) = self._writer.inline(
                    creator, self._captures(creator, True), f"resource_{node_id}"
                )
            self._references[node_id] = reference
        return self._references[node_id]

    def _call(self, graph: Graph, arguments: Sequence[str], while_loading: bool) -> tuple[str, list[str]]:
        inputs = [*arguments, *self._captures(graph, while_loading)]
        return self._writer.call(self._writer.library.call_type(graph), graph, inputs)

    def add_signature(self, key: str, function: ConcreteFunction) -> None:
        signature = self._meta_graph.signature_def[key]
        signature.method_name = constants.PREDICT_METHOD_NAME
        for argument, name in zip(function.graph.arguments, self._inputs[key], strict=True):
            signature.inputs[argument.op.name].CopyFrom(_tensor_info(argument, iter([name])))
        results = iter(self._call(function.graph, self._inputs[key], while_loading=False)[1])
        for name, spec in sorted(function.output_specs.items()):
            signature.outputs[name].CopyFrom(_tensor_info(spec, results))

    def add_init_op(self) -> None:
        for node_id, value in enumerate(list(self._objects.graph.objects)):
            if is_resource(value):
                initializer = self._objects.step_of(node_id, "_initialize").graph
                self._initializers.append(self._call(initializer, [], while_loading=True)[0])
        name, key = self._writer.unique("NoOp"), constants.INIT_OP_SIGNATURE_KEY
        self._writer.add(name, "NoOp", after=self._initializers)
        info = messages.TensorInfo(name=name, tensor_shape=encode_shape(TensorShape(None)))
        self._meta_graph.signature_def[key].outputs[key].CopyFrom(info)

    def add_saver(self, checkpoint_graph: bytes) -> None:
        objects = self._objects.graph
        layout: dict[int, dict[str, tuple[str, dtypes.DType]]] = {}  # each object's keys and dtypes, by name

        def save(prefix: Tensor) -> list[Tensor]:
            tensors = {writing.OBJECT_GRAPH_KEY: convert_to_tensor(checkpoint_graph)}
            for node_id in self._objects.with_state():
                for name, tensor in writing.own_tensors(objects.objects[node_id]).items():
                    key = attribute_key(objects.path(node_id), name)
                    layout.setdefault(node_id, {})[name], tensors[key] = (key, tensor.dtype), tensor
            SaveV2(prefix, list(tensors), np.full(len(tensors), b"", object), *tensors.values())
            return [prefix]

        def restore(prefix: Tensor) -> list[Tensor]:
            entries = [entry for own in layout.values() for entry in own.values()]
            keys, kinds = zip(*entries, (writing.OBJECT_GRAPH_KEY, dtypes.string), strict=True)
            values = iter(RestoreV2(prefix, list(keys), np.full(len(keys), b"", object), dtypes=kinds))
            for node_id, own in layout.items():
                writing.load_tensors(
                    objects.objects[node_id], {name: tf.identity(next(values)) for name in own}
                )
            return [prefix]

        filename = self._placeholder("saver_filename", dtypes.string, _SCALAR)
        with overridden(trace_scope=SAVING):  # a distributed variable is saved as one plain variable
            graphs = [
                trace(step, [TensorSpec([], dtypes.string)], name)
                for step, name in ((save, "_traced_save"), (restore, "_traced_restore"))
            ]
        saved, restored = (self._call(graph, [filename], while_loading=True)[0] for graph in graphs)
        saver = self._meta_graph.saver_def
        saver.filename_tensor_name, saver.save_tensor_name = _tensor_name(filename), _tensor_name(saved)
        saver.restore_op_name, saver.version = restored, saver.V2

    def name_constants(self) -> None:
        """Tells the object view which node holds each of its constants."""
        for node_id, node in enumerate(self._objects.proto.nodes):
            if node.HasField("constant"):
                node.constant.operation = self._reference(node_id)
