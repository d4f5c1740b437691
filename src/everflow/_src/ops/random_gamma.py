"""The gamma distribution. Its rejection loop runs on the host."""

from __future__ import annotations

from typing import Any

import numpy as np

import everflow as tf
from everflow._src.core import dtypes
from everflow._src.core.conversion import convert_to_tensor
from everflow._src.core.exports import export
from everflow._src.core.op import Op
from everflow._src.core.tensor import Tensor
from everflow._src.kernels import gamma as kernel
from everflow._src.kernels import philox
from everflow._src.ops import random_sampling as sampling
from everflow._src.ops.array_rules import as_index
from everflow._src.ops.axes import summed_to_shape
from everflow._src.ops.families import INDEX, elementwise
from everflow._src.ops.random_seed import OpStream, seed_attrs
from everflow._src.ops.random_stateless import (
    Algorithm,
    StatelessRandomGetKeyCounter,
    keyed_stream,
    seeded_stream,
)

_TYPES = frozenset({dtypes.float16, dtypes.float32, dtypes.float64})


def _sample(stream: philox.Stream, shape: Any, alpha: Any) -> Any:
    values = sampling.per_parameter(lambda a: kernel.gamma(stream, a), shape, alpha.astype(np.float64))
    return values.astype(alpha.dtype)


def _sample_stateful(shape: Any, alpha: Any, _stream: OpStream, **seeds: int) -> Any:
    dims = sampling.joined_shape(shape, alpha)
    return _sample(_stream.reserve(np, sampling.requested_count(dims) * philox.BLOCKS_PER_VALUE), dims, alpha)


RandomGammaGrad = elementwise(
    "RandomGammaGrad",
    "alpha: T, sample: T -> output: T",
    {dtypes.float32, dtypes.float64},
    numpy=lambda alpha, sample: kernel.slope_in_alpha(alpha, sample).astype(alpha.dtype),
)


def _alpha_grad(g: Tensor, alpha: Tensor, output: Tensor) -> Any:
    wide = dtypes.float32 if g.dtype is dtypes.float16 else g.dtype
    slope = RandomGammaGrad(tf.cast(alpha, wide), tf.cast(output, wide))
    return summed_to_shape(g * tf.cast(slope, g.dtype), alpha)


RandomGamma = Op(
    "RandomGamma",
    "shape: S, alpha: T -> output: T",
    types={"S": INDEX, "T": _TYPES},
    numpy=_sample_stateful,
    shape=sampling.prefixed_shape,
    grad={"alpha": _alpha_grad},
    stateful=True,
)

StatelessRandomGammaV2 = Op(
    "StatelessRandomGammaV2",
    "shape: T, seed: Tseed, alpha: dtype -> output: dtype",
    types={"T": INDEX, "Tseed": INDEX, "dtype": _TYPES},
    numpy=lambda shape, seed, alpha: _sample(seeded_stream(np, seed), shape, alpha),
    shape=sampling.requested_shape,
    grad={"alpha": _alpha_grad},
)

StatelessRandomGammaV3 = Op(
    "StatelessRandomGammaV3",
    "shape: shape_dtype, key: uint64, counter: uint64, alg: int32, alpha: dtype -> output: dtype",
    types={"shape_dtype": INDEX, "dtype": _TYPES},
    numpy=lambda shape, key, counter, alg, alpha: _sample(keyed_stream(np, key, counter), shape, alpha),
    shape=sampling.requested_shape,
    grad={"alpha": _alpha_grad},
)


def _parameters(alpha: Any, beta: Any, dtype: Any) -> tuple[Tensor, Tensor]:
    """Both as tensors, with `alpha` broadcast so that each rate gets draws of its own."""
    beta = convert_to_tensor(1 if beta is None else beta, dtype)
    return convert_to_tensor(alpha, dtype) + tf.zeros_like(beta), beta


def _at_rate(values: Any, beta: Tensor, name: str | None) -> Any:
    return tf.maximum(values / beta, np.finfo(beta.dtype.numpy).tiny, name)


@export("random.gamma")
def gamma(
    shape: Any,
    alpha: Any,
    beta: Any = None,
    dtype: Any = dtypes.float32,
    seed: Any = None,
    name: str | None = None,
) -> Any:
    """`shape` gamma values for each shape parameter `alpha` and rate `beta`, whose axes come last."""
    alpha, beta = _parameters(alpha, beta, dtype)
    values = RandomGamma(as_index(shape), alpha, **seed_attrs(seed, RandomGamma, alpha.dtype))
    return _at_rate(values, beta, name)


@export("random.stateless_gamma")
def stateless_gamma(
    shape: Any, seed: Any, alpha: Any, beta: Any = None, dtype: Any = dtypes.float32, name: str | None = None
) -> Any:
    """Gamma values of shape parameter `alpha` and rate `beta`. `shape` must end with the shape of those."""
    alpha, beta = _parameters(alpha, beta, dtype)
    key, counter = StatelessRandomGetKeyCounter(seed)
    values = StatelessRandomGammaV3(as_index(shape), key, counter, Algorithm.AUTO_SELECT.value, alpha)
    return _at_rate(values, beta, name)
