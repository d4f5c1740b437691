"""Static descriptions of values: `TensorSpec`, and the base of the composite tensors' specs."""

from __future__ import annotations

from typing import Any, Self

import numpy as np

from everflow._src.core import dtypes, nest, recognition
from everflow._src.core.conversion import convert_to_tensor, to_array
from everflow._src.core.dtypes import DType
from everflow._src.core.exports import export
from everflow._src.core.shapes import TensorShape
from everflow._src.core.tensor import Operand, SymbolicTensor, Tensor


class CompositeTensor:
    """A value made of several tensors, which its `_type_spec` takes apart and puts together."""

    __slots__ = ()

    @property
    def _type_spec(self) -> TypeSpec:
        raise NotImplementedError


class _Mismatch(Exception):
    """Two specs have no common supertype."""


@export("TypeSpec")
class TypeSpec:
    """Describes a kind of value. Comparison and hashing follow from `_serialize`."""

    __slots__ = ()
    _is_composite = True

    @property
    def value_type(self) -> type:
        raise NotImplementedError

    def _serialize(self) -> tuple[Any, ...]:
        """The constructor's arguments."""
        raise NotImplementedError

    @classmethod
    def _deserialize(cls, serialization: Any) -> Self:
        return cls(*serialization)

    @property
    def _component_specs(self) -> Any:
        raise NotImplementedError

    def _to_components(self, value: Any) -> Any:
        raise NotImplementedError

    def _from_components(self, components: Any) -> Any:
        raise NotImplementedError

    def is_compatible_with(self, spec_or_value: Any) -> bool:
        """Whether some value could belong to both."""
        other = spec_or_value if isinstance(spec_or_value, TypeSpec) else type_spec_from_value(spec_or_value)
        return type(other) is type(self) and _related(
            self._serialize(), other._serialize(), "is_compatible_with"
        )

    def is_subtype_of(self, other: Any) -> bool:
        """Whether every value of this spec belongs to `other`."""
        return type(other) is type(self) and _related(self._serialize(), other._serialize(), "is_subtype_of")

    def most_specific_common_supertype(self, others: Any) -> Self | None:
        """The narrowest spec that covers this one and `others`, or None."""
        merged = self._serialize()
        try:
            for other in others:
                if type(other) is not type(self):
                    return None
                merged = _widened(merged, other._serialize())
        except _Mismatch:
            return None
        return self._deserialize(merged)

    def most_specific_compatible_type(self, other: TypeSpec) -> Self:
        if (result := self.most_specific_common_supertype([other])) is None:
            raise ValueError(f"No TypeSpec is compatible with both {self} and {other}.")
        return result

    def __eq__(self, other: object) -> bool:
        return type(other) is type(self) and _key(self._serialize()) == _key(other._serialize())

    def __hash__(self) -> int:
        return hash((type(self), _key(self._serialize())))

    def __reduce__(self) -> Any:
        return self._deserialize, (self._serialize(),)

    def __repr__(self) -> str:
        return f"{type(self).__name__}{self._serialize()!r}"


def _key(part: Any) -> Any:
    if isinstance(part, TensorShape):
        return (TensorShape, part._dims)
    if isinstance(part, dict):
        return frozenset((name, _key(value)) for name, value in part.items())
    return tuple(map(_key, part)) if isinstance(part, list | tuple) else part


def _pairs(a: Any, b: Any) -> list[tuple[Any, Any]]:
    try:
        nest.assert_same_structure(a, b)
    except (TypeError, ValueError):
        raise _Mismatch from None
    return list(zip(nest.flatten(a), nest.flatten(b), strict=True))


def _related(a: Any, b: Any, relation: str) -> bool:
    try:
        pairs = _pairs(a, b)
    except _Mismatch:
        return False
    return all(getattr(x, relation)(y) if isinstance(x, TensorShape | TypeSpec) else x == y for x, y in pairs)


