"""The strategies that a program makes: on one device, on several, and on several workers."""

from __future__ import annotations

import contextlib
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

import everflow as tf
from everflow._src.core import errors
from everflow._src.core.exports import export
from everflow._src.core.shapes import TensorShape
from everflow._src.core.state import init_scope
from everflow._src.distribute import membership
from everflow._src.distribute.cross_device import CrossDeviceOps, WorkerAllReduce
from everflow._src.distribute.extended import StrategyExtended, local_device
from everflow._src.distribute.options import CommunicationImplementation, CommunicationOptions
from everflow._src.distribute.resolvers import ClusterResolver, TFConfigClusterResolver
from everflow._src.distribute.strategy import Strategy
from everflow._src.distribute.variables import AggregatingVariable, MirroredVariable, SyncOnReadVariable
from everflow._src.ops.variables import VariableSynchronization


def _gpus_or(cpus: Sequence[Any]) -> Sequence[Any]:
    return tf.config.list_logical_devices("GPU") or cpus


class _OnDevices(StrategyExtended):
    def __init__(self, container_strategy: Strategy, devices: Sequence[Any]) -> None:
        super().__init__(container_strategy)
        if isinstance(devices, str):
            raise TypeError(f"`devices` must be a list of names, got {devices!r}.")
        self._devices = tuple(map(local_device, devices))
        if not 0 < len(self._devices) == len(set(self._devices)):
            raise ValueError(f"A strategy needs at least one device, and none twice, got {devices!r}.")


class _MirroredExtended(_OnDevices):
    def _create_variable(self, create: Callable[..., Any], options: dict[str, Any]) -> Any:
        synchronization = VariableSynchronization(options.get("synchronization") or 0)
        if synchronization is VariableSynchronization.NONE:
            raise ValueError("A variable under a strategy cannot have the `synchronization` NONE.")
        if synchronization is VariableSynchronization.AUTO:
            options = {**options, "synchronization": VariableSynchronization.ON_WRITE}
        copies = [super()._create_variable(create, options)]
        with init_scope():
            value = self._agreed_value(copies[0])
            for index, device in enumerate(self._devices[1:], 1):
                name = f"{copies[0]._shared_name}/replica_{index}/"
                copies.append(
                    self._create_on(device, create, {**options, "initial_value": value, "name": name})
                )
        kind = SyncOnReadVariable if synchronization is VariableSynchronization.ON_READ else MirroredVariable
        return kind(self._strategy, copies)

    def _agreed_value(self, first_copy: Any) -> Any:
        return first_copy.read_value()

    def colocate_vars_with(self, colocate_with_variable: Any) -> contextlib.AbstractContextManager[Any]:
        if not self.variable_created_in_scope(colocate_with_variable):
            raise ValueError(
                f"The variable '{colocate_with_variable.name}' was not made in the scope of this strategy. "
                "Make the model and its optimizer inside the same `strategy.scope()`."
            )
        return contextlib.nullcontext()  # every variable is on every device


class _WorkersExtended(_MirroredExtended):
    _cross_device_ops: WorkerAllReduce

    def __init__(
        self, container_strategy: Strategy, devices: Sequence[Any], roster: membership.Roster, options: Any
    ) -> None:
        super().__init__(container_strategy, devices)
        group = membership.join(roster).group
        self._task, self._worker, self._workers = roster.names[roster.rank], roster.rank, group.size
        self._cross_device_ops = WorkerAllReduce(group, options)
        counts = np.zeros(group.size, np.int64)
        counts[group.rank] = self._local_count
        if len(set(counts := group.sum([counts])[0].tolist())) > 1:
            message = f"Every worker needs the same number of devices, but they have {counts}."
            raise errors.fail(errors.FailedPreconditionError, message)

    def _agreed_value(self, first_copy: Any) -> Any:
        value = self._cross_device_ops.from_first(first_copy.read_value())
        first_copy.assign(value)
        return value

    def _all_parts(self, value: Any, axis: int, options: Any = None) -> list[Any]:
        local = super()._all_parts(value, axis, options)
        by_replica = [self._cross_device_ops.gather(part, options) for part in local]
        parts = [each[worker] for worker in range(self._workers) for each in by_replica]
        if local[0].shape.rank is not None:
            dims = local[0].shape.as_list()
            dims[axis] = None
            parts = [tf.ensure_shape(part, TensorShape(dims)) for part in parts]
        return parts


