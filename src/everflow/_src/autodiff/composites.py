"""Gradients of and for composite tensors, whose types say how in `__composite_gradient__`."""

from __future__ import annotations

import abc
from collections.abc import Iterable, Iterator, Sequence
from typing import Any

from everflow._src.core import nest
from everflow._src.core.composite import CompositeTensor
from everflow._src.ops.indexed_slices import IndexedSlices


class CompositeTensorGradient(abc.ABC):
    """What a composite tensor's class has as `__composite_gradient__`, to be a source or a target."""

    @abc.abstractmethod
    def get_gradient_components(self, value: Any) -> Any:
        """The nest of the parts of `value` that gradients are taken of or for."""

    @abc.abstractmethod
    def replace_gradient_components(self, value: Any, component_grads: Any) -> Any:
        """A value like `value`, with `component_grads` in place of those parts."""


def _components(value: Any) -> Any:
    if isinstance(value, IndexedSlices):
        return value.values
    if not hasattr(value, "__composite_gradient__"):
        raise ValueError(
            f"Type {type(value).__name__} is not supported as a gradient source or gradient target: "
            "it has no `__composite_gradient__`."
        )
    return value.__composite_gradient__.get_gradient_components(value)


def gradient_parts(values: Iterable[Any], keep_slices: bool = False) -> list[Any]:
    """`values` with each composite replaced by its parts. Among gradients, `IndexedSlices` are kept."""
    parts = []
    for value in values:
        if isinstance(value, CompositeTensor) and not (keep_slices and isinstance(value, IndexedSlices)):
            parts += gradient_parts(nest.flatten(_components(value)), keep_slices)
        else:
            parts.append(value)
    return parts


def with_gradient_parts(values: Sequence[Any], parts: Iterable[Any]) -> list[Any]:
    """The inverse of `gradient_parts`."""
    remaining = iter(parts)
    return [_rebuilt(value, remaining) for value in values]


def _rebuilt(value: Any, parts: Iterator[Any]) -> Any:
    if not isinstance(value, CompositeTensor):
        return next(parts)
    components = nest.map_structure(lambda part: _rebuilt(part, parts), _components(value))
    if components is None:
        return None
    if isinstance(value, IndexedSlices):
        return IndexedSlices(components, value.indices, value.dense_shape)
    return value.__composite_gradient__.replace_gradient_components(value, components)  # type: ignore[attr-defined]
