"""Adding, removing and reordering axes."""

from __future__ import annotations

import operator
from collections.abc import Sequence
from typing import Any

import numpy as np

import everflow as tf
from everflow._src.core.conversion import convert_to_tensor
from everflow._src.core.exports import export
from everflow._src.core.lowering import Batch
from everflow._src.core.op import Op
from everflow._src.core.overloads import overloadable
from everflow._src.core.tensor import Tensor, wrap
from everflow._src.ops.array_rules import (
    as_index,
    past_batch,
    prepended,
    shape_of,
    static_int,
    static_ints,
    unknown_dims,
    vector_items,
)
from everflow._src.ops.families import INDEX, normalized_axis


def _reshaped_back(g: Tensor, input_like: Tensor) -> Any:
    return tf.reshape(g, shape_of(input_like))


def _expanded(dims: tuple[Any, ...], axis: int) -> tuple[Any, ...]:
    axis = normalized_axis(axis, len(dims) + 1)
    return (*dims[:axis], 1, *dims[axis:])


ExpandDims: Op = Op(
    "ExpandDims",
    "input: T, dim: Tdim -> output: T",
    types={"Tdim": INDEX},
    kernel=lambda xp, value, dim: value.reshape(_expanded(value.shape, dim.item())),
    static=["dim"],
    moves=["input"],
    grad={"input": _reshaped_back},
    batch=lambda batch, x, dim: NotImplemented if batch.mapped[1] else ExpandDims(x, past_batch(dim)),
)


@ExpandDims.rule("shape")
def _expand_dims_shape(x: Tensor, dim: Tensor) -> Any:
    dims, axis = x.shape._dims, static_int(dim)
    if dims is None:
        return None
    return unknown_dims(len(dims) + 1) if axis is None else _expanded(dims, axis)


def _squeezed(dims: Sequence[Any] | None, axes: Sequence[int]) -> list[Any] | None:
    if dims is None or (not axes and None in dims):
        return None
    if not axes:
        return [dim for dim in dims if dim != 1]
    dropped = {normalized_axis(axis, len(dims)) for axis in axes}
    for axis in dropped:
        if dims[axis] not in (1, None):
            raise ValueError(f"Can not squeeze dim[{axis}], expected a dimension of 1, got {dims[axis]}.")
    return [dim for axis, dim in enumerate(dims) if axis not in dropped]


Squeeze = Op(
    "Squeeze",
    "input: T -> output: T",
    defaults={"squeeze_dims": ()},
    kernel=lambda xp, value, squeeze_dims: value.reshape(_squeezed(value.shape, squeeze_dims)),
    shape=lambda x, squeeze_dims: _squeezed(x.shape._dims, squeeze_dims),
    moves=["input"],
    grad=_reshaped_back,
)


@Squeeze.rule("batch")
def _squeeze_batch(batch: Batch, x: Tensor, squeeze_dims: tuple[int, ...]) -> Any:
    if squeeze_dims:
        return Squeeze(x, squeeze_dims=tuple(map(past_batch, squeeze_dims)))
    dims = _squeezed(x.shape[1:]._dims, ())
    return NotImplemented if dims is None else tf.reshape(x, [batch.size, *dims])


def _transpose(xp: Any, value: Any, perm: Any) -> Any:
    if perm.ndim != 1:
        raise ValueError(f"`perm` must be a vector, got a tensor of shape {perm.shape}.")
    return value.transpose(perm.tolist())


def _transpose_shape(x: Tensor, perm: Tensor) -> Any:
    axes = vector_items(perm, "perm")
    if axes is None:
        return unknown_dims(x.shape.rank)
    dims = x.shape.with_rank(len(axes)).as_list()
    known = [normalized_axis(axis, len(dims)) for axis in axes if axis is not None]
    if len(set(known)) != len(known):
        raise ValueError(f"`perm` must name each axis once, got {axes}.")
    return [None if axis is None else dims[axis] for axis in axes]


def _inverse(perm: Tensor) -> Any:
    if (axes := static_ints(perm)) is None:
        return tf.math.invert_permutation(perm % tf.size(perm, perm.dtype))
    return wrap(np.argsort([axis % len(axes) for axis in axes]).astype(np.int32))


def _transpose_op(name: str, **rules: Any) -> Op:
    def batched(batch: Batch, x: Tensor, perm: Tensor) -> Any:
        return NotImplemented if batch.mapped[1] else op(x, prepended(0, past_batch(perm)))

    op = Op(
        name,
        "x: T, perm: Tperm -> y: T",
        types={"Tperm": INDEX},
        shape=_transpose_shape,
        static=["perm"],
        moves=["x"],
        grad={"x": lambda g, perm: op(g, _inverse(perm))},
        batch=batched,
        **rules,
    )
    return op


Transpose = _transpose_op("Transpose", kernel=_transpose)
ConjugateTranspose = _transpose_op(
    "ConjugateTranspose", kernel=lambda xp, value, perm: _transpose(xp, value, perm).conj()
)


@export("expand_dims")
@overloadable
def expand_dims(input: Any, axis: Any, name: str | None = None) -> Any:
    """The tensor with a new axis of size 1."""
    if axis is None:
        raise ValueError("`tf.expand_dims` needs an `axis`, got None.")
    return ExpandDims(input, as_index(axis), name=name)


@export("squeeze")
@overloadable
def squeeze(input: Any, axis: Any = None, name: str | None = None) -> Any:
    """The tensor without the given axes of size 1, or without all of them."""
    if axis is None:
        return Squeeze(input, name=name)
    axes = (axis,) if type(axis) is int else tuple(map(operator.index, np.ravel(axis)))
    return Squeeze(input, squeeze_dims=axes, name=name)


@export("transpose")
def transpose(a: Any, perm: Any = None, conjugate: bool = False, name: str | None = "transpose") -> Any:
    """The tensor with its axes in the order `perm`, which by default reverses them."""
    a = convert_to_tensor(a)
    if perm is None:
        rank = a.ndim
        perm = tf.range(tf.rank(a) - 1, -1, -1) if rank is None else tuple(range(rank - 1, -1, -1))
    op = ConjugateTranspose if conjugate and a.dtype.is_complex else Transpose
    return op(a, as_index(perm), name=name)


@export("linalg.matrix_transpose")
def matrix_transpose(a: Any, name: str | None = "matrix_transpose", conjugate: bool = False) -> Any:
    """The tensor with its last two axes swapped."""
    a = convert_to_tensor(a)
    rank = a.ndim
    if rank is None:
        rank = tf.rank(a)
        return transpose(a, tf.concat([tf.range(rank - 2), [rank - 1, rank - 2]], 0), conjugate, name)
    if rank < 2:
        raise ValueError(f"`a` must be a matrix or a batch of them, got a tensor of shape {a.shape}.")
    return transpose(a, (*range(rank - 2), rank - 1, rank - 2), conjugate, name)


@export("linalg.adjoint")
@overloadable
def adjoint(matrix: Any, name: str | None = None) -> Any:
    """The conjugate of the tensor with its last two axes swapped."""
    return matrix_transpose(convert_to_tensor(matrix), name or "adjoint", conjugate=True)
