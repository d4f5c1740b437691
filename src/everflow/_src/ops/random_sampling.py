"""What stateful, stateless and `Generator` sampling share: kernels, shape rules and argument handling."""

from __future__ import annotations

import math
from collections.abc import Callable, Collection
from typing import Any

import numpy as np

from everflow._src.core import dtypes
from everflow._src.core.conversion import convert_to_tensor
from everflow._src.core.dtypes import DType
from everflow._src.core.graph import named
from everflow._src.core.lowering import require
from everflow._src.core.shapes import TensorShape
from everflow._src.core.static import static_items, static_value
from everflow._src.core.tensor import Tensor
from everflow._src.kernels import distributions
from everflow._src.kernels.philox import Stream
from everflow._src.ops.families import INDEX

Sampler = Callable[[Any, Stream, int, np.dtype], Any]


def _check_dims(rank: int | None, dims: list[Any] | None) -> None:
    if rank not in (None, 1):
        raise ValueError(f"`shape` must be a vector of integers, such as [2, 3]; got one of rank {rank}.")
    if any(dim is not None and dim < 0 for dim in dims or ()):
        raise ValueError(f"`shape` takes sizes of 0 or more, got {dims}.")


def requested_shape(shape: Tensor, *others: Tensor, **attrs: Any) -> TensorShape:
    """The shape rule of an op whose first input is the shape to fill."""
    dims = static_items(shape)
    _check_dims(shape.shape.rank, dims)
    return TensorShape(dims)


def requested_count(shape: np.ndarray) -> int:
    dims = shape.ravel().tolist()
    _check_dims(shape.ndim, dims)
    return math.prod(dims)


def prefixed_shape(shape: Tensor, parameter: Tensor, **attrs: Any) -> TensorShape:
    """The shape rule of an op that makes `shape` draws for each element of its parameter."""
    return requested_shape(shape).concatenate(parameter.shape)


def per_parameter(sample: Callable[..., np.ndarray], shape: np.ndarray, *parameters: Any) -> np.ndarray:
    """Fills `shape`, which ends with that of the broadcast parameters, from a sampler of vectors.

    The sampler gets each parameter repeated, since the draws for one lie together in the stream.
    """
    count, dims = requested_count(shape), tuple(shape.tolist())
    columns = np.broadcast_arrays(*parameters)
    inner, size = columns[0].shape, columns[0].size
    if dims[max(len(dims) - len(inner), 0) :] != inner:
        raise ValueError(f"`shape` must end with the shape {inner} of the parameters, got {dims}.")
    if not count:
        return np.zeros(dims)
    return sample(*[column.repeat(count // size) for column in columns]).reshape(size, -1).T.reshape(dims)


def joined_shape(shape: np.ndarray, parameter: Any) -> np.ndarray:
    """`shape` followed by that of the parameter."""
    requested_count(shape)
    return np.array([*shape.tolist(), *parameter.shape], np.int64)


def check_scalar_bounds(minval: Any, maxval: Any) -> None:
    for name, bound in (("minval", minval), ("maxval", maxval)):
        if bound.ndim:
            raise ValueError(f"`{name}` must be 0-D for an integer dtype, got shape {bound.shape}.")


def integers_between(xp: Any, stream: Stream, shape: np.ndarray, minval: Any, maxval: Any) -> Any:
    check_scalar_bounds(minval, maxval)
    count = requested_count(shape)
    if count:
        require(xp, minval < maxval, lambda: f"Need minval < maxval, got {minval} >= {maxval}.")
    values = distributions.bounded_integers(xp, stream, count, xp.asarray(minval), xp.asarray(maxval))
    return values.reshape(shape.tolist())


def rows_to_shuffle(value: Any) -> int:
    """How many rows a shuffle moves about; 0 if it leaves the value as it is."""
    return value.shape[0] if value.size > 1 and value.shape[0] > 1 else 0


def shuffled(xp: Any, stream: Stream, value: Any) -> Any:
    rows = rows_to_shuffle(value)
    return xp.take(value, distributions.permutation(xp, stream, rows), axis=0) if rows else value


def check_categorical(logits_shape: Any, samples_rank: int | None, samples: Any) -> None:
    shape = TensorShape(logits_shape)
    if shape.rank not in (None, 2):
        raise ValueError(f"`logits` should be a matrix of [batch, classes], got shape {shape}.")
    if samples_rank:
        raise ValueError(f"`num_samples` should be a scalar, got a tensor of rank {samples_rank}.")
    if samples is not None and samples < 0:
        raise ValueError(f"`num_samples` should be non-negative, got {samples}.")


def categorical_shape(logits: Tensor, num_samples: Tensor, *others: Tensor, **attrs: Any) -> list[Any]:
    samples = static_value(num_samples)
    check_categorical(logits.shape, num_samples.shape.rank, samples)
    return [logits.shape.with_rank(2)[0], None if samples is None else int(samples)]


def classes(xp: Any, stream: Stream, logits: Any, samples: int, dtype: DType) -> Any:
    if logits.shape[1] == 0:
        raise ValueError(f"`logits` needs at least one class, got shape {logits.shape}.")
    return distributions.categorical(xp, stream, logits, samples).astype(dtype.numpy)


def accepted_dtype(dtype: Any, accepted: Collection[DType]) -> DType:
    dtype = dtypes.as_dtype(dtype)
    if dtype not in accepted:
        names = ", ".join(sorted(kind.name for kind in accepted))
        raise ValueError(f"Argument `dtype` got invalid value {dtype.name}. Accepted dtypes are {names}.")
    return dtype


def class_dtype(dtype: Any) -> DType:
    return accepted_dtype(dtype or dtypes.int64, INDEX)


def _is_number(value: Any, number: int) -> bool:
    return type(value) in (int, float) and value == number


def stretched(values: Tensor, scale: Any, offset: Any, name: str | None) -> Any:
    """`values * scale + offset`, without the steps that would change nothing."""
    if not _is_number(scale, 1):
        values = values * convert_to_tensor(scale, values.dtype)
    if not _is_number(offset, 0):
        values = values + convert_to_tensor(offset, values.dtype)
    return named(values, name)


def spread(values: Tensor, minval: Any, maxval: Any, name: str | None) -> Any:
    """Floats in [0, 1) moved to [minval, maxval), where a `maxval` of None is 1."""
    maxval = 1 if maxval is None else maxval
    if _is_number(minval, 0):
        return stretched(values, maxval, 0, name)
    minval = convert_to_tensor(minval, values.dtype)
    return stretched(values, convert_to_tensor(maxval, values.dtype) - minval, minval, name)
