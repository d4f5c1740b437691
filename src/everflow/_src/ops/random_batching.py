"""The stateless random ops on many seeds at once, for their batching rules."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import numpy as np

import everflow as tf
from everflow._src.core import dtypes
from everflow._src.core.dtypes import DType
from everflow._src.core.lowering import Batch, Lowering
from everflow._src.core.op import Op, no_gradient
from everflow._src.core.shapes import TensorShape
from everflow._src.core.tensor import Tensor
from everflow._src.kernels import distributions, philox
from everflow._src.ops import random_sampling as sampling
from everflow._src.ops.checks import checked

SAMPLERS: dict[str, sampling.Sampler] = {
    "StatelessRandomUniformV2": distributions.uniform,
    "StatelessRandomNormalV2": distributions.normal,
    "StatelessTruncatedNormalV2": distributions.truncated_normal,
    "StatelessRandomUniformFullIntV2": distributions.full_integers,
}


def _keys_and_counters(xp: Any, seeds: Any) -> tuple[Any, Any]:
    if seeds.shape[1:] != (2,):
        raise ValueError(f"`seed` must have shape [2], not {seeds.shape[1:]}.")
    parts = xp.stack(philox.scrambled(*seeds.astype(np.uint64).T), axis=1)
    return parts[:, :1], parts[:, 1:]


KeyCounterOfEach = Op(
    "_KeyCounterOfEach",
    "seeds: Tseed -> keys: uint64, counters: uint64",
    kernel=_keys_and_counters,
    shape=lambda seeds: [[seeds.shape[0], 1], [seeds.shape[0], 2]],
    grad=no_gradient,
)


def _draw_each(shape: Any, keys: Any, counters: Any, kind: str, dtype: DType) -> Any:
    streams = philox.Stream(*keys.T, *counters.T)
    count = sampling.requested_count(shape)
    values = distributions.from_each_stream(SAMPLERS[kind], streams, count, np.dtype(dtype.numpy))
    return values.reshape(len(keys), *shape.tolist())


def _lower_draw_each(cx: Lowering, shape: Any, keys: Any, counters: Any, kind: str, dtype: DType) -> Any:
    def draw(key: Any, counter: Any) -> Any:
        values = SAMPLERS[kind](
            cx.jnp, philox.Stream(*key, *counter), sampling.requested_count(shape), dtype.numpy
        )
        return values.reshape(shape.tolist())

    return cx.jax.vmap(draw)(keys, counters)


def _draws_shape(shape: Tensor, keys: Tensor, counters: Tensor, **attrs: Any) -> TensorShape:
    return TensorShape([keys.shape[0]]).concatenate(sampling.requested_shape(shape))


DrawEach = Op(
    "_DrawEach",
    "shape: Tshape, keys: uint64, counters: uint64 -> output: dtype",
    numpy=_draw_each,
    xla=_lower_draw_each,
    shape=_draws_shape,
    static=["shape"],
    grad=no_gradient,
)


def filling_rule(kind: str) -> Callable[..., Any]:
    """The batching rule of the op named `kind`."""

    def rule(batch: Batch, shape: Tensor, *keyed: Tensor, dtype: DType) -> Any:
        if batch.mapped[0]:
            return NotImplemented
        return DrawEach(shape, batch.stacked(1), batch.stacked(2), kind=kind, dtype=dtype)

    return rule


def bounded_rule(batch: Batch, shape: Tensor, *others: Tensor) -> Any:
    """The batching rule of integers between two bounds, which may differ between elements too."""
    sizes = tf.get_static_value(shape)
    if batch.mapped[0] or sizes is None or not sizes.all():
        return NotImplemented
    unsigned = dtypes.uint32 if others[-1].dtype is dtypes.int32 else dtypes.uint64
    low, high = (tf.reshape(batch.stacked(index), [-1] + [1] * len(sizes)) for index in (4, 5))
    span = tf.bitcast(checked(high - low, low < high, "Need minval < maxval."), unsigned)
    words = filling_rule("StatelessRandomUniformFullIntV2")(batch, shape, dtype=unsigned)
    return low + tf.bitcast(words % span, low.dtype)
