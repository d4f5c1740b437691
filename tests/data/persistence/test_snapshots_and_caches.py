import functools
import logging
import shutil

import numpy as np
import pytest

import everflow as tf
from everflow._src.data import positions
from support.mutations import mutations
from support.pipelines import drain
from support.processes import output_of
from support.stored_datasets import contents, kinds, numbers, run_names, shard_files

D = tf.data.Dataset
SCALAR = tf.TensorSpec([], tf.int64)

stores = pytest.mark.parametrize("store", [D.snapshot, D.cache], ids=["snapshot", "cache"])


@stores
def test_every_kind_of_element_is_stored(tmp_path, store):
    for name, dataset in kinds(tf).items():
        stored = store(dataset, tmp_path / name)
        assert contents(tf, stored) == contents(tf, stored) == contents(tf, dataset), name


@stores
def test_only_a_whole_pass_is_kept_and_then_used(tmp_path, store):
    calls = []

    def source():
        calls.append(1)
        yield from range(5)

    def build():
        return store(D.from_generator(source, output_signature=SCALAR), tmp_path / "s")

    assert numbers(build().take(2)) == [0, 1]
    assert not [path for path in tmp_path.rglob("*") if path.is_file()]
    assert numbers(build().repeat(2)) == [*range(5)] * 2
    assert numbers(build()) == [*range(5)]
    assert len(calls) == 2


@stores
def test_a_pass_of_known_length_need_not_ask_for_its_end(tmp_path, store):
    stored = store(D.range(50).shuffle(50), tmp_path / "s")
    assert numbers(stored.take(50)) == numbers(stored)


@stores
def test_a_pass_with_an_error_is_not_kept(tmp_path, store):
    stored = store(D.from_tensor_slices(["1", "x", "3"]).map(tf.strings.to_number), tmp_path / "s")
    assert drain(tf, iter(stored)) == drain(tf, iter(stored)) == [1, "InvalidArgumentError", 3]


def test_a_snapshot_has_shard_and_reader_functions(tmp_path):
    stored = D.range(6).snapshot(tmp_path, "GZIP", lambda s: s.flat_map(lambda x: x), lambda x: x % 2)
    assert (numbers(stored), numbers(stored)) == ([0, 1, 2, 3, 4, 5], [0, 2, 4, 1, 3, 5])
    shard_files(tmp_path)[0].unlink()
    with pytest.raises(tf.errors.DataLossError, match=r"00000000\.shard"):
        list(stored)


def test_a_miss_names_what_changed(tmp_path, caplog):
    scale = tf.Variable(2, dtype=tf.int64)
    stored = D.range(3).map(lambda x: x * scale).snapshot(tmp_path)
    assert numbers(stored) == [0, 2, 4]
    scale.assign(3)
    assert numbers(stored) == [0, 3, 6]
    assert "in the values captured by the function of stage 2 (Map)." in caplog.text
    assert numbers(D.range(3).map(lambda x: x + scale).snapshot(tmp_path)) == [3, 4, 5]
    assert "in the function of stage 2 (Map)" in caplog.text


def test_a_variable_that_changes_during_the_pass_keeps_it_out(tmp_path):
    scale = tf.Variable(1, dtype=tf.int64)
    stored = D.range(3).map(lambda x: x * scale).snapshot(tmp_path)
    iterator = iter(stored)
    next(iterator), next(iterator)
    scale.assign(5)
    assert int(next(iterator)) == 10
    scale.assign(1)
    assert numbers(stored) == [0, 1, 2]


def warmed(dataset):
    list(dataset)
    return dataset


READERS = {
    "named": lambda path: tf.data.TextLineDataset(path),
    "interleaved": lambda path: D.list_files(path).interleave(tf.data.TextLineDataset, 2, 1, 2),
    "mapped": lambda path: D.from_tensors(path).map(tf.io.read_file, 2).prefetch(1),
    "matched": lambda path: D.from_tensors(path).flat_map(D.list_files).map(tf.io.read_file),
    "cached": lambda path: warmed(D.from_tensors(path).map(tf.io.read_file, 2).cache()),
    "snapshotted": lambda path: D.from_tensors(path).map(tf.io.read_file).snapshot(path + ".inner"),
}


