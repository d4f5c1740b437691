"""Assertions about values."""

from __future__ import annotations

from collections.abc import Callable, Iterable
from typing import Any

import ml_dtypes
import numpy as np

import everflow as tf
from everflow._src.core import dtypes, errors
from everflow._src.core.conversion import convert_to_tensor
from everflow._src.core.exports import export
from everflow._src.core.lowering import Batch, require
from everflow._src.core.op import Op, no_gradient
from everflow._src.core.overloads import overloadable
from everflow._src.core.state import state
from everflow._src.core.static import static_value
from everflow._src.core.tensor import SymbolicTensor, Tensor
from everflow._src.core.text import as_str_any
from everflow._src.ops.families import FLOAT, elementwise
from everflow._src.ops.identity import no_op

# The ops through which TensorFlow follows values while it traces. Failing early on more than these
# would reject assertions in branches that never run.
_TRANSPARENT_OPS = frozenset(
    {"Cast", "ConcatV2", "Fill", "Identity", "Pack", "Range", "StopGradient", "Unpack"}
)
_SOURCE_OPS = frozenset({"Const", "Placeholder", "Rank", "Shape", "Size"})


def _first_items(value: Any, summarize: int | None) -> str:
    items = np.ravel(value)
    limit = 3 if summarize is None else len(items) if summarize < 0 else summarize
    return " ".join(map(_item_text, items[:limit])) + ("..." if len(items) > limit else "")


def _item_text(item: Any) -> str:
    return item.decode(errors="backslashreplace") if isinstance(item, bytes) else str(item)


def _invalid(message: str) -> errors.OpError:
    return errors.fail(errors.InvalidArgumentError, message)


# Constant text is kept in `_texts`, with None where a tensor of `data` goes, since XLA takes no strings.
AssertOp = Op("Assert", "condition: bool, data: *T ->", grad=no_gradient, stateful=True)


@AssertOp.rule("kernel")
def _assert(xp: Any, condition: Any, *data: Any, summarize: int, _texts: tuple[str | None, ...]) -> None:
    def message() -> str:
        values = iter(data)
        parts = [_first_items(next(values), summarize) if text is None else text for text in _texts]
        return "assertion failed: " + " ".join(f"[{part}]" for part in parts)

    if condition.size != 1:
        raise ValueError(f"`condition` must be a scalar, got shape {condition.shape}. Use `tf.reduce_all`.")
    require(xp, condition, message)


@AssertOp.rule("batch")
def _assert_batch(batch: Batch, condition: Tensor, *data: Tensor, **attrs: Any) -> None:
    AssertOp(tf.reduce_all(batch.stacked(0)), *data, **attrs)


@export("debugging.Assert", "Assert")
def Assert(condition: Any, data: Iterable[Any], summarize: int | None = None, name: str | None = None) -> Any:
    """Raises `InvalidArgumentError` unless `condition` holds, showing `summarize` items of each of `data`."""
    if state.graph is None:
        if condition:
            return None
        shown = "\n".join(_first_items(convert_to_tensor(item).numpy(), summarize) for item in data)
        raise _invalid(f"Expected '{condition}' to be true. Summarized data: {shown}")
    condition = convert_to_tensor(condition, dtypes.bool_)
    if condition.shape.rank == 0 and static_value(condition):
        return no_op(name)
    texts: list[str | None] = []
    tensors = []
    for item in data:
        known = np.array(item, object) if isinstance(item, str | bytes) else None
        if known is None:
            item = convert_to_tensor(item)
            known = static_value(item)
        texts.append(None if known is None else _first_items(known, summarize if np.ndim(known) else 1))
        if known is None:
            tensors.append(item)
    AssertOp(
        condition, *tensors, summarize=3 if summarize is None else summarize, _texts=tuple(texts), name=name
    )
    return state.graph.nodes[-1]


def _is_plainly_constant(*tensors: Tensor) -> bool:
    pending, seen = list(tensors), set()
    while pending:
        tensor = pending.pop()
        if isinstance(tensor, SymbolicTensor) and tensor.op not in seen:
            seen.add(tensor.op)
            if tensor.op.type in _TRANSPARENT_OPS:
                pending += tensor.op.inputs
            elif tensor.op.type not in _SOURCE_OPS:
                return False
    return all(static_value(tensor) is not None for tensor in tensors)


def _failure_text(heading: str, holds: Any, operands: dict[str, Any], summarize: int | None) -> str:
    lines = [heading]
    failures = np.argwhere(np.logical_not(holds))
    limit = 3 if summarize is None else None if summarize < 0 else summarize
    if np.ndim(holds) and limit != 0:
        where = failures[:limit]
        lines += [f"Indices of first {len(where)} different values:", str(where)]
        for label, value in operands.items():
            lines += [
                f"Corresponding {label} values:",
                str(np.broadcast_to(value, holds.shape)[tuple(where.T)]),
            ]
    for label, value in operands.items() if limit != 0 else ():
        first = np.ravel(value)[:limit]
        lines += [f"First {len(first)} elements of {label}:", str(first)]
    return "\n".join(lines)


def _assert_all(
    holds: Tensor,
    heading: str,
    operands: dict[str, Tensor],
    message: Any,
    summarize: int | None,
    name: str | None,
    check_early: bool = True,
) -> Any:
    """Asserts every element of `holds`, which was computed from `operands`."""
    preface = [] if message is None else [message]
    if state.graph is None or (check_early and _is_plainly_constant(*operands.values())):
        known = static_value(holds)
        if known is not None and not np.all(known):
            values = {label: static_value(tensor) for label, tensor in operands.items()}
            lines = [*map(as_str_any, preface), _failure_text(heading, known, values, summarize)]
            raise _invalid("\n".join(lines))
        if state.graph is None:
            return None
    data: list[Any] = [*preface, heading]
    for label, tensor in operands.items():
        data += [f"{label} = ", tensor]
    return Assert(tf.reduce_all(holds), data, summarize, name)


