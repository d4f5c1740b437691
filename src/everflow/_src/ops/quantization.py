"""Floats to the quantized dtypes and back. A quantized tensor comes with the range that it stands for."""

from __future__ import annotations

from typing import Any, NamedTuple

import numpy as np

from everflow._src.core import dtypes
from everflow._src.core.conversion import convert_to_tensor
from everflow._src.core.dtypes import DType
from everflow._src.core.exports import export
from everflow._src.core.op import Op, no_gradient
from everflow._src.core.tensor import Tensor
from everflow._src.ops.families import same_shape
from everflow._src.ops.joining import ConcatV2

_MODES = ("MIN_COMBINED", "MIN_FIRST", "SCALED")
_LARGEST_INT32 = 2**31 - 128  # that float32 holds


class Quantized(NamedTuple):
    output: Tensor
    output_min: Tensor
    output_max: Tensor


def axis_attribute(x: Tensor, axis: int | None) -> int:
    """The ops count the channel axis from the front, and take -1 for none."""
    if axis is None or axis >= 0:
        return -1 if axis is None else axis
    if x.shape.rank is None:
        raise ValueError("`input` should have a known rank to use a negative `axis`.")
    return axis % x.shape.rank


def per_channel(x: Any, axis: int, *limits: Any) -> list[Any]:
    """Limits, shaped to broadcast against `x`: scalars, or vectors along `axis` unless that is -1."""
    if not -1 <= axis < x.ndim:
        raise ValueError(f"`axis` must be -1 or an axis of the input of shape {x.shape}, got {axis}.")
    count = 1 if axis == -1 else x.shape[axis]
    if any(limit.ndim > 1 or limit.size != count for limit in limits):
        shapes = " and ".join(str(limit.shape) for limit in limits)
        raise ValueError(f"the minimum and the maximum must each have {count} values, got shapes {shapes}.")
    return [limit.reshape(() if axis == -1 else (count, *[1] * (x.ndim - axis - 1))) for limit in limits]


def steps_per_unit(xp: Any, low: Any, high: Any, least: float, most: float) -> Any:
    """The largest scale that keeps [low, high] within the levels [least, most], and zero at zero."""
    pairs = ((least, low), (most, high))
    unlimited = np.array(np.inf, low.dtype)
    scale = xp.minimum(*[xp.where(level * end > 0, level / end, unlimited) for level, end in pairs])
    return xp.minimum(scale, np.array(dtypes.as_dtype(low.dtype).max))


def _round_away(x: Any) -> Any:
    whole = np.trunc(x)
    return whole + np.sign(x) * (np.abs(x - whole) >= 0.5)


def _levels(dtype: np.dtype) -> tuple[float, float]:
    return float(np.iinfo(dtype).min), float(np.iinfo(dtype).max)


def _stored(levels: Any, dtype: np.dtype) -> Any:
    least, most = _levels(dtype)
    return np.clip(levels, least, min(most, _LARGEST_INT32)).astype(dtype)


def _from_minimum(x: Any, low: Any, high: Any, dtype: np.dtype) -> Any:
    """MIN_FIRST: the values and the minimum are rounded apart, so that zero stays exact."""
    least, most = _levels(dtype)
    scale = np.where(low == high, 0, (most - least) / (high - low).astype(np.float64)).astype(np.float32)
    return _stored(_round_away(x * scale) - (_round_away(low * scale) - least), dtype)


def _to_minimum(x: Any, low: Any, high: Any) -> Any:
    least, most = _levels(x.dtype)
    step = ((high - low).astype(np.float64) / (most - least)).astype(np.float32)
    start = np.where(low == high, low, _round_away(low / step) * step)
    return (start - least * step) + x.astype(np.float32) * step


def _check_mode(mode: str) -> None:
    if mode not in _MODES:
        raise ValueError(f"`mode` must be one of {_MODES}, got {mode!r}.")


def _quantize(
    x: Any,
    min_range: Any,
    max_range: Any,
    T: DType,
    mode: str,
    round_mode: str,
    narrow_range: bool,
    axis: int,
    ensure_minimum_range: float,
) -> Any:
    _check_mode(mode)
    if round_mode != "HALF_AWAY_FROM_ZERO" and (round_mode, mode) != ("HALF_TO_EVEN", "SCALED"):
        raise ValueError(
            f"`round_mode` is 'HALF_AWAY_FROM_ZERO', or 'HALF_TO_EVEN' for SCALED; got {round_mode!r}."
        )
    low, high = per_channel(x, axis, min_range, max_range)
    if np.any(high < low):
        raise ValueError("`max_range` must not be less than `min_range`.")
    margin = np.maximum(np.maximum(abs(low), abs(high)), 1) * ensure_minimum_range
    low = np.minimum(low, 0)
    high = np.maximum(np.maximum(high, low + margin), 0)
    least, most = _levels(T.numpy)
    if mode == "MIN_FIRST":
        levels = _from_minimum(x, low, high, T.numpy)
    elif mode == "SCALED":
        scale = steps_per_unit(np, low, high, least + narrow_range, most)
        low, high = (least + narrow_range) / scale, most / scale
        levels = (np.rint if round_mode == "HALF_TO_EVEN" else _round_away)(np.clip(x, low, high) * scale)
    else:
        scale = ((most - least) / (high - low).astype(np.float64)).astype(np.float32)
        levels = _round_away((np.clip(x, low, high) - low) * scale + least)
    shape = () if axis == -1 else (-1,)
    return _stored(levels, T.numpy), low.reshape(shape), high.reshape(shape)


