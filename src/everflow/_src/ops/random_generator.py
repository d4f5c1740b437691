"""`tf.random.Generator`: a stream whose state is a variable."""

from __future__ import annotations

import os
from typing import Any

import numpy as np

import everflow as tf
from everflow._src.core import dtypes, nest
from everflow._src.core.config import settings
from everflow._src.core.conversion import convert_to_tensor
from everflow._src.core.dtypes import DType
from everflow._src.core.exports import export
from everflow._src.core.handles import Cell
from everflow._src.core.op import Op, no_gradient
from everflow._src.core.state import init_scope
from everflow._src.core.tensor import Operand, Tensor, wrap
from everflow._src.core.tracking import AutoTrackable
from everflow._src.kernels import philox
from everflow._src.ops import random_sampling as sampling
from everflow._src.ops import random_stateless as stateless
from everflow._src.ops.array_rules import as_index
from everflow._src.ops.families import INDEX
from everflow._src.ops.random_counts import COUNT_TYPES, binomial_values
from everflow._src.ops.random_stateless import Algorithm, algorithm_number, named_algorithm
from everflow._src.ops.variables import Variable

_STATE_SIZE = 3  # the counter's low and high halves, then the key

RngReadAndSkip = Op(
    "RngReadAndSkip",
    "resource: resource, alg: int32, delta: uint64 -> value: int64",
    shape=lambda resource, alg, delta: [_STATE_SIZE],
    grad=no_gradient,
    stateful=True,
)


@RngReadAndSkip.rule("kernel")
def _read_and_skip(xp: Any, cell: Cell, alg: Any, delta: Any) -> Any:
    if delta.ndim:
        raise ValueError(f"`delta` must be a scalar, got shape {delta.shape}.")
    before = cell.value
    _reserve(xp, cell, delta)
    return before


def _reserve(xp: Any, cell: Cell, count: Any) -> philox.Stream:
    """The stream of a generator's state, which moves on by `count` values."""
    low, high, key = stateless.unsigned_parts(xp, cell.value)
    blocks = count * np.uint64(philox.BLOCKS_PER_VALUE)
    stream = philox.Stream(key, low, high)
    after = stream.skip(int(blocks) if xp is np else blocks)
    cell.value = xp.array([after.low, after.high, key], np.uint64).astype(np.int64)
    return stream


def _binomial(cell: Cell, algorithm: Any, shape: Any, counts: Any, probs: Any, dtype: DType) -> Any:
    count, pairs = sampling.requested_count(shape), np.broadcast(counts, probs).size
    stream = _reserve(np, cell, np.uint64(50 * (count + 3 * pairs)))  # as far as TensorFlow moves on
    return binomial_values(stream, shape, counts, probs, dtype)


StatefulRandomBinomial = Op(
    "StatefulRandomBinomial",
    "resource: resource, algorithm: int64, shape: S, counts: T, probs: T -> output: dtype",
    types={"S": INDEX, "T": COUNT_TYPES, "dtype": COUNT_TYPES},
    defaults={"dtype": dtypes.int64},
    numpy=_binomial,
    shape=lambda resource, algorithm, shape, *others, dtype: sampling.requested_shape(shape),
    grad=no_gradient,
    stateful=True,
)


NonDeterministicInts = Op(
    "NonDeterministicInts",
    "shape: shape_dtype -> output: dtype",
    shape=sampling.requested_shape,
    grad=no_gradient,
    stateful=True,
)


@NonDeterministicInts.rule("numpy")
def _entropy(shape: np.ndarray, dtype: DType) -> np.ndarray:
    return np.frombuffer(os.urandom(sampling.requested_count(shape) * dtype.size), dtype.numpy).reshape(shape)


def _as_int64(value: Any) -> Any:
    """A tensor of the 64-bit patterns in `value`, which may be written signed or unsigned."""

    def signed(item: Any) -> Any:
        if isinstance(item, int):
            item = np.int64(item - 2**64 if item >= 2**63 else item)
        return tf.cast(item, dtypes.int64)

    if isinstance(value, Operand | np.ndarray):
        return signed(value)
    return convert_to_tensor(nest.map_structure(signed, value), dtypes.int64)


def _checked_state(state: Any) -> Any:
    if not state.shape.is_compatible_with([_STATE_SIZE]):
        raise ValueError(f"A generator's state has shape ({_STATE_SIZE},), got one of shape {state.shape}.")
    return state


