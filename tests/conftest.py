import os
import signal
import subprocess
import tempfile

import pytest

import everflow as tf
from support.minio import minio, s3  # noqa: F401
from support.oracle import PYTHON_VARIABLE, Oracle

# These run only when `-m` names them. pyproject.toml says what each needs.
GROUPS_ON_REQUEST = ("slow", "servers", "libraries")


def pytest_addoption(parser):
    parser.addoption("--records", help="only these files of tests/ops/records, such as shapes,arithmetic")


def pytest_configure(config):
    # Set before any test module is imported, and inherited by child processes.
    cache = tempfile.TemporaryDirectory(prefix="everflow-test-cache-", ignore_cleanup_errors=True)
    config.add_cleanup(cache.cleanup)
    os.environ["EVERFLOW_CACHE_DIR"] = cache.name
    # A shell's background jobs ignore Ctrl-C, and so would the children that the tests interrupt.
    signal.signal(signal.SIGINT, signal.default_int_handler)


@pytest.hookimpl(tryfirst=True)  # Before `-m oracle` is applied.
def pytest_collection_modifyitems(config, items):
    for item in items:
        if "oracle" in getattr(item, "fixturenames", ()):
            item.add_marker(pytest.mark.oracle)
    left_out = {group for group in GROUPS_ON_REQUEST if group not in config.option.markexpr}
    if not os.environ.get(PYTHON_VARIABLE):
        left_out.add("oracle")
    kept, deselected = [], []
    for item in items:
        (deselected if any(mark.name in left_out for mark in item.iter_markers()) else kept).append(item)
    config.hook.pytest_deselected(items=deselected)
    items[:] = kept


@pytest.fixture(autouse=True)
def no_global_seed():
    """So that no test depends on which ran before it."""
    tf.random.set_seed(None)


@pytest.fixture(scope="session")
def oracle():
    """Real TensorFlow: `oracle.run(fn, *args)` gives `fn(tf, *args)`."""
    tensorflow = Oracle(os.environ[PYTHON_VARIABLE])
    yield tensorflow
    tensorflow.close()


@pytest.fixture
def isolated_oracle(oracle):
    """TensorFlow where only loopback exists, since its servers listen on every interface."""
    launcher = ["unshare", "--map-root-user", "--net", "sh", "-c", 'ip link set lo up && exec "$@"', "sh"]
    if subprocess.run(["env", *launcher, "true"], capture_output=True).returncode:
        pytest.skip("this machine gives no network namespace")
    tensorflow = Oracle(os.environ[PYTHON_VARIABLE], launcher)
    yield tensorflow
    tensorflow.close()
