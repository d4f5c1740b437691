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
from everflow._src.saving.graph_import.catalog import composition
from everflow._src.saving.graph_import.elements import Node, data_op
from everflow._src.storage import files

if TYPE_CHECKING:
    from everflow._src.saving.graph_import.importer import Site


def _reader(node: Node, name: str, captured: Sequence[Tensor]) -> Callable[[Any], Any]:
    return lambda shards: node.dataset_function(name, captured)(tf.data.experimental.to_variant(shards))


@data_op("LoadDataset")
def _load(node: Node, path: Tensor, *captured: Tensor, reader_func: str, compression: str = "") -> Any:
    return tf.data.Dataset.load(path, node.specs, compression, _reader(node, reader_func, captured))


def _spec_to_save(dataset: Any, path: Tensor) -> Any:
    """The op knows only flat elements. TensorFlow puts their structure in the folder when it traces."""
    if (folder := tf.get_static_value(path)) is not None:
        file = os.path.join(os.fsdecode(folder), "dataset_spec.pb")
        if tf.io.gfile.exists(file):
            stated = structures.from_bytes(files.read_limited(file), file)
            leaves = nest.flatten(stated)
            if len(leaves) == len(dataset.element_spec) and all(
                isinstance(leaf, TensorSpec) and leaf.is_compatible_with(own)
                for leaf, own in zip(leaves, dataset.element_spec, strict=True)
            ):
                return stated
    return dataset.element_spec[0] if len(dataset.element_spec) == 1 else dataset.element_spec


@composition("SaveDataset", has_effects=True, takes_site=True)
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
    node.require_file_writes("SaveDataset")
    spec = _spec_to_save(node.read_by(source, shard_func, len(captured)), path)

    def shard(*element: Any) -> Any:
        return node.scalar_function(shard_func, captured)(*tf.nest.flatten(element))

    tf.data.experimental.from_variant(source, spec).save(path, compression, shard if use_shard_func else None)


@data_op("SnapshotDatasetV2")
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
    node.require_file_writes("SnapshotDatasetV2")
    if reader_prefix or writer_prefix or hash_valid:
        raise NotImplementedError("the attributes reader_prefix, writer_prefix and hash are not supported")
    count = len(Treader_func_args)
    reader = _reader(node, reader_func, captured[:count])
    shard = node.scalar_function(shard_func, captured[count:])
    return node.alike(source).snapshot(path, compression, reader, shard)
