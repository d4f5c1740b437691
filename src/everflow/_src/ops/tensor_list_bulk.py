"""The ops that move many items between a tensor list and a tensor."""

from __future__ import annotations

from typing import Any

import numpy as np

import everflow as tf
from everflow._src.core import dtypes
from everflow._src.core.dtypes import DType
from everflow._src.core.lowering import Lowering
from everflow._src.core.shapes import TensorShape
from everflow._src.core.static import Static, static_items, static_value
from everflow._src.core.tensor import Tensor
from everflow._src.ops.families import INDEX
from everflow._src.ops.tensor_list import (
    SCALAR,
    TensorListLength,
    as_long_as,
    buffers_of,
    check_item,
    checked,
    decoded_shape,
    holding,
    item_static,
    list_handle,
    list_op,
    output_handle,
    static_element_shape,
    unset_item,
)
from everflow._src.ops.tensor_list_lowering import DeviceList, ListHandle
from everflow._src.ops.tensor_list_values import TensorList, zeros

_NO_LEADING_DIMS = np.zeros(0, np.int64)


def _stacked(items: TensorList, chosen: list[Any], element_shape: Any) -> np.ndarray:
    shape = decoded_shape(element_shape).merge_with(items.element_shape)
    if not chosen:
        if not shape.is_fully_defined():
            raise ValueError(
                f"Tried to stack elements of an empty list with non-fully-defined element_shape: {shape}"
            )
        return zeros((0, *shape), items.element_dtype)
    if any(item is None for item in chosen):
        blank = unset_item(items, shape)
        chosen = [blank if item is None else item for item in chosen]
    for dims in {item.shape for item in chosen}:
        shape = shape.merge_with(dims)
    return np.stack(chosen)


def _stack(items: Any, element_shape: Any, element_dtype: DType, num_elements: int) -> np.ndarray:
    if num_elements not in (-1, checked(items, element_dtype).length):
        raise ValueError(
            f"Operation expected a list with {num_elements} elements but got one with {items.length}."
        )
    if items.root is None and items.rows is not None and len(items.rows) == items.length:
        decoded_shape(element_shape).assert_is_compatible_with(items.rows.shape[1:])
        return items.rows
    return _stacked(items, items.items(), element_shape)


def _stack_shape(items: Tensor, element_shape: Tensor, element_dtype: DType, num_elements: int) -> Any:
    handle = list_handle(items)
    length = num_elements if num_elements >= 0 else handle and handle.length
    return TensorShape([length]).concatenate(item_static(handle, element_shape).shape)


def _rows(cx: Lowering, items: DeviceList, count: int) -> Any:
    """The first `count` items of a list whose items are the rows of the node's first output."""
    result = cx.node.outputs[0]
    return items.buffers_like([((count, *result.shape[1:]), result.dtype.numpy)])[0]


def _lower_stack(cx: Lowering, items: DeviceList, *others: Any, **attrs: Any) -> Any:
    count = cx.node.outputs[0].shape[0]
    cx.require(items.length == count)
    return _rows(cx, items, count)


TensorListStack = list_op(
    "TensorListStack",
    "input_handle: variant, element_shape: int32 -> tensor: element_dtype",
    defaults={"num_elements": -1},
    numpy=_stack,
    xla=_lower_stack,
    shape=_stack_shape,
    grad={"input_handle": lambda g: TensorListFromTensor(g, -1)},
)


def _new_list(tensor: np.ndarray, element_shape: Any, length: int) -> TensorList:
    if not tensor.shape:
        raise ValueError("Tensor must be at least a vector, but saw a scalar.")
    holds_variants = tensor.dtype == object and tensor.size and not isinstance(tensor.flat[0], bytes)
    dtype = dtypes.variant if holds_variants else dtypes.BY_NUMPY[tensor.dtype]
    return TensorList(dtype, decoded_shape(element_shape), length)


def _from_tensor(tensor: np.ndarray, element_shape: Any) -> TensorList:
    items = _new_list(tensor, element_shape, len(tensor) if tensor.shape else 0)
    check_item(items, tensor.shape[1:], None)
    items.rows = tensor
    return items


