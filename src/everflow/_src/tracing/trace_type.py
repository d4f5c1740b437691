"""Trace types: the part of an argument that decides whether a traced graph can serve it.

They are tuples, so that a whole call's type hashes and compares at C speed.
"""

from __future__ import annotations

import abc
import inspect
import itertools
import reprlib
import weakref
from collections.abc import Iterator, Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np

import everflow as tf
from everflow._src.autodiff.tape import mark_of
from everflow._src.core import nest
from everflow._src.core.conversion import convert_to_tensor
from everflow._src.core.dtypes import DType
from everflow._src.core.exports import export
from everflow._src.core.shapes import TensorShape
from everflow._src.core.specs import TensorSpec, TypeSpec, VariableSpec
from everflow._src.core.tensor import SymbolicTensor, Tensor, handle_of
from everflow._src.ops.variables import Variable


class PlaceholderContext(NamedTuple):
    """What `placeholder_value` receives, and hands on to the same method of its specs."""

    tensors: Iterator[Any]


@export("types.experimental.TraceType")
class TraceType(abc.ABC):
    """What an object's `__tf_tracing_type__(context)` returns, to say when a trace may be reused."""

    @abc.abstractmethod
    def is_subtype_of(self, other: Any) -> bool:
        """Whether a graph traced for `other` can serve values of this type."""

    @abc.abstractmethod
    def most_specific_common_supertype(self, others: Sequence[Any]) -> Any:
        """The narrowest type that covers this one and `others`, or None."""

    @abc.abstractmethod
    def placeholder_value(self, placeholder_context: Any) -> Any:
        """The value that the function receives while it is traced."""

    def to_tensors(self, value: Any) -> list[Any]:
        """The tensors in `value` that become inputs of the graph."""
        return []

    def from_tensors(self, tensors: Iterator[Any]) -> Any:
        """The inverse of `to_tensors`."""
        return self.placeholder_value(PlaceholderContext(tensors))

    def flatten(self) -> list[Any]:
        """The specs of the tensors that `to_tensors` gives."""
        return []

    @abc.abstractmethod
    def __eq__(self, other: object) -> bool: ...

    @abc.abstractmethod
    def __hash__(self) -> int: ...


TraceType.register(TypeSpec)


class TracingContext:
    """What `__tf_tracing_type__` receives. As in TensorFlow, it has no public members."""


class TensorType(NamedTuple):
    dtype: DType
    dims: tuple[int | None, ...] | None
    name: str | None = None
    handle: Any = None

    @property
    def shape(self) -> TensorShape:
        return TensorShape.of(self.dims)

    def __str__(self) -> str:
        return repr(TensorSpec(self.shape, self.dtype, self.name))


class VariableType(NamedTuple):
    dtype: DType
    dims: tuple[int | None, ...] | None
    trainable: bool
    alias_id: int  # equal for arguments that are one variable
    identity: int | None  # set where a trace only suits this very variable

    def __repr__(self) -> str:
        return (
            f"VariableSpec(shape={TensorShape.of(self.dims)}, dtype={self.dtype!r}, "
            f"trainable={self.trainable}, alias_id={self.alias_id})"
        )


class LiteralType(NamedTuple):
    """A Python value, which the trace has built in."""

    kind: type
    key: Any  # the value, a float's `hex()`, or a weak reference to an object

    @property
    def is_weak(self) -> bool:
        return isinstance(self.key, weakref.ref) and not issubclass(self.kind, weakref.ref)

    @property
    def value(self) -> Any:
        if self.kind is float:
            return float.fromhex(self.key)
        return self.key() if self.is_weak else self.key

    def __str__(self) -> str:
        return f"Weakref[{reprlib.repr(self.value)}]" if self.is_weak else f"Literal[{self.value!r}]"


class _IdentityReference(weakref.ref[Any]):
    """A weak reference to an object whose own `==` compares elements."""

    def __init__(self, target: Any) -> None:
        self._id = id(target)

    def __eq__(self, other: object) -> bool:
        return self is other or (isinstance(other, weakref.ref) and self() is not None and self() is other())

    def __hash__(self) -> int:
        return self._id


