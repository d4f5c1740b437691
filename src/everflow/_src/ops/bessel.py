"""Bessel functions of orders 0 and 1."""

from __future__ import annotations

from typing import Any

import numpy as np

import everflow as tf
from everflow._src.core.exports import export
from everflow._src.core.op import Op, Rule
from everflow._src.core.tensor import Tensor
from everflow._src.ops.families import FLOAT, unary, unary_function
from everflow._src.ops.special import scipy_formula, scipy_function


def _over(numerator: Tensor, x: Tensor) -> Any:
    """The quotient of a function of order 1 and its argument, which tends to a half at 0."""
    return tf.where(x == 0, tf.constant(0.5, x.dtype), tf.math.divide_no_nan(numerator, x))


BesselI0 = unary("BesselI0", FLOAT, **scipy_function("i0"), grad=lambda g, x: g * BesselI1(x))
BesselI1 = unary(
    "BesselI1", FLOAT, **scipy_function("i1"), grad=lambda g, x, y: g * (BesselI0(x) - _over(y, x))
)
BesselI0e = unary(
    "BesselI0e", FLOAT, **scipy_function("i0e"), grad=lambda g, x, y: g * (BesselI1e(x) - tf.sign(x) * y)
)
BesselI1e = unary(
    "BesselI1e",
    FLOAT,
    **scipy_function("i1e"),
    grad=lambda g, x, y: g * (BesselI0e(x) - tf.sign(x) * y - _over(y, x)),
)
BesselJ0 = unary("BesselJ0", FLOAT, **scipy_function("j0", False), grad=lambda g, x: -g * BesselJ1(x))
BesselJ1 = unary(
    "BesselJ1", FLOAT, **scipy_function("j1", False), grad=lambda g, x, y: g * (BesselJ0(x) - _over(y, x))
)


def _second_kind(name: str, pole: float, grad: Rule) -> Op:
    """These have a pole at 0. As in TensorFlow, they keep its value for negative numbers."""

    def formula(special: Any, xp: Any, x: Any) -> Any:
        return xp.where(x <= 0, pole, getattr(special, name.lower())(x))

    return unary(f"Bessel{name}", FLOAT, **scipy_formula(formula, False), grad=grad)


BesselY0: Op = _second_kind("Y0", -np.inf, lambda g, x: -g * BesselY1(x))
BesselY1: Op = _second_kind("Y1", -np.inf, lambda g, x, y: g * (BesselY0(x) - y / x))
BesselK0: Op = _second_kind("K0", np.inf, lambda g, x: -g * BesselK1(x))
BesselK1: Op = _second_kind("K1", np.inf, lambda g, x, y: -g * (BesselK0(x) + y / x))
BesselK0e: Op = _second_kind("K0e", np.inf, lambda g, x, y: g * (y - BesselK1e(x)))
BesselK1e: Op = _second_kind("K1e", np.inf, lambda g, x, y: g * (y - y / x - BesselK0e(x)))

bessel_i0 = export("math.bessel_i0", "math.special.bessel_i0")(
    unary_function(BesselI0, "bessel_i0", "The modified Bessel function of order 0.")
)
bessel_i1 = export("math.bessel_i1", "math.special.bessel_i1")(
    unary_function(BesselI1, "bessel_i1", "The modified Bessel function of order 1.")
)
bessel_i0e = export("math.bessel_i0e", "math.special.bessel_i0e")(
    unary_function(BesselI0e, "bessel_i0e", "`exp(-abs(x)) * bessel_i0(x)`, which does not overflow.")
)
bessel_i1e = export("math.bessel_i1e", "math.special.bessel_i1e")(
    unary_function(BesselI1e, "bessel_i1e", "`exp(-abs(x)) * bessel_i1(x)`, which does not overflow.")
)
bessel_j0 = export("math.special.bessel_j0")(
    unary_function(BesselJ0, "bessel_j0", "The Bessel function of the first kind and order 0.")
)
bessel_j1 = export("math.special.bessel_j1")(
    unary_function(BesselJ1, "bessel_j1", "The Bessel function of the first kind and order 1.")
)
bessel_y0 = export("math.special.bessel_y0")(
    unary_function(BesselY0, "bessel_y0", "The Bessel function of the second kind and order 0.")
)
bessel_y1 = export("math.special.bessel_y1")(
    unary_function(BesselY1, "bessel_y1", "The Bessel function of the second kind and order 1.")
)
bessel_k0 = export("math.special.bessel_k0")(
    unary_function(BesselK0, "bessel_k0", "The modified Bessel function of the second kind and order 0.")
)
bessel_k1 = export("math.special.bessel_k1")(
    unary_function(BesselK1, "bessel_k1", "The modified Bessel function of the second kind and order 1.")
)
bessel_k0e = export("math.special.bessel_k0e")(
    unary_function(BesselK0e, "bessel_k0e", "`exp(x) * bessel_k0(x)`, which does not underflow.")
)
bessel_k1e = export("math.special.bessel_k1e")(
    unary_function(BesselK1e, "bessel_k1e", "`exp(x) * bessel_k1(x)`, which does not underflow.")
)