def _assert_relation(relation: str, compare: str, x: Any, y: Any, *options: Any) -> Any:
    x, y = convert_to_tensor(x), convert_to_tensor(y)
    heading = f"Condition x {relation} y did not hold{'.' if state.graph is None else ' element-wise:'}"
    return _assert_all(getattr(tf, compare)(x, y), heading, {"x": x, "y": y}, *options)


def _comparison(relation: str, compare: str) -> Callable[..., Any]:
    def check(
        x: Any, y: Any, message: Any = None, summarize: int | None = None, name: str | None = None
    ) -> Any:
        if x is y and relation == "==":
            return no_op(name)  # a tensor equals itself even where it holds NaN
        return _assert_relation(relation, compare, x, y, message, summarize, name)

    check.__name__ = check.__qualname__ = f"assert_{compare}"
    check.__doc__ = f"Raises `InvalidArgumentError` unless `x {relation} y` for every element."
    return overloadable(check)


def _sign_check(sign: str, relation: str, compare: str) -> Callable[..., Any]:
    def check(x: Any, message: Any = None, summarize: int | None = None, name: str | None = None) -> Any:
        x = convert_to_tensor(x)
        holds = getattr(tf, compare)(x, convert_to_tensor(0, x.dtype))
        heading = f"Condition x {relation} 0 did not hold element-wise:"
        return _assert_all(holds, heading, {"x": x}, message, summarize, name)

    check.__name__ = check.__qualname__ = f"assert_{sign}"
    check.__doc__ = f"Raises `InvalidArgumentError` unless `x {relation} 0` for every element."
    return check


assert_equal = export("debugging.assert_equal", "assert_equal")(_comparison("==", "equal"))
assert_less = export("debugging.assert_less", "assert_less")(_comparison("<", "less"))
assert_less_equal = export("debugging.assert_less_equal")(_comparison("<=", "less_equal"))
assert_greater = export("debugging.assert_greater", "assert_greater")(_comparison(">", "greater"))
assert_greater_equal = export("debugging.assert_greater_equal")(_comparison(">=", "greater_equal"))
assert_positive = export("debugging.assert_positive")(_sign_check("positive", ">", "greater"))
assert_negative = export("debugging.assert_negative")(_sign_check("negative", "<", "less"))
assert_non_negative = export("debugging.assert_non_negative")(
    _sign_check("non_negative", ">=", "greater_equal")
)
assert_non_positive = export("debugging.assert_non_positive")(_sign_check("non_positive", "<=", "less_equal"))


@export("debugging.assert_none_equal")
@overloadable
def assert_none_equal(
    x: Any, y: Any, summarize: int | None = None, message: Any = None, name: str | None = None
) -> Any:
    """Raises `InvalidArgumentError` unless `x != y` for every element."""
    return _assert_relation("!=", "not_equal", x, y, message, summarize, name)


@export("debugging.assert_near")
@overloadable
def assert_near(
    x: Any,
    y: Any,
    rtol: Any = None,
    atol: Any = None,
    message: Any = None,
    summarize: int | None = None,
    name: str | None = None,
) -> Any:
    """Raises `InvalidArgumentError` unless `|x - y| < atol + rtol * |y|`. Both default to ten epsilons."""
    x = convert_to_tensor(x)
    y = convert_to_tensor(y, x.dtype)
    real = x.dtype.real_dtype
    default = 10 * float(ml_dtypes.finfo(real.numpy).eps)
    rtol, atol = (default if tolerance is None else tolerance for tolerance in (rtol, atol))
    heading = f"x and y not equal to tolerance rtol = {rtol}, atol = {atol}"
    holds = tf.abs(x - y) < convert_to_tensor(atol, real) + convert_to_tensor(rtol, real) * tf.abs(y)
    return _assert_all(holds, heading, {"x": x, "y": y}, message, summarize, name, check_early=False)


def _check_numerics(xp: Any, value: Any, message: str) -> Any:
    def explanation() -> str:
        found = (("Inf", np.isinf(value).any()), ("NaN", np.isnan(value).any()))
        return f"{message} : Tensor had {' and '.join(kind for kind, present in found if present)} values"

    require(xp, xp.isfinite(value), explanation)
    return value


def _check_gradient(g: Tensor, message: str) -> Tensor:
    return CheckNumerics(
        g, message=f"Not a number (NaN) or infinity (Inf) values detected in gradient. {message}"
    )


CheckNumerics: Op = elementwise(
    "CheckNumerics",
    "tensor: T -> output: T",
    FLOAT,
    kernel=_check_numerics,
    grad=_check_gradient,
    batch=lambda batch, tensor, message: CheckNumerics(batch.stacked(0), message=message),
    stateful=True,
)


@export("debugging.check_numerics")
def check_numerics(tensor: Any, message: str, name: str | None = None) -> Any:
    """The same tensor; raises `InvalidArgumentError` if it, or its gradient, holds a NaN or an infinity."""
    return CheckNumerics(tensor, message=as_str_any(message), name=name)


@export("debugging.assert_all_finite")
def assert_all_finite(x: Any, message: str, name: str | None = None) -> Any:
    """The same tensor; raises `InvalidArgumentError` if it holds a NaN or an infinity."""
    x = convert_to_tensor(x)
    check_numerics(x, message, name)
    return x
