"""How the ordinary API takes ragged and sparse tensors.

They refuse conversion by raising `NotDense`, and only then is an overload looked for, so dense calls
pay for no check. An overloadable function must convert its arguments before it has any effect.
"""

from __future__ import annotations

import functools
import inspect
from collections.abc import Callable, Sequence
from typing import Any, TypeVar, cast

FunctionT = TypeVar("FunctionT", bound=Callable[..., Any])


class NotDense(ValueError, TypeError):
    """`value` was given where a dense tensor is needed. TensorFlow raises either base for this.

    The value has `_overload(name, in_list)`, its version of a public function to which it was given by
    itself or in a list, and `_map_elements(name, function, operands)`. Either may give NotImplemented.
    """

    def __init__(self, value: Any, way_out: str) -> None:
        of_shape = f" of shape {value.shape}" if hasattr(value, "shape") else ""
        super().__init__(
            f"A {type(value).__name__}{of_shape} cannot be used here, because it does not "
            f"convert to a dense tensor. {way_out}"
        )
        self.value = value

    def mapped(self, name: str, function: Callable[..., Any], operands: Sequence[Any]) -> Any:
        """The elementwise `function` of operands, one of which is the value."""
        result = self.value._map_elements(name, function, operands)
        if result is NotImplemented:
            raise self
        return result


def overloadable(function: FunctionT) -> FunctionT:
    """Lets a composite argument supply its own version of a public function, by the function's name."""

    @functools.wraps(function)
    def dispatch(*args: Any, **kwargs: Any) -> Any:
        try:
            return function(*args, **kwargs)
        except NotDense as refusal:
            in_list = not any(given is refusal.value for given in (*args, *kwargs.values()))
            overload = refusal.value._overload(function.__name__, in_list)
            if overload is NotImplemented:
                raise
        return overload(*args, **kwargs)

    return cast(FunctionT, dispatch)


def maps_over(*names: str) -> Callable[[FunctionT], FunctionT]:
    """Marks a public function as elementwise in the named parameters, which may then be composites."""

    def decorate(function: FunctionT) -> FunctionT:
        @functools.wraps(function)
        def dispatch(*args: Any, **kwargs: Any) -> Any:
            try:
                return function(*args, **kwargs)
            except NotDense as error:
                refusal = error
            given = inspect.signature(function).bind(*args, **kwargs).arguments

            def on_values(*values: Any) -> Any:
                return function(**{**given, **dict(zip(names, values, strict=True))})

            return refusal.mapped(function.__name__, on_values, [given[name] for name in names])

        return cast(FunctionT, dispatch)

    return decorate
