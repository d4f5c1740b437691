"""A tensor list in compiled code: what is statically known of it, and its buffers."""

from __future__ import annotations

import dataclasses
from collections.abc import Sequence
from typing import Any

import numpy as np

from everflow._src.core import dtypes
from everflow._src.core.dtypes import DType
from everflow._src.core.handles import Opaque
from everflow._src.core.shapes import TensorShape
from everflow._src.core.static import Static
from everflow._src.ops.tensor_list_values import TensorList

ArrayType = tuple[tuple[int, ...], np.dtype]


@dataclasses.dataclass(frozen=True)
class ListHandle:
    """What a trace knows of a list. A list of which nothing is known has no handle."""

    dtype: DType
    declared: TensorShape  # what every item must be compatible with
    item: Static | None  # what holds of all the items; None while none was written
    length: int | None
    capacity: int | None  # the length of its buffers in compiled code; a longer list goes back to the host
    is_zero: bool = False
    # The flat integers that every item equals, such as an inner loop's count; () while it is empty.
    constant: tuple[int, ...] | None = None

    def loosened(self) -> None:
        return None

    def zeroed(self) -> ListHandle:
        return dataclasses.replace(self, is_zero=self.dtype is not dtypes.variant, constant=None)

    def with_length(self, length: int | None) -> ListHandle:
        return dataclasses.replace(self, length=length, capacity=self.capacity if length is None else length)

    def holding(self, item: Static) -> ListHandle:
        """The handle after `item` was written."""
        return dataclasses.replace(self, item=_joined_items(self.item, item), is_zero=False, constant=None)

    def joined(self, other: Any) -> ListHandle | None:
        if not isinstance(other, ListHandle) or other.dtype is not self.dtype:
            return None
        return ListHandle(
            self.dtype,
            self.declared.most_specific_compatible_shape(other.declared),
            _joined_items(self.item, other.item),
            self.length if self.length == other.length else None,
            None if self.capacity is None or other.capacity is None else max(self.capacity, other.capacity),
            self.is_zero and other.is_zero,
            shared_constant(self.constant, other.constant),
        )

    def summed(self, other: Any) -> ListHandle | None:
        handle = self.joined(other)
        return handle and dataclasses.replace(handle, constant=None)

    @property
    def is_static(self) -> bool:
        """Whether the list fits buffers of fixed shapes."""
        if self.capacity is None or not (self.dtype is dtypes.variant or self.dtype.size):
            return False
        if self.item is None:
            return True
        if self.dtype is dtypes.variant:
            return getattr(self.item.handle, "is_static", False)
        return self.item.shape.is_fully_defined()

    def item_types(self) -> list[ArrayType]:
        """The arrays that make up one item."""
        if self.item is None or self.is_zero:
            return []
        if self.dtype is dtypes.variant:
            return self.item.handle.array_types()
        return [(tuple(self.item.shape), np.dtype(self.dtype.numpy))]

    def array_types(self) -> list[ArrayType]:
        """The length, then a buffer for each array of an item."""
        buffers = [((self.capacity or 0, *dims), dtype) for dims, dtype in self.item_types()]
        return [((), np.dtype(np.int32)), *buffers]

    def zeros(self) -> DeviceList:
        return DeviceList(self.capacity or 0, self.length or 0)

    def to_arrays(self, value: DeviceList) -> list[Any]:
        import jax.numpy as jnp

        return [jnp.asarray(value.length, np.int32), *value.buffers_like(self.array_types()[1:])]

    def from_lowered(self, arrays: Sequence[Any]) -> DeviceList:
        length = arrays[0] if self.length is None else self.length
        return DeviceList(self.capacity or 0, length, tuple(arrays[1:]), (), self.dtype is dtypes.variant)

    def from_arrays(self, arrays: Sequence[np.ndarray]) -> TensorList:
        length, buffers = int(arrays[0]), arrays[1:]
        result = TensorList(self.dtype, self.declared, length)
        if self.item is None:
            return result
        if self.is_zero:
            result.rows = np.broadcast_to(np.zeros((), self.dtype.numpy), (length, *self.item.shape))
        elif self.dtype is not dtypes.variant:
            result.rows = buffers[0][:length]
        else:
            for index in range(length):
                item = self.item.handle.from_arrays([buffer[index] for buffer in buffers])
                result = result.with_item(index, item)
        return result


def shared_constant(a: tuple[int, ...] | None, b: tuple[int, ...] | None) -> tuple[int, ...] | None:
    return b if a == () else a if b in (a, ()) else None


def _joined_items(a: Static | None, b: Static | None) -> Static | None:
    if a is None or b is None:
        return a or b
    handle = a.handle.joined(b.handle) if isinstance(a.handle, ListHandle) else None
    return Static(a.shape.most_specific_compatible_shape(b.shape), handle)


@dataclasses.dataclass(frozen=True, eq=False)
class DeviceList(Opaque):
    """A list inside compiled code: `buffers`, or zeros if there are none, plus the `pending` items.

    The gradient of reading one item stays pending until it meets a buffer, which it then updates in place.
    """

    capacity: int
    length: Any
    buffers: tuple[Any, ...] = ()
    pending: tuple[tuple[Any, Any], ...] = ()  # an index and an array
    holds_lists: bool = False

    def buffers_like(self, types: Sequence[ArrayType]) -> list[Any]:
        from jax import lax

        buffers = _widened(self.buffers, types)
        for number, (index, item) in enumerate(self.pending if types and types[0][0][0] else ()):
            if self.buffers or number:
                item = lax.dynamic_index_in_dim(buffers[0], index, 0, False) + item
            buffers[0] = lax.dynamic_update_index_in_dim(buffers[0], item, index, 0)
        return buffers

    def zeros_like(self) -> DeviceList:
        import jax.numpy as jnp

        if not self.holds_lists:
            return DeviceList(self.capacity, self.length)
        buffers = tuple(part if _holds_lengths(part) else jnp.zeros_like(part) for part in self.buffers)
        return dataclasses.replace(self, buffers=buffers)

    def __add__(self, other: DeviceList) -> DeviceList:
        buffers = self.buffers or other.buffers
        if self.buffers and other.buffers:
            larger = max(self.buffers, other.buffers, key=len)
            types = [(part.shape, part.dtype) for part in larger]
            mine, theirs = (_widened(side.buffers, types) for side in (self, other))
            pairs = zip(mine, theirs, strict=True)
            buffers = tuple(a if self.holds_lists and _holds_lengths(a) else a + b for a, b in pairs)
        capacity, pending = max(self.capacity, other.capacity), self.pending + other.pending
        return DeviceList(capacity, self.length, buffers, pending, self.holds_lists or other.holds_lists)


def _holds_lengths(buffer: Any) -> bool:
    return buffer.dtype == np.int32


def _widened(buffers: Sequence[Any], types: Sequence[ArrayType]) -> list[Any]:
    """The buffers in the given shapes. Those that are missing, as for a list of zeros, are zeros."""
    import jax.numpy as jnp

    kept = [_fitted(buffer, dims) for buffer, (dims, _) in zip(buffers, types, strict=False)]
    return kept + [jnp.zeros(*kind) for kind in types[len(kept) :]]


def _fitted(buffer: Any, dims: tuple[int, ...]) -> Any:
    """The buffer cut or padded with zeros to other capacities."""
    from jax import lax

    if buffer.shape == dims:
        return buffer
    edges = [(0, want - have, 0) for have, want in zip(buffer.shape, dims, strict=True)]
    return lax.pad(buffer, np.zeros((), buffer.dtype), edges)
