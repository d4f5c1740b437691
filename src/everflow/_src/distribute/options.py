"""The options of strategies, and the contexts that they give to a user's functions."""

from __future__ import annotations

import dataclasses
import enum
from typing import Any, NamedTuple

from everflow._src.core.exports import export


@export("distribute.InputContext")
class InputContext:
    """Tells a function that makes a dataset which share of the input it is for."""

    def __init__(
        self, num_input_pipelines: int = 1, input_pipeline_id: int = 0, num_replicas_in_sync: int = 1
    ) -> None:
        self.num_input_pipelines = num_input_pipelines
        self.input_pipeline_id = input_pipeline_id
        self.num_replicas_in_sync = num_replicas_in_sync

    def get_per_replica_batch_size(self, global_batch_size: int) -> int:
        size, rest = divmod(global_batch_size, self.num_replicas_in_sync)
        if rest:
            raise ValueError(
                f"`global_batch_size` must be a multiple of the {self.num_replicas_in_sync} replicas, "
                f"got {global_batch_size}."
            )
        return size

    def __str__(self) -> str:
        place = f"input pipeline id {self.input_pipeline_id}, total: {self.num_input_pipelines}"
        return f"tf.distribute.InputContext({place})"


@export("distribute.experimental.ValueContext")
@dataclasses.dataclass(frozen=True)
class ValueContext:
    """Tells a function that makes a value which replica it is for."""

    replica_id_in_sync_group: int = 0
    num_replicas_in_sync: int = 1


@export("distribute.InputReplicationMode")
class InputReplicationMode(enum.Enum):
    """Whether a function makes a dataset for each worker or for each replica."""

    PER_WORKER = "PER_WORKER"
    PER_REPLICA = "PER_REPLICA"


@export("distribute.InputOptions")
class InputOptions(NamedTuple):
    """How input is distributed. Only the replication mode matters, as input always starts on the host."""

    experimental_fetch_to_device: bool | None = True
    experimental_replication_mode: InputReplicationMode = InputReplicationMode.PER_WORKER
    experimental_place_dataset_on_device: bool = False
    experimental_per_replica_buffer_size: int = 1


@export("distribute.RunOptions")
class RunOptions(NamedTuple):
    """Options of `Strategy.run` that, as in TensorFlow, concern only TPUs."""

    experimental_enable_dynamic_batch_size: bool = True
    experimental_bucketizing_dynamic_shape: bool = False
    experimental_xla_options: Any = None


@export(
    "distribute.experimental.CommunicationImplementation", "distribute.experimental.CollectiveCommunication"
)
class CommunicationImplementation(enum.Enum):
    """The names of TensorFlow's collectives. Each of them means gloo's ring here."""

    AUTO = "AUTO"
    RING = "RING"
    NCCL = "NCCL"


@export("distribute.experimental.CommunicationOptions")
@dataclasses.dataclass
class CommunicationOptions:
    """After `timeout_seconds` a collective raises `DeadlineExceededError`. The rest changes no result."""

    bytes_per_pack: int = 0
    timeout_seconds: float | None = None
    implementation: CommunicationImplementation = CommunicationImplementation.AUTO

    def __post_init__(self) -> None:
        for name in ("bytes_per_pack", "timeout_seconds"):
            if (getattr(self, name) or 0) < 0:
                raise ValueError(f"`{name}` must not be negative, got {getattr(self, name)}.")
        given: Any = self.implementation
        self.implementation = CommunicationImplementation(given.upper() if isinstance(given, str) else given)


@export("distribute.experimental.CollectiveHints")
class CollectiveHints(CommunicationOptions):
    """The older name of `CommunicationOptions`."""

    def __init__(self, bytes_per_pack: int = 0, timeout_seconds: float | None = None) -> None:
        super().__init__(bytes_per_pack, timeout_seconds)


def timeout_of(*choices: CommunicationOptions | None) -> float:
    """The first timeout that is set, or 0 for none."""
    return next((each.timeout_seconds for each in choices if each and each.timeout_seconds), 0)
