"""Where a shuffle takes an index, without making the whole permutation."""

from __future__ import annotations

from typing import Any

import numpy as np

import everflow as tf
from everflow._src.core import dtypes
from everflow._src.core.conversion import convert_to_tensor
from everflow._src.core.exports import export
from everflow._src.core.op import Op, no_gradient
from everflow._src.core.shapes import TensorShape, broadcast_shapes
from everflow._src.core.tensor import Tensor
from everflow._src.kernels.index_shuffle import shuffled_indices
from everflow._src.ops.families import INDEX

_TYPES = INDEX | {dtypes.uint32, dtypes.uint64}
_MOST_ROUNDS = 1000
_FIRST_KEY_WORD = 498247692


def _shape(index: Tensor, seed: Tensor, max_index: Tensor, rounds: int) -> TensorShape:
    seeds = seed.shape.with_rank_at_least(1)
    if seeds.rank is not None and seeds[-1] not in (None, 3):
        raise ValueError(f"`seed` must have shape [3] or [n, 3], got {seeds}.")
    rows = seeds if seeds.rank is None else seeds[:-1]
    return broadcast_shapes(broadcast_shapes(index.shape, max_index.shape), rows).with_rank_at_most(1)


def _shuffle(index: Any, seed: Any, max_index: Any, rounds: int) -> Any:
    if rounds % 2 or not 4 <= rounds <= _MOST_ROUNDS:
        raise ValueError(f"`rounds` must be even, and from 4 to {_MOST_ROUNDS}; got {rounds}.")
    indices, *settings = np.broadcast_arrays(index, max_index, *seed.astype(np.uint32).T)
    if indices.ndim > 1 or seed.shape[-1:] != (3,):
        raise ValueError("`index` and `max_index` must be scalars or vectors, and a `seed` has three parts.")
    if np.any((index < 0) | (index > max_index)):
        raise ValueError("each `index` must be in [0, max_index].")
    result = indices.astype(np.uint64).ravel()
    rows = np.stack([column.astype(np.uint64).ravel() for column in settings], axis=1)
    shared = seed.ndim == 1 and max_index.ndim == 0
    distinct, groups = (rows[:1], 0) if shared else np.unique(rows, axis=0, return_inverse=True)
    for number, (limit, *key) in enumerate(distinct.tolist()):
        members = slice(None) if shared else np.ravel(groups) == number
        result[members] = shuffled_indices(result[members], tuple(key), limit, rounds)
    return result.astype(index.dtype).reshape(indices.shape)


RandomIndexShuffle = Op(
    "RandomIndexShuffle",
    "index: dtype, seed: Tseed, max_index: dtype -> output: dtype",
    types={"dtype": _TYPES, "Tseed": _TYPES},
    defaults={"rounds": 4},
    numpy=_shuffle,
    shape=_shape,
    grad=no_gradient,
)


@export("random_index_shuffle")
def random_index_shuffle(
    index: Any, seed: Any, max_index: Any, rounds: int = 4, name: str | None = None
) -> Any:
    """The place of `index` in the permutation of [0, max_index] that a `seed` of three integers picks."""
    return RandomIndexShuffle(index, seed, max_index, rounds=rounds, name=name)


@export("random.experimental.index_shuffle")
def index_shuffle(index: Any, seed: Any, max_index: Any) -> Any:
    """The place of `index` in the permutation of [0, max_index] that a `seed` of two integers picks."""
    seed = convert_to_tensor(seed)
    paddings = [[1, 0]] + [[0, 0]] * ((seed.shape.rank or 1) - 1)
    return RandomIndexShuffle(index, tf.pad(seed, paddings, constant_values=_FIRST_KEY_WORD), max_index)
