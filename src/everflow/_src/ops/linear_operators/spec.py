"""Operators as composite tensors: their constructor's arguments, split into tensors and constants."""

from __future__ import annotations

import functools
from typing import Any, Self, TypeVar

import numpy as np

import everflow as tf
from everflow._src.core import nest, spec_registry
from everflow._src.core.shapes import TensorShape
from everflow._src.core.specs import BatchableTypeSpec, CompositeTensor, TypeSpec, type_spec_from_value
from everflow._src.core.static import get_static_value
from everflow._src.core.tensor import Operand
from everflow._src.ops.linear_operators.hints import HINTS

ClassT = TypeVar("ClassT", bound=type)


def _plain(value: Any) -> Any:
    """`value` without the wrappers that tracking puts around lists."""
    return [_plain(item) for item in value] if isinstance(value, list) else value


def _argument(operator: Any, name: str) -> Any:
    """The value that the constructor's parameter `name` must get to make `operator` again."""
    for attribute in (name, f"_{name}"):
        if hasattr(operator, attribute):
            value = _plain(getattr(operator, attribute))
            break
    else:
        if name not in operator.parameters:
            raise ValueError(f"{type(operator).__name__} has no attribute or parameter called `{name}`.")
        value = operator.parameters[name]
    if name == "batch_shape" and isinstance(value, TensorShape) and not value.is_fully_defined():
        return operator.batch_shape_tensor()
    if name in operator._composite_tensor_prefer_static_fields:
        known = get_static_value(value)
        value = value if known is None else known
    return value.tolist() if isinstance(value, np.ndarray | np.generic) else value


def _holds_values(leaf: Any) -> bool:
    return isinstance(leaf, Operand | CompositeTensor) or hasattr(type(leaf), "__tf_tensor__")


def _spec_of(leaf: Any) -> TypeSpec:
    if isinstance(leaf, Operand | CompositeTensor):
        return type_spec_from_value(leaf)
    return tf.TensorSpec(leaf.shape, leaf.dtype)


class LinearOperatorSpec(BatchableTypeSpec):
    """The base of the spec classes, of which each class of operator has one."""

    __slots__ = ("_non_tensor_params", "_param_specs", "_prefer_static_fields")

    def __init__(self, param_specs: Any, non_tensor_params: Any, prefer_static_fields: Any) -> None:
        self._param_specs = param_specs
        self._non_tensor_params = non_tensor_params
        self._prefer_static_fields = prefer_static_fields

    @classmethod
    def from_operator(cls, operator: Any) -> Self:
        specs, constants = {}, {}
        for name in sorted({*operator._composite_tensor_fields, *HINTS}):
            value = _argument(operator, name)
            kinds = set(map(_holds_values, nest.flatten(value)))
            if len(kinds) > 1:
                raise NotImplementedError(f"The field `{name}` holds a mix of tensors and other values.")
            if True in kinds:
                specs[name] = nest.map_structure(_spec_of, value)
            else:
                constants[name] = value
        return cls(specs, constants, operator._composite_tensor_prefer_static_fields)

    def _serialize(self) -> tuple[Any, ...]:
        return (self._param_specs, self._non_tensor_params, self._prefer_static_fields)

    @property
    def _component_specs(self) -> Any:
        return self._param_specs

    def _to_components(self, value: Any) -> Any:
        return {name: _argument(value, name) for name in self._param_specs}

    def _from_components(self, components: Any) -> Any:
        return self.value_type(**self._non_tensor_params, **components)

    def _with_specs(self, change: Any) -> Self:
        return type(self)(nest.map_structure(change, self._param_specs), *self._serialize()[1:])

    def _batch(self, batch_size: int | None) -> Self:
        return self._with_specs(lambda spec: spec._batch(batch_size))

    def _unbatch(self) -> Self:
        return self._with_specs(lambda spec: spec._unbatch())


@functools.cache
def spec_class(kind: type) -> Any:
    return type(f"{kind.__name__}Spec", (LinearOperatorSpec,), {"value_type": kind, "__slots__": ()})


def make_composite_tensor(cls: ClassT, module_name: str = "tf.linalg") -> ClassT:
    """A class decorator: instances, and those of subclasses, are put together again as `cls`."""
    spec = spec_registry.register(f"{module_name}.{cls.__name__}Spec")(spec_class(cls))
    cls._type_spec = property(spec.from_operator)  # type: ignore[attr-defined]
    return cls


class OperatorGradient:
    """The gradient for an operator is an operator of the same class, made of its components' gradients."""

    def get_gradient_components(self, value: Any) -> Any:
        return value._type_spec._to_components(value)

    def replace_gradient_components(self, value: Any, component_grads: Any) -> Any:
        gradients, components = nest.flatten(component_grads), self.get_gradient_components(value)
        if all(gradient is None for gradient in gradients):
            return None
        filled = [
            nest.map_structure(tf.zeros_like, part, expand_composites=True) if gradient is None else gradient
            for gradient, part in zip(gradients, nest.flatten(components), strict=True)
        ]
        return value._type_spec._from_components(nest.pack_sequence_as(components, filled))
