"""s3:// against MinIO, and against small servers that misbehave. All of them are on loopback."""

import contextlib
import http.server
import itertools
import random
import shutil
import socket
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
from everflow._src.storage import files
from everflow._src.storage.objects import cloud
from support.minio import ACCESS_KEY, BUCKET, SECRET_KEY
from support.processes import output_of

pytestmark = pytest.mark.servers

gfile, errors = tf.io.gfile, tf.errors
MIB = 1 << 20
DATA = random.Random(0).randbytes(23 * MIB)


@pytest.fixture(autouse=True)
def _small_parts(s3, monkeypatch):
    monkeypatch.setenv("S3_MULTI_PART_UPLOAD_CHUNK_SIZE", str(5 * MIB))


def test_2500_keys_under_one_prefix(s3, minio):
    client, prefix = minio.client(), s3.removeprefix(f"s3://{BUCKET}/")
    names = [f"part-{index:04d}" for index in range(2500)]
    with ThreadPoolExecutor(4) as pool:
        list(pool.map(lambda name: client.put(f"{prefix}/{name}", b"", use_multipart=False), names))
    assert gfile.listdir(s3) == names
    assert gfile.glob(f"{s3}/part-2*") == [f"{s3}/{name}" for name in names[2000:]]
    assert list(gfile.walk(s3)) == [(s3, [], names)]
    gfile.rmtree(s3)
    assert minio.keys(s3) == []


def test_odd_keys_are_stored_as_they_are(s3, minio):
    names = sorted(["a b", "a+b", "100%", "%20", "é/語"])
    for name in names:
        tf.io.write_file(f"{s3}/{name}", name)
    assert [key for key in minio.keys(s3) if ".everflow" not in key] == names
    with pytest.raises(errors.InvalidArgumentError, match="control characters"):
        gfile.exists(f"{s3}/line\nbreak")


def test_the_folder_markers_of_other_tools_are_folders(s3, minio):
    url = f"{minio.endpoint}/{s3.removeprefix('s3://')}/a/empty/"
    signing = ["--aws-sigv4", "aws:amz:us-east-1:s3", "--user", f"{ACCESS_KEY}:{SECRET_KEY}"]
    body = ["-X", "PUT", "-H", "Content-Length: 0", "-H", "x-amz-content-sha256: UNSIGNED-PAYLOAD"]
    subprocess.run(["curl", "-sSf", "--cacert", minio.authority, *signing, *body, url], check=True)
    assert list(gfile.walk(f"{s3}/a")) == [(f"{s3}/a", ["empty"], []), (f"{s3}/a/empty", [], [])]
    files.write_atomic(f"{s3}/a/empty/file", b"")
    gfile.rename(f"{s3}/a", f"{s3}/b")
    assert gfile.glob(f"{s3}/*/*/*") == [f"{s3}/b/empty/file"]


def test_a_large_file_is_uploaded_in_parts_and_can_be_flushed_and_added_to(s3):
    path = f"{s3}/file"
    with gfile.GFile(path, "wb") as file:
        file.write(DATA[: 12 * MIB])
        assert not gfile.exists(path)
        file.flush()
        assert gfile.stat(path).etag.endswith("-3")
        file.write(DATA[12 * MIB : -1])
    with gfile.GFile(path, "ab") as file:
        file.write(DATA[-1:])
    assert files.read_bytes(path) == DATA


def test_what_is_too_large_for_one_copy_request_is_streamed(s3, monkeypatch):
    monkeypatch.setattr(cloud, "_MAX_COPY_BYTES", 9)
    monkeypatch.delattr(cloud.obstore, "copy")
    files.write_atomic(f"{s3}/old", DATA)
    gfile.rename(f"{s3}/old", f"{s3}/new")
    assert (gfile.listdir(s3), files.read_bytes(f"{s3}/new")) == (["new"], DATA)


@pytest.mark.parametrize("end", ["abort", "drop", "too many parts"])
def test_an_upload_that_fails_is_aborted(end, s3, minio, monkeypatch):
    path, before = f"{s3}/file", minio.unfinished_uploads()
    files.write_atomic(path, b"old")
    monkeypatch.setattr(cloud, "_MAX_PARTS", 5)
    writer = files.open_atomic(path)
    writer.write(DATA)
    assert minio.unfinished_uploads() > before
    if end == "abort":
        writer.abort()
    elif end == "drop":
        del writer
    else:
        with pytest.raises(errors.ResourceExhaustedError, match="too many parts"), writer:
            writer.write(DATA)
    assert (minio.unfinished_uploads(), files.read_bytes(path)) == (before, b"old")


