"""`distributed_save`: plans a snapshot here, and has the dispatcher see it through as Dask tasks."""

from __future__ import annotations

import asyncio
import contextlib
import os
import pickle
import secrets
from collections.abc import Callable
from typing import Any

import numpy as np

from everflow._src.core import errors
from everflow._src.core.exports import export
from everflow._src.core.log import get_logger
from everflow._src.core.op import Op, no_gradient
from everflow._src.data.dataset import Dataset
from everflow._src.data.dataset_base import as_dataset
from everflow._src.data.persistence import api as persistence
from everflow._src.data.persistence import fingerprints, folders, manifests, runs
from everflow._src.data.stage import INFINITE, Stage, invalid
from everflow._src.data.structure import Structure
from everflow._src.distribute.service import snapshot_streams, splitting, transfer
from everflow._src.distribute.service.api import checked_address
from everflow._src.distribute.service.dispatcher import Dispatcher
from everflow._src.distribute.service.snapshot_streams import Job
from everflow._src.distribute.tasks import calls, nodes
from everflow._src.protos import messages
from everflow._src.saving import structures
from everflow._src.storage import files

_FEWEST_PARTS = 32  # so that workers that join later have something to do
_PARTS_PER_THREAD = 4
_RETRIES = 2  # of a task whose storage was unavailable


@export("data.experimental.distributed_save")
def distributed_save(
    dataset: Dataset, path: Any, data_service_address: str, compression: str | None = "AUTO"
) -> None:
    """Has the workers of a service write `dataset` to `path`, and returns as soon as that has begun.

    Read it with `Dataset.load(path, wait=True)`. A second call goes on with one that was interrupted.
    """
    dataset = as_dataset(dataset, "dataset")
    persistence.check_storable(dataset._structure)
    DistributedSave(
        dataset._variant_tensor,
        persistence.path_of(path, "path").tensor,
        _address=checked_address(data_service_address, "data_service_address"),
        _structure=dataset._structure,
        _compression=persistence.compression_of(compression, auto="SNAPPY"),
    )


def _begin(stage: Stage, path: Any, _address: str, _structure: Structure, _compression: str) -> None:
    if stage.cardinality() == INFINITE:
        raise invalid("An infinite dataset cannot be saved. Use `take` first.")
    folder = os.fsdecode(np.asarray(path).item())
    folder = folder if "://" in folder else os.path.abspath(folder)  # Workers have their own directories.
    pipeline = transfer.pickled(stage, "The dataset")
    threads = calls.ask_scheduler(_address, _count_threads)
    plan = _plan(folder, stage, _structure, _compression, max(_FEWEST_PARTS, _PARTS_PER_THREAD * threads))
    streams = len(splitting.parts(stage, plan["most_parts"]))
    if streams == 1 and stage.cardinality() not in (0, 1):
        message = "One worker writes all of %s, since the pipeline cannot be split at its %s stage."
        get_logger().warning(message, folder, type(splitting.obstacle(stage)).__name__)
    limits = snapshot_streams.CHUNK_BYTES, snapshot_streams.CHUNK_SECONDS
    job = Job(folder, plan["id"], _compression, streams, *limits)
    with _marked_running(job):
        calls.ask_scheduler(_address, _supervise, job, pipeline, plan["most_parts"])


DistributedSave = Op(
    "_DistributedSave",
    "dataset: variant, directory: string ->",
    numpy=_begin,
    grad=no_gradient,
    stateful=True,
    writes_files=True,
)


def _taken(folder: str, reason: str) -> errors.OpError:
    return errors.fail(errors.AlreadyExistsError, f"{folder} {reason}. Remove it, or choose another path.")


def _plan(folder: str, stage: Stage, structure: Structure, compression: str, most: int) -> dict[str, Any]:
    """Lays out the folder, or finds an unfinished job of the same pipeline there."""
    job_path, metadata_path = (files.join(folder, name) for name in (runs.JOB, folders.METADATA))
    spec = structures.to_bytes(structure.spec)
    metadata = str(messages.DistributedSnapshotMetadata(element_spec=spec, compression=compression)).encode()
    if files.exists(files.join(folder, runs.DONE)):
        raise _taken(folder, "already holds a finished snapshot")
    is_begun = files.exists(metadata_path)
    if is_begun and not (files.exists(job_path) and files.read_limited(metadata_path) == metadata):
        raise _taken(folder, "already holds other data")
    identity = {"fingerprint": int(fingerprints.with_files(stage)), "compression": compression}
    files.makedirs(files.join(folder, runs.CHUNKS))
    proposal = {"id": secrets.token_hex(8), "most_parts": most, **identity}
    files.put_if(job_path, manifests.dumps(proposal), None)
    plan = manifests.read(job_path)
    if any(plan[name] != value for name, value in identity.items()):
        raise _taken(
            folder, "holds an unfinished snapshot of another pipeline, or of files that have changed"
        )
    if not is_begun:
        files.write_atomic(files.join(folder, folders.SPEC), spec)
        files.write_atomic(metadata_path, metadata)
    return plan


