"""`strategy.extended`: where the replicas are, how variables are made, and how values are combined."""

from __future__ import annotations

import contextlib
from collections.abc import Callable, Sequence
from typing import TYPE_CHECKING, Any

import everflow as tf
from everflow._src.core import nest
from everflow._src.core.exports import export
from everflow._src.distribute import context
from everflow._src.distribute.cross_device import (
    CrossDeviceOps,
    ReductionToOneDevice,
    mirrored_on,
    parts_of,
    scaled,
)
from everflow._src.distribute.replicas import Run
from everflow._src.distribute.values import (
    DistributedValues,
    Mirrored,
    PerReplica,
    ReduceOp,
    as_reduce_op,
    container_of,
    part_of,
    regroup,
)
from everflow._src.runtime.device_spec import DeviceSpec
from everflow._src.runtime.inventory import LogicalDevice
from everflow._src.runtime.placement import resolve
from everflow._src.tracing.autograph.conversion import CALLS_BACK

if TYPE_CHECKING:
    from everflow._src.distribute.strategy import Strategy

LOCAL_TASK = "/job:localhost/replica:0/task:0"


def local_device(device: Any) -> str:
    """A device of this process, by its type and index alone."""
    name = device.name if isinstance(device, LogicalDevice) else device
    spec = name if isinstance(name, DeviceSpec) else DeviceSpec.from_string(name)
    if spec.job not in (None, "localhost") or spec.task:
        raise ValueError(f"{name} is not in this process. Use MultiWorkerMirroredStrategy for a cluster.")
    return f"/device:{spec.device_type or 'CPU'}:{spec.device_index or 0}"


