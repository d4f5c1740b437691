import contextlib

import pytest

import everflow as tf
from support.services import Processes


@contextlib.contextmanager
def _running(workers, **config):
    service = tf.data.experimental.service
    dispatcher = service.DispatchServer(service.DispatcherConfig(**config))
    servers = [service.WorkerServer(service.WorkerConfig(dispatcher.target)) for _ in range(workers)]
    try:
        yield dispatcher.target
    finally:
        for server in [*servers, dispatcher]:
            server.stop()


@pytest.fixture
def running():
    """`with running(workers, **config) as target` has a service in this process."""
    return _running


@pytest.fixture(scope="module")
def target():
    """Of a service with two workers in this process."""
    with _running(2) as address:
        yield address


@pytest.fixture
def processes(tmp_path_factory):
    with contextlib.closing(Processes(tmp_path_factory.mktemp("served"))) as started:
        yield started
