"""Random ops that keep their own place in a stream: `tf.random.uniform` and its kin."""

from __future__ import annotations

from typing import Any

import everflow as tf
from everflow._src.core import dtypes
from everflow._src.core.conversion import convert_to_tensor
from everflow._src.core.dtypes import DType
from everflow._src.core.exports import export
from everflow._src.core.lowering import Batch
from everflow._src.core.op import Op, no_gradient
from everflow._src.core.tensor import Tensor
from everflow._src.kernels import distributions
from everflow._src.kernels.philox import BLOCKS_PER_VALUE, WORDS_PER_BLOCK
from everflow._src.ops import random_sampling as sampling
from everflow._src.ops.array_rules import as_index
from everflow._src.ops.families import FLOAT, INDEX, same_shape
from everflow._src.ops.random_seed import OpStream, seed_attrs


def _filling_op(name: str, signature: str, **rules: Any) -> Op:
    def batch_rule(batch: Batch, shape: Tensor, *bounds: Tensor, **attrs: Any) -> Any:
        if any(batch.mapped):
            return NotImplemented
        return op(tf.concat([tf.cast([batch.size], shape.dtype), shape], 0), *bounds, **attrs)

    op = Op(name, signature, static=["shape"], grad=no_gradient, batch=batch_rule, stateful=True, **rules)
    return op


def _float_op(name: str, sample: sampling.Sampler) -> Op:
    def kernel(xp: Any, shape: Any, dtype: DType, _stream: OpStream, **seeds: int) -> Any:
        count = sampling.requested_count(shape)
        stream = _stream.reserve(xp, count * BLOCKS_PER_VALUE)
        return sample(xp, stream, count, dtype.numpy).reshape(shape.tolist())

    types = {"T": INDEX, "dtype": FLOAT}
    return _filling_op(
        name, "shape: T -> output: dtype", types=types, kernel=kernel, shape=sampling.requested_shape
    )


RandomUniform = _float_op("RandomUniform", distributions.uniform)
RandomStandardNormal = _float_op("RandomStandardNormal", distributions.normal)
TruncatedNormal = _float_op("TruncatedNormal", distributions.truncated_normal)

RandomUniformInt = _filling_op(
    "RandomUniformInt",
    "shape: T, minval: Tout, maxval: Tout -> output: Tout",
    types={"T": INDEX, "Tout": INDEX},
)


@RandomUniformInt.rule("kernel")
def _uniform_int(xp: Any, shape: Any, minval: Any, maxval: Any, _stream: OpStream, **seeds: int) -> Any:
    stream = _stream.reserve(xp, sampling.requested_count(shape) * BLOCKS_PER_VALUE)
    return sampling.integers_between(xp, stream, shape, minval, maxval)


@RandomUniformInt.rule("shape")
def _uniform_int_shape(shape: Tensor, minval: Tensor, maxval: Tensor, **attrs: Any) -> Any:
    sampling.check_scalar_bounds(minval, maxval)
    return sampling.requested_shape(shape)


RandomShuffle = Op(
    "RandomShuffle", "value: T -> output: T", shape=same_shape, grad=no_gradient, stateful=True
)


@RandomShuffle.rule("kernel")
def _shuffle(xp: Any, value: Any, _stream: OpStream, **seeds: int) -> Any:
    words = max(sampling.rows_to_shuffle(value) - 1, 0)
    return sampling.shuffled(xp, _stream.reserve(xp, -(-words // WORDS_PER_BLOCK)), value)


Multinomial = Op(
    "Multinomial",
    "logits: T, num_samples: int32 -> output: output_dtype",
    types={"T": FLOAT, "output_dtype": INDEX},
    shape=sampling.categorical_shape,
    static=["num_samples"],
    grad=no_gradient,
    stateful=True,
)


@Multinomial.rule("kernel")
def _multinomial(
    xp: Any, logits: Any, samples: Any, output_dtype: DType, _stream: OpStream, **seeds: int
) -> Any:
    sampling.check_categorical(logits.shape, samples.ndim, samples)
    # Each row's samples count as whole blocks, and twice over since a sample takes two words.
    values = logits.shape[0] * -(-int(samples) // WORDS_PER_BLOCK) * WORDS_PER_BLOCK * 2
    return sampling.classes(
        xp, _stream.reserve(xp, values * BLOCKS_PER_VALUE), logits, int(samples), output_dtype
    )


@Multinomial.rule("batch")
def _multinomial_batch(batch: Batch, logits: Tensor, num_samples: Tensor, **attrs: Any) -> Any:
    if batch.mapped[1]:
        return NotImplemented
    logits = batch.stacked(0)
    size, rows, classes = tf.unstack(tf.shape(logits), 3)
    samples = Multinomial(tf.reshape(logits, [size * rows, classes]), num_samples, **attrs)
    return tf.reshape(samples, [size, rows, num_samples])


def _draw(op: Op, shape: Any, dtype: Any, seed: Any) -> Tensor:
    shape, dtype = as_index(shape), dtypes.as_dtype(dtype)
    return op(shape, dtype=dtype, **seed_attrs(seed, op, shape.dtype, dtype))


@export("random.uniform")
def uniform(
    shape: Any,
    minval: Any = 0,
    maxval: Any = None,
    dtype: Any = dtypes.float32,
    seed: Any = None,
    name: str | None = None,
) -> Any:
    """Values drawn evenly from [minval, maxval). For floats `maxval` defaults to 1."""
    dtype = sampling.accepted_dtype(dtype, FLOAT | INDEX)
    if dtype.is_floating:
        return sampling.spread(_draw(RandomUniform, shape, dtype, seed), minval, maxval, name)
    if maxval is None:
        raise ValueError(f"Must specify maxval for integer dtype {dtype!r}.")
    shape = as_index(shape)
    bounds = convert_to_tensor(minval, dtype), convert_to_tensor(maxval, dtype)
    return RandomUniformInt(
        shape, *bounds, name=name, **seed_attrs(seed, RandomUniformInt, shape.dtype, dtype)
    )


@export("random.normal")
def normal(
    shape: Any,
    mean: Any = 0.0,
    stddev: Any = 1.0,
    dtype: Any = dtypes.float32,
    seed: Any = None,
    name: str | None = None,
) -> Any:
    """Values drawn from a normal distribution."""
    return sampling.stretched(_draw(RandomStandardNormal, shape, dtype, seed), stddev, mean, name)


@export("random.truncated_normal")
def truncated_normal(
    shape: Any,
    mean: Any = 0.0,
    stddev: Any = 1.0,
    dtype: Any = dtypes.float32,
    seed: Any = None,
    name: str | None = None,
) -> Any:
    """Normal values, with any that lie two deviations or more from the mean drawn again."""
    return sampling.stretched(_draw(TruncatedNormal, shape, dtype, seed), stddev, mean, name)


@export("random.shuffle")
def shuffle(value: Any, seed: Any = None, name: str | None = None) -> Any:
    """The tensor with its first axis in a random order."""
    value = convert_to_tensor(value)
    return RandomShuffle(value, name=name, **seed_attrs(seed, RandomShuffle, value.dtype))


@export("random.categorical")
def categorical(
    logits: Any, num_samples: Any, dtype: Any = None, seed: Any = None, name: str | None = None
) -> Any:
    """`num_samples` class numbers for each row of unnormalised log-probabilities."""
    logits, dtype = convert_to_tensor(logits), sampling.class_dtype(dtype)
    attrs = seed_attrs(seed, Multinomial, logits.dtype, dtype)
    return Multinomial(logits, num_samples, output_dtype=dtype, name=name, **attrs)
