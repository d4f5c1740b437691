"""Making arrays, and what the other files share for reading their arguments."""

from __future__ import annotations

import operator
from collections.abc import Sequence, Sized
from typing import Any

import numpy as np

import everflow as tf
from everflow._src.core import dtypes
from everflow._src.core.conversion import convert_to_tensor, holds_tensors
from everflow._src.core.dtypes import DType
from everflow._src.core.exports import export
from everflow._src.core.tensor import Operand, Tensor
from everflow._src.numpy_api.promotion import common_kind, numpy_type, result_type
from everflow._src.ops.families import dims_of


def converted(value: Any, dtype: DType) -> Any:
    """A tensor of `dtype`. Python numbers go straight to it, and lose no precision on the way."""
    if isinstance(value, list | tuple) and holds_tensors(value):
        return tf.stack([converted(item, dtype) for item in value])
    if isinstance(value, list | tuple | int | float | complex) and dtype is not dtypes.string:
        return convert_to_tensor(np.asarray(value).astype(dtype.numpy))
    tensor = convert_to_tensor(value)
    return tensor if tensor.dtype is dtype else tf.cast(tensor, dtype)


@export("experimental.numpy.asarray", "experimental.numpy.asanyarray")
def asarray(a: Any, dtype: Any = None) -> Any:
    """`a` as a tensor, with the dtype that NumPy would give it unless one is named."""
    if dtype is not None:
        return converted(a, result_type(dtype))
    return a if isinstance(a, Tensor) else converted(a, common_kind(a).dtype)


def promoted(*values: Any) -> list[Any]:
    """The values as tensors of one dtype."""
    dtype = common_kind(*values).dtype
    return [converted(value, dtype) for value in values]


def promoted_pair(x: Any, y: Any) -> tuple[Any, Any]:
    """The same for functions of two arrays, which keep to NumPy's rules in every mode."""
    if isinstance(x, Tensor) and isinstance(y, Tensor) and x.dtype is y.dtype:
        return x, y
    dtype = numpy_type(x, y)
    return converted(x, dtype), converted(y, dtype)


def is_inexact(x: Any) -> bool:
    return bool(x.dtype.is_floating or x.dtype.is_complex)


def inexact(x: Any) -> Any:
    """`x` as floats, unless it is floats or complex numbers already."""
    x = asarray(x)
    return x if is_inexact(x) else asarray(x, float)


def rank_of(x: Any) -> int:
    if x.shape.rank is None:
        raise ValueError(f"The rank of {x!r} must be known here. Give it one with `tf.ensure_shape`.")
    return int(x.shape.rank)


def sizes_of(x: Any) -> list[Any]:
    """The size of each axis: an int where it is known, otherwise a tensor."""
    rank_of(x)
    return list(dims_of(x))


def listed(value: Any) -> list[Any]:
    """One size, axis or count, or a sequence of them, as a list."""
    is_scalar = getattr(value, "shape", None) == () or not isinstance(value, Operand | Sized)
    return [value] if is_scalar else list(value)


def axes_in(axes: Any, rank: int) -> list[int]:
    """Axes counted from the front. A bad one raises NumPy's AxisError."""
    known = [tf.get_static_value(axis) for axis in listed(axes)]
    return list(np.lib.array_utils.normalize_axis_tuple([operator.index(axis) for axis in known], rank))


def shape_vector(shape: Any) -> Any:
    if isinstance(shape, Operand):
        return tf.reshape(shape, [-1])
    return converted(listed(shape), dtypes.int32)


def refuse(function: str, **unsupported: Any) -> None:
    """Raises for the first of these arguments that was given."""
    for name, value in unsupported.items():
        if value is not None:
            raise ValueError(f"{function}: the argument `{name}` is not supported.")


def with_rank(x: Any, rank: int) -> Any:
    """`x` with enough leading axes of size one."""
    missing = rank - rank_of(x)
    return x[(None,) * missing] if missing > 0 else x


@export("experimental.numpy.array")
def array(val: Any, dtype: Any = None, copy: bool = True, ndmin: int = 0) -> Any:
    """A tensor of at least `ndmin` dimensions."""
    if ndmin > 32:
        raise ValueError(f"`ndmin` can be at most 32, got {ndmin}.")
    result = asarray(val, dtype)
    result = tf.identity(result) if copy and result is val else result
    return with_rank(result, ndmin) if ndmin else result


@export("experimental.numpy.ascontiguousarray")
def ascontiguousarray(a: Any, dtype: Any = None) -> Any:
    """A tensor of at least one dimension."""
    return array(a, dtype, ndmin=1)


@export("experimental.numpy.copy")
def copy(a: Any) -> Any:
    """Another tensor with the same value."""
    return array(a)


def _float_by_default(dtype: Any) -> DType:
    return result_type(0.0 if dtype is None else dtype)


