"""The commit protocols on object stores, with writers that are killed or that race."""

import itertools
import json
import os
import re
import signal
import subprocess
import sys
import threading
import time
import traceback
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest

import everflow as tf
from everflow._src.cli.main import main
from everflow._src.saving.checkpoint import reader as checkpoint_reader
from everflow._src.storage import files
from everflow._src.storage.filesystem import FOLDER_MARKER, LOCKS
from everflow._src.storage.objects.cloud import CloudBucket
from support.commits import KINDS, NEW, OLD, Managed, SavedDataset

servers = pytest.mark.servers
CHANGES = ("put", "put_if", "put_stream", "copy", "delete")


def write_until(kind, root, version, point):
    """Kills this process after its change number `point`, claims aside. A delete goes key by key."""
    steps = itertools.count()

    def counted(real):
        def change(bucket, key, *arguments):
            result = real(bucket, key, *arguments)
            if LOCKS not in str(key) and next(steps) == point:
                signal.raise_signal(signal.SIGKILL)
            return result

        return change

    for name in CHANGES:
        setattr(CloudBucket, name, counted(getattr(CloudBucket, name)))
    delete = CloudBucket.delete
    CloudBucket.delete = lambda bucket, keys: [delete(bucket, [key]) for key in keys]
    KINDS[kind](root).write(version)


def fork_writers(warm_up):
    """Starts one writer for each line of input. This process leaves S3 alone, so its children may use it."""
    tf.get_logger().setLevel("ERROR")
    for name, kind in KINDS.items():
        kind(f"{warm_up}/{name}").write(OLD)
    for line in sys.stdin:
        if (child := os.fork()) == 0:
            try:
                write_until(*json.loads(line))
            except BaseException:
                traceback.print_exc()
                os._exit(1)
            os._exit(0)
        print(os.waitstatus_to_exitcode(os.waitpid(child, 0)[1]), flush=True)


@pytest.fixture(scope="module")
def doomed_writer(minio, tmp_path_factory):
    kept = {name: value for name, value in os.environ.items() if not name.startswith(("AWS_", "S3_"))}
    environment = kept | minio.environment | {"PYTHONPATH": str(Path(__file__).parents[1])}
    command = [sys.executable, __file__, tmp_path_factory.mktemp("warm-up")]
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
    with subprocess.Popen(command, env=environment, text=True, **pipes) as parent:

        def run(*arguments):
            print(json.dumps(arguments), file=parent.stdin, flush=True)
            return int(parent.stdout.readline())

        yield run


@servers
@pytest.mark.parametrize("kind", KINDS)
def test_a_killed_writer_leaves_old_or_new_and_the_next_cleans_up(kind, s3, minio, doomed_writer):
    seen = []
    for point in itertools.count():
        if point == 0 or kind == "Cache":  # The others start from what the last round left.
            stored, old = KINDS[kind](f"{s3}/{point}/data"), OLD
            stored.prepare()
        if (status := doomed_writer(kind, stored.root, old + 1, point)) == 0:
            break
        assert status == -signal.SIGKILL
        seen.append(stored.read() - old)
        old += 1
        stored.write(old)
        assert stored.read() == old
        if kind == "Cache":  # A finished cache is read without the lock that would clear away a dead claim.
            files.lock(stored.root).close()
        keys = [key for key in minio.keys(stored.root) if not key.endswith(FOLDER_MARKER)]
        assert [key for key in keys if not re.fullmatch(stored.files, key)] == [], point
        assert stored.count <= len(keys) <= stored.count + 1, (point, keys)
    assert seen == sorted(seen) and {*seen} == {0, 1}


@pytest.mark.parametrize("kind", ["SavedDataset", "Cache", "Checkpoint", "Managed", "SavedModel"])
def test_racing_writers_and_readers(kind, remote):
    stored = KINDS[kind](remote)
    stored.prepare()
    versions = itertools.count(NEW)
    writing = threading.Event()
    writing.set()

    def read():
        seen = {stored.read()}
        while writing.is_set():
            seen.add(stored.read())
            time.sleep(0.01)
        return seen

    with ThreadPoolExecutor(5) as pool:
        readers = [pool.submit(read) for _ in range(2)]
        try:
            list(pool.map(lambda _: stored.write(next(versions)), range(6)))
        finally:
            writing.clear()
        assert set.union(*(reader.result() for reader in readers)) <= {*range(OLD, NEW + 6)}
    assert stored.read() >= NEW


