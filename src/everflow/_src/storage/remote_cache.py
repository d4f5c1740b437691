"""The compile cache's entries at a URL. Whoever can write there is trusted.

A store that fails is left alone for a while, so that an outage costs one wait and not one for each entry.
"""

import time
from collections.abc import Callable
from contextlib import suppress
from typing import TypeVar

from everflow._src.core import errors
from everflow._src.core.log import get_logger
from everflow._src.storage import files
from everflow._src.storage.filesystem import FileStatistics

T = TypeVar("T")

_REST_SECONDS = 300

_resting_until: dict[tuple[str, str], float] = {}


def _attempt(folder: str, action: str, work: Callable[[], T]) -> T | None:
    if time.monotonic() < _resting_until.get((folder, action), 0):
        return None
    try:
        return work()
    except errors.OpError as error:
        _resting_until[folder, action] = time.monotonic() + _REST_SECONDS
        get_logger().warning(
            "The compile cache in %s cannot be %s for now: %s", folder, action, error.message
        )
        return None


def read(folder: str, name: str) -> bytes | None:
    def work() -> bytes | None:
        with suppress(errors.NotFoundError):
            return files.read_bytes(files.join(folder, name))
        return None

    return _attempt(folder, "read", work)


def write(folder: str, name: str, data: bytes, suffix: str, limit: int) -> None:
    def work() -> None:
        files.makedirs(folder)
        files.write_atomic(files.join(folder, name), data)
        shrink_to(folder, suffix, limit, newest=name)

    _attempt(folder, "written", work)


def entries(folder: str, suffix: str) -> dict[str, FileStatistics]:
    with suppress(errors.NotFoundError):
        return {name: found for name, found in files.stat_files(folder).items() if name.endswith(suffix)}
    return {}


def shrink_to(folder: str, suffix: str, limit: int, newest: str = "") -> None:
    """The oldest go first, since a store does not note when an object was read."""
    found = entries(folder, suffix)
    total = 0
    for name in sorted(found, key=lambda name: (name == newest, found[name].mtime_nsec), reverse=True):
        total += found[name].length
        if total > limit or not limit:
            with suppress(errors.NotFoundError):
                files.remove(files.join(folder, name))
