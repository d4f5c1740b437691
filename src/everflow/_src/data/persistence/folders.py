"""The folder of a saved dataset: its names, its locks, and the removal of runs that are not needed.

Each write fills a run folder of its own, and commits by replacing `snapshot.metadata`, which names
the current run. Whoever writes or reads a run holds a shared lock on it. The lock on the folder
itself is held briefly: shared to pick the current run, exclusive to add, commit or remove one.
"""

import re
import secrets
from collections.abc import Iterable
from contextlib import suppress
from typing import Any

from everflow._src.core import errors
from everflow._src.data.persistence import manifests
from everflow._src.protos import messages
from everflow._src.storage import files
from everflow._src.storage.filesystem import Lock

METADATA = "snapshot.metadata"
SPEC = "dataset_spec.pb"
SHARD_FOLDER = re.compile(r"\d+\.shard")
SHARD_FILE = re.compile(r"\d+\.snapshot")

_OUR_RUN = re.compile(r"everflow-[0-9a-f]{16}")
_PLAIN_NAME = re.compile(r"(?!\.\.?$)[^/\0]+")


def new_run_id() -> str:
    return f"everflow-{secrets.token_hex(8)}"


def is_ours(run_id: str) -> bool:
    return bool(_OUR_RUN.fullmatch(run_id))


def shard_file(shard_id: int) -> str:
    """The path of a shard's one file within its run. A negative id is printed as unsigned."""
    return f"{shard_id % 2**64:08d}.shard/00000000.snapshot"


def parse_metadata(data: bytes, path: str) -> Any:
    record = messages.parse(messages.SnapshotMetadataRecord, data, path)
    if not _PLAIN_NAME.fullmatch(record.run_id):
        raise manifests.damaged(f"{path} is damaged: {record.run_id!r} is not the name of a run.")
    return record


def current_run_id(folder: str) -> str | None:
    """None where there is no metadata. Raises DataLossError where it is damaged."""
    path = files.join(folder, METADATA)
    try:
        return str(parse_metadata(files.read_limited(path), path).run_id)
    except errors.NotFoundError:
        return None


def hold(folder: str, run_id: str) -> Lock:
    """Keeps a run from being removed. Needs the folder's lock."""
    path = files.join(folder, run_id)
    if not files.isdir(path):
        raise manifests.damaged(f"{path} is missing, though {METADATA} names it.")
    return files.lock(path, shared=True)


def replaced_foreign_runs(folder: str) -> list[str]:
    """The runs of TensorFlow's that are still there and that a commit now would leave unnamed."""
    found = []
    with suppress(errors.DataLossError, errors.UnimplementedError):
        if run_id := current_run_id(folder):
            found = _replaced_by(folder, run_id) if is_ours(run_id) else [run_id]
    return [name for name in found if files.isdir(files.join(folder, name))]


def _replaced_by(folder: str, run_id: str) -> list[str]:
    names = manifests.read(files.join(folder, run_id, manifests.NAME)).get("replaces", [])
    return [name for name in names if _PLAIN_NAME.fullmatch(name)]


def _holds_only_shards(path: str) -> bool:
    return all(SHARD_FOLDER.fullmatch(name) or SHARD_FILE.fullmatch(name) for name in files.listdir(path))


def sweep(folder: str, only: Iterable[str] | None = None) -> None:
    """Removes the runs that are neither current nor held. Needs the folder's exclusive lock.

    Nothing is removed while it is unclear which run is current. What cannot be removed stays.
    """
    with suppress(errors.OpError):
        current = current_run_id(folder)
        if current is not None and not files.isdir(files.join(folder, current)):
            return
        names = [name for name in (files.listdir(folder) if only is None else only) if name != current]
        replaced = _replaced_by(folder, current) if names and current and is_ours(current) else []
        for name in names:
            path = files.join(folder, name)
            is_run = is_ours(name) or (name in replaced and _holds_only_shards(path))
            if is_run and files.isdir(path) and (lock := files.try_lock(path)):
                with lock:
                    files.rmtree(path)


def release(folder: str, run_id: str, held: Lock) -> None:
    """Lets go of a run that was read, and removes it if it was replaced. It never waits."""
    held.close()
    with suppress(errors.OpError):
        if current_run_id(folder) not in (None, run_id) and (lock := files.try_lock(folder)):
            with lock:
                sweep(folder, [run_id])


def discard(folder: str, run_id: str) -> None:
    """Removes a run that its writer has let go of, unless it was committed. It never waits."""
    path = files.join(folder, run_id)
    with suppress(errors.OpError):
        if current_run_id(folder) != run_id and files.isdir(path) and (lock := files.try_lock(path)):
            with lock:
                files.rmtree(path)


def tidy(folder: str) -> None:
    """Removes what killed writers left, unless somebody else is busy with the folder."""
    with suppress(errors.OpError):
        if files.isdir(folder) and (lock := files.try_lock(folder)):
            with lock:
                sweep(folder)
