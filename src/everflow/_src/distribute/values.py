"""The kinds of values that strategies pass around."""

import enum
from typing import Any

from everflow._src.core.exports import export


@export("distribute.ReduceOp")
class ReduceOp(enum.Enum):
    """How the values of the replicas are combined."""

    SUM = "SUM"
    MEAN = "MEAN"


def as_reduce_op(value: Any) -> ReduceOp:
    return ReduceOp(value.upper() if isinstance(value, str) else value)


@export("distribute.DistributedValues")
class DistributedValues:
    """The base of values with a part on each replica. One replica needs none, and uses plain tensors."""


@export("distribute.DistributedDataset")
class DistributedDataset:
    """The base of datasets that are split among replicas. One replica reads a plain dataset."""


@export("distribute.DistributedIterator")
class DistributedIterator:
    """The base of the iterators of a `DistributedDataset`."""
