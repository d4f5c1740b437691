"""The op types of the tf.data service in a stored graph. They talk to our service, not to TensorFlow's."""

from __future__ import annotations

import dataclasses
import os
from collections.abc import Sequence
from typing import Any

import numpy as np
from google.protobuf import empty_pb2, unknown_fields

import everflow as tf
from everflow._src.core import dtypes
from everflow._src.core.dtypes import DType
from everflow._src.core.handles import Opaque
from everflow._src.core.op import Op, no_gradient
from everflow._src.core.shapes import TensorShape
from everflow._src.core.tensor import Tensor
from everflow._src.data.stage import Stage
from everflow._src.data.stages.mapping import Map
from everflow._src.data.structure import Structure
from everflow._src.distribute.service import api, snapshots
from everflow._src.ops.families import scalar_shape
from everflow._src.protos import messages
from everflow._src.saving import structures
from everflow._src.saving.graph_import import boxes
from everflow._src.saving.graph_import.catalog import composition
from everflow._src.saving.graph_import.elements import Node, data_op

_SHARDING_POLICY = 1  # the field of a ProcessingModeDef
_ELEMENT_SPEC, _COMPRESSION = 1, 2  # those of a DataServiceMetadata
_SNAPPY, _FORCED_SNAPPY = 2, 3
_FAIL_ON_EXTERNAL_STATE = 2


def _fields(serialized: str | bytes) -> dict[int, Any]:
    message = empty_pb2.Empty.FromString(tf.compat.as_bytes(serialized))
    fields: Any = unknown_fields.UnknownFieldSet(message)
    return {field.field_number: field.data for field in fields}


def _constant(tensor: Tensor, name: str) -> Any:
    if (value := tf.get_static_value(tensor)) is None:
        raise NotImplementedError(f"the input `{name}` must be a constant")
    return np.asarray(value, object).item()


def _address(address: Tensor, protocol: Tensor) -> str:
    parts = _constant(protocol, "protocol"), _constant(address, "address")
    return api.checked_address(tuple(map(os.fsdecode, parts)))


@dataclasses.dataclass(frozen=True, eq=False)
class _Element(Opaque):
    """An element as one variant. It is not compressed, since the service compresses whole blocks."""

    values: tuple[Any, ...]


def _unpack(element: Any, output_types: Sequence[DType], output_shapes: Any) -> Any:
    wanted = [kind.numpy for kind in output_types]
    if not isinstance(element, _Element) or [np.asarray(x).dtype for x in element.values] != wanted:
        raise ValueError(f"Expected a compressed element of {list(output_types)}.")
    return list(element.values)


_Pack = Op(
    "_CompressElement",
    "components: *input_types -> compressed: variant",
    numpy=lambda *values, **attrs: _Element(values),
    shape=scalar_shape,
    grad=no_gradient,
)
_Unpack = Op(
    "_UncompressElement",
    "compressed: variant -> components: *output_types",
    numpy=_unpack,
    shape=lambda element, output_types, output_shapes: list(output_shapes),
    grad=no_gradient,
)

composition("CompressElement")(lambda *components: _Pack(*components))
composition("DummyIterationCounter")(lambda: [None])  # Each of our datasets counts its own passes.


@composition("UncompressElement")
def _uncompress(
    element: Tensor, *, output_types: Sequence[DType], output_shapes: Sequence[TensorShape]
) -> Any:
    return list(_Unpack(element, output_types=output_types, output_shapes=output_shapes))


def _before_packing(stage: Any) -> Stage:
    """TensorFlow ends the pipeline with a map that compresses, and its readers undo that unasked."""
    nodes = stage.function.function.graph.nodes if isinstance(stage, Map) else ()
    if not any(node.definition is _Pack for node in nodes):
        raise ValueError("The dataset is said to be compressed, but its last stage does not compress.")
    return stage.input  # type: ignore[no-any-return]


