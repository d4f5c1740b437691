"""Changing a tensor's dtype, and the parts of complex numbers."""

from __future__ import annotations

from typing import Any

import numpy as np

import everflow as tf
from everflow._src.core import dtypes, errors
from everflow._src.core.conversion import convert_to_tensor
from everflow._src.core.dtypes import DType
from everflow._src.core.exports import export
from everflow._src.core.lowering import Lowering
from everflow._src.core.op import Op, no_gradient
from everflow._src.core.overloads import maps_over, overloadable
from everflow._src.core.shapes import TensorShape
from everflow._src.core.tensor import Tensor
from everflow._src.ops.families import COMPLEX, INEXACT, NUMERIC, array_function, elementwise
from everflow._src.ops.indexed_slices import IndexedSlices

Cast = elementwise("Cast", "x: SrcT -> y: DstT", None, defaults={"Truncate": False}, moves=["x"])


@Cast.rule("numpy")
def _cast(x: Any, DstT: DType, Truncate: bool) -> Any:
    kind = x.dtype.kind
    if kind == "O" or DstT.numpy.kind == "O":
        raise errors.fail(
            errors.UnimplementedError,
            f"Cast {dtypes.BY_NUMPY[x.dtype].name} to {DstT.name} is not supported. "
            "For strings use `tf.strings.to_number` or `tf.strings.as_string`.",
        )
    if Truncate:
        raise errors.fail(errors.UnimplementedError, "Cast with `Truncate=True` is not supported.")
    return (x.real if kind == "c" and not DstT.is_complex else x).astype(DstT.numpy)


@Cast.rule("xla")
def _cast_xla(cx: Lowering, x: Any, DstT: DType, Truncate: bool) -> Any:
    if x.dtype.kind == "c" and not DstT.is_complex:
        x = x.real
    if DstT.numpy.kind in "iu" and x.dtype.kind not in "biu" and DstT is not dtypes.uint64:
        # XLA saturates. The CPU's instructions give the lowest integer, which narrower types then wrap.
        through = np.iinfo(np.int32 if DstT.size < 4 or DstT is dtypes.int32 else np.int64)
        fits = cx.jnp.abs(x if x.dtype.itemsize > 2 else x.astype(np.float32)) < -float(through.min)
        x = cx.jnp.where(fits, x.astype(through.dtype), through.min)
    return x.astype(DstT.numpy)


@Cast.rule("grad")
def _cast_grad(g: Tensor, x_like: Tensor) -> Any:
    return Cast(g, DstT=x_like.dtype) if x_like.dtype in INEXACT and g.dtype in INEXACT else None


Bitcast = Op(
    "Bitcast",
    "input: T -> output: type",
    types=dict.fromkeys(("T", "type"), NUMERIC | dtypes.QUANTIZED_DTYPES),
    grad=no_gradient,
    batch=lambda batch, x, type: NotImplemented if x.shape.rank in (None, 1) else Bitcast(x, type=type),
)


