"""The names under which the specs of users' own types are stored."""

import re
from collections.abc import Callable
from typing import Any, TypeVar

import everflow as tf
from everflow._src.core.specs import TypeSpec

SpecClassT = TypeVar("SpecClassT", bound=type[TypeSpec])

classes_by_name: dict[str, type[TypeSpec]] = {}
# These have stored forms of their own, but Keras 2 asks for their names too.
_BUILT_IN = ("tf.TensorSpec", "tf.SparseTensorSpec", "tf.RaggedTensorSpec")


def _check_class(cls: Any) -> None:
    if not (isinstance(cls, type) and issubclass(cls, TypeSpec)):
        raise TypeError(f"Expected `cls` to be a TypeSpec class, got {cls!r}.")


def _check_name(name: Any) -> None:
    if not isinstance(name, str):
        raise TypeError(f"Expected `name` to be a string, got {name!r}.")


def registered_name(cls: type) -> str | None:
    return next((name for name, known in classes_by_name.items() if known is cls), None)


def registered_class(name: str) -> type[TypeSpec] | None:
    return classes_by_name.get(name)


def register(name: str) -> Callable[[SpecClassT], SpecClassT]:
    """A class decorator that lets specs of the class be saved and loaded as `name`."""
    _check_name(name)
    if not re.fullmatch(r"\w+(\.\w+)+", name):
        raise ValueError(f"Registered name must have the form 'project.TypeName', got {name!r}.")

    def decorate(cls: SpecClassT) -> SpecClassT:
        _check_class(cls)
        if (taken := registered_name(cls)) is not None:
            raise ValueError(f"Class {cls.__qualname__} has already been registered with name {taken}.")
        if classes_by_name.setdefault(name, cls) is not cls:
            raise ValueError(
                f"Name {name} has already been registered for {classes_by_name[name].__qualname__}."
            )
        return cls

    return decorate


def get_name(cls: type[TypeSpec]) -> str:
    """The name that a class was registered with."""
    _check_class(cls)
    name = registered_name(cls) or next((name for name in _BUILT_IN if lookup(name) is cls), None)
    if name is None:
        raise ValueError(f"TypeSpec {cls.__module__}.{cls.__name__} has not been registered.")
    return name


def lookup(name: str) -> type[TypeSpec]:
    """The class that was registered with a name."""
    _check_name(name)
    if name in _BUILT_IN:
        built_in: type[TypeSpec] = getattr(tf, name.removeprefix("tf."))
        return built_in
    if name not in classes_by_name:
        raise ValueError(f"No TypeSpec has been registered with name {name!r}.")
    return classes_by_name[name]
