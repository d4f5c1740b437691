"""A graph with its collections, as a `MetaGraphDef`."""

from __future__ import annotations

import dataclasses
from typing import Any

from google.protobuf import text_format
from google.protobuf.message import DecodeError

from everflow._src.core import log
from everflow._src.core.exports import export
from everflow._src.core.graph import Node
from everflow._src.core.state import state
from everflow._src.core.tensor import SymbolicTensor
from everflow._src.protos import messages
from everflow._src.storage import files
from everflow._src.v1.default_graph import get_default_graph
from everflow._src.v1.graph_defs import write_message
from everflow._src.v1.graph_variables import GraphVariable
from everflow._src.v1.importing import import_nodes
from everflow._src.v1.keys import VARIABLE_COLLECTIONS, GraphKeys
from everflow._src.v1.partitions import SaveSliceInfo, slice_info
from everflow._src.v1.queue_runners import QueueRunner

_PLAIN_LISTS = {bytes: "bytes_list", str: "bytes_list", int: "int64_list", float: "float_list"}


def _variable_def(variable: GraphVariable) -> Any:
    part = slice_info(variable)
    return messages.VariableDef(
        save_slice_info_def=part and dataclasses.asdict(part),
        variable_name=variable.handle.name,  # type: ignore[attr-defined]
        initializer_name=variable.initializer.name,
        initial_value_name=getattr(variable.initial_value, "name", ""),
        snapshot_name=variable._snapshot.name,
        is_resource=True,
        trainable=variable.trainable,
        synchronization=variable.synchronization.value,
        aggregation=variable.aggregation.value,
    )


def variable_from_proto(proto: Any, import_scope: str | None) -> GraphVariable:
    """The variable that a `VariableDef` describes, whose nodes are in the default graph."""
    graph, prefix = get_default_graph(), f"{import_scope.rstrip('/')}/" if import_scope else ""
    name = prefix + proto.variable_name
    if name not in graph.imported_variables:
        graph.imported_variables[name] = GraphVariable(graph.get_tensor_by_name(name))
    variable: GraphVariable = graph.imported_variables[name]
    variable._trainable = proto.trainable
    variable._snapshot = graph.get_tensor_by_name(prefix + (proto.snapshot_name or proto.variable_name))
    variable._initializer = graph._find(prefix + proto.initializer_name)
    if proto.HasField("save_slice_info_def"):
        part = proto.save_slice_info_def
        sizes = map(list, (part.full_shape, part.var_offset, part.var_shape))
        vars(variable)["_save_slice_info"] = SaveSliceInfo(prefix + part.full_name, *sizes)
    first = graph._find(prefix + proto.initial_value_name.partition(":")[0])
    variable._initial_value = first and graph.get_tensor_by_name(prefix + proto.initial_value_name)
    return variable


def _store_collection(proto: Any, key: str, items: list[Any]) -> None:
    kinds = {_PLAIN_LISTS.get(type(item)) for item in items}
    if key in VARIABLE_COLLECTIONS and all(isinstance(item, GraphVariable) for item in items):
        proto[key].bytes_list.value.extend(_variable_def(item).SerializeToString() for item in items)
    elif all(isinstance(item, Node | SymbolicTensor | GraphVariable) for item in items):
        proto[key].node_list.value.extend(item.name for item in items)
    elif all(isinstance(item, QueueRunner) for item in items):
        proto[key].bytes_list.value.extend(item.to_proto().SerializeToString() for item in items)
    elif len(kinds) == 1 and (field := kinds.pop()):
        getattr(proto[key], field).value.extend(
            item.encode() if type(item) is str else item for item in items
        )
    else:
        log.get_logger().warning(
            "The collection %r holds objects that cannot be stored, and is left out.", key
        )


