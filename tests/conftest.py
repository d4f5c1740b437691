import os
import signal
import tempfile

import pytest

from support.oracle import PYTHON_VARIABLE, Oracle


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
    if not os.environ.get(PYTHON_VARIABLE):
        config.hook.pytest_deselected(items=[item for item in items if item.get_closest_marker("oracle")])
        items[:] = [item for item in items if not item.get_closest_marker("oracle")]


@pytest.fixture(scope="session")
def oracle():
    """Real TensorFlow: `oracle.run(fn, *args)` gives `fn(tf, *args)`."""
    tensorflow = Oracle(os.environ[PYTHON_VARIABLE])
    yield tensorflow
    tensorflow.close()
