"""The dispatcher and the workers of a service, as Dask's scheduler and workers in this process."""

from __future__ import annotations

import abc
import weakref
from typing import Any, NamedTuple

from everflow._src.core import errors
from everflow._src.core.exports import export
from everflow._src.distribute.addresses import LOOPBACK, join_address, split_address
from everflow._src.distribute.service import dispatcher, supervision
from everflow._src.distribute.service.journal import Journal
from everflow._src.distribute.service.transfer import refuse
from everflow._src.distribute.tasks import nodes
from everflow._src.distribute.tasks.security import Protection

_ANY_PORT = "%port%"
_ANY_TRANSFER_ADDRESS = "localhost:%dts_port%"
_DISPATCHER_WAIT_SECONDS = 3600.0
_LEAST_JOB_SECONDS = 2.0  # longer than the consumers' heartbeat
_DEATHS_PER_TASK = 10  # Dask's three are few for a long task on machines that can be taken away.


class _DispatcherFields(NamedTuple):
    port: int
    protocol: str
    work_dir: Any
    fault_tolerant_mode: bool
    worker_addresses: Any
    job_gc_check_interval_ms: int | None
    job_gc_timeout_ms: int | None
    worker_timeout_ms: int | None
    worker_max_concurrent_snapshots: int


@export("data.experimental.service.DispatcherConfig")
class DispatcherConfig(_DispatcherFields):
    """How a `DispatchServer` runs. Port 0 is any that is free, and a `job_gc_timeout_ms` of -1 is never."""

    def __new__(
        cls,
        port: int = 0,
        protocol: str | None = None,
        work_dir: Any = None,
        fault_tolerant_mode: bool = False,
        worker_addresses: Any = None,
        job_gc_check_interval_ms: int | None = None,
        job_gc_timeout_ms: int | None = None,
        worker_timeout_ms: int | None = None,
        worker_max_concurrent_snapshots: int = 0,
    ) -> DispatcherConfig:
        times = job_gc_check_interval_ms, job_gc_timeout_ms, worker_timeout_ms
        first = port, protocol or "grpc", work_dir, fault_tolerant_mode, worker_addresses
        return super().__new__(cls, *first, *times, worker_max_concurrent_snapshots)


class _WorkerFields(NamedTuple):
    dispatcher_address: str
    worker_address: str
    port: int
    protocol: str
    heartbeat_interval_ms: int | None
    dispatcher_timeout_ms: int | None
    data_transfer_protocol: str | None
    data_transfer_address: str


@export("data.experimental.service.WorkerConfig")
class WorkerConfig(_WorkerFields):
    """How a `WorkerServer` runs. It listens only on the host of `worker_address`, which is localhost."""

    def __new__(
        cls,
        dispatcher_address: str,
        worker_address: str | None = None,
        port: int = 0,
        protocol: str | None = None,
        heartbeat_interval_ms: int | None = None,
        dispatcher_timeout_ms: int | None = None,
        data_transfer_protocol: str | None = None,
        data_transfer_address: str | None = None,
    ) -> WorkerConfig:
        first = dispatcher_address, worker_address or f"localhost:{_ANY_PORT}", port, protocol or "grpc"
        transfer = data_transfer_protocol, data_transfer_address or _ANY_TRANSFER_ADDRESS
        return super().__new__(cls, *first, heartbeat_interval_ms, dispatcher_timeout_ms, *transfer)


def start_dispatcher(
    host: str, port: int, protection: Protection, work_dir: Any, **options: Any
) -> nodes.Node:
    """With a `work_dir`, it takes up the datasets and snapshots of the last one that had it."""
    protection.check(host)
    kept = Journal(work_dir) if work_dir else None
    node = nodes.start_scheduler(host, port, protection, allowed_failures=_DEATHS_PER_TASK, **options)
    if kept is not None:
        try:
            nodes.launch(supervision.recover(node.server, kept)).result()
        except BaseException:
            node.stop()
            raise
    return node


