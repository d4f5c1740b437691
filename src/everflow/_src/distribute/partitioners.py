"""Partitioners, which say into how many shards to cut a variable."""

from __future__ import annotations

from typing import Any

from everflow._src.core import dtypes
from everflow._src.core.exports import export
from everflow._src.core.shapes import TensorShape


def _positive(value: int, name: str) -> int:
    if value < 1:
        raise ValueError(f"`{name}` must be positive, got {value}.")
    return value


@export("distribute.experimental.partitioners.Partitioner")
class Partitioner:
    """Called with a shape and a dtype, it gives the number of shards along each axis."""

    _bytes_per_string = 16

    def __call__(self, shape: Any, dtype: Any, axis: int = 0) -> list[int]:
        shape, dtype = TensorShape(shape), dtypes.as_dtype(dtype)
        if not shape.is_fully_defined() or not -len(shape) <= axis < len(shape):
            raise ValueError(f"Cannot partition a variable of shape {shape} along axis {axis}.")
        item_bytes = self._bytes_per_string if dtype is dtypes.string else dtype.size
        counts = [1] * len(shape)
        counts[axis] = self._shards(shape[axis], (shape.num_elements() or 0) * item_bytes)
        return counts

    def _shards(self, rows: int, total_bytes: int) -> int:
        raise NotImplementedError(f"{type(self).__name__} must define `__call__`.")


@export("distribute.experimental.partitioners.FixedShardsPartitioner")
class FixedShardsPartitioner(Partitioner):
    """Makes `num_shards` shards, or one for each row if there are fewer rows."""

    def __init__(self, num_shards: int) -> None:
        self._num_shards = num_shards

    def _shards(self, rows: int, total_bytes: int) -> int:
        return min(self._num_shards, rows)


@export("distribute.experimental.partitioners.MinSizePartitioner")
class MinSizePartitioner(Partitioner):
    """Makes a shard for each `min_shard_bytes` of the variable, up to `max_shards`."""

    def __init__(
        self, min_shard_bytes: int = 256 << 10, max_shards: int = 1, bytes_per_string: int = 16
    ) -> None:
        self._shard_bytes = _positive(min_shard_bytes, "min_shard_bytes")
        self._max_shards = _positive(max_shards, "max_shards")
        self._bytes_per_string = _positive(bytes_per_string, "bytes_per_string")

    def _shards(self, rows: int, total_bytes: int) -> int:
        return max(1, min(rows, self._max_shards, -(-total_bytes // self._shard_bytes)))


@export("distribute.experimental.partitioners.MaxSizePartitioner")
class MaxSizePartitioner(Partitioner):
    """Makes the fewest shards of at most `max_shard_bytes`, as far as whole rows and `max_shards` allow."""

    def __init__(
        self, max_shard_bytes: int, max_shards: int | None = None, bytes_per_string: int = 16
    ) -> None:
        self._shard_bytes = _positive(max_shard_bytes, "max_shard_bytes")
        self._max_shards = max_shards and _positive(max_shards, "max_shards")
        self._bytes_per_string = _positive(bytes_per_string, "bytes_per_string")

    def _shards(self, rows: int, total_bytes: int) -> int:
        if not total_bytes:
            return 1
        rows_per_shard = max(1, self._shard_bytes * rows // total_bytes)
        return min(-(-rows // rows_per_shard), self._max_shards or rows)
