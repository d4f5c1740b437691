"""The ops that make a tensor list, and that read or write one item of it."""

from __future__ import annotations

import dataclasses
from typing import Any

import numpy as np

import everflow as tf
from everflow._src.core import dtypes
from everflow._src.core.dtypes import DType
from everflow._src.core.graph import Node
from everflow._src.core.handles import Opaque
from everflow._src.core.lowering import Lowering
from everflow._src.core.op import Op, no_gradient
from everflow._src.core.shapes import TensorShape
from everflow._src.core.static import Static, static_items, static_value
from everflow._src.core.tensor import Tensor, handle_of
from everflow._src.ops.families import INDEX
from everflow._src.ops.tensor_list_lowering import DeviceList, ListHandle, shared_constant
from everflow._src.ops.tensor_list_values import TensorList, zeros

SCALAR = TensorShape([])
UNKNOWN = TensorShape(None)


def encoded_shape(shape: TensorShape) -> np.ndarray:
    """An `element_shape` input: -1 for each unknown dimension, or a scalar -1 for an unknown rank."""
    return np.array(-1 if shape.rank is None else [-1 if dim is None else dim for dim in shape], np.int32)


def decoded_shape(value: Any) -> TensorShape:
    if not value.shape:
        if value != -1:
            raise ValueError(f"The only valid scalar element shape is -1, got {value}.")
        return UNKNOWN
    return TensorShape.of(tuple([None if dim < 0 else dim for dim in value.tolist()]))


def static_element_shape(tensor: Tensor) -> TensorShape:
    items = static_items(tensor) if tensor.shape.rank == 1 else None
    return TensorShape(items and [None if dim is None or dim < 0 else dim for dim in items])


def static_count(tensor: Tensor) -> int | None:
    value = static_value(tensor)
    return None if value is None or value.shape or value < 0 else int(value)


def list_handle(tensor: Tensor) -> ListHandle | None:
    handle = handle_of(tensor)
    return handle if isinstance(handle, ListHandle) else None


def item_static(handle: ListHandle | None, element_shape: Tensor) -> Static:
    """What is known of an item that is read with the given `element_shape`."""
    shape = static_element_shape(element_shape)
    if handle is None:
        return Static(shape, None)
    held = handle.item or Static(handle.declared, None)
    return Static(shape.merge_with(held.shape), held.handle)


def holding(handle: ListHandle, shape: TensorShape, inner: Any = None) -> ListHandle:
    if not handle.declared.is_compatible_with(shape):
        raise ValueError(f"An item of shape {shape} does not fit a list of shape {handle.declared}.")
    return handle.holding(Static(shape, inner))


def checked(value: Any, dtype: DType | None = None) -> TensorList:
    if type(value) is not TensorList:
        raise ValueError(f"Input handle is not a list, but a {type(value).__name__}.")
    if dtype is not None and value.element_dtype is not dtype:
        raise ValueError(
            f"Invalid data types; op elements {dtype.name} but list elements {value.element_dtype.name}."
        )
    return value


def check_item(items: TensorList, dims: tuple[int, ...], dtype: Any) -> None:
    if dtype is not None and dtype != items.element_dtype.numpy:
        raise ValueError(
            f"Invalid data types; op elements {dtype} but list elements {items.element_dtype.name}."
        )
    declared = items.element_shape._dims
    if declared is not None and declared != dims and not items.element_shape.is_compatible_with(dims):
        raise ValueError(
            "Tried to set a tensor with incompatible shape at a list index. "
            f"Item element shape: {list(dims)} list shape: {items.element_shape}."
        )


def unset_item(items: TensorList, shape: TensorShape) -> Any:
    """The zeros that an unset item reads as. The other items tell what the two shapes leave open."""
    if items.element_dtype is dtypes.variant:
        return TensorList.empty()
    shape = shape.merge_with(items.element_shape)
    if not shape.is_fully_defined():
        for item in items.items():
            shape = shape if item is None else shape.merge_with(item.shape)
    if not shape.is_fully_defined():
        raise ValueError(
            f"Trying to read an uninitialized tensor but element_shape is not fully defined: {shape}, "
            "and no list element is set."
        )
    return zeros(shape._dims, items.element_dtype)