def _filled_list(tensor: Tensor, element_shape: Tensor, length: int | None, item: TensorShape) -> Static:
    handle = ListHandle(tensor.dtype, static_element_shape(element_shape), None, length, length)
    return Static(SCALAR, holding(handle, item))


def _from_tensor_shape(tensor: Tensor, element_shape: Tensor) -> Static:
    shape = tensor.shape.with_rank_at_least(1)
    return _filled_list(tensor, element_shape, shape[0], shape[1:])


def _row_shape(tensor: Tensor) -> Tensor:
    return tf.shape(tensor)[1:]


TensorListFromTensor = list_op(
    "TensorListFromTensor",
    "tensor: element_dtype, element_shape: shape_type -> output_handle: variant",
    types={"shape_type": INDEX},
    numpy=_from_tensor,
    xla=lambda cx, tensor, shape: output_handle(cx).from_lowered([len(tensor), tensor]),
    shape=_from_tensor_shape,
    grad={
        "tensor": lambda g, tensor_like: TensorListStack(
            g,
            _row_shape(tensor_like),
            element_dtype=tensor_like.dtype,
            num_elements=-1 if tensor_like.shape[0] is None else tensor_like.shape[0],
        )
    },
)


def _gather(items: Any, indices: np.ndarray, element_shape: Any, element_dtype: DType) -> np.ndarray:
    length, places = checked(items, element_dtype).length, np.ravel(indices).tolist()
    for index in places:
        if not 0 <= index < length:
            raise ValueError(f"Trying to gather element {index} in a list with {length} elements.")
    return _stacked(items, list(map(items.item, places)), element_shape)


def _lower_gather(cx: Lowering, items: DeviceList, indices: Any, *others: Any, **attrs: Any) -> Any:
    cx.require((indices >= 0) & (indices < items.length))
    return _rows(cx, items, max(items.capacity, 1))[indices.reshape(-1)]


def _gather_gradient(g: Tensor, input_handle_like: Tensor, indices: Tensor) -> Tensor:
    rows = tf.math.unsorted_segment_sum(g, tf.reshape(indices, [-1]), TensorListLength(input_handle_like))
    return TensorListFromTensor(rows, -1)


TensorListGather = list_op(
    "TensorListGather",
    "input_handle: variant, indices: int32, element_shape: int32 -> values: element_dtype",
    numpy=_gather,
    xla=_lower_gather,
    shape=lambda items, indices, shape, element_dtype: TensorShape(
        [indices.shape.num_elements()]
    ).concatenate(item_static(list_handle(items), shape).shape),
    grad={"input_handle": _gather_gradient},
)


def _scatter_into(items: Any, tensor: np.ndarray, indices: np.ndarray) -> TensorList:
    if not tensor.shape or indices.shape != tensor.shape[:1]:
        raise ValueError(
            f"Expected one index for each row of shape {tensor.shape}, got shape {indices.shape}."
        )
    check_item(checked(items), tensor.shape[1:], tensor.dtype)
    for row, index in enumerate(indices.tolist()):
        if index < 0:
            raise ValueError(f"Indices in TensorListScatter must all be non-negative, got {index}.")
        items = items.with_item(index, tensor[row, ...])
    return items


def _scattered_length(length: int | None, indices: Tensor) -> int | None:
    places = static_value(indices)
    return None if places is None or length is None else max(length, int(np.max(places, initial=-1)) + 1)


def _scatter_into_shape(items: Tensor, tensor: Tensor, indices: Tensor) -> Static:
    if (handle := list_handle(items)) is None:
        return Static(SCALAR, None)
    handle = handle.with_length(_scattered_length(handle.length, indices))
    return Static(SCALAR, holding(handle, tensor.shape.with_rank_at_least(1)[1:]))


