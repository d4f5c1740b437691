"""Choosing elements by a condition, and making masks."""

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
from everflow._src.core.static import static_value
from everflow._src.core.tensor import Tensor
from everflow._src.ops.array_rules import as_index, check_scalar, past_batch, scalar, shape_of, static_int
from everflow._src.ops.families import INDEX, NUMERIC, array_function, elementwise, normalized_axis

SelectV2: Op = elementwise(
    "SelectV2",
    "condition: bool, t: T, e: T -> output: T",
    None,
    **array_function("where"),
    moves=["t", "e"],
    grad={
        "t": lambda g, condition: SelectV2(condition, g, scalar(0, g.dtype)),
        "e": lambda g, condition: SelectV2(condition, scalar(0, g.dtype), g),
    },
)

Where = Op(
    "Where",
    "input: T -> index: int64",
    types={"T": NUMERIC | {dtypes.bool_}},
    numpy=lambda value: np.argwhere(value).astype(np.int64, copy=False),
    grad=no_gradient,
)


@Where.rule("shape")
def _where_shape(condition: Tensor) -> Any:
    value = static_value(condition)
    return [None if value is None else int(np.count_nonzero(value)), condition.shape.rank]


OneHot = Op(
    "OneHot",
    "indices: TI, depth: int32, on_value: T, off_value: T -> output: T",
    types={"TI": INDEX | {dtypes.uint8, dtypes.int8}},
    defaults={"axis": -1},
    static=["depth"],
    grad=no_gradient,
)


def _one_hot_axis(axis: int, rank: int) -> int:
    if not -1 <= axis <= rank:
        raise ValueError(f"`axis` must be -1 or between 0 and {rank}, got {axis}.")
    return rank if axis == -1 else axis


@OneHot.rule("kernel")
def _one_hot(xp: Any, indices: Any, depth: Any, on_value: Any, off_value: Any, axis: int) -> Any:
    if depth.ndim or on_value.ndim or off_value.ndim or depth < 0:
        raise ValueError("`depth`, `on_value` and `off_value` must be scalars, and `depth` 0 or more.")
    axis = _one_hot_axis(axis, indices.ndim)
    classes = xp.arange(depth.item(), dtype=np.int32).reshape((depth.item(),) + (1,) * (indices.ndim - axis))
    return xp.where(xp.expand_dims(indices, axis) == classes, on_value, off_value)


@OneHot.rule("shape")
def _one_hot_shape(indices: Tensor, depth: Tensor, on_value: Tensor, off_value: Tensor, axis: int) -> Any:
    for value, name in ((depth, "depth"), (on_value, "on_value"), (off_value, "off_value")):
        check_scalar(value, name)
    if indices.shape.rank is None:
        return None
    dims = indices.shape.as_list()
    dims.insert(_one_hot_axis(axis, len(dims)), static_int(depth))
    return dims


@OneHot.rule("batch")
def _one_hot_batch(batch: Batch, *inputs: Tensor, axis: int) -> Any:
    return NotImplemented if any(batch.mapped[1:]) else OneHot(*inputs, axis=past_batch(axis))


@export("where")
@overloadable
def where(condition: Any, x: Any = None, y: Any = None, name: str | None = None) -> Any:
    """`x` where `condition` holds and `y` elsewhere. With neither, the coordinates where it holds."""
    if x is not None and y is not None:
        return SelectV2(condition, x, y, name=name)
    if x is not None or y is not None:
        raise ValueError("x and y must both be non-None or both be None.")
    return Where(convert_to_tensor(condition, dtype_hint=dtypes.bool_), name=name)


@export("boolean_mask")
@overloadable
def boolean_mask(tensor: Any, mask: Any, axis: Any = None, name: str | None = "boolean_mask") -> Any:
    """The slices where `mask` holds. The mask's axes, which start at `axis`, become one."""
    tensor, mask = convert_to_tensor(tensor), convert_to_tensor(mask)
    if not mask.ndim:
        raise ValueError(f"`mask` must have a known rank of 1 or more, got shape {mask.shape}.")
    if axis is None:
        axis = 0
    elif (known_axis := static_int(as_index(axis))) is not None:
        axis = known_axis if tensor.ndim is None else normalized_axis(known_axis, tensor.ndim)
    if isinstance(axis, int):
        tensor.shape[axis : axis + mask.ndim].assert_is_compatible_with(mask.shape)
    dims = shape_of(tensor)
    if mask.ndim > 1:
        merged = tf.reduce_prod(dims[axis : axis + mask.ndim], keepdims=True)
        dims = tf.concat([dims[:axis], merged, dims[axis + mask.ndim :]], 0)
        mask = tf.reshape(mask, [-1])
    tensor = tf.reshape(tensor, dims)  # even where nothing changes, so that the gradient is dense
    return tf.gather(tensor, tf.squeeze(Where(mask), 1), axis=axis, name=name)


@export("one_hot")
@overloadable
def one_hot(
    indices: Any,
    depth: Any,
    on_value: Any = None,
    off_value: Any = None,
    axis: int | None = None,
    dtype: Any = None,
    name: str | None = None,
) -> Any:
    """A new axis of size `depth` that holds `on_value` at each index and `off_value` elsewhere."""
    dtype = None if dtype is None else dtypes.as_dtype(dtype)
    on, off = (
        None if value is None else convert_to_tensor(value, None, dtype) for value in (on_value, off_value)
    )
    kinds = {dtype, *(value.dtype for value in (on, off) if value is not None)} - {None}
    if len(kinds) > 1:
        names = " and ".join(sorted(kind.name for kind in kinds))
        raise TypeError(f"`on_value`, `off_value` and `dtype` must agree, got {names}.")
    dtype = kinds.pop() if kinds else dtypes.float32
    if dtype is dtypes.string and (on is None or off is None):
        raise TypeError("Strings need both `on_value` and `off_value`.")
    on = scalar(1, dtype) if on is None else on
    off = scalar(0, dtype) if off is None else off
    depth = as_index(depth) if type(depth) is int else depth
    return OneHot(indices, depth, on, off, axis=-1 if axis is None else axis, name=name or "one_hot")


@export("sequence_mask")
def sequence_mask(
    lengths: Any, maxlen: Any = None, dtype: Any = dtypes.bool_, name: str | None = None
) -> Any:
    """A new last axis of size `maxlen` whose first `lengths` elements are true."""
    lengths = convert_to_tensor(lengths)
    if maxlen is None:
        maxlen = tf.maximum(tf.reduce_max(lengths), scalar(0, lengths.dtype))
    maxlen = convert_to_tensor(maxlen)
    check_scalar(maxlen, "maxlen")
    mask = tf.range(maxlen, dtype=maxlen.dtype) < tf.cast(tf.expand_dims(lengths, -1), maxlen.dtype)
    return named(mask if dtype is None else tf.cast(mask, dtype), name)
