"""`distributed_save`: plans a snapshot, and hands it to the dispatcher."""

from __future__ import annotations

import dataclasses
import functools
import os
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
from everflow._src.data.persistence import fingerprints
from everflow._src.data.stage import INFINITE, Stage, invalid
from everflow._src.data.structure import Structure
from everflow._src.distribute.service import (
    snapshot_folder,
    snapshot_streams,
    splitting,
    supervision,
    transfer,
)
from everflow._src.distribute.service.api import checked_address
from everflow._src.distribute.tasks import calls
from everflow._src.saving import structures

FEWEST_PARTS = 32  # so that workers that join later have something to do
PARTS_PER_THREAD = 4


@export("data.experimental.distributed_save")
def distributed_save(
    dataset: Dataset, path: Any, data_service_address: str, compression: str | None = "AUTO"
) -> None:
    """Has the workers of a service write `dataset` to `path`, and returns as soon as that has begun.

    `Dataset.load` reads it as it grows. A second call goes on with one that was interrupted or failed.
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


@dataclasses.dataclass(frozen=True)
class Work:
    """Each worker cuts the pipeline for itself, and all come to the same parts."""

    job: snapshot_streams.Job
    pipeline: bytes
    most_parts: int

    @functools.cached_property
    def _stage(self) -> Stage:
        return transfer.unpickled(self.pipeline)

    def write_stream(self, stream: int, check_wanted: Callable[[], None]) -> None:
        # They are made afresh, since a part that has been read may hold on to a cache.
        part = splitting.parts(self._stage, self.most_parts)[stream]
        snapshot_streams.write_stream(self.job, stream, part, check_wanted)


def _begin(stage: Stage, path: Any, _address: str, _structure: Structure, _compression: str) -> None:
    if stage.cardinality() == INFINITE:
        raise invalid("An infinite dataset cannot be saved. Use `take` to end it.")
    path = os.fsdecode(np.asarray(path).item())
    path = path if "://" in path else os.path.abspath(path)  # Workers have their own directories.
    pipeline = calls.pickled(stage, "The dataset")
    most = max(FEWEST_PARTS, PARTS_PER_THREAD * calls.ask_scheduler(_address, supervision.count_threads))
    spec, fingerprint = structures.to_bytes(_structure.spec), int(fingerprints.with_files(stage))
    job_id, most = snapshot_folder.begin(path, spec, _compression, fingerprint, most)
    streams = len(splitting.parts(stage, most))
    if streams == 1 and (obstacle := splitting.obstacle(stage)):
        message = "One worker writes all of %s, since the pipeline cannot be split at its %s stage."
        get_logger().warning(message, path, type(obstacle).__name__)
    folder = snapshot_folder.SnapshotFolder(path, job_id)
    if folder.has_failed():
        calls.ask_scheduler(_address, supervision.wait_for_end, job_id)
        folder.forget_failure()
    limits = snapshot_streams.CHUNK_BYTES, snapshot_streams.CHUNK_SECONDS
    work = Work(snapshot_streams.Job(folder, _compression, *limits), pipeline, most)
    order = supervision.Order(job_id, path, streams, calls.pickled(work, "The dataset"))
    try:
        calls.ask_scheduler(_address, supervision.check_workers, path, job_id)
        calls.ask_scheduler(_address, supervision.supervise, order)
    except errors.AlreadyExistsError:
        raise
    except errors.OpError as error:
        folder.fail(error)  # or its readers would wait for ever
        raise


DistributedSave = Op(
    "_DistributedSave",
    "dataset: variant, directory: string ->",
    numpy=_begin,
    grad=no_gradient,
    stateful=True,
    writes_files=True,
)
