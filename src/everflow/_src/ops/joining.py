"""Joining tensors and taking them apart."""

from __future__ import annotations

import functools
import itertools
import numbers
import operator
from collections.abc import Sequence
from typing import Any

import numpy as np

import everflow as tf
from everflow._src.core import dtypes
from everflow._src.core.conversion import (
    convert_to_tensor,
    holds_tensors,
    register_tensor_conversion_function,
)
from everflow._src.core.dtypes import DType
from everflow._src.core.exports import export
from everflow._src.core.lowering import Batch
from everflow._src.core.op import Op
from everflow._src.core.overloads import overloadable
from everflow._src.core.shapes import TensorShape
from everflow._src.core.static import static_items
from everflow._src.core.tensor import EagerTensor, Operand, Tensor
from everflow._src.ops.array_rules import all_stacked, as_index, past_batch, static_int, unknown_dims
from everflow._src.ops.families import INDEX, normalized_axis

Pack: Op = Op(
    "Pack",
    "values: N*T -> output: T",
    defaults={"axis": 0},
    xla=lambda cx, *values, axis: cx.jnp.stack(values, axis),
    moves=["values"],
    grad={"values": lambda g, needs, axis: list(Unpack(g, num=len(needs), axis=axis))},
    batch=lambda batch, *values, axis: Pack(*all_stacked(batch, len(values)), axis=past_batch(axis)),
)


@Pack.rule("numpy")
def _pack(*values: Any, axis: int) -> Any:
    if not hasattr(values[0], "dtype"):  # scalar variants, such as datasets
        return np.fromiter(values, object)
    if axis == 0 and values[0].dtype.kind != "O":
        return np.array(values, values[0].dtype)  # several times quicker than `stack` on small values
    return np.stack(values, axis)


@Pack.rule("shape")
def _pack_shape(*values: Tensor, axis: int) -> Any:
    shape = functools.reduce(TensorShape.merge_with, [value.shape for value in values])
    if shape.rank is None:
        return shape
    dims = shape.as_list()
    dims.insert(normalized_axis(axis, shape.rank + 1), len(values))
    return dims


Unpack: Op = Op(
    "Unpack",
    "value: T -> output: num*T",
    defaults={"axis": 0},
    moves=["value"],
    grad=lambda g, axis: Pack(*g, axis=axis),
    batch=lambda batch, value, num, axis: Unpack(value, num=num, axis=past_batch(axis)),
)


@Unpack.rule("kernel")
def _unpack(xp: Any, value: Any, num: int, axis: int) -> Any:
    axis = normalized_axis(axis, value.ndim)
    if value.shape[axis] != num:
        raise ValueError(f"axis {axis} of shape {value.shape} does not have size {num}.")
    before = (slice(None),) * axis
    return [value[(*before, i, ...)] for i in range(num)]


@Unpack.rule("shape")
def _unpack_shape(value: Tensor, num: int, axis: int) -> Any:
    if value.shape.rank is None:
        return [None] * num
    dims = value.shape.as_list()
    if dims.pop(normalized_axis(axis, len(dims))) not in (None, num):
        raise ValueError(f"axis {axis} of shape {value.shape} does not have size {num}.")
    return [dims] * num


ConcatV2 = Op(
    "ConcatV2",
    "values: N*T, axis: Tidx -> output: T",
    types={"Tidx": INDEX},
    kernel=lambda xp, *values: xp.concatenate(values[:-1], values[-1].item()),
    static=["axis"],
    moves=["values"],
)


def _with_dim(shape: TensorShape, axis: int, size: int | None) -> TensorShape:
    if shape.rank is None:
        return shape
    dims = shape.as_list()
    dims[normalized_axis(axis, len(dims))] = size
    return TensorShape.of(tuple(dims))


@ConcatV2.rule("shape")
def _concat_shape(*inputs: Tensor) -> Any:
    shapes = [value.shape for value in inputs[:-1]]
    ranks = {shape.rank for shape in shapes} - {None}
    if len(ranks) > 1:
        raise ValueError(f"the tensors must have one rank, got shapes {', '.join(map(str, shapes))}.")
    if 0 in ranks:
        raise ValueError("Can't concatenate scalars (use tf.stack instead).")
    axis = static_int(inputs[-1])
    if axis is None or not ranks:
        return unknown_dims(min(ranks, default=None))  # type: ignore[type-var]
    others = functools.reduce(TensorShape.merge_with, [_with_dim(shape, axis, None) for shape in shapes])
    sizes = [shape[axis] for shape in shapes]
    return _with_dim(others, axis, None if None in sizes else sum(sizes))


