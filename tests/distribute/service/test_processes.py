"""Dispatchers and workers in processes of their own, some of which are killed."""

import importlib
import os
import signal
import subprocess
import sys
import time

import numpy as np
import pytest

import everflow as tf
from everflow._src.distribute.service import snapshot_streams, snapshots
from support import certificates
from support.processes import free_port
from support.services import wait_until
from support.stored_datasets import numbers

D = tf.data.Dataset
save = tf.data.experimental.distributed_save
service = tf.data.experimental.service

STOCK_DASK = """
import sys, distributed
options = {"host": "127.0.0.1", "dashboard_address": "127.0.0.1:0", "worker_dashboard_address": "127.0.0.1:0"}
with distributed.LocalCluster(n_workers=1, protocol="tcp", processes=False, **options) as cluster:
    print(cluster.scheduler_address, flush=True)
    sys.stdin.read()
"""


def with_stops(batches, folder, *stops):
    """The first worker to come to each stop writes its process id to a file of that name, and hangs."""

    def pass_on(batch):
        for stop in stops:
            if stop in batch and not (folder / str(stop)).exists():
                (folder / "pid").write_text(str(os.getpid()))
                (folder / "pid").rename(folder / str(stop))
                time.sleep(600)
        return batch

    return batches.map(lambda batch: tf.ensure_shape(tf.numpy_function(pass_on, [batch], tf.int64), [None]))


def chunk_versions(path):
    stats = {
        name: tf.io.gfile.stat(f"{path}/chunks/{name}") for name in tf.io.gfile.listdir(f"{path}/chunks")
    }
    return {name: stat.mtime_nsec for name, stat in stats.items()}


@pytest.mark.servers
@pytest.mark.timeout(400)
def test_a_million_elements_reach_minio_once_with_a_worker_killed_twice(s3, processes, tmp_path, monkeypatch):
    monkeypatch.setattr(snapshot_streams, "CHUNK_BYTES", 200_000)
    monkeypatch.setattr(snapshots, "FEWEST_PARTS", 8)
    count, stops = 1_000_000, (120_000, 740_000)  # Each is late in its stream, after some of its chunks.
    address = processes.serve("dispatcher").address
    workers = [processes.worker(address) for _ in range(2)]
    save(with_stops(D.range(count).batch(5000), tmp_path, *stops).unbatch(), s3, address)
    follower = iter(D.load(s3).batch(1000))
    followed, kept = [next(follower).numpy()], {}
    for stop in stops:
        wait_until((tmp_path / str(stop)).exists, 200)
        pid = int((tmp_path / str(stop)).read_text())
        kept = chunk_versions(s3) | kept
        assert any(name.startswith(f"chunk_{stop * 8 // count}_0_") for name in kept)
        assert not tf.io.gfile.exists(f"{s3}/DONE")
        next(worker for worker in workers if worker.process.pid == pid).kill()
        workers.append(processes.worker(address))
    followed += [batch.numpy() for batch in follower]
    for batches in (followed, list(D.load(s3).batch(50_000).as_numpy_iterator())):
        np.testing.assert_array_equal(np.sort(np.concatenate(batches)), np.arange(count))
    assert kept.items() <= chunk_versions(s3).items()


@pytest.mark.slow
def test_a_snapshot_outlives_its_dispatcher_and_workers(processes, tmp_path, monkeypatch):
    for name, value in certificates.make(tmp_path / "tls").items():
        monkeypatch.setenv(name, value)
    monkeypatch.setattr(snapshot_streams, "CHUNK_BYTES", 300)
    monkeypatch.setattr(snapshots, "FEWEST_PARTS", 4)
    path, port = tmp_path / "snapshot", free_port()
    options, address = ("--port", port, "--work-dir", tmp_path / "work"), f"localhost:{port}"
    dispatcher, worker = processes.serve("dispatcher", *options), processes.worker(address)
    assert dispatcher.address == f"tls://127.0.0.1:{port}"
    save(with_stops(D.range(400).batch(10), tmp_path, 250).unbatch(), path, address)
    wait_until((tmp_path / "250").exists)
    kept = chunk_versions(path)
    dispatcher.kill()
    worker.kill()
    dispatcher, worker = processes.serve("dispatcher", *options), processes.worker(address)
    assert sorted(numbers(D.load(path))) == list(range(400))
    assert kept and kept.items() <= chunk_versions(path).items()
    for served in (worker, dispatcher):
        served.process.send_signal(signal.SIGTERM)
        assert served.process.wait(100) == 0 and not served.ready_file.exists()
        assert "Traceback" not in served.output