@export("experimental.numpy.zeros", "experimental.numpy.empty")
def zeros(shape: Any, dtype: Any = float) -> Any:
    """An array of zeros."""
    return tf.zeros(shape_vector(shape), _float_by_default(dtype))


@export("experimental.numpy.ones")
def ones(shape: Any, dtype: Any = float) -> Any:
    """An array of ones."""
    return tf.ones(shape_vector(shape), _float_by_default(dtype))


@export("experimental.numpy.full")
def full(shape: Any, fill_value: Any, dtype: Any = None) -> Any:
    """`fill_value` broadcast to `shape`."""
    return tf.broadcast_to(asarray(fill_value, dtype), shape_vector(shape))


@export("experimental.numpy.zeros_like", "experimental.numpy.empty_like")
def zeros_like(a: Any, dtype: Any = None) -> Any:
    """Zeros in the shape of `a`."""
    return tf.zeros_like(asarray(a), None if dtype is None else result_type(dtype))


@export("experimental.numpy.ones_like")
def ones_like(a: Any, dtype: Any = None) -> Any:
    """Ones in the shape of `a`."""
    return tf.ones_like(asarray(a), None if dtype is None else result_type(dtype))


@export("experimental.numpy.full_like")
def full_like(
    a: Any, fill_value: Any, dtype: Any = None, order: str = "K", subok: bool = True, shape: Any = None
) -> Any:
    """`fill_value` in the shape and dtype of `a`, or in those given."""
    refuse("full_like", order=None if order == "K" else order, subok=None if subok else subok)
    a = asarray(a)
    return full(tf.shape(a) if shape is None else shape, fill_value, a.dtype if dtype is None else dtype)


def _offsets(rows: Any, columns: Any) -> Any:
    """For each place in a matrix, which diagonal it is on."""
    rows, columns = (converted(n, dtypes.int32) for n in (rows, rows if columns is None else columns))
    return tf.range(columns) - tf.range(rows)[:, None]


@export("experimental.numpy.eye")
def eye(N: Any, M: Any = None, k: Any = 0, dtype: Any = float) -> Any:
    """Ones on diagonal `k`, and zeros elsewhere."""
    return tf.cast(tf.equal(_offsets(N, M), converted(k, dtypes.int32)), _float_by_default(dtype))


@export("experimental.numpy.identity")
def identity(n: Any, dtype: Any = float) -> Any:
    """The identity matrix."""
    return eye(n, dtype=dtype)


@export("experimental.numpy.tri")
def tri(N: Any, M: Any = None, k: Any = 0, dtype: Any = None) -> Any:
    """Ones on and below diagonal `k`, and zeros above it."""
    return asarray(_offsets(N, M) <= converted(k, dtypes.int32), float if dtype is None else dtype)


