"""Sums of chosen rows: `tf.sparse.segment_*` and `tf.nn.embedding_lookup_sparse`."""

from __future__ import annotations

from collections.abc import Callable, Collection
from typing import Any

import numpy as np

import everflow as tf
from everflow._src.core import dtypes
from everflow._src.core.dtypes import DType
from everflow._src.core.exports import export
from everflow._src.core.op import Op
from everflow._src.core.shapes import TensorShape
from everflow._src.core.tensor import Tensor
from everflow._src.ops.array_rules import require_in_range
from everflow._src.ops.checks import checked
from everflow._src.ops.families import FLOAT, INDEX, REAL
from everflow._src.ops.indexed_slices import IndexedSlices
from everflow._src.ops.segments import SegmentSum
from everflow._src.ops.sparse.tensor import SparseTensor

# The power of a segment's size by which each combiner divides its sum.
_POWERS = {"sum": 0.0, "mean": 1.0, "sqrtn": 0.5}


def _along_rows(vector: Any, like: Any) -> Any:
    """A vector, shaped to scale the rows of `like`."""
    if like.shape.rank is not None:
        return tf.reshape(vector, [-1] + [1] * (like.shape.rank - 1))
    return tf.reshape(vector, tf.concat([[-1], tf.ones([tf.rank(like) - 1], dtypes.int32)], 0))


def _segment_op(name: str, types: Collection[DType], power: float) -> Op:
    def kernel(data: Any, indices: Any, ids: Any, sparse_gradient: bool) -> Any:
        if not data.ndim or indices.ndim != 1 or indices.shape != ids.shape:
            raise ValueError("`data` must have rows, and `indices` and `segment_ids` be vectors of one size.")
        require_in_range(np, indices, len(data))
        sums = SegmentSum.host_kernel(data[indices], ids)
        if not power:
            return sums
        sizes = np.maximum(np.bincount(ids), 1).reshape(-1, *[1] * (data.ndim - 1))
        return (sums / sizes**power).astype(data.dtype)

    def shape(data: Tensor, indices: Tensor, ids: Tensor, sparse_gradient: bool) -> TensorShape:
        indices.shape.with_rank(1).assert_is_compatible_with(ids.shape)
        return TensorShape([None]).concatenate(data.shape.with_rank_at_least(1)[1:])

    def grad(
        g: Tensor, data_like: Tensor, indices: Tensor, segment_ids: Tensor, sparse_gradient: bool
    ) -> Any:
        shares = tf.gather(g, segment_ids)
        if power:
            sizes = tf.gather(SegmentSum(tf.ones_like(segment_ids), segment_ids), segment_ids)
            shares /= _along_rows(tf.cast(sizes, g.dtype) ** power, shares)
        if not sparse_gradient:
            return tf.math.unsorted_segment_sum(shares, indices, tf.shape(data_like)[0])
        distinct = tf.unique(tf.sort(indices))[0]
        sums = tf.math.unsorted_segment_sum(shares, tf.searchsorted(distinct, indices), tf.size(distinct))
        return IndexedSlices(sums, distinct, tf.shape(data_like))

    return Op(
        name,
        "data: T, indices: Tidx, segment_ids: Tsegmentids -> output: T",
        types={"T": types, "Tidx": INDEX, "Tsegmentids": INDEX},
        defaults={"sparse_gradient": False},
        numpy=kernel,
        shape=shape,
        grad={"data": grad},
    )


SparseSegmentSum = _segment_op("SparseSegmentSum", REAL, _POWERS["sum"])
SparseSegmentMean = _segment_op("SparseSegmentMean", FLOAT, _POWERS["mean"])
SparseSegmentSqrtN = _segment_op("SparseSegmentSqrtN", FLOAT, _POWERS["sqrtn"])


def _segment_function(op: Op, function_name: str, what: str) -> Callable[..., Any]:
    def function(
        data: Any,
        indices: Any,
        segment_ids: Any,
        num_segments: Any = None,
        name: str | None = None,
        sparse_gradient: bool = False,
    ) -> Any:
        result = op(data, indices, segment_ids, sparse_gradient=bool(sparse_gradient), name=name)
        if num_segments is None:
            return result
        return tf.math.unsorted_segment_sum(result, tf.range(tf.shape(result)[0]), num_segments)

    function.__name__ = function.__qualname__ = function_name
    function.__doc__ = f"For each of the sorted `segment_ids`, {what} of the rows of `data` at `indices`."
    return function