@contextlib.contextmanager
def serving(handler, monkeypatch):
    with http.server.ThreadingHTTPServer(("127.0.0.1", 0), handler) as server:
        threading.Thread(target=server.serve_forever, args=(0.05,)).start()
        try:
            monkeypatch.setenv("S3_ENDPOINT", f"http://127.0.0.1:{server.server_port}")
            yield server
        finally:
            server.shutdown()


class SlowParts(http.server.BaseHTTPRequestHandler):
    """Takes a while to store a part that it has received, and notes the order of events."""

    def reply(self, body=b""):
        self.send_response(200)
        self.send_header("ETag", '"0"')
        self.send_header("Content-Length", str(len(body)))
        self.end_headers()
        self.wfile.write(body)

    def do_HEAD(self):
        self.send_error(404)

    def do_GET(self):
        self.reply(b"<ListBucketResult></ListBucketResult>")

    def do_POST(self):
        self.rfile.read(int(self.headers.get("Content-Length", 0)))
        self.reply(b'<Result><UploadId>1</UploadId><ETag>"0"</ETag></Result>')

    def do_PUT(self):
        self.rfile.read(int(self.headers["Content-Length"]))
        self.server.events.append("received")
        self.server.has_part.set()
        time.sleep(0.5)
        self.server.events.append("stored")
        self.reply()

    def do_DELETE(self):
        self.server.events.append("aborted")
        self.reply()

    def log_message(self, *_):
        pass


@pytest.fixture
def slow_store(s3, monkeypatch):
    with serving(SlowParts, monkeypatch) as server:
        server.events, server.has_part = [], threading.Event()
        yield server


@pytest.mark.parametrize("end", ["abort", "too many parts"])
def test_an_abort_comes_after_the_parts_under_way(end, s3, slow_store, monkeypatch):
    monkeypatch.setattr(cloud, "_MAX_PARTS", 2)
    writer = files.open_atomic(f"{s3}/file")
    writer.write(DATA[: 6 * MIB])
    assert slow_store.has_part.wait(60)
    if end == "abort":
        writer.abort()
    else:
        with pytest.raises(errors.ResourceExhaustedError, match="too many parts"), writer:
            writer.write(DATA)
    assert slow_store.events == ["received", "stored", "aborted"]


def test_parts_travel_together_when_the_store_is_slower_than_the_writer(s3, slow_store):
    files.write_atomic(f"{s3}/file", DATA * 2)
    under_way = itertools.accumulate(1 if event == "received" else -1 for event in slow_store.events)
    assert 1 < max(under_way) <= 4


@contextlib.contextmanager
def restarting(minio):
    minio.stop()
    starter = threading.Timer(0.5, minio.start)
    starter.start()
    try:
        yield
    finally:
        starter.join()


def test_a_read_and_a_write_go_on_after_a_restart(s3, minio):
    files.write_atomic(f"{s3}/read", DATA)
    with files.open_read(f"{s3}/read") as reader, files.open_atomic(f"{s3}/written") as writer:
        start = reader.read(MIB)
        writer.write(DATA[: 12 * MIB])
        with restarting(minio), ThreadPoolExecutor() as pool:
            rest = pool.submit(reader.read)
            writer.write(DATA[12 * MIB :])
    assert start + rest.result() == DATA == files.read_bytes(f"{s3}/written")


def test_an_outage_that_outlasts_the_retries_is_an_error_and_loses_nothing(s3, minio, monkeypatch):
    monkeypatch.setenv("EVERFLOW_STORAGE_RETRY_SECONDS", "0.3")
    path = f"{s3}/file"
    files.write_atomic(path, DATA)
    reader, writer = files.open_read(path), files.open_atomic(path)
    writer.write(bytes(12 * MIB))
    minio.stop()
    try:
        with pytest.raises(errors.UnavailableError, match="file; The store cannot be reached"):
            reader.read()
        with pytest.raises(errors.UnavailableError, match="file; The store cannot be reached"), writer:
            writer.write(bytes(12 * MIB))
    finally:
        minio.start()
    with pytest.raises(errors.FailedPreconditionError):
        writer.close()
    assert reader.read() == DATA == files.read_bytes(path)


def assert_fails(path, error_class, cause):
    for call in (files.read_bytes, lambda path: files.write_atomic(path, b"")):
        with pytest.raises(error_class, match=cause) as caught:
            call(path)
        assert path in caught.value.message
        assert caught.value.__context__ is None
        assert "secret" not in caught.value.message


