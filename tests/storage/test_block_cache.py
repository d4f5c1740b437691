import dataclasses
import threading
from concurrent.futures import ThreadPoolExecutor

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import everflow as tf
from everflow._src.storage import block_cache
from everflow._src.storage.block_cache import BlockCache, Settings, Source

DATA = bytes(range(95))


@pytest.fixture(autouse=True)
def _no_other_readers(monkeypatch):
    monkeypatch.setattr(block_cache, "open_readers", ())


def source(fetched, version="1", data=DATA, before=lambda start: None):
    def fetch(start, stop):
        fetched.append(start)
        before(start)
        return memoryview(data[start:stop])

    return Source("file", version, len(data), fetch)


@settings(derandomize=True, max_examples=40, deadline=None)
@given(
    st.integers(0, 40),
    st.integers(0, 120),
    st.lists(st.tuples(st.integers(0, 94), st.integers(1, 95), st.booleans())),
)
def test_any_range_with_any_sizes(block_size, max_bytes, reads):
    cache = BlockCache(Settings(block_size, max_bytes))
    for start, size, is_sequential in reads:
        assert (
            cache.read(source([]), start, min(start + size, 95), is_sequential) == DATA[start : start + size]
        )
        assert cache.statistics.cached_bytes <= (max_bytes if block_size else 0)


def test_the_least_recently_used_goes_first():
    cache, fetched = BlockCache(Settings(10, 20)), []
    for start in (0, 10, 5, 20, 0, 10):
        cache.read(source(fetched), start, start + 1)
    assert fetched == [0, 10, 20, 10]
    assert dataclasses.astuple(cache.statistics) == (2, 4, 40, 20)


@pytest.mark.parametrize("sizes", [(0, 100), (10, 0)])
def test_a_size_of_zero_turns_it_off(sizes):
    cache, fetched = BlockCache(Settings(*sizes)), []
    assert [cache.read(source(fetched), 3, 5, True) for _ in range(2)] == [DATA[3:5]] * 2
    assert fetched == [3, 3]


def test_more_open_files_than_blocks_fetch_only_what_they_read(monkeypatch):
    monkeypatch.setattr(block_cache, "open_readers", range(3))
    cache = BlockCache(Settings(10, 20))
    assert (cache.read(source([]), 3, 5), cache.statistics.fetched_bytes) == (DATA[3:5], 2)


@pytest.mark.parametrize(("max_staleness", "fetches"), [(0, 1), (5, 2)])
def test_staleness(max_staleness, fetches, monkeypatch):
    cache, fetched = BlockCache(Settings(10, 100, max_staleness)), []
    for now in (0, 4, 6, 10):
        monkeypatch.setattr(block_cache.time, "monotonic", lambda now=now: now)
        cache.read(source(fetched), 0, 1)
    assert len(fetched) == fetches


def test_concurrent_readers_share_one_fetch():
    cache, fetched = BlockCache(Settings(10, 100)), []

    def wait_for_the_others(_):
        while cache.statistics.hits + cache.statistics.misses < 4:
            threading.Event().wait(0.001)

    with ThreadPoolExecutor(4) as pool:
        parts = pool.map(
            lambda i: cache.read(source(fetched, before=wait_for_the_others), i, i + 1), range(4)
        )
        assert b"".join(parts) == DATA[:4]
    assert fetched == [0]


def test_sequential_reads_fetch_ahead():
    cache, fetched, arrived = BlockCache(Settings(10, 100)), [], threading.Semaphore(0)
    cache.read(source(fetched, before=lambda _: arrived.release()), 0, 5, is_sequential=True)
    assert all(arrived.acquire(timeout=60) for _ in range(5))
    assert cache.read(source(fetched), 0, 50) == DATA[:50]
    assert sorted(fetched) == [0, 10, 20, 30, 40]


def test_versions_are_kept_apart_and_dropped():
    cache = BlockCache(Settings(10, 100))
    cache.read(source([]), 0, 20)
    assert cache.read(source([], "2", DATA[::-1]), 0, 2) == b"\x5e\x5d"
    cache.forget("file", keep_version="2")
    assert cache.statistics.cached_bytes == 10
    cache.forget("file")
    assert cache.statistics.cached_bytes == 0


def test_a_failed_fetch_is_not_kept():
    cache = BlockCache(Settings(10, 100))
    with pytest.raises(ZeroDivisionError):
        cache.read(source([], before=lambda start: 1 / start), 0, 5)
    assert cache.read(source([]), 0, 5) == DATA[:5]


def test_a_read_from_within_a_read_does_not_wait_for_itself():
    cache, inner = BlockCache(Settings(10, 100)), []
    cache.read(source([], before=lambda _: inner.append(cache.read(source([]), 0, 2))), 0, 5)
    assert inner == [DATA[:2]]


def test_public_settings(monkeypatch):
    monkeypatch.setattr(block_cache, "_current", None)
    monkeypatch.setenv("EVERFLOW_BLOCK_CACHE_MAX_BYTES", "1000")
    assert tf.storage.configure_block_cache(block_size=10) == Settings(10, 1000, 0)
    block_cache.current().read(source([]), 0, 1)
    assert tf.storage.block_cache_statistics().misses == 1
    for bad in ({"block_size": -1}, {"max_bytes": 1.5}, {"max_staleness": float("nan")}):
        with pytest.raises(ValueError, match=next(iter(bad))):
            tf.storage.configure_block_cache(**bad)
