"""Shapes of stacks of vectors and matrices, as plain integers wherever tracing knows them."""

from __future__ import annotations

import functools
from collections.abc import Sequence
from typing import Any

import everflow as tf
from everflow._src.core import dtypes
from everflow._src.core.shapes import broadcast_shapes
from everflow._src.ops.families import dims_of


def size_of(x: Any, axis: int) -> Any:
    known = x.shape[axis]
    return tf.shape(x)[axis] if known is None else known


def leading_shape(x: Any, rank: int) -> Any:
    """The shape without its last `rank` sizes: a list if the rank is known, otherwise a tensor."""
    sizes = tf.shape(x) if x.shape.rank is None else dims_of(x)
    return sizes[:-rank] if rank else sizes


def extended(leading: Any, *sizes: Any) -> Any:
    """The shape `leading` followed by `sizes`."""
    if isinstance(leading, list):
        return [*leading, *sizes]
    return tf.concat([leading, tf.stack(sizes)], 0) if sizes else leading


def regrouped(x: Any, rank: int, *sizes: Any) -> Any:
    """`x` with its last `rank` axes reshaped to `sizes`."""
    return tf.reshape(x, extended(leading_shape(x, rank), *sizes))


def common_shape(shapes: Sequence[Any]) -> Any:
    """What lists of sizes and shape tensors broadcast to."""
    if all(isinstance(shape, list) and all(type(size) is int for size in shape) for shape in shapes):
        return functools.reduce(broadcast_shapes, shapes, tf.TensorShape([])).as_list()
    vectors = [tf.convert_to_tensor(shape, dtypes.int32) for shape in shapes]
    return functools.reduce(tf.broadcast_dynamic_shape, vectors)


def stacked_to(x: Any, leading: Any, rank: int) -> Any:
    """`x` with all but its last `rank` axes broadcast to `leading`."""
    shape = extended(leading, *[size_of(x, axis) for axis in range(-rank, 0)])
    is_plain = isinstance(shape, list) and all(type(size) is int for size in shape)
    return x if is_plain and x.shape == shape else tf.broadcast_to(x, tf.cast(shape, dtypes.int32))


def stacked_alike(tensors: Sequence[Any], rank: int = 2) -> list[Any]:
    """The tensors with all but their last `rank` axes broadcast against each other."""
    leading = common_shape([leading_shape(x, rank) for x in tensors])
    known = functools.reduce(broadcast_shapes, [x.shape[:-rank] for x in tensors])
    results = [stacked_to(x, leading, rank) for x in tensors]
    for result, x in zip(results, tensors, strict=True):
        result.set_shape(known.concatenate([x.shape[axis] for axis in range(-rank, 0)]))
    return results


def permuted_rows(matrices: Any, order: Any) -> Any:
    """The matrices whose row `i` is row `order[..., i]` of those given. The leading axes broadcast."""
    if order.shape.rank == 1:
        return tf.gather(matrices, order, axis=-2)
    matrices, order = stacked_alike([matrices, order[..., None]])
    rows, columns = size_of(matrices, -2), size_of(matrices, -1)
    count = tf.reduce_prod(tf.shape(matrices)[:-2])
    flat = tf.reshape(matrices, [count, rows, columns])
    result = tf.reshape(tf.gather(flat, tf.reshape(order, [count, rows]), batch_dims=1), tf.shape(matrices))
    result.set_shape(matrices.shape)
    return result


def adjoint_if(wanted: bool, matrices: Any) -> Any:
    return tf.linalg.adjoint(matrices) if wanted else matrices
