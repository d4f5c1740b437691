"""Random ops whose values follow from a seed tensor alone."""

from __future__ import annotations

import enum
from collections.abc import Callable
from typing import Any

import numpy as np

import everflow as tf
from everflow._src.core import dtypes, errors
from everflow._src.core.conversion import convert_to_tensor
from everflow._src.core.dtypes import DType
from everflow._src.core.exports import export
from everflow._src.core.op import Op, no_gradient
from everflow._src.core.shapes import TensorShape
from everflow._src.core.tensor import Tensor
from everflow._src.kernels import philox
from everflow._src.ops import random_batching as batching
from everflow._src.ops import random_sampling as sampling
from everflow._src.ops.array_rules import as_index
from everflow._src.ops.families import FLOAT, INDEX, same_shape

_WIDE_INTEGERS = INDEX | {dtypes.uint32, dtypes.uint64}
_KEYED = "key: uint64, counter: uint64, alg: int32"

# Gives the key, counter and algorithm for a draw of a shape.
KeySource = Callable[[Tensor], tuple[Any, Any, Any]]


@export("random.Algorithm", "random.experimental.Algorithm")
class Algorithm(enum.Enum):
    """A counter-based generator. `AUTO_SELECT` is Philox, and ThreeFry is not supported."""

    PHILOX = 1
    THREEFRY = 2
    AUTO_SELECT = 3


_ALGORITHM_NAMES = {member.name.lower().replace("_", ""): member for member in Algorithm}


def named_algorithm(alg: Any) -> Algorithm:
    if isinstance(alg, str):
        alg = _ALGORITHM_NAMES.get(alg.strip().lower().replace("-", "").replace("_", ""), alg)
    elif isinstance(alg, Tensor):
        alg = int(tf.get_static_value(alg))
    elif not isinstance(alg, int | Algorithm):
        raise TypeError(f"`alg` must be a name, a number or a `tf.random.Algorithm`, got {alg!r}.")
    try:
        return Algorithm(alg)
    except ValueError:
        raise ValueError(
            f"Argument `alg` got unsupported value {alg}. Use 'philox' or 'auto_select'."
        ) from None


def algorithm_number(alg: Any) -> int:
    """The number of an algorithm that can be drawn from."""
    if (chosen := named_algorithm(alg)) is Algorithm.THREEFRY:
        raise errors.fail(errors.UnimplementedError, "The ThreeFry algorithm is not supported. Use 'philox'.")
    return chosen.value


def unsigned_parts(xp: Any, vector: Any) -> list[Any]:
    """The items of an integer vector in the form that a `philox.Stream` takes."""
    vector = xp.asarray(vector).astype(np.uint64)
    return vector.tolist() if xp is np else list(vector)


def keyed_stream(xp: Any, key: Any, counter: Any) -> philox.Stream:
    return philox.Stream(*unsigned_parts(xp, key), *unsigned_parts(xp, counter))


def _check_seed(shape: Any) -> None:
    if not TensorShape([2]).is_compatible_with(shape):
        raise ValueError(f"`seed` must have shape [2], not {TensorShape(shape)}.")


def seeded_stream(xp: Any, seed: Any) -> philox.Stream:
    if seed.shape != (2,):
        _check_seed(seed.shape)
    return philox.scrambled(*unsigned_parts(xp, seed))


StatelessRandomGetKeyCounter = Op(
    "StatelessRandomGetKeyCounter",
    "seed: Tseed -> key: uint64, counter: uint64",
    types={"Tseed": INDEX},
    batch=lambda batch, seeds: batching.KeyCounterOfEach(seeds),
    grad=no_gradient,
)


@StatelessRandomGetKeyCounter.rule("kernel")
def _key_and_counter(xp: Any, seed: Any) -> tuple[Any, Any]:
    parts = xp.array(seeded_stream(xp, seed), np.uint64)
    return parts[:1], parts[1:]


