"""`tf.TensorArray` and its spec."""

from __future__ import annotations

import copy
from collections.abc import Sequence
from typing import Any, NoReturn, Self

import numpy as np

import everflow as tf
from everflow._src.core import dtypes, errors
from everflow._src.core.conversion import convert_to_tensor
from everflow._src.core.dtypes import DType
from everflow._src.core.exports import export
from everflow._src.core.shapes import TensorShape
from everflow._src.core.specs import CompositeTensor, TensorSpec, TypeSpec, type_spec_from_value
from everflow._src.core.state import state
from everflow._src.core.static import static_value
from everflow._src.core.tensor import Tensor
from everflow._src.ops import tensor_list, tensor_list_bulk
from everflow._src.ops.tensor_array_eager import EagerItems
from everflow._src.ops.tensor_list import encoded_shape


@export("TensorArray")
class TensorArray(CompositeTensor):
    """Tensors that a loop can write one at a time. Always go on with the array that a write returns."""

    def __init__(
        self,
        dtype: Any,
        size: Any = None,
        dynamic_size: bool | None = None,
        clear_after_read: bool | None = None,
        tensor_array_name: str | None = None,
        handle: Any = None,
        flow: Any = None,
        infer_shape: bool = True,
        element_shape: Any = None,
        colocate_with_first_write_call: bool = True,
        name: str | None = None,
    ) -> None:
        if handle is not None:
            raise ValueError("TensorArray handles belong to TensorFlow 1 and are not supported. Pass `size`.")
        if (flow is None) == (size is None):
            raise ValueError("Exactly one of `size` and `flow` must be provided for a TensorArray.")
        if flow is not None and getattr(flow, "dtype", None) is not dtypes.variant:
            raise TypeError(f"Expected `flow` to be a variant tensor, but received {flow!r}.")
        self._dtype = dtypes.as_dtype(dtype)
        self._dynamic_size = bool(dynamic_size)
        self._infer_shape = infer_shape
        # The arrays that come from this one share what they learn of the elements' shape.
        self._shape = [TensorShape(element_shape)]
        self._size: int | None = None  # where it is fixed and known
        self._flow = flow
        self._eager: EagerItems | None = None
        if flow is None and state.graph is None:
            clears = clear_after_read is None or clear_after_read
            self._eager = EagerItems(
                self._dtype, int(size), self._shape[0], self._dynamic_size, infer_shape, clears
            )
        elif flow is None:
            size = convert_to_tensor(size, dtypes.int32)
            self._flow = tensor_list.TensorListReserve(
                self._encoded, size, element_dtype=self._dtype, name=name
            )
            self._size = None if dynamic_size else tensor_list.static_count(size)

    @property
    def flow(self) -> Tensor:
        """The variant tensor that holds the elements. An eager array has only a stand-in."""
        return tf.constant(0) if self._eager else self._flow

    @property
    def dtype(self) -> DType:
        """The type of the elements."""
        return self._dtype

    @property
    def handle(self) -> None:
        """None: the elements are reached through `flow`."""
        return None

    @property
    def element_shape(self) -> TensorShape:
        """What is known so far of each element's shape."""
        return self._eager.element_shape if self._eager else self._shape[0]

    @property
    def dynamic_size(self) -> bool:
        """Whether writing past the end makes it longer."""
        return self._dynamic_size

    @property
    def _encoded(self) -> np.ndarray:
        return encoded_shape(self.element_shape)

    @property
    def _items(self) -> EagerItems | None:
        """The eager elements, unless a graph is being traced, which must leave them alone."""
        return self._eager if state.graph is None else None

    def _list(self) -> Tensor:
        if self._eager is None:
            return self._flow
        flow = tensor_list.TensorListReserve(self._encoded, len(self._eager.items), element_dtype=self._dtype)
        for index, item in enumerate(self._eager.items):
            if item is not None:
                flow = tensor_list.TensorListSetItem(flow, index, item)
        return flow

    def _with(self, flow: Tensor) -> Self:
        result = copy.copy(self)
        result._flow, result._eager = flow, None
        if self._eager:
            result._shape = [self.element_shape]
        return result

    def _converted(self, value: Any) -> Tensor:
        value = convert_to_tensor(value, dtype_hint=self._dtype)
        if value.dtype is not self._dtype:
            raise errors.fail(
                errors.InvalidArgumentError,
                f"A TensorArray of dtype {self._dtype.name} cannot take a {value.dtype.name} value.",
            )
        return value

    def _note_shape(self, shape: TensorShape) -> None:
        if not shape.is_compatible_with(self.element_shape):
            raise ValueError(f"Inconsistent shapes: saw {shape} but expected {self.element_shape}.")
        if self._infer_shape:
            self._shape[0] = self._shape[0].merge_with(shape)

    def identity(self) -> Self:
        """An array with the same elements."""
        return self if self._items else self._with(tf.identity(self._list()))

    def grad(self, source: Any, flow: Any = None, name: str | None = None) -> NoReturn:
        """Not supported, as in TensorFlow 2: gradients flow through the array by themselves."""
        raise NotImplementedError("TensorArray.grad is not supported. Use `tf.GradientTape`.")

    def read(self, index: Any, name: str | None = None) -> Any:
        """The element at `index`, or zeros if it was not written."""
        if items := self._items:
            return items.read(index)
        return tensor_list.TensorListGetItem(
            self._list(), index, self._encoded, element_dtype=self._dtype, name=name
        )

    def write(self, index: Any, value: Any, name: str | None = None) -> Self:
        """The array with `value` at `index`."""
        if items := self._items:
            items.write(index, value)
            return self
        value = self._converted(value)
        self._note_shape(value.shape)
        grows = self._dynamic_size
        return self._with(
            tensor_list.TensorListSetItem(
                self._list(), index, value, resize_if_index_out_of_bounds=grows, name=name
            )
        )

    def stack(self, name: str | None = None) -> Any:
        """All the elements as the rows of one tensor."""
        if items := self._items:
            return items.stack()
        count = -1 if self._size is None else self._size
        return tensor_list_bulk.TensorListStack(
            self._list(), self._encoded, element_dtype=self._dtype, num_elements=count, name=name
        )

    def gather(self, indices: Any, name: str | None = None) -> Any:
        """The elements at `indices` as the rows of one tensor."""
        if items := self._items:
            return items.gather(indices)
        return tensor_list_bulk.TensorListGather(
            self._list(), indices, self._encoded, element_dtype=self._dtype, name=name
        )

    def concat(self, name: str | None = None) -> Any:
        """All the elements joined along their first axis."""
        if items := self._items:
            return items.concat()
        return tensor_list_bulk.concatenated(self._list(), self._encoded, self._dtype)

    def unstack(self, value: Any, name: str | None = None) -> Self:
        """The array whose elements are the rows of `value`."""
        if items := self._items:
            items.unstack(value)
            return self
        value = self._converted(value)
        self._note_shape(value.shape[1:])
        return self._with(
            tensor_list_bulk.TensorListFromTensor(value, encoded_shape(value.shape[1:]), name=name)
        )

    def scatter(self, indices: Any, value: Any, name: str | None = None) -> Self:
        """The array with the rows of `value` at `indices`."""
        if items := self._items:
            items.scatter(indices, value)
            return self
        value = self._converted(value)
        self._note_shape(value.shape[1:])
        return self._with(
            tensor_list_bulk.TensorListScatterIntoExistingList(self._list(), value, indices, name=name)
        )

    def split(self, value: Any, lengths: Any, name: str | None = None) -> Self:
        """The array whose elements are consecutive runs of `value`'s rows, of the given lengths."""
        if items := self._items:
            items.split(value, lengths)
            return self
        value, lengths = self._converted(value), tf.cast(lengths, dtypes.int64)
        known = static_value(lengths)
        if known is not None and known.ndim == 1 and len(set(known.tolist())) == 1:
            self._note_shape(TensorShape([known[0]]).concatenate(value.shape[1:]))
        return self._with(tensor_list_bulk.TensorListSplit(value, self._encoded, lengths, name=name))

    def size(self, name: str | None = None) -> Any:
        """The number of elements, as an int32 scalar."""
        size = len(self._eager.items) if self._eager else self._size
        return tensor_list.TensorListLength(self._flow, name=name) if size is None else tf.constant(size)

    def close(self, name: str | None = None) -> Any:
        """Frees an eager array's elements."""
        if items := self._items:
            items.items.clear()
        return tf.no_op(name)

    @property
    def _type_spec(self) -> TensorArraySpec:
        return TensorArraySpec(self.element_shape, self._dtype, self._dynamic_size, self._infer_shape)

    @property
    def _sized_spec(self) -> TensorArraySpec:
        spec = self._type_spec
        spec._size = self._size
        return spec


