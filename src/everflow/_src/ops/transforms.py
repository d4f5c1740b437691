"""What is made of Fourier transforms: those over any axes, shifts of spectra, and cosine transforms."""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

import everflow as tf
from everflow._src.core import dtypes
from everflow._src.core.conversion import convert_to_tensor
from everflow._src.core.exports import export
from everflow._src.core.graph import named
from everflow._src.ops.axes import listed_axes
from everflow._src.ops.fourier import resized
from everflow._src.ops.stacks import size_of

Step = Callable[[Any, Any], Any]
"""A transform of the last axis, given the signal's length."""

_FORWARD_SHARES = {None: 0.0, "backward": 0.0, "ortho": 0.5, "forward": 1.0}


def _along(x: Any, axis: int, step: Step, length: Any) -> Any:
    order = list(range(x.shape.rank))
    if axis == order[-1]:
        return step(x, length)
    order[axis], order[-1] = order[-1], axis
    return tf.transpose(step(tf.transpose(x, order), length), order)


def _plan(x: Any, fft_length: Any, axes: Any, is_half: bool) -> list[tuple[int, Any]]:
    """Each axis to transform, with the length of the signal along it."""
    rank, known = x.shape.rank, tf.get_static_value(axes)
    if rank is None or (axes is not None and known is None):
        raise NotImplementedError("A transform over any axes needs the rank and `axes` while tracing.")
    lengths = None if fft_length is None else tf.unstack(convert_to_tensor(fft_length, dtypes.int32))
    listed = listed_axes(range(-(len(lengths) if lengths else rank), 0) if axes is None else known, rank)
    if not listed or (lengths is not None and len(lengths) != len(listed)):
        raise ValueError(
            f"There must be at least one axis, and a length in `fft_length` for each of {listed}."
        )
    if lengths is None:
        lengths = [size_of(x, axis) for axis in listed]
        lengths[-1] = 2 * lengths[-1] - 2 if is_half else lengths[-1]
    return list(zip(listed, lengths, strict=True))


def _transformed(
    x: Any, steps: Sequence[tuple[Step, int, Any]], norm: str | None, sign: int, name: str | None
) -> Any:
    if norm not in _FORWARD_SHARES:
        raise ValueError(f"`norm` must be one of {list(_FORWARD_SHARES)}, got {norm!r}.")
    for step, axis, length in steps:
        x = _along(x, axis, step, length)
    if share := _FORWARD_SHARES[norm]:
        size = tf.cast(math.prod(length for _, _, length in steps), x.dtype.real_dtype)
        x *= tf.cast(size ** (sign * share), x.dtype)
    return named(x, name)


def _forward(x: Any, length: Any) -> Any:
    return tf.signal.fft(resized(x, [length]))


def _inverse(x: Any, length: Any) -> Any:
    return tf.signal.ifft(resized(x, [length]))


@export("signal.fftnd")
def fftnd(
    input_tensor: Any,
    fft_length: Any = None,
    axes: Any = None,
    norm: str | None = None,
    name: str | None = None,
) -> Any:
    """The Fourier transform over `axes`, by default all, which are cut or padded to `fft_length`.

    `norm` is the direction that divides by the size: "backward" (the default), "forward" or both ("ortho").
    """
    x = convert_to_tensor(input_tensor, dtype_hint=dtypes.complex64)
    return _transformed(x, [(_forward, *item) for item in _plan(x, fft_length, axes, False)], norm, -1, name)


@export("signal.ifftnd")
def ifftnd(
    input_tensor: Any,
    fft_length: Any = None,
    axes: Any = None,
    norm: str | None = None,
    name: str | None = None,
) -> Any:
    """The inverse of `fftnd`."""
    x = convert_to_tensor(input_tensor, dtype_hint=dtypes.complex64)
    return _transformed(x, [(_inverse, *item) for item in _plan(x, fft_length, axes, False)], norm, 1, name)


@export("signal.rfftnd")
def rfftnd(
    input_tensor: Any,
    fft_length: Any = None,
    axes: Any = None,
    norm: str | None = None,
    name: str | None = None,
) -> Any:
    """As `fftnd` for a real signal. The last of `axes` keeps only the first half of its spectrum."""
    x = convert_to_tensor(input_tensor, dtype_hint=dtypes.float32)
    *whole, halved = _plan(x, fft_length, axes, False)
    steps = [(lambda x, length: tf.signal.rfft(x, [length]), *halved), *[(_forward, *item) for item in whole]]
    return _transformed(x, steps, norm, -1, name)


@export("signal.irfftnd")
def irfftnd(
    input_tensor: Any,
    fft_length: Any = None,
    axes: Any = None,
    norm: str | None = None,
    name: str | None = None,
) -> Any:
    """The inverse of `rfftnd`."""
    x = convert_to_tensor(input_tensor, dtype_hint=dtypes.complex64)
    *whole, halved = _plan(x, fft_length, axes, True)
    steps = [
        *[(_inverse, *item) for item in whole],
        (lambda x, length: tf.signal.irfft(x, [length]), *halved),
    ]
    return _transformed(x, steps, norm, 1, name)


