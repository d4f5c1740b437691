"""Random access, SQL, the debug mode and other small parts of `tf.data.experimental`."""

import sqlite3
import threading
from contextlib import closing

import pytest

import everflow as tf
from everflow._src.data import debugging
from support.dataset_catalogue import PIPELINES, numbers, ragged, slices
from support.pipelines import drain, plain

extra = tf.data.experimental


def accessible(tf):
    ten = numbers(tf, 10)
    return [
        ten.skip(2).take(7).shard(2, 1).repeat(2).prefetch(1).with_options(tf.data.Options()),
        tf.data.Dataset.zip(ten.map(lambda x: {"a": x * x}, 2), slices(tf, list("abc"))).batch(2),
        ten.take(1).concatenate(numbers(tf, 0)).concatenate(ten.skip(8)),
        ten.filter(lambda x: x > 6).cache(),
        slices(tf, ragged(tf)).batch(3),
    ]


def test_at_gives_each_element_and_no_others():
    for dataset in [*accessible(tf), numbers(tf, 3).enumerate()]:
        wanted = drain(tf, iter(dataset))
        assert [plain(tf, extra.at(dataset, index)) for index in range(len(wanted))] == wanted
        for index in (-1, len(wanted)):
            with pytest.raises(tf.errors.OutOfRangeError):
                extra.at(dataset, index)
    assert extra.at(numbers(tf, 10**15).map(tf.negative), 10**14) == -(10**14)
    unseeded = numbers(tf, 9).shuffle(2)
    assert sorted(int(extra.at(unseeded, index)) for index in range(9)) == [*range(9)]
    with pytest.raises(tf.errors.UnimplementedError, match="`Filter`"):
        extra.at(numbers(tf, 3).filter(lambda x: x > 0), 0)
    with pytest.raises(tf.errors.FailedPreconditionError, match="infinite"):
        extra.at(numbers(tf, 3).repeat(), 0)


def first_three(tf):
    datasets = [*accessible(tf)[:4], numbers(tf, 20).shuffle(3, seed=1).batch(7)]
    return [[plain(tf, tf.data.experimental.at(each, index)) for index in (1, 0, 1)] for each in datasets]


def test_at_matches_tensorflow(oracle):
    assert first_three(tf) == oracle.run(first_three)


@pytest.fixture
def database(tmp_path):
    path = str(tmp_path / "odd ?name#.db")
    rows = [(1, "x"), (300.7, None), ("12ab", b"\xff"), (None, 2.5), (2**40 + 5, 7), (-1, 1e20)]
    with closing(sqlite3.connect(path)) as connection, connection:
        connection.execute("CREATE TABLE t (a, b)")
        connection.executemany("INSERT INTO t VALUES (?, ?)", rows)
    return path


def queried(tf, path):
    kinds = (tf.string, tf.int8, tf.uint16, tf.int64, tf.bool, tf.float64)
    datasets = [tf.data.experimental.SqlDataset("sqlite", path, "SELECT * FROM t;", (k, k)) for k in kinds]
    return [(repr(dataset), drain(tf, iter(dataset))) for dataset in datasets]


def test_sql_values_are_converted_as_in_tensorflow(oracle, database):
    assert queried(tf, database) == oracle.run(queried, database)


def test_a_query_is_read_and_resumed(database):
    dataset = extra.SqlDataset("sqlite", database, "SELECT a, b FROM t", (tf.int32, tf.string))
    iterator, restored = dataset.as_numpy_iterator(), dataset.as_numpy_iterator()
    assert next(iterator) == (1, b"x")
    restored.restore(iterator.save())
    assert list(restored) == [(300, b""), (12, b"\xff"), (0, b"2.5"), (5, b"7"), (-1, b"1.0e+20")]


def test_a_query_cannot_write_and_mistakes_are_named(database, tmp_path):
    def read(query, driver="sqlite", path=database, kind=tf.int32):
        return list(extra.SqlDataset(driver, path, query, (kind,)))

    other = tmp_path / "other.db"
    for query in ("DELETE FROM t RETURNING a", f"VACUUM INTO '{other}'", f"ATTACH '{other}' AS o", "selec"):
        with pytest.raises(tf.errors.UnknownError, match="only reads"):
            read(query)
    with pytest.raises(tf.errors.NotFoundError, match=r"other\.db"):
        read("SELECT 1", path=other)
    assert len(read("SELECT a FROM t")) == 6 and not other.exists()
    for words, arguments in (
        ("2 columns", {}),
        ("mysql", {"driver": "mysql"}),
        ("float32", {"kind": "float32"}),
    ):
        with pytest.raises(tf.errors.InvalidArgumentError, match=words):
            read("SELECT * FROM t", **arguments)


@pytest.fixture
def debug_mode(monkeypatch):
    monkeypatch.setattr(debugging, "_enabled", False)  # and so again afterwards
    return extra.enable_debug_mode


def test_in_debug_mode_functions_run_eagerly_on_this_thread(debug_mode):
    seen = []

    def function(x):
        if tf.executing_eagerly():
            seen.append((int(x), threading.get_ident()))
        return x * 2

    debug_mode()
    iterator = iter(numbers(tf, 9).map(function, 4).prefetch(3))
    assert [int(next(iterator)) for _ in range(2)] == [0, 2]
    assert seen == [(0, threading.get_ident()), (1, threading.get_ident())]


def test_debug_mode_changes_no_element(debug_mode):
    names = ["map nest", "map sparse", "filter", "scan growing", "flat_map", "window reduce", "ragged_batch"]
    wanted = [drain(tf, iter(PIPELINES[name](tf))) for name in names]
    debug_mode()
    assert [drain(tf, iter(PIPELINES[name](tf))) for name in names] == wanted


def test_a_shard_hint_is_refused_only_when_it_is_read():
    dataset = numbers(tf, 3).shard(extra.SHARD_HINT, extra.SHARD_HINT)
    with pytest.raises(tf.errors.FailedPreconditionError, match="SHARD_HINT"):
        list(dataset)


def test_elements_are_copied_only_to_the_cpu():
    assert drain(tf, iter(numbers(tf, 2).apply(extra.copy_to_device("/cpu:0")))) == [0, 1]
    with pytest.raises(tf.errors.UnimplementedError, match="gpu"):
        extra.copy_to_device("/gpu:0")


def test_a_saver_keeps_the_place_of_an_iterator(tmp_path):
    v1 = tf.compat.v1
    with tf.Graph().as_default():
        iterator = v1.data.make_initializable_iterator(numbers(tf, 9))
        v1.add_to_collection(v1.GraphKeys.SAVEABLE_OBJECTS, extra.make_saveable_from_iterator(iterator))
        following, saver = iterator.get_next(), v1.train.Saver()
        with v1.Session() as session:
            session.run(iterator.initializer)
            assert [session.run(following) for _ in range(2)] == [0, 1]
            path = saver.save(session, str(tmp_path / "place"))
        with v1.Session() as session:
            session.run(iterator.initializer)
            saver.restore(session, path)
            assert session.run(following) == 2
    with pytest.raises(ValueError, match="'warn', 'ignore' or 'fail'"):
        extra.make_saveable_from_iterator(iterator, "maybe")
