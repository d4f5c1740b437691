import numpy as np
import pytest

import everflow as tf
from support.stored_datasets import COMPRESSIONS, contents, kinds, numbers, shard_files, write_foreign_save

D = tf.data.Dataset
SCALAR = tf.TensorSpec([], tf.int64)


@pytest.mark.parametrize("compression", COMPRESSIONS)
def test_saves_go_both_ways(oracle, tmp_path, compression):
    def exchange(tf, root):
        found = {}
        for name, dataset in kinds(tf).items():
            dataset.save(f"{root}/theirs/{name}", compression)
            loaded = tf.data.Dataset.load(f"{root}/ours/{name}", compression=compression)
            found[name] = contents(tf, loaded), loaded.element_spec == dataset.element_spec
        return found

    datasets = kinds(tf)
    for name, dataset in datasets.items():
        dataset.save(tmp_path / "ours" / name, compression)
    for name, found in oracle.run(exchange, str(tmp_path)).items():
        wanted = contents(tf, datasets[name])
        assert found == (wanted, True), name
        assert contents(tf, D.load(tmp_path / "theirs" / name)) == wanted, name


def test_large_tensors_and_shards_go_both_ways(oracle, tmp_path):
    def build(tf):
        return tf.data.Dataset.range(7).map(lambda i: tf.range(50_000, dtype=tf.int64) + i)

    def exchange(tf, root):
        build(tf).save(f"{root}/theirs", "SNAPPY", lambda x: x[0] % 3 - 1)
        return list(tf.data.Dataset.load(f"{root}/ours", compression="SNAPPY").as_numpy_iterator())

    build(tf).save(tmp_path / "ours", "SNAPPY", lambda x: x[0] % 3 - 1)
    read = oracle.run(exchange, str(tmp_path))
    assert len(read) == 7
    assert np.array_equal(read, list(D.load(tmp_path / "theirs").as_numpy_iterator()))


def test_caches_go_both_ways(oracle, tmp_path):
    def exchange(tf, root):
        found = {}
        for name, dataset in kinds(tf).items():
            list(dataset.cache(f"{root}/theirs_{name}"))
            found[name] = contents(tf, dataset.take(0).cache(f"{root}/ours_{name}"))
        return found

    datasets = kinds(tf)
    for name, dataset in datasets.items():
        list(dataset.cache(tmp_path / f"ours_{name}"))
    for name, found in oracle.run(exchange, str(tmp_path)).items():
        theirs = datasets[name].take(0).cache(tmp_path / f"theirs_{name}")
        assert found == contents(tf, theirs) == contents(tf, datasets[name]), name


def test_snapshots_go_both_ways(oracle, tmp_path):
    def exchange(tf, theirs, ours):
        list(tf.data.Dataset.range(9).snapshot(theirs))
        spec = (tf.TensorSpec([], tf.int64),) * 2
        return [int(x) for _, x in tf.data.Dataset.load(ours, spec, "SNAPPY")]

    list(D.range(5, 9).snapshot(tmp_path / "ours"))
    (ours,) = (tmp_path / "ours").iterdir()
    assert oracle.run(exchange, str(tmp_path / "theirs"), str(ours)) == [5, 6, 7, 8]
    first = shard_files(tmp_path / "theirs")[0]
    for folder in first.parents[1], first.parents[2], first.parents[3]:
        assert numbers(D.load(folder, SCALAR)) == [*range(9)]


@pytest.mark.parametrize("compression", [None, "GZIP", "SNAPPY"])
def test_version_1_files_are_read(oracle, tmp_path, compression):
    def write(tf, root):
        from tensorflow.python.data.experimental.ops import snapshot

        rows = tf.data.Dataset.range(5).map(lambda i: (i, tf.strings.as_string([i])))
        list(rows.apply(snapshot.legacy_snapshot(root, compression=compression)))

    oracle.run(write, str(tmp_path))
    loaded = D.load(tmp_path, (SCALAR, tf.TensorSpec([1], tf.string)))
    assert contents(tf, loaded) == [(i, [b"%d" % i]) for i in range(5)]


def test_tensorflow_agrees_on_hand_built_version_1_files(oracle, tmp_path):
    write_foreign_save(tmp_path, SCALAR, [[1, 2], [3]], version=1)
    read = oracle.run(lambda tf, root: [int(x) for x in tf.data.Dataset.load(root)], str(tmp_path))
    assert read == numbers(D.load(tmp_path))


def test_a_distributed_snapshot_is_read(isolated_oracle, tmp_path):
    def write(tf, root):
        service = tf.data.experimental.service
        dispatcher = service.DispatchServer(
            service.DispatcherConfig(work_dir=root + "w", fault_tolerant_mode=True)
        )
        address = dispatcher.target.split("://")[1]
        worker = service.WorkerServer(service.WorkerConfig(address, heartbeat_interval_ms=50))
        tf.data.experimental.distributed_save(tf.data.Dataset.range(20), root, address)
        read = [int(x) for x in tf.data.Dataset.load(root, wait=True)]
        worker._stop()
        dispatcher._stop()
        return read

    assert isolated_oracle.run(write, str(tmp_path / "d")) == numbers(D.load(tmp_path / "d"))
