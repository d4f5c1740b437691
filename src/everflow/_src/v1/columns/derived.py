"""Columns of ids that are made from others: weighted, crossed and in sequence."""

from __future__ import annotations

import dataclasses
from typing import Any

import everflow as tf
from everflow._src.core import dtypes
from everflow._src.core.dtypes import DType
from everflow._src.core.exports import export
from everflow._src.v1.columns import base, ids
from everflow._src.v1.columns.base import CategoricalColumn, IdWeightPair
from everflow._src.v1.columns.base import FeatureTransformationCache as Cache


@dataclasses.dataclass(frozen=True)
class WeightedCategoricalColumn(CategoricalColumn):
    categorical_column: Any
    weight_feature_key: str
    dtype: DType

    @property
    def name(self) -> str:
        return f"{self.categorical_column.name}_weighted_by_{self.weight_feature_key}"

    @property
    def parents(self) -> list[Any]:
        return [self.categorical_column, self.weight_feature_key]

    @property
    def num_buckets(self) -> int:
        return self.categorical_column.num_buckets

    @property
    def parse_example_spec(self) -> dict[str, Any]:
        features = self.categorical_column.parse_example_spec
        if self.weight_feature_key in features:
            raise ValueError(f"The key {self.weight_feature_key!r} already exists as that of the ids.")
        return {**features, self.weight_feature_key: tf.io.VarLenFeature(self.dtype)}

    def transform_feature(self, transformation_cache: Cache, state_manager: Any) -> IdWeightPair:
        weights = transformation_cache.get(self.weight_feature_key, state_manager)
        if weights.dtype is not self.dtype:
            raise ValueError(f"Bad dtype, expected {self.dtype.name} weights, but got {weights.dtype.name}.")
        weights = weights if isinstance(weights, tf.SparseTensor) else base.where_present(weights, 0)
        found = base.without_blanks(transformation_cache.get(self.categorical_column, state_manager))
        return IdWeightPair(found, weights if self.dtype.is_floating else tf.cast(weights, dtypes.float32))

    def get_sparse_tensors(self, transformation_cache: Cache, state_manager: Any) -> IdWeightPair:
        return transformation_cache.get(self, state_manager)


@dataclasses.dataclass(frozen=True)
class CrossedColumn(CategoricalColumn):
    keys: tuple[Any, ...]
    hash_bucket_size: int
    hash_key: int | None

    @property
    def _factors(self) -> list[Any]:
        return [x for key in self.keys for x in (key._factors if isinstance(key, CrossedColumn) else [key])]

    @property
    def name(self) -> str:
        return "_X_".join(sorted(getattr(factor, "name", factor) for factor in self._factors))

    @property
    def parents(self) -> list[Any]:
        return list(self.keys)

    @property
    def num_buckets(self) -> int:
        return self.hash_bucket_size

    @property
    def parse_example_spec(self) -> dict[str, Any]:
        raw = {key: tf.io.VarLenFeature(dtypes.string) for key in self.keys if isinstance(key, str)}
        return {**super().parse_example_spec, **raw}

    def transform_feature(self, transformation_cache: Cache, state_manager: Any) -> Any:
        def feature(factor: Any) -> Any:
            if isinstance(factor, str):
                return transformation_cache.get(factor, state_manager)
            found, weights = factor.get_sparse_tensors(transformation_cache, state_manager)
            if weights is not None:
                raise ValueError(f"crossed_column does not support weight_tensor, which {factor.name} has.")
            return found

        return tf.sparse.cross_hashed(list(map(feature, self._factors)), self.hash_bucket_size, self.hash_key)


