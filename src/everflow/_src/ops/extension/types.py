"""`tf.experimental.ExtensionType`."""

from __future__ import annotations

import abc
import contextlib
import typing
from collections.abc import Mapping
from typing import Any

import everflow as tf
from everflow._src.core import nest, spec_registry
from everflow._src.core.composite import CompositeTensor
from everflow._src.core.exports import export
from everflow._src.core.specs import TypeSpec
from everflow._src.core.tensor import Tensor
from everflow._src.ops.extension import fields, records
from everflow._src.ops.extension.records import RESERVED_PREFIX, Record, fields_of
from everflow._src.ops.extension.specs import BatchableExtensionTypeSpec, ExtensionTypeSpec

_RESOLVED = f"{RESERVED_PREFIX}_resolved"
_SPEC = f"{RESERVED_PREFIX}_spec"
# A field of such a name would hide a part of the protocol, in the type or in its spec.
_RESERVED = frozenset(
    {"self", "Spec", "value_type", "is_compatible_with", "most_specific_compatible_type", "_type_spec"}
    | {"_to_components", "_from_components", "_component_specs", "_serialize", "_deserialize"}
    | {"_to_tensor_list", "_from_tensor_list", "_flat_tensor_specs", "_shape_invariant_to_type_spec"}
)


def _is_reserved(name: str) -> bool:
    return name in _RESERVED or name.lower().startswith(RESERVED_PREFIX)


def _check_body(cls: Any) -> None:
    annotated = vars(cls).get("__annotations__", {})
    for name in (*annotated, *vars(cls)):
        if _is_reserved(name) and (name != "Spec" or name in annotated):
            raise ValueError(
                f"The field annotations for {cls.__name__} are invalid. Field '{name}' is reserved."
            )
    for name, value in vars(cls).items():
        is_member = callable(value) or hasattr(value, "__get__") or name.startswith(("__", "_abc_"))
        if not is_member and name not in annotated:
            raise ValueError(f"In {cls.__name__}, field {name} is missing a type annotation.")


def _spec_class(cls: Any) -> Any:
    """The class of the specs of `cls`, with the members of the `Spec` that its body has."""
    own = vars(cls).get("Spec", type("Spec", (), {}))
    if not isinstance(own, type) or own.__bases__ not in ((object,), (TypeSpec,)):
        raise ValueError(f"{cls.__qualname__}.Spec must be a nested class with no base but tf.TypeSpec.")
    members = {name: value for name, value in vars(own).items() if name not in ("__dict__", "__weakref__")}
    for name in members:
        if _is_reserved(name) or name in cls._tf_extension_type_annotations():
            raise ValueError(
                f"{cls.__qualname__}.Spec defines '{name}', which is reserved or shadows a field."
            )
    if hasattr(cls, "__batch_encoder__"):
        members.setdefault("__batch_encoder__", cls.__batch_encoder__)
    is_batchable = issubclass(cls, BatchableExtensionType)
    if "__batch_encoder__" in members and not is_batchable:
        raise ValueError("__batch_encoder__ should only be defined for BatchableExtensionType classes.")
    if "__init__" in members:
        members["__init__"] = records.own_constructor(members["__init__"])
    else:
        members["__init__"] = records.default_constructor(cls._tf_extension_type_annotations(), {})
    members.update(value_type=cls, __module__=cls.__module__, __qualname__=f"{cls.__qualname__}.Spec")
    base = BatchableExtensionTypeSpec if is_batchable else ExtensionTypeSpec
    return type(f"{cls.__name__}.Spec", (base,), members)


