"""A save replaces the model in one step, and leaves the user's files."""

import pytest

import everflow as tf
from everflow._src.cli.main import main
from everflow._src.saving.saved_model import save_folder
from support.processes import output_of

KILLED_SAVES = """
import itertools, os, pathlib, signal, sys
import numpy as np
import everflow as tf
from everflow._src.saving.saved_model import save as saving, save_folder
from everflow._src.saving.saved_model.save_folder import replace_model

root = pathlib.Path(os.environ["FOLDER"])
folder = root / "models" / "model"
(folder / "assets.extra").mkdir(parents=True)
(folder / "assets.extra" / "mine").write_text("kept")
if os.environ["WAY"] == "no exchange":
    save_folder._swap = lambda first, second: False
elif os.environ["WAY"] == "from inside":
    os.chdir(folder)

def model(number):
    (root / "number").write_text(str(number))
    module = tf.Module()
    module.v = tf.Variable(np.full(1000, number))
    module.asset = tf.saved_model.Asset(root / "number")
    module.constant = tf.function(lambda: number, input_signature=[], autograph=False)
    return module

def save(number, fatal_call=None):
    # Counts the system calls of the write, and is killed just before one of them.
    calls = itertools.count()

    def watch(frame, event, function):
        if event == "c_call" and function.__module__ in ("posix", "fcntl") and next(calls) == fatal_call:
            os.kill(os.getpid(), signal.SIGKILL)

    def watched(*arguments):
        sys.setprofile(watch)
        replace_model(*arguments)
        sys.setprofile(None)

    saving.replace_model = watched
    tf.saved_model.save(model(number), folder)
    return next(calls)

save(0)
total = save(0)
tf.saved_model.load(folder).constant()
seen, interrupted = {0}, 0
for number in range(1, 101):
    if number % 3 == 0:
        save(max(seen))  # the other saves start among what the last one left
    if not (child := os.fork()):
        try:
            save(number, (total - 1) * number // 100)
        finally:
            os._exit(1)
    assert os.WIFSIGNALED(os.waitpid(child, 0)[1])
    interrupted += any(folder.parent.rglob(".*"))
    loaded = tf.saved_model.load(folder)
    in_asset = pathlib.Path(loaded.asset.asset_path.numpy().decode()).read_text()
    (found,) = {*np.unique(loaded.v.numpy()).tolist(), int(loaded.constant()), int(in_asset)}
    assert found in (number, max(seen))
    seen.add(found)
    assert (folder / "assets.extra" / "mine").read_text() == "kept"
save(0)
print(len(seen) > 1, interrupted > 0, os.listdir(folder.parent), sorted(os.listdir(folder)))
"""


@pytest.mark.parametrize(
    "way",
    ["exchanged", *(pytest.param(way, marks=pytest.mark.slow) for way in ("no exchange", "from inside"))],
)
def test_the_model_is_whole_after_each_of_100_kills(tmp_path, way):
    names = ["assets", "assets.extra", "fingerprint.pb", "saved_model.pb", "variables"]
    output = output_of(KILLED_SAVES, FOLDER=tmp_path, WAY=way, EVERFLOW_ENGINE="numpy")
    assert output == f"True True ['model'] {names}"


def holding(value):
    module = tf.Module()
    module.v = tf.Variable(value)
    return module


def test_a_save_that_fails_while_it_moves_files_in_leaves_a_model(tmp_path, monkeypatch):
    def full_disk(source, target):
        raise OSError("no space")

    tf.saved_model.save(holding(1), tmp_path)
    monkeypatch.chdir(tmp_path)
    with monkeypatch.context() as patch:
        patch.setattr(save_folder.files, "copy", full_disk)
        for value in (2, 3):
            with pytest.raises(OSError, match="no space"):
                tf.saved_model.save(holding(value), tmp_path)
    assert not (tmp_path / "saved_model.pb").exists()
    assert tf.saved_model.load(tmp_path).v == 2
    tf.train.Checkpoint(restored := holding(0)).restore(tmp_path).expect_partial()
    assert restored.v == 2
    assert main(["verify", str(tmp_path)]) == 0

    tf.saved_model.save(holding(4), tmp_path)
    assert tf.saved_model.load(tmp_path).v == 4
    assert not list(tmp_path.rglob(".*"))


@pytest.mark.parametrize("way", ["exchanged", "no exchange", "from inside", "through a link"])
def test_only_the_old_models_files_are_replaced(tmp_path, monkeypatch, way):
    folder = target = tmp_path / "model"
    tf.saved_model.save(holding(1), folder)
    own = ["notes.txt", "variables/notes.txt", "assets/mine", "logs/deep/file"]
    stale = [
        "debug/saved_model_debug_info.pb",
        "saved_model.pbtxt",
        "variables/variables.data-00001-of-00002",
    ]
    for name in own + stale:
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).write_text(name)
    (folder / "link").symlink_to("logs")
    folder.chmod(0o750)
    if way == "no exchange":
        monkeypatch.setattr(save_folder, "_swap", lambda first, second: False)
    elif way == "from inside":
        monkeypatch.chdir(folder)
        target = "."
    elif way == "through a link":
        (target := tmp_path / "latest").symlink_to(folder)

    tf.saved_model.save(holding(2), target)
    assert tf.saved_model.load(target).v == tf.saved_model.load(folder).v == 2
    assert [(folder / name).read_text() for name in own] == own
    assert not any((folder / name).exists() for name in stale)
    assert (folder / "link").is_symlink()
    assert folder.stat().st_mode & 0o777 == 0o750
    assert not list(tmp_path.rglob(".*"))
