"""`tf.experimental.RowPartition`: the public form of a `Partition`."""

from __future__ import annotations

from typing import Any

import numpy as np

import everflow as tf
from everflow._src.core import dtypes
from everflow._src.core.composite import CompositeTensor
from everflow._src.core.dtypes import DType
from everflow._src.core.exports import export
from everflow._src.core.shapes import TensorShape
from everflow._src.core.specs import TensorSpec, TypeSpec
from everflow._src.core.tensor import wrap
from everflow._src.ops.array_rules import static_int
from everflow._src.ops.checks import checked
from everflow._src.ops.families import INDEX
from everflow._src.ops.ragged import partition as rows
from everflow._src.ops.ragged.partition import Partition


def index_dtype(dtype: Any) -> DType:
    dtype = dtypes.as_dtype(dtype)
    if dtype not in INDEX:
        raise ValueError(f"dtype must be tf.int32 or tf.int64, got {dtype.name}.")
    return dtype


def _given(value: Any, name: str, validate: bool, dtype: Any, dtype_hint: Any, rank: int = 1) -> Any:
    if not isinstance(validate, bool):
        raise TypeError(f"`validate` must be a bool, got {validate!r}.")
    tensor = rows.as_indices(value, name, dtype or dtype_hint, rank)
    return tensor if dtype is None else tf.cast(tensor, index_dtype(dtype))


def _count(value: Any, name: str, dtype: DType) -> Any:
    count = _given(value, name, True, dtype, None, rank=0)
    if (static_int(count) or 0) < 0:
        raise ValueError(f"Expected {name} >= 0, got {static_int(count)}.")
    return count


@export("experimental.RowPartition")
class RowPartition(CompositeTensor):
    """A division of a run of values into rows, without the values. Make one with a `from_*` method."""

    def __init__(
        self,
        row_splits: Any,
        row_lengths: Any = None,
        value_rowids: Any = None,
        nrows: Any = None,
        uniform_row_length: Any = None,
        nvals: Any = None,
        internal: bool = False,
    ) -> None:
        if not internal:
            raise ValueError("RowPartition constructor is private; use a factory such as `from_row_lengths`.")
        self.partition = Partition(row_splits, uniform_row_length)
        self._static_nvals = nvals if nvals is None or isinstance(nvals, int) else static_int(nvals)

    @classmethod
    def of(cls, partition: Partition, nvals: Any = None, validate_as: str | None = None) -> RowPartition:
        """Wraps a partition. With `validate_as`, the name of what it was made from, that is checked."""
        splits = partition.splits
        if validate_as:
            splits = rows.validated(splits, splits[-1:], validate_as)
        return cls(splits, uniform_row_length=partition.uniform, nvals=nvals, internal=True)

    @classmethod
    def from_row_splits(
        cls, row_splits: Any, validate: bool = True, dtype: Any = None, dtype_hint: Any = None
    ) -> RowPartition:
        """Row `i` holds the values from `row_splits[i]` up to `row_splits[i + 1]`."""
        if isinstance(row_splits, list | tuple) and not row_splits:
            raise ValueError("row_splits tensor may not be empty.")
        splits = _given(row_splits, "row_splits", validate, dtype, dtype_hint)
        return cls.of(Partition(splits), None, "row_splits" if validate else None)

    @classmethod
    def from_row_lengths(
        cls, row_lengths: Any, validate: bool = True, dtype: Any = None, dtype_hint: Any = None
    ) -> RowPartition:
        """Row `i` takes the next `row_lengths[i]` values."""
        lengths = _given(row_lengths, "row_lengths", validate, dtype, dtype_hint)
        return cls.of(rows.from_lengths(lengths), None, "row_lengths" if validate else None)

    @classmethod
    def from_row_starts(
        cls, row_starts: Any, nvals: Any, validate: bool = True, dtype: Any = None, dtype_hint: Any = None
    ) -> RowPartition:
        """Row `i` begins at `row_starts[i]`, and the last ends at `nvals`."""
        starts = _given(row_starts, "row_starts", validate, dtype, dtype_hint)
        nvals = _count(nvals, "nvals", starts.dtype)
        return cls.of(Partition(tf.concat([starts, [nvals]], 0)), nvals, "row_starts" if validate else None)

    @classmethod
    def from_row_limits(
        cls, row_limits: Any, validate: bool = True, dtype: Any = None, dtype_hint: Any = None
    ) -> RowPartition:
        """Row `i` ends before `row_limits[i]`."""
        limits = _given(row_limits, "row_limits", validate, dtype, dtype_hint)
        return cls.of(Partition(tf.pad(limits, [[1, 0]])), None, "row_limits" if validate else None)

    @classmethod
    def from_value_rowids(
        cls,
        value_rowids: Any,
        nrows: Any = None,
        validate: bool = True,
        dtype: Any = None,
        dtype_hint: Any = None,
    ) -> RowPartition:
        """Value `i` lies in row `value_rowids[i]`. `nrows` allows for empty rows at the end."""
        rowids = _given(value_rowids, "value_rowids", validate, dtype, dtype_hint)
        nrows = None if nrows is None else _count(nrows, "nrows", rowids.dtype)
        return cls.of(rows.from_rowids(rowids, nrows, validate), rowids.shape[0])

    @classmethod
    def from_uniform_row_length(
        cls,
        uniform_row_length: Any,
        nvals: Any = None,
        nrows: Any = None,
        validate: bool = True,
        dtype: Any = None,
        dtype_hint: Any = None,
    ) -> RowPartition:
        """Rows of one length. At least one of `nvals` and `nrows` says how many."""
        if nvals is None and nrows is None:
            raise ValueError("Either (or both) of nvals and nrows must be specified")
        length = _given(uniform_row_length, "uniform_row_length", validate, dtype, dtype_hint, rank=0)
        nvals, nrows = (
            None if count is None else _count(count, name, length.dtype)
            for count, name in [(nvals, "nvals"), (nrows, "nrows")]
        )
        nrows = nvals // tf.maximum(length, 1) if nrows is None else nrows
        nvals = nrows * length if nvals is None else nvals
        fits = (length >= 0) & tf.equal(nrows * length, nvals)
        message = "`uniform_row_length` must not be negative, and times `nrows` it must be `nvals`."
        if validate and static_int(tf.cast(fits, dtypes.int32)) == 0:
            raise ValueError(message)
        partition = rows.from_uniform(length, nrows)
        splits = checked(partition.splits, fits, message) if validate else partition.splits
        return cls.of(Partition(splits, length), nvals)

    @property
    def dtype(self) -> DType:
        return self.partition.dtype

    def row_splits(self) -> Any:
        return self.partition.splits

    def value_rowids(self) -> Any:
        return self.partition.rowids()

    def nvals(self) -> Any:
        known = self._static_nvals
        return self.partition.splits[-1] if known is None else tf.constant(known, self.dtype)

    def nrows(self) -> Any:
        return self.partition.nrows()

    def uniform_row_length(self) -> Any:
        """The length of every row, or None if this partition was not made as a uniform one."""
        return self.partition.uniform

    def row_starts(self) -> Any:
        return self.partition.splits[:-1]

    def row_limits(self) -> Any:
        return self.partition.splits[1:]

    def row_lengths(self) -> Any:
        return self.partition.lengths()

    def offsets_in_rows(self) -> Any:
        """The place of each value within its row."""
        return self.partition.positions()

    def is_uniform(self) -> bool:
        return self.partition.uniform is not None

    @property
    def static_nrows(self) -> int | None:
        return self.partition.static_nrows

    @property
    def static_nvals(self) -> int | None:
        return self._static_nvals

    @property
    def static_uniform_row_length(self) -> int | None:
        return self.partition.static_length

    def with_dtype(self, dtype: Any) -> RowPartition:
        return self.of(self.partition.cast(index_dtype(dtype)), self._static_nvals)

    @property
    def _type_spec(self) -> RowPartitionSpec:
        return RowPartitionSpec.from_value(self)

    def __repr__(self) -> str:
        if self.is_uniform():
            return f"tf.RowPartition(nrows={self.nrows()}, uniform_row_length={self.uniform_row_length()})"
        return f"tf.RowPartition(row_splits={self.row_splits()})"


