"""Variables that are nodes of a graph. Each session has its own values for them."""

from __future__ import annotations

import weakref
from collections.abc import Iterable
from typing import Any

import numpy as np

import everflow as tf
from everflow._src.core.conversion import convert_to_tensor
from everflow._src.core.dtypes import DType
from everflow._src.core.handles import Handle
from everflow._src.core.op import Op, no_gradient
from everflow._src.core.shapes import TensorShape
from everflow._src.core.state import init_scope, overridden, state
from everflow._src.core.static import Static
from everflow._src.ops import variables
from everflow._src.ops.families import scalar_shape
from everflow._src.ops.identity import Identity
from everflow._src.ops.resources import AssignVariableOp, ReadVariableOp
from everflow._src.ops.variables import Variable, VariableAggregation, VariableSynchronization
from everflow._src.v1.keys import GraphKeys

# It has no kernel: a session puts its own handle in the node's place.
VarHandleOp = Op(
    "VarHandleOp",
    "-> resource: resource",
    shape=lambda dtype, shape, shared_name: Static(TensorShape([]), Handle(dtype, shape)),
    grad=no_gradient,
    stateful=True,
    reads_only=True,
)
VarIsInitializedOp = Op(
    "VarIsInitializedOp",
    "resource: resource -> is_initialized: bool",
    numpy=lambda cell: np.bool_(getattr(cell, "is_set", True)),
    shape=scalar_shape,
    grad=no_gradient,
    stateful=True,
    reads_only=True,
)


class GraphVariable(Variable):
    """A variable of a `tf.Graph`, which has no value in a session until its `initializer` has run."""

    _in_graph_mode = True

    _initializer: Any = None
    _initial_value: Any = None
    _snapshot: Any = None

    def __init__(
        self,
        handle: Any,
        trainable: bool | None = None,
        constraint: Any = None,
        synchronization: Any = None,
        aggregation: Any = None,
    ) -> None:
        self._dtype: DType = handle._handle.dtype
        self._shape = handle._handle.shape
        self._handle = handle
        handle._handle = Handle(self._dtype, self._shape, weakref.ref(self))
        self._name = handle.name
        self._device = handle.device
        self._serial = next(variables._serials)
        self._synchronization = VariableSynchronization(synchronization or 0)
        self._aggregation = VariableAggregation(aggregation or 0)
        self._trainable = (
            self._synchronization is not VariableSynchronization.ON_READ if trainable is None else trainable
        )
        self._constraint = constraint
        self._validate_shape = False  # that check reads the variable, which may have no value yet

    @property
    def op(self) -> Any:
        return self._handle.op  # type: ignore[attr-defined]

    @property
    def graph(self) -> Any:
        return self.op.graph

    @property
    def initializer(self) -> Any:
        """The operation that assigns the initial value."""
        return self._initializer

    @property
    def initial_value(self) -> Any:
        return self._initial_value

    def initialized_value(self) -> Any:
        """The variable's value if it has one, and otherwise its initial value."""
        with init_scope():
            return tf.cond(self.is_initialized(), self.read_value, lambda: self._initial_value)

    def is_initialized(self, name: str | None = None) -> Any:
        return VarIsInitializedOp(self._handle, name=name)

    def assign(
        self, value: Any, use_locking: Any = None, name: str | None = None, read_value: bool = True
    ) -> Any:
        value = convert_to_tensor(value, self._dtype)
        fits = self._shape.is_compatible_with(value.shape)
        if fits and self._shape.is_fully_defined() and not value.shape.is_fully_defined():
            value = tf.ensure_shape(value, self._shape)
        return super().assign(value, use_locking, name, read_value)

    def eval(self, session: Any = None) -> Any:
        """The value in `session`, or else in the default one."""
        return self._snapshot.eval(session=session)

    def load(self, value: Any, session: Any = None) -> None:
        """Gives the variable a value in a session, without adding to the graph."""
        self._initializer.run({self._initializer.inputs[1]: value}, session)

    def _updated(self, read_value: bool = True) -> Any:
        return UpdatedVariable(self) if read_value else super()._updated(read_value)

    def _as_graph_element(self) -> Any:
        return self._snapshot

    def __repr__(self) -> str:
        return f"<tf.Variable '{self._name}' shape={self._shape} dtype={self._dtype.name}>"


class UpdatedVariable(GraphVariable):
    """What an update gives. Using or fetching it makes the update run."""

    def __init__(self, variable: Variable) -> None:
        graph: Any = state.graph
        vars(self).update(vars(variable), _update=graph.nodes[-1], _origin=variable)
        self._name = self._update.name
        if graph.is_dataflow:  # elsewhere program order does as much
            with graph.control_dependencies([self._update]):
                self._handle = Identity(variable.handle, name=f"{self._name}/handle")
            self._snapshot = self.read_value()

    _update: Any

    @property
    def op(self) -> Any:
        return self._update


def collect(variable: Variable, collections: Iterable[str] | None) -> None:
    if isinstance(collections, str):
        raise ValueError(f"`collections` must be a list, tuple or set of names, got {collections!r}.")
    names = [GraphKeys.GLOBAL_VARIABLES] if collections is None else list(collections)
    assert state.graph is not None
    state.graph.add_to_collections(names + [GraphKeys.TRAINABLE_VARIABLES] * variable.trainable, variable)


def make_graph_variable(
    collections: Iterable[str] | None,
    initial_value: Any = None,
    validate_shape: bool = True,
    name: str | None = None,
    dtype: Any = None,
    shape: Any = None,
    **options: Any,
) -> GraphVariable:
    """What `tf.Variable(...)` gives inside a `tf.Graph`."""
    if options.get("variable_def") is not None:
        from everflow._src.v1.meta_graphs import variable_from_proto

        return variable_from_proto(options["variable_def"], options.get("import_scope"))
    if initial_value is None:
        raise ValueError("The `initial_value` argument of `tf.Variable` must be given.")
    with init_scope(), tf.name_scope(name or "Variable") as scope:
        graph: Any = state.graph
        with overridden(name_scope=f"{scope}Initializer/"):
            first = initial_value() if callable(initial_value) else initial_value
            first = convert_to_tensor(first, dtype, name="initial_value")
        if getattr(first, "graph", graph) is not graph:
            raise ValueError(
                f"The initial value of the variable {scope[:-1]!r} is from inside a function, branch or "
                "loop, or from another graph. Pass a function that makes it, such as `lambda: tf.zeros([])`."
            )
        shape = first.shape if shape is None else TensorShape(shape)
        if not shape.is_compatible_with(first.shape):
            raise ValueError(f"The initial value's shape {first.shape} does not fit `shape` {shape}.")
        handle = VarHandleOp(dtype=first.dtype, shape=shape, shared_name=scope[:-1], name=scope)
        kept = ("trainable", "constraint", "synchronization", "aggregation")
        variable = GraphVariable(handle, *map(options.get, kept))
        AssignVariableOp(handle, first, name="Assign")
        variable._initializer = graph.nodes[-1]
        variable._initial_value = variable._initializer.inputs[1]
        variable._snapshot = ReadVariableOp(handle, dtype=first.dtype, name="Read/ReadVariableOp")
        collect(variable, collections)
    return variable
