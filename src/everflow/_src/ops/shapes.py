"""Reading and changing a tensor's shape."""

from __future__ import annotations

import math
from typing import Any

import numpy as np

import everflow as tf
from everflow._src.core import dtypes
from everflow._src.core.exports import export
from everflow._src.core.lowering import Batch, Unmapped
from everflow._src.core.op import Op, no_gradient
from everflow._src.core.overloads import overloadable
from everflow._src.core.shapes import TensorShape
from everflow._src.core.static import static_items
from everflow._src.core.tensor import Tensor
from everflow._src.ops.array_rules import as_index
from everflow._src.ops.families import INDEX, scalar_shape

Shape: Op = Op(
    "Shape",
    "input: T -> output: out_type",
    types={"out_type": INDEX},
    defaults={"out_type": dtypes.int32},
    kernel=lambda xp, value, out_type: np.array(value.shape, out_type.numpy),
    shape=lambda x, out_type: [x.shape.rank],
    known=lambda x, out_type: x.shape._dims,
    allocates=True,
    grad=no_gradient,
    batch=lambda batch, x, out_type: Unmapped(Shape(x, out_type=out_type)[1:]),
)

Size = Op(
    "Size",
    "input: T -> output: out_type",
    types={"out_type": INDEX},
    defaults={"out_type": dtypes.int32},
    kernel=lambda xp, value, out_type: np.array(value.size, out_type.numpy),
    shape=scalar_shape,
    known=lambda x, out_type: x.shape.num_elements(),
    allocates=True,
    grad=no_gradient,
)


@Size.rule("batch")
def _size_batch(batch: Batch, x: Tensor, out_type: Any) -> Any:
    return Unmapped(tf.reduce_prod(Shape(x, out_type=out_type)[1:]))


Rank: Op = Op(
    "Rank",
    "input: T -> output: int32",
    kernel=lambda xp, value: np.array(value.ndim, np.int32),
    shape=scalar_shape,
    known=lambda x: x.shape.rank,
    grad=no_gradient,
    batch=lambda batch, x: Unmapped(Rank(x) - 1),
)

Reshape: Op = Op(
    "Reshape",
    "tensor: T, shape: Tshape -> output: T",
    types={"Tshape": INDEX},
    static=["shape"],
    moves=["tensor"],
    grad={"tensor": lambda g, tensor_like: Reshape(g, Shape(tensor_like))},
)


@Reshape.rule("kernel")
def _reshape(xp: Any, value: Any, shape: Any) -> Any:
    dims = shape.tolist() if shape.ndim == 1 else [shape.item()]
    if dims and min(dims) < 0:
        dims = _resolved(dims, value.shape)
    return value.reshape(dims)


@Reshape.rule("shape")
def _reshape_shape(tensor: Tensor, shape: Tensor) -> TensorShape:
    if shape.shape.rank not in (None, 0, 1):
        raise ValueError(f"`shape` must be a vector, got a tensor of shape {shape.shape}.")
    dims = static_items(shape)
    return TensorShape(None if dims is None else _resolved(dims, tensor.shape._dims))


def _resolved(dims: list[Any], old: tuple[Any, ...] | None) -> list[Any]:
    """The requested dimensions with -1 worked out, or None in its place where it cannot be."""
    if dims.count(-1) > 1 or any(dim is not None and dim < -1 for dim in dims):
        raise ValueError(f"a shape takes sizes of 0 or more and at most one -1, got {dims}.")
    if old is None or None in old or None in dims:
        return [None if dim == -1 else dim for dim in dims]
    if -1 in dims:
        # Zeros that both shapes have cancel, so an empty batch can be reshaped like any other.
        have = math.prod(dim for dim in old if dim or 0 not in dims)
        missing = have // math.prod(dim for dim in dims if dim > 0)
        resolved = [missing if dim == -1 else dim for dim in dims]
    else:
        resolved = dims
    if math.prod(resolved) != math.prod(old):
        wanted = "requires a multiple of" if -1 in dims else "has"
        raise ValueError(
            f"cannot reshape to {dims}: the input is a tensor with {math.prod(old)} values, "
            f"but the requested shape {wanted} {abs(math.prod(dims))}."
        )
    return resolved


@Reshape.rule("batch")
def _reshape_batch(batch: Batch, tensor: Tensor, shape: Tensor) -> Any:
    if batch.mapped[1]:
        return NotImplemented
    return Reshape(tensor, tf.concat([Shape(tensor, out_type=shape.dtype)[:1], Reshape(shape, [-1])], 0))


def _ensured(shape: TensorShape, wanted: TensorShape) -> TensorShape:
    if not shape.is_compatible_with(wanted):
        raise ValueError(f"Shape of tensor {shape} is not compatible with expected shape {wanted}.")
    return shape.merge_with(wanted)


def _ensure_shape(xp: Any, value: Any, shape: TensorShape) -> Any:
    _ensured(TensorShape.of(value.shape), shape)
    return value


EnsureShape: Op = Op(
    "EnsureShape",
    "input: T -> output: T",
    kernel=_ensure_shape,
    shape=lambda x, shape: _ensured(x.shape, shape),
    moves=["input"],
    grad=lambda g: g,
    sparse_upstream=True,
    batch=lambda batch, x, shape: EnsureShape(x, shape=TensorShape([None]).concatenate(shape)),
)


@export("ensure_shape")
def ensure_shape(x: Any, shape: Any, name: str | None = None) -> Any:
    """The same tensor with `shape` added to its static shape, which is checked when it runs."""
    return EnsureShape(x, shape=TensorShape(shape), name=name)


@export("shape_n")
def shape_n(input: Any, out_type: Any = dtypes.int32, name: str | None = None) -> list[Any]:
    """The shape of each tensor of a list."""
    return [shape(tensor, out_type, name) for tensor in input]


@export("shape")
@overloadable
def shape(input: Any, out_type: Any = None, name: str | None = None) -> Any:
    """The shape of a tensor, as a vector."""
    return Shape(input, out_type=dtypes.as_dtype(out_type or dtypes.int32), name=name)


@export("size")
@overloadable
def size(input: Any, out_type: Any = None, name: str | None = None) -> Any:
    """The number of elements of a tensor."""
    return Size(input, out_type=dtypes.as_dtype(out_type or dtypes.int32), name=name)


@export("rank")
@overloadable
def rank(input: Any, name: str | None = None) -> Any:
    """The number of axes of a tensor."""
    return Rank(input, name=name)


@export("reshape")
@overloadable
def reshape(tensor: Any, shape: Any, name: str | None = None) -> Any:
    """The same elements in another shape. One dimension may be -1, and is worked out."""
    return Reshape(tensor, as_index(shape), name=name)
