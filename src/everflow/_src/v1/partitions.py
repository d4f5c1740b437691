"""Variables that are kept, and saved, as consecutive parts along one axis."""

from __future__ import annotations

import dataclasses
import math
from collections.abc import Callable, Iterator, Sequence
from typing import Any, NamedTuple

import everflow as tf
from everflow._src.core.exports import export
from everflow._src.storage import bundle_slices

Partitioner = Callable[..., list[int]]


class PartitionInfo(NamedTuple):
    """What an initializer is told of the whole that it fills a part of."""

    full_shape: list[int]
    var_offset: list[int]


@dataclasses.dataclass(frozen=True)
class SaveSliceInfo:
    """Where a part lies in the tensor under whose name it is saved."""

    full_name: str
    full_shape: list[int]
    var_offset: list[int]
    var_shape: list[int]

    @property
    def spec(self) -> str:
        return bundle_slices.spec_of(self.full_shape, list(zip(self.var_offset, self.var_shape, strict=True)))


def slice_info(variable: Any) -> SaveSliceInfo | None:
    return getattr(variable, "_save_slice_info", None)


def slices_of(name: str, shape: Any, counts: Sequence[int]) -> list[SaveSliceInfo]:
    """The parts for a partitioner's answer. The first ones are longer by one if they cannot be equal."""
    dims, cut = shape.as_list(), [axis for axis, count in enumerate(counts) if count != 1]
    if len(counts) != len(dims) or len(cut) > 1 or not all(1 <= counts[axis] <= dims[axis] for axis in cut):
        raise ValueError(f"The variable {name} of shape {shape} cannot be cut along one axis into {counts}.")
    axis = cut[0] if cut else 0
    size, longer = divmod(dims[axis], counts[axis])
    slices = []
    for i in range(counts[axis]):
        offset, part = [0] * len(dims), list(dims)
        offset[axis], part[axis] = i * size + min(i, longer), size + (i < longer)
        slices.append(SaveSliceInfo(name, dims, offset, part))
    return slices


class PartitionedVariable:
    """Converts to the whole tensor, and iterates over the variables that are its parts."""

    def __init__(self, parts: Sequence[Any]) -> None:
        self._parts = list(parts)
        first, last = parts[0]._save_slice_info, parts[-1]._save_slice_info
        self._axis = last.var_offset.index(max(last.var_offset))
        self.name, self.shape, self.dtype = first.full_name, tf.TensorShape(first.full_shape), parts[0].dtype

    def __iter__(self) -> Iterator[Any]:
        return iter(self._parts)

    def __len__(self) -> int:
        return len(self._parts)

    def get_shape(self) -> Any:
        return self.shape

    def as_tensor(self) -> Any:
        return tf.concat(self._parts, self._axis)

    def __tf_tensor__(self, dtype: Any = None, name: str | None = None) -> Any:
        return tf.convert_to_tensor(self.as_tensor(), dtype)

    def _update(self, method: str, value: Any, read_value: bool) -> list[Any]:
        if not isinstance(value, list | PartitionedVariable):
            sizes = [part.shape[self._axis] for part in self._parts]
            value = tf.split(tf.convert_to_tensor(value, self.dtype), sizes, self._axis)
        pairs = zip(self._parts, value, strict=True)
        return [getattr(part, method)(piece, read_value=read_value) for part, piece in pairs]

    def assign(self, value: Any, use_locking: bool = False, name: Any = None, read_value: bool = True) -> Any:
        return self._update("assign", value, read_value)

    def assign_add(
        self, value: Any, use_locking: bool = False, name: Any = None, read_value: bool = True
    ) -> Any:
        return self._update("assign_add", value, read_value)

    def assign_sub(
        self, value: Any, use_locking: bool = False, name: Any = None, read_value: bool = True
    ) -> Any:
        return self._update("assign_sub", value, read_value)


def _along(axis: int, bytes_per_string: int, count: Callable[[int, int], int]) -> Partitioner:
    """A partitioner from `count(length of the axis, bytes in all)`."""

    def partitioner(shape: Any, dtype: Any = tf.float32) -> list[int]:
        dims, dtype = tf.TensorShape(shape).as_list(), tf.as_dtype(dtype)
        if not -len(dims) <= axis < len(dims):
            raise ValueError(f"Cannot partition a variable of shape {shape} along axis {axis}.")
        counts = [1] * len(dims)
        total = math.prod(dims) * (bytes_per_string if dtype is tf.string else dtype.size)
        counts[axis] = max(1, min(dims[axis], count(dims[axis], total)))
        return counts

    return partitioner


@export("compat.v1.fixed_size_partitioner")
def fixed_size_partitioner(num_shards: int, axis: int = 0) -> Partitioner:
    """Cuts a variable into `num_shards` parts."""
    return _along(axis, 1, lambda length, total: num_shards)


@export("compat.v1.min_max_variable_partitioner")
def min_max_variable_partitioner(
    max_partitions: int = 1,
    axis: int = 0,
    min_slice_size: int = 256 << 10,
    bytes_per_string_element: int = 16,
) -> Partitioner:
    """Cuts a variable into parts of about `min_slice_size` bytes, or into `max_partitions` larger ones."""
    return _along(
        axis,
        bytes_per_string_element,
        lambda _, total: min(max_partitions, math.ceil(total / min_slice_size)),
    )


@export("compat.v1.variable_axis_size_partitioner")
def variable_axis_size_partitioner(
    max_shard_bytes: int, axis: int = 0, bytes_per_string_element: int = 16, max_shards: int | None = None
) -> Partitioner:
    """Cuts a variable into the fewest parts of at most `max_shard_bytes`, or into `max_shards`."""
    if min(max_shard_bytes, bytes_per_string_element, max_shards or 1) < 1:
        raise ValueError("`max_shard_bytes`, `bytes_per_string_element` and `max_shards` must be positive.")

    def count(length: int, total: int) -> int:
        rows_each = max(1, max_shard_bytes * length // max(total, 1))
        return min(math.ceil(length / rows_each), max_shards or length)

    return _along(axis, bytes_per_string_element, count)