@export("compat.v1.train.export_meta_graph")
def export_meta_graph(
    filename: Any = None,
    meta_info_def: Any = None,
    graph_def: Any = None,
    saver_def: Any = None,
    collection_list: Any = None,
    as_text: bool = False,
    graph: Any = None,
    export_scope: str | None = None,
    clear_devices: bool = False,
    clear_extraneous_savers: bool = False,
    strip_default_attrs: bool = False,
    save_debug_info: bool = False,
    **kwargs: Any,
) -> Any:
    """A graph and its collections as a `MetaGraphDef`, which is also written if there is a `filename`."""
    if export_scope or clear_extraneous_savers or save_debug_info:
        raise NotImplementedError(
            "`export_scope`, `clear_extraneous_savers` and `save_debug_info` are not supported."
        )
    if graph is None and state.graph is None:
        raise RuntimeError(
            "Exporting/importing meta graphs is not supported when eager execution is enabled."
        )
    graph = graph or get_default_graph()
    graph_def = graph.as_graph_def(add_shapes=True) if graph_def is None else graph_def
    proto = messages.MetaGraphDef(meta_info_def=meta_info_def, graph_def=graph_def, saver_def=saver_def)
    for node in proto.graph_def.node if clear_devices else ():
        node.device = ""
    for key in graph.get_all_collection_keys() if collection_list is None else collection_list:
        # A saver is stored as `saver_def`, and is built anew by the import.
        if key != GraphKeys.SAVERS and (items := graph.get_collection(key)):
            _store_collection(proto.collection_def, key, items)
    if filename:
        write_message(filename, proto, as_text)
    return proto


def as_meta_graph(meta_graph_or_file: Any) -> Any:
    if isinstance(meta_graph_or_file, messages.MetaGraphDef):
        return meta_graph_or_file
    if not files.exists(meta_graph_or_file):
        raise OSError(f"File does not exist. Received: {meta_graph_or_file}.")
    data = files.read_bytes(meta_graph_or_file)
    try:
        return messages.MetaGraphDef.FromString(data)
    except DecodeError:
        pass  # it may be text
    try:
        return text_format.Parse(data.decode(), messages.MetaGraphDef(), allow_unknown_field=True)
    except (text_format.ParseError, UnicodeDecodeError, RecursionError) as error:
        raise OSError(f"Cannot parse file {meta_graph_or_file}: {error}.") from None


def _is_whole(runner: Any, prefix: str) -> bool:
    """Whether none of a queue runner's operations was left out of the import."""
    names = [runner.queue_name, runner.close_op_name, runner.cancel_op_name, *runner.enqueue_op_name]
    return all(get_default_graph()._find(prefix + name.partition(":")[0]) for name in names)


def import_into_default_graph(meta_graph: Any, import_scope: str | None, input_map: Any = None) -> str:
    """Adds the nodes and the collections, and gives the prefix of the new names."""
    prefix, _ = import_nodes(meta_graph.graph_def, input_map, None, import_scope or "", skips_unknown=True)
    graph = get_default_graph()
    for key, collection in sorted(meta_graph.collection_def.items()):
        kind = collection.WhichOneof("kind")
        if kind is None or key in ("cond_context", "while_context", "savers"):
            continue
        items = list(getattr(collection, kind).value)
        if kind == "node_list":
            names = [prefix + name for name in items]
            items = [graph.as_graph_element(name) for name in names if graph._find(name.partition(":")[0])]
        elif kind == "bytes_list" and key in VARIABLE_COLLECTIONS:
            protos = [messages.parse(messages.VariableDef, item, f"The collection {key!r}") for item in items]
            items = [variable_from_proto(proto, prefix) for proto in protos]
        elif kind == "bytes_list" and key == GraphKeys.QUEUE_RUNNERS:
            protos = [messages.parse(messages.QueueRunnerDef, item, "A queue runner") for item in items]
            items = [QueueRunner.from_proto(proto, prefix) for proto in protos if _is_whole(proto, prefix)]
        graph.get_collection_ref(key).extend(items)
    for variable in graph.get_collection("trainable_variables", prefix):
        variable._trainable = True  # old files do not say so in the variable itself
    return prefix
