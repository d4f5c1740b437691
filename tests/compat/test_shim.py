import tomllib
from pathlib import Path

import pytest

import everflow as tf
from support.processes import output_of, run_python

SHIM = Path(__file__).parents[2] / "packages" / "tensorflow-shim"


def test_its_version_is_the_one_that_we_match():
    project = tomllib.loads((SHIM / "pyproject.toml").read_text())["project"]
    assert project["version"].partition("+")[0] == tf.__version__


@pytest.mark.slow
def test_installed_it_is_tensorflow_to_pip_and_to_programs(tmp_path):
    pip = ("-m", "pip", "install", "--no-index")
    built = run_python(*pip, "--no-deps", "--no-build-isolation", "--target", tmp_path, SHIM)
    assert built.returncode == 0, built.stderr
    needed = run_python(*pip, "--dry-run", "tensorflow>=2.16,==2.21.0", PYTHONPATH=tmp_path)
    assert "already satisfied: tensorflow" in needed.stdout and needed.returncode == 0, needed.stderr
    code = """
        import importlib.metadata, importlib.util
        assert importlib.util.find_spec("tensorflow")
        from tensorflow.math import add
        import tensorflow, tensorflow.compat.v1, everflow
        assert tensorflow is everflow and importlib.util.find_spec("tensorflow")
        everflow.install_as_tensorflow()
        print(int(add(1, 2)), importlib.metadata.version("tensorflow"))
    """
    assert output_of(code, PYTHONPATH=tmp_path) == "3 2.21.0+everflow"