@StatelessRandomGetKeyCounter.rule("shape")
def _key_and_counter_shapes(seed: Tensor) -> list[list[int]]:
    _check_seed(seed.shape)
    return [[1], [2]]


def _filling_op(name: str, allowed: frozenset[DType]) -> Op:
    sample = batching.SAMPLERS[name]

    def kernel(xp: Any, shape: Any, key: Any, counter: Any, alg: Any, dtype: DType) -> Any:
        values = sample(xp, keyed_stream(xp, key, counter), sampling.requested_count(shape), dtype.numpy)
        return values.reshape(shape.tolist())

    return Op(
        name,
        f"shape: Tshape, {_KEYED} -> output: dtype",
        types={"Tshape": INDEX, "dtype": allowed},
        kernel=kernel,
        shape=sampling.requested_shape,
        batch=batching.filling_rule(name),
        static=["shape"],
        grad=no_gradient,
    )


StatelessRandomUniformV2 = _filling_op("StatelessRandomUniformV2", FLOAT)
StatelessRandomNormalV2 = _filling_op("StatelessRandomNormalV2", FLOAT)
StatelessTruncatedNormalV2 = _filling_op("StatelessTruncatedNormalV2", FLOAT)
StatelessRandomUniformFullIntV2 = _filling_op("StatelessRandomUniformFullIntV2", _WIDE_INTEGERS)

StatelessRandomUniformIntV2 = Op(
    "StatelessRandomUniformIntV2",
    f"shape: Tshape, {_KEYED}, minval: dtype, maxval: dtype -> output: dtype",
    types={"Tshape": INDEX, "dtype": INDEX},
    kernel=lambda xp, shape, key, counter, alg, minval, maxval: sampling.integers_between(
        xp, keyed_stream(xp, key, counter), shape, minval, maxval
    ),
    batch=batching.bounded_rule,
    static=["shape"],
    grad=no_gradient,
)


@StatelessRandomUniformIntV2.rule("shape")
def _uniform_int_shape(shape: Tensor, *others: Tensor) -> TensorShape:
    sampling.check_scalar_bounds(*others[-2:])
    return sampling.requested_shape(shape)


StatelessShuffle = Op(
    "StatelessShuffle",
    f"value: T, {_KEYED} -> output: T",
    kernel=lambda xp, value, key, counter, alg: sampling.shuffled(xp, keyed_stream(xp, key, counter), value),
    shape=same_shape,
)

StatelessMultinomial = Op(
    "StatelessMultinomial",
    "logits: T, num_samples: int32, seed: Tseed -> output: output_dtype",
    types={"T": FLOAT, "Tseed": INDEX, "output_dtype": INDEX},
    shape=sampling.categorical_shape,
    static=["num_samples"],
    grad=no_gradient,
)


@StatelessMultinomial.rule("kernel")
def _multinomial(xp: Any, logits: Any, samples: Any, seed: Any, output_dtype: DType) -> Any:
    sampling.check_categorical(logits.shape, samples.ndim, samples)
    return sampling.classes(xp, seeded_stream(xp, seed), logits, int(samples), output_dtype)


def _keyed(seed: Any, alg: Any) -> tuple[Any, Any, int]:
    number = algorithm_number(Algorithm.AUTO_SELECT if alg is None else alg)
    if number == Algorithm.PHILOX.value:
        seed = tf.cast(seed, dtypes.int64)  # naming the algorithm lets a seed have any dtype
    key, counter = StatelessRandomGetKeyCounter(seed)
    return key, counter, number


def draw(op: Op, shape: Any, dtype: Any, keys: KeySource, name: str | None = None) -> Any:
    """Applies an op that fills a shape with values of a dtype."""
    shape = as_index(shape)
    return op(shape, *keys(shape), dtype=dtypes.as_dtype(dtype), name=name)


