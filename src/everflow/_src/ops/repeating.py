"""Broadcasting, tiling and repeating."""

from __future__ import annotations

from typing import Any

import numpy as np

import everflow as tf
from everflow._src.core import dtypes
from everflow._src.core.conversion import convert_to_tensor
from everflow._src.core.exports import export
from everflow._src.core.graph import named
from everflow._src.core.lowering import Batch
from everflow._src.core.op import Op, no_gradient
from everflow._src.core.overloads import overloadable
from everflow._src.core.shapes import TensorShape, broadcast_shapes
from everflow._src.core.static import static_items, static_shape
from everflow._src.core.tensor import Tensor
from everflow._src.ops.array_rules import as_index, prepended, shape_of, unknown_dims, vector_items
from everflow._src.ops.families import INDEX, dims_of, normalized_axis

BroadcastTo = Op(
    "BroadcastTo",
    "input: T, shape: Tidx -> output: T",
    types={"Tidx": INDEX},
    kernel=lambda xp, value, shape: xp.broadcast_to(value, shape.tolist()),
    static=["shape"],
    moves=["input"],
)


@BroadcastTo.rule("numpy")
def _broadcast_to(value: Any, shape: Any) -> Any:
    dims = shape.tolist()
    # The gradient of every loss spreads one number, and this way is five times as quick.
    if not value.ndim and shape.ndim == 1 and value.dtype.kind == "f" and min(dims, default=0) > 0:
        return np.ndarray(dims, value.dtype, value.tobytes(), 0, [0] * len(dims))
    return np.broadcast_to(value, dims)


@BroadcastTo.rule("shape")
def _broadcast_to_shape(x: Tensor, shape: Tensor) -> Any:
    wanted = static_shape(shape)
    if wanted.rank is None or x.shape.rank is None:
        return wanted
    kept = TensorShape([None] * (wanted.rank - x.shape.rank) + [None if dim == 1 else dim for dim in x.shape])
    if not wanted.is_compatible_with(kept):
        raise ValueError(f"a tensor of shape {x.shape} cannot be broadcast to {wanted}.")
    return wanted.merge_with(kept)


def _ones_before(dims: Tensor, rank: Any) -> Any:
    """A shape vector brought to `rank` by leading ones."""
    return tf.concat([tf.ones([rank - tf.size(dims)], dims.dtype), dims], 0)


def broadcast_to_grad(g: Tensor, input_like: Tensor) -> Any:
    dims, rank = input_like.shape._dims, g.shape.rank
    if dims is not None and rank is not None and None not in dims:
        axes: Any = [axis for axis, dim in enumerate((1,) * (rank - len(dims)) + dims) if dim == 1]
    else:
        aligned = _ones_before(tf.shape(input_like), tf.rank(g))
        axes = tf.reshape(tf.where(tf.equal(aligned, 1)), [-1])
    return tf.reshape(tf.reduce_sum(g, as_index(axes)), shape_of(input_like))


BroadcastTo.grad = {"input": broadcast_to_grad}


@BroadcastTo.rule("batch")
def _broadcast_to_batch(batch: Batch, x: Tensor, shape: Tensor) -> Any:
    if batch.mapped[1]:
        return NotImplemented
    aligned = tf.reshape(x, prepended(batch.size, _ones_before(tf.shape(x)[1:], tf.size(shape))))
    return BroadcastTo(aligned, prepended(batch.size, shape))


def _broadcast_args(xp: Any, s0: Any, s1: Any) -> Any:
    if s0.ndim != 1 or s1.ndim != 1:
        raise ValueError(f"shapes must be vectors, got tensors of shapes {s0.shape} and {s1.shape}.")
    return np.array(broadcast_shapes(s0.tolist(), s1.tolist()).as_list(), s0.dtype)


def _broadcast_args_shape(s0: Tensor, s1: Tensor) -> Any:
    lengths = [vector.shape.with_rank(1)[0] for vector in (s0, s1)]
    return [None if None in lengths else max(lengths)]


BroadcastArgs = Op(
    "BroadcastArgs",
    "s0: T, s1: T -> r0: T",
    types={"T": INDEX},
    kernel=_broadcast_args,
    shape=_broadcast_args_shape,
    known=lambda s0, s1: broadcast_shapes(static_items(s0), static_items(s1))._dims,
    static=["s0", "s1"],
    grad=no_gradient,
)

Tile: Op = Op(
    "Tile",
    "input: T, multiples: Tmultiples -> output: T",
    types={"Tmultiples": INDEX},
    static=["multiples"],
    moves=["input"],
    batch=lambda batch, x, multiples: NotImplemented if batch.mapped[1] else Tile(x, prepended(1, multiples)),
)


