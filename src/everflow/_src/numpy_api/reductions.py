"""Sums, extremes, statistics and orderings along axes."""

from __future__ import annotations

from typing import Any

import everflow as tf
from everflow._src.core import dtypes
from everflow._src.core.exports import export
from everflow._src.core.tensor import Operand
from everflow._src.numpy_api.arranging import diagonal, flat_without, moveaxis, sliced
from everflow._src.numpy_api.arrays import asarray, inexact, is_inexact, promoted, rank_of, refuse, with_rank
from everflow._src.numpy_api.elementwise import isnan
from everflow._src.numpy_api.promotion import result_type


def _reduced(reduce: Any, on_bools: Any, a: Any, axis: Any, keepdims: Any) -> Any:
    if isinstance(axis, Operand):
        axis = tf.cast(axis, dtypes.int32)
    return (on_bools if a.dtype.is_bool else reduce)(a, axis, bool(keepdims))


def _accumulator(a: Any, dtype: Any) -> Any:
    """`a` in the dtype that it is summed in: small integers and bools widen."""
    a = asarray(a, dtype)
    size = result_type(int).size
    if dtype is not None or is_inexact(a) or a.dtype.size >= size:
        return a
    return tf.cast(a, f"{'u' * a.dtype.is_unsigned}int{8 * size}")


@export("experimental.numpy.sum")
def sum_(a: Any, axis: Any = None, dtype: Any = None, keepdims: Any = None) -> Any:
    """The sum over some axes, or over all."""
    return _reduced(tf.reduce_sum, tf.reduce_any, _accumulator(a, dtype), axis, keepdims)


@export("experimental.numpy.prod")
def prod(a: Any, axis: Any = None, dtype: Any = None, keepdims: Any = None) -> Any:
    """The product over some axes, or over all."""
    return _reduced(tf.reduce_prod, tf.reduce_all, _accumulator(a, dtype), axis, keepdims)


@export("experimental.numpy.cumsum")
def cumsum(a: Any, axis: Any = None, dtype: Any = None) -> Any:
    """The running sum."""
    return tf.cumsum(*flat_without(_accumulator(a, dtype), axis))


@export("experimental.numpy.cumprod")
def cumprod(a: Any, axis: Any = None, dtype: Any = None) -> Any:
    """The running product."""
    return tf.math.cumprod(*flat_without(_accumulator(a, dtype), axis))


@export("experimental.numpy.all")
def all_(a: Any, axis: Any = None, keepdims: Any = None) -> Any:
    """Whether no element is zero."""
    return amin(asarray(a, bool), axis, None, keepdims)


@export("experimental.numpy.any")
def any_(a: Any, axis: Any = None, keepdims: Any = None) -> Any:
    """Whether some element is not zero."""
    return amax(asarray(a, bool), axis, None, keepdims)


@export("experimental.numpy.amax")
def amax(a: Any, axis: Any = None, out: Any = None, keepdims: Any = None) -> Any:
    """The largest element."""
    refuse("amax", out=out)
    return _reduced(tf.reduce_max, tf.reduce_any, asarray(a), axis, keepdims)


@export("experimental.numpy.amin")
def amin(a: Any, axis: Any = None, out: Any = None, keepdims: Any = None) -> Any:
    """The smallest element."""
    refuse("amin", out=out)
    return _reduced(tf.reduce_min, tf.reduce_all, asarray(a), axis, keepdims)


@export("experimental.numpy.max")
def max_(a: Any, axis: Any = None, keepdims: Any = None) -> Any:
    """The largest element."""
    return amax(a, axis, None, keepdims)


@export("experimental.numpy.min")
def min_(a: Any, axis: Any = None, keepdims: Any = None) -> Any:
    """The smallest element."""
    return amin(a, axis, None, keepdims)


@export("experimental.numpy.ptp")
def ptp(a: Any, axis: Any = None, keepdims: Any = None) -> Any:
    """The largest element less the smallest."""
    return max_(a, axis, keepdims) - min_(a, axis, keepdims)


@export("experimental.numpy.count_nonzero")
def count_nonzero(a: Any, axis: Any = None) -> Any:
    """How many elements are not zero."""
    return tf.math.count_nonzero(asarray(a), axis)


@export("experimental.numpy.mean")
def mean(a: Any, axis: Any = None, dtype: Any = None, out: Any = None, keepdims: Any = None) -> Any:
    """The arithmetic mean."""
    refuse("mean", out=out)
    return _reduced(
        tf.reduce_mean, tf.reduce_any, inexact(a) if dtype is None else asarray(a, dtype), axis, keepdims
    )