@pytest.mark.parametrize("reader", READERS.values(), ids=READERS)
def test_a_changed_file_is_read_again_once(tmp_path, reader, caplog):
    source = tmp_path / "lines.txt"
    for text in (b"old", b"newer"):
        source.write_bytes(text)
        caplog.clear()
        assert list(reader(str(source)).snapshot(tmp_path / "s").as_numpy_iterator()) == [text]
    assert "lines.txt" in caplog.text
    (written,) = shard_files(tmp_path / "s")
    assert list(reader(str(source)).snapshot(tmp_path / "s").as_numpy_iterator()) == [b"newer"]
    assert shard_files(tmp_path / "s") == [written]


def test_old_elements_from_a_cache_do_not_pass_for_those_of_the_new_file(tmp_path):
    source = tmp_path / "lines.txt"
    source.write_bytes(b"old")
    cached = warmed(tf.data.TextLineDataset(source).cache())
    source.write_bytes(b"newer")
    list(cached.snapshot(tmp_path / "s"))
    rebuilt = tf.data.TextLineDataset(source).cache().snapshot(tmp_path / "s")
    assert list(rebuilt.as_numpy_iterator()) == [b"newer"]


def test_a_snapshot_follows_the_save_that_it_loads(tmp_path):
    for count in (2, 0, 3):
        D.range(count).save(tmp_path / "d")
        assert numbers(D.load(tmp_path / "d").snapshot(tmp_path / "s")) == [*range(count)]
    assert len(run_names(tmp_path / "s")) == 1


class Source:
    def __init__(self, count):
        self.count, self.calls = count, 0

    def __call__(self):
        self.calls += 1
        yield from range(self.count)


class Copier:
    def __init__(self, items):
        self.items = items

    def __call__(self):
        items = []
        items.extend(self.items)
        return items


def look_alikes(n):
    """Generators that depend on `n` only through a class, or by a name that seems to be assigned."""

    class Worded:
        word = "a" * n

        def __call__(self):
            yield len(self.word)

    class Lazy:
        @functools.cached_property
        def count(self):
            return n

        def __call__(self):
            yield self.count

    def indexed():
        row, start = [0] * 5, 1
        row[start + n] = 1
        return row

    def assigned():
        holder = Source(0)
        holder.n = n
        yield holder.n

    return [Worded(), Lazy(), Copier([n]), indexed, assigned]


def test_fingerprints_tell_pipelines_apart():
    def generated(function):
        return D.from_generator(function, output_signature=SCALAR)

    def variants(n):
        table, items = np.arange(5000) * n, [n]
        return [
            D.range(n),
            D.range(9).shuffle(3, seed=n),
            D.from_tensor_slices(table),
            D.from_tensors({"k" * n: 1}),
            D.from_tensor_slices(["a" * n, "a" * (3 - n)]),
            D.range(3).map(lambda x: tf.gather(table, x)),
            D.range(3).map(lambda x: tf.cond(x > 0, lambda: x + n, lambda: x)),
            D.range(3).flat_map(lambda x: D.range(x).map(lambda y: y * n)),
            D.range(3).map(lambda x: tf.py_function(lambda y: y * n, [x], tf.int64)),
            D.range(3).map(lambda x: tf.numpy_function(np.negative if n == 1 else np.abs, [x], tf.int64)),
            generated(lambda: items),
            *map(generated, look_alikes(n)),
            generated(Source(n)),
        ]

    first, again, second = ([int(each.fingerprint()) for each in variants(n)] for n in (1, 1, 2))
    assert first == again
    assert len({*first, *second}) == 2 * len(first)
    used = generated(Source(1))
    list(used)
    assert used.fingerprint() == first[-1]
    assert (used.fingerprint().dtype, used.fingerprint().shape) == (tf.uint64, ())


