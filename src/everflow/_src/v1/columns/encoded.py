"""Columns that make ids dense: as counts, or as embeddings."""

from __future__ import annotations

import abc
import dataclasses
import weakref
from typing import Any

import everflow as tf
from everflow._src.core import dtypes
from everflow._src.core.exports import export
from everflow._src.core.shapes import TensorShape
from everflow._src.core.tracking import AutoTrackable
from everflow._src.v1.columns import base
from everflow._src.v1.columns.base import FeatureTransformationCache as Cache
from everflow._src.v1.columns.derived import SequenceCategoricalColumn

_WEIGHTS = "embedding_weights"


@dataclasses.dataclass(frozen=True)
class _EncodedColumn(base.DenseColumn, base.SequenceDenseColumn):
    categorical_column: Any

    @abc.abstractmethod
    def _encoded(self, pair: base.IdWeightPair, state_manager: Any) -> Any:
        """A vector for the ids along the last axis."""

    @property
    def parents(self) -> list[Any]:
        return [self.categorical_column]

    def transform_feature(self, transformation_cache: Cache, state_manager: Any) -> Any:
        return transformation_cache.get(self.categorical_column, state_manager)

    def _pair(self, transformation_cache: Cache, state_manager: Any, in_sequence: bool) -> base.IdWeightPair:
        if isinstance(self.categorical_column, SequenceCategoricalColumn) != in_sequence:
            raise ValueError(
                f"In {self.name}, categorical_column must {'' if in_sequence else 'not '}be of type "
                "SequenceCategoricalColumn: sequence columns go to SequenceFeatures, and only they."
            )
        return self.categorical_column.get_sparse_tensors(transformation_cache, state_manager)

    def get_dense_tensor(self, transformation_cache: Cache, state_manager: Any) -> Any:
        return self._encoded(self._pair(transformation_cache, state_manager, False), state_manager)

    def get_sequence_dense_tensor(
        self, transformation_cache: Cache, state_manager: Any
    ) -> base.TensorSequenceLengthPair:
        pair = self._pair(transformation_cache, state_manager, True)
        return base.TensorSequenceLengthPair(
            self._encoded(pair, state_manager), base.sequence_lengths(pair.id_tensor)
        )


@dataclasses.dataclass(frozen=True)
class IndicatorColumn(_EncodedColumn):
    @property
    def name(self) -> str:
        return f"{self.categorical_column.name}_indicator"

    @property
    def variable_shape(self) -> TensorShape:
        return TensorShape([1, self.categorical_column.num_buckets])

    def transform_feature(self, transformation_cache: Cache, state_manager: Any) -> Any:
        return self._encoded(
            self.categorical_column.get_sparse_tensors(transformation_cache, state_manager), state_manager
        )

    def _encoded(self, pair: base.IdWeightPair, state_manager: Any) -> Any:
        (found, weights), size = pair, self.categorical_column.num_buckets
        ids = tf.cast(found.values, dtypes.int64)
        amounts = tf.ones_like(ids, dtypes.float32) if weights is None else weights.values
        places = tf.concat([found.indices[:, :-1], ids[:, None]], 1)
        is_known = (ids >= 0) & (ids < size)
        shape = tf.concat([found.dense_shape[:-1], [size]], 0)
        counts = tf.scatter_nd(tf.boolean_mask(places, is_known), tf.boolean_mask(amounts, is_known), shape)
        counts.set_shape(found.shape[:-1].concatenate([size]))
        return counts


def _looked_up(column: Any, table: Any, pair: base.IdWeightPair) -> Any:
    is_safe = column.use_safe_embedding_lookup or pair.id_tensor.shape.rank not in (1, 2)
    lookup: Any = tf.nn.safe_embedding_lookup_sparse if is_safe else tf.nn.embedding_lookup_sparse
    return lookup(table, *pair, combiner=column.combiner, max_norm=column.max_norm)


def _start_from_checkpoint(source: Any, table: Any) -> None:
    if source.ckpt_to_load_from is not None:
        tf.compat.v1.train.init_from_checkpoint(source.ckpt_to_load_from, {source.tensor_name_in_ckpt: table})


@dataclasses.dataclass(frozen=True)
class EmbeddingColumn(_EncodedColumn):
    dimension: int
    combiner: str
    initializer: Any
    ckpt_to_load_from: str | None
    tensor_name_in_ckpt: str | None
    max_norm: float | None
    trainable: bool
    use_safe_embedding_lookup: bool = True

    @property
    def name(self) -> str:
        return f"{self.categorical_column.name}_embedding"

    @property
    def variable_shape(self) -> TensorShape:
        return TensorShape([self.dimension])

    def create_state(self, state_manager: Any) -> None:
        shape = (self.categorical_column.num_buckets, self.dimension)
        table = state_manager.create_variable(
            self,
            name=_WEIGHTS,
            shape=shape,
            dtype=dtypes.float32,
            trainable=self.trainable,
            initializer=self.initializer,
        )
        _start_from_checkpoint(self, table)

    def _encoded(self, pair: base.IdWeightPair, state_manager: Any) -> Any:
        return _looked_up(self, state_manager.get_variable(self, name=_WEIGHTS), pair)