@export("experimental.numpy.arange")
def arange(start: Any, stop: Any = None, step: Any = 1, dtype: Any = None) -> Any:
    """The numbers from `start` up to but not including `stop`, `step` apart."""
    if tf.get_static_value(step) == 0:
        raise ValueError("arange: `step` must not be zero.")
    bounds = (0, start, step) if stop is None else (start, stop, step)
    natural = result_type(*bounds)
    start, stop, step = (
        converted(x, dtypes.float64 if natural.is_floating else dtypes.int64) for x in bounds
    )
    count = tf.math.ceil((stop - start) / step) if natural.is_floating else -((start - stop) // step)
    values = start + step * tf.cast(tf.range(tf.maximum(tf.cast(count, dtypes.int64), 0)), step.dtype)
    return asarray(values, natural if dtype is None else dtype)


def _spaced(start: Any, stop: Any, num: int, endpoint: bool, axis: int) -> tuple[Any, Any]:
    """Evenly spaced values along a new axis, and their distance."""
    if num < 0:
        raise ValueError(f"The number of samples must not be negative, got {num}.")
    start, stop = broadcast_arrays(*map(inexact, promoted(start, stop)))
    intervals = num - bool(endpoint)
    step = (stop - start) / (intervals if intervals > 0 else np.nan)
    counts = tf.reshape(tf.range(num), [num] + [1] * rank_of(start))
    values = start + tf.cast(counts, start.dtype) * ((stop - start) / max(intervals, 1))
    if endpoint and num > 1:
        values = tf.where(tf.equal(counts, intervals), stop, values)
    return tf.experimental.numpy.moveaxis(values, 0, axis), step


@export("experimental.numpy.linspace")
def linspace(
    start: Any,
    stop: Any,
    num: int = 50,
    endpoint: bool = True,
    retstep: bool = False,
    dtype: Any = float,
    axis: int = 0,
) -> Any:
    """`num` evenly spaced values. With the default `dtype` they have the precision of the ends."""
    values, step = _spaced(start, stop, num, endpoint, axis)
    if dtype is not float and dtype is not None:
        values = asarray(tf.floor(values) if result_type(dtype).is_integer else values, dtype)
    return (values, step) if retstep else values


@export("experimental.numpy.logspace")
def logspace(
    start: Any,
    stop: Any,
    num: int = 50,
    endpoint: bool = True,
    base: Any = 10.0,
    dtype: Any = None,
    axis: int = 0,
) -> Any:
    """`base` to the powers that `linspace` gives."""
    powers, _ = _spaced(start, stop, num, endpoint, axis)
    return asarray(converted(base, powers.dtype) ** powers, dtype)


@export("experimental.numpy.geomspace")
def geomspace(
    start: Any, stop: Any, num: int = 50, endpoint: bool = True, dtype: Any = None, axis: int = 0
) -> Any:
    """`num` values, each the same multiple of the one before."""
    start, stop = promoted(start, stop, zeros((), None))[:2]
    powers, _ = _spaced(tf.zeros_like(start), tf.math.log(stop / start), num, endpoint, 0)
    values = tf.experimental.numpy.moveaxis(start * tf.exp(powers), 0, axis)
    if dtype is not None and result_type(dtype).is_integer:
        values = values * (1 + 8 * np.finfo(values.dtype.numpy).eps.item())  # 99.999... stands for 100
    return asarray(values, dtype)


@export("experimental.numpy.broadcast_to")
def broadcast_to(array: Any, shape: Any) -> Any:
    """`array`, repeated to fill `shape`."""
    return full(shape, array)


@export("experimental.numpy.broadcast_arrays")
def broadcast_arrays(*args: Any, **kwargs: Any) -> Sequence[Any]:
    """The arrays, each repeated to the shape that they have together."""
    refuse("broadcast_arrays", **{**kwargs, "subok": kwargs.get("subok") or None})
    arrays = [asarray(x) for x in args]
    dynamic, static = tf.zeros([0], dtypes.int32), tf.TensorShape([])
    for x in arrays:
        static = tf.broadcast_static_shape(static, x.shape)
        dynamic = tf.broadcast_dynamic_shape(dynamic, tf.shape(x))
    results = [tf.broadcast_to(x, dynamic) for x in arrays]
    for result in results:
        result.set_shape(static)
    return results


def _along(vector: Any, axis: int, rank: int) -> Any:
    return tf.reshape(vector, [tf.size(vector) if i == axis else 1 for i in range(rank)])


@export("experimental.numpy.meshgrid")
def meshgrid(*xi: Any, **kwargs: Any) -> Sequence[Any]:
    """The coordinates of a grid, from those along each axis. Takes `indexing`, `sparse` and `copy`."""
    indexing, sparse, _ = kwargs.pop("indexing", "xy"), kwargs.pop("sparse", False), kwargs.pop("copy", True)
    refuse("meshgrid", **kwargs)
    if indexing not in ("xy", "ij"):
        raise ValueError(f"`indexing` must be 'xy' or 'ij', got {indexing!r}.")
    axes = list(range(len(xi)))
    if indexing == "xy":
        axes[:2] = reversed(axes[:2])
    lines = [_along(asarray(x), axis, len(xi)) for x, axis in zip(xi, axes, strict=True)]
    return lines if sparse else broadcast_arrays(*lines)


@export("experimental.numpy.ix_")
def ix_(*args: Any) -> list[Any]:
    """Index arrays that together select every combination of the given indices or masks."""
    lines = []
    for axis, x in enumerate(map(asarray, args)):
        if x.shape.rank not in (1, None) or not (x.dtype.is_integer or x.dtype.is_bool):
            raise ValueError(f"ix_ takes vectors of integers or bools, got {x!r}.")
        lines.append(_along(tf.where(x) if x.dtype.is_bool else x, axis, len(args)))
    return lines


@export("experimental.numpy.diag_indices")
def diag_indices(n: int, ndim: int = 2) -> tuple[Any, ...]:
    """The index of the main diagonal of an array with `ndim` axes of size `n`."""
    if n < 0 or ndim < 0:
        raise ValueError(f"`n` and `ndim` must not be negative, got {n} and {ndim}.")
    return (tf.range(n),) * ndim


@export("experimental.numpy.shape")
def shape(a: Any) -> Any:
    """The static shape."""
    return asarray(a).shape


@export("experimental.numpy.ndim")
def ndim(a: Any) -> Any:
    """The number of axes, or None if it is unknown."""
    return asarray(a).ndim


@export("experimental.numpy.isscalar")
def isscalar(num: Any) -> bool:
    """Whether the value has no axes."""
    return bool(ndim(num) == 0)


@export("experimental.numpy.size")
def size(x: Any, axis: int | None = None) -> Any:
    """The number of elements, or the size of one axis: an int if it is known, otherwise a tensor."""
    x = asarray(x)
    if axis is not None:
        return sizes_of(x)[axis]
    return x.shape.num_elements() if x.shape.is_fully_defined() else tf.size(x)
