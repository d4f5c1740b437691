"""What an extension type and its spec share: named fields that only a constructor may set."""

from __future__ import annotations

import functools
import inspect
from collections.abc import Callable, Mapping
from typing import Any, Self

from everflow._src.ops.extension import fields

RESERVED_PREFIX = "_tf_extension_type"
_OPEN = f"{RESERVED_PREFIX}_is_open"
_KERAS_MASK = "_keras_mask"  # Keras sets it on whatever a layer returns


class Record:
    _tf_extension_type_holds_specs = False

    @classmethod
    def _tf_extension_type_annotations(cls) -> Mapping[str, Any]:
        raise NotImplementedError

    @classmethod
    def _tf_extension_type_of(cls, values: Any) -> Self:
        """An instance with these fields, which are not checked."""
        record = object.__new__(cls)
        vars(record).update(values)
        return record

    def __validate__(self) -> None:
        """Called once the fields are set, to raise if they do not go together."""

    def __setattr__(self, name: str, value: Any) -> None:
        _check_settable(self, name)
        vars(self)[name] = value

    def __delattr__(self, name: str) -> None:
        _check_settable(self, name)
        object.__delattr__(self, name)

    def __repr__(self) -> str:
        shown = ", ".join(f"{name}={value!r}" for name, value in fields_of(self).items())
        return f"{type(self).__qualname__}({shown})"


def _check_settable(record: Record, name: str) -> None:
    if name != _KERAS_MASK and not (
        _OPEN in vars(record) and name in record._tf_extension_type_annotations()
    ):
        kind = "ExtensionTypeSpec" if record._tf_extension_type_holds_specs else "ExtensionType"
        raise AttributeError(f"Cannot mutate attribute `{name}` outside the custom constructor of {kind}.")


def fields_of(record: Any) -> dict[str, Any]:
    """The fields, ordered as they are taken apart."""
    items = vars(record).items()
    return {
        name: value for name, value in items if name != _KERAS_MASK and not name.startswith(RESERVED_PREFIX)
    }


def finish(record: Record) -> None:
    """Converts and checks the fields that have been set."""
    annotations, given = record._tf_extension_type_annotations(), fields_of(record)
    if extra := given.keys() - annotations.keys():
        raise ValueError(f"Got unexpected fields: {extra}")
    if missing := annotations.keys() - given.keys():
        raise ValueError(f"Missing required fields: {missing}")
    for name, annotation in annotations.items():
        # Each is set anew, which puts them in the order of their declaration.
        value = vars(record).pop(name)
        vars(record)[name] = fields.converted(value, annotation, name, record._tf_extension_type_holds_specs)
    record.__validate__()


def own_constructor(init: Callable[..., None]) -> Callable[..., None]:
    """A user's `__init__`, during which the fields can be set."""

    @functools.wraps(init)
    def __init__(self: Record, /, *args: Any, **kwargs: Any) -> None:
        if _OPEN in vars(self):  # called by the constructor of a subclass
            return init(self, *args, **kwargs)
        vars(self)[_OPEN] = True
        init(self, *args, **kwargs)
        del vars(self)[_OPEN]
        finish(self)

    return __init__


def default_constructor(annotations: Mapping[str, Any], defaults: Mapping[str, Any]) -> Callable[..., None]:
    """An `__init__` with a parameter for each field."""
    kind: Any = inspect.Parameter.POSITIONAL_OR_KEYWORD
    parameters = [inspect.Parameter("self", kind)]
    for name, annotation in annotations.items():
        if name not in defaults and parameters[-1].name in defaults:
            kind = inspect.Parameter.KEYWORD_ONLY
        default = defaults.get(name, inspect.Parameter.empty)
        parameters.append(inspect.Parameter(name, kind, default=default, annotation=annotation))
    signature = inspect.Signature(parameters)

    def __init__(*args: Any, **kwargs: Any) -> None:
        bound = signature.bind(*args, **kwargs)
        bound.apply_defaults()
        vars(bound.arguments.pop("self")).update(bound.arguments)

    __init__.__signature__ = signature  # type: ignore[attr-defined]
    return own_constructor(__init__)
