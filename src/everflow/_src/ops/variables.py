"""`tf.Variable`."""

from __future__ import annotations

import abc
import contextlib
import enum
import functools
import inspect
import itertools
import threading
import weakref
from collections.abc import Callable, Iterator, Mapping
from typing import Any

import numpy as np

from everflow._src.core import dtypes
from everflow._src.core.conversion import convert_to_tensor, registered_conversion
from everflow._src.core.dtypes import DType
from everflow._src.core.exports import export
from everflow._src.core.handles import Cell, Handle
from everflow._src.core.replay import evaluate
from everflow._src.core.shapes import TensorShape
from everflow._src.core.state import init_scope, state
from everflow._src.core.tensor import HOST_DEVICE, EagerTensor, Tensor, value_text, wrap
from everflow._src.core.trackable import VARIABLE_VALUE_KEY, Trackable
from everflow._src.ops import slicing
from everflow._src.ops.indexed_slices import IndexedSlices
from everflow._src.ops.resources import (
    AssignAddVariableOp,
    AssignSubVariableOp,
    AssignVariableOp,
    ReadVariableOp,
)
from everflow._src.ops.variable_parts import PartialAccess

_serials = itertools.count()


@export("VariableSynchronization")
class VariableSynchronization(enum.Enum):
    """When the copies of a distributed variable are brought together."""

    AUTO = 0
    NONE = 1
    ON_WRITE = 2
    ON_READ = 3


@export("VariableAggregation")
class VariableAggregation(enum.Enum):
    """How the updates of a distributed variable are combined."""

    NONE = 0
    SUM = 1
    MEAN = 2
    ONLY_FIRST_REPLICA = 3


class _Creators(threading.local):
    stack: tuple[Callable[..., Any], ...] = ()


_creators = _Creators()


@export("variable_creator_scope")
@contextlib.contextmanager
def variable_creator_scope(variable_creator: Callable[..., Any]) -> Iterator[None]:
    """Within this block `tf.Variable(...)` gives `variable_creator(next_creator, **kwargs)`.

    `next_creator(**kwargs)` goes on to the creator of the enclosing block, and at last makes the variable.
    """
    outer = _creators.stack
    _creators.stack = (*outer, variable_creator)
    try:
        yield
    finally:
        _creators.stack = outer


def creators_in_scope() -> tuple[Callable[..., Any], ...]:
    """This thread's creators, the outermost first."""
    return _creators.stack


class VariableType(abc.ABCMeta):
    """Passes `tf.Variable(...)` through the creators in scope. Subclasses are made as usual."""

    # Subclasses may be abstract, but nothing is registered, so the quick checks are right.
    __instancecheck__ = type.__instancecheck__
    __subclasscheck__ = type.__subclasscheck__

    def __call__(cls, *args: Any, **kwargs: Any) -> Any:
        maker = None if state.graph is None else state.graph.root.make_variable
        if cls is not Variable or not (_creators.stack or maker):
            return super().__call__(*args, **kwargs)
        parameters = inspect.signature(Variable.__init__).parameters
        call = inspect.signature(Variable.__init__).bind_partial(None, *args)
        call.apply_defaults()
        _, *arguments = call.arguments.items()

        def create(**options: Any) -> Any:
            # Creators may pass each other options of their own.
            known = {name: options[name] for name in options if name in parameters}
            if maker is not None:
                return maker(options.get("collections"), **known)
            return type.__call__(Variable, **known)

        for creator in _creators.stack:
            create = functools.partial(creator, create)
        return create(**{**dict(arguments), **kwargs})


