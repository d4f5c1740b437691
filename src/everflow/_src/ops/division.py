"""Division, remainders and rounding."""

from __future__ import annotations

from typing import Any

import everflow as tf
from everflow._src.core import dtypes
from everflow._src.core.conversion import convert_to_tensor
from everflow._src.core.exports import export
from everflow._src.core.lowering import require
from everflow._src.core.op import no_gradient
from everflow._src.core.overloads import maps_over
from everflow._src.core.tensor import Operand, Tensor
from everflow._src.ops.families import (
    FLOAT,
    INDEX,
    INEXACT,
    REAL,
    SIGNED,
    array_function,
    binary,
    binary_function,
    conj,
    elementwise,
    unary,
    unary_function,
)

RealDiv = binary(
    "RealDiv",
    INEXACT,
    **array_function("divide"),
    grad={"x": lambda g, y: RealDiv(g, conj(y)), "y": lambda g, y, z: g * conj(RealDiv(-z, y))},
)

DivNoNan = binary(
    "DivNoNan",
    INEXACT,
    kernel=lambda xp, x, y: xp.where(y == 0, xp.zeros((), x.dtype), x / y),
    grad={"x": lambda g, y: DivNoNan(g, conj(y)), "y": lambda g, y, z: g * conj(DivNoNan(-z, y))},
)

Reciprocal = unary(
    "Reciprocal", INEXACT, **array_function("reciprocal"), grad=lambda g, y: ReciprocalGrad(y, g)
)

ReciprocalGrad = elementwise(
    "ReciprocalGrad",
    "y: T, dy: T -> z: T",
    INEXACT,
    kernel=lambda xp, y, dy: xp.where(dy == 0, dy, -dy * xp.conj(y * y)),
    grad={"y": lambda g, y, dy: conj(g * y) * dy * -2.0, "dy": lambda g, y: ReciprocalGrad(y, g)},
)


def _is_integer_division(xp: Any, x: Any, y: Any) -> bool:
    """Whether the divisor is of integers, none of which may then be zero."""
    if y.dtype.kind not in "iu":
        return False
    if x.size:
        require(xp, y != 0, lambda: "Integer division by zero")
    return True


def _floor_div(xp: Any, x: Any, y: Any) -> Any:
    # The floor of the rounded quotient, so 1 // 0.1 is 10 where Python says 9.
    return xp.floor_divide(x, y) if _is_integer_division(xp, x, y) else xp.floor(x / y)


def _floor_mod(xp: Any, x: Any, y: Any) -> Any:
    _is_integer_division(xp, x, y)
    return xp.remainder(x, y)


def _truncate_div(xp: Any, x: Any, y: Any) -> Any:
    return xp.floor_divide(x - xp.fmod(x, y), y) if _is_integer_division(xp, x, y) else xp.trunc(x / y)


def _truncate_mod(xp: Any, x: Any, y: Any) -> Any:
    _is_integer_division(xp, x, y)
    return xp.fmod(x, y)


FloorDiv = binary("FloorDiv", REAL, kernel=_floor_div, grad=no_gradient)
FloorMod = binary(
    "FloorMod", REAL, kernel=_floor_mod, grad={"x": lambda g: g, "y": lambda g, x, y: g * -FloorDiv(x, y)}
)
TruncateDiv = binary("TruncateDiv", REAL, kernel=_truncate_div, grad=no_gradient)
TruncateMod = binary("TruncateMod", FLOAT | INDEX, kernel=_truncate_mod)

Floor = unary("Floor", FLOAT, **array_function("floor"), grad=no_gradient)
Ceil = unary("Ceil", FLOAT, **array_function("ceil"), grad=no_gradient)
Rint = unary("Rint", FLOAT, **array_function("rint"), grad=no_gradient)
Round = unary(
    "Round", FLOAT | SIGNED, kernel=lambda xp, x: x if x.dtype.kind == "i" else xp.rint(x), grad=no_gradient
)


def _dtype_hint(other: Any) -> Any:
    return getattr(other, "dtype", None) if isinstance(other, Operand) else None


@export("divide", "math.divide", "truediv", "math.truediv")
@maps_over("x", "y")
def truediv(x: Any, y: Any, name: str | None = None) -> Any:
    """`x / y`, elementwise. Integers of up to 16 bits are divided as float32, wider ones as float64."""
    if not isinstance(x, Tensor):
        x = convert_to_tensor(x, dtype_hint=_dtype_hint(y))
    dtype = x.dtype
    if not isinstance(y, Tensor):
        y = convert_to_tensor(y, dtype_hint=dtype)
    if y.dtype is not dtype:
        raise TypeError(f"`x` and `y` must have the same dtype, got {dtype!r} != {y.dtype!r}. Use `tf.cast`.")
    if dtype.is_integer:
        exact = dtypes.float32 if dtype.size <= 2 else dtypes.float64
        x, y = tf.cast(x, exact), tf.cast(y, exact)
    elif not dtype.is_numeric:
        raise TypeError(f"Only numbers can be divided, got tensors of dtype {dtype.name}.")
    return RealDiv(x, y, name=name or "truediv")


@export("math.divide_no_nan")
@maps_over("x", "y")
def divide_no_nan(x: Any, y: Any, name: str | None = None) -> Any:
    """`x / y`, but 0 where `y` is 0."""
    x = convert_to_tensor(x, dtype_hint=_dtype_hint(y))
    y = convert_to_tensor(y, dtype_hint=x.dtype)
    if x.dtype.is_integer and y.dtype is x.dtype:
        exact = dtypes.float32 if x.dtype.size <= 2 else dtypes.float64
        x, y = tf.cast(x, exact), tf.cast(y, exact)
    return DivNoNan(x, y, name=name or "div_no_nan")


@export("math.reciprocal_no_nan")
@maps_over("x")
def reciprocal_no_nan(x: Any, name: str | None = None) -> Any:
    """`1 / x`, but 0 where `x` is 0."""
    return DivNoNan(1, convert_to_tensor(x), name=name or "reciprocal_no_nan")


@export("round", "math.round")
@maps_over("x")
def round_(x: Any, name: str | None = None) -> Any:
    """The nearest integer, with ties to the even one."""
    x = convert_to_tensor(x)
    return x if x.dtype.is_integer else Round(x, name=name)


realdiv = export("realdiv")(binary_function(RealDiv, "realdiv", "`x / y` of floats or complex numbers."))
reciprocal = export("math.reciprocal")(unary_function(Reciprocal, "reciprocal", "`1 / x`, elementwise."))
floordiv = export("math.floordiv")(binary_function(FloorDiv, "floordiv", "`x / y`, rounded down."))
floormod = export("math.floormod", "math.mod")(
    binary_function(FloorMod, "floormod", "The remainder of `x // y`, which has the sign of `y`.")
)
truncatediv = export("truncatediv")(
    binary_function(TruncateDiv, "truncatediv", "`x / y`, rounded towards zero.")
)
truncatemod = export("truncatemod")(
    binary_function(TruncateMod, "truncatemod", "The remainder of `truncatediv`, which has the sign of `x`.")
)
floor = export("floor", "math.floor")(unary_function(Floor, "floor", "Each element rounded down."))
ceil = export("math.ceil")(unary_function(Ceil, "ceil", "Each element rounded up."))
rint = export("math.rint")(unary_function(Rint, "rint", "The nearest integer, with ties to the even one."))
