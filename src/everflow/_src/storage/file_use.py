"""Records which files a piece of work depends on, so that what it made can later be found stale."""

import contextlib
import hashlib
import os
import threading
from collections.abc import Callable, Iterator, Sequence

from everflow._src.core import errors
from everflow._src.storage import files
from everflow._src.storage.filesystem import PathLike, as_path


def file_version(path: str) -> str:
    """Words that differ between two versions of a file."""
    try:
        found = files.stat(path)
    except errors.OpError:
        return "missing"
    return f"{found.length} bytes, modified at {found.mtime_nsec}, ETag {found.etag}"


def _matches_version(matches: Sequence[PathLike]) -> str:
    return hashlib.sha256(b"\0".join(sorted(map(os.fsencode, matches)))).hexdigest()


class FileUse:
    """The version of each file, and of each pattern's list of matches, when it was first used."""

    def __init__(self, paths: dict[str, str] | None = None, patterns: dict[str, str] | None = None) -> None:
        self.paths = dict(paths or {})
        self.patterns = dict(patterns or {})

    def add(self, path: str) -> None:
        if path not in self.paths:
            self.paths[path] = file_version(path)

    def changes(self) -> list[str]:
        """The paths and patterns that are no longer as they were."""
        changed = [path for path, version in self.paths.items() if file_version(path) != version]
        patterns = self.patterns.items()
        return changed + [each for each, version in patterns if _matches_version(files.glob(each)) != version]


class _Watchers(threading.local):
    uses: tuple[FileUse, ...] = ()


_watchers = _Watchers()


@contextlib.contextmanager
def _watched_by(uses: tuple[FileUse, ...]) -> Iterator[None]:
    before, _watchers.uses = _watchers.uses, uses
    try:
        yield
    finally:
        _watchers.uses = before


def recording(use: FileUse) -> contextlib.AbstractContextManager[None]:
    """Within this block, what the thread notes goes into `use`."""
    return _watched_by((*_watchers.uses, use))


def carried(task: Callable[[], None]) -> Callable[[], None]:
    """The task, with its notes going where this thread's go now, whichever thread runs it."""
    uses = _watchers.uses
    if not uses:
        return task

    def run() -> None:
        with _watched_by(uses):
            task()

    return run


def note_file(path: PathLike) -> None:
    """Call it before reading a source file."""
    for use in _watchers.uses:
        use.add(as_path(path))


def note_matches(pattern: PathLike, matches: Sequence[PathLike]) -> None:
    """Call it with what `files.glob(pattern)` gave."""
    for use in _watchers.uses:
        use.patterns.setdefault(as_path(pattern), _matches_version(matches))


def note_all(earlier: FileUse) -> None:
    """Call it on using something that was made from those files. Their versions of that time count."""
    for use in _watchers.uses:
        use.paths.update(earlier.paths)
        use.patterns.update(earlier.patterns)