@Tile.rule("kernel")
def _tile(xp: Any, value: Any, multiples: Any) -> Any:
    if multiples.shape != (value.ndim,) or min(multiples.tolist(), default=0) < 0:
        raise ValueError(f"wanted {value.ndim} multiples of 0 or more, got {multiples}.")
    return xp.tile(value, multiples.tolist())


@Tile.rule("shape")
def _tile_shape(x: Tensor, multiples: Tensor) -> Any:
    counts = vector_items(multiples, "multiples")
    if counts is None:
        return unknown_dims(x.shape.rank)
    if x.shape.rank not in (None, len(counts)) or any(count is not None and count < 0 for count in counts):
        raise ValueError(f"wanted a multiple of 0 or more for each axis of shape {x.shape}, got {counts}.")
    pairs = zip(x.shape.with_rank(len(counts)), counts, strict=True)
    return [0 if 0 in pair else None if None in pair else pair[0] * pair[1] for pair in pairs]


def _tile_grad(g: Tensor, input_like: Tensor, multiples: Tensor) -> Any:
    interleaved = tf.reshape(tf.stack([multiples, shape_of(input_like, multiples.dtype)], 1), [-1])
    return tf.reduce_sum(tf.reshape(g, interleaved), tf.range(0, tf.size(interleaved), 2))


Tile.grad = {"input": _tile_grad}


@export("broadcast_to")
@overloadable
def broadcast_to(input: Any, shape: Any, name: str | None = None) -> Any:
    """The tensor repeated along its axes of size 1, and along new leading ones, to have `shape`."""
    return BroadcastTo(input, as_index(shape), name=name)


@export("broadcast_static_shape")
def broadcast_static_shape(shape_x: Any, shape_y: Any) -> TensorShape:
    """The `TensorShape` that two broadcast to."""
    return broadcast_shapes(shape_x, shape_y)


@export("broadcast_dynamic_shape")
@overloadable
def broadcast_dynamic_shape(shape_x: Any, shape_y: Any) -> Any:
    """The shape vector that two broadcast to."""
    return BroadcastArgs(shape_x, shape_y)


@export("tile")
@overloadable
def tile(input: Any, multiples: Any, name: str | None = None) -> Any:
    """The whole tensor repeated `multiples[i]` times along each axis `i`."""
    return Tile(input, as_index(multiples), name=name)


@export("repeat")
def repeat(input: Any, repeats: Any, axis: int | None = None, name: str | None = None) -> Any:
    """Each slice along `axis` repeated, all equally or each by its own count. No `axis` flattens first."""
    x = tf.reshape(input, [-1]) if axis is None else convert_to_tensor(input)
    if not isinstance(axis, int | None):
        raise TypeError(f"`axis` must be a Python int, got {axis!r}.")
    repeats = as_index(repeats)
    if not repeats.dtype.is_integer and repeats.shape.num_elements() != 0:
        raise TypeError(f"`repeats` must be integers, got {repeats.dtype.name}.")
    repeats = tf.cast(repeats, dtypes.int32)
    repeats.shape.with_rank_at_most(1)
    if x.ndim == 0:
        x = tf.reshape(x, [1])
    axis = axis or 0
    if x.ndim is not None:
        axis = normalized_axis(axis, x.ndim)
        if repeats.shape.num_elements() == 1:
            return named(_repeat_evenly(x, tf.reshape(repeats, []), axis), name)
    if repeats.ndim and repeats.shape[0] != 1:
        repeats.shape.assert_is_compatible_with([x.shape[axis]])
    counts = broadcast_to(repeats, [tf.shape(x)[axis]])
    # This adds zero, unless a count is negative, which `tile` refuses.
    counts += tf.size(tile([0], [tf.minimum(tf.reduce_min(counts), 0)]))
    sources = tf.searchsorted(tf.cumsum(counts), tf.range(tf.reduce_sum(counts)), side="right")
    x = tf.reshape(x, shape_of(x))  # so that the gradient is dense
    return tf.gather(x, sources, axis=axis, name=name)


def _repeat_evenly(x: Tensor, count: Tensor, axis: int) -> Any:
    dims = dims_of(x)
    multiples = [1] * (axis + 1) + [count] + [1] * (len(dims) - axis - 1)
    dims[axis] = dims[axis] * count
    return tf.reshape(tile(tf.expand_dims(x, axis + 1), multiples), dims)
