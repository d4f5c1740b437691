"""Elementwise functions of ragged tensors."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any

import everflow as tf
from everflow._src.core import errors, nest
from everflow._src.core.dtypes import DType
from everflow._src.core.exports import export
from everflow._src.ops.checks import checked
from everflow._src.ops.ragged import partition as rows
from everflow._src.ops.ragged.partition import Partition, is_ragged

_MISFIT = "Unable to broadcast: the operands differ in the size of dimension {}."


def map_elements(function: Callable[..., Any], *operands: Any) -> Any:
    """An elementwise function of dense tensors, applied to ragged and dense ones that broadcast together."""
    partitions, values = flat_operands(*operands)
    return rows.nested(function(*values), partitions)


def flat_operands(*operands: Any) -> tuple[list[Partition], list[Any]]:
    """The partitions that the operands broadcast to, and for each the dense values to go with them."""
    dtype = rows.splits_dtype(operands)
    first = next(filter(is_ragged, operands))
    hint = next(operand.dtype for operand in reversed(operands) if is_ragged(operand))
    values = [_operand(operand, hint) for operand in operands]
    if all(_needs_no_broadcast(value, first) for value in values):
        return first._partitions, [x.flat_values if is_ragged(x) else x for x in values]
    shaped = [i for i, value in enumerate(values) if hasattr(value, "shape") and value.shape.rank != 0]
    partitions, flat = _broadcast([values[i] for i in shaped], dtype)
    for i, value in zip(shaped, flat, strict=True):
        values[i] = value
    return partitions, values


def _operand(value: Any, hint: DType) -> Any:
    if isinstance(value, int | float | str | bytes):
        return value  # the function gives plain scalars their dtype
    tensor = rows.as_tensor(value)
    return tensor if tensor.dtype.is_bool or hint.is_bool else rows.as_tensor(value, hint)


def _needs_no_broadcast(value: Any, first: Any) -> bool:
    if value is first or not hasattr(value, "shape"):
        return True
    if is_ragged(value):
        return (value.ragged_rank, value.shape.rank) == (first.ragged_rank, first.shape.rank) and all(
            a is b for a, b in zip(value.nested_row_splits, first.nested_row_splits, strict=True)
        )
    return value.shape.rank is not None and value.shape.rank < (first.flat_values.shape.rank or 1)


def with_leading_axis(value: Any, dtype: DType) -> Any:
    if not is_ragged(value):
        return tf.expand_dims(value, 0)
    return rows.nested(value, [rows.from_uniform(value.nrows(), tf.ones([], dtype))])


def _broadcast(values: Sequence[Any], dtype: DType) -> tuple[list[Partition], list[Any]]:
    """The partitions of the result, and flat values of each operand to go with them."""
    rank = max(rows.rank_of(value, "Broadcasting with a ragged tensor") for value in values)
    padded = []
    for value in values:
        while value.shape.rank < rank:
            value = with_leading_axis(value, dtype)
        padded.append(value)
    ragged_rank = max(map(rows.ragged_rank_of, padded))
    padded = [rows.with_ragged_rank(value, ragged_rank, dtype) for value in padded]
    # With one more level around each, the first dimension is broadcast like the others.
    levels = zip(*[with_leading_axis(value, dtype)._partitions for value in padded], strict=True)
    sources = [tf.zeros([1], dtype)] * len(padded)
    partitions = []
    for axis, level in enumerate(levels):
        partition, sources = _broadcast_level(level, sources, axis)
        partitions.append(partition)
    flat = [tf.gather(value.flat_values, source) for value, source in zip(padded, sources, strict=True)]
    return partitions[1:], flat


def _broadcast_level(level: Sequence[Partition], sources: Sequence[Any], axis: int) -> tuple[Partition, Any]:
    """`sources` say which of its own rows each operand has in each row of the result. Gives the next ones."""
    lengths = [tf.gather(each.lengths(), source) for each, source in zip(level, sources, strict=True)]
    stretches = [tf.constant(False) if each.uniform is None else tf.equal(each.uniform, 1) for each in level]
    uniforms = [each.uniform for each in level if each.uniform is not None]
    if len(uniforms) == len(level):
        length = uniforms[0]
        for other in uniforms[1:]:
            length = tf.where(tf.equal(length, 1), other, length)
        result = rows.from_uniform(length, rows.length_of(sources[0], length.dtype))
    else:
        result = rows.from_lengths(
            next(n for n, each in zip(lengths, level, strict=True) if each.uniform is None)
        )
    splits, wanted = result.splits, result.lengths()
    for own, stretch in zip(lengths, stretches, strict=True):
        splits = checked(splits, stretch | tf.equal(own, wanted), _MISFIT.format(axis))
    rowids, positions = rows.Places(splits)
    return result, [
        tf.gather(tf.gather(each.splits, source), rowids) + positions * tf.cast(~stretch, each.dtype)
        for each, source, stretch in zip(level, sources, stretches, strict=True)
    ]


def compare(function: Callable[..., Any], ragged: Any, other: Any, if_different: bool) -> Any:
    """`==` and `!=`, for which what does not broadcast is plainly different."""
    if other is None:
        return if_different
    try:
        return map_elements(function, ragged, other)
    except (errors.InvalidArgumentError, ValueError):
        return if_different


@export("ragged.map_flat_values")
def map_flat_values(op: Callable[..., Any], *args: Any, **kwargs: Any) -> Any:
    """`op` on the flat values of the ragged arguments, put back in the rows that they share."""
    leaves = nest.flatten((args, kwargs))
    ragged = list(filter(is_ragged, leaves))
    if not ragged:
        return op(*args, **kwargs)
    rows.splits_dtype(ragged)
    counts = {each.flat_values.shape[0] for each in ragged} - {None}
    if len(counts) > 1:
        raise ValueError(f"The ragged inputs must have as many flat values, got {sorted(counts)}.")
    partitions = ragged[0]._partitions
    for other in ragged[1:]:
        if other.ragged_rank != len(partitions):
            raise ValueError("All ragged inputs must have the same ragged_rank.")
        partitions = list(map(same_rows, partitions, other._partitions))
    flat = [leaf.flat_values if is_ragged(leaf) else leaf for leaf in leaves]
    args, kwargs = nest.pack_sequence_as((args, kwargs), flat)
    result = rows.as_tensor(op(*args, **kwargs))
    if counts and not result.shape[:1].is_compatible_with(list(counts)):
        raise ValueError(
            f"`op` must keep the size of the first dimension, {counts.pop()}, but gave shape {result.shape}."
        )
    return rows.nested(result, partitions)


def same_rows(partition: Partition, other: Partition) -> Partition:
    """`partition`, checked to be the same as `other`."""
    if partition.splits is other.splits:
        return partition
    message = "Inputs must have identical ragged splits."
    splits = checked(partition.splits, tf.equal(partition.nrows(), other.nrows()), message)
    return Partition(checked(splits, tf.equal(splits, other.splits), message), partition.uniform)
