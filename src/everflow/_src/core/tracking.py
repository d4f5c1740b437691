"""Tracking by assignment: `AutoTrackable`, and the wrappers of the lists and dicts that it is given.

A wrapper is a view of the user's own container, so both see every change. Its `__class__` is that
of the container, which is how `nest` and `tf.function` come to treat the two alike.
"""

from __future__ import annotations

import collections
import copy
import operator
import reprlib
import warnings
from collections.abc import Callable, Iterable, Iterator, Mapping, MutableMapping
from contextlib import suppress
from typing import Any

from everflow._src.core.held_weights import HeldWeights
from everflow._src.core.trackable import SaveType, Trackable, TrackableFunction

_WRAPPED_TYPES = (dict, collections.OrderedDict)


class NoDependency:
    """Marks a value that is to be stored as it is, and left out of checkpoints."""

    __slots__ = ("value",)

    def __init__(self, value: Any) -> None:
        self.value = value


def _needs_tracking(value: Any) -> bool:
    if type(value) in _WRAPPED_TYPES or isinstance(value, list | Trackable | NoDependency):
        return True
    return isinstance(value, tuple) and any(map(_needs_tracking, value))


def wrap_or_unwrap(value: Any) -> Any:
    """The trackable form of a container. Anything else stays as it is."""
    if isinstance(value, NoDependency):
        return value.value
    if isinstance(value, Trackable) or not _needs_tracking(value):
        return value
    if isinstance(value, tuple):
        return _TupleWrapper(value)
    return ListWrapper(value) if isinstance(value, list) else _DictWrapper(value)


def _stored_form(value: Any) -> Any:
    # A tuple cannot change, so its user keeps a real one and only the object graph sees the wrapper.
    return value.__wrapped__ if type(value) is _TupleWrapper else value


def sticky_attribute_assignment(trackable: Trackable, name: str, value: Any) -> Any:
    """Tracks `value` as the child `name` if it can be tracked, and gives what to store in its place."""
    if isinstance(value, NoDependency):
        return value.value
    value = wrap_or_unwrap(value)
    if isinstance(value, Trackable):
        trackable._track_trackable(value, name=name, overwrite=True)
    return _stored_form(value)


class AutoTrackable(Trackable):
    """Tracks whatever is assigned to its attributes."""

    def __setattr__(self, name: str, value: Any) -> None:
        if getattr(self, "_self_setattr_tracking", True) and vars(self).get(name) is not value:
            value = sticky_attribute_assignment(self, name, value)
        super().__setattr__(name, value)

    def __delattr__(self, name: str) -> None:
        self._delete_tracking(name)
        super().__delattr__(name)

    def _delete_tracking(self, name: str) -> None:
        self._unconditional_dependency_names.pop(name, None)

    def _no_dependency(self, value: Any) -> Any:
        return NoDependency(value)

    def _add_trackable_child(self, name: str, value: Any) -> None:
        setattr(self, name, value)

    def _trackable_children(self, save_type: str = SaveType.CHECKPOINT, **kwargs: Any) -> dict[str, Any]:
        children = super()._trackable_children(save_type, **kwargs)
        if save_type != SaveType.SAVEDMODEL:
            return children
        others = {name: child for name, child in children.items() if not isinstance(child, TrackableFunction)}
        return others | dict(_functions_of(self))


def _functions_of(owner: Any) -> Iterator[tuple[str, TrackableFunction]]:
    for name in dir(owner):
        value = None
        # A property may be deprecated, or fail until its object is built.
        with suppress(Exception), warnings.catch_warnings(action="ignore"):
            value = getattr(owner, name)
        if isinstance(value, TrackableFunction):
            yield name, value


