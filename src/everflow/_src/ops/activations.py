"""Activation functions."""

from __future__ import annotations

import math
from typing import Any

import numpy as np

import everflow as tf
from everflow._src.core import dtypes
from everflow._src.core.conversion import convert_to_tensor
from everflow._src.core.exports import export
from everflow._src.core.op import Op, Rule
from everflow._src.core.overloads import maps_over
from everflow._src.core.tensor import Tensor
from everflow._src.kernels import formulas
from everflow._src.kernels.stages import Formula
from everflow._src.ops.families import FLOAT, REAL, elementwise
from everflow._src.ops.precision import in_float32

_SELU_SCALE = 1.0507009873554805
_SELU_FLOOR = 1.7580993408473768


def _activation(name: str, types: Any, kernel: Rule, grad: Rule, **rules: Any) -> Op:
    return elementwise(name, "features: T -> activations: T", types, kernel=kernel, grad=grad, **rules)


def _backprop(
    name: str, saved: str, types: Any, kernel: Rule, curvature: Rule | None = None, **rules: Any
) -> Op:
    """The fused gradient of an activation, which is piecewise linear if it has no `curvature`."""
    op = elementwise(name, f"gradients: T, {saved}: T -> backprops: T", types, kernel=kernel, **rules)
    if curvature is None:
        op.grad = {
            "gradients": lambda g, features, attrs: op(g, features, **attrs),
            "features": lambda g: tf.zeros_like(g),
        }
    else:
        op.grad = {"gradients": lambda g, outputs: op(g, outputs), "outputs": curvature}
    return op


def _exponential_curvature(g: Tensor, gradients: Tensor, outputs: Tensor) -> Any:
    return tf.where(outputs < 0, g * gradients, 0)


ReluGrad = _backprop("ReluGrad", "features", REAL, lambda xp, g, x: g * (x > 0), allocates=True)
Relu = _activation(
    "Relu",
    REAL,
    lambda xp, x: xp.maximum(x, 0),
    lambda g, activations: ReluGrad(g, activations),
    allocates=True,
)
formulas.attach(Relu, Formula.RELU)
formulas.attach(ReluGrad, Formula.RELU_GRADIENT)

Relu6Grad = _backprop("Relu6Grad", "features", REAL, lambda xp, g, x: g * ((x > 0) & (x < 6)))
Relu6 = _activation(
    "Relu6",
    REAL,
    lambda xp, x: xp.minimum(xp.maximum(x, 0), 6),
    lambda g, activations: Relu6Grad(g, activations),
)

LeakyReluGrad = _backprop(
    "LeakyReluGrad",
    "features",
    FLOAT,
    in_float32(lambda xp, g, x, alpha: xp.where(x > 0, g, g * alpha)),
    defaults={"alpha": 0.2},
)
LeakyRelu = _activation(
    "LeakyRelu",
    FLOAT,
    in_float32(lambda xp, x, alpha: xp.where(x > 0, x, x * alpha)),
    lambda g, features, alpha: LeakyReluGrad(g, features, alpha=alpha),
    defaults={"alpha": 0.2},
)

EluGrad = _backprop(
    "EluGrad",
    "outputs",
    FLOAT,
    in_float32(lambda xp, g, y: xp.where(y < 0, g * (y + 1), g)),
    _exponential_curvature,
)
Elu = _activation(
    "Elu",
    FLOAT,
    lambda xp, x: xp.where(x < 0, xp.expm1(x), x),
    lambda g, activations: EluGrad(g, activations),
)

SeluGrad = _backprop(
    "SeluGrad",
    "outputs",
    FLOAT,
    in_float32(lambda xp, g, y: g * xp.where(y < 0, y + _SELU_FLOOR, _SELU_SCALE)),
    _exponential_curvature,
)
Selu = _activation(
    "Selu",
    FLOAT,
    in_float32(lambda xp, x: xp.where(x < 0, _SELU_FLOOR * xp.expm1(x), _SELU_SCALE * x)),
    lambda g, activations: SeluGrad(g, activations),
)

Softplus = _activation(
    "Softplus",
    FLOAT,
    in_float32(lambda xp, x: xp.maximum(x, 0) + xp.log1p(xp.exp(-xp.abs(x)))),
    lambda g, features: g * tf.sigmoid(features),
)
Softsign = _activation(
    "Softsign",
    FLOAT,
    in_float32(lambda xp, x: x / (1 + xp.abs(x))),
    lambda g, features: g / tf.square(1.0 + tf.abs(features)),
)


@export("nn.relu")
def relu(features: Any, name: str | None = None) -> Any:
    """`max(features, 0)`."""
    return Relu(features, name=name)


@export("nn.relu6")
def relu6(features: Any, name: str | None = None) -> Any:
    """`features` clipped to the range from 0 to 6."""
    return Relu6(features, name=name)


@export("nn.leaky_relu")
@maps_over("features")
def leaky_relu(features: Any, alpha: Any = 0.2, name: str | None = None) -> Any:
    """`features`, with the negative ones scaled by `alpha`. Integers become float32."""
    features = convert_to_tensor(features)
    if features.dtype.is_integer:
        features = tf.cast(features, dtypes.float32)
    # TensorFlow keeps float attributes in 32 bits.
    return LeakyRelu(features, alpha=float(np.float32(alpha)), name=name)


@export("nn.elu")
def elu(features: Any, name: str | None = None) -> Any:
    """`features` where positive, otherwise `exp(features) - 1`."""
    return Elu(features, name=name)


@export("nn.selu")
def selu(features: Any, name: str | None = None) -> Any:
    """`elu`, scaled so that it keeps a mean of 0 and a variance of 1."""
    return Selu(features, name=name)


@export("math.softplus", "nn.softplus")
def softplus(features: Any, name: str | None = None) -> Any:
    """`log(1 + exp(features))`, without overflow."""
    return Softplus(features, name=name)


@export("math.softsign", "nn.softsign")
def softsign(features: Any, name: str | None = None) -> Any:
    """`features / (1 + abs(features))`."""
    return Softsign(features, name=name)


@export("math.log_sigmoid")
def log_sigmoid(x: Any, name: str | None = None) -> Any:
    """`log(sigmoid(x))`, without underflow."""
    return tf.negative(Softplus(tf.negative(x)), name or "LogSigmoid")


@export("nn.silu", "nn.swish")
@maps_over("features")
def silu(features: Any, beta: Any = 1.0) -> Any:
    """`features * sigmoid(beta * features)`."""
    x = convert_to_tensor(features)
    is_plain = isinstance(beta, float) and beta == 1.0
    return x * tf.sigmoid(x if is_plain else tf.cast(beta, x.dtype) * x)


@export("nn.gelu")
@maps_over("features")
def gelu(features: Any, approximate: bool = False, name: str | None = None) -> Any:
    """`features` times the standard normal distribution function of it, or its estimate by `tanh`."""
    x = convert_to_tensor(features)
    if not x.dtype.is_floating:
        raise ValueError(f"`features` must be floating point, got a tensor of dtype {x.dtype.name}.")
    if approximate:
        twice_probability = 1.0 + tf.tanh(math.sqrt(2 / math.pi) * (x + 0.044715 * (x * x * x)))
    else:
        twice_probability = tf.math.erfc(x * -math.sqrt(0.5))
    return tf.multiply(0.5 * x, twice_probability, name)


@export("nn.crelu")
def crelu(features: Any, axis: Any = -1, name: str | None = None) -> Any:
    """The positive parts and then the negative parts, joined along `axis`."""
    features = tf.convert_to_tensor(features)
    return tf.nn.relu(tf.concat([features, -features], axis), name)
