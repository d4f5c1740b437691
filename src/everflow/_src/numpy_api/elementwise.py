"""Functions of each element."""

from __future__ import annotations

import math
from collections.abc import Callable
from typing import Any

import everflow as tf
from everflow._src.core import dtypes
from everflow._src.core.exports import export
from everflow._src.core.tensor import Tensor
from everflow._src.numpy_api.arrays import (
    asarray,
    broadcast_arrays,
    converted,
    inexact,
    is_inexact,
    promoted,
    promoted_pair,
    refuse,
)

Function = Callable[..., Any]


def _described(function: Function, name: str) -> Function:
    function.__name__ = function.__qualname__ = name
    function.__doc__ = f"NumPy's `{name}`, element by element."
    return function


def _unary(name: str, apply: Function, prepare: Function = inexact) -> Function:
    return _described(lambda x: apply(prepare(x)), name)


def _binary(name: str, apply: Function, on_bools: Function | None = None) -> Function:
    """Without `on_bools`, two bools count as small integers."""

    def function(x1: Any, x2: Any) -> Any:
        x1, x2 = promoted_pair(x1, x2)
        if not x1.dtype.is_bool:
            return apply(x1, x2)
        return on_bools(x1, x2) if on_bools else apply(tf.cast(x1, dtypes.int8), tf.cast(x2, dtypes.int8))

    return _described(function, name)


def _of_floats(name: str, apply: Function) -> Function:
    return _described(lambda x1, x2: apply(*map(inexact, promoted_pair(x1, x2))), name)


def _truth(x: Any) -> Any:
    return asarray(x, bool)


def _logical(name: str, apply: Function) -> Function:
    return _described(lambda x1, x2: apply(_truth(x1), _truth(x2)), name)


def _on_parts(test: Function, combine: Function) -> Function:
    return lambda x: combine(test(tf.math.real(x)), test(tf.math.imag(x))) if x.dtype.is_complex else test(x)


def _absolute(x: Any) -> Any:
    return x if x.dtype.is_bool or x.dtype.is_unsigned else tf.abs(x)


def _sinc(x: Any) -> Any:
    angle = math.pi * tf.where(x == 0, tf.ones_like(x), x)
    return tf.where(x == 0, tf.ones_like(x), tf.sin(angle) / angle)


def _signbit(x: Any) -> Any:
    return tf.bitcast(x, f"int{8 * x.dtype.size}") < 0


def _log_of_sum(x: Any, y: Any, scale: float) -> Any:
    """In the base whose natural logarithm is `scale`. Equal infinities have no difference."""
    gap = x - y
    # Both choices are made by one test, which keeps the gradient right where the two are equal.
    larger, below = tf.where(gap > 0, x, y), tf.where(gap > 0, -gap, gap)
    return tf.where(tf.math.is_nan(gap), x + y, larger + tf.math.log1p(tf.exp(below * scale)) / scale)


def _hypot(x: Any, y: Any) -> Any:
    # Scaled, so that the squares do not overflow.
    largest = tf.stop_gradient(tf.maximum(tf.abs(x), tf.abs(y)))
    scale = tf.where(tf.math.is_finite(largest) & (largest > 0), largest, tf.ones_like(largest))
    return scale * tf.sqrt(tf.square(x / scale) + tf.square(y / scale))


def _gcd(x: Any, y: Any) -> Any:
    if not x.dtype.is_integer:
        raise ValueError(f"The arguments must be integers, got {x.dtype.name}.")

    def step(a: Any, b: Any) -> Any:
        return tf.where(b == 0, a, b), a % tf.maximum(b, 1)

    start = tuple(broadcast_arrays(_absolute(x), _absolute(y)))
    return tf.while_loop(lambda a, b: tf.reduce_any(b != 0), step, start)[0]


def _lcm(x: Any, y: Any) -> Any:
    return _absolute(x) // tf.maximum(_gcd(x, y), 1) * _absolute(y)