@contextlib.contextmanager
def _marked_running(job: Job) -> Any:
    """Takes back an earlier failure. If the job then does not start, readers are told of that."""
    with contextlib.suppress(errors.NotFoundError):
        files.remove(files.join(job.folder, runs.ERROR))
    try:
        yield
    except errors.AlreadyExistsError:
        raise
    except Exception as error:
        _fail(job, transfer.as_op_error(error))
        raise


# On the dispatcher.


async def _count_threads(scheduler: Any) -> int:
    return int(scheduler.total_nthreads)


async def _supervise(scheduler: Any, job: Job, pipeline: bytes, most_parts: int) -> None:
    """The job belongs to a client inside the dispatcher, and so outlives the program that began it."""
    running = Dispatcher.of(scheduler).snapshots
    if job.id in running:
        raise errors.fail(errors.AlreadyExistsError, f"The snapshot at {job.folder} is being written.")
    running[job.id] = asyncio.create_task(_see_through(scheduler, job, pipeline, most_parts))
    running[job.id].add_done_callback(lambda _: running.pop(job.id))


async def _see_through(scheduler: Any, job: Job, pipeline: bytes, most_parts: int) -> None:
    distributed = nodes.import_dask()
    options = {"asynchronous": True, "set_as_default": False, "security": scheduler.security}
    async with distributed.Client(scheduler.address, **options) as client:
        work = asyncio.ensure_future(_run_tasks(client, job, pipeline, most_parts))
        closed = asyncio.ensure_future(scheduler.finished())
        await asyncio.wait([work, closed], return_when=asyncio.FIRST_COMPLETED)
        for task in (work, closed):
            task.cancel()
        (outcome,) = await asyncio.gather(work, return_exceptions=True)
        if isinstance(outcome, Exception) and not transfer.is_stopping(scheduler):
            get_logger().error("The failure of the snapshot at %s was not recorded: %s", job.folder, outcome)


async def _run_tasks(client: Any, job: Job, pipeline: bytes, most_parts: int) -> None:
    def submit(function: Callable[..., Any], *arguments: Any) -> Any:
        return client.submit(function, *arguments, pure=False, retries=_RETRIES)

    shared = submit(bytes, pipeline)  # A result is sent to each worker once, and an argument with each task.
    streams = [submit(_write_part, job, stream, shared, most_parts) for stream in range(job.streams)]
    try:
        async for _, failure in nodes.import_dask().as_completed(
            streams, with_results=True, loop=client.loop
        ):
            if failure is not None:
                raise failure
        await submit(_finish, job)
    except Exception as error:  # Among them is Dask's, for a task that has killed too many workers.
        await client.cancel(streams)
        await submit(_fail, job, transfer.as_op_error(error))


# On a worker.


def _write_part(job: Job, stream: int, pipeline: bytes, most_parts: int) -> errors.OpError | None:
    """Raises what is worth another try, and returns any other error."""
    distributed = nodes.import_dask()
    worker = distributed.get_worker()
    task = worker.state.tasks[worker.get_current_task()]

    def check_wanted() -> None:
        if transfer.is_stopping(worker) or task.state == "cancelled":
            raise distributed.Reschedule

    try:
        part = splitting.parts(pickle.loads(pipeline), most_parts)[stream]
        snapshot_streams.write_stream(job, stream, part, check_wanted)
    except (errors.UnavailableError, errors.DeadlineExceededError):
        raise
    except errors.OpError as error:
        return error
    return None


def _finish(job: Job) -> None:
    job.check_current()
    chunks = [chunk for stream in range(job.streams) for chunk in job.record_of(stream)[0]["chunks"]]
    path = files.join(job.folder, runs.CHUNKS)
    if missing := {name for name, *_ in chunks} - set(files.listdir(path)):
        raise manifests.damaged(f"{files.join(path, min(missing))} was committed, but is missing.")
    manifests.write(files.join(job.folder, manifests.NAME), {"chunks": chunks})
    for stream in range(job.streams):
        with contextlib.suppress(errors.OpError):
            files.rmtree(job.stream_file(stream, "uncommitted_chunks"))
    files.write_atomic(files.join(job.folder, runs.DONE), b"")


def _fail(job: Job, error: errors.OpError) -> None:
    with contextlib.suppress(errors.AbortedError):
        job.check_current()
        if not files.exists(files.join(job.folder, runs.DONE)):
            status = messages.StatusProto(code=error.error_code, message=error.message)
            files.write_atomic(files.join(job.folder, runs.ERROR), str(status).encode())
