"""The class methods that make a `RaggedTensor`."""

from __future__ import annotations

from typing import Any

import everflow as tf
from everflow._src.core import dtypes
from everflow._src.core.tensor import Tensor
from everflow._src.ops.array_rules import static_int
from everflow._src.ops.checks import checked
from everflow._src.ops.ragged import dense
from everflow._src.ops.ragged import partition as rows
from everflow._src.ops.ragged.partition import Partition

Name = str | None


def _arguments(values: Any, given: Any, name: str, validate: bool, rank: int = 1) -> tuple[Any, Any]:
    """The values, and the tensor that describes their rows."""
    if not isinstance(validate, bool):
        raise TypeError(f"`validate` must be a bool, got {validate!r}.")
    values = rows.as_tensor(values)
    values.shape.with_rank_at_least(1)
    given = rows.as_indices(given, name, rows.splits_dtype([values]), rank)
    if rows.is_ragged(values) and values.row_splits.dtype is not given.dtype:
        raise ValueError(f"`{name}` is {given.dtype.name}, unlike the row splits of `values`.")
    return values, given


def _divided(values: Any, partition: Partition, name: str, validate: bool) -> Any:
    if validate:
        splits = rows.validated(partition.splits, rows.length_of(values, partition.dtype), name)
        partition = Partition(splits, partition.uniform)
    return rows.nested(values, [partition])


def _inside_out(levels: Any, name: str) -> list[Any]:
    if isinstance(levels, Tensor):
        raise TypeError(f"`{name}` must be a list of tensors, got {levels!r}.")
    return list(levels)[::-1]


def _row_count(nrows: Any, dtype: dtypes.DType) -> Any:
    nrows = tf.cast(rows.as_indices(nrows, "nrows", dtype, rank=0), dtype)
    if (static_int(nrows) or 0) < 0:
        raise ValueError(f"Expected nrows >= 0, got {static_int(nrows)}.")
    return nrows


