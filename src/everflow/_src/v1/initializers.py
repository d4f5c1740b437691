"""TensorFlow 1's initializers, which carry a dtype and draw from stateful random ops."""

from __future__ import annotations

import math
from typing import Any, Self

import numpy as np

import everflow as tf
from everflow._src.core.dtypes import as_dtype, float32
from everflow._src.core.exports import export

_TRUNCATED_DEVIATION = 0.87962566103423978  # of a unit normal that is cut off at two deviations


class Initializer:
    """Called with a shape, gives a tensor."""

    def __init__(self, dtype: Any = float32) -> None:
        self.dtype = as_dtype(dtype)

    def __call__(self, shape: Any, dtype: Any = None, partition_info: Any = None) -> Any:
        dtype = self.dtype if dtype is None else as_dtype(dtype)
        return self._make_part(shape, dtype, shape if partition_info is None else partition_info.full_shape)

    def _make_part(self, shape: Any, dtype: Any, full_shape: Any) -> Any:
        return self._make(shape, dtype)

    def _make(self, shape: Any, dtype: Any) -> Any:
        raise NotImplementedError

    def get_config(self) -> dict[str, Any]:
        """The constructor's arguments."""
        return {**vars(self), "dtype": self.dtype.name}

    @classmethod
    def from_config(cls, config: dict[str, Any]) -> Self:
        return cls(**config)


@export("compat.v1.zeros_initializer")
class Zeros(Initializer):
    """Fills with zeros."""

    def _make(self, shape: Any, dtype: Any) -> Any:
        return tf.zeros(shape, dtype)


@export("compat.v1.ones_initializer")
class Ones(Initializer):
    """Fills with ones."""

    def _make(self, shape: Any, dtype: Any) -> Any:
        return tf.ones(shape, dtype)


@export("compat.v1.constant_initializer")
class Constant(Initializer):
    """Fills with the given values, of which the last is repeated if there are too few."""

    def __init__(self, value: Any = 0, dtype: Any = float32, verify_shape: bool = False) -> None:
        if not np.isscalar(value) and not isinstance(value, list | tuple | np.ndarray):
            raise TypeError(f"`value` must be a scalar, a list or an array, got {type(value).__name__}.")
        super().__init__(dtype)
        self.value, self.verify_shape = value, verify_shape

    def _make(self, shape: Any, dtype: Any) -> Any:
        return tf.compat.v1.constant(self.value, dtype, shape, verify_shape=self.verify_shape)


class _Random(Initializer):
    def __init__(self, seed: Any, dtype: Any) -> None:
        super().__init__(dtype)
        self.seed = seed


@export("compat.v1.random_uniform_initializer")
class RandomUniform(_Random):
    """Draws evenly from [minval, maxval)."""

    def __init__(self, minval: Any = 0.0, maxval: Any = None, seed: Any = None, dtype: Any = float32) -> None:
        super().__init__(seed, dtype)
        self.minval, self.maxval = minval, maxval

    def _make(self, shape: Any, dtype: Any) -> Any:
        return tf.random.uniform(shape, self.minval, self.maxval, dtype, self.seed)


@export("compat.v1.random_normal_initializer")
class RandomNormal(_Random):
    """Draws from a normal distribution."""

    def __init__(self, mean: Any = 0.0, stddev: Any = 1.0, seed: Any = None, dtype: Any = float32) -> None:
        super().__init__(seed, dtype)
        self.mean, self.stddev = mean, stddev

    def _make(self, shape: Any, dtype: Any) -> Any:
        return tf.random.normal(shape, self.mean, self.stddev, dtype, self.seed)


@export("compat.v1.truncated_normal_initializer")
class TruncatedNormal(RandomNormal):
    """Draws from a normal distribution, within two deviations of the mean."""

    def _make(self, shape: Any, dtype: Any) -> Any:
        return tf.random.truncated_normal(shape, self.mean, self.stddev, dtype, self.seed)


@export("compat.v1.variance_scaling_initializer")
class VarianceScaling(_Random):
    """Draws with a variance of `scale` over the number of inputs, of outputs, or their mean."""

    def __init__(
        self,
        scale: float = 1.0,
        mode: str = "fan_in",
        distribution: str = "truncated_normal",
        seed: Any = None,
        dtype: Any = float32,
    ) -> None:
        if scale <= 0:
            raise ValueError(f"`scale` must be positive, got {scale}.")
        if mode not in ("fan_in", "fan_out", "fan_avg"):
            raise ValueError(f"`mode` must be fan_in, fan_out or fan_avg, got {mode!r}.")
        if distribution.lower() not in ("normal", "uniform", "truncated_normal", "untruncated_normal"):
            raise ValueError(f"`distribution` must be uniform or a kind of normal, got {distribution!r}.")
        super().__init__(seed, dtype)
        self.scale, self.mode, self.distribution = scale, mode, distribution.lower()

    def _make_part(self, shape: Any, dtype: Any, full_shape: Any) -> Any:
        dims = list(map(int, full_shape))
        *window, inputs, outputs = dims if len(dims) > 1 else 2 * (dims or [1])
        fan = {"fan_in": inputs, "fan_out": outputs, "fan_avg": (inputs + outputs) / 2}[self.mode]
        variance = self.scale / max(1.0, fan * math.prod(window))
        if self.distribution == "uniform":
            limit = math.sqrt(3 * variance)
            return tf.random.uniform(shape, -limit, limit, dtype, self.seed)
        if self.distribution == "untruncated_normal":
            return tf.random.normal(shape, 0.0, math.sqrt(variance), dtype, self.seed)
        deviation = math.sqrt(variance) / _TRUNCATED_DEVIATION
        return tf.random.truncated_normal(shape, 0.0, deviation, dtype, self.seed)


