import os

import pytest

from support.oracle import PYTHON_VARIABLE, Oracle


@pytest.fixture(scope="module")
def oracle():
    """A TensorFlow of these tests' own, because its NumPy behaviour cannot be switched off again."""
    tensorflow = Oracle(os.environ[PYTHON_VARIABLE])
    yield tensorflow
    tensorflow.close()
