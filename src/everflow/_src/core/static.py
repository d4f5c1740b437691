"""Values and shapes that are known while tracing."""

from __future__ import annotations

import dataclasses
import math
from typing import TYPE_CHECKING, Any

import numpy as np

from everflow._src.core import errors
from everflow._src.core.exports import export
from everflow._src.core.handles import Opaque
from everflow._src.core.op import KERNEL_FAULTS, as_value
from everflow._src.core.quiet import quiet_context
from everflow._src.core.shapes import TensorShape
from everflow._src.core.tensor import EagerTensor, Operand, SymbolicTensor, Tensor

if TYPE_CHECKING:
    from everflow._src.core.graph import Node

FOLD_LIMIT = 4096
"""Tracing works out the values of tensors with up to this many elements."""


@dataclasses.dataclass(frozen=True)
class Static:
    """A shape rule's result for a resource or variant output: its shape and what it holds."""

    shape: TensorShape
    handle: Any


def static_value(tensor: Any) -> Any:
    """What a tensor holds, in NumPy, or None unless all of it is known. Do not write to it."""
    if isinstance(tensor, EagerTensor):
        return None if isinstance(tensor._value, Opaque) else tensor._value
    return tensor._known if tensor._known_mask is None else None


def static_items(vector: Any) -> list[Any] | None:
    """The flat elements of a small tensor, None for each unknown one; None if even their count is."""
    if isinstance(vector, EagerTensor):
        return np.ravel(vector._value).tolist()
    if vector._known is None:
        count = vector.shape.num_elements()
        return None if count is None or count > FOLD_LIMIT else [None] * count
    items = np.ravel(vector._known).tolist()
    if vector._known_mask is None:
        return items
    return [item if known else None for item, known in zip(items, np.ravel(vector._known_mask), strict=True)]


def static_shape(vector: Tensor) -> TensorShape:
    """The shape that an integer vector describes, as far as it is known."""
    if vector.shape.rank not in (None, 0, 1):
        raise ValueError(f"A shape must be a vector, got a tensor of shape {vector.shape}.")
    return TensorShape(static_items(vector))


@export("get_static_value")
def get_static_value(tensor: Any, partial: bool = False) -> Any:
    """The tensor's value if tracing knows it, otherwise None. With `partial`, unknown elements are None."""
    if not isinstance(tensor, Tensor):
        return None if isinstance(tensor, Operand) or hasattr(tensor, "_type_spec") else tensor
    if (value := static_value(tensor)) is not None:
        return value.copy() if value.shape else value[()]
    if partial and isinstance(tensor, SymbolicTensor) and tensor._known is not None:
        return np.array(static_items(tensor), object).reshape(tensor._known.shape)
    return None


def fold(node: Node) -> None:
    """Notes on a new node's outputs whatever of their values follows from what is known of its inputs."""
    op = node.definition
    if op.known is not None:
        if (items := op.known(*node.inputs, **node.attrs)) is not None:
            items = np.array(items, object)
            mask = np.not_equal(items, None)  # type: ignore[call-overload]
            _note(node.outputs[0], np.where(mask, items, 0).astype(node.outputs[0].dtype.numpy), mask)
        return
    if op.stateful or not node.inputs or node.subgraphs or not all(map(_is_small, node.outputs)):
        return
    values = [static_value(tensor) for tensor in node.inputs]
    try:
        if all(value is not None for value in values):
            for output, value in zip(node.outputs, _run(node, values), strict=True):
                output._known = as_value(value, output.dtype)
        elif op.moves:
            _fold_partly(node, values)
    except (*KERNEL_FAULTS, errors.OpError):
        pass  # the error belongs to the run, which may never reach this node


def _is_small(tensor: SymbolicTensor) -> bool:
    dims = tensor._shape._dims
    if dims is None or None in dims or tensor.dtype.name in ("resource", "variant"):
        return False
    return math.prod(dims) <= FOLD_LIMIT  # type: ignore[arg-type]


def _run(node: Node, values: list[Any]) -> Any:
    result = quiet_context().run(node.definition.host_kernel, *values, **node.attrs)
    return (result,) if node.definition.single_output else result or ()


def _fold_partly(node: Node, values: list[Any]) -> None:
    """For an op that only moves elements about: moves the known ones, and marks of where they are."""
    moved = node.definition.positions(node.definition.moves, len(values), node.attrs)
    sources = [node.inputs[i] for i in moved]
    if (
        not all(source.dtype.is_integer and _is_small(source) for source in sources)
        or all(source._known is None for source in sources)
        or any(value is None for i, value in enumerate(values) if i not in moved)
    ):
        return
    masks = list(values)
    for i, source in zip(moved, sources, strict=True):
        blank = np.zeros(tuple(source.shape), source.dtype.numpy)
        values[i] = blank if source._known is None else source._known
        masks[i] = blank + (source._known is not None if source._known_mask is None else source._known_mask)
    for output, value, mask in zip(node.outputs, _run(node, values), _run(node, masks), strict=True):
        _note(output, value, mask.astype(bool))


def _note(tensor: SymbolicTensor, value: Any, mask: Any) -> None:
    if mask.all():
        tensor._known = value
    elif mask.any():
        tensor._known, tensor._known_mask = value, mask