class ContainerType(NamedTuple):
    kind: type
    layout: Any  # a mapping's keys, or the metadata of `__tf_flatten__`
    children: tuple[Any, ...]

    @property
    def keys(self) -> Sequence[Any] | None:
        if issubclass(self.kind, Mapping):
            return self.layout
        if hasattr(self.kind, "__attrs_attrs__"):
            return [field.name for field in self.kind.__attrs_attrs__]
        return getattr(self.kind, "_fields", None)

    def items(self) -> Iterator[tuple[Any, Any]]:
        return zip(self.keys or range(len(self.children)), self.children, strict=True)

    def __str__(self) -> str:
        name = self.kind.__name__.title() if self.kind in (list, tuple, dict) else self.kind.__name__
        parts = [f"[{key!r}, {child}]" if self.keys else str(child) for key, child in self.items()]
        return f"{name}[{', '.join(parts)}]"


class SpecType(NamedTuple):
    """A composite tensor's `TypeSpec`, or a user's `TraceType`."""

    spec: Any
    variables: tuple[VariableType, ...] = ()  # those among its components

    def __str__(self) -> str:
        return repr(self.spec)


_NUMPY_VALUES = (np.ndarray, np.generic)
_PLAIN = frozenset({int, bool, str, bytes, type(None), range, DType, TensorShape})


class Describer:
    """Works out the trace type of arguments, and collects the tensors in them."""

    def __init__(self, allow_specs: bool = False, variables_by_identity: bool = False) -> None:
        self.tensors: list[Any] = []  # None where a spec stood for a tensor
        self._allow_specs = allow_specs
        self._variables_by_identity = variables_by_identity
        self._aliases: dict[Any, int] = {}

    def describe(self, value: Any) -> Any:
        kind = type(value)
        if isinstance(value, Tensor):
            self.tensors.append(value)
            return TensorType(value.dtype, value.shape._dims, None, handle_of(value))
        if kind in _PLAIN:
            return LiteralType(kind, value)
        if kind is float:
            return LiteralType(kind, value.hex())  # so that NaN equals itself, and -0.0 is not 0.0
        if kind is tuple or kind is list:
            return ContainerType(kind, None, tuple([self.describe(item) for item in value]))
        if isinstance(value, _NUMPY_VALUES):
            return self.describe(convert_to_tensor(value))
        return self._describe_object(value)

    def _describe_object(self, value: Any) -> Any:
        kind = type(value)
        if isinstance(value, Variable):
            if value._is_distributed:  # it has several handles, so the trace captures those it uses
                return LiteralType(kind, _IdentityReference(value))
            return self._describe_variable(value)
        if isinstance(value, TypeSpec):
            return self._describe_spec(value)
        if hasattr(kind, "__tf_tracing_type__"):
            return self._describe_parts(_custom_type(value), value)
        if hasattr(kind, "_type_spec"):
            return self._describe_parts(value._type_spec, value)
        if nest.is_nested(value) and not isinstance(value, bytearray | memoryview):
            layout, children = nest.take_apart(value)
            return ContainerType(value.__class__, layout, tuple([self.describe(child) for child in children]))
        if hasattr(kind, "_should_act_as_resource_variable"):  # a weight of Keras
            return LiteralType(kind, _IdentityReference(value))
        if hasattr(kind, "__array__"):
            return self.describe(convert_to_tensor(value))
        return _object_type(value)

    def _alias_id(self, key: Any, handle: Tensor | None) -> int:
        if key not in self._aliases:
            self._aliases[key] = len(self._aliases)
            self.tensors.append(handle)
        return self._aliases[key]

    def _describe_variable(self, variable: Variable) -> VariableType:
        handle = variable.handle
        identity = mark_of(handle) if self._variables_by_identity else None
        alias_id = self._alias_id(id(handle), handle)
        return VariableType(variable.dtype, variable.shape._dims, variable.trainable, alias_id, identity)

    def _describe_spec(self, spec: TypeSpec) -> Any:
        if not self._allow_specs:
            raise ValueError(
                f"A tf.function is called with values, but got {spec!r}. "
                "To trace it for a spec, use `get_concrete_function`."
            )
        if isinstance(spec, TensorSpec):
            self.tensors.append(None)
            return TensorType(spec.dtype, spec.shape._dims, spec.name)
        variables = []
        for part in nest.flatten(spec, expand_composites=True):
            if isinstance(part, VariableSpec):
                alias_id = self._alias_id(("spec", part.alias), None)
                variables.append(VariableType(part.dtype, part.shape._dims, part.trainable, alias_id, None))
            else:
                self.tensors.append(None)
        return variables[0] if isinstance(spec, VariableSpec) else SpecType(spec, tuple(variables))

    def _describe_parts(self, spec: Any, value: Any) -> SpecType:
        parts = spec.to_tensors(value)
        if all(isinstance(part, Tensor) for part in parts):
            self.tensors += parts
            return SpecType(spec)
        variables = []
        for part, like in itertools.zip_longest(parts, spec.flatten()):
            if isinstance(like, VariableSpec):
                variables.append(self._describe_variable(part))
            else:
                self.tensors.append(convert_to_tensor(part))
        return SpecType(spec, tuple(variables))

    def conform(self, value: Any, wanted: Any) -> None:
        """Collects the tensors of `value`, converting plain values. Raises TypeError unless it fits."""
        if type(wanted) is TensorType and not isinstance(value, Tensor | TypeSpec):
            try:
                value = convert_to_tensor(value, wanted.dtype)
            except (TypeError, ValueError) as error:
                raise TypeError(f"expected {wanted}, got {reprlib.repr(value)}: {error}") from None
        if type(wanted) is TensorType and isinstance(value, SymbolicTensor):
            if not value.shape.is_subtype_of(wanted.shape) and value.shape.is_compatible_with(wanted.shape):
                value = tf.ensure_shape(value, wanted.shape)  # only the run can tell whether it fits
        elif type(wanted) is ContainerType and nest.is_nested(value):
            layout, children = nest.take_apart(value)
            same_kind = isinstance(value, Mapping) == issubclass(wanted.kind, Mapping)
            if same_kind and layout == wanted.layout and len(children) == len(wanted.children):
                for child, wanted_child in zip(children, wanted.children, strict=True):
                    self.conform(child, wanted_child)
                return
        given = self.describe(value)
        if not is_subtype(given, wanted):
            raise TypeError(f"expected {wanted}, got {given}")


