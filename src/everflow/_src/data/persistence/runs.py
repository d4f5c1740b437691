"""Finds what a folder holds: our saves and snapshots, TensorFlow's, and its distributed snapshots."""

from __future__ import annotations

import base64
import dataclasses
import hashlib
import itertools
import re
import weakref
from typing import Any

from everflow._src.core import dtypes, errors
from everflow._src.data.persistence import folders, manifests
from everflow._src.data.persistence.layout import Layout, structure_from_bytes, structure_of_dtypes
from everflow._src.data.persistence.manifests import damaged
from everflow._src.data.stage import invalid
from everflow._src.data.structure import Structure
from everflow._src.protos import messages, tensors
from everflow._src.storage import compression as compressions
from everflow._src.storage import files, records, snapshot_v1

SAVED, SNAPSHOT, DISTRIBUTED = "saved dataset", "snapshot", "distributed snapshot"
# In the folder of a distributed snapshot. The last is only in ours.
CHUNKS, DONE, ERROR, JOB = "chunks", "DONE", "ERROR", "everflow-job.json"

_CHUNK = re.compile(r"chunk_(\d+)_(\d+)_(-?\d+)")
_DISTRIBUTED_START = re.compile(rb"\s*(element_spec|compression)\s*:")


class UnfinishedError(errors.DataLossError):
    """The write has not been committed, and may be still going on."""


@dataclasses.dataclass(frozen=True)
class ShardInfo:
    """A shard's files, and what was recorded of them. `checksum` is of the expanded bytes."""

    paths: tuple[str, ...]
    count: int | None = None
    size: int | None = None
    checksum: int | None = None


@dataclasses.dataclass(eq=False)
class Run:
    """One committed write. It is not removed while this object lives."""

    folder: str
    run_id: str
    kind: str
    dtypes: list[dtypes.DType]
    shards: list[ShardInfo]
    count: int | None
    compression: str
    structure: Structure | None
    version: int = 2
    manifest: dict[str, Any] | None = None
    is_finished: bool = True

    @property
    def paths(self) -> list[str]:
        return [path for shard in self.shards for path in shard.paths]

    def layout(self, structure: Structure | None) -> tuple[Layout, bool]:
        """How to read `structure`, and whether a snapshot's leading index must be dropped for that."""
        if structure is None:
            return Layout(structure_of_dtypes(self.dtypes), raw_variants=True), False
        layout = Layout(structure)
        if layout.dtypes == self.dtypes:
            return layout, False
        if self.kind == SNAPSHOT and [dtypes.int64, *layout.dtypes] == self.dtypes:
            return layout, True
        raise invalid(
            f"{self.folder} holds elements of the dtypes {[kind.name for kind in self.dtypes]}, "
            f"which do not fit the element spec {structure}."
        )

    def check_files(self) -> None:
        """What can be checked without reading the shards."""
        if self.count and not self.shards:
            raise self.miscounted(0)
        for shard in self.shards:
            check_size(shard)

    def miscounted(self, found: int, wanted: int | None = None) -> errors.OpError:
        listed = ", ".join(self.paths[:4]) + (", ..." if len(self.paths) > 4 else "")
        return damaged(
            f"{files.join(self.folder, self.run_id)} holds {found} elements, but {wanted or self.count} were "
            f"written: a shard is missing, cut or altered. Its files are: {listed or 'none'}."
        )


def check_size(shard: ShardInfo) -> None:
    for path in shard.paths:
        found = files.find(path)
        if found is None:
            raise damaged(f"{path} is missing.")
        if shard.size not in (None, found.length):
            raise damaged(f"{path} has {found.length} bytes, but {shard.size} were written.")


_held: weakref.WeakSet[Run] = weakref.WeakSet()


def find_held(folder: str, run_id: str) -> Run | None:
    """A run that this process still holds, even if it has been replaced."""
    return next((run for run in list(_held) if (run.folder, run.run_id) == (folder, run_id)), None)


def snapshots_in(path: str) -> list[str]:
    """The folders, one for each fingerprint, under the path that was given to `snapshot`."""
    inner = [files.join(path, name) for name in files.listdir(path) if re.fullmatch("[0-9a-f]+", name)]
    return [folder for folder in inner if files.exists(files.join(folder, folders.METADATA))]