sin = export("experimental.numpy.sin")(_unary("sin", tf.sin))
cos = export("experimental.numpy.cos")(_unary("cos", tf.cos))
tan = export("experimental.numpy.tan")(_unary("tan", tf.tan))
sinh = export("experimental.numpy.sinh")(_unary("sinh", tf.sinh))
cosh = export("experimental.numpy.cosh")(_unary("cosh", tf.cosh))
tanh = export("experimental.numpy.tanh")(_unary("tanh", tf.tanh))
exp = export("experimental.numpy.exp")(_unary("exp", tf.exp))
sqrt = export("experimental.numpy.sqrt")(_unary("sqrt", tf.sqrt))
floor = export("experimental.numpy.floor")(_unary("floor", tf.floor))
arcsin = export("experimental.numpy.arcsin")(_unary("arcsin", tf.asin))
arccos = export("experimental.numpy.arccos")(_unary("arccos", tf.acos))
arctan = export("experimental.numpy.arctan")(_unary("arctan", tf.atan))
arcsinh = export("experimental.numpy.arcsinh")(_unary("arcsinh", tf.asinh))
arccosh = export("experimental.numpy.arccosh")(_unary("arccosh", tf.acosh))
arctanh = export("experimental.numpy.arctanh")(_unary("arctanh", tf.atanh))
log = export("experimental.numpy.log")(_unary("log", tf.math.log))
log1p = export("experimental.numpy.log1p")(_unary("log1p", tf.math.log1p))
expm1 = export("experimental.numpy.expm1")(_unary("expm1", tf.math.expm1))
ceil = export("experimental.numpy.ceil")(_unary("ceil", tf.math.ceil))
log2 = export("experimental.numpy.log2")(_unary("log2", lambda x: tf.math.log(x) / math.log(2)))
log10 = export("experimental.numpy.log10")(_unary("log10", lambda x: tf.math.log(x) / math.log(10)))
exp2 = export("experimental.numpy.exp2")(_unary("exp2", lambda x: 2**x))
cbrt = export("experimental.numpy.cbrt")(_unary("cbrt", lambda x: tf.sign(x) * tf.abs(x) ** (1 / 3)))
fix = export("experimental.numpy.fix")(_unary("fix", lambda x: tf.where(x < 0, ceil(x), floor(x))))
sinc = export("experimental.numpy.sinc")(_unary("sinc", _sinc))
deg2rad = export("experimental.numpy.deg2rad")(_unary("deg2rad", lambda x: x * (math.pi / 180)))
rad2deg = export("experimental.numpy.rad2deg")(_unary("rad2deg", lambda x: x * (180 / math.pi)))
signbit = export("experimental.numpy.signbit")(_unary("signbit", _signbit))
isnan = export("experimental.numpy.isnan")(_unary("isnan", _on_parts(tf.math.is_nan, tf.logical_or)))
isinf = export("experimental.numpy.isinf")(_unary("isinf", _on_parts(tf.math.is_inf, tf.logical_or)))
isfinite = export("experimental.numpy.isfinite")(
    _unary("isfinite", _on_parts(tf.math.is_finite, tf.logical_and))
)
isposinf = export("experimental.numpy.isposinf")(_unary("isposinf", lambda x: x == math.inf))
isneginf = export("experimental.numpy.isneginf")(_unary("isneginf", lambda x: x == -math.inf))
iscomplex = export("experimental.numpy.iscomplex")(_unary("iscomplex", lambda x: imag(x) != 0))
isreal = export("experimental.numpy.isreal")(_unary("isreal", lambda x: imag(x) == 0))

absolute = export("experimental.numpy.absolute", "experimental.numpy.abs", "experimental.numpy.fabs")(
    _unary("absolute", _absolute, asarray)
)
conjugate = export("experimental.numpy.conjugate", "experimental.numpy.conj")(
    _unary("conjugate", tf.math.conj, asarray)
)
negative = export("experimental.numpy.negative")(_unary("negative", tf.negative, asarray))
positive = export("experimental.numpy.positive")(_unary("positive", lambda x: x, asarray))
reciprocal = export("experimental.numpy.reciprocal")(_unary("reciprocal", tf.math.reciprocal, asarray))
square = export("experimental.numpy.square")(_unary("square", tf.square, asarray))
bitwise_not = export("experimental.numpy.bitwise_not")(_unary("bitwise_not", lambda x: ~x, asarray))
logical_not = export("experimental.numpy.logical_not")(_unary("logical_not", tf.logical_not, _truth))

