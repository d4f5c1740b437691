"""Sees a snapshot through, as one Dask task for each of its streams and one that ends it.

The tasks belong to a client inside the dispatcher, and so outlive the program that began the snapshot.
"""

from __future__ import annotations

import asyncio
import contextlib
import copy
import dataclasses
import functools
import pickle
from typing import Any

from everflow._src.core import errors
from everflow._src.core.log import get_logger
from everflow._src.distribute.service import journal, transfer
from everflow._src.distribute.service.dispatcher import Dispatcher
from everflow._src.distribute.tasks import calls, nodes

_RETRIES = 2  # of a task whose storage was unavailable
_PLUGIN = "everflow-snapshots"


@dataclasses.dataclass(frozen=True)
class Order:
    """`work` is the pickle of a `snapshots.Work`, which only workers open."""

    id: str
    folder: str
    streams: int
    work: bytes

    @functools.cached_property
    def opened(self) -> Any:
        """Kept, so that a worker compiles the pipeline's functions once for all its streams."""
        return pickle.loads(self.work)

    def __reduce__(self) -> Any:
        return Order, (self.id, self.folder, self.streams, self.work)


async def count_threads(scheduler: Any) -> int:
    return int(scheduler.total_nthreads)


async def wait_for_end(scheduler: Any, job_id: str) -> None:
    if task := Dispatcher.of(scheduler).snapshots.get(job_id):
        await asyncio.wait([task])


async def check_workers(scheduler: Any, folder: str, job_id: str) -> None:
    """A worker that cannot see the folder could not even record its failure there."""

    async def check(rpc: Any) -> None:
        with contextlib.suppress(calls.Unreachable, TimeoutError):
            async with asyncio.timeout(nodes.CONNECT_SECONDS):
                await calls.Peer(rpc, is_scheduler=False).call(_check_folder, folder, job_id)

    async with nodes.import_dask().core.ConnectionPool(connection_args=scheduler.connection_args) as pool:
        await asyncio.gather(*[check(pool(address)) for address in scheduler.workers])


async def supervise(scheduler: Any, order: Order) -> None:
    """Returns once the dispatcher has taken the order on."""
    running = Dispatcher.of(scheduler).snapshots
    if order.id in running:
        raise errors.fail(errors.AlreadyExistsError, f"The snapshot at {order.folder} is being written.")
    _stop_with(scheduler, running)
    is_taken = asyncio.get_running_loop().create_future()
    task = running[order.id] = asyncio.create_task(_see_through(scheduler, order, is_taken))
    task.add_done_callback(lambda _: running.pop(order.id))
    await asyncio.wait([task, is_taken], return_when=asyncio.FIRST_COMPLETED)
    if not is_taken.done():
        reason = "it is stopping" if task.cancelled() else task.exception()
        raise errors.fail(errors.UnavailableError, f"The dispatcher could not begin the snapshot: {reason}")


async def recover(scheduler: Any, kept: journal.Journal) -> None:
    """Takes up what an earlier dispatcher left in the journal, and keeps that up from now on."""
    dispatcher = Dispatcher.of(scheduler)
    dispatcher.journal = kept
    dispatcher.datasets.update(await calls.in_thread(kept.values, journal.DATASET))
    for order in await calls.in_thread(kept.values, journal.SNAPSHOT):
        with contextlib.suppress(errors.AlreadyExistsError):
            await supervise(scheduler, order)


def _stop_with(scheduler: Any, running: dict[str, asyncio.Task[None]]) -> None:
    """A dispatcher that stops only interrupts its snapshots, which must not take that for a failure."""

    async def before_close(plugin: Any) -> None:
        for task in running.values():
            task.cancel()
        await asyncio.gather(*running.values(), return_exceptions=True)

    if _PLUGIN not in scheduler.plugins:
        kind = type("Snapshots", (nodes.import_dask().SchedulerPlugin,), {"before_close": before_close})
        scheduler.add_plugin(kind(), name=_PLUGIN)


def _client_of(scheduler: Any) -> Any:
    security = copy.copy(scheduler.security)
    if not security.tls_client_cert:
        security.tls_client_cert = security.tls_scheduler_cert
        security.tls_client_key = security.tls_scheduler_key
    options = {"asynchronous": True, "set_as_default": False, "security": security}
    return nodes.import_dask().Client(scheduler.address, **options)


async def _see_through(scheduler: Any, order: Order, is_taken: asyncio.Future[None]) -> None:
    kept, key = Dispatcher.of(scheduler).journal, order.id.encode()
    async with _client_of(scheduler) as client:
        if kept:
            await calls.in_thread(kept.put, journal.SNAPSHOT, key, order)
        is_taken.set_result(None)
        try:
            await _run_tasks(client, order)
            if kept:
                await calls.in_thread(kept.remove, journal.SNAPSHOT, key)
        except Exception as error:
            get_logger().error("The end of the snapshot at %s was not recorded: %s", order.folder, error)


async def _run_tasks(client: Any, order: Order) -> None:
    submit = functools.partial(client.submit, pure=False, retries=_RETRIES)
    # A result is sent to each worker once, and an argument with each task.
    shared = submit(pickle.loads, pickle.dumps(order))
    streams = {submit(_write_stream, shared, stream) for stream in range(order.streams)}
    try:
        await _succeed(client, streams)
        await _succeed(client, {submit(_finish, order.folder, order.id, order.streams)})
    except Exception as error:  # Among them is Dask's, for a task on which too many workers have died.
        get_logger().error("The snapshot at %s failed: %s", order.folder, error)
        await client.cancel(list(streams))
        await _succeed(client, {submit(_fail, order.folder, order.id, calls.as_op_error(error))})


async def _succeed(client: Any, tasks: set[Any]) -> None:
    """Raises the first error that any of them raises or returns."""
    async for task, failure in nodes.import_dask().as_completed(tasks, client.loop, with_results=True):
        if failure is not None:
            raise failure
        tasks.remove(task)  # Dask would run it again if its worker died.


# On the workers.


def _folder(path: str, job_id: str) -> Any:
    from everflow._src.distribute.service import snapshot_folder  # The dispatcher does without tf.data.

    return snapshot_folder.SnapshotFolder(path, job_id)


async def _check_folder(worker: Any, folder: str, job_id: str) -> None:
    try:
        await calls.in_thread(lambda: _folder(folder, job_id).check_current())
    except errors.OpError as error:
        message = f"The worker at {worker.address} cannot use {folder}: {error.message}"
        raise errors.fail(errors.FailedPreconditionError, message) from None


def _write_stream(order: Order, stream: int) -> errors.OpError | None:
    """Raises what is worth another try, and returns any other error."""
    distributed = nodes.import_dask()
    worker = distributed.get_worker()
    task = worker.state.tasks[worker.get_current_task()]

    def check_wanted() -> None:
        if transfer.is_stopping(worker) or task.state == "cancelled":
            raise distributed.Reschedule

    try:
        order.opened.write_stream(stream, check_wanted)
    except (errors.UnavailableError, errors.DeadlineExceededError):
        raise
    except errors.OpError as error:
        return calls.as_op_error(error)
    return None


def _finish(folder: str, job_id: str, streams: int) -> None:
    _folder(folder, job_id).finish(streams)


def _fail(folder: str, job_id: str, error: errors.OpError) -> None:
    _folder(folder, job_id).fail(error)