@export("experimental.numpy.var")
def var(
    a: Any, axis: Any = None, dtype: Any = None, out: Any = None, ddof: Any = 0, keepdims: Any = None
) -> Any:
    """The sum of squared distances from the mean, over their number less `ddof`."""
    refuse("var", out=out)
    a = inexact(a if dtype is None else asarray(a, result_type(a, dtype)))
    centered = a - mean(a, axis, keepdims=True)
    total = sum_(tf.math.real(centered * tf.math.conj(centered)), axis, None, keepdims)
    count = tf.cast(tf.size(a) // tf.maximum(tf.size(total), 1), dtypes.float64)
    return asarray(total / tf.cast(tf.maximum(count - ddof, 0), total.dtype), dtype)


@export("experimental.numpy.std")
def std(a: Any, axis: Any = None, keepdims: Any = None) -> Any:
    """The standard deviation."""
    return tf.sqrt(var(a, axis, keepdims=keepdims))


def _nans_as(a: Any, value: int) -> Any:
    a = asarray(a)
    return tf.where(isnan(a), asarray(value, a.dtype), a)


@export("experimental.numpy.nansum")
def nansum(a: Any, axis: Any = None, dtype: Any = None, keepdims: bool = False) -> Any:
    """The sum of the elements that are not NaN."""
    return sum_(_nans_as(a, 0), axis, dtype, keepdims)


@export("experimental.numpy.nanprod")
def nanprod(a: Any, axis: Any = None, dtype: Any = None, keepdims: bool = False) -> Any:
    """The product of the elements that are not NaN."""
    return prod(_nans_as(a, 1), axis, dtype, keepdims)


@export("experimental.numpy.nanmean")
def nanmean(a: Any, axis: Any = None, dtype: Any = None, keepdims: Any = None) -> Any:
    """The mean of the elements that are not NaN."""
    total = nansum(inexact(a), axis, dtype, keepdims)
    return asarray(total / sum_(~isnan(a), axis, total.dtype, keepdims), dtype)


@export("experimental.numpy.average")
def average(a: Any, axis: Any = None, weights: Any = None, returned: bool = False) -> Any:
    """The weighted mean; with `returned`, also the sum of the weights. They may be a vector along `axis`."""
    a = inexact(a)
    a, weights = promoted(a, tf.ones_like(a) if weights is None else asarray(weights))
    if axis is not None and weights.ndim == 1:
        weights = moveaxis(with_rank(weights, rank_of(a)), -1, axis)
    elif not a.shape.is_compatible_with(weights.shape):
        raise ValueError(f"`weights` of shape {weights.shape} do not fit `a` of shape {a.shape}.")
    total = sum_(tf.broadcast_to(weights, tf.shape(a)), axis)
    result = sum_(a * weights, axis) / total
    return (result, total) if returned else result


@export("experimental.numpy.trace")
def trace(a: Any, offset: Any = 0, axis1: int = 0, axis2: int = 1, dtype: Any = None) -> Any:
    """The sum of a diagonal."""
    return sum_(diagonal(a, offset, axis1, axis2), -1, dtype)


@export("experimental.numpy.diff")
def diff(a: Any, n: int = 1, axis: int = -1) -> Any:
    """The differences of neighbours, taken `n` times."""
    if n < 0:
        raise ValueError(f"`n` must not be negative, got {n}.")
    a = asarray(a)
    for _ in range(n):
        a = (tf.not_equal if a.dtype.is_bool else tf.subtract)(
            sliced(a, axis, 1, None), sliced(a, axis, 0, -1)
        )
    return a


def _ordered(a: Any, axis: Any) -> tuple[Any, Any]:
    """`a` with at least one axis, in a dtype that has an order."""
    a, axis = flat_without(a, axis)
    if a.dtype.is_complex:
        raise TypeError(f"Numbers of dtype {a.dtype.name} have no order.")
    a = tf.cast(a, dtypes.int32) if a.dtype.is_bool else a
    return a[None] if a.ndim == 0 else a, axis


@export("experimental.numpy.argmax")
def argmax(a: Any, axis: Any = None) -> Any:
    """The index of the first largest element."""
    return tf.argmax(*_ordered(a, axis))


@export("experimental.numpy.argmin")
def argmin(a: Any, axis: Any = None) -> Any:
    """The index of the first smallest element."""
    return tf.argmin(*_ordered(a, axis))


def _check_sorting(kind: Any, order: Any) -> None:
    refuse("sort", order=order)
    if kind not in (None, "quicksort", "stable", "mergesort", "heapsort"):
        raise ValueError(f"Unknown `kind` of sort: {kind!r}.")


@export("experimental.numpy.argsort")
def argsort(a: Any, axis: Any = -1, kind: str = "quicksort", order: Any = None) -> Any:
    """The indices that sort an axis. Every kind is stable."""
    _check_sorting(kind, order)
    return asarray(tf.argsort(*_ordered(a, axis), stable=True), int)


@export("experimental.numpy.sort")
def sort(a: Any, axis: Any = -1, kind: str = "quicksort", order: Any = None) -> Any:
    """The elements in rising order along an axis."""
    _check_sorting(kind, order)
    a = asarray(a)
    return tf.cast(tf.sort(*_ordered(a, axis)), a.dtype)
