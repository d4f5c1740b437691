"""Functions whose TensorFlow 1 forms differ only in the names and order of their parameters."""

from __future__ import annotations

import inspect
from collections.abc import Callable
from typing import Any


def older(function: Callable[..., Any], parameters: str, **defaults: Any) -> Callable[..., Any]:
    """`function` with other parameters, listed as in `"x, axis, dim:axis, use_gpu:"`.

    `old:new` is another name for `new`, and `old:` is a hint that cannot change the result.
    """
    current = inspect.signature(function).parameters
    targets = {}
    for item in parameters.split(", "):
        name, is_renamed, target = item.partition(":")
        targets[name] = target if is_renamed else name
    listed: list[inspect.Parameter] = []
    for name, target in targets.items():
        default = current[target].default if target in current else None
        is_optional = list(targets.values()).count(target) > 1 or any(
            p.default is not p.empty for p in listed
        )
        default = None if default is inspect.Parameter.empty and is_optional else default
        listed.append(
            inspect.Parameter(
                name, inspect.Parameter.POSITIONAL_OR_KEYWORD, default=defaults.get(name, default)
            )
        )
    signature = inspect.Signature(listed)
    preset = {targets[name]: value for name, value in defaults.items() if targets[name] and value is not None}

    def call(*args: Any, **kwargs: Any) -> Any:
        given: dict[str, Any] = {}
        for name, value in signature.bind(*args, **kwargs).arguments.items():
            target = targets[name]
            if not target or (value is None and current[target].default is not inspect.Parameter.empty):
                continue
            if value is not None and given.get(target) is not None:
                first = next(other for other in targets if targets[other] == target and other != name)
                raise ValueError(f"Cannot specify both '{first}' and '{name}'.")
            given[target] = given.get(target) if value is None else value
        return function(**preset | given)

    vars(call)["__signature__"] = signature
    call.__name__ = call.__qualname__ = function.__name__
    call.__doc__ = function.__doc__
    return call
