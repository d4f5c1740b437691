"""Axis and shape arguments of the ops that reduce or scan."""

from __future__ import annotations

import functools
from typing import Any

import numpy as np

import everflow as tf
from everflow._src.core.static import static_value
from everflow._src.core.tensor import EagerTensor, Tensor, wrap
from everflow._src.ops.families import normalized_axis


@functools.lru_cache(maxsize=1024)
def index_constant(value: int | tuple[int, ...]) -> EagerTensor:
    """A shared int32 tensor, which saves converting the same axes at every call. Graphs embed it."""
    return wrap(np.array(value, np.int32))


def shape_of(tensor: Tensor) -> Any:
    """`tf.shape(tensor)`, with no op where the shape is static."""
    dims: Any = tensor.shape._dims
    return tf.shape(tensor) if dims is None or None in dims else index_constant(dims)


def listed_axes(axes: Any, rank: int) -> list[int]:
    """The value of an axes input, counted from the front. Raises ValueError for bad or repeated ones."""
    listed = [normalized_axis(axis, rank) for axis in np.ravel(axes).tolist()]
    if len(set(listed)) != len(listed):
        raise ValueError(f"the axes {listed} name a dimension twice.")
    return listed


def single_axis(axis: Any, rank: int) -> int:
    if axis.ndim:
        raise ValueError(f"the axis must be a scalar, got a tensor of shape {axis.shape}.")
    return normalized_axis(axis.item(), rank)


def batched_axes(axes: Tensor, stacked: Tensor) -> Any:
    """The axes of `stacked` that stand for `axes` of each of its elements."""
    value, rank = static_value(axes), stacked.shape.rank
    if value is None or rank is None:
        return tf.where(axes < 0, axes, axes + 1)
    return np.reshape(np.array(listed_axes(value, rank - 1), np.int32) + 1, value.shape)
