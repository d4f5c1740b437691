"""Loads the object view of a SavedModel, which TensorFlow 2 writes."""

from __future__ import annotations

import functools
from collections.abc import Mapping, Sequence
from typing import Any

from everflow._src.core import errors, nest
from everflow._src.core.specs import TensorSpec
from everflow._src.core.state import state
from everflow._src.core.trackable import Trackable
from everflow._src.core.tracking import ListWrapper, _DictWrapper
from everflow._src.ops.tracked_resources import Asset
from everflow._src.ops.variables import Variable
from everflow._src.saving import attributes, structures
from everflow._src.saving.checkpoint.restoring import restore
from everflow._src.saving.graph_import import elements
from everflow._src.saving.graph_import.gradients import Captured, SavedGradient
from everflow._src.saving.graph_import.importer import Importer
from everflow._src.saving.graph_import.library import UnsupportedOpsError
from everflow._src.saving.graph_import.variables import is_set, unset_variable
from everflow._src.saving.saved_model import load_files
from everflow._src.saving.saved_model import load_objects as objects
from everflow._src.saving.saved_model.load_functions import LoadedFunction, RestoredFunction, python_signature

MAX_LIST_GAPS = 1 << 20  # items that were not saved come back as None

_LISTS = ("trackable_list_wrapper", "trackable_tuple_wrapper")
CONTAINERS = (*_LISTS, "trackable_dict_wrapper")
_RESOURCE_STEPS = ("_create_resource", "_initialize", "_destroy_resource")


