"""Arithmetic on gradients, which may be tensors, `IndexedSlices` or tensor lists."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import numpy as np

import everflow as tf
from everflow._src.core import dtypes
from everflow._src.core.op import Op, no_gradient
from everflow._src.core.static import static_value
from everflow._src.core.tensor import EagerTensor, Tensor, handle_of
from everflow._src.ops.arithmetic import AddV2
from everflow._src.ops.indexed_slices import IndexedSlices
from everflow._src.ops.resources import ReadVariableOp

DIFFERENTIABLE = frozenset(
    {dtype for dtype in dtypes.BY_NUMPY.values() if dtype.is_floating or dtype.is_complex}
    | {dtypes.resource, dtypes.variant}
)


def dense(gradient: Any) -> Any:
    return tf.convert_to_tensor(gradient) if type(gradient) is IndexedSlices else gradient


def zero_gradient(tensor: Tensor) -> Any:
    """The gradient of a tensor that nothing depends on. For a handle it is shaped like the variable."""
    if tensor.dtype is dtypes.resource:
        return tf.zeros_like(read_handle(tensor))
    return tf.zeros_like(tensor)


def read_handle(resource: Tensor) -> Tensor:
    return ReadVariableOp(resource, dtype=handle_of(resource).dtype)


def add_gradients(a: Any, b: Any) -> Any:
    """The sum of two gradients of one tensor. Two sets of slices stay slices."""
    if type(a) is EagerTensor and type(b) is EagerTensor and a.dtype.size:
        return AddV2.on_pair(a, b, "add")
    if type(a) is IndexedSlices and type(b) is IndexedSlices:
        indices = [a.indices, b.indices]
        if a.indices.dtype is not b.indices.dtype:
            indices = [tf.cast(part, dtypes.int64) for part in indices]
        return IndexedSlices(tf.concat([a.values, b.values], 0), tf.concat(indices, 0), a.dense_shape)
    return tf.add_n([a, b]) if a.dtype is dtypes.variant else dense(a) + dense(b)


def unbroadcast(gradient: Any, like: Tensor, operands: Sequence[Tensor]) -> Any:
    """Sums a gradient over the axes along which `like` was broadcast against the other operands."""
    if (
        type(gradient) is EagerTensor
        and type(like) is EagerTensor
        and gradient._value.shape == like._value.shape
    ):
        return gradient
    have, want = gradient.shape._dims, like.shape._dims
    if have == want and want is not None and None not in want:
        return gradient
    axes = _broadcast_axes(like, operands)
    if axes is None or have is None or want is None:
        return _unbroadcast_at_run_time(gradient, like)
    added = len(have) - len(want)
    if added < 0 or any(
        old is not None and new is not None and old != new != 1
        for old, new in zip(have[added:], want, strict=True)
    ):
        raise ValueError(f"A gradient of shape {gradient.shape} does not fit a tensor of shape {like.shape}.")
    if axes := [axis + added for axis in axes]:
        gradient = tf.reduce_sum(gradient, axes, keepdims=True)
    return tf.reduce_sum(gradient, list(range(added))) if added else gradient


def _broadcast_axes(like: Tensor, operands: Sequence[Tensor]) -> list[int] | None:
    """The axes of `like` that may have been stretched, or None if that depends on unknown sizes."""
    dims = like.shape._dims
    others = [other.shape._dims for other in operands if other is not like]
    if dims is None or None in others:
        return None
    axes = []
    for axis, dim in enumerate(dims):
        back = len(dims) - axis
        if dim in (1, None) and any(len(other) >= back and other[-back] != 1 for other in others):  # type: ignore[arg-type, index]
            if dim is None:
                return None
            axes.append(axis)
    return axes


def _unbroadcast_at_run_time(gradient: Tensor, like: Tensor) -> Tensor:
    shape = tf.shape(like)
    axes, _ = BroadcastGradientArgs(shape, tf.shape(gradient))
    result = tf.reshape(tf.reduce_sum(gradient, axes), shape)
    result.set_shape(like.shape)
    return result


def _summed_axes(own: np.ndarray, other: np.ndarray) -> np.ndarray:
    rank = max(len(own), len(other))
    mine, theirs = ([1] * (rank - len(dims)) + dims.tolist() for dims in (own, other))
    if mine == theirs:
        return np.zeros(0, own.dtype)
    np.broadcast_shapes(mine, theirs)
    return np.array([axis for axis, dim in enumerate(mine) if dim == 1], own.dtype)


def _gradient_args_shape(s0: Tensor, s1: Tensor) -> list[Any]:
    a, b = static_value(s0), static_value(s1)
    return (
        [[None], [None]] if a is None or b is None else [_summed_axes(a, b).shape, _summed_axes(b, a).shape]
    )


BroadcastGradientArgs = Op(
    "BroadcastGradientArgs",
    "s0: T, s1: T -> r0: T, r1: T",
    numpy=lambda s0, s1: (_summed_axes(s0, s1), _summed_axes(s1, s0)),
    shape=_gradient_args_shape,
    static=["s0", "s1"],
    grad=no_gradient,
)
