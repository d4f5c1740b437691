"""Pipelines survive being sent, and their parts give exactly their elements."""

import collections
import itertools
import pickle

import pytest

import everflow as tf
from everflow._src.core.tensor import wrap
from everflow._src.distribute.service import dynamic, splitting
from everflow._src.distribute.tasks import pickling
from support.dataset_catalogue import PIPELINES, failing
from support.pipelines import drain

D = tf.data.Dataset
DRAWING = {"map random", "map random cut", "map random branch", "map random shape", "global seed"}
FAILING_IN_GROUPS = {"take errors", "batch errors"}


def stage_of(dataset):
    return dataset._variant_tensor._value


def read(like, stage):
    dataset = tf.data.DatasetSpec(like.element_spec)._from_components(wrap(stage, tf.variant))
    return list(map(repr, drain(tf, iter(dataset))))


@pytest.mark.slow
@pytest.mark.parametrize("name", PIPELINES)
def test_every_pipeline_can_be_sent_and_split(name):
    dataset = PIPELINES[name](tf)
    sent = pickling.dumps(stage_of(dataset))
    wanted = read(dataset, stage_of(dataset))
    assert read(dataset, pickle.loads(sent)) == wanted
    pickling.dumps(stage_of(dataset))  # also with all that a pass has left in it
    if name in DRAWING | FAILING_IN_GROUPS or dataset.cardinality() == tf.data.INFINITE_CARDINALITY:
        return
    parts = splitting.parts(pickle.loads(sent), 3)
    assert sorted(element for part in parts for element in read(dataset, part)) == sorted(wanted)
    counters = collections.defaultdict(itertools.count)
    dealer = dynamic.Dealer(lambda *key: next(counters[key]), seed=1)
    assert sorted(read(dataset, dynamic.dealt(pickle.loads(sent), dealer))) == sorted(wanted)


def lines(folder):
    for number in range(6):
        (folder / f"{number}.txt").write_text(f"{number}a\n{number}b\n")
    return D.list_files(str(folder / "*.txt"), seed=1)


@pytest.mark.parametrize(
    ("make", "count"),
    [
        (lambda _: D.range(50).map(lambda x: x % 7).batch(4).skip(1).take(9).prefetch(1), 4),
        (lambda _: D.range(50).shuffle(9, seed=1).filter(lambda x: x > 3).repeat(2), 4),
        (lambda _: D.zip(D.counter(), D.range(9)).concatenate(D.range(2).enumerate()), 4),
        (lambda folder: lines(folder).interleave(tf.data.TextLineDataset), 4),
        (lambda folder: tf.data.TextLineDataset([name.numpy() for name in lines(folder)]), 4),
        (lambda _: failing(tf).ignore_errors(), 4),
        (lambda _: failing(tf).take(5).ignore_errors(), 1),
        (lambda _: failing(tf).batch(2).ignore_errors(), 1),
        (lambda _: D.range(50).filter(lambda x: x > 3).batch(4), 1),
        (lambda _: D.range(0), 1),
    ],
)
def test_what_is_split(tmp_path, make, count):
    dataset = make(tmp_path)
    parts = splitting.parts(stage_of(dataset), 4)
    assert len(parts) == count
    found = [element for part in parts for element in read(dataset, part)]
    assert sorted(found) == sorted(read(dataset, stage_of(dataset)))


@pytest.mark.slow
def test_a_long_function_is_sent_without_recursing_along_it():
    def long(x):
        for _ in range(1200):
            x = tf.negative(x)
        return x

    dataset = D.range(2).map(tf.autograph.experimental.do_not_convert(long))
    assert read(dataset, pickle.loads(pickling.dumps(stage_of(dataset)))) == ["0", "1"]
