"""The object view of a SavedModel, which `tf.saved_model.load` reads."""

from __future__ import annotations

import dataclasses
import functools
import os
import posixpath
import re
from collections.abc import Iterator
from typing import Any

from everflow._src.core import dtypes, log, nest
from everflow._src.core.graph import Graph, Node
from everflow._src.core.replay import nested_nodes
from everflow._src.core.tensor import EagerTensor, Tensor, handle_of
from everflow._src.core.trackable import SaveType
from everflow._src.ops.tracked_resources import Asset, TrackableResource
from everflow._src.ops.variables import Variable
from everflow._src.protos import messages
from everflow._src.saving import structures
from everflow._src.saving.attributes import encode_shape
from everflow._src.saving.checkpoint import writing
from everflow._src.saving.checkpoint.object_graph import ObjectGraph, children_of
from everflow._src.saving.checkpoint.python_state import PythonState
from everflow._src.saving.graph_export.callbacks import PYTHON_OPS
from everflow._src.saving.graph_export.library import CustomGradient, Library
from everflow._src.saving.saved_model import save_functions, save_signatures
from everflow._src.saving.saved_model.load_objects import SLOT_CHILD, _SignatureMap, captured_tensor
from everflow._src.saving.saved_model.save_options import SaveOptions, VariablePolicy
from everflow._src.saving.saved_model.save_state import state_functions
from everflow._src.tracing.concrete import ConcreteFunction
from everflow._src.tracing.function import Function

_WAY_OUT = (
    "Every variable, table and other resource that a saved function uses must be reachable from the saved "
    "object: assign it to an attribute of that object, or of one that it holds."
)


@dataclasses.dataclass(eq=False)
class _ForwardTensor:
    """A tensor of one function that the function of a custom gradient uses."""

    function_name: str
    name: str


class _CapturedDataset(TrackableResource):
    """A dataset that a function uses. A loaded model builds its pipeline anew."""

    def __init__(self, variant: EagerTensor) -> None:
        super().__init__("CPU")
        self._resource_handle = variant

    def _create_resource(self) -> Any:
        return self._resource_handle._value.rebuilt()


def is_resource(value: Any) -> bool:
    return isinstance(value, TrackableResource) and value.resource_handle is not None


def _has_graph_state(value: Any) -> bool:
    return writing.holds_tensors(value) and not isinstance(value, PythonState)


def _unwrapped(child: Any) -> Any:
    """A weight of Keras 3 is saved as the variable that it wraps, which is what functions capture."""
    if isinstance(child, Variable) or not hasattr(type(child), "_should_act_as_resource_variable"):
        return child
    return child.value if isinstance(getattr(child, "value", None), Variable) else child


def _capture_key(tensor: Any) -> int:
    return id(tensor._value if tensor.dtype is dtypes.resource else tensor)


def _is_private_python(name: str, child: Any) -> bool:
    """Whether it is a helper that cannot be saved, such as that with which a Keras 2 layer was adapted."""
    if not (re.match("_[a-z]", name) and isinstance(child, Function)):
        return False
    traces = child._cache.traces.copy().values()
    return any(node.type in PYTHON_OPS for trace in traces for node in _all_nodes(trace.graph))