@pytest.mark.slow
def test_a_fresh_worker_runs_what_a_function_captured(running, processes, tmp_path, monkeypatch):
    class Model(tf.Module):
        def __init__(self):
            self.weight = tf.Variable(3.0)

        @tf.function(input_signature=[tf.TensorSpec([], tf.float32)])
        def __call__(self, x):
            return tf.while_loop(lambda y: y < 10, lambda y: [y * self.weight + 1], [x])[0]

    model = Model()
    tf.saved_model.save(model, str(tmp_path / "model"))
    loaded = tf.saved_model.load(str(tmp_path / "model"))
    table = tf.lookup.StaticHashTable(tf.lookup.KeyValueTensorInitializer(["1", "2"], [10, 20]), -1)
    clipped = tf.custom_gradient(lambda x: (x * x, lambda g: tf.minimum(g * 2 * x, 3.0)))
    (tmp_path / "lines").write_text("0\n1\n2\n")

    def features(line):
        x = tf.strings.to_number(line)
        with tf.GradientTape() as tape:
            tape.watch(x)
            y = clipped(x)
        doubled = tf.py_function(lambda x: tf.add(x, x) * model.weight, [x], tf.float32)
        spectrum = tf.abs(tf.signal.rfft(tf.fill([4], x)))[0]
        return table.lookup(line), model(x), loaded(x), tape.gradient(y, x), doubled, spectrum

    dataset = tf.data.TextLineDataset(str(tmp_path / "lines")).map(features)
    with running(0) as target:
        worker = processes.worker(target)
        on_worker = service.distribute("parallel_epochs", target)
        assert list(dataset.apply(on_worker).as_numpy_iterator()) == list(dataset.as_numpy_iterator())
        alias = D.from_generator(lambda: [importlib.import_module("tensorflow") is tf], tf.bool)
        assert numbers(alias.apply(on_worker)) == [1]
        with pytest.raises(tf.errors.FailedPreconditionError, match="not shared by all workers"):
            save(dataset, f"ram://{tmp_path.name}", target)
        (tmp_path / "only_here.py").write_text("def items():\n    yield 1\n")
        monkeypatch.syspath_prepend(tmp_path)
        with pytest.raises(tf.errors.FailedPreconditionError, match=r"worker lacks code.*only_here"):
            list(D.from_generator(importlib.import_module("only_here").items, tf.int64).apply(on_worker))
    assert worker.process.wait(100) == 1 and "lost its dispatcher" in worker.output


@pytest.mark.slow
def test_the_address_of_a_dask_cluster_is_a_service(tmp_path):
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "text": True}
    with subprocess.Popen([sys.executable, "-c", STOCK_DASK], **pipes) as cluster:
        address = cluster.stdout.readline().strip()
        save(D.range(100), tmp_path, address)
        assert sorted(numbers(D.load(tmp_path))) == list(range(100))
        assert numbers(D.range(3).apply(service.distribute("parallel_epochs", address))) == [0, 1, 2]


@pytest.mark.slow
def test_serve_says_why_it_cannot_start(processes):
    worker = processes.worker(f"localhost:{free_port()}", "--timeout", 0.5)
    assert worker.process.wait(100) == 1 and "Could not start a worker" in worker.output
