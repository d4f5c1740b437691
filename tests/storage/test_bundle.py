import os
import shutil
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

import everflow as tf
from everflow._src.storage import bundle, files, table
from support.mutations import mutations
from support.stored_arrays import described, sample_arrays, sample_variants


def named(arrays):
    return {b"tensor/%d" % index: array for index, array in enumerate(arrays)}


def write(prefix, arrays, num_shards=1):
    with bundle.BundleWriter(prefix, num_shards) as writer:
        for index, (key, array) in enumerate(arrays.items()):
            writer.add(key, array, shard=index % num_shards)


def read(prefix):
    with bundle.BundleReader(prefix) as reader:
        keys = reader.keys()
        return {key: reader.read(key) for key in keys}


def describe(arrays):
    return {key: described(array) for key, array in arrays.items()}


def version(number):
    return named([np.full(3, number), np.array(b"%d" % number, object)])


@pytest.mark.parametrize("num_shards", [1, 3])
def test_round_trip(tmp_path, num_shards):
    arrays = named([*sample_arrays(), sample_variants(), np.arange(20_000), *np.ones((50, 400))])
    write(tmp_path / "new[1]/b", arrays, num_shards)
    assert describe(read(tmp_path / "new[1]/b")) == describe(arrays)
    assert len(os.listdir(tmp_path / "new[1]")) == num_shards + 1


def test_keys_and_missing_files(tmp_path):
    prefix = tmp_path / "b"
    with pytest.raises(tf.errors.NotFoundError, match=r"b\.index"):
        bundle.BundleReader(prefix)
    with bundle.BundleWriter(prefix) as writer:
        writer.add("key", np.empty((0, 2), object), tf.variant)
        with pytest.raises(tf.errors.InvalidArgumentError, match="already taken"):
            writer.add("key", np.array(1))
        assert not bundle.exists(prefix)
    with bundle.BundleReader(prefix) as reader:
        assert bundle.exists(prefix) and "key" in reader and reader.info("key") == (tf.variant, (0, 2))
        with pytest.raises(tf.errors.NotFoundError, match="other"):
            reader.read("other")
    os.remove(f"{prefix}.data-00000-of-00001")
    with pytest.raises(tf.errors.DataLossError, match="00000-of-00001 is missing"):
        bundle.BundleReader(prefix)


def test_exception_leaves_the_old_bundle(tmp_path):
    write(tmp_path / "b", version(1))
    with pytest.raises(KeyError), bundle.BundleWriter(tmp_path / "b") as writer:
        writer.add("key", np.arange(100_000))
        raise KeyError
    assert describe(read(tmp_path / "b")) == describe(version(1))
    assert len(os.listdir(tmp_path)) == 2


@pytest.mark.parametrize("old_shards", [1, 2])
def test_crash_at_any_step_leaves_old_or_new(tmp_path, monkeypatch, old_shards):
    live, crashes = tmp_path / "live", []
    write(live / "b", version(1), old_shards)

    def copying_first(function):
        def step(*args):
            crashes.append(shutil.copytree(live, tmp_path / str(len(crashes))))
            return function(*args)

        return step

    with monkeypatch.context() as patch:
        for name in ("replace", "remove", "fsync"):
            patch.setattr(os, name, copying_first(getattr(os, name)))
        write(live / "b", version(2), 2)
    seen = [describe(read(folder / "b")) for folder in crashes]
    old, new = describe(version(1)), describe(version(2))
    assert old in seen and new in seen and seen == [old] * seen.count(old) + [new] * seen.count(new)
    for folder in crashes:
        write(folder / "b", version(3), 2)
        assert describe(read(folder / "b")) == describe(version(3))
        assert len(os.listdir(folder)) == 3


def test_readers_never_see_a_mix_of_racing_writers(tmp_path):
    versions = [describe(version(number)) for number in range(20)]
    write(tmp_path / "b", version(0))
    with ThreadPoolExecutor(3) as pool:
        writes = [pool.submit(write, tmp_path / "b", version(n), 1 + n % 2) for n in range(20)]
        while not all(future.done() for future in writes):
            assert describe(read(tmp_path / "b")) in versions
    assert [future.result() for future in writes] == [None] * 20


def test_any_change_to_the_data_is_noticed(tmp_path):
    arrays = named([np.arange(5), np.array([b"ab", b"", b"c"], object), sample_variants()])
    write(tmp_path / "b", arrays)
    path = tmp_path / "b.data-00000-of-00001"
    whole = path.read_bytes()
    for data in mutations(whole, 400):
        if not data.startswith(whole):
            path.write_bytes(data)
            with pytest.raises(tf.errors.DataLossError, match=path.name):
                read(tmp_path / "b")


def test_mutated_entries_raise_only_op_errors(tmp_path):
    write(tmp_path / "b", named([np.arange(5), np.array([b"ab", b"c"], object), sample_variants()]))
    index = tmp_path / "b.index"
    with files.open_read(index) as file:
        entries = dict(table.read_table(file, str(index)))
    refused = 0
    for key, value in entries.items():
        for data in mutations(value, 100):
            with files.open_write(index) as file:
                table.write_table(file, (entries | {key: data}).items())
            try:
                read(tmp_path / "b")
            except tf.errors.OpError:
                refused += 1
    assert refused > 300


def test_round_trips_with_tensorflow(oracle, tmp_path):
    def copy(tf, source, target):
        reader = tf.train.load_checkpoint(source)
        dtypes = reader.get_variable_to_dtype_map()
        names = {"tensor_names": list(dtypes), "shape_and_slices": [""] * len(dtypes)}
        values = tf.raw_ops.RestoreV2(prefix=source, dtypes=list(dtypes.values()), **names)
        tf.raw_ops.SaveV2(prefix=target, tensors=values, **names)

    arrays = named(sample_arrays()) | {b"%d" % n + b"k" * 500: np.array(n) for n in range(1500)}
    write(tmp_path / "ours", arrays, 3)
    oracle.run(copy, str(tmp_path / "ours"), str(tmp_path / "theirs"))
    assert describe(read(tmp_path / "theirs")) == describe(arrays)


def test_cached_variants_round_trip_with_tensorflow(oracle, tmp_path):
    def cached(tf, prefix, value):
        sparse = tf.sparse.from_dense([0, value])
        dataset = tf.data.Dataset.from_tensors((sparse, tf.ragged.constant([[value], []]))).cache(prefix)
        return [(tf.sparse.to_dense(first).numpy().tolist(), second.to_list()) for first, second in dataset]

    expected = oracle.run(cached, str(tmp_path / "theirs"), 7)
    write(tmp_path / "ours", read(tmp_path / "theirs"))
    assert oracle.run(cached, str(tmp_path / "ours"), 8) == expected
