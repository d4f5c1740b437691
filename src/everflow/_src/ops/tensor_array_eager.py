"""An eager `TensorArray`: a Python list of tensors that its methods change in place, as TensorFlow's does."""

from __future__ import annotations

from typing import Any

import numpy as np

import everflow as tf
from everflow._src.core import errors
from everflow._src.core.conversion import convert_to_tensor
from everflow._src.core.dtypes import DType
from everflow._src.core.shapes import TensorShape
from everflow._src.core.state import free_at_step_end
from everflow._src.core.tensor import Tensor


class EagerItems:
    def __init__(
        self, dtype: DType, size: int, shape: TensorShape, is_dynamic: bool, infers_shape: bool, clears: bool
    ) -> None:
        self._items: list[Tensor | None] | None = [None] * size
        self.element_shape = shape
        self._dtype = dtype
        self._is_dynamic = is_dynamic
        self._infers_shape = infers_shape
        self._clears = clears
        self._cleared: set[int] = set()
        free_at_step_end(self._free)

    def _free(self) -> None:
        self._items = None

    @property
    def items(self) -> list[Tensor | None]:
        if self._items is None:
            message = "This TensorArray was freed when the step scope that it was made in ended."
            raise errors.fail(errors.FailedPreconditionError, message)
        return self._items

    def read(self, index: Any) -> Tensor:
        index = int(index)
        if index < 0:
            message = f"Reading from negative indices (index {index}) is not allowed."
            raise errors.fail(errors.OutOfRangeError, message)
        if index >= len(self.items):
            message = f"Tried to read from index {index} but array size is: {len(self.items)}"
            raise errors.fail(errors.OutOfRangeError, message)
        if self.items[index] is None and index in self._cleared:
            raise errors.fail(
                errors.InvalidArgumentError,
                f"Could not read index {index} twice because it was cleared after a previous read. "
                "Pass `clear_after_read=False` to keep it.",
            )
        item = self._filled(index)
        if self._clears:
            self.items[index] = None
            self._cleared.add(index)
        return item

    def write(self, index: Any, value: Any) -> None:
        index, size = int(index), len(self.items)
        if index < 0:
            message = f"Writing to negative indices (index {index}) is not allowed."
            raise errors.fail(errors.OutOfRangeError, message)
        if index >= size and not self._is_dynamic:
            message = f"Tried to write to index {index} but array is not resizeable and size is: {size}"
            raise errors.fail(errors.OutOfRangeError, message)
        value = convert_to_tensor(value, dtype_hint=self._dtype)
        if value.dtype is not self._dtype:
            message = (
                f"TensorArray dtype is {self._dtype.name} but Op is trying to write dtype {value.dtype.name}"
            )
            raise errors.fail(errors.InvalidArgumentError, message)
        if not self.element_shape.is_compatible_with(value.shape):
            raise ValueError(f"Incompatible shape for value ({value.shape}), expected ({self.element_shape})")
        if self._infers_shape:
            self.element_shape = value.shape
        self.items.extend([None] * (index + 1 - size))
        self.items[index] = value

    def _filled(self, index: int) -> Tensor:
        item = self.items[index]
        if item is None:
            item = self.items[index] = tf.zeros(self.element_shape, self._dtype)
        return item

    def _all(self) -> list[Tensor]:
        return list(map(self._filled, range(len(self.items))))

    def stack(self) -> Tensor:
        if self.items:
            return tf.stack(self._all())
        return tf.zeros(
            [0, *(self.element_shape if self.element_shape.is_fully_defined() else ())], self._dtype
        )

    def gather(self, indices: Any) -> Tensor:
        return tf.stack([self._filled(index) for index in np.asarray(indices).tolist()])

    def concat(self) -> Tensor:
        items = self._all()
        for index, item in enumerate(items):
            if item.shape.rank == 0:
                message = f"Concat saw a scalar shape at index {index} but requires at least vectors."
                raise errors.fail(errors.InvalidArgumentError, message)
        return tf.concat(items, 0)

    def unstack(self, value: Any) -> None:
        rows = tf.unstack(convert_to_tensor(value, dtype_hint=self._dtype))
        if len(rows) > len(self.items) and not self._is_dynamic:
            raise ValueError(
                f"Cannot unstack {len(rows)} tensors into a TensorArray of static size {len(self.items)}."
            )
        self.items[:] = rows

    def scatter(self, indices: Any, value: Any) -> None:
        for index, row in zip(np.asarray(indices).tolist(), tf.unstack(value), strict=False):
            self.write(index, row)

    def split(self, value: Any, lengths: Any) -> None:
        value, lengths = convert_to_tensor(value, dtype_hint=self._dtype), np.asarray(lengths)
        if lengths.ndim != 1:
            problem = f"Expected lengths to be a vector, received shape: {list(lengths.shape)}"
        elif value.shape.rank == 0:
            problem = "Expected value to be at least a vector, but received a scalar."
        elif lengths.sum() != value.shape[0]:
            problem = f"Expected sum of lengths to be equal to {value.shape[0]}, got {lengths.sum()}."
        elif len(lengths) != len(self.items) and not self._is_dynamic:
            problem = (
                "TensorArray's size is not equal to the size of lengths "
                f"({len(self.items)} vs. {len(lengths)}), "
                "and the TensorArray is not marked as dynamically resizeable."
            )
        else:
            self.items[:] = tf.split(value, lengths)
            return
        raise errors.fail(errors.InvalidArgumentError, problem)
