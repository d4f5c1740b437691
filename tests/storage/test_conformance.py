import secrets

import fsspec
import pytest

import everflow as tf
from support.plugins import Minimal


def new_folder(scheme):
    folder = f"{scheme}://{secrets.token_hex(6)}"
    tf.io.gfile.makedirs(folder)
    return folder


def mounted(fs, root):
    scheme = f"mount{secrets.token_hex(6)}"
    tf.storage.mount_fsspec(scheme, fs, root)
    return new_folder(scheme)


def plugged_in(plugin):
    scheme = f"plugin{secrets.token_hex(6)}"
    tf.storage.register_filesystem(scheme, plugin)
    return new_folder(scheme)


ROOTS = {
    "plain": str,
    "file": lambda folder: f"file://{folder}",
    "ram": lambda _: new_folder("ram"),
    "minimal-plugin": lambda folder: plugged_in(Minimal(folder)),
    "fsspec-local": lambda folder: mounted(fsspec.filesystem("file"), str(folder)),
}


class TestConformance(tf.storage.ConformanceTests):
    @pytest.fixture(autouse=True, params=ROOTS)
    def _root(self, request, tmp_path):
        self.root = ROOTS[request.param](tmp_path)
        yield
        tf.io.gfile.rmtree(self.root)


@pytest.mark.servers
class TestConformanceOnS3(tf.storage.ConformanceTests):
    @pytest.fixture(autouse=True)
    def _root(self, s3, minio):
        self.root = s3
        tf.io.gfile.makedirs(s3)
        yield
        tf.io.gfile.rmtree(s3)
        assert minio.keys(s3) == []