class Factories:
    """With `validate`, each checks that the rows hold exactly the values."""

    @classmethod
    def from_row_splits(cls, values: Any, row_splits: Any, name: Name = None, validate: bool = True) -> Any:
        """Row `i` is `values[row_splits[i]:row_splits[i + 1]]`."""
        if isinstance(row_splits, list | tuple) and not row_splits:
            raise ValueError("row_splits tensor may not be empty.")
        values, splits = _arguments(values, row_splits, "row_splits", validate)
        return _divided(values, Partition(splits), "row_splits", validate)

    @classmethod
    def from_row_lengths(cls, values: Any, row_lengths: Any, name: Name = None, validate: bool = True) -> Any:
        """Row `i` takes the next `row_lengths[i]` values."""
        values, lengths = _arguments(values, row_lengths, "row_lengths", validate)
        return _divided(values, rows.from_lengths(lengths), "row_lengths", validate)

    @classmethod
    def from_row_starts(cls, values: Any, row_starts: Any, name: Name = None, validate: bool = True) -> Any:
        """Row `i` begins at `values[row_starts[i]]`."""
        values, starts = _arguments(values, row_starts, "row_starts", validate)
        splits = tf.concat([starts, [rows.length_of(values, starts.dtype)]], 0)
        return _divided(values, Partition(splits), "row_starts", validate)

    @classmethod
    def from_row_limits(cls, values: Any, row_limits: Any, name: Name = None, validate: bool = True) -> Any:
        """Row `i` ends before `values[row_limits[i]]`."""
        values, limits = _arguments(values, row_limits, "row_limits", validate)
        splits = tf.concat([tf.zeros([1], limits.dtype), limits], 0)
        return _divided(values, Partition(splits), "row_limits", validate)

    @classmethod
    def from_value_rowids(
        cls, values: Any, value_rowids: Any, nrows: Any = None, name: Name = None, validate: bool = True
    ) -> Any:
        """`values[i]` lies in row `value_rowids[i]`. `nrows` allows for empty rows at the end."""
        values, rowids = _arguments(values, value_rowids, "value_rowids", validate)
        values.shape[:1].assert_is_compatible_with(rowids.shape)
        if nrows is not None:
            nrows = _row_count(nrows, rowids.dtype)
            count, last = static_int(nrows), tf.get_static_value(rowids[-1:])
            if count is not None and last is not None and (last >= count).any():
                raise ValueError(f"Expected nrows >= value_rowids[-1] + 1, got {count} and {last[0]}.")
        return _divided(values, rows.from_rowids(rowids, nrows, validate), "value_rowids", validate)

    @classmethod
    def from_uniform_row_length(
        cls, values: Any, uniform_row_length: Any, nrows: Any = None, validate: bool = True, name: Name = None
    ) -> Any:
        """Rows of one length, which is then part of the shape."""
        values, length = _arguments(values, uniform_row_length, "uniform_row_length", validate, rank=0)
        if validate:
            length = checked(length, length >= 0, "`uniform_row_length` must not be negative.")
        if nrows is None:
            nrows = rows.length_of(values, length.dtype) // tf.maximum(length, 1)
        partition = rows.from_uniform(length, _row_count(nrows, length.dtype))
        known: Any = (partition.static_nrows, partition.static_length, values.shape[0])
        if validate and None not in known and known[0] * known[1] != known[2]:
            raise ValueError("{} rows of length {} cannot hold {} values.".format(*known))
        return _divided(values, partition, "uniform_row_length", validate)

    @classmethod
    def from_nested_row_splits(
        cls, flat_values: Any, nested_row_splits: Any, name: Name = None, validate: bool = True
    ) -> Any:
        """`from_row_splits` for several levels, listed from the outermost."""
        result = rows.as_tensor(flat_values)
        for splits in _inside_out(nested_row_splits, "nested_row_splits"):
            result = cls.from_row_splits(result, splits, validate=validate)
        return result

    @classmethod
    def from_nested_row_lengths(
        cls, flat_values: Any, nested_row_lengths: Any, name: Name = None, validate: bool = True
    ) -> Any:
        """`from_row_lengths` for several levels, listed from the outermost."""
        result = rows.as_tensor(flat_values)
        for lengths in _inside_out(nested_row_lengths, "nested_row_lengths"):
            result = cls.from_row_lengths(result, lengths, validate=validate)
        return result

    @classmethod
    def from_nested_value_rowids(
        cls,
        flat_values: Any,
        nested_value_rowids: Any,
        nested_nrows: Any = None,
        name: Name = None,
        validate: bool = True,
    ) -> Any:
        """`from_value_rowids` for several levels, listed from the outermost."""
        levels = _inside_out(nested_value_rowids, "nested_value_rowids")
        counts = [None] * len(levels) if nested_nrows is None else _inside_out(nested_nrows, "nested_nrows")
        if len(counts) != len(levels):
            raise ValueError("`nested_nrows` must have the same length as `nested_value_rowids`.")
        result = rows.as_tensor(flat_values)
        for rowids, nrows in zip(levels, counts, strict=True):
            result = cls.from_value_rowids(result, rowids, nrows, validate=validate)
        return result

    @classmethod
    def from_tensor(
        cls,
        tensor: Any,
        lengths: Any = None,
        padding: Any = None,
        ragged_rank: int = 1,
        name: Name = None,
        row_splits_dtype: Any = dtypes.int64,
    ) -> Any:
        """The rows of a dense tensor, cut to `lengths` or without the `padding` at their ends."""
        return dense.from_tensor(tensor, lengths, padding, ragged_rank, dtypes.as_dtype(row_splits_dtype))

    @classmethod
    def from_sparse(cls, st_input: Any, name: Name = None, row_splits_dtype: Any = dtypes.int64) -> Any:
        """The rows of a sparse matrix, each of which must be filled from its start."""
        return dense.from_sparse(st_input, dtypes.as_dtype(row_splits_dtype))
