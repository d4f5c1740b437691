"""The error function, the gamma function and their kin. SciPy has the NumPy kernels."""

from __future__ import annotations

import math
from typing import Any

import numpy as np

import everflow as tf
from everflow._src.core import dtypes
from everflow._src.core.exports import export
from everflow._src.core.lowering import Lowering
from everflow._src.core.op import Rule
from everflow._src.core.tensor import Tensor
from everflow._src.ops.families import FLOAT, array_function, elementwise, unary, unary_function
from everflow._src.ops.precision import widened

_WIDE = frozenset({dtypes.float32, dtypes.float64})
_ERF_SLOPE = 2 / math.sqrt(math.pi)


def scipy_formula(formula: Rule, compiles: bool = True) -> dict[str, Rule]:
    """The kernels for `formula(special, xp, *values)`, where `special` is SciPy's module or jax's."""

    def numpy(*values: Any) -> Any:
        import scipy.special

        return np.asarray(formula(scipy.special, np, *map(widened, values)), values[0].dtype)

    def xla(cx: Lowering, *values: Any) -> Any:
        import jax.scipy.special

        return formula(jax.scipy.special, cx.jnp, *map(widened, values)).astype(values[0].dtype)

    return {"numpy": numpy, "xla": xla} if compiles else {"numpy": numpy}


def scipy_function(name: str, compiles: bool = True) -> dict[str, Rule]:
    return scipy_formula(lambda special, xp, *values: getattr(special, name)(*values), compiles)


Erf = unary("Erf", FLOAT, **scipy_function("erf"), grad=lambda g, x: g * _ERF_SLOPE * tf.exp(-tf.square(x)))
Erfc = unary(
    "Erfc", FLOAT, **scipy_function("erfc"), grad=lambda g, x: g * -_ERF_SLOPE * tf.exp(-tf.square(x))
)
Erfinv = unary(
    "Erfinv", FLOAT, **scipy_function("erfinv"), grad=lambda g, y: g / _ERF_SLOPE * tf.exp(tf.square(y))
)
Ndtri = unary(
    "Ndtri",
    FLOAT,
    **scipy_function("ndtri"),
    grad=lambda g, y: g * math.sqrt(2 * math.pi) * tf.exp(0.5 * tf.square(y)),
)
Lgamma = unary(
    "Lgamma",
    FLOAT,
    **scipy_formula(lambda special, xp, x: xp.where(xp.isinf(x), np.inf, special.gammaln(x))),
    grad=lambda g, x: g * Digamma(x),
)
Digamma = unary(
    "Digamma",
    FLOAT,
    **scipy_formula(lambda special, xp, x: xp.where(x == 0, np.nan, special.digamma(x))),
    grad=lambda g, x: g * Polygamma(1, x),
)

Polygamma = elementwise(
    "Polygamma",
    "a: T, x: T -> z: T",
    _WIDE,
    **scipy_formula(
        lambda special, xp, a, x: xp.where(a == xp.floor(a), special.polygamma(a, x), np.nan), False
    ),
    grad={"x": lambda g, a, x: g * Polygamma(a + 1, x)},
)

Zeta = elementwise(
    "Zeta",
    "x: T, q: T -> z: T",
    _WIDE,
    **scipy_formula(lambda special, xp, x, q: special.zeta(x, q), False),
    grad={"q": lambda g, x, q: g * -x * Zeta(x + 1, q)},
)


def _igamma_slope_in_a(special: Any, xp: Any, a: Any, x: Any) -> Any:
    """SciPy has no such function, so this is a central difference of fourth order, in float64."""
    a, x = a.astype(np.float64), x.astype(np.float64)
    step = 1e-3 * np.minimum(a, np.sqrt(a))

    def tail(offset: int) -> Any:
        # Whichever tail is small keeps its digits.
        moved = a + offset * step
        return np.where(x < a, special.gammainc(moved, x), -special.gammaincc(moved, x))

    return (8 * (tail(1) - tail(-1)) - (tail(2) - tail(-2))) / (12 * step)


def _igamma_slope_in_x(a: Tensor, x: Tensor) -> Any:
    return tf.exp(tf.math.xlogy(a - 1, x) - x - Lgamma(a))


IgammaGradA = elementwise(
    "IgammaGradA", "a: T, x: T -> z: T", _WIDE, **scipy_formula(_igamma_slope_in_a, False)
)
Igamma = elementwise(
    "Igamma",
    "a: T, x: T -> z: T",
    FLOAT,
    **scipy_formula(
        lambda special, xp, a, x: xp.where(x == 0, 0, xp.where(a > 0, special.gammainc(a, x), np.nan))
    ),
    grad={"a": lambda g, a, x: g * IgammaGradA(a, x), "x": lambda g, a, x: g * _igamma_slope_in_x(a, x)},
)
Igammac = elementwise(
    "Igammac",
    "a: T, x: T -> z: T",
    FLOAT,
    **scipy_formula(lambda special, xp, a, x: xp.where(a > 0, special.gammaincc(a, x), np.nan)),
    grad={"a": lambda g, a, x: -g * IgammaGradA(a, x), "x": lambda g, a, x: -g * _igamma_slope_in_x(a, x)},
)


