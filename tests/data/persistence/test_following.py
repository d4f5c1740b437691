"""Reading a distributed snapshot that is not finished."""

import shutil
import threading

import pytest

import everflow as tf
from support.stored_datasets import numbers, write_distributed

D = tf.data.Dataset


@pytest.fixture
def growing(tmp_path):
    """A snapshot with the chunk [0, 1], and a function that brings [2, 3], [4] and DONE."""
    whole, path = tmp_path / "whole", tmp_path / "growing"
    write_distributed(whole, tf.TensorSpec([], tf.int64), [[[0, 1], [4]], [[2, 3]]])
    (path / "chunks").mkdir(parents=True)

    def bring(*names):
        for name in names or ("chunks/chunk_1_0_2", "chunks/chunk_0_1_1", "DONE"):
            (whole / name).rename(path / name)

    bring("snapshot.metadata", "chunks/chunk_0_0_2")
    return path, bring


def test_elements_are_given_before_the_end_and_later_ones_are_waited_for(growing):
    path, bring = growing
    dataset = D.load(path, wait=True)
    assert dataset.cardinality() == tf.data.UNKNOWN_CARDINALITY
    iterator = iter(dataset.map(lambda x: x + 1))
    assert [int(next(iterator)), int(next(iterator))] == [1, 2]
    threading.Timer(0.05, bring).start()
    assert list(map(int, iterator)) == [3, 4, 5]
    assert numbers(dataset) == [0, 1, 2, 3, 4]


def test_a_reader_func_gets_the_chunks(growing):
    path, bring = growing
    dataset = D.load(path, reader_func=lambda chunks: chunks.shard(2, 1).flat_map(lambda c: c), wait=True)
    bring()
    assert numbers(dataset) == [2, 3]


def test_a_position_is_restored_after_the_snapshot_has_grown(growing, tmp_path):
    path, bring = growing
    first, second = (iter(D.load(path, wait=True)) for _ in range(2))
    next(first)
    saved = tf.train.Checkpoint(iterator=first).save(str(tmp_path / "position"))
    bring()
    tf.train.Checkpoint(iterator=second).restore(saved)
    assert list(map(int, second)) == [1, 2, 3, 4]


@pytest.mark.parametrize(
    ("event", "error", "words"),
    [
        (lambda p, _: (p / "ERROR").write_text('code: 5 message: "no x"'), "NotFoundError", "no x"),
        (lambda p, _: (p / "ERROR").write_text('code: 11 message: "end"'), "UnknownError", "end"),
        (lambda p, _: shutil.rmtree(p), "AbortedError", "removed"),
        (lambda p, bring: (bring(), (p / "chunks/chunk_0_0_2").unlink()), "DataLossError", "chunk_0_0_"),
    ],
)
def test_a_snapshot_that_cannot_be_completed_never_looks_complete(growing, event, error, words):
    path, bring = growing
    plain, ignoring = iter(D.load(path, wait=True)), iter(D.load(path, wait=True).ignore_errors())
    for iterator in (plain, ignoring, plain, ignoring):
        next(iterator)
    event(path, bring)
    for iterator in (plain, ignoring):
        with pytest.raises(getattr(tf.errors, error), match=words):
            next(iterator)
        with pytest.raises(tf.errors.CancelledError, match=words):
            next(iterator)
