"""The structure of a dataset's elements, and how it maps to flat components.

Unlike `tf.nest`, `tf.data` takes a list for a tensor and not for a container.
"""

from __future__ import annotations

import functools
import itertools
from collections.abc import Callable, Sequence
from typing import Any

from everflow._src.core import encoding, nest, spec_registry
from everflow._src.core.conversion import convert_to_tensor
from everflow._src.core.exports import export
from everflow._src.core.specs import TensorSpec, TypeSpec, without_variables
from everflow._src.core.tensor import Tensor, wrap
from everflow._src.data.blocks import Row


@export("NoneTensorSpec")
@spec_registry.register("tf.NoneTensorSpec")
class NoneTensorSpec(TypeSpec):
    """The spec of a `None` in an element. It has no components."""

    __slots__ = ()

    @staticmethod
    def from_value(value: None) -> NoneTensorSpec:
        return NoneTensorSpec()

    @property
    def value_type(self) -> type:
        return type(None)

    def _serialize(self) -> tuple[Any, ...]:
        return ()

    @property
    def _component_specs(self) -> Any:
        return []

    def _to_components(self, value: Any) -> Any:
        return []

    def _from_components(self, components: Any) -> None:
        return None

    def _batch(self, batch_size: int | None) -> NoneTensorSpec:
        return self

    def _unbatch(self) -> NoneTensorSpec:
        return self


def map_leaves(function: Callable[[Any], Any], value: Any) -> Any:
    """Like `nest.map_structure`, with lists as leaves."""
    if isinstance(value, list | range | bytearray) or not nest.is_nested(value):
        return function(value)
    children = [map_leaves(function, child) for child in nest.take_apart(value)[1]]
    return nest.with_children(value, children, expand_composites=False)


def _normalized_leaf(leaf: Any) -> Any:
    if leaf is None or hasattr(type(leaf), "_type_spec"):
        return None if leaf is None else without_variables(leaf)
    if isinstance(leaf, list) and leaf and all(hasattr(item, "_variant_tensor") for item in leaf):
        return leaf[0]._type_spec._stack(leaf)
    return convert_to_tensor(leaf)


def _spec_of_leaf(leaf: Any) -> TypeSpec:
    if leaf is None:
        return NoneTensorSpec()
    return TensorSpec(leaf.shape, leaf.dtype) if isinstance(leaf, Tensor) else leaf._type_spec


def describe(value: Any, minimum_rank: int = 0) -> tuple[Structure, list[Tensor]]:
    """The structure of a value taken as an element, and its flat components."""
    value = map_leaves(_normalized_leaf, value)
    structure = Structure(map_leaves(_spec_of_leaf, value))
    return structure, structure.flatten(value, minimum_rank)


class Structure:
    """An element spec: a nest whose `leaves` are specs, each made of some of the flat `components`."""

    def __init__(self, spec: Any) -> None:
        self.spec = spec
        self.leaves: list[Any] = nest.flatten(spec)
        for leaf in self.leaves:
            if not isinstance(leaf, TypeSpec):
                raise TypeError(f"An element spec must be a nest of `tf.TypeSpec`, but it holds {leaf!r}.")
        parts = [leaf._flat_tensor_specs for leaf in self.leaves]
        self.components: list[TensorSpec] = list(itertools.chain.from_iterable(parts))
        ends = itertools.accumulate(map(len, parts), initial=0)
        self.spans = [slice(start, stop) for start, stop in itertools.pairwise(ends)]
        self.dtypes = tuple(component.dtype for component in self.components)
        self.shapes = tuple(component.shape for component in self.components)
        self.is_dense = all(isinstance(leaf, TensorSpec) for leaf in self.leaves)

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Structure) and self.spec == other.spec

    def __hash__(self) -> int:
        return hash(tuple(self.leaves))

    def __repr__(self) -> str:
        return repr(self.spec)

    @functools.cached_property
    def least_bytes(self) -> int:
        """The size of an element, as far as its static shapes tell."""
        return sum((c.shape.num_elements() or 1) * c.dtype.numpy.itemsize for c in self.components)

    @property
    def atoms(self) -> Structure:
        """The same components, with each composite that is batched by its parts replaced by those."""
        return self._opened or self

    @functools.cached_property
    def _opened(self) -> Structure | None:
        if all(map(encoding.is_atom, self.leaves)):
            return None
        return Structure(tuple(atom for leaf in self.leaves for atom in encoding.atom_specs(leaf)))

    @property
    def output_attrs(self) -> dict[str, Any]:
        """The attributes of an op that gives an element."""
        return {"output_types": self.dtypes, "output_shapes": self.shapes, "_structure": self}

    def with_leaves(self, leaves: Sequence[Any]) -> Structure:
        return Structure(nest.pack_sequence_as(self.spec, leaves))

    def flatten(self, value: Any, minimum_rank: int = 0) -> list[Tensor]:
        """The components of a value of this structure. Plain values are converted."""
        tensors: list[Tensor] = []
        for leaf, item in zip(self.leaves, nest.flatten_up_to(self.spec, value), strict=True):
            tensors += leaf._to_tensor_list(item, minimum_rank)
        return tensors

    def pack(self, tensors: Sequence[Any]) -> Any:
        """The element that has these components."""
        if self.atoms is self:
            return nest.pack_sequence_as(self.spec, list(tensors), expand_composites=True)
        atoms = iter(self.atoms.pack(tensors))
        return nest.pack_sequence_as(self.spec, [encoding.from_atoms(leaf, atoms) for leaf in self.leaves])

    @functools.cached_property
    def pack_row(self) -> Callable[[Row], Any]:
        """From raw values to an element of eager tensors. The common structures get a short path."""
        spec, kinds = self.spec, self.dtypes
        if isinstance(spec, TensorSpec):
            (kind,) = kinds
            return lambda row: wrap(row[0], kind)
        if type(spec) is tuple and all(isinstance(item, TensorSpec) for item in spec):
            return lambda row: tuple(map(wrap, row, kinds))
        if type(spec) is dict and all(isinstance(item, TensorSpec) for item in spec.values()):
            position = {key: index for index, key in enumerate(sorted(spec))}
            places = [(key, position[key], spec[key].dtype) for key in spec]
            return lambda row: {key: wrap(row[index], kind) for key, index, kind in places}
        return lambda row: self.pack(list(map(wrap, row, kinds)))

    def batched(self, size: int | None) -> Structure:
        return self.with_leaves([_batchable(leaf)._batch(size) for leaf in self.leaves])

    def unbatched(self) -> Structure:
        return self.with_leaves([_batchable(leaf)._unbatch() for leaf in self.leaves])

    def common_supertype(self, other: Structure) -> Structure | None:
        """The narrowest structure that covers both, or None."""
        try:
            nest.assert_same_structure(self.spec, other.spec)
        except (TypeError, ValueError):
            return None
        pairs = zip(self.leaves, other.leaves, strict=True)
        leaves = [mine.most_specific_common_supertype([theirs]) for mine, theirs in pairs]
        return None if any(leaf is None for leaf in leaves) else self.with_leaves(leaves)


def _batchable(leaf: Any) -> Any:
    if not hasattr(leaf, "_batch"):
        raise TypeError(f"Elements of {leaf!r} cannot be batched or unbatched.")
    return leaf
