"""Reductions of ragged tensors, each made from a reduction of segments."""

from __future__ import annotations

import functools
import itertools
import math
from collections.abc import Callable
from typing import Any

import numpy as np

import everflow as tf
from everflow._src.core import dtypes
from everflow._src.core.op import Op, no_gradient
from everflow._src.core.shapes import TensorShape
from everflow._src.core.tensor import Tensor
from everflow._src.core.text import as_text
from everflow._src.ops.array_rules import check_scalar, require_in_range, static_int
from everflow._src.ops.families import INDEX
from everflow._src.ops.ragged import partition as rows
from everflow._src.ops.ragged.joining import Name, static_axes
from everflow._src.ops.ragged.partition import is_ragged

Reducer = Callable[..., Any]


def _join_segments(strings: Any, ids: Any, count: Any, separator: str) -> Any:
    check_scalar(count, "num_segments")
    if strings.shape[: ids.ndim] != ids.shape or count < 0:
        raise ValueError(
            f"Cannot put strings of shape {strings.shape} in {count} segments by {ids.shape} ids."
        )
    require_in_range(np, ids, int(count), "segment_ids")
    inner = strings.shape[ids.ndim :]
    order = np.argsort(ids, None, kind="stable")
    spans = list(itertools.pairwise(np.searchsorted(ids.ravel()[order], np.arange(count + 1)).tolist()))
    columns = strings.reshape(ids.size, math.prod(inner))[order].T.tolist()
    join = separator.encode().join
    joined = [join(column[start:limit]) for start, limit in spans for column in columns]
    return np.array(joined, object).reshape(int(count), *inner)


def _join_shape(strings: Tensor, ids: Tensor, count: Tensor, separator: str) -> TensorShape:
    if ids.shape.rank is None:
        return TensorShape(None)
    return TensorShape([static_int(count)]).concatenate(strings.shape[ids.shape.rank :])


UnsortedSegmentJoin = Op(
    "UnsortedSegmentJoin",
    "inputs: string, segment_ids: Tindices, num_segments: Tnumsegments -> output: string",
    types={"Tindices": INDEX, "Tnumsegments": INDEX},
    defaults={"separator": ""},
    numpy=_join_segments,
    shape=_join_shape,
    grad=no_gradient,
)


def merge_rows(by_segment: Reducer, value: Any, ids: Any, count: Any) -> Any:
    """Reduces the rows that share an id. Each result is as long as the longest of its rows."""
    if not is_ragged(value):
        return by_segment(value, ids, count)
    partition = value._partition
    lengths = partition.lengths()
    if partition.uniform is None:
        merged = rows.from_lengths(tf.maximum(tf.math.unsorted_segment_max(lengths, ids, count), 0))
    else:
        merged = rows.from_uniform(partition.uniform, count)
    starts = tf.gather(merged.splits, ids)
    targets = rows.ranges(starts, starts + lengths)[1]
    return rows.nested(merge_rows(by_segment, value.values, targets, merged.splits[-1]), [merged])


def _along(dense: Reducer, by_segment: Reducer, value: Any, axis: int) -> Any:
    if not is_ragged(value):
        return dense(value, axis)
    partition = value._partition
    if axis == 0:
        ids = tf.zeros([partition.nrows()], partition.dtype)
        return merge_rows(by_segment, value, ids, tf.ones([], partition.dtype)).values
    if axis == 1:
        return merge_rows(by_segment, value.values, partition.rowids(), partition.nrows())
    return rows.nested(_along(dense, by_segment, value.values, axis - 1), [partition])


def _reduce(dense: Reducer, by_segment: Reducer, value: Any, axis: Any, keepdims: bool) -> Any:
    if axis is None:
        total = dense(value.flat_values, None)
        return tf.reshape(total, [1] * rows.rank_of(value, "`keepdims`")) if keepdims else total
    for each in sorted(set(static_axes(axis, value)), reverse=True):
        value = _along(dense, by_segment, value, each)
        value = tf.expand_dims(value, each) if keepdims else value
    return value


def _reducer(dense: Reducer, by_segment: Reducer) -> Reducer:
    def function(input_tensor: Any, axis: Any = None, keepdims: bool = False, name: Name = None) -> Any:
        return _reduce(dense, by_segment, input_tensor, axis, keepdims)

    return function


reduce_sum = _reducer(tf.reduce_sum, tf.math.unsorted_segment_sum)
reduce_prod = _reducer(tf.reduce_prod, tf.math.unsorted_segment_prod)
reduce_max = _reducer(tf.reduce_max, tf.math.unsorted_segment_max)
reduce_min = _reducer(tf.reduce_min, tf.math.unsorted_segment_min)


def reduce_mean(input_tensor: Any, axis: Any = None, keepdims: bool = False, name: Name = None) -> Any:
    return reduce_sum(input_tensor, axis, keepdims) / reduce_sum(tf.ones_like(input_tensor), axis, keepdims)


def reduce_variance(input_tensor: Any, axis: Any = None, keepdims: bool = False, name: Name = None) -> Any:
    if input_tensor.dtype.is_complex:
        raise ValueError("The variance of a ragged tensor of complex numbers is not supported.")
    mean = reduce_mean(input_tensor, axis, keepdims)
    return tf.maximum(reduce_mean(tf.square(input_tensor), axis, keepdims) - tf.square(mean), 0)


def reduce_std(input_tensor: Any, axis: Any = None, keepdims: bool = False, name: Name = None) -> Any:
    return tf.sqrt(reduce_variance(input_tensor, axis, keepdims))


def reduce_logsumexp(input_tensor: Any, axis: Any = None, keepdims: bool = False, name: Name = None) -> Any:
    def shift(keeps: bool) -> Any:
        greatest = tf.stop_gradient(reduce_max(input_tensor, axis, keeps))
        return tf.where(tf.math.is_finite(greatest), greatest, tf.zeros_like(greatest))

    return tf.math.log(reduce_sum(tf.exp(input_tensor - shift(True)), axis, keepdims)) + shift(keepdims)


def reduce_any(input_tensor: Any, axis: Any = None, keepdims: bool = False, name: Name = None) -> Any:
    return reduce_max(tf.cast(input_tensor, dtypes.int32), axis, keepdims) > 0


def reduce_all(input_tensor: Any, axis: Any = None, keepdims: bool = False, name: Name = None) -> Any:
    return reduce_min(tf.cast(input_tensor, dtypes.int32), axis, keepdims) > 0


def reduce_join(
    inputs: Any, axis: Any = None, keepdims: bool = False, separator: str = "", name: Name = None
) -> Any:
    dense = functools.partial(tf.strings.reduce_join, separator=separator)
    by_segment = functools.partial(UnsortedSegmentJoin, separator=as_text(separator))
    return _reduce(dense, by_segment, inputs, axis, keepdims)


def softmax(logits: Any, axis: Any = None, name: Name = None) -> Any:
    axis = -1 if axis is None else axis
    powers = tf.exp(logits - reduce_max(logits, axis, keepdims=True))
    return powers / reduce_sum(powers, axis, keepdims=True)
