import gc
import os
import pickle

import numpy as np
import pytest

import everflow as tf
from everflow._src.core.op import registry
from everflow._src.ops.checkpoint_io import MergeV2Checkpoints, RestoreV2, SaveV2, ShardedFilename
from everflow._src.saving.checkpoint.matching import MAX_WAITING_RESTORES
from support import checkpoint_programs as programs

Checkpoint = tf.train.Checkpoint


def test_every_kind_of_object_comes_back(tmp_path):
    path, saved = programs.save_everything(tf, f"{tmp_path}/c")
    assert programs.everything(tf, 2)[1]() != saved
    assert programs.restore_everything(tf, path) == saved


def test_statuses(tmp_path):
    assert programs.statuses(tf, tmp_path) == {
        "same": [True, True, True],
        "fewer": [False, True, True],
        "more": [False, False, True],
        "module": [False, True, True],
        "none": [False, False, False],
        "other": [False, False, False],
    }


def test_mistakes(tmp_path):
    found = programs.mistakes(tf, tmp_path)
    assert {name: kind for name, kind in found.items() if kind != "ValueError"} == {
        "dtype": "InvalidArgumentError",
        "missing": "NotFoundError",
        "save in a function": "NotImplementedError",
        "appended": "ok",
        "no key": "NotFoundError",
    }


def test_root(tmp_path):
    values, _, children = programs.rooted(tf, tmp_path)
    assert values == [1.0, 5, 1]
    assert children == {"w": 1, "root": 0, "step": 2, "save_counter": 3}


def test_objects_made_later_get_their_values_even_after_the_files_are_gone(tmp_path):
    model, optimizer = tf.Module(), programs.slot_optimizer(tf)
    model.layers = [{"w": tf.Variable(3.0)}]
    optimizer.add_slot(model.layers[0]["w"], 4.0)
    path = Checkpoint(model=model, optimizer=optimizer).write(tmp_path / "gone" / "c")
    model, optimizer = tf.Module(), programs.slot_optimizer(tf)
    status = Checkpoint(model=model, optimizer=optimizer).read(path)
    tf.io.gfile.rmtree(tmp_path / "gone")
    pickle.dumps(model)

    @tf.function
    def build():
        if not hasattr(model, "layers"):
            model.layers = []
            model.layers.append({})
            model.layers[0]["w"] = tf.Variable(0.0)
        return model.layers[0]["w"] + 0

    assert float(build()) == 3.0
    with pytest.raises(AssertionError, match="OPTIMIZER_SLOT"):
        status.assert_consumed()
    assert float(optimizer.add_slot(model.layers[0]["w"], 0.0)) == 4.0
    status.assert_consumed()


def test_slots_can_be_skipped(tmp_path):
    weight, optimizer = tf.Variable(1.0), programs.slot_optimizer(tf)
    slot = optimizer.add_slot(weight, 2.0)
    checkpoint = Checkpoint(weight=weight, optimizer=optimizer)
    path = checkpoint.write(tmp_path / "c")
    slot.assign(9.0)
    checkpoint.read(path, tf.train.CheckpointOptions(experimental_skip_slot_variables=True)).assert_consumed()
    assert float(slot) == 9.0


def test_the_newest_waiting_restore_wins_and_old_ones_release_their_files(tmp_path):
    late = Checkpoint()
    gc.collect()
    before = len(os.listdir("/dev/fd"))
    for value in range(20):
        late.read(Checkpoint(v=tf.Variable(value)).write(tmp_path / f"c{value}")).expect_partial()
    assert len(os.listdir("/dev/fd")) <= before + 2 * MAX_WAITING_RESTORES
    late.v = tf.Variable(-1)
    assert int(late.v) == 19


def test_unused_values_are_reported_unless_expected(tmp_path, caplog):
    path = Checkpoint(a=tf.Variable(1), b=tf.Variable(2)).write(tmp_path / "c")
    Checkpoint(a=tf.Variable(0)).read(path).expect_partial()
    assert not caplog.text
    Checkpoint(a=tf.Variable(0)).read(path)
    assert "(root).b" in caplog.text


def test_a_failed_restore_changes_nothing(tmp_path):
    numbers = iter(tf.data.Dataset.range(9))
    text = programs.python_state(tf, b"saved")
    path = Checkpoint(a=tf.Variable(1), b=text, it=numbers, z=[[tf.Variable([1, 2])]]).write(tmp_path / "c")
    first, text.text = tf.Variable(0), b"live"
    next(numbers)
    with pytest.raises(ValueError, match="incompatible tensor"):
        Checkpoint(a=first, b=text, it=numbers, z=[[tf.Variable([1])]]).read(path)
    assert (int(first), text.text, int(next(numbers))) == (0, b"live", 1)


def test_damage_names_the_tensor_and_changes_nothing(tmp_path):
    checkpoint = Checkpoint(a=tf.Variable(1), b=tf.Variable(2))
    path = checkpoint.write(tmp_path / "c")
    data = tmp_path / "c.data-00000-of-00001"
    data.write_bytes(data.read_bytes()[:4] + b"\7" + data.read_bytes()[5:])
    checkpoint.a.assign(5)
    with pytest.raises(tf.errors.DataLossError, match=r"b/\.ATTRIBUTES/VARIABLE_VALUE"):
        checkpoint.read(path)
    assert int(checkpoint.a) == 5