segment_sum = export("sparse.segment_sum")(_segment_function(SparseSegmentSum, "segment_sum", "the sum"))
segment_mean = export("sparse.segment_mean")(_segment_function(SparseSegmentMean, "segment_mean", "the mean"))
segment_sqrt_n = export("sparse.segment_sqrt_n")(
    _segment_function(SparseSegmentSqrtN, "segment_sqrt_n", "the sum, over the root of the number,")
)


def _rows_and_values(value: Any, name: str) -> tuple[Any, Any]:
    if isinstance(value, SparseTensor):
        return value.indices[:, 0], value.values
    if isinstance(value, tf.RaggedTensor):
        return value.value_rowids(), value.values
    raise TypeError(f"`{name}` must be a SparseTensor or a RaggedTensor, got {type(value).__name__}.")


@export("nn.embedding_lookup_sparse")
def embedding_lookup_sparse(
    params: Any,
    sp_ids: Any,
    sp_weights: Any,
    combiner: str | None = None,
    max_norm: Any = None,
    name: str | None = None,
    allow_fast_lookup: bool = False,
) -> Any:
    """For each row of ids, the weighted "sum", "mean" (the default) or "sqrtn" of their embeddings."""
    combiner = "mean" if combiner is None else combiner
    if combiner not in _POWERS:
        raise ValueError(f"`combiner` must be one of 'mean', 'sqrtn' or 'sum', got {combiner!r}.")
    segments, ids = _rows_and_values(sp_ids, "sp_ids")
    embeddings = tf.nn.embedding_lookup(params, ids, max_norm)
    dtype = embeddings.dtype
    if dtype in FLOAT and dtype.size == 2:
        embeddings = tf.cast(embeddings, dtypes.float32)
    if sp_weights is None:
        weights = tf.ones_like(ids, embeddings.dtype)
    else:
        weights = tf.cast(_rows_and_values(sp_weights, "sp_weights")[1], embeddings.dtype)
        weights.shape.assert_is_compatible_with(ids.shape)
        weights = checked(weights, tf.equal(tf.size(weights), tf.size(ids)), "Each id must have one weight.")
        embeddings *= _along_rows(weights, embeddings)
    result = SegmentSum(embeddings, segments)
    if combiner != "sum":
        totals = (
            SegmentSum(weights, segments) if combiner == "mean" else tf.sqrt(SegmentSum(weights**2, segments))
        )
        result = tf.math.divide_no_nan(result, _along_rows(totals, result))
    return tf.cast(result, dtype, name)


@export("nn.safe_embedding_lookup_sparse")
def safe_embedding_lookup_sparse(
    embedding_weights: Any,
    sparse_ids: Any,
    sparse_weights: Any = None,
    combiner: str = "mean",
    default_id: int | None = None,
    max_norm: Any = None,
    name: str | None = None,
    allow_fast_lookup: bool = False,
) -> Any:
    """As `embedding_lookup_sparse`, ignoring negative ids. An empty row gets `default_id`'s, or 0."""
    ids, weights = (
        x.to_sparse() if isinstance(x, tf.RaggedTensor) else x for x in (sparse_ids, sparse_weights)
    )
    rows_shape = ids.dense_shape[:-1]
    ids = tf.sparse.reshape(ids, [tf.reduce_prod(rows_shape), ids.dense_shape[-1]])
    is_valid = ids.values >= 0
    if weights is not None:
        if combiner != "sum":
            is_valid &= weights.values > 0
        weights, _ = tf.sparse.fill_empty_rows(tf.sparse.retain(ids.with_values(weights.values), is_valid), 1)
    ids, was_empty = tf.sparse.fill_empty_rows(tf.sparse.retain(ids, is_valid), default_id or 0)
    result = embedding_lookup_sparse(embedding_weights, ids, weights, combiner, max_norm)
    if default_id is None:
        result = tf.where(_along_rows(was_empty, result), tf.zeros_like(result), result)
    shaped = tf.reshape(result, tf.concat([rows_shape, tf.shape(result, dtypes.int64)[1:]], 0), name)
    if sparse_ids.shape.rank and result.shape.rank:
        shaped.set_shape(sparse_ids.shape[:-1].concatenate(result.shape[1:]))
    return shaped
