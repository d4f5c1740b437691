"""Summing and gathering the replicas' values, within this process and between workers."""

from __future__ import annotations

import zlib
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

import everflow as tf
from everflow._src.core import errors
from everflow._src.core.exports import export
from everflow._src.distribute.options import CommunicationOptions, timeout_of
from everflow._src.distribute.values import DistributedValues, Mirrored, ReduceOp, as_reduce_op
from everflow._src.engines.collectives import AllGather, AllReduce, Group
from everflow._src.ops.indexed_slices import IndexedSlices


def parts_of(value: Any) -> tuple[Any, ...]:
    return value.values if isinstance(value, DistributedValues) else (value,)


def mirrored_on(value: Any, destinations: Any) -> Any:
    """`value` for each of `destinations`: a device's name, a tensor, or a distributed value or variable."""
    if destinations is None:
        raise ValueError("`destinations` must be a device, a tensor or a variable, got None.")
    count = len(parts_of(destinations))
    return value if count == 1 else Mirrored([value] * count)


def _total(parts: Sequence[Any], accumulate: Callable[[list[Any]], Any] | None = None) -> Any:
    if all(isinstance(part, IndexedSlices) for part in parts):
        return _joined_slices([x.values for x in parts], [x.indices for x in parts], parts[0])
    tensors = list(map(tf.convert_to_tensor, parts))
    return tensors[0] if len(tensors) == 1 else (accumulate or tf.add_n)(tensors)


def _joined_slices(values: Sequence[Any], indices: Sequence[Any], like: IndexedSlices) -> IndexedSlices:
    return IndexedSlices(tf.concat(values, 0), tf.concat(indices, 0), like.dense_shape)


def scaled(value: Any, how: Callable[[Any], Any]) -> Any:
    if isinstance(value, IndexedSlices):
        return IndexedSlices(how(value.values), value.indices, value.dense_shape)
    return how(value)


def _finished(reduce_op: ReduceOp, total: Any, count: int) -> Any:
    return total if reduce_op is ReduceOp.SUM or count == 1 else scaled(total, lambda x: x / count)


@export("distribute.CrossDeviceOps")
class CrossDeviceOps:
    """How a strategy combines values. A subclass defines `reduce_implementation`, and may define the rest."""

    def reduce(self, reduce_op: Any, per_replica_value: Any, destinations: Any, options: Any = None) -> Any:
        """The sum or mean of a value's parts, for each of `destinations`."""
        return self.reduce_implementation(as_reduce_op(reduce_op), per_replica_value, destinations, options)

    def batch_reduce(self, reduce_op: Any, value_destination_pairs: Any, options: Any = None) -> list[Any]:
        """`reduce` for each pair."""
        pairs = list(value_destination_pairs)
        return self.batch_reduce_implementation(as_reduce_op(reduce_op), pairs, options)

    def broadcast(self, tensor: Any, destinations: Any) -> Any:
        """The tensor for each of `destinations`."""
        return self.broadcast_implementation(tensor, destinations)

    def reduce_implementation(
        self, reduce_op: Any, per_replica_value: Any, destinations: Any, options: Any
    ) -> Any:
        raise NotImplementedError(f"{type(self).__name__} must define `reduce_implementation`.")

    def batch_reduce_implementation(self, reduce_op: Any, value_destination_pairs: Any, options: Any) -> Any:
        pairs = value_destination_pairs
        return [self.reduce_implementation(reduce_op, value, to, options) for value, to in pairs]

    def broadcast_implementation(self, tensor: Any, destinations: Any) -> Any:
        return mirrored_on(tensor, destinations)


@export("distribute.ReductionToOneDevice")
class ReductionToOneDevice(CrossDeviceOps):
    """Adds the parts with `accumulation_fn`, by default `tf.add_n`, on one device."""

    def __init__(self, reduce_to_device: Any = None, accumulation_fn: Any = None) -> None:
        self.reduce_to_device = reduce_to_device
        self.accumulation_fn = accumulation_fn

    def reduce_implementation(
        self, reduce_op: Any, per_replica_value: Any, destinations: Any, options: Any
    ) -> Any:
        parts = parts_of(per_replica_value)
        with tf.device(self.reduce_to_device or ""):
            total = _total(parts, self.accumulation_fn)
            return mirrored_on(_finished(reduce_op, total, len(parts)), destinations)