@dataclasses.dataclass(frozen=True)
class SequenceCategoricalColumn(CategoricalColumn):
    categorical_column: Any

    @property
    def name(self) -> str:
        return self.categorical_column.name

    @property
    def parents(self) -> list[Any]:
        return [self.categorical_column]

    @property
    def num_buckets(self) -> int:
        return self.categorical_column.num_buckets

    def transform_feature(self, transformation_cache: Cache, state_manager: Any) -> Any:
        return transformation_cache.get(self.categorical_column, state_manager)

    def get_sparse_tensors(self, transformation_cache: Cache, state_manager: Any) -> IdWeightPair:
        """With three axes, so that combining the ids along the last keeps the steps apart."""
        pair = self.categorical_column.get_sparse_tensors(transformation_cache, state_manager)
        dims = pair.id_tensor.dense_shape
        shape = [dims[0], dims[1], tf.reduce_prod(dims[2:])]
        return IdWeightPair(*(None if part is None else tf.sparse.reshape(part, shape) for part in pair))


@export("feature_column.weighted_categorical_column")
def weighted_categorical_column(
    categorical_column: Any, weight_feature_key: str, dtype: Any = dtypes.float32
) -> Any:
    """The ids of a column, each with the weight at the same place of another feature."""
    if dtype is None or not (dtype.is_integer or dtype.is_floating):
        raise ValueError(f"dtype {dtype!r} is not convertible to float.")
    return WeightedCategoricalColumn(categorical_column, weight_feature_key, dtype)


@export("feature_column.crossed_column")
def crossed_column(keys: Any, hash_bucket_size: int, hash_key: int | None = None) -> Any:
    """Ids that are the hashes of each combination of the values of raw features or of columns of ids."""
    if not hash_bucket_size or hash_bucket_size < 1:
        raise ValueError(f"hash_bucket_size must be at least 1, got {hash_bucket_size}.")
    if not keys or len(keys) < 2:
        raise ValueError(f"keys must be a list with length > 1, got {keys!r}.")
    for key in keys:
        if not isinstance(key, str | CategoricalColumn) or isinstance(key, ids.HashedCategoricalColumn):
            raise ValueError(
                f"Unsupported key type: cross strings or columns of ids that are not hashed, got {key!r}."
            )
    return CrossedColumn(tuple(keys), hash_bucket_size, hash_key)


@export("feature_column.sequence_categorical_column_with_identity")
def sequence_with_identity(key: str, num_buckets: int, default_value: int | None = None) -> Any:
    """`categorical_column_with_identity` for a feature whose second axis is a sequence."""
    return SequenceCategoricalColumn(ids.categorical_column_with_identity(key, num_buckets, default_value))


@export("feature_column.sequence_categorical_column_with_hash_bucket")
def sequence_with_hash_bucket(key: str, hash_bucket_size: int, dtype: Any = dtypes.string) -> Any:
    """`categorical_column_with_hash_bucket` for a feature whose second axis is a sequence."""
    return SequenceCategoricalColumn(ids.categorical_column_with_hash_bucket(key, hash_bucket_size, dtype))


@export("feature_column.sequence_categorical_column_with_vocabulary_list")
def sequence_with_vocabulary_list(
    key: str, vocabulary_list: Any, dtype: Any = None, default_value: int = -1, num_oov_buckets: int = 0
) -> Any:
    """`categorical_column_with_vocabulary_list` for a feature whose second axis is a sequence."""
    return SequenceCategoricalColumn(
        ids.categorical_column_with_vocabulary_list(
            key, vocabulary_list, dtype, default_value, num_oov_buckets
        )
    )


@export("feature_column.sequence_categorical_column_with_vocabulary_file")
def sequence_with_vocabulary_file(
    key: str,
    vocabulary_file: str,
    vocabulary_size: int | None = None,
    num_oov_buckets: int = 0,
    default_value: int | None = None,
    dtype: Any = dtypes.string,
) -> Any:
    """`categorical_column_with_vocabulary_file` for a feature whose second axis is a sequence."""
    return SequenceCategoricalColumn(
        ids.vocabulary_file_column_v1(
            key, vocabulary_file, vocabulary_size, num_oov_buckets, default_value, dtype
        )
    )
