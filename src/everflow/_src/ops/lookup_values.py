"""What the resource of a lookup table holds."""

from __future__ import annotations

import dataclasses
import itertools
import threading
from typing import Any

import numpy as np

from everflow._src.core import errors
from everflow._src.core.dtypes import DType
from everflow._src.core.handles import Handle, Opaque
from everflow._src.core.shapes import TensorShape
from everflow._src.kernels.murmur import murmur64

Shape = tuple[int, ...]

_MASK = 2**64 - 1


@dataclasses.dataclass(frozen=True)
class TableHandle(Handle):
    """A table's `dtype` and `shape` are those of one value."""

    key_rank: int = 0


def _items(array: Any, item_shape: Shape) -> list[Any]:
    """The trailing blocks of an array as hashable Python values."""
    if not item_shape:
        return np.ravel(array).tolist()  # type: ignore[no-any-return]
    return list(map(tuple, np.reshape(array, (-1, *item_shape)).tolist()))


def _array(items: Any, dtype: DType, shape: Shape) -> np.ndarray:
    return np.array(list(items), dtype.numpy).reshape(shape)


class Table(Opaque):
    """A mutable table. A key and a value are each a scalar or a vector."""

    def __init__(
        self, key_dtype: DType, value_dtype: DType, value_shape: Any = (), key_shape: Shape = ()
    ) -> None:
        self.key_dtype, self.value_dtype = key_dtype, value_dtype
        self.key_shape, self.value_shape = key_shape, tuple(TensorShape(value_shape).as_list())
        if len(self.key_shape) > 1 or len(self.value_shape) > 1:
            raise ValueError(
                f"keys and values must be scalars or vectors, got shapes {key_shape} and {self.value_shape}."
            )
        self._entries: dict[Any, Any] = {}

    @property
    def handle(self) -> TableHandle:
        return TableHandle(self.value_dtype, TensorShape(self.value_shape), key_rank=len(self.key_shape))

    def _check_dtypes(self, keys: Any, values: Any = None) -> None:
        for role, array, dtype in (("keys", keys, self.key_dtype), ("values", values, self.value_dtype)):
            if array is not None and array.dtype != dtype.numpy:
                got = "string" if array.dtype == object else array.dtype.name
                raise ValueError(f"the table's {role} are {dtype.name}, got {got}.")

    def _values_shape(self, keys: Any) -> Shape:
        outer = keys.ndim - len(self.key_shape)
        if outer < 0 or keys.shape[outer:] != self.key_shape:
            raise ValueError(f"the keys' shape must end in {self.key_shape}, got {keys.shape}.")
        return (*keys.shape[:outer], *self.value_shape)

    def _keys(self, keys: Any) -> list[Any]:
        return _items(keys, self.key_shape)

    def _pairs(self, keys: Any, values: Any) -> list[tuple[Any, Any]]:
        self._check_dtypes(keys, values)
        if values.shape != self._values_shape(keys):
            raise ValueError(f"Expected shape {self._values_shape(keys)} for value, got {values.shape}.")
        return list(zip(self._keys(keys), _items(values, self.value_shape), strict=True))

    def count(self) -> int:
        return len(self._entries)

    def find(self, keys: Any, default: Any) -> np.ndarray:
        self._check_dtypes(keys, default)
        shape = self._values_shape(keys)
        if default.shape not in (self.value_shape, shape):
            raise ValueError(
                f"Expected shape {self.value_shape} or {shape} for the default value, got {default.shape}."
            )
        defaults = itertools.cycle(_items(default, self.value_shape))
        return _array(map(self._entries.get, self._keys(keys), defaults), self.value_dtype, shape)

    def insert(self, keys: Any, values: Any) -> None:
        self._entries.update(self._pairs(keys, values))

    def remove(self, keys: Any) -> None:
        self._check_dtypes(keys)
        self._values_shape(keys)
        for key in self._keys(keys):
            self._entries.pop(key, None)

    def load(self, keys: Any, values: Any) -> None:
        """Replaces the contents with what `export` gave."""
        self._entries = dict(self._pairs(keys, values))

    def export(self) -> tuple[np.ndarray, np.ndarray]:
        entries = self._entries.copy()
        return (
            _array(entries, self.key_dtype, (len(entries), *self.key_shape)),
            _array(entries.values(), self.value_dtype, (len(entries), *self.value_shape)),
        )


