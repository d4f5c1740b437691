"""This process as one of the workers of a cluster: joining it, once, and leaving it at exit."""

from __future__ import annotations

import atexit
import hashlib
import os
import re
import socket
import sys
import threading
import time
from typing import Any

import numpy as np

from everflow._src.core import errors
from everflow._src.distribute import lifelines, xla_service
from everflow._src.distribute.addresses import LOOPBACK, ip_of, split_address
from everflow._src.distribute.cluster_spec import ClusterSpec
from everflow._src.engines import collectives, runtime

JOIN_SECONDS = 600.0
_TRAINING_JOBS = ("chief", "worker")


class Roster:
    """The tasks that train together, in the order of their ranks, and this one's place among them."""

    def __init__(self, cluster: ClusterSpec, task_type: Any, task_id: Any) -> None:
        jobs = [job for job in _TRAINING_JOBS if job in cluster.jobs]
        tasks = [(job, index) for job in jobs for index in cluster.task_indices(job)]
        if (task_type, task_id) not in tasks:
            raise ValueError(
                f"This task, of type {task_type!r} and index {task_id!r}, is no chief or worker of {cluster}."
            )
        if "chief" in jobs and cluster.num_tasks("chief") > 1:
            raise ValueError(f"A cluster has at most one chief, got {cluster}.")
        self.rank = tasks.index((task_type, task_id))
        self.names = [f"/job:{job}/replica:0/task:{index}" for job, index in tasks]
        self.addresses = [_parsed(cluster.task_address(*task)) for task in tasks]
        self.digest = hashlib.sha256(repr((self.names, self.addresses)).encode()).hexdigest()


def roster_of(resolver: Any) -> Roster | None:
    """None where the task has no peers: there is no cluster, or the task is its evaluator."""
    cluster = resolver.cluster_spec()
    if not cluster or resolver.task_type == "evaluator":
        return None
    return Roster(cluster, resolver.task_type, resolver.task_id)


def _parsed(address: str) -> lifelines.Address:
    """An address with no host, such as `:2222`, is on loopback."""
    scheme, host, port = split_address(re.sub(r"^(grpc://)?(?=:\d+$)", LOOPBACK, address))
    if scheme not in ("", "grpc"):
        raise ValueError(f"Training workers cannot use {scheme}://. Give `host:port`, not {address!r}.")
    return host, port


def _resolved(host: str, deadline: float) -> str:
    """The host's IP address. A new pod's name may take a while to be known."""
    while True:
        try:
            return ip_of(host)
        except socket.gaierror as error:
            if time.monotonic() >= deadline:
                message = f"This worker's own host name, {host!r}, does not resolve: {error.strerror}."
                raise errors.fail(errors.UnavailableError, message) from None
            time.sleep(0.5)


class Member:
    """What a worker holds once all have joined."""

    def __init__(self, roster: Roster, timeout: float) -> None:
        self.roster = roster
        self.process = os.getpid()
        rank, size, deadline = roster.rank, len(roster.names), time.monotonic() + timeout
        host = _resolved(roster.addresses[rank][0], deadline)
        if rank == 0:
            first = (host, roster.addresses[0][1])
            lines = lifelines.await_workers(first, roster.names, roster.digest, deadline)
            with lifelines.listen((host, 0)) as spare:
                store_address = (host, spare.getsockname()[1])
            self._service = xla_service.start_service(store_address, size)
            for line in lines.values():
                line.send(port=store_address[1])
        else:
            first = roster.addresses[0]
            line, answer = lifelines.reach_first(first, roster.names[0], rank, roster.digest, deadline)
            lines, store_address = {0: line}, (line.socket.getpeername()[0], answer["port"])
        self.lifelines = lifelines.Lifelines(roster.names, rank, lines)
        self.store = xla_service.Client(store_address, rank, self.lifelines.explain)
        with self.store.introductions(host, size) as client:
            self.group = collectives.Group(client, self._collective)
            self.group.sum([np.zeros(size, np.int64)])
        collectives.set_group(self.group)
        atexit.register(self._leave)
        if hasattr(os, "register_at_fork"):
            os.register_at_fork(after_in_child=self.lifelines.let_go)

    def _collective(self) -> Any:
        self.check_process()
        return self.lifelines.collective()

    def check_process(self) -> None:
        if os.getpid() != self.process:
            message = "A forked child is no member of its parent's cluster."
            raise errors.fail(errors.FailedPreconditionError, message)

    def _leave(self) -> None:
        if os.getpid() != self.process:
            return
        if hasattr(sys, "last_value") and not hasattr(sys, "ps1"):  # an exception has ended the program
            self.lifelines.hang_up()
        else:
            self.lifelines.leave()
        self.group.settle()


_member: Member | None = None
_joining = threading.Lock()


def join(roster: Roster, timeout: float = JOIN_SECONDS) -> Member:
    """Waits for all the workers. Joining the same cluster again does nothing."""
    global _member
    with _joining:
        if not runtime.usable:
            message = "A child that was forked after XLA had started cannot join a cluster. Use `spawn`."
            raise errors.fail(errors.FailedPreconditionError, message)
        if _member is None:
            _member = Member(roster, timeout)
        if (_member.roster.digest, _member.roster.rank) != (roster.digest, roster.rank):
            raise RuntimeError("A process can join only one cluster, and this one has joined another.")
        return _member


def member() -> Member:
    if _member is None:
        raise errors.fail(
            errors.FailedPreconditionError,
            "This process has not joined a cluster. Set TF_CONFIG, or start it with `everflow launch`, "
            "and then make a MultiWorkerMirroredStrategy or call `everflow.coordination.initialize()`.",
        )
    _member.check_process()
    return _member
