"""The public pooling functions of `tf.nn`."""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from typing import Any

import everflow as tf
from everflow._src.core.conversion import convert_to_tensor
from everflow._src.core.exports import export
from everflow._src.ops import window_arguments as arguments
from everflow._src.ops.families import described, dims_of
from everflow._src.ops.pooling import AvgPool, AvgPool3D, MaxPool, MaxPool3D
from everflow._src.ops.windows import DATA_FORMATS

_OPS = {"MAX": {1: MaxPool, 2: MaxPool, 3: MaxPool3D}, "AVG": {1: AvgPool, 2: AvgPool, 3: AvgPool3D}}


def _pool(
    kind: str,
    rank: int | None,
    images: Any,
    ksize: Any,
    strides: Any,
    padding: Any,
    data_format: str | None,
    name: str | None,
) -> Any:
    """Pools along `rank` axes, or with None along all but the batch and the channels."""
    images = convert_to_tensor(images)
    if rank is None:
        rank = arguments.spatial_rank(
            "input", images.shape.rank or (len(data_format) if data_format else None)
        )
    op = _OPS[kind][rank]
    attrs = arguments.attributes(rank, data_format, padding, op is MaxPool, ksize=ksize, strides=strides)
    if rank > 1:
        return op(images, name=name, **attrs)
    axis = arguments.row_axis(data_format)
    return tf.squeeze(op(tf.expand_dims(images, axis), name=name, **attrs), [axis])


def _pooling(kind: str, rank: int | None) -> Callable[..., Any]:
    """The public function for a number of spatial axes, or with None for any."""
    layout = None if rank is None else DATA_FORMATS[rank][0]

    def function(
        input: Any,
        ksize: Any,
        strides: Any,
        padding: Any,
        data_format: str | None = layout,
        name: str | None = None,
    ) -> Any:
        return _pool(kind, rank, input, ksize, strides, padding, data_format, name)

    what = "maximum of each window" if kind == "MAX" else "mean of each window, without its padding"
    suffix = "" if rank is None else f"{rank}d"
    return described(function, f"{kind.lower()}_pool{suffix}", f"The {what}, of {arguments.SUBJECTS[rank]}.")


max_pool = export("nn.max_pool")(_pooling("MAX", None))
max_pool1d = export("nn.max_pool1d")(_pooling("MAX", 1))
max_pool2d = export("nn.max_pool2d")(_pooling("MAX", 2))
max_pool3d = export("nn.max_pool3d")(_pooling("MAX", 3))
avg_pool = export("nn.avg_pool")(_pooling("AVG", None))
avg_pool1d = export("nn.avg_pool1d")(_pooling("AVG", 1))
avg_pool2d = export("nn.avg_pool2d")(_pooling("AVG", 2))
avg_pool3d = export("nn.avg_pool3d")(_pooling("AVG", 3))


@export("nn.pool")
def pool(
    input: Any,
    window_shape: Any,
    pooling_type: str,
    strides: Any = None,
    padding: Any = "VALID",
    data_format: str | None = None,
    dilations: Any = None,
    name: str | None = None,
) -> Any:
    """Pools with `pooling_type`, "MAX" or "AVG", over windows that may be dilated."""
    rank = len(window_shape)
    if pooling_type not in _OPS or rank not in _OPS[pooling_type]:
        raise ValueError(f"Pooling is 'MAX' or 'AVG' along 1 to 3 axes, got {pooling_type!r} along {rank}.")
    images = convert_to_tensor(input)
    images.shape.with_rank(rank + 2)
    size, strides, dilations = (
        _spatial(label, value, rank)
        for label, value in [("window_shape", window_shape), ("strides", strides), ("dilations", dilations)]
    )
    arguments.check_not_both(strides, dilations)
    if any(stride > length for stride, length in zip(strides, size, strict=True)):
        raise ValueError(
            f"`strides` {list(strides)} cannot exceed `window_shape` {list(size)} in `tf.nn.pool`."
        )
    if max(dilations) == 1:
        return _pool(pooling_type, rank, images, size, strides, padding, data_format, name)
    if padding != "VALID":
        raise ValueError(
            f"Pooling with `dilations` {list(dilations)} needs 'VALID' padding, got {padding!r}."
        )

    def pool_phases(phases: Any) -> Any:
        return _pool(pooling_type, rank, phases, size, 1, "VALID", None, name)

    images = tf.ensure_shape(images, [None] * (rank + 2))
    if not arguments.channels_first(data_format):
        return _dilated(pool_phases, images, dilations)
    pooled = _dilated(pool_phases, tf.transpose(images, [0, *range(2, rank + 2), 1]), dilations)
    return tf.transpose(pooled, [0, rank + 1, *range(1, rank + 1)])


def _spatial(name: str, value: Any, rank: int) -> tuple[int, ...]:
    if value is not None and (len(value) != rank or min(value) < 1):
        raise ValueError(f"`{name}` must be {rank} positive integers, got {value!r}.")
    return arguments.per_axis(name, value, rank, None)[1:-1]


def _dilated(pool: Callable[[Any], Any], images: Any, dilations: Sequence[int]) -> Any:
    """Pools with dilation, by moving each phase of it into channels of its own."""
    rank = len(dilations)
    batch, *lengths, channels = dims_of(images)
    margins = [-length % dilation for length, dilation in zip(lengths, dilations, strict=True)]
    padded = tf.pad(images, [[0, 0], *([0, margin] for margin in margins), [0, 0]])
    steps = [(lengths[axis] + margins[axis]) // dilations[axis] for axis in range(rank)]

    split = tf.reshape(padded, [batch, *_interleaved(steps, dilations), channels])
    order = [0, *range(1, 2 * rank, 2), *range(2, 2 * rank + 1, 2), 2 * rank + 1]
    pooled = pool(tf.reshape(tf.transpose(split, order), [batch, *steps, math.prod(dilations) * channels]))

    steps = dims_of(pooled)[1:-1]
    split = tf.reshape(pooled, [batch, *steps, *dilations, channels])
    inverse = [order.index(axis) for axis in range(len(order))]
    lengths = [step * dilation for step, dilation in zip(steps, dilations, strict=True)]
    merged = tf.reshape(tf.transpose(split, inverse), [batch, *lengths, channels])
    return merged[:, *(slice(length - margin) for length, margin in zip(lengths, margins, strict=True))]


def _interleaved(first: Sequence[Any], second: Sequence[Any]) -> list[Any]:
    return [item for pair in zip(first, second, strict=True) for item in pair]
