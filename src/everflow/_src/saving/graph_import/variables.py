"""The variables that stored nodes name, and TensorFlow 1's ops on reference variables."""

from __future__ import annotations

import dataclasses
import threading
import weakref
from collections.abc import Callable
from typing import TYPE_CHECKING, Any

import numpy as np

import everflow as tf
from everflow._src.core import dtypes, errors
from everflow._src.core.dtypes import DType
from everflow._src.core.handles import Cell, Handle
from everflow._src.core.op import Op, no_gradient, registry
from everflow._src.core.shapes import TensorShape
from everflow._src.core.state import init_scope, overridden
from everflow._src.core.tensor import Tensor, wrap
from everflow._src.ops import resources
from everflow._src.ops.variables import Variable
from everflow._src.saving.graph_import.catalog import UNKNOWN_SHAPE, composition

if TYPE_CHECKING:
    from everflow._src.saving.graph_import.importer import Site

MAX_ELEMENTS = 1 << 40


class _LateCell(Cell):
    """A variable's state, which cannot be read before it is first assigned."""

    __slots__ = ("_name", "_unset")

    def __init__(self, name: str, handle: Handle) -> None:
        super().__init__(None, handle)
        self._name = name
        self._unset = self.forms  # every write replaces the list

    @property
    def is_set(self) -> bool:
        return self.forms is not self._unset

    @property
    def value(self) -> Any:
        if not self.is_set:
            message = f"The variable {self._name!r} is read before it was initialized."
            raise errors.fail(errors.FailedPreconditionError, message)
        return super().value

    @value.setter
    def value(self, value: Any) -> None:
        self.forms = [value, None]


def unset_variable(name: str, dtype: DType, shape: TensorShape, **options: Any) -> Any:
    """A variable that takes no memory, and cannot be read, until it is assigned."""
    if (shape.num_elements() or 0) > MAX_ELEMENTS:
        raise ValueError(
            f"The shape {shape} of the variable {name!r} is over the limit of {MAX_ELEMENTS} items."
        )
    blank = np.array(b"" if dtype is dtypes.string else 0, dtype.numpy)
    stand_in = wrap(np.broadcast_to(blank, [size or 0 for size in shape._dims or ()]), dtype)
    with init_scope(), overridden(name_scope=""):
        variable = Variable(stand_in, name=name, shape=shape, validate_shape=False, **options)
    variable._handle = wrap(_LateCell(name, Handle(dtype, shape, weakref.ref(variable))), dtypes.resource)
    return variable


def is_set(cell: Any) -> bool:
    return getattr(cell, "is_set", True)


_IsSet = Op(
    "_IsSet",
    "resource: resource -> is_set: bool",
    numpy=lambda cell: np.bool_(is_set(cell)),
    shape=lambda resource: [],
    grad=no_gradient,
    stateful=True,
    reads_only=True,
)


@dataclasses.dataclass(frozen=True)
class Reference:
    """The output of a reference variable, which is read anew by each op that takes it."""

    variable: Any


def read(value: Any) -> Any:
    return value.variable.read_value() if type(value) is Reference else value


def _variable(site: Site, shared_name: str, dtype: DType, shape: TensorShape) -> Any:
    name, variables = shared_name or site.name, site.importer.variables
    if name not in variables:
        variables[name] = unset_variable(name, dtype, shape, trainable=False)
    if variables[name].dtype is not dtype:
        raise ValueError(f"the variable {name!r} is {variables[name].dtype.name}, not {dtype.name}")
    return variables[name]


@composition("VarHandleOp", takes_site=True)
def _handle(site: Site, *, dtype: DType, shape: TensorShape, shared_name: str = "") -> Any:
    return _variable(site, shared_name, dtype, shape).handle


@composition("VariableV2", takes_site=True)
def _reference(site: Site, *, dtype: DType, shape: TensorShape, shared_name: str = "") -> Reference:
    return Reference(_variable(site, shared_name, dtype, shape))


@composition("Variable", takes_site=True)
def _old_reference(site: Site, *, dtype: DType, shape: TensorShape, shared_name: str = "") -> Reference:
    # This op wrote an unknown shape just as a scalar's.
    return Reference(_variable(site, shared_name, dtype, shape if shape.rank else UNKNOWN_SHAPE))


composition("VarIsInitializedOp")(lambda resource: _IsSet(resource))
composition("IsVariableInitialized", references=1)(lambda ref: _IsSet(ref.variable.handle))
composition("RefIdentity", references=1)(lambda ref: ref)
composition("DisableCopyOnRead")(lambda resource: None)  # a read never copies here


@composition("DestroyResourceOp")
def _destroy(resource: Tensor, *, ignore_lookup_error: bool = True) -> None:
    """A resource is freed with its last handle."""


@composition("Assign", references=1, has_effects=True)
def _assign(ref: Reference, value: Tensor, *, validate_shape: bool = True) -> Reference:
    _assign_resource(ref.variable.handle, value, validate_shape=validate_shape)
    return ref


@composition("AssignVariableOp", has_effects=True)
def _assign_resource(resource: Tensor, value: Tensor, *, validate_shape: bool = False) -> None:
    # The check reads the variable, and one that is being initialized has nothing to read.
    shape = resources.variable_shape(resource)
    if validate_shape and shape.is_fully_defined() and not value.shape.is_fully_defined():
        value = tf.ensure_shape(value, shape)
    resources.AssignVariableOp(resource, value)


def _count(cell: Cell, limit: int, T: DType) -> Any:
    with _counting:
        count = cell.value
        if count >= limit:
            raise errors.fail(errors.OutOfRangeError, f"Reached limit of {limit}")
        cell.value = count + 1
        return count


_counting = threading.Lock()
ResourceCountUpTo = Op(
    "ResourceCountUpTo",
    "resource: resource -> output: T",
    numpy=_count,
    shape=lambda resource, **attrs: [],
    grad=no_gradient,
    stateful=True,
)


@composition("CountUpTo", references=1, has_effects=True)
def _count_reference(ref: Reference, *, limit: int) -> Any:
    return ResourceCountUpTo(ref.variable.handle, limit=limit, T=ref.variable.dtype)


def _through_handle(resource_op: str) -> Callable[..., Reference]:
    def update(ref: Reference, *inputs: Tensor) -> Reference:
        registry[resource_op](ref.variable.handle, *inputs)
        return ref

    return update


_COMBINERS = ("Update", "Add", "Sub", "Min", "Max")
_SCATTERS = ["Mul", "Div", *_COMBINERS, *(f"Nd{kind}" for kind in _COMBINERS)]
for _name, _resource_op in {
    "AssignAdd": "AssignAddVariableOp",
    "AssignSub": "AssignSubVariableOp",
    **{f"Scatter{kind}": f"ResourceScatter{kind}" for kind in _SCATTERS},
}.items():
    composition(_name, references=1, has_effects=True)(_through_handle(_resource_op))