class _Glorot(VarianceScaling):
    _distribution: str

    def __init__(self, seed: Any = None, dtype: Any = float32) -> None:
        super().__init__(1.0, "fan_avg", self._distribution, seed, dtype)

    def get_config(self) -> dict[str, Any]:
        return {"seed": self.seed, "dtype": self.dtype.name}


@export("compat.v1.glorot_uniform_initializer")
class GlorotUniform(_Glorot):
    """Draws evenly, with a variance of two over the number of inputs and outputs."""

    _distribution = "uniform"


@export("compat.v1.glorot_normal_initializer")
class GlorotNormal(_Glorot):
    """Draws from a truncated normal, with a variance of two over the number of inputs and outputs."""

    _distribution = "truncated_normal"


@export("compat.v1.initializers.he_normal")
def he_normal(seed: Any = None) -> VarianceScaling:
    """A truncated normal with a variance of two over the number of inputs."""
    return VarianceScaling(2.0, seed=seed)


@export("compat.v1.initializers.he_uniform")
def he_uniform(seed: Any = None) -> VarianceScaling:
    """An even draw with a variance of two over the number of inputs."""
    return VarianceScaling(2.0, distribution="uniform", seed=seed)


@export("compat.v1.initializers.lecun_normal")
def lecun_normal(seed: Any = None) -> VarianceScaling:
    """A truncated normal with a variance of one over the number of inputs."""
    return VarianceScaling(seed=seed)


@export("compat.v1.initializers.lecun_uniform")
def lecun_uniform(seed: Any = None) -> VarianceScaling:
    """An even draw with a variance of one over the number of inputs."""
    return VarianceScaling(distribution="uniform", seed=seed)


@export("compat.v1.uniform_unit_scaling_initializer")
class UniformUnitScaling(_Random):
    """Draws evenly, with a variance of `factor` squared over the number of inputs."""

    def __init__(self, factor: float = 1.0, seed: Any = None, dtype: Any = float32) -> None:
        super().__init__(seed, dtype)
        self.factor = factor

    def _make_part(self, shape: Any, dtype: Any, full_shape: Any) -> Any:
        limit = self.factor * math.sqrt(3 / max(math.prod(full_shape[:-1]), 1))
        return tf.random.uniform(shape, -limit, limit, dtype, self.seed)


@export("compat.v1.orthogonal_initializer")
class Orthogonal(_Random):
    """Makes a random matrix whose rows or columns are orthogonal."""

    def __init__(self, gain: Any = 1.0, seed: Any = None, dtype: Any = float32) -> None:
        super().__init__(seed, dtype)
        self.gain = gain

    def _make(self, shape: Any, dtype: Any) -> Any:
        if len(shape) < 2:
            raise ValueError(f"An orthogonal tensor needs at least two dimensions, got shape {shape}.")
        rows, columns = math.prod(shape[:-1]), shape[-1]
        noise = tf.random.normal([max(rows, columns), min(rows, columns)], dtype=dtype, seed=self.seed)
        q, r = tf.linalg.qr(noise)
        q *= tf.sign(tf.linalg.diag_part(r))
        return self.gain * tf.reshape(tf.transpose(q) if rows < columns else q, shape)


@export("compat.v1.initializers.identity")
class Identity(Initializer):
    """Makes the identity matrix, times `gain`."""

    def __init__(self, gain: Any = 1.0, dtype: Any = float32) -> None:
        super().__init__(dtype)
        self.gain = gain

    def __call__(self, shape: Any, dtype: Any = None, partition_info: Any = None) -> Any:
        full_shape = shape if partition_info is None else partition_info.full_shape
        if len(full_shape) != 2:
            raise ValueError(f"An identity matrix has two dimensions, got shape {full_shape}.")
        matrix = self.gain * tf.eye(full_shape[0], full_shape[1], dtype=dtype or self.dtype)
        return matrix if partition_info is None else tf.slice(matrix, partition_info.var_offset, shape)