class TrackableDataStructure(Trackable, HeldWeights):
    """What the wrappers share. Items are tracked as they arrive, which lets a waiting restore fill them."""

    __wrapped__: Any

    @property
    def _values(self) -> list[Any]:
        items = self.__wrapped__
        if isinstance(items, Mapping):
            with suppress(TypeError):  # Keras orders weights by key, where keys have an order.
                items = dict(sorted(items.items(), key=operator.itemgetter(0)))
            items = items.values()
        return [wrap_or_unwrap(item) for item in items]

    def _adopt(self, name: Any, value: Any) -> Any:
        if isinstance(value, NoDependency):
            vars(self).setdefault("_self_left_out", set()).add(name)
            return value.value
        if isinstance(name, str):
            return sticky_attribute_assignment(self, name, value)
        return _stored_form(wrap_or_unwrap(value))

    def _checked_children(self, items: Iterable[tuple[Any, Any]], problem: str) -> dict[str, Any]:
        """The children, provided that they are still the items under the names they arrived with."""
        children = self._unconditional_dependency_names
        left_out = vars(self).get("_self_left_out", ())
        present = {
            name: id(item)
            for name, item in items
            if name in children or (name not in left_out and _needs_tracking(item))
        }
        if present != {name: id(_stored_form(child)) for name, child in children.items()}:
            raise ValueError(f"Unable to save the object {reprlib.repr(self.__wrapped__)}: {problem}")
        return dict(children)

    def __reduce_ex__(self, protocol: Any) -> Any:
        return type(self), (self.__wrapped__,)

    def __copy__(self) -> Any:
        return type(self)(copy.copy(self.__wrapped__))  # type: ignore[call-arg]


def _forward(*names: str) -> Callable[[Any], Any]:
    """A class decorator that passes the named methods on to the wrapped container."""

    def method(name: str) -> Callable[..., Any]:
        def forwarded(self: Any, *args: Any, **kwargs: Any) -> Any:
            plain = [arg.__wrapped__ if type(arg) is type(self) else arg for arg in args]
            return getattr(self.__wrapped__, name)(*plain, **kwargs)

        return forwarded

    def decorate(cls: Any) -> Any:
        for name in names:
            setattr(cls, name, method(name))
        return cls

    return decorate


@_forward("__eq__", "__ne__", "__lt__", "__le__", "__gt__", "__ge__", "__add__", "__mul__", "__rmul__")
@_forward("__contains__", "__reversed__", "__delitem__", "index", "count", "pop", "remove", "clear")
@_forward("sort", "reverse")
class ListWrapper(TrackableDataStructure, list[Any]):
    """A list whose items are children named by their positions."""

    def __init__(self, wrapped_list: Iterable[Any] = ()) -> None:
        # A subclass of list is kept too: those of Keras note what is added to them.
        is_kept = isinstance(wrapped_list, list) and not isinstance(wrapped_list, ListWrapper)
        self.__wrapped__ = wrapped_list if is_kept else list(wrapped_list)
        items = [self._adopt(str(index), item) for index, item in enumerate(self.__wrapped__)]
        list.__setitem__(self.__wrapped__, slice(None), items)

    @property  # type: ignore[misc]
    def __class__(self) -> type:
        return list

    @property
    def _object_identifier(self) -> str:
        return "trackable_list_wrapper"

    def _trackable_children(self, save_type: str = SaveType.CHECKPOINT, **kwargs: Any) -> dict[str, Any]:
        return self._checked_children(
            ((str(index), item) for index, item in enumerate(self)),
            "a list element was replaced, deleted or moved, or the list was modified outside its wrapper, "
            "so positions would not match on restore. Assign a new list to the attribute.",
        )

    def _add_trackable_child(self, name: str, value: Any) -> None:
        self.extend([None] * (int(name) + 1 - len(self)))
        self[int(name)] = value

    def __getitem__(self, key: Any) -> Any:
        return self.__wrapped__[key]

    def __len__(self) -> int:
        return len(self.__wrapped__)

    def __iter__(self) -> Iterator[Any]:
        return iter(self.__wrapped__)

    def __setitem__(self, key: Any, value: Any) -> None:
        self.__wrapped__[key] = value
        every = range(len(self))
        for index in every if isinstance(key, slice) else [every[operator.index(key)]]:
            self._adopt_at(index)

    def _adopt_at(self, index: int) -> None:
        if str(index) not in self._unconditional_dependency_names:
            self.__wrapped__[index] = self._adopt(str(index), self.__wrapped__[index])

    def append(self, value: Any) -> None:
        self.__wrapped__.append(self._adopt(str(len(self)), value))

    def extend(self, values: Iterable[Any]) -> None:
        for value in list(values):
            self.append(value)

    def insert(self, index: Any, value: Any) -> None:
        position, _, _ = slice(index, None).indices(len(self))
        self.__wrapped__.insert(position, value)
        self._adopt_at(position)

    def copy(self) -> Any:
        return self.__copy__()

    def __iadd__(self, values: Iterable[Any]) -> Any:  # type: ignore[misc]
        self.extend(values)
        return self

    def __imul__(self, count: Any) -> Any:  # type: ignore[misc]
        self[:] = self.__wrapped__ * count
        return self

    def __radd__(self, other: Any) -> Any:
        return other + self.__wrapped__

    def __repr__(self) -> str:
        return f"ListWrapper({self.__wrapped__!r})"


