"""Callbacks that share a checkpoint's tensors out among its data files."""

from __future__ import annotations

import abc
import collections
import dataclasses
import math
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

import everflow as tf
from everflow._src.core import dtypes
from everflow._src.core.exports import export
from everflow._src.core.static import static_value
from everflow._src.storage import bundle_slices

Shard = dict[str, dict[str, Any]]
"""Tensors by their keys, and then by the slices that they are: an empty text for a whole tensor."""


@export("train.experimental.ShardableTensor")
@dataclasses.dataclass(frozen=True, eq=False)
class ShardableTensor:
    """A tensor that is about to be saved, with the object that it belongs to."""

    _tensor_save_spec: Any
    tensor: Any
    dtype: Any
    device: Any
    name: str
    shape: Any
    slice_spec: str
    checkpoint_key: str
    trackable: Any


@export("train.experimental.ShardingCallback")
class ShardingCallback(abc.ABC):
    """Gives, for each data file, a dict `{checkpoint_key: {slice_spec: tensor}}`."""

    @property
    @abc.abstractmethod
    def description(self) -> str:
        """What the callback does, for error messages."""

    @abc.abstractmethod
    def __call__(self, shardable_tensors: Sequence[ShardableTensor]) -> Sequence[Shard]: ...


def checked_callback(callback: Any) -> ShardingCallback | None:
    if not isinstance(callback, ShardingCallback | None):
        raise ValueError(f"Expected a ShardingCallback, got {callback!r}.")
    return callback


@export("train.experimental.ShardByTaskPolicy")
class ShardByTaskPolicy(ShardingCallback):
    """One data file for the process that writes, as without a callback."""

    @property
    def description(self) -> str:
        return "One shard for each task."

    def __call__(self, shardable_tensors: Sequence[ShardableTensor]) -> Sequence[Shard]:
        return [{each.checkpoint_key: {each.slice_spec: each.tensor} for each in shardable_tensors}]


def _layout(tensor: Any) -> tuple[list[int], int]:
    """The axes along which a tensor may be cut, and the bytes of each item."""
    if tensor.dtype is dtypes.string:  # TensorFlow cannot put parts of strings together again
        value = static_value(tensor)
        return [], 0 if value is None else sum(map(len, value.flat))
    return tensor.shape.as_list() if tensor.shape.is_fully_defined() else [], tensor.dtype.size


@export("train.experimental.MaxShardSizePolicy")
class MaxShardSizePolicy(ShardingCallback):
    """Fills files of at most `max_shard_size` bytes in turn, and cuts tensors along their longest axis.

    A scalar, a string tensor or one slice that is larger than that gets a file of its own.
    """

    def __init__(self, max_shard_size: int) -> None:
        if max_shard_size < 1:
            raise ValueError(f"`max_shard_size` must be positive, got {max_shard_size}.")
        self.max_shard_size = max_shard_size

    @property
    def description(self) -> str:
        return f"Shards of at most {self.max_shard_size} bytes."

    def __call__(self, shardable_tensors: Sequence[ShardableTensor]) -> Sequence[Shard]:
        shards: list[Shard] = [{}]
        room = self.max_shard_size
        for each in shardable_tensors:
            dims, item_bytes = _layout(each.tensor)
            length = max(dims, default=1) or 1
            # The description of the objects has no owner, and is not counted.
            slice_bytes = math.prod(dims) // length * item_bytes * (each.trackable is not None)
            start = 0
            while start < length:
                if slice_bytes > max(room, 0) and shards[-1]:
                    shards.append({})
                    room = self.max_shard_size
                count = min(length - start, max(room // slice_bytes, 1)) if slice_bytes else length
                spec, part = _part(each.tensor, dims, start, count) if count < length else ("", each.tensor)
                shards[-1].setdefault(each.checkpoint_key, {})[spec] = part
                start, room = start + count, room - count * slice_bytes
        return shards


def _part(tensor: Any, dims: list[int], start: int, count: int) -> tuple[str, Any]:
    longest = dims.index(max(dims))
    extents = [(start, count) if axis == longest else (0, size) for axis, size in enumerate(dims)]
    starts, sizes = zip(*extents, strict=True)
    return bundle_slices.spec_of(dims, extents), tf.slice(tensor, starts, sizes)


class Part(NamedTuple):
    key: str
    slice_spec: str
    tensor: Any
    shard: int


def parts_of(callback: ShardingCallback, tensors: Mapping[str, Any], owners: Mapping[str, Any]) -> list[Part]:
    """What the callback makes of the tensors. Raises RuntimeError unless that is all of them, once."""
    given = [
        ShardableTensor(
            None, x, x.dtype, tf.DeviceSpec.from_string(x.device), key, x.shape, "", key, owners.get(key)
        )
        for key, x in tensors.items()
    ]
    parts = [
        Part(key, spec.strip(), tensor, number)
        for number, shard in enumerate(filter(None, callback(given)))
        for key, slices in shard.items()
        for spec, tensor in slices.items()
    ]
    by_key = collections.defaultdict(list)
    for part in parts:
        by_key[part.key].append(part)
    for key in {**tensors, **by_key}:
        if key not in tensors or not _make_up(by_key[key], tensors[key]):
            raise RuntimeError(
                f"The sharding callback ({callback.description}) added, left out, repeated or changed the "
                f"tensor {key!r}."
            )
    return parts


def _make_up(parts: Sequence[Part], whole: Any) -> bool:
    if not parts or any(part.tensor.dtype is not whole.dtype for part in parts):
        return False
    if not all(part.slice_spec for part in parts):
        return len(parts) == 1 and parts[0].tensor.shape == whole.shape
    stated = [bundle_slices.parse(part.slice_spec) for part in parts]
    if any(whole.shape != shape for shape, _ in stated):
        return False
    boxes = [bundle_slices.box_of(extents, shape) for shape, extents in stated]
    overlaps = (bundle_slices.overlap(box, other) for i, box in enumerate(boxes) for other in boxes[:i])
    total = sum(math.prod(bundle_slices.shape_of(box)) for box in boxes)
    return total == whole.shape.num_elements() and not any(map(all, overlaps))
