"""Installs the `tensorflow` alias as Python starts. `everflow run` puts this folder on PYTHONPATH.

Every descendant of the program inherits that, so this must be harmless in any Python 3, with or
without everflow.
"""

import importlib.util
import os
import sys


def _leave_search_path() -> None:
    folder = os.path.dirname(os.path.abspath(__file__))
    sys.path[:] = [entry for entry in sys.path if os.path.abspath(entry) != folder]


def _install_alias() -> None:
    spec = importlib.util.find_spec("everflow")
    is_importable = spec is not None and spec.origin is not None  # A bare folder of that name has no origin.
    if is_importable and sys.version_info >= (3, 11):
        from everflow._src.compat.alias import install_as_tensorflow

        install_as_tensorflow()
        # Taken out, so that only the program itself is profiled.
        trace_path = os.environ.pop("EVERFLOW_PROFILE", None)
        if trace_path is not None:
            importlib.import_module("everflow._src.profiling.session").Session(trace_path)


def _run_hidden_sitecustomize() -> None:
    """Runs the `sitecustomize` that Python would have found without this one."""
    this_module = sys.modules.pop("sitecustomize")
    if importlib.util.find_spec("sitecustomize") is None:
        sys.modules["sitecustomize"] = this_module
    else:
        importlib.import_module("sitecustomize")


_leave_search_path()
_install_alias()
_run_hidden_sitecustomize()
