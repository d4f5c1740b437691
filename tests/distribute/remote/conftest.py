import gc
import subprocess
import sys
import time

import pytest

import everflow as tf
from everflow._src.core.state import ThreadState, overridden, state
from everflow._src.distribute.remote.cluster import Cluster
from everflow._src.distribute.remote.handler import HANDLER
from everflow._src.distribute.tasks.security import INSECURE_VARIABLE, TLS_VARIABLES
from everflow._src.runtime import context, inventory

SERVE = """
import sys, everflow as tf
server = tf.distribute.Server({"worker": [sys.argv[1]]})
print(server.target, flush=True)
sys.stdin.read()
"""


@pytest.fixture(autouse=True)
def disconnect_afterwards(monkeypatch):
    """A connection lasts for the process, and other tests expect none."""
    for name in (*TLS_VARIABLES, INSECURE_VARIABLE):
        monkeypatch.delenv(name, raising=False)
    monkeypatch.setattr(context, "_handler", context._handler)
    monkeypatch.setattr(ThreadState, "handler", ThreadState.handler)
    monkeypatch.setattr(inventory, "remote_devices", [])
    with overridden(handler=state.handler, device=""):
        yield
    for task in HANDLER.cluster.tasks.values():
        task.close()
    HANDLER.cluster = Cluster({})


class Watched:
    """A server in this process, seen from its own side."""

    def __init__(self, server):
        self.server, self.target = server, server.target
        self.stores = server._node.server.stores

    def holds(self):
        stores = list(self.stores.values())
        return sum(len(store.tensors) for store in stores), sum(len(store.functions) for store in stores)

    def comes_to_hold(self, tensors, functions=0):
        deadline = time.monotonic() + 30
        while self.holds() != (tensors, functions) and time.monotonic() < deadline:
            time.sleep(0.05)
        return self.holds() == (tensors, functions)


@pytest.fixture
def start_server():
    started = []

    def start(*arguments, **options):
        make = tf.distribute.Server if arguments else tf.distribute.Server.create_local_server
        started.append(make(*arguments, **options))
        return Watched(started[-1])

    yield start
    for server in started:
        server.stop()


@pytest.fixture
def workers(start_server):
    """Two servers in this process, connected as the tasks of the job `worker`."""
    servers = [start_server(), start_server()]
    tf.config.experimental_connect_to_host([server.target for server in servers])
    return servers


@pytest.fixture
def without_collector():
    """What is dropped must go at once, and not when a cycle happens to be collected."""
    gc.disable()
    yield
    gc.enable()


@pytest.fixture
def start_process():
    """Starts a server in a process of its own, and gives that process and its address."""
    started = []

    def start(address="localhost:0", **options):
        pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "text": True}
        started.append(subprocess.Popen([sys.executable, "-c", SERVE, address], **pipes, **options))
        return started[-1], started[-1].stdout.readline().strip().removeprefix("grpc://")

    yield start
    for process in started:
        process.kill()
        process.communicate()