class StaticTable(Table):
    """A table that is filled once."""

    is_filled = False

    def find(self, keys: Any, default: Any) -> np.ndarray:
        if not self.is_filled:
            raise errors.fail(errors.FailedPreconditionError, "Table not initialized. Run its initializer.")
        return super().find(keys, default)

    def insert(self, keys: Any, values: Any = None) -> None:
        raise errors.fail(errors.UnimplementedError, "A static table cannot change. Use a MutableHashTable.")

    def remove(self, keys: Any) -> None:
        self.insert(keys)

    def load(self, keys: Any, values: Any) -> None:
        entries: dict[Any, Any] = {}
        for key, value in self._pairs(keys, values):
            if (first := entries.setdefault(key, value)) is not value and first != value:
                raise errors.fail(
                    errors.FailedPreconditionError,
                    f"HashTable has different value for same key: {key!r} has both {first!r} and {value!r}.",
                )
        if self.is_filled and entries.keys() != self._entries.keys():
            raise errors.fail(
                errors.FailedPreconditionError, "Table was already initialized with other data."
            )
        if not self.is_filled:
            self._entries, self.is_filled = entries, True


def _bucket_hash(key: Any) -> int:
    if not isinstance(key, tuple):
        return murmur64(key, 0xDECAFCAFFE) if isinstance(key, bytes) else key & _MASK
    if len(key) == 1:
        return _bucket_hash(key[0])
    result = 0
    for part in key:
        result ^= (_bucket_hash(part) + 0x9E3779B97F4A7800 + (result << 10) + (result >> 4)) & _MASK
    return result


class DenseTable(Table):
    """A table that is exported as TensorFlow's open-addressed buckets, which TensorFlow loads as they are."""

    def __init__(
        self,
        empty_key: Any,
        deleted_key: Any,
        key_dtype: DType,
        value_dtype: DType,
        value_shape: Any,
        buckets: int,
        max_load_factor: float,
    ) -> None:
        super().__init__(key_dtype, value_dtype, value_shape, empty_key.shape)
        if empty_key.shape != deleted_key.shape or np.array_equal(empty_key, deleted_key):
            raise ValueError("Empty and deleted keys must differ, and have the same shape.")
        if buckets < 4 or buckets & (buckets - 1):
            raise ValueError(f"Number of buckets must be at least 4 and a power of 2, got {buckets}.")
        if not 0 < max_load_factor < 1:
            raise ValueError(f"max_load_factor must be between 0 and 1, got {max_load_factor}.")
        self._empty, self._deleted = _items(np.stack([empty_key, deleted_key]), self.key_shape)
        self._buckets = buckets
        self._max_load_factor = max_load_factor
        self._changing = threading.Lock()

    def _keys(self, keys: Any) -> list[Any]:
        items = super()._keys(keys)
        for role, reserved in (("empty_key", self._empty), ("deleted_key", self._deleted)):
            if reserved in items:
                raise ValueError(f"Using the {role}, {reserved!r}, as a table key is not allowed.")
        return items

    def _make_room(self, count: int) -> None:
        while count > self._buckets * self._max_load_factor:
            self._buckets *= 2

    def insert(self, keys: Any, values: Any) -> None:
        pairs = self._pairs(keys, values)
        with self._changing:
            self._make_room(len(self._entries) + len(pairs))
            self._entries.update(pairs)

    def load(self, keys: Any, values: Any) -> None:
        self._check_dtypes(keys, values)
        count = len(keys) if keys.ndim else 0
        key_items = _items(keys.reshape(count, *self.key_shape), self.key_shape)
        value_items = _items(values.reshape(count, *self.value_shape), self.value_shape)
        entries = dict(zip(key_items, value_items, strict=True))
        entries.pop(self._empty, None)
        entries.pop(self._deleted, None)
        with self._changing:
            self._entries, self._buckets = entries, max(4, 1 << (count - 1).bit_length())
            self._make_room(len(entries))

    def export(self) -> tuple[np.ndarray, np.ndarray]:
        with self._changing:
            (keys, values), count = super().export(), self._buckets
        taken: dict[int, None] = {}
        for key in _items(keys, self.key_shape):
            bucket, probes = _bucket_hash(key) % count, 0
            while bucket in taken:
                probes += 1
                bucket = (bucket + probes) % count
            taken[bucket] = None
        all_keys = np.full((count, *self.key_shape), np.array(self._empty, keys.dtype), keys.dtype)
        all_values = np.full((count, *self.value_shape), b"" if values.dtype == object else 0, values.dtype)
        all_keys[list(taken)], all_values[list(taken)] = keys, values
        return all_keys.reshape(count, -1), all_values.reshape(count, -1)
