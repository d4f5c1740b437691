"""`input_layer` and `linear_model`, which apply columns to a batch of features."""

from __future__ import annotations

import re
from collections.abc import Callable, Mapping
from typing import Any

import everflow as tf
from everflow._src.core import dtypes
from everflow._src.core.exports import export
from everflow._src.core.shapes import TensorShape
from everflow._src.v1.columns.base import (
    CategoricalColumn,
    DenseColumn,
    FeatureColumn,
    FeatureTransformationCache,
)
from everflow._src.v1.columns.encoded import SharedEmbeddingColumn
from everflow._src.v1.columns.state import ScopedState


def _in_order(feature_columns: Any, kinds: tuple[type, ...]) -> list[Any]:
    if isinstance(feature_columns, Mapping):
        raise ValueError("Expected feature_columns to be iterable, found dict.")
    columns = [feature_columns] if isinstance(feature_columns, FeatureColumn) else list(feature_columns)
    if not columns:
        raise ValueError("feature_columns must not be empty.")
    if odd := [column for column in columns if not isinstance(column, kinds)]:
        wanted = " or ".join(kind.__name__ for kind in kinds)
        raise ValueError(
            f"Items of feature_columns must be a {wanted}, got {odd[0]!r}. "
            "An embedding_column or indicator_column makes a categorical column dense."
        )
    names = sorted(column.name for column in columns)
    if len(set(names)) < len(names):
        raise ValueError(f"Duplicate feature column name found among {names}.")
    return sorted(columns, key=lambda column: column.name)


def _for_each(
    columns: list[Any], apply: Callable[[Any], Any], state: ScopedState, variables: Any
) -> dict[Any, Any]:
    """The matrix that `apply` gives for each column, in a variable scope of that column's name."""
    results = {}
    for column in columns:
        name = (isinstance(column, SharedEmbeddingColumn) and column.table.scope_name) or column.name
        first = len(state.made)
        with tf.compat.v1.variable_scope(None, default_name=re.sub(r"[^\w.-]", "_", name, flags=re.ASCII)):
            column.create_state(state)
            results[column] = apply(column)
        if variables is not None:
            variables[column] = state.made[first:]
    sizes = {column.name: x.shape[0] for column, x in results.items() if x.shape[0] is not None}
    if len(set(sizes.values())) > 1:
        raise ValueError(f"Batch size (first dimension) of each feature must be same, got {sizes}.")
    return results


def _as_matrix(column: DenseColumn, cache: FeatureTransformationCache, state: ScopedState) -> Any:
    dense, width = column.get_dense_tensor(cache, state), column.variable_shape.num_elements()
    matrix = tf.reshape(dense, [tf.shape(dense)[0], width])
    matrix.set_shape(TensorShape([dense.shape[0], width]))
    return matrix


@export("compat.v1.feature_column.input_layer")
def input_layer(
    features: Mapping[Any, Any],
    feature_columns: Any,
    weight_collections: Any = None,
    trainable: bool = True,
    cols_to_vars: dict[Any, Any] | None = None,
    cols_to_output_tensors: dict[Any, Any] | None = None,
) -> Any:
    """A matrix with a row for each example: the dense columns side by side, in the order of their names."""
    columns = _in_order(feature_columns, (DenseColumn,))
    cache, state = FeatureTransformationCache(features), ScopedState(weight_collections, trainable)
    with tf.compat.v1.variable_scope(None, default_name="input_layer"):
        matrices = _for_each(columns, lambda column: _as_matrix(column, cache, state), state, cols_to_vars)
        if cols_to_output_tensors is not None:
            cols_to_output_tensors.update(matrices)
        return tf.concat(list(matrices.values()), 1)


@export("compat.v1.feature_column.linear_model")
def linear_model(
    features: Mapping[Any, Any],
    feature_columns: Any,
    units: int = 1,
    sparse_combiner: str = "sum",
    weight_collections: Any = None,
    trainable: bool = True,
    cols_to_vars: dict[Any, Any] | None = None,
) -> Any:
    """`units` weighted sums of the columns for each example, plus a bias. The weights start at zero."""
    columns = _in_order(feature_columns, (DenseColumn, CategoricalColumn))
    cache, state = FeatureTransformationCache(features), ScopedState(weight_collections, trainable)

    def zeros(name: str, *shape: Any) -> Any:
        return state.get_scoped_variable(name, shape, dtypes.float32, tf.compat.v1.zeros_initializer())

    def weighted(column: Any) -> Any:
        if not isinstance(column, CategoricalColumn):
            weights = zeros("weights", column.variable_shape.num_elements(), units)
            return tf.matmul(_as_matrix(column, cache, state), weights)
        pair = column.get_sparse_tensors(cache, state)
        shape = [pair.id_tensor.dense_shape[0], tf.reduce_prod(pair.id_tensor.dense_shape[1:])]
        ids, amounts = (None if part is None else tf.sparse.reshape(part, shape) for part in pair)
        return tf.nn.safe_embedding_lookup_sparse(
            zeros("weights", column.num_buckets, units), ids, amounts, sparse_combiner
        )

    with tf.compat.v1.variable_scope(None, default_name="linear_model"):
        terms = _for_each(columns, weighted, state, cols_to_vars)
        bias = zeros("bias_weights", units)
        if cols_to_vars is not None:
            cols_to_vars["bias"] = [bias]
        return tf.nn.bias_add(tf.add_n(list(terms.values())), bias, name="weighted_sum")
