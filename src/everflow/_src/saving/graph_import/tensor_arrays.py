"""TensorFlow 1's tensor arrays, as tensor lists.

Each of these ops takes a handle and a scalar, the flow, that orders it after the last write. Here
the flow is the list itself, and the handle only describes it.
"""

from __future__ import annotations

import dataclasses
from typing import Any

import everflow as tf
from everflow._src.core.dtypes import DType
from everflow._src.core.shapes import TensorShape
from everflow._src.core.tensor import Tensor
from everflow._src.ops.tensor_list import encoded_shape
from everflow._src.saving.graph_import.catalog import UNKNOWN_SHAPE, composition, own


@dataclasses.dataclass(frozen=True)
class _Array:
    element_shape: TensorShape
    dynamic_size: bool


@composition(
    "TensorArrayV3", "handle flow", unused="clear_after_read identical_element_shapes tensor_array_name"
)
def _make(
    size: Tensor, *, dtype: DType, element_shape: TensorShape = UNKNOWN_SHAPE, dynamic_size: bool = False
) -> Any:
    items = own("TensorListReserve")(encoded_shape(element_shape), size, element_dtype=dtype)
    return [_Array(element_shape, dynamic_size), items]


@composition("TensorArrayWriteV3")
def _write(array: _Array, index: Tensor, value: Tensor, items: Tensor) -> Any:
    return own("TensorListSetItem")(items, index, value, resize_if_index_out_of_bounds=array.dynamic_size)


@composition("TensorArrayReadV3")
def _read(array: _Array, index: Tensor, items: Tensor, *, dtype: DType) -> Any:
    return own("TensorListGetItem")(items, index, encoded_shape(array.element_shape), element_dtype=dtype)


@composition("TensorArrayGatherV3")
def _gather(
    array: _Array, indices: Tensor, items: Tensor, *, dtype: DType, element_shape: TensorShape = UNKNOWN_SHAPE
) -> Any:
    shape = encoded_shape(element_shape.merge_with(array.element_shape))
    return own("TensorListGather")(items, indices, shape, element_dtype=dtype)


@composition("TensorArrayScatterV3")
def _scatter(array: _Array, indices: Tensor, value: Tensor, items: Tensor) -> Any:
    return own("TensorListScatterIntoExistingList")(items, value, indices)


@composition("TensorArrayConcatV3", "value lengths", unused="element_shape_except0")
def _concat(array: _Array, items: Tensor, *, dtype: DType) -> Any:
    no_lengths = tf.zeros([0], tf.int64)
    return own("TensorListConcatV2")(items, encoded_shape(UNKNOWN_SHAPE), no_lengths, element_dtype=dtype)


@composition("TensorArraySplitV3")
def _split(array: _Array, value: Tensor, lengths: Tensor, items: Tensor) -> Any:
    return own("TensorListSplit")(value, encoded_shape(array.element_shape), lengths)


composition("TensorArraySizeV3")(lambda array, items: own("TensorListLength")(items))
composition("TensorArrayCloseV3")(lambda array: None)