def _register_stored(stage: Stage, _address: str, _spec: Any, _compression: int, **naming: Any) -> Any:
    if _compression in (_SNAPPY, _FORCED_SNAPPY):
        stage = _before_packing(stage)
    flat = tuple(stage.structure.components)
    structure = Structure(flat[0] if len(flat) == 1 else flat)
    if _spec is not None and _spec.dtypes == structure.dtypes:
        structure = _spec
    return api.register_stage(stage, _address, structure, _compression == _FORCED_SNAPPY, **naming)


_Register = Op(
    "_RegisterStoredDataset",
    "dataset: variant -> dataset_id: string",
    numpy=_register_stored,
    shape=scalar_shape,
    grad=no_gradient,
    stateful=True,
)


def _define_register(name: str, is_numbered: bool) -> None:
    @composition(name, has_effects=True, reaches_network=True)
    def register(
        source: Tensor,
        address: Tensor,
        protocol: Tensor,
        *,
        external_state_policy: int = 0,
        element_spec: str | bytes = "",
        requested_dataset_id: str | bytes = "",
        metadata: str | bytes = "",
    ) -> Any:
        if external_state_policy == _FAIL_ON_EXTERNAL_STATE:
            raise NotImplementedError("the external_state_policy FAIL is not supported")
        fields = _fields(metadata)
        spec = fields.get(_ELEMENT_SPEC) or tf.compat.as_bytes(element_spec)
        dataset_id = _Register(
            source,
            _address=_address(address, protocol),
            _spec=Structure(structures.from_bytes(spec, "The element spec")) if spec else None,
            _compression=fields.get(_COMPRESSION, 0),
            _id=tf.compat.as_bytes(requested_dataset_id),
            _is_numbered=is_numbered,
        )
        return tf.strings.to_number(dataset_id, dtypes.int64) if is_numbered else dataset_id


_define_register("RegisterDataset", is_numbered=True)
_define_register("RegisterDatasetV2", is_numbered=False)


def _processing_mode(stored: bytes) -> Any:
    if stored in (b"parallel_epochs", b"distributed_epoch"):  # as older graphs have it
        return stored.decode()
    return api.ShardingPolicy(_fields(stored).get(_SHARDING_POLICY, 0))


@data_op(
    "DataServiceDataset DataServiceDatasetV2 DataServiceDatasetV3 DataServiceDatasetV4",
    # What is compressed with a note in its metadata is registered without that step.
    "task_refresh_interval_hint_ms uncompress uncompress_fn",
    reaches_network=True,
)
def _read(
    node: Node,
    dataset_id: Tensor,
    mode: Tensor,
    address: Tensor,
    protocol: Tensor,
    job_name: Tensor,
    *others: Any,
    data_transfer_protocol: str = "",
    target_workers: str = "AUTO",
    cross_trainer_cache_options: str | bytes = "",
) -> Any:
    *rounds, most_held, _counter = others
    in_rounds = any(_constant(tensor, "consumer_index or num_consumers") >= 0 for tensor in rounds)
    cache = cross_trainer_cache_options or None
    api.check_reading(None, in_rounds or None, None, data_transfer_protocol, cache, target_workers)
    return api.reading(
        _address(address, protocol),
        api.as_id(dataset_id),
        Structure(node.specs),
        api.is_dynamic_mode(_processing_mode(_constant(mode, "processing_mode"))),
        None if tf.get_static_value(job_name) == b"" else job_name,
        most_held,
    )


@composition("DistributedSave", has_effects=True, reaches_network=True, writes_files=True)
def _save(source: Tensor, directory: Tensor, address: Tensor, *, metadata: str | bytes = "") -> None:
    stated = messages.DistributedSnapshotMetadata.FromString(tf.compat.as_bytes(metadata))
    spec = tf.data.DatasetSpec(structures.from_bytes(stated.element_spec, "The element spec"))
    dataset = spec._from_components(boxes.from_stored(spec, source) if boxes.differs(spec) else source)
    target = os.fsdecode(_constant(address, "address"))
    snapshots.distributed_save(dataset, directory, target, stated.compression)
