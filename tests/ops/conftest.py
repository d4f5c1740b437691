import importlib.util
import sys
from pathlib import Path

import pytest


def _records(family):
    """The module of one file in `records/`."""
    name = f"records_{family.stem}"
    if name not in sys.modules:
        spec = importlib.util.spec_from_file_location(name, family)
        sys.modules[name] = importlib.util.module_from_spec(spec)
        spec.loader.exec_module(sys.modules[name])
    return sys.modules[name]


def _marks(family, test):
    """A family that sets `SLOW_TO_COMPILE` is compiled only in the slow group."""
    is_slow = test.__name__ == "test_compiled_equals_eager" and getattr(
        _records(family), "SLOW_TO_COMPILE", False
    )
    return [pytest.mark.slow] if is_slow else []


def pytest_generate_tests(metafunc):
    if metafunc.definition.path.name != "test_records.py" or "case" not in metafunc.fixturenames:
        return
    chosen = metafunc.config.getoption("records")
    applies = getattr(metafunc.function, "applies", lambda case: True)
    cases = [
        pytest.param(case, id=f"{family.stem}:{case.name}", marks=_marks(family, metafunc.function))
        for family in sorted(Path(__file__).with_name("records").glob("*.py"))
        if not chosen or family.stem in chosen.split(",")
        for case in _records(family).CASES
        if applies(case)
    ]
    metafunc.parametrize("case", cases)
