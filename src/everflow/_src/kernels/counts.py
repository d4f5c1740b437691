"""Poisson and binomial variates, drawing from Philox as TensorFlow does.

Small means are counted event by event. Others take Hörmann's transformed rejection (1993), whose
papers are the source of the constants.
"""

from __future__ import annotations

from collections.abc import Callable

import numpy as np
import scipy

from everflow._src.kernels import philox
from everflow._src.kernels.draws import Draws

_SMALL_MEAN = 10
_BLOCKS_FOR_COUNTING = 42  # the stretch of a binomial value with a small mean


def _count_events(
    draws: Draws, owners: np.ndarray, gap: Callable[[np.ndarray, np.ndarray], np.ndarray], span: np.ndarray
) -> np.ndarray:
    """How many events fit in each span, where `gap(uniform, owners)` is the wait for the next."""
    counts, left = np.zeros(len(span)), span.copy()
    while len(owners):
        left[owners] -= gap(draws.next("uniform", owners), owners)
        owners = owners[left[owners] >= 0]
        counts[owners] += 1
    return counts


def _transformed_rejection(
    draws: Draws,
    owners: np.ndarray,
    hat: tuple[np.ndarray, ...],
    log_mass: Callable[[np.ndarray, np.ndarray], np.ndarray],
    highest: np.ndarray,
) -> np.ndarray:
    """`hat` is the papers' a, b, c, v_r and the factor that scales the hat to `log_mass(k, owners)`."""
    values = np.zeros(len(highest))
    while len(owners):
        a, b, centre, squeeze, factor = (part[owners] for part in hat)
        u, v = draws.next("uniform", owners) - 0.5, draws.next("uniform", owners)
        margin = 0.5 - np.abs(u)
        k = values[owners] = np.floor((2 * a / margin + b) * u + centre)
        is_under = np.log(v * factor / (a / margin**2 + b)) <= log_mass(k, owners)
        is_inside = (margin >= 0.07) & (v <= squeeze)
        owners = owners[~((is_inside | is_under) & (k >= 0) & (k <= highest[owners]))]
    return values


def _log_poisson_mass(k: np.ndarray, rate: np.ndarray) -> np.ndarray:
    # The terms of the plain form cancel at huge rates, where Stirling's series is exact enough.
    excess = k - rate
    stirling = excess - k * np.log1p(excess / rate) - np.log(2 * np.pi * k) / 2 - 1 / (12 * k)
    return np.where(k > 1e6, stirling, scipy.special.xlogy(k, rate) - rate - scipy.special.gammaln(k + 1))


def poisson(stream: philox.Stream, rates: np.ndarray, highest: float) -> np.ndarray:
    """A float64 count of at most `highest` for each rate. A rate of infinity or NaN is its own count."""
    rates = rates.astype(np.float64)
    is_large = np.isfinite(rates) & (rates >= _SMALL_MEAN)
    if np.any(rates[is_large] > highest):
        raise ValueError(f"a rate of {rates[is_large].max()} is more than `dtype` can hold.")
    draws = Draws(stream, len(rates))
    small = _count_events(draws, np.flatnonzero(rates < _SMALL_MEAN), lambda u, _: -np.log(u), rates)
    b = 0.931 + 2.53 * np.sqrt(rates)
    hat = (0.02483 * b - 0.059, b, rates + 0.43, 0.9277 - 3.6224 / (b - 2), 1.1239 + 1.1328 / (b - 3.4))
    large = _transformed_rejection(
        draws,
        np.flatnonzero(is_large),
        hat,
        lambda k, owners: _log_poisson_mass(k, rates[owners]),
        np.full(len(rates), highest),
    )
    return np.where(rates < np.inf, small + large, rates)


def _stirling_error(k: np.ndarray) -> np.ndarray:
    """log(k!) less Stirling's approximation at k + 1."""
    n = k + 1
    exact = scipy.special.gammaln(n) - (k + 0.5) * np.log(n) + n - np.log(2 * np.pi) / 2
    return np.where(k < 30, exact, (1 / 12 - 1 / (360 * n * n)) / n)


def _log_binomial_ratio(k: np.ndarray, n: np.ndarray, p: np.ndarray) -> np.ndarray:
    """The log of the mass at `k` over that at the mode, in a form that stays exact for many trials."""
    mode = np.floor((n + 1) * p)

    def log_factorial_ratio(x: np.ndarray, y: np.ndarray) -> np.ndarray:
        """log(x! / y!), less the terms (x - y) * (log(x + 1) - 1)."""
        return (y + 0.5) * np.log1p((x - y) / (y + 1)) + _stirling_error(x) - _stirling_error(y)

    slope = np.log(p * (n - k + 1) / ((1 - p) * (k + 1)))
    return (k - mode) * slope - log_factorial_ratio(k, mode) - log_factorial_ratio(n - k, n - mode)


def binomial(stream: philox.Stream, counts: np.ndarray, probs: np.ndarray) -> np.ndarray:
    """A float64 number of successes for each count of trials. It is NaN where a parameter is."""
    counts_failures = probs > 0.5
    rarer = np.where(counts_failures, 1 - probs, probs)
    is_large = counts * rarer >= _SMALL_MEAN  # in the parameters' own precision, like the line above
    n, p = counts.astype(np.float64), rarer.astype(np.float64)
    is_drawn = (n > 0) & (p > 0) & (n < np.inf)
    draws = Draws(stream, len(n), np.where(is_large, philox.BLOCKS_PER_VALUE, _BLOCKS_FOR_COUNTING))
    small = _count_events(
        draws,
        np.flatnonzero(is_drawn & ~is_large),
        lambda u, owners: np.ceil(np.log(u) / np.log1p(-p[owners])),
        n,
    )
    deviation = np.sqrt(n * p * (1 - p))
    b = 1.15 + 2.53 * deviation
    hat = (0.0248 * b + 0.01 * p - 0.0873, b, n * p + 0.5, 0.92 - 4.2 / b, (2.83 + 5.1 / b) * deviation)
    large = _transformed_rejection(
        draws,
        np.flatnonzero(is_drawn & is_large),
        hat,
        lambda k, owners: _log_binomial_ratio(k, n[owners], p[owners]),
        n,
    )
    values = np.where(counts_failures, n - (small + large), small + large)
    return np.select([(n <= 0) | (probs <= 0), np.isnan(p), n < np.inf], [0.0, np.nan, values], n)