def _lower_scatter_into(cx: Lowering, items: DeviceList, tensor: Any, indices: Any) -> DeviceList:
    handle, jnp = output_handle(cx), cx.jnp
    # XLA does not say which of two writes to one place wins.
    ordered = jnp.sort(indices)
    cx.require(indices.shape == tensor.shape[:1])
    cx.require(jnp.all(ordered[1:] != ordered[:-1]) & (indices >= 0) & (indices < handle.capacity))
    length = jnp.maximum(items.length, jnp.max(indices, initial=-1) + 1)
    return handle.from_lowered([length, buffers_of(items, handle)[0].at[indices].set(tensor)])


def _scattered_rows_gradient(g: Tensor, tensor_like: Tensor, indices: Tensor) -> Tensor:
    return TensorListGather(g, indices, _row_shape(tensor_like), element_dtype=tensor_like.dtype)


TensorListScatterIntoExistingList = list_op(
    "TensorListScatterIntoExistingList",
    "input_handle: variant, tensor: element_dtype, indices: int32 -> output_handle: variant",
    numpy=_scatter_into,
    xla=_lower_scatter_into,
    shape=_scatter_into_shape,
    grad={
        "input_handle": lambda g, input_handle_like, tensor_like, indices: as_long_as(
            TensorListScatterIntoExistingList(g, tf.zeros_like(tensor_like), indices), input_handle_like
        ),
        "tensor": _scattered_rows_gradient,
    },
)


def _scatter(tensor: np.ndarray, indices: np.ndarray, element_shape: Any, count: Any) -> TensorList:
    items = _scatter_into(_new_list(tensor, element_shape, max(int(count), 0)), tensor, indices)
    if count != -1 and items.length != count:
        raise ValueError(f"Trying to scatter at index {items.length - 1} in list with size {count}.")
    return items


def _scatter_shape(tensor: Tensor, indices: Tensor, element_shape: Tensor, count: Tensor) -> Static:
    length = static_value(count)
    if length is not None:
        length = int(length) if length >= 0 else _scattered_length(0, indices)
    return _filled_list(tensor, element_shape, length, tensor.shape.with_rank_at_least(1)[1:])


TensorListScatterV2 = list_op(
    "TensorListScatterV2",
    "tensor: element_dtype, indices: int32, element_shape: shape_type, num_elements: int32 "
    "-> output_handle: variant",
    types={"shape_type": INDEX},
    numpy=_scatter,
    xla=lambda cx, tensor, indices, *others: _lower_scatter_into(
        cx, output_handle(cx).zeros(), tensor, indices
    ),
    shape=_scatter_shape,
    grad={"tensor": _scattered_rows_gradient},
)


def _concat(items: Any, element_shape: Any, leading_dims: np.ndarray, element_dtype: DType) -> Any:
    parts = checked(items, element_dtype).items()
    shape = decoded_shape(element_shape)
    if shape.rank == 0 or any(part is not None and not part.shape for part in parts):
        raise ValueError("Concat saw a scalar shape but requires at least vectors.")
    trailing = shape[1:].merge_with(items.element_shape[1:])
    for dims in {part.shape[1:] for part in parts if part is not None}:
        trailing = trailing.merge_with(dims)
    if not trailing.is_fully_defined():
        raise ValueError(
            f"All except the first dimension must be fully defined to concatenate, got {trailing}."
        )
    leading = {part.shape[0] for part in parts if part is not None} | {shape[0], items.element_shape[0]}
    leading.discard(None)
    for index, part in enumerate(parts):
        if part is None:
            if index >= len(leading_dims) and len(leading) != 1:
                raise ValueError(f"List contains an uninitialized tensor at index {index} of unknown length.")
            length = leading_dims[index] if index < len(leading_dims) else next(iter(leading))
            parts[index] = zeros((length, *trailing), element_dtype)
    joined = np.concatenate(parts) if parts else zeros((0, *trailing), element_dtype)
    return joined, np.array([len(part) for part in parts], np.int64)


def _concat_shape(items: Tensor, element_shape: Tensor, leading_dims: Tensor, element_dtype: DType) -> Any:
    handle = list_handle(items)
    item, length = item_static(handle, element_shape).shape, handle and handle.length
    if item.rank == 0:
        raise ValueError("Concat saw a scalar shape but requires at least vectors.")
    leading = static_items(leading_dims)
    is_even = length is not None and item[0] is not None and leading is not None and set(leading) <= {item[0]}
    return [TensorShape([length * item[0] if is_even else None]).concatenate(item[1:]), [length]]


