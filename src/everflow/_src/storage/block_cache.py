"""The blocks of remote files that are kept in memory. The least recently used go first."""

import collections
import dataclasses
import numbers
import os
import threading
import time
import weakref
from collections.abc import Callable, Hashable
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import suppress
from typing import NamedTuple

from everflow._src.core.exports import export
from everflow._src.storage import environment

_READ_AHEAD_BLOCKS = 4
_FETCHING_THREADS = 16


@dataclasses.dataclass(frozen=True)
class Settings:
    block_size: int = 8 << 20
    max_bytes: int = 256 << 20
    max_staleness: float = 0

    def __post_init__(self) -> None:
        for name, value in dataclasses.asdict(self).items():
            kind, unit = (numbers.Real, "seconds") if name == "max_staleness" else (numbers.Integral, "bytes")
            if not isinstance(value, kind) or not value >= 0:  # type: ignore[operator]
                raise ValueError(f"`{name}` must be a number of {unit}, 0 or more, got {value!r}.")


@dataclasses.dataclass
class Statistics:
    """A miss is a block that had to be fetched; a hit is a use of one that was there or on its way."""

    hits: int = 0
    misses: int = 0
    fetched_bytes: int = 0
    cached_bytes: int = 0


class Source(NamedTuple):
    """One version of a file. `fetch(start, stop)` gives bytes of that version, or raises."""

    file: Hashable
    version: str
    size: int
    fetch: Callable[[int, int], memoryview]


class _Block:
    def __init__(self, size: int) -> None:
        self.size = size
        self.born = time.monotonic()
        self.data: Future[memoryview] = Future()
        self.unstarted = threading.Lock()  # Whoever gets it does the fetch.


class _Thread(threading.local):
    is_inside = False


_thread = _Thread()

open_readers: weakref.WeakSet[object] = weakref.WeakSet()


