"""Callables that make the first value of a variable."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any, Self

import numpy as np

import everflow as tf
from everflow._src.core import dtypes
from everflow._src.core.dtypes import DType
from everflow._src.core.exports import export

_PARTITION_ARGUMENTS = ("partition_shape", "partition_offset")


class Initializer:
    """Called with a shape and a dtype, gives a tensor."""

    def get_config(self) -> dict[str, Any]:
        """The constructor's arguments."""
        return {}

    @classmethod
    def from_config(cls, config: dict[str, Any]) -> Self:
        """The initializer that `get_config` described."""
        return cls(**{name: value for name, value in config.items() if name != "dtype"})


def _shape_to_fill(shape: Any, options: dict[str, Any]) -> Any:
    if unknown := sorted(options.keys() - set(_PARTITION_ARGUMENTS)):
        raise TypeError(f"An initializer takes the keyword arguments {_PARTITION_ARGUMENTS}, got {unknown}.")
    return options.get("partition_shape", shape)


def _checked(dtype: Any, wanted: str, fits: Callable[[DType], bool]) -> DType:
    dtype = dtypes.as_dtype(dtype)
    if not fits(dtype):
        raise ValueError(f"Argument `dtype` is expected to be {wanted}, got {dtype.name}.")
    return dtype


def _numeric_or_boolean(dtype: Any) -> DType:
    return _checked(dtype, "numeric or boolean", lambda kind: kind.is_numeric or kind.is_bool)


@export("zeros_initializer")
class Zeros(Initializer):
    """Fills with zeros."""

    def __call__(self, shape: Any, dtype: Any = dtypes.float32, **kwargs: Any) -> Any:
        return tf.zeros(_shape_to_fill(shape, kwargs), _numeric_or_boolean(dtype))


@export("ones_initializer")
class Ones(Initializer):
    """Fills with ones."""

    def __call__(self, shape: Any, dtype: Any = dtypes.float32, **kwargs: Any) -> Any:
        return tf.ones(_shape_to_fill(shape, kwargs), _numeric_or_boolean(dtype))


@export("constant_initializer")
class Constant(Initializer):
    """Repeats a scalar, or reshapes a list or array."""

    def __init__(self, value: Any = 0, support_partition: bool = False) -> None:
        if not np.isscalar(value) and not isinstance(value, list | tuple | np.ndarray):
            raise TypeError(
                f"`value` must be a scalar, a list, a tuple or an array, got {type(value).__name__}."
            )
        self.value = value
        self.support_partition = support_partition

    def __call__(self, shape: Any, dtype: Any = None, **kwargs: Any) -> Any:
        _shape_to_fill(shape, kwargs)
        if kwargs and not self.support_partition:
            raise ValueError(f"This initializer takes {sorted(kwargs)} only with `support_partition=True`.")
        return tf.constant(self.value, dtype, shape)

    def get_config(self) -> dict[str, Any]:
        return {"value": self.value}


@export("random_uniform_initializer")
class RandomUniform(Initializer):
    """Draws evenly from [minval, maxval). With a `seed`, every call gives the same values."""

    def __init__(self, minval: Any = -0.05, maxval: Any = 0.05, seed: Any = None) -> None:
        self.minval = minval
        self.maxval = maxval
        self.seed = seed

    def __call__(self, shape: Any, dtype: Any = dtypes.float32, **kwargs: Any) -> Any:
        shape = _shape_to_fill(shape, kwargs)
        if self.seed is None:
            return tf.random.uniform(shape, self.minval, self.maxval, dtype)
        return tf.random.stateless_uniform(shape, [self.seed, 0], self.minval, self.maxval, dtype)

    def get_config(self) -> dict[str, Any]:
        return {"minval": self.minval, "maxval": self.maxval, "seed": self.seed}


@export("random_normal_initializer")
class RandomNormal(Initializer):
    """Draws from a normal distribution. With a `seed`, every call gives the same values."""

    def __init__(self, mean: Any = 0.0, stddev: Any = 0.05, seed: Any = None) -> None:
        self.mean = mean
        self.stddev = stddev
        self.seed = seed

    def __call__(self, shape: Any, dtype: Any = dtypes.float32, **kwargs: Any) -> Any:
        shape = _shape_to_fill(shape, kwargs)
        dtype = _checked(dtype, "floating point", lambda kind: kind.is_floating)
        if self.seed is None:
            return tf.random.normal(shape, self.mean, self.stddev, dtype)
        return tf.random.stateless_normal(shape, [self.seed, 0], self.mean, self.stddev, dtype)

    def get_config(self) -> dict[str, Any]:
        return {"mean": self.mean, "stddev": self.stddev, "seed": self.seed}
