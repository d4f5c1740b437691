"""Roots, exponentials, logarithms, and the trigonometric and hyperbolic functions."""

from __future__ import annotations

import functools
from typing import Any

import numpy as np

import everflow as tf
from everflow._src.core import dtypes
from everflow._src.core.exports import export
from everflow._src.core.op import Op, Rule
from everflow._src.core.tensor import Tensor
from everflow._src.kernels import formulas
from everflow._src.kernels.stages import Formula
from everflow._src.ops.families import (
    FLOAT,
    INEXACT,
    array_function,
    binary,
    binary_function,
    conj,
    elementwise,
    unary,
    unary_function,
)
from everflow._src.ops.precision import in_float32


def _function(name: str, array_name: str, grad: Rule) -> Op:
    return unary(name, INEXACT, **array_function(array_name), grad=grad)


def _from_output(name: str, formula: Rule, y_grad: Rule, conjugates: bool = True) -> Op:
    """The fused gradient of a function whose slope follows from its output: `formula(xp, y, dy)`."""
    op = elementwise(
        name,
        "y: T, dy: T -> z: T",
        INEXACT,
        kernel=in_float32(
            lambda xp, y, dy: formula(xp, xp.conj(y) if conjugates and y.dtype.kind == "c" else y, dy)
        ),
        allocates=True,
    )
    op.grad = {"y": y_grad, "dy": lambda g, y: op(conj(y), g)}
    return op


def _composed(name: str, formula: Rule, lax_name: str, grad: Rule) -> Op:
    """A function that XLA has and NumPy must compose."""
    return unary(
        name,
        INEXACT,
        numpy=functools.partial(in_float32(formula), np),
        xla=lambda cx, x: getattr(cx.lax, lax_name)(x),
        grad=grad,
    )


# Where no gradient comes in, none goes out, even though the slope at zero is infinite.
SqrtGrad = _from_output(
    "SqrtGrad", lambda xp, y, dy: xp.where(dy == 0, dy, 0.5 * dy / y), lambda g, y, z: -z * conj(g / y)
)
RsqrtGrad = _from_output(
    "RsqrtGrad",
    lambda xp, y, dy: xp.where(dy == 0, dy, -0.5 * (dy * y) * (y * y)),
    lambda g, y, dy: -1.5 * dy * conj(g * y * y),
)
# Unlike the others, TensorFlow's kernels for these two leave conjugating `y` to the caller.
TanhGrad = _from_output(
    "TanhGrad", lambda xp, y, dy: dy * (1 - y * y), lambda g, y, dy: g * conj(y * dy) * -2.0, conjugates=False
)


@TanhGrad.rule("numpy")
def _tanh_grad(y: Any, dy: Any) -> Any:
    if y.dtype.char not in "fd" or y.shape != dy.shape or not y.shape:
        return TanhGrad.kernel(np, y, dy)  # type: ignore[misc]
    # One temporary in place of three.
    slope = y * y
    np.subtract(1, slope, slope)
    slope *= dy
    return slope


@TanhGrad.rule("specialize")
def _tanh_grad_with_shared_slope(y: Any, dy: Any) -> Any:
    """Higher derivatives ask for the slope at one `y` many times."""
    return dy * (1.0 - y * y) if y.dtype in (dtypes.float32, dtypes.float64) else NotImplemented


SigmoidGrad = _from_output(
    "SigmoidGrad",
    lambda xp, y, dy: dy * y * (1 - y),
    lambda g, y, dy: g * conj(dy * (1.0 - 2.0 * y)),
    conjugates=False,
)
formulas.attach(TanhGrad, Formula.TANH_GRADIENT)
formulas.attach(SigmoidGrad, Formula.SIGMOID_GRADIENT)

Sqrt = _function("Sqrt", "sqrt", lambda g, y: SqrtGrad(y, g))
Rsqrt = _composed("Rsqrt", lambda xp, x: 1 / xp.sqrt(x), "rsqrt", lambda g, y: RsqrtGrad(y, g))
Sigmoid = _composed(
    "Sigmoid", lambda xp, x: 1 / (1 + xp.exp(-x)), "logistic", lambda g, y: SigmoidGrad(conj(y), g)
)
Exp = _function("Exp", "exp", lambda g, y: g * conj(y))
Expm1 = _function("Expm1", "expm1", lambda g, x: g * Exp(conj(x)))
Log = _function("Log", "log", lambda g, x: g / conj(x))
Log1p = _function("Log1p", "log1p", lambda g, x: g / (1.0 + conj(x)))
Sin = _function("Sin", "sin", lambda g, x: g * Cos(conj(x)))
Cos = _function("Cos", "cos", lambda g, x: -g * Sin(conj(x)))
Tan = _function("Tan", "tan", lambda g, x: g / tf.square(Cos(conj(x))))
Asin = _function("Asin", "arcsin", lambda g, x: g * Rsqrt(1.0 - tf.square(conj(x))))
Acos = _function("Acos", "arccos", lambda g, x: -g * Rsqrt(1.0 - tf.square(conj(x))))
Atan = _function("Atan", "arctan", lambda g, x: g / (1.0 + tf.square(conj(x))))
Sinh = _function("Sinh", "sinh", lambda g, x: g * Cosh(conj(x)))
Cosh = _function("Cosh", "cosh", lambda g, x: g * Sinh(conj(x)))
Tanh = _function("Tanh", "tanh", lambda g, y: TanhGrad(conj(y), g))
Asinh = _function("Asinh", "arcsinh", lambda g, y: g / Cosh(conj(y)))
Acosh = _function("Acosh", "arccosh", lambda g, y: g / Sinh(conj(y)))
Atanh = _function("Atanh", "arctanh", lambda g, x: g / (1.0 - tf.square(conj(x))))