class BlockCache:
    """A block counts towards `max_bytes` from when it is asked for."""

    def __init__(self, settings: Settings) -> None:
        self.settings = settings
        self.statistics = Statistics()
        self._block_size = min(settings.block_size, settings.max_bytes)
        self._blocks: collections.OrderedDict[tuple[Hashable, str, int], _Block] = collections.OrderedDict()
        self._of_file: dict[Hashable, set[tuple[Hashable, str, int]]] = {}
        self._lock = threading.Lock()
        self._pool = ThreadPoolExecutor(_FETCHING_THREADS, "everflow-read-ahead")

    def read(self, source: Source, start: int, stop: int, is_sequential: bool = False) -> bytes:
        """The bytes of a range that is within the file and not empty."""
        if self._is_bypassed():
            self.statistics.fetched_bytes += stop - start
            return bytes(source.fetch(start, stop))
        return b"".join(self._parts(source, start, stop, is_sequential))

    def view(self, source: Source, start: int, stop: int, is_sequential: bool) -> memoryview | None:
        """As `read` without the copy, or None unless the range lies in one block."""
        if self._is_bypassed() or start // self._block_size != (stop - 1) // self._block_size:
            return None
        return self._parts(source, start, stop, is_sequential)[0]

    def _is_bypassed(self) -> bool:
        # With less than a block for each open file, every read would fetch a block and push out another's.
        is_crowded = len(open_readers) * self._block_size > self.settings.max_bytes
        # A finalizer may read a file in the middle of a read. It must not wait for its own thread.
        return not self._block_size or is_crowded or _thread.is_inside

    def _parts(self, source: Source, start: int, stop: int, is_sequential: bool) -> list[memoryview]:
        size = self._block_size
        last = (stop - 1) // size
        horizon = (source.size - 1) // size if is_sequential else last
        # Readers share half of the cache, so that none pushes out what another is about to use.
        ahead = min(_READ_AHEAD_BLOCKS, self.settings.max_bytes // (2 * size * max(len(open_readers), 1)))
        parts = []
        _thread.is_inside = True
        try:
            for index in range(start // size, last + 1):
                block = self._use(source, index)
                for later in range(index + 1, min(index + ahead, horizon) + 1):
                    self._read_ahead(source, later)
                self._fill(source, index, block)
                parts.append(block.data.result()[max(start - index * size, 0) : stop - index * size])
        finally:
            _thread.is_inside = False
        return parts

    def _use(self, source: Source, index: int) -> _Block:
        with self._lock:
            if (block := self._fresh(source, index)) is None:
                return self._add(source, index)
            self._blocks.move_to_end((source.file, source.version, index))
            self.statistics.hits += 1
            return block

    def _read_ahead(self, source: Source, index: int) -> None:
        with self._lock:
            if self._fresh(source, index):
                return
            block = self._add(source, index)
        with suppress(RuntimeError):  # Python is exiting, so the reader will fetch it.
            self._pool.submit(self._fill_in_background, source, index, block)

    def _fresh(self, source: Source, index: int) -> _Block | None:
        key = (source.file, source.version, index)
        block = self._blocks.get(key)
        if block and block.data.done() and 0 < self.settings.max_staleness < time.monotonic() - block.born:
            self._drop(key)
            return None
        return block

    def _add(self, source: Source, index: int) -> _Block:
        key = (source.file, source.version, index)
        block = self._blocks[key] = _Block(min(self._block_size, source.size - index * self._block_size))
        self._of_file.setdefault(source.file, set()).add(key)
        self.statistics.misses += 1
        self.statistics.cached_bytes += block.size
        while self.statistics.cached_bytes > self.settings.max_bytes:
            self._drop(next(iter(self._blocks)))
        return block

    def _drop(self, key: tuple[Hashable, str, int]) -> None:
        self.statistics.cached_bytes -= self._blocks.pop(key).size
        self._of_file[key[0]].remove(key)
        if not self._of_file[key[0]]:
            del self._of_file[key[0]]

    def _fill_in_background(self, source: Source, index: int, block: _Block) -> None:
        _thread.is_inside = True
        self._fill(source, index, block)

    def _fill(self, source: Source, index: int, block: _Block) -> None:
        if not block.unstarted.acquire(blocking=False):
            return
        key, start = (source.file, source.version, index), index * self._block_size
        try:
            data = source.fetch(start, start + block.size)
        except BaseException as error:
            with self._lock:
                if self._blocks.get(key) is block:
                    self._drop(key)
            block.data.set_exception(error)
        else:
            with self._lock:
                self.statistics.fetched_bytes += block.size
            block.data.set_result(data)

    def forget(self, file: Hashable, keep_version: str | None = None) -> None:
        """Drops a file's blocks, or those of its other versions."""
        if _thread.is_inside:
            return  # See `read`. Blocks of an old version are never served for a new one.
        _thread.is_inside = True
        try:
            with self._lock:
                for key in [key for key in self._of_file.get(file, ()) if key[1] != keep_version]:
                    self._drop(key)
        finally:
            _thread.is_inside = False


_current: BlockCache | None = None


def current() -> BlockCache:
    """This process's cache. The environment is read at its first use."""
    global _current
    if _current is None:
        _current = BlockCache(
            Settings(
                int(environment.number("EVERFLOW_BLOCK_CACHE_BLOCK_SIZE", Settings.block_size)),
                int(environment.number("EVERFLOW_BLOCK_CACHE_MAX_BYTES", Settings.max_bytes)),
                environment.number("EVERFLOW_BLOCK_CACHE_MAX_STALENESS", Settings.max_staleness),
            )
        )
    return _current


def _restart_in_child() -> None:
    """The threads that were fetching blocks are gone."""
    if _current is not None:
        configure_block_cache()


os.register_at_fork(after_in_child=_restart_in_child)


@export("storage.configure_block_cache")
def configure_block_cache(
    block_size: int | None = None, max_bytes: int | None = None, max_staleness: float | None = None
) -> Settings:
    """Empties the cache of remote reads, zeroes its statistics, and changes the settings that are given.

    0 for either size turns the cache off, and 0 seconds of staleness means no age limit. Gives the
    settings that now hold.
    """
    global _current
    given = {"block_size": block_size, "max_bytes": max_bytes, "max_staleness": max_staleness}
    changes: dict = {name: value for name, value in given.items() if value is not None}
    _current = BlockCache(dataclasses.replace(current().settings, **changes))
    return _current.settings


@export("storage.block_cache_statistics")
def block_cache_statistics() -> Statistics:
    """The `hits`, `misses`, `fetched_bytes` and `cached_bytes` of the cache of remote reads."""
    return dataclasses.replace(current().statistics)