def _quantized_shapes(x: Tensor, min_range: Tensor, max_range: Tensor, axis: int, **attrs: Any) -> list[Any]:
    limits = [] if axis == -1 else [x.shape.with_rank_at_least(axis + 1)[axis]]
    return [x.shape, limits, limits]


def _dequantize(
    x: Any, min_range: Any, max_range: Any, mode: str, narrow_range: bool, axis: int, dtype: DType
) -> Any:
    _check_mode(mode)
    low, high = per_channel(x, axis, min_range, max_range)
    least, most = _levels(x.dtype)
    if mode == "MIN_FIRST":
        values = _to_minimum(x, low, high)
    elif mode == "SCALED":
        step = np.maximum(low / (least + narrow_range), high / most) if least else high / most
        values = x.astype(np.float32) * step
    else:
        values = (x.astype(np.float32) - least) * ((high - low) / (most - least)) + low
    return values.astype(dtype.numpy)


def _concat(axis: Any, *inputs: Any) -> Any:
    count = len(inputs) // 3
    parts, lows, highs = inputs[:count], np.ravel(inputs[count:-count]), np.ravel(inputs[-count:])
    low, high = np.minimum(lows.min(), 0), highs.max()
    if parts[0].dtype.kind == "i":
        high = np.maximum(-low, abs(high))
        low = -high
    moved = [
        part if limits == [low, high] else _from_minimum(_to_minimum(part, *limits), low, high, part.dtype)
        for part, *limits in zip(parts, lows, highs, strict=True)
    ]
    return np.concatenate(moved, axis.item()), low, high


def _concat_shapes(axis: Tensor, *inputs: Tensor) -> list[Any]:
    return [ConcatV2.shape(*inputs[: len(inputs) // 3], axis), [], []]  # type: ignore[misc]


_RANGE = "output_min: float32, output_max: float32"
_SHARED = {"mode": "MIN_COMBINED", "narrow_range": False, "axis": -1}
QuantizeV2 = Op(
    "QuantizeV2",
    f"input: float32, min_range: float32, max_range: float32 -> output: T, {_RANGE}",
    types={"T": dtypes.QUANTIZED_DTYPES},
    defaults={**_SHARED, "round_mode": "HALF_AWAY_FROM_ZERO", "ensure_minimum_range": 0.01},
    numpy=_quantize,
    shape=_quantized_shapes,
    grad=no_gradient,
)
Dequantize = Op(
    "Dequantize",
    "input: T, min_range: float32, max_range: float32 -> output: dtype",
    types={"T": dtypes.QUANTIZED_DTYPES, "dtype": {dtypes.float32, dtypes.bfloat16}},
    defaults={**_SHARED, "dtype": dtypes.float32},
    numpy=_dequantize,
    shape=same_shape,
)
QuantizedConcat = Op(
    "QuantizedConcat",
    f"concat_dim: int32, values: N*T, input_mins: N*float32, input_maxes: N*float32 -> output: T, {_RANGE}",
    types={"T": dtypes.QUANTIZED_DTYPES},
    numpy=_concat,
    shape=_concat_shapes,
)


@export("quantization.quantize")
def quantize(
    input: Any,
    min_range: Any,
    max_range: Any,
    T: Any,
    mode: str = "MIN_COMBINED",
    round_mode: str = "HALF_AWAY_FROM_ZERO",
    name: str | None = None,
    narrow_range: bool = False,
    axis: int | None = None,
    ensure_minimum_range: float = 0.01,
) -> Any:
    """Floats as levels of the quantized dtype `T`, and the range that those cover, which includes zero."""
    input = convert_to_tensor(input, dtype_hint=dtypes.float32)
    attrs = {
        "mode": mode,
        "round_mode": round_mode,
        "narrow_range": narrow_range,
        "axis": axis_attribute(input, axis),
    }
    attrs |= {"T": dtypes.as_dtype(T), "ensure_minimum_range": float(ensure_minimum_range)}
    return Quantized(*QuantizeV2(input, min_range, max_range, name=name, **attrs))


@export("quantization.dequantize")
def dequantize(
    input: Any,
    min_range: Any,
    max_range: Any,
    mode: str = "MIN_COMBINED",
    name: str | None = None,
    axis: int | None = None,
    narrow_range: bool = False,
    dtype: Any = dtypes.float32,
) -> Any:
    """The floats that quantized levels stand for."""
    input = convert_to_tensor(input)
    attrs = {"mode": mode, "narrow_range": narrow_range, "axis": axis_attribute(input, axis)}
    return Dequantize(input, min_range, max_range, dtype=dtypes.as_dtype(dtype), name=name, **attrs)


@export("quantization.quantized_concat")
def quantized_concat(
    concat_dim: Any, values: Any, input_mins: Any, input_maxes: Any, name: str | None = None
) -> Any:
    """Quantized tensors joined along an axis, moved to one range that covers all of theirs."""
    if not len(values) == len(input_mins) == len(input_maxes):
        raise ValueError("`values`, `input_mins` and `input_maxes` must be lists of one length.")
    return Quantized(*QuantizedConcat(concat_dim, *values, *input_mins, *input_maxes, name=name))
