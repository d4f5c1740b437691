"""The persistent cache of compiled code: checksummed entries in a folder, or at a URL.

Nothing here raises for a fault of the disk. A failed read is a miss, and a failed write is dropped.
"""

from __future__ import annotations

import contextlib
import functools
import hashlib
import os
import stat
import time
from pathlib import Path
from typing import NamedTuple

from everflow._src.storage import environment, files, remote_cache

DEFAULT_MAX_BYTES = 1 << 30

_SUFFIX = ".everflow"
_PARTIAL_SUFFIX = ".everflow-partial"
_ABANDONED_AFTER_SECONDS = 3600
_TF_FLAG = "--tf_xla_persistent_cache_directory="
_CHECKSUM_BYTES = hashlib.sha256().digest_size


class Entry(NamedTuple):
    last_used: float
    size: int
    path: Path


def _chosen() -> str:
    import shlex

    flags = shlex.split(os.environ.get("TF_XLA_FLAGS", ""), posix=os.name == "posix")
    named = [flag.removeprefix(_TF_FLAG) for flag in flags if flag.startswith(_TF_FLAG)]
    return (named and named[-1]) or os.environ.get("EVERFLOW_CACHE_DIR", "")


def url() -> str | None:
    """Where the cache is, if the environment now says that it is not on a disk."""
    return None if files.is_local(chosen := _chosen()) else chosen


def folder() -> Path:
    """Where a cache on a disk is, as the environment now says."""
    import platformdirs

    if chosen := _chosen().removeprefix("file://"):
        return Path(chosen).expanduser()
    return platformdirs.user_cache_path("everflow", False) / "compiled"


def max_bytes() -> int:
    """The bound on the entries' total size. 0 turns the cache off."""
    text = os.environ.get("EVERFLOW_CACHE_MAX_BYTES") or str(DEFAULT_MAX_BYTES)
    if not text.isdecimal():
        raise ValueError(
            f"EVERFLOW_CACHE_MAX_BYTES must be a count of bytes, or 0 for no cache, got {text!r}."
        )
    return int(text)


def _is_shared() -> bool:
    return environment.switch("EVERFLOW_CACHE_SHARED", False)


def is_trusted(status: os.stat_result) -> bool:
    """Entries are machine code, so only this user may be able to write them, unless the cache is shared."""
    if os.name != "posix" or _is_shared():
        return True
    return status.st_uid == os.geteuid() and not status.st_mode & (stat.S_IWGRP | stat.S_IWOTH)


def get(key: str) -> bytes | None:
    """What was stored under a hexadecimal key, or None if it is missing, damaged or not to be trusted."""
    if not max_bytes():
        return None
    if remote := url():
        stored = remote_cache.read(remote, key + _SUFFIX) or b""
        checksum, payload = stored[:_CHECKSUM_BYTES], stored[_CHECKSUM_BYTES:]
        return payload if checksum == _checksum(key, payload) else None
    try:
        path = _trusted(folder()) / (key + _SUFFIX)
        with path.open("rb") as file:
            if not is_trusted(os.fstat(file.fileno())):
                return None
            checksum, payload = file.read(_CHECKSUM_BYTES), file.read()
    except OSError:
        return None
    if checksum != _checksum(key, payload):
        return None
    with contextlib.suppress(OSError):
        path.touch(0o600)
    return payload


def put(key: str, payload: bytes) -> None:
    """Stores an entry in one atomic step, then removes the least recently used that do not fit."""
    import secrets

    if _CHECKSUM_BYTES + len(payload) > max_bytes():
        return
    stored = _checksum(key, payload) + payload
    if remote := url():
        remote_cache.write(remote, key + _SUFFIX, stored, _SUFFIX, max_bytes())
        return
    allowed = 0o777 if _is_shared() else 0o700  # The umask decides who shares.
    with contextlib.suppress(OSError):
        place = folder()
        place.mkdir(mode=allowed, parents=True, exist_ok=True)
        partial = _trusted(place) / (secrets.token_hex(8) + _PARTIAL_SUFFIX)
        try:
            # No fsync: an entry that a power cut tears fails its checksum.
            with open(partial, "xb", opener=functools.partial(os.open, mode=allowed & 0o666)) as file:
                file.write(stored)
            os.replace(partial, place / (key + _SUFFIX))
        finally:
            partial.unlink(missing_ok=True)
        shrink_to(max_bytes())


def sizes() -> list[int]:
    """Of all the entries, wherever the cache is."""
    if remote := url():
        return [found.length for found in remote_cache.entries(remote, _SUFFIX).values()]
    return [entry.size for entry in entries()]


def entries(suffix: str = _SUFFIX) -> list[Entry]:
    """The entries on a disk, the least recently used first."""
    found = []
    for path in folder().glob(f"*{suffix}"):
        with contextlib.suppress(FileNotFoundError):  # another process removed it
            status = path.stat()
            found.append(Entry(status.st_mtime, status.st_size, path))
    return sorted(found)


def shrink_to(limit: int) -> None:
    """Removes entries until the rest fit, and what killed writers left. Other files are not touched."""
    if remote := url():
        remote_cache.shrink_to(remote, _SUFFIX, limit)
        return
    for entry in entries(_PARTIAL_SUFFIX):
        if entry.last_used < time.time() - _ABANDONED_AFTER_SECONDS:
            entry.path.unlink(missing_ok=True)
    total = 0
    for entry in reversed(entries()):
        total += entry.size
        if total > limit or not limit:
            entry.path.unlink(missing_ok=True)


def _checksum(key: str, payload: bytes) -> bytes:
    return hashlib.sha256(key.encode() + payload).digest()


def _trusted(place: Path) -> Path:
    if not is_trusted(place.stat()):
        _warn_of_shared_folder(place)
        raise PermissionError(place)
    return place


@functools.cache
def _warn_of_shared_folder(place: Path) -> None:
    from everflow._src.core.log import get_logger

    get_logger().warning(
        "The compile cache in %s is not used, because other users can write to that folder. Use a folder "
        "of your own, run `chmod go-w` on it, or set EVERFLOW_CACHE_SHARED=1 if you trust them all.",
        place,
    )
