"""The persistent cache of compiled code: a private folder of checksummed entries, shared by processes.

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


def folder() -> Path:
    """Where the cache is, as the environment now says."""
    import shlex

    import platformdirs

    flags = shlex.split(os.environ.get("TF_XLA_FLAGS", ""), posix=os.name == "posix")
    named = [flag.removeprefix(_TF_FLAG) for flag in flags if flag.startswith(_TF_FLAG)]
    chosen = (named and named[-1]) or os.environ.get("EVERFLOW_CACHE_DIR")
    return (
        Path(chosen).expanduser() if chosen else platformdirs.user_cache_path("everflow", False) / "compiled"
    )


def max_bytes() -> int:
    """The bound on the entries' total size. 0 turns the cache off."""
    text = os.environ.get("EVERFLOW_CACHE_MAX_BYTES") or str(DEFAULT_MAX_BYTES)
    if not text.isdecimal():
        raise ValueError(
            f"EVERFLOW_CACHE_MAX_BYTES must be a count of bytes, or 0 for no cache, got {text!r}."
        )
    return int(text)


def is_private(status: os.stat_result) -> bool:
    """Whether only this user can write there. Entries are machine code, so no others are trusted."""
    if os.name != "posix":
        return True
    return status.st_uid == os.geteuid() and not status.st_mode & (stat.S_IWGRP | stat.S_IWOTH)


def get(key: str) -> bytes | None:
    """What was stored under a hexadecimal key, or None if it is missing, damaged or not to be trusted."""
    if not max_bytes():
        return None
    try:
        path = _trusted(folder()) / (key + _SUFFIX)
        with path.open("rb") as file:
            if not is_private(os.fstat(file.fileno())):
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
    import tempfile

    if _CHECKSUM_BYTES + len(payload) > max_bytes():
        return
    with contextlib.suppress(OSError):
        place = folder()
        place.mkdir(mode=0o700, parents=True, exist_ok=True)
        descriptor, partial = tempfile.mkstemp(_PARTIAL_SUFFIX, dir=_trusted(place))
        try:
            # No fsync: an entry that a power cut tears fails its checksum.
            with open(descriptor, "wb") as file:
                file.write(_checksum(key, payload) + payload)
            os.replace(partial, place / (key + _SUFFIX))
        finally:
            Path(partial).unlink(missing_ok=True)
        shrink_to(max_bytes())


def entries(suffix: str = _SUFFIX) -> list[Entry]:
    """The entries, the least recently used first."""
    found = []
    for path in folder().glob(f"*{suffix}"):
        with contextlib.suppress(FileNotFoundError):  # another process removed it
            status = path.stat()
            found.append(Entry(status.st_mtime, status.st_size, path))
    return sorted(found)


def shrink_to(limit: int) -> None:
    """Removes entries until the rest fit, and what killed writers left. Other files are not touched."""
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
    if not is_private(place.stat()):
        _warn_of_shared_folder(place)
        raise PermissionError(place)
    return place


@functools.cache
def _warn_of_shared_folder(place: Path) -> None:
    from everflow._src.core.log import get_logger

    get_logger().warning(
        "The compile cache in %s is not used, because other users can write to that folder. Use a folder "
        "of your own, or run `chmod go-w` on it.",
        place,
    )
