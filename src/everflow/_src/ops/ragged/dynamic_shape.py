"""What `tf.shape` gives for a ragged tensor."""

from __future__ import annotations

import operator
from typing import Any

import everflow as tf
from everflow._src.core import dtypes


class RaggedShape:
    """The rank, and the size of each uniform axis. TensorFlow's `DynamicRaggedShape` does more."""

    def __init__(self, tensor: Any, dtype: Any) -> None:
        self._tensor = tensor
        self.dtype = dtypes.as_dtype(dtype)

    @property
    def rank(self) -> int | None:
        return self._tensor.shape.rank

    @property
    def inner_shape(self) -> Any:
        return tf.shape(self._tensor.flat_values, self.dtype)

    def __getitem__(self, index: int) -> Any:
        axis = range(len(self._tensor.shape))[operator.index(index)]
        if axis == 0:
            return self._tensor.nrows(self.dtype)
        if axis > self._tensor.ragged_rank:
            return self.inner_shape[axis - self._tensor.ragged_rank]
        level = self._tensor
        for _ in range(axis - 1):
            level = level.values
        if level.uniform_row_length is None:
            raise ValueError(f"Index {axis} is not uniform: the rows differ in length along that axis.")
        return tf.cast(level.uniform_row_length, self.dtype)


def shape(input: Any, out_type: Any = None, name: str | None = None) -> RaggedShape:
    return RaggedShape(input, out_type or dtypes.int32)
