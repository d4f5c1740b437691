"""`tf.train.CheckpointManager`."""

from __future__ import annotations

import time
from collections.abc import Callable
from typing import Any

from everflow._src.core.exports import export
from everflow._src.core.state import state
from everflow._src.saving.checkpoint import state_file
from everflow._src.saving.checkpoint.options import CheckpointOptions
from everflow._src.storage import bundle, files
from everflow._src.storage.filesystem import PathLike, as_path

_SECONDS_PER_HOUR = 3600
_LOCK = "checkpoint.commit-lock"


@export("train.CheckpointManager")
class CheckpointManager:
    """Numbers the checkpoints of a directory and deletes old ones. It goes on where the last one stopped."""

    def __init__(
        self,
        checkpoint: Any,
        directory: PathLike,
        max_to_keep: int | None,
        keep_checkpoint_every_n_hours: float | None = None,
        checkpoint_name: str = "ckpt",
        step_counter: Any = None,
        checkpoint_interval: int | None = None,
        init_fn: Callable[[], Any] | None = None,
        last_checkpoint_step: int | None = None,
    ) -> None:
        if max_to_keep is not None and max_to_keep <= 0:
            raise ValueError(f"Expected a positive integer or `None` for `max_to_keep`, got {max_to_keep}.")
        if checkpoint_interval is not None and step_counter is None:
            raise ValueError("`checkpoint_interval` needs a `step_counter` to count in.")
        self._checkpoint = checkpoint
        self._directory = as_path(directory)
        self._prefix = files.join(directory, checkpoint_name)
        self._max_to_keep = max_to_keep
        self._preserve_every_hours = keep_checkpoint_every_n_hours
        self._step_counter = step_counter
        self._checkpoint_interval = checkpoint_interval
        self._last_checkpoint_step = last_checkpoint_step
        self._init_fn = init_fn
        self._latest_checkpoint: str | None = None
        self._active: dict[str, float] = {}  # when each was written, oldest first
        self._last_preserved = time.time() - 1
        if recorded := state_file.get_checkpoint_state(directory):
            self._resume(recorded)

    def _resume(self, recorded: Any) -> None:
        now = time.time()
        self._latest_checkpoint = recorded.model_checkpoint_path
        self._last_preserved = min(recorded.last_preserved_timestamp, now)
        # Checkpoints with no time were not written by a manager, and are never deleted.
        times = zip(
            recorded.all_model_checkpoint_paths, recorded.all_model_checkpoint_timestamps, strict=False
        )
        self._active = {path: min(when, now) for path, when in times if min(when, now) > self._last_preserved}

    @property
    def checkpoint(self) -> Any:
        return self._checkpoint

    @property
    def directory(self) -> str:
        return self._directory

    @property
    def checkpoint_interval(self) -> int | None:
        return self._checkpoint_interval

    @property
    def latest_checkpoint(self) -> str | None:
        """The prefix of the newest checkpoint, or None."""
        return self._latest_checkpoint

    @property
    def checkpoints(self) -> list[str]:
        """The prefixes that count towards `max_to_keep`, oldest first."""
        return list(self._active)

    def save(
        self,
        checkpoint_number: Any = None,
        check_interval: bool = True,
        options: CheckpointOptions | None = None,
    ) -> str | None:
        """Writes a checkpoint and gives its prefix, or gives None if it is too soon for one."""
        if state.graph is not None:
            raise NotImplementedError(
                "`CheckpointManager.save()` cannot be called from a function or a graph."
            )
        step = None if self._checkpoint_interval is None else int(self._step_counter)
        if step is not None and self._is_too_soon(step, check_interval):
            return None
        count = self._checkpoint.save_counter.assign_add(1)
        number = int(count if checkpoint_number is None else checkpoint_number)
        path: str = self._checkpoint.write(f"{self._prefix}-{number}", options=options)
        self._last_checkpoint_step = step
        self._latest_checkpoint = path
        self._active.pop(path, None)
        self._active[path] = time.time()
        # The lock keeps another manager from deleting what is being recorded as the latest.
        with files.lock_file(files.join(self._directory, _LOCK)):
            if not bundle.exists(path):  # It has just retired one of the same number.
                self._checkpoint.write(path, options=options)
            # Recorded before any is deleted, so that the file never names a latest checkpoint that is gone.
            self._record()
            if self._max_to_keep is not None and len(self._active) > self._max_to_keep:
                for old in self.checkpoints[: -self._max_to_keep]:
                    self._retire(old)
                self._record()
        return path

    def _is_too_soon(self, step: int, check_interval: bool) -> bool:
        last = self._last_checkpoint_step
        if last is None or self._checkpoint_interval is None:
            return False
        return step == last or (check_interval and step < last + self._checkpoint_interval)

    def _retire(self, path: str) -> None:
        written = self._active.pop(path)
        hours = self._preserve_every_hours
        if hours and written - hours * _SECONDS_PER_HOUR >= self._last_preserved:
            self._last_preserved = written
        else:
            bundle.remove(path)

    def _record(self) -> None:
        state_file.record(
            self._directory, self.checkpoints, list(self._active.values()), self._last_preserved
        )

    def restore_or_initialize(self) -> str | None:
        """Restores the latest checkpoint and gives its prefix. If there is none, it calls `init_fn`."""
        if self._latest_checkpoint is not None:
            self._checkpoint.restore(self._latest_checkpoint)
            if self._checkpoint_interval is not None:
                self._last_checkpoint_step = int(self._step_counter)
        elif self._init_fn is not None:
            self._init_fn()
        return self._latest_checkpoint

    def sync(self) -> None:
        """Has nothing to wait for: a write is complete when its call returns."""