def _atan2_grad(g: Tensor, y: Tensor, x: Tensor) -> list[Any]:
    scale = g / (tf.square(x) + tf.square(y))
    return [x * scale, -y * scale]


Atan2 = elementwise("Atan2", "y: T, x: T -> z: T", FLOAT, **array_function("arctan2"), grad=_atan2_grad)


def _zero_where_x_is(name: str, formula: Rule, x_grad: Rule, y_grad: Rule) -> Op:
    kernel = in_float32(lambda xp, x, y: xp.where(x == 0, xp.zeros((), x.dtype), formula(xp, x, y)))
    return binary(name, INEXACT, kernel=kernel, grad={"x": x_grad, "y": y_grad})


def _nonzero(x: Tensor) -> Any:
    return tf.cast(tf.not_equal(x, 0), x.dtype)


Xdivy = _zero_where_x_is(
    "Xdivy",
    lambda xp, x, y: x / y,
    lambda g, x, y: g * Xdivy(_nonzero(x), y),
    lambda g, x, y: g * Xdivy(-x, tf.square(y)),
)
Xlogy = _zero_where_x_is(
    "Xlogy",
    lambda xp, x, y: x * xp.log(y),
    lambda g, x, y: g * Xlogy(_nonzero(x), y),
    lambda g, x, y: g * Xdivy(x, y),
)
Xlog1py = _zero_where_x_is(
    "Xlog1py",
    lambda xp, x, y: x * xp.log1p(y),
    lambda g, x, y: g * Xlog1py(_nonzero(x), y),
    lambda g, x, y: g * Xdivy(x, y + 1.0),
)


@export("atan2", "math.atan2")
def atan2(y: Any, x: Any, name: str | None = None) -> Any:
    """The angle of the point `(x, y)`, from -pi to pi."""
    return Atan2(y, x, name=name)


sqrt = export("sqrt", "math.sqrt")(unary_function(Sqrt, "sqrt", "The square root, elementwise."))
rsqrt = export("math.rsqrt")(unary_function(Rsqrt, "rsqrt", "`1 / sqrt(x)`, elementwise."))
sigmoid = export("sigmoid", "math.sigmoid", "nn.sigmoid")(
    unary_function(Sigmoid, "sigmoid", "`1 / (1 + exp(-x))`, elementwise.")
)
exp = export("exp", "math.exp")(unary_function(Exp, "exp", "`e ** x`, elementwise."))
expm1 = export("math.expm1")(unary_function(Expm1, "expm1", "`exp(x) - 1`, accurate near 0."))
log = export("math.log")(unary_function(Log, "log", "The natural logarithm, elementwise."))
log1p = export("math.log1p")(unary_function(Log1p, "log1p", "`log(1 + x)`, accurate near 0."))
sin = export("sin", "math.sin")(unary_function(Sin, "sin", "The sine of angles in radians."))
cos = export("cos", "math.cos")(unary_function(Cos, "cos", "The cosine of angles in radians."))
tan = export("tan", "math.tan")(unary_function(Tan, "tan", "The tangent of angles in radians."))
asin = export("asin", "math.asin")(unary_function(Asin, "asin", "The inverse sine."))
acos = export("acos", "math.acos")(unary_function(Acos, "acos", "The inverse cosine."))
atan = export("atan", "math.atan")(unary_function(Atan, "atan", "The inverse tangent."))
sinh = export("sinh", "math.sinh")(unary_function(Sinh, "sinh", "The hyperbolic sine."))
cosh = export("cosh", "math.cosh")(unary_function(Cosh, "cosh", "The hyperbolic cosine."))
tanh = export("tanh", "math.tanh", "nn.tanh")(unary_function(Tanh, "tanh", "The hyperbolic tangent."))
asinh = export("asinh", "math.asinh")(unary_function(Asinh, "asinh", "The inverse hyperbolic sine."))
acosh = export("acosh", "math.acosh")(unary_function(Acosh, "acosh", "The inverse hyperbolic cosine."))
atanh = export("atanh", "math.atanh")(unary_function(Atanh, "atanh", "The inverse hyperbolic tangent."))
xdivy = export("math.xdivy")(binary_function(Xdivy, "xdivy", "`x / y`, but 0 where `x` is 0."))
xlogy = export("math.xlogy")(binary_function(Xlogy, "xlogy", "`x * log(y)`, but 0 where `x` is 0."))
xlog1py = export("math.xlog1py")(binary_function(Xlog1py, "xlog1py", "`x * log1p(y)`, but 0 where `x` is 0."))
