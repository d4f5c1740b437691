"""A permutation of [0, max_index] that is read one index at a time.

It is the Simon block cipher (Beaulieu et al., 2013) on the smallest even number of bits that will
do, applied again until the result is in range.
"""

from __future__ import annotations

import functools
import math

import numpy as np

_FEWEST_BITS = 16
_KEY_SEQUENCE = 0x7369F885192C0EF5
# Below this, so few results are in range that a table of the whole cipher beats walking.
_TABLE_LIMIT = 2**12


def _encrypt(values: np.ndarray, key: tuple[int, ...], bits: int, rounds: int) -> np.ndarray:
    width = bits // 2
    mask = 2**width - 1

    def turned(word: int | np.ndarray, left: int) -> int | np.ndarray:
        return (word << left | word >> (width - left)) & mask

    keys: list[int | np.ndarray] = [word & mask for word in key]
    for step in range(rounds - len(key)):
        mixed = turned(keys[-1], width - 3) ^ turned(keys[-1], width - 4)
        keys.append((mask - 3) ^ ((_KEY_SEQUENCE & mask) >> step & 1) ^ keys[-3] ^ mixed)
    x, y = values & mask, values >> width & mask
    for round_key in keys:
        x, y = y ^ (turned(x, 1) & turned(x, 8)) ^ turned(x, 2) ^ round_key, x
    return y << width | x


@functools.lru_cache(maxsize=16)
def _table(key: tuple[int, ...], max_index: int, rounds: int) -> np.ndarray:
    following = _encrypt(np.arange(2**_FEWEST_BITS), key, _FEWEST_BITS, rounds)
    while np.any(following[: max_index + 1] > max_index):  # each pass doubles the steps taken
        following = np.where(following > max_index, following[following], following)
    return following[: max_index + 1].astype(np.uint64)


def shuffled_indices(indices: np.ndarray, key: tuple[int, ...], max_index: int, rounds: int) -> np.ndarray:
    """Where the permutation of a key of three words takes a uint64 vector of indices."""
    if max_index < _TABLE_LIMIT:
        return _table(key, max_index, rounds)[indices]
    bits = max(2 * math.ceil(math.log2(max_index) / 2), _FEWEST_BITS)
    indices, pending = indices.copy(), np.arange(len(indices))
    while len(pending):
        indices[pending] = _encrypt(indices[pending], key, bits, rounds)
        pending = pending[indices[pending] > max_index]
    return indices
