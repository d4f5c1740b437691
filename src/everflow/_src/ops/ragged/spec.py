"""`RaggedTensorSpec`."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import numpy as np

import everflow as tf
from everflow._src.core import dtypes
from everflow._src.core.dtypes import DType
from everflow._src.core.exports import export
from everflow._src.core.shapes import TensorShape
from everflow._src.core.specs import BatchableTypeSpec, TensorSpec, TypeSpec, type_spec_from_value
from everflow._src.core.tensor import Tensor, wrap
from everflow._src.ops.ragged.partition import Partition, from_lengths, is_ragged, length_of, nested


@export("RaggedTensorSpec")
class RaggedTensorSpec(BatchableTypeSpec):
    """The static form of a `RaggedTensor`. With `ragged_rank=0` it is a dense row of one."""

    __slots__ = ("_dtype", "_ragged_rank", "_row_splits_dtype", "_shape")
    _is_atom = True

    def __init__(
        self,
        shape: Any = None,
        dtype: Any = dtypes.float32,
        ragged_rank: int | None = None,
        row_splits_dtype: Any = dtypes.int64,
        flat_values_spec: Any = None,
    ) -> None:
        if flat_values_spec is not None:
            raise NotImplementedError("`flat_values_spec` is not supported: flat values are dense tensors.")
        self._shape = TensorShape(shape)
        self._dtype = dtypes.as_dtype(dtype)
        self._row_splits_dtype = dtypes.as_dtype(row_splits_dtype)
        rank = self._shape.rank
        if ragged_rank is None:
            if rank is None:
                raise ValueError("Must specify ragged_rank or a shape with a known rank.")
            ragged_rank = rank - 1
        if not isinstance(ragged_rank, int):
            raise TypeError(f"`ragged_rank` must be an int, got {ragged_rank!r}.")
        if rank is not None and ragged_rank >= rank:
            raise ValueError(f"`ragged_rank` ({ragged_rank}) must be less than the rank ({rank}).")
        self._ragged_rank = ragged_rank

    @classmethod
    def from_value(cls, value: Any) -> RaggedTensorSpec:
        return cls(value.shape, value.dtype, value.ragged_rank, value.row_splits.dtype)

    @property
    def shape(self) -> TensorShape:
        return self._shape

    @property
    def dtype(self) -> DType:
        return self._dtype

    @property
    def ragged_rank(self) -> int:
        return self._ragged_rank

    @property
    def row_splits_dtype(self) -> DType:
        return self._row_splits_dtype

    @property
    def flat_values_spec(self) -> None:
        return None

    @property
    def value_type(self) -> type:
        return tf.RaggedTensor if self._ragged_rank > 0 else Tensor

    def _serialize(self) -> tuple[Any, ...]:
        return (self._shape, self._dtype, self._ragged_rank, self._row_splits_dtype)

    def is_compatible_with(self, spec_or_value: Any) -> bool:
        other = spec_or_value if isinstance(spec_or_value, TypeSpec) else type_spec_from_value(spec_or_value)
        if self._ragged_rank == 0 and isinstance(other, TensorSpec):
            return TensorSpec(self._shape, self._dtype).is_compatible_with(other)
        return super().is_compatible_with(other)

    @property
    def _component_specs(self) -> list[TensorSpec]:
        if self._ragged_rank <= 0:
            return [TensorSpec(self._shape, self._dtype)]
        values = TensorShape([None]).concatenate(self._shape[self._ragged_rank + 1 :])
        nrows = self._shape[0]
        sizes = [None if nrows is None else nrows + 1] + [None] * (self._ragged_rank - 1)
        return [TensorSpec(values, self._dtype), *[TensorSpec([n], self._row_splits_dtype) for n in sizes]]

    def _to_components(self, value: Any) -> list[Any]:
        return [value.flat_values, *value.nested_row_splits] if is_ragged(value) else [value]

    def _from_components(self, components: Any) -> Any:
        values, *levels = components
        partitions = [Partition(splits, self._uniform(axis)) for axis, splits in enumerate(levels, 1)]
        return nested(values, partitions)

    def _uniform(self, axis: int) -> Tensor | None:
        size = self._shape[axis]
        return None if size is None else wrap(np.array(size, self._row_splits_dtype.numpy))

    def _batch(self, batch_size: int | None) -> RaggedTensorSpec:
        shape = TensorShape([batch_size]).concatenate(self._shape)
        return RaggedTensorSpec(shape, self._dtype, self._ragged_rank + 1, self._row_splits_dtype)

    def _unbatch(self) -> RaggedTensorSpec:
        return RaggedTensorSpec(self._shape[1:], self._dtype, self._ragged_rank - 1, self._row_splits_dtype)

    def _to_pieces(self, value: Any) -> list[Tensor]:
        """Tensors that `_from_pieces` makes a batch of, once each is concatenated with its like."""
        count = tf.reshape(length_of(value, self._row_splits_dtype), [1])
        return [value.flat_values, count, *value.nested_row_lengths()] if is_ragged(value) else [value, count]

    @property
    def _piece_specs(self) -> list[TensorSpec]:
        values = TensorShape([None]).concatenate(self._shape[self._ragged_rank + 1 :])
        lengths = TensorSpec([None], self._row_splits_dtype)
        return [TensorSpec(values, self._dtype)] + [lengths] * (self._ragged_rank + 1)

    def _from_pieces(self, pieces: Sequence[Any]) -> Any:
        values, *levels = pieces
        splits = [from_lengths(lengths).splits for lengths in levels]
        return self._batch(None)._from_components([values, *splits])
