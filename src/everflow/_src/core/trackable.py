"""Objects that a checkpoint or a SavedModel can hold. Libraries rely on the private names used here."""

from __future__ import annotations

import enum
import functools
from collections.abc import Callable, Mapping
from typing import Any, NamedTuple

VARIABLE_VALUE_KEY = "VARIABLE_VALUE"


class SaveType(enum.StrEnum):
    CHECKPOINT = "checkpoint"
    SAVEDMODEL = "savedmodel"


class TrackableReference(NamedTuple):
    name: str
    ref: Any


class Waiting(dict[Any, Any]):
    """Restores that wait for an object to be made. They hold open files, so copies leave them behind."""

    restore_uid = -1  # of the newest restore that has reached the owner

    def __reduce__(self) -> Any:
        return Waiting, ()


class Trackable:
    """A node of an object graph: it has named children, and may have tensors of its own.

    Its bookkeeping is made on first need, so a subclass does not have to call any constructor.
    """

    @property
    def _unconditional_dependency_names(self) -> dict[str, Any]:
        return vars(self).setdefault("_self_unconditional_dependency_names", {})  # type: ignore[no-any-return]

    @property
    def _checkpoint_dependencies(self) -> list[TrackableReference]:
        return [TrackableReference(*item) for item in self._unconditional_dependency_names.items()]

    _unconditional_checkpoint_dependencies = _checkpoint_dependencies

    @property
    def _deferred_dependencies(self) -> Waiting:
        """By a child's name, the places in checkpoints that wait for it. Under None, those for any child."""
        return vars(self).setdefault("_self_unconditional_deferred_dependencies", Waiting())  # type: ignore[no-any-return]

    @property
    def _setattr_tracking(self) -> bool:
        return getattr(self, "_self_setattr_tracking", True)

    @_setattr_tracking.setter
    def _setattr_tracking(self, value: bool) -> None:
        vars(self)["_self_setattr_tracking"] = value

    @property
    def _object_identifier(self) -> str:
        """The kind of user object that a SavedModel records."""
        return "_generic_user_object"

    def _maybe_initialize_trackable(self) -> None:
        vars(self).setdefault("_self_unconditional_dependency_names", {})

    def _no_dependency(self, value: Any) -> Any:
        return value

    def _lookup_dependency(self, name: str, cached_dependencies: Mapping[str, Any] | None = None) -> Any:
        return (cached_dependencies or self._unconditional_dependency_names).get(name)

    def _track_trackable(self, trackable: Any, name: str, overwrite: bool = False) -> Any:
        """Makes `trackable` the child called `name`, and gives it the values that were waiting for it."""
        if not isinstance(trackable, Trackable):
            raise TypeError(f"Only a Trackable can be tracked, got {type(trackable).__name__} for {name!r}.")
        children = self._unconditional_dependency_names
        if children.get(name, trackable) is not trackable and not overwrite:
            raise ValueError(f"Another object is already tracked as {name!r}. Pass `overwrite=True`.")
        if name not in children:
            self._handle_deferred_dependencies(name, trackable)
        children[name] = trackable
        return trackable

    def _add_variable_with_custom_getter(
        self, name: str, getter: Callable[..., Any], overwrite: bool = False, **options: Any
    ) -> Any:
        """Tracks what `getter(name=name, **options)` makes. A waiting restore then gives it its value."""
        variable = getter(name=name, **options)
        if overwrite and not isinstance(variable, Trackable):
            return variable
        return self._track_trackable(variable, name, overwrite)

    def _handle_deferred_dependencies(self, name: str, trackable: Trackable) -> None:
        waiting = vars(self).get("_self_unconditional_deferred_dependencies")
        if waiting:
            positions = [*waiting.get(name, ()), *waiting.get(None, ())]
            for position in sorted(positions, key=lambda position: -position.restore_uid):
                position.restore(trackable)
            waiting.pop(name, None)

    def _add_trackable_child(self, name: str, value: Any) -> None:
        """How a loader attaches a child."""
        self._track_trackable(value, name, overwrite=True)

    def _trackable_children(self, save_type: str = SaveType.CHECKPOINT, **kwargs: Any) -> dict[str, Any]:
        return dict(self._unconditional_dependency_names)

    def _serialize_to_tensors(self) -> dict[str, Any]:
        """The object's own state, by name. Only objects that have some define it."""
        raise NotImplementedError

    def _restore_from_tensors(self, restored_tensors: Mapping[str, Any]) -> Any:
        """Takes the state that `_serialize_to_tensors` gave."""
        raise NotImplementedError


class TrackableFunction(Trackable):
    """A traced function, which a SavedModel finds even where it is an attribute of a class."""

    def _trackable_children(self, save_type: str = SaveType.CHECKPOINT, **kwargs: Any) -> dict[str, Any]:
        return {}


def has_tensors(trackable: Trackable) -> bool:
    """Whether an object has state of its own."""
    method = trackable._serialize_to_tensors
    return getattr(method, "__func__", method) is not Trackable._serialize_to_tensors


def no_automatic_dependency_tracking(method: Callable[..., Any]) -> Callable[..., Any]:
    """A decorator: the attributes that the method sets are neither wrapped nor tracked."""

    @functools.wraps(method)
    def untracked(self: Any, *args: Any, **kwargs: Any) -> Any:
        previous = getattr(self, "_self_setattr_tracking", True)
        vars(self)["_self_setattr_tracking"] = False
        try:
            return method(self, *args, **kwargs)
        finally:
            vars(self)["_self_setattr_tracking"] = previous

    return untracked
