"""Reductions along axes."""

from __future__ import annotations

import math
from collections.abc import Callable, Collection
from typing import Any

import numpy as np

import everflow as tf
from everflow._src.core import dtypes
from everflow._src.core.conversion import convert_to_tensor
from everflow._src.core.dtypes import DType
from everflow._src.core.exports import export
from everflow._src.core.lowering import Batch, Lowering
from everflow._src.core.op import Op, Rule, no_gradient
from everflow._src.core.overloads import overloadable
from everflow._src.core.shapes import TensorShape
from everflow._src.core.static import static_value
from everflow._src.core.tensor import Tensor
from everflow._src.ops.array_rules import as_index, past_batch, shape_of
from everflow._src.ops.axes import listed_axes
from everflow._src.ops.families import INDEX, NUMERIC, REAL, conj
from everflow._src.ops.precision import HALVES


def _reduced_shape(x: Tensor, axes: Tensor, keep_dims: bool) -> TensorShape:
    dims, value = x.shape._dims, static_value(axes)
    if axes.shape.rank not in (None, 0, 1):
        raise ValueError(f"the axes must be a scalar or a vector, got a tensor of shape {axes.shape}.")
    if dims is None or value is None:
        return TensorShape([None] * len(dims) if keep_dims and dims is not None else None)
    reduced = listed_axes(value, len(dims))
    if keep_dims:
        return TensorShape([1 if i in reduced else dim for i, dim in enumerate(dims)])
    return TensorShape([dim for i, dim in enumerate(dims) if i not in reduced])


def _reduction(name: str, types: Collection[DType] | None, on_numpy: Rule, on_xla: Rule, grad: Any) -> Op:
    """`on_numpy(x, axes, keep_dims)` and `on_xla(jnp, x, axes, keep_dims)` get a tuple of axes."""

    def numpy(x: Any, axes: Any, keep_dims: bool) -> Any:
        # NumPy lets a scalar have an axis, so the rarer forms go through our own check.
        listed = axes.tolist() if axes.ndim == 1 and x.ndim else listed_axes(axes, x.ndim)
        if x.dtype in HALVES:
            return on_numpy(x.astype(np.float32), tuple(listed), keep_dims).astype(x.dtype)
        return on_numpy(x, tuple(listed), keep_dims)

    def xla(cx: Lowering, x: Any, axes: Any, keep_dims: bool) -> Any:
        wide = x.astype(np.float32) if x.dtype in HALVES else x
        return on_xla(cx.jnp, wide, tuple(listed_axes(axes, x.ndim)), keep_dims).astype(x.dtype)

    def batch(batch: Batch, x: Tensor, axes: Tensor, keep_dims: bool) -> Any:
        return NotImplemented if batch.mapped[1] else op(x, past_batch(axes), keep_dims=keep_dims)

    kind = "bool" if types is None else "T"
    op = Op(
        name,
        f"input: {kind}, reduction_indices: Tidx -> output: {kind}",
        types={"Tidx": INDEX} if types is None else {"T": types, "Tidx": INDEX},
        defaults={"keep_dims": False},
        static=["reduction_indices"],
        numpy=numpy,
        xla=xla,
        shape=_reduced_shape,
        batch=batch,
        grad=no_gradient if grad is None else {"input": grad},
    )
    return op


def _with_axes_kept(reduced: Tensor, x_like: Tensor, axes: Tensor, keep_dims: bool) -> Any:
    """The result of a reduction, or its gradient, shaped to broadcast against the input."""
    if keep_dims or reduced.shape.rank == 0:
        return reduced
    value, rank = static_value(axes), x_like.shape.rank
    if value is None or rank is None:
        return tf.reshape(reduced, tf.where(_is_reduced(x_like, axes), 1, tf.shape(x_like)))
    for axis in sorted(listed_axes(value, rank)):
        reduced = tf.expand_dims(reduced, axis)
    return reduced


def _is_reduced(x_like: Tensor, axes: Tensor) -> Any:
    """For each axis of the input, whether it is among `axes`."""
    rank = tf.rank(x_like)
    from_front = tf.cast(tf.reshape(axes, [-1, 1]), dtypes.int32) % tf.maximum(rank, 1)
    return Any_(tf.equal(from_front, tf.range(rank)), 0)


