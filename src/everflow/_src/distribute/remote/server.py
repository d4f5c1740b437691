"""`tf.distribute.Server`."""

from __future__ import annotations

from typing import Any

from everflow._src.core import errors
from everflow._src.core.exports import export
from everflow._src.distribute.addresses import join_address, split_address
from everflow._src.distribute.cluster_spec import ClusterSpec
from everflow._src.distribute.tasks import nodes
from everflow._src.distribute.tasks.security import Protection
from everflow._src.protos.messages import ServerDef
from everflow._src.runtime.inventory import logical_count


@export("distribute.Server", "compat.v1.train.Server")
class Server:
    """One task of a cluster, on threads of this process. It runs ops for the clients that connect to it.

    It listens only on its task's address. Beyond loopback that needs mutual TLS, or an explicit opt-out.
    """

    def __init__(
        self,
        server_or_cluster_def: Any,
        job_name: str | None = None,
        task_index: int | None = None,
        protocol: str | None = None,
        config: Any = None,
        start: bool = True,
    ) -> None:
        self._definition = definition = _definition(server_or_cluster_def, job_name, task_index)
        if protocol is not None:
            definition.protocol = protocol
        if config is not None:
            definition.default_session_config.MergeFrom(config)
        if definition.replica or definition.cluster_device_filters.jobs:
            message = "A server takes no `cluster_device_filters`, and no `replica` but 0."
            raise errors.fail(errors.UnimplementedError, message)
        address = ClusterSpec(definition.cluster).task_address(definition.job_name, definition.task_index)
        scheme, self._host, port = split_address(address)
        port = definition.port or port
        protection = Protection.from_environment()
        for asked in (scheme, definition.protocol):
            protection.url(f"{asked}://{join_address(self._host, port)}")  # refuses what is not set up
        url = f"{protection.protocol}://{join_address(protection.listening_host(self._host), port)}"
        devices = _devices(definition.default_session_config.device_count)

        nodes.import_dask()
        from everflow._src.distribute.remote.listener import Listener

        self._node = nodes.Node(lambda: Listener(url, protection, devices), f"a server at {address}")
        if start:
            self.start()

    def start(self) -> None:
        """Begins to answer clients. Until then they wait."""
        nodes.launch(self._node.server.serve()).result()

    def join(self) -> None:
        """Blocks until `stop` is called, which may be never."""
        self._node.join()

    def stop(self) -> None:
        """Closes the port and frees all that clients hold here. TensorFlow's server cannot do this."""
        self._node.stop()

    @property
    def server_def(self) -> Any:
        """The `tf.train.ServerDef` that describes this server."""
        return self._definition

    @property
    def target(self) -> str:
        """The address to connect to, with the port that was picked if 0 was asked for."""
        return f"grpc://{join_address(self._host, self._node.port)}"

    @staticmethod
    def create_local_server(config: Any = None, start: bool = True) -> Server:
        """The one task of a cluster of its own, on a free port of loopback."""
        return Server({"localhost": ["localhost:0"]}, config=config, start=start)


def _definition(described: Any, job_name: str | None, task_index: int | None) -> Any:
    if isinstance(described, ServerDef):
        definition = ServerDef()
        definition.CopyFrom(described)
        definition.job_name = described.job_name if job_name is None else job_name
        definition.task_index = described.task_index if task_index is None else task_index
        return definition
    cluster = ClusterSpec(described)
    if job_name is None:
        job_name = _the_only(cluster.jobs, "job_name")
    if task_index is None:
        task_index = _the_only(cluster.task_indices(job_name), "task_index")
    return ServerDef(
        cluster=cluster.as_cluster_def(), job_name=job_name, task_index=task_index, protocol="grpc"
    )


def _the_only(choices: list[Any], argument: str) -> Any:
    if len(choices) != 1:
        raise ValueError(f"Must specify an explicit `{argument}`, one of {choices}.")
    return choices[0]


def _devices(asked: Any) -> list[str]:
    """The devices to offer. Logical CPUs share everything, so there can be any number of them."""
    gpus = logical_count("GPU")
    counts = {"CPU": max(asked.get("CPU", logical_count("CPU")), 1), "GPU": min(asked.get("GPU", gpus), gpus)}
    return [f"/device:{kind}:{i}" for kind, count in counts.items() for i in range(count)]
