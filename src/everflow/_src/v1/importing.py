"""`tf.import_graph_def`: stored nodes become operations with the same names and control edges."""

from __future__ import annotations

import contextlib
import functools
from collections.abc import Mapping, Sequence
from typing import Any

import everflow as tf
from everflow._src.core import errors, log
from everflow._src.core.exports import export
from everflow._src.core.graph import Node, Placeholder
from everflow._src.core.state import overridden, state
from everflow._src.core.tensor import Tensor
from everflow._src.ops.identity import Identity, IdentityN, NoOp
from everflow._src.protos import messages
from everflow._src.saving import attributes
from everflow._src.saving.graph_import.bodies import Source, Step, ancestors
from everflow._src.saving.graph_import.importer import FIRST_WITH_SCALAR_PLACEHOLDERS, Frame, Importer
from everflow._src.saving.graph_import.variables import Reference, read
from everflow._src.v1.default_graph import get_default_graph
from everflow._src.v1.graph import GRADIENT_ATTR
from everflow._src.v1.graph_variables import GraphVariable, VarHandleOp, VarIsInitializedOp
from everflow._src.v1.placeholders import PlaceholderWithDefault

_UNKNOWN = tf.TensorShape(None)


def _handle(node: Any, attrs: Mapping[str, Any], name: str) -> Any:
    own = get_default_graph().unique_name(node.name, mark_as_used=False)
    shared = attrs.get("shared_name")
    shared = own if shared in (None, "", node.name) else shared
    return VarHandleOp(dtype=attrs["dtype"], shape=attrs["shape"], shared_name=shared, name=name)


def _reference(node: Any, inputs: Any, attrs: Mapping[str, Any]) -> list[Any]:
    variable = GraphVariable(_handle(node, attrs, f"{node.name}/handle"))
    variable._name = f"{variable.graph.unique_name(node.name, mark_as_used=False)}:0"
    variable.graph.imported_variables[variable.name] = variable
    return [Reference(variable)]


def _placeholder(producer: int, node: Any, inputs: Any, attrs: Mapping[str, Any]) -> list[Any]:
    shape = attrs.get("shape", _UNKNOWN)
    is_unknown = producer < FIRST_WITH_SCALAR_PLACEHOLDERS and not shape.rank
    return [Placeholder(dtype=attrs["dtype"], shape=_UNKNOWN if is_unknown else shape, name=node.name)]


_OVERRIDES: dict[str, Any] = {
    "PlaceholderV2": functools.partial(_placeholder, FIRST_WITH_SCALAR_PLACEHOLDERS),
    "Variable": lambda node, inputs, attrs: _reference(
        node, inputs, attrs if attrs["shape"].rank else {**attrs, "shape": _UNKNOWN}
    ),
    "PlaceholderWithDefault": lambda node, inputs, attrs: [
        PlaceholderWithDefault(read(inputs[0]), shape=attrs["shape"], name=node.name)
    ],
    "VarHandleOp": lambda node, inputs, attrs: [_handle(node, attrs, node.name)],
    "VariableV2": _reference,
    "VarIsInitializedOp": lambda node, inputs, attrs: [VarIsInitializedOp(*inputs, name=node.name)],
    "IsVariableInitialized": lambda node, inputs, attrs: [inputs[0].variable.is_initialized(node.name)],
}


class _NamingFrame(Frame):
    """Gives each stored node one operation with its name, which is done when all that it became is."""

    def __init__(self, *args: Any) -> None:
        super().__init__(*args)
        graph: Any = state.graph
        self.graph = graph
        self.operations: dict[str, Node] = {}
        # The operations that we add on the way must not take the names of later nodes.
        names = (state.name_scope + name for name in self.body.steps)
        self._reserved: set[str] = graph.reserve_names(names) if graph.is_dataflow else set()

    def _release(self, name: str) -> None:
        if (name := state.name_scope + name) in self._reserved:
            self._reserved.remove(name)
            self.graph.released_names.add(name)

    def apply(self, step: Step) -> None:
        # An op that takes a reference variable from an update has to run after that update.
        updates = [
            source.node
            for source in step.inputs
            if type(self.value(source)) is Reference and self.body.step(source.node).inputs
        ]
        before = [name for name in (*step.controls, *updates) if name in self.outputs]
        start, name = len(self.graph.nodes), state.name_scope + step.name
        if get_default_graph() is not self.graph:  # inside a conditional or loop
            with tf.control_dependencies([self.operations[n] for n in before if n in self.operations]):
                return super().apply(step)
        if self.graph.is_dataflow:
            self._release(step.name)
            name = self.graph.unique_name(step.name, mark_as_used=False)
        with tf.control_dependencies(list(map(self.operation, before))):
            super().apply(step)
            added = self.graph.nodes[start:]
            if added and added[-1].name == name:
                self.operations[step.name] = added.pop()
            own = self.operation(step.name)
        if self.graph.is_dataflow:
            own.waits_for += tuple(node for node in added if node.stateful)
            if GRADIENT_ATTR in step.proto.attr and own.type == step.op != "IdentityN":
                self.graph.annotations.setdefault(own, {})[GRADIENT_ATTR] = step.proto.attr[GRADIENT_ATTR]
            if not self.feeds:  # other inputs may bring other shapes
                self._add_stated_shapes(step)
        return None

    def _add_stated_shapes(self, step: Step) -> None:
        stated = step.proto.attr["_output_shapes"].list.shape if "_output_shapes" in step.proto.attr else ()
        for tensor, shape in zip(self.outputs[step.name], map(attributes.decode_shape, stated), strict=False):
            if isinstance(tensor, Tensor) and tensor.shape.is_compatible_with(shape):
                tensor.set_shape(shape)

    def operation(self, name: str) -> Node:
        if name not in self.operations:
            # The handle of an array that became a list is only a description.
            values = [x if isinstance(x, Tensor) else 0 for x in map(read, self.outputs[name])]
            op = NoOp if not values else Identity if len(values) == 1 else IdentityN
            self._release(name)
            op(*values, name=name)
            self.operations[name] = node = self.graph.nodes[-1]
            if all(isinstance(value, Tensor) for value in self.outputs[name]):
                self.outputs[name] = node.outputs
        return self.operations[name]


