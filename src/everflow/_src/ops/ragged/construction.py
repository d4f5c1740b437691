"""`tf.ragged.constant` and `tf.ragged.range`."""

from __future__ import annotations

import itertools
from typing import Any

import numpy as np

import everflow as tf
from everflow._src.core import dtypes
from everflow._src.core.conversion import convert_to_tensor, from_array
from everflow._src.core.exports import export
from everflow._src.core.tensor import Tensor
from everflow._src.ops.families import INDEX
from everflow._src.ops.ragged import partition as rows

_MAX_DEPTH = 64  # as for dense tensors; it also stops a list that contains itself
_RANGE_DTYPES = [dtypes.int32, dtypes.int64, dtypes.bfloat16, dtypes.float32, dtypes.float64]


def _is_row(item: Any) -> bool:
    return isinstance(item, list | tuple) or (isinstance(item, np.ndarray | Tensor) and bool(item.ndim))


def _levels(pylist: Any) -> tuple[list[list[int]], list[Any]]:
    """The lengths of the rows at each depth, and the scalars beneath them."""
    items = [pylist]
    levels: list[list[int]] = []
    while any(map(_is_row, items)):
        if not all(map(_is_row, items)):
            raise ValueError("all scalar values must have the same nesting depth")
        if len(levels) == _MAX_DEPTH:
            raise ValueError(f"`pylist` is nested more than {_MAX_DEPTH} deep.")
        levels.append(list(map(len, items)))
        items = list(itertools.chain.from_iterable(items))
    return levels, items


@export("ragged.constant")
def constant(
    pylist: Any,
    dtype: Any = None,
    ragged_rank: int | None = None,
    inner_shape: Any = None,
    name: str | None = None,
    row_splits_dtype: Any = dtypes.int64,
) -> Any:
    """A ragged tensor from nested lists. Past `ragged_rank` levels, the lists must have `inner_shape`."""
    if rows.is_ragged(pylist):
        raise TypeError("pylist may not be a RaggedTensor.")
    levels, scalars = _levels(pylist)
    if not levels:
        if ragged_rank or inner_shape:
            raise ValueError(f"Invalid pylist={pylist!r}: a scalar has no ragged_rank or inner_shape.")
        return tf.constant(pylist, dtype)
    if ragged_rank is None:
        ragged_rank = len(levels) - 1 - len(inner_shape or ())
        ragged_rank = ragged_rank if scalars else max(0, ragged_rank)
    if ragged_rank < 0 or (scalars and ragged_rank >= len(levels)):
        raise ValueError(f"`pylist` has {len(levels)} levels, which does not fit ragged_rank={ragged_rank}.")
    levels += [[]] * (ragged_rank + 1 - len(levels))
    inner = [set(lengths) for lengths in levels[ragged_rank + 1 :]]
    if any(len(sizes) > 1 for sizes in inner):
        raise ValueError("inner values have inconsistent shape")
    found = [sizes.pop() for sizes in inner]
    inner_shape = found if inner_shape is None else list(inner_shape)
    if found != (inner_shape if scalars else inner_shape[: len(found)]):
        raise ValueError(f"inner values have shape {found}, but `inner_shape` is {inner_shape}.")
    values = tf.reshape(tf.constant(scalars, dtype), [sum(levels[ragged_rank]), *inner_shape])
    if dtypes.as_dtype(row_splits_dtype) not in INDEX:
        raise ValueError(f"`row_splits_dtype` must be int32 or int64, got {row_splits_dtype!r}.")
    kind = dtypes.as_dtype(row_splits_dtype).numpy
    splits = [from_array(rows.splits_array(lengths, kind)) for lengths in levels[1 : ragged_rank + 1]]
    return rows.nested(values, list(map(rows.Partition, splits)))


@export("ragged.range")
def ragged_range(
    starts: Any,
    limits: Any = None,
    deltas: Any = 1,
    dtype: Any = None,
    name: str | None = None,
    row_splits_dtype: Any = dtypes.int64,
) -> Any:
    """One row for each start, which counts by its delta up to its limit. Scalars serve every row."""
    if limits is None:
        starts, limits = 0, starts
    parts = [convert_to_tensor(part, dtype) for part in (starts, limits, deltas)]
    if dtype is None and all(part.dtype in _RANGE_DTYPES for part in parts):
        widest = max((part.dtype for part in parts), key=_RANGE_DTYPES.index)
        parts = [tf.cast(part, widest) for part in parts]
    splits, values = rows.RaggedRange(*parts, Tsplits=dtypes.as_dtype(row_splits_dtype), name=name)
    return rows.nested(values, [rows.Partition(splits)])