class ObjectGraphLoader:
    """`given` has, by node id, objects that exist already, each with the function that gives it a child."""

    def __init__(
        self, folder: str, meta_graph: Any, importer: Importer, given: Mapping[int, Any] | None = None
    ) -> None:
        self._given = given or {}
        self._folder = folder
        self._meta_graph = meta_graph
        self._importer = importer
        self._proto = meta_graph.object_graph_def
        self._concrete: dict[str, LoadedFunction] = {}
        self._gaps = 0
        if not self._proto.nodes:
            raise ValueError("it has no objects")
        self._names = {
            child.node_id: child.local_name for node in self._proto.nodes for child in node.children
        }
        self._objects = [self._created(node_id, node) for node_id, node in enumerate(self._proto.nodes)]

    def load(self, options: Any) -> Any:
        for node_id, (owner, node) in enumerate(zip(self._objects, self._proto.nodes, strict=True)):
            if node_id in self._given:
                for child in node.children:
                    if not _is_slot(child.local_name):
                        self._given[node_id][1](owner, child.local_name, self.object(child.node_id))
            else:
                self._link(owner, node)
        for name in self._importer.library.gradients.values():
            if name in self._proto.concrete_functions:
                self._importer.saved_gradients[name] = functools.partial(self._gradient, name)
        if not options.experimental_skip_checkpoint:
            self._restore(options.allow_partial_checkpoint)
        for resource in self._objects:
            if isinstance(resource, objects.RestoredResource):
                try:
                    resource._initialize()
                except (
                    errors.UnimplementedError,
                    errors.PermissionDeniedError,
                    UnsupportedOpsError,
                ) as error:
                    resource.failure = error
        return self._objects[0]

    def aliases(self) -> dict[str, RestoredFunction | list[LoadedFunction]]:
        """The concrete functions that were saved under each alias, or the function that has just those."""
        found: dict[str, list[LoadedFunction]] = {}
        for name, alias in sorted(self._meta_graph.meta_info_def.function_aliases.items()):
            if name in self._concrete:
                found.setdefault(alias, []).append(self._concrete[name])
        functions = {
            frozenset(map(id, function.concrete_functions)): function
            for function in self._objects
            if isinstance(function, RestoredFunction)
        }
        return {alias: functions.get(frozenset(map(id, traces)), traces) for alias, traces in found.items()}

    def object(self, node_id: int) -> Any:
        if not 0 <= node_id < len(self._objects):
            raise ValueError(f"it refers to the object {node_id}, but has {len(self._objects)}")
        return self._objects[node_id]

    def _created(self, node_id: int, node: Any) -> Any:
        if node_id in self._given:
            return self._given[node_id][0]
        match node.WhichOneof("kind"):
            case "user_object":
                return _user_object(node)
            case "variable":
                return _variable(node.variable)
            case "function":
                concrete = [self._function(name) for name in node.function.concrete_functions]
                name = self._names.get(node_id, "restored_function")
                return RestoredFunction(name, node.function.function_spec, concrete)
            case "bare_concrete_function":
                return self._bare_function(node.bare_concrete_function)
            case "asset":
                stored = self._meta_graph.asset_file_def[node.asset.asset_file_def_index]
                return Asset(load_files.asset_path(self._folder, stored.filename))
            case "constant":
                return self._importer.apply([node.constant.operation])[0]
            case "resource":
                return objects.RestoredResource(node.resource.device)
            case "captured_tensor":
                return Captured(node.captured_tensor.concrete_function, node.captured_tensor.name)
        raise ValueError(f"its object {node_id} is of no known kind")

    def _function(self, name: str) -> LoadedFunction:
        if name not in self._proto.concrete_functions:
            raise ValueError(f"it does not describe its function {name!r}")
        if name not in self._concrete:
            stored = self._proto.concrete_functions[name]

            def describe() -> tuple[Any, Any]:
                stated = structures.decode(stored.canonicalized_input_signature)
                args, kwargs = stated or (self._flat_arguments(name, len(stored.bound_inputs)), {})
                return (tuple(args), dict(kwargs)), structures.decode(stored.output_signature)

            def apply(inputs: list[Any]) -> Sequence[Any]:
                self._importer.check_function(name)
                assert state.graph is not None
                captured = [
                    elements.capture(state.graph, self._captured(node_id)) for node_id in stored.bound_inputs
                ]
                return self._importer.call(name, [*inputs, *captured])

            self._concrete[name] = LoadedFunction(name, describe, apply)
        return self._concrete[name]

    def _flat_arguments(self, name: str, captures: int) -> list[TensorSpec]:
        """Those of a function that was pruned from a graph, which is stored without a signature."""
        proto = self._importer.library.function(name).proto
        arguments, specs = proto.signature.input_arg, []
        for position, argument in enumerate(arguments[: len(arguments) - captures]):
            shapes = proto.arg_attr[position].attr["_output_shapes"].list.shape
            shape = attributes.decode_shape(shapes[0]) if shapes else None
            specs.append(TensorSpec(shape, attributes.decode_dtype(argument.type)))
        return specs

    def _bare_function(self, stored: Any) -> LoadedFunction:
        function = self._function(stored.concrete_function_name)
        function.argument_names = list(stored.argument_keywords)
        if stored.HasField("function_spec"):
            function.python_signature = python_signature(stored.function_spec)
        return function

    def _captured(self, node_id: int) -> Any:
        value = self.object(node_id)
        if isinstance(value, objects.RestoredResource) and value.failure is not None:
            raise value.failure
        if (tensor := objects.captured_tensor(value)) is None:
            raise ValueError(f"A stored function captures the object {node_id}, which is not a tensor.")
        return tensor

    def _gradient(self, name: str) -> SavedGradient:
        stored = self._proto.concrete_functions[name]
        captures = [
            value if isinstance(value := self.object(node_id), Captured) else self._captured(node_id)
            for node_id in stored.bound_inputs
        ]
        results = nest.flatten(structures.decode(stored.output_signature))
        return SavedGradient(captures, [result is not None for result in results])

    def _link(self, owner: Any, node: Any) -> None:
        children = {child.local_name: self.object(child.node_id) for child in node.children}
        for name in filter(_is_slot, list(children)) if type(owner) is objects.RestoredOptimizer else ():
            original_id, _, slot_name = name.removeprefix(objects.SLOT_CHILD).partition("_")
            owner.add_restored_slot(self.object(int(original_id)), slot_name, children.pop(name))
        if type(owner) is ListWrapper:
            self._fill_list(owner, children)
        elif type(owner) is _DictWrapper:
            owner.update(children)
        elif type(owner) is objects._SignatureMap:
            owner._signatures.update(children)
        elif isinstance(owner, Trackable):
            for name, child in children.items():
                _attach(owner, name, child)
        for slot in node.slot_variables:
            variable = self.object(slot.original_variable_node_id)
            owner.add_restored_slot(variable, slot.slot_name, self.object(slot.slot_variable_node_id))
        functions = {
            name: (self.object(pair.save_function), self.object(pair.restore_function))
            for name, pair in node.saveable_objects.items()
        }
        if functions and not isinstance(owner, Variable):
            named = objects.NamedState(functions)
            save, load = functions.get(objects.OWN_TENSORS, (named.serialize, named.restore))
            vars(owner).update(_serialize_to_tensors=save, _restore_from_tensors=load)

    def _fill_list(self, owner: Any, children: dict[str, Any]) -> None:
        # A named tuple also lists its items under their names.
        items = {int(name): child for name, child in children.items() if name.isdecimal()}
        length = max(items, default=-1) + 1
        self._gaps += length - len(items)
        if self._gaps > MAX_LIST_GAPS:
            raise ValueError(f"its lists have more gaps than the limit of {MAX_LIST_GAPS}")
        owner.extend(map(items.get, range(length)))

    def _restore(self, allow_partial: bool) -> None:
        prefix = load_files.variables_prefix(self._folder)
        # A given object need not track the children that were saved, so each is matched by its id.
        known = {
            i: each for i, each in enumerate(self._objects) if self._given and isinstance(each, Trackable)
        }
        restore(self._objects[0], prefix, known=known).expect_partial()
        variables = [value for value in self._objects if isinstance(value, Variable)]
        missing = [variable.name for variable in variables if not is_set(variable.handle._value)]
        if missing and not allow_partial:
            raise AssertionError(
                f"The checkpoint {prefix} has no values for {len(missing)} variables of the model, such as "
                f"{missing[:5]}. To load the rest, use `LoadOptions(allow_partial_checkpoint=True)`."
            )


