"""Philox words to random values, by the rules of TensorFlow's CPU kernels.

Each sampler takes an array namespace (NumPy or jax.numpy) and a stream, and returns a flat vector.
"""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import ml_dtypes
import numpy as np

from everflow._src.kernels import philox
from everflow._src.kernels.box_muller import box_muller
from everflow._src.kernels.philox import Stream

_MANTISSA_BITS: dict[np.dtype, int] = {
    np.dtype(np.float16): 10,
    np.dtype(ml_dtypes.bfloat16): 7,
    np.dtype(np.float32): 23,
}
_SINGLE = np.dtype(np.float32)
_TRUNCATION = 2.0
# Up to this many comparisons, categorical sampling compares each draw with every class at once.
_FEW_COMPARISONS = 4096
# Draws of up to this many values gain from being made for many streams at once.
_SMALL_DRAW = 4096


def _words_per_value(dtype: np.dtype) -> int:
    return 2 if dtype.itemsize == 8 else 1


def _draw(xp: Any, stream: Stream, count: int, dtype: np.dtype, convert: Callable[[Any], Any]) -> Any:
    """`count` values that `convert` makes from the stream's words."""
    width = _words_per_value(dtype)
    step = philox.CHUNK_BLOCKS * philox.WORDS_PER_BLOCK // width
    if xp is not np or count <= step:
        return convert(philox.words(xp, stream, count * width))
    # In pieces, so that the temporaries stay in the cache and do not grow with the draw.
    values = np.empty(count, dtype)
    for start in range(0, count, step):
        piece = values[start : start + step]
        piece[:] = convert(philox.words(np, stream, len(piece) * width))
        stream = stream.skip(philox.CHUNK_BLOCKS)
    return values


def to_unit_interval(words: Any, dtype: np.dtype) -> Any:
    if dtype == np.float64:
        pairs = words.reshape(-1, 2).astype(np.int64)
        return ((pairs[:, 0] & 0xFFFFF) << 32 | pairs[:, 1]).astype(np.float64) * 2.0**-52
    bits = _MANTISSA_BITS[dtype]
    mantissa = (words & (2**bits - 1)).view(np.int32)
    return (mantissa.astype(np.float32) * 2.0**-bits).astype(dtype, copy=False)


def to_normal(xp: Any, words: Any, dtype: np.dtype) -> Any:
    """Normal values in the precision that they are computed in: float64, or else float32."""
    pairs = to_unit_interval(words, dtype if dtype == np.float64 else _SINGLE).reshape(-1, 2)
    return xp.stack(box_muller(xp, pairs[:, 0], pairs[:, 1]), axis=1).reshape(-1)


def to_integers(words: Any, dtype: np.dtype) -> Any:
    if dtype.itemsize == 4:
        return words.view(dtype)
    pairs = words.reshape(-1, 2).astype(np.uint64)
    return (pairs[:, 0] | pairs[:, 1] << 32).view(dtype)


def uniform(xp: Any, stream: Stream, count: int, dtype: np.dtype) -> Any:
    """Floats in [0, 1)."""
    return _draw(xp, stream, count, dtype, lambda words: to_unit_interval(words, dtype))


def full_integers(xp: Any, stream: Stream, count: int, dtype: np.dtype) -> Any:
    """Integers of 32 or 64 bits, over the whole range of their type."""
    return _draw(xp, stream, count, dtype, lambda words: to_integers(words, dtype))


def bounded_integers(xp: Any, stream: Stream, count: int, low: Any, high: Any) -> Any:
    """Integers in [low, high), which are scalar arrays of the wanted type."""
    unsigned = np.dtype(f"u{low.dtype.itemsize}")
    start, stop = low.reshape(1).view(unsigned), high.reshape(1).view(unsigned)
    return (start + full_integers(xp, stream, count, unsigned) % (stop - start)).view(low.dtype)


def normal(xp: Any, stream: Stream, count: int, dtype: np.dtype) -> Any:
    """Standard normal floats."""
    if xp is not np and dtype != np.float64:
        lane, block = philox.blocks_by_word(xp, stream, count)
        pair = [to_unit_interval(xp.where(lane < 2, block[i], block[i + 2]), _SINGLE) for i in (0, 1)]
        return xp.where(lane % 2 == 0, *box_muller(xp, *pair)).astype(dtype)
    even = count + count % 2
    return _draw(xp, stream, even, dtype, lambda words: to_normal(xp, words, dtype).astype(dtype))[:count]


