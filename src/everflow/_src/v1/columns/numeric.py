"""Columns of numbers."""

from __future__ import annotations

import dataclasses
import itertools
from typing import Any

import numpy as np

import everflow as tf
from everflow._src.core import dtypes
from everflow._src.core.dtypes import DType
from everflow._src.core.exports import export
from everflow._src.core.shapes import TensorShape
from everflow._src.v1.columns import base
from everflow._src.v1.columns.base import FeatureTransformationCache as Cache


def _checked_shape(shape: Any, key: str) -> tuple[int, ...]:
    dims = tuple(shape) if isinstance(shape, list | tuple) else (shape,)
    if not all(isinstance(size, int) for size in dims):
        raise TypeError(f"shape dimensions must be integer, got {shape!r} for {key!r}.")
    if any(size < 1 for size in dims):
        raise ValueError(f"shape dimensions must be greater than 0, got {shape!r} for {key!r}.")
    return dims


def as_tuples(value: Any) -> Any:
    return tuple(map(as_tuples, value)) if isinstance(value, list | tuple) else value


def _checked_default(value: Any, shape: tuple[int, ...], dtype: DType, key: str) -> Any:
    """The default value in nested tuples of `shape`."""
    if value is None:
        return None
    items = np.array(value.tolist() if hasattr(value, "tolist") else value, object)
    if items.ndim and items.shape != shape:
        raise ValueError(f"The shape of default_value must be {shape}, got {value!r} for {key!r}.")
    if not all(
        isinstance(item, int) or (isinstance(item, float) and dtype.is_floating) for item in items.flat
    ):
        raise TypeError(
            f"default_value must be compatible with dtype {dtype.name}, got {value!r} for {key!r}."
        )
    return as_tuples(np.broadcast_to(items, shape).tolist())


@dataclasses.dataclass(frozen=True)
class _Numbers(base.KeyedColumn):
    shape: tuple[int, ...]
    default_value: Any
    dtype: DType
    normalizer_fn: Any

    def __post_init__(self) -> None:
        super().__post_init__()
        if not (self.dtype.is_integer or self.dtype.is_floating):
            raise ValueError(f"dtype must be convertible to float, got {self.dtype.name} for {self.key!r}.")
        if self.normalizer_fn is not None and not callable(self.normalizer_fn):
            raise TypeError(f"normalizer_fn must be a callable, got {self.normalizer_fn!r}.")

    @property
    def variable_shape(self) -> TensorShape:
        return TensorShape(self.shape)

    def _normalized(self, feature: Any) -> Any:
        return feature if self.normalizer_fn is None else self.normalizer_fn(feature)


@dataclasses.dataclass(frozen=True)
class NumericColumn(_Numbers, base.DenseColumn):
    @property
    def parse_example_spec(self) -> dict[str, Any]:
        return {self.key: tf.io.FixedLenFeature(self.shape, self.dtype, self.default_value)}

    def transform_feature(self, transformation_cache: Cache, state_manager: Any) -> Any:
        feature = transformation_cache.get(self.key, state_manager)
        if isinstance(feature, tf.SparseTensor):
            raise ValueError(
                f"The numeric feature {self.key!r} must be a Tensor. SparseTensor is not supported."
            )
        return tf.cast(self._normalized(feature), dtypes.float32)


@dataclasses.dataclass(frozen=True)
class SequenceNumericColumn(_Numbers, base.SequenceDenseColumn):
    @property
    def parse_example_spec(self) -> dict[str, Any]:
        return {self.key: tf.io.VarLenFeature(self.dtype)}

    def transform_feature(self, transformation_cache: Cache, state_manager: Any) -> Any:
        return self._normalized(transformation_cache.get(self.key, state_manager))

    def get_sequence_dense_tensor(
        self, transformation_cache: Cache, state_manager: Any
    ) -> base.TensorSequenceLengthPair:
        sparse = transformation_cache.get(self, state_manager)
        dense = tf.sparse.to_dense(sparse, self.default_value)
        step_size = int(np.prod(self.shape)) if sparse.shape.rank == 2 else 1
        steps = tf.reshape(dense, [tf.shape(dense)[0], -1, *self.shape])
        return base.TensorSequenceLengthPair(steps, base.sequence_lengths(sparse, step_size))


@dataclasses.dataclass(frozen=True)
class BucketizedColumn(base.DenseColumn, base.CategoricalColumn):
    source_column: NumericColumn
    boundaries: tuple[float, ...]

    @property
    def name(self) -> str:
        return f"{self.source_column.name}_bucketized"

    @property
    def parents(self) -> list[Any]:
        return [self.source_column]

    @property
    def variable_shape(self) -> TensorShape:
        return TensorShape([*self.source_column.shape, len(self.boundaries) + 1])

    @property
    def num_buckets(self) -> int:
        return self.source_column.shape[0] * (len(self.boundaries) + 1)

    def transform_feature(self, transformation_cache: Cache, state_manager: Any) -> Any:
        numbers = transformation_cache.get(self.source_column, state_manager)
        return tf.raw_ops.Bucketize(input=numbers, boundaries=self.boundaries)

    def get_dense_tensor(self, transformation_cache: Cache, state_manager: Any) -> Any:
        return tf.one_hot(transformation_cache.get(self, state_manager), len(self.boundaries) + 1)

    def get_sparse_tensors(self, transformation_cache: Cache, state_manager: Any) -> base.IdWeightPair:
        # Each of an example's numbers has a range of ids of its own.
        width = self.source_column.shape[0]
        buckets = transformation_cache.get(self, state_manager)
        buckets = tf.reshape(buckets, [tf.shape(buckets)[0], width])
        return base.IdWeightPair(
            base.without_blanks(buckets + tf.range(width) * (len(self.boundaries) + 1)), None
        )


@export("feature_column.numeric_column")
def numeric_column(
    key: str,
    shape: Any = (1,),
    default_value: Any = None,
    dtype: Any = dtypes.float32,
    normalizer_fn: Any = None,
) -> NumericColumn:
    """A dense feature of numbers, as float32 and after `normalizer_fn`."""
    column = NumericColumn(key, _checked_shape(shape, key), None, dtype, normalizer_fn)
    return dataclasses.replace(
        column, default_value=_checked_default(default_value, column.shape, dtype, key)
    )


@export("feature_column.sequence_numeric_column")
def sequence_numeric_column(
    key: str,
    shape: Any = (1,),
    default_value: Any = 0.0,
    dtype: Any = dtypes.float32,
    normalizer_fn: Any = None,
) -> SequenceNumericColumn:
    """A sparse feature of numbers, as steps of `shape` that are padded with `default_value`."""
    return SequenceNumericColumn(key, _checked_shape(shape, key), default_value, dtype, normalizer_fn)


@export("feature_column.bucketized_column")
def bucketized_column(source_column: NumericColumn, boundaries: Any) -> BucketizedColumn:
    """Which of the ranges between `boundaries` each number lies in. A range includes its lower end."""
    if not isinstance(source_column, NumericColumn) or len(source_column.shape) > 1:
        raise ValueError(f"source_column must be a one-dimensional numeric_column, got {source_column!r}.")
    if (
        not isinstance(boundaries, list | tuple)
        or not boundaries
        or any(a >= b for a, b in itertools.pairwise(boundaries))
    ):
        raise ValueError(f"boundaries must be a sorted list that is not empty, got {boundaries!r}.")
    return BucketizedColumn(source_column, tuple(boundaries))
