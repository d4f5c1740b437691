"""The fused front ends and recurrent cells of TensorFlow 1's speech models."""

from __future__ import annotations

import functools
from typing import Any

import numpy as np

import everflow as tf
from everflow._src.core.op import Op
from everflow._src.core.tensor import Tensor
from everflow._src.saving.graph_import.catalog import composition

_LEAST_ENERGY = 1e-12


@composition("AudioSpectrogram")
def _spectrogram(audio: Tensor, *, window_size: int, stride: int, magnitude_squared: bool = False) -> Any:
    window = 0.5 - 0.5 * tf.cos(tf.range(window_size, dtype=tf.float64) * (2 * np.pi / window_size))
    frames = tf.signal.frame(tf.cast(tf.transpose(audio, [1, 0]), tf.float64), window_size, stride)
    sizes = tf.abs(tf.signal.rfft(frames * window, [1 << (window_size - 1).bit_length()]))
    return tf.cast(tf.square(sizes) if magnitude_squared else sizes, tf.float32)


def _mel(hertz: Any) -> Any:
    return 1127 * np.log1p(hertz / 700)


def _mfcc(
    power: Any,
    sample_rate: Any,
    upper_frequency_limit: float,
    lower_frequency_limit: float,
    filterbank_channel_count: int,
    dct_coefficient_count: int,
) -> Any:
    low, high, bands = lower_frequency_limit, upper_frequency_limit, filterbank_channel_count
    if power.ndim != 3 or power.shape[2] < 2 or sample_rate <= 0 or not 0 <= low < high:
        raise ValueError(f"cannot take {low} to {high} Hz at {sample_rate} Hz from the shape {power.shape}.")
    if not 1 <= dct_coefficient_count <= bands:
        raise ValueError(f"cannot take {dct_coefficient_count} coefficients from {bands} channels.")
    bins, bin_hertz = np.arange(power.shape[2]), sample_rate / 2 / (power.shape[2] - 1)
    peaks, spacing = np.linspace(_mel(low), _mel(high), bands + 2, retstep=True)
    triangles = np.maximum(1 - abs(_mel(bins * bin_hertz)[:, None] - peaks[1:-1]) / spacing, 0)
    is_used = (bins >= int(1.5 + low / bin_hertz)) & (bins <= high / bin_hertz)
    energies = np.sqrt(power, dtype=np.float64) @ (triangles * is_used[:, None])
    cosines = np.cos(np.outer(np.arange(bands) + 0.5, np.arange(dct_coefficient_count)) * np.pi / bands)
    return (np.log(np.maximum(energies, _LEAST_ENERGY)) @ cosines * np.sqrt(2 / bands)).astype(np.float32)


Mfcc = Op(
    "Mfcc",
    "spectrogram: float32, sample_rate: int32 -> output: float32",
    defaults={
        "upper_frequency_limit": 4000.0,
        "lower_frequency_limit": 20.0,
        "filterbank_channel_count": 40,
        "dct_coefficient_count": 13,
    },
    numpy=_mfcc,
    shape=lambda power, rate, dct_coefficient_count, **attrs: [
        *power.shape.with_rank(3)[:2],
        dct_coefficient_count,
    ],
)

_LSTM_OUTPUTS = "i cs f o ci co h"


def _lstm_step(
    order: str,
    forget_bias: float,
    cell_clip: float,
    use_peephole: bool,
    x: Any,
    cs: Any,
    h: Any,
    *weights: Any,
) -> list[Any]:
    w, to_input, to_forget, to_output, bias = weights
    gates = dict(zip(order, tf.split(tf.matmul(tf.concat([x, h], 1), w) + bias, 4, 1), strict=True))
    i = tf.sigmoid(gates["i"] + cs * to_input if use_peephole else gates["i"])
    f = tf.sigmoid((gates["f"] + cs * to_forget if use_peephole else gates["f"]) + forget_bias)
    candidate = tf.tanh(gates["c"])
    cs = candidate * i + cs * f
    cs = tf.clip_by_value(cs, -cell_clip, cell_clip) if cell_clip > 0 else cs
    o = tf.sigmoid(gates["o"] + cs * to_output if use_peephole else gates["o"])
    squashed = tf.tanh(cs)
    return [i, cs, f, o, candidate, squashed, squashed * o]


@composition("LSTMBlockCell", _LSTM_OUTPUTS)
def _lstm_cell(
    *inputs: Tensor, forget_bias: float = 1.0, cell_clip: float = 3.0, use_peephole: bool = False
) -> Any:
    return _lstm_step("icfo", forget_bias, cell_clip, use_peephole, *inputs)


def _lstm_sequence(step: Any, length: Any, xs: Any, cs: Any, h: Any, *weights: Any) -> list[Any]:
    def advance(before: list[Any], x: Any) -> list[Any]:
        return [tf.ensure_shape(y, cs.shape) for y in step(x, before[1], before[-1], *weights)]

    results = tf.scan(advance, xs, [cs] * 6 + [tf.ensure_shape(h, cs.shape)])
    is_within = tf.range(tf.shape(xs, length.dtype)[0])[:, None, None] < length
    return [tf.where(is_within, result, tf.zeros([], xs.dtype)) for result in results]


@composition("BlockLSTM", _LSTM_OUTPUTS)
def _lstm(
    *inputs: Tensor, forget_bias: float = 1.0, cell_clip: float = 3.0, use_peephole: bool = False
) -> Any:
    return _lstm_sequence(
        functools.partial(_lstm_step, "icfo", forget_bias, cell_clip, use_peephole), *inputs
    )


@composition("BlockLSTMV2", _LSTM_OUTPUTS)
def _lstm_v2(*inputs: Tensor, cell_clip: float = 0.0, use_peephole: bool = False) -> Any:
    return _lstm_sequence(functools.partial(_lstm_step, "ifco", 0.0, cell_clip, use_peephole), *inputs)


@composition("GRUBlockCell", "r u c h")
def _gru_cell(x: Any, h: Any, gate_weights: Any, weights: Any, gate_bias: Any, bias: Any) -> Any:
    reset, keep = tf.split(tf.sigmoid(tf.matmul(tf.concat([x, h], 1), gate_weights) + gate_bias), 2, 1)
    candidate = tf.tanh(tf.matmul(tf.concat([x, h * reset], 1), weights) + bias)
    return [reset, keep, candidate, keep * (h - candidate) + candidate]