class _CentralExtended(_MirroredExtended):
    def __init__(self, container_strategy: Strategy, devices: Sequence[Any], parameter_device: Any) -> None:
        super().__init__(container_strategy, devices)
        default = self._devices[0] if len(self._devices) == 1 else "CPU:0"
        self._parameter_device = local_device(parameter_device or default)

    @property
    def parameter_devices(self) -> tuple[str, ...]:
        return (self._parameter_device,)

    def _create_variable(self, create: Callable[..., Any], options: dict[str, Any]) -> Any:
        if options.get("synchronization") is VariableSynchronization.ON_READ:
            return super()._create_variable(create, options)
        variable = self._create_on(self._parameter_device, create, options)
        return variable if self._local_count == 1 else AggregatingVariable(self._strategy, [variable])


@export("distribute.OneDeviceStrategy")
class OneDeviceStrategy(Strategy):
    """One replica, with its variables, on `device`."""

    def __init__(self, device: Any) -> None:
        super().__init__(_OnDevices(self, [device]))


@export("distribute.MirroredStrategy")
class MirroredStrategy(Strategy):
    """A replica, with a copy of each variable, for each device: by default the GPUs, or else the CPUs."""

    _collective_key_base = 0  # libraries count this up to keep strategies apart, which ours always are

    def __init__(self, devices: Any = None, cross_device_ops: CrossDeviceOps | None = None) -> None:
        if devices is None:
            devices = _gpus_or(tf.config.list_logical_devices("CPU"))
        super().__init__(_MirroredExtended(self, devices))
        if cross_device_ops is not None:
            self.extended._cross_device_ops = cross_device_ops


@export("distribute.experimental.CentralStorageStrategy")
class CentralStorageStrategy(Strategy):
    """A replica for each of `compute_devices`, all of which share the variables on `parameter_device`."""

    def __init__(self, compute_devices: Any = None, parameter_device: Any = None) -> None:
        super().__init__(_CentralExtended(self, compute_devices or _gpus_or(["CPU:0"]), parameter_device))


@export("distribute.MultiWorkerMirroredStrategy")
class MultiWorkerMirroredStrategy(Strategy):
    """Replicas on the chief and each worker of a cluster, by default that of `TF_CONFIG`.

    The constructor waits for all of them. Without a cluster, this process is the only worker.
    """

    def __init__(self, cluster_resolver: Any = None, communication_options: Any = None) -> None:
        self.cluster_resolver = TFConfigClusterResolver() if cluster_resolver is None else cluster_resolver
        if not isinstance(self.cluster_resolver, ClusterResolver):
            raise ValueError(f"`cluster_resolver` must be a ClusterResolver, got {cluster_resolver!r}.")
        if not isinstance(communication_options, CommunicationOptions | None):
            raise ValueError(
                f"`communication_options` must be a CommunicationOptions, got {communication_options!r}."
            )
        devices, roster = _gpus_or(["CPU:0"]), membership.roster_of(self.cluster_resolver)
        if roster is None:
            super().__init__(_MirroredExtended(self, devices))
        else:
            super().__init__(_WorkersExtended(self, devices, roster, communication_options))


@export("distribute.experimental.MultiWorkerMirroredStrategy")
class ExperimentalMultiWorkerMirroredStrategy(MultiWorkerMirroredStrategy):
    """`MultiWorkerMirroredStrategy` with its older parameters."""

    def __init__(
        self, communication: Any = CommunicationImplementation.AUTO, cluster_resolver: Any = None
    ) -> None:
        super().__init__(cluster_resolver, CommunicationOptions(implementation=communication))
