"""`tf.experimental.dispatch_for_api`: users' own versions of public functions, for their own types."""

from __future__ import annotations

import functools
import inspect
import operator
import types
import typing
from collections.abc import Callable, Iterable, Mapping
from typing import Any, NamedTuple

import everflow as tf
from everflow._src.core import interception
from everflow._src.core.composite import CompositeTensor
from everflow._src.core.exports import export
from everflow._src.ops.extension import elementwise_names
from everflow._src.ops.extension.fields import UNIONS

Function = Callable[..., Any]
Decorator = Callable[[Function], Function]

_dispatchable: tuple[type, ...] = (CompositeTensor,)


@export("python.util.dispatch.register_dispatchable_type")
def register_dispatchable_type(cls: type) -> type:
    """Lets a class that is no composite tensor cause dispatch."""
    global _dispatchable
    _dispatchable += (cls,)
    return cls


def _causes_dispatch(values: Iterable[Any]) -> bool:
    for value in values:
        if isinstance(value, _dispatchable) or (isinstance(value, list | tuple) and _causes_dispatch(value)):
            return True
    return False


def _test_for(annotation: Any) -> Callable[[Any], bool]:
    origin, arguments = typing.get_origin(annotation), typing.get_args(annotation)
    if origin in UNIONS:
        options = list(map(_test_for, arguments))
        return lambda value: any(fits(value) for fits in options)
    if origin is list and len(arguments) == 1:
        item_fits = _test_for(arguments[0])
        return lambda value: isinstance(value, list | tuple) and all(map(item_fits, value))
    if annotation is None:
        return lambda value: value is None
    if not isinstance(annotation, type):
        raise ValueError(
            f"Type annotation {annotation!r} is not currently supported by dispatch. "
            "Use classes, `List[...]` and `Union[...]`."
        )
    return lambda value: isinstance(value, annotation)


class _Override(NamedTuple):
    """`target` serves the calls whose named arguments pass `tests`. `owner` is what the user registered."""

    tests: Mapping[str, Callable[[Any], bool]]
    target: Function
    owner: Function

    def fits(self, arguments: Mapping[str, Any]) -> bool:
        if not all(name in arguments and test(arguments[name]) for name, test in self.tests.items()):
            return False
        return _causes_dispatch(arguments[name] for name in self.tests)


