"""TensorFlow 1's stacks and tensor arrays as mutable objects, which the gradients of its loops are built on.

Each run of the op that makes one gives a new object. A `flow` is a number that only orders the ops.
"""

from __future__ import annotations

import contextvars
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

import everflow as tf
from everflow._src.core.dtypes import DType
from everflow._src.core.handles import Opaque
from everflow._src.core.op import Op, no_gradient
from everflow._src.core.shapes import TensorShape
from everflow._src.core.tensor import Tensor
from everflow._src.ops.tensor_list_values import zeros

gradient_source: contextvars.ContextVar[str] = contextvars.ContextVar("gradient_source")
"""The name of the `tf.gradients` call under way. Each call sums into gradient arrays of its own."""

_UNKNOWN = TensorShape(None)
_FLOW = np.float32(0)


def _op(name: str, signature: str, kernel: Callable[..., Any], shape: Any, **rules: Any) -> Op:
    rules = {"grad": no_gradient, **rules}
    rule = shape if callable(shape) else lambda *inputs, **attrs: shape
    return Op(name, signature, numpy=kernel, shape=rule, stateful=True, **rules)


class _Stack(Opaque):
    shape = (2,)  # TensorFlow's handle is a pair of names

    def __init__(self, limit: int) -> None:
        self._limit = limit
        self._items: list[Any] = []

    def push(self, item: Any) -> Any:
        if 0 <= self._limit <= len(self._items):
            raise ValueError(f"the stack overflowed its max_size of {self._limit}.")
        self._items.append(item)
        return item

    def pop(self) -> Any:
        if not self._items:
            raise ValueError("the stack is empty.")
        return self._items.pop()


StackV2 = _op(
    "StackV2",
    "max_size: int32 -> handle: resource",
    lambda limit, elem_type, stack_name: _Stack(int(limit)),
    [2],
    defaults={"stack_name": ""},
)
StackPushV2 = _op(
    "StackPushV2",
    "handle: resource, elem: T -> output: T",
    lambda stack, item, swap_memory: stack.push(item),
    lambda handle, elem, swap_memory: elem.shape,
    defaults={"swap_memory": False},
)
StackPopV2 = _op("StackPopV2", "handle: resource -> elem: elem_type", lambda s, elem_type: s.pop(), _UNKNOWN)


class _Array(Opaque):
    """The gradient of an array sums what is written to it, and has zeros shaped like that array's items."""

    shape = (2,)

    def __init__(
        self, length: int, dtype: DType, item_shape: TensorShape, grows: bool, primal: _Array | None = None
    ) -> None:
        if length < 0:
            raise ValueError(f"the size of a TensorArray must not be negative, got {length}.")
        self.length, self._dtype, self._item_shape, self._grows = length, dtype, item_shape, grows
        self._primal = primal
        self._items: dict[int, Any] = {}
        self._gradients: dict[str, _Array] = {}

    def gradient(self, source: str) -> _Array:
        if source not in self._gradients:
            primal = _Array(self.length, self._dtype, self._item_shape, False, self._primal)
            primal._items = self._items  # without the way back, which would be a cycle
            self._gradients[source] = _Array(self.length, self._dtype, self._item_shape, False, primal)
        return self._gradients[source]

    def write(self, indices: Sequence[Any], items: Sequence[Any]) -> Any:
        if len(indices) != len(items):
            raise ValueError(f"got {len(indices)} indices for {len(items)} items.")
        for index, item in zip(map(int, indices), items, strict=True):
            if index < 0 or (index >= self.length and not self._grows):
                raise ValueError(f"tried to write to index {index} of a TensorArray of size {self.length}.")
            if not self._item_shape.is_compatible_with(item.shape):
                raise ValueError(f"an item of shape {item.shape} does not fit the shape {self._item_shape}.")
            if index in self._items and self._primal is None:
                raise ValueError(f"index {index} of the TensorArray has already been written to.")
            self._items[index] = self._items[index] + item if index in self._items else item
            self.length = max(self.length, index + 1)
        return _FLOW

    def read(self, index: int) -> Any:
        if not 0 <= index < self.length:
            raise ValueError(f"tried to read index {index} of a TensorArray of size {self.length}.")
        if index in self._items:
            return self._items[index]
        if self._primal is not None:
            return zeros(self._primal.read(index).shape, self._dtype)
        shapes = (item.shape for item in self._items.values())
        dims = self._item_shape._dims if self._item_shape.is_fully_defined() else next(shapes, None)
        if dims is None:
            raise ValueError(f"index {index} of the TensorArray is unwritten, and its shape is unknown.")
        return zeros(dims, self._dtype)

    def empty(self, item_shape: TensorShape) -> Any:
        if not item_shape.is_fully_defined():
            raise ValueError(f"no items were asked for, and their shape {item_shape} is not fully known.")
        return zeros((0, *item_shape.as_list()), self._dtype)


