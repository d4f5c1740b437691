"""What the methods of `Dataset` do with their arguments."""

from __future__ import annotations

import os
import time
from collections.abc import Callable
from typing import Any

from everflow._src.core import dtypes, errors
from everflow._src.core.log import get_logger
from everflow._src.core.op import Op, no_gradient
from everflow._src.core.specs import TensorSpec
from everflow._src.core.state import state
from everflow._src.core.tensor import Tensor
from everflow._src.data.building import Scalar, scalar
from everflow._src.data.dataset import Dataset
from everflow._src.data.dataset_base import DatasetSpec, staged
from everflow._src.data.functions import Function
from everflow._src.data.persistence import fingerprints, following, runs, saving
from everflow._src.data.persistence.caches import FileCache
from everflow._src.data.persistence.layout import Layout
from everflow._src.data.persistence.reading import Load, check_compression
from everflow._src.data.persistence.snapshots import Snapshot
from everflow._src.data.structure import Structure
from everflow._src.saving import structures
from everflow._src.storage.compression import KINDS

_POLL_SECONDS = 0.2

UserFunction = Callable[..., Any] | None


def path_of(value: Any, name: str) -> Scalar:
    if not isinstance(value, Tensor):
        value = os.fsencode(value)
        if not value:
            raise ValueError(f"`{name}` must not be empty.")
    return scalar(value, name, dtypes.string)


def compression_of(given: str | bytes | None, auto: str | None) -> str | None:
    """One of `KINDS`, with `auto` for AUTO. As in TensorFlow, an unknown word stands for none."""
    word = os.fsdecode(given or "")
    if word == "AUTO":
        return auto
    if word not in (*KINDS, "NONE"):
        message = "Unknown compression %r is taken as none. The choices are 'GZIP', 'SNAPPY' and 'ZLIB'."
        get_logger().warning(message, word)
    return word if word in KINDS else ""


def _shard_function(shard_func: UserFunction, structure: Structure) -> Function | None:
    if shard_func is None:
        return None
    function = Function(shard_func, structure, "shard_func")
    spec = function.result.spec
    allowed = [TensorSpec([], kind) for kind in (dtypes.int32, dtypes.int64)]
    if not isinstance(spec, TensorSpec) or not any(each.is_compatible_with(spec) for each in allowed):
        raise TypeError(f"Invalid `shard_func`. It must return a scalar `tf.int64` tensor, not {spec}.")
    return function


def _interleaved(shards: Dataset) -> Dataset:
    return shards.interleave(lambda shard: shard, cycle_length=os.cpu_count() or 1)


def _in_turn(shards: Dataset) -> Dataset:
    return shards.flat_map(lambda shard: shard)


def _reading(reader_func: UserFunction, structure: Structure) -> dict[str, Any]:
    shards = Structure(DatasetSpec(structure.spec))
    reader = Function(reader_func or _interleaved, Structure(DatasetSpec(shards.spec)), "reader_func")
    result = reader.result.spec
    if not isinstance(result, DatasetSpec) or result._structure.dtypes != structure.dtypes:
        raise TypeError(f"`reader_func` must return a dataset of {structure}, but returns {result}.")
    return {"reader": reader, "has_own_reader": reader_func is not None, "shards_structure": shards}


def check_storable(structure: Structure) -> None:
    Layout(structure)
    structures.encode(structure.spec)


RunSave = Op(
    "_RunSave",
    "save: variant ->",
    numpy=lambda stage, _structure: saving.run(stage),
    grad=no_gradient,
    stateful=True,
)
DatasetFingerprint = Op(
    "DatasetFingerprint",
    "input_dataset: variant -> fingerprint: uint64",
    numpy=fingerprints.with_files,
    shape=lambda input_dataset: [],
    grad=no_gradient,
    stateful=True,
    reads_only=True,
)


def while_saving(dataset: Dataset, path: Any, compression: Any, shard_func: UserFunction) -> Dataset:
    """The same elements. A pass that reaches their end has saved them."""
    structure = dataset._structure
    check_storable(structure)
    return dataset._then(
        "_SaveDataset",
        saving.Save,
        None,
        path=path_of(path, "path"),
        compression=compression_of(compression, auto=""),
        shard_function=_shard_function(shard_func, structure),
    )


def save(
    dataset: Dataset, path: Any, compression: Any, shard_func: UserFunction, checkpoint_args: Any
) -> None:
    """As in TensorFlow, a save in a traced function takes no checkpoints."""
    stage: Any = while_saving(dataset, path, compression, shard_func)._variant_tensor
    if checkpoint_args and state.graph is None:
        saving.run_with_checkpoints(stage._value, checkpoint_args)
    else:
        RunSave(stage, _structure=dataset._structure)


def _open(path: str, wait: bool) -> runs.Run:
    while True:
        try:
            return runs.open_run(runs.locate(path))
        except (errors.NotFoundError, runs.UnfinishedError):
            # Without a job of ours, a lost DONE cannot be told from one that is still to come.
            if (wait or following.job_id(path)) and (run := runs.open_unfinished(path)):
                return run
            if not wait:
                raise
        time.sleep(_POLL_SECONDS)


def load(path: Any, element_spec: Any, compression: Any, reader_func: UserFunction, wait: bool) -> Dataset:
    """In a function the files are opened at each call, and while tracing only to learn their spec."""
    path = path_of(path, "path")
    run = None
    if state.graph is None or element_spec is None or wait:
        if path.known is None:
            raise ValueError("A `path` that is computed needs an `element_spec`, and cannot be waited for.")
        run = _open(os.fsdecode(path.known), wait)
    stored = None if run is None else run.structure
    structure = stored if element_spec is None else Structure(element_spec)
    if structure is None:
        assert run is not None
        raise errors.fail(
            errors.NotFoundError,
            f"{run.folder} has no dataset_spec.pb. Pass `element_spec`; "
            f"the stored dtypes are {[kind.name for kind in run.dtypes]}.",
        )
    if run is not None and run.kind == runs.DISTRIBUTED and structure != run.structure:
        raise ValueError(
            f"The snapshot at {run.folder} has the element spec {run.structure}, not {structure}."
        )
    given = compression_of(compression, auto=None) if compression else None
    if run is not None:
        check_compression(run, given)
    if run is not None and not run.is_finished:
        return following.follow(run, structure, _reading(reader_func or _in_turn, structure))
    opened = run if state.graph is None else None
    reading = _reading(reader_func, structure)
    return staged(
        "_LoadDataset", Load, None, structure, path=path, opened=opened, compression=given, **reading
    )


def snapshot(
    dataset: Dataset,
    path: Any,
    compression: Any,
    reader_func: UserFunction,
    shard_func: UserFunction,
    name: Any,
) -> Dataset:
    structure = dataset._structure
    check_storable(structure)
    # One shard keeps the order on any machine. A `reader_func` expects as many as TensorFlow makes.
    shard_count = os.cpu_count() or 1 if reader_func is not None and shard_func is None else 1
    return dataset._then(
        "_SnapshotDataset",
        Snapshot,
        name,
        path=path_of(path, "path"),
        compression=compression_of(compression, auto="SNAPPY"),
        shard_function=_shard_function(shard_func, structure),
        shard_count=shard_count,
        **_reading(reader_func, structure),
    )


def cache(dataset: Dataset, filename: Any, name: Any) -> Dataset:
    Layout(dataset._structure)
    return dataset._then("CacheDataset", FileCache, name, filename=path_of(filename, "filename"))