@_forward("__eq__", "__contains__", "__reversed__", "__or__", "__ror__", "keys", "values", "items", "get")
class _DictWrapper(TrackableDataStructure, MutableMapping[Any, Any]):
    """A dict whose values are children named by their keys."""

    def __init__(self, wrapped_dict: Any = ()) -> None:
        self.__wrapped__ = wrapped_dict if isinstance(wrapped_dict, Mapping) else dict(wrapped_dict)
        self.update(list(self.__wrapped__.items()))

    @property  # type: ignore[misc]
    def __class__(self) -> type:
        return type(self.__wrapped__)

    @property
    def _object_identifier(self) -> str:
        return "trackable_dict_wrapper"

    def _trackable_children(self, save_type: str = SaveType.CHECKPOINT, **kwargs: Any) -> dict[str, Any]:
        return self._checked_children(
            self.items(),
            "the dictionary has a non-string key for a trackable object, or was modified outside its "
            "wrapper. Use string keys, and change it through the attribute.",
        )

    def _add_trackable_child(self, name: str, value: Any) -> None:
        self[name] = value

    def __getitem__(self, key: Any) -> Any:
        return self.__wrapped__[key]

    def __len__(self) -> int:
        return len(self.__wrapped__)

    def __iter__(self) -> Iterator[Any]:
        return iter(self.__wrapped__)

    def __setitem__(self, key: Any, value: Any) -> None:
        if isinstance(value, NoDependency) or not _needs_tracking(value):
            self._unconditional_dependency_names.pop(key, None)
        self.__wrapped__[key] = self._adopt(key, value)

    def __delitem__(self, key: Any) -> None:
        del self.__wrapped__[key]
        self._unconditional_dependency_names.pop(key, None)

    def setdefault(self, key: Any, default: Any = None) -> Any:
        if key not in self:
            self[key] = default
        return self[key]

    def popitem(self, *args: Any, **kwargs: Any) -> Any:
        key, value = self.__wrapped__.popitem(*args, **kwargs)
        self._unconditional_dependency_names.pop(key, None)
        return key, value

    def copy(self) -> Any:
        return self.__copy__()

    def __ior__(self, other: Any) -> Any:
        self.update(other)
        return self

    def __getattr__(self, name: str) -> Any:
        if name.startswith("_"):
            raise AttributeError(f"'dict' object has no attribute {name!r}")
        return getattr(self.__wrapped__, name)

    def __repr__(self) -> str:
        return f"DictWrapper({self.__wrapped__!r})"


class _TupleWrapper(TrackableDataStructure):
    """The node of a tuple. Items are named by position, and in a namedtuple by field too."""

    def __init__(self, original: Any = ()) -> None:
        items = [item if isinstance(item, NoDependency) else wrap_or_unwrap(item) for item in original]
        for field, item in zip(getattr(original, "_fields", ()), items, strict=False):
            self._adopt(field, item)
        stored = [self._adopt(str(index), item) for index, item in enumerate(items)]
        unchanged = all(map(operator.is_, stored, original))
        self.__wrapped__ = original if unchanged else tuple.__new__(type(original), stored)

    @property
    def _object_identifier(self) -> str:
        return "trackable_tuple_wrapper"