def _gather(array: _Array, indices: Any, flow: Any, dtype: DType, element_shape: TensorShape) -> Any:
    items = [array.read(index) for index in indices.tolist()]
    return np.stack(items) if items else array.empty(element_shape)


def _concat(array: _Array, flow: Any, dtype: DType, element_shape_except0: TensorShape) -> Any:
    items = [array.read(index) for index in range(array.length)]
    joined = np.concatenate(items) if items else array.empty(element_shape_except0)
    return joined, np.array([len(item) for item in items], np.int64)


def _split(array: _Array, value: Any, lengths: Any, flow: Any) -> Any:
    if lengths.sum() != len(value):
        raise ValueError(f"the lengths add up to {lengths.sum()}, but the value has {len(value)} rows.")
    return array.write(range(len(lengths)), np.split(value, np.cumsum(lengths))[:-1])


def _gradient_array(handle: Tensor, flow: Tensor) -> Any:
    if (source := gradient_source.get(None)) is None:
        raise LookupError("Only `tf.gradients` goes through an imported loop that has gradients already.")
    return TensorArrayGradV3(handle, flow, source=source)


def _adding(op_type: str, handle: Tensor, flow: Tensor, *inputs: Any) -> Any:
    array, flow = _gradient_array(handle, flow)
    return OPS[op_type](array, *inputs, flow)


def _taking(op_type: str, handle: Tensor, flow: Tensor, like: Tensor, *inputs: Any) -> Any:
    array, flow = _gradient_array(handle, flow)
    taken = tf.nest.flatten(OPS[op_type](array, *inputs, flow, dtype=like.dtype))[0]
    taken.set_shape(like.shape)
    return taken


TensorArrayGradV3 = _op(
    "TensorArrayGradV3",
    "handle: resource, flow_in: float32 -> grad_handle: resource, flow_out: float32",
    lambda array, flow, source: (array.gradient(source), _FLOW),
    [[2], []],
)
_ALL = [
    _op(
        "TensorArrayV3",
        "size: int32 -> handle: resource, flow: float32",
        lambda size, dtype, element_shape, dynamic_size, **hints: (
            _Array(int(size), dtype, element_shape, dynamic_size),
            _FLOW,
        ),
        [[2], []],
        defaults={
            "element_shape": _UNKNOWN,
            "dynamic_size": False,
            "clear_after_read": True,
            "identical_element_shapes": False,
            "tensor_array_name": "",
        },
    ),
    _op(
        "TensorArrayWriteV3",
        "handle: resource, index: int32, value: T, flow_in: float32 -> flow_out: float32",
        lambda array, index, value, flow: array.write([index], [value]),
        [],
        grad={
            "value": lambda g, handle, index, value_like: _taking("Read", handle, g, value_like, index),
            "flow_in": lambda g: g,
        },
    ),
    _op(
        "TensorArrayReadV3",
        "handle: resource, index: int32, flow_in: float32 -> value: dtype",
        lambda array, index, flow, dtype: array.read(int(index)),
        _UNKNOWN,
        grad={"flow_in": lambda g, handle, index, flow_in: _adding("Write", handle, flow_in, index, g)},
    ),
    _op(
        "TensorArrayScatterV3",
        "handle: resource, indices: int32, value: T, flow_in: float32 -> flow_out: float32",
        lambda array, indices, value, flow: array.write(indices, [value[i, ...] for i in range(len(value))]),
        [],
        grad={
            "value": lambda g, handle, indices, value_like: _taking("Gather", handle, g, value_like, indices),
            "flow_in": lambda g: g,
        },
    ),
    _op(
        "TensorArrayGatherV3",
        "handle: resource, indices: int32, flow_in: float32 -> value: dtype",
        _gather,
        lambda handle, indices, flow, dtype, element_shape: indices.shape.concatenate(element_shape),
        defaults={"element_shape": _UNKNOWN},
        grad={"flow_in": lambda g, handle, indices, flow_in: _adding("Scatter", handle, flow_in, indices, g)},
    ),
    _op(
        "TensorArraySplitV3",
        "handle: resource, value: T, lengths: int64, flow_in: float32 -> flow_out: float32",
        _split,
        [],
        grad={
            "value": lambda g, handle, value_like: _taking("Concat", handle, g, value_like),
            "flow_in": lambda g: g,
        },
    ),
    _op(
        "TensorArrayConcatV3",
        "handle: resource, flow_in: float32 -> value: dtype, lengths: int64",
        _concat,
        [_UNKNOWN, [None]],
        defaults={"element_shape_except0": _UNKNOWN},
        grad={
            "flow_in": lambda g_or_none, handle, flow_in, lengths: _adding(
                "Split", handle, flow_in, g_or_none[0], lengths
            )
        },
    ),
    _op(
        "TensorArraySizeV3",
        "handle: resource, flow_in: float32 -> size: int32",
        lambda array, flow: np.int32(array.length),
        [],
    ),
]
OPS = {op.name.removeprefix("TensorArray").removesuffix("V3"): op for op in _ALL}
"""The ops on arrays by their verbs. The one that makes an array has none."""