class SharedTable(AutoTrackable):
    """The embeddings that several columns use. Each graph gets a variable of its own."""

    def __init__(self, model: EmbeddingColumn, scope_name: str | None, variable_name: str) -> None:
        self.model, self.scope_name, self._variable_name = model, scope_name, variable_name
        vars(self)["_by_graph"] = weakref.WeakKeyDictionary()

    def variable(self, make: Any) -> Any:
        with tf.init_scope():
            graph = tf.compat.v1.get_default_graph()
        tables, model = vars(self)["_by_graph"], self.model
        if graph not in tables:
            shape = (model.categorical_column.num_buckets, model.dimension)
            tables[graph] = self.embedding_weights = make(
                self._variable_name, shape, dtypes.float32, model.initializer, trainable=model.trainable
            )
            _start_from_checkpoint(model, tables[graph])
        return tables[graph]


@dataclasses.dataclass(frozen=True)
class SharedEmbeddingColumn(_EncodedColumn):
    table: SharedTable
    combiner: str
    max_norm: float | None
    use_safe_embedding_lookup: bool

    @property
    def name(self) -> str:
        return f"{self.categorical_column.name}_shared_embedding"

    @property
    def variable_shape(self) -> TensorShape:
        return self.table.model.variable_shape

    def _encoded(self, pair: base.IdWeightPair, state_manager: Any) -> Any:
        make = getattr(state_manager, "get_scoped_variable", tf.compat.v1.get_variable)
        return _looked_up(self, self.table.variable(make), pair)


def _check_categorical(column: Any) -> None:
    if not isinstance(column, base.CategoricalColumn):
        raise ValueError(f"Unsupported input type. Input must be a CategoricalColumn, got {column!r}.")


@export("feature_column.indicator_column")
def indicator_column(categorical_column: Any) -> IndicatorColumn:
    """For each example, how often it has each id, or the sum of that id's weights."""
    _check_categorical(categorical_column)
    return IndicatorColumn(categorical_column)


@export("feature_column.embedding_column")
def embedding_column(
    categorical_column: Any,
    dimension: int,
    combiner: str = "mean",
    initializer: Any = None,
    ckpt_to_load_from: str | None = None,
    tensor_name_in_ckpt: str | None = None,
    max_norm: float | None = None,
    trainable: bool = True,
    use_safe_embedding_lookup: bool = True,
) -> EmbeddingColumn:
    """For each example, the "mean", "sum" or "sqrtn" of a learnt vector for each of its ids."""
    if dimension is None or dimension < 1:
        raise ValueError(f"Invalid dimension {dimension}.")
    if (ckpt_to_load_from is None) != (tensor_name_in_ckpt is None):
        raise ValueError("Must specify both `ckpt_to_load_from` and `tensor_name_in_ckpt` or none of them.")
    if initializer is None:
        initializer = tf.compat.v1.truncated_normal_initializer(0.0, dimension**-0.5)
    elif not callable(initializer):
        raise ValueError(f"initializer must be callable if specified, got {initializer!r}.")
    source = (ckpt_to_load_from, tensor_name_in_ckpt)
    return EmbeddingColumn(
        categorical_column,
        dimension,
        combiner,
        initializer,
        *source,
        max_norm,
        trainable,
        use_safe_embedding_lookup,
    )


def _innermost(column: Any) -> Any:
    return _innermost(column.categorical_column) if hasattr(column, "categorical_column") else column


def _sharing_function(name: str, has_own_scope: bool) -> Any:
    def function(
        categorical_columns: Any,
        dimension: int,
        combiner: str = "mean",
        initializer: Any = None,
        shared_embedding_collection_name: str | None = None,
        ckpt_to_load_from: str | None = None,
        tensor_name_in_ckpt: str | None = None,
        max_norm: float | None = None,
        trainable: bool = True,
        use_safe_embedding_lookup: bool = True,
    ) -> list[SharedEmbeddingColumn]:
        """An `embedding_column` for each of several columns of the same ids, all with one table."""
        if tf.executing_eagerly():
            raise RuntimeError(f"{name} is not supported when eager execution is enabled.")
        columns = list(categorical_columns)
        for column in columns:
            _check_categorical(column)
        if len({(type(_innermost(column)), column.num_buckets) for column in columns}) != 1:
            raise ValueError(
                f"Columns that share embeddings must have the same type and number of buckets: {columns}"
            )
        source = (ckpt_to_load_from, tensor_name_in_ckpt)
        model = embedding_column(columns[0], dimension, combiner, initializer, *source, max_norm, trainable)
        label = shared_embedding_collection_name or "_".join(
            [*sorted(x.name for x in columns), "shared_embedding"]
        )
        table = SharedTable(model, label, _WEIGHTS) if has_own_scope else SharedTable(model, None, label)
        return [
            SharedEmbeddingColumn(x, table, combiner, max_norm, use_safe_embedding_lookup) for x in columns
        ]

    function.__name__ = function.__qualname__ = name
    return function


shared_embeddings = export("feature_column.shared_embeddings")(_sharing_function("shared_embeddings", False))
shared_embedding_columns = export("compat.v1.feature_column.shared_embedding_columns")(
    _sharing_function("shared_embedding_columns", True)
)
