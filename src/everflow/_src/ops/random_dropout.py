"""Dropout."""

from __future__ import annotations

import functools
import numbers
from collections.abc import Callable
from typing import Any

import everflow as tf
from everflow._src.core.conversion import convert_to_tensor
from everflow._src.core.exports import export
from everflow._src.core.overloads import overloadable
from everflow._src.core.shapes import TensorShape
from everflow._src.core.tensor import Operand, Tensor
from everflow._src.ops.random_seed import get_seed
from everflow._src.ops.random_stateful import uniform
from everflow._src.ops.random_stateless import stateless_uniform


def _noise_shape(x: Tensor, noise_shape: Any) -> Any:
    if noise_shape is None:
        return tf.shape(x)
    if isinstance(noise_shape, list | tuple | TensorShape) and any(dim is None for dim in noise_shape):
        if x.shape.rank not in (None, len(noise_shape)):
            raise ValueError(
                f"A `noise_shape` with None needs one size for each axis of {x.shape}: {noise_shape}."
            )
        return [tf.shape(x)[axis] if dim is None else dim for axis, dim in enumerate(noise_shape)]
    return noise_shape


def _never_drops(rate: Any) -> bool:
    return isinstance(rate, numbers.Real) and rate == 0


@export("nn.experimental.general_dropout")
def general_dropout(
    x: Any, rate: Any, uniform_sampler: Callable[..., Any], noise_shape: Any = None, name: str | None = None
) -> Any:
    """Dropout whose noise comes from `uniform_sampler(shape=..., dtype=...)`."""
    x = convert_to_tensor(x)
    if not x.dtype.is_floating:
        raise ValueError(f"`x` must be a floating point tensor, since dropout scales it; got {x.dtype.name}.")
    if _never_drops(rate):
        return x
    if isinstance(rate, Operand):
        rate = convert_to_tensor(rate)
        rate.shape.assert_has_rank(0)
        if rate.dtype is not x.dtype:
            raise ValueError(f"`rate` must have the dtype of `x`, {x.dtype.name}; got {rate.dtype.name}.")
        scaled = x / (1 - rate)
    elif isinstance(rate, numbers.Real) and 0 <= float(rate) < 1:
        scaled = x * convert_to_tensor(1 / (1 - float(rate)), x.dtype)
        rate = convert_to_tensor(float(rate), x.dtype)
    else:
        raise ValueError(f"`rate` must be a scalar tensor or a float in the range [0, 1), got {rate!r}.")
    noise = uniform_sampler(shape=_noise_shape(x, noise_shape), dtype=x.dtype)
    result = tf.where(noise >= rate, scaled, convert_to_tensor(0, x.dtype), name=name)
    if not tf.executing_eagerly():
        result.set_shape(x.shape)
    return result


@export("nn.dropout")
@overloadable
def dropout(x: Any, rate: Any, noise_shape: Any = None, seed: Any = None, name: str | None = None) -> Any:
    """Zeroes each element with probability `rate`, and scales the rest to keep the expected sum.

    Elements along an axis where `noise_shape` is 1 are kept or dropped together.
    """
    if _never_drops(rate):
        get_seed(seed)  # later ops get the same seeds whatever the rate
    return general_dropout(x, rate, functools.partial(uniform, seed=seed), noise_shape, name)


@export("nn.experimental.stateless_dropout")
@overloadable
def stateless_dropout(
    x: Any, rate: Any, seed: Any, rng_alg: Any = None, noise_shape: Any = None, name: str | None = None
) -> Any:
    """Dropout that drops the same elements for the same `seed` of two integers."""
    sampler = functools.partial(stateless_uniform, seed=seed, alg=rng_alg)
    return general_dropout(x, rate, sampler, noise_shape, name)
