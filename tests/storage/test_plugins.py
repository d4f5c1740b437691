import secrets
import zipfile
from pathlib import Path

import fsspec
import pytest

import everflow as tf
from everflow._src.storage import files
from support.commits import KINDS, NEW
from support.plugins import Minimal
from support.processes import run_python

errors, gfile = tf.errors, tf.io.gfile


@pytest.fixture
def scheme():
    return f"plugin{secrets.token_hex(6)}"


@pytest.mark.parametrize(("version", "etag"), [((1, 0), None), ((1, 1), "own"), ((1, 99), "own")])
def test_only_operations_that_both_sides_know_are_called(scheme, tmp_path, version, etag):
    class Plugin(Minimal):
        interface_version = version

        def put_if(self, *_):
            return "own"

    tf.storage.register_filesystem(scheme, Plugin(tmp_path))
    assert files.put_if(f"{scheme}://file", b"", "stale") == etag


def test_a_missing_operation_has_a_default_or_is_unimplemented(scheme, tmp_path):
    class ReadOnly(tf.storage.FileSystem):
        interface_version = (1, 1)
        stat, open_read = Minimal(tmp_path).stat, Minimal(tmp_path).open_read

    class NoRename(Minimal):
        rename = None

    tf.storage.register_filesystem(scheme, ReadOnly())
    tf.storage.register_filesystem(f"{scheme}2", NoRename(tmp_path))
    tf.io.write_file(f"{scheme}2://old/file", "data")
    gfile.rename(f"{scheme}2://old", f"{scheme}2://new")
    assert (gfile.GFile(f"{scheme}://new/file").read(), gfile.exists(f"{scheme}://old")) == ("data", False)
    with pytest.raises(errors.UnimplementedError, match="`remove`"):
        gfile.remove(f"{scheme}://new/file")


@pytest.mark.parametrize(
    ("changes", "cause"),
    [
        ({"interface_version": (2, 0)}, r"\(2, 0\)"),
        ({"interface_version": None}, "None"),
        ({"stat": None}, "`stat`"),
    ],
)
def test_an_incompatible_plugin_is_refused_by_name(scheme, tmp_path, changes, cause):
    with pytest.raises(errors.FailedPreconditionError, match=f"'{scheme}://' .Odd.* {cause}"):
        tf.storage.register_filesystem(scheme, type("Odd", (Minimal,), changes)(tmp_path))
    assert scheme not in gfile.get_registered_schemes()


def test_a_taken_or_malformed_scheme_is_refused(tmp_path):
    with pytest.raises(errors.AlreadyExistsError, match="'s3'"):
        tf.storage.register_filesystem("s3", Minimal(tmp_path))
    with pytest.raises(ValueError, match="'a/b'"):
        tf.storage.register_filesystem("a/b", Minimal(tmp_path))


def test_entry_points(tmp_path):
    (tmp_path / "mine-1.dist-info").mkdir()
    (tmp_path / "mine-1.dist-info/METADATA").write_text("Name: mine\nVersion: 1\n")
    points = "[everflow.filesystems]\nmine = mine:make\nbroken = absent:make\nram = mine:make\n"
    (tmp_path / "mine-1.dist-info/entry_points.txt").write_text(points)
    (tmp_path / "mine.py").write_text(
        "import pathlib, support.plugins\nmake = lambda: support.plugins.Minimal(pathlib.Path.cwd())"
    )
    code = (
        "import everflow as tf; print(tf.io.gfile.exists('mine://mine.py')); tf.io.gfile.exists('broken://')"
    )
    result = run_python("-c", code, cwd=tmp_path, PYTHONPATH=Path(__file__).parents[1])
    assert result.stdout == "True\n"
    assert "the scheme 'ram' is taken" in result.stderr
    assert "The plugin for 'broken://' (absent:make) failed to load" in result.stderr


def test_tensorflows_call_takes_a_python_file(scheme, tmp_path):
    register = tf.experimental.register_filesystem_plugin
    code = f"import everflow, fsspec\neverflow.storage.mount_fsspec({scheme!r}, fsspec.filesystem('memory'))"
    for name, text in {"plugin.py": code, "idle.py": "", "plugin.so": ""}.items():
        (tmp_path / name).write_text(text)
    register(tmp_path / "plugin.py")
    assert scheme in gfile.get_registered_schemes()
    for name, error_class in {
        "idle.py": RuntimeError,
        "plugin.so": errors.UnimplementedError,
        "no": OSError,
    }.items():
        with pytest.raises(error_class, match=name):
            register(tmp_path / name)


@pytest.mark.parametrize("kind", KINDS)
def test_commits_on_a_mounted_filesystem(kind, scheme):
    tf.storage.mount_fsspec(scheme, fsspec.filesystem("memory"))
    stored = KINDS[kind](f"{scheme}://{scheme}/data")
    stored.prepare()
    stored.write(NEW)
    assert stored.read() == NEW


def test_a_dataset_loads_from_a_mounted_archive(scheme, tmp_path):
    tf.data.Dataset.range(3).save(tmp_path / "data")
    with zipfile.ZipFile(tmp_path / "data.zip", "w") as archive:
        for path in (tmp_path / "data").rglob("*"):
            archive.write(path, path.relative_to(tmp_path))
    tf.storage.mount_fsspec(scheme, fsspec.filesystem("zip", fo=str(tmp_path / "data.zip")))
    assert list(tf.data.Dataset.load(f"{scheme}://data").as_numpy_iterator()) == [0, 1, 2]