def _betainc_grad(g: Tensor, a: Tensor, b: Tensor, x: Tensor) -> Any:
    log_beta = Lgamma(a) + Lgamma(b) - Lgamma(a + b)
    return g * tf.exp(tf.math.xlogy(a - 1, x) + tf.math.xlog1py(b - 1, -x) - log_beta)


Betainc = elementwise(
    "Betainc", "a: T, b: T, x: T -> z: T", _WIDE, **scipy_function("betainc"), grad={"x": _betainc_grad}
)


def _spence_grad(g: Tensor, x: Tensor) -> Any:
    is_one = x == 1
    return g * tf.where(is_one, (x - 3) / 2, tf.math.log(x) / tf.where(is_one, tf.ones_like(x), 1 - x))


Spence = unary("Spence", FLOAT, **scipy_function("spence", False), grad=_spence_grad)
Dawsn = unary("Dawsn", FLOAT, **scipy_function("dawsn", False), grad=lambda g, x, y: g * (1 - 2 * x * y))
Expint = unary(
    "Expint",
    FLOAT,
    **scipy_formula(lambda special, xp, x: xp.where(x < 0, np.nan, special.expi(x)), False),
    grad=lambda g, x: g * tf.exp(x) / x,
)
FresnelSin = unary(
    "FresnelSin",
    FLOAT,
    **scipy_formula(lambda special, xp, x: special.fresnel(x)[0], False),
    grad=lambda g, x: g * tf.sin(math.pi / 2 * tf.square(x)),
)
FresnelCos = unary(
    "FresnelCos",
    FLOAT,
    **scipy_formula(lambda special, xp, x: special.fresnel(x)[1], False),
    grad=lambda g, x: g * tf.cos(math.pi / 2 * tf.square(x)),
)

NextAfter = elementwise(
    "NextAfter",
    "x1: T, x2: T -> output: T",
    _WIDE,
    **array_function("nextafter"),
    grad={"x1": lambda g: g, "x2": lambda g: tf.zeros_like(g)},
)


@export("math.polygamma")
def polygamma(a: Any, x: Any, name: str | None = None) -> Any:
    """The derivative of order `a` of `digamma`, at `x`."""
    return Polygamma(a, x, name=name)


@export("math.zeta")
def zeta(x: Any, q: Any, name: str | None = None) -> Any:
    """The Hurwitz zeta function: the sum of `(q + n) ** -x` over all `n` from 0."""
    return Zeta(x, q, name=name)


@export("math.igamma")
def igamma(a: Any, x: Any, name: str | None = None) -> Any:
    """The regularised lower incomplete gamma function."""
    return Igamma(a, x, name=name)


@export("math.igammac")
def igammac(a: Any, x: Any, name: str | None = None) -> Any:
    """`1 - igamma(a, x)`, accurate where that is small."""
    return Igammac(a, x, name=name)


@export("math.betainc")
def betainc(a: Any, b: Any, x: Any, name: str | None = None) -> Any:
    """The regularised incomplete beta function."""
    return Betainc(a, b, x, name=name)


@export("math.lbeta")
def lbeta(x: Any, name: str | None = None) -> Any:
    """The logarithm of the beta function of the numbers along the last axis."""
    return tf.subtract(tf.reduce_sum(Lgamma(x), -1), Lgamma(tf.reduce_sum(x, -1)), name)


@export("math.erfcinv")
def erfcinv(x: Any, name: str | None = None) -> Any:
    """The inverse of `erfc`."""
    return tf.multiply(Ndtri(tf.multiply(x, 0.5)), -math.sqrt(0.5), name)


@export("math.nextafter")
def nextafter(x1: Any, x2: Any, name: str | None = None) -> Any:
    """The float next to `x1` in the direction of `x2`."""
    return NextAfter(x1, x2, name=name)


erf = export("math.erf")(unary_function(Erf, "erf", "The error function."))
erfc = export("math.erfc")(unary_function(Erfc, "erfc", "`1 - erf(x)`, accurate where that is small."))
erfinv = export("math.erfinv")(unary_function(Erfinv, "erfinv", "The inverse of `erf`."))
ndtri = export("math.ndtri")(unary_function(Ndtri, "ndtri", "The quantiles of the standard normal."))
lgamma = export("math.lgamma")(unary_function(Lgamma, "lgamma", "The logarithm of `abs(gamma(x))`."))
digamma = export("math.digamma")(unary_function(Digamma, "digamma", "The derivative of `lgamma`."))
spence = export("math.special.spence")(
    unary_function(Spence, "spence", "The integral of `log(t) / (1 - t)` from 1 to `x`.")
)
dawsn = export("math.special.dawsn")(
    unary_function(Dawsn, "dawsn", "`exp(-x**2)` times the integral of `exp(t**2)` from 0 to `x`.")
)
expint = export("math.special.expint")(
    unary_function(Expint, "expint", "The exponential integral Ei, or NaN below 0.")
)
fresnel_sin = export("math.special.fresnel_sin")(
    unary_function(FresnelSin, "fresnel_sin", "The integral of `sin(pi * t**2 / 2)` from 0 to `x`.")
)
fresnel_cos = export("math.special.fresnel_cos")(
    unary_function(FresnelCos, "fresnel_cos", "The integral of `cos(pi * t**2 / 2)` from 0 to `x`.")
)
