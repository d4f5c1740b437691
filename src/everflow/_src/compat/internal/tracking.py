"""`tf.__internal__.tracking` and `tf.__internal__.saved_model`."""

from __future__ import annotations

import contextlib
import functools
from collections.abc import Callable, Mapping, Sequence
from typing import Any, NamedTuple

import everflow as tf
from everflow._src.core import nest, tracking
from everflow._src.core.exports import export
from everflow._src.core.held_weights import has_weights
from everflow._src.core.trackable import VARIABLE_VALUE_KEY, SaveType, TrackableReference, has_tensors
from everflow._src.core.tracking import TrackableDataStructure, _TupleWrapper, wrap_or_unwrap
from everflow._src.saving.checkpoint.object_graph import ObjectGraph, children_of
from everflow._src.saving.saved_model import load_files
from everflow._src.saving.saved_model.load import load_partial
from everflow._src.saving.saved_model.load_object_graph import CONTAINERS
from everflow._src.saving.saved_model.save import save_and_return_nodes

export("__internal__.tracking.TrackableDataStructure")(TrackableDataStructure)
export("__internal__.tracking.TrackableReference")(TrackableReference)
export("__internal__.tracking.wrap")(wrap_or_unwrap)
export("__internal__.saved_model.load_partial")(load_partial)
export("python.saved_model.save.save_and_return_nodes")(save_and_return_nodes)


@functools.cache
def _tracked_tuple_class(kind: type) -> type:
    members: dict[str, Any] = {
        "__new__": lambda cls, items: tuple.__new__(cls, items),
        "__class__": property(lambda self: kind),
        "__reduce_ex__": lambda self, protocol: (_tracked_tuple, (self.__wrapped__,)),
    }
    if hasattr(kind, "_make"):  # so that `_replace` gives a plain namedtuple
        members["_make"] = kind._make
    return type(kind.__name__, (_TupleWrapper, kind), members)


def _tracked_tuple(items: tuple[Any, ...]) -> Any:
    """A tuple, or a namedtuple, that is its own wrapper."""
    return _tracked_tuple_class(type(items))(items)


@export("__internal__.tracking.sticky_attribute_assignment")
def sticky_attribute_assignment(trackable: Any, name: str, value: Any) -> Any:
    """Tracks `value` as the child `name` if it can be tracked, and gives what to store in its place."""
    stored = tracking.sticky_attribute_assignment(trackable, name, value)
    if not isinstance(stored, tuple) or has_weights(stored) or isinstance(value, tracking.NoDependency):
        return stored
    # Keras 2 would not see the layers in a plain tuple, and so would not train them.
    holds_layers = any(isinstance(leaf, tf.Module) for leaf in nest.flatten(stored))
    return _tracked_tuple(stored) if holds_layers else stored


@export("__internal__.train.update_checkpoint_state")
def update_checkpoint_state(*args: Any, save_relative_paths: bool = False, **kwargs: Any) -> None:
    """Rewrites a folder's `checkpoint` file. Its paths are always relative, which every reader resolves."""
    tf.compat.v1.train.update_checkpoint_state(*args, **kwargs)


@export("__internal__.tracking.ObjectGraphView")
class ObjectGraphView:
    """The objects that a checkpoint of `root` would hold."""

    def __init__(self, root: Any) -> None:
        self.root = root

    def list_children(self, obj: Any, save_type: str = SaveType.CHECKPOINT, **kwargs: Any) -> list[Any]:
        return [TrackableReference(*child) for child in children_of(obj, save_type, **kwargs).items()]

    def breadth_first_traversal(self) -> tuple[list[Any], Mapping[Any, tuple[TrackableReference, ...]]]:
        """The objects, and for each of them the references that lead to it."""
        paths = ObjectGraph(self.root).references()
        return list(paths), paths


