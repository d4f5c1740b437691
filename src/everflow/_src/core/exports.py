"""Public names, declared where a symbol is defined and loaded when first used.

`tools/generate_api.py` finds the `export(...)` calls without importing anything and writes the
public tree from them, so the names must be string literals.
"""

import importlib
import sys
from collections.abc import Callable
from typing import Any, TypeVar

from everflow._src.core.module_alias import install_alias

T = TypeVar("T")

_loaded: list[Any] = []
_observers: list[Callable[[Any], None]] = []


def export(*names: str) -> Callable[[T], T]:
    """Publishes a definition, or an assigned value, under dotted names such as `"math.add"`."""
    return lambda symbol: symbol


def load_lazily(module_name: str, sources: dict[str, str]) -> None:
    """Makes a public module fetch each of its `__all__` on first use.

    `sources` maps a symbol to its module under `_src`, followed by `:name` if it is called something
    else there. The other names in `__all__` are submodules. A module whose symbols are made on demand
    exports `_find(name)`, which gives one or None, and `_names()`.
    """
    namespace = vars(sys.modules[module_name])

    def __getattr__(name: str) -> Any:
        if name in sources:
            value = _load_symbol(name, sources[name])
            _loaded.append(value)
            for observer in _observers:
                observer(value)
        elif name in namespace["__all__"]:
            value = importlib.import_module(f"{module_name}.{name}")
        elif name.startswith("__") or "_find" not in sources or (value := __getattr__("_find")(name)) is None:
            raise _absent(module_name, name)
        namespace[name] = value
        return value

    def __dir__() -> list[str]:
        made = __getattr__("_names")() if "_names" in sources else ()
        return sorted({*namespace["__all__"], *made, *(name for name in namespace if name.startswith("__"))})

    namespace.update(__getattr__=__getattr__, __dir__=__dir__)


def observe(observer: Callable[[Any], None]) -> None:
    """Shows `observer` each public symbol that has been used so far, and the others as they are loaded."""
    _observers.append(observer)
    for value in list(_loaded):
        observer(value)


def _absent(module_name: str, name: str) -> AttributeError:
    message = f"module {module_name!r} has no attribute {name!r}"
    if name.startswith("__"):  # Python's own machinery asks for these all the time.
        return AttributeError(message)
    from everflow._src.core.tensorflow_names import why_absent

    public_name = f"tf{module_name.removeprefix('everflow')}.{name}"
    return AttributeError(f"{message}: {why_absent(public_name)}")


def _load_symbol(name: str, source: str) -> Any:
    module, _, attribute = source.partition(":")
    try:
        importlib.import_module("everflow._src.bootstrap")
        return getattr(importlib.import_module(f"everflow._src.{module}"), attribute or name)
    except AttributeError as error:
        # `hasattr` and `from ... import` would take this to mean that the symbol does not exist.
        raise ImportError(f"everflow could not load `{name}`: {error}") from error


def become_top_level(module_name: str) -> None:
    """Makes the module that is being imported another name for `everflow` itself."""
    install_alias(module_name, "everflow")
    sys.modules[module_name] = sys.modules["everflow"]
