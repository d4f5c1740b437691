"""The source stage that reads a job from all the workers of a service."""

from __future__ import annotations

import asyncio
import collections
import contextlib
import itertools
import pickle
from collections.abc import Callable
from typing import Any

import cramjam

from everflow._src.core import errors
from everflow._src.core.log import get_logger
from everflow._src.data.blocks import BLOCK_ROWS
from everflow._src.data.stage import Context, Cursor, Effects, QueueCursor, Stage, invalid
from everflow._src.data.structure import Structure
from everflow._src.data.threads import Workers
from everflow._src.distribute.service import dispatcher, producers
from everflow._src.distribute.tasks import calls, nodes
from everflow._src.distribute.tasks.security import Protection
from everflow._src.saving import structures

_HEARTBEAT_SECONDS = 0.5
_GRACE_SECONDS = 10.0  # for the dispatcher to notice that a worker has died
_SHARED_FETCH = 16  # elements at once, so that the consumers of a shared job get like shares


class FromService(Stage):
    """`most_held` bounds the elements that are fetched ahead, if it is positive."""

    address: str
    dataset_id: bytes
    is_dynamic: bool
    job_name: bytes
    most_held: int

    own_effects = Effects.READS

    def next_name(self) -> tuple[bytes, int] | None:
        """Each pass over a shared job is a job of its own, which its consumers find by counting."""
        passes = vars(self).setdefault("_passes", itertools.count())
        return (self.job_name, next(passes)) if self.job_name else None

    def open(self, context: Context) -> Cursor:
        return _ServiceCursor(self, context)


class _ServiceCursor(QueueCursor):
    consumer: _Consumer | None = None

    def produce(self, limit: int) -> bool:
        workers = self.context.workers
        if self.consumer is None:
            try:
                self.consumer = _Consumer(self.stage, workers)
            except ValueError as error:
                workers.cancel(str(error))
                raise invalid(str(error)) from None
        consumer = self.consumer
        with workers.changed:
            while not (consumer.replies or consumer.has_ended):
                workers.wait()
        if consumer.replies:
            data, is_compressed, mark_taken = consumer.replies.popleft()
            mark_taken()
            self.pending += _unpacked(data, is_compressed)
            return True
        if consumer.failure is not None:
            workers.cancel(consumer.failure.message)  # Neither `ignore_errors` nor a caller may read on.
            raise consumer.failure
        return False

    def get_state(self) -> dict[str, Any]:
        message = "The position of an iterator that reads from the tf.data service cannot be saved."
        raise errors.fail(errors.UnimplementedError, message)

    def close(self) -> None:
        if self.consumer is not None:
            self.consumer.running.cancel()


def _unpacked(data: bytes, is_compressed: bool) -> list[Any]:
    return pickle.loads(cramjam.snappy.decompress_raw(data) if is_compressed else data)


class _Consumer:
    """Keeps one request open to each worker of the job, on the event loop."""

    def __init__(self, stage: FromService, workers: Workers) -> None:
        self.replies: collections.deque[tuple[bytes, bool, Callable[[], Any]]] = collections.deque()
        self.has_ended = False
        self.failure: errors.OpError | None = None
        self._stage = stage
        self._changed = workers.changed
        self._streams: dict[str, asyncio.Task[None]] = {}
        self._finished: set[str] = set()
        self._protection = Protection.from_environment()
        nodes.import_dask()
        self.running = nodes.launch(self._run(self._protection.url(stage.address), stage.next_name()))

    async def _run(self, url: str, name: tuple[bytes, int] | None) -> None:
        stage = self._stage
        try:
            async with calls.connections(self._protection) as pool:
                scheduler = calls.Peer(pool(url), is_scheduler=True)
                job_id, spec = await scheduler.call(dispatcher.join, stage.dataset_id, stage.is_dynamic, name)
                try:
                    _check_spec(Structure(structures.from_bytes(spec, url)), stage.structure)
                    await self._follow(pool, scheduler, job_id)
                except calls.Unreachable as error:
                    self._end(error)  # at once, since leaving may take as long again
                finally:
                    for stream in self._streams.values():
                        stream.cancel()
                    await asyncio.gather(*self._streams.values(), return_exceptions=True)
                    with contextlib.suppress(calls.Unreachable):
                        await scheduler.call(dispatcher.leave, job_id)
        except Exception as error:
            self._end(calls.as_op_error(error))
        else:
            self._end(None)

    def _end(self, failure: errors.OpError | None) -> None:
        with self._changed:
            self.failure, self.has_ended = self.failure or failure, True
            self._changed.notify_all()

    async def _follow(self, pool: Any, scheduler: calls.Peer, job_id: str) -> None:
        streams = self._streams
        while True:
            present, busy, is_over = await scheduler.call(dispatcher.heartbeat, job_id, self._finished)
            for address in busy - streams.keys():
                peer = calls.Peer(pool(self._protection.url(address)), is_scheduler=False)
                streams[address] = asyncio.create_task(self._read(peer, job_id))
            for address in streams.keys() - present:
                streams.pop(address).cancel()
                lost = "the elements that it was working on are lost"
                get_logger().warning("The tf.data worker at %s has gone; %s.", address, lost)
            if not streams:  # Even if the job is over, a stream may have its last reply on the way.
                if is_over:
                    return
                await asyncio.sleep(_HEARTBEAT_SECONDS)
                continue
            first = asyncio.FIRST_COMPLETED
            await asyncio.wait(streams.values(), timeout=_HEARTBEAT_SECONDS, return_when=first)
            for address in [address for address, stream in streams.items() if stream.done()]:
                streams.pop(address).result()
                self._finished.add(address)

    async def _read(self, worker: calls.Peer, job_id: str) -> None:
        loop, taken = asyncio.get_running_loop(), asyncio.Event()
        limit = _SHARED_FETCH if self._stage.job_name else BLOCK_ROWS
        while True:
            share = self._stage.most_held // max(len(self._streams), 1)
            wanted = limit if self._stage.most_held <= 0 else min(limit, max(share, 1))
            try:
                data, is_compressed = await worker.call(producers.fetch, job_id, wanted)
            except calls.Unreachable:
                await asyncio.sleep(_GRACE_SECONDS)  # If it has died, this is cancelled.
                raise
            if not data:
                return
            taken.clear()
            with self._changed:
                self.replies.append((data, is_compressed, lambda: loop.call_soon_threadsafe(taken.set)))
                self._changed.notify_all()
            await taken.wait()


def _check_spec(served: Structure, wanted: Structure) -> None:
    fits = served.dtypes == wanted.dtypes and all(
        mine.is_compatible_with(theirs) for mine, theirs in zip(wanted.shapes, served.shapes, strict=True)
    )
    if not fits:
        raise invalid(f"The service gives elements of {served}, which do not fit the spec {wanted}.")