def _concat_grad(g: Tensor, values_like: Sequence[Tensor], axis: Tensor) -> list[Any]:
    known_axis = static_int(axis)
    sizes = [None if known_axis is None else like.shape[known_axis] for like in values_like]
    if None in sizes:
        pairs = zip(values_like, sizes, strict=True)
        sizes = [tf.shape(like)[axis] if size is None else size for like, size in pairs]
    return list(SplitV(g, as_index(sizes), tf.cast(axis, dtypes.int32), num_split=len(sizes)))


ConcatV2.grad = {"values": _concat_grad}


@ConcatV2.rule("batch")
def _concat_batch(batch: Batch, *inputs: Tensor) -> Any:
    if batch.mapped[-1]:
        return NotImplemented
    return ConcatV2(*all_stacked(batch, len(inputs) - 1), past_batch(inputs[-1]))


def _rejoined(g: list[Tensor], split_dim: Tensor) -> Any:
    return concat(g, split_dim)


Split = Op(
    "Split",
    "split_dim: int32, value: T -> output: num_split*T",
    static=["split_dim"],
    moves=["value"],
    grad={"value": _rejoined},
)

SplitV = Op(
    "SplitV",
    "value: T, size_splits: Tlen, split_dim: int32 -> output: num_split*T",
    types={"Tlen": INDEX | {dtypes.int8}},
    static=["size_splits", "split_dim"],
    moves=["value"],
    grad={"value": _rejoined},
)


def _pieces(value: Any, axis: int, sizes: list[int]) -> list[Any]:
    before = (slice(None),) * axis
    bounds = itertools.pairwise(itertools.accumulate(sizes, initial=0))
    return [value[(*before, slice(start, stop))] for start, stop in bounds]


def _equal_size(total: int | None, count: int) -> Any:
    if count < 1 or (total is not None and total % count):
        raise ValueError(
            f"the number of pieces, {count}, must be positive and divide the size {total} evenly."
        )
    return None if total is None else total // count


def _resolved_sizes(sizes: list[Any], total: int | None, count: int) -> list[Any]:
    """The sizes with -1 worked out, or None in its place where it cannot be."""
    if len(sizes) != count or sizes.count(-1) > 1 or any(size is not None and size < -1 for size in sizes):
        raise ValueError(f"wanted {count} sizes of 0 or more, with at most one -1, got {sizes}.")
    if total is None or None in sizes:
        return [None if size == -1 else size for size in sizes]
    rest = total - sum(size for size in sizes if size > 0)
    if rest < 0 or (rest and -1 not in sizes):
        raise ValueError(f"the sizes {sizes} do not add up to that of the axis, {total}.")
    return [rest if size == -1 else size for size in sizes]


@Split.rule("kernel")
def _split(xp: Any, split_dim: Any, value: Any, num_split: int) -> Any:
    axis = normalized_axis(split_dim.item(), value.ndim)
    return _pieces(value, axis, [_equal_size(value.shape[axis], num_split)] * num_split)


@SplitV.rule("kernel")
def _split_v(xp: Any, value: Any, size_splits: Any, split_dim: Any, num_split: int) -> Any:
    axis = normalized_axis(split_dim.item(), value.ndim)
    return _pieces(value, axis, _resolved_sizes(size_splits.ravel().tolist(), value.shape[axis], num_split))


@Split.rule("shape")
def _split_shape(split_dim: Tensor, value: Tensor, num_split: int) -> Any:
    axis, rank = static_int(split_dim), value.shape.rank
    if axis is None or rank is None:
        return [unknown_dims(rank)] * num_split
    size = _equal_size(value.shape[normalized_axis(axis, rank)], num_split)
    return [_with_dim(value.shape, axis, size)] * num_split


@SplitV.rule("shape")
def _split_v_shape(value: Tensor, size_splits: Tensor, split_dim: Tensor, num_split: int) -> Any:
    axis, rank = static_int(split_dim), value.shape.rank
    if axis is None or rank is None:
        return [unknown_dims(rank)] * num_split
    sizes = static_items(size_splits) or [None] * num_split
    sizes = _resolved_sizes(sizes, value.shape[normalized_axis(axis, rank)], num_split)
    return [_with_dim(value.shape, axis, size) for size in sizes]


