"""Normal values between bounds of the caller's choice. The rejection loop runs on the host."""

from __future__ import annotations

import functools
import math
from typing import Any

import numpy as np

import everflow as tf
from everflow._src.core import dtypes
from everflow._src.core.exports import export
from everflow._src.core.op import Op
from everflow._src.core.tensor import Tensor
from everflow._src.kernels.truncated_normal import truncated_normal
from everflow._src.ops import random_sampling as sampling
from everflow._src.ops.array_rules import as_index
from everflow._src.ops.axes import summed_to_shape
from everflow._src.ops.families import INDEX
from everflow._src.ops.random_stateless import seeded_stream


def _sample(shape: Any, seed: Any, *parameters: Any) -> Any:
    each = sampling.requested_count(shape) // max(np.broadcast(*parameters).size, 1)
    sample = functools.partial(truncated_normal, seeded_stream(np, seed), each)
    return sampling.per_parameter(sample, shape, *parameters).astype(parameters[0].dtype)


def _grad(g: Any, means: Any, stddevs: Any, minvals: Tensor, maxvals: Tensor, output: Tensor) -> Any:
    """A sample keeps its quantile as a bound moves. As in TensorFlow, the mean and deviation carry the
    bounds along with them."""
    z, low, high = ((x - means) / stddevs for x in (output, minvals, maxvals))
    # Tail masses are taken on the side where they are small, and so exact.
    side = tf.where(low > 0, tf.ones_like(low), -tf.ones_like(low)) / math.sqrt(2)
    at_z, at_low, at_high = (tf.math.erfc(side * x) for x in (z, low, high))
    limits = np.finfo(g.dtype.numpy)
    quantile = tf.clip_by_value((at_z - at_low) / (at_high - at_low), limits.tiny, 1 - limits.eps)
    of_low = tf.exp((z - low) * (z + low) / 2 + tf.math.log1p(-quantile))
    of_high = tf.exp((z - high) * (z + high) / 2 + tf.math.log(quantile))
    pairs = zip((g, g * z, g * of_low, g * of_high), (means, stddevs, minvals, maxvals), strict=True)
    return [None, None, *(summed_to_shape(*pair) for pair in pairs)]


StatelessParameterizedTruncatedNormal = Op(
    "StatelessParameterizedTruncatedNormal",
    "shape: S, seed: Tseed, means: dtype, stddevs: dtype, minvals: dtype, maxvals: dtype -> output: dtype",
    types={"S": INDEX, "Tseed": INDEX, "dtype": {dtypes.float16, dtypes.float32, dtypes.float64}},
    numpy=_sample,
    shape=sampling.requested_shape,
    grad=_grad,
)


@export("random.stateless_parameterized_truncated_normal")
def stateless_parameterized_truncated_normal(
    shape: Any,
    seed: Any,
    means: Any = 0.0,
    stddevs: Any = 1.0,
    minvals: Any = -2.0,
    maxvals: Any = 2.0,
    name: str | None = None,
) -> Any:
    """Normal values within [minvals, maxvals]. `shape` must end with the parameters' broadcast shape."""
    parameters = means, stddevs, minvals, maxvals
    return StatelessParameterizedTruncatedNormal(as_index(shape), seed, *parameters, name=name)