class _Server(abc.ABC):
    _node: nodes.Node | None = None
    _was_stopped = False

    def __init__(self, config: Any, host: str, start: bool) -> None:
        nodes.import_dask()
        self._config = config
        self._host = host
        self._protection = Protection.from_environment()
        if config.protocol not in ("grpc", self._protection.protocol):
            refuse(f"The `protocol` {config.protocol!r}", f"This process uses {self._protection.protocol}.")
        if start:
            self.start()

    @abc.abstractmethod
    def _start_node(self) -> nodes.Node: ...

    def start(self) -> None:
        """Starts the server, unless it is running. One that has been stopped cannot start again."""
        if self._was_stopped:
            raise errors.fail(errors.FailedPreconditionError, "A server cannot start after it has stopped.")
        if self._node is None:
            self._node = self._start_node()
            weakref.finalize(self, self._node.begin_to_stop).atexit = False

    def join(self) -> None:
        """Waits until the server has stopped."""
        self._started().join()

    def stop(self) -> None:
        """Stops the server, as dropping it does."""
        self._was_stopped = True
        if self._node is not None:
            self._node.stop()

    def _started(self) -> nodes.Node:
        if self._node is None:
            raise errors.fail(errors.FailedPreconditionError, "The server has not been started.")
        return self._node

    @property
    def _address(self) -> str:
        port = self._config.port if self._node is None else self._node.port
        return join_address("localhost" if self._host == LOOPBACK else self._host, port)


@export("data.experimental.service.DispatchServer")
class DispatchServer(_Server):
    """Keeps a service's datasets and jobs, and hands out their work. It listens only on `host`."""

    def __init__(
        self, config: DispatcherConfig | None = None, start: bool = True, *, host: str = LOOPBACK
    ) -> None:
        config = config or DispatcherConfig()
        if config.fault_tolerant_mode and not config.work_dir:
            raise ValueError("`fault_tolerant_mode` needs a `work_dir`.")
        for name in ("worker_addresses", "worker_max_concurrent_snapshots"):
            if getattr(config, name):
                refuse(f"`{name}`")
        super().__init__(config, host, start)

    def _start_node(self) -> nodes.Node:
        config = self._config
        ttl = {"worker_ttl": config.worker_timeout_ms / 1000} if config.worker_timeout_ms else {}
        work_dir = config.work_dir if config.fault_tolerant_mode else None
        node = start_dispatcher(self._host, config.port, self._protection, work_dir, **ttl)
        if (unused := config.job_gc_timeout_ms) is not None:
            seconds = None if unused < 0 else max(unused / 1000, _LEAST_JOB_SECONDS)
            dispatcher.Dispatcher.of(node.server).timeout = seconds
        return node

    @property
    def target(self) -> str:
        """The `service` to give to `distribute`."""
        return f"{self._config.protocol}://{self._address}"


@export("data.experimental.service.WorkerServer")
class WorkerServer(_Server):
    """Runs pipelines for a dispatcher. Starting it waits until the dispatcher has taken it in."""

    def __init__(self, config: WorkerConfig, start: bool = True) -> None:
        if config.dispatcher_address is None:
            raise ValueError("The `config` of a `WorkerServer` needs a `dispatcher_address`.")
        if config.data_transfer_protocol not in (None, "", "grpc"):
            refuse(f"The `data_transfer_protocol` {config.data_transfer_protocol!r}")
        if config.data_transfer_address != _ANY_TRANSFER_ADDRESS:
            refuse("`data_transfer_address`")
        _, host, port = split_address(config.worker_address.replace(_ANY_PORT, str(config.port)))
        if port != config.port:
            refuse("A `worker_address` whose port is not `port`")
        super().__init__(config, host, start)

    def _start_node(self) -> nodes.Node:
        config = self._config
        patience = config.dispatcher_timeout_ms
        return nodes.start_worker(
            config.dispatcher_address,
            self._host,
            config.port,
            self._protection,
            _DISPATCHER_WAIT_SECONDS if patience is None else max(patience, 1) / 1000,
            nthreads=nodes.DEFAULT_THREADS,
        )