@export("fftnd")
def plain_fftnd(input: Any, fft_length: Any, axes: Any, name: str | None = None) -> Any:
    """`tf.signal.fftnd` with the parameters of its op."""
    return fftnd(convert_to_tensor(input), fft_length, axes, name=name)


@export("ifftnd")
def plain_ifftnd(input: Any, fft_length: Any, axes: Any, name: str | None = None) -> Any:
    """`tf.signal.ifftnd` with the parameters of its op."""
    return ifftnd(convert_to_tensor(input), fft_length, axes, name=name)


@export("rfftnd")
def plain_rfftnd(
    input: Any, fft_length: Any, axes: Any, Tcomplex: Any = dtypes.complex64, name: str | None = None
) -> Any:
    """`tf.signal.rfftnd` with the parameters of its op."""
    return tf.cast(rfftnd(convert_to_tensor(input), fft_length, axes), Tcomplex, name)


@export("irfftnd")
def plain_irfftnd(
    input: Any, fft_length: Any, axes: Any, Treal: Any = dtypes.float32, name: str | None = None
) -> Any:
    """`tf.signal.irfftnd` with the parameters of its op."""
    return tf.cast(irfftnd(convert_to_tensor(input), fft_length, axes), Treal, name)


def _rolled_by_half(x: Any, axes: Any, sign: int, name: str | None) -> Any:
    x = convert_to_tensor(x)
    rank = tf.rank(x)
    axes = tf.range(rank) if axes is None else tf.reshape(tf.cast(axes, dtypes.int32), [-1])
    return tf.roll(x, sign * (tf.gather(tf.shape(x), tf.where(axes < 0, axes + rank, axes)) // 2), axes, name)


@export("signal.fftshift")
def fftshift(x: Any, axes: Any = None, name: str | None = None) -> Any:
    """Moves the zero frequency to the middle of `axes`, by default of all."""
    return _rolled_by_half(x, axes, 1, name)


@export("signal.ifftshift")
def ifftshift(x: Any, axes: Any = None, name: str | None = None) -> Any:
    """The inverse of `fftshift`."""
    return _rolled_by_half(x, axes, -1, name)


def _cosine_sums(x: Any, size: Any, sample_shift: float, frequency_shift: float) -> Any:
    """For each `k`, the sum of `2 * x[n] * cos(pi * (n + sample_shift) * (k + frequency_shift) / size)`."""
    places, unit = tf.cast(tf.range(size), x.dtype), -np.pi / tf.cast(size, x.dtype)
    if frequency_shift:
        turns = unit * frequency_shift * places
        sums = _forward(tf.complex(x * tf.cos(turns), x * tf.sin(turns)), 2 * size)[..., :size]
    else:
        sums = tf.signal.rfft(x, [2 * size])[..., :size]
    turns = unit * sample_shift * (places + frequency_shift)
    return 2 * (tf.math.real(sums) * tf.cos(turns) - tf.math.imag(sums) * tf.sin(turns))


@export("signal.dct")
def dct(
    input: Any, type: int = 2, n: Any = None, axis: int = -1, norm: str | None = None, name: str | None = None
) -> Any:
    """SciPy's cosine transform of `type` 1 to 4 along the last axis, which is first cut or padded to `n`."""
    if axis != -1:
        raise NotImplementedError(f"`axis` must be -1, got {axis}.")
    if type not in (1, 2, 3, 4):
        raise ValueError(f"`type` must be 1, 2, 3 or 4, got {type!r}.")
    if norm not in (None, "ortho") or (norm and type == 1):
        raise ValueError(f"`norm` must be None, or 'ortho' for types 2 to 4: got {norm!r} for type {type}.")
    x = convert_to_tensor(input)
    x.shape.with_rank_at_least(1)
    known = x.shape[-1] if n is None else tf.get_static_value(n)
    if known is not None and known < (2 if type == 1 else 1):
        raise ValueError(f"A length of {known} is too short for a cosine transform of type {type}.")
    size = int(known) if known is not None else size_of(x, -1) if n is None else tf.cast(n, dtypes.int32)
    x = x if n is None else resized(x, [size])
    if type == 1:
        return tf.math.real(tf.signal.rfft(tf.concat([x, x[..., -2:0:-1]], -1)), name)
    # The first sample of type 3 is not mirrored, and so counts half. In the orthonormal forms it is the root.
    first = 1 + tf.one_hot(0, size, dtype=x.dtype) * ((math.sqrt(0.5) if norm else 0.5) - 1)
    result = _cosine_sums(x * first if type == 3 else x, size, 0.5 * (type != 3), 0.5 * (type != 2))
    if norm:
        result *= (first if type == 2 else 1) * tf.math.rsqrt(tf.cast(2 * size, x.dtype))
    return named(result, name)


@export("signal.idct")
def idct(
    input: Any, type: int = 2, n: Any = None, axis: int = -1, norm: str | None = None, name: str | None = None
) -> Any:
    """The inverse of `dct`: exactly with `norm="ortho"`, and otherwise up to a factor."""
    return dct(input, {2: 3, 3: 2}.get(type, type), n, axis, norm, name)
