"""Gamma variates by the method of Marsaglia and Tsang, drawing from Philox as TensorFlow does."""

from __future__ import annotations

import numpy as np
import scipy

from everflow._src.kernels import philox
from everflow._src.kernels.draws import Draws

_DOUBLE = np.dtype(np.float64)
_PRECISION = 1e-17
_NUDGE = 1e-30
_FRACTION_DEPTH = 100
_HUGE_ALPHA = 1e5


def gamma(stream: philox.Stream, alphas: np.ndarray) -> np.ndarray:
    """A float64 value for each shape parameter, or NaN for one that is negative or not finite."""
    draws, values = Draws(stream, len(alphas)), np.where(alphas == 0, 0.0, np.nan)
    is_exponential = np.abs(alphas - 1) <= np.finfo(_DOUBLE).eps
    values[is_exponential] = -np.log1p(-draws.next("uniform", np.flatnonzero(is_exponential)))
    is_pending = ~is_exponential & (alphas > 0) & np.isfinite(alphas)
    boosted = np.flatnonzero(is_pending & (alphas < 1))  # drawn for alpha + 1, and then scaled down
    centres = alphas + np.where(alphas < 1, 2 / 3, -1 / 3)
    while len(owners := np.flatnonzero(is_pending)):
        normals = draws.next("normal", owners)
        cubes = (1 + normals / (3 * np.sqrt(centres[owners]))) ** 3
        owners, normals, cubes = (vector[cubes > 0] for vector in (owners, normals, cubes))
        bounds = normals**2 / 2 + centres[owners] * (1 - cubes + np.log(cubes))
        is_accepted = np.log(draws.next("uniform", owners)) < bounds
        values[owners] = centres[owners] * cubes
        is_pending[owners] = ~is_accepted
    values[boosted] *= draws.next("uniform", boosted) ** (1 / alphas[boosted])
    return values


def _slope_by_series(a: np.ndarray, x: np.ndarray) -> np.ndarray:
    """From P(a, x) = density * x / a * (1 + x / (a + 1) + ...), which settles fast for x < a + 1."""
    term, harmonic = x / a, np.log(x) - scipy.special.digamma(a + 1)
    total, step = term * harmonic, 1
    while np.any(term > _PRECISION * np.abs(total)):
        term, harmonic = term * x / (a + step), harmonic - 1 / (a + step)
        total, step = total + term * harmonic, step + 1
    return -total


def _slope_by_fraction(a: np.ndarray, x: np.ndarray) -> np.ndarray:
    """From Legendre's continued fraction for Q(a, x) / (density * x), differentiated by a complex step."""
    nudged = a + _NUDGE * 1j
    tail = np.zeros_like(nudged)
    for step in range(_FRACTION_DEPTH + int(2 * np.sqrt(a.max(initial=0))), 0, -1):
        tail = step * (step - nudged) / (x - nudged + (2 * step + 1) - tail)
    fraction = x / (x - nudged + 1 - tail)
    return fraction.real * (np.log(x) - scipy.special.digamma(a)) + fraction.imag / _NUDGE


def slope_in_alpha(alpha: np.ndarray, sample: np.ndarray) -> np.ndarray:
    """How a sample moves with its shape parameter while its quantile stays, in float64."""
    a, x = (np.array(part, np.float64) for part in np.broadcast_arrays(alpha, sample))
    slopes = np.where(x == 0, 0, np.nan)
    is_valid = (a > 0) & (x > 0) & np.isfinite(a + x)
    is_huge = is_valid & (a > _HUGE_ALPHA)
    root = np.cbrt(x / a)  # normal for a huge alpha (Wilson and Hilferty), where the sums would be long
    slopes[is_huge] = (root**2 * (3 - root + 1 / (3 * a)) / 2)[is_huge]
    for slope, is_its in ((_slope_by_series, x < a + 1), (_slope_by_fraction, x >= a + 1)):
        if np.any(chosen := is_its & is_valid & ~is_huge):
            slopes[chosen] = slope(a[chosen], x[chosen])
    return slopes