def _bitcast_dims(dims: tuple[Any, ...], old_size: int, new_size: int) -> tuple[Any, ...]:
    if old_size >= new_size:
        return dims if old_size == new_size else (*dims, old_size // new_size)
    if not dims or dims[-1] not in (None, new_size // old_size):
        raise ValueError(f"the last dimension must be {new_size // old_size}, got the shape {list(dims)}.")
    return dims[:-1]


@Bitcast.rule("kernel")
def _bitcast(xp: Any, x: Any, type: DType) -> Any:
    dims = _bitcast_dims(x.shape, x.dtype.itemsize, type.size)
    return xp.ravel(x).view(type.numpy).reshape(dims)


@Bitcast.rule("shape")
def _bitcast_shape(x: Tensor, type: DType) -> TensorShape:
    dims = x.shape._dims
    return TensorShape(None if dims is None else _bitcast_dims(dims, x.dtype.size, type.size))


Complex = elementwise(
    "Complex",
    "real: T, imag: T -> out: Tout",
    {dtypes.float32, dtypes.float64},
    xla=lambda cx, real, imag, Tout: cx.lax.complex(*cx.jnp.broadcast_arrays(real, imag)),
    grad={"real": lambda g: real(g), "imag": lambda g: imag(g)},
)


@Complex.rule("numpy")
def _complex(real: Any, imag: Any, Tout: DType) -> Any:
    result = np.empty(np.broadcast_shapes(real.shape, imag.shape), Tout.numpy)
    result.real, result.imag = real, imag
    return result


def _part(name: str, array_name: str, grad: Any) -> Op:
    def kernel(xp: Any, x: Any, Tout: DType) -> Any:
        return getattr(xp, array_name)(x)

    return elementwise(name, "input: T -> output: Tout", COMPLEX, kernel=kernel, grad=grad)


Real = _part("Real", "real", lambda g: complex_(g, 0))
Imag = _part("Imag", "imag", lambda g: complex_(tf.zeros_like(g), g))
Angle = _part("Angle", "angle", lambda g, input: complex_(tf.zeros_like(g), g) / Conj(input))
Conj = elementwise("Conj", "input: T -> output: T", COMPLEX, **array_function("conj"), grad=lambda g: Conj(g))


@export("cast", "dtypes.cast")
@maps_over("x")
def cast(x: Any, dtype: Any, name: str | None = None) -> Any:
    """`x` with another dtype. Floats are cut towards zero, and complex numbers lose their imaginary part."""
    dtype = dtypes.as_dtype(dtype)
    if not isinstance(x, Tensor):
        if isinstance(x, IndexedSlices):
            return IndexedSlices(cast(x.values, dtype, name), x.indices, x.dense_shape)
        x = convert_to_tensor(x)
    return x if x.dtype is dtype else Cast(x, DstT=dtype, name=name)


@export("saturate_cast", "dtypes.saturate_cast")
@maps_over("value")
def saturate_cast(value: Any, dtype: Any, name: str | None = None) -> Any:
    """Like `cast`, but values that `dtype` cannot hold become its lowest or highest."""
    value, dtype = convert_to_tensor(value), dtypes.as_dtype(dtype)
    if value.dtype.is_complex:
        if not dtype.is_complex:
            return saturate_cast(real(value), dtype, name)
        parts = [saturate_cast(part(value), dtype.real_dtype) for part in (real, imag)]
        return complex_(parts[0], parts[1], name)
    source, target = value.dtype, dtype.real_dtype
    if source.is_numeric:
        low, high = (_limit_within(source, limit) for limit in (target.min, target.max))
        value = tf.clip_by_value(value, low, high)
    return cast(value, dtype, name)


def _limit_within(dtype: DType, limit: Any) -> Any:
    """The value of `dtype` that is nearest to `limit` and no further from zero."""
    exact = min(max(int(limit), int(dtype.min)), int(dtype.max))
    if dtype.is_integer:
        return np.array(exact, dtype.numpy)
    rounded = np.array(float(exact), dtype.numpy)
    return np.nextafter(rounded, np.zeros_like(rounded)) if abs(int(rounded)) > abs(exact) else rounded


@export("bitcast")
@overloadable
def bitcast(input: Any, type: Any, name: str | None = None) -> Any:
    """The same bytes read as another dtype. A change of width adds or removes a last axis."""
    return Bitcast(input, type=dtypes.as_dtype(type), name=name)


@export("complex", "dtypes.complex")
@maps_over("real", "imag")
def complex_(real: Any, imag: Any, name: str | None = None) -> Any:
    """Complex numbers from their parts, which are both float32 or both float64."""
    real = convert_to_tensor(real)
    imag = convert_to_tensor(imag, dtype_hint=real.dtype)
    if real.dtype is not imag.dtype or real.dtype not in (dtypes.float32, dtypes.float64):
        raise TypeError(
            f"The parts must both be float32 or both float64, got {real.dtype.name} and {imag.dtype.name}."
        )
    joined = dtypes.complex64 if real.dtype is dtypes.float32 else dtypes.complex128
    return Complex(real, imag, Tout=joined, name=name)


@export("math.real")
@maps_over("input")
def real(input: Any, name: str | None = None) -> Any:
    """The real part of each element."""
    x = convert_to_tensor(input)
    if not x.dtype.is_numeric:
        raise TypeError(f"`input` must be numeric, got a tensor of dtype {x.dtype.name}.")
    return Real(x, Tout=x.dtype.real_dtype, name=name) if x.dtype.is_complex else x


@export("math.imag")
@maps_over("input")
def imag(input: Any, name: str | None = None) -> Any:
    """The imaginary part of each element."""
    x = convert_to_tensor(input)
    return Imag(x, Tout=x.dtype.real_dtype, name=name) if x.dtype.is_complex else tf.zeros_like(x)


@export("math.angle")
@maps_over("input")
def angle(input: Any, name: str | None = None) -> Any:
    """The argument of each element, in radians."""
    x = convert_to_tensor(input)
    if x.dtype.is_complex:
        return Angle(x, Tout=x.dtype.real_dtype, name=name)
    return tf.where(x < 0, np.pi * tf.ones_like(x), tf.zeros_like(x), name=name)


@export("math.conj")
@maps_over("x")
def conj(x: Any, name: str | None = None) -> Any:
    """The complex conjugate. Real numbers are their own."""
    x = convert_to_tensor(x)
    if not x.dtype.is_numeric:
        raise TypeError(f"`x` must be numeric, got a tensor of dtype {x.dtype.name}.")
    return Conj(x, name=name) if x.dtype.is_complex else x
