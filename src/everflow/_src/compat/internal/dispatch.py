"""Fallback dispatch: a library's second chance at a call whose arguments are not tensors.

That is how `tf_keras` makes a layer of `tf.exp(x)`, where `x` is a symbolic input. Our functions are
intercepted only once a dispatcher has been registered, so other programs pay nothing.
"""

from __future__ import annotations

import collections
import functools
import threading
import types
from collections.abc import Callable
from typing import Any

import everflow as tf
from everflow._src.compat.internal import operators
from everflow._src.core import conversion, exports, interception
from everflow._src.core.exports import export

Function = Callable[..., Any]
Arguments = tuple[Any, ...]

_NOT_SUPPORTED = object()
_REFUSALS = (TypeError, ValueError, AttributeError)  # what a function raises for a value that is no tensor

_for_all: list[Any] = []
_for_one: dict[Function, list[Any]] = collections.defaultdict(list)
_covered: set[Function] = set()


class _Thread(threading.local):
    in_function = False  # Only the outermost of our functions is dispatched: the others are its workings.


_thread = _Thread()


def _dispatched(function: Function, args: Arguments, kwargs: dict[str, Any]) -> Any:
    """The result of the first dispatcher that takes the call."""
    handlers = [dispatcher.handle for dispatcher in _for_one.get(function, ())]
    handlers += [functools.partial(dispatcher.handle, function) for dispatcher in _for_all]
    results = (handle(args, kwargs) for handle in handlers)
    return next((result for result in results if result is not _NOT_SUPPORTED), _NOT_SUPPORTED)


@export("__internal__.dispatch.add_dispatch_support", "python.util.dispatch.add_dispatch_support")
def add_dispatch_support(target: Function | None = None, iterable_parameters: Any = None) -> Any:
    """A decorator: the dispatchers are offered each call that the function refuses."""
    if iterable_parameters:
        raise NotImplementedError("`add_dispatch_support` does not support `iterable_parameters`.")
    if target is None:
        return add_dispatch_support

    @functools.wraps(target)
    def function(*args: Any, **kwargs: Any) -> Any:
        try:
            return target(*args, **kwargs)
        except _REFUSALS:
            if (result := _dispatched(function, args, kwargs)) is _NOT_SUPPORTED:
                raise
            return result

    _covered.add(function)
    return function


def _cover(function: Any) -> None:
    """Gives one of our own functions, in place, what `add_dispatch_support` gives."""
    if function in _covered:
        return
    _covered.add(function)

    def handler(args: Arguments, kwargs: dict[str, Any]) -> Any:
        if _thread.in_function:
            return NotImplemented
        try:
            _thread.in_function = True
            try:
                return function(*args, **kwargs)
            finally:
                _thread.in_function = False
        except _REFUSALS:
            if (result := _dispatched(function, args, kwargs)) is _NOT_SUPPORTED:
                raise
            return result

    interception.intercept(function, handler)


def _cover_if_op(symbol: Any) -> None:
    if isinstance(symbol, types.FunctionType) and operators.is_op_function(symbol):
        _cover(symbol)


def _cover_conversion() -> None:
    """Covers a copy under the public name. Every op calls the original, which must stay quick."""

    @functools.wraps(conversion.convert_to_tensor)
    def convert_to_tensor(*args: Any, **kwargs: Any) -> Any:
        return conversion.convert_to_tensor(*args, **kwargs)

    _cover(convert_to_tensor)
    vars(tf)["convert_to_tensor"] = convert_to_tensor


@export("__internal__.dispatch.OpDispatcher", "python.util.dispatch.OpDispatcher")
class OpDispatcher:
    """Is offered the refused calls of the functions that it is registered for."""

    NOT_SUPPORTED = _NOT_SUPPORTED

    def handle(self, args: Arguments, kwargs: dict[str, Any]) -> Any:
        return self.NOT_SUPPORTED

    def register(self, op: Function) -> None:
        function = op.__func__ if isinstance(op, types.MethodType) else op
        _cover(function)
        _for_one[function].append(self)


@export("__internal__.dispatch.GlobalOpDispatcher", "python.util.dispatch.GlobalOpDispatcher")
class GlobalOpDispatcher:
    """Is offered the refused calls of every op function, and the operators of the library's tensors."""

    NOT_SUPPORTED = _NOT_SUPPORTED

    def handle(self, op: Function, args: Arguments, kwargs: dict[str, Any]) -> Any:
        return self.NOT_SUPPORTED

    def register(self) -> None:
        if not _for_all:
            exports.observe(_cover_if_op)
            _cover_conversion()
        _for_all.append(self)
        operators.redirect_borrowed()


class _ForTypes(OpDispatcher):
    def __init__(self, override: Function, kinds: tuple[type, ...]) -> None:
        self._override, self._kinds = override, kinds

    def handle(self, args: Arguments, kwargs: dict[str, Any]) -> Any:
        groups = (
            value if isinstance(value, list | tuple) else [value] for value in (*args, *kwargs.values())
        )
        fits = any(isinstance(value, self._kinds) for group in groups for value in group)
        return self._override(*args, **kwargs) if fits else self.NOT_SUPPORTED


@export("python.util.dispatch.dispatch_for_types")
def dispatch_for_types(op: Function, *types: type) -> Callable[[Function], Function]:
    """A decorator for the function that serves the calls which `op` refuses, if they involve `types`."""

    def register(override: Function) -> Function:
        _ForTypes(override, types).register(op)
        return override

    return register
