import pytest

import everflow as tf


@pytest.fixture
def keras(monkeypatch, tmp_path):
    """Keras on its TensorFlow backend, whatever this user's settings are. Skips the test without it."""
    monkeypatch.setenv("KERAS_HOME", str(tmp_path))
    monkeypatch.setenv("KERAS_BACKEND", "tensorflow")
    monkeypatch.delenv("TF_USE_LEGACY_KERAS", raising=False)
    try:
        tf.keras.backend.clear_session(free_memory=False)
    except ImportError as error:
        if error.name != "keras":
            raise
        pytest.skip("Keras is not installed")
    yield tf.keras
    tf.random.set_seed(None)
