"""Discrete Fourier transforms over the last one, two or three axes."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import everflow as tf
from everflow._src.core import dtypes
from everflow._src.core.conversion import convert_to_tensor
from everflow._src.core.dtypes import DType
from everflow._src.core.exports import export
from everflow._src.core.lowering import Batch
from everflow._src.core.op import Op
from everflow._src.core.static import static_shape
from everflow._src.core.tensor import Tensor
from everflow._src.ops.families import COMPLEX, dims_of

_COMPLEX_OF = {dtypes.float32: dtypes.complex64, dtypes.float64: dtypes.complex128}


def _check_rank(x: Any, rank: int) -> None:
    if x.ndim < rank:
        raise ValueError(f"the input must have a rank of at least {rank}, got the shape {x.shape}.")


def _complex_op(name: str, rank: int, function: str, grad: Callable[[Tensor, Any], Any]) -> Op:
    def kernel(xp: Any, x: Any) -> Any:
        _check_rank(x, rank)
        return getattr(xp.fft, function)(x, axes=tuple(range(-rank, 0))).astype(x.dtype) if x.size else x

    op: Op = Op(
        name,
        "input: Tcomplex -> output: Tcomplex",
        types={"Tcomplex": COMPLEX},
        kernel=kernel,
        shape=lambda x: x.shape.with_rank_at_least(rank),
        grad=lambda g: grad(g, tf.cast(tf.reduce_prod(tf.shape(g)[-rank:]), g.dtype)),
        batch=lambda batch, x: op(x),
    )
    return op


def _complex_pair(suffix: str, rank: int) -> tuple[Op, Op]:
    forward: Op = _complex_op(f"FFT{suffix}", rank, "fftn", lambda g, size: inverse(g) * size)
    inverse: Op = _complex_op(f"IFFT{suffix}", rank, "ifftn", lambda g, size: forward(g) / size)
    return forward, inverse


FFT, IFFT = _complex_pair("", 1)
FFT2D, IFFT2D = _complex_pair("2D", 2)
FFT3D, IFFT3D = _complex_pair("3D", 3)


def _real_kernel(xp: Any, function: str, x: Any, fft_length: Any, dtype: DType) -> Any:
    _check_rank(x, 1)
    if fft_length.shape != (1,) or fft_length[0] < 1:
        raise ValueError(f"`fft_length` must hold one positive length, got {fft_length}.")
    return getattr(xp.fft, function)(x, int(fft_length[0])).astype(dtype.numpy)


def _real_shape(x: Tensor, fft_length: Tensor, halves: bool) -> Any:
    length = static_shape(fft_length).with_rank(1)[0]
    if x.shape.with_rank_at_least(1).rank is None:
        return x.shape
    return [*x.shape[:-1], length // 2 + 1 if halves and length is not None else length]


def _resized(x: Any, length: Any) -> Any:
    """`x` cut, or padded with zeros, to `length` along its last axis."""
    dims = dims_of(x)
    extra = (
        max(length - dims[-1], 0)
        if type(length) is type(dims[-1]) is int
        else tf.maximum(length - dims[-1], 0)
    )
    return tf.pad(x, [[0, 0]] * (len(dims) - 1) + [[0, extra]])[..., :length]


def _multiplicity(fft_length: Tensor, dtype: DType) -> Any:
    """How many bins of the whole spectrum each bin of its first half stands for."""
    bins = tf.range(fft_length[0] // 2 + 1)
    return 2 - tf.cast((bins == 0) | (2 * bins == fft_length[0]), dtype)


def _rfft_grad(g: Tensor, input_like: Tensor, fft_length: Tensor) -> Any:
    weights = tf.cast(fft_length[0], g.dtype) / _multiplicity(fft_length, g.dtype)
    return _resized(IRFFT(g * weights, fft_length, Treal=input_like.dtype), dims_of(input_like)[-1])


def _irfft_grad(g: Tensor, input_like: Tensor, fft_length: Tensor) -> Any:
    dtype = input_like.dtype
    weights = _multiplicity(fft_length, dtype) / tf.cast(fft_length[0], dtype)
    return _resized(RFFT(g, fft_length, Tcomplex=dtype) * weights, dims_of(input_like)[-1])


def _real_batch(op: Op, batch: Batch, x: Tensor, fft_length: Tensor, **attrs: Any) -> Any:
    return NotImplemented if batch.mapped[1] else op(x, fft_length, **attrs)


RFFT = Op(
    "RFFT",
    "input: Treal, fft_length: int32 -> output: Tcomplex",
    types={"Treal": set(_COMPLEX_OF), "Tcomplex": COMPLEX},
    defaults={"Tcomplex": dtypes.complex64},
    kernel=lambda xp, x, fft_length, Tcomplex: _real_kernel(xp, "rfft", x, fft_length, Tcomplex),
    shape=lambda x, fft_length, Tcomplex: _real_shape(x, fft_length, halves=True),
    static=["fft_length"],
    grad={"input": _rfft_grad},
    batch=lambda *args, **attrs: _real_batch(RFFT, *args, **attrs),
)

IRFFT = Op(
    "IRFFT",
    "input: Tcomplex, fft_length: int32 -> output: Treal",
    types={"Treal": set(_COMPLEX_OF), "Tcomplex": COMPLEX},
    defaults={"Treal": dtypes.float32},
    kernel=lambda xp, x, fft_length, Treal: _real_kernel(xp, "irfft", x, fft_length, Treal),
    shape=lambda x, fft_length, Treal: _real_shape(x, fft_length, halves=False),
    static=["fft_length"],
    grad={"input": _irfft_grad},
    batch=lambda *args, **attrs: _real_batch(IRFFT, *args, **attrs),
)


def _complex_function(op: Op, doc: str) -> Callable[..., Any]:
    def function(input: Any, name: str | None = None) -> Any:
        return op(convert_to_tensor(input, dtype_hint=dtypes.complex64), name=name)

    function.__name__ = function.__qualname__ = op.name.lower()
    function.__doc__ = doc
    return function


fft = export("signal.fft")(_complex_function(FFT, "The Fourier transform along the last axis."))
fft2d = export("signal.fft2d")(_complex_function(FFT2D, "The Fourier transform over the last two axes."))
fft3d = export("signal.fft3d")(_complex_function(FFT3D, "The Fourier transform over the last three axes."))
ifft = export("signal.ifft")(_complex_function(IFFT, "The inverse of `fft`."))
ifft2d = export("signal.ifft2d")(_complex_function(IFFT2D, "The inverse of `fft2d`."))
ifft3d = export("signal.ifft3d")(_complex_function(IFFT3D, "The inverse of `fft3d`."))


@export("signal.rfft")
def rfft(input_tensor: Any, fft_length: Any = None, name: str | None = None) -> Any:
    """The first half of the spectrum of a real signal, which is cut or padded to `fft_length[0]`."""
    x = convert_to_tensor(input_tensor, dtype_hint=dtypes.float32)
    if x.dtype not in _COMPLEX_OF:
        raise ValueError(f"`rfft` takes float32 or float64, got {x.dtype.name}.")
    fft_length = convert_to_tensor(dims_of(x)[-1:] if fft_length is None else fft_length, dtypes.int32)
    # TensorFlow's op, which a SavedModel would run, does not pad.
    return RFFT(_resized(x, _length_in(fft_length)), fft_length, Tcomplex=_COMPLEX_OF[x.dtype], name=name)


@export("signal.irfft")
def irfft(input_tensor: Any, fft_length: Any = None, name: str | None = None) -> Any:
    """The inverse of `rfft`. Without `fft_length` the signal is taken to have an even length."""
    x = convert_to_tensor(input_tensor, dtype_hint=dtypes.complex64)
    if x.dtype not in COMPLEX:
        raise ValueError(f"`irfft` takes complex64 or complex128, got {x.dtype.name}.")
    fft_length = convert_to_tensor(
        [2 * dims_of(x)[-1] - 2] if fft_length is None else fft_length, dtypes.int32
    )
    return IRFFT(
        _resized(x, _length_in(fft_length) // 2 + 1), fft_length, Treal=x.dtype.real_dtype, name=name
    )


def _length_in(fft_length: Tensor) -> Any:
    known = static_shape(fft_length).with_rank(1)[0]
    return fft_length[0] if known is None else known