def is_static_list(tensor: Tensor) -> bool:
    return getattr(handle_of(tensor), "is_static", False)


def list_op(name: str, signature: str, **rules: Any) -> Op:
    def compiles(node: Node) -> bool:
        return all(is_static_list(x) for x in (*node.inputs, *node.outputs) if x.dtype is dtypes.variant)

    return Op(name, signature, **{"compiles": compiles, **rules})


def output_handle(cx: Lowering) -> ListHandle:
    return cx.node.outputs[0]._handle


def buffers_of(value: DeviceList, handle: ListHandle) -> list[Any]:
    return value.buffers_like(handle.array_types()[1:])


def _new_list(element_shape: Tensor, length: int | None, dtype: DType) -> Static:
    return Static(SCALAR, ListHandle(dtype, static_element_shape(element_shape), None, length, length))


def _reserve(element_shape: Any, count: Any, element_dtype: DType) -> TensorList:
    if count.shape or count < 0:
        raise ValueError(f"The num_elements to reserve must be a non negative number, but got {count}.")
    return TensorList(element_dtype, decoded_shape(element_shape), int(count))


def _empty_shape(element_shape: Tensor, limit: Tensor, element_dtype: DType) -> Static:
    is_unlimited = static_value(limit) is not None and static_value(limit) < 0
    handle = ListHandle(element_dtype, static_element_shape(element_shape), None, 0, 0, constant=())
    return Static(SCALAR, handle if is_unlimited else None)


EmptyTensorList = list_op(
    "EmptyTensorList",
    "element_shape: shape_type, max_num_elements: int32 -> handle: variant",
    types={"shape_type": INDEX},
    numpy=lambda shape, limit, element_dtype: TensorList(element_dtype, decoded_shape(shape), 0, int(limit)),
    xla=lambda cx, *values, element_dtype: output_handle(cx).zeros(),
    shape=_empty_shape,
    grad=no_gradient,
)
TensorListReserve = list_op(
    "TensorListReserve",
    "element_shape: shape_type, num_elements: int32 -> handle: variant",
    types={"shape_type": INDEX},
    numpy=_reserve,
    xla=lambda cx, *values, element_dtype: output_handle(cx).zeros(),
    shape=lambda shape, count, element_dtype: _new_list(shape, static_count(count), element_dtype),
    static=["element_shape", "num_elements"],
    grad=no_gradient,
)
TensorListLength = list_op(
    "TensorListLength",
    "input_handle: variant -> length: int32",
    numpy=lambda items: np.int32(checked(items).length),
    xla=lambda cx, items: items.length,
    shape=lambda items: SCALAR,
    known=lambda items: getattr(list_handle(items), "length", None),
    grad=no_gradient,
)
TensorListElementShape = Op(
    "TensorListElementShape",
    "input_handle: variant -> element_shape: shape_type",
    types={"shape_type": INDEX},
    numpy=lambda items, shape_type: encoded_shape(checked(items).element_shape).astype(shape_type.numpy),
    grad=no_gradient,
)


def _get(items: Any, index: Any, element_shape: Any, element_dtype: DType) -> Any:
    if not 0 <= index < checked(items, element_dtype).length:
        raise ValueError(f"Trying to access element {index} in a list with {items.length} elements.")
    item = items.item(int(index))
    return unset_item(items, decoded_shape(element_shape)) if item is None else item


def _lower_get(cx: Lowering, items: DeviceList, index: Any, *others: Any, element_dtype: DType) -> Any:
    cx.require((index >= 0) & (index < items.length))
    handle, result = cx.node.inputs[0]._handle, cx.node.outputs[-1]
    buffers = buffers_of(items, handle) if handle.capacity else []
    arrays = [cx.lax.dynamic_index_in_dim(buffer, index, 0, False) for buffer in buffers]
    if element_dtype is dtypes.variant:
        return result._handle.from_lowered(arrays) if arrays else result._handle.zeros()
    return arrays[0] if arrays else cx.jnp.zeros(tuple(result.shape), element_dtype.numpy)


