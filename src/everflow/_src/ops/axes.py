"""Reading axis arguments, and lining up or merging leading axes."""

from __future__ import annotations

import math
from typing import Any

import numpy as np

import everflow as tf
from everflow._src.core.lowering import Batch
from everflow._src.core.tensor import Tensor
from everflow._src.ops.families import dims_of, normalized_axis
from everflow._src.ops.repeating import broadcast_to_grad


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


def aligned_batches(batch: Batch, *inputs: Tensor) -> list[Any] | None:
    """Inputs that broadcast, with the mapped axis of each ahead of all their own; None for unknown ranks."""
    ranks: list[Any] = [tensor.shape.rank for tensor in inputs]
    if None in ranks:
        return None
    rank = max(own + (not mapped) for own, mapped in zip(ranks, batch.mapped, strict=True))
    aligned = []
    for tensor, own, mapped in zip(inputs, ranks, batch.mapped, strict=True):
        for _ in range(rank - own if mapped else 0):
            tensor = tf.expand_dims(tensor, 1)
        aligned.append(tensor)
    return aligned


def as_rows(x: Tensor) -> Any:
    """`x` as a matrix, with its last axis kept."""
    if x.shape.rank is None:
        dims = tf.shape(x)
        return tf.reshape(x, [tf.reduce_prod(dims[:-1]), dims[-1]])
    *leading, width = dims_of(x)
    return tf.reshape(x, [math.prod(leading), width])


def summed_to_shape(g: Tensor, like: Tensor) -> Any:
    """The gradient of `like`, given that of `like` broadcast."""
    if like.shape.is_fully_defined() and g.shape == like.shape:
        return g
    return broadcast_to_grad(g, like)