def _state_from_key_counter(key: Any, counter: Any) -> Any:
    key, counter = _as_int64(key), _as_int64(counter)
    key.shape.assert_is_compatible_with([])
    counter.shape.assert_is_compatible_with([_STATE_SIZE - 1])
    return tf.concat([counter, tf.reshape(key, [1])], 0)


@export("random.create_rng_state", "random.experimental.create_rng_state")
def create_rng_state(seed: Any, alg: Any) -> Any:
    """A generator's state, from an integer of up to 192 bits or from a vector of integers."""
    size = 2 if named_algorithm(alg) is Algorithm.THREEFRY else _STATE_SIZE
    if isinstance(seed, int):
        seed = [(seed >> 64 * part) % 2**64 for part in range(size)]
    parts = tf.reshape(_as_int64(seed), [-1])[:size]
    padded = tf.concat([np.zeros(size, np.int64), parts], 0)
    return tf.reshape(padded[-size:], [size])


@export("random.Generator", "random.experimental.Generator")
class Generator(AutoTrackable):
    """A random stream of its own, which the global seed does not affect."""

    def __init__(self, copy_from: Generator | None = None, state: Any = None, alg: Any = None) -> None:
        if copy_from is not None and state is None and alg is None:
            state, alg = copy_from.state.read_value(), copy_from.algorithm
        elif copy_from is not None or state is None or alg is None:
            raise AssertionError("Give a Generator either `copy_from`, or both `state` and `alg`.")
        self._alg = algorithm_number(alg)
        if not isinstance(state, Variable):
            state = tf.Variable(_as_int64(state), trainable=False, name="StateVar")
        elif state.dtype is not dtypes.int64:
            raise TypeError(f"A generator's state variable must be int64, got {state.dtype.name}.")
        self._state_var: Variable = _checked_state(state)

    @classmethod
    def from_state(cls, state: Any, alg: Any) -> Generator:
        """A generator that starts at `state`."""
        return cls(state=state, alg=alg)

    @classmethod
    def from_seed(cls, seed: Any, alg: Any = None) -> Generator:
        """A generator whose stream `seed` decides."""
        alg = Algorithm.PHILOX if alg is None else alg
        return cls(state=create_rng_state(seed, alg), alg=alg)

    @classmethod
    def from_key_counter(cls, key: Any, counter: Any, alg: Any) -> Generator:
        """A generator with a scalar key and a counter of two integers."""
        return cls(state=_state_from_key_counter(key, counter), alg=alg)

    @classmethod
    def from_non_deterministic_state(cls, alg: Any = None) -> Generator:
        """A generator that is seeded by the operating system."""
        if settings.deterministic_ops:
            raise RuntimeError(
                '"from_non_deterministic_state" cannot be called when determinism is enabled. '
                "Use `from_seed`."
            )
        state = NonDeterministicInts([_STATE_SIZE], dtype=dtypes.int64)
        return cls(state=state, alg=Algorithm.PHILOX if alg is None else alg)

    @property
    def state(self) -> Variable:
        """The variable that holds the counter and the key."""
        return self._state_var

    @property
    def algorithm(self) -> int:
        """The number of the algorithm."""
        return self._alg

    @property
    def key(self) -> Any:
        """The key, as a scalar tensor."""
        return self._state_var.read_value()[-1]

    def reset(self, state: Any) -> None:
        """Replaces the state."""
        self._state_var.assign(_checked_state(_as_int64(state)))

    def reset_from_seed(self, seed: Any) -> None:
        """Starts again, as `from_seed` would."""
        self._state_var.assign(create_rng_state(seed, self._alg))

    def reset_from_key_counter(self, key: Any, counter: Any) -> None:
        """Starts again, as `from_key_counter` would."""
        self._state_var.assign(_state_from_key_counter(key, counter))

    def skip(self, delta: Any) -> Any:
        """Moves on as a draw of `delta` values would, and gives the state from before."""
        delta = tf.cast(delta, dtypes.uint64)
        variable: Any = self._state_var
        copies = variable._copies_meant() if variable._is_distributed else [variable]
        states = [RngReadAndSkip(each.handle, self._alg, delta) for each in copies]
        return states[0]

    def _keys(self, shape: Tensor) -> tuple[Any, Any, int]:
        before = tf.cast(self.skip(tf.reduce_prod(shape)), dtypes.uint64)
        return self._own_key(before[2:]), before[:2], self._alg

    def _own_key(self, key: Any) -> Any:
        """The replicas of the strategy that made the state share it, so each derives a key of its own."""
        if not hasattr(self._state_var, "_made_by"):
            return key
        replica = tf.distribute.get_replica_context()
        if replica is None or not replica.strategy.extended.variable_created_in_scope(self._state_var):
            return key
        counter = tf.cast(tf.stack([replica.replica_id_in_sync_group, 0]), dtypes.uint64)
        return stateless.StatelessRandomUniformFullIntV2([1], key, counter, self._alg, dtype=dtypes.uint64)

    def normal(
        self,
        shape: Any,
        mean: Any = 0.0,
        stddev: Any = 1.0,
        dtype: Any = dtypes.float32,
        name: str | None = None,
    ) -> Any:
        """Values drawn from a normal distribution."""
        values = stateless.draw(stateless.StatelessRandomNormalV2, shape, dtype, self._keys)
        return sampling.stretched(values, stddev, mean, name)

    def truncated_normal(
        self,
        shape: Any,
        mean: Any = 0.0,
        stddev: Any = 1.0,
        dtype: Any = dtypes.float32,
        name: str | None = None,
    ) -> Any:
        """Normal values within two deviations of the mean."""
        values = stateless.draw(stateless.StatelessTruncatedNormalV2, shape, dtype, self._keys)
        return sampling.stretched(values, stddev, mean, name)

    def uniform(
        self,
        shape: Any,
        minval: Any = 0,
        maxval: Any = None,
        dtype: Any = dtypes.float32,
        name: str | None = None,
    ) -> Any:
        """Values drawn evenly from [minval, maxval). Integers with neither bound cover their whole type."""
        return stateless.draw_uniform(shape, minval, maxval, dtype, self._keys, name)

    def uniform_full_int(self, shape: Any, dtype: Any = dtypes.uint64, name: str | None = None) -> Any:
        """Integers drawn evenly from the whole range of `dtype`."""
        return stateless.draw(stateless.StatelessRandomUniformFullIntV2, shape, dtype, self._keys, name)

    def binomial(
        self, shape: Any, counts: Any, probs: Any, dtype: Any = dtypes.int32, name: str | None = None
    ) -> Any:
        """Numbers of successes in `counts` trials. `shape` must end with that of `counts` and `probs`."""
        inputs = self._state_var.handle, self._alg, as_index(shape), counts, probs
        return StatefulRandomBinomial(*inputs, dtype=dtypes.as_dtype(dtype), name=name)

    def make_seeds(self, count: Any = 1) -> Any:
        """Seeds for the stateless ops, as the columns of a matrix of shape [2, count]."""
        keys = self.uniform_full_int([count], dtypes.int64)
        return tf.stack([keys, tf.zeros_like(keys)])

    def split(self, count: int = 1) -> list[Generator]:
        """`count` new generators, independent of this one and of each other."""
        keys = tf.unstack(self.uniform_full_int([count], dtypes.int64), count)
        return [Generator.from_key_counter(key, [0, 0], self._alg) for key in keys]


