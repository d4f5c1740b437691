"""A filesystem plugin with no more than it needs."""

from everflow._src.storage import files
from everflow._src.storage.os_errors import os_errors


class Minimal:
    """Keeps its files in a local folder."""

    interface_version = (1, 0)

    def __init__(self, folder):
        self.folder = folder

    def _local(self, path):
        return self.folder / path.partition("://")[2]

    def stat(self, path):
        return files.stat(self._local(path))

    def open_read(self, path):
        return files.open_read(self._local(path))

    def open_write(self, path, append=False):
        return files.open_write(self._local(path), append)

    def listdir(self, path):
        return files.listdir(self._local(path))

    def mkdir(self, path):
        files.mkdir(self._local(path))

    def remove(self, path):
        files.remove(self._local(path))

    def rmdir(self, path):
        with os_errors(path):
            self._local(path).rmdir()

    def rename(self, source, target):
        files.rename(self._local(source), self._local(target))