@export("TensorArraySpec")
class TensorArraySpec(TypeSpec):
    """The spec of a `tf.TensorArray`."""

    def __init__(
        self,
        element_shape: Any = None,
        dtype: Any = dtypes.float32,
        dynamic_size: bool = False,
        infer_shape: bool = True,
    ) -> None:
        self._element_shape = TensorShape(element_shape)
        self._dtype = dtypes.as_dtype(dtype)
        self._dynamic_size = bool(dynamic_size)
        self._infer_shape = infer_shape
        self._size: int | None = None  # set only on the way through a branch or a loop

    @staticmethod
    def from_value(value: TensorArray) -> TensorArraySpec:
        if not isinstance(value, TensorArray):
            raise TypeError(f"Expected value to be a TensorArray, but got {type(value).__name__}.")
        return value._type_spec

    @property
    def value_type(self) -> type:
        return TensorArray

    def _serialize(self) -> tuple[Any, ...]:
        return (self._element_shape, self._dtype, self._dynamic_size, self._infer_shape)

    def _is_same_kind(self, other: Any) -> bool:
        return (
            isinstance(other, TensorArraySpec)
            and other._dtype is self._dtype
            and other._dynamic_size == self._dynamic_size
        )

    def is_compatible_with(self, other: Any) -> bool:
        other = other if isinstance(other, TypeSpec) else type_spec_from_value(other)
        return self._is_same_kind(other) and self._element_shape.is_compatible_with(other._element_shape)

    def is_subtype_of(self, other: Any) -> bool:
        return self._is_same_kind(other) and self._element_shape.is_subtype_of(other._element_shape)

    def most_specific_common_supertype(self, others: Any) -> Self | None:
        others = list(others)
        if not all(map(self._is_same_kind, others)):
            return None
        shape = self._element_shape.most_specific_common_supertype([other._element_shape for other in others])
        infers = self._infer_shape and all(other._infer_shape for other in others)
        result = type(self)(shape, self._dtype, self._dynamic_size, infers)
        result._size = self._size if all(other._size == self._size for other in others) else None
        return result

    def after_loop(self, in_body: TensorArraySpec) -> TensorArraySpec:
        """The spec of a loop variable when the loop ends, with what the body's writes told of its shape."""
        result = self.most_specific_common_supertype([in_body])
        if result is None:
            raise TypeError(f"A loop variable changes from {self} to {in_body} in one iteration.")
        if result._infer_shape and in_body._element_shape.is_subtype_of(self._element_shape):
            result._element_shape = in_body._element_shape
        return result

    @property
    def _component_specs(self) -> list[TensorSpec]:
        return [TensorSpec([], dtypes.variant)]

    def _to_components(self, value: TensorArray) -> list[Tensor]:
        return [value._list()]

    def _from_components(self, components: Sequence[Tensor]) -> TensorArray:
        array = TensorArray.__new__(TensorArray)
        array._dtype, array._dynamic_size, array._infer_shape = (
            self._dtype,
            self._dynamic_size,
            self._infer_shape,
        )
        array._shape, array._size, array._flow, array._eager = (
            [self._element_shape],
            self._size,
            components[0],
            None,
        )
        return array
