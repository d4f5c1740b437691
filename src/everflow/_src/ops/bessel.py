"""Modified Bessel functions of the first kind."""

from __future__ import annotations

from typing import Any

import everflow as tf
from everflow._src.core.exports import export
from everflow._src.core.tensor import Tensor
from everflow._src.ops.families import FLOAT, unary, unary_function
from everflow._src.ops.special import _named


def _over(numerator: Tensor, x: Tensor) -> Any:
    """The quotient of a function of order 1 and its argument, which tends to a half at 0."""
    return tf.where(x == 0, tf.constant(0.5, x.dtype), tf.math.divide_no_nan(numerator, x))


BesselI0 = unary("BesselI0", FLOAT, **_named("i0"), grad=lambda g, x: g * BesselI1(x))
BesselI1 = unary("BesselI1", FLOAT, **_named("i1"), grad=lambda g, x, y: g * (BesselI0(x) - _over(y, x)))
BesselI0e = unary(
    "BesselI0e", FLOAT, **_named("i0e"), grad=lambda g, x, y: g * (BesselI1e(x) - tf.sign(x) * y)
)
BesselI1e = unary(
    "BesselI1e",
    FLOAT,
    **_named("i1e"),
    grad=lambda g, x, y: g * (BesselI0e(x) - tf.sign(x) * y - _over(y, x)),
)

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
