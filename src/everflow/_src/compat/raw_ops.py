"""`tf.raw_ops`: each op type that a stored graph may use, as a function of keyword arguments.

`raw_ops.json` has TensorFlow's parameters, and the catalog of stored op types does the work. Ops that take
functions or reference variables are not offered.
"""

from __future__ import annotations

import collections
import functools
import inspect
import json
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any

import everflow as tf
from everflow._src.core import dtypes
from everflow._src.core.conversion import convert_to_tensor
from everflow._src.core.exports import export
from everflow._src.core.shapes import TensorShape
from everflow._src.core.signature import Argument, layout, parse_signature
from everflow._src.core.state import state
from everflow._src.core.tensor import Operand
from everflow._src.protos import messages
from everflow._src.protos.tensors import from_proto
from everflow._src.saving.graph_import import catalog
from everflow._src.saving.graph_import.importer import Importer, Site

_READERS: dict[str, Callable[[Any], Any]] = {
    "bool": bool,
    "int": int,
    "float": float,
    "string": lambda text: text.decode() if isinstance(text, bytes) and text.isascii() else text,
    "type": dtypes.as_dtype,
    "shape": TensorShape,
    "tensor": lambda value: from_proto(value) if hasattr(value, "DESCRIPTOR") else value,
}


@functools.cache
def _table() -> dict[str, Any]:
    return dict(json.loads(Path(__file__).with_suffix(".json").read_bytes()))


def _attribute(kind: str, value: Any) -> Any:
    if kind.startswith("list("):
        return tuple(map(_READERS[kind[5:-1]], value))
    return _READERS[kind](value)


def _importer() -> Importer:
    return Importer(messages.GraphDef(), allow_file_writes=True, allow_network=True)


_shared_resources = _importer()


def _site(name: str, attrs: dict[str, Any]) -> Site:
    """An importer holds the resources that its ops make, so one that is not shared gets its own."""
    is_shared = attrs.get("shared_name") or attrs.get("use_node_name_sharing")
    return Site(_shared_resources if is_shared else _importer(), name, "")


class _RawOp:
    def __init__(self, name: str, entry: catalog.Entry) -> None:
        signature, self._attrs, self._hints = _table()[name]
        self._inputs, self._outputs = parse_signature(signature)
        self._entry = entry
        self._results = collections.namedtuple(name, [x.name for x in self._outputs])  # type: ignore[misc]
        self._seeded: dict[Any, Callable[..., Any]] = {}
        defaults: dict[str, Any] = {x.name: inspect.Parameter.empty for x in self._inputs}
        for parameter, _, kind, *default in self._attrs:
            shown = [dtypes.as_dtype(x) if kind == "type" else x for x in default]
            defaults[parameter] = shown[0] if shown else inspect.Parameter.empty
        self.__name__ = name
        self.__doc__ = f"The op `{name}`: `{signature}`."
        self.__signature__ = inspect.Signature(
            [
                inspect.Parameter(parameter, inspect.Parameter.KEYWORD_ONLY, default=default)
                for parameter, default in {**defaults, "name": None}.items()
            ]
        )

    def __repr__(self) -> str:
        return f"<tf.raw_ops.{self.__name__}>"

    def __call__(self, /, *args: Any, **kwargs: Any) -> Any:
        if args:
            raise TypeError(f"{self.__name__} only takes keyword args: {self.__signature__}.")
        given = self.__signature__.bind(**kwargs).arguments
        inputs, attrs = self._tensors(given)
        left_at_default = {}
        for parameter, name, kind, *default in self._attrs:
            value = given.get(parameter)
            attrs[name] = _attribute(kind, default[0] if default and value is None else value)
            if default and name not in self._entry.attrs and attrs[name] == _attribute(kind, default[0]):
                left_at_default[name] = attrs[name]
        accepted = self._entry.accepted({k: v for k, v in attrs.items() if k not in left_at_default})
        apply: Any = functools.partial(self._apply, given.get("name"), accepted)
        if state.graph is None and (accepted.get("seed") or accepted.get("seed2")):
            # Eager calls with the same seeds go on along one stream, and a trace keeps its stream.
            apply = self._seeded.setdefault(tuple(accepted.items()), tf.function(apply, autograph=False))
        return self._packed(apply(*inputs), attrs)

    def _tensors(self, given: dict[str, Any]) -> tuple[list[Any], dict[str, Any]]:
        """The flat inputs, and the attributes that they imply."""
        groups = [(x, list(given[x.name]) if x.is_list else [given[x.name]]) for x in self._inputs]
        attrs: dict[str, Any] = {}
        for argument, values in groups:
            for value in values:
                if argument.type_attr and isinstance(value, Operand):
                    attrs.setdefault(argument.type_attr, value.dtype)  # type: ignore[attr-defined]
        flat: list[Any] = []
        for argument, values in groups:
            tensors = [self._tensor(argument, value, attrs) for value in values]
            if argument.count_attr:
                attrs[argument.count_attr] = len(tensors)
            if argument.types_attr:
                attrs[argument.types_attr] = tuple(tensor.dtype for tensor in tensors)
            flat += tensors
        return flat, attrs

    def _tensor(self, argument: Argument, value: Any, attrs: dict[str, Any]) -> Any:
        if argument.dtype is dtypes.resource:
            value = getattr(value, "handle", value)
        hint = argument.dtype or attrs.get(argument.type_attr or "") or self._hints.get(argument.type_attr)
        allowed = self._entry.op.types.get(argument.type_attr or "") if self._entry.op else None
        if hint is None and allowed and dtypes.float32 not in allowed and dtypes.int32 in allowed:
            hint = dtypes.int32 if isinstance(value, list | tuple) and not value else None  # an empty shape
        tensor = convert_to_tensor(value, None, hint)
        if argument.type_attr:
            attrs.setdefault(argument.type_attr, tensor.dtype)
        return tensor

    def _apply(self, name: str | None, attrs: dict[str, Any], *inputs: Any) -> Sequence[Any]:
        named = {} if self._entry.op is None else {"name": name}
        site = [_site(name or self.__name__, attrs)] if self._entry.takes_site else []
        result = self._entry.apply(*site, *inputs, **named, **attrs)
        return [] if result is None else list(result) if isinstance(result, list | tuple) else [result]

    def _packed(self, results: Sequence[Any], attrs: dict[str, Any]) -> Any:
        if not self._outputs:
            return None if state.graph is None else state.graph.nodes[-1]
        if len(self._entry.outputs) > len(self._outputs):  # it also serves a later version, which gives more
            results = results[: len(self._outputs)]
        spans = zip(self._outputs, layout(self._outputs, len(results), attrs), strict=True)
        fields = [[results[i] for i in span] if x.is_list else results[span.start] for x, span in spans]
        return fields[0] if len(fields) == 1 else self._results(*fields)


@export("raw_ops._find")
def find(name: str) -> Any:
    """The function of an op type, or None."""
    entry = catalog.find(name) if name in _table() else None
    return None if entry is None else _RawOp(name, entry)


@export("raw_ops._names")
def names() -> list[str]:
    """The op types that have a function."""
    return [name for name in _table() if find(name)]


@export("compat.v1.raw_ops._find")
def find_for_v1(name: str) -> Any:
    """`find`, which gives the very objects that `tf.raw_ops` holds."""
    return None if name.startswith("_") else getattr(tf.raw_ops, name, None)


@export("compat.v1.raw_ops._names")
def names_for_v1() -> list[str]:
    """The names that `tf.raw_ops` lists."""
    return dir(tf.raw_ops)
