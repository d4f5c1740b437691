"""Discrete Fourier transforms over the last one, two or three axes."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import everflow as tf
from everflow._src.core import dtypes
from everflow._src.core.conversion import convert_to_tensor
from everflow._src.core.dtypes import DType
from everflow._src.core.exports import export
from everflow._src.core.op import Op, Rule
from everflow._src.core.static import static_shape
from everflow._src.core.tensor import Tensor
from everflow._src.ops.families import COMPLEX
from everflow._src.ops.stacks import size_of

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


def _spectrum_sizes(lengths: list[Any]) -> list[Any]:
    """The sizes of the half of the spectrum that is kept for a real signal."""
    *outer, last = lengths
    return [*outer, last if last is None or (type(last) is int and last == 0) else last // 2 + 1]


def _real_kernel(xp: Any, x: Any, fft_length: Any, rank: int, dtype: DType) -> Any:
    _check_rank(x, rank)
    if fft_length.shape != (rank,) or fft_length.min() < 0:
        raise ValueError(f"`fft_length` must hold {rank} lengths that are not negative, got {fft_length}.")
    lengths = fft_length.tolist()
    if not x.size or 0 in lengths:
        return xp.zeros(
            (*x.shape[:-rank], *(_spectrum_sizes(lengths) if dtype.is_complex else lengths)), dtype.numpy
        )
    transform = xp.fft.rfftn if dtype.is_complex else xp.fft.irfftn
    return transform(x, lengths, tuple(range(-rank, 0))).astype(dtype.numpy)


def resized(x: Any, sizes: list[Any]) -> Any:
    """`x` cut, or padded with zeros, to `sizes` along its last axes."""
    pairs = list(zip(_last_sizes(x, len(sizes)), sizes, strict=True))
    if all(type(have) is type(want) is int and have == want for have, want in pairs):
        return x
    widths = [[0, max(w - h, 0) if type(h) is type(w) is int else tf.maximum(w - h, 0)] for h, w in pairs]
    if x.shape.rank is None:
        paddings = tf.pad(widths, [[tf.rank(x) - len(sizes), 0], [0, 0]])
    else:
        paddings = [[0, 0]] * (x.shape.rank - len(sizes)) + widths
    return tf.pad(x, paddings)[(..., *map(slice, sizes))]


def _last_sizes(x: Any, rank: int) -> list[Any]:
    x.shape.with_rank_at_least(rank)
    return [size_of(x, axis) for axis in range(-rank, 0)]


def _lengths_in(fft_length: Tensor, rank: int) -> list[Any]:
    known = static_shape(fft_length).with_rank(rank)
    return [fft_length[i] if length is None else length for i, length in enumerate(known)]


def _weights(fft_length: Tensor, dtype: DType) -> Any:
    """How many bins of the whole spectrum each bin of its first half stands for, over their total."""
    bins = tf.range(fft_length[-1] // 2 + 1)
    counts = 2 - tf.cast((bins == 0) | (2 * bins == fft_length[-1]), dtype)
    return counts / tf.cast(tf.reduce_prod(fft_length), dtype)


def _real_pair(suffix: str, rank: int) -> tuple[Op, Op]:
    def forward_grad(g: Tensor, input_like: Tensor, fft_length: Tensor) -> Any:
        whole = inverse(g / _weights(fft_length, g.dtype), fft_length, Treal=input_like.dtype)
        return resized(whole, _last_sizes(input_like, rank))

    def inverse_grad(g: Tensor, input_like: Tensor, fft_length: Tensor) -> Any:
        whole = forward(g, fft_length, Tcomplex=input_like.dtype) * _weights(fft_length, input_like.dtype)
        return resized(whole, _last_sizes(input_like, rank))

    def real_op(name: str, given: str, made: str, default: DType, grad: Rule) -> Op:
        def shape(x: Tensor, fft_length: Tensor, **attrs: Any) -> Any:
            lengths = static_shape(fft_length).with_rank(rank).as_list()
            outer = x.shape.with_rank_at_least(rank)[:-rank]
            return outer.concatenate(_spectrum_sizes(lengths) if default.is_complex else lengths)

        op: Op = Op(
            name,
            f"input: {given}, fft_length: int32 -> output: {made}",
            types={"Treal": set(_COMPLEX_OF), "Tcomplex": COMPLEX},
            defaults={made: default},
            kernel=lambda xp, x, fft_length, **attrs: _real_kernel(xp, x, fft_length, rank, attrs[made]),
            shape=shape,
            static=["fft_length"],
            grad={"input": grad},
            batch=lambda batch, *inputs, **attrs: NotImplemented if batch.mapped[1] else op(*inputs, **attrs),
        )
        return op

    forward = real_op(f"RFFT{suffix}", "Treal", "Tcomplex", dtypes.complex64, forward_grad)
    inverse = real_op(f"IRFFT{suffix}", "Tcomplex", "Treal", dtypes.float32, inverse_grad)
    return forward, inverse


RFFT, IRFFT = _real_pair("", 1)
RFFT2D, IRFFT2D = _real_pair("2D", 2)
RFFT3D, IRFFT3D = _real_pair("3D", 3)


def _complex_function(op: Op, doc: str) -> Callable[..., Any]:
    def function(input: Any, name: str | None = None) -> Any:
        x = convert_to_tensor(input)
        return op(x if x.dtype.is_complex else convert_to_tensor(input, None, dtypes.complex64), name=name)

    function.__name__ = function.__qualname__ = op.name.lower()
    function.__doc__ = doc
    return function


fft = export("signal.fft")(_complex_function(FFT, "The Fourier transform along the last axis."))
fft2d = export("signal.fft2d")(_complex_function(FFT2D, "The Fourier transform over the last two axes."))
fft3d = export("signal.fft3d")(_complex_function(FFT3D, "The Fourier transform over the last three axes."))
ifft = export("signal.ifft")(_complex_function(IFFT, "The inverse of `fft`."))
ifft2d = export("signal.ifft2d")(_complex_function(IFFT2D, "The inverse of `fft2d`."))
ifft3d = export("signal.ifft3d")(_complex_function(IFFT3D, "The inverse of `fft3d`."))


def _from_real(op: Op, rank: int, input_tensor: Any, fft_length: Any, name: str | None) -> Any:
    x = convert_to_tensor(input_tensor, dtype_hint=dtypes.float32)
    if x.dtype not in _COMPLEX_OF:
        raise ValueError(f"`{op.name.lower()}` takes float32 or float64, got {x.dtype.name}.")
    fft_length = convert_to_tensor(_last_sizes(x, rank) if fft_length is None else fft_length, dtypes.int32)
    # TensorFlow's op, which a SavedModel would run, does not pad.
    return op(resized(x, _lengths_in(fft_length, rank)), fft_length, Tcomplex=_COMPLEX_OF[x.dtype], name=name)


def _to_real(op: Op, rank: int, input_tensor: Any, fft_length: Any, name: str | None) -> Any:
    x = convert_to_tensor(input_tensor, dtype_hint=dtypes.complex64)
    if x.dtype not in COMPLEX:
        raise ValueError(f"`{op.name.lower()}` takes complex64 or complex128, got {x.dtype.name}.")
    if fft_length is None:
        *outer, bins = _last_sizes(x, rank)
        fft_length = [*outer, tf.maximum(2 * bins - 2, 0)]
    fft_length = convert_to_tensor(fft_length, dtypes.int32)
    padded = resized(x, _spectrum_sizes(_lengths_in(fft_length, rank)))
    return op(padded, fft_length, Treal=x.dtype.real_dtype, name=name)


@export("signal.rfft")
def rfft(input_tensor: Any, fft_length: Any = None, name: str | None = None) -> Any:
    """The first half of the spectrum of a real signal, which is cut or padded to `fft_length[0]`."""
    return _from_real(RFFT, 1, input_tensor, fft_length, name)


@export("signal.rfft2d")
def rfft2d(input_tensor: Any, fft_length: Any = None, name: str | None = None) -> Any:
    """As `rfft` over the last two axes, of which the last is halved."""
    return _from_real(RFFT2D, 2, input_tensor, fft_length, name)


@export("signal.rfft3d")
def rfft3d(input_tensor: Any, fft_length: Any = None, name: str | None = None) -> Any:
    """As `rfft` over the last three axes, of which the last is halved."""
    return _from_real(RFFT3D, 3, input_tensor, fft_length, name)


@export("signal.irfft")
def irfft(input_tensor: Any, fft_length: Any = None, name: str | None = None) -> Any:
    """The inverse of `rfft`. Without `fft_length` the signal is taken to have an even length."""
    return _to_real(IRFFT, 1, input_tensor, fft_length, name)


@export("signal.irfft2d")
def irfft2d(input_tensor: Any, fft_length: Any = None, name: str | None = None) -> Any:
    """The inverse of `rfft2d`."""
    return _to_real(IRFFT2D, 2, input_tensor, fft_length, name)


@export("signal.irfft3d")
def irfft3d(input_tensor: Any, fft_length: Any = None, name: str | None = None) -> Any:
    """The inverse of `rfft3d`."""
    return _to_real(IRFFT3D, 3, input_tensor, fft_length, name)
