"""Slices whose size is fixed and whose place is a value, so that they compile."""

from __future__ import annotations

from typing import Any

import everflow as tf
from everflow._src.core.lowering import Lowering
from everflow._src.core.op import Op
from everflow._src.core.tensor import Tensor
from everflow._src.ops.families import INDEX, same_shape


def _check(input: Any, update: Any, indices: Any) -> None:
    is_smaller = all(part <= whole for part, whole in zip(update.shape, input.shape, strict=False))
    if not (is_smaller and update.ndim == input.ndim and indices.shape == (input.ndim,)):
        raise ValueError(
            f"an input of shape {input.shape} takes an update of its rank that is no larger, and an index "
            f"for each axis. Got an update of shape {update.shape} and indices of shape {indices.shape}."
        )


def _updated(input: Any, update: Any, indices: Any) -> Any:
    _check(input, update, indices)
    sizes = zip(indices.tolist(), input.shape, update.shape, strict=True)
    starts = [min(max(start, 0), whole - part) for start, whole, part in sizes]
    result = input.copy()
    result[tuple(slice(start, start + part) for start, part in zip(starts, update.shape, strict=True))] = (
        update
    )
    return result


def _lowered(cx: Lowering, input: Any, update: Any, indices: Any) -> Any:
    _check(input, update, indices)
    return cx.lax.dynamic_update_slice(input, update, list(cx.jnp.maximum(indices, 0)))


def _update_grad(g: Tensor, update_like: Tensor, indices: Tensor) -> Any:
    size = tf.shape(update_like, indices.dtype)
    return tf.slice(g, tf.clip_by_value(indices, 0, tf.shape(g, indices.dtype) - size), size)


XlaDynamicUpdateSlice = Op(
    "XlaDynamicUpdateSlice",
    "input: T, update: T, indices: Tindices -> output: T",
    types={"Tindices": INDEX},
    numpy=_updated,
    xla=_lowered,
    shape=same_shape,
    grad={
        "input": lambda g, update_like, indices: XlaDynamicUpdateSlice(
            g, tf.zeros_like(update_like), indices
        ),
        "update": _update_grad,
    },
)
