"""`tf.vectorized_map`."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import everflow as tf
from everflow._src.autodiff.vectorize import leading_size, vectorize_function
from everflow._src.core import nest
from everflow._src.core.conversion import convert_to_tensor
from everflow._src.core.exports import export
from everflow._src.core.graph import Node
from everflow._src.core.tensor import Tensor
from everflow._src.tracing.autograph.api import converted


@export("vectorized_map")
def vectorized_map(
    fn: Callable[[Any], Any], elems: Any, fallback_to_while_loop: bool = True, warn: bool = True
) -> Any:
    """`fn` on each row of `elems`, stacked, with each of its ops applied to all rows at once."""
    batches = [convert_to_tensor(value) for value in nest.flatten(elems)]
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
        result = converted(fn)(nest.pack_sequence_as(elems, rows))
        structures.append(result)
        return [None if isinstance(leaf, Node) else leaf for leaf in nest.flatten(result)]

    results = vectorize_function(flat_function, batches, size, fallback_to_while_loop)
    return nest.pack_sequence_as(structures[0], results)
