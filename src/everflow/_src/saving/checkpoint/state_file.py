"""The `checkpoint` file, which says which checkpoints a directory holds."""

from __future__ import annotations

import os
import time
from collections.abc import Callable, Iterator, Sequence
from typing import Any

from google.protobuf import text_format

from everflow._src.core import errors, log
from everflow._src.core.exports import export
from everflow._src.protos import messages
from everflow._src.storage import bundle, files
from everflow._src.storage.filesystem import PathLike, as_path

_POLL_SECONDS = 1.0


def _state_path(directory: PathLike, latest_filename: str | None) -> str:
    return files.join(directory, latest_filename or "checkpoint")


def record(
    directory: PathLike,
    paths: Sequence[str],
    timestamps: Sequence[float] = (),
    last_preserved_timestamp: float = 0.0,
    latest_filename: str | None = None,
) -> None:
    """Replaces the file in one step. The last of `paths` is the latest checkpoint."""
    folder = as_path(directory) or "."
    stored = [_relative(path, folder) for path in paths]
    checkpoints = messages.CheckpointState(
        model_checkpoint_path=stored[-1],
        all_model_checkpoint_paths=stored,
        all_model_checkpoint_timestamps=timestamps,
        last_preserved_timestamp=last_preserved_timestamp,
    )
    files.write_atomic(
        _state_path(folder, latest_filename), text_format.MessageToString(checkpoints).encode()
    )


def _relative(path: str, folder: str) -> str:
    if "://" in path:
        return path.removeprefix(files.join(folder, ""))
    return os.path.relpath(path, folder)


@export("train.get_checkpoint_state")
def get_checkpoint_state(checkpoint_dir: PathLike, latest_filename: str | None = None) -> Any:
    """The directory's `CheckpointState`, or None if it has none that can be read."""
    path = _state_path(checkpoint_dir, latest_filename)
    if not files.exists(path):
        return None
    try:
        checkpoints = text_format.Merge(
            files.read_bytes(path).decode("utf-8-sig"), messages.CheckpointState()
        )
    except (errors.OpError, text_format.ParseError, UnicodeDecodeError) as error:
        log.get_logger().warning("%s cannot be read and is ignored: %s", path, error)
        return None
    if not checkpoints.model_checkpoint_path:
        raise ValueError(f"Invalid checkpoint state: {path} names no checkpoint.")

    def located(name: str) -> str:
        return name if "://" in name else files.join(checkpoint_dir, name)

    checkpoints.model_checkpoint_path = located(checkpoints.model_checkpoint_path)
    checkpoints.all_model_checkpoint_paths[:] = list(map(located, checkpoints.all_model_checkpoint_paths))
    return checkpoints


@export("train.latest_checkpoint")
def latest_checkpoint(checkpoint_dir: PathLike, latest_filename: str | None = None) -> str | None:
    """The prefix of the newest checkpoint in a directory, or None."""
    missing = None
    # A writer may replace and delete the latest checkpoint between the two looks.
    while checkpoints := get_checkpoint_state(checkpoint_dir, latest_filename):
        prefix: str = checkpoints.model_checkpoint_path
        if bundle.exists(prefix):
            return prefix
        if prefix == missing:
            log.get_logger().error("The files of the latest checkpoint, %s, are missing.", prefix)
            break
        missing = prefix
    return None


def _wait_for_another(directory: PathLike, known: str | None, timeout: float | None) -> str | None:
    deadline = time.monotonic() + (float("inf") if timeout is None else timeout)
    while (prefix := latest_checkpoint(directory)) in (None, known):
        if time.monotonic() + _POLL_SECONDS > deadline:
            return None
        time.sleep(_POLL_SECONDS)
    return prefix


@export("train.checkpoints_iterator")
def checkpoints_iterator(
    checkpoint_dir: PathLike,
    min_interval_secs: float = 0,
    timeout: float | None = None,
    timeout_fn: Callable[[], bool] | None = None,
) -> Iterator[str]:
    """Yields the latest checkpoint whenever there is a new one.

    It ends after `timeout` seconds without one or, if there is a `timeout_fn`, when that returns true.
    """
    known = None
    while True:
        if prefix := _wait_for_another(checkpoint_dir, known, timeout):
            known, due = prefix, time.monotonic() + min_interval_secs
            yield prefix
            time.sleep(max(0.0, due - time.monotonic()))
        elif timeout_fn is None:
            return
        if timeout_fn is not None and timeout_fn():
            return
