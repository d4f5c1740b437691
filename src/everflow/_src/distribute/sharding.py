"""Auto-sharding: which part of a pipeline's data one worker reads."""

from __future__ import annotations

import dataclasses
from typing import Any

import numpy as np

from everflow._src.core import errors
from everflow._src.data.building import Recipe
from everflow._src.data.files.source import FileSource
from everflow._src.data.options import AutoShardPolicy
from everflow._src.data.stage import Stage
from everflow._src.data.stages import background, caching, mapping, nesting, sequence, shuffling
from everflow._src.data.walking import walk

_HINT = -1
# A list of names is sharded before these, as workers would each shuffle it in their own way.
_ON_NAMES = (
    shuffling.Shuffle,
    sequence.Repeat,
    sequence.WithOptions,
    mapping.Map,
    mapping.Filter,
    background.Prefetch,
    caching.MemoryCache,
)


class _NoFiles(Exception):
    """The pipeline cannot be sharded by file, and why."""


def worker_input(stage: Any, workers: int, worker: int) -> tuple[Stage, bool]:
    """The pipeline that a worker reads, and whether it has yet to take only its own shares of the batches."""
    policy = sequence.options_of(stage).get("experimental_distribute.auto_shard_policy", AutoShardPolicy.AUTO)
    if policy is AutoShardPolicy.HINT:
        return _with_hints_filled(stage, workers, worker), False
    if workers == 1 or policy in (AutoShardPolicy.OFF, AutoShardPolicy.DATA):
        return stage, policy is not AutoShardPolicy.OFF
    try:
        return _by_file(stage, workers, worker), False
    except _NoFiles as reason:
        if policy is AutoShardPolicy.AUTO:
            return stage, True
        message = f"The dataset cannot be sharded by FILE, since {reason}. Use the auto-shard policy DATA."
        raise errors.fail(errors.InvalidArgumentError, message) from None


def _by_file(stage: Any, workers: int, worker: int) -> Stage:
    if isinstance(stage, FileSource):
        names = np.ravel(stage.filenames)
        _check_enough(len(names), workers)
        return dataclasses.replace(stage, filenames=names[worker::workers])
    if isinstance(stage, nesting.FlatMap | nesting.Interleave) and _reads_files(stage.function):
        return dataclasses.replace(stage, input=_own_names(stage.input, workers, worker))
    if isinstance(stage, sequence.Concatenate):
        return dataclasses.replace(stage, sources=tuple(_by_file(s, workers, worker) for s in stage.sources))
    # What a stage of another package stores on disk is meant to be the whole of the data.
    if len(stage.inputs) == 1 and hasattr(stage, "input") and ".stages." in type(stage).__module__:
        return dataclasses.replace(stage, input=_by_file(stage.input, workers, worker))
    raise _NoFiles(f"it starts from, or passes through, a {type(stage).__name__} stage")


def _reads_files(function: Any) -> bool:
    return any(isinstance(item, Recipe) and issubclass(item.kind, FileSource) for item in walk(function))


def _own_names(stage: Any, workers: int, worker: int) -> Stage:
    if isinstance(stage, _ON_NAMES):
        return dataclasses.replace(stage, input=_own_names(stage.input, workers, worker))
    if (count := stage.cardinality()) >= 0:
        _check_enough(count, workers)
    return sequence.Shard(stage.structure, stage, workers, worker)


def _check_enough(files: int, workers: int) -> None:
    if files < workers:
        raise _NoFiles(f"it has {files} files for {workers} workers")


def _with_hints_filled(value: Any, workers: int, worker: int) -> Any:
    if type(value) is tuple:
        return tuple(_with_hints_filled(item, workers, worker) for item in value)
    if not isinstance(value, Stage) or not any(map(_is_hint, walk(value))):
        return value
    changes = {name: _with_hints_filled(item, workers, worker) for name, item in value.parameters().items()}
    if _is_hint(value):
        changes.update(num_shards=workers, index=worker)
    return dataclasses.replace(value, **changes)


def _is_hint(item: Any) -> bool:
    return isinstance(item, sequence.Shard) and item.num_shards == _HINT
