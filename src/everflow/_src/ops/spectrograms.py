"""Frames, windows, and the transforms that work frame by frame."""

from __future__ import annotations

import math
from collections.abc import Callable
from typing import Any

import everflow as tf
from everflow._src.core import dtypes
from everflow._src.core.conversion import convert_to_tensor
from everflow._src.core.exports import export
from everflow._src.core.graph import named
from everflow._src.ops.families import normalized_axis
from everflow._src.ops.stacks import size_of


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
    if x.ndim is None:
        paddings = tf.one_hot(axis % tf.rank(x), tf.rank(x), dtype=dtypes.int32)[:, None] * [0, extra]
    else:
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
    axis = int(axis) if signal.ndim is None else normalized_axis(axis, signal.ndim)
    size = size_of(signal, axis)
    if pad_end:
        count = -(-size // step)
        signal = _padded(signal, axis, _at_least_zero((count - 1) * step + length - size), pad_value)
    else:
        count = _at_least_zero((size - length) // step + 1)
    return tf.gather(signal, _frame_places(count, length, step), axis=axis, name=name)


def _with_axes_rolled(x: Any, shift: int, name: str | None = None) -> Any:
    if x.ndim is None:
        return tf.transpose(x, tf.roll(tf.range(tf.rank(x)), shift, 0), name=name)
    return tf.transpose(x, [(axis - shift) % x.ndim for axis in range(x.ndim)], name=name)


@export("signal.overlap_and_add")
def overlap_and_add(signal: Any, frame_step: Any, name: str | None = None) -> Any:
    """Adds up the frames in the last two axes, each starting `frame_step` after the one before."""
    signal = convert_to_tensor(signal)
    signal.shape.with_rank_at_least(2)
    count, length = size_of(signal, -2), size_of(signal, -1)
    step = _size(frame_step, "frame_step")
    places = _frame_places(count, length, step)
    summed = tf.math.unsorted_segment_sum(_with_axes_rolled(signal, 2), places, (count - 1) * step + length)
    return _with_axes_rolled(summed, -1, name)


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


@export("signal.kaiser_bessel_derived_window")
def kaiser_bessel_derived_window(
    window_length: Any, beta: Any = 12.0, dtype: Any = dtypes.float32, name: str | None = None
) -> Any:
    """A window for `mdct`, made from the running sum of a Kaiser window. An odd length is rounded down."""
    energy = tf.cumsum(kaiser_window(_size(window_length, "window_length") // 2 + 1, beta, dtype))
    rising = tf.sqrt(energy[:-1] / energy[-1])
    return named(tf.concat([rising, rising[::-1]], 0), name)


@export("signal.vorbis_window")
def vorbis_window(window_length: Any, dtype: Any = dtypes.float32, name: str | None = None) -> Any:
    """The power sine window, with which `inverse_mdct` undoes `mdct`."""
    _check_floating(dtype)
    length = _size(window_length, "window_length")
    angles = math.pi * (tf.cast(tf.range(length), dtype) + 0.5) / tf.cast(length, dtype)
    return tf.sin(math.pi / 2 * tf.square(tf.sin(angles)), name)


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


def _lapped(frames: Any, length: Any, window_fn: Callable[..., Any] | None) -> Any:
    """Each sample is in two frames, and is windowed twice in each."""
    return frames * (math.sqrt(0.5) if window_fn is None else window_fn(length, dtype=frames.dtype))


@export("signal.mdct")
def mdct(
    signals: Any,
    frame_length: Any,
    window_fn: Callable[..., Any] | None = vorbis_window,
    pad_end: bool = False,
    norm: str | None = None,
    name: str | None = None,
) -> Any:
    """The modified cosine transform: `frame_length / 2` coefficients for each half-overlapping frame."""
    length = _size(frame_length, "frame_length")
    if isinstance(length, int) and length % 4:
        raise ValueError(f"`frame_length` must be a multiple of 4, got {length}.")
    frames = _lapped(frame(signals, length, length // 2, pad_end), length, window_fn)
    early, late = tf.split(frames, 2, -1)
    # The basis is odd about the middle of the early half, and even about that of the late one.
    folded = [-(late + late[..., ::-1])[..., length // 4 :], (early - early[..., ::-1])[..., : length // 4]]
    return tf.signal.dct(tf.concat(folded, -1), 4, norm=norm, name=name)


@export("signal.inverse_mdct")
def inverse_mdct(
    mdcts: Any,
    window_fn: Callable[..., Any] | None = vorbis_window,
    norm: str | None = None,
    name: str | None = None,
) -> Any:
    """The signal that `mdct` was given, but for the first and the last half frame."""
    mdcts = convert_to_tensor(mdcts)
    mdcts.shape.with_rank_at_least(2)
    step = size_of(mdcts, -1)
    folded = tf.signal.dct(mdcts, 4, norm=norm)
    if norm is None:
        folded /= tf.cast(2 * step, folded.dtype)
    late, early = tf.split(folded, 2, -1)
    frames = tf.concat([early, -folded[..., ::-1], -late], -1)
    return overlap_and_add(_lapped(frames, 2 * step, window_fn), step, name)


def _mels(hertz: Any) -> Any:
    return 1127 * tf.math.log1p(hertz / 700)


@export("signal.linear_to_mel_weight_matrix")
def linear_to_mel_weight_matrix(
    num_mel_bins: Any = 20,
    num_spectrogram_bins: Any = 129,
    sample_rate: Any = 8000,
    lower_edge_hertz: Any = 125.0,
    upper_edge_hertz: Any = 3800.0,
    dtype: Any = dtypes.float32,
    name: str | None = None,
) -> Any:
    """The matrix that turns a spectrogram into overlapping triangular bands, evenly spaced in mels."""
    _check_floating(dtype)
    count, bins = _size(num_mel_bins, "num_mel_bins"), _size(num_spectrogram_bins, "num_spectrogram_bins")
    known_rate = tf.get_static_value(sample_rate)
    if isinstance(count, int) and count < 1:
        raise ValueError(f"`num_mel_bins` must be positive, got {count}.")
    if not 0 <= lower_edge_hertz < upper_edge_hertz <= (math.inf if known_rate is None else known_rate / 2):
        raise ValueError(
            "The edges must satisfy 0 <= lower_edge_hertz < upper_edge_hertz <= sample_rate / 2, "
            f"got {lower_edge_hertz}, {upper_edge_hertz} and a rate of {sample_rate}."
        )
    rate, low, high = (
        tf.cast(convert_to_tensor(value, dtype_hint=dtype), dtype)
        for value in (sample_rate, lower_edge_hertz, upper_edge_hertz)
    )
    pitches = _mels(tf.linspace(tf.zeros_like(rate), rate / 2, bins))
    places = (pitches - _mels(low)) / (_mels(high) - _mels(low)) * tf.cast(count + 1, dtype)
    return tf.maximum(1 - tf.abs(places[:, None] - tf.cast(tf.range(1, count + 1), dtype)), 0, name)


@export("signal.mfccs_from_log_mel_spectrograms")
def mfccs_from_log_mel_spectrograms(log_mel_spectrograms: Any, name: str | None = None) -> Any:
    """All the cepstral coefficients along the last axis, scaled as HTK does."""
    bands = convert_to_tensor(log_mel_spectrograms)
    return tf.multiply(
        tf.signal.dct(bands), tf.math.rsqrt(tf.cast(2 * size_of(bands, -1), bands.dtype)), name
    )
