import json

import pytest

import everflow as tf
from everflow._src.cli.main import main


@pytest.fixture
def folder(tmp_path):
    manager = tf.train.CheckpointManager(tf.train.Checkpoint(w=tf.Variable(tf.ones([2, 3]))), tmp_path, 2)
    for _ in range(3):
        manager.save()
    return tmp_path


@pytest.mark.parametrize("name", ["ckpt-3", "ckpt-3.index"])
def test_inspect_lists_the_tensors(folder, name, capsys):
    assert main(["inspect", str(folder / name)]) == 0
    assert "  w/.ATTRIBUTES/VARIABLE_VALUE: float32[2, 3]\n" in capsys.readouterr().out


def test_verify_names_the_damaged_tensor_of_a_directory(folder, capsys):
    data = folder / "ckpt-2.data-00000-of-00001"
    data.write_bytes(b"\1" + data.read_bytes()[1:])
    assert main(["verify", str(folder), "--json"]) == 1
    damaged, intact = json.loads(capsys.readouterr().out)["members"]
    assert (intact["kind"], intact["status"], intact["count"]) == ("checkpoint", "intact", 2)
    assert "'w/.ATTRIBUTES/VARIABLE_VALUE' is damaged" in damaged["problems"][0]
