"""`tf.experimental.Optional`: a value that may be absent."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import numpy as np

from everflow._src.core import dtypes, nest
from everflow._src.core.conversion import convert_to_tensor
from everflow._src.core.dtypes import DType
from everflow._src.core.exports import export
from everflow._src.core.handles import Opaque
from everflow._src.core.op import Op, no_gradient
from everflow._src.core.shapes import TensorShape
from everflow._src.core.specs import CompositeTensor, TensorSpec, TypeSpec, type_spec_from_value
from everflow._src.core.tensor import Tensor


class OptionalValue(Opaque):
    """The value of an optional's variant tensor: a tuple of raw values, or None."""

    __slots__ = ("values",)

    def __init__(self, values: Sequence[Any] | None) -> None:
        self.values = None if values is None else tuple(values)

    def zeros_like(self) -> OptionalValue:
        if self.values is None:
            return self
        return OptionalValue([getattr(type(v), "zeros_like", np.zeros_like)(v) for v in self.values])

    def __add__(self, other: OptionalValue) -> OptionalValue:
        if self.values is None or other.values is None:
            return other if self.values is None else self
        return OptionalValue([a + b for a, b in zip(self.values, other.values, strict=True)])


def _get_value(
    optional: OptionalValue, output_types: Sequence[DType], output_shapes: Sequence[TensorShape]
) -> tuple[Any, ...]:
    if optional.values is None:
        raise ValueError("The given optional does not have a value.")
    if len(optional.values) != len(output_types):
        raise ValueError(f"The optional has {len(optional.values)} components, not {len(output_types)}.")
    for value, dtype, shape in zip(optional.values, output_types, output_shapes, strict=True):
        if not isinstance(value, Opaque) and (
            value.dtype != dtype.numpy or not shape.is_compatible_with(value.shape)
        ):
            raise ValueError(
                f"Expected a {dtype.name} component of shape {shape}, got {value.dtype} {value.shape}."
            )
    return optional.values


def _components_of(optional: Tensor, likes: Sequence[Any]) -> Sequence[Tensor]:
    kinds, shapes = tuple(like.dtype for like in likes), tuple(like.shape for like in likes)
    return OptionalGetValue(optional, output_types=kinds, output_shapes=shapes) or ()


OptionalNone = Op("OptionalNone", "-> optional: variant", numpy=lambda: OptionalValue(None), shape=lambda: [])
OptionalFromValue = Op(
    "OptionalFromValue",
    "components: *Toutput_types -> optional: variant",
    numpy=lambda *values: OptionalValue(values),
    shape=lambda *components: [],
    grad={"components": lambda g, components_like: list(_components_of(g, components_like))},
)
OptionalHasValue = Op(
    "OptionalHasValue",
    "optional: variant -> has_value: bool",
    numpy=lambda optional: np.bool_(optional.values is not None),
    shape=lambda optional: [],
    grad=no_gradient,
)
OptionalGetValue = Op(
    "OptionalGetValue",
    "optional: variant -> components: *output_types",
    numpy=_get_value,
    shape=lambda optional, output_types, output_shapes: output_shapes,
    grad=lambda g: OptionalFromValue(*g),
)


@export("experimental.Optional", "data.experimental.Optional")
class Optional(CompositeTensor):
    """Either a nest of tensors or nothing. Which of the two may be known only when a graph runs."""

    def __init__(self, variant_tensor: Tensor, element_spec: Any) -> None:
        self._variant_tensor = variant_tensor
        self._element_spec = element_spec

    @staticmethod
    def from_value(value: Any) -> Optional:
        """An optional that holds `value`."""
        value = nest.map_structure(_as_element, value)
        spec = nest.map_structure(lambda leaf: None if leaf is None else type_spec_from_value(leaf), value)
        pairs = zip(nest.flatten(spec), nest.flatten(value), strict=True)
        parts = [part for kind, leaf in pairs if leaf is not None for part in kind._to_tensor_list(leaf)]
        return Optional(OptionalFromValue(*parts), spec)

    @staticmethod
    def empty(element_spec: Any) -> Optional:
        """An optional that holds nothing, in place of a value of `element_spec`."""
        return Optional(OptionalNone(), element_spec)

    @property
    def element_spec(self) -> Any:
        return self._element_spec

    def has_value(self, name: str | None = None) -> Any:
        """A scalar bool tensor."""
        return OptionalHasValue(self._variant_tensor, name=name)

    def get_value(self, name: str | None = None) -> Any:
        """The value. Raises `InvalidArgumentError` if there is none."""
        specs = [spec for spec in nest.flatten(self._element_spec) if spec is not None]
        wanted = [part for spec in specs for part in spec._flat_tensor_specs]
        parts = iter(_components_of(self._variant_tensor, wanted))

        def value_of(spec: Any) -> Any:
            return spec._from_tensor_list([next(parts) for _ in spec._flat_tensor_specs])

        return nest.map_structure(lambda spec: None if spec is None else value_of(spec), self._element_spec)

    @property
    def _type_spec(self) -> OptionalSpec:
        return OptionalSpec(self._element_spec)


def _as_element(leaf: Any) -> Any:
    return leaf if leaf is None or isinstance(leaf, CompositeTensor) else convert_to_tensor(leaf)


@export("OptionalSpec")
class OptionalSpec(TypeSpec):
    """The spec of a `tf.experimental.Optional`."""

    def __init__(self, element_spec: Any) -> None:
        self._element_spec = element_spec

    @staticmethod
    def from_value(value: Optional) -> OptionalSpec:
        return OptionalSpec(value.element_spec)

    @property
    def value_type(self) -> type:
        return Optional

    def _serialize(self) -> tuple[Any, ...]:
        return (self._element_spec,)

    @property
    def _component_specs(self) -> list[TensorSpec]:
        return [TensorSpec([], dtypes.variant)]

    def _to_components(self, value: Optional) -> list[Tensor]:
        return [value._variant_tensor]

    def _from_components(self, components: Sequence[Tensor]) -> Optional:
        return Optional(components[0], self._element_spec)
