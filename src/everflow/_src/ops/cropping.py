"""A box of one size from each element of a batch, at a corner of its own: `Slice`, vectorised."""

from __future__ import annotations

import functools
from typing import Any

import numpy as np

import everflow as tf
from everflow._src.core.lowering import Batch, Lowering, require
from everflow._src.core.op import Op, Rule
from everflow._src.core.static import static_shape
from everflow._src.core.tensor import Tensor
from everflow._src.ops.array_rules import all_stacked, prepended, shape_of, zeros


def _check_corners(xp: Any, corners: Any, whole: tuple[int, ...], box: tuple[int, ...]) -> None:
    if not corners.shape[1:] == (len(whole),) == (len(box),):
        raise ValueError(f"`begin` and `size` must be vectors of length {len(whole)}.")
    fits = (corners >= 0) & (corners <= np.subtract(whole, box))

    def message() -> str:
        return f"a slice of size {box} from {corners[np.argmin(fits.all(1))]} does not fit in shape {whole}."

    require(xp, fits, message)


def _all_boxes(array: Any, box: tuple[int, ...], writeable: bool) -> Any:
    """A view that is indexed by an element of the batch and a corner."""
    axes: Any = range(1, array.ndim)
    return np.lib.stride_tricks.sliding_window_view(array, box, axes, writeable=writeable)


def _crop(value: Any, corners: Any, size: Any) -> Any:
    box = tuple(size.tolist())
    _check_corners(np, corners, value.shape[1:], box)
    return _all_boxes(value, box, writeable=False)[(np.arange(len(value)), *corners.T)]


def _crop_xla(cx: Lowering, value: Any, corners: Any, size: Any) -> Any:
    box = tuple(size.tolist())
    _check_corners(cx.jnp, corners, value.shape[1:], box)
    return cx.jax.vmap(functools.partial(cx.lax.dynamic_slice, slice_sizes=box))(value, corners)


def _uncrop(boxes: Any, corners: Any, size: Any) -> Any:
    result = zeros(np, (len(boxes), *size.tolist()), boxes.dtype)
    _all_boxes(result, boxes.shape[1:], writeable=True)[(np.arange(len(boxes)), *corners.T)] = boxes
    return result


def _uncrop_xla(cx: Lowering, boxes: Any, corners: Any, size: Any) -> Any:
    blank = cx.jnp.zeros(size.tolist(), boxes.dtype)
    return cx.jax.vmap(functools.partial(cx.lax.dynamic_update_slice, blank))(boxes, corners)


def _cropping_op(name: str, numpy: Rule, xla: Rule, adjoint: Rule) -> Op:
    def grad(g: Tensor, input_like: Tensor, begin: Tensor) -> Any:
        return adjoint(g, begin, shape_of(input_like, begin.dtype)[1:])

    def batched(batch: Batch, x: Tensor, begin: Tensor, size: Tensor) -> Any:
        if batch.mapped[2]:
            return NotImplemented
        x, begin = all_stacked(batch, 2)
        outer = tf.shape(x, size.dtype)[:2]
        x, begin = (tf.reshape(y, prepended(tf.reduce_prod(outer), tf.shape(y)[2:])) for y in (x, begin))
        return tf.reshape(op(x, begin, size), tf.concat([outer, size], 0))

    op = Op(
        name,
        "input: T, begin: Index, size: Index -> output: T",
        numpy=numpy,
        xla=xla,
        shape=lambda x, begin, size: x.shape[:1].concatenate(static_shape(size)),
        static=["size"],
        grad={"input": grad},
        batch=batched,
    )
    return op


CropEach: Op = _cropping_op("_CropEach", _crop, _crop_xla, lambda *inputs: UncropEach(*inputs))
UncropEach: Op = _cropping_op("_UncropEach", _uncrop, _uncrop_xla, lambda *inputs: CropEach(*inputs))
