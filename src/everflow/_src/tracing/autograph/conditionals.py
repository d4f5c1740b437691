"""`if`, conditional expressions, `and`, `or` and `not`: Python's on Python values, the graph's on tensors."""

import operator
from collections.abc import Callable, Sequence
from typing import Any

import everflow as tf
from everflow._src.core import nest
from everflow._src.core.graph import Graph
from everflow._src.core.state import state
from everflow._src.core.tensor import Tensor
from everflow._src.tracing.autograph.state import (
    NOT_RETURNED,
    UNDEFINED,
    Need,
    Place,
    Slot,
    State,
    read,
    write,
)
from everflow._src.tracing.autograph.syntax import RETURN_VALUE
from everflow._src.tracing.autograph.values import (
    PLAIN,
    as_condition,
    as_graph_value,
    can_pass,
    filler,
    is_staged,
    paired_leaves,
)
from everflow._src.tracing.cond import Branch, build_cond

Block = Callable[[], Any]

_COMPARISONS: dict[str, Callable[[Any, Any], Any]] = {
    "Eq": operator.eq,
    "NotEq": operator.ne,
    "Lt": operator.lt,
    "LtE": operator.le,
    "Gt": operator.gt,
    "GtE": operator.ge,
    "Is": operator.is_,
    "IsNot": operator.is_not,
    "In": lambda item, container: item in container,
    "NotIn": lambda item, container: item not in container,
}


def if_statement(test: Any, then: Block, otherwise: Block | None, places: State) -> None:
    if is_staged(test):
        stage_if(as_condition(test, "an if statement"), then, otherwise, places())
    elif test:
        then()
    elif otherwise is not None:
        otherwise()


def if_expression(test: Any, then: Block, otherwise: Block, what: str = "a conditional expression") -> Any:
    if not is_staged(test):
        return then() if test else otherwise()
    result = Slot(f"The value of {what}")
    stage_if(as_condition(test, what), lambda: result.set(then()), lambda: result.set(otherwise()), [result])
    return result.value


def and_(first: Any, *others: Block) -> Any:
    for position, operand in enumerate(others, 1):
        if is_staged(first):
            return _stage_and(first, operand, others[position:])
        if not first:
            break
        first = operand()
    return first


def _stage_and(first: Any, second: Block, others: Sequence[Block]) -> Any:
    return if_expression(first, lambda: and_(second(), *others), lambda: first, "`and`")


def or_(first: Any, *others: Block) -> Any:
    for position, operand in enumerate(others, 1):
        if is_staged(first):
            return _stage_or(first, operand, others[position:])
        if first:
            break
        first = operand()
    return first


def _stage_or(first: Any, second: Block, others: Sequence[Block]) -> Any:
    return if_expression(first, lambda: first, lambda: or_(second(), *others), "`or`")


def not_(value: Any) -> Any:
    return tf.logical_not(value) if is_staged(value) else not value


def compare(left: Any, link: tuple[str, Block], *links: tuple[str, Block]) -> Any:
    """A chain such as `a < b <= c`, in which each operand is evaluated once at most."""
    name, operand = link
    right = operand()
    result = _COMPARISONS[name](left, right)
    return and_(result, lambda: compare(right, *links)) if links else result


def asserted(test: Any, message: Block = lambda: "assertion failed") -> Any:
    """What an `assert` statement tests. A tensor is checked when the graph runs."""
    if not is_staged(test):
        return test
    tf.debugging.Assert(as_condition(test, "an assert statement"), [message()])
    return True


class _Branch:
    """One branch, traced into a graph that stays open until both branches' results are known."""

    def __init__(self, name: str, block: Block | None, places: Sequence[Place], before: list[Any]) -> None:
        self.name = name
        self.graph = Graph(f"cond_{name}", state.graph)
        self.outputs: list[Any] = []
        try:
            with self.graph.as_default():
                if block is not None:
                    block()
                self.values = read(places)
        finally:
            write(places, before)


_OUTPUT = object()  # marks a leaf that comes out of the graph conditional


def stage_if(
    condition: Tensor,
    then: Block | None,
    otherwise: Block | None,
    places: Sequence[Place],
    fill: bool = False,
) -> None:
    """Adds a conditional to the graph. With `fill`, what only one branch defines is zero in the other."""
    before = read(places)
    main = _Branch("main", then, places, before)
    other = _Branch("else", otherwise, places, before)
    merged: list[tuple[Any, list[Any] | None]] = []
    for place, initial, first, second in zip(places, before, main.values, other.values, strict=True):
        if place.need is Need.UNUSED or (first is initial and second is initial):
            merged.append((initial, None))
            continue
        try:
            first = _defined(place, main, first, second, fill)
            second = _defined(place, other, second, first, fill)
            merged.append((first, _merge(place, main, first, other, second)))
        except (TypeError, ValueError):
            if place.need is Need.NEEDED:
                raise
            merged.append((UNDEFINED, None))
    outputs = iter(
        build_cond(condition, Branch(main.graph, main.outputs), Branch(other.graph, other.outputs))
    )
    for place, (value, leaves) in zip(places, merged, strict=True):
        if leaves is not None:
            value = nest.pack_sequence_as(value, [next(outputs) if x is _OUTPUT else x for x in leaves])
        place.set(value)


def _defined(place: Place, branch: _Branch, value: Any, counterpart: Any, fill: bool) -> Any:
    if value is NOT_RETURNED or (fill and (value is UNDEFINED or value is None)):
        with branch.graph.as_default():
            return filler(counterpart)
    if value is UNDEFINED and counterpart is not UNDEFINED:
        raise ValueError(
            f"{place} must also be initialized in the {branch.name} branch: the condition is a tensor and "
            "the value is used afterwards. Give it a value before the `if`."
        )
    return value


def _merge(place: Place, main: _Branch, first: Any, other: _Branch, second: Any) -> list[Any]:
    """Adds to the branches' outputs the leaves that differ. Gives the leaves, with `_OUTPUT` for those."""
    if (first is None) != (second is None):
        _refuse_none(place, main if first is None else other)
    leaves, outputs = [], []
    problem = "must have the same nested structure in the main and else branches"
    for a, b in paired_leaves(place, first, second, problem):
        if a is b and (place.is_flag or not isinstance(a, PLAIN)):
            leaves.append(a)
            continue
        if a is None or b is None:
            _refuse_none(place, main if a is None else other)
        if not (can_pass(a) and can_pass(b)):
            raise TypeError(
                f"{place} depends on a tensor condition, so it must hold tensors, but it is of type "
                f"{type(a).__name__} in the main branch and {type(b).__name__} in the else branch."
            )
        with main.graph.as_default():
            a = as_graph_value(a, b)
        with other.graph.as_default():
            b = as_graph_value(b, a)
        if isinstance(a, Tensor) and isinstance(b, Tensor) and a.dtype is not b.dtype:
            raise TypeError(
                f"{place} has dtype {a.dtype.name} in the main branch, but dtype {b.dtype.name} in the "
                "else branch."
            )
        leaves.append(_OUTPUT)
        outputs.append((a, b))
    main.outputs += [a for a, _ in outputs]
    other.outputs += [b for _, b in outputs]
    return leaves


def _refuse_none(place: Place, branch: _Branch) -> None:
    if place.name == RETURN_VALUE:
        raise ValueError(
            f"The {branch.name} branch must also have a return statement with a value: the condition is a "
            "tensor, and the other branch returns one."
        )
    raise ValueError(f"{place} is None at the end of the {branch.name} branch, but not of the other one.")
