"""Static descriptions of values: `TensorSpec`, and the base of the composite tensors' specs."""

from __future__ import annotations

import operator
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Any, Self

import numpy as np

import everflow as tf
from everflow._src.core import dtypes, encoding, nest, recognition
from everflow._src.core.composite import CompositeTensor as CompositeTensor
from everflow._src.core.conversion import convert_to_tensor, to_array
from everflow._src.core.dtypes import DType
from everflow._src.core.exports import export
from everflow._src.core.shapes import TensorShape
from everflow._src.core.tensor import Operand, SymbolicTensor, Tensor


class _Mismatch(Exception):
    """Two specs have no common supertype."""


@export("TypeSpec")
class TypeSpec:
    """Describes a kind of value. Comparison and hashing follow from `_serialize`."""

    __slots__ = ()
    _is_composite = True

    @property
    def value_type(self) -> type:
        """The class of the values that it describes."""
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
        """The narrowest spec that covers both. Raises `ValueError` if there is none."""
        if (result := self.most_specific_common_supertype([other])) is None:
            raise ValueError(f"No TypeSpec is compatible with both {self} and {other}.")
        return result

    def _with_tensor_ranks_only(self) -> Self:
        """This spec with every size unknown."""

        def relaxed(part: Any) -> Any:
            if isinstance(part, TensorShape) and part.rank is not None:
                return TensorShape([None] * part.rank)
            return part._with_tensor_ranks_only() if isinstance(part, TypeSpec) else part

        return self._deserialize(nest.map_structure(relaxed, self._serialize()))

    def _without_tensor_names(self) -> Self:
        def unnamed(part: Any) -> Any:
            return part._without_tensor_names() if isinstance(part, TypeSpec) else part

        return self._deserialize(nest.map_structure(unnamed, self._serialize()))

    @property
    def _flat_tensor_specs(self) -> list[TensorSpec]:
        """The specs of the dense tensors that hold a value in a dataset or an optional."""
        return nest.flatten(encoding.atom_specs(self), expand_composites=True)

    def _to_tensor_list(self, value: Any, minimum_rank: int = 0) -> list[Tensor]:
        pairs = zip(encoding.atom_specs(self), encoding.to_atoms(self, value, minimum_rank), strict=True)
        parts = nest.flatten([spec._to_components(atom) for spec, atom in pairs], expand_composites=True)
        return list(map(convert_to_tensor, parts))

    def _from_tensor_list(self, tensor_list: Sequence[Tensor]) -> Any:
        atoms = nest.pack_sequence_as(encoding.atom_specs(self), tensor_list, expand_composites=True)
        return encoding.from_atoms(self, iter(atoms))

    def flatten(self) -> list[Any]:
        """The specs of the tensors that a value is made of."""
        return nest.flatten(self, expand_composites=True)

    def to_tensors(self, value: Any) -> list[Any]:
        """The tensors that `value` is made of."""
        return nest.flatten(self._to_components(value), expand_composites=True)

    def from_tensors(self, tensors: Iterator[Any]) -> Any:
        """The value that is made of the next of `tensors`."""
        return nest.pack_sequence_as(self, [next(tensors) for _ in self.flatten()], expand_composites=True)

    def placeholder_value(self, placeholder_context: Any) -> Any:
        """A value made of a traced function's arguments, for the method of this name of a `TraceType`."""
        try:
            return self.from_tensors(placeholder_context.tensors)
        except (AttributeError, StopIteration):
            raise TypeError(
                f"There is no argument for {self!r}: the `TraceType` must list it in `flatten` and "
                "`to_tensors`, and pass on the context that it was given."
            ) from None

    def cast(self, value: Any, casting_context: Any) -> Any:
        """`value` with each component converted to fit this spec. Raises TypeError for one that cannot."""
        given = self._to_components(value)
        fitted = nest.map_structure(
            lambda spec, x: spec.cast(x, casting_context), self._component_specs, given
        )
        is_same = all(map(operator.is_, nest.flatten(fitted), nest.flatten(given)))
        return value if is_same else self._from_components(fitted)

    def __tf_tracing_type__(self, context: Any) -> Self:
        return self

    # Subclasses in other libraries call these two by their mangled names.
    def __make_cmp_key(self, value: Any) -> Any:
        return _key(value)

    @staticmethod
    def __is_compatible(a: Any, b: Any) -> bool:
        return _related(a, b, "is_compatible_with")

    def __eq__(self, other: object) -> bool:
        return type(other) is type(self) and _key(self._serialize()) == _key(other._serialize())

    def __hash__(self) -> int:
        return hash((type(self), _key(self._serialize())))

    def __reduce__(self) -> Any:
        return self._deserialize, (self._serialize(),)

    def __repr__(self) -> str:
        return f"{type(self).__name__}{self._serialize()!r}"


