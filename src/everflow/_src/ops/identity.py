"""Constants, and ops that pass their inputs on unchanged."""

from __future__ import annotations

import contextlib
import math
from collections.abc import Iterable
from typing import Any

import numpy as np

from everflow._src.core import dtypes, nest
from everflow._src.core.conversion import convert_to_tensor, from_array, stated_dtype, to_array
from everflow._src.core.exports import export
from everflow._src.core.graph import Node
from everflow._src.core.op import Op, no_gradient
from everflow._src.core.shapes import TensorShape
from everflow._src.core.specs import CompositeTensor
from everflow._src.core.state import state
from everflow._src.core.static import Static
from everflow._src.core.tensor import SymbolicTensor, Tensor, handle_of


def _same_static(tensor: Tensor) -> Static:
    return Static(tensor.shape, handle_of(tensor))


def _passthrough(name: str, **rules: Any) -> Op:
    return Op(
        name,
        "input: T -> output: T",
        numpy=lambda value: value,
        xla=lambda cx, value: value,
        shape=_same_static,
        elementwise=True,
        moves=["input"],
        **rules,
    )


Identity = _passthrough("Identity", grad=lambda g: g, sparse_upstream=True)
StopGradient = _passthrough("StopGradient", grad=no_gradient)

IdentityN: Op = Op(
    "IdentityN",
    "input: *T -> output: *T",
    kernel=lambda xp, *values: values,
    shape=lambda *inputs: [_same_static(tensor) for tensor in inputs],
    grad=lambda g_or_none: g_or_none,
    batch=lambda batch, *inputs: IdentityN(*map(batch.stacked, range(len(inputs)))),
    sparse_upstream=True,
)

NoOp = Op("NoOp", "->", kernel=lambda xp: None)


@export("constant")
def constant(value: Any, dtype: Any = None, shape: Any = None, name: str | None = "Const") -> Any:
    """A tensor with the given value. With `shape`, a scalar is repeated and anything else reshaped."""
    dtype = None if dtype is None else dtypes.as_dtype(dtype)
    if isinstance(value, SymbolicTensor):
        raise TypeError(
            f"`tf.constant` needs a value, and {value!r} has none yet. Use `tf.convert_to_tensor`."
        )
    if isinstance(value, Tensor):
        if dtype not in (None, value.dtype):
            raise TypeError(
                f"Expected a tensor of dtype {dtype!r}, got one of {value.dtype!r}. Use `tf.cast`."
            )
        if shape is None and state.graph is None:
            return value
    array = to_array(value, dtype)
    if shape is not None:
        dims = TensorShape(shape).as_list()
        if array.size == math.prod(dims):
            array = array.reshape(dims)
        elif array.size == 1:
            array = np.broadcast_to(array.reshape(()), dims).copy()
        else:
            raise TypeError(f"`value` has {array.size} elements, but `shape` {dims} has {math.prod(dims)}.")
    return from_array(array, value.dtype if isinstance(value, Tensor) else dtype or stated_dtype(value), name)


def _through(op: Op, value: Any, name: str | None) -> Any:
    if isinstance(value, CompositeTensor):
        return nest.map_structure(op, value, expand_composites=True)
    return op(value, name=name)


@export("identity")
def identity(input: Any, name: str | None = None) -> Any:
    """A tensor with the same contents, on the current device."""
    return _through(Identity, input, name)


@export("stop_gradient")
def stop_gradient(input: Any, name: str | None = None) -> Any:
    """The same value, as a constant that gradients do not flow through."""
    return _through(StopGradient, input, name)


@export("guarantee_const")
def guarantee_const(input: Any, name: str | None = None) -> Any:
    """The same value. It promises an optimiser that the value never changes, which ours has no use for."""
    return Identity(input, name=name)


@export("is_symbolic_tensor")
def is_symbolic_tensor(tensor: Any) -> bool:
    """Whether this is a tensor of a graph, which has no value yet."""
    return isinstance(tensor, SymbolicTensor)


@export("identity_n")
def identity_n(input: Iterable[Any], name: str | None = None) -> list[Any]:
    """`tf.identity` of each tensor in a list, as one op."""
    return list(IdentityN(*map(convert_to_tensor, input), name=name) or ())


@export("no_op")
def no_op(name: str | None = None) -> Any:
    """Does nothing. While tracing it gives an operation."""
    NoOp(name=name)
    return None if state.graph is None else state.graph.nodes[-1]


@export("group")
def group(*inputs: Any, **kwargs: Any) -> Any:
    """An operation that is done when its inputs are, which in a function program order ensures."""
    name = kwargs.pop("name", None)
    if kwargs:
        raise ValueError(f"Unknown keyword arguments: {', '.join(kwargs)}")
    if state.graph is None:
        return None
    with control_dependencies(nest.flatten(inputs, expand_composites=True)):
        return no_op(name or "group_deps")


@export("tuple")
def tuple_(tensors: Iterable[Any], control_inputs: Any = None, name: str | None = None) -> list[Any]:
    """The tensors, once they and `control_inputs` are all done."""
    items = [
        x if x is None or isinstance(x, Node | CompositeTensor) else convert_to_tensor(x) for x in tensors
    ]
    if state.graph is None or not state.graph.root.is_dataflow:
        return [x if x is None or isinstance(x, Node) else identity(x, name) for x in items]
    gate = group(
        [x for x in items if x is not None], control_inputs or (), name=f"{name or 'tuple'}/group_deps"
    )
    with control_dependencies([gate]):
        last = f"{name or 'tuple'}/control_dependency"
        return [x if x is None else no_op(last) if isinstance(x, Node) else identity(x, last) for x in items]


@export("control_dependencies")
def control_dependencies(control_inputs: Any) -> contextlib.AbstractContextManager[None]:
    """Has the block's ops run after `control_inputs`. In a function stateful ops always run, in order."""
    if state.graph is not None:
        return state.graph.control_dependencies(control_inputs)
    for dependency in control_inputs or ():
        if callable(dependency):
            dependency()
    return contextlib.nullcontext()