class ObjectView:
    """Everything that is saved, numbered. `describe` adds the functions to the library."""

    def __init__(self, root: Any, signatures: Any, library: Library, options: SaveOptions) -> None:
        self._root, self._library, self._options = root, library, options
        self._traces: dict[int, list[ConcreteFunction]] = {}
        self._cache: dict[Any, Any] = {}  # libraries keep in it what they trace during one save
        self.signatures = None if signatures is None else save_signatures.signature_map(signatures)
        self.graph = ObjectGraph(root, self._children)
        # TensorFlow restores slots only to a Keras 2 optimizer, but a child to any object.
        for owner_id, slots in self.graph.slots.items():
            for name, original_id, slot_id in slots:
                self.graph.children[owner_id][f"{SLOT_CHILD}{original_id}_{name}"] = slot_id
        self.asset_names: dict[str, str] = {}  # by the path of the file
        self.proto = messages.SavedObjectGraph()
        self._owners: dict[int, int] = {}
        for node_id, value in enumerate(self.graph.objects):
            if (tensor := captured_tensor(value)) is not None:
                self._owners.setdefault(_capture_key(tensor), node_id)

    def _children(self, owner: Any) -> dict[str, Any]:
        children = children_of(owner, SaveType.SAVEDMODEL, cache=self._cache)
        untraced = [f for f in children.values() if isinstance(f, Function) and not f._cache.traces]
        if any([self.traces_of(function) for function in untraced]) and not is_resource(owner):  # noqa: C419
            # A first trace may create variables.
            children = children_of(owner, SaveType.SAVEDMODEL, cache=self._cache) | children
        for name in [name for name, child in children.items() if _is_private_python(name, child)]:
            log.get_logger().warning("`%s` runs Python code, and is left out of the SavedModel.", name)
            del children[name]
        if owner is self._root:
            if not isinstance(children.get(save_signatures.ATTRIBUTE, _SignatureMap()), _SignatureMap):
                raise ValueError(
                    f"Cannot save an object that has an attribute named '{save_signatures.ATTRIBUTE}', which "
                    "is reserved for the signatures of a loaded model. Rename or delete it."
                )
            if self.signatures is None:
                self.signatures = save_signatures.signature_map(save_signatures.default_signatures(children))
            children[save_signatures.ATTRIBUTE] = self.signatures
        return {name: save_signatures.stored_form(_unwrapped(child)) for name, child in children.items()}

    def traces_of(self, function: Function) -> list[ConcreteFunction]:
        if id(function) not in self._traces:
            self._traces[id(function)] = save_functions.traces_of(function)
            self._cache[id(function), "kept alive"] = function
        return self._traces[id(function)]

    def step_of(self, resource_id: int, name: str) -> ConcreteFunction:
        """A resource's `_create_resource` or `_initialize`."""
        return self.traces_of(self.graph.objects[self.graph.children[resource_id][name]])[0]

    def with_state(self) -> list[int]:
        """The objects whose own tensors a graph can read and write."""
        return [i for i, value in enumerate(self.graph.objects) if _has_graph_state(value)]

    def owner_of(self, tensor: Tensor, user: Graph) -> int:
        """The object that stands for a captured tensor. A plain value becomes a new constant."""
        if not isinstance(tensor, EagerTensor):
            raise ValueError(f"`{user.name}` cannot be saved, as it uses {tensor!r} of another function.")
        key = _capture_key(tensor)
        if key not in self._owners and hasattr(tensor._value, "rebuilt"):
            self._owners[key] = self._add_dataset(_CapturedDataset(tensor))
        if key not in self._owners:
            if tensor.dtype in (dtypes.resource, dtypes.variant):
                raise _untracked(user, _described(tensor))
            self._owners[key] = self.graph.add(tensor, "constant")
        return self._owners[key]

    def _add_dataset(self, resource: _CapturedDataset) -> int:
        node_id = self.graph.add(resource, f"dataset_{len(self.graph.objects)}")
        for name, step in children_of(resource, SaveType.SAVEDMODEL).items():
            self.graph.children[node_id][name] = self.graph.add(step, name, node_id)
        return node_id

    def describe(self) -> None:
        """Gives every object that is not yet in `proto` its node."""
        while len(self.proto.nodes) < len(self.graph.objects):
            node_id = len(self.proto.nodes)
            self._describe(self.proto.nodes.add(), node_id, self.graph.objects[node_id])

    def _describe(self, node: Any, node_id: int, value: Any) -> None:
        for name, child_id in self.graph.children[node_id].items():
            node.children.add(node_id=child_id, local_name=name)
        if isinstance(value, Variable):
            self._describe_variable(node.variable, value)
            return
        if isinstance(value, Asset):
            node.asset.asset_file_def_index = self._asset_index(value)
        elif isinstance(value, Function):
            traces = self.traces_of(value)
            may_make_tables = self.graph.path(node_id).endswith("_create_resource")
            node.function.concrete_functions.extend(self._add_trace(each, may_make_tables) for each in traces)
            node.function.function_spec.CopyFrom(save_functions.function_spec(value, traces))
        elif isinstance(value, ConcreteFunction):
            self._describe_bare_function(node.bare_concrete_function, value)
        elif isinstance(value, Tensor):
            node.constant.SetInParent()  # the graph view names its operation
        elif isinstance(value, _ForwardTensor):
            node.captured_tensor.name, node.captured_tensor.concrete_function = (
                value.name,
                value.function_name,
            )
        elif is_resource(value):
            node.resource.device = getattr(value, "_resource_device", "")
        else:
            has_slots = node_id in self.graph.slots
            node.user_object.identifier = "_generic_user_object" if has_slots else value._object_identifier
            node.user_object.version.producer = node.user_object.version.min_consumer = 1
        if _has_graph_state(value):
            self._describe_state(node, value)

    def _describe_variable(self, proto: Any, variable: Variable) -> None:
        proto.dtype = variable.dtype.as_datatype_enum
        proto.shape.CopyFrom(encode_shape(variable.shape))
        proto.name = variable.name.removesuffix(":0")
        proto.trainable = bool(variable.trainable)
        proto.synchronization, proto.aggregation = variable.synchronization.value, variable.aggregation.value
        if self._options.experimental_variable_policy is not VariablePolicy.NONE:
            proto.device = variable.device

    def _asset_index(self, asset: Asset) -> int:
        path = asset_source(asset)
        if path not in self.asset_names:
            name = base = posixpath.basename(path)
            taken, count = set(self.asset_names.values()), 0
            while name in taken:
                count += 1
                name = f"{base}_{count}"
            self.asset_names[path] = name
        return list(self.asset_names).index(path)

    def _describe_bare_function(self, proto: Any, function: ConcreteFunction) -> None:
        if (problem := save_functions.input_problem(function)) is not None:
            raise ValueError(f"The concrete function `{function.graph.name}` cannot be saved. {problem}")
        names = [tensor.op.name for tensor in function.graph.arguments]
        is_signature = any(function is each for each in (self.signatures or {}).values())
        proto.concrete_function_name = self._add_trace(function)
        proto.argument_keywords.extend(names)
        proto.allowed_positional_arguments = 0 if is_signature and len(names) > 1 else len(names)
        proto.function_spec.CopyFrom(save_functions.bare_function_spec(function))

    def _describe_state(self, node: Any, owner: Any) -> None:
        name, save, restore = state_functions(owner)
        proto = node.saveable_objects[name]
        proto.save_function, proto.restore_function = (
            self.graph.add(save, "save"),
            self.graph.add(restore, "load"),
        )

    @functools.cached_property
    def _initialized_slots(self) -> set[Any]:
        """Of the tables that a resource's `_initialize` fills by name, as that of a wrapped model does."""
        ids = [i for i, value in enumerate(self.graph.objects) if isinstance(value, TrackableResource)]
        steps = [self.step_of(i, "_initialize").graph for i in ids if "_initialize" in self.graph.children[i]]
        return {node.attrs.get("_slot") for step in steps for node in _all_nodes(step)}

    def _add_trace(self, function: ConcreteFunction, may_make_tables: bool = False) -> str:
        graph = function.graph
        for node in () if may_make_tables else _all_nodes(graph):
            slot = node.attrs.get("_slot")
            if getattr(slot, "table", None) is not None and slot not in self._initialized_slots:
                raise _untracked(graph, f"the table '{node.name}' of an imported graph")
        name = self._library.name_of(graph)
        bound = [self.owner_of(tensor, graph) for tensor in function.captured]
        self._add_concrete(name, function.structured_input_signature, function.output_specs, bound)
        return name

    def _add_concrete(self, name: str, inputs: Any, outputs: Any, bound: list[int]) -> None:
        stored = messages.SavedConcreteFunction(
            bound_inputs=bound,
            canonicalized_input_signature=structures.encode(inputs),
            output_signature=structures.encode(outputs),
        )
        self.proto.concrete_functions[name].CopyFrom(stored)

    def add_gradient(self, gradient: CustomGradient) -> None:
        function, writer = save_functions.gradient_function(gradient.node), gradient.writer
        bound = []
        for tensor, source in zip(function.saved, writer.references_of(function.saved), strict=True):
            name = writer.identity("saved", source, tensor.dtype).split(":")[0] if ":" in source else source
            forward = _ForwardTensor(self._library.function_names[writer], f"{name}:0")
            bound.append(self.graph.add(forward, name))
        bound += [self.owner_of(tensor, function.graph) for tensor in function.graph.captured]
        name = self._library.name_of(function.graph)
        self._add_concrete(name, (function.inputs, {}), function.outputs, bound)
        registered = self._library.graph_def.library.registered_gradients
        registered.add(gradient_func=name, registered_op_type=gradient.op_type)

    def aliases(self) -> dict[str, str]:
        """The alias of each stored function that the options give one."""
        found = {}
        for alias, given in self._options.function_aliases.items():
            for function in nest.flatten(given):
                if not isinstance(function, Function | ConcreteFunction):
                    raise TypeError(f"The alias {alias!r} must be of a tf.function, got {function!r}.")
                traces = self.traces_of(function) if isinstance(function, Function) else [function]
                found.update({self._library.name_of(trace.graph): alias for trace in traces})
        return found


def asset_source(asset: Asset) -> str:
    return os.fsdecode(asset.asset_path.numpy())


def _all_nodes(graph: Graph) -> Iterator[Node]:
    return nested_nodes(graph, lambda each: each.nodes)


def _described(tensor: Tensor) -> str:
    reference = getattr(handle_of(tensor), "variable", None)
    if reference is not None and (variable := reference()) is not None:
        return f"the variable '{variable.name}' of shape {variable.shape}"
    return f"a {type(tensor._value).__name__}"  # type: ignore[attr-defined]


def _untracked(user: Graph, what: str) -> AssertionError:
    return AssertionError(
        f"Tried to export a function which references an 'untracked' resource: `{user.name}` uses {what}. "
        + _WAY_OUT
    )
