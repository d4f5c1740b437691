"""Matches the arguments of a call to a function's parameters."""

from __future__ import annotations

import inspect
import itertools
from collections.abc import Callable
from inspect import Parameter
from typing import Any, NamedTuple

from everflow._src.core import nest
from everflow._src.core.specs import TypeSpec

_POSITIONAL = (Parameter.POSITIONAL_ONLY, Parameter.POSITIONAL_OR_KEYWORD)
_MAX_PLANS = 256
_ANYTHING = inspect.signature(lambda *args, **kwargs: None)


class Call(NamedTuple):
    """Arguments in a standard form: by position where they can be, then by keyword in sorted order."""

    values: tuple[Any, ...]
    keywords: tuple[str, ...]  # the names of the last values

    def split(self) -> tuple[tuple[Any, ...], dict[str, Any]]:
        count = len(self.values) - len(self.keywords)
        return self.values[:count], dict(zip(self.keywords, self.values[count:], strict=True))


class Parameters:
    def __init__(self, function: Callable[..., Any], name: str) -> None:
        self.function_name = name
        try:
            self._signature = inspect.signature(function, follow_wrapped=False)
        except ValueError:  # some built-in callables have none
            self._signature = _ANYTHING
        every = self._signature.parameters.values()
        self._positional = [parameter for parameter in every if parameter.kind in _POSITIONAL]
        self._keyword_only = [parameter for parameter in every if parameter.kind is Parameter.KEYWORD_ONLY]
        self._rest = next((p.name for p in every if p.kind is Parameter.VAR_POSITIONAL), None)
        self._defaults = {p.name: p.default for p in every if p.default is not Parameter.empty}
        self._plans: dict[tuple[Any, ...], Call] = {}

    def bind(self, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Call:
        """Fills in the defaults. Raises TypeError as calling the function would."""
        if not kwargs and len(args) == len(self._positional) and not self._keyword_only:
            return Call(args, ())
        pattern = (len(args), *kwargs)
        plan = self._plans.get(pattern)
        if plan is None:
            if len(self._plans) >= _MAX_PLANS:
                self._plans.clear()
            plan = self._plans[pattern] = self._plan(len(args), list(kwargs))
        pool = (*args, *kwargs.values(), *self._defaults.values())
        return Call(tuple([pool[position] for position in plan.values]), plan.keywords)

    def _plan(self, count: int, names: list[str]) -> Call:
        """Binds positions in place of values, since `inspect` is too slow to ask on every call."""
        positions = itertools.count(count)
        try:
            bound = self._signature.bind(*range(count), **dict(zip(names, positions, strict=False)))
        except TypeError as error:
            raise TypeError(
                f"Binding inputs to tf.function `{self.function_name}{self._signature}` failed: {error}."
            ) from None
        for name, position in zip(self._defaults, positions, strict=False):
            bound.arguments.setdefault(name, position)
        bound.apply_defaults()
        keywords = tuple(sorted(bound.kwargs))
        return Call((*bound.args, *map(bound.kwargs.get, keywords)), keywords)

    def describe(self, call: Call) -> list[Parameter]:
        """One parameter for each value of `call`. The items of `*args` are numbered."""
        count = len(call.values) - len(call.keywords)
        named = [(p.name, p.kind) for p in self._positional]
        if extra := count - len(named):
            names = [name for name, _ in named] + [f"{self._rest}_{i}" for i in range(extra)]
            named = [(name, Parameter.POSITIONAL_ONLY) for name in names]
        named += [(name, Parameter.KEYWORD_ONLY) for name in call.keywords]
        return [Parameter(_identifier(name), kind) for name, kind in named]

    def check_input_signature(self, input_signature: Any) -> tuple[Any, ...]:
        if not isinstance(input_signature, tuple | list):
            raise TypeError(f"input_signature must be either a tuple or a list, got {type(input_signature)}.")
        if odd := [leaf for leaf in nest.flatten(input_signature) if not isinstance(leaf, TypeSpec)]:
            raise TypeError(f"input_signature must be a possibly nested sequence of TensorSpecs, got {odd}.")
        if self._rest is None and (extra := len(input_signature) - len(self._positional)) > 0:
            raise TypeError(
                f"input_signature has {extra} more specs than `{self.function_name}` has parameters."
            )
        for parameter in self._keyword_only:
            if parameter.default is Parameter.empty:
                raise TypeError(
                    f"With an input_signature, keyword-only parameter `{parameter.name}` needs a default."
                )
        # A method gets its `self` later, as it is bound.
        self._check_covered(len(input_signature) + any(p.name == "self" for p in self._positional[:1]))
        return tuple(input_signature)

    def bind_input_signature(self, input_signature: tuple[Any, ...]) -> Call:
        self._check_covered(len(input_signature))
        return self.bind(input_signature, {})

    def _check_covered(self, count: int) -> None:
        for parameter in self._positional[count:]:
            if parameter.default is Parameter.empty:
                raise TypeError(
                    f"The input_signature of `{self.function_name}` has no spec for `{parameter.name}`."
                )


def _identifier(name: str) -> str:
    """Keys of `**kwargs` can be any text, which `inspect.Parameter` refuses."""
    try:
        return Parameter(name, Parameter.KEYWORD_ONLY).name
    except (ValueError, IndexError):
        return "arg_" + "".join(letter if letter.isalnum() and letter.isascii() else "_" for letter in name)
