import pytest

from support.processes import output_of, run_python


@pytest.fixture
def installed_tensorflow(tmp_path):
    """A search path entry with another package called tensorflow."""
    (tmp_path / "tensorflow").mkdir()
    (tmp_path / "tensorflow/__init__.py").touch()
    (tmp_path / "tensorflow/only_there.py").touch()
    return tmp_path


def test_every_form_of_import_gives_the_same_modules(installed_tensorflow):
    code = """
        import importlib.util, sys, everflow
        everflow.install_as_tensorflow()
        assert importlib.util.find_spec("tensorflow").origin == everflow.__file__
        assert importlib.util.find_spec("tensorflow.errors") is not None
        assert importlib.util.find_spec("tensorflow.only_there") is None

        import tensorflow.nest
        import tensorflow.compat.v2 as v2
        from tensorflow import errors
        from tensorflow.compat.v1 import Dimension
        from tensorflow.dtypes import float32
        assert tensorflow is v2 is everflow
        assert sys.modules["tensorflow.nest"] is everflow.nest
        assert errors is everflow.errors and float32 is everflow.float32
        assert Dimension is everflow.compat.v1.Dimension

        everflow.install_as_tensorflow()
        assert len([finder for finder in sys.meta_path if getattr(finder, "alias", "") == "tensorflow"]) == 1
        assert importlib.import_module("tensorflow.compat.v2.errors") is errors
        print(tensorflow.__version__, tensorflow.__spec__.name, tensorflow.nest.__spec__.name)
    """
    assert output_of(code, PYTHONPATH=installed_tensorflow) == "2.21.0 everflow everflow.nest"


def test_it_is_too_late_once_tensorflow_is_imported(installed_tensorflow):
    code = "import tensorflow, everflow; everflow.install_as_tensorflow()"
    result = run_python("-c", code, PYTHONPATH=installed_tensorflow)
    assert "RuntimeError: install_as_tensorflow: TensorFlow has already been imported" in result.stderr


def test_importing_everflow_alone_changes_nothing(installed_tensorflow):
    code = "import everflow, tensorflow; print(tensorflow.__name__)"
    assert output_of(code, PYTHONPATH=installed_tensorflow) == "tensorflow"


def test_it_has_a_version_but_is_not_listed_as_installed():
    code = """
        import importlib.metadata as metadata, everflow
        everflow.install_as_tensorflow()
        listed = [each.name for each in metadata.distributions()]
        print(metadata.version("tensorflow"), "tensorflow" in listed)
    """
    assert output_of(code) == "2.21.0+everflow False"
