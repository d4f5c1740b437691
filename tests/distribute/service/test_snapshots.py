"""`distributed_save`, with servers in this process."""

import time
from pprint import pformat

import pytest

import everflow as tf
from everflow._src.cli.main import main
from everflow._src.distribute.service import snapshots
from support.services import wait_until
from support.stored_datasets import COMPRESSIONS, contents, kinds, numbers

D = tf.data.Dataset
save = tf.data.experimental.distributed_save
service = tf.data.experimental.service


@pytest.fixture(autouse=True)
def few_parts(monkeypatch):
    monkeypatch.setattr(snapshots, "FEWEST_PARTS", 4)
    monkeypatch.setattr(snapshots, "PARTS_PER_THREAD", 0)


def test_a_snapshot_has_tensorflows_layout(target, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    save(D.range(100).map(lambda x: x * 2), ".", target.split("://")[1])
    assert sorted(numbers(D.load(tmp_path))) == list(range(0, 200, 2))
    assert {path.name for path in (tmp_path / "chunks").iterdir()} == {f"chunk_{i}_0_25" for i in range(4)}
    assert 'compression: "SNAPPY"' in (tmp_path / "snapshot.metadata").read_text()
    assert len(D.load(tmp_path)) == 100
    assert main(["verify", str(tmp_path)]) == 0
    with pytest.raises(tf.errors.AlreadyExistsError, match="finished snapshot"):
        save(D.range(3), tmp_path, target)


@pytest.mark.slow
def test_every_kind_of_element_comes_back(target, tmp_path):
    for name, dataset in {**kinds(tf), "no elements": D.range(0)}.items():
        save(dataset, tmp_path / name, target)
        found = contents(tf, D.load(tmp_path / name))
        assert sorted(map(pformat, found)) == sorted(map(pformat, contents(tf, dataset))), name


def test_tensorflow_loads_it(target, tmp_path, oracle):
    def rows(tf, dataset):
        return sorted((int(e["n"]), e["text"].numpy(), e["rows"].to_list()) for e in dataset)

    dataset = D.range(40).map(
        lambda n: {"n": n, "text": tf.strings.as_string(n), "rows": tf.ragged.range([n % 3, 1])}
    )
    for compression in [*COMPRESSIONS, "AUTO"]:
        path = str(tmp_path / str(compression))
        save(dataset, path, target, compression)
        # TensorFlow may start to read before it is finished.
        assert oracle.run(lambda tf, path: rows(tf, tf.data.Dataset.load(path)), path) == rows(tf, dataset)


def test_a_failed_snapshot_goes_on_from_its_chunks(target, tmp_path):
    path, late = tmp_path / "snapshot", tmp_path / "late"

    def checked(x):
        if x == 30:
            wait_until(lambda: len(list((path / "chunks").iterdir())) == 3)
            late.read_text()
        return x

    dataset = D.range(40).map(lambda x: tf.numpy_function(checked, [x], tf.int64))
    save(dataset, path, target)
    with pytest.raises((ValueError, tf.errors.UnknownError), match=r"failed.*FileNotFoundError"):
        list(D.load(path))
    with pytest.raises(ValueError, match="FileNotFoundError"):
        D.load(path)
    kept = {chunk: chunk.stat().st_mtime_ns for chunk in (path / "chunks").iterdir()}
    with pytest.raises(tf.errors.AlreadyExistsError, match="another pipeline"):
        save(dataset.take(39), path, target)
    late.touch()
    save(dataset, path, target)
    assert sorted(numbers(D.load(path))) == list(range(40))
    assert len(kept) == 3 and {chunk: chunk.stat().st_mtime_ns for chunk in kept} == kept


def test_a_stopped_dispatcher_leaves_a_snapshot_for_the_next(running, tmp_path):
    path, config = tmp_path / "snapshot", {"work_dir": tmp_path / "work", "fault_tolerant_mode": True}
    with running(0, **config) as target:
        save(D.range(20), path, target)
        service.register_dataset(target, D.range(3), dataset_id="kept")
        with pytest.raises(tf.errors.AlreadyExistsError, match="being written"):
            save(D.range(20), path, target)
        following = D.load(path)
    assert not (path / "ERROR").exists()
    with running(1, **config) as target:
        assert sorted(numbers(following)) == list(range(20))
        assert numbers(service.from_dataset_id("parallel_epochs", target, "kept")) == [0, 1, 2]
        wait_until(lambda: not list(tmp_path.glob("work/*/snapshot-*")))


def test_what_cannot_be_saved_is_refused(target, tmp_path):
    with pytest.raises(tf.errors.InvalidArgumentError, match="infinite"):
        save(D.counter(), tmp_path, target)
    with pytest.raises(ValueError, match="data_service_address"):
        save(D.range(1), tmp_path, "")
    assert not list(tmp_path.iterdir())
    D.range(3).save(tmp_path)
    with pytest.raises(tf.errors.AlreadyExistsError, match="other data"):
        save(D.range(1), tmp_path, target)
    assert numbers(D.load(tmp_path)) == [0, 1, 2]


def test_a_pipeline_that_cannot_be_split_is_saved_with_a_warning(target, tmp_path, caplog):
    save(D.from_generator(lambda: range(5), tf.int64).map(lambda x: x + 1), tmp_path, target)
    assert numbers(D.load(tmp_path)) == [1, 2, 3, 4, 5]
    assert "cannot be split at its Generator stage" in caplog.text


@pytest.mark.slow
def test_a_worker_that_is_stopped_hands_its_part_on(running, tmp_path):
    def slowly(x):
        (tmp_path / "begun").touch()
        time.sleep(0 if (tmp_path / "hurry").exists() else 0.05)
        return x

    with running(0) as target:
        worker = service.WorkerServer(service.WorkerConfig(target))
        save(D.range(2000).map(lambda x: tf.numpy_function(slowly, [x], tf.int64)), tmp_path / "s", target)
        wait_until((tmp_path / "begun").exists)
        worker.stop()
        (tmp_path / "hurry").touch()
        worker = service.WorkerServer(service.WorkerConfig(target))
        assert sorted(numbers(D.load(tmp_path / "s"))) == list(range(2000))
