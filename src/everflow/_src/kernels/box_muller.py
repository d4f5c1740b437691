"""Pairs of uniform numbers to pairs of normal ones, for NumPy and jax.numpy.

TensorFlow takes its float32 logarithm, sine and cosine from the C library, and NumPy's and XLA's
differ from those in the last bit. So they are evaluated here, in float64, from the approximations
that glibc uses, whose coefficients Arm published with its Optimized Routines. That gives
TensorFlow's bits on Linux, and the same bits in every engine.
"""

from __future__ import annotations

import math
from typing import Any

import numpy as np

_SMALLEST_UNIFORM = 1e-7


def _floats(text: str) -> list[float]:
    return [float.fromhex(number) for number in text.split()]


# [0.7, 1.4) is cut into 16 pieces by the leading bits; these are the reciprocals of their centres.
_LOG_START_BITS = 0x3F330000
_RECIPROCALS = np.array(
    _floats("""
    1.661ec79f8f3be 1.571ed4aaf883d 1.49539f0f010b0 1.3c995b0b80385
    1.30d190c8864a5 1.25e227b0b8ea0 1.1bb4a4a1a343f 1.12358f08ae5ba
    1.0953f419900a7 1.0000000000000 1.e608cfd9a47acp-1 1.ca4b31f026aa0p-1
    1.b2036576afce6p-1 1.9c2d163a1aa2dp-1 1.886e6037841edp-1 1.767dcf5534862p-1
    """)
)
_CENTRE_LOGS = -np.log(_RECIPROCALS)
# Highest power first: log(1 + r) / r in r, and sin(x) / x and cos(x) in x squared.
_LOG_SERIES = _floats("-1.00ea348b88334p-2 1.5575b0be00b6ap-2 -1.ffffef20a4123p-2 1")
_SINE_SERIES = _floats("-1.994eb3774cf24p-13 1.1107605230bc4p-7 -1.555545995a603p-3 1")
_COSINE_SERIES = _floats("1.99343027bf8c3p-16 -1.6c087e89a359dp-10 1.55553e1068f19p-5 -1.ffffffd0c621cp-2 1")


def _polynomial(coefficients: list[float], x: Any) -> Any:
    total: Any = coefficients[0]
    for coefficient in coefficients[1:]:
        total = total * x + coefficient
    return total


def _log32(xp: Any, x: Any) -> Any:
    bits = x.view(np.int32)
    distance = bits - _LOG_START_BITS
    exponent, piece = distance >> 23, (distance >> 19) & 15
    mantissa = (bits - (exponent << 23)).view(np.float32).astype(np.float64)
    rest = mantissa * xp.take(_RECIPROCALS, piece, mode="clip") - 1
    coarse = xp.take(_CENTRE_LOGS, piece, mode="clip") + exponent.astype(np.float64) * math.log(2)
    return (coarse + rest * _polynomial(_LOG_SERIES, rest)).astype(np.float32)


def _sine_and_cosine32(xp: Any, angle: Any) -> tuple[Any, Any]:
    angle = angle.astype(np.float64)
    quarters = xp.rint(angle * (2 / math.pi))
    rest = angle - quarters * (math.pi / 2)
    square = rest * rest
    sine = (rest * _polynomial(_SINE_SERIES, square)).astype(np.float32)
    cosine = _polynomial(_COSINE_SERIES, square).astype(np.float32)
    # Turn by the whole quarters. Factors of 0 and 1 are exact, and cheaper than selecting.
    quarters = quarters.astype(np.int32)
    odd, sign = quarters & 1, 1 - (quarters & 2)
    turn_sine, turn_cosine = (odd * sign).astype(np.float32), ((1 - odd) * sign).astype(np.float32)
    return sine * turn_cosine + cosine * turn_sine, cosine * turn_cosine - sine * turn_sine


def box_muller(xp: Any, first: Any, second: Any) -> tuple[Any, Any]:
    """Two arrays of normal values from two of uniform ones, in float32 or float64."""
    size = xp.maximum(first, _SMALLEST_UNIFORM)
    angle = second.astype(np.float64) * (2 * math.pi)
    if first.dtype == np.float64:
        log, sine, cosine = xp.log(size), xp.sin(angle), xp.cos(angle)
    else:
        log = _log32(xp, size)
        sine, cosine = _sine_and_cosine32(xp, angle.astype(np.float32))
    radius = xp.sqrt(-2 * log)
    return sine * radius, cosine * radius