@export("__internal__.tracking.DelegatingTrackableMixin")
class DelegatingTrackableMixin:
    """Makes an object look like the one that it wraps, in checkpoints and SavedModels."""

    def __init__(self, trackable_obj: Any) -> None:
        self._trackable = trackable_obj

    @property
    def _unconditional_dependency_names(self) -> Any:
        return self._trackable._unconditional_dependency_names

    @property
    def _deferred_dependencies(self) -> Any:
        return self._trackable._deferred_dependencies

    def _handle_deferred_dependencies(self, name: str, trackable: Any) -> None:
        self._trackable._handle_deferred_dependencies(name, trackable)

    def _trackable_children(self, save_type: str = SaveType.CHECKPOINT, **kwargs: Any) -> Any:
        return self._trackable._trackable_children(save_type, **kwargs)


@export("__internal__.tracking.CheckpointInitialValueCallable")
class CheckpointInitialValueCallable:
    """An initializer that gives a variable's value in a checkpoint."""

    def __init__(self, checkpoint_position: Any) -> None:
        self.checkpoint_position = checkpoint_position

    @property
    def restore_uid(self) -> Any:
        return self.checkpoint_position.restore_uid

    def __call__(self, shape: Any = None, dtype: Any = None, shard_info: Any = None) -> Any:
        return self.checkpoint_position.value_tensors()[VARIABLE_VALUE_KEY]


class _Spec(NamedTuple):
    name: str
    tensor: Any


class _Saveable:
    """An object's own tensors as they are now, in order."""

    def __init__(self, trackable: Any) -> None:
        self._trackable = trackable
        self.specs = [_Spec(*item) for item in trackable._serialize_to_tensors().items()]

    def restore(self, restored_tensors: Sequence[Any], restored_shapes: Any) -> Any:
        pairs = zip(self.specs, restored_tensors, strict=True)
        tensors = {spec.name: tf.convert_to_tensor(value, spec.tensor.dtype) for spec, value in pairs}
        return self._trackable._restore_from_tensors(tensors)


@export("__internal__.tracking.saveable_objects_from_trackable")
def saveable_objects_from_trackable(obj: Any) -> dict[str, Callable[[], _Saveable]]:
    """By name, a function that makes the saveable for an object's own state, if it has any."""
    name = getattr(obj, "_LEGACY_SAVEABLE_NAME", "")
    return {name: functools.partial(_Saveable, obj)} if has_tensors(obj) else {}


@export("__internal__.saved_model.parse_saved_model")
def parse_saved_model(export_dir: Any) -> Any:
    """The `SavedModel` message in a folder."""
    with load_files.one_version(export_dir) as folder:
        return load_files.read_saved_model(folder)


@export("__internal__.saved_model.load.registered_identifiers")
def registered_identifiers() -> Sequence[str]:
    """The kinds of user object that take their children through `get_setter`."""
    return CONTAINERS


@export("__internal__.saved_model.load.get_setter")
def get_setter(proto: Any) -> Callable[[Any, str, Any], None] | None:
    """The function that gives a child to a container of this kind."""
    return _add_child if proto.identifier in CONTAINERS else None


def _add_child(owner: Any, name: str, child: Any) -> None:
    owner._add_trackable_child(name, child)


@export("__internal__.saved_model.load.VersionedTypeRegistration")
class VersionedTypeRegistration(NamedTuple):
    """How a library would make the stand-in for a saved object."""

    object_factory: Callable[[Any], Any]
    version: int
    min_producer_version: int
    min_consumer_version: int
    bad_consumers: Any = None
    setter: Callable[[Any, str, Any], None] = setattr


@export("__internal__.saved_model.load.register_revived_type")
def register_revived_type(identifier: str, predicate: Callable[[Any], bool], versions: Sequence[Any]) -> None:
    """Keras offers stand-ins for its optimizers here. They go unused: our loader has its own."""


@export("__internal__.load_context")
def load_context(load_options: Any) -> contextlib.AbstractContextManager[None]:
    """A block in which a model is loaded. Our loader takes its options as an argument, and not from here."""
    return contextlib.nullcontext()