def _known_item(items: Tensor, index: Tensor, element_shape: Tensor, element_dtype: DType) -> Any:
    handle = list_handle(items)
    if handle is None or not handle.constant or handle.item is None or handle.item.shape.rank is None:
        return None
    return list(handle.constant) if handle.item.shape.rank else handle.constant[0]


TensorListGetItem = list_op(
    "TensorListGetItem",
    "input_handle: variant, index: int32, element_shape: Tshape -> item: element_dtype",
    types={"Tshape": INDEX},
    numpy=_get,
    xla=_lower_get,
    known=_known_item,
    shape=lambda items, index, shape, element_dtype: item_static(list_handle(items), shape),
    grad={
        "input_handle": lambda g, input_handle_like, index: TensorListSetItem(
            tf.zeros_like(input_handle_like), index, g
        )
    },
)


def _put(items: TensorList, index: int, item: Any) -> TensorList:
    check_item(items, item.shape, None if isinstance(item, Opaque) else item.dtype)
    return items.with_item(index, item)


def _set(items: Any, index: Any, item: Any, resize_if_index_out_of_bounds: bool) -> TensorList:
    if index.shape or index < 0 or (index >= checked(items).length and not resize_if_index_out_of_bounds):
        raise ValueError(f"Trying to modify element {index} in a list with {items.length} elements.")
    return _put(items, int(index), item)


def _set_shape(items: Tensor, index: Tensor, item: Tensor, resize_if_index_out_of_bounds: bool) -> Static:
    if (handle := list_handle(items)) is None:
        return Static(SCALAR, None)
    if resize_if_index_out_of_bounds:
        place, length = static_count(index), handle.length
        handle = handle.with_length(None if place is None or length is None else max(length, place + 1))
    return Static(SCALAR, holding(handle, item.shape, handle_of(item)))


def _lower_put(cx: Lowering, items: DeviceList, index: Any, item: Any, length: Any) -> DeviceList:
    handle = output_handle(cx)
    assert handle.capacity is not None and handle.item is not None
    cx.require((index >= 0) & (index < length) & (index < handle.capacity))
    holds_lists = handle.dtype is dtypes.variant
    if not handle.capacity or not (items.buffers or items.pending or holds_lists):
        return DeviceList(handle.capacity, length, (), ((index, item),) if handle.capacity else ())
    arrays = handle.item.handle.to_arrays(item) if holds_lists else [item]
    pairs = zip(buffers_of(items, handle), arrays, strict=True)
    buffers = [cx.lax.dynamic_update_index_in_dim(buffer, array, index, 0) for buffer, array in pairs]
    return handle.from_lowered([length, *buffers])


def _lower_set(
    cx: Lowering, items: DeviceList, index: Any, item: Any, resize_if_index_out_of_bounds: bool
) -> DeviceList:
    length = cx.jnp.maximum(items.length, index + 1) if resize_if_index_out_of_bounds else items.length
    return _lower_put(cx, items, index, item, length)


def _set_list_gradient(
    g: Tensor,
    input_handle_like: Tensor,
    index: Tensor,
    item_like: Tensor,
    resize_if_index_out_of_bounds: bool,
) -> Tensor:
    g = TensorListSetItem(g, index, tf.zeros_like(item_like))
    return as_long_as(g, input_handle_like) if resize_if_index_out_of_bounds else g


TensorListSetItem = list_op(
    "TensorListSetItem",
    "input_handle: variant, index: int32, item: element_dtype -> output_handle: variant",
    defaults={"resize_if_index_out_of_bounds": False},
    numpy=_set,
    xla=_lower_set,
    shape=_set_shape,
    grad={
        "input_handle": _set_list_gradient,
        "item": lambda g, index, item_like: TensorListGetItem(
            g, index, tf.shape(item_like), element_dtype=item_like.dtype
        ),
    },
)


def _push(items: Any, item: Any) -> TensorList:
    if 0 <= checked(items).limit <= items.length:
        raise ValueError(f"Tried to push item into a full list of max_num_elements {items.limit}.")
    return _put(items, items.length, item)