def locate(path: str) -> str:
    """The folder with the metadata: `path`, that of which it is the run, or its only snapshot."""
    if files.exists(files.join(path, folders.METADATA)):
        return path
    if not files.isdir(path):
        raise errors.fail(errors.NotFoundError, f"There is no saved dataset at {path}: it is not a folder.")
    names = files.listdir(path)
    above, name = files.parent(path), path.rstrip("/").rpartition("/")[2]
    if any(map(folders.SHARD_FOLDER.fullmatch, names)) and folders.current_run_id(above) == name:
        return above
    inner = snapshots_in(path)
    if len(inner) > 1:
        raise invalid(f"{path} holds several snapshots. Name one of them: {', '.join(inner)}.")
    if inner:
        return inner[0]
    if folders.METADATA in names:
        return path
    if folders.SPEC in names or any(map(folders.is_ours, names)):
        message = f"{files.join(path, folders.METADATA)} is missing: the save did not finish."
        raise errors.fail(UnfinishedError, message)
    raise errors.fail(errors.NotFoundError, f"There is no saved dataset at {path}: no {folders.METADATA}.")


def open_run(folder: str) -> Run:
    """The current run of a folder that has metadata."""
    path = files.join(folder, folders.METADATA)
    with files.lock(folder, shared=True):
        data = files.read_limited(path)
        if _DISTRIBUTED_START.match(data):
            return _distributed_run(folder, data)
        record = folders.parse_metadata(data, path)
        if not record.finalized:
            raise errors.fail(UnfinishedError, f"{path} is not finalized: the save did not finish.")
        held = folders.hold(folder, record.run_id)
        is_ours = folders.is_ours(record.run_id)
        run = _our_run(folder, record, data) if is_ours else _foreign_run(folder, record)
    weakref.finalize(run, folders.release, folder, run.run_id, held)
    _held.add(run)
    return run


def _stored_dtypes(record: Any, folder: str) -> list[dtypes.DType]:
    try:
        return [tensors.dtype_from_enum(number) for number in record.dtype]
    except errors.InvalidArgumentError as error:
        raise damaged(f"{files.join(folder, folders.METADATA)} is damaged: {error.message}") from None


def _our_run(folder: str, record: Any, metadata: bytes) -> Run:
    path = files.join(folder, record.run_id, manifests.NAME)
    manifest = manifests.read(path)
    try:
        if manifest["metadata_sha256"] != hashlib.sha256(metadata).hexdigest():
            raise damaged(f"{files.join(folder, folders.METADATA)} is damaged: it fails its checksum.")
        shards = [
            ShardInfo((files.join(folder, record.run_id, folders.shard_file(shard_id)),), count, size, crc)
            for shard_id, count, size, crc in manifest["shards"]
        ]
        structure = structure_from_bytes(base64.b64decode(manifest["element_spec"]), path)
        compression = manifest["compression"]
    except (KeyError, TypeError, ValueError) as error:
        raise damaged(f"{path} is damaged: {error!r}") from None
    kind, kinds = SNAPSHOT if record.graph_hash else SAVED, _stored_dtypes(record, folder)
    count = record.num_elements
    return Run(folder, record.run_id, kind, kinds, shards, count, compression, structure, manifest=manifest)


def _numbered_files(folder: str) -> tuple[str, ...]:
    names = sorted(filter(folders.SHARD_FILE.fullmatch, files.listdir(folder)), key=lambda n: (len(n), n))
    return tuple(files.join(folder, name) for name in names)


def _foreign_shards(run_folder: str) -> list[ShardInfo]:
    shards = []
    for name in filter(folders.SHARD_FOLDER.fullmatch, files.listdir(run_folder)):
        if not (paths := _numbered_files(files.join(run_folder, name))):
            raise damaged(f"{files.join(run_folder, name, '00000000.snapshot')} is missing.")
        shards.append(ShardInfo(paths))
    loose = _numbered_files(run_folder)  # The oldest layout has no shard folders.
    return shards or ([ShardInfo(loose)] if loose else [])


def _foreign_run(folder: str, record: Any) -> Run:
    if record.version not in (1, 2):
        message = f"{folder} has file version {record.version}; versions 1 and 2 are supported."
        raise errors.fail(errors.UnimplementedError, message)
    shards = _foreign_shards(files.join(folder, record.run_id))
    spec_path = files.join(folder, folders.SPEC)
    has_spec = files.exists(spec_path)
    structure = structure_from_bytes(files.read_limited(spec_path), spec_path) if has_spec else None
    filled = (path for shard in shards for path in shard.paths if files.stat(path).length)
    detect = snapshot_v1.detect_compression if record.version == 1 else records.detect_compression
    compression = next(map(detect, filled), "")
    if record.num_elements < 0:
        raise damaged(f"{files.join(folder, folders.METADATA)} is damaged: its count is negative.")
    count = record.num_elements or (None if shards else 0)  # A snapshot records none.
    kind, kinds = SNAPSHOT if record.graph_hash else SAVED, _stored_dtypes(record, folder)
    return Run(folder, record.run_id, kind, kinds, shards, count, compression, structure, record.version)


