import shutil
from pathlib import Path

import pytest

from support.processes import output_of, run_python

ROOT = Path(__file__).parents[2]
IMPORT = "from everflow._src.core.exports import export\n"


@pytest.fixture
def package(tmp_path):
    """A package that has the loader and no symbols."""
    package = tmp_path / "everflow"
    (package / "_src/core").mkdir(parents=True)
    (package / "_src/bootstrap.py").write_text("print('bootstrap')")
    for name in ("exports.py", "module_alias.py"):
        shutil.copy(ROOT / "src/everflow/_src/core" / name, package / "_src/core")
    return package


def generate(package, *options, **modules):
    for name, text in modules.items():
        (package / "_src" / f"{name}.py").write_text(IMPORT + text)
    return run_python(ROOT / "tools/generate_api.py", "--package", package, *options)


def test_symbols_load_one_module_at_a_time(package):
    first = "print('first')\n@export('range', 'a.b.tuple')\ndef f(): return 1\n"
    second = "print('second')\nvalue = export('sorted', 'a.print')(2)\n"
    assert generate(package, first=first, second=second).returncode == 0
    code = """
        import everflow.a.b
        print('imported')
        from everflow.a.b import tuple
        print(tuple(), everflow.range is tuple, 'sorted' in dir(everflow))
        print(everflow.a.print)
    """
    lines = output_of(code, cwd=package.parent).splitlines()
    assert lines == ["imported", "bootstrap", "first", "1 True True", "second", "2"]


def test_stale_files_are_reported_then_removed(package):
    (package / "__main__.py").write_text("# By hand.")
    generate(package, one="x = export('old.x', 'grows.x')(1)")
    assert generate(package, "--check").returncode == 0
    result = generate(package, "--check", one="x = export('grows.inner.x')(1)")
    assert result.returncode == 1
    assert "old.py is out of date" in result.stderr
    assert (package / "old.py").exists()
    generate(package)
    assert sorted(path.name for path in package.glob("*.py")) == ["__init__.py", "__main__.py"]
    assert (package / "grows/inner.py").exists()


@pytest.mark.parametrize(
    ("name", "message"), [("a.x", "exported by both one and two"), ("a", "both a symbol and a namespace")]
)
def test_clashes_are_refused(package, name, message):
    result = generate(package, one="x = export('a.x')(1)", two=f"y = export('{name}')(2)")
    assert result.returncode == 1
    assert message in result.stderr
    assert not (package / "__init__.py").exists()


@pytest.mark.parametrize("broken", ["x = export('a.y')(", "x = export(name)(1)", "f(export('a.y')(1))"])
def test_an_unreadable_file_is_reported_and_keeps_its_names(package, broken):
    generate(package, one="x = export('a.y', 'x')(1)")
    before = (package / "a.py").read_text(), (package / "__init__.py").read_text()
    assert "one.py" in generate(package, one=broken).stderr
    assert ((package / "a.py").read_text(), (package / "__init__.py").read_text()) == before
    assert generate(package, "--check").returncode == 1
