"""Which bucket serves a path."""

import functools
import re

from everflow._src.core import errors
from everflow._src.storage.filesystem import FileSystem
from everflow._src.storage.objects.bucket import Bucket
from everflow._src.storage.objects.filesystem import ObjectFileSystem
from everflow._src.storage.objects.memory import MemoryBucket

_BUCKET_NAME = re.compile(r"[A-Za-z0-9$][A-Za-z0-9._-]*")
_NOT_IN_A_KEY = re.compile(r"[\x00-\x1f\x7f\ud800-\udfff]")


def _locate_in_cloud(scheme: str, path: str) -> tuple[Bucket, str]:
    from everflow._src.storage.objects import cloud

    name, _, key = path.removeprefix(f"{scheme}://").partition("/")
    if "@" in name or ":" in name:  # The path may hold a secret, so it is not shown.
        message = f"A {scheme}:// path starts with a bucket's name. Keys and endpoints go in the environment."
        raise errors.fail(errors.InvalidArgumentError, message)
    if not _BUCKET_NAME.fullmatch(name):
        message = f"{path} does not name a bucket, as in {scheme}://bucket/folder/file."
        raise errors.fail(errors.InvalidArgumentError, message)
    if _NOT_IN_A_KEY.search(key):
        message = f"{path!r} cannot be a key, which is UTF-8 text with no control characters."
        raise errors.fail(errors.InvalidArgumentError, message)
    return cloud.bucket(scheme, name), key


def filesystem_for(scheme: str) -> FileSystem:
    if scheme != "ram":
        return ObjectFileSystem(functools.partial(_locate_in_cloud, scheme))
    memory = MemoryBucket()
    return ObjectFileSystem(lambda path: (memory, path.removeprefix(memory.url)))
