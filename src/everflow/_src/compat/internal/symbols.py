"""`tf_export`: the public names of symbols, by which Keras stores functions and classes in its configs."""

from __future__ import annotations

import functools
import inspect
import sys
from collections.abc import Callable, Iterator, Sequence
from types import ModuleType
from typing import Any

import everflow as tf
from everflow._src.core.exports import export

_PRIVATE = ("python", "compiler", "core", "tools", "__internal__", "v2", "keras")
_V1 = "compat.v1."
_PREFERRED = {
    *("cast", "einsum", "eye", "norm", "space_to_batch", "tensordot"),
    *("math.l2_normalize", "nn.log_softmax", "nn.softmax", "nn.softsign"),
}

API_ATTRS = {"tensorflow": "_tf_api_names", "keras": "_keras_api_names"}
_declared: dict[str, Any] = {}


class _Names:
    """A decorator that notes a library's own names for a symbol, for TensorFlow 2 and for `v1`."""

    def __init__(self, api: str, *names: str, v1: Sequence[str] | None = None, **options: Any) -> None:
        self._attribute, self._names, self._older = API_ATTRS[api], names, names if v1 is None else v1

    def __call__(self, symbol: Any) -> Any:
        for holder in (symbol, inspect.unwrap(symbol)):
            setattr(holder, self._attribute, self._names)
            setattr(holder, f"{self._attribute}_v1", self._older)
        return self._declare(symbol)

    def export_constant(self, module_name: str, name: str) -> None:
        self._declare(getattr(sys.modules[module_name], name))

    def _declare(self, symbol: Any) -> Any:
        _declared.update(dict.fromkeys([*self._names, *(_V1 + name for name in self._older)], symbol))
        return symbol


tf_export = export("python.util.tf_export.tf_export")(functools.partial(_Names, "tensorflow"))
keras_export = export("python.util.tf_export.keras_export")(functools.partial(_Names, "keras"))
tf_export.__doc__ = keras_export.__doc__ = _Names.__doc__


def _public(module: ModuleType, prefix: str) -> Iterator[tuple[str, tuple[ModuleType, str]]]:
    for name in module.__all__:
        if name in module._SOURCES:
            yield prefix + name, (module, name)
        elif name not in _PRIVATE:
            yield from _public(getattr(module, name), f"{prefix}{name}.")


@functools.cache
def _places() -> dict[str, tuple[ModuleType, str]]:
    """Where each of our public symbols is. None of them is loaded for this."""
    return dict(_public(tf, ""))


def _origin(module: ModuleType, name: str) -> str:
    source: str = module._SOURCES[name]
    return source if ":" in source else f"{source}:{name}"


def _our_name(symbol: Any) -> str | None:
    places = _places()
    origins = {_origin(module, name) for module, name in places.values() if vars(module).get(name) is symbol}
    names = [path for path, place in places.items() if _origin(*place) in origins]
    return min(names, key=_rank, default=None)


def _rank(path: str) -> tuple[Any, ...]:
    """As a rule TensorFlow prefers `math.multiply` to `multiply`. Keras names its layers of ops after it."""
    is_preferred = path in _PREFERRED or path.startswith(("io.", "random."))
    return path.startswith(_V1), "experimental" in path, not is_preferred, "." not in path, path


@export("python.util.tf_export.get_canonical_name_for_symbol")
def get_canonical_name_for_symbol(
    symbol: Any, api_name: str = "tensorflow", add_prefix_to_v1_names: bool = False
) -> str | None:
    """The symbol's name in the API of TensorFlow or of Keras, or None if it has none there."""
    fields, attribute = getattr(symbol, "__dict__", {}), API_ATTRS[api_name]
    names = [*fields.get(attribute, ()), *(_V1 + name for name in fields.get(f"{attribute}_v1", ()))]
    name = names[0] if names else _our_name(symbol) if api_name == "tensorflow" else None
    return name if add_prefix_to_v1_names or name is None else name.removeprefix(_V1)


@export("python.util.tf_export.get_symbol_from_name")
def get_symbol_from_name(name: str) -> Any:
    """The symbol with this public name, or None."""
    if name in _declared:
        return _declared[name]
    return getattr(*_places()[name]) if name in _places() else None


@export(
    "tools.docs.doc_controls.do_not_doc_inheritable",
    "tools.docs.doc_controls.do_not_generate_docs",
    "tools.docs.doc_controls.doc_in_current_and_subclasses",
    "tools.docs.doc_controls.doc_private",
    "tools.docs.doc_controls.for_subclass_implementers",
)
def for_documentation(obj: Any) -> Any:
    """A decorator that only TensorFlow's generator of documentation reads."""
    return obj


@export("python.util.deprecation.deprecated_endpoints")
def deprecated_endpoints(*names: str) -> Callable[[Any], Any]:
    """A decorator that marks names as deprecated, for the generator of documentation."""
    return for_documentation