def _custom_type(value: Any) -> Any:
    described = value.__tf_tracing_type__(TracingContext())
    if not isinstance(described, TraceType | TypeSpec):
        raise TypeError(
            f"`{type(value).__name__}.__tf_tracing_type__` must return a TraceType, got {described!r}."
        )
    return described


def _object_type(value: Any) -> LiteralType:
    try:
        hash(value)
    except TypeError:
        raise TypeError(
            f"Could not generate a generic TraceType for {reprlib.repr(value)}: it is not hashable. Pass a "
            "hashable or nested value, or give its class a `__tf_tracing_type__` method."
        ) from None
    try:
        key = weakref.WeakMethod(value) if inspect.ismethod(value) else weakref.ref(value)
    except TypeError:
        key = value
    return LiteralType(type(value), key)


def leaves(described: Any) -> Iterator[Any]:
    if type(described) is ContainerType:
        for child in described.children:
            yield from leaves(child)
    else:
        yield described


def same_layout(a: Any, b: Any) -> bool:
    """Whether both are containers that can differ only in their children."""
    return type(a) is type(b) is ContainerType and (a[:2], len(a.children)) == (b[:2], len(b.children))


def _same_kind(a: SpecType, b: SpecType) -> bool:
    return type(a.spec) is type(b.spec) and a.variables == b.variables


def is_subtype(a: Any, b: Any) -> bool:
    """Whether a graph traced for `b` can serve arguments of type `a`."""
    if type(a) is not type(b):
        return False
    if type(a) is TensorType:
        names_agree = None in (a.name, b.name) or a.name == b.name
        return (
            a.dtype is b.dtype
            and a.shape.is_subtype_of(b.shape)
            and names_agree
            and b.handle in (None, a.handle)
        )
    if type(a) is ContainerType:
        return same_layout(a, b) and all(map(is_subtype, a.children, b.children))
    if type(a) is SpecType:
        return _same_kind(a, b) and bool(a.spec.is_subtype_of(b.spec))
    return bool(a == b)


def supertype(a: Any, b: Any) -> Any:
    """The narrowest type that covers both, or None."""
    if type(a) is type(b) is TensorType and a.dtype is b.dtype and a.handle == b.handle:
        dims = a.shape.most_specific_compatible_shape(b.shape)._dims
        return a._replace(dims=dims, name=a.name if a.name == b.name else None)
    if same_layout(a, b):
        children = tuple(map(supertype, a.children, b.children))
        return None if None in children else a._replace(children=children)
    if type(a) is type(b) is SpecType and _same_kind(a, b):
        spec = a.spec.most_specific_common_supertype([b.spec])
        return None if spec is None else a._replace(spec=spec)
    return a if a == b else None