def _usable(importer: Importer, steps: list[Step], skips_unknown: bool) -> list[Step]:
    """The steps without those that are refused or, if `skips_unknown`, that we lack, and all that follow."""
    with contextlib.suppress(errors.NotFoundError, errors.PermissionDeniedError):
        importer.library.needs(steps).check("the graph", allow_file_writes=False, allow_network=False)
        return steps
    if not skips_unknown:
        importer.library.needs(steps).check("the graph", allow_file_writes=True, allow_network=True)
    refused, unknown = [], set()
    followers: dict[Step, list[Step]] = {step: [] for step in steps}
    for step in steps:
        for earlier in importer.body.before(step, {}):
            followers.setdefault(earlier, []).append(step)
        needs = importer.library.needs([step])
        if op_types := needs.unsupported | needs.file_writers | needs.network_users:
            refused.append(step)
            unknown |= op_types
    left_out = ancestors(refused, followers.__getitem__)
    # A saver's own ops are built again when it saves, so losing those is not worth a warning.
    if unknown := unknown - {"SaveV2", "MergeV2Checkpoints"}:
        log.get_logger().warning(
            "These op types are unsupported, write files or use the network, "
            "so %d nodes that need them were not imported: %s",
            len(left_out),
            ", ".join(sorted(unknown)),
        )
    return [step for step in steps if step not in left_out]


def import_nodes(
    graph_def: Any, input_map: Any, return_elements: Any, name: str | None, skips_unknown: bool = False
) -> tuple[str, list[Any] | None]:
    """Adds the nodes to the default graph. Gives the prefix of their names, and the elements asked for."""
    if not isinstance(graph_def, messages.GraphDef):
        raise TypeError(f"Argument `graph_def` must be a GraphDef proto, got {type(graph_def).__name__}.")
    if isinstance(return_elements, str):
        raise TypeError("Argument `return_elements` must be a list of strings.")
    graph = get_default_graph()
    with contextlib.nullcontext() if state.graph is graph else graph.as_default():
        overrides = _OVERRIDES | {"Placeholder": functools.partial(_placeholder, graph_def.versions.producer)}
        importer = Importer(graph_def, overrides=overrides if graph.is_dataflow else {})
        feeds = {Source.parse(key): tf.convert_to_tensor(value) for key, value in (input_map or {}).items()}
        if missing := [source.node for source in feeds if source.node not in importer.body.steps]:
            raise ValueError(f"Attempted to map inputs that were not found in graph_def: {missing}")
        steps = importer.body.needed(list(importer.body.steps.values()), set())
        if not graph.is_dataflow:
            steps = [step for step in steps if step.op != "Placeholder" or Source(step.name) not in feeds]
        scope = "import" if name is None else name
        with tf.name_scope(scope) if scope else overridden():
            frame = _NamingFrame(importer, importer.body, feeds)
            frame.run(_usable(importer, steps, skips_unknown))
            for stored in list(frame.outputs):
                frame.operation(stored)
            return state.name_scope, return_elements and [_element(frame, each) for each in return_elements]


def _element(frame: _NamingFrame, name: str) -> Any:
    node, is_tensor, index = name.partition(":")
    if is_tensor and Source.parse(name) in frame.feeds:
        return frame.feeds[Source.parse(name)]
    found = frame.operations.get(node)
    if found is None or (is_tensor and int(index) >= len(found.outputs)):
        raise ValueError(
            f"Requested return {'tensor' if is_tensor else 'node'} '{name}' not found in graph def"
        )
    return found.outputs[int(index)] if is_tensor else found


@export("import_graph_def", "graph_util.import_graph_def")
def import_graph_def(
    graph_def: Any,
    input_map: Mapping[str, Any] | None = None,
    return_elements: Sequence[str] | None = None,
    name: str | None = None,
    op_dict: Any = None,
    producer_op_list: Any = None,
) -> list[Any] | None:
    """Adds stored nodes to the default graph, under `name/`, but none that write files or use the network."""
    return import_nodes(graph_def, input_map, return_elements, name)[1]