add = export("experimental.numpy.add")(_binary("add", tf.add, tf.logical_or))
subtract = export("experimental.numpy.subtract")(_binary("subtract", tf.subtract, tf.subtract))
multiply = export("experimental.numpy.multiply")(_binary("multiply", tf.multiply, tf.logical_and))
divide = export("experimental.numpy.divide", "experimental.numpy.true_divide")(
    _binary("divide", tf.truediv, lambda x, y: inexact(x) / inexact(y))
)
floor_divide = export("experimental.numpy.floor_divide")(_binary("floor_divide", tf.math.floordiv))
mod = export("experimental.numpy.mod", "experimental.numpy.remainder")(_binary("mod", tf.math.floormod))
power = export("experimental.numpy.power", "experimental.numpy.float_power")(_binary("power", tf.pow))
minimum = export("experimental.numpy.minimum")(_binary("minimum", tf.minimum, tf.logical_and))
gcd = export("experimental.numpy.gcd")(_binary("gcd", _gcd))
lcm = export("experimental.numpy.lcm")(_binary("lcm", _lcm))
bitwise_and = export("experimental.numpy.bitwise_and")(
    _binary("bitwise_and", tf.bitwise.bitwise_and, tf.math.logical_and)
)
bitwise_or = export("experimental.numpy.bitwise_or")(
    _binary("bitwise_or", tf.bitwise.bitwise_or, tf.math.logical_or)
)
bitwise_xor = export("experimental.numpy.bitwise_xor")(
    _binary("bitwise_xor", tf.bitwise.bitwise_xor, tf.math.logical_xor)
)
equal = export("experimental.numpy.equal")(_binary("equal", tf.equal))
not_equal = export("experimental.numpy.not_equal")(_binary("not_equal", tf.not_equal))
less = export("experimental.numpy.less")(_binary("less", tf.less))
less_equal = export("experimental.numpy.less_equal")(_binary("less_equal", tf.less_equal))
greater = export("experimental.numpy.greater")(_binary("greater", tf.greater))
greater_equal = export("experimental.numpy.greater_equal")(_binary("greater_equal", tf.greater_equal))
logical_and = export("experimental.numpy.logical_and")(_logical("logical_and", tf.math.logical_and))
logical_or = export("experimental.numpy.logical_or")(_logical("logical_or", tf.math.logical_or))
logical_xor = export("experimental.numpy.logical_xor")(_logical("logical_xor", tf.math.logical_xor))
arctan2 = export("experimental.numpy.arctan2")(_of_floats("arctan2", tf.atan2))
nextafter = export("experimental.numpy.nextafter")(_of_floats("nextafter", tf.math.nextafter))
hypot = export("experimental.numpy.hypot")(_of_floats("hypot", _hypot))
heaviside = export("experimental.numpy.heaviside")(
    _of_floats("heaviside", lambda x, at_zero: tf.where(x == 0, at_zero, (tf.sign(x) + 1) / 2))
)
logaddexp = export("experimental.numpy.logaddexp")(
    _of_floats("logaddexp", lambda x, y: _log_of_sum(x, y, 1.0))
)
logaddexp2 = export("experimental.numpy.logaddexp2")(
    _of_floats("logaddexp2", lambda x, y: _log_of_sum(x, y, math.log(2)))
)
_larger = _binary("maximum", tf.maximum, tf.logical_or)


@export("experimental.numpy.maximum")
def maximum(x1: Any, x2: Any) -> Any:
    """The larger of each pair. Against a plain zero it is a ReLU, whose gradient at zero is zero."""
    if type(x2) in (int, float) and x2 == 0 and isinstance(x1, Tensor) and x1.dtype.is_floating:
        return tf.nn.relu(x1)
    return _larger(x1, x2)


@export("experimental.numpy.divmod")
def divmod_(x1: Any, x2: Any) -> tuple[Any, Any]:
    """The floored quotient and the remainder."""
    return floor_divide(x1, x2), mod(x1, x2)


