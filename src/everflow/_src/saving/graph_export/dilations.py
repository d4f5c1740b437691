"""Dilated convolutions as plain ones on rearranged input, since TensorFlow's CPU kernels refuse most."""

from __future__ import annotations

import functools
from typing import Any

import everflow as tf
from everflow._src.core.graph import Node
from everflow._src.core.op import Op, registry
from everflow._src.saving.graph_export.rewrites import rewrites

_FAMILIES = {"Conv2D": "", "DepthwiseConv2dNative": "", "Conv3D": "V2"}  # with the ending of their gradients


def _is_dilated(node: Node) -> bool:
    return any(rate > 1 for rate in node.attrs["dilations"])


def _size(tensor: Any, axis: int) -> Any:
    known = tensor.shape[axis] if tensor.shape.rank is not None else None
    return tf.shape(tensor)[axis] if known is None else known


def _convolve(op: Op, x: Any, filters: Any, **attrs: Any) -> Any:
    rank = len(attrs["strides"])
    is_channels_first = attrs["data_format"].startswith("NC")
    axes = range(2, rank) if is_channels_first else range(1, rank - 1)
    rates, strides = ([attrs[name][axis] for axis in axes] for name in ("dilations", "strides"))
    paddings, crops = [], []
    for index, (axis, rate, stride) in enumerate(zip(axes, rates, strides, strict=True)):
        size, before, after = _size(x, axis), 0, 0
        if attrs["padding"] == "EXPLICIT":
            before, after = attrs["explicit_paddings"][2 * axis : 2 * axis + 2]
        elif attrs["padding"] == "SAME":
            total = tf.maximum((_size(filters, index) - 1) * rate - (size - 1) % stride, 0)
            before, after = total // 2, total - total // 2
        extra = -(size + before + after) % rate
        paddings.append([before, after + extra])
        crops.append([0, extra])
    if is_channels_first:
        x = tf.transpose(x, [0, *axes, 1])
    blocks = tf.space_to_batch(x, rates, _folded(paddings))
    y = tf.batch_to_space(op(blocks, filters, strides=(1,) * rank, padding="VALID"), rates, _folded(crops))
    if max(strides) > 1:
        y = y[(slice(None), *(slice(None, None, stride) for stride in strides))]
    return tf.transpose(y, [0, rank - 1, *range(1, rank - 1)]) if is_channels_first else y


def _folded(pairs: list[list[Any]]) -> Any:
    """A constant where it can be, as TensorFlow infers the shapes only from one."""
    tensor = tf.stack([tf.stack(pair) for pair in pairs])
    known = tf.get_static_value(tensor)
    return tensor if known is None else known


def _gradient(op: Op, position: int, *inputs: Any, **attrs: Any) -> Any:
    """The gradient of the operand at `position`, of which only the shape is given."""
    *operands, upstream = inputs
    operands[position] = tf.zeros(operands[position], upstream.dtype)
    with tf.GradientTape() as tape:
        tape.watch(operands[position])
        y = _convolve(op, *operands, **attrs)
    return tape.gradient(y, operands[position], upstream)


def _register(family: str, ending: str) -> None:
    def forward(*inputs: Any, **attrs: Any) -> Any:
        return _convolve(registry[family], *inputs, **attrs)

    def backward(position: int, *inputs: Any, **attrs: Any) -> Any:
        return _gradient(registry[family], position, *inputs, **attrs)

    rewrites(family, when=_is_dilated)(forward)
    for position, operand in enumerate(("Input", "Filter")):
        rewrites(f"{family}Backprop{operand}{ending}", when=_is_dilated)(
            functools.partial(backward, position)
        )


for _family, _ending in _FAMILIES.items():
    _register(_family, _ending)