@pytest.mark.parametrize(
    ("name", "value", "error_class", "cause"),
    [
        ("AWS_SECRET_ACCESS_KEY", "wrong-secret", errors.UnauthenticatedError, "SignatureDoesNotMatch"),
        ("AWS_ACCESS_KEY_ID", "nobody", errors.UnauthenticatedError, "InvalidAccessKeyId"),
        ("AWS_SESSION_TOKEN", "stale-secret", errors.UnauthenticatedError, "InvalidTokenId"),
        ("AWS_NO_SIGN_REQUEST", "1", errors.PermissionDeniedError, "AccessDenied"),
        ("AWS_CA_BUNDLE", "", errors.FailedPreconditionError, r"certificate is not trusted \(UnknownIssuer"),
        ("S3_ENDPOINT", "http://127.0.0.1:{port}", errors.InvalidArgumentError, "speaks HTTPS"),
    ],
)
def test_a_wrong_setting_is_named(name, value, error_class, cause, s3, minio, monkeypatch):
    monkeypatch.setenv("EVERFLOW_STORAGE_RETRY_SECONDS", "0.1")
    monkeypatch.setenv(name, value.format(port=minio.port))
    assert_fails(f"{s3}/file", error_class, cause)


def test_a_wrong_bucket_is_named():
    assert_fails("s3://no-such-bucket/file", errors.NotFoundError, "NoSuchBucket")
    with pytest.raises(errors.NotFoundError, match="NoSuchBucket"):
        gfile.listdir("s3://no-such-bucket")
    with pytest.raises(errors.NotFoundError, match="NoSuchBucket"):
        gfile.makedirs("s3://no-such-bucket/a/b")
    assert not gfile.exists("s3://no-such-bucket/file")


def test_an_endpoint_that_refuses_or_stays_silent(s3, monkeypatch):
    with socket.socket() as endpoint:
        endpoint.bind(("127.0.0.1", 0))
        monkeypatch.setenv("S3_ENDPOINT", f"http://127.0.0.1:{endpoint.getsockname()[1]}")
        with pytest.raises(errors.UnavailableError, match=r"refused \(endpoint http://127"):
            gfile.exists(s3)
        endpoint.listen()
        monkeypatch.setenv("S3_REQUEST_TIMEOUT_MSEC", "200")
        monkeypatch.setenv("EVERFLOW_STORAGE_RETRY_SECONDS", "0.1")
        assert_fails(f"{s3}/file", errors.DeadlineExceededError, "timed out")


class Echo(http.server.BaseHTTPRequestHandler):
    """Is busy for two requests in three, and then quotes the request's headers in an error, as AWS does."""

    requests = 0

    def do_GET(self):
        type(self).requests += 1
        token = self.headers["x-amz-security-token"]
        body = f"<Error><Code>ExpiredToken</Code><Message>{token}</Message><Was>{self.headers}</Was></Error>"
        self.send_response(503 if self.requests % 3 else 400)
        self.send_header("Content-Length", str(len(body)))
        self.end_headers()
        self.wfile.write(body.encode())

    def log_message(self, *_):
        pass


def test_a_busy_server_is_asked_again_and_its_echo_of_a_secret_is_hidden(s3, monkeypatch):
    monkeypatch.setenv("AWS_SESSION_TOKEN", "my-session-token")
    with serving(Echo, monkeypatch) as server:
        with pytest.raises(errors.UnauthenticatedError, match=r"ExpiredToken: \[hidden\]") as caught:
            files.listdir(s3)
        assert Echo.requests == 3
        monkeypatch.setenv("S3_ENDPOINT", f"https://127.0.0.1:{server.server_port}")
        monkeypatch.setenv("EVERFLOW_STORAGE_RETRY_SECONDS", "0")
        with pytest.raises((errors.FailedPreconditionError, errors.UnavailableError)):
            files.listdir(s3)
    shown = "".join(traceback.format_exception(caught.value))
    assert "my-session-token" not in shown and "Signature=" not in shown


def test_other_ways_to_give_keys_and_trust(s3, minio, monkeypatch, tmp_path):
    files.write_atomic(f"{s3}/file", b"data")
    monkeypatch.delenv("AWS_CA_BUNDLE")
    with monkeypatch.context() as patch:
        patch.setenv("S3_VERIFY_SSL", "0")
        assert gfile.listdir(s3) == ["file"]
    (tmp_path / "trusted").mkdir()
    shutil.copy(minio.authority, tmp_path / "trusted")
    monkeypatch.setenv("S3_CA_PATH", str(tmp_path / "trusted"))
    monkeypatch.setenv("AWS_SHARED_CREDENTIALS_FILE", str(tmp_path / "credentials"))
    monkeypatch.setenv("AWS_PROFILE", "work")
    profile = (
        f"[work]\naws_access_key_id = {minio.environment['AWS_ACCESS_KEY_ID']}\naws_secret_access_key = "
    )
    (tmp_path / "credentials").write_text(profile + "not yet rotated")
    monkeypatch.delenv("AWS_ACCESS_KEY_ID")
    monkeypatch.delenv("AWS_SECRET_ACCESS_KEY")
    with pytest.raises(errors.UnauthenticatedError):
        gfile.listdir(s3)
    (tmp_path / "credentials").write_text(profile + SECRET_KEY)
    assert gfile.listdir(s3) == ["file"]


