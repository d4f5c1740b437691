"""The folder of a distributed snapshot, as its job sees it: how it is begun, and how it ends."""

from __future__ import annotations

import contextlib
import dataclasses
import secrets
from typing import Any

from everflow._src.core import errors
from everflow._src.data.persistence import folders, following, manifests, runs
from everflow._src.protos import messages
from everflow._src.storage import files

UNCOMMITTED = "uncommitted_chunks"


def _taken(path: str, reason: str) -> errors.OpError:
    return errors.fail(errors.AlreadyExistsError, f"{path} {reason}. Remove it, or choose another path.")


def begin(path: str, spec: bytes, compression: str, fingerprint: int, most_parts: int) -> tuple[str, int]:
    """The id and `most_parts` of a new job, or of an unfinished one of the same pipeline."""
    job_path, metadata_path = (files.join(path, name) for name in (runs.JOB, folders.METADATA))
    metadata = str(messages.DistributedSnapshotMetadata(element_spec=spec, compression=compression)).encode()
    if files.exists(files.join(path, runs.DONE)):
        raise _taken(path, "already holds a finished snapshot")
    is_begun = files.exists(metadata_path)
    if is_begun and not files.exists(job_path):
        raise _taken(path, "already holds other data")
    identity = {"fingerprint": fingerprint, "compression": compression}
    files.makedirs(files.join(path, runs.CHUNKS))
    proposal = {"id": secrets.token_hex(8), "most_parts": most_parts, **identity}
    files.put_if(job_path, manifests.dumps(proposal), None)
    job = manifests.read(job_path)
    if any(job[name] != value for name, value in identity.items()):
        raise _taken(path, "holds an unfinished snapshot of another pipeline, compression or input files")
    if not is_begun:
        files.write_atomic(files.join(path, folders.SPEC), spec)
        files.write_atomic(metadata_path, metadata)
    return job["id"], job["most_parts"]


@dataclasses.dataclass(frozen=True)
class SnapshotFolder:
    path: str
    job_id: str

    def stream_file(self, stream: int, *names: str) -> str:
        return files.join(self.path, "streams", f"stream_{stream}", *names)

    def record_of(self, stream: int) -> tuple[dict[str, Any], str | None]:
        """What the stream has committed, and the etag to replace that by."""
        path = self.stream_file(stream, manifests.NAME)
        try:
            data, etag = files.read_with_etag(path)
        except errors.NotFoundError:
            return {"chunks": [], "staged": None, "position": None, "is_done": False}, None
        return manifests.parse(data, path), etag

    def check_current(self) -> None:
        if following.job_id(self.path) != self.job_id:
            message = (
                f"The job is not in {self.path}: the folder was removed, or is not shared by all workers."
            )
            raise errors.fail(errors.AbortedError, message)

    def finish(self, streams: int) -> None:
        self.check_current()
        chunks = [chunk for stream in range(streams) for chunk in self.record_of(stream)[0]["chunks"]]
        path = files.join(self.path, runs.CHUNKS)
        if missing := {name for name, *_ in chunks} - set(files.listdir(path)):
            raise manifests.damaged(f"{files.join(path, min(missing))} was committed, but is missing.")
        manifests.write(files.join(self.path, manifests.NAME), {"chunks": chunks})
        for stream in range(streams):
            with contextlib.suppress(errors.OpError):
                files.rmtree(self.stream_file(stream, UNCOMMITTED))
        self.forget_failure()  # that of a second dispatcher, which was given the same job
        files.write_atomic(files.join(self.path, runs.DONE), b"")

    def fail(self, error: errors.OpError) -> None:
        if following.job_id(self.path) == self.job_id and not files.exists(files.join(self.path, runs.DONE)):
            message = error.message.encode(errors="replace").decode()
            status = messages.StatusProto(code=error.error_code, message=message)
            files.write_atomic(files.join(self.path, runs.ERROR), str(status).encode())

    def has_failed(self) -> bool:
        return files.exists(files.join(self.path, runs.ERROR))

    def forget_failure(self) -> None:
        with contextlib.suppress(errors.NotFoundError):
            files.remove(files.join(self.path, runs.ERROR))
