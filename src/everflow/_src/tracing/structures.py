"""Nests of tensors and composites, taken apart into the flat tensors that a subgraph takes and gives."""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from typing import Any

from everflow._src.core import encoding, nest
from everflow._src.core.conversion import convert_to_tensor
from everflow._src.core.graph import Node
from everflow._src.core.specs import (
    CompositeTensor,
    TensorSpec,
    TypeSpec,
    type_spec_from_value,
    without_variables,
)


def as_leaf(value: Any, dtype_hint: Any = None) -> Any:
    """A tensor or a composite, or None for what has no value."""
    if value is None or isinstance(value, Node):
        return None
    if isinstance(value, CompositeTensor):
        return without_variables(value)
    return convert_to_tensor(value, dtype_hint=dtype_hint)


def spec_of(leaf: Any) -> TypeSpec | None:
    """The spec of a leaf. That of a `TensorArray` remembers its size, which a subgraph does not change."""
    if leaf is None:
        return None
    return leaf._sized_spec if hasattr(leaf, "_sized_spec") else type_spec_from_value(leaf)


def component_specs(specs: Iterable[TypeSpec | None]) -> list[TensorSpec]:
    return nest.flatten([spec for spec in specs if spec is not None], expand_composites=True)


def components(leaves: Iterable[Any]) -> list[Any]:
    return nest.flatten([leaf for leaf in leaves if leaf is not None], expand_composites=True)


def atoms_of(leaves: Iterable[Any], minimum_rank: int = 0) -> list[Any]:
    """What is batched in place of these leaves."""
    return [atom for leaf in leaves for atom in encoding.to_atoms(spec_of(leaf), leaf, minimum_rank)]


def from_components(specs: Sequence[TypeSpec | None], tensors: Sequence[Any]) -> list[Any]:
    present = [spec for spec in specs if spec is not None]
    leaves = iter(nest.pack_sequence_as(present, list(tensors), expand_composites=True))
    return [None if spec is None else next(leaves) for spec in specs]