def test_a_reader_of_a_directory_goes_on_when_the_latest_checkpoint_is_retired(remote, monkeypatch):
    stored, open_bundle = Managed(remote), checkpoint_reader.open_bundle
    stored.prepare()

    def overtaken(*arguments):
        monkeypatch.setattr(checkpoint_reader, "open_bundle", open_bundle)
        stored.write(NEW)
        return open_bundle(*arguments)

    monkeypatch.setattr(checkpoint_reader, "open_bundle", overtaken)
    assert stored.read() == NEW


def test_a_loaded_dataset_and_an_open_checkpoint_outlast_their_replacement(remote):
    tf.data.Dataset.range(3).save(f"{remote}/data")
    tf.train.Checkpoint(v=tf.Variable(tf.ones(2_000_000))).write(f"{remote}/c")
    loaded, reader = tf.data.Dataset.load(f"{remote}/data"), tf.train.load_checkpoint(f"{remote}/c")
    elements = iter(loaded)
    next(elements)
    tf.data.Dataset.range(7, 9).save(f"{remote}/data")
    tf.train.Checkpoint(v=tf.Variable(tf.zeros(2_000_000))).write(f"{remote}/c")
    assert [int(x) for x in elements] == [1, 2]
    assert reader.get_tensor("v/.ATTRIBUTES/VARIABLE_VALUE").min() == 1


def test_a_writer_that_was_taken_for_dead_cannot_commit(remote):
    stored = SavedDataset(remote)
    stored.prepare()

    def lose_claims():
        yield 5
        bucket, key = files.resolve(remote)[0]._place(remote)
        bucket.delete([name for name, _ in bucket.under(key) if LOCKS in name])

    with pytest.raises(tf.errors.AbortedError, match=r"lock on .* was lost"):
        tf.data.Dataset.from_generator(lose_claims, output_signature=tf.TensorSpec([], tf.int64)).save(remote)
    assert stored.read() == OLD


def test_inspect_and_verify_take_urls(remote, capsys):
    for name, kind in KINDS.items():
        kind(f"{remote}/{name}").write(NEW)
    with tf.io.TFRecordWriter(f"{remote}/records") as writer:
        writer.write(b"record")
    kinds = {
        "SavedDataset": "saved dataset",
        "Snapshot": "snapshot",
        "Cache/c": "dataset cache",
        "Checkpoint/c": "checkpoint",
        "Managed": "checkpoint",
        "SavedModel": "SavedModel",
        "records": "TFRecord",
    }
    for path, kind in kinds.items():
        assert main(["inspect", f"{remote}/{path}"]) == 0
        assert kind in capsys.readouterr().out.replace(path, "", 1)
        assert main(["verify", f"{remote}/{path}"]) == 0
    files.write_atomic(f"{remote}/Checkpoint/c.data-00000-of-00001", bytes(999))
    assert main(["verify", f"{remote}/Checkpoint/c"]) == 1


def open_in_tensorflow(tf, folder):
    model = tf.saved_model.load(f"{folder}/SavedModel")
    key = "first/.ATTRIBUTES/VARIABLE_VALUE"
    return [
        *(int(version) for _, version in tf.data.Dataset.load(f"{folder}/SavedDataset")),
        *(int(version) for version in tf.data.Dataset.from_tensor_slices([0]).cache(f"{folder}/Cache/c")),
        *(int(tf.train.load_variable(f"{folder}/{name}", key)) for name in ("Checkpoint/c", "Managed")),
        *(int(model.version()), int(model.first)),
    ]


@servers
def test_a_folder_copied_down_opens_in_tensorflow(s3, minio, tmp_path, oracle):
    for name, kind in KINDS.items():
        kind(f"{s3}/{name}").prepare()
        kind(f"{s3}/{name}").write(NEW)
    minio.download(s3, tmp_path)
    assert oracle.run(open_in_tensorflow, str(tmp_path)) == [NEW] * 16


if __name__ == "__main__":
    fork_writers(sys.argv[1])
