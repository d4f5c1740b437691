"""`tf.train.CheckpointOptions`."""

from __future__ import annotations

import inspect
from collections.abc import Callable
from typing import Any

from everflow._src.core.exports import export
from everflow._src.saving.checkpoint.sharding import checked_callback


@export("train.CheckpointOptions")
class CheckpointOptions:
    """How a checkpoint is written or read. A write is always complete when its call returns."""

    def __init__(
        self,
        experimental_io_device: str | None = None,
        experimental_enable_async_checkpoint: bool = False,
        experimental_write_callbacks: list[Callable[..., Any]] | None = None,
        enable_async: bool = False,
        experimental_skip_slot_variables: bool = False,
        experimental_sharding_callback: Any = None,
    ) -> None:
        for callback in experimental_write_callbacks or ():
            if len(inspect.signature(callback).parameters) > 1:
                raise AssertionError(f"A write callback takes the path or nothing, got {callback!r}.")
        self.experimental_io_device = experimental_io_device
        self.enable_async = experimental_enable_async_checkpoint or enable_async
        self.experimental_enable_async_checkpoint = self.enable_async
        self.experimental_write_callbacks = experimental_write_callbacks
        self.experimental_skip_slot_variables = experimental_skip_slot_variables
        self.experimental_sharding_callback = checked_callback(experimental_sharding_callback)


def call_back(options: CheckpointOptions | None, path: Any) -> None:
    """Tells the write callbacks that `path` has been written."""
    for callback in (options and options.experimental_write_callbacks) or ():
        if inspect.signature(callback).parameters:
            callback(path)
        else:
            callback()