def _lower_concat(cx: Lowering, items: DeviceList, *others: Any, element_dtype: DType) -> Any:
    dims, (count,) = (tuple(output.shape) for output in cx.node.outputs)
    rows = dims[0] // max(count, 1)
    if not count:
        return cx.jnp.zeros(dims, element_dtype.numpy), np.zeros(0, np.int64)
    (buffer,) = items.buffers_like([((count, rows, *dims[1:]), element_dtype.numpy)])
    return buffer.reshape(dims), np.full(count, rows, np.int64)


def _specialize_concat(*inputs: Tensor, element_dtype: DType) -> Any:
    """Even lengths become a constant, which the gradient needs in order to compile."""
    joined, lengths = TensorListConcatV2(*inputs, element_dtype=element_dtype)
    if joined.shape[0] is not None and (count := lengths.shape[0]):
        lengths = tf.constant(np.full(count, joined.shape[0] // count, np.int64))
    return joined, lengths


def _concat_gradient(g_or_none: list[Any], lengths: Tensor) -> Tensor:
    return TensorListSplit(g_or_none[0], -1, lengths)


TensorListConcatV2 = list_op(
    "TensorListConcatV2",
    "input_handle: variant, element_shape: shape_type, leading_dims: int64 "
    "-> tensor: element_dtype, lengths: int64",
    types={"shape_type": INDEX},
    numpy=_concat,
    xla=_lower_concat,
    shape=_concat_shape,
    specialize=_specialize_concat,
    grad={"input_handle": _concat_gradient},
)


def concatenated(items: Tensor, element_shape: Any, dtype: DType) -> Tensor:
    return TensorListConcatV2(items, element_shape, _NO_LEADING_DIMS, element_dtype=dtype)[0]


def _split(tensor: np.ndarray, element_shape: Any, lengths: np.ndarray) -> TensorList:
    items = _new_list(tensor, element_shape, len(np.ravel(lengths)))
    if lengths.ndim != 1 or np.any(lengths < 0) or lengths.sum() != len(tensor):
        raise ValueError(f"`lengths` must be a vector that sums to {len(tensor)}, got {lengths.tolist()}.")
    for index, (end, length) in enumerate(zip(np.cumsum(lengths), lengths, strict=True)):
        check_item(items, (int(length), *tensor.shape[1:]), None)
        items = items.with_item(index, tensor[end - length : end])
    return items


def _split_shape(tensor: Tensor, element_shape: Tensor, lengths: Tensor) -> Static:
    known = static_value(lengths)
    sizes = set() if known is None else set(np.ravel(known).tolist())
    leading = TensorShape([sizes.pop() if len(sizes) == 1 else None])
    item = leading.concatenate(tensor.shape.with_rank_at_least(1)[1:])
    return _filled_list(tensor, element_shape, lengths.shape.with_rank(1)[0], item)


def _lower_split(cx: Lowering, tensor: Any, *others: Any) -> DeviceList:
    handle = output_handle(cx)
    dims = handle.array_types()[1][0]
    if dims[0] * dims[1] != len(tensor):
        raise ValueError(f"`lengths` must sum to {len(tensor)}.")
    return handle.from_lowered([handle.length, tensor.reshape(dims)])


def _split_gradient(g: Tensor, tensor_like: Tensor, lengths: Tensor) -> Tensor:
    shape = tf.concat([[-1], _row_shape(tensor_like)], 0)
    rows = TensorListConcatV2(g, shape, lengths, element_dtype=tensor_like.dtype)[0]
    return tf.reshape(rows, tf.shape(tensor_like))


TensorListSplit = list_op(
    "TensorListSplit",
    "tensor: element_dtype, element_shape: shape_type, lengths: int64 -> output_handle: variant",
    types={"shape_type": INDEX},
    numpy=_split,
    xla=_lower_split,
    shape=_split_shape,
    grad={"tensor": _split_gradient},
)
