import errno
import os
import subprocess
import sys
import threading

import pytest

import everflow as tf
from everflow._src.storage import files, patterns


def test_every_spelling_of_a_path(tmp_path):
    path = tmp_path / "é a"
    files.write_atomic(path, b"0123456789")
    for spelling in (path, str(path), bytes(path), f"file://{path}", f"file://localhost{path}"):
        assert files.read_bytes(spelling) == b"0123456789"
    with pytest.raises(tf.errors.UnimplementedError, match="scheme 'zz'"):
        files.exists("zz://bucket/key")
    with pytest.raises(tf.errors.InvalidArgumentError, match="zero byte"):
        files.read_bytes("a\0b")


def test_open_file_keeps_its_version(tmp_path):
    path = tmp_path / "file"
    files.write_atomic(path, b"0123456789")
    path.chmod(0o600)
    before = files.stat(path)
    with files.open_read(path) as reader:
        files.write_atomic(path, b"abcdefghij")
        assert (reader.read(2), reader.read_at(7, 2**60), reader.read()) == (b"01", b"789", b"23456789")
    assert files.stat(path).etag != before.etag
    assert path.stat().st_mode & 0o777 == 0o600


def test_atomic_write_syncs_file_then_renames_then_syncs_folder(tmp_path, monkeypatch):
    path = tmp_path / "file"
    synced = []
    monkeypatch.setattr(os, "fsync", lambda fd: synced.append((os.fstat(fd).st_ino, path.exists())))
    files.write_atomic(path, b"new")
    assert synced == [(path.stat().st_ino, False), (tmp_path.stat().st_ino, True)]


def test_failed_atomic_write_cannot_be_committed(tmp_path, monkeypatch):
    def full_disk(*_):
        raise OSError(errno.ENOSPC, "No space left on device")

    path = tmp_path / "file"
    path.write_bytes(b"old")
    writer = files.open_atomic(path)
    with monkeypatch.context() as patch:
        patch.setattr(os, "write", full_disk)
        with pytest.raises(tf.errors.ResourceExhaustedError, match="file; No space"):
            writer.write(bytes(1 << 20))
    with pytest.raises(tf.errors.FailedPreconditionError):
        writer.close()
    assert (os.listdir(tmp_path), path.read_bytes()) == (["file"], b"old")


def test_dropped_and_overlapping_atomic_writers(tmp_path):
    path = tmp_path / ("n" * 255)
    files.open_atomic(path).write(b"dropped")
    assert os.listdir(tmp_path) == []
    with files.open_atomic(path) as outer:
        outer.write(b"outer")
        files.write_atomic(path, b"inner")
        assert path.read_bytes() == b"inner"
    assert (os.listdir(tmp_path), path.read_bytes()) == ([path.name], b"outer")


OWNER = """
import os, sys
from everflow._src.storage import files
lock = files.lock(sys.argv[1])
writers = [files.open_atomic(sys.argv[1] + "/file") for _ in range(2)]
writers[0].write(bytes(1 << 20))
if os.fork() == 0:
    print("ready", flush=True)
sys.stdin.read()
"""


def test_killed_owner_leaves_no_lock_even_if_its_child_lives(tmp_path):
    path = tmp_path / "file"
    path.write_bytes(b"old")
    command = [sys.executable, "-c", OWNER, tmp_path]
    with subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE) as owner:
        assert owner.stdout.readline() == b"ready\n"
        assert files.try_lock(tmp_path, shared=True) is None
        owner.kill()
        owner.wait()
        assert files.try_lock(tmp_path) is not None
        assert (len(os.listdir(tmp_path)), path.read_bytes()) == (3, b"old")
        files.write_atomic(path, b"new")
    assert (os.listdir(tmp_path), path.read_bytes()) == (["file"], b"new")


def test_shared_locks_exclude_only_writers(tmp_path):
    with files.lock(tmp_path / "lock", shared=True):
        assert files.try_lock(tmp_path / "lock", shared=True) is not None
        assert files.try_lock(tmp_path / "lock") is None


def test_lock_excludes_while_holders_delete_it(tmp_path):
    counter = tmp_path / "counter"
    counter.write_text("0")

    def count():
        for _ in range(50):
            with files.lock(tmp_path / "lock"):
                counter.write_text(str(int(counter.read_text()) + 1))
                files.remove(tmp_path / "lock")

    threads = [threading.Thread(target=count) for _ in range(4)]
    for thread in threads:
        thread.start()
    for thread in threads:
        thread.join()
    assert counter.read_text() == "200"


def test_escaped_path_matches_only_itself(tmp_path):
    names = ["a*", "ab", "[ab]", "a", "?", "a\\b"]
    for name in names:
        (tmp_path / name).touch()
    for name in names:
        assert files.glob(patterns.escape(str(tmp_path / name))) == [str(tmp_path / name)]


def test_a_whole_file_is_read_in_four_system_calls(tmp_path):
    (tmp_path / "file").write_bytes(b"data")
    path, calls = str(tmp_path / "file"), []
    sys.setprofile(lambda _, event, function: event == "c_call" and calls.append(function))
    try:
        data = files.read_bytes(path)
    finally:
        sys.setprofile(None)
    names = [call.__name__ for call in calls if call.__module__ == "posix" and call is not os.fspath]
    assert (data, names) == (b"data", ["open", "fstat", "pread", "close"])


def test_a_whole_file_is_read_to_its_end_and_within_its_limit(tmp_path, monkeypatch):
    path = tmp_path / "file"
    path.write_bytes(b"data")
    assert files.read_limited(str(path), 4) == b"data"
    with pytest.raises(tf.errors.ResourceExhaustedError, match="4 bytes, over the limit of 3"):
        files.read_limited(str(path), 3)
    monkeypatch.setattr(os, "fstat", lambda _: os.stat_result([0] * 10))  # as the files of /proc say
    assert files.read_bytes(path) == b"data"
