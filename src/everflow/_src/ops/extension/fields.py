"""The fields of an extension type: which annotations they may have, and what values fit those."""

from __future__ import annotations

import types
import typing
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from typing import Any

from everflow._src.core import dtypes
from everflow._src.core.composite import CompositeTensor
from everflow._src.core.conversion import convert_to_tensor
from everflow._src.core.shapes import TensorShape
from everflow._src.core.specs import TypeSpec
from everflow._src.core.tensor import Tensor

UNIONS = (typing.Union, types.UnionType)
_PLAIN = (int, float, bool, str, bytes, type(None))
_CONVERTED: dict[Any, Callable[[Any], Any]] = {TensorShape: TensorShape, dtypes.DType: dtypes.as_dtype}


class ImmutableDict(Mapping[Any, Any]):
    """The value of a field that is a mapping."""

    def __init__(self, items: Iterable[Any] = ()) -> None:
        self._items = dict(items)

    def __getitem__(self, key: Any) -> Any:
        return self._items[key]

    def __iter__(self) -> Iterator[Any]:
        return iter(self._items)

    def __len__(self) -> int:
        return len(self._items)

    def __repr__(self) -> str:
        return f"ImmutableDict({self._items!r})"


def with_mappings_as(kind: Callable[..., Any], value: Any) -> Any:
    if isinstance(value, Mapping):
        return kind((key, with_mappings_as(kind, item)) for key, item in value.items())
    return tuple(with_mappings_as(kind, item) for item in value) if type(value) is tuple else value


def _is_tensor_class(annotation: Any) -> bool:
    return annotation is Tensor or (isinstance(annotation, type) and issubclass(annotation, CompositeTensor))


def check_annotation(annotation: Any, field: str, is_key: bool = False) -> None:
    origin, arguments = typing.get_origin(annotation), typing.get_args(annotation)
    if origin is Mapping and arguments:
        check_annotation(arguments[0], field, is_key=True)
        check_annotation(arguments[1], field, is_key)
    elif origin is tuple or origin in UNIONS:
        for argument in arguments:
            if argument is not Ellipsis:
                check_annotation(argument, field, is_key)
    elif _is_tensor_class(annotation) or annotation is TensorShape:
        if is_key:
            raise TypeError(f"In field {field!r}: a {annotation.__name__} cannot be the key of a mapping.")
    elif annotation not in (*_PLAIN, None, dtypes.DType) and not isinstance(
        annotation, str | typing.ForwardRef
    ):
        shown = annotation.__name__ if type(annotation) is type else annotation
        raise TypeError(f"In field {field!r}: Unsupported type annotation {shown!r}")


def converted(value: Any, annotation: Any, path: str, for_spec: bool) -> Any:
    """`value` as the annotation wants it, or TypeError. In a spec, each tensor is given by its own spec."""
    origin, arguments = typing.get_origin(annotation), typing.get_args(annotation)
    if origin in UNIONS:
        for option in arguments:
            try:
                return converted(value, option, path, for_spec)
            except TypeError:
                continue
    elif origin is tuple and isinstance(value, Sequence):
        kinds = arguments[:1] * len(value) if arguments[1:] == (Ellipsis,) else arguments
        if len(kinds) != len(value):
            raise TypeError(f"{path}: expected tuple with length {len(kinds)}, got one of {len(value)}")
        return tuple(converted(value[i], kind, f"{path}[{i}]", for_spec) for i, kind in enumerate(kinds))
    elif origin is Mapping and isinstance(value, Mapping):
        keys = [converted(key, arguments[0], f"{path}[<key>]", for_spec) for key in value]
        items = [converted(item, arguments[1], f"{path}[{key!r}]", for_spec) for key, item in value.items()]
        return ImmutableDict(zip(keys, items, strict=True))
    elif origin is None:
        return _converted_leaf(value, type(None) if annotation is None else annotation, path, for_spec)
    wanted = repr(annotation) if origin in UNIONS else origin.__name__.lower()
    raise TypeError(f"{path}: expected {wanted}, got {type(value).__name__!r}")


def _converted_leaf(value: Any, kind: Any, path: str, for_spec: bool) -> Any:
    if not isinstance(kind, type):
        raise TypeError(f"{path}: the annotation {kind!r} does not name a class that is defined by now.")
    wanted = "a Tensor" if kind is Tensor else repr(kind.__name__)
    if for_spec and _is_tensor_class(kind):
        if isinstance(value, TypeSpec) and issubclass(value.value_type, kind):
            return value
        wanted = "a TensorSpec" if kind is Tensor else f"a TypeSpec for {wanted}"
    elif isinstance(value, kind):
        return value
    elif kind is Tensor or kind in _CONVERTED:
        try:
            return _CONVERTED.get(kind, convert_to_tensor)(value)
        except (TypeError, ValueError) as error:
            raise TypeError(f"{path}: expected {wanted}, got {type(value).__name__!r}") from error
    raise TypeError(f"{path}: expected {wanted}, got {type(value).__name__!r}")
