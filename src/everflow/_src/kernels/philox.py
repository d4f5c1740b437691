"""Philox4x32-10, the counter-based generator behind every seeded TensorFlow op.

Functions that take `xp` work on NumPy and on jax.numpy (with 64-bit types enabled), and give
the same words on both. `distributions.py` turns words into values.
"""

from __future__ import annotations

import os
from typing import Any, NamedTuple

import numpy as np

WORDS_PER_BLOCK = 4
# A draw of n values moves a stateful stream on by this many blocks for each of them.
BLOCKS_PER_VALUE = 256

_LOW_32 = 2**32 - 1
_LOW_64 = 2**64 - 1
_MULTIPLIERS = (0xD2511F53, 0xCD9E8D57)
_KEY_STEPS = (0x9E3779B9, 0xBB67AE85)
_ROUNDS = 10
_SCRAMBLING_KEY = 0x02461E29_3EC8F720

# Up to here Python's integers beat the hundred NumPy calls that the rounds cost.
_FEW_BLOCKS = 10
# NumPy works on this many blocks at a time, so that the rounds stay in the cache.
CHUNK_BLOCKS = 12288


class Stream(NamedTuple):
    """A key and the two halves of a 128-bit counter: Python ints for NumPy, uint64 scalars for jax."""

    key: Any
    low: Any
    high: Any

    def skip(self, blocks: Any) -> Stream:
        """The stream that starts `blocks` (less than 2**64) blocks further on."""
        if isinstance(self.low, int) and isinstance(blocks, int):
            carry, low = divmod(self.low + blocks, 2**64)
            return Stream(self.key, low, (self.high + carry) & _LOW_64)
        low = self.low + blocks
        return Stream(self.key, low, self.high + (low < self.low).astype(np.uint64))


def seeded(seed: int, seed2: int) -> Stream:
    """The stream of a pair of op seeds. The pair (0, 0) stands for fresh entropy."""
    if seed == 0 and seed2 == 0:
        seed, seed2 = int.from_bytes(os.urandom(8)), int.from_bytes(os.urandom(8))
    return Stream(seed & _LOW_64, 0, seed2 & _LOW_64)


def scrambled(first: Any, second: Any) -> Stream:
    """The stream of a stateless seed, whose two parts come as unsigned 64-bit numbers."""
    mix = block_of(Stream(_SCRAMBLING_KEY, first, second))
    return Stream(mix[0] | mix[1] << 32, first & 0, mix[2] | mix[3] << 32)


def block_of(stream: Stream) -> tuple[Any, Any, Any, Any]:
    """The four words at a counter (or at an array of counters), each held in 64 bits."""
    c0, c1, c2, c3 = stream.low & _LOW_32, stream.low >> 32, stream.high & _LOW_32, stream.high >> 32
    k0, k1 = stream.key & _LOW_32, stream.key >> 32
    for _ in range(_ROUNDS):
        # In place, which spares NumPy most of its temporaries.
        c0 *= _MULTIPLIERS[0]
        c2 *= _MULTIPLIERS[1]
        c1 ^= c2 >> 32
        c1 ^= k0
        c3 ^= c0 >> 32
        c3 ^= k1
        c0 &= _LOW_32
        c2 &= _LOW_32
        c0, c1, c2, c3 = c1, c2, c3, c0
        k0, k1 = (k0 + _KEY_STEPS[0]) & _LOW_32, (k1 + _KEY_STEPS[1]) & _LOW_32
    return c0, c1, c2, c3


def _traced_block(stream: Stream) -> list[Any]:
    """`block_of` for XLA, which runs it twice as fast when the words are held in 32 bits."""

    def halves(value: Any) -> tuple[Any, Any]:
        return value.astype(np.uint32), (value >> 32).astype(np.uint32)

    (c0, c1), (c2, c3), (k0, k1) = halves(stream.low), halves(stream.high), halves(stream.key)
    for _ in range(_ROUNDS):
        first_low, first_high = halves(c0.astype(np.uint64) * np.uint64(_MULTIPLIERS[0]))
        second_low, second_high = halves(c2.astype(np.uint64) * np.uint64(_MULTIPLIERS[1]))
        c0, c1, c2, c3 = second_high ^ c1 ^ k0, second_low, first_high ^ c3 ^ k1, first_low
        k0, k1 = k0 + np.uint32(_KEY_STEPS[0]), k1 + np.uint32(_KEY_STEPS[1])
    return [c0, c1, c2, c3]


def blocks_at(xp: Any, stream: Stream, offsets: Any) -> Any:
    """The blocks that lie `offsets` (a uint64 vector) into the stream, as uint32 of shape [n, 4]."""
    if xp is not np:
        return xp.stack(_traced_block(stream.skip(offsets)), axis=1)
    if len(offsets) <= _FEW_BLOCKS:
        few = [block_of(stream.skip(offset)) for offset in offsets.tolist()]
        return np.array(few, np.uint32).reshape(-1, WORDS_PER_BLOCK)
    blocks = np.empty((len(offsets), WORDS_PER_BLOCK), np.uint32)
    for start in range(0, len(offsets), CHUNK_BLOCKS):
        rows = slice(start, start + CHUNK_BLOCKS)
        for column, word in enumerate(block_of(stream.skip(offsets[rows]))):
            blocks[rows, column] = word
    return blocks


def words(xp: Any, stream: Stream, count: int) -> Any:
    """The first `count` words of the stream, as a uint32 vector."""
    if xp is np:
        offsets = np.arange(-(-count // WORDS_PER_BLOCK), dtype=np.uint64)
        return blocks_at(np, stream, offsets).reshape(-1)[:count]
    lane, (c0, c1, c2, c3) = blocks_by_word(xp, stream, count)
    return xp.where(lane < 2, xp.where(lane == 0, c0, c1), xp.where(lane == 2, c2, c3))


def words_of_each(streams: Stream, count: int) -> np.ndarray:
    """On NumPy, a row of the first `count` words for each of the streams, whose parts are uint64 vectors."""
    offsets = np.arange(-(-count // WORDS_PER_BLOCK), dtype=np.uint64)
    blocks = block_of(Stream(*(part[:, None] for part in streams)).skip(offsets))
    return np.stack(blocks, axis=2).astype(np.uint32).reshape(-1, len(offsets) * WORDS_PER_BLOCK)[:, :count]


def blocks_by_word(xp: Any, stream: Stream, count: int) -> tuple[Any, list[Any]]:
    """For XLA: the place of each of the first `count` words in its block, and that block's four words.

    Computing a whole block for every word is one vectorised loop that fuses with whatever uses the
    words. It beats interleaving four results, for which XLA repeats the rounds anyway.
    """
    index = xp.arange(count, dtype=np.uint64)
    return index.astype(np.uint32) & 3, _traced_block(stream.skip(index >> 2))


class WordStream:
    """Reads the stream of two seeds in order. Its whole state is `state`, three integers."""

    def __init__(self, seed: int, seed2: int, position: int = 0) -> None:
        self._stream = Stream(int(seed) & _LOW_64, 0, int(seed2) & _LOW_64)
        self.position = position

    @property
    def state(self) -> tuple[int, int, int]:
        """The arguments that rebuild this reader where it stands."""
        return self._stream.key, self._stream.high, self.position

    def take(self, count: int) -> np.ndarray:
        """The next `count` words, as a uint32 vector."""
        block, used = divmod(self.position, WORDS_PER_BLOCK)
        self.position += count
        return words(np, self._stream.skip(block), used + count)[used:]
