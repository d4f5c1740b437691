"""Running sums and products along an axis."""

from __future__ import annotations

from collections.abc import Collection
from typing import Any

import numpy as np

import everflow as tf
from everflow._src.core import dtypes
from everflow._src.core.dtypes import DType
from everflow._src.core.exports import export
from everflow._src.core.lowering import Batch, Lowering
from everflow._src.core.op import Op, Rule
from everflow._src.core.overloads import overloadable
from everflow._src.core.shapes import TensorShape
from everflow._src.core.static import static_value
from everflow._src.core.tensor import Tensor
from everflow._src.ops.array_rules import as_index, past_batch
from everflow._src.ops.axes import single_axis
from everflow._src.ops.families import FLOAT, INDEX, NUMERIC, conj
from everflow._src.ops.precision import widened


def _shape(x: Tensor, axis: Tensor, **attrs: Any) -> TensorShape:
    if x.shape.rank is not None and (value := static_value(axis)) is not None:
        single_axis(value, x.shape.rank)
    return x.shape


def _scan(name: str, types: Collection[DType], ufunc: np.ufunc, primitive: str, grad: Rule) -> Op:
    def scanned(xp: Any, accumulate: Rule, x: Any, axis: Any, exclusive: bool, reverse: bool) -> Any:
        axis, terms = single_axis(axis, x.ndim), widened(x)
        if reverse:
            terms = xp.flip(terms, axis)
        if exclusive and x.size:
            before = (slice(None),) * axis
            start = xp.full_like(terms[*before, :1], ufunc.identity)
            terms = xp.concatenate([start, terms[*before, :-1]], axis)
        result = accumulate(terms, axis)
        return xp.asarray(xp.flip(result, axis) if reverse else result, x.dtype)

    def accumulate(terms: Any, axis: int) -> Any:
        return ufunc.accumulate(terms, axis, terms.dtype.type)

    def xla(cx: Lowering, x: Any, axis: Any, **attrs: Any) -> Any:
        return scanned(cx.jnp, getattr(cx.lax, primitive), x, axis, **attrs)

    def batch(batch: Batch, x: Tensor, axis: Tensor, **attrs: Any) -> Any:
        return NotImplemented if batch.mapped[1] else op(x, past_batch(axis), **attrs)

    op = Op(
        name,
        "x: T, axis: Tidx -> out: T",
        types={"T": types, "Tidx": INDEX},
        defaults={"exclusive": False, "reverse": False},
        static=["axis"],
        numpy=lambda x, axis, **attrs: scanned(np, accumulate, x, axis, **attrs),
        xla=xla,
        shape=_shape,
        batch=batch,
        grad={"x": grad},
    )
    return op


def _cumsum_grad(g: Tensor, axis: Tensor, exclusive: bool, reverse: bool) -> Any:
    return Cumsum(g, axis, exclusive=exclusive, reverse=not reverse)


def _cumprod_grad(g: Tensor, x: Tensor, axis: Tensor, out: Tensor, exclusive: bool, reverse: bool) -> Any:
    """As in TensorFlow, an element that is zero gets no gradient."""
    return tf.math.divide_no_nan(_cumsum_grad(g * conj(out), axis, exclusive, reverse), conj(x))


def _logsumexp_grad(g: Tensor, x: Tensor, axis: Tensor, out: Tensor, exclusive: bool, reverse: bool) -> Any:
    """The sum of `g[j] * exp(x[i] - out[j])`, by logarithms. For those, `g` is split into positive parts."""
    dtype = x.dtype
    g, x, out = (tf.cast(value, dtypes.float32 if dtype.size == 2 else dtype) for value in (g, x, out))

    def weighted(positive: Tensor) -> Any:
        logarithms = tf.where(out == -np.inf, out.dtype.min, tf.math.log(positive) - out)
        return tf.exp(x + CumulativeLogsumexp(logarithms, axis, exclusive=exclusive, reverse=not reverse))

    # Neither part is ever zero, so the result stays linear in `g`.
    offset = tf.stop_gradient(tf.where(g == 0, tf.constant(1e-12, g.dtype), 2 * tf.abs(g)))
    return tf.cast(weighted(g + offset) - weighted(offset), dtype)


Cumsum = _scan("Cumsum", NUMERIC, np.add, "cumsum", _cumsum_grad)
Cumprod = _scan("Cumprod", NUMERIC, np.multiply, "cumprod", _cumprod_grad)
CumulativeLogsumexp = _scan("CumulativeLogsumexp", FLOAT, np.logaddexp, "cumlogsumexp", _logsumexp_grad)


@export("cumsum", "math.cumsum")
@overloadable
def cumsum(
    x: Any, axis: Any = 0, exclusive: bool = False, reverse: bool = False, name: str | None = None
) -> Any:
    """The running sum along `axis`. With `exclusive`, each leaves out its own element."""
    return Cumsum(x, as_index(axis), exclusive=bool(exclusive), reverse=bool(reverse), name=name)


@export("math.cumprod")
def cumprod(
    x: Any, axis: Any = 0, exclusive: bool = False, reverse: bool = False, name: str | None = None
) -> Any:
    """The running product along `axis`. With `exclusive`, each leaves out its own element."""
    return Cumprod(x, as_index(axis), exclusive=bool(exclusive), reverse=bool(reverse), name=name)


@export("math.cumulative_logsumexp")
def cumulative_logsumexp(
    x: Any, axis: Any = 0, exclusive: bool = False, reverse: bool = False, name: str | None = None
) -> Any:
    """`log(cumsum(exp(x)))`, without overflow."""
    return CumulativeLogsumexp(x, as_index(axis), exclusive=bool(exclusive), reverse=bool(reverse), name=name)
