"""Frames, windows and the short-time Fourier transform."""

from __future__ import annotations

import math
from collections.abc import Callable
from typing import Any

import everflow as tf
from everflow._src.core import dtypes
from everflow._src.core.conversion import convert_to_tensor
from everflow._src.core.exports import export
from everflow._src.core.graph import named
from everflow._src.ops.families import dims_of, normalized_axis


def _size(value: Any, what: str) -> Any:
    """An int where the value is known, so that shapes stay static, and otherwise a scalar tensor."""
    tensor = tf.cast(value, dtypes.int32)
    if tensor.shape.rank not in (0, None):
        raise ValueError(f"`{what}` must be a scalar, got the shape {tensor.shape}.")
    known = tf.get_static_value(tensor)
    return tensor if known is None else int(known)


def _at_least_zero(size: Any) -> Any:
    return max(size, 0) if isinstance(size, int) else tf.maximum(size, 0)


def _padded(x: Any, axis: int, extra: Any, value: Any = 0) -> Any:
    paddings = [[0, extra if i == axis % x.ndim else 0] for i in range(x.ndim)]
    return tf.pad(x, paddings, constant_values=value)


def _frame_places(count: Any, length: Any, step: Any) -> Any:
    return tf.range(count)[:, None] * step + tf.range(length)


@export("signal.frame")
def frame(
    signal: Any,
    frame_length: Any,
    frame_step: Any,
    pad_end: bool = False,
    pad_value: Any = 0,
    axis: int = -1,
    name: str | None = None,
) -> Any:
    """Replaces an axis by two: the windows that start every `frame_step`, and the places in each."""
    signal = convert_to_tensor(signal)
    length, step = _size(frame_length, "frame_length"), _size(frame_step, "frame_step")
    axis = normalized_axis(axis, len(signal.shape))
    size = dims_of(signal)[axis]
    if pad_end:
        count = -(-size // step)
        signal = _padded(signal, axis, _at_least_zero((count - 1) * step + length - size), pad_value)
    else:
        count = _at_least_zero((size - length) // step + 1)
    return tf.gather(signal, _frame_places(count, length, step), axis=axis, name=name)


@export("signal.overlap_and_add")
def overlap_and_add(signal: Any, frame_step: Any, name: str | None = None) -> Any:
    """Adds up the frames in the last two axes, each starting `frame_step` after the one before."""
    signal = convert_to_tensor(signal)
    rank = len(signal.shape.with_rank_at_least(2))
    *_, count, length = dims_of(signal)
    step = _size(frame_step, "frame_step")
    frames_first = tf.transpose(signal, [rank - 2, rank - 1, *range(rank - 2)])
    places = _frame_places(count, length, step)
    summed = tf.math.unsorted_segment_sum(frames_first, places, (count - 1) * step + length)
    return tf.transpose(summed, [*range(1, rank - 1), 0], name=name)


def _check_floating(dtype: Any) -> None:
    if not dtypes.as_dtype(dtype).is_floating:
        raise ValueError(f"`dtype` must be a floating point type, got {dtype!r}.")


def _raised_cosine(window_length: Any, periodic: Any, dtype: Any, level: float) -> Any:
    _check_floating(dtype)
    length = _size(window_length, "window_length")
    # As in TensorFlow, a window of odd length is symmetric even if it is `periodic`.
    period = tf.cast(length - 1 + tf.cast(periodic, dtypes.int32) * (1 - length % 2), dtype)
    angles = 2 * math.pi * tf.cast(tf.range(length), dtype) / tf.maximum(period, 1)
    return tf.where(period == 0, tf.ones([], dtype), level - (1 - level) * tf.cos(angles))


@export("signal.hann_window")
def hann_window(
    window_length: Any, periodic: bool = True, dtype: Any = dtypes.float32, name: str | None = None
) -> Any:
    """A raised cosine that starts at 0."""
    return named(_raised_cosine(window_length, periodic, dtype, 0.5), name)


@export("signal.hamming_window")
def hamming_window(
    window_length: Any, periodic: bool = True, dtype: Any = dtypes.float32, name: str | None = None
) -> Any:
    """A raised cosine that starts at 0.08."""
    return named(_raised_cosine(window_length, periodic, dtype, 0.54), name)


@export("signal.kaiser_window")
def kaiser_window(
    window_length: Any, beta: Any = 12.0, dtype: Any = dtypes.float32, name: str | None = None
) -> Any:
    """A symmetric window that is the narrower the larger `beta` is."""
    _check_floating(dtype)
    length, beta = _size(window_length, "window_length"), tf.cast(beta, dtype)
    half = tf.cast(length - 1, dtype) / 2
    places = tf.math.divide_no_nan(tf.cast(tf.range(length), dtype) - half, half)
    heights = beta * tf.sqrt(1 - tf.square(places))
    return named(tf.exp(heights - beta) * tf.math.bessel_i0e(heights) / tf.math.bessel_i0e(beta), name)


def _transform_length(fft_length: Any, frame_length: Any) -> Any:
    """`fft_length`, or else the least power of two that holds a frame."""
    if fft_length is not None:
        return _size(fft_length, "fft_length")
    powers = tf.constant([1 << bits for bits in range(31)])
    return _size(tf.reduce_min(tf.where(powers >= frame_length, powers, powers[-1])), "fft_length")


@export("signal.stft")
def stft(
    signals: Any,
    frame_length: Any,
    frame_step: Any,
    fft_length: Any = None,
    window_fn: Callable[..., Any] | None = hann_window,
    pad_end: bool = False,
    name: str | None = None,
) -> Any:
    """The `rfft` of each windowed frame of the last axis."""
    length = _size(frame_length, "frame_length")
    frames = frame(signals, length, frame_step, pad_end)
    if window_fn is not None:
        frames *= window_fn(length, dtype=frames.dtype)
    return tf.signal.rfft(frames, [_transform_length(fft_length, length)], name)


@export("signal.inverse_stft")
def inverse_stft(
    stfts: Any,
    frame_length: Any,
    frame_step: Any,
    fft_length: Any = None,
    window_fn: Callable[..., Any] | None = hann_window,
    name: str | None = None,
) -> Any:
    """Adds up the windowed `irfft` of each frame. With `inverse_stft_window_fn` it undoes `stft`."""
    length = _size(frame_length, "frame_length")
    transformed = _transform_length(fft_length, length)
    frames = tf.signal.irfft(stfts, [transformed])
    frames = _padded(frames, -1, _at_least_zero(length - transformed))[..., :length]
    if window_fn is not None:
        frames *= window_fn(length, dtype=frames.dtype)
    return overlap_and_add(frames, frame_step, name)


@export("signal.inverse_stft_window_fn")
def inverse_stft_window_fn(
    frame_step: Any, forward_window_fn: Callable[..., Any] = hann_window, name: str | None = None
) -> Callable[..., Any]:
    """The `window_fn` with which `inverse_stft` undoes an `stft` that used `forward_window_fn`."""

    def window_fn(frame_length: Any, dtype: Any) -> Any:
        step = _size(frame_step, "frame_step")
        window = forward_window_fn(frame_length, dtype=dtype)
        phases = tf.range(_size(frame_length, "frame_length")) % step
        energy = tf.math.unsorted_segment_sum(tf.square(window), phases, step)
        return named(window / tf.gather(energy, phases), name)

    return window_fn
