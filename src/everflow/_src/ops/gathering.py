"""Picking slices by index."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import Any

import numpy as np

import everflow as tf
from everflow._src.core import dtypes
from everflow._src.core.exports import export
from everflow._src.core.lowering import Batch
from everflow._src.core.op import Op
from everflow._src.core.overloads import overloadable
from everflow._src.core.shapes import TensorShape
from everflow._src.core.tensor import Operand, Tensor
from everflow._src.ops.array_rules import (
    as_index,
    past_batch,
    require_in_range,
    shape_of,
    static_int,
    unknown_dims,
)
from everflow._src.ops.families import INDEX, normalized_axis
from everflow._src.ops.indexed_slices import IndexedSlices

GatherV2 = Op(
    "GatherV2",
    "params: Tparams, indices: Tindices, axis: Taxis -> output: Tparams",
    types={"Tindices": INDEX | {dtypes.int16}, "Taxis": INDEX},
    defaults={"batch_dims": 0},
    kernel=lambda xp, params, indices, axis, batch_dims: take(xp, params, indices, axis.item(), batch_dims),
    static=["axis"],
    moves=["params"],
    flops=lambda node: node.outputs[0].shape.num_elements() or 0,  # the rest of `params` is not touched
)


def _gathered_dims(params: Sequence[Any], indices: Sequence[Any], axis: int, batch_dims: int) -> list[Any]:
    axis = normalized_axis(axis, len(params))
    if not -len(indices) <= batch_dims <= len(indices):
        raise ValueError(f"`batch_dims` is {batch_dims}, but the indices have only {len(indices)} axes.")
    batch_dims += len(indices) if batch_dims < 0 else 0
    if batch_dims > axis:
        raise ValueError(f"`batch_dims` ({batch_dims}) must be less than or equal to `axis` ({axis}).")
    shared = TensorShape(params[:batch_dims]).merge_with(indices[:batch_dims])
    return [*shared, *params[batch_dims:axis], *indices[batch_dims:], *params[axis + 1 :]]


def take(xp: Any, params: Any, indices: Any, axis: int, batch_dims: int) -> Any:
    """The kernel of a gather."""
    axis = normalized_axis(axis, params.ndim)
    size = params.shape[axis]
    require_in_range(xp, indices, size)
    if not batch_dims and size:
        if xp is not np:
            return xp.take(params, indices, axis, mode="clip")
        if params.flags.c_contiguous:
            return params.take(indices, axis)
        return params[(*[slice(None)] * axis, indices, ...)]  # `take` would first copy all of a view
    dims = _gathered_dims(params.shape, indices.shape, axis, batch_dims)
    if 0 in dims or not size:
        return xp.zeros(dims, params.dtype)
    batch_dims += indices.ndim if batch_dims < 0 else 0
    count, inner = math.prod(params.shape[:batch_dims]), math.prod(params.shape[axis + 1 :])
    firsts = xp.arange(math.prod(params.shape[:axis])).reshape(count, -1, 1) * size
    rows = firsts + indices.reshape(count, 1, -1)
    return xp.take(params.reshape(-1, inner), rows, 0, mode="clip").reshape(dims)


def gathered_shape(params: TensorShape, indices: TensorShape, axis: int | None, batch_dims: int) -> Any:
    if params.rank is None or indices.rank is None:
        return None
    if axis is None:
        return unknown_dims(params.rank - 1 + (-batch_dims if batch_dims < 0 else indices.rank - batch_dims))
    return _gathered_dims(params.as_list(), indices.as_list(), axis, batch_dims)


@GatherV2.rule("shape")
def _gather_shape(params: Tensor, indices: Tensor, axis: Tensor, batch_dims: int) -> Any:
    return gathered_shape(params.shape, indices.shape, static_int(axis), batch_dims)


def gathered_rows(g: Tensor, indices: Tensor, dense_shape: Tensor) -> IndexedSlices:
    """The gradient of a gather along the first axis."""
    if indices.ndim != 1:
        indices = tf.reshape(indices, as_index([-1]))
        g = tf.reshape(g, tf.concat([shape_of(indices, dense_shape.dtype), dense_shape[1:]], 0))
    return IndexedSlices(g, indices, dense_shape)


def gathered_slices(g: Tensor, indices: Tensor, dims: Tensor, axis: Any, batch_dims: Any) -> Any:
    """The dense gradient of any gather from a tensor of shape `dims`. The axes count from the front."""
    count, outer = tf.reduce_prod(dims[:batch_dims]), tf.reduce_prod(dims[batch_dims:axis])
    size, inner = dims[axis], tf.reduce_prod(dims[axis + 1 :])
    picks = tf.reduce_prod(shape_of(indices, dims.dtype)[batch_dims:])
    firsts = tf.reshape(tf.range(count * outer) * size, [count, outer, 1])
    rows = firsts + tf.reshape(tf.cast(indices, dims.dtype), [count, 1, picks])
    g = tf.reshape(g, [count, outer, picks, inner])
    return tf.reshape(tf.math.unsorted_segment_sum(g, rows, count * outer * size), dims)


def _gather_grad(g: Tensor, params_like: Tensor, indices: Tensor, axis: Tensor, batch_dims: Any) -> Any:
    dims, known_axis = shape_of(params_like), static_int(axis)
    if known_axis == 0 and not batch_dims:
        return gathered_rows(g, indices, dims)
    if known_axis is not None and params_like.ndim:
        from_front = known_axis % params_like.ndim
    else:
        from_front = tf.cast(axis, dtypes.int32) % tf.size(dims)
    if batch_dims < 0:
        batch_dims += tf.rank(indices)
    return gathered_slices(g, indices, dims, from_front, batch_dims)


GatherV2.grad = {"params": _gather_grad}


@GatherV2.rule("batch")
def _gather_batch(batch: Batch, params: Tensor, indices: Tensor, axis: Tensor, batch_dims: int) -> Any:
    if batch.mapped[2]:
        return NotImplemented
    if not batch_dims and not batch.mapped[1]:
        return GatherV2(params, indices, past_batch(axis))
    if not batch_dims and not batch.mapped[0]:
        known_axis = static_int(axis)
        if known_axis == 0:
            return GatherV2(params, indices, axis)
        if known_axis is not None and params.ndim and indices.ndim:
            front = known_axis % params.ndim
            others = [i for i in range(params.ndim + indices.ndim - 1) if i != front]
            return tf.transpose(GatherV2(params, indices, axis), [front, *others])
    return GatherV2(batch.stacked(0), batch.stacked(1), past_batch(axis), batch_dims=past_batch(batch_dims))


def is_variable(value: Any) -> bool:
    return isinstance(value, Operand) and not isinstance(value, Tensor)


@export("gather")
@overloadable
def gather(
    params: Any,
    indices: Any,
    validate_indices: Any = None,
    axis: Any = None,
    batch_dims: int = 0,
    name: str | None = None,
) -> Any:
    """The slices of `params` at `indices` along `axis`. The first `batch_dims` axes of both are paired."""
    axis = as_index(batch_dims if axis is None else axis)
    if batch_dims and static_int(axis) == 0:
        batch_dims = 0  # no axis lies before the first, and TensorFlow then pairs none
    if is_variable(params) and static_int(axis) == 0:
        return params.sparse_read(indices, name=name)
    return GatherV2(params, indices, axis, batch_dims=batch_dims, name=name)
