"""The object that converted code knows as `ag__`."""

import contextlib
import enum
import functools
from collections.abc import Callable
from typing import Any

from everflow._src.core.exports import export
from everflow._src.tracing.autograph import conditionals, conversion, graph_loop, loops, overloads, state


@export("autograph.experimental.Feature")
class Feature(enum.Enum):
    """Optional conversions. `BUILTIN_FUNCTIONS` makes `print` of a tensor print when the graph runs."""

    ALL = "ALL"
    AUTO_CONTROL_DEPS = "AUTO_CONTROL_DEPS"
    ASSERT_STATEMENTS = "ASSERT_STATEMENTS"
    BUILTIN_FUNCTIONS = "BUILTIN_FUNCTIONS"
    EQUALITY_OPERATORS = "EQUALITY_OPERATORS"
    LISTS = "LISTS"
    NAME_SCOPES = "NAME_SCOPES"


# The other features are always in effect.
_UNSUPPORTED = (Feature.ALL, Feature.LISTS, Feature.NAME_SCOPES)


class Runtime:
    if_statement = staticmethod(conditionals.if_statement)
    if_expression = staticmethod(conditionals.if_expression)
    and_ = staticmethod(conditionals.and_)
    or_ = staticmethod(conditionals.or_)
    not_ = staticmethod(conditionals.not_)
    compare = staticmethod(conditionals.compare)
    asserted = staticmethod(conditionals.asserted)
    while_statement = staticmethod(loops.while_statement)
    for_statement = staticmethod(loops.for_statement)
    LoopOptions = graph_loop.LoopOptions
    Name, Attribute, Item = state.Name, state.Attribute, state.Item
    NEEDED, IF_POSSIBLE, UNUSED = state.Need
    NOT_RETURNED = state.NOT_RETURNED

    def __init__(self, recursive: bool, stages_print: bool) -> None:
        self._recursive = recursive
        self._overloads = overloads.OVERLOADS | (overloads.PRINT_OVERLOAD if stages_print else {})

    def callee(self, target: Any) -> Any:
        """What to call in place of `target`. The user's frame makes the call, so no frame comes between."""
        if (overload := self._overloads.get(id(target))) is not None:
            return overload
        return conversion.convert(target, self) if self._recursive else target

    def in_frame(self, target: Any, reader: Any) -> Callable[..., Any]:
        """`locals`, `vars`, `eval` or `exec`, on the user's variables, which the lambda `reader` reads."""
        if not any(target is builtin for builtin in (locals, vars, eval, exec)):
            return self.callee(target)
        variables = {}
        for name, cell in zip(reader.__code__.co_freevars, reader.__closure__ or (), strict=True):
            with contextlib.suppress(ValueError):  # the cell is empty
                variables[name] = cell.cell_contents
        if target is locals or target is vars:
            return lambda: variables
        return lambda source: target(source, reader.__globals__, variables)


_runtime = functools.cache(Runtime)


def runtime_for(recursive: bool, features: Any) -> Runtime:
    """`features` is None, a `Feature` or a tuple of them."""
    chosen = [features] if isinstance(features, Feature) else [Feature(item) for item in features or ()]
    if unsupported := [feature.name for feature in chosen if feature in _UNSUPPORTED]:
        raise NotImplementedError(f"These AutoGraph features are not supported: {', '.join(unsupported)}.")
    return _runtime(bool(recursive), Feature.BUILTIN_FUNCTIONS in chosen)
