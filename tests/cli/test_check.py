import json
import os
import pkgutil
import textwrap

import pytest

import everflow as tf
from everflow._src.cli.main import main
from everflow._src.core.tensorflow_names import may_exist

LACKED = "tf.tpu.experimental.initialize_tpu_system"


@pytest.fixture
def check(tmp_path, capsys):
    def run(content, name="a.py"):
        path = tmp_path / name
        path.write_bytes(content if isinstance(content, bytes) else textwrap.dedent(content).encode())
        status = main(["check", str(path), "--json"])
        report = json.loads(capsys.readouterr().out)
        assert status == (not report["ok"]) == bool(report["findings"] or report["unread"])
        return report

    return run


def found(report):
    return [(item["line"], item["symbol"]) for item in report["findings"]]


@pytest.mark.parametrize(
    ("code", "wanted"),
    [
        ("import tensorflow as t\nt.math.add(t.float32.max, t.nope)", [(2, "tf.nope")]),
        ("import tensorflow.math\ntensorflow.nope()", [(2, "tf.nope")]),
        ("import tensorflow.compat.v1 as tf\ntf.Session, tf.nope", [(2, "tf.compat.v1.nope")]),
        ("from tensorflow import (\n  math as m,\n  nope)\nm.no", [(3, "tf.nope"), (4, "tf.math.no")]),
        ("from tensorflow.lite import *\nInterpreter", [(1, "tf.lite"), (2, "tf.lite.Interpreter")]),
        ("from tensorflow.python.tpu import tpu", [(1, "tf.python.tpu.tpu")]),
        ("import everflow as tf\nD = tf.data.Dataset\nD.range, D.nope", [(3, "tf.data.Dataset.nope")]),
        ("def f():\n  return tf.nope\nimport tensorflow as tf", [(2, "tf.nope")]),
        ("try:\n  import tensorflow as tf\nexcept ImportError:\n  tf = None\ntf.nope", [(5, "tf.nope")]),
        ("import tensorflow as tf\nclass A:\n  tf = 1\n  def f(self): tf.nope", [(4, "tf.nope")]),
        ("from .backend import tf\ntf.available, tf.mlir", [(2, "tf.mlir")]),
        ("import tensorflow as tf\nf'{tf.nope}'  # tf.no\n'tf.no'\ntf.mine = 1", [(2, "tf.nope")]),
        ("import tensorflow as tf\ndef f(tf): tf.no\n[tf.no for tf in ()]\ntf = 1\ntf.no", []),
        (
            "import tensorflow as tf, tensorflow_hub as hub\ntf.keras.layers.Dense, tf.losses.MSE, hub.load",
            [],
        ),
    ],
)
def test_names_are_followed(check, code, wanted):
    assert found(check(code)) == wanted


def test_what_we_lack_is_told_from_what_never_was(check):
    code = f"import tensorflow as tf\n{LACKED}\ntf.Session\ntf.tpu.nope\nimport tensorflow.python.nope"
    report = check(f"{code}\nimport tensorflow.python.tpu.tpu\ntf.compat.v2.lite.Interpreter")
    assert [item["status"] == "not implemented" for item in report["findings"]] == [1, 0, 0, 0, 1, 1]
    assert report["findings"][1]["message"].endswith("but it has `tf.compat.v1.Session`")
    with pytest.raises(AttributeError, match=r"everflow does not implement `tf\.mlir`"):
        tf.mlir  # noqa: B018


@pytest.mark.parametrize(
    "data",
    [
        b"\xef\xbb\xbfimport tensorflow as tf\r\n\r\ntf.nope\r\n",
        "# coding: latin-1\nimport tensorflow as tf  # é\ntf.nope".encode("latin-1"),
    ],
)
def test_encodings(check, data):
    assert found(check(data)) == [(3, "tf.nope")]


@pytest.mark.parametrize(
    ("content", "name", "line"),
    [
        ("x = 1\nprint 'a'", "a.py", 2),
        ("x = 1".encode("utf-16"), "a.py", None),
        ("x" + " + x" * 100_000, "a.py", None),
        ("{", "a.ipynb", None),
        ('{"worksheets": []}', "a.ipynb", None),
    ],
    ids=range(5),
)
def test_an_unreadable_file_is_named(check, content, name, line):
    (unread,) = check(content, name)["unread"]
    assert unread["file"].endswith(name) and line in (None, unread["line"])


def test_notebooks(check):
    cells = [
        "!pip install it's \\\n  more\n%matplotlib inline\nimport tensorflow as tf",
        "%%bash\necho tf.no",
        "%%time\nfor i in range(2):\n  !ls\n  files = !ls\n  %timeit -n 3 tf.a(1)\nx = (5\n  % tf.b)",
        "tf.no?\nawait tf.c",
        "def broken(:",
    ]
    notebook = [{"cell_type": "code", "source": cell.splitlines(True)} for cell in cells]
    report = check(
        json.dumps({"cells": [{"cell_type": "markdown", "source": "tf.no"}, *notebook]}), "a.ipynb"
    )
    places = [(item["cell"], item["line"], item["symbol"]) for item in report["findings"]]
    assert places == [(4, 5, "tf.a"), (4, 7, "tf.b"), (5, 2, "tf.c")]
    assert [item["cell"] for item in report["unread"]] == [6]


def test_a_folder_is_read_and_not_run(tmp_path, capsys):
    code = f"open({str(tmp_path / 'ran')!r}, 'w')\nimport tensorflow as tf\n{LACKED}()"
    for name in ("src/a.py", ".hidden/a.py", "env/a.py", "env/pyvenv.cfg"):
        (tmp_path / name).parent.mkdir(exist_ok=True)
        (tmp_path / name).write_text(code)
    assert main(["check", str(tmp_path)]) == 1
    finding, summary = capsys.readouterr().out.splitlines()
    assert finding == f"{tmp_path / 'src/a.py'}:3: everflow does not implement `{LACKED}`"
    assert summary.startswith("files: 1,") and not (tmp_path / "ran").exists()
    with pytest.raises(SystemExit, match="2"):
        main(["check", str(tmp_path / "absent")])


def listed_by_tensorflow(tf, path="tf"):
    """The names of every public module, found in another way than the recorded ones were."""
    names = {f"{path}.{name}" for name in dir(tf) if not name.startswith("_")}
    folder = os.path.dirname(tf.__file__) + "/_api/v2" * (path == "tf")
    for child in pkgutil.iter_modules([folder]):
        if child.ispkg and child.name != "compat" and not child.name.startswith("_"):
            names |= listed_by_tensorflow(getattr(tf, child.name), f"{path}.{child.name}")
    return names


def test_the_recorded_names_are_tensorflows(oracle):
    names = oracle.run(listed_by_tensorflow)
    assert "tf.experimental.numpy.sum" in names and all(map(may_exist, names))
    assert not any(may_exist(f"{name}_nope") for name in names)
