"""Sums of lists of tensors, tests of order, and Sobol's quasi-random points."""

from __future__ import annotations

from typing import Any

import everflow as tf
from everflow._src.core import dtypes
from everflow._src.core.conversion import convert_to_tensor
from everflow._src.core.dtypes import DType
from everflow._src.core.exports import export
from everflow._src.core.op import Op, no_gradient
from everflow._src.core.shapes import TensorShape
from everflow._src.ops.array_rules import check_scalar, static_int

_MOST_DIMENSIONS = 21200


def _sobol(dim: Any, num_results: Any, skip: Any, dtype: DType) -> Any:
    from scipy.stats import qmc

    for value, name in ((dim, "dim"), (num_results, "num_results"), (skip, "skip")):
        check_scalar(value, name)
    dim, num_results, skip = int(dim), int(num_results), int(skip)
    if not 1 <= dim <= _MOST_DIMENSIONS:
        raise ValueError(f"`dim` must be between 1 and {_MOST_DIMENSIONS}, got {dim}.")
    if num_results < 1 or skip < 0 or num_results + skip >= dtypes.int32.max:
        raise ValueError(
            f"`num_results` must be positive and `skip` non-negative, with a sum below 2**31 - 1: "
            f"got {num_results} and {skip}."
        )
    points = qmc.Sobol(dim, scramble=False, bits=32).fast_forward(skip + 1)  # the origin is left out
    return points.random(num_results).astype(dtype.numpy)


SobolSample = Op(
    "SobolSample",
    "dim: int32, num_results: int32, skip: int32 -> samples: dtype",
    types={"dtype": {dtypes.float32, dtypes.float64}},
    defaults={"dtype": dtypes.float32},
    numpy=_sobol,
    shape=lambda dim, num_results, skip, dtype: TensorShape([static_int(num_results), static_int(dim)]),
    grad=no_gradient,
)


@export("math.sobol_sample")
def sobol_sample(
    dim: Any, num_results: Any, skip: Any = 0, dtype: Any = dtypes.float32, name: str | None = None
) -> Any:
    """Points of Sobol's sequence in the unit cube of `dim` dimensions, after its first `skip`."""
    return SobolSample(dim, num_results, skip, dtype=dtypes.as_dtype(dtype), name=name)


@export("math.accumulate_n", "compat.v1.accumulate_n")
def accumulate_n(inputs: Any, shape: Any = None, tensor_dtype: Any = None, name: str | None = None) -> Any:
    """`add_n`, after checking the tensors against `shape` and `tensor_dtype`."""
    if not isinstance(inputs, list | tuple) or not inputs:
        raise ValueError("`inputs` must be a list of at least one tensor.")
    terms, merged = [convert_to_tensor(term) for term in inputs], TensorShape(shape)
    for term in terms:
        merged = merged.merge_with(term.shape)
        if term.dtype is not terms[0].dtype:
            raise ValueError(
                f"`inputs` must have one dtype, got {terms[0].dtype.name} and {term.dtype.name}."
            )
    if tensor_dtype is not None and tensor_dtype != terms[0].dtype:
        raise TypeError(f"`tensor_dtype` is {tensor_dtype!r}, but the inputs are {terms[0].dtype.name}.")
    return tf.add_n(terms, name)


def _neighbours(x: Any) -> tuple[Any, Any]:
    flat = tf.reshape(x, [-1])
    if not (flat.dtype.is_floating or flat.dtype.is_integer):
        raise TypeError(f"`x` must be numeric and real, got {flat.dtype.name}.")
    return flat[:-1], flat[1:]


@export("math.is_non_decreasing", "compat.v1.is_non_decreasing", "compat.v1.debugging.is_non_decreasing")
def is_non_decreasing(x: Any, name: str | None = None) -> Any:
    """Whether no element, in row-major order, is less than the one before."""
    return tf.reduce_all(tf.less_equal(*_neighbours(x)), name=name)


@export(
    "math.is_strictly_increasing",
    "compat.v1.is_strictly_increasing",
    "compat.v1.debugging.is_strictly_increasing",
)
def is_strictly_increasing(x: Any, name: str | None = None) -> Any:
    """Whether each element, in row-major order, is greater than the one before."""
    return tf.reduce_all(tf.less(*_neighbours(x)), name=name)