@Split.rule("batch")
def _split_batch(batch: Batch, split_dim: Tensor, value: Tensor, num_split: int) -> Any:
    return NotImplemented if batch.mapped[0] else Split(past_batch(split_dim), value, num_split=num_split)


@SplitV.rule("batch")
def _split_v_batch(
    batch: Batch, value: Tensor, size_splits: Tensor, split_dim: Tensor, num_split: int
) -> Any:
    if any(batch.mapped[1:]):
        return NotImplemented
    return SplitV(value, size_splits, past_batch(split_dim), num_split=num_split)


def _first_dtype(values: Sequence[Any]) -> DType | None:
    """The dtype of the first tensor or variable in nested sequences."""
    for value in values:
        dtype = _first_dtype(value) if isinstance(value, list | tuple) else getattr(value, "dtype", None)
        if isinstance(dtype, DType):
            return dtype
    return None


def _packed(values: Sequence[Any], dtype: DType | None, name: str | None, as_ref: bool = False) -> Any:
    """The conversion of a sequence that holds tensors. Those of another dtype are cast to one asked for."""
    if not holds_tensors(values):
        return NotImplemented
    wanted = dtype or _first_dtype(values)
    parts = []
    for value in values:
        if not isinstance(value, Operand):
            part = convert_to_tensor(value, wanted)
        elif (part := convert_to_tensor(value)).dtype is not wanted and dtype is not None:
            part = tf.cast(part, dtype)
        parts.append(part)
    return Pack(*parts, name=name or "packed")


register_tensor_conversion_function((list, tuple), _packed, priority=99)


@export("stack")
@overloadable
def stack(values: Any, axis: int = 0, name: str | None = "stack") -> Any:
    """Joins tensors of one shape along a new axis."""
    if axis == 0 and not (type(values) is list and set(map(type, values)) == {EagerTensor}):
        return convert_to_tensor(values, name=name)
    values = list(values)
    axis = operator.index(axis)
    if axis and (rank := convert_to_tensor(values[0]).ndim) is not None:
        normalized_axis(axis, rank + 1)
    return Pack(*values, axis=axis, name=name)


@export("unstack")
def unstack(value: Any, num: int | None = None, axis: int = 0, name: str | None = "unstack") -> list[Any]:
    """The slices of a tensor along an axis, as a list. Their number must be static, or given as `num`."""
    value = convert_to_tensor(value)
    if num is None:
        shape = value.shape
        num = None if shape.rank is None else shape[normalized_axis(axis, shape.rank)]
        if num is None:
            raise ValueError(f"Cannot infer argument `num` from shape {shape}. Pass it to `tf.unstack`.")
    return list(Unpack(value, num=operator.index(num), axis=operator.index(axis), name=name) or ())


@export("concat")
@overloadable
def concat(values: Any, axis: Any, name: str | None = "concat") -> Any:
    """Joins tensors along an axis that they have."""
    if not isinstance(values, list | tuple):
        values = [values]
    if len(values) == 1:
        return tf.identity(values[0], name=name)
    if not values:
        raise ValueError("`tf.concat` needs at least one tensor, got an empty list.")
    return ConcatV2(*values, as_index(axis), name=name)


@export("split")
@overloadable
def split(
    value: Any, num_or_size_splits: Any, axis: Any = 0, num: int | None = None, name: str | None = "split"
) -> list[Any]:
    """Cuts a tensor along an axis, into a number of equal pieces or into pieces of the sizes given."""
    axis = as_index(axis) if type(axis) is int else axis
    if isinstance(num_or_size_splits, numbers.Integral):
        return list(Split(axis, value, num_split=int(num_or_size_splits), name=name))
    sizes = as_index(num_or_size_splits)
    if sizes.ndim == 0:
        raise ValueError(
            "`num_or_size_splits` must be a Python int or a vector of sizes, got a scalar tensor."
        )
    if num is None and (num := sizes.shape[0]) is None:
        raise ValueError(
            f"Cannot infer argument `num` from sizes of shape {sizes.shape}. Pass it to `tf.split`."
        )
    return list(SplitV(value, sizes, axis, num_split=num, name=name) or ())


@export("parallel_stack")
def parallel_stack(values: Any, name: str | None = "parallel_stack") -> Any:
    """`tf.stack` along the first axis. As in TensorFlow, it is only for graphs."""
    if tf.executing_eagerly():
        raise RuntimeError("tf.parallel_stack() is not compatible with eager execution. Use `tf.stack`.")
    return stack(list(values), name=name)
