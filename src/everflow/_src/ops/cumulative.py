"""Running sums and products along an axis."""

from __future__ import annotations

from typing import Any

import numpy as np

import everflow as tf
from everflow._src.core.exports import export
from everflow._src.core.lowering import Batch, Lowering
from everflow._src.core.op import Op, Rule
from everflow._src.core.shapes import TensorShape
from everflow._src.core.static import static_value
from everflow._src.core.tensor import Tensor
from everflow._src.ops.array_rules import as_index, past_batch
from everflow._src.ops.axes import single_axis
from everflow._src.ops.families import INDEX, NUMERIC, conj
from everflow._src.ops.precision import widened


def _shape(x: Tensor, axis: Tensor, **attrs: Any) -> TensorShape:
    if x.shape.rank is not None and (value := static_value(axis)) is not None:
        single_axis(value, x.shape.rank)
    return x.shape


def _scan(name: str, ufunc: np.ufunc, grad: Rule) -> Op:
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
        return scanned(cx.jnp, getattr(cx.lax, name.lower()), x, axis, **attrs)

    def batch(batch: Batch, x: Tensor, axis: Tensor, **attrs: Any) -> Any:
        return NotImplemented if batch.mapped[1] else op(x, past_batch(axis), **attrs)

    op = Op(
        name,
        "x: T, axis: Tidx -> out: T",
        types={"T": NUMERIC, "Tidx": INDEX},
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


Cumsum = _scan("Cumsum", np.add, _cumsum_grad)
Cumprod = _scan("Cumprod", np.multiply, _cumprod_grad)


@export("cumsum", "math.cumsum")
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