class BatchableTypeSpec(TypeSpec):
    """A spec whose values can be stacked and unstacked, as `tf.data` and `tf.map_fn` do."""

    __slots__ = ()
    __batch_encoder__ = encoding.BatchEncoder()
    _is_atom = False

    def _batch(self, batch_size: int | None) -> Any:
        raise NotImplementedError(f"{type(self).__name__} must define `_batch`.")

    def _unbatch(self) -> Any:
        raise NotImplementedError(f"{type(self).__name__} must define `_unbatch`.")


def _key(part: Any) -> Any:
    if isinstance(part, TensorShape):
        return (TensorShape, part._dims)
    if isinstance(part, list | tuple):
        return tuple(map(_key, part))
    if isinstance(part, np.ndarray):
        return (np.ndarray, part.shape, tuple(part.ravel().tolist()))
    if isinstance(part, Mapping):
        return frozenset((name, _key(value)) for name, value in part.items())
    return part


def _pairs(a: Any, b: Any) -> list[tuple[Any, Any]]:
    try:
        nest.assert_same_structure(a, b)
    except (TypeError, ValueError):
        raise _Mismatch from None
    return list(zip(nest.flatten(a), nest.flatten(b), strict=True))


def _are_alike(x: Any, y: Any) -> bool:
    """Whether both are shapes or both specs, which may differ and still be related."""
    return any(isinstance(x, kind) and isinstance(y, kind) for kind in (TensorShape, TypeSpec))


def _related(a: Any, b: Any, relation: str) -> bool:
    try:
        pairs = _pairs(a, b)
    except _Mismatch:
        return False
    return all(getattr(x, relation)(y) if _are_alike(x, y) else _key(x) == _key(y) for x, y in pairs)


def _widened(a: Any, b: Any) -> Any:
    merged = []
    for x, y in _pairs(a, b):
        if _are_alike(x, y):
            merged.append(x.most_specific_common_supertype([y]))
            if merged[-1] is None:
                raise _Mismatch
        elif _key(x) == _key(y):
            merged.append(x)
        else:
            raise _Mismatch
    return nest.pack_sequence_as(a, merged)


@export("TensorSpec")
class TensorSpec(BatchableTypeSpec):
    """The dtype and static shape of a dense tensor."""

    __slots__ = ("_dtype", "_name", "_shape")
    _is_composite = False
    _is_atom = True

    def __init__(self, shape: Any, dtype: Any = dtypes.float32, name: str | None = None) -> None:
        self._shape = TensorShape(shape)
        self._dtype = dtypes.as_dtype(dtype)
        self._name = name

    @classmethod
    def from_spec(cls, spec: Any, name: str | None = None) -> TensorSpec:
        """A spec with the shape and dtype of another."""
        return cls(spec.shape, spec.dtype, name or spec.name)

    @classmethod
    def from_tensor(cls, tensor: Tensor, name: str | None = None) -> TensorSpec:
        """The spec that fits `tensor` exactly."""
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

    def cast(self, value: Any, casting_context: Any) -> Tensor:
        tensor = value if isinstance(value, Tensor) else convert_to_tensor(value, self._dtype)
        if not self.is_compatible_with(tensor):
            raise TypeError(f"Can not cast {TensorSpec(tensor.shape, tensor.dtype)!r} to {self!r}")
        tensor.set_shape(self._shape)
        return tensor

    def _batch(self, batch_size: int | None) -> TensorSpec:
        return TensorSpec(TensorShape([batch_size]).concatenate(self._shape), self._dtype)

    def _unbatch(self) -> TensorSpec:
        if self._shape.rank == 0:
            raise ValueError("Unbatching a tensor is only supported for rank >= 1, but got a scalar.")
        return TensorSpec(self._shape[1:], self._dtype)

    def _without_tensor_names(self) -> Self:
        return type(self)(self._shape, self._dtype)

    def is_compatible_with(self, spec_or_tensor: Any) -> bool:
        """Whether the dtypes are equal, and one tensor could have both shapes."""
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


