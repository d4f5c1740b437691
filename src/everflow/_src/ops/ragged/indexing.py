"""Picking parts of ragged tensors: indexing, gathering and masking."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import everflow as tf
from everflow._src.core.conversion import convert_to_tensor
from everflow._src.core.exports import export
from everflow._src.core.tensor import EagerTensor, Tensor
from everflow._src.ops.array_rules import static_int
from everflow._src.ops.checks import checked
from everflow._src.ops.families import INDEX, normalized_axis
from everflow._src.ops.ragged import partition as rows
from everflow._src.ops.ragged.broadcasting import map_elements, same_rows, with_leading_axis
from everflow._src.ops.ragged.partition import Partition, is_ragged

_ALL = slice(None)


def getitem(ragged: Any, key: Any) -> Any:
    keys = list(key) if isinstance(key, list | tuple) else [key]
    gaps = [i for i, each in enumerate(keys) if each is Ellipsis]
    used = sum(each is not None for each in keys) - len(gaps)
    if len(gaps) > 1:
        raise IndexError("An index can have only one ellipsis.")
    if ragged.shape.rank is not None and used > ragged.shape.rank:
        raise IndexError(f"Too many indices for a RaggedTensor of shape {ragged.shape}.")
    if gaps:
        keys[gaps[0] : gaps[0] + 1] = [_ALL] * (rows.rank_of(ragged, "Indexing with `...`") - used)
    return _indexed(ragged, keys)


def _is_all(key: slice) -> bool:
    return key.start is None and key.stop is None and key.step is None


def _index(key: Any, dtype: Any) -> Any:
    tensor = convert_to_tensor(key)
    if tensor.dtype not in INDEX or tensor.shape.rank not in (None, 0):
        raise TypeError(f"Indices and slice offsets must be integers or None, got {key!r}.")
    return tf.cast(tensor, dtype)


def _indexed(value: Any, keys: Sequence[Any]) -> Any:
    if not keys:
        return value
    if not is_ragged(value):
        return value[tuple(keys)]
    key, *inner = keys
    partition = value._partition
    if key is None:
        return with_leading_axis(_indexed(value, inner), partition.dtype)
    if isinstance(key, slice):
        return _within_rows(value if _is_all(key) else _sliced_rows(value, key), inner)
    if not isinstance(key, int):
        key = _index(key, partition.dtype)
    nrows = partition.static_nrows
    if isinstance(key, int | EagerTensor) and nrows is not None and not -nrows <= int(key) < nrows:
        raise IndexError(f"Row key {int(key)} is out of bounds for {nrows} rows.")
    start, limit = partition.splits[:-1][key], partition.splits[1:][key]
    row = _indexed(value.values, [slice(start, limit)])
    if isinstance(row, Tensor) and row.shape.rank is not None:
        row.set_shape(value.shape[1:])
    return _indexed(row, inner)


def _sliced_rows(ragged: Any, key: slice) -> Any:
    partition = ragged._partition
    if key.step is not None:
        return take(ragged, tf.range(partition.nrows())[key])
    # Consecutive rows are a slice of the values, which costs no more than those rows.
    starts, limits = partition.splits[:-1][key], partition.splits[1:][key]
    first = tf.reduce_sum(starts[:1])
    splits = tf.concat([tf.zeros([1], partition.dtype), limits - first], 0)
    values = _indexed(ragged.values, [slice(first, first + splits[-1])])
    return rows.nested(values, [Partition(splits, partition.uniform)])


def _within_rows(value: Any, keys: Sequence[Any]) -> Any:
    """Applies `keys` to each row."""
    if not keys:
        return value
    if not is_ragged(value):
        return value[_ALL, *keys]
    key, *inner = keys
    partition = value._partition
    if key is None:
        return rows.nested(_within_rows(value, inner), [rows.from_uniform(1, partition.nrows())])
    if isinstance(key, slice):
        if not _is_all(key):
            partition, indices = _column_ranges(partition, key)
            value = rows.nested(take(value.values, indices), [partition])
        return rows.nested(_within_rows(value.values, inner), [partition])
    if partition.uniform is None:
        raise ValueError("Cannot index into an inner ragged dimension: some rows may not have that item.")
    column = tf.range(partition.uniform)[_index(key, partition.dtype)]
    return _within_rows(take(value.values, partition.splits[:-1] + column), inner)


def _column_ranges(partition: Partition, key: slice) -> tuple[Partition, Any]:
    step = _index(1 if key.step is None else key.step, partition.dtype)
    lengths, starts = partition.lengths(), partition.splits[:-1]
    backwards = step < 0
    lowest = -tf.cast(backwards, step.dtype)
    highest = lengths + lowest

    def bound(offset: Any, default: Any) -> Any:
        if offset is None:
            return starts + default
        offset = _index(offset, step.dtype)
        return starts + tf.minimum(
            tf.maximum(tf.where(offset < 0, lengths + offset, offset), lowest), highest
        )

    first = bound(key.start, tf.where(backwards, highest, lowest))
    result, indices = rows.ranges(first, bound(key.stop, tf.where(backwards, lowest, highest)), step)
    if partition.uniform is not None:
        result = Partition(result.splits, rows.length_of(tf.range(partition.uniform)[key], step.dtype))
    return result, indices


def take(value: Any, indices: Any) -> Any:
    """The rows of a dense or ragged tensor that a vector names."""
    if not is_ragged(value):
        return tf.gather(value, indices)
    partition, inner = value._partition.take(indices)
    return rows.nested(take(value.values, inner), [partition])


def merge_dims(value: Any, outer: int, inner: int) -> Any:
    if outer == inner:
        return value
    if not is_ragged(value):
        dims = tf.shape(value)
        return rows.reshaped_front(value, inner + 1, [dims[:outer], tf.reduce_prod(dims[outer : inner + 1])])
    if outer == 0:
        return merge_dims(value.values, 0, inner - 1)
    if outer > 1:
        return value.with_values(merge_dims(value.values, outer - 1, inner - 1))
    value = rows.with_ragged_rank(value, 2, value.row_splits.dtype)
    first, second = value._partitions[:2]
    uniform = None if first.uniform is None or second.uniform is None else first.uniform * second.uniform
    merged = Partition(tf.gather(second.splits, first.splits), uniform)
    return merge_dims(rows.nested(value.values.values, [merged]), 1, inner - 1)


def _take_shaped(params: Any, indices: Any, dtype: Any) -> Any:
    """`take` for indices of any shape."""
    if is_ragged(indices):
        return indices.with_flat_values(_take_shaped(params, indices.flat_values, dtype))
    if not is_ragged(params):
        return tf.gather(params, indices)
    # As in TensorFlow, the rows that are gathered count as ragged even where they were uniform.
    params = rows.nested(params.flat_values, list(map(Partition, params.nested_row_splits)))
    rank = rows.rank_of(indices, "Gathering from a ragged tensor")
    if rank > 1:
        levels = rows.with_ragged_rank(indices, rank - 1, dtype)
        partitions = list(map(Partition, levels.nested_row_splits))
        return rows.nested(take(params, levels.flat_values), partitions)
    return take(params, indices) if rank else take(params, tf.reshape(indices, [1])).values


def _per_row(vector: Any, like: Any) -> Any:
    return tf.reshape(vector, [-1] + [1] * (rows.rank_of(like, "Gathering with `batch_dims`") - 1))


def _value_indices(partition: Partition, columns: Any, chosen: Any) -> Any:
    """Where items of the `chosen` rows lie among the values."""

    def located(column: Any, row: Any) -> Any:
        column = tf.cast(column, partition.dtype)
        inside = (column >= 0) & (column < tf.gather(partition.lengths(), row))
        return tf.gather(partition.splits, row) + checked(column, inside, "An index lies outside its row.")

    return map_elements(located, columns, chosen) if is_ragged(columns) else located(columns, chosen)


def _gather(params: Any, indices: Any, axis: int, batch_dims: int, dtype: Any) -> Any:
    if not is_ragged(params) and not is_ragged(indices):
        return tf.gather(params, indices, axis=axis, batch_dims=batch_dims)
    if axis == 0:
        return _take_shaped(params, indices, dtype)
    params = rows.with_ragged_rank(params, 1, dtype)
    partition = params._partition
    if batch_dims > 1:
        indices = rows.with_ragged_rank(indices, 1, dtype)
        values = _gather(params.values, indices.values, axis - 1, batch_dims - 1, dtype)
        return rows.nested(values, [same_rows(partition, indices._partition)])
    if axis > 1:
        indices = take(indices, partition.rowids()) if batch_dims else indices
        return params.with_values(_gather(params.values, indices, axis - 1, batch_dims, dtype))
    if not batch_dims:
        indices = take(with_leading_axis(indices, dtype), tf.zeros([partition.nrows()], dtype))
    fits = tf.equal(rows.length_of(indices, dtype), partition.nrows())
    chosen = checked(tf.range(partition.nrows()), fits, "The batch shapes of `params` and `indices` differ.")
    return _take_shaped(params.values, _value_indices(partition, indices, _per_row(chosen, indices)), dtype)


def gather(
    params: Any,
    indices: Any,
    validate_indices: Any = None,
    axis: Any = None,
    batch_dims: int = 0,
    name: str | None = None,
) -> Any:
    params = params if isinstance(params, tf.Variable) else rows.as_tensor(params)
    indices = indices if is_ragged(indices) else rows.as_indices(indices, "indices", rank=None)
    if batch_dims < 0:
        batch_dims += rows.rank_of(indices, "A negative `batch_dims`")
    axis = static_axis(batch_dims if axis is None else axis, params)
    if not 0 <= batch_dims <= axis:
        raise ValueError(f"`batch_dims` ({batch_dims}) must lie between 0 and `axis` ({axis}).")
    return _gather(params, indices, axis, batch_dims, rows.splits_dtype([params, indices]))


def static_axis(axis: Any, value: Any, extra: int = 0) -> int:
    """An axis of `value`, or of a tensor with `extra` more, counted from the front."""
    number = static_int(convert_to_tensor(axis))
    if number is None:
        raise ValueError("The axis of a ragged tensor must be known while tracing.")
    if number >= 0 and value.shape.rank is None:
        return number
    return normalized_axis(number, rows.rank_of(value, "A negative axis") + extra)


def gather_nd(
    params: Any, indices: Any, batch_dims: int = 0, name: str | None = None, bad_indices_policy: str = ""
) -> Any:
    if batch_dims or bad_indices_policy not in ("", "DEFAULT", "ERROR"):
        raise ValueError("With ragged tensors, `batch_dims` and `bad_indices_policy` are not supported.")
    params, indices = rows.as_tensor(params), rows.as_tensor(indices)
    dtype, rank = rows.splits_dtype([params, indices]), rows.rank_of(indices, "gather_nd")
    if not rank or rows.ragged_rank_of(indices) == rank - 1 > 0 or indices.shape[-1] is None:
        raise ValueError("The last dimension of `indices` must have a known size, and may not be ragged.")
    if is_ragged(indices):
        return indices.with_flat_values(tf.gather_nd(params, indices.flat_values))
    if rank > 2:
        return gather_nd(params, rows.with_ragged_rank(indices, rank - 2, dtype))
    if rank == 1:
        return gather_nd(params, tf.expand_dims(indices, 0))[0]
    if indices.shape[1] == 0:
        return take(with_leading_axis(params, dtype), tf.zeros(tf.shape(indices)[:1], dtype))
    chosen, *columns = tf.unstack(indices, axis=1)
    for column in columns:
        params = rows.with_ragged_rank(params, 1, dtype)
        chosen, params = _value_indices(params._partition, column, chosen), params.values
    return take(params, chosen)


@export("ragged.boolean_mask")
def boolean_mask(data: Any, mask: Any, name: str | None = None) -> Any:
    """The items where `mask` holds. Unlike `tf.boolean_mask`, it keeps the mask's axes."""
    data, mask = rows.as_tensor(data), rows.as_tensor(mask, tf.bool)
    dtype, rank = rows.splits_dtype([data, mask]), rows.rank_of(mask, "tf.ragged.boolean_mask")
    if not rank:
        raise ValueError("mask cannot be scalar.")
    if mask.dtype is not tf.bool:
        raise TypeError(f"`mask` must be bool, got {mask.dtype.name}.")
    if rank == 1:
        data.shape[:1].assert_is_compatible_with(mask.shape)
        fits = tf.equal(rows.length_of(data, dtype), rows.length_of(mask, dtype))
        return take(data, tf.where(checked(mask, fits, "`mask` must have an item for each row."))[:, 0])
    data, mask = rows.with_ragged_rank(data, 1, dtype), rows.with_ragged_rank(mask, 1, dtype)
    partition = same_rows(data._partition, mask._partition)
    if rank == 2:
        partition = Partition(
            tf.gather(rows.from_lengths(tf.cast(mask.values, dtype)).splits, partition.splits)
        )
    return rows.nested(boolean_mask(data.values, mask.values), [Partition(partition.splits)])
