"""The ops that write and read tensor bundles."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from contextlib import ExitStack
from typing import Any

import numpy as np

from everflow._src.core.dtypes import DType
from everflow._src.core.handles import Opaque
from everflow._src.core.op import Op, no_gradient
from everflow._src.core.static import static_value
from everflow._src.ops.families import scalar_shape
from everflow._src.storage import bundle_slices, files

SaveV2 = Op(
    "SaveV2",
    "prefix: string, tensor_names: string, shape_and_slices: string, tensors: *dtypes ->",
    grad=no_gradient,
    stateful=True,
    writes_files=True,
)
RestoreV2 = Op(
    "RestoreV2",
    "prefix: string, tensor_names: string, shape_and_slices: string -> tensors: *dtypes",
    grad=no_gradient,
    stateful=True,
    reads_only=True,
)
MergeV2Checkpoints = Op(
    "MergeV2Checkpoints",
    "checkpoint_prefixes: string, destination_prefix: string ->",
    defaults={"delete_old_dirs": True, "allow_missing_files": False},
    grad=no_gradient,
    stateful=True,
    writes_files=True,
)
ShardedFilename = Op(
    "ShardedFilename",
    "basename: string, shard: int32, num_shards: int32 -> filename: string",
    numpy=lambda basename, shard, count: b"%s-%05d-of-%05d" % (basename.item(), shard.item(), count.item()),
    shape=scalar_shape,
    grad=no_gradient,
)


def _requests(
    names: np.ndarray, slices: np.ndarray, items: Sequence[Any]
) -> Iterator[tuple[bytes, str, Any]]:
    if not names.size == slices.size == len(items):
        raise ValueError(f"got {names.size} names and {slices.size} slices for {len(items)} tensors.")
    return zip(names.flat, [text.decode() for text in slices.flat], items, strict=True)


@SaveV2.rule("numpy")
def _save(
    prefix: np.ndarray,
    names: np.ndarray,
    slices: np.ndarray,
    *values: Any,
    _shards: Sequence[int] = (),
    _dtypes: Sequence[DType] = (),
) -> None:
    from everflow._src.storage import bundle

    if any(dtype.is_quantized for dtype in _dtypes):  # their values alone would pass for plain integers
        pairs = zip(values, _dtypes, strict=True)
        values = tuple(np.asarray(x, dtype.as_numpy_dtype) if dtype.is_quantized else x for x, dtype in pairs)
    shards = _shards or [0] * len(values)
    with bundle.BundleWriter(prefix.item(), max(shards, default=0) + 1) as writer:
        for (name, part, value), shard in zip(_requests(names, slices, values), shards, strict=True):
            if isinstance(value, Opaque):
                raise ValueError(f"{name.decode()!r} is a resource or variant, which cannot be saved.")
            if part:
                writer.add_slice(name, np.asarray(value), *bundle_slices.parse(part), shard=shard)
            else:
                writer.add(name, np.asarray(value), shard=shard)


@RestoreV2.rule("numpy")
def _restore(prefix: np.ndarray, names: np.ndarray, slices: np.ndarray, dtypes: Sequence[DType]) -> list[Any]:
    from everflow._src.storage import bundle

    values = []
    with bundle.BundleReader(prefix.item()) as reader:
        for name, part, dtype in _requests(names, slices, dtypes):
            stored = reader.info(name)
            shape, extents = bundle_slices.parse(part) if part else (stored.shape, None)
            if (dtype, shape) != stored:
                raise ValueError(
                    f"{name.decode()!r} was expected to be {dtype.name} of shape {shape}, but the checkpoint "
                    f"has {stored.dtype.name} of shape {stored.shape}."
                )
            values.append(reader.read(name, extents))
    return values


@RestoreV2.rule("shape")
def _restored_shapes(prefix: Any, names: Any, slices: Any, dtypes: Sequence[DType]) -> list[Any]:
    def shape_of(part: bytes) -> Any:
        shape, extents = bundle_slices.parse(part.decode())
        return bundle_slices.shape_of(bundle_slices.box_of(extents, shape))

    parts = static_value(slices)
    if parts is None or parts.size != len(dtypes):
        return [None] * len(dtypes)
    return [shape_of(part) if part else None for part in parts.flat]


@MergeV2Checkpoints.rule("numpy")
def _merge(
    prefixes: np.ndarray, target: np.ndarray, delete_old_dirs: bool, allow_missing_files: bool
) -> None:
    from everflow._src.storage import bundle

    sources = [prefix for prefix in prefixes.flat if not allow_missing_files or bundle.exists(prefix)]
    if not sources:
        raise ValueError("none of the checkpoints to merge exists.")
    with ExitStack() as opened:
        readers = [opened.enter_context(bundle.BundleReader(source)) for source in sources]
        with bundle.BundleWriter(target.item(), len(readers)) as writer:
            for shard, reader in enumerate(readers):
                writer.add_all(reader, shard)
    for source in set(sources) - {target.item()}:
        bundle.remove(source)
    for folder in {files.parent(source) for source in sources} if delete_old_dirs else ():
        if not files.listdir(folder):
            files.rmtree(folder)