@export("experimental.ExtensionType")
class ExtensionType(Record, CompositeTensor, metaclass=abc.ABCMeta):
    """The base of immutable composite tensors that are declared, like dataclasses, by annotated fields.

    A subclass gets a constructor and a `Spec`. A `__name__` in its body lets it be saved.
    """

    if typing.TYPE_CHECKING:
        Spec: Any

    def __init_subclass__(cls, is_base: bool = False, **kwargs: Any) -> None:
        super().__init_subclass__(**kwargs)
        if is_base:
            return
        _check_body(cls)
        annotations = cls._tf_extension_type_annotations()
        for name, annotation in annotations.items():
            fields.check_annotation(annotation, name)
        if "__init__" in vars(cls):
            constructor = records.own_constructor(cls.__init__)
        else:
            defaults = {name: getattr(cls, name) for name in annotations if hasattr(cls, name)}
            constructor = records.default_constructor(annotations, defaults)
        cls.__init__ = constructor  # type: ignore[method-assign]
        cls.Spec = _spec_class(cls)
        if "__name__" in vars(cls):
            spec_registry.register(f"{vars(cls)['__name__']}.Spec")(cls.Spec)

    def __init__(self, *args: Any, **kwargs: Any) -> None:
        if type(self) is ExtensionType:
            raise AssertionError("ExtensionType is an abstract base class: make a subclass with fields.")

    @classmethod
    def _tf_extension_type_annotations(cls) -> Mapping[str, Any]:
        if _RESOLVED not in vars(cls):
            # An annotation may name a class that is defined later, such as this one.
            with contextlib.suppress(NameError, AttributeError):
                setattr(cls, _RESOLVED, typing.get_type_hints(cls))
        if _RESOLVED in vars(cls):
            return vars(cls)[_RESOLVED]
        bodies = [vars(base).get("__annotations__", {}) for base in reversed(cls.__mro__)]
        return {name: annotation for body in bodies for name, annotation in body.items()}

    @property
    def _type_spec(self) -> Any:
        if _SPEC not in vars(self):
            vars(self)[_SPEC] = self.Spec.from_value(self)
        return vars(self)[_SPEC]

    def __eq__(self, other: Any) -> Any:
        """False if the static parts differ, and otherwise a scalar tensor."""
        if type(other) is not type(self) or self._type_spec != other._type_spec:
            return False
        same = tf.constant(True)
        for mine, theirs in zip(
            *(nest.flatten(x, expand_composites=True) for x in (self, other)), strict=True
        ):
            same &= _same_tensor(mine, theirs)
        return same

    def __ne__(self, other: Any) -> Any:
        same = self == other
        return tf.logical_not(same) if isinstance(same, Tensor) else not same


def _same_tensor(a: Any, b: Any) -> Any:
    if a.shape.is_fully_defined() and a.shape == b.shape:
        return tf.reduce_all(tf.equal(a, b))
    shapes = [tf.concat([[tf.rank(x)], tf.shape(x)], 0) for x in (a, b)]
    axes, count = tf.minimum(*map(tf.size, shapes)), tf.minimum(tf.size(a), tf.size(b))
    same_shape = tf.reduce_all(tf.equal(*[shape[:axes] for shape in shapes]))
    return same_shape & tf.reduce_all(tf.equal(*[tf.reshape(x, [-1])[:count] for x in (a, b)]))


@export("experimental.BatchableExtensionType")
class BatchableExtensionType(ExtensionType, is_base=True):
    """An extension type that `tf.data` and `tf.map_fn` can batch and unbatch."""


class AnonymousExtensionType(ExtensionType, is_base=True):
    """What a stored value of an extension type is loaded as, where its own class is not defined."""

    def __init__(self, **values: Any) -> None:
        if reserved := list(filter(_is_reserved, values)):
            raise ValueError(f"The field names {reserved} are reserved.")
        vars(self).update(fields.with_mappings_as(fields.ImmutableDict, tuple(values.items())))


@spec_registry.register("tf.AnonymousExtensionType.Spec")
class AnonymousExtensionTypeSpec(ExtensionTypeSpec):
    value_type = AnonymousExtensionType

    def __init__(self, **specs: Any) -> None:
        vars(self).update(vars(AnonymousExtensionType(**specs)))


AnonymousExtensionType.Spec = AnonymousExtensionTypeSpec


def reinterpret(value: ExtensionType, new_type: type[ExtensionType]) -> ExtensionType:
    """A value of `new_type` with the fields of `value`."""
    if not isinstance(value, ExtensionType) or not issubclass(new_type, ExtensionType):
        raise ValueError(
            f"`reinterpret` takes an extension type's value and class, got {value!r}, {new_type!r}."
        )
    result = new_type._tf_extension_type_of(fields_of(value))
    records.finish(result)
    return result


@export("experimental.extension_type.as_dict")
def as_dict(value: ExtensionType) -> dict[str, Any]:
    """The fields of a value of an extension type, by name."""
    return fields_of(value)