class _Dispatcher:
    """The overrides of one public function."""

    def __init__(self, api: Any) -> None:
        is_ours = isinstance(api, types.FunctionType) and api.__globals__["__name__"].startswith("everflow.")
        if not is_ours:
            raise ValueError(f"{api} does not support dispatch.")
        self.api, self.signature = api, inspect.signature(api)
        parameters = self.signature.parameters.values()
        self.names = [p.name for p in parameters if p.kind in (p.POSITIONAL_ONLY, p.POSITIONAL_OR_KEYWORD)]
        self.defaults = {p.name: p.default for p in parameters if p.default is not p.empty}
        self.overrides: list[_Override] = []

    def tests_for(self, signature: Any) -> dict[str, Callable[[Any], bool]]:
        if not isinstance(signature, dict) or not all(isinstance(key, str | int) for key in signature):
            raise TypeError("signatures must be dictionaries mapping parameter names to type annotations.")
        names = {key: name for index, name in enumerate(self.names) for key in (index, name)}
        if unknown := [key for key in signature if key not in names]:
            raise ValueError(f"signature includes annotation for unknown parameter {unknown[0]!r}.")
        return {names[key]: _test_for(annotation) for key, annotation in signature.items()}

    def add(self, override: _Override) -> None:
        if not self.overrides:
            interception.intercept(self.api, self.dispatch)
        self.overrides.append(override)

    def remove(self, owner: Function) -> bool:
        kept = [override for override in self.overrides if override.owner is not owner]
        found, self.overrides = len(kept) < len(self.overrides), kept
        if found and not kept:
            interception.release(self.api, self.dispatch)
        return found

    def dispatch(self, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
        if not _causes_dispatch(args) and not (kwargs and _causes_dispatch(kwargs.values())):
            return NotImplemented
        arguments = {**self.defaults, **dict(zip(self.names, args, strict=False)), **kwargs}
        targets = {override.target for override in self.overrides if override.fits(arguments)}
        if len(targets) > 1:
            raise ValueError(f"Multiple dispatch targets of `{self.api.__name__}` match its arguments.")
        return targets.pop()(*args, **kwargs) if targets else NotImplemented

    def without_name(self, function: Function) -> Function:
        """`function`, taking the public function's `name` as well, and running in a scope of that name."""

        @functools.wraps(function)
        def scoped(*args: Any, **kwargs: Any) -> Any:
            name = kwargs.pop("name", None)
            if "name" in self.names[: len(args)]:
                index = self.names.index("name")
                name, args = args[index], args[:index] + args[index + 1 :]
            if name is None:
                return function(*args, **kwargs)
            with tf.name_scope(name):
                return function(*args, **kwargs)

        return scoped


_dispatcher_of: dict[Any, _Dispatcher] = {}


def _dispatcher(api: Any) -> _Dispatcher:
    if api not in _dispatcher_of:
        _dispatcher_of[api] = _Dispatcher(api)
    return _dispatcher_of[api]


def _adapted(target: Function, dispatcher: _Dispatcher) -> Function:
    """`target`, checked to have the parameters of the public function. It may leave out `name`."""
    own = inspect.signature(target)
    if [p.kind for p in own.parameters.values()] == [
        inspect.Parameter.VAR_POSITIONAL,
        inspect.Parameter.VAR_KEYWORD,
    ]:
        return target
    wanted = list(dispatcher.signature.parameters)
    if list(own.parameters) == wanted:
        return target
    if list(own.parameters) == [name for name in wanted if name != "name"]:
        return dispatcher.without_name(target)
    raise ValueError(
        f"Dispatch function's signature {own} does not match API's signature ({', '.join(wanted)})."
    )


@export("experimental.dispatch_for_api")
def dispatch_for_api(api: Function, *signatures: Mapping[str | int, Any]) -> Decorator:
    """A decorator for a function that replaces `api` where the arguments have the types of a signature.

    A signature maps parameters to classes, `Union`s and `List`s. With none, the function's annotations serve.
    """
    dispatcher = _dispatcher(api)
    declared = list(map(dispatcher.tests_for, signatures))

    def register(function: Function) -> Function:
        if not callable(function):
            raise TypeError(f"Expected dispatch_target to be callable; got {function!r}")
        target = _adapted(function, dispatcher)
        for tests in declared or [dispatcher.tests_for(_annotations(function))]:
            dispatcher.add(_Override(tests, target, target))
        return target

    return register


def _annotations(function: Function) -> dict[str, Any]:
    parameters = inspect.signature(function, eval_str=True).parameters.values()
    annotations = {p.name: p.annotation for p in parameters if p.annotation is not p.empty}
    if not annotations:
        raise ValueError("`dispatch_for_api` needs a signature, or a function with annotated parameters.")
    return annotations


_elementwise_handlers: dict[Any, Function] = {}


def _elementwise_target(dispatcher: _Dispatcher, handler: Function, count: int) -> Function:
    def target(*args: Any, **kwargs: Any) -> Any:
        operands = [*args[:count], *(kwargs.pop(name) for name in dispatcher.names[len(args) : count])]
        if len(args) <= count and not kwargs:
            return handler(dispatcher.api, *operands)
        return handler(lambda *values: dispatcher.api(*values, *args[count:], **kwargs), *operands)

    return dispatcher.without_name(target)


def _for_family(names: str, *kinds: Any) -> Decorator:
    def register(handler: Function) -> Function:
        if (names, kinds) in _elementwise_handlers:
            raise ValueError(f"An elementwise dispatch handler has already been registered for {kinds}.")
        for api in dict.fromkeys(operator.attrgetter(*names.split())(tf)):
            dispatcher = _dispatcher(api)
            tests = dispatcher.tests_for(dict(enumerate(kinds)))
            dispatcher.add(_Override(tests, _elementwise_target(dispatcher, handler, len(kinds)), handler))
        _elementwise_handlers[names, kinds] = handler
        return handler

    return register


@export("experimental.dispatch_for_unary_elementwise_apis")
def dispatch_for_unary_elementwise_apis(x_type: Any) -> Decorator:
    """A decorator for `handler(api, x)`, which then serves every elementwise function of an `x_type`."""
    return _for_family(elementwise_names.UNARY, x_type)


@export("experimental.dispatch_for_binary_elementwise_apis")
def dispatch_for_binary_elementwise_apis(x_type: Any, y_type: Any) -> Decorator:
    """A decorator for `handler(api, x, y)`, which then serves every elementwise function of these types."""
    return _for_family(elementwise_names.BINARY, x_type, y_type)


@export("experimental.dispatch_for_binary_elementwise_assert_apis")
def dispatch_for_binary_elementwise_assert_apis(x_type: Any, y_type: Any) -> Decorator:
    """A decorator for `handler(api, x, y)`, which then serves `tf.debugging.assert_equal` and its like."""
    return _for_family(elementwise_names.ASSERTIONS, x_type, y_type)


@export("experimental.unregister_dispatch_for")
def unregister_dispatch_for(dispatch_target: Function) -> None:
    """Undoes the `dispatch_for_*` decorators of a function."""
    removed = [dispatcher.remove(dispatch_target) for dispatcher in _dispatcher_of.values()]
    if not any(removed):
        raise ValueError(
            f"Function {dispatch_target} was not registered using a `@dispatch_for_*` decorator."
        )
    for key in [key for key, handler in _elementwise_handlers.items() if handler is dispatch_target]:
        del _elementwise_handlers[key]