@export("experimental.numpy.clip")
def clip(a: Any, a_min: Any, a_max: Any) -> Any:
    """`a`, kept between two bounds, of which one may be None."""
    if a_min is None and a_max is None:
        raise ValueError("Not more than one of `a_min` and `a_max` may be None.")
    if a_min is None or a_max is None:
        return minimum(a, a_max) if a_min is None else maximum(a, a_min)
    a, a_min, a_max = promoted(a, a_min, a_max)
    return minimum(_larger(a, a_min), a_max)


@export("experimental.numpy.around", "experimental.numpy.round")
def around(a: Any, decimals: int = 0) -> Any:
    """`a` to that many decimal places. A half goes to the even neighbour."""
    a = asarray(a)
    if a.dtype.is_complex:
        return tf.complex(around(real(a), decimals), around(imag(a), decimals))
    if decimals >= 0 and not a.dtype.is_floating:
        return a
    x, scale = inexact(a), 10.0 ** abs(decimals)
    return tf.cast(tf.round(x * scale) / scale if decimals >= 0 else tf.round(x / scale) * scale, a.dtype)


@export("experimental.numpy.sign")
def sign(x: Any, out: Any = None, where: Any = None, **kwargs: Any) -> Any:
    """Each element over its size, or zero."""
    refuse("sign", out=out, where=where, **kwargs)
    x = asarray(x)
    return tf.minimum(x, 1) if x.dtype.is_unsigned else tf.sign(x)


@export("experimental.numpy.real")
def real(val: Any) -> Any:
    """The real parts."""
    return tf.math.real(asarray(val))


@export("experimental.numpy.imag")
def imag(val: Any) -> Any:
    """The imaginary parts."""
    val = asarray(val)
    return tf.math.imag(val) if val.dtype.is_complex else tf.zeros_like(val)


@export("experimental.numpy.angle")
def angle(z: Any, deg: bool = False) -> Any:
    """The angle from the positive real axis, in radians or degrees."""
    radians = tf.math.angle(inexact(z))
    return rad2deg(radians) if deg else radians


@export("experimental.numpy.iscomplexobj")
def iscomplexobj(x: Any) -> bool:
    """Whether the dtype is complex."""
    return bool(asarray(x).dtype.is_complex)


@export("experimental.numpy.isrealobj")
def isrealobj(x: Any) -> bool:
    """Whether the dtype is not complex."""
    return not iscomplexobj(x)


@export("experimental.numpy.isclose")
def isclose(a: Any, b: Any, rtol: Any = 1e-05, atol: Any = 1e-08, equal_nan: bool = False) -> Any:
    """Where `a` is within `atol + rtol * abs(b)` of `b`. Integers must be equal."""
    a, b = promoted_pair(a, b)
    if not is_inexact(a):
        return tf.equal(a, b)
    rtol, atol = (converted(x, a.dtype.real_dtype) for x in (rtol, atol))
    close = tf.equal(a, b) | ((tf.abs(a - b) <= atol + rtol * tf.abs(b)) & isfinite(b))
    return close | (isnan(a) & isnan(b)) if equal_nan else close


@export("experimental.numpy.allclose")
def allclose(a: Any, b: Any, rtol: Any = 1e-05, atol: Any = 1e-08, equal_nan: bool = False) -> Any:
    """Whether `isclose` holds everywhere."""
    return tf.reduce_all(isclose(a, b, rtol, atol, equal_nan))


@export("experimental.numpy.array_equal")
def array_equal(a1: Any, a2: Any) -> Any:
    """Whether two arrays have the same shape and elements."""
    a1, a2 = promoted_pair(a1, a2)
    if not a1.shape.is_compatible_with(a2.shape):
        return tf.constant(False)

    def same(x: Any, y: Any) -> Any:
        return tf.reduce_all(x == y)  # False, and no error, if the shapes do not broadcast

    return same(tf.rank(a1), tf.rank(a2)) & same(tf.shape(a1), tf.shape(a2)) & same(a1, a2)
