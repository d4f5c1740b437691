"""The stored arguments of a function, which may also hold variables and tensors."""

from __future__ import annotations

import copy
from collections.abc import Iterator
from typing import Any

from everflow._src.core import dtypes
from everflow._src.core.dtypes import DType
from everflow._src.core.shapes import TensorShape
from everflow._src.core.specs import TensorSpec, TypeSpec
from everflow._src.saving import structures

_REGISTERED_NAME = "tf.VariableSpec"


class VariableSpec(TypeSpec):
    """An argument that is a variable. Those with one `alias_id` are the same variable."""

    def __init__(self, shape: Any, dtype: DType, trainable: bool = True, alias_id: int | None = None) -> None:
        self.shape, self.dtype, self.trainable, self.alias_id = TensorShape(shape), dtype, trainable, alias_id

    @property
    def alias(self) -> Any:
        return ("unshared", id(self)) if self.alias_id is None else self.alias_id

    def _serialize(self) -> tuple[Any, ...]:
        return self.shape, self.dtype, self.trainable, self.alias_id

    @property
    def _component_specs(self) -> Any:
        return [TensorSpec([], dtypes.resource)]


class _StoredVariableSpec(VariableSpec):
    """Only decodes: TensorFlow could not read a spec that was written under the registered name."""

    @classmethod
    def _deserialize(cls, serialization: Any) -> Any:
        return VariableSpec(*serialization)


structures.register_spec(_REGISTERED_NAME, _StoredVariableSpec)


def _values_in(proto: Any) -> Iterator[Any]:
    yield proto
    pairs = proto.named_tuple_value.values
    items = [*proto.list_value.values, *proto.tuple_value.values, *proto.dict_value.fields.values()]
    for item in [*items, *(pair.value for pair in pairs)]:
        yield from _values_in(item)


def decode(proto: Any) -> Any:
    """As `structures.decode`. A tensor comes back as an array."""
    proto = copy.deepcopy(proto)
    for value in list(_values_in(proto)):
        spec = value.type_spec_value
        if value.HasField("tensor_value"):
            value.numpy_value.CopyFrom(copy.deepcopy(value.tensor_value))
        elif spec.type_spec_class == spec.VARIABLE_SPEC:
            spec.type_spec_class, spec.type_spec_class_name = spec.REGISTERED_TYPE_SPEC, _REGISTERED_NAME
    return structures.decode(proto)