def test_fingerprints_are_the_same_in_every_process():
    code = """
        import everflow as tf
        v = tf.Variable(1.0)
        words = {"a", "b", "c"}
        ds = tf.data.Dataset.from_generator(lambda: (w for w in words if w in {"a", "b"}), tf.string)
        ds = ds.map(lambda w: {"w": tf.py_function(len, [[w]], tf.int32), "r": tf.random.normal([]) * v})
        print(int(ds.shuffle(3).fingerprint()))
    """
    assert output_of(code, PYTHONHASHSEED=1) == output_of(code, PYTHONHASHSEED=2)


def test_a_cache_goes_by_its_name_and_warns(tmp_path, caplog):
    list(D.range(3).cache(tmp_path / "c"))
    assert numbers(D.range(3).cache(tmp_path / "c")) == [0, 1, 2]
    assert not [record for record in caplog.records if record.levelno >= logging.WARNING]
    assert numbers(D.range(5).cache(tmp_path / "c")) == [0, 1, 2]
    assert "the stop of stage 1 (Range)" in caplog.text
    with pytest.raises(tf.errors.InvalidArgumentError, match="Delete its files"):
        list(D.from_tensors(1.0).cache(tmp_path / "c"))


def test_damage_to_a_cache_never_changes_the_elements(tmp_path):
    cached = kinds(tf)["ragged"].cache(tmp_path / "c")
    wanted = contents(tf, cached)
    for path in list(tmp_path.iterdir()):
        data = path.read_bytes()
        for changed in mutations(data, 50):
            path.write_bytes(changed)
            try:
                assert contents(tf, cached) == wanted
            except tf.errors.DataLossError as error:
                assert str(tmp_path) in error.message
        path.write_bytes(data)


def _shuffled():
    return D.range(6).shuffle(6, seed=1).map(lambda x: (x, tf.as_string(x)))


RESUMED = {
    "load": lambda path: D.load(path.with_name("saved")),
    "load_shuffled": lambda path: D.load(
        path.with_name("saved"), reader_func=lambda s: s.shuffle(3, seed=2).interleave(lambda x: x, 2, 1, 2)
    ),
    "snapshot": lambda path: _shuffled().snapshot(path),
    "sharded": lambda path: _shuffled().snapshot(path, "GZIP", shard_func=lambda x, _: x % 2),
    "cache": lambda path: _shuffled().cache(path / "c"),
}


@pytest.mark.parametrize("build", RESUMED.values(), ids=RESUMED)
def test_restoring_at_any_step_goes_on_identically(tmp_path, build):
    _shuffled().save(tmp_path / "saved", "SNAPPY", lambda x, _: x % 3)
    path = tmp_path / "stored"
    wanted = drain(tf, iter(build(path).repeat(2)))
    for step in range(len(wanted) + 1):
        shutil.rmtree(path, ignore_errors=True)
        first = iter(build(path).repeat(2))
        drain(tf, first, step)
        saved = positions.to_bytes(first._get_state())
        del first
        second = iter(build(path).repeat(2))
        second._set_state(positions.from_bytes(saved))
        assert drain(tf, second) == wanted[step:], step


def test_a_position_deep_in_a_shard_is_restored(tmp_path):
    D.range(100_000).map(lambda x: (x, x, x)).save(tmp_path, "GZIP")
    first, second = (iter(D.load(tmp_path).map(lambda x, *_: x).batch(40_000)) for _ in range(2))
    next(first)
    second._set_state(saved := first._get_state())
    assert np.array_equal(np.concatenate(list(second)), np.arange(40_000, 100_000))
    del first, second
    D.range(100_000).map(lambda x: (x, x, x)).save(tmp_path)
    with pytest.raises(tf.errors.FailedPreconditionError, match="written again"):
        iter(D.load(tmp_path).map(lambda x, *_: x).batch(40_000))._set_state(saved)
