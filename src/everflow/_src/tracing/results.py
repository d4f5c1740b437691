"""Turns what a traced function returns into graph outputs, and a run's outputs back into that structure."""

from __future__ import annotations

import operator
from collections.abc import Callable, Sequence
from typing import Any

from everflow._src.core import nest
from everflow._src.core.conversion import convert_to_tensor
from everflow._src.core.graph import Node
from everflow._src.core.specs import CompositeTensor, TensorSpec, without_variables
from everflow._src.core.tensor import Tensor
from everflow._src.ops.identity import Identity

Packer = Callable[[Sequence[Any]], Any]


def as_outputs(result: Any, function_name: str) -> Any:
    """`result` with a new tensor of the current graph at each leaf, or None."""

    def output(leaf: Any) -> Tensor | None:
        if leaf is None or isinstance(leaf, Node):
            return None
        try:
            tensor = convert_to_tensor(leaf)
        except (TypeError, ValueError) as error:
            raise TypeError(
                f"A tf.function must return tensors, composite tensors, None or nests of them, but "
                f"`{function_name}` returned a value of type {type(leaf).__name__}."
            ) from error
        return Identity(tensor)

    result = nest.map_structure(
        lambda x: without_variables(x) if isinstance(x, CompositeTensor) else x, result
    )
    return nest.map_structure(output, result, expand_composites=True)


def specs_of(outputs: Any) -> Any:
    def spec(leaf: Any) -> Any:
        return TensorSpec(leaf.shape, leaf.dtype) if isinstance(leaf, Tensor) else leaf._type_spec

    return nest.map_structure(lambda leaf: None if leaf is None else spec(leaf), outputs)


def packer(specs: Any) -> Packer:
    """A function from flat tensors to the structure of `specs`. The common structures get a short one."""
    kind = type(specs)
    if specs is None:
        return lambda tensors: None
    if kind is TensorSpec:
        return operator.itemgetter(0)
    if kind in (tuple, list) and all(type(item) is TensorSpec for item in specs):
        return kind
    if kind is dict and all(type(item) is TensorSpec for item in specs.values()):
        position = {key: index for index, key in enumerate(sorted(specs))}
        places = [(key, position[key]) for key in specs]
        return lambda tensors: {key: tensors[index] for key, index in places}
    present = [leaf is not None for leaf in nest.flatten(specs, expand_composites=True)]

    def pack(tensors: Sequence[Any]) -> Any:
        remaining = iter(tensors)
        leaves = [next(remaining) if is_tensor else None for is_tensor in present]
        return nest.pack_sequence_as(specs, leaves, expand_composites=True)

    return pack
