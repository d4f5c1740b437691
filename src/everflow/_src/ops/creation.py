"""Tensors filled with one value, and sequences of numbers."""

from __future__ import annotations

import math
from typing import Any

import numpy as np

import everflow as tf
from everflow._src.core import dtypes
from everflow._src.core.conversion import convert_to_tensor
from everflow._src.core.dtypes import DType
from everflow._src.core.exports import export
from everflow._src.core.graph import named
from everflow._src.core.handles import Opaque
from everflow._src.core.lowering import Batch
from everflow._src.core.op import Op, no_gradient
from everflow._src.core.overloads import maps_over, overloadable
from everflow._src.core.static import Static, static_shape, static_value
from everflow._src.core.tensor import SymbolicTensor, Tensor, handle_of
from everflow._src.ops import array_rules
from everflow._src.ops.array_rules import as_index, check_scalar, prepended, refuse_layout, scalar
from everflow._src.ops.families import INDEX, NUMERIC, REAL, normalized_axis, same_shape


def _fill_grad(g: Tensor) -> Any:
    return tf.reduce_sum(g)


Fill = Op(
    "Fill",
    "dims: index_type, value: T -> output: T",
    types={"index_type": INDEX},
    static=["dims"],
    grad={"value": _fill_grad},
)


@Fill.rule("kernel")
def _fill(xp: Any, dims: Any, value: Any) -> Any:
    if dims.ndim > 1 or value.shape not in ((), (1,)):
        raise ValueError(f"wanted a vector and a scalar, got shapes {dims.shape} and {value.shape}.")
    return xp.full(dims.tolist(), value.reshape(()) if value.ndim else value, value.dtype)


@Fill.rule("shape")
def _fill_shape(dims: Tensor, value: Tensor) -> Any:
    check_scalar(value, "value")
    return static_shape(dims)


@Fill.rule("batch")
def _fill_batch(batch: Batch, dims: Tensor, value: Tensor) -> Any:
    if batch.mapped[0]:
        return NotImplemented
    column = tf.reshape(value, prepended(batch.size, ones_like(dims)))
    return tf.broadcast_to(column, prepended(batch.size, dims))


def _zeros_like(xp: Any, value: Any) -> Any:
    if isinstance(value, Opaque):
        return value.zeros_like()  # type: ignore[attr-defined]
    return array_rules.zeros(xp, value.shape, value.dtype)


def _zeros_like_shape(x: Tensor) -> Static:
    handle = handle_of(x)
    return Static(x.shape, handle.zeroed() if hasattr(handle, "zeroed") else handle)


ZerosLike = Op(
    "ZerosLike",
    "x: T -> y: T",
    kernel=_zeros_like,
    shape=_zeros_like_shape,
    grad=no_gradient,
    elementwise=True,
)

OnesLike = Op(
    "OnesLike",
    "x: T -> y: T",
    types={"T": NUMERIC | {dtypes.bool_}},
    kernel=lambda xp, value: xp.ones(value.shape, value.dtype),
    numpy=lambda value: np.ones(value.shape, value.dtype) if value.ndim else value.dtype.type(1),
    shape=same_shape,
    grad=no_gradient,
    elementwise=True,
)

Range = Op(
    "Range",
    "start: Tidx, limit: Tidx, delta: Tidx -> output: Tidx",
    types={"Tidx": REAL - {dtypes.uint8}},
    static=["start", "limit", "delta"],
    grad=no_gradient,
)