@export("python.ops.ragged.row_partition.RowPartitionSpec")
class RowPartitionSpec(TypeSpec):
    """What is known of a `RowPartition` while tracing. Sizes that follow from others are filled in."""

    def __init__(
        self, nrows: Any = None, nvals: Any = None, uniform_row_length: Any = None, dtype: Any = dtypes.int64
    ) -> None:
        nrows, nvals, length = TensorShape([nrows, nvals, uniform_row_length])
        if nrows is None and nvals is not None and length:
            nrows = nvals // length
        implied = 0 if 0 in (nrows, length) else None if nrows is None or length is None else nrows * length
        if None not in (nvals, implied) and nvals != implied:
            raise ValueError(
                f"nvals={nvals} is not compatible with nrows={nrows} and uniform_row_length={length}"
            )
        self.nrows, self.nvals, self.uniform_row_length = nrows, implied if nvals is None else nvals, length
        self.dtype = index_dtype(dtype)

    @classmethod
    def from_value(cls, value: RowPartition) -> RowPartitionSpec:
        return cls(value.static_nrows, value.static_nvals, value.static_uniform_row_length, value.dtype)

    @property
    def value_type(self) -> type:
        return RowPartition

    def _serialize(self) -> tuple[Any, ...]:
        return (*(TensorShape([n]) for n in (self.nrows, self.nvals, self.uniform_row_length)), self.dtype)

    @classmethod
    def _deserialize(cls, serialization: Any) -> RowPartitionSpec:
        (nrows,), (nvals,), (length,), dtype = serialization
        return cls(nrows, nvals, length, dtype)

    @property
    def _component_specs(self) -> TensorSpec:
        return TensorSpec([None if self.nrows is None else self.nrows + 1], self.dtype)

    def _to_components(self, value: RowPartition) -> Any:
        return value.row_splits()

    def _from_components(self, components: Any) -> RowPartition:
        length = self.uniform_row_length
        uniform = None if length is None else wrap(np.array(length, self.dtype.numpy))
        return RowPartition.of(Partition(components, uniform), self.nvals)

    def __repr__(self) -> str:
        return (
            f"RowPartitionSpec(nrows={self.nrows}, nvals={self.nvals}, "
            f"uniform_row_length={self.uniform_row_length}, dtype={self.dtype!r})"
        )
