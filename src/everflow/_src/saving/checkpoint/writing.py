"""An object graph as the tensors of a bundle."""

from __future__ import annotations

import collections
from collections.abc import Mapping
from typing import Any

from everflow._src.core import dtypes
from everflow._src.core.conversion import convert_to_tensor
from everflow._src.core.state import state
from everflow._src.core.trackable import VARIABLE_VALUE_KEY, Trackable, has_tensors
from everflow._src.ops.checkpoint_io import SaveV2
from everflow._src.protos import messages
from everflow._src.saving.checkpoint import sharding
from everflow._src.saving.checkpoint.object_graph import ObjectGraph, attribute_key

OBJECT_GRAPH_KEY = "_CHECKPOINTABLE_OBJECT_GRAPH"


def name_prefix(trackable: Any) -> str:
    """What precedes an object's own names in a checkpoint: a table's `-keys` is stored as `table-keys`."""
    return getattr(trackable, "_LEGACY_SAVEABLE_NAME", "")


def holds_tensors(trackable: Any) -> bool:
    return isinstance(trackable, Trackable) and has_tensors(trackable)


def own_tensors(trackable: Any) -> dict[str, Any]:
    """An object's state, by the names of its attributes in a checkpoint."""
    if not holds_tensors(trackable):
        if hasattr(type(trackable), "_gather_saveables_for_checkpoint"):
            raise NotImplementedError(
                f"{type(trackable).__name__} gives its state through `_gather_saveables_for_checkpoint`, "
                "which is not supported. Define `_serialize_to_tensors` and `_restore_from_tensors`."
            )
        return {}
    tensors = trackable._serialize_to_tensors()
    return {name_prefix(trackable) + name: convert_to_tensor(value) for name, value in tensors.items()}


def load_tensors(trackable: Any, tensors: Mapping[str, Any]) -> Any:
    """The inverse of `own_tensors`."""
    prefix = name_prefix(trackable)
    return trackable._restore_from_tensors({name.removeprefix(prefix): tensors[name] for name in tensors})


def global_name(variable: Any) -> str:
    """The name by which a name-based checkpoint knows an object."""
    return str(getattr(variable, "name", None) or getattr(variable, "_name", "")).removesuffix(":0")


def serialize(graph: ObjectGraph) -> tuple[Any, dict[str, Any]]:
    """The `TrackableObjectGraph`, and the tensors by their keys."""
    proto = messages.TrackableObjectGraph()
    tensors = {}
    for node_id, trackable in enumerate(graph.objects):
        node = proto.nodes.add(has_checkpoint_values={})
        for name, child_id in graph.children[node_id].items():
            node.children.add(node_id=child_id, local_name=name)
        for name, original_id, slot_id in graph.slots.get(node_id, ()):
            node.slot_variables.add(
                original_variable_node_id=original_id, slot_name=name, slot_variable_node_id=slot_id
            )
        for name, tensor in own_tensors(trackable).items():
            key = attribute_key(graph.path(node_id), name)
            full_name = global_name(trackable) if name == VARIABLE_VALUE_KEY else ""
            node.attributes.add(name=name, full_name=full_name, checkpoint_key=key)
            tensors[key] = tensor
    for node_id in nodes_with_values(proto):
        proto.nodes[node_id].has_checkpoint_values.value = True
    return proto, tensors


def nodes_with_values(proto: Any) -> set[int]:
    """The nodes from which a stored tensor can be reached."""
    parents = collections.defaultdict(list)
    pending = []
    for node_id, node in enumerate(proto.nodes):
        if node.attributes or node.slot_variables or node.HasField("registered_saver"):
            pending.append(node_id)
        for child in node.children:
            parents[child.node_id].append(node_id)
    found = set()
    while pending:
        found.add(node_id := pending.pop())
        pending += parents.pop(node_id, ())
    return found


def write(graph: ObjectGraph, prefix: Any, sharding_callback: Any = None) -> None:
    """Writes the graph's values in one atomic step. In a trace it adds the op that does so."""
    proto, tensors = serialize(graph)
    tensors[OBJECT_GRAPH_KEY] = convert_to_tensor(proto.SerializeToString())
    if sharding_callback is None:
        parts = [sharding.Part(key, "", tensor, 0) for key, tensor in tensors.items()]
    else:
        pairs = zip(proto.nodes, graph.objects, strict=True)
        owners = {each.checkpoint_key: owner for node, owner in pairs for each in node.attributes}
        parts = sharding.parts_of(sharding_callback, tensors, owners)
    names, slices, values, shards = zip(*parts, strict=True)
    inputs = [*(convert_to_tensor(texts, dtypes.string) for texts in (prefix, names, slices)), *values]
    attrs: dict[str, Any] = {"_shards": shards, "_dtypes": tuple(value.dtype for value in values)}
    if state.graph is None:
        # At once, whatever the executor: the caller goes on to record the path.
        SaveV2.execute(inputs, attrs)
    else:
        SaveV2(*inputs, **attrs)
