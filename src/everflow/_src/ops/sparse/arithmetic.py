"""The functions of `tf.sparse` that compute with the values."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import everflow as tf
from everflow._src.core import dtypes, nest
from everflow._src.core.conversion import convert_to_tensor
from everflow._src.core.exports import export
from everflow._src.ops.array_rules import as_index
from everflow._src.ops.checks import checked, checked_equal
from everflow._src.ops.families import conj
from everflow._src.ops.sparse.arranging import Name, reorder, retain, to_dense
from everflow._src.ops.sparse.primitives import SortPlaces
from everflow._src.ops.sparse.tensor import SparseTensor, as_sparse


def _aligned(a: SparseTensor, b: SparseTensor) -> tuple[SparseTensor, Any, Any]:
    """Over the places that either has: how many of the two have each, and the values of each."""
    indices = checked_equal(a.indices, a.dense_shape, b.dense_shape, "The operands' shapes do not match.")
    _, places, groups = SortPlaces(tf.concat([indices, b.indices], 0))
    count, first = tf.shape(places)[0], tf.size(a.values)
    return (
        SparseTensor(
            places, tf.math.unsorted_segment_sum(tf.ones_like(groups), groups, count), a.dense_shape
        ),
        tf.math.unsorted_segment_sum(a.values, groups[:first], count),
        tf.math.unsorted_segment_sum(b.values, groups[first:], count),
    )


@export("sparse.add")
def add(a: Any, b: Any, threshold: Any = 0) -> Any:
    """The sum, which is dense if either operand is. Sums smaller than `threshold` are left out."""
    if isinstance(a, SparseTensor) and isinstance(b, SparseTensor):
        union, x, y = _aligned(a, b)
        total = x + y
        sizes = tf.abs(total)
        is_small = sizes < convert_to_tensor(threshold, sizes.dtype)
        return retain(union.with_values(total), ~(is_small & (union.values > 1)))
    sparse, dense = (a, b) if isinstance(a, SparseTensor) else (b, a)
    sparse = as_sparse(sparse)
    dense = convert_to_tensor(dense, dtype_hint=sparse.dtype)
    dense = checked_equal(
        dense, tf.shape(dense, dtypes.int64), sparse.dense_shape, "The operands' shapes do not match."
    )
    return tf.tensor_scatter_nd_add(dense, sparse.indices, sparse.values)


@export("sparse.maximum")
def maximum(sp_a: Any, sp_b: Any, name: Name = None) -> SparseTensor:
    """The greater of each pair of elements, where an absent one counts as zero."""
    union, x, y = _aligned(as_sparse(sp_a), as_sparse(sp_b))
    return union.with_values(tf.maximum(x, y))


@export("sparse.minimum")
def minimum(sp_a: Any, sp_b: Any, name: Name = None) -> SparseTensor:
    """The lesser of each pair of elements, where an absent one counts as zero."""
    union, x, y = _aligned(as_sparse(sp_a), as_sparse(sp_b))
    return union.with_values(tf.minimum(x, y))


@export("sparse.map_values")
def map_values(op: Callable[..., Any], *args: Any, **kwargs: Any) -> SparseTensor:
    """`op` on the values of the sparse arguments, which must have the same indices and shape."""
    leaves = nest.flatten((args, kwargs))
    given = [leaf for leaf in leaves if isinstance(leaf, SparseTensor)]
    if not given:
        raise ValueError("No SparseTensor in argument list of map_values")
    first, *others = given
    indices, message = first.indices, "The sparse arguments must have the same indices and dense shape."
    for other in others:
        indices = checked_equal(indices, first.dense_shape, other.dense_shape, message)
        indices = checked_equal(indices, indices, other.indices, message)
    values = [leaf.values if isinstance(leaf, SparseTensor) else leaf for leaf in leaves]
    args, kwargs = nest.pack_sequence_as((args, kwargs), values)
    return SparseTensor(indices, op(*args, **kwargs), first.dense_shape)


def _reduce(combine: Callable[..., Any], sparse: SparseTensor, axis: Any, keepdims: Any) -> SparseTensor:
    rank = tf.size(sparse.dense_shape)
    every = tf.range(rank)
    axes = every if axis is None else tf.cast(tf.reshape(as_index(axis), [-1]), dtypes.int32)
    inside = (-rank <= axes) & (axes < rank)
    indices = checked(
        sparse.indices, inside, "Invalid reduction dimension for the rank of the sparse tensor."
    )
    stays = tf.reduce_all(tf.not_equal(every[:, None], axes % tf.maximum(rank, 1)), 1)
    if keepdims:
        indices, dims = indices * tf.cast(stays, dtypes.int64), tf.where(stays, sparse.dense_shape, 1)
    else:
        known = tf.get_static_value(stays)
        kept = tf.where(stays)[:, 0] if known is None else known.nonzero()[0]
        indices, dims = tf.gather(indices, kept, axis=1), tf.gather(sparse.dense_shape, kept)
    _, places, groups = SortPlaces(indices)
    return SparseTensor(places, combine(sparse.values, groups, tf.shape(places)[0]), dims)


@export("sparse.reduce_sum")
def reduce_sum(
    sp_input: Any, axis: Any = None, keepdims: Any = None, output_is_sparse: bool = False, name: Name = None
) -> Any:
    """The sum along `axis`, or over all axes."""
    result = _reduce(tf.math.unsorted_segment_sum, as_sparse(sp_input), axis, keepdims)
    return result if output_is_sparse else to_dense(result, name=name)


@export("sparse.reduce_max")
def reduce_max(
    sp_input: Any, axis: Any = None, keepdims: Any = None, output_is_sparse: bool = False, name: Name = None
) -> Any:
    """The greatest of the values that are present along `axis`, or zero where there are none."""
    result = _reduce(tf.math.unsorted_segment_max, as_sparse(sp_input), axis, keepdims)
    return result if output_is_sparse else to_dense(result, name=name)


@export("sparse.softmax")
def softmax(sp_input: Any, name: Name = None) -> SparseTensor:
    """The softmax of the values that are present along the last axis."""
    sparse = reorder(sp_input)
    sparse.shape.with_rank_at_least(2)
    _, places, groups = SortPlaces(sparse.indices[:, :-1])
    count = tf.shape(places)[0]
    peaks = tf.stop_gradient(tf.math.unsorted_segment_max(sparse.values, groups, count))
    powers = tf.exp(sparse.values - tf.gather(peaks, groups))
    return sparse.with_values(powers / tf.gather(tf.math.unsorted_segment_sum(powers, groups, count), groups))


@export("sparse.sparse_dense_matmul")
def sparse_dense_matmul(
    sp_a: Any, b: Any, adjoint_a: bool = False, adjoint_b: bool = False, name: Name = None
) -> Any:
    """The dense product of two matrices, exactly one of which is sparse."""
    if isinstance(b, SparseTensor) and not isinstance(sp_a, SparseTensor):
        return tf.linalg.adjoint(sparse_dense_matmul(b, sp_a, not adjoint_b, not adjoint_a))
    sparse = as_sparse(sp_a)
    dense = convert_to_tensor(b, dtype_hint=sparse.dtype)
    is_matrices = tf.equal(tf.size(sparse.dense_shape), 2) & tf.equal(tf.rank(dense), 2)
    dense = checked(dense, is_matrices, "Both operands of `sparse_dense_matmul` must be matrices.")
    dense = tf.linalg.adjoint(dense) if adjoint_b else dense
    outer, inner = (1, 0) if adjoint_a else (0, 1)
    fits = tf.equal(sparse.dense_shape[inner], tf.shape(dense, dtypes.int64)[0])
    dense = checked(dense, fits, "Cannot multiply A and B because their inner dimensions do not match.")
    targets = checked(sparse.indices[:, outer], sparse.indices >= 0, "A sparse index is negative.")
    values = conj(sparse.values) if adjoint_a else sparse.values
    terms = values[:, None] * tf.gather(dense, sparse.indices[:, inner])
    return tf.math.unsorted_segment_sum(terms, targets, sparse.dense_shape[outer], name=name)
