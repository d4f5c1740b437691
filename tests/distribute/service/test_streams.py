"""The commit of chunks, without Dask: a writer may stop at any step, and two may run at once."""

import contextlib
import itertools

import pytest

import everflow as tf
from everflow._src.distribute.service import snapshot_folder, snapshot_streams, splitting
from everflow._src.saving import structures
from everflow._src.storage import files
from support.stored_datasets import numbers

D = tf.data.Dataset
STEPS = ("open_write", "put_if", "rename", "sync")


class Killed(BaseException):
    pass


def begin(path, dataset):
    """A job that ends a chunk after each block."""
    job_id, _ = snapshot_folder.begin(str(path), structures.to_bytes(dataset.element_spec), "SNAPPY", 0, 1)
    return snapshot_streams.Job(snapshot_folder.SnapshotFolder(str(path), job_id), "SNAPPY", 1, 60)


def write(job, dataset):
    snapshot_streams.write_stream(job, 0, dataset._variant_tensor._value, lambda: None)


def in_threes():
    return D.range(9).shuffle(4).batch(3).flat_map(D.from_tensor_slices)


@contextlib.contextmanager
def before_step(monkeypatch, number, action):
    """Gives a list, which is empty unless that step was reached."""
    counter, reached = itertools.count(), []

    def hooked(function):
        def call(*arguments):
            if next(counter) == number:
                reached.append(number)
                action()
            return function(*arguments)

        return call

    with monkeypatch.context() as patch:
        for name in STEPS:
            patch.setattr(files, name, hooked(getattr(files, name)))
        yield reached


def kill():
    raise Killed


@pytest.mark.slow
@pytest.mark.parametrize("event", ["kill", "rival"])
def test_each_element_is_written_once_whatever_happens_at_any_step(tmp_path, monkeypatch, event):
    for step in itertools.count():
        path, dataset = tmp_path / str(step), in_threes()
        job = begin(path, dataset)
        action = kill if event == "kill" else lambda job=job: write(job, in_threes())
        with before_step(monkeypatch, step, action) as reached, contextlib.suppress(Killed):
            write(job, dataset)
        kept = {chunk: chunk.stat().st_ino for chunk in (path / "chunks").iterdir()}
        write(job, in_threes())
        job.folder.finish(1)
        assert sorted(numbers(D.load(path))) == list(range(9)), step
        assert {chunk: chunk.stat().st_ino for chunk in kept} == kept
        if not reached:
            break
    assert len(kept) > 1 and step > 10


def test_seeded_draws_differ_between_streams(tmp_path):
    dataset = D.range(40).map(lambda _: tf.random.uniform([], 0, 2**60, tf.int64, seed=3))
    job = begin(tmp_path, dataset)
    for stream, part in enumerate(splitting.parts(dataset._variant_tensor._value, 4)):
        snapshot_streams.write_stream(job, stream, part, lambda: None)
    job.folder.finish(4)
    assert len(set(numbers(D.load(tmp_path)))) == 40


def test_a_lost_or_foreign_chunk_is_noticed(tmp_path):
    job = begin(tmp_path, in_threes())
    write(job, in_threes())
    job.folder.finish(1)
    last = max((tmp_path / "chunks").iterdir())
    last.rename(last.with_name("chunk_1_0_3"))
    with pytest.raises(tf.errors.DataLossError, match=f"{last.name} is missing"):
        D.load(tmp_path)
    last.write_bytes(last.with_name("chunk_1_0_3").read_bytes())
    with pytest.raises(tf.errors.DataLossError, match="chunk_1_0_3 is not part"):
        D.load(tmp_path)


def test_a_writer_stops_once_its_folder_belongs_to_another_job(tmp_path):
    job = begin(tmp_path / "s", in_threes())
    files.rmtree(tmp_path / "s")
    begin(tmp_path / "s", in_threes())
    with pytest.raises(tf.errors.AbortedError, match="removed"):
        write(job, in_threes())
    job.folder.fail(tf.errors.AbortedError(None, None, "late"))
    assert not list((tmp_path / "s" / "chunks").iterdir()) and not job.folder.has_failed()
