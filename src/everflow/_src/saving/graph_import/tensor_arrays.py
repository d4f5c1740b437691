"""TensorFlow 1's tensor arrays, as tensor lists where that can be done.

Each of these ops takes a handle and a scalar, the flow, that orders it after the last write. Here
the flow is the list itself, and the handle only describes it, so the loop around them can compile.
A graph that takes the gradients of its arrays, or hands them to functions, gets mutable ones.
"""

from __future__ import annotations

import dataclasses
import functools
from collections.abc import Callable
from typing import TYPE_CHECKING, Any

import everflow as tf
from everflow._src.core.dtypes import DType
from everflow._src.core.shapes import TensorShape
from everflow._src.core.tensor import Tensor
from everflow._src.ops.tensor_list import encoded_shape
from everflow._src.saving.graph_import import stateful_arrays
from everflow._src.saving.graph_import.catalog import UNKNOWN_SHAPE, alias, composition, own

if TYPE_CHECKING:
    from everflow._src.saving.graph_import.importer import Site

_NEED_HANDLES = frozenset({"TensorArrayGradV3", "While", "If"})


@dataclasses.dataclass(frozen=True)
class _Array:
    element_shape: TensorShape
    dynamic_size: bool


@composition(
    "TensorArrayV3",
    "handle flow",
    unused="clear_after_read identical_element_shapes tensor_array_name",
    takes_site=True,
)
def _make(
    site: Site,
    size: Tensor,
    *,
    dtype: DType,
    element_shape: TensorShape = UNKNOWN_SHAPE,
    dynamic_size: bool = False,
) -> Any:
    if site.op_types & _NEED_HANDLES:
        settings: dict[str, Any] = {"element_shape": element_shape, "dynamic_size": dynamic_size}
        return stateful_arrays.OPS[""](size, dtype=dtype, clear_after_read=False, **settings)
    items = own("TensorListReserve")(encoded_shape(element_shape), size, element_dtype=dtype)
    return [_Array(element_shape, dynamic_size), items]


def _on_list(verb: str, outputs: str = "") -> Callable[[Callable[..., Any]], None]:
    """Defines an op on arrays by what it does to one that is a list."""

    def define(function: Callable[..., Any]) -> None:
        @functools.wraps(function)
        def apply(array: Any, *inputs: Tensor, **attrs: Any) -> Any:
            chosen = function if isinstance(array, _Array) else stateful_arrays.OPS[verb]
            return chosen(array, *inputs, **attrs)

        composition(f"TensorArray{verb}V3", outputs)(apply)

    return define


@_on_list("Write")
def _write(array: _Array, index: Tensor, value: Tensor, items: Tensor) -> Any:
    return own("TensorListSetItem")(items, index, value, resize_if_index_out_of_bounds=array.dynamic_size)


@_on_list("Read")
def _read(array: _Array, index: Tensor, items: Tensor, *, dtype: DType) -> Any:
    return own("TensorListGetItem")(items, index, encoded_shape(array.element_shape), element_dtype=dtype)


@_on_list("Gather")
def _gather(
    array: _Array, indices: Tensor, items: Tensor, *, dtype: DType, element_shape: TensorShape = UNKNOWN_SHAPE
) -> Any:
    shape = encoded_shape(element_shape.merge_with(array.element_shape))
    return own("TensorListGather")(items, indices, shape, element_dtype=dtype)


@_on_list("Scatter")
def _scatter(array: _Array, indices: Tensor, value: Tensor, items: Tensor) -> Any:
    return own("TensorListScatterIntoExistingList")(items, value, indices)


@_on_list("Concat", "value lengths")
def _concat(
    array: _Array, items: Tensor, *, dtype: DType, element_shape_except0: TensorShape = UNKNOWN_SHAPE
) -> Any:
    shape = encoded_shape(TensorShape([None]).concatenate(element_shape_except0))
    return own("TensorListConcatV2")(items, shape, tf.zeros([0], tf.int64), element_dtype=dtype)


@_on_list("Split")
def _split(array: _Array, value: Tensor, lengths: Tensor, items: Tensor) -> Any:
    return own("TensorListSplit")(value, encoded_shape(array.element_shape), lengths)


_on_list("Size")(lambda array, items: own("TensorListLength")(items))
composition("TensorArrayCloseV3 StackCloseV2 StackClose")(lambda handle: None)


@composition("TensorArrayGradV3", "grad_handle flow_out")
def _gradient(handle: Tensor, flow: Tensor, *, source: str) -> Any:
    return stateful_arrays.TensorArrayGradV3(handle, flow, source=source)


@composition("Stack", unused="stack_name")
def _unlimited_stack(*, elem_type: DType) -> Any:
    return stateful_arrays.StackV2(-1, elem_type=elem_type)


alias("StackPush", "StackPushV2")
alias("StackPop", "StackPopV2")