def test_a_forked_child_gets_an_error_and_the_parent_goes_on(s3):
    code = f"""
        import os, sys
        import everflow as tf
        from everflow._src.storage import files
        lock, writer = files.lock("{s3}/lock"), tf.io.gfile.GFile("{s3}/file", "w")
        writer.write(bytes(12 << 20))
        if os.fork() == 0:
            for call in (lambda: tf.io.gfile.exists("{s3}"), writer.close):
                try:
                    call()
                except tf.errors.FailedPreconditionError as error:
                    print("forked" in error.message)
            sys.exit()
        print(os.wait()[1], files.try_lock("{s3}/lock"), files.exists("{s3}/file"))
        writer.write("left open at the exit")
    """
    assert output_of(code).split() == ["True", "True", "0", "None", "False"]
    assert files.read_bytes(f"{s3}/file") == bytes(12 * MIB) + b"left open at the exit"
    assert files.try_lock(f"{s3}/lock") is not None


def test_a_second_epoch_fetches_nothing_until_another_client_changes_the_file(s3, minio):
    with tf.io.TFRecordWriter(f"{s3}/records") as writer:
        for start in range(0, len(DATA), MIB):
            writer.write(DATA[start : start + MIB])
    dataset = tf.data.TFRecordDataset(f"{s3}/records")
    tf.storage.configure_block_cache()
    for _ in range(2):
        assert b"".join(dataset.as_numpy_iterator()) == DATA
        assert tf.storage.block_cache_statistics().fetched_bytes == gfile.stat(f"{s3}/records").length
    minio.client().put(f"{s3}/records".removeprefix(f"s3://{BUCKET}/"), b"")
    assert list(dataset) == []
    assert tf.storage.block_cache_statistics().cached_bytes == 0


def test_a_fleet_compiles_once(s3, tmp_path, monkeypatch, capsys):
    code = """
        import everflow as tf
        print(tf.function(lambda x: x * 2, jit_compile=True)(tf.constant(4)).numpy())
        print(tf.compilation.activity()[-1].used_persistent_cache)
    """
    monkeypatch.setenv("EVERFLOW_CACHE_DIR", s3)
    assert [output_of(code, cwd=tmp_path).split() for _ in range(2)] == [["8", "False"], ["8", "True"]]
    assert main(["cache", "clear"]) == 0
    assert "Removed 1 entries" in capsys.readouterr().out
    assert (gfile.listdir(s3), list(tmp_path.iterdir())) == ([], [])


def test_the_example_trains_on_s3_is_killed_and_resumes(s3, tmp_path):
    for part, count in (("train", 200), ("t10k", 50)):
        labels = bytes(index % 10 for index in range(count))
        images = b"".join(bytes(70 * label) + b"\xff" * 70 + bytes(714 - 70 * label) for label in labels)
        header = count.to_bytes(4) + (28).to_bytes(4) * 2
        (tmp_path / f"{part}-images-idx3-ubyte").write_bytes(b"\0\0\x08\x03" + header + images)
        (tmp_path / f"{part}-labels-idx1-ubyte").write_bytes(b"\0\0\x08\x01" + header[:4] + labels)
    example = Path(__file__).parents[2] / "examples" / "mnist.py"
    command = [sys.executable, "-m", "everflow", "run", example, tmp_path, "--work-dir", s3, "--epochs"]
    with subprocess.Popen([*command, "1000"], stdout=subprocess.PIPE, text=True) as first:
        try:
            lines = [first.stdout.readline() for _ in range(2)]
        finally:
            first.kill()
    assert lines[1].startswith("epoch 2/1000")
    for path in tmp_path.iterdir():
        path.unlink()
    done = int(tf.train.load_variable(f"{s3}/checkpoints", "epochs_done/.ATTRIBUTES/VARIABLE_VALUE"))
    second = subprocess.run([*command, str(done + 1)], capture_output=True, text=True, check=True)
    resumed, last = second.stdout.splitlines()
    assert done >= 2 and resumed.startswith(f"resuming after epoch {done} from {s3}/checkpoints/ckpt-")
    assert last.startswith(f"epoch {done + 1}/{done + 1}") and "accuracy 100.00%" in last
    steps = tf.train.load_variable(f"{s3}/checkpoints", "optimizer/steps/.ATTRIBUTES/VARIABLE_VALUE")
    assert steps == 4 * (done + 1)
