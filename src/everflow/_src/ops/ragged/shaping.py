"""The versions of public functions that take or give a `DynamicRaggedShape`."""

from __future__ import annotations

from typing import Any

import everflow as tf
from everflow._src.core import dtypes
from everflow._src.ops.checks import checked
from everflow._src.ops.ragged import partition as rows
from everflow._src.ops.ragged.broadcasting import flat_operands
from everflow._src.ops.ragged.dynamic_shape import DynamicRaggedShape
from everflow._src.ops.ragged.joining import Name


def _as_shape(shape: Any, dtype: Any) -> DynamicRaggedShape:
    return shape if isinstance(shape, DynamicRaggedShape) else DynamicRaggedShape((), shape, dtype)


def shape(input: Any, out_type: Any = None, name: Name = None) -> DynamicRaggedShape:
    return DynamicRaggedShape.from_tensor(input, out_type or dtypes.int32)


def fill(dims: Any, value: Any, name: Name = None, layout: Any = None) -> Any:
    return dims.filled(value)


def zeros(shape: Any, dtype: Any = dtypes.float32, name: Name = None, layout: Any = None) -> Any:
    return shape.filled(tf.zeros([], dtype))


def ones(shape: Any, dtype: Any = dtypes.float32, name: Name = None, layout: Any = None) -> Any:
    return shape.filled(tf.ones([], dtype))


def reshape(tensor: Any, shape: Any, name: Name = None) -> Any:
    if rows.is_ragged(shape):
        raise TypeError("`shape` must be a dense vector or a DynamicRaggedShape, got a RaggedTensor.")
    flat = tensor.flat_values if rows.is_ragged(tensor) else tensor
    if isinstance(shape, DynamicRaggedShape):
        return shape.holding(tf.reshape(flat, shape.inner_shape, name))
    return tf.reshape(flat, shape, name)


def _broadcast(value: Any, shape: DynamicRaggedShape) -> Any:
    """`value`, broadcast together with a tensor of `shape`."""
    model = shape.filled(False)
    if rows.is_ragged(value):
        value = value.with_row_splits_dtype(shape.dtype)
    partitions, (flat, other) = (
        flat_operands(value, model) if shape.row_partitions or rows.is_ragged(value) else ([], (value, model))
    )
    return rows.nested(
        tf.broadcast_to(flat, tf.broadcast_dynamic_shape(tf.shape(flat), tf.shape(other))), partitions
    )


def broadcast_dynamic_shape(shape_x: Any, shape_y: Any) -> DynamicRaggedShape:
    dtype = next(each.dtype for each in (shape_x, shape_y) if isinstance(each, DynamicRaggedShape))
    shape_x, shape_y = _as_shape(shape_x, dtype), _as_shape(shape_y, dtype)
    if shape_x.dtype is not shape_y.dtype:
        raise ValueError(
            f"The shapes must have one dtype, got {shape_x.dtype.name} and {shape_y.dtype.name}."
        )
    return DynamicRaggedShape.from_tensor(_broadcast(shape_x.filled(False), shape_y), dtype)


def broadcast_to(input: Any, shape: Any, name: Name = None) -> Any:
    input = rows.as_tensor(input)
    shape = _as_shape(shape, rows.splits_dtype([input]))
    if None not in (input.shape.rank, shape.rank) and input.shape.rank > shape.rank:
        raise ValueError(f"Cannot broadcast a tensor of rank {input.shape.rank} to the shape {shape}.")
    result = _broadcast(input, shape)
    flat = result.flat_values if rows.is_ragged(result) else result
    # Had the input stretched the shape, there would be more elements.
    fits = tf.equal(tf.size(flat, shape.dtype), tf.reduce_prod(shape.inner_shape))
    flat = checked(flat, fits, "Unable to broadcast: the tensor is larger than the shape.")
    return shape.holding(tf.reshape(flat, shape.inner_shape))
