"""A composite as the atoms that are batched in its place.

Atoms are dense, sparse and ragged tensors, and composites that have no batch encoder. A batch of a
value is made of a batch of each of its atoms.
"""

from __future__ import annotations

from collections.abc import Iterator
from typing import Any

from everflow._src.core import nest


class BatchEncoder:
    """How values of a spec are batched. Unless a subclass says otherwise, that is by their components."""

    def batch(self, spec: Any, batch_size: int | None) -> Any:
        """The spec of `batch_size` values of `spec`."""
        return spec._batch(batch_size)

    def unbatch(self, spec: Any) -> Any:
        """The spec of one value of a batch."""
        return spec._unbatch()

    def encode(self, spec: Any, value: Any, minimum_rank: int = 0) -> Any:
        """A nest of batchable values, of at least `minimum_rank`, that stands for `value`."""
        return spec._to_components(value)

    def decode(self, spec: Any, encoded_value: Any) -> Any:
        """The inverse of `encode`."""
        return spec._from_components(encoded_value)

    def encoding_specs(self, spec: Any) -> Any:
        """The specs of what `encode` gives."""
        return spec._component_specs


def is_atom(spec: Any) -> bool:
    return getattr(spec, "_is_atom", True)


def atom_specs(spec: Any) -> list[Any]:
    if is_atom(spec):
        return [spec]
    parts = nest.flatten(spec.__batch_encoder__.encoding_specs(spec))
    return [atom for part in parts for atom in atom_specs(part)]


def to_atoms(spec: Any, value: Any, minimum_rank: int = 0) -> list[Any]:
    if is_atom(spec):
        return [value]
    encoder = spec.__batch_encoder__
    specs = encoder.encoding_specs(spec)
    parts = nest.flatten_up_to(specs, encoder.encode(spec, value, minimum_rank), check_types=False)
    pairs = zip(nest.flatten(specs), parts, strict=True)
    return [atom for part_spec, part in pairs for atom in to_atoms(part_spec, part, minimum_rank)]


def from_atoms(spec: Any, atoms: Iterator[Any]) -> Any:
    if is_atom(spec):
        return next(atoms)
    encoder = spec.__batch_encoder__
    parts = nest.map_structure(lambda part: from_atoms(part, atoms), encoder.encoding_specs(spec))
    return encoder.decode(spec, parts)