def _sum_grad(g: Tensor, input_like: Tensor, reduction_indices: Tensor, keep_dims: bool) -> Any:
    return tf.broadcast_to(_with_axes_kept(g, input_like, reduction_indices, keep_dims), shape_of(input_like))


def _mean_grad(g: Tensor, input_like: Tensor, reduction_indices: Tensor, keep_dims: bool) -> Any:
    terms, means = input_like.shape.num_elements(), g.shape.num_elements()
    if terms is None or means is None:
        count = tf.size(input_like, dtypes.int64) // tf.maximum(tf.size(g, dtypes.int64), 1)
    else:
        count = float(terms // max(means, 1))
    if g.dtype.size == 2:  # a 16-bit float may not hold the count
        share = tf.cast(tf.cast(g, dtypes.float32) / tf.cast(count, dtypes.float32), g.dtype)
    else:
        share = g / (count if isinstance(count, float) else tf.cast(count, g.dtype))
    return _sum_grad(share, input_like, reduction_indices, keep_dims)


def _extreme_grad(
    g: Tensor, input: Tensor, reduction_indices: Tensor, output: Tensor, keep_dims: bool
) -> Any:
    """Elements that tie share the gradient equally."""
    extreme = _with_axes_kept(output, input, reduction_indices, keep_dims)
    winners = tf.cast(tf.equal(input, extreme), g.dtype)
    shares = winners / Sum(winners, reduction_indices, keep_dims=True)
    return shares * _with_axes_kept(g, input, reduction_indices, keep_dims)


def _prod_grad(g: Tensor, input: Tensor, reduction_indices: Tensor, keep_dims: bool) -> Any:
    """The product of all other elements, found without dividing so that zeros do no harm."""
    value, rank = static_value(reduction_indices), input.shape.rank
    if value is None or rank is None:
        order = tf.argsort(tf.cast(~_is_reduced(input, reduction_indices), dtypes.int32), stable=True)
        back, count = tf.argsort(order), tf.size(reduction_indices)
    else:
        reduced = listed_axes(value, rank)
        order = np.array(reduced + [axis for axis in range(rank) if axis not in reduced], np.int32)
        back, count = np.argsort(order), len(reduced)
    moved = tf.transpose(input, order)
    dims = tf.shape(moved)
    rows = tf.reshape(moved, [reduce_prod(dims[:count]), reduce_prod(dims[count:])])
    others = tf.math.cumprod(rows, exclusive=True) * tf.math.cumprod(rows, exclusive=True, reverse=True)
    others = tf.reshape(tf.transpose(tf.reshape(others, dims), back), shape_of(input))
    return conj(others) * _with_axes_kept(g, input, reduction_indices, keep_dims)


def _mean(xp: Any, x: Any, axes: tuple[int, ...], keep_dims: bool) -> Any:
    add: Rule = np.add.reduce if xp is np else xp.sum
    count = math.prod([x.shape[axis] for axis in axes])
    if x.dtype.kind not in "iu":
        return add(x, axes, keepdims=keep_dims) / count
    total = add(x, axes, np.int64 if x.dtype.kind == "i" else np.uint64, keepdims=keep_dims)
    return (xp.sign(total) * (xp.abs(total) // max(count, 1))).astype(x.dtype)


def _norm(xp: Any, x: Any, axes: tuple[int, ...], keep_dims: bool) -> Any:
    return xp.sqrt(xp.sum(x * x.conj(), axes, x.dtype, keepdims=keep_dims)).astype(x.dtype)


def _norm_grad(g: Tensor, input: Tensor, reduction_indices: Tensor, output: Tensor, keep_dims: bool) -> Any:
    real_g = tf.cast(tf.math.real(g), g.dtype)  # the norm is real, even where its dtype is not
    return input * _with_axes_kept(real_g / output, input, reduction_indices, keep_dims)


def _lowest(dtype: np.dtype[Any]) -> Any:
    return np.iinfo(dtype).min if dtype.kind in "iu" else -np.inf


def _highest(dtype: np.dtype[Any]) -> Any:
    return np.iinfo(dtype).max if dtype.kind in "iu" else np.inf


Sum = _reduction(
    "Sum",
    NUMERIC,
    # Undoing a broadcast of unknown shapes mostly sums over no axes, for which NumPy would make a slow copy.
    lambda x, axes, keep: np.add.reduce(x, axes, x.dtype.type, keepdims=keep) if axes else x,
    lambda jnp, x, axes, keep: jnp.sum(x, axes, x.dtype, keepdims=keep),
    _sum_grad,
)
Prod = _reduction(
    "Prod",
    NUMERIC,
    lambda x, axes, keep: np.multiply.reduce(x, axes, x.dtype.type, keepdims=keep),
    lambda jnp, x, axes, keep: jnp.prod(x, axes, x.dtype, keepdims=keep),
    _prod_grad,
)
Mean = _reduction("Mean", NUMERIC, lambda x, axes, keep: _mean(np, x, axes, keep), _mean, _mean_grad)
EuclideanNorm = _reduction(
    "EuclideanNorm", NUMERIC, lambda x, axes, keep: _norm(np, x, axes, keep), _norm, _norm_grad
)
Max = _reduction(
    "Max",
    REAL,
    lambda x, axes, keep: np.maximum.reduce(x, axes, keepdims=keep, initial=_lowest(x.dtype)),
    lambda jnp, x, axes, keep: jnp.max(x, axes, keepdims=keep, initial=x.dtype.type(_lowest(x.dtype))),
    _extreme_grad,
)
Min = _reduction(
    "Min",
    REAL,
    lambda x, axes, keep: np.minimum.reduce(x, axes, keepdims=keep, initial=_highest(x.dtype)),
    lambda jnp, x, axes, keep: jnp.min(x, axes, keepdims=keep, initial=x.dtype.type(_highest(x.dtype))),
    _extreme_grad,
)
All = _reduction(
    "All",
    None,
    lambda x, axes, keep: np.logical_and.reduce(x, axes, keepdims=keep),
    lambda jnp, x, axes, keep: jnp.all(x, axes, keepdims=keep),
    None,
)
Any_ = _reduction(
    "Any",
    None,
    lambda x, axes, keep: np.logical_or.reduce(x, axes, keepdims=keep),
    lambda jnp, x, axes, keep: jnp.any(x, axes, keepdims=keep),
    None,
)


def _reducer(op: Op, function_name: str, what: str) -> Callable[..., Any]:
    hint = op.inputs[0].dtype

    def function(input_tensor: Any, axis: Any = None, keepdims: bool = False, name: str | None = None) -> Any:
        x = input_tensor if isinstance(input_tensor, Tensor) else convert_to_tensor(input_tensor, None, hint)
        if axis is None:
            rank = x.shape.rank
            if rank is None:
                result = op(x, tf.range(tf.rank(x)), keep_dims=bool(keepdims), name=name)
                result.set_shape(None if keepdims else [])
                return result
            axis = tuple(range(rank))
        return op(x, as_index(axis), keep_dims=bool(keepdims), name=name)

    function.__name__ = function.__qualname__ = function_name
    function.__doc__ = f"{what} along `axis`, or over all axes. With `keepdims` they stay, with length 1."
    return overloadable(function)


reduce_sum = export("reduce_sum", "math.reduce_sum")(_reducer(Sum, "reduce_sum", "The sum"))
reduce_prod = export("reduce_prod", "math.reduce_prod")(_reducer(Prod, "reduce_prod", "The product"))
reduce_mean = export("reduce_mean", "math.reduce_mean")(_reducer(Mean, "reduce_mean", "The mean"))
reduce_max = export("reduce_max", "math.reduce_max")(_reducer(Max, "reduce_max", "The greatest element"))
reduce_min = export("reduce_min", "math.reduce_min")(_reducer(Min, "reduce_min", "The least element"))
reduce_all = export("reduce_all", "math.reduce_all")(_reducer(All, "reduce_all", "Whether all are true"))
reduce_any = export("reduce_any", "math.reduce_any")(_reducer(Any_, "reduce_any", "Whether any is true"))
reduce_euclidean_norm = export("math.reduce_euclidean_norm")(
    _reducer(EuclideanNorm, "reduce_euclidean_norm", "The root of the sum of squared magnitudes")
)