@export("distribute.StrategyExtended")
class StrategyExtended:
    """The part of a strategy that optimisers use. As it stands it has one replica, and plain variables."""

    _devices: tuple[str, ...] = ("",)  # one for each replica of this process
    _task = LOCAL_TASK
    _workers = 1
    _worker = 0
    _cross_device_ops: CrossDeviceOps = ReductionToOneDevice()

    experimental_require_static_shapes = False

    def __init__(self, container_strategy: Strategy) -> None:
        self._strategy = container_strategy

    @property
    def _local_count(self) -> int:
        return len(self._devices)

    @property
    def _first_replica(self) -> int:
        return self._worker * self._local_count

    def _in_multi_worker_mode(self) -> bool:
        return self._workers > 1

    @property
    def worker_devices(self) -> tuple[str, ...]:
        """The devices of this process's replicas."""
        return tuple(self._task + local_device(device) for device in self._devices)

    @property
    def parameter_devices(self) -> tuple[str, ...]:
        """The devices that hold variables."""
        return self.worker_devices

    @property
    def should_checkpoint(self) -> bool:
        """Whether this is the first worker, which is the one to write what all have alike."""
        return self._worker == 0

    should_save_summary = should_checkpoint

    def _variable_creator(self, next_creator: Callable[..., Any], **options: Any) -> Any:
        replica = context.get_replica_context()
        if replica is None or replica._run is None:
            return self._create_variable(next_creator, options)
        return replica._run.variable(
            replica._index, options.get("name"), lambda: self._create_variable(next_creator, options)
        )

    def _create_variable(self, create: Callable[..., Any], options: dict[str, Any]) -> Any:
        return self._create_on(self._devices[0], create, options)

    def _create_on(self, device: str, create: Callable[..., Any], options: dict[str, Any]) -> Any:
        with tf.device(device):
            variable = create(**options)
        variable._device = resolve(device)  # wherever its first value was
        variable._made_by = self._strategy._serial
        return variable

    def variable_created_in_scope(self, v: Any) -> bool:
        """Whether `v` was made in the scope of this strategy."""
        default = context.default_strategy()._serial
        return getattr(v, "_made_by", default) == self._strategy._serial

    def colocate_vars_with(self, colocate_with_variable: Any) -> contextlib.AbstractContextManager[Any]:
        """A block whose new variables are placed with the given one."""
        return tf.device(colocate_with_variable.device)

    def value_container(self, value: Any) -> Any:
        """The distributed variable of which `value` is a copy, or else `value`."""
        return container_of(value)

    def read_var(self, var: Any) -> Any:
        """The value of a variable, across the replicas."""
        return var.read_value()

    def call_for_each_replica(self, fn: Callable[..., Any], args: Any = (), kwargs: Any = None) -> Any:
        """Calls `fn` for each replica of this process, with that replica's part of the arguments."""
        context.check_across_replicas(self._strategy, "run")
        with self._strategy.scope():
            return regroup(Run(self._strategy, fn, args, kwargs or {}).results())

    vars(call_for_each_replica)[CALLS_BACK] = "fn"

    def update(
        self, var: Any, fn: Callable[..., Any], args: Any = (), kwargs: Any = None, group: bool = True
    ) -> Any:
        """Calls `fn(copy, ...)` for each copy of `var`. Without `group`, each result is a tuple of them."""
        replica = context.get_replica_context()
        if replica is not None and replica.num_replicas_in_sync > 1:
            return replica.merge_call(
                lambda _, args, kwargs: self.update(var, fn, args, kwargs, group), (tuple(args), kwargs or {})
            )
        results = []
        for index, each in enumerate(parts_of(var)):
            with self._updating(index):
                results.append(fn(each, *part_of(args, index), **part_of(kwargs or {}, index)))
        result = regroup(results, Mirrored)
        return result if group else nest.map_structure(parts_of, result)

    vars(update)[CALLS_BACK] = "fn"

    def _updating(self, index: int) -> contextlib.AbstractContextManager[Any]:
        return context.entered(self._strategy, None, index)

    def reduce_to(self, reduce_op: Any, value: Any, destinations: Any, options: Any = None) -> Any:
        """The sum or mean of `value` over the replicas, for each device of `destinations`."""
        return self.batch_reduce_to(reduce_op, [(value, destinations)], options)[0]

    def batch_reduce_to(self, reduce_op: Any, value_destination_pairs: Any, options: Any = None) -> list[Any]:
        """`reduce_to` for each pair, in as few collectives as there are dtypes."""
        context.check_across_replicas(self._strategy, "reduce")
        reduce_op, pairs = as_reduce_op(reduce_op), list(value_destination_pairs)
        results = [self._known_reduction(reduce_op, *pair) for pair in pairs]
        unknown = [i for i, result in enumerate(results) if result is NotImplemented]
        reduced = self._cross_device_ops.batch_reduce(reduce_op, [pairs[i] for i in unknown], options)
        for i, result in zip(unknown, reduced, strict=True):
            results[i] = result
        return results

    def _known_reduction(self, reduce_op: ReduceOp, value: Any, destinations: Any) -> Any:
        """The result for a value that is the same on all replicas, or else `NotImplemented`."""
        count = self._strategy.num_replicas_in_sync
        is_plain = not isinstance(value, DistributedValues)
        if value is not None and count > 1:
            if isinstance(value, PerReplica) or (is_plain and self._local_count == 1):
                return NotImplemented
            if is_plain and reduce_op is ReduceOp.SUM:
                raise ValueError(
                    f"A value that is not distributed cannot be summed over {count} replicas: {value!r}."
                )
            value = value.values[0] if isinstance(value, Mirrored) else value
            if reduce_op is ReduceOp.SUM:
                value = scaled(value, lambda x: x * count)
        return mirrored_on(value, destinations)

    def broadcast_to(self, tensor: Any, destinations: Any) -> Any:
        """The tensor for each device of `destinations`."""
        return self._cross_device_ops.broadcast(tensor, destinations)

    def _on_each_replica(self, value: Any) -> Any:
        """A value that the local replicas gave, as a `PerReplica` even if all gave the same object."""
        return regroup([part_of(value, index) for index in range(self._local_count)], always=True)

    def _combined(self, reduce_op: ReduceOp, parts: Sequence[Any]) -> Any:
        """The sum or mean over all replicas, given the parts of the local ones."""
        return self._cross_device_ops.reduce(reduce_op, PerReplica(parts), self._devices[0])

    def _all_parts(self, value: Any, axis: int, options: Any = None) -> list[Any]:
        """The part of every replica, in order, to be joined along `axis`."""
        parts = [tf.convert_to_tensor(part_of(value, index)) for index in range(self._local_count)]
        if (rank := parts[0].shape.rank) is not None and not -rank <= axis < rank:
            raise ValueError(f"Cannot gather values of shape {parts[0].shape} along axis {axis}.")
        return parts
