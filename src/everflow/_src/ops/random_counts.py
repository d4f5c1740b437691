"""The Poisson and binomial distributions. Their rejection loops run on the host."""

from __future__ import annotations

import functools
from typing import Any

import numpy as np

from everflow._src.core import dtypes
from everflow._src.core.conversion import convert_to_tensor
from everflow._src.core.dtypes import DType
from everflow._src.core.exports import export
from everflow._src.core.op import Op, no_gradient
from everflow._src.kernels import counts as kernels
from everflow._src.kernels.philox import BLOCKS_PER_VALUE, Stream
from everflow._src.ops import random_sampling as sampling
from everflow._src.ops.array_rules import as_index
from everflow._src.ops.families import INDEX
from everflow._src.ops.random_seed import OpStream, seed_attrs
from everflow._src.ops.random_stateless import seeded_stream

COUNT_TYPES = INDEX | {dtypes.float16, dtypes.float32, dtypes.float64}


def _poisson_values(stream: Stream, shape: Any, rate: Any, dtype: DType) -> Any:
    sample = functools.partial(kernels.poisson, stream, highest=float(dtype.max))
    return sampling.per_parameter(sample, shape, rate).astype(dtype.numpy)


def binomial_values(stream: Stream, shape: Any, counts: Any, probs: Any, dtype: DType) -> Any:
    sample = functools.partial(kernels.binomial, stream)
    return sampling.per_parameter(sample, shape, counts, probs).astype(dtype.numpy)


def _poisson(shape: Any, rate: Any, dtype: DType, _stream: OpStream, **seeds: int) -> Any:
    dims = sampling.joined_shape(shape, rate)
    stream = _stream.reserve(np, sampling.requested_count(dims) * BLOCKS_PER_VALUE)
    return _poisson_values(stream, dims, rate, dtype)


RandomPoissonV2 = Op(
    "RandomPoissonV2",
    "shape: S, rate: R -> output: dtype",
    types={"S": INDEX, "R": COUNT_TYPES, "dtype": COUNT_TYPES},
    defaults={"dtype": dtypes.int64},
    numpy=_poisson,
    shape=sampling.prefixed_shape,
    grad=no_gradient,
    stateful=True,
)

StatelessRandomPoisson = Op(
    "StatelessRandomPoisson",
    "shape: T, seed: Tseed, lam: Rtype -> output: dtype",
    types={"T": INDEX, "Tseed": INDEX, "Rtype": COUNT_TYPES, "dtype": COUNT_TYPES},
    numpy=lambda shape, seed, lam, dtype: _poisson_values(seeded_stream(np, seed), shape, lam, dtype),
    shape=sampling.requested_shape,
    grad=no_gradient,
)

StatelessRandomBinomial = Op(
    "StatelessRandomBinomial",
    "shape: S, seed: Tseed, counts: T, probs: T -> output: dtype",
    types={"S": INDEX, "Tseed": INDEX, "T": COUNT_TYPES, "dtype": COUNT_TYPES},
    defaults={"dtype": dtypes.int64},
    numpy=lambda shape, seed, counts, probs, dtype: binomial_values(
        seeded_stream(np, seed), shape, counts, probs, dtype
    ),
    shape=sampling.requested_shape,
    grad=no_gradient,
)


@export("random.poisson")
def poisson(
    shape: Any, lam: Any, dtype: Any = dtypes.float32, seed: Any = None, name: str | None = None
) -> Any:
    """`shape` Poisson counts for each rate in `lam`, whose axes come last."""
    lam, dtype = convert_to_tensor(lam), dtypes.as_dtype(dtype)
    seeds = seed_attrs(seed, RandomPoissonV2, lam.dtype, dtype)
    return RandomPoissonV2(as_index(shape), lam, dtype=dtype, name=name, **seeds)


@export("random.stateless_poisson")
def stateless_poisson(
    shape: Any, seed: Any, lam: Any, dtype: Any = dtypes.int32, name: str | None = None
) -> Any:
    """Poisson counts, the same for the same `seed`. `shape` must end with the shape of the rates `lam`."""
    return StatelessRandomPoisson(as_index(shape), seed, lam, dtype=dtypes.as_dtype(dtype), name=name)


@export("random.stateless_binomial")
def stateless_binomial(
    shape: Any, seed: Any, counts: Any, probs: Any, output_dtype: Any = dtypes.int32, name: str | None = None
) -> Any:
    """Numbers of successes in `counts` trials. `shape` must end with that of `counts` and `probs`."""
    probs = convert_to_tensor(probs, None, dtypes.float32)
    inputs = as_index(shape), seed, convert_to_tensor(counts, None, probs.dtype), probs
    return StatelessRandomBinomial(*inputs, dtype=dtypes.as_dtype(output_dtype), name=name)
