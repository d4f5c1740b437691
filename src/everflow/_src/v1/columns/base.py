"""The kinds of feature columns, and the cache through which they read features and each other."""

from __future__ import annotations

import abc
import dataclasses
from collections.abc import Iterable, Mapping
from typing import Any, NamedTuple

import everflow as tf
from everflow._src.core import dtypes
from everflow._src.core.exports import export
from everflow._src.core.shapes import TensorShape


@export("__internal__.feature_column.FeatureColumn")
class FeatureColumn(abc.ABC):
    """A feature, or something worked out from features. Ours are frozen dataclasses."""

    _is_v2_column = True

    @property
    @abc.abstractmethod
    def name(self) -> str: ...

    @abc.abstractmethod
    def transform_feature(self, transformation_cache: FeatureTransformationCache, state_manager: Any) -> Any:
        """This column's value for a batch, which the cache keeps."""

    @property
    @abc.abstractmethod
    def parents(self) -> list[Any]:
        """The columns and the keys of raw features that this one is made from."""

    @property
    def parse_example_spec(self) -> dict[str, Any]:
        """What `tf.io.parse_example` must be asked for."""
        specs = [parent.parse_example_spec for parent in self.parents if isinstance(parent, FeatureColumn)]
        return {key: feature for spec in specs for key, feature in spec.items()}

    def create_state(self, state_manager: Any) -> None:  # noqa: B027
        """Has the manager make this column's variables."""

    def get_config(self) -> dict[str, Any]:
        """The fields as plain data."""
        from everflow._src.v1.columns.configs import config_of

        return config_of(self)

    @classmethod
    def from_config(cls, config: Any, custom_objects: Any = None, columns_by_name: Any = None) -> Any:
        """The inverse of `get_config`."""
        from everflow._src.v1.columns.configs import column_of

        return column_of(
            cls, config, custom_objects or {}, {} if columns_by_name is None else columns_by_name
        )

    def __lt__(self, other: Any) -> bool:
        return str(self) < str(other)

    def __gt__(self, other: Any) -> bool:
        return str(self) > str(other)


@dataclasses.dataclass(frozen=True)
class KeyedColumn(FeatureColumn):
    """A column that reads one raw feature."""

    key: str

    def __post_init__(self) -> None:
        if not isinstance(self.key, str):
            raise ValueError(f"key must be a string, got {self.key!r}.")

    @property
    def name(self) -> str:
        return self.key

    @property
    def parents(self) -> list[Any]:
        return [self.key]


@export("__internal__.feature_column.DenseColumn")
class DenseColumn(FeatureColumn):
    """A column that gives each example a tensor of `variable_shape`."""

    @property
    @abc.abstractmethod
    def variable_shape(self) -> TensorShape: ...

    def get_dense_tensor(self, transformation_cache: FeatureTransformationCache, state_manager: Any) -> Any:
        return transformation_cache.get(self, state_manager)


class IdWeightPair(NamedTuple):
    id_tensor: Any
    weight_tensor: Any


class CategoricalColumn(FeatureColumn):
    """A column that gives each example any number of ids below `num_buckets`."""

    @property
    @abc.abstractmethod
    def num_buckets(self) -> int: ...

    def get_sparse_tensors(
        self, transformation_cache: FeatureTransformationCache, state_manager: Any
    ) -> IdWeightPair:
        return IdWeightPair(transformation_cache.get(self, state_manager), None)


class TensorSequenceLengthPair(NamedTuple):
    dense_tensor: Any
    sequence_length: Any


@export("__internal__.feature_column.SequenceDenseColumn")
class SequenceDenseColumn(FeatureColumn):
    """A column that gives each example a padded sequence of tensors."""

    @abc.abstractmethod
    def get_sequence_dense_tensor(
        self, transformation_cache: FeatureTransformationCache, state_manager: Any
    ) -> TensorSequenceLengthPair: ...


def sequence_lengths(sparse: Any, step_size: int = 1) -> Any:
    """How far each row reaches along the second axis, in steps of `step_size` items."""
    ends = tf.math.unsorted_segment_max(sparse.indices[:, 1] + 1, sparse.indices[:, 0], sparse.dense_shape[0])
    return (tf.maximum(ends, 0) + step_size - 1) // step_size


def without_blanks(tensor: Any) -> Any:
    """A feature as a sparse tensor. In a dense one, "", -1 and 0.0 stand for no value."""
    if isinstance(tensor, tf.SparseTensor):
        return tensor
    blank = "" if tensor.dtype is dtypes.string else -1 if tensor.dtype.is_integer else 0
    return where_present(tensor, blank)


def where_present(dense: Any, blank: Any) -> Any:
    places = tf.where(tf.not_equal(dense, blank))
    return tf.SparseTensor(places, tf.gather_nd(dense, places), tf.shape(dense, dtypes.int64))


@export("__internal__.feature_column.FeatureTransformationCache")
class FeatureTransformationCache:
    """The raw features of a batch, and the value of each column once it has been worked out."""

    def __init__(self, features: Mapping[Any, Any]) -> None:
        self._features = dict(features)
        self._values: dict[Any, Any] = {}

    def get(self, key: Any, state_manager: Any, training: Any = None) -> Any:
        """The value of a column, or the raw feature of a key with a rank of at least 2."""
        if key not in self._values:
            if key in self._features:
                self._values[key] = _as_batch(key, self._features[key])
            elif isinstance(key, str):
                raise ValueError(f"Feature {key} is not in features dictionary.")
            elif isinstance(key, FeatureColumn):
                self._values[key] = key.transform_feature(self, state_manager)
            else:
                raise TypeError(f'"key" must be either a "str" or "FeatureColumn", got {key!r}.')
        return self._values[key]


def _as_batch(key: Any, feature: Any) -> Any:
    is_sparse = hasattr(feature, "dense_shape")
    tensor = tf.SparseTensor.from_value(feature) if is_sparse else tf.convert_to_tensor(feature)
    if tensor.shape.rank == 0:
        raise ValueError(f"Feature (key: {key}) cannot have rank 0, as its first axis is the batch.")
    if tensor.shape.rank == 1:
        return (tf.sparse.expand_dims if is_sparse else tf.expand_dims)(tensor, -1)
    if tensor.shape.rank is not None:
        return tensor
    dims = tf.shape(tensor, dtypes.int64)
    dims = tf.concat([dims, tf.ones([tf.maximum(2 - tf.size(dims), 0)], dtypes.int64)], 0)
    return (tf.sparse.reshape if is_sparse else tf.reshape)(tensor, dims)


@export("feature_column.make_parse_example_spec", "compat.v1.feature_column.make_parse_example_spec")
def make_parse_example_spec(feature_columns: Iterable[FeatureColumn]) -> dict[str, Any]:
    """The `features` for `tf.io.parse_example` that give the columns what they read."""
    features: dict[str, Any] = {}
    for column in feature_columns:
        if not isinstance(column, FeatureColumn):
            raise ValueError(f"All feature_columns must be FeatureColumn instances, got {column!r}.")
        for key, feature in column.parse_example_spec.items():
            if features.setdefault(key, feature) != feature:
                raise ValueError(
                    f"feature_columns contain different parse_spec for key {key}: {feature}, {features[key]}"
                )
    return features
