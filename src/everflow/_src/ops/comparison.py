"""Comparisons, tests of floats, and logic."""

from __future__ import annotations

import itertools
from typing import Any

import numpy as np

from everflow._src.core import dtypes
from everflow._src.core.exports import export
from everflow._src.core.lowering import Batch
from everflow._src.core.op import Op, no_gradient
from everflow._src.core.shapes import TensorShape
from everflow._src.core.tensor import Tensor
from everflow._src.ops.axes import aligned_batches
from everflow._src.ops.families import (
    FLOAT,
    NUMERIC,
    REAL,
    array_function,
    binary_function,
    broadcast_shape,
    elementwise,
    unary_function,
)


def can_broadcast(x: tuple[Any, ...] | None, y: tuple[Any, ...] | None) -> bool | None:
    """Whether two shapes broadcast, or None if that depends on what is unknown."""
    if x == () or y == ():
        return True
    if x is None or y is None:
        return None
    pairs = [pair for pair in itertools.zip_longest(x[::-1], y[::-1], fillvalue=1) if 1 not in pair]
    if any(a != b for a, b in pairs if a is not None and b is not None):
        return False
    return None if any(None in pair for pair in pairs) else True


def _equality(name: str, array_name: str, if_incompatible: bool) -> Op:
    def kernel(xp: Any, x: Any, y: Any, incompatible_shape_error: bool) -> Any:
        if not incompatible_shape_error and not can_broadcast(x.shape, y.shape):
            return np.bool_(if_incompatible)
        return getattr(xp, array_name)(x, y)

    def shape(x: Tensor, y: Tensor, incompatible_shape_error: bool) -> TensorShape:
        fits = incompatible_shape_error or can_broadcast(x.shape._dims, y.shape._dims)
        return broadcast_shape(x, y) if fits else TensorShape(None if fits is None else [])

    def batch(batch: Batch, x: Tensor, y: Tensor, incompatible_shape_error: bool) -> Any:
        # The one answer for shapes that do not broadcast would lack the leading axis.
        own = [tensor.shape[int(mapped) :]._dims for tensor, mapped in zip((x, y), batch.mapped, strict=True)]
        aligned = aligned_batches(batch, x, y) if incompatible_shape_error or can_broadcast(*own) else None
        return NotImplemented if aligned is None else op(*aligned)

    op = Op(
        name,
        "x: T, y: T -> z: bool",
        types={"T": NUMERIC | dtypes.QUANTIZED_DTYPES | {dtypes.bool_, dtypes.string}},
        defaults={"incompatible_shape_error": True},
        kernel=kernel,
        shape=shape,
        batch=batch,
        elementwise=True,
        grad=no_gradient,
    )
    return op


def _predicate(name: str, signature: str, types: Any, array_name: str) -> Op:
    return elementwise(name, signature, types, **array_function(array_name), grad=no_gradient)


Equal = _equality("Equal", "equal", False)
NotEqual = _equality("NotEqual", "not_equal", True)
Less = _predicate("Less", "x: T, y: T -> z: bool", REAL, "less")
LessEqual = _predicate("LessEqual", "x: T, y: T -> z: bool", REAL, "less_equal")
Greater = _predicate("Greater", "x: T, y: T -> z: bool", REAL, "greater")
GreaterEqual = _predicate("GreaterEqual", "x: T, y: T -> z: bool", REAL, "greater_equal")
IsNan = _predicate("IsNan", "x: T -> y: bool", FLOAT, "isnan")
IsInf = _predicate("IsInf", "x: T -> y: bool", FLOAT, "isinf")
IsFinite = _predicate("IsFinite", "x: T -> y: bool", FLOAT, "isfinite")
LogicalAnd = _predicate("LogicalAnd", "x: bool, y: bool -> z: bool", None, "logical_and")
LogicalOr = _predicate("LogicalOr", "x: bool, y: bool -> z: bool", None, "logical_or")
LogicalNot = _predicate("LogicalNot", "x: bool -> y: bool", None, "logical_not")


@export("math.logical_xor")
def logical_xor(x: Any, y: Any, name: str | None = "LogicalXor") -> Any:
    """True where exactly one of `x` and `y` is."""
    return LogicalAnd(LogicalOr(x, y), LogicalNot(LogicalAnd(x, y)), name=name)


equal = export("equal", "math.equal")(binary_function(Equal, "equal", "`x == y`, elementwise."))
not_equal = export("not_equal", "math.not_equal")(
    binary_function(NotEqual, "not_equal", "`x != y`, elementwise.")
)
less = export("less", "math.less")(binary_function(Less, "less", "`x < y`, elementwise."))
less_equal = export("less_equal", "math.less_equal")(
    binary_function(LessEqual, "less_equal", "`x <= y`, elementwise.")
)
greater = export("greater", "math.greater")(binary_function(Greater, "greater", "`x > y`, elementwise."))
greater_equal = export("greater_equal", "math.greater_equal")(
    binary_function(GreaterEqual, "greater_equal", "`x >= y`, elementwise.")
)
is_nan = export("math.is_nan")(unary_function(IsNan, "is_nan", "True where `x` is NaN."))
is_inf = export("math.is_inf")(unary_function(IsInf, "is_inf", "True where `x` is infinite."))
is_finite = export("math.is_finite")(
    unary_function(IsFinite, "is_finite", "True where `x` is neither infinite nor NaN.")
)
logical_and = export("logical_and", "math.logical_and")(
    binary_function(LogicalAnd, "logical_and", "True where both `x` and `y` are.")
)
logical_or = export("logical_or", "math.logical_or")(
    binary_function(LogicalOr, "logical_or", "True where `x` or `y` is.")
)
logical_not = export("logical_not", "math.logical_not")(
    unary_function(LogicalNot, "logical_not", "True where `x` is false.")
)