def _is_slot(name: str) -> bool:
    return name.startswith(objects.SLOT_CHILD)


def _user_object(node: Any) -> Any:
    identifier = node.user_object.identifier
    if identifier in _LISTS:
        return ListWrapper([])
    if identifier == "trackable_dict_wrapper":
        return _DictWrapper({})
    if identifier == "signature_map":
        return objects._SignatureMap()
    if node.slot_variables or any(_is_slot(child.local_name) for child in node.children):
        return objects.RestoredOptimizer()
    is_callable = any(child.local_name == "__call__" for child in node.children)
    return objects._CallableUserObject() if is_callable else objects._UserObject()


def _variable(stored: Any) -> Any:
    return unset_variable(
        stored.name or "Variable",
        attributes.decode_dtype(stored.dtype),
        attributes.decode_shape(stored.shape),
        trainable=stored.trainable,
        synchronization=stored.synchronization,
        aggregation=stored.aggregation,
    )


def _attach(owner: Any, name: str, child: Any) -> None:
    """Makes `child` an attribute, unless its name would hide a part of the owner's own workings."""
    if isinstance(owner, objects.RestoredResource) and name in _RESOURCE_STEPS:
        vars(owner)[name] = child
        return
    if isinstance(child, Trackable):
        owner._track_trackable(child, name, overwrite=True)
    is_taken = name in vars(owner) or hasattr(type(owner), name) or name.startswith("_self_unconditional")
    if name == "__call__" or not is_taken:
        vars(owner)[name] = child