def _widened(a: Any, b: Any) -> Any:
    merged = []
    for x, y in _pairs(a, b):
        if isinstance(x, TensorShape | TypeSpec):
            merged.append(x.most_specific_common_supertype([y]))
            if merged[-1] is None:
                raise _Mismatch
        elif x == y:
            merged.append(x)
        else:
            raise _Mismatch
    return nest.pack_sequence_as(a, merged)


@export("TensorSpec")
class TensorSpec(TypeSpec):
    """The dtype and static shape of a dense tensor."""

    __slots__ = ("_dtype", "_name", "_shape")
    _is_composite = False

    def __init__(self, shape: Any, dtype: Any = dtypes.float32, name: str | None = None) -> None:
        self._shape = TensorShape(shape)
        self._dtype = dtypes.as_dtype(dtype)
        self._name = name

    @classmethod
    def from_spec(cls, spec: Any, name: str | None = None) -> TensorSpec:
        return cls(spec.shape, spec.dtype, name or spec.name)

    @classmethod
    def from_tensor(cls, tensor: Tensor, name: str | None = None) -> TensorSpec:
        if not isinstance(tensor, Tensor):
            raise ValueError(f"`tensor` should be a tf.Tensor, but got type {type(tensor)}.")
        return cls(
            tensor.shape,
            tensor.dtype,
            name or (tensor.op.name if isinstance(tensor, SymbolicTensor) else None),
        )

    @property
    def shape(self) -> TensorShape:
        return self._shape

    @property
    def dtype(self) -> DType:
        return self._dtype

    @property
    def name(self) -> str | None:
        return self._name

    @property
    def value_type(self) -> type:
        return Tensor

    def _serialize(self) -> tuple[Any, ...]:
        return (self._shape, self._dtype, self._name)

    @property
    def _component_specs(self) -> TensorSpec:
        return self

    def _to_components(self, value: Any) -> Tensor:
        return convert_to_tensor(value, self._dtype)

    def _from_components(self, components: Tensor) -> Tensor:
        return components

    def is_compatible_with(self, spec_or_tensor: Any) -> bool:
        return (
            isinstance(spec_or_tensor, TensorSpec | Operand | np.ndarray)
            and self._dtype == spec_or_tensor.dtype  # type: ignore[union-attr]
            and self._shape.is_compatible_with(spec_or_tensor.shape)  # type: ignore[union-attr]
        )

    def is_subtype_of(self, other: Any) -> bool:
        return (
            isinstance(other, TensorSpec)
            and (not self._name or self._name == other._name)
            and self._dtype is other._dtype
            and self._shape.is_subtype_of(other._shape)
        )

    def most_specific_common_supertype(self, others: Any) -> Self | None:
        others = list(others)
        for other in others:
            if not isinstance(other, TensorSpec) or (other._dtype, other._name) != (self._dtype, self._name):
                return None
        return type(self)(
            self._shape.most_specific_common_supertype([o._shape for o in others]), self._dtype, self._name
        )

    def __repr__(self) -> str:
        return f"TensorSpec(shape={self._shape}, dtype={self._dtype!r}, name={self._name!r})"


@export("type_spec_from_value")
def type_spec_from_value(value: Any) -> TypeSpec:
    """The spec of a tensor, of a composite, or of what converts to a tensor."""
    if isinstance(value, CompositeTensor):
        return value._type_spec
    if isinstance(value, Operand):
        return TensorSpec(value.shape, value.dtype)  # type: ignore[attr-defined]
    try:
        array = to_array(value)
    except (TypeError, ValueError) as error:
        raise TypeError(
            f"Could not build a TypeSpec for {value!r:.200} of type {type(value).__name__}."
        ) from error
    return TensorSpec(array.shape, array.dtype)


@export("is_tensor")
def is_tensor(x: Any) -> bool:
    """Whether `x` is a tensor, dense or not, or a variable. Datasets and iterators are not."""
    if isinstance(x, CompositeTensor) and hasattr(x, "dtype"):
        return True
    return isinstance(x, recognition.Tensor) or bool(getattr(x, "is_tensor_like", False))
