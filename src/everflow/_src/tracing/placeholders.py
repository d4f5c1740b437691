"""What a function receives in place of its arguments while it is traced."""

from __future__ import annotations

import operator
from collections.abc import Callable, Iterator
from typing import Any

import numpy as np

from everflow._src.autodiff.tape import mark_of
from everflow._src.core import dtypes, nest
from everflow._src.core.graph import Graph
from everflow._src.core.shapes import TensorShape
from everflow._src.core.specs import TensorSpec, TypeSpec, VariableSpec
from everflow._src.core.state import init_scope
from everflow._src.core.tensor import Tensor, handle_of, wrap
from everflow._src.ops.variables import Variable
from everflow._src.tracing.subgraphs import loosened
from everflow._src.tracing.trace_type import ContainerType, LiteralType, SpecType, TensorType, VariableType


class UnknownArgument:
    """Stands in `structured_input_signature` for a Python object, which a trace does not keep alive."""

    def __repr__(self) -> str:
        return "<unknown argument>"


def _map_leaves(replace: Callable[[Any, Any, str], Any], value: Any, described: Any, path: str) -> Any:
    if type(described) is not ContainerType:
        return replace(value, described, path)
    pairs = zip(nest.take_apart(value)[1], described.items(), strict=True)
    children = [_map_leaves(replace, child, kind, f"{path}_{key}") for child, (key, kind) in pairs]
    return nest.with_children(value, children, expand_composites=False)


def as_specs(value: Any, described: Any, name: str) -> Any:
    """`value` with a spec in place of each tensor."""

    def replace(leaf: Any, kind: Any, path: str) -> Any:
        if type(kind) is TensorType:
            return TensorSpec(kind.shape, kind.dtype, kind.name or path)
        if type(kind) is LiteralType:
            return UnknownArgument() if kind.is_weak else leaf
        if type(kind) is VariableType:
            return VariableSpec(kind.dims, kind.dtype, kind.trainable, kind.alias_id)
        return kind.spec if type(kind) is SpecType else kind

    return _map_leaves(replace, value, described, name)


def refusing_mutation(function: Callable[..., Any], name: str) -> Callable[..., Any]:
    """Wraps a function that is about to be traced. It gets copies of containers, so changes would be lost."""

    def checked(*args: Any, **kwargs: Any) -> Any:
        before = _contents([args, kwargs])
        result = function(*args, **kwargs)
        after = _contents([args, kwargs])
        if len(before) != len(after) or not all(map(operator.is_, before, after)):
            raise ValueError(
                f"`{name}` should not modify its Python input arguments: a tf.function cannot pass the "
                "change back to its caller. Modify a copy of the list or dict, and return that."
            )
        return result

    return checked


def _contents(container: Any) -> list[Any]:
    """Every object in nested lists, tuples and dicts, with None after each container's own."""
    items = [*container, *container.values()] if isinstance(container, dict) else container
    nested = [part for item in items if isinstance(item, list | tuple | dict) for part in _contents(item)]
    return [*items, None, *nested]


class Placeholders:
    """Adds a graph's arguments, in the order in which `Describer` collected `tensors`."""

    def __init__(self, graph: Graph, tensors: list[Tensor | None]) -> None:
        self._graph = graph
        self._tensors: Iterator[Tensor | None] = iter(tensors)
        self._variables: dict[int, Any] = {}

    def stand_in(self, value: Any, described: Any, name: str) -> Any:
        return _map_leaves(lambda leaf, kind, _: self._leaf(leaf, kind, name), value, described, name)

    def _leaf(self, value: Any, kind: Any, name: str) -> Any:
        if type(kind) is TensorType:
            return self._argument(kind, kind.name or name)
        if type(kind) is VariableType:
            return self._variable(value, kind, name)
        if type(kind) is LiteralType:
            return value
        if isinstance(kind.spec, TypeSpec):
            return self._composite(value, kind, name)
        if specs := kind.spec.flatten():
            return kind.spec.from_tensors(iter([self._argument(spec, name) for spec in specs]))
        return kind.spec.placeholder_value(None)

    def _composite(self, value: Any, kind: SpecType, name: str) -> Any:
        specs, variables = kind.spec.flatten(), iter(kind.variables)
        given = kind.spec.to_tensors(value) if kind.variables and not isinstance(value, TypeSpec) else specs
        parts = [
            self._variable(part, next(variables), name)
            if isinstance(spec, VariableSpec)
            else self._argument(spec, name)
            for spec, part in zip(specs, given, strict=True)
        ]
        return kind.spec.from_tensors(iter(parts))

    def _argument(self, like: Any, name: str) -> Tensor:
        given = next(self._tensors)
        return self._graph.add_argument(
            like.dtype, like.shape, None if given is None else loosened(handle_of(given)), name
        )

    def _variable(self, variable: Any, kind: VariableType, name: str) -> Any:
        if kind.alias_id not in self._variables:
            if isinstance(variable, VariableSpec):
                variable = _variable_like(variable)
            next(self._tensors)
            contents = loosened(handle_of(variable.handle))
            handle = self._graph.add_argument(dtypes.resource, TensorShape([]), contents, name)
            # The function may also reach the variable in another way, and a tape must see only one.
            handle._mark = mark_of(variable.handle)
            self._variables[kind.alias_id] = variable._with_handle(handle)
        return self._variables[kind.alias_id]


def _variable_like(spec: VariableSpec) -> Any:
    """A variable to trace with, which takes no memory."""
    blank = np.array(b"" if spec.dtype is dtypes.string else 0, spec.dtype.numpy)
    value = wrap(np.broadcast_to(blank, [size or 0 for size in spec.shape._dims or ()]), spec.dtype)
    with init_scope():
        return Variable(value, spec.trainable, shape=spec.shape)