class VariableSpec(TypeSpec):
    """The spec of a variable, which `tf.nest` does not take apart. Equal `alias_id`s mean one variable."""

    __slots__ = ("alias_id", "dtype", "shape", "trainable")
    _is_composite = False

    def __init__(
        self, shape: Any, dtype: Any = dtypes.float32, trainable: bool = True, alias_id: int | None = None
    ) -> None:
        self.shape, self.dtype = TensorShape(shape), dtypes.as_dtype(dtype)
        self.trainable, self.alias_id = trainable, alias_id

    @classmethod
    def from_value(cls, value: Any) -> VariableSpec:
        return cls(value.shape, value.dtype, value.trainable)

    @property
    def alias(self) -> Any:
        return ("unshared", id(self)) if self.alias_id is None else self.alias_id

    @property
    def value_type(self) -> type:
        return tf.Variable

    def _serialize(self) -> tuple[Any, ...]:
        return self.shape, self.dtype, self.trainable, self.alias_id

    @property
    def _component_specs(self) -> list[TensorSpec]:
        return [TensorSpec([], dtypes.resource)]

    def _to_components(self, value: Any) -> list[Tensor]:
        return [value.handle]

    def __repr__(self) -> str:
        return (
            f"VariableSpec(shape={self.shape}, dtype={self.dtype!r}, trainable={self.trainable}, "
            f"alias_id={self.alias_id})"
        )


def without_variables(composite: Any) -> Any:
    """A composite that holds only tensors, with the present value of each variable in its place."""
    composite = composite._convert_variables_to_tensors()
    if not any(isinstance(part, tf.Variable) for part in nest.flatten(composite, expand_composites=True)):
        return composite
    return nest.map_structure(convert_to_tensor, composite, expand_composites=True)


_describers: list[tuple[type, Callable[[Any], TypeSpec], bool]] = []


def register_type_spec_from_value_converter(
    type_object: type, converter_fn: Callable[[Any], TypeSpec], allow_subclass: bool = False
) -> None:
    """Has `converter_fn(value)` give the spec of the instances of a class. Later ones take priority."""
    _describers.insert(0, (type_object, converter_fn, allow_subclass))


@export("type_spec_from_value")
def type_spec_from_value(value: Any) -> TypeSpec:
    """The spec of a tensor, of a composite, or of what converts to a tensor."""
    if isinstance(value, CompositeTensor):
        return value._type_spec
    if isinstance(value, Tensor):
        return TensorSpec(value.shape, value.dtype)
    if isinstance(value, tf.Variable):
        return VariableSpec.from_value(value)
    for kind, describe, allow_subclass in _describers:
        if isinstance(value, kind) if allow_subclass else type(value) is kind:
            return describe(value)
    if isinstance(value, Operand):
        return TensorSpec(value.shape, value.dtype)  # type: ignore[attr-defined]
    if isinstance(value, list) and value and all(isinstance(x, Tensor | CompositeTensor) for x in value):
        first, *others = map(type_spec_from_value, value)
        common: Any = first.most_specific_common_supertype(others)
        if hasattr(common, "_batch"):
            return common._batch(len(value))
    try:
        array = to_array(value)
    except (TypeError, ValueError) as error:
        raise TypeError(
            f"Could not build a TypeSpec for {value!r:.200} of type {type(value).__name__}."
        ) from error
    return TensorSpec(array.shape, array.dtype)


@export("is_tensor")
def is_tensor(x: Any) -> bool:
    """Whether `x` is a tensor, dense or not, or a variable. Other composite tensors are not."""
    return isinstance(x, recognition.Tensor) or bool(getattr(x, "is_tensor_like", False))
