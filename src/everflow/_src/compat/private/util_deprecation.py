"""`tensorflow.python.util.deprecation`: decorators that log a warning. They leave docstrings as they are."""

import contextlib
import contextvars
import functools
import inspect
from collections.abc import Callable, Iterator
from typing import Any

from everflow._src.core.exports import export
from everflow._src.core.log import get_logger

Decorator = Callable[[Any], Any]

_silenced = contextvars.ContextVar("silenced", default=False)


@export("python.util.deprecation.silence")
@contextlib.contextmanager
def silence() -> Iterator[None]:
    """A block in which nothing deprecated warns."""
    token = _silenced.set(True)
    try:
        yield
    finally:
        _silenced.reset(token)


def _warning(
    date: str | None, instructions: str, warn_once: bool, uses: Callable[..., list[str]]
) -> Decorator:
    """A decorator that warns of each of `uses(function, args, kwargs)`. A class warns as it is made."""

    def decorate(target: Any) -> Any:
        function = target.__init__ if inspect.isclass(target) else target
        warned = set()

        @functools.wraps(function)
        def warning_first(*args: Any, **kwargs: Any) -> Any:
            for use in () if _silenced.get() else uses(function, args, kwargs):
                if not (warn_once and use in warned):
                    warned.add(use)
                    when = "in a future version" if date is None else f"after {date}"
                    get_logger().warning(
                        "%s is deprecated and will be removed %s. %s", use, when, instructions
                    )
            return function(*args, **kwargs)

        if not inspect.isclass(target):
            return warning_first
        target.__init__ = warning_first  # type: ignore[method-assign]
        return target

    return decorate


def _name(function: Any) -> str:
    return getattr(function, "__qualname__", None) or repr(function)


def _given(function: Any, args: Any, kwargs: Any) -> dict[str, Any]:
    return {**kwargs, **inspect.signature(function).bind_partial(*args, **kwargs).arguments}


def _is_same(given: Any, listed: Any) -> bool:
    # Only plain values are compared: `==` on a tensor would be an op.
    return given is listed or (isinstance(given, int | float | str) and given == listed)


@export("python.util.deprecation.deprecated")
def deprecated(date: str | None, instructions: str, warn_once: bool = True) -> Decorator:
    """Marks a function or a class."""
    return _warning(date, instructions, warn_once, lambda function, args, kwargs: [_name(function)])


@export("python.util.deprecation.deprecated_args")
def deprecated_args(
    date: str | None, instructions: str, *deprecated_arg_names_or_tuples: Any, warn_once: bool = True
) -> Decorator:
    """Marks parameters, each as a name or as `(name, the value that is still allowed)`."""
    allowed = dict(
        (item, inspect.Parameter.empty) if isinstance(item, str) else item
        for item in deprecated_arg_names_or_tuples
    )

    def uses(function: Any, args: Any, kwargs: Any) -> list[str]:
        given = _given(function, args, kwargs)
        names = [name for name in allowed if name in given and not _is_same(given[name], allowed[name])]
        return [f"Calling {_name(function)} with {name}" for name in names]

    return _warning(date, instructions, warn_once, uses)


@export("python.util.deprecation.deprecated_arg_values")
def deprecated_arg_values(
    date: str | None, instructions: str, warn_once: bool = True, **deprecated_kwargs: Any
) -> Decorator:
    """Marks particular values of parameters."""

    def uses(function: Any, args: Any, kwargs: Any) -> list[str]:
        given = _given(function, args, kwargs)
        return [
            f"Calling {_name(function)} with {name}={value}"
            for name, value in deprecated_kwargs.items()
            if name in given and _is_same(given[name], value)
        ]

    return _warning(date, instructions, warn_once, uses)


@export("python.util.deprecation.deprecated_alias")
def deprecated_alias(deprecated_name: str, name: str, func_or_class: Any, warn_once: bool = True) -> Any:
    """A function or subclass that does what `func_or_class` does, and warns."""
    if inspect.isclass(func_or_class):
        members = {"__doc__": func_or_class.__doc__, "__module__": func_or_class.__module__}
        func_or_class = type(func_or_class)(func_or_class.__name__, (func_or_class,), members)  # type: ignore[misc]
    decorate = _warning(
        None, f"Use {name} instead.", warn_once, lambda *call: [f"The name {deprecated_name}"]
    )
    return decorate(func_or_class)


@export("python.util.deprecation.deprecated_argument_lookup")
def deprecated_argument_lookup(new_name: str, new_value: Any, old_name: str, old_value: Any) -> Any:
    """The value of a parameter that has two names, of which at most one may be given."""
    if old_value is not None and new_value is not None:
        raise ValueError(f"Cannot specify both '{old_name}' and '{new_name}'.")
    return new_value if old_value is None else old_value
