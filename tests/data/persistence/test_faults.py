"""Writers that die, run out of disk or race. Forks come from a new interpreter, which has no threads."""

import concurrent.futures
import errno
import itertools
import os
import signal
import sys
from pathlib import Path

import pytest

import everflow as tf
from everflow._src.storage import bundle, local
from support.processes import run_python
from support.stored_datasets import numbers, run_names

D = tf.data.Dataset
OLD, NEW = [*range(6)], [*range(100, 109)]
SYSTEM_CALLS = ("open", "write", "fsync", "replace", "remove", "unlink", "mkdir", "rmdir", "ftruncate")


def before_each_operation(patch, action):
    """Calls `action` before each change to the filesystem, and half way through each write."""

    def wrapped(real, name):
        def call(*args, **kwargs):
            action()
            if name == "write" and len(args[1]) > 1:
                half = len(args[1]) // 2
                real(args[0], args[1][:half])
                if hasattr(args[0], "flush"):
                    args[0].flush()
                action()
                return half + (real(args[0], args[1][half:]) or 0)
            return real(*args, **kwargs)

        return call

    for owner, name in [*((os, name) for name in SYSTEM_CALLS), (local._LocalWriter, "write")]:
        patch(owner, name, wrapped(getattr(owner, name), name))


class Save:
    """The new data also has another spec and compression."""

    def __init__(self, root):
        self.root = root
        D.range(6).save(root, "GZIP")

    def write(self):
        D.range(100, 109, output_type=tf.int32).save(self.root, shard_func=lambda x: x % 6)

    def read(self):
        return sorted(numbers(D.load(self.root)))

    def check_clean(self):
        assert sorted(os.listdir(self.root)) == [
            "dataset_spec.pb",
            run_names(self.root)[0],
            "snapshot.metadata",
        ]


class Snapshot:
    def __init__(self, root):
        self.root = root
        self.source = root.with_suffix(".txt")
        for values in (OLD, NEW):
            self.source.write_text("\n".join(map(str, values)))
            if values is OLD:
                self.write()

    def write(self):
        rows = tf.data.TextLineDataset(str(self.source)).map(lambda s: tf.strings.to_number(s, tf.int64))
        assert len(list(rows.snapshot(self.root, shard_func=lambda x: x % 6))) in (len(OLD), len(NEW))

    read = Save.read

    def check_clean(self):
        (folder,) = self.root.iterdir()
        assert sorted(os.listdir(folder)) == [run_names(folder)[0], "snapshot.metadata"]


class Cache:
    def __init__(self, root):
        self.root = root

    def write(self):
        assert numbers(D.range(100, 109).cache(self.root / "c")) == NEW

    def read(self):
        return numbers(D.range(100, 109).cache(self.root / "c")) if bundle.exists(self.root / "c") else OLD

    def check_clean(self):
        assert set(os.listdir(self.root)) - {"c.everflow.json"} == {"c.data-00000-of-00001", "c.index"}


def in_child(work):
    if (child := os.fork()) == 0:
        status = 1
        try:
            work()
            status = 0
        except BaseException:
            sys.excepthook(*sys.exc_info())
        finally:
            os._exit(status)
    return child


def status_of(child):
    return os.waitstatus_to_exitcode(os.waitpid(child, 0)[1])


def kill_at_every_point(root):
    """Prints how many writers were killed."""
    os.fsync = lambda descriptor: None  # It is slow, and a kill loses nothing that it would have kept.
    tf.get_logger().setLevel("ERROR")
    kills = 0
    for kind in (Save, Snapshot, Cache):
        seen = []
        for point in itertools.count():
            case, steps = kind(root / f"{kind.__name__}{point}"), itertools.count()

            def doomed(case=case, steps=steps, point=point):
                before_each_operation(
                    setattr, lambda: next(steps) == point and signal.raise_signal(signal.SIGKILL)
                )
                case.write()

            if (status := status_of(in_child(doomed))) == 0:
                break
            assert status == -signal.SIGKILL
            seen.append(case.read())
            case.write()
            assert case.read() == NEW
            case.check_clean()
        assert seen == [OLD] * seen.count(OLD) + [NEW] * seen.count(NEW) and OLD in seen and NEW in seen
        kills += len(seen)
    print(kills)


def save_and_load(root, writer):
    for _ in range(5):
        D.range(30).map(lambda x: x * 0 + writer).save(
            root, shard_func=lambda x: tf.random.uniform([], 0, 3, "int64")
        )
        values = numbers(D.load(root))
        assert values == values[:1] * 30
        assert numbers(D.range(30).snapshot(root.with_name("snapshot"))) == [*range(30)]
        assert numbers(D.range(30).cache(root.with_name("cache"))) == [*range(30)]


def race_in_processes(root):
    children = [in_child(lambda n=n: save_and_load(root / "d", n)) for n in range(4)]
    assert list(map(status_of, children)) == [0] * 4


def run_alone(function, root):
    result = run_python(__file__, function.__name__, root, PYTHONPATH=Path(__file__).parents[2])
    assert result.returncode == 0, result.stderr[-3000:]
    return result.stdout


def test_a_killed_writer_leaves_old_or_new_and_the_next_cleans_up(tmp_path):
    assert int(run_alone(kill_at_every_point, tmp_path)) >= 200


def test_racing_processes(tmp_path):
    run_alone(race_in_processes, tmp_path)


def test_racing_threads(tmp_path):
    with concurrent.futures.ThreadPoolExecutor(4) as pool:
        list(pool.map(lambda n: save_and_load(tmp_path / "d", n), range(4)))
    D.range(1).save(tmp_path / "d")
    assert len(run_names(tmp_path / "d")) == 1


@pytest.mark.parametrize("kind", [Save, Snapshot, Cache])
def test_a_full_disk_raises_and_leaves_old_or_new(tmp_path, kind):
    failures = 0
    for room in range(20):
        case, steps = kind(tmp_path / str(room)), itertools.count()

        def fsync(descriptor, steps=steps, room=room):
            if next(steps) >= room:
                raise OSError(errno.ENOSPC, "No space left on device")

        with pytest.MonkeyPatch.context() as patch:
            patch.setattr(os, "fsync", fsync)
            try:
                case.write()
                break
            except tf.errors.ResourceExhaustedError:
                failures += 1
        assert case.read() in (OLD, NEW)
        case.write()
        case.check_clean()
    assert failures > 2 and case.read() == NEW


@pytest.mark.skipif(not os.path.exists("/dev/full"), reason="needs a device that is always full")
def test_a_shard_that_cannot_be_written_leaves_the_old_data(tmp_path, monkeypatch):
    case, real = Save(tmp_path), local.LocalFileSystem.open_write
    monkeypatch.setattr(local.LocalFileSystem, "open_write", lambda self, *_: real(self, "/dev/full"))
    with pytest.raises(tf.errors.ResourceExhaustedError):
        case.write()
    assert case.read() == OLD
    case.check_clean()


@pytest.mark.parametrize("error", [ValueError, KeyboardInterrupt])
def test_a_source_that_raises_leaves_the_old_data(tmp_path, error):
    def source():
        yield 1
        raise error

    case = Save(tmp_path)
    with pytest.raises(tf.errors.InvalidArgumentError if error is ValueError else error):
        D.from_generator(source, tf.int64).save(tmp_path)
    assert case.read() == OLD
    case.check_clean()


if __name__ == "__main__":
    globals()[sys.argv[1]](Path(sys.argv[2]))
