"""A worker's part in a job: one pass over the pipeline, which consumers read a few blocks at a time."""

from __future__ import annotations

import asyncio
import contextlib
import time
from typing import Any

import cramjam

from everflow._src.core import errors
from everflow._src.data.blocks import BLOCK_BYTES, Block
from everflow._src.data.passes import context_for
from everflow._src.data.stage import Feed
from everflow._src.distribute.service import dispatcher, dynamic, transfer
from everflow._src.distribute.tasks import calls

_GATHER_SECONDS = 0.02
_SWEEP_SECONDS = 2.0


class _Producer:
    def __init__(self, job_id: str, scheduler: calls.Peer) -> None:
        self._job_id = job_id
        self._scheduler = scheduler
        self._loop = asyncio.get_running_loop()
        self._turn = asyncio.Lock()
        self._feed: Feed | None = None
        self._is_compressed = False
        self._failure: errors.OpError | None = None

    async def fetch(self, limit: int) -> tuple[bytes, bool]:
        async with self._turn:
            if self._failure is not None:
                raise self._failure
            try:
                if self._feed is None:
                    dataset, is_dynamic = await self._scheduler.call(dispatcher.describe, self._job_id)
                    self._is_compressed = dataset.is_compressed
                    self._feed = await calls.in_thread(self._open, dataset.pipeline, is_dynamic)
                return await calls.in_thread(self._read, self._feed, limit), self._is_compressed
            except Exception as error:
                # Elements may be lost, so no consumer may go on as if the pass were whole.
                self._failure = calls.as_op_error(error)
                raise self._failure from error

    def _open(self, pipeline: bytes, is_dynamic: bool) -> Feed:
        stage = transfer.unpickled(pipeline)
        context = context_for(stage)
        if is_dynamic:
            stage = dynamic.dealt(stage, dynamic.Dealer(self._take_split, int(self._job_id[:15], 16)))
        return context.open(stage)

    def _take_split(self, source: int, repetition: int) -> int:
        call = self._scheduler.call(dispatcher.take_split, self._job_id, source, repetition)
        try:
            return asyncio.run_coroutine_threadsafe(call, self._loop).result()
        except errors.OpError as error:  # It is no element's error, which a pipeline may ignore.
            raise ConnectionError(error.message) from error

    def _read(self, feed: Feed, limit: int) -> bytes:
        """Blocks and the errors of elements, in order. Empty at the end."""
        results: list[Block | errors.OpError] = []
        size, deadline = 0, time.monotonic() + _GATHER_SECONDS
        while not results or (limit > 0 and size < BLOCK_BYTES and time.monotonic() < deadline):
            try:
                block = feed.read(limit)
            except errors.OpError as error:
                if feed.context.workers.cancelled:
                    raise
                results.append(calls.as_op_error(error))
                break
            if block is None:
                feed.context.workers.cancel()
                break
            results.append(block)
            limit, size = limit - block.size, size + block.nbytes
        if not results:
            return b""
        data = calls.pickled(results, "An element")
        return bytes(cramjam.snappy.compress_raw(data)) if self._is_compressed else data

    async def close(self) -> None:
        if self._feed is not None:
            self._feed.context.workers.cancel()
            async with self._turn:
                await calls.in_thread(self._feed.close)


class _Producers:
    """A Dask extension. It asks the dispatcher which jobs still live, and lets go of the others."""

    def __init__(self, worker: Any) -> None:
        self._worker = worker
        self._scheduler = calls.Peer(worker.scheduler, is_scheduler=True)
        self._by_job: dict[str, _Producer] = {}
        self._tasks = {asyncio.create_task(self._sweep())}

    def of(self, job_id: str) -> _Producer:
        return self._by_job.get(job_id) or self._by_job.setdefault(job_id, _Producer(job_id, self._scheduler))

    async def _sweep(self) -> None:
        while not transfer.is_stopping(self._worker):
            await asyncio.sleep(_SWEEP_SECONDS)
            if (mine := set(self._by_job)) and not transfer.is_stopping(self._worker):
                with contextlib.suppress(calls.Unreachable):
                    self._drop(mine - await self._scheduler.call(dispatcher.living_jobs))
        self._drop(set(self._by_job))

    def _drop(self, job_ids: set[str]) -> None:
        for job_id in job_ids:
            closing = asyncio.create_task(self._by_job.pop(job_id).close())
            self._tasks.add(closing)
            closing.add_done_callback(self._tasks.discard)


async def fetch(worker: Any, job_id: str, limit: int) -> tuple[bytes, bool]:
    """Up to `limit` elements as a pickled list, and whether that is compressed. It runs on the worker."""
    if dispatcher.EXTENSION not in worker.extensions:
        worker.extensions[dispatcher.EXTENSION] = _Producers(worker)
    return await worker.extensions[dispatcher.EXTENSION].of(job_id).fetch(limit)
