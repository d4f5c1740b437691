"""A save replaces the model in one step, and leaves the user's files."""

import pytest

import everflow as tf
from everflow._src.saving.saved_model import save_folder
from support.processes import output_of

KILLED_SAVES = """
import os, pathlib, random, signal, time
import numpy as np
import everflow as tf

root = pathlib.Path(os.environ["FOLDER"])
folder = root / "models" / "model"
(folder / "assets.extra").mkdir(parents=True)
(folder / "assets.extra" / "mine").write_text("kept")

def model(number):
    (root / "number").write_text(str(number))
    module = tf.Module()
    module.v = tf.Variable(np.full(50_000, number))
    module.asset = tf.saved_model.Asset(root / "number")
    module.constant = tf.function(lambda: number, input_signature=[], autograph=False)
    return module

tf.saved_model.save(model(0), folder)
started = time.monotonic()
tf.saved_model.save(model(0), folder)
seconds = time.monotonic() - started
seen, interrupted, delays = {0}, 0, random.Random(0)
for number in range(1, 101):
    ready, tell = os.pipe()
    if not (child := os.fork()):
        try:
            from everflow._src.saving.saved_model import save
            replace = save.replace_model
            def announced(*arguments):
                os.write(tell, b"!")
                while True:
                    replace(*arguments)
            save.replace_model = announced
            tf.saved_model.save(model(number), folder)
        finally:
            os._exit(1)
    os.close(tell)
    os.read(ready, 1)
    os.close(ready)
    time.sleep(delays.uniform(0, 2 * min(seconds, 0.02)))
    os.kill(child, signal.SIGKILL)
    assert os.WIFSIGNALED(os.waitpid(child, 0)[1])
    interrupted += len(os.listdir(folder.parent)) > 1
    loaded = tf.saved_model.load(folder)
    in_asset = pathlib.Path(loaded.asset.asset_path.numpy().decode()).read_text()
    (found,) = {*np.unique(loaded.v.numpy()).tolist(), int(loaded.constant()), int(in_asset)}
    assert found in (number, max(seen))
    seen.add(found)
    assert (folder / "assets.extra" / "mine").read_text() == "kept"
tf.saved_model.save(model(0), folder)
print(len(seen) > 1, interrupted > 0, os.listdir(folder.parent), sorted(os.listdir(folder)))
"""


def test_the_model_is_whole_after_each_of_100_kills(tmp_path):
    names = ["assets", "assets.extra", "saved_model.pb", "variables"]
    assert output_of(KILLED_SAVES, FOLDER=tmp_path, EVERFLOW_ENGINE="numpy") == f"True True ['model'] {names}"


def holding(value):
    module = tf.Module()
    module.v = tf.Variable(value)
    return module


@pytest.mark.parametrize("way", ["exchanged", "no exchange", "from inside", "through a link"])
def test_only_the_old_models_files_are_replaced(tmp_path, monkeypatch, way):
    folder = target = tmp_path / "model"
    tf.saved_model.save(holding(1), folder)
    own = ["notes.txt", "variables/notes.txt", "assets/mine", "logs/deep/file"]
    stale = ["fingerprint.pb", "saved_model.pbtxt", "variables/variables.data-00001-of-00002"]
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
