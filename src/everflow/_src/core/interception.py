"""Puts a handler in front of a function, in place, so that every reference to the function has it.

The function's code is exchanged, and put back when its last handler goes. So a function that has no
handler costs no more than it ever did.
"""

from __future__ import annotations

import functools
import inspect
import threading
import types
from collections.abc import Callable
from typing import Any

Handler = Callable[[tuple[Any, ...], dict[str, Any]], Any]
"""From a call's arguments to its result, or to NotImplemented to let the call go on."""


class _Interception:
    def __init__(self, function: types.FunctionType) -> None:
        self.handlers: tuple[Handler, ...] = ()
        self.original = types.FunctionType(
            function.__code__, function.__globals__, None, function.__defaults__, function.__closure__
        )
        self.original.__kwdefaults__ = function.__kwdefaults__
        self.original.__qualname__ = function.__qualname__

    def call(self, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
        for handler in self.handlers:
            if (result := handler(args, kwargs)) is not NotImplemented:
                return result
        return self.original(*args, **kwargs)


_interceptions: dict[types.FunctionType, _Interception] = {}
_lock = threading.Lock()


@functools.cache
def _forwarding_code(cell_count: int) -> types.CodeType:
    """Code that passes its call on. A function takes only code with as many free variables as it has."""
    cells = "".join(f"cell{i}, " for i in range(cell_count))
    source = (
        f"lambda {cells}: lambda *args, _intercepted, **kwargs: "
        f"_intercepted(args, kwargs) if _intercepted else ({cells})"
    )
    return eval(compile(source, "<everflow dispatch>", "eval"))(*range(cell_count)).__code__


def intercept(function: Any, handler: Handler) -> None:
    """From now on, `handler` sees each call of a plain Python function first."""
    with _lock:
        if function not in _interceptions:
            _interceptions[function] = interception = _Interception(function)
            function.__signature__ = inspect.signature(function)
            function.__kwdefaults__ = {**(function.__kwdefaults__ or {}), "_intercepted": interception.call}
            code = _forwarding_code(len(function.__code__.co_freevars))
            function.__code__ = code.replace(co_name=function.__name__)
        _interceptions[function].handlers += (handler,)


def is_intercepted(function: Any) -> bool:
    return function in _interceptions


def release(function: Any, handler: Handler) -> None:
    """Undoes `intercept`."""
    with _lock:
        interception = _interceptions[function]
        interception.handlers = tuple(other for other in interception.handlers if other != handler)
        if not interception.handlers:
            function.__code__ = interception.original.__code__
            function.__kwdefaults__ = interception.original.__kwdefaults__
            del _interceptions[function]
