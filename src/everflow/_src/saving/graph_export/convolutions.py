"""Convolutions that TensorFlow's CPU kernels refuse, as plain ones on rearranged input."""

from __future__ import annotations

import functools
from typing import Any

import everflow as tf
from everflow._src.core.graph import Node
from everflow._src.core.op import Op, registry
from everflow._src.saving.graph_export.rewrites import rewrites

_FAMILIES = {"Conv2D": "", "DepthwiseConv2dNative": "", "Conv3D": "V2"}  # with the ending of their gradients


def _is_refused(node: Node) -> bool:
    if node.attrs["data_format"].startswith("NC") or max(node.attrs["dilations"]) > 1:
        return True
    return node.type == "Conv3D" and groups_of(*node.inputs) > 1


def groups_of(x: Any, filters: Any) -> int:
    """Of a channels-last convolution, or 1 if its shapes do not tell."""
    channels, in_a_group = _size_or_none(x, -1), _size_or_none(filters, -2)
    return channels // in_a_group if channels and in_a_group else 1


def _size_or_none(tensor: Any, axis: int) -> int | None:
    return tensor.shape[axis] if tensor.shape.rank is not None else None


def _size(tensor: Any, axis: int) -> Any:
    known = _size_or_none(tensor, axis)
    return tf.shape(tensor)[axis] if known is None else known


def _convolve(op: Op, x: Any, filters: Any, **attrs: Any) -> Any:
    """Removes one obstacle. The nodes that it makes are rewritten in their turn."""
    if attrs["data_format"].startswith("NC"):
        return _channels_first(op, x, filters, **attrs)
    if max(attrs["dilations"]) > 1:
        return _dilated(op, x, filters, **attrs)
    groups = groups_of(x, filters)
    parts = zip(tf.split(x, groups, -1), tf.split(filters, groups, -1), strict=True)
    return tf.concat([op(*part, **attrs) for part in parts], -1)


def _channels_first(op: Op, x: Any, filters: Any, **attrs: Any) -> Any:
    rank = len(attrs["strides"])
    order = [0, *range(2, rank), 1]
    for name in ("data_format", "strides", "dilations"):
        attrs[name] = tuple(attrs[name][axis] for axis in order)
    attrs["data_format"] = "".join(attrs["data_format"])
    if paddings := attrs.get("explicit_paddings"):
        attrs["explicit_paddings"] = tuple(paddings[2 * axis + end] for axis in order for end in (0, 1))
    return tf.transpose(op(tf.transpose(x, order), filters, **attrs), [0, rank - 1, *range(1, rank - 1)])


def _dilated(op: Op, x: Any, filters: Any, **attrs: Any) -> Any:
    rank = len(attrs["strides"])
    axes = range(1, rank - 1)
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
    blocks = tf.space_to_batch(x, rates, _folded(paddings))
    y = tf.batch_to_space(op(blocks, filters, strides=(1,) * rank, padding="VALID"), rates, _folded(crops))
    if max(strides) > 1:
        y = y[(slice(None), *(slice(None, None, stride) for stride in strides))]
    return y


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

    rewrites(family, when=_is_refused)(forward)
    for position, operand in enumerate(("Input", "Filter")):
        rewrites(f"{family}Backprop{operand}{ending}", when=_is_refused)(
            functools.partial(backward, position)
        )


for _family, _ending in _FAMILIES.items():
    _register(_family, _ending)
