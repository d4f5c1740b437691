"""`tf.vectorized_map`."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any

import everflow as tf
from everflow._src.autodiff.vectorize import leading_size, vectorize_function
from everflow._src.core import encoding, nest
from everflow._src.core.conversion import convert_to_tensor
from everflow._src.core.exports import export
from everflow._src.core.tensor import Tensor
from everflow._src.tracing.autograph.api import converted
from everflow._src.tracing.structures import as_leaf, atoms_of, spec_of


@export("vectorized_map")
def vectorized_map(
    fn: Callable[[Any], Any], elems: Any, fallback_to_while_loop: bool = True, warn: bool = True
) -> Any:
    """`fn` on each row of `elems`, stacked, with each of its ops applied to all rows at once."""
    leaves = [as_leaf(value) for value in nest.flatten(elems)]
    batches = [convert_to_tensor(atom) for atom in atoms_of(leaves, minimum_rank=1)]
    if not batches or any(batch.shape.rank == 0 for batch in batches):
        raise ValueError("`vectorized_map` needs `elems` of rank 1 or more, to map over their first axis.")
    sizes = [leading_size(batch) for batch in batches]
    if all(isinstance(size, int) for size in sizes):
        size = next((size for size in sizes if size != 1), 1)
        if set(sizes) - {1, size}:
            raise ValueError(f"The first dimensions of `elems` must be equal or 1, got {sizes}.")
    else:
        size = sizes[0] if len(sizes) == 1 else tf.reduce_max(sizes)
    for i, batch in enumerate(batches):
        if sizes[i] is not size and not (isinstance(size, int) and sizes[i] == size):
            batches[i] = tf.broadcast_to(batch, tf.concat([[size], tf.shape(batch)[1:]], 0))
    structures = []

    def flat_function(*rows: Tensor) -> list[Any]:
        result = converted(fn)(nest.pack_sequence_as(elems, _rebuilt(leaves, rows, lambda s: s._unbatch())))
        outputs = [as_leaf(value) for value in nest.flatten(result)]
        structures.append((result, outputs))
        return atoms_of(outputs)

    stacks = vectorize_function(flat_function, batches, size, fallback_to_while_loop)
    result, outputs = structures[0]
    count = size if isinstance(size, int) else None
    return nest.pack_sequence_as(result, _rebuilt(outputs, stacks, lambda spec: spec._batch(count)))


def _rebuilt(leaves: Sequence[Any], atoms: Sequence[Any], changed: Callable[[Any], Any]) -> list[Any]:
    """Values like `leaves` that are made of `atoms`. The spec of each composite is `changed`."""
    remaining = iter(atoms)
    specs = [spec if encoding.is_atom(spec) else changed(spec) for spec in map(spec_of, leaves)]
    return [encoding.from_atoms(spec, remaining) for spec in specs]