def _range_length(start: Any, limit: Any, delta: Any) -> int:
    first, last, step = start.item(), limit.item(), delta.item()
    if step == 0:
        raise ValueError("Requires delta != 0.")
    if first > last if step > 0 else first < last:
        order, sign = ("<=", ">") if step > 0 else (">=", "<")
        raise ValueError(f"Requires start {order} limit when delta {sign} 0: {first}/{last}")
    if isinstance(step, int):
        return -((first - last) // step)
    with np.errstate(all="ignore"):
        length = abs(((limit - start) / delta).item())
    if not length < 2**63:
        raise ValueError(f"there is no finite range from {first} to {last} in steps of {step}.")
    return math.ceil(length)


@Range.rule("kernel")
def _range(xp: Any, start: Any, limit: Any, delta: Any) -> Any:
    count = _range_length(start, limit, delta)
    if start.dtype.kind in "iu":
        return xp.arange(start.item(), limit.item(), delta.item(), start.dtype)
    return xp.arange(count).astype(start.dtype) * delta + start


@Range.rule("shape")
def _range_shape(*bounds: Tensor) -> Any:
    for bound, name in zip(bounds, ("start", "limit", "delta"), strict=True):
        check_scalar(bound, name)
    values = [static_value(bound) for bound in bounds]
    return [None if any(value is None for value in values) else _range_length(*values)]


@export("fill")
@overloadable
def fill(dims: Any, value: Any, name: str | None = None, layout: Any = None) -> Any:
    """A tensor of shape `dims` in which every element is `value`."""
    refuse_layout(layout)
    return Fill(as_index(dims), convert_to_tensor(value), name=name)


def _filled(shape: Any, value: Tensor, name: str | None) -> Any:
    dims = as_index(shape)
    if dims.dtype not in INDEX:
        dims = convert_to_tensor(shape, dtypes.int32)
    return Fill(dims, value, name=name)


@export("zeros")
@overloadable
def zeros(shape: Any, dtype: Any = dtypes.float32, name: str | None = None, layout: Any = None) -> Any:
    """A tensor of zeros, or of empty strings."""
    refuse_layout(layout)
    return _filled(shape, scalar(0, dtypes.as_dtype(dtype)), name or "zeros")


@export("ones")
@overloadable
def ones(shape: Any, dtype: Any = dtypes.float32, name: str | None = None, layout: Any = None) -> Any:
    """A tensor of ones."""
    refuse_layout(layout)
    dtype = dtypes.as_dtype(dtype)
    if dtype is dtypes.string:
        raise TypeError("`tf.ones` needs a numeric or boolean dtype, got string.")
    return _filled(shape, scalar(1, dtype), name or "ones")


def _like(op: Op, make: Any, input: Any, dtype: Any, name: str | None) -> Any:
    input = convert_to_tensor(input)
    dtype = input.dtype if dtype is None else dtypes.as_dtype(dtype)
    # A static shape frees the result from its model, which then need not be computed at all.
    is_static = isinstance(input, SymbolicTensor) and input.shape.is_fully_defined()
    if dtype is input.dtype and (dtype is dtypes.variant or not is_static):
        return op(input, name=name)
    return make(array_rules.shape_of(input), dtype, name)


@export("zeros_like")
@maps_over("input")
def zeros_like(input: Any, dtype: Any = None, name: str | None = None, layout: Any = None) -> Any:
    """Zeros with the shape of `input`, and its dtype unless another is given."""
    refuse_layout(layout)
    return _like(ZerosLike, zeros, input, dtype, name or "zeros_like")


@export("ones_like")
@maps_over("input")
def ones_like(input: Any, dtype: Any = None, name: str | None = None, layout: Any = None) -> Any:
    """Ones with the shape of `input`, and its dtype unless another is given."""
    refuse_layout(layout)
    return _like(OnesLike, ones, input, dtype, name or "ones_like")


_RANGE_DTYPES: list[DType] = [
    dtypes.int32,
    dtypes.int64,
    dtypes.float16,
    dtypes.bfloat16,
    dtypes.float32,
    dtypes.float64,
]


@export("range")
def range_(
    start: Any, limit: Any = None, delta: Any = 1, dtype: Any = None, name: str | None = "range"
) -> Any:
    """The numbers from `start` up to but not including `limit`. With one argument, from 0 up to that."""
    if limit is None:
        start, limit = 0, start
    if dtype is None:
        bounds = [as_index(bound) for bound in (start, limit, delta)]
        if odd := [bound.dtype.name for bound in bounds if bound.dtype not in _RANGE_DTYPES]:
            raise TypeError(f"`tf.range` cannot infer its dtype from a bound of {odd[0]}. Pass `dtype`.")
        dtype = max([bound.dtype for bound in bounds], key=_RANGE_DTYPES.index)
    else:
        dtype = dtypes.as_dtype(dtype)
        bounds = [b if isinstance(b, Tensor) else convert_to_tensor(b, dtype) for b in (start, limit, delta)]
    return Range(*[bound if bound.dtype is dtype else tf.cast(bound, dtype) for bound in bounds], name=name)


@export("linspace")
def linspace(start: Any, stop: Any, num: Any, name: str | None = None, axis: Any = 0) -> Any:
    """`num` evenly spaced values from `start` to `stop`, both included, along a new axis."""
    start = convert_to_tensor(start)
    stop = convert_to_tensor(stop, start.dtype)
    num = tf.cast(num, dtypes.int32)
    ends_shape = tf.broadcast_dynamic_shape(tf.shape(start), tf.shape(stop))
    start, stop = (tf.expand_dims(tf.broadcast_to(end, ends_shape), axis) for end in (start, stop))
    if start.shape.rank is not None and isinstance(axis, int):
        along = [-1 if i == normalized_axis(axis, start.shape.rank) else 1 for i in range(start.shape.rank)]
    else:
        along = tf.where(tf.equal(range_(tf.rank(start)), axis % tf.rank(start)), -1, 1)
    places = tf.reshape(range_(num), along)
    intervals = tf.maximum(num - 1, 1)
    step = (stop - start) / tf.cast(intervals, start.dtype)
    start, stop = tf.cast(start, step.dtype), tf.cast(stop, step.dtype)
    inner = start + step * tf.cast(places, step.dtype)
    # The ends are exact, whatever the rounding of the steps.
    result = tf.where(tf.equal(places, 0), start, tf.where(tf.equal(places, intervals), stop, inner))
    return named(result, name)


@export("meshgrid")
def meshgrid(*args: Any, **kwargs: Any) -> list[Any]:
    """One grid of coordinates for each vector given. `indexing` is "xy" (Cartesian) or "ij" (matrix)."""
    indexing = kwargs.pop("indexing", "xy")
    kwargs.pop("name", None)
    if kwargs:
        raise TypeError(f"'{next(iter(kwargs))}' is an invalid keyword argument for `tf.meshgrid`.")
    if indexing not in ("xy", "ij"):
        raise ValueError(f"`indexing` must be 'xy' or 'ij', got {indexing!r}.")
    axes = list(range(len(args)))
    if indexing == "xy" and len(args) > 1:
        axes[:2] = 1, 0
    lines = [
        tf.reshape(vector, [-1 if i == axis else 1 for i in range(len(args))])
        for vector, axis in zip(args, axes, strict=True)
    ]
    grid_shape = [tf.size(lines[axis]) for axis in axes]
    return [tf.broadcast_to(line, grid_shape) for line in lines]
