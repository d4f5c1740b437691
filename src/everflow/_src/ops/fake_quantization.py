"""Floats rounded as if they were quantized, with gradients that pass straight through the rounding."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

import everflow as tf
from everflow._src.core.conversion import convert_to_tensor
from everflow._src.core.exports import export
from everflow._src.core.lowering import require
from everflow._src.core.op import Op, no_gradient
from everflow._src.core.tensor import Tensor
from everflow._src.ops.families import FLOAT, described, same_shape
from everflow._src.ops.quantization import axis_attribute, per_channel, steps_per_unit

_BITS = {"num_bits": 8, "narrow_range": False}
_FIXED = {"min": -6.0, "max": 6.0, **_BITS}


class FakeQuantGradients(NamedTuple):
    backprops_wrt_input: Tensor
    backprop_wrt_min: Tensor
    backprop_wrt_max: Tensor


def _nudged(xp: Any, low: Any, high: Any, num_bits: int, narrow_range: bool) -> tuple[Any, Any, Any, Any]:
    """The limits, moved so that zero is a level; the step between levels; and its inverse."""
    if not 2 <= num_bits <= 16:
        raise ValueError(f"`num_bits` must be between 2 and 16, got {num_bits}.")
    least, most = float(narrow_range), float(2**num_bits - 1)
    step = (high - low) / (most - least)
    zero = xp.floor(xp.clip(least - low / step, least, most) + 0.5)
    return (least - zero) * step, (most - zero) * step, step, (most - least) / (high - low)


def _fixed_limits(min: float, max: float, **bits: Any) -> tuple[Any, Any, Any, Any]:
    if not min < max:
        raise ValueError(f"`min` has to be smaller than `max`, got {min} and {max}.")
    return _nudged(np, np.float32(min), np.float32(max), **bits)


def _round_fixed(xp: Any, x: Any, **attrs: Any) -> Any:
    first, last, step, inverse = _fixed_limits(**attrs)
    zero = np.floor(-first * inverse + 0.5)
    return xp.floor((xp.clip(x, first, last) - first) * inverse - zero + 0.5) * step


def _fixed_gradient(xp: Any, g: Any, x: Any, **attrs: Any) -> Any:
    _check_gradient(g, x)
    first, last, _, _ = _fixed_limits(**attrs)
    return g * ((x >= first) & (x <= last))


def _check_gradient(g: Any, x: Any) -> None:
    if g.shape != x.shape:
        raise ValueError(f"the gradients have shape {g.shape}, and the inputs {x.shape}.")


FakeQuantWithMinMaxArgsGradient = Op(
    "FakeQuantWithMinMaxArgsGradient",
    "gradients: float32, inputs: float32 -> backprops: float32",
    defaults=_FIXED,
    kernel=_fixed_gradient,
    shape=same_shape,
    grad=no_gradient,
)
FakeQuantWithMinMaxArgs = Op(
    "FakeQuantWithMinMaxArgs",
    "inputs: float32 -> outputs: float32",
    defaults=_FIXED,
    kernel=_round_fixed,
    shape=same_shape,
    elementwise=True,
    grad=lambda g, inputs, attrs: FakeQuantWithMinMaxArgsGradient(g, inputs, **attrs),
)


def _learned_ops(name: str, has_channels: bool) -> tuple[Op, Op]:
    """The op whose limits are inputs, and its gradient. Limits that are both zero are not set yet."""

    def checked_limits(x: Any, low: Any, high: Any) -> list[Any]:
        if has_channels and not x.ndim:
            raise ValueError("`inputs` needs an axis of channels.")
        return per_channel(x, x.ndim - 1 if has_channels else -1, low, high)

    def rounded(xp: Any, x: Any, low: Any, high: Any, **bits: Any) -> Any:
        low, high = checked_limits(x, low, high)
        first, last, step, inverse = _nudged(xp, low, high, **bits)
        zero = xp.floor(-first * inverse + 0.5)
        values = xp.floor((xp.clip(x, first, last) - first) / step - zero + 0.5) * step
        return xp.where((low == 0) & (high == 0), np.float32(0), values)

    def gradients(xp: Any, g: Any, x: Any, low: Any, high: Any, **bits: Any) -> Any:
        _check_gradient(g, x)
        first, last, _, _ = _nudged(xp, *checked_limits(x, low, high), **bits)
        is_below, is_above = x < first, x > last  # neither, where unset limits have made these NaN
        axes = tuple(range(x.ndim - has_channels))
        return g * ~(is_below | is_above), *(
            (g * side).sum(axes).reshape(low.shape) for side in (is_below, is_above)
        )

    limits = "inputs: float32, min: float32, max: float32"
    results = ", ".join(f"{part}: float32" for part in FakeQuantGradients._fields)
    gradient = Op(
        f"{name}Gradient",
        f"gradients: float32, {limits} -> {results}",
        defaults=_BITS,
        kernel=gradients,
        shape=lambda g, x, low, high, **bits: [x.shape, low.shape, high.shape],
        grad=no_gradient,
    )
    forward = Op(
        name,
        f"{limits} -> outputs: float32",
        defaults=_BITS,
        kernel=rounded,
        shape=same_shape,
        grad=lambda g, inputs, min, max, attrs: list(gradient(g, inputs, min, max, **attrs)),
    )
    return forward, gradient


@export("quantization.fake_quant_with_min_max_args")
def fake_quant_with_min_max_args(
    inputs: Any,
    min: float = -6,
    max: float = 6,
    num_bits: int = 8,
    narrow_range: bool = False,
    name: str | None = None,
) -> Any:
    """`inputs` clipped to about [min, max], and rounded to the levels that `num_bits` have there."""
    attrs = {"min": float(min), "max": float(max), "num_bits": num_bits, "narrow_range": narrow_range}
    return FakeQuantWithMinMaxArgs(inputs, name=name, **attrs)


@export("quantization.fake_quant_with_min_max_args_gradient")
def fake_quant_with_min_max_args_gradient(
    gradients: Any,
    inputs: Any,
    min: float = -6,
    max: float = 6,
    num_bits: int = 8,
    narrow_range: bool = False,
    name: str | None = None,
) -> Any:
    """`gradients` where `fake_quant_with_min_max_args` did not clip, and zero elsewhere."""
    attrs = {"min": float(min), "max": float(max), "num_bits": num_bits, "narrow_range": narrow_range}
    return FakeQuantWithMinMaxArgsGradient(gradients, inputs, name=name, **attrs)


def _learned_functions(
    op_name: str, suffix: str, limits: str
) -> tuple[Callable[..., Any], Callable[..., Any]]:
    forward, gradient = _learned_ops(op_name, has_channels=bool(suffix))

    def function(
        inputs: Any,
        min: Any,
        max: Any,
        num_bits: int = 8,
        narrow_range: bool = False,
        name: str | None = None,
    ) -> Any:
        return forward(inputs, min, max, num_bits=num_bits, narrow_range=narrow_range, name=name)

    def its_gradient(
        gradients: Any,
        inputs: Any,
        min: Any,
        max: Any,
        num_bits: int = 8,
        narrow_range: bool = False,
        name: str | None = None,
    ) -> Any:
        return FakeQuantGradients(
            *gradient(gradients, inputs, min, max, num_bits=num_bits, narrow_range=narrow_range, name=name)
        )

    public = f"fake_quant_with_min_max_vars{suffix}"
    return (
        described(
            function, public, f"`fake_quant_with_min_max_args` with limits that can be learned: {limits}."
        ),
        described(its_gradient, f"{public}_gradient", f"The gradients of `{public}` for its three inputs."),
    )


_scalar = _learned_functions("FakeQuantWithMinMaxVars", "", "two scalars")
_vector = _learned_functions(
    "FakeQuantWithMinMaxVarsPerChannel", "_per_channel", "vectors along the last axis"
)
with_vars = export("quantization.fake_quant_with_min_max_vars")(_scalar[0])
with_vars_gradient = export("quantization.fake_quant_with_min_max_vars_gradient")(_scalar[1])
with_channels = export("quantization.fake_quant_with_min_max_vars_per_channel")(_vector[0])
with_channels_gradient = export("quantization.fake_quant_with_min_max_vars_per_channel_gradient")(_vector[1])


def _round_trip(
    xp: Any,
    x: Any,
    low: Any,
    high: Any,
    signed_input: bool,
    num_bits: int,
    range_given: bool,
    round_mode: str,
    narrow_range: bool,
    axis: int,
) -> Any:
    """Rounds to levels that are spaced evenly from zero, as many as fit in the range."""
    if not 0 < num_bits < 63 - signed_input or round_mode not in ("HALF_TO_EVEN", "HALF_UP"):
        raise ValueError(f"cannot round to {num_bits} bits with `round_mode` {round_mode!r}.")
    if range_given:
        low, high = per_channel(x, axis, low, high)
        require(xp, low <= high, lambda: f"Invalid range: input_min {low} > input_max {high}.")
    elif x.size:
        per_channel(x, axis)
        others = tuple(other for other in range(x.ndim) if other != axis)
        low, high = x.min(others, keepdims=True), x.max(others, keepdims=True)
    else:
        return x
    most = float(2 ** (num_bits - signed_input) - 1)
    least = narrow_range - most - 1 if signed_input else 0.0
    scale = steps_per_unit(xp, low, high, least, most)
    is_set_by_low = (least * low > 0) & (least / low == scale) & (most / high != scale)
    step = xp.where(is_set_by_low, low / least, high / most)
    if range_given:
        x = xp.clip(x, xp.where(is_set_by_low, low, least * step), xp.where(is_set_by_low, most * step, high))
    levels = xp.rint(x * scale) if round_mode == "HALF_TO_EVEN" else xp.floor(x * scale + 0.5)
    return (levels * step).astype(x.dtype)


def clipped_gradients(g: Any, x: Any, low: Any, high: Any, *, axis: int = -1) -> list[Any]:
    """`g` where `x` is within the limits, which get no gradient themselves."""
    shape = [] if axis == -1 else tf.concat([[-1], tf.ones([tf.rank(x) - axis - 1], tf.int32)], 0)
    is_inside = (x >= tf.reshape(low, shape)) & (x <= tf.reshape(high, shape))
    return [g * tf.cast(is_inside, g.dtype), tf.zeros_like(low), tf.zeros_like(high)]


def _round_trip_function(op_name: str, grad: Any, function_name: str, what: str) -> Callable[..., Any]:
    op = Op(
        op_name,
        "input: T, input_min: T, input_max: T -> output: T",
        types={"T": FLOAT},
        defaults={
            "signed_input": True,
            "range_given": False,
            "round_mode": "HALF_TO_EVEN",
            "axis": -1,
            **_BITS,
        },
        kernel=_round_trip,
        shape=same_shape,
        grad=grad,
    )

    def function(
        input: Any,
        input_min: Any,
        input_max: Any,
        signed_input: bool = True,
        num_bits: int = 8,
        range_given: bool = False,
        round_mode: str = "HALF_TO_EVEN",
        name: str | None = None,
        narrow_range: bool = False,
        axis: int | None = None,
    ) -> Any:
        input = convert_to_tensor(input)
        levels = {"signed_input": signed_input, "num_bits": num_bits, "narrow_range": narrow_range}
        rest = {"range_given": range_given, "round_mode": round_mode, "axis": axis_attribute(input, axis)}
        return op(input, input_min, input_max, name=name, **levels, **rest)

    doc = (
        f"`input` rounded to `num_bits`, over its own range unless `range_given`. The gradient passes {what}."
    )
    return described(function, function_name, doc)


quantize_and_dequantize = export("quantization.quantize_and_dequantize")(
    _round_trip_function(
        "QuantizeAndDequantizeV2", {"input": lambda g: g}, "quantize_and_dequantize", "everywhere"
    )
)
quantize_and_dequantize_v2 = export("quantization.quantize_and_dequantize_v2")(
    _round_trip_function(
        "QuantizeAndDequantizeV4",
        lambda g, input, input_min, input_max, axis: clipped_gradients(
            g, input, input_min, input_max, axis=axis
        ),
        "quantize_and_dequantize_v2",
        "only between the given limits",
    )
)
