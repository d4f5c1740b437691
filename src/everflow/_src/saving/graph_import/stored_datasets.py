"""The op types that write datasets to folders and read them back."""

from __future__ import annotations

import os
from collections.abc import Callable, Sequence
from typing import TYPE_CHECKING, Any

import everflow as tf
from everflow._src.core import nest
from everflow._src.core.dtypes import DType
from everflow._src.core.specs import TensorSpec
from everflow._src.core.tensor import Tensor
from everflow._src.saving import structures
from everflow._src.saving.graph_import import boxes
from everflow._src.saving.graph_import.catalog import composition
from everflow._src.saving.graph_import.elements import Node, Specs, as_dataset, data_op
from everflow._src.storage import files

if TYPE_CHECKING:
    from everflow._src.saving.graph_import.importer import Site

_MORE_THAN_ANY = 1 << 62  # Skipping reads whole blocks, and calls nothing for each element.


def _reader(node: Node, name: str, captured: Sequence[Tensor]) -> Callable[[Any], Any]:
    return lambda shards: node.dataset_function(name, captured)(tf.data.experimental.to_variant(shards))


@data_op("LoadDataset")
def _load(node: Node, path: Tensor, *captured: Tensor, reader_func: str, compression: str = "") -> Any:
    return tf.data.Dataset.load(path, node.specs, compression, _reader(node, reader_func, captured))


data_op("ListSnapshotChunksDataset")(lambda node, path: tf.data.Dataset._chunk_files(path))


@data_op("SnapshotChunkDataset")
def _chunk(node: Node, file: Tensor, *, compression: str = "") -> Any:
    return tf.data.Dataset._chunk(file, node.specs, compression)


def _spec_to_save(flat: Specs, path: Tensor) -> Any:
    """The op knows only flat elements. TensorFlow puts their structure in the folder when it traces."""
    if (folder := tf.get_static_value(path)) is not None:
        file = os.path.join(os.fsdecode(folder), "dataset_spec.pb")
        if tf.io.gfile.exists(file):
            stated = structures.from_bytes(files.read_limited(file), file)
            if all(isinstance(leaf, tf.TypeSpec) for leaf in nest.flatten(stated)):
                specs = boxes.stored_specs(tf.data.DatasetSpec(stated)._structure)
                if len(specs) == len(flat) and all(map(TensorSpec.is_compatible_with, specs, flat)):
                    return stated
    return flat[0] if len(flat) == 1 else flat


def _saving(
    node: Node,
    dataset: Any,
    path: Tensor,
    captured: Sequence[Tensor],
    shard_func: str | None,
    compression: str,
) -> Any:
    """The tensor of a dataset with the elements of `dataset`, which saves them when it is read."""
    spec = tf.data.DatasetSpec(_spec_to_save(dataset.element_spec, path))
    structure, variant = spec._structure, dataset._variant_tensor

    def shard(*parts: Any) -> Any:
        assert shard_func is not None
        components = structure.flatten(parts if type(structure.spec) is tuple else parts[0])
        return node.scalar_function(shard_func, captured)(*boxes.box(structure, components))

    own = spec._from_components(boxes.from_stored(spec, variant) if boxes.differs(spec) else variant)
    saving = own._while_saving(path, compression, None if shard_func is None else shard)._variant_tensor
    return boxes.to_stored(spec, saving) if boxes.differs(spec) else saving


@composition("SaveDataset", has_effects=True, writes_files=True, takes_site=True)
def _save(
    site: Site,
    source: Tensor,
    path: Tensor,
    *captured: Tensor,
    shard_func: str,
    compression: str = "",
    use_shard_func: bool = True,
) -> None:
    node = Node(site, ())
    dataset = node.read_by(source, shard_func, len(captured))
    saving = _saving(node, dataset, path, captured, shard_func if use_shard_func else None, compression)
    as_dataset(saving, dataset.element_spec).skip(_MORE_THAN_ANY).reduce(0, lambda nothing, _: nothing)


@data_op("SaveDatasetV2", writes_files=True)
def _save_while_read(
    node: Node,
    source: Tensor,
    path: Tensor,
    *captured: Tensor,
    shard_func: str,
    compression: str = "",
    use_shard_func: bool = True,
) -> Any:
    sharding = shard_func if use_shard_func else None
    return node.alike(_saving(node, node.alike(source), path, captured, sharding, compression))


@data_op("SnapshotDatasetV2", writes_files=True)
def _snapshot(
    node: Node,
    source: Tensor,
    path: Tensor,
    *captured: Tensor,
    reader_func: str,
    shard_func: str,
    Treader_func_args: Sequence[DType],
    compression: str = "",
    reader_prefix: str = "",
    writer_prefix: str = "",
    hash_valid: bool = False,
    hash: int = 0,
) -> Any:
    if reader_prefix or writer_prefix or hash_valid:
        raise NotImplementedError("the attributes reader_prefix, writer_prefix and hash are not supported")
    count = len(Treader_func_args)
    reader = _reader(node, reader_func, captured[:count])
    shard = node.scalar_function(shard_func, captured[count:])
    return node.alike(source).snapshot(path, compression, reader, shard)
