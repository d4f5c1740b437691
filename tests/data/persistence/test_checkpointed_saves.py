"""`Dataset.save(checkpoint_args=...)`."""

import os
import shutil

import pytest

import everflow as tf
from support.stored_datasets import numbers, run_names

D = tf.data.Dataset


class Interrupted(BaseException):
    pass


class Steps:
    """A step counter that stops the save once it has counted to `limit`."""

    def __init__(self, limit=None, then=lambda: None):
        self.count, self.limit, self.then = 0, limit, then

    def assign_add(self, delta):
        self.count += delta
        if self.limit is not None and self.count >= self.limit:
            self.then()
            raise Interrupted

    def __int__(self):
        return self.count


def source(size=40):
    return D.range(size).shuffle(9, seed=1).map(lambda x: x * 100 + tf.random.uniform([], 0, 99, "int64", 3))


def save(root, dataset, steps, compression=None):
    arguments = {"directory": root / "steps", "max_to_keep": 2, "checkpoint_interval": 5}
    dataset.save(root / "d", compression, lambda x: x % 3, arguments | {"step_counter": steps})
    return steps.count


def interrupt(root, dataset, limit, compression=None):
    with pytest.raises(Interrupted):
        save(root, dataset, Steps(limit), compression)


def saved(root):
    return sorted(numbers(D.load(root / "d")))


@pytest.mark.parametrize("compression", [None, "GZIP", "SNAPPY"])
def test_an_interrupted_save_goes_on_and_the_old_data_stays_until_then(tmp_path, compression):
    D.range(3).save(tmp_path / "d")
    for _ in range(2):  # Each gets as far as its checkpoint after 11 elements.
        interrupt(tmp_path, source(), 16, compression)
        assert saved(tmp_path) == [0, 1, 2]
    assert save(tmp_path, source(), Steps(), compression) == 40 - 22
    assert saved(tmp_path) == sorted(numbers(source()))
    assert len(run_names(tmp_path / "d")) == 1


def test_an_unseeded_shuffle_loses_and_repeats_nothing(tmp_path):
    interrupt(tmp_path, D.range(40).shuffle(40), 16)
    assert save(tmp_path, D.range(40).shuffle(40), Steps()) == 29
    assert saved(tmp_path) == [*range(40)]


@pytest.mark.parametrize("compression", [None, "GZIP", "SNAPPY"])
def test_what_was_half_written_after_the_checkpoint_is_left_out(tmp_path, compression):
    def copy_as_a_kill_leaves_it():
        shutil.copytree(tmp_path / "d", tmp_path / "killed")
        for path in (tmp_path / "killed").rglob("*.snapshot"):
            path.write_bytes(path.read_bytes() + b"\0\0\0")

    with pytest.raises(Interrupted):
        save(tmp_path, source(), Steps(16, copy_as_a_kill_leaves_it), compression)
    shutil.rmtree(tmp_path / "d")
    os.rename(tmp_path / "killed", tmp_path / "d")
    assert save(tmp_path, source(), Steps(), compression) == 29
    assert saved(tmp_path) == sorted(numbers(source()))


def test_a_checkpoint_that_no_longer_holds_is_not_used(tmp_path):
    interrupt(tmp_path, D.from_tensor_slices(tf.range(100, 140)), 16)
    assert save(tmp_path, D.from_tensor_slices(tf.range(40)), Steps()) == 40
    assert saved(tmp_path) == [*range(40)]
    assert save(tmp_path, D.from_tensor_slices(tf.range(40)), Steps()) == 40  # The last one was finished.
    for damage in (lambda path: path.write_bytes(b"x"), lambda path: shutil.rmtree(path.parents[1])):
        shutil.rmtree(tmp_path / "d")
        interrupt(tmp_path, source(), 16)
        damage(next((tmp_path / "d").rglob("*.snapshot")))
        assert save(tmp_path, source(), Steps()) == 40
        assert saved(tmp_path) == sorted(numbers(source()))


def test_each_element_is_a_step(tmp_path):
    D.range(4).save(tmp_path / "d", checkpoint_args={"directory": tmp_path / "all", "max_to_keep": 9})
    assert len(list((tmp_path / "all").glob("*.index"))) == 4
    steps = tf.Variable(0)
    some = {"directory": tmp_path / "some", "max_to_keep": 9, "step_counter": steps, "checkpoint_interval": 5}
    D.range(12).save(tmp_path / "d", checkpoint_args=some)
    assert (int(steps), len(list((tmp_path / "some").glob("*.index")))) == (12, 3)
    with pytest.raises(ValueError, match="must not include 'checkpoint'"):
        D.range(4).save(tmp_path / "d", checkpoint_args={"checkpoint": tf.train.Checkpoint()})
