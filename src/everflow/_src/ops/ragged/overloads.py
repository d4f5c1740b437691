"""The ragged versions of public functions, by the names of those functions."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import everflow as tf
from everflow._src.ops.ragged import grouping, indexing, joining, padded, reductions, shaping
from everflow._src.ops.ragged import partition as rows
from everflow._src.ops.ragged.broadcasting import flat_operands, map_elements
from everflow._src.ops.ragged.joining import Name
from everflow._src.ops.ragged.partition import is_ragged
from everflow._src.ops.sparse import counting


def size(input: Any, out_type: Any = None, name: Name = None) -> Any:
    return tf.size(input.flat_values, out_type, name)


def rank(input: Any, name: Name = None) -> Any:
    return input.ragged_rank + tf.rank(input.flat_values)


def where(condition: Any, x: None = None, y: None = None, name: Name = None) -> Any:
    """Only the form that lists coordinates comes here; the other is elementwise."""
    sparse = condition.to_sparse()
    return tf.gather(sparse.indices, tf.where(sparse.values)[:, 0])


def boolean_mask(tensor: Any, mask: Any, axis: Any = None, name: Name = None) -> Any:
    if axis:
        raise ValueError("`axis` is not supported with ragged tensors. See `tf.ragged.boolean_mask`.")
    mask = rows.as_tensor(mask)
    return indexing.merge_dims(indexing.boolean_mask(tensor, mask), 0, mask.shape.rank - 1)


def one_hot(
    indices: Any,
    depth: Any,
    on_value: Any = None,
    off_value: Any = None,
    axis: Any = None,
    dtype: Any = None,
    name: Name = None,
) -> Any:
    if axis not in (None, -1):
        axis = indexing.static_axis(axis, indices, 1) - indices.ragged_rank
        if axis <= 0:
            raise ValueError(f"The new axis must come after the {indices.ragged_rank} ragged dimensions.")
    return indices.with_flat_values(tf.one_hot(indices.flat_values, depth, on_value, off_value, axis, dtype))


def embedding_lookup(params: Any, ids: Any, max_norm: Any = None, name: Name = None) -> Any:
    if is_ragged(ids):
        return ids.with_flat_values(tf.nn.embedding_lookup(params, ids.flat_values, max_norm))
    if max_norm is not None or not is_ragged(params):
        raise ValueError("A ragged table can have neither shards nor a `max_norm`.")
    return indexing.gather(params, ids)


def join(inputs: Any, separator: str = "", name: Name = None) -> Any:
    if not isinstance(inputs, list | tuple):
        raise TypeError(f"Ragged `inputs` must be given in a list, got {type(inputs).__name__}.")
    return map_elements(lambda *parts: tf.strings.join(parts, separator), *inputs)


def add_n(inputs: Any, name: Name = None) -> Any:
    return tf.ragged.map_flat_values(tf.add_n, inputs)


def dropout(x: Any, rate: Any, noise_shape: Any = None, seed: Any = None, name: Name = None) -> Any:
    if noise_shape is not None:
        raise ValueError("`noise_shape` is not supported with a ragged tensor.")
    return x.with_flat_values(tf.nn.dropout(x.flat_values, rate, seed=seed, name=name))


def stateless_dropout(
    x: Any, rate: Any, seed: Any, rng_alg: Any = None, noise_shape: Any = None, name: Name = None
) -> Any:
    if noise_shape is not None:
        raise ValueError("`noise_shape` is not supported with a ragged tensor.")
    return x.with_flat_values(tf.nn.experimental.stateless_dropout(x.flat_values, rate, seed, rng_alg))


def bitcast(input: Any, type: Any, name: Name = None) -> Any:
    if input.dtype.size < tf.as_dtype(type).size and input.flat_values.shape.rank == 1:
        raise ValueError("To be cast to a larger type, the last axis must not be a ragged one.")
    return input.with_flat_values(tf.bitcast(input.flat_values, type, name))


def _assertion(name: str) -> Callable[..., Any]:
    def function(x: Any, y: Any, *args: Any, **kwargs: Any) -> Any:
        return getattr(tf.debugging, name)(*flat_operands(x, y)[1], *args, **kwargs)

    return function


def _by_name(*functions: Callable[..., Any]) -> dict[str, Callable[..., Any]]:
    return {function.__name__: function for function in functions}


ON_LISTS = _by_name(joining.concat, joining.stack, join, add_n)

ON_TENSORS = {
    **_by_name(size, rank, where, boolean_mask, one_hot, embedding_lookup, dropout),
    **_by_name(stateless_dropout, bitcast, indexing.gather, indexing.gather_nd),
    **_by_name(shaping.shape, shaping.reshape, shaping.broadcast_to),
    **_by_name(grouping.split, grouping.dynamic_partition, padded.cumsum, padded.matmul, padded.resize),
    **_by_name(joining.tile, joining.expand_dims, joining.squeeze, joining.reverse),
    **_by_name(reductions.reduce_mean, reductions.reduce_variance, reductions.reduce_std),
    **_by_name(reductions.reduce_any, reductions.reduce_all, reductions.reduce_join, reductions.softmax),
    "reduce_logsumexp": reductions.reduce_logsumexp,
    "reduce_sum": reductions.reduce_sum,
    "reduce_prod": reductions.reduce_prod,
    "reduce_max": reductions.reduce_max,
    "reduce_min": reductions.reduce_min,
    "bincount": counting.dense_bincount,
    "unsorted_segment_sum": grouping.by_segment(tf.math.unsorted_segment_sum),
    "unsorted_segment_prod": grouping.by_segment(tf.math.unsorted_segment_prod),
    "unsorted_segment_max": grouping.by_segment(tf.math.unsorted_segment_max),
    "unsorted_segment_min": grouping.by_segment(tf.math.unsorted_segment_min),
    "unsorted_segment_mean": grouping.averaged_by_segment(tf.identity),
    "unsorted_segment_sqrt_n": grouping.averaged_by_segment(tf.sqrt),
    **{
        f"assert_{relation}": _assertion(f"assert_{relation}")
        for relation in ("equal", "none_equal", "near", "less", "less_equal", "greater", "greater_equal")
    },
}

ON_SHAPES = _by_name(
    shaping.fill,
    shaping.zeros,
    shaping.ones,
    shaping.reshape,
    shaping.broadcast_to,
    shaping.broadcast_dynamic_shape,
)