def test_write_in_a_function_saves_the_values_of_each_call(tmp_path):
    checkpoint = Checkpoint(v=tf.Variable(0), it=iter(tf.data.Dataset.range(9)))

    @tf.function
    def step(prefix):
        checkpoint.v.assign_add(1)
        next(checkpoint.it)
        return checkpoint.write(prefix)

    paths = [step(tf.constant(f"{tmp_path}/{n}")).numpy() for n in range(5)]
    checkpoint.read(paths[2]).assert_consumed()
    assert (int(checkpoint.v), int(next(checkpoint.it))) == (3, 3)


def test_write_callbacks(tmp_path):
    calls = []
    options = tf.train.CheckpointOptions(experimental_write_callbacks=[calls.append, lambda: calls.append(0)])
    assert calls == [Checkpoint().save(tmp_path / "c", options), 0]


def test_name_based_checkpoint(tmp_path):
    SaveV2(f"{tmp_path}/c", ["scope/w", "late"], ["", ""], [1.0, 2.0], 7)
    model = tf.Module()
    model.w = tf.Variable([0.0, 0.0], name="scope/w")
    status = Checkpoint(model=model).restore(tmp_path / "c")
    model.more = [tf.Variable(0, name="late")]
    status.assert_consumed()
    assert (model.w.numpy().tolist(), int(model.more[0])) == ([1.0, 2.0], 7)
    model.extra = tf.Variable(0, name="extra")
    with pytest.raises(AssertionError, match="extra"):
        status.assert_consumed()


def test_slices_and_shards(tmp_path):
    whole = np.arange(24).reshape(4, 6)
    shards = [ShardedFilename(f"{tmp_path}/temp/part", n, 2) for n in range(2)]
    SaveV2(shards[0], ["w", "w"], ["4 6 0,1:-", "4 6 1,3:0,2"], whole[:1], whole[1:, :2])
    SaveV2(shards[1], ["w", "s"], ["4 6 1,3:2,4", ""], whole[1:, 2:], "text")
    with pytest.raises(tf.errors.DataLossError, match=r"'w'.*gaps"):
        tf.train.load_variable(shards[0].numpy(), "w")
    prefix = f"{tmp_path}/c"
    MergeV2Checkpoints(tf.stack(shards), prefix)
    assert sorted(os.listdir(tmp_path)) == ["c.data-00000-of-00002", "c.data-00001-of-00002", "c.index"]
    assert tf.train.list_variables(prefix) == [("s", []), ("w", [4, 6])]
    np.testing.assert_array_equal(tf.train.load_variable(prefix, "w:0"), whole)
    part, text = RestoreV2(prefix, ["w", "s"], ["4 6 0,2:1,3", ""], dtypes=(tf.int64, tf.string))
    assert (part.numpy().tolist(), text.numpy()) == (whole[:2, 1:4].tolist(), b"text")
    with pytest.raises(tf.errors.InvalidArgumentError, match="does not lie"):
        RestoreV2(prefix, ["w"], ["4 6 3,2:-"], dtypes=(tf.int64,))


def test_ops_that_write_files_say_so():
    assert all([tf.print, tf.io.write_file])  # loads their ops
    assert all(registry[name].may_write_files({}) for name in ("SaveV2", "MergeV2Checkpoints", "WriteFile"))
    assert registry["PrintV2"].may_write_files({"output_stream": "file:///log"})
    assert not registry["PrintV2"].may_write_files({"output_stream": "stderr"})
    assert not RestoreV2.may_write_files({})


def test_views(tmp_path):
    model = tf.Module()
    model.a, model.b = tf.Variable(1), [tf.Variable(2)]
    view = tf.train.CheckpointView(Checkpoint(model).write(tmp_path / "c"))
    del model.b
    model.c = tf.Variable(3)
    matched, only_stored, only_live = view.diff(model)
    assert (list(matched), only_stored, only_live[0] is model.c) == ([0, 1], [2, 3], True)
    assert list(tf.train.TrackableView.children(model)) == ["a", "c"]


def test_manager(tmp_path):
    seen, files = programs.managed(tf, tmp_path)
    assert seen[:9] == ["init", None, "run-1", None, None, "run-2", None, "run-5", None]
    assert [name for name in files if name.endswith(".index")] == ["run-10.index", "run-4.index"]


def test_manager_preserves_a_checkpoint_every_n_hours(tmp_path, monkeypatch):
    clock = [1e9]
    monkeypatch.setattr("time.time", lambda: clock[0])
    manager = tf.train.CheckpointManager(Checkpoint(), tmp_path, 1, keep_checkpoint_every_n_hours=2)
    for _ in range(6):
        clock[0] += 3600
        manager.save()
    assert sorted(path.stem for path in tmp_path.glob("*.index")) == ["ckpt-2", "ckpt-4", "ckpt-6"]


def test_a_directory_can_be_moved(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    assert Checkpoint().save("bare") == "bare-1"
    assert tf.train.latest_checkpoint(".") == "./bare-1"
    Checkpoint().save(tmp_path / "a[1]" / "c")
    os.rename("a[1]", "b[é]")
    assert tf.train.latest_checkpoint("b[é]") == "b[é]/c-1"
    assert tf.train.latest_checkpoint("nowhere") is None


def test_checkpoints_iterator(tmp_path):
    checkpoint = Checkpoint()
    first = checkpoint.save(tmp_path / "c")
    paths = tf.train.checkpoints_iterator(tmp_path, timeout=0)
    assert next(paths) == first
    assert [checkpoint.save(tmp_path / "c")] == list(paths)
