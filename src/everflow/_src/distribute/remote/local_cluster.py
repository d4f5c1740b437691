"""`tf.test.create_local_cluster`."""

from __future__ import annotations

import contextlib
import socket
from typing import Any

from everflow._src.core.exports import export
from everflow._src.distribute.remote.server import Server

_LOOPBACK = "127.0.0.1"


def _free_addresses(count: int) -> list[str]:
    """Distinct ones. Each server's definition names all the others, so they cannot pick their own."""
    with contextlib.ExitStack() as probes:
        sockets = [probes.enter_context(socket.create_server((_LOOPBACK, 0))) for _ in range(count)]
        return [f"{_LOOPBACK}:{probe.getsockname()[1]}" for probe in sockets]


@export("test.create_local_cluster")
def create_local_cluster(
    num_workers: int, num_ps: int, protocol: str = "grpc", worker_config: Any = None, ps_config: Any = None
) -> tuple[list[Server], list[Server]]:
    """The started servers of the jobs `worker` and `ps` of one cluster, on free ports of loopback."""
    if min(num_workers, num_ps) < 0:
        raise ValueError(f"`num_workers` and `num_ps` must not be negative, got {num_workers} and {num_ps}.")
    addresses = _free_addresses(num_workers + num_ps)
    cluster = {"worker": addresses[:num_workers], "ps": addresses[num_workers:]}
    servers: list[Server] = []
    with contextlib.ExitStack() as on_failure:
        for job, config in (("worker", worker_config), ("ps", ps_config)):
            for task in range(len(cluster[job])):
                servers.append(Server(cluster, job, task, protocol, config))
                on_failure.callback(servers[-1].stop)
        on_failure.pop_all()
    return servers[:num_workers], servers[num_workers:]
