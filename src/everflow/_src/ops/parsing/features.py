"""The descriptions of features that the `tf.io.parse_*` functions take."""

import collections
from typing import Any, NamedTuple

from everflow._src.core import dtypes
from everflow._src.core.exports import export

FEATURE_TYPES = (dtypes.float32, dtypes.int64, dtypes.string)


@export("io.FixedLenFeature")
class FixedLenFeature(NamedTuple):
    """A dense tensor of `shape`. Without `default_value`, every example must have it."""

    shape: Any
    dtype: Any
    default_value: Any = None


@export("io.VarLenFeature")
class VarLenFeature(NamedTuple):
    """A list of any length, parsed into a `SparseTensor`."""

    dtype: Any


@export("io.FixedLenSequenceFeature")
class FixedLenSequenceFeature(NamedTuple):
    """Any number of tensors of `shape`, padded with `default_value` to the most in the batch."""

    shape: Any
    dtype: Any
    allow_missing: bool = False
    default_value: Any = None


@export("io.SparseFeature")
class SparseFeature(NamedTuple):
    """A `SparseTensor` of `size`, whose indices and values are features of their own."""

    index_key: Any
    value_key: str
    dtype: Any
    size: Any
    already_sorted: bool = False


class _RaggedFields(NamedTuple):
    dtype: Any
    value_key: str | None
    partitions: tuple[Any, ...]
    row_splits_dtype: Any
    validate: bool


@export("io.RaggedFeature")
class RaggedFeature(_RaggedFields):
    """A `RaggedTensor`, whose values are divided into rows by `partitions`, outermost first."""

    RowSplits = collections.namedtuple("RowSplits", ["key"])
    RowLengths = collections.namedtuple("RowLengths", ["key"])
    RowStarts = collections.namedtuple("RowStarts", ["key"])
    RowLimits = collections.namedtuple("RowLimits", ["key"])
    ValueRowIds = collections.namedtuple("ValueRowIds", ["key"])
    UniformRowLength = collections.namedtuple("UniformRowLength", ["length"])

    def __new__(
        cls,
        dtype: Any,
        value_key: str | None = None,
        partitions: Any = (),
        row_splits_dtype: Any = dtypes.int32,
        validate: bool = False,
    ) -> "RaggedFeature":
        dtype, row_splits_dtype = dtypes.as_dtype(dtype), dtypes.as_dtype(row_splits_dtype)
        if value_key is not None and not (isinstance(value_key, str) and value_key):
            raise ValueError(f"`value_key` must be a string that is not empty, but got {value_key!r}.")
        if dtype not in FEATURE_TYPES:
            raise ValueError(f"`dtype` must be int64, float32 or string, but got {dtype.name}.")
        if row_splits_dtype not in (dtypes.int32, dtypes.int64):
            raise ValueError(f"`row_splits_dtype` must be int32 or int64, but got {row_splits_dtype.name}.")
        if not isinstance(partitions, list | tuple) or not all(type(p) in _PARTITIONS for p in partitions):
            raise TypeError(
                f"`partitions` must be a list of `RaggedFeature.RowSplits` and the like, not {partitions!r}."
            )
        if not isinstance(validate, bool):
            raise TypeError(f"`validate` must be a bool, but got {validate!r}.")
        return super().__new__(cls, dtype, value_key, tuple(partitions), row_splits_dtype, validate)


_PARTITIONS = [kind for kind in vars(RaggedFeature).values() if isinstance(kind, type)]
for _kind in _PARTITIONS:
    _kind.__qualname__ = f"RaggedFeature.{_kind.__name__}"  # where pickle looks for it
