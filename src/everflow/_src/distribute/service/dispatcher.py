"""What the dispatcher knows: registered datasets, and the jobs that read them.

The coroutines are called through `tasks.calls`, and run on the event loop of a Dask scheduler.
"""

from __future__ import annotations

import asyncio
import collections
import contextlib
import dataclasses
import secrets
import time
from typing import Any

from everflow._src.core import errors
from everflow._src.distribute.service.journal import DATASET, Journal
from everflow._src.distribute.tasks import calls

EXTENSION = "everflow-data"


@dataclasses.dataclass(frozen=True)
class Registered:
    pipeline: bytes  # a pickle, which the dispatcher never opens
    spec: bytes
    is_compressed: bool


@dataclasses.dataclass
class Job:
    """One iteration of a dataset. `finished` has the workers that have given all of their elements."""

    dataset: Registered
    is_dynamic: bool
    name: tuple[bytes, int] | None
    id: str = dataclasses.field(default_factory=lambda: secrets.token_hex(8))
    splits: collections.Counter[tuple[int, int]] = dataclasses.field(default_factory=collections.Counter)
    finished: set[str] = dataclasses.field(default_factory=set)
    is_over: bool = False
    last_used: float = dataclasses.field(default_factory=time.monotonic)


class Dispatcher:
    """A Dask extension. A job that nobody has used for `timeout` seconds is dropped; None keeps it."""

    def __init__(self, timeout: float | None = 300.0) -> None:
        self.timeout = timeout
        self.datasets: dict[bytes, Registered] = {}
        self.jobs: dict[str, Job] = {}
        self.named: dict[tuple[bytes, int], Job] = {}
        self.snapshots: dict[str, asyncio.Task[None]] = {}
        self.journal: Journal | None = None

    @staticmethod
    def of(scheduler: Any) -> Dispatcher:
        return scheduler.extensions.get(EXTENSION) or scheduler.extensions.setdefault(EXTENSION, Dispatcher())

    def dataset(self, dataset_id: bytes) -> Registered:
        if dataset_id not in self.datasets:
            message = f"No dataset with the id {dataset_id.decode(errors='replace')!r} is registered."
            raise errors.fail(errors.NotFoundError, message)
        return self.datasets[dataset_id]

    def job(self, job_id: str) -> Job:
        if job_id not in self.jobs:
            message = "The dispatcher no longer has this job: it was restarted, or the job was long unused."
            raise errors.fail(errors.NotFoundError, message)
        return self.jobs[job_id]

    def drop_unused(self) -> None:
        """Of a named job that is over the name is kept, so that a late consumer finds it over."""
        for job in list(self.jobs.values()):
            if self.timeout is not None and time.monotonic() - job.last_used > self.timeout:
                del self.jobs[job.id]
                job.splits.clear()
                if job.name and not job.is_over:
                    del self.named[job.name]


async def register(scheduler: Any, dataset_id: bytes, dataset: Registered) -> None:
    dispatcher = Dispatcher.of(scheduler)
    earlier = dispatcher.datasets.setdefault(dataset_id, dataset)
    if dispatcher.journal:
        await calls.in_thread(dispatcher.journal.put, DATASET, dataset_id, (dataset_id, earlier))
    if earlier.spec != dataset.spec:
        message = f"The id {dataset_id.decode(errors='replace')!r} is taken by a dataset of another spec."
        raise errors.fail(errors.InvalidArgumentError, message)


async def spec_of(scheduler: Any, dataset_id: bytes) -> bytes:
    return Dispatcher.of(scheduler).dataset(dataset_id).spec


async def join(
    scheduler: Any, dataset_id: bytes, is_dynamic: bool, name: tuple[bytes, int] | None
) -> tuple[str, bytes]:
    """The id of a new job, or of the one with that name and iteration, and the spec of its elements."""
    dispatcher = Dispatcher.of(scheduler)
    dispatcher.drop_unused()
    job = Job(dispatcher.dataset(dataset_id), is_dynamic, name)
    if name is not None:
        job = dispatcher.named.setdefault(name, job)
        if job.is_dynamic != is_dynamic:
            message = f"The job {name[0].decode(errors='replace')!r} exists with another `processing_mode`."
            raise errors.fail(errors.InvalidArgumentError, message)
    job.last_used = time.monotonic()
    dispatcher.jobs[job.id] = job
    return job.id, job.dataset.spec


async def heartbeat(scheduler: Any, job_id: str, finished: set[str]) -> tuple[set[str], set[str], bool]:
    """All the workers, those of them that are to be read, and whether the job is over."""
    job = Dispatcher.of(scheduler).job(job_id)
    job.last_used = time.monotonic()
    job.finished |= finished
    present = set(scheduler.workers)
    job.is_over |= bool(job.finished) and present <= job.finished
    return present, set() if job.is_over else present - job.finished, job.is_over


async def leave(scheduler: Any, job_id: str) -> None:
    dispatcher = Dispatcher.of(scheduler)
    with contextlib.suppress(errors.NotFoundError):
        if dispatcher.job(job_id).name is None:
            del dispatcher.jobs[job_id]


async def describe(scheduler: Any, job_id: str) -> tuple[Registered, bool]:
    job = Dispatcher.of(scheduler).job(job_id)
    return job.dataset, job.is_dynamic


async def take_split(scheduler: Any, job_id: str, source: int, repetition: int) -> int:
    splits = Dispatcher.of(scheduler).job(job_id).splits
    splits[source, repetition] += 1
    return splits[source, repetition] - 1


async def living_jobs(scheduler: Any) -> set[str]:
    dispatcher = Dispatcher.of(scheduler)
    dispatcher.drop_unused()
    return set(dispatcher.jobs)
