"""`tf.experimental.numpy.random`, which draws from the same streams as `tf.random`."""

from __future__ import annotations

from typing import Any

import numpy as np

import everflow as tf
from everflow._src.core import dtypes
from everflow._src.core.exports import export
from everflow._src.numpy_api.arrays import asarray, broadcast_arrays, shape_vector
from everflow._src.numpy_api.promotion import result_type


def _shape(size: Any) -> Any:
    return shape_vector(() if size is None else size)


@export("experimental.numpy.random.seed")
def seed(s: Any) -> None:
    """Sets the global seed."""
    try:
        tf.random.set_seed(int(s))
    except TypeError:
        raise ValueError(f"The seed must be an integer, got {s!r}.") from None


@export("experimental.numpy.random.standard_normal")
def standard_normal(size: Any = None) -> Any:
    """Draws from the normal distribution with mean 0 and variance 1."""
    return tf.random.normal(_shape(size), dtype=result_type(float))


@export("experimental.numpy.random.randn")
def randn(*args: Any) -> Any:
    """`standard_normal`, with an argument for each axis."""
    return standard_normal(args)


@export("experimental.numpy.random.uniform")
def uniform(low: Any = 0.0, high: Any = 1.0, size: Any = None) -> Any:
    """Draws evenly from `low` up to `high`."""
    low, high = asarray(low, float), asarray(high, float)
    shape = tf.shape(broadcast_arrays(low, high)[0]) if size is None else _shape(size)
    return tf.random.uniform(shape, low, high, low.dtype)


@export("experimental.numpy.random.random")
def random(size: Any = None) -> Any:
    """Draws evenly from 0 up to 1."""
    return uniform(size=size)


@export("experimental.numpy.random.rand")
def rand(*size: Any) -> Any:
    """`random`, with an argument for each axis."""
    return uniform(size=size)


@export("experimental.numpy.random.randint")
def randint(low: Any, high: Any = None, size: Any = None, dtype: Any = np.int64) -> Any:
    """Draws integers from `low` up to but not including `high`; with no `high`, from 0 up to `low`."""
    dtype = result_type(dtype)
    if dtype not in (dtypes.int32, dtypes.int64):
        raise ValueError(f"`dtype` must be int32 or int64, got {dtype.name}.")
    low, high = (asarray(x, dtype) for x in ((0, low) if high is None else (low, high)))
    return tf.random.uniform(_shape(size), low, high, dtype)


@export("experimental.numpy.random.poisson")
def poisson(lam: Any = 1.0, size: Any = None) -> Any:
    """Draws counts with the mean `lam`. The axes of `lam` follow those of `size`."""
    return tf.random.poisson(_shape(size), lam, dtypes.int64)
