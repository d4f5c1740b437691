"""Joining and repeating ragged tensors, and adding and dropping their axes."""

from __future__ import annotations

import functools
from collections.abc import Sequence
from typing import Any

import everflow as tf
from everflow._src.core.dtypes import DType
from everflow._src.core.exports import export
from everflow._src.ops.array_rules import as_index, static_ints
from everflow._src.ops.checks import checked
from everflow._src.ops.ragged import partition as rows
from everflow._src.ops.ragged.broadcasting import same_rows
from everflow._src.ops.ragged.indexing import merge_dims, static_axis, take
from everflow._src.ops.ragged.partition import Partition, is_ragged

Name = str | None


def _end_to_end(parts: Sequence[Any]) -> Any:
    """Joins tensors of one ragged rank along their first axis."""
    if not is_ragged(parts[0]):
        return tf.concat(parts, 0)
    partition = rows.from_lengths(tf.concat([part.row_lengths() for part in parts], 0))
    return rows.nested(_end_to_end([part.values for part in parts]), [partition])


def _join(parts: Sequence[Any], axis: int, stacks: bool, dtype: DType) -> Any:
    rank = parts[0].shape.rank
    if not any(map(is_ragged, parts)) and (not stacks or axis == rank):
        return (tf.stack if stacks else tf.concat)(parts, axis)
    ragged_rank = max(0 if rank == 1 else 1, *map(rows.ragged_rank_of, parts))
    parts = [rows.with_ragged_rank(part, ragged_rank, dtype) for part in parts]
    counts = tf.stack([rows.length_of(part, dtype) for part in parts])
    if axis == 0:
        return rows.nested(_end_to_end(parts), [rows.from_lengths(counts)] if stacks else [])
    if axis > 1:
        partition = functools.reduce(same_rows, [part._partition for part in parts])
        return rows.nested(_join([part.values for part in parts], axis - 1, stacks, dtype), [partition])
    order = tf.reshape(tf.range(counts[0])[:, None] + tf.cumsum(counts, exclusive=True), [-1])
    order = checked(order, tf.equal(counts, counts[0]), "The inputs must have the same number of rows.")
    groups = Partition(rows.from_uniform(len(parts), counts[0]).splits)
    stacked = rows.nested(take(_end_to_end(parts), order), [groups])
    return stacked if stacks else merge_dims(stacked, 1, 2)


def _joined(values: Any, axis: Any, stacks: bool) -> Any:
    values = values if isinstance(values, list | tuple) else [values]
    if not values:
        raise ValueError("At least one tensor is needed, got an empty list.")
    hint = next((value.dtype for value in values if tf.is_tensor(value)), None)
    parts = [rows.as_tensor(value, hint) for value in values]
    ranks = {part.shape.rank for part in parts} - {None}
    if len(ranks) > 1:
        raise ValueError(f"The inputs must have the same rank, got ranks {sorted(ranks)}.")
    axis = static_axis(axis, max(parts, key=lambda part: part.shape.rank or 0), int(stacks))
    # TensorFlow's row splits for stacked vectors have the dtype of `tf.shape`.
    return _join(parts, axis, stacks, tf.int32 if ranks == {1} else rows.splits_dtype(parts))


def concat(values: Any, axis: Any, name: Name = None) -> Any:
    return _joined(values, axis, stacks=False)


@export("ragged.stack")
def stack(values: Any, axis: Any = 0, name: Name = None) -> Any:
    """Joins tensors of one rank, whose sizes may differ, along a new axis."""
    return _joined(values, axis, stacks=True)


def _tiled_rows(value: Any, multiples: Any) -> Any:
    """Tiles every axis but the first."""
    if not is_ragged(value):
        return tf.tile(value, tf.concat([tf.ones([1], multiples.dtype), multiples], 0))
    partition, times = value._partition, multiples[0]
    values = take(value, tf.repeat(tf.range(partition.nrows()), times)).values
    longer = Partition(*[None if part is None else part * times for part in partition])
    return rows.nested(_tiled_rows(values, multiples[1:]), [longer])


def tile(input: Any, multiples: Any, name: Name = None) -> Any:
    multiples = tf.cast(rows.as_indices(multiples, "multiples"), input.row_splits.dtype)
    return _tiled_rows(take(input, tf.tile(tf.range(input.nrows()), multiples[:1])), multiples[1:])


def static_axes(axes: Any, value: Any) -> list[int]:
    listed = static_ints(as_index(axes))
    if listed is None:
        raise ValueError("The axes of a ragged tensor must be known while tracing.")
    return [static_axis(axis, value) for axis in listed]


def expand_dims(input: Any, axis: Any, name: Name = None) -> Any:
    return input[(slice(None),) * static_axis(axis, input, 1) + (None,)]


def reverse(tensor: Any, axis: Any, name: Name = None) -> Any:
    axes = static_axes(axis, tensor)
    return tensor[[slice(None, None, -1 if i in axes else None) for i in range(max(axes, default=0) + 1)]]


def _without_axis(value: Any, axis: int) -> Any:
    if not is_ragged(value):
        return tf.squeeze(value, [axis])
    if axis > 1:
        return rows.nested(_without_axis(value.values, axis - 1), [value._partition])
    is_single = tf.equal(value.row_lengths(axis), 1)
    flat = checked(value.flat_values, is_single, "Cannot squeeze an axis whose size is not always 1.")
    return value.with_flat_values(flat).values


def squeeze(input: Any, axis: Any = None, name: Name = None) -> Any:
    if axis is None:
        raise ValueError("Squeezing a ragged tensor needs an `axis`.")
    for each in sorted(set(static_axes(axis, input)), reverse=True):
        input = _without_axis(input, each)
    return input