class _PackedAllReduce(ReductionToOneDevice):
    def __init__(self, num_packs: int = 1) -> None:
        if num_packs < 0:
            raise ValueError(f"`num_packs` must not be negative, got {num_packs}.")
        super().__init__()


@export("distribute.NcclAllReduce")
class NcclAllReduce(_PackedAllReduce):
    """The same as `ReductionToOneDevice`, since the replicas of a process share one compiled program."""


@export("distribute.HierarchicalCopyAllReduce")
class HierarchicalCopyAllReduce(_PackedAllReduce):
    """The same as `ReductionToOneDevice`, since the replicas of a process share one compiled program."""


class WorkerAllReduce(CrossDeviceOps):
    """Adds the parts of this process, and then the workers' totals: all those of one dtype at once."""

    def __init__(self, group: Group, options: CommunicationOptions | None) -> None:
        self._group = group
        self._options = options

    def reduce_implementation(
        self, reduce_op: Any, per_replica_value: Any, destinations: Any, options: Any
    ) -> Any:
        return self.batch_reduce_implementation(reduce_op, [(per_replica_value, destinations)], options)[0]

    def batch_reduce_implementation(self, reduce_op: Any, value_destination_pairs: Any, options: Any) -> Any:
        totals = [_total(parts_of(value)) for value, _ in value_destination_pairs]
        by_dtype: dict[Any, list[int]] = {}
        for i, total in enumerate(totals):
            if isinstance(total, IndexedSlices):
                gathered = [self.gather(part, options) for part in (total.values, total.indices)]
                totals[i] = _joined_slices(gathered[0], gathered[1], total)
                totals[i].values.set_shape([None, *total.values.shape[1:]] if total.values.ndim else None)
            else:
                by_dtype.setdefault(total.dtype, []).append(i)
        for positions in by_dtype.values():
            for i, total in zip(positions, self._sums([totals[i] for i in positions], options), strict=True):
                totals[i] = total
        return [
            mirrored_on(_finished(reduce_op, total, len(parts_of(value)) * self._group.size), destinations)
            for total, (value, destinations) in zip(totals, value_destination_pairs, strict=True)
        ]

    def _sums(self, tensors: Sequence[Any], options: Any) -> Sequence[Any]:
        dtype, timeout = tensors[0].dtype, timeout_of(options, self._options)
        if not (dtype.is_floating or dtype.is_integer or dtype.is_complex):
            raise TypeError(f"Only numbers can be reduced across workers, got {dtype.name}.")
        if tf.executing_eagerly():
            self._check_alike([(tensor.dtype, tensor.shape) for tensor in tensors], timeout)
        return AllReduce(*tensors, timeout=timeout)

    def _check_alike(self, kinds: Any, timeout: float) -> None:
        """Gloo hangs on vectors of different sizes."""
        digests = np.zeros(self._group.size, np.int64)
        digests[self._group.rank] = zlib.crc32(repr(kinds).encode())
        if len(set(self._group.sum([digests], timeout)[0].tolist())) > 1:
            message = f"The workers differ in the dtypes or shapes that they reduce. This one has {kinds}."
            raise errors.fail(errors.InvalidArgumentError, message)

    def gather(self, tensor: Any, options: Any = None) -> Sequence[Any]:
        """Each worker's tensor. Their shapes may differ."""
        tensor, timeout = tf.convert_to_tensor(tensor), timeout_of(options, self._options)
        return AllGather(tensor, N=self._group.size, dtype=tensor.dtype, timeout=timeout)

    def from_first(self, tensor: Any) -> Any:
        """The first worker's tensor, eagerly."""
        nothing = tf.zeros([0], tensor.dtype)
        return self.gather(nothing if self._group.rank else tensor)[0]
