"""Elementwise arithmetic: sums, products, powers, signs and extremes."""

from __future__ import annotations

import functools
import operator
from collections.abc import Iterable
from typing import Any

import numpy as np

import everflow as tf
from everflow._src.core import dtypes
from everflow._src.core.conversion import convert_to_tensor
from everflow._src.core.exports import export
from everflow._src.core.lowering import Batch, Lowering
from everflow._src.core.op import Op
from everflow._src.core.overloads import maps_over, overloadable
from everflow._src.core.shapes import TensorShape
from everflow._src.core.static import Static
from everflow._src.core.tensor import Tensor, handle_of
from everflow._src.ops.families import (
    COMPLEX,
    FLOAT,
    INEXACT,
    NUMERIC,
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
from everflow._src.ops.precision import in_float32

AddV2 = binary("AddV2", NUMERIC, **array_function("add"), grad=lambda g: [g, g])

# The older op is the one that joins strings.
Add = binary(
    "Add",
    (INEXACT | SIGNED | {dtypes.uint8, dtypes.string}),
    kernel=lambda xp, x, y: xp.asarray(xp.add(x, y), x.dtype),
    grad=lambda g: [g, g],
)

Sub = binary("Sub", NUMERIC, **array_function("subtract"), grad={"x": lambda g: g, "y": lambda g: Neg(g)})

Mul = binary(
    "Mul",
    NUMERIC,
    **array_function("multiply"),
    grad={"x": lambda g, y: Mul(g, conj(y)), "y": lambda g, x: Mul(g, conj(x))},
)

MulNoNan = binary(
    "MulNoNan",
    INEXACT,
    kernel=lambda xp, x, y: xp.where(y == 0, xp.zeros((), x.dtype), x * y),
    grad={"x": lambda g, y: MulNoNan(g, y), "y": lambda g, x: MulNoNan(x, g)},
)

Neg = unary("Neg", INEXACT | SIGNED, **array_function("negative"), grad=lambda g: Neg(g))

Square = unary("Square", NUMERIC, **array_function("square"), grad=lambda g, x: g * (conj(x) * 2.0))


def _squared_difference(xp: Any, x: Any, y: Any) -> Any:
    difference = x - y
    return difference * (xp.conj(difference) if x.dtype.kind == "c" else difference)


def _squared_difference_grad(g: Tensor, x: Tensor, y: Tensor, needs: Any) -> Any:
    slope = (g * 2.0) * (x - y)
    return [slope, -slope if needs[1] else None]


SquaredDifference = binary(
    "SquaredDifference",
    INEXACT | {dtypes.int32, dtypes.int64},
    kernel=_squared_difference,
    grad=_squared_difference_grad,
)


def _pow_xla(cx: Lowering, x: Any, y: Any) -> Any:
    if x.dtype.kind == "i":
        cx.require(y >= 0)  # NumPy raises by itself
    return cx.jnp.power(x, y)


def _pow_exponent_grad(g: Tensor, x: Tensor, z: Tensor) -> Any:
    has_log = tf.not_equal(x, 0) if x.dtype.is_complex else x > 0
    return g * conj(z * tf.math.log(tf.where(has_log, x, 1)))


Pow = binary(
    "Pow",
    INEXACT | SIGNED,
    numpy=np.power,
    xla=_pow_xla,
    grad={"x": lambda g, x, y: g * conj(y * Pow(x, y - 1)), "y": _pow_exponent_grad},
)

Abs = unary("Abs", FLOAT | SIGNED, **array_function("abs"), grad=lambda g, x: g * Sign(x))

ComplexAbs = elementwise(
    "ComplexAbs",
    "x: T -> y: Tout",
    COMPLEX,
    kernel=lambda xp, x, Tout: xp.abs(x),
    grad=lambda g, x: tf.cast(g, x.dtype) * Sign(x),
)

Sign = unary("Sign", INEXACT | SIGNED, **array_function("sign"), grad=lambda g: tf.zeros_like(g))


def _split_gradient(g: Tensor, to_first: Tensor, needs: Any) -> list[Any]:
    return [tf.where(to_first, g, 0) if needs[0] else None, tf.where(to_first, 0, g) if needs[1] else None]


# At a tie the whole gradient goes to `x`.
Maximum = binary(
    "Maximum",
    REAL,
    **array_function("maximum"),
    grad=lambda g, x, y, needs: _split_gradient(g, x >= y, needs),
)
Minimum = binary(
    "Minimum",
    REAL,
    **array_function("minimum"),
    grad=lambda g, x, y, needs: _split_gradient(g, x <= y, needs),
)

AddN = Op(
    "AddN",
    "inputs: N*T -> sum: T",
    types={"T": NUMERIC | {dtypes.variant}},
    grad=lambda g, needs: [g] * len(needs),
)

_add_arrays = in_float32(lambda xp, *values: functools.reduce(xp.add, values))


@AddN.rule("kernel")
def _add_n(xp: Any, first: Any, *others: Any) -> Any:
    if not hasattr(first, "dtype"):  # the value of a variant
        return functools.reduce(operator.add, others, first)
    for other in others:
        if other.shape != first.shape:
            raise ValueError(f"the inputs must have the same shape, got {first.shape} and {other.shape}.")
    return _add_arrays(xp, first, *others)


@AddN.rule("shape")
def _add_n_shape(*inputs: Tensor) -> Any:
    shape = functools.reduce(TensorShape.merge_with, [tensor.shape for tensor in inputs])
    if inputs[0].dtype is not dtypes.variant:
        return shape
    return Static(shape, functools.reduce(lambda a, b: a and a.summed(b), map(handle_of, inputs)))


@AddN.rule("batch")
def _add_n_batch(batch: Batch, *inputs: Tensor) -> Any:
    if inputs[0].dtype is dtypes.variant:
        return NotImplemented
    return AddN(*[batch.stacked(i) for i in range(len(inputs))])


@export("add", "math.add")
def add(x: Any, y: Any, name: str | None = None) -> Any:
    """`x + y`, elementwise. Strings are joined."""
    if not isinstance(x, Tensor) and not hasattr(x, "ragged_rank"):
        x = convert_to_tensor(x)
    if type(y) in (bool, int, float, list, tuple):
        y = convert_to_tensor(y, None, x.dtype)  # so that a misfit is the op's error, as in TensorFlow
    return (Add if x.dtype is dtypes.string else AddV2)(x, y, name=name or "Add")


@export("add_n", "math.add_n")
@overloadable
def add_n(inputs: Any, name: str | None = None) -> Any:
    """The elementwise sum of tensors of one shape and dtype."""
    terms = list(inputs) if isinstance(inputs, Iterable) else []
    if not terms:
        raise ValueError(f"`inputs` must be a list of at least one tensor, got {inputs!r}.")
    return convert_to_tensor(terms[0]) if len(terms) == 1 and not name else AddN(*terms, name=name)


@export("abs", "math.abs")
@maps_over("x")
def absolute(x: Any, name: str | None = None) -> Any:
    """The magnitude of each element, which is real for complex numbers."""
    x = convert_to_tensor(x)
    if x.dtype.is_complex:
        return ComplexAbs(x, Tout=x.dtype.real_dtype, name=name or "Abs")
    return Abs(x, name=name)


@export("scalar_mul", "math.scalar_mul")
@maps_over("x")
def scalar_mul(scalar: Any, x: Any, name: str | None = None) -> Any:
    """`scalar * x`, which keeps `IndexedSlices` sparse."""
    sparse = isinstance(x, tf.IndexedSlices)
    values = convert_to_tensor(x.values if sparse else x)
    scalar = convert_to_tensor(scalar, values.dtype)
    if scalar.shape.rank != 0:
        raise ValueError(f"`scalar` must have rank 0, got a tensor of shape {scalar.shape}.")
    product = Mul(scalar, values, name=name)
    return tf.IndexedSlices(product, x.indices, x.dense_shape) if sparse else product


@export("math.polyval")
def polyval(coeffs: Any, x: Any, name: str | None = None) -> Any:
    """The polynomial with `coeffs`, highest power first, at `x`."""
    if not isinstance(coeffs, list):
        raise ValueError(f"`coeffs` must be a list, got {type(coeffs).__name__}.")
    x = convert_to_tensor(x)
    if not coeffs:
        return tf.zeros_like(x, name=name)
    result = convert_to_tensor(coeffs[0], dtype_hint=x.dtype)
    for coefficient in coeffs[1:]:
        result = AddV2(coefficient, result * x, name=name)
    return result


subtract = export("subtract", "math.subtract")(binary_function(Sub, "subtract", "`x - y`, elementwise."))
multiply = export("multiply", "math.multiply")(binary_function(Mul, "multiply", "`x * y`, elementwise."))
multiply_no_nan = export("math.multiply_no_nan")(
    binary_function(MulNoNan, "multiply_no_nan", "`x * y`, but 0 where `y` is 0 whatever `x` is.")
)
negative = export("negative", "math.negative")(unary_function(Neg, "negative", "`-x`, elementwise."))
square = export("square", "math.square")(unary_function(Square, "square", "`x * x`, elementwise."))
squared_difference = export("math.squared_difference")(
    binary_function(SquaredDifference, "squared_difference", "The squared magnitude of `x - y`.")
)
power = export("pow", "math.pow")(binary_function(Pow, "pow", "`x ** y`, elementwise."))
sign = export("sign", "math.sign")(unary_function(Sign, "sign", "`x / abs(x)`, and 0 where `x` is 0."))
maximum = export("maximum", "math.maximum")(
    binary_function(Maximum, "maximum", "The greater of each pair. NaN wins.")
)
minimum = export("minimum", "math.minimum")(
    binary_function(Minimum, "minimum", "The lesser of each pair. NaN wins.")
)