def _distributed_run(folder: str, data: bytes) -> Run:
    run = _without_chunks(folder, data)
    if not files.exists(done := files.join(folder, DONE)):
        message = f"{done} is missing: the snapshot is not finished. Pass `wait=True` to follow it."
        raise errors.fail(UnfinishedError, message)
    run.shards = _chunks(files.join(folder, CHUNKS))
    if files.exists(files.join(folder, JOB)):
        run.shards = _recorded_chunks(folder, run.paths)
    counts = [shard.count for shard in run.shards if shard.count is not None]
    run.count = sum(counts) if len(counts) == len(run.shards) else None
    _held.add(run)
    return run


def open_unfinished(folder: str) -> Run | None:
    """What is known of a distributed snapshot from its start, or None if the folder holds none."""
    try:
        data = files.read_limited(files.join(folder, folders.METADATA))
    except errors.NotFoundError:
        return None
    if not _DISTRIBUTED_START.match(data):
        return None
    return dataclasses.replace(_without_chunks(folder, data), is_finished=False)


def _without_chunks(folder: str, data: bytes) -> Run:
    from google.protobuf import text_format

    path = files.join(folder, folders.METADATA)
    try:
        record = text_format.Parse(data.decode(), messages.DistributedSnapshotMetadata())
        compression = compressions.normalize(record.compression)
    except (text_format.ParseError, ValueError, errors.InvalidArgumentError) as error:
        raise damaged(f"{path} is damaged: {error}") from None
    if failure := failure_of(folder):
        raise ValueError(failure.message)
    structure = structure_from_bytes(record.element_spec, path)
    return Run(folder, CHUNKS, DISTRIBUTED, Layout(structure).dtypes, [], None, compression, structure)


def failure_of(folder: str) -> errors.OpError | None:
    """The error with which the job of a distributed snapshot has ended."""
    from google.protobuf import text_format

    try:
        text = files.read_limited(path := files.join(folder, ERROR)).decode(errors="replace")
    except errors.NotFoundError:
        return None
    try:
        status = text_format.Parse(text, messages.StatusProto())
    except text_format.ParseError:
        status = messages.StatusProto(message=text)
    # An OutOfRangeError would pass for the end of the data.
    kinds = set(errors.CodedError.__subclasses__()) - {errors.OutOfRangeError}
    kind = next((kind for kind in kinds if kind._code == status.code), errors.UnknownError)
    message = f"The job that wrote the snapshot at {folder} failed. {path} says: {status.message or text}"
    return errors.fail(kind, message)


def listed_chunks(folder: str) -> list[tuple[int, int, str]]:
    """The index in its stream, the stream and the name of each chunk, in the order of reading."""
    matches = filter(None, map(_CHUNK.fullmatch, files.listdir(folder)))
    return sorted((int(match[2]), int(match[1]), match[0]) for match in matches)


def named_chunk(folder: str, name: str) -> ShardInfo:
    count = int(name.rpartition("_")[2])
    return ShardInfo((files.join(folder, name),), None if count < 0 else count)


def _chunks(folder: str) -> list[ShardInfo]:
    if not files.isdir(folder):
        raise damaged(f"{folder} is missing.")
    chunks = listed_chunks(folder)
    expected: dict[int, Any] = {}
    for index, stream, name in chunks:
        wanted = next(expected.setdefault(stream, itertools.count()))
        if index != wanted:
            missing = files.join(folder, f"chunk_{stream}_{wanted}_*")
            raise damaged(f"{missing} is missing or out of place, since {name} comes next in its stream.")
    return [named_chunk(folder, name) for _, _, name in chunks]


def _recorded_chunks(folder: str, found: list[str]) -> list[ShardInfo]:
    """The chunks of a job of ours, which ends by recording them all."""
    path = files.join(folder, manifests.NAME)
    try:
        chunks = manifests.read(path)["chunks"]
        recorded = {files.join(folder, CHUNKS, name): (count, size, crc) for name, count, size, crc in chunks}
    except (KeyError, TypeError, ValueError) as error:
        raise damaged(f"{path} is damaged: {error!r}") from None
    if odd := min(recorded.keys() ^ set(found), default=None):
        raise damaged(f"{odd} is missing." if odd in recorded else f"{odd} is not part of the snapshot.")
    return [ShardInfo((chunk,), *recorded[chunk]) for chunk in found]
