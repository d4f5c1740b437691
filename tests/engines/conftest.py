import pytest

import everflow as tf


@pytest.fixture
def compilations():
    """The records of what is compiled during a test."""
    records = []
    tf.compilation.add_listener(records.append)
    yield records
    tf.compilation.remove_listener(records.append)


@pytest.fixture
def cache_folder(tmp_path, monkeypatch):
    folder = tmp_path / "cache"
    monkeypatch.setenv("EVERFLOW_CACHE_DIR", str(folder))
    monkeypatch.delenv("TF_XLA_FLAGS", raising=False)
    return folder


@pytest.fixture(autouse=True)
def default_engine(monkeypatch):
    monkeypatch.delenv("EVERFLOW_ENGINE", raising=False)
