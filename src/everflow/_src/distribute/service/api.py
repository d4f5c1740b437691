"""`distribute`, and the two steps that it is made of."""

from __future__ import annotations

import enum
import hashlib
from collections.abc import Callable
from typing import Any

import numpy as np

import everflow as tf
from everflow._src.core import dtypes, errors
from everflow._src.core.conversion import convert_to_tensor
from everflow._src.core.exports import export
from everflow._src.core.op import Op, no_gradient
from everflow._src.core.state import state
from everflow._src.core.tensor import Tensor
from everflow._src.data.building import scalar
from everflow._src.data.dataset import Dataset
from everflow._src.data.dataset_base import as_dataset, staged
from everflow._src.data.options import AutoShardPolicy, Options
from everflow._src.data.stage import AUTOTUNE, Stage
from everflow._src.data.structure import Structure
from everflow._src.distribute.service import dispatcher, transfer
from everflow._src.distribute.service.consumers import FromService
from everflow._src.distribute.tasks import calls, nodes
from everflow._src.distribute.tasks.security import Protection
from everflow._src.saving import structures


@export("data.experimental.service.ShardingPolicy")
class ShardingPolicy(enum.IntEnum):
    """With OFF every worker gives the whole dataset, and with DYNAMIC they share it out as they go.

    The others need a fixed list of workers, and are not supported.
    """

    OFF = 0
    DYNAMIC = 1
    FILE = 2
    DATA = 3
    FILE_OR_DATA = 4
    HINT = 5


_MODES = {"parallel_epochs": ShardingPolicy.OFF, "distributed_epoch": ShardingPolicy.DYNAMIC}


def is_dynamic_mode(processing_mode: Any) -> bool:
    policy = _MODES.get(processing_mode) if isinstance(processing_mode, str) else processing_mode
    if not isinstance(policy, ShardingPolicy):
        raise ValueError(
            '`processing_mode` must be a `ShardingPolicy`, "parallel_epochs" or "distributed_epoch", '
            f"got {processing_mode!r}."
        )
    if policy not in _MODES.values():
        transfer.refuse(f"The `processing_mode` {policy.name}", "Use OFF or DYNAMIC.")
    return policy is ShardingPolicy.DYNAMIC


def checked_address(service: Any, name: str = "service") -> str:
    address = "://".join(service) if isinstance(service, tuple) else service
    if not isinstance(address, str):
        raise ValueError(f"`{name}` must be a string, got {service!r}.")
    if not address:
        raise ValueError(f"`{name}` must not be empty.")
    nodes.import_dask()
    Protection.from_environment().url(address)
    return address


def _check_compression(compression: Any) -> None:
    if compression not in ("AUTO", None, "SNAPPY"):
        raise ValueError(f"Invalid `compression` argument {compression!r}. Use 'AUTO', 'SNAPPY' or None.")


def register_stage(
    stage: Stage,
    _address: str,
    _structure: Structure,
    _compresses: bool,
    _id: bytes,
    _is_numbered: bool = False,
) -> Any:
    """Without an `_id` it gets a hash, which with `_is_numbered` is the digits of an int64."""
    pipeline = calls.pickled(stage, "The dataset")
    digest = hashlib.sha256(pipeline + bytes([_compresses])).hexdigest()[:16]
    dataset_id = _id or (str(int(digest, 16) >> 1) if _is_numbered else digest).encode()
    dataset = dispatcher.Registered(pipeline, structures.to_bytes(_structure.spec), _compresses)
    calls.ask_scheduler(_address, dispatcher.register, dataset_id, dataset)
    return np.array(dataset_id, object)


RegisterDataset = Op(
    "_RegisterDataset",
    "dataset: variant -> dataset_id: string",
    numpy=register_stage,
    shape=lambda dataset, **attrs: [],
    grad=no_gradient,
    stateful=True,
)


@export("data.experimental.service.register_dataset")
def register_dataset(
    service: Any, dataset: Dataset, compression: str | None = "AUTO", dataset_id: Any = None
) -> Tensor:
    """Hands a dataset to the dispatcher, and gives its id. An id that is taken keeps its first dataset."""
    _check_compression(compression)
    dataset = as_dataset(dataset, "dataset")
    return RegisterDataset(
        dataset._variant_tensor,
        _address=checked_address(service),
        _structure=dataset._structure,
        _compresses=compression == "SNAPPY",
        _id=b"" if dataset_id is None else tf.compat.as_bytes(dataset_id),
    )


def as_id(dataset_id: Any) -> Any:
    if isinstance(dataset_id, int | str):
        return tf.compat.as_bytes(str(dataset_id))
    tensor = convert_to_tensor(dataset_id)
    return tensor if tensor.dtype is dtypes.string else tf.strings.as_string(tensor)


