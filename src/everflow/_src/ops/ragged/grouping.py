"""Ragged tensors in groups: partitions, segments and splits."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import everflow as tf
from everflow._src.core.conversion import convert_to_tensor
from everflow._src.core.exports import export
from everflow._src.core.text import as_text
from everflow._src.ops.checks import checked
from everflow._src.ops.ragged import partition as rows
from everflow._src.ops.ragged.broadcasting import same_rows
from everflow._src.ops.ragged.indexing import static_axis, take
from everflow._src.ops.ragged.joining import Name
from everflow._src.ops.ragged.partition import is_ragged
from everflow._src.ops.ragged.reductions import Reducer, UnsortedSegmentJoin, merge_rows


def _by_vector(data: Any, ids: Any, name: str) -> tuple[Any, Any]:
    """The slices of `data` that `ids` has an item for, as rows, and those items as a vector."""
    data, ids = rows.as_tensor(data), ids if is_ragged(ids) else rows.as_indices(ids, name, rank=None)
    dtype, rank = rows.splits_dtype([data, ids]), rows.rank_of(ids, f"`{name}`")
    if rank == 0:
        return tf.expand_dims(data, 0), tf.expand_dims(ids, 0)
    for _ in range(rank - 1):
        data, ids = rows.with_ragged_rank(data, 1, dtype), rows.with_ragged_rank(ids, 1, dtype)
        same = same_rows(ids._partition, data._partition)
        data, ids = data.values, ids.values[: same.splits[-1]]
    data.shape[:1].assert_is_compatible_with(ids.shape)
    fits = tf.equal(rows.length_of(data, dtype), rows.length_of(ids, dtype))
    return data, checked(ids, fits, f"The shape of `{name}` must be a prefix of that of `data`.")


@export("ragged.stack_dynamic_partitions")
def stack_dynamic_partitions(data: Any, partitions: Any, num_partitions: Any, name: Name = None) -> Any:
    """A row for each partition, with the slices of `data` whose item of `partitions` names it, in order."""
    data, partitions = rows.as_tensor(data), rows.as_tensor(partitions)
    dtype = (
        rows.splits_dtype([data, partitions])
        if is_ragged(data) or is_ragged(partitions)
        else partitions.dtype
    )
    data, ids = _by_vector(data, partitions, "partitions")
    count = tf.cast(rows.as_indices(num_partitions, "num_partitions", rank=0), dtype)
    order = tf.argsort(ids, stable=True)
    partition = rows.from_rowids(tf.cast(tf.gather(ids, order), dtype), count, validate=True)
    return rows.nested(take(data, order), [partition])


def dynamic_partition(data: Any, partitions: Any, num_partitions: int, name: Name = None) -> list[Any]:
    if not isinstance(num_partitions, int) or num_partitions < 0:
        raise TypeError(f"`num_partitions` must be a non-negative int, got {num_partitions!r}.")
    stacked = stack_dynamic_partitions(data, partitions, num_partitions)
    return [stacked[index] for index in range(num_partitions)]


def by_segment(dense: Reducer) -> Reducer:
    """The ragged version of a function such as `tf.math.unsorted_segment_sum`."""

    def function(data: Any, segment_ids: Any, num_segments: Any, name: Name = None) -> Any:
        data, ids = _by_vector(data, segment_ids, "segment_ids")
        dtype = rows.splits_dtype([data])
        return merge_rows(dense, data, tf.cast(ids, dtype), tf.cast(num_segments, dtype))

    return function


def averaged_by_segment(divisor: Callable[[Any], Any]) -> Reducer:
    """Each segment's sum, over `divisor` of the number of its terms."""
    total = by_segment(tf.math.unsorted_segment_sum)

    def function(data: Any, segment_ids: Any, num_segments: Any, name: Name = None) -> Any:
        counts = total(tf.ones_like(data), segment_ids, num_segments)
        return total(data, segment_ids, num_segments) / divisor(counts)

    return function


@export("strings.unsorted_segment_join")
def unsorted_segment_join(
    inputs: Any, segment_ids: Any, num_segments: Any, separator: str = "", name: Name = None
) -> Any:
    """For each id below `num_segments`, the strings that have it, joined in their order."""
    return UnsortedSegmentJoin(inputs, segment_ids, num_segments, separator=as_text(separator), name=name)


def split(
    value: Any, num_or_size_splits: Any, axis: Any = 0, num: int | None = None, name: Name = None
) -> Any:
    if isinstance(num_or_size_splits, int) and num_or_size_splits == 1:
        return [value]
    axis = static_axis(axis, value)
    shape = tf.shape(value, value.row_splits.dtype)
    if not shape.is_uniform(axis):
        raise ValueError(f"Cannot split a ragged dimension: axis {axis} of a tensor of shape {value.shape}.")
    total = shape[axis]
    if isinstance(num_or_size_splits, int):
        if num_or_size_splits < 1:
            raise ValueError(f"`num_or_size_splits` must be at least 1, got {num_or_size_splits}.")
        sizes = tf.fill([num_or_size_splits], total // num_or_size_splits)
    else:
        sizes = tf.cast(
            rows.as_indices(convert_to_tensor(num_or_size_splits), "num_or_size_splits"), total.dtype
        )
    (count,) = sizes.shape.merge_with([num])
    if count is None:
        raise ValueError("`num` must be given where the length of `num_or_size_splits` is unknown.")
    fits = tf.reduce_all(sizes >= 0) & tf.equal(tf.reduce_sum(sizes), total)
    bounds = rows.from_lengths(checked(sizes, fits, "Cannot exactly split the axis into such sizes.")).splits
    bounds = tf.unstack(bounds, count + 1)
    return [value[(slice(None),) * axis + (slice(*bounds[i : i + 2]),)] for i in range(count)]
