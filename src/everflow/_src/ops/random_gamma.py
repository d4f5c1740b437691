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
from everflow._src.kernels import philox
from everflow._src.kernels.gamma import gamma
from everflow._src.ops import random_sampling as sampling
from everflow._src.ops.array_rules import as_index
from everflow._src.ops.axes import summed_to_shape
from everflow._src.ops.families import INDEX
from everflow._src.ops.random_stateless import Algorithm, StatelessRandomGetKeyCounter, unsigned_parts
from everflow._src.ops.special import IgammaGradA


def _sample(shape: Any, key: Any, counter: Any, alg: Any, alpha: Any) -> Any:
    count, dims = sampling.requested_count(shape), tuple(shape.tolist())
    if dims[max(len(dims) - alpha.ndim, 0) :] != alpha.shape:
        raise ValueError(f"`shape` must end with the shape {alpha.shape} of `alpha`, got {dims}.")
    if not count:
        return np.zeros(dims, alpha.dtype)
    stream = philox.Stream(*unsigned_parts(np, key), *unsigned_parts(np, counter))
    values = gamma(stream, alpha.astype(np.float64).repeat(count // alpha.size))
    return values.reshape(alpha.size, -1).T.reshape(dims).astype(alpha.dtype)


def _alpha_grad(g: Tensor, alpha: Tensor, output: Tensor) -> Any:
    """How a sample moves with `alpha` while its quantile stays."""
    a, x = tf.cast(alpha, dtypes.float64), tf.cast(output, dtypes.float64)
    density = tf.exp(tf.math.xlogy(a - 1, x) - x - tf.math.lgamma(a))
    slope = tf.where(x == 0, tf.zeros_like(x), -IgammaGradA(a, x) / density)
    return summed_to_shape(g * tf.cast(slope, g.dtype), alpha)


StatelessRandomGammaV3 = Op(
    "StatelessRandomGammaV3",
    "shape: shape_dtype, key: uint64, counter: uint64, alg: int32, alpha: dtype -> output: dtype",
    types={"shape_dtype": INDEX, "dtype": {dtypes.float16, dtypes.float32, dtypes.float64}},
    numpy=_sample,
    shape=sampling.requested_shape,
    grad={"alpha": _alpha_grad},
)


@export("random.stateless_gamma")
def stateless_gamma(
    shape: Any, seed: Any, alpha: Any, beta: Any = None, dtype: Any = dtypes.float32, name: str | None = None
) -> Any:
    """Gamma values of shape parameter `alpha` and rate `beta`. `shape` must end with the shape of those."""
    dtype = dtypes.as_dtype(dtype)
    beta = convert_to_tensor(1 if beta is None else beta, dtype)
    alpha = convert_to_tensor(alpha, dtype) + tf.zeros_like(beta)
    key, counter = StatelessRandomGetKeyCounter(seed)
    values = StatelessRandomGammaV3(as_index(shape), key, counter, Algorithm.AUTO_SELECT.value, alpha)
    return tf.maximum(values / beta, np.finfo(dtype.numpy).tiny, name)
