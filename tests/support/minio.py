"""A real MinIO on loopback, with TLS from a test authority.

Tests that take these fixtures need the `servers` mark. `minio` is the server, and
`s3` is the URL of an empty folder, with the environment set for this process and its children.
"""

import functools
import os
import secrets
import shutil
import ssl
import subprocess
import tempfile
import time
import urllib.request
from contextlib import contextmanager
from pathlib import Path

import pytest

from support import certificates
from support.processes import free_port

BUCKET = "everflow"
ACCESS_KEY = "everflow-test"
SECRET_KEY = "everflow-test-secret"


class Minio:
    """`stop` kills the server, and `start` brings it back on the same port with the same data."""

    def __init__(self, folder):
        self.folder = Path(folder)
        self.port = free_port()
        self.endpoint = f"https://127.0.0.1:{self.port}"
        self.authority = self.folder / "ca.crt"
        self._process = None
        # A folder that is there at the start is a bucket.
        (self.folder / "data" / BUCKET).mkdir(parents=True)
        certificates.make(self.folder, "subjectAltName=IP:127.0.0.1")
        (self.folder / "certs").mkdir()
        (self.folder / "tls.key").rename(self.folder / "certs/private.key")
        (self.folder / "tls.crt").rename(self.folder / "certs/public.crt")

    @property
    def environment(self):
        """All that a client needs, with nothing left to a default or to the user's own files."""
        return {
            "AWS_ENDPOINT_URL": self.endpoint,
            "AWS_REGION": "us-east-1",
            "AWS_ACCESS_KEY_ID": ACCESS_KEY,
            "AWS_SECRET_ACCESS_KEY": SECRET_KEY,
            "AWS_CA_BUNDLE": str(self.authority),
            "AWS_CONFIG_FILE": os.devnull,
            "AWS_SHARED_CREDENTIALS_FILE": os.devnull,
            "AWS_EC2_METADATA_DISABLED": "true",
            "NO_PROXY": "127.0.0.1",
        }

    def use(self, monkeypatch):
        for name in [name for name in os.environ if name.startswith(("AWS_", "S3_"))]:
            monkeypatch.delenv(name)
        for name, value in self.environment.items():
            monkeypatch.setenv(name, value)

    def start(self):
        environment = {
            "PATH": os.environ["PATH"],
            "HOME": str(self.folder),
            "MINIO_ROOT_USER": ACCESS_KEY,
            "MINIO_ROOT_PASSWORD": SECRET_KEY,
            "MINIO_UPDATE": "off",
            "MINIO_BROWSER": "off",
            "MINIO_CALLHOME_ENABLE": "off",
            # These only save time.
            "MINIO_API_ODIRECT": "off",
            "MINIO_SCANNER_SPEED": "slowest",
            "GOGC": "400",
        }
        command = ["minio", "server", "data", "--certs-dir", "certs", "--address", f"127.0.0.1:{self.port}"]
        command += ["--console-address", f"127.0.0.1:{free_port()}"]
        with open(self.folder / "log", "ab") as log:
            self._process = subprocess.Popen(
                command, cwd=self.folder, env=environment, stdout=log, stderr=log
            )
        https = urllib.request.HTTPSHandler(context=ssl.create_default_context(cafile=self.authority))
        opener = urllib.request.build_opener(urllib.request.ProxyHandler({}), https)
        deadline = time.monotonic() + 90
        while self._process.poll() is None and time.monotonic() < deadline:
            try:
                opener.open(f"{self.endpoint}/minio/health/cluster", timeout=5).close()
                return
            except OSError:
                time.sleep(0.1)
        self.stop()
        raise RuntimeError(f"MinIO did not start:\n{(self.folder / 'log').read_text()}")

    def stop(self):
        if self._process is not None:
            self._process.kill()
            self._process.wait()
            self._process = None

    @functools.cached_property
    def _client(self):
        from obstore.store import S3Store

        return S3Store(
            BUCKET,
            aws_endpoint_url_s3=self.endpoint,
            region="us-east-1",
            access_key_id=ACCESS_KEY,
            secret_access_key=SECRET_KEY,
            client_options={"root_certificate": self.authority.read_bytes()},
        )

    def client(self):
        """The bare client, which sees the objects that everflow hides."""
        return self._client

    def keys(self, url):
        """Of every object under a folder, relative to it."""
        prefix = url.removeprefix(f"s3://{BUCKET}/")
        return sorted(
            meta["path"].removeprefix(f"{prefix}/") for meta in self.client().list(prefix).collect()
        )

    def download(self, url, target):
        """Copies every object under a folder, as a sync tool would."""
        client, prefix = self.client(), url.removeprefix(f"s3://{BUCKET}/")
        for key in self.keys(url):
            (target / key).parent.mkdir(parents=True, exist_ok=True)
            (target / key).write_bytes(client.get(f"{prefix}/{key}").bytes())

    def unfinished_uploads(self):
        return set((self.folder / "data/.minio.sys/multipart").glob("*/*"))


@contextmanager
def running(folder):
    server = Minio(folder)
    server.start()
    try:
        yield server
    finally:
        server.stop()


@pytest.fixture(scope="session")
def minio(tmp_path_factory):
    # In memory the server does half the work. Killing it loses nothing there either.
    has_room = os.access("/dev/shm", os.W_OK) and shutil.disk_usage("/dev/shm").free > 2 << 30
    place = "/dev/shm" if has_room else tmp_path_factory.getbasetemp()
    with tempfile.TemporaryDirectory(prefix="minio-", dir=place) as folder, running(folder) as server:
        server.client().list_with_delimiter()  # Its first answer is slow, and everflow's first try is short.
        yield server


@pytest.fixture
def s3(minio, monkeypatch):
    minio.use(monkeypatch)
    return f"s3://{BUCKET}/{secrets.token_hex(6)}"