def _push_shape(items: Tensor, item: Tensor) -> Static:
    if (handle := list_handle(items)) is None:
        return Static(SCALAR, None)
    value = static_value(item) if item.dtype.is_integer and item.shape.rank in (0, 1) else None
    constant = None if value is None or not value.size else tuple(np.ravel(value).tolist())
    constant = shared_constant(handle.constant, constant)
    handle = handle.with_length(None if handle.length is None else handle.length + 1)
    return Static(
        SCALAR, dataclasses.replace(holding(handle, item.shape, handle_of(item)), constant=constant)
    )


TensorListPushBack = list_op(
    "TensorListPushBack",
    "input_handle: variant, tensor: element_dtype -> output_handle: variant",
    numpy=_push,
    xla=lambda cx, items, item: _lower_put(cx, items, items.length, item, items.length + 1),
    shape=_push_shape,
    grad=lambda g, tensor_like: TensorListPopBack(g, tf.shape(tensor_like), element_dtype=tensor_like.dtype),
)


def _pop(items: Any, element_shape: Any, element_dtype: DType) -> tuple[TensorList, Any]:
    if not checked(items).length:
        raise ValueError("Trying to pop from an empty list.")
    return items.resized(items.length - 1), _get(items, items.length - 1, element_shape, element_dtype)


def _pop_shape(items: Tensor, element_shape: Tensor, element_dtype: DType) -> list[Static]:
    handle = list_handle(items)
    shorter = handle and handle.with_length(handle.length - 1 if handle.length else None)
    return [Static(SCALAR, shorter), item_static(handle, element_shape)]


def _lower_pop(cx: Lowering, items: DeviceList, shape: Any, element_dtype: DType) -> tuple[DeviceList, Any]:
    last = items.length - 1
    item = _lower_get(cx, items, last, element_dtype=element_dtype)
    buffers = buffers_of(items, cx.node.inputs[0]._handle) if items.capacity else []
    return output_handle(cx).from_lowered([last, *_cleared(cx, buffers, last)]), item


def _cleared(cx: Lowering, buffers: list[Any], index: Any) -> list[Any]:
    """Room past the end must read as zeros if the list grows again."""
    return [cx.lax.dynamic_update_index_in_dim(b, cx.jnp.zeros_like(b[0]), index, 0) for b in buffers]


TensorListPopBack = list_op(
    "TensorListPopBack",
    "input_handle: variant, element_shape: int32 -> output_handle: variant, tensor: element_dtype",
    numpy=_pop,
    xla=_lower_pop,
    shape=_pop_shape,
    grad={"input_handle": lambda g: TensorListPushBack(*g)},
)


def _resize(items: Any, size: Any) -> TensorList:
    if size.shape or size < 0:
        raise ValueError(f"The new size of a list must be a non-negative scalar, got {size}.")
    return checked(items).resized(int(size))


def _resize_shape(items: Tensor, size: Tensor) -> Static:
    handle = list_handle(items)
    return Static(
        SCALAR, handle and dataclasses.replace(handle.with_length(static_count(size)), constant=None)
    )


def _lower_resize(cx: Lowering, items: DeviceList, size: Any) -> DeviceList:
    handle = output_handle(cx)
    assert handle.capacity is not None
    cx.require((size >= 0) & (size <= handle.capacity))
    buffers = buffers_of(items, handle)
    if handle.length is None and handle.capacity:
        buffers = cx.lax.fori_loop(
            size, cx.jnp.int32(items.length), lambda index, rest: _cleared(cx, rest, index), buffers
        )
    return handle.from_lowered([size, *buffers])


TensorListResize = list_op(
    "TensorListResize",
    "input_handle: variant, size: int32 -> output_handle: variant",
    numpy=_resize,
    xla=_lower_resize,
    shape=_resize_shape,
    grad={"input_handle": lambda g, input_handle_like: as_long_as(g, input_handle_like)},
)


def as_long_as(items: Tensor, like: Tensor) -> Tensor:
    return TensorListResize(items, TensorListLength(like))


def empty_list(dtype: DType) -> Tensor:
    """A list to push items of any shapes onto."""
    return EmptyTensorList(-1, -1, element_dtype=dtype)