def draw_uniform(shape: Any, minval: Any, maxval: Any, dtype: Any, keys: KeySource, name: str | None) -> Any:
    """Uniform floats or integers. Integers with neither bound cover their whole type."""
    dtype = sampling.accepted_dtype(dtype, FLOAT | _WIDE_INTEGERS)
    if dtype.is_floating:
        return sampling.spread(draw(StatelessRandomUniformV2, shape, dtype, keys), minval, maxval, name)
    if minval is None and maxval is None:
        return draw(StatelessRandomUniformFullIntV2, shape, dtype, keys, name)
    if minval is None or maxval is None:
        raise ValueError(
            f"For the integer dtype {dtype.name}, `minval` and `maxval` must be both None (for the whole "
            f"range) or both given. Got minval={minval} and maxval={maxval}."
        )
    if dtype.is_unsigned:
        raise ValueError(
            f"The dtype {dtype.name} takes no bounds. Pass `minval=None`, or use a signed dtype."
        )
    shape = as_index(shape)
    bounds = convert_to_tensor(minval, dtype), convert_to_tensor(maxval, dtype)
    return StatelessRandomUniformIntV2(shape, *keys(shape), *bounds, name=name)


@export("random.stateless_uniform")
def stateless_uniform(
    shape: Any,
    seed: Any,
    minval: Any = 0,
    maxval: Any = None,
    dtype: Any = dtypes.float32,
    name: str | None = None,
    alg: Any = "auto_select",
) -> Any:
    """Values spread evenly over [minval, maxval), the same for the same `seed` of two integers."""
    return draw_uniform(shape, minval, maxval, dtype, lambda _: _keyed(seed, alg), name)


@export("random.stateless_normal")
def stateless_normal(
    shape: Any,
    seed: Any,
    mean: Any = 0.0,
    stddev: Any = 1.0,
    dtype: Any = dtypes.float32,
    name: str | None = None,
    alg: Any = "auto_select",
) -> Any:
    """Normal values, the same for the same `seed` of two integers."""
    values = draw(StatelessRandomNormalV2, shape, dtype, lambda _: _keyed(seed, alg))
    return sampling.stretched(values, stddev, mean, name)


@export("random.stateless_truncated_normal")
def stateless_truncated_normal(
    shape: Any,
    seed: Any,
    mean: Any = 0.0,
    stddev: Any = 1.0,
    dtype: Any = dtypes.float32,
    name: str | None = None,
    alg: Any = "auto_select",
) -> Any:
    """Normal values within two deviations of the mean, the same for the same `seed` of two integers."""
    values = draw(StatelessTruncatedNormalV2, shape, dtype, lambda _: _keyed(seed, alg))
    return sampling.stretched(values, stddev, mean, name)


@export("random.stateless_categorical")
def stateless_categorical(
    logits: Any, num_samples: Any, seed: Any, dtype: Any = dtypes.int64, name: str | None = None
) -> Any:
    """`num_samples` class numbers for each row of logits, the same for the same `seed`."""
    return StatelessMultinomial(
        logits, num_samples, seed, output_dtype=sampling.class_dtype(dtype), name=name
    )


@export("random.experimental.stateless_shuffle")
def stateless_shuffle(value: Any, seed: Any, alg: Any = "auto_select", name: str | None = None) -> Any:
    """The tensor with its first axis in the order that `seed` decides."""
    return StatelessShuffle(value, *_keyed(seed, alg), name=name)


@export("random.split", "random.experimental.stateless_split")
def split(seed: Any, num: Any = 2, alg: Any = "auto_select") -> Any:
    """`num` new seeds, as the rows of a matrix."""
    seed = convert_to_tensor(seed)
    return stateless_uniform([num, 2], seed, None, None, seed.dtype, alg=alg)


@export("random.fold_in", "random.experimental.stateless_fold_in")
def fold_in(seed: Any, data: Any, alg: Any = "auto_select") -> Any:
    """A new seed that depends on `seed` and on the integer `data`."""
    data = convert_to_tensor(data)
    return tf.stack([stateless_uniform([], seed, None, None, data.dtype, alg=alg), data])
