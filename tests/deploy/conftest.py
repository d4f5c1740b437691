import contextlib

import pytest

from support.chart import Release
from support.kubernetes import Cluster


@pytest.fixture(scope="session")
def cluster(tmp_path_factory):
    with contextlib.ExitStack() as stack:
        yield Cluster(tmp_path_factory.mktemp("kubernetes"), stack)


@pytest.fixture
def release(cluster):
    return Release(cluster)
