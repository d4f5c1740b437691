"""The kinds of values that strategies pass around."""

from __future__ import annotations

import enum
from collections.abc import Sequence
from typing import Any

import numpy as np

from everflow._src.core import nest
from everflow._src.core.conversion import convert_to_tensor
from everflow._src.core.exports import export
from everflow._src.core.specs import CompositeTensor, TensorSpec, TypeSpec, type_spec_from_value
from everflow._src.core.tensor import Operand
from everflow._src.distribute import context


@export("distribute.ReduceOp")
class ReduceOp(enum.Enum):
    """How the values of the replicas are combined."""

    SUM = "SUM"
    MEAN = "MEAN"


def as_reduce_op(value: Any) -> ReduceOp:
    return ReduceOp(value.upper() if isinstance(value, str) else value)


@export("distribute.DistributedValues")
class DistributedValues:
    """A value with a part on each replica of this process. One replica needs none, and uses plain values."""

    _values: tuple[Any, ...]

    @property
    def values(self) -> tuple[Any, ...]:
        return self._values

    def _text(self, show: Any) -> str:
        parts = ",\n".join(f"  {index}: {show(value)}" for index, value in enumerate(self._values))
        return f"{type(self).__name__}:{{\n{parts}\n}}"

    def __str__(self) -> str:
        return self._text(str)

    def __repr__(self) -> str:
        return self._text(repr)


@export("types.experimental.distributed.PerReplica")
class PerReplica(DistributedValues, CompositeTensor):
    """Parts that may differ."""

    def __init__(self, values: Sequence[Any]) -> None:
        self._values = tuple(values)

    def __tf_tensor__(self, dtype: Any = None, name: str | None = None) -> Any:
        mode = context.current()
        if mode.copy is None or mode.strategy is context.default_strategy():
            raise ValueError(
                "A PerReplica value is no single tensor outside a replica. Pass it to `strategy.run`, "
                "`strategy.reduce`, `strategy.gather` or `strategy.experimental_local_results`."
            )
        return convert_to_tensor(self._values[mode.copy], dtype)

    @property
    def _type_spec(self) -> PerReplicaSpec:
        return PerReplicaSpec(*map(_spec_of, self._values))


def _spec_of(part: Any) -> TypeSpec:
    """A variable among the parts stands for its value."""
    return TensorSpec(part.shape, part.dtype) if isinstance(part, Operand) else type_spec_from_value(part)  # type: ignore[attr-defined]


class PerReplicaSpec(TypeSpec):
    """The spec of a `PerReplica`: one spec for each part."""

    def __init__(self, *value_specs: TypeSpec) -> None:
        self._value_specs = value_specs

    @property
    def value_type(self) -> type:
        return PerReplica

    def _serialize(self) -> tuple[Any, ...]:
        return self._value_specs

    @property
    def _component_specs(self) -> Any:
        return self._value_specs

    def _to_components(self, value: PerReplica) -> Any:
        return value.values

    def _from_components(self, components: Any) -> PerReplica:
        return PerReplica(components)


@export("types.experimental.distributed.Mirrored")
class Mirrored(DistributedValues, Operand):
    """Parts that are equal, so that the whole acts as any one of them."""

    def __init__(self, values: Sequence[Any]) -> None:
        self._values = tuple(values)

    def __getattr__(self, name: str) -> Any:
        if name.startswith("_"):
            raise AttributeError(f"A Mirrored value has no attribute {name!r}.")
        return getattr(self._values[0], name)

    def __tf_tensor__(self, dtype: Any = None, name: str | None = None) -> Any:
        return convert_to_tensor(self._values[0], dtype)

    def __array__(self, dtype: Any = None, copy: bool | None = None) -> np.ndarray:
        return np.array(self._values[0], dtype, copy=copy)

    def __float__(self) -> float:
        return float(self._values[0])

    def __int__(self) -> int:
        return int(self._values[0])

    def __bool__(self) -> bool:
        return bool(self._values[0])


def part_of(structure: Any, index: int, kinds: Any = (PerReplica, Mirrored)) -> Any:
    """A nest as one replica sees it. Distributed variables stay, as they pick their own copy."""
    if not any(isinstance(leaf, kinds) for leaf in nest.flatten(structure)):
        return structure
    return nest.map_structure(lambda leaf: leaf.values[index] if isinstance(leaf, kinds) else leaf, structure)


def regroup(parts: Sequence[Any], kind: Any = PerReplica, always: bool = False) -> Any:
    """One nest for the replicas' nests. What is the same object in all stays itself, unless `always`."""

    def joined(*leaves: Any) -> Any:
        first = leaves[0]
        if all(leaf is first for leaf in leaves) and (first is None or not always):
            return first
        owner = container_of(first)
        if owner is not first and list(map(id, owner.values)) == list(map(id, leaves)):
            return owner
        return kind(leaves)

    if len(parts) == 1 or (not always and all(part is parts[0] for part in parts)):
        return parts[0]
    return nest.map_structure(joined, *parts)


def container_of(value: Any) -> Any:
    """The distributed variable of which `value` is a copy, or else `value`."""
    reference = getattr(value, "_distributed_container", None)
    container = None if reference is None else reference()
    return value if container is None else container