def check_reading(
    job_name: Any,
    consumer_index: Any,
    num_consumers: Any,
    data_transfer_protocol: Any,
    cross_trainer_cache: Any,
    target_workers: Any,
) -> None:
    if job_name is not None and not isinstance(job_name, str):
        raise ValueError(f"`job_name` must be a string, got {job_name!r}.")
    if job_name == "":
        raise ValueError("`job_name` must not be empty.")
    if consumer_index is not None or num_consumers is not None:
        transfer.refuse("Reading in rounds with `consumer_index` and `num_consumers`", "Use only `job_name`.")
    if cross_trainer_cache is not None:
        transfer.refuse("`cross_trainer_cache`")
    if data_transfer_protocol not in (None, "", "grpc"):
        transfer.refuse(f"The `data_transfer_protocol` {data_transfer_protocol!r}")
    if (target := str(target_workers).upper()) == "LOCAL":
        transfer.refuse("The `target_workers` LOCAL", "Use AUTO or ANY.")
    if target not in ("", "AUTO", "ANY"):
        raise ValueError(f"`target_workers` must be AUTO, ANY or LOCAL, got {target_workers!r}.")


def reading(
    address: str, dataset_id: Any, structure: Structure, is_dynamic: bool, job_name: Any, most_held: Any
) -> Dataset:
    dataset = staged(
        "_DataServiceDatasetV2",
        FromService,
        None,
        structure,
        address=address,
        dataset_id=scalar(dataset_id, "dataset_id", dtypes.string),
        is_dynamic=is_dynamic,
        job_name=scalar("" if job_name is None else job_name, "job_name", dtypes.string),
        most_held=scalar(AUTOTUNE if most_held is None else most_held, "max_outstanding_requests"),
    )
    if job_name is None:
        return dataset
    options = Options()  # Sharing the job already gives each trainer elements of its own.
    options.experimental_distribute.auto_shard_policy = AutoShardPolicy.OFF
    return dataset.with_options(options)


@export("data.experimental.service.from_dataset_id")
def from_dataset_id(
    processing_mode: Any,
    service: Any,
    dataset_id: Any,
    element_spec: Any = None,
    job_name: str | None = None,
    consumer_index: Any = None,
    num_consumers: Any = None,
    max_outstanding_requests: Any = None,
    data_transfer_protocol: str | None = None,
    cross_trainer_cache: Any = None,
    target_workers: str = "AUTO",
) -> Dataset:
    """Reads a dataset that was registered, perhaps by another process. See `distribute`."""
    is_dynamic, address = is_dynamic_mode(processing_mode), checked_address(service)
    check_reading(
        job_name, consumer_index, num_consumers, data_transfer_protocol, cross_trainer_cache, target_workers
    )
    dataset_id = as_id(dataset_id)
    if element_spec is None:
        element_spec = _registered_spec(address, dataset_id)
    name = job_name and tf.strings.join([dataset_id, job_name], "/")
    return reading(address, dataset_id, Structure(element_spec), is_dynamic, name, max_outstanding_requests)


def _registered_spec(address: str, dataset_id: Any) -> Any:
    if state.graph is not None:
        raise ValueError("In a graph, `from_dataset_id` needs an `element_spec`.")
    known = scalar(dataset_id, "dataset_id", dtypes.string).known
    try:
        return structures.from_bytes(calls.ask_scheduler(address, dispatcher.spec_of, known), address)
    except errors.NotFoundError as error:
        raise ValueError(f"Failed to fetch the element spec from {address}. {error.message}") from None


@export("data.experimental.service.distribute")
def distribute(
    processing_mode: Any,
    service: Any,
    job_name: str | None = None,
    consumer_index: Any = None,
    num_consumers: Any = None,
    max_outstanding_requests: Any = None,
    data_transfer_protocol: str | None = None,
    compression: str | None = "AUTO",
    cross_trainer_cache: Any = None,
    target_workers: str = "AUTO",
) -> Callable[[Dataset], Dataset]:
    """A function for `Dataset.apply` that moves the pipeline so far to the workers of `service`.

    Datasets with the same `job_name` share the elements of each pass between them.
    """
    is_dynamic, address = is_dynamic_mode(processing_mode), checked_address(service)
    _check_compression(compression)
    check_reading(
        job_name, consumer_index, num_consumers, data_transfer_protocol, cross_trainer_cache, target_workers
    )

    def apply(dataset: Dataset) -> Dataset:
        dataset_id = register_dataset(address, dataset, compression)
        structure = dataset._structure
        return reading(address, dataset_id, structure, is_dynamic, job_name, max_outstanding_requests)

    return apply
