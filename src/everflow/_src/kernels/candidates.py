"""Distributions over classes for sampled losses, which turn Philox words into classes as TensorFlow's do."""

from __future__ import annotations

import numpy as np

from everflow._src.kernels import distributions, philox

_MOST_COUNTS = 2**31 - 1
_MOST_WORDS = 2**28


def _is_biased(words: np.ndarray, limit: int) -> np.ndarray:
    """The lowest few words, without which every remainder by `limit` is as likely."""
    return words < 2 ** (8 * words.itemsize) % limit


def _below(words: np.ndarray, limit: int) -> np.ndarray:
    return (words[~_is_biased(words, limit)] % limit).astype(np.int64)


class Uniform:
    """Every class of [0, size) is as likely. The other distributions refine this one."""

    def __init__(self, size: int) -> None:
        self.size = self.reachable = size

    def classes(self, words: np.ndarray) -> np.ndarray:
        """As many draws as an even number of words give."""
        return _below(distributions.to_integers(words, np.dtype(np.uint64)), self.size)

    def probability(self, classes: np.ndarray) -> np.ndarray:
        return np.full(classes.shape, 1 / self.size)

    def learn(self, classes: np.ndarray) -> None:
        """Takes note of a batch's true classes."""


class LogUniform(Uniform):
    def classes(self, words: np.ndarray) -> np.ndarray:
        fractions = distributions.to_unit_interval(words, np.dtype(np.float64))
        return (np.exp(fractions * np.log1p(self.size)).astype(np.int64) - 1) % self.size

    def probability(self, classes: np.ndarray) -> np.ndarray:
        return np.log1p(1 / (classes + 1)) / np.log1p(self.size)


class LearnedUnigram(Uniform):
    """In proportion to one more than the times that a class has been seen."""

    def __init__(self, size: int) -> None:
        super().__init__(size)
        self._counts, self._total = np.ones(size, np.int32), size

    def classes(self, words: np.ndarray) -> np.ndarray:
        totals = np.cumsum(self._counts)
        return np.searchsorted(totals, _below(words, int(totals[-1])), side="right")

    def probability(self, classes: np.ndarray) -> np.ndarray:
        return self._counts[classes] / self._total

    def learn(self, classes: np.ndarray) -> None:
        seen = classes.ravel()[: _MOST_COUNTS - self._total]
        np.add.at(self._counts, seen, 1)
        self._total += len(seen)


class FixedUnigram(Uniform):
    """In proportion to given float32 weights, by Walker's alias method."""

    def __init__(self, weights: np.ndarray) -> None:
        super().__init__(len(weights))
        total = weights.sum(dtype=np.float64)
        if not (np.all(weights >= 0) and 0 < total < np.inf):
            raise ValueError("the unigram weights must be finite and not negative, and not all zero.")
        self.reachable = int(np.count_nonzero(weights))
        self._probabilities = weights / total
        shares = ((weights * np.float32(self.size)).astype(np.float64) / total).tolist()
        self._kept, self._aliases = np.ones(self.size, np.float32), np.arange(self.size)
        light, heavy = (
            [i for i, share in enumerate(shares) if (share < 1) == side] for side in (True, False)
        )
        while light and heavy:
            short, donor = light.pop(), heavy[-1]
            self._kept[short], self._aliases[short] = shares[short], donor
            shares[donor] -= 1 - shares[short]
            if shares[donor] < 1:
                light.append(heavy.pop())

    def classes(self, words: np.ndarray) -> np.ndarray:
        # A draw is a fraction and then a slot. A biased word for a slot gives way to the next one.
        while len(biased := np.flatnonzero(_is_biased(words[1::2], self.size))):
            words = np.delete(words, 2 * biased[0] + 1)
        slots = _below(words[1::2], self.size)
        fractions = distributions.to_unit_interval(words[::2][: len(slots)], np.dtype(np.float32))
        return np.where(fractions < self._kept[slots], slots, self._aliases[slots])

    def probability(self, classes: np.ndarray) -> np.ndarray:
        return self._probabilities[classes]


def draw(distribution: Uniform, stream: philox.Stream, count: int, unique: bool) -> tuple[np.ndarray, int]:
    """`count` classes, and how many draws it took to find them."""
    if unique and count > distribution.reachable:
        raise ValueError(
            f"Sampler's range is too small: {count} unique classes of {distribution.reachable} were wanted."
        )
    words = 4 * count
    while True:
        classes = distribution.classes(philox.words(np, stream, words))
        places = np.sort(np.unique(classes, return_index=True)[1]) if unique else np.arange(len(classes))
        if len(places) >= count:
            return classes[places[:count]], int(places[count - 1]) + 1
        if (words := words * 4) > _MOST_WORDS:
            raise ValueError(f"{len(classes)} draws did not give {count} unique classes: some are too rare.")


def expected_counts(probabilities: np.ndarray, count: int, draws: int) -> np.ndarray:
    """How often each class is expected among `count` that took so many draws."""
    expected = probabilities * count if draws == count else -np.expm1(draws * np.log1p(-probabilities))
    return expected.astype(np.float32)
