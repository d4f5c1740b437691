"""`IndexedSlices`: the gradient of a gather, which names only the rows that were read."""

from __future__ import annotations

from typing import Any

import everflow as tf
from everflow._src.core import dtypes
from everflow._src.core.dtypes import DType
from everflow._src.core.exports import export
from everflow._src.core.shapes import TensorShape
from everflow._src.core.specs import CompositeTensor, TensorSpec, TypeSpec
from everflow._src.core.static import static_shape
from everflow._src.core.tensor import Tensor


@export("IndexedSlices")
class IndexedSlices(CompositeTensor):
    """A tensor that is zero except that `values[i]` is added to row `indices[i]`."""

    is_tensor_like = True

    def __init__(self, values: Any, indices: Any, dense_shape: Any = None) -> None:
        self.values = values
        self.indices = indices
        self.dense_shape = dense_shape

    @property
    def dtype(self) -> DType:
        return self.values.dtype

    @property
    def device(self) -> str:
        return self.values.device

    @property
    def name(self) -> str:
        return self.values.name

    @property
    def op(self) -> Any:
        return self.values.op

    @property
    def graph(self) -> Any:
        return self.values.graph

    @property
    def shape(self) -> TensorShape:
        if self.dense_shape is None:
            return TensorShape(None)
        return static_shape(tf.convert_to_tensor(self.dense_shape))

    def __neg__(self) -> IndexedSlices:
        return IndexedSlices(-self.values, self.indices, self.dense_shape)

    def __str__(self) -> str:
        dense_shape = "" if self.dense_shape is None else f", dense_shape={self.dense_shape!s}"
        return f"IndexedSlices(indices={self.indices!s}, values={self.values!s}{dense_shape})"

    def __tf_tensor__(self, dtype: DType | None = None, name: str | None = None) -> Tensor:
        if self.dense_shape is None:
            raise ValueError(f"IndexedSlices without `dense_shape` cannot become a dense tensor: {self}")
        return tf.math.unsorted_segment_sum(self.values, self.indices, self.dense_shape[0], name=name)

    @property
    def _type_spec(self) -> IndexedSlicesSpec:
        values, indices = tf.convert_to_tensor(self.values), tf.convert_to_tensor(self.indices)
        shape = TensorShape([None]).concatenate(values.shape[1:]).merge_with(self.shape)
        shape_dtype = None if self.dense_shape is None else tf.convert_to_tensor(self.dense_shape).dtype
        return IndexedSlicesSpec(shape, values.dtype, indices.dtype, shape_dtype, values.shape[:1])


@export("IndexedSlicesSpec")
class IndexedSlicesSpec(TypeSpec):
    """The spec of an `IndexedSlices`."""

    def __init__(
        self,
        shape: Any = None,
        dtype: Any = dtypes.float32,
        indices_dtype: Any = dtypes.int64,
        dense_shape_dtype: Any = None,
        indices_shape: Any = None,
    ) -> None:
        self._shape = TensorShape(shape)
        self._dtype = dtypes.as_dtype(dtype)
        self._indices_dtype = dtypes.as_dtype(indices_dtype)
        self._dense_shape_dtype = None if dense_shape_dtype is None else dtypes.as_dtype(dense_shape_dtype)
        self._indices_shape = TensorShape(indices_shape).with_rank(1)

    @property
    def value_type(self) -> type:
        return IndexedSlices

    def _serialize(self) -> tuple[Any, ...]:
        return (self._shape, self._dtype, self._indices_dtype, self._dense_shape_dtype, self._indices_shape)

    @property
    def _component_specs(self) -> tuple[TensorSpec, ...]:
        values = TensorSpec(self._indices_shape.concatenate(self._shape[1:]), self._dtype)
        indices = TensorSpec(self._indices_shape, self._indices_dtype)
        if self._dense_shape_dtype is None:
            return values, indices
        return values, indices, TensorSpec([self._shape.rank], self._dense_shape_dtype)

    def _to_components(self, value: IndexedSlices) -> tuple[Any, ...]:
        parts = (value.values, value.indices, value.dense_shape)
        return tuple(tf.convert_to_tensor(part) for part in parts if part is not None)

    def _from_components(self, components: Any) -> IndexedSlices:
        return IndexedSlices(*components)