@export("Variable")
class Variable(PartialAccess, Trackable, metaclass=VariableType):
    """A tensor whose value can be replaced, and which tapes watch if it is trainable."""

    _is_distributed = False
    _in_graph_mode = False

    def __init__(
        self,
        initial_value: Any = None,
        trainable: bool | None = None,
        validate_shape: bool = True,
        caching_device: Any = None,
        name: str | None = None,
        variable_def: Any = None,
        dtype: Any = None,
        import_scope: str | None = None,
        constraint: Callable[[Any], Any] | None = None,
        synchronization: Any = VariableSynchronization.AUTO,
        aggregation: Any = VariableAggregation.NONE,
        shape: Any = None,
        experimental_enable_variable_lifting: bool = True,
    ) -> None:
        if variable_def is not None:
            raise NotImplementedError("Creating a variable from `variable_def` is not supported.")
        if initial_value is None:
            raise ValueError("The `initial_value` argument of `tf.Variable` must be given.")
        if constraint is not None and not callable(constraint):
            raise ValueError(f"`constraint` must be None or a callable, got {constraint!r}.")
        graph = state.graph
        if graph is not None and experimental_enable_variable_lifting is False:
            raise NotImplementedError("`experimental_enable_variable_lifting=False` is not supported.")
        first = _first_value(initial_value, dtype)
        self._shape = first.shape if shape is None else TensorShape(shape)
        if not self._shape.is_compatible_with(first.shape):
            raise ValueError(f"The initial value's shape {first.shape} does not fit `shape` {self._shape}.")
        self._dtype: DType = first.dtype
        self._synchronization = VariableSynchronization(synchronization or 0)
        self._aggregation = VariableAggregation(aggregation or 0)
        self._trainable = (
            self._synchronization is not VariableSynchronization.ON_READ if trainable is None else trainable
        )
        self._constraint = constraint
        self._validate_shape = validate_shape and self._shape.is_fully_defined()
        name = name or "Variable"
        self._name = f"{name[:-1] if name[-1] == '/' else state.name_scope + name}:0"
        self._device: str = first.device
        handler = state.handler if graph is None else state.eager_context[0]
        if (place := getattr(handler, "place_variable", None)) is None:
            self._own(first._value)
        else:  # it may belong in another process
            self._serial = next(_serials)
            self._device, self._handle = place(first, Handle(self._dtype, self._shape, weakref.ref(self)))
        for enclosing in graph.lineage() if graph is not None else ():
            enclosing.created_variables.append(self)

    def _own(self, value: Any) -> None:
        self._serial = next(_serials)
        cell = Cell(value, Handle(self._dtype, self._shape, weakref.ref(self)))
        self._handle: Tensor = wrap(cell, dtypes.resource)

    def _with_handle(self, handle: Tensor) -> Variable:
        """A variable like this one that goes through another handle, such as a placeholder."""
        twin = object.__new__(Variable)
        vars(twin).update(vars(self), _handle=handle)
        return twin

    @property
    def handle(self) -> Any:
        """The resource tensor through which ops read and update it."""
        return self._handle

    @property
    def _shared_name(self) -> str:
        return self._name.partition(":")[0]

    @property
    def _unique_id(self) -> str:
        """The key under which the optimisers of Keras keep a variable's slots."""
        return f"{self._shared_name}_{self._serial}"

    @property
    def dtype(self) -> DType:
        """The type of the elements."""
        return self._dtype

    @property
    def shape(self) -> TensorShape:
        """The shape that each assigned value must fit."""
        return self._shape

    @property
    def name(self) -> str:
        """The name that it was made with, inside its name scope and followed by `:0`."""
        return self._name

    @property
    def device(self) -> str:
        """The device that holds the value."""
        return self._device

    @property
    def initializer(self) -> None:
        """None: no op has to run to give a variable its first value."""

    @property
    def op(self) -> Any:
        """None for the result of an update, which needs no operation to be run. Other variables lack it."""
        if "_origin" not in vars(self):
            raise AttributeError(f"The variable '{self._name}' has no `op`, as it is not part of a graph.")
        return None

    @property
    def trainable(self) -> bool:
        """Whether tapes watch it without being asked."""
        return self._trainable

    @property
    def constraint(self) -> Callable[[Any], Any] | None:
        """The function that an optimiser applies after each update, or None."""
        return self._constraint

    @property
    def synchronization(self) -> VariableSynchronization:
        """When a strategy brings its copies into step."""
        return self._synchronization

    @property
    def aggregation(self) -> VariableAggregation:
        """How a strategy combines the replicas' values or updates."""
        return self._aggregation

    def get_shape(self) -> TensorShape:
        """The same as `shape`."""
        return self._shape

    def set_shape(self, shape: Any) -> None:
        """Narrows the static shape with what `shape` adds."""
        self._shape = self._shape.merge_with(shape)

    def is_initialized(self, name: str | None = None) -> Any:
        """A true scalar: a variable has its value from the moment it is made."""
        return convert_to_tensor(True, name=name)

    def read_value(self) -> Any:
        """The current value. Later assignments do not change the tensor returned."""
        return ReadVariableOp(self._handle, dtype=self._dtype)

    def value(self) -> Any:
        """The current value, as `read_value` gives it."""
        return self.read_value()

    def __getitem__(self, key: Any) -> Any:
        part = slicing.getitem(self.read_value(), key)
        if slicing.is_mask(key):
            return part
        if type(part) is EagerTensor and 2 * part._value.size < (self._shape.num_elements() or 0):
            part._value = part._value.copy()  # a view would make `assign` copy the whole variable
        part.assign = lambda val, name=None: self._assign_slice(*slicing.encode(key), val, name)
        return part

    def __tf_tensor__(self, dtype: DType | None = None, name: str | None = None) -> Any:
        try:
            handle = self._handle
        except AttributeError:  # a subclass that keeps its value in its own way
            tensor = registered_conversion(self, dtype, name)
            return self.read_value() if tensor is None else tensor
        return ReadVariableOp(handle, dtype=self._dtype)

    def numpy(self) -> Any:
        """A NumPy copy of what it holds now. Not available while tracing."""
        if state.graph is not None:
            raise NotImplementedError("numpy() is only available when eager execution is enabled.")
        return self.read_value().numpy()

    def assign(
        self, value: Any, use_locking: Any = None, name: str | None = None, read_value: bool = True
    ) -> Any:
        """Replaces the value, and gives the variable."""
        value = convert_to_tensor(value, self._dtype)
        if not self._shape.is_compatible_with(value.shape):
            raise ValueError(
                f"Cannot assign a value of shape {value.shape} to the variable '{self._name}' of shape "
                f"{self._shape}. Create it with `shape=tf.TensorShape(None)` to let its shape change."
            )
        AssignVariableOp(self._handle, value, validate_shape=self._validate_shape, name=name)
        return self._updated(read_value)

    def assign_add(
        self, delta: Any, use_locking: Any = None, name: str | None = None, read_value: bool = True
    ) -> Any:
        """Adds `delta`, and gives the variable."""
        if isinstance(delta, IndexedSlices):
            self.scatter_add(delta, name=name)
        else:
            AssignAddVariableOp(self._handle, convert_to_tensor(delta, self._dtype), name=name)
        return self._updated(read_value)

    def assign_sub(
        self, delta: Any, use_locking: Any = None, name: str | None = None, read_value: bool = True
    ) -> Any:
        """Subtracts `delta`, and gives the variable."""
        if isinstance(delta, IndexedSlices):
            self.scatter_sub(delta, name=name)
        else:
            AssignSubVariableOp(self._handle, convert_to_tensor(delta, self._dtype), name=name)
        return self._updated(read_value)

    def _updated(self, read_value: bool = True) -> Any:
        """What an update returns: the variable under the name that TensorFlow shows, or the operation."""
        if not read_value:
            return None if state.graph is None else state.graph.nodes[-1]
        if state.graph is not None and state.graph.is_dataflow:
            return state.graph.root.after_update(self)
        result = self._with_handle(self._handle)
        result._name = "UnreadVariable"
        # The handle refers to its variable weakly, and tapes need that one to be alive.
        vars(result).setdefault("_origin", self)
        return result

    def _serialize_to_tensors(self) -> dict[str, Any]:
        return {VARIABLE_VALUE_KEY: self.read_value()}

    def _restore_from_tensors(self, restored_tensors: Mapping[str, Any]) -> Any:
        value = restored_tensors[VARIABLE_VALUE_KEY]
        if not self._shape.is_compatible_with(value.shape):
            raise ValueError(
                f"Received incompatible tensor with shape {value.shape} when attempting to restore variable "
                f"with shape {self._shape} and name {self._name}."
            )
        return self.assign(value, read_value=False)

    def __iadd__(self, other: Any) -> Any:  # type: ignore[misc]
        raise RuntimeError("`variable += value` is not supported. Use `variable.assign_add(value)`.")

    def __isub__(self, other: Any) -> Any:  # type: ignore[misc]
        raise RuntimeError("`variable -= value` is not supported. Use `variable.assign_sub(value)`.")

    def __imul__(self, other: Any) -> Any:  # type: ignore[misc]
        raise RuntimeError("`variable *= value` is not supported. Use `variable.assign(variable * value)`.")

    def __itruediv__(self, other: Any) -> Any:  # type: ignore[misc]
        raise RuntimeError("`variable /= value` is not supported. Use `variable.assign(variable / value)`.")

    def __ipow__(self, other: Any) -> Any:  # type: ignore[misc]
        raise RuntimeError("`variable **= value` is not supported. Use `variable.assign(variable ** value)`.")

    def __array__(self, dtype: Any = None, copy: bool | None = None) -> np.ndarray:
        return np.asarray(self.numpy(), dtype)

    def __iter__(self) -> Iterator[Any]:
        return iter(self.read_value())

    def __bool__(self) -> bool:
        return bool(self.read_value())

    def __int__(self) -> int:
        return int(self.numpy())

    def __float__(self) -> float:
        return float(self.numpy())

    def __complex__(self) -> complex:
        return complex(self.numpy())

    def __copy__(self) -> Variable:
        return self

    def __getstate__(self) -> dict[str, Any]:
        with init_scope():
            fields = {**vars(self), "_handle": self.read_value()._value}
        if getattr(self._handle, "backing_device", HOST_DEVICE) != HOST_DEVICE:
            fields["_device"] = HOST_DEVICE  # the copy of a remote variable is local
        fields.pop("_origin", None)
        fields.pop("_distributed_container", None)
        return fields

    def __setstate__(self, fields: dict[str, Any]) -> None:
        vars(self).update(fields)
        self._own(fields["_handle"])

    def __repr__(self) -> str:
        text = f"<tf.Variable '{self._name}' shape={self._shape} dtype={self._dtype.name}"
        if state.graph is not None:
            return f"{text}>"
        with init_scope():
            return f"{text}, numpy={value_text(self.read_value(), repr)}>"


def _first_value(initial_value: Any, dtype: Any) -> Any:
    """The eager initial value. Inside a trace it is worked out at once, outside the graph."""
    tensor = convert_to_tensor(initial_value() if callable(initial_value) else initial_value, dtype)
    with init_scope():
        try:
            return evaluate(tensor)
        except ValueError as error:
            raise ValueError(
                f"A variable's initial value cannot be lifted out of the trace: {error}"
            ) from None
