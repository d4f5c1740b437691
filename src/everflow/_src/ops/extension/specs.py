"""The specs of extension types, and how they are batched."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from typing import Any, Self

from everflow._src.core import nest
from everflow._src.core.composite import CompositeTensor
from everflow._src.core.encoding import BatchEncoder
from everflow._src.core.exports import export
from everflow._src.core.shapes import TensorShape
from everflow._src.core.specs import BatchableTypeSpec, TypeSpec, type_spec_from_value
from everflow._src.core.tensor import Tensor
from everflow._src.ops.extension.fields import ImmutableDict, with_mappings_as
from everflow._src.ops.extension.records import Record, fields_of


def _mapped_fields(function: Callable[[Any], Any], record: Any) -> dict[str, Any]:
    return {name: nest.map_structure(function, value) for name, value in fields_of(record).items()}


@export("experimental.ExtensionTypeSpec")
class ExtensionTypeSpec(Record, TypeSpec):
    """The base of each extension type's `Spec`, which has its fields with specs in place of tensors."""

    _tf_extension_type_holds_specs = True
    value_type: Any = None

    @classmethod
    def _tf_extension_type_annotations(cls) -> Mapping[str, Any]:
        return cls.value_type._tf_extension_type_annotations()

    @classmethod
    def from_value(cls, value: Any) -> Self:
        """The narrowest spec of `value`."""

        def described(leaf: Any) -> Any:
            return type_spec_from_value(leaf) if isinstance(leaf, Tensor | CompositeTensor) else leaf

        return cls._tf_extension_type_of(_mapped_fields(described, value))

    def _serialize(self) -> tuple[Any, ...]:
        return with_mappings_as(dict, tuple(fields_of(self).items()))

    @classmethod
    def _deserialize(cls, serialization: Any) -> Self:
        return cls._tf_extension_type_of(with_mappings_as(ImmutableDict, serialization))

    @property
    def _component_specs(self) -> tuple[TypeSpec, ...]:
        leaves = nest.flatten(list(fields_of(self).values()))
        return tuple(leaf for leaf in leaves if isinstance(leaf, TypeSpec))

    def _to_components(self, value: Any) -> tuple[Any, ...]:
        leaves = nest.flatten([vars(value)[name] for name in fields_of(self)])
        return tuple(leaf for leaf in leaves if isinstance(leaf, Tensor | CompositeTensor))

    def _from_components(self, components: Any) -> Any:
        if len(components) != (count := len(self._component_specs)):
            raise ValueError(f"{self!r} has {count} components, got {len(components)}.")
        remaining = iter(components)
        values = _mapped_fields(lambda leaf: next(remaining) if isinstance(leaf, TypeSpec) else leaf, self)
        return self.value_type._tf_extension_type_of(values)

    def __repr__(self) -> str:
        shown = ", ".join(f"{name}={value!r}" for name, value in self._serialize())
        return f"{type(self).__qualname__}({shown})"


@export("experimental.ExtensionTypeBatchEncoder")
class ExtensionTypeBatchEncoder(BatchEncoder):
    """Batches each tensor and shape among the fields. Subclass it and set `__batch_encoder__` for more."""

    def batch(self, spec: Any, batch_size: int | None) -> Any:
        def batched(leaf: Any) -> Any:
            if isinstance(leaf, TensorShape):
                return TensorShape([batch_size]).concatenate(leaf)
            return leaf._batch(batch_size) if isinstance(leaf, BatchableTypeSpec) else leaf

        return spec._tf_extension_type_of(_mapped_fields(batched, spec))

    def unbatch(self, spec: Any) -> Any:
        def unbatched(leaf: Any) -> Any:
            if isinstance(leaf, TensorShape):
                return leaf[1:]
            return leaf._unbatch() if isinstance(leaf, BatchableTypeSpec) else leaf

        return spec._tf_extension_type_of(_mapped_fields(unbatched, spec))


class BatchableExtensionTypeSpec(ExtensionTypeSpec, BatchableTypeSpec):
    """The spec of a `BatchableExtensionType`, which its `__batch_encoder__` batches and unbatches."""

    __batch_encoder__ = ExtensionTypeBatchEncoder()

    def _batch(self, batch_size: int | None) -> Any:
        return self.__batch_encoder__.batch(self, batch_size)

    def _unbatch(self) -> Any:
        return self.__batch_encoder__.unbatch(self)