_global_generator: Generator | None = None
_unseeded: tuple[Generator, Any] | None = None  # the one that the operating system seeded, and its key


@export("random.get_global_generator", "random.experimental.get_global_generator")
def get_global_generator() -> Generator:
    """The process's shared generator. Unless one was set, the operating system seeds it at first use."""
    global _global_generator, _unseeded
    if _global_generator is None:
        if settings.deterministic_ops:
            raise RuntimeError(
                '"get_global_generator" cannot be called if determinism is enabled and no generator was set. '
                "Call `tf.random.set_global_generator` first."
            )
        with init_scope():
            _global_generator = Generator.from_non_deterministic_state()
            _unseeded = _global_generator, _global_generator.key
    return _global_generator


@export("random.set_global_generator", "random.experimental.set_global_generator")
def set_global_generator(generator: Generator | None) -> None:
    """Replaces the shared generator. Functions that were already traced keep the old one."""
    global _global_generator
    _global_generator = generator


def _reseed_in_child() -> None:
    """Gives a forked child its own numbers, unless the program has chosen a seed since."""
    global _unseeded
    if _unseeded is None:
        return
    generator, key = _unseeded
    # The cell is set directly: no op may run here, as the parent's executor threads are gone.
    cell = generator.state.handle._value
    if np.asarray(cell.value)[-1] == key._value:
        cell.value = _entropy(np.array([_STATE_SIZE]), dtypes.int64)
        _unseeded = generator, wrap(cell.value[-1], dtypes.int64)


os.register_at_fork(after_in_child=_reseed_in_child)