def truncated_normal(xp: Any, stream: Stream, count: int, dtype: np.dtype) -> Any:
    """Standard normal floats, with those beyond two deviations drawn again.

    Values come in groups of a block's worth. Each group reads its own stretch of the stream, and
    keeps the first candidates that pass.
    """
    size = philox.WORDS_PER_BLOCK // _words_per_value(dtype)
    stretch = size * philox.BLOCKS_PER_VALUE // philox.WORDS_PER_BLOCK
    groups = -(-count // size)

    def take_block(offsets: Any, values: Any, filled: Any) -> tuple[Any, Any, Any]:
        words = philox.blocks_at(xp, stream, offsets).reshape(-1)
        for candidate in to_normal(xp, words, dtype).reshape(-1, size).T:
            passes = abs(candidate) < _TRUNCATION
            # A candidate that fails lands in the next free slot too, until a later one replaces it.
            values = xp.where(filled == xp.arange(size, dtype=np.int32)[:, None], candidate, values)
            filled = filled + passes
        return offsets + 1, values, filled

    offsets = xp.arange(groups, dtype=np.uint64) * stretch
    values = xp.zeros((size, groups), np.float64 if dtype == np.float64 else np.float32)
    filled = xp.zeros(groups, np.int32)
    if xp is np:
        pending = np.arange(groups)
        while len(pending):
            for start in range(0, len(pending), philox.CHUNK_BLOCKS):
                some = pending[start : start + philox.CHUNK_BLOCKS]
                offsets[some], values[:, some], filled[some] = take_block(
                    offsets[some], values[:, some], filled[some]
                )
            pending = pending[filled[pending] < size]
    else:
        from jax import lax

        _, values, _ = lax.while_loop(
            lambda state: xp.any(state[2] < size), lambda state: take_block(*state), (offsets, values, filled)
        )
    return values.T.reshape(-1)[:count].astype(dtype)


def from_each_stream(sample: Callable[..., Any], streams: Stream, count: int, dtype: np.dtype) -> np.ndarray:
    """On NumPy, a row of `count` values from `sample` for each of the streams, whose parts are vectors."""
    rows = len(streams.key)
    if sample is truncated_normal or not 0 < count <= _SMALL_DRAW:
        each = zip(*(part.tolist() for part in streams), strict=True)
        return np.array([sample(np, Stream(*parts), count, dtype) for parts in each], dtype).reshape(
            rows, count
        )
    even = count + count % 2
    words = philox.words_of_each(streams, even * _words_per_value(dtype)).reshape(-1)
    if sample is normal:
        values = to_normal(np, words, dtype).astype(dtype)
    else:
        values = to_unit_interval(words, dtype) if sample is uniform else to_integers(words, dtype)
    return values.reshape(rows, even)[:, :count]


def permutation(xp: Any, stream: Stream, size: int) -> Any:
    """The order in which a shuffle leaves `size` items (at least one)."""
    steps = xp.arange(size - 1, dtype=np.int64)
    partners = steps + philox.words(xp, stream, size - 1).astype(np.int64) % (size - steps)
    if xp is np:
        order = list(range(size))
        for step, partner in enumerate(partners.tolist()):
            order[step], order[partner] = order[partner], order[step]
        return np.array(order, np.int64)

    from jax import lax

    def swap(state: tuple[Any, ...], step: Any) -> tuple[tuple[Any, ...], Any]:
        # The item at `step` is read one turn ahead, after the write, so XLA updates in place.
        items, current, chosen = state
        items = items.at[partners[step]].set(current)
        return (items, items[step + 1], items[following[step]]), chosen

    following = xp.append(partners[1:], size - 1)
    items = xp.arange(size, dtype=np.int64)
    if size == 1:
        return items
    (_, last, _), chosen = lax.scan(swap, (items, items[0], partners[0]), steps)
    return xp.append(chosen, last)


def categorical(xp: Any, stream: Stream, logits: Any, samples: int) -> Any:
    """`samples` class numbers for each row of logits. Logits that are not finite have no weight."""
    rows = logits.shape[0]
    logits = logits.astype(np.float64)
    logits = xp.where(xp.isfinite(logits), logits, -np.inf)
    largest = xp.max(logits, axis=1, keepdims=True, initial=np.finfo(np.float64).min)
    totals = xp.cumsum(xp.exp(logits - largest), axis=1)
    draws = uniform(xp, stream, rows * samples, np.dtype(np.float64)).reshape(rows, samples) * totals[:, -1:]
    if samples * logits.shape[1] <= _FEW_COMPARISONS and (xp is not np or samples <= 8):
        return xp.sum(totals[:, None, :] <= draws[:, :, None], axis=2)
    if xp is np:
        found = [
            np.searchsorted(row, wanted, side="right") for row, wanted in zip(totals, draws, strict=True)
        ]
        return np.array(found, np.int64).reshape(rows, samples)

    import jax

    return jax.vmap(lambda row, wanted: xp.searchsorted(row, wanted, side="right"))(totals, draws)
