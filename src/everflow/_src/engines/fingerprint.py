"""Keys that tell whether two nodes, or two graphs, compute the same thing."""

from __future__ import annotations

import dataclasses
import enum
import functools
import hashlib
from collections.abc import Collection, Hashable, Mapping
from typing import Any

import numpy as np

from everflow._src.core.dtypes import DType
from everflow._src.core.graph import Graph
from everflow._src.core.op import Op
from everflow._src.core.shapes import TensorShape
from everflow._src.core.tensor import SymbolicTensor
from everflow._src.engines.analysis import nodes_to_run

_PLAIN = (type(None), bool, int, float, complex, str, bytes, DType, TensorShape, slice, type(Ellipsis))


def attribute_key(attrs: Mapping[str, Any]) -> Hashable:
    """Equal for attributes that mean the same, while their objects live. `==` confuses 0.0 with -0.0."""
    return tuple((name, _value_key(value)) for name, value in sorted(attrs.items()))


def _value_key(value: Any) -> Hashable:
    if isinstance(value, tuple):
        return tuple(map(_value_key, value))
    return repr(value) if isinstance(value, _PLAIN) else id(value)


class Unkeyable(Exception):
    """The graph depends on something, such as a Python callable, that has no lasting description."""


def graph_digest(graph: Graph, own_cells: Collection[int]) -> str:
    """A digest of all that lowering reads of a graph, the same in every process.

    `own_cells` has the ids of the cells and constants whose contents are inputs of the compiled code.
    """
    description = _Describer(own_cells).graph(graph)
    return hashlib.sha256(repr(description).encode()).hexdigest()


class _Describer:
    def __init__(self, own_cells: Collection[int]) -> None:
        self._slots = {identity: slot for slot, identity in enumerate(own_cells)}

    def graph(self, graph: Graph) -> list[Any]:
        numbers = {id(tensor): number for number, tensor in enumerate(graph.inputs)}

        def reference(tensor: SymbolicTensor) -> Any:
            known = None if tensor._known is None else self.value((tensor._known, tensor._known_mask))
            return numbers.get(id(tensor)), known

        lines: list[Any] = [[self._type(tensor) for tensor in graph.inputs]]
        for node in nodes_to_run(graph):
            if not _is_ours(node.definition):
                raise Unkeyable(node.type)
            attrs = [(name, self.value(value)) for name, value in sorted(node.attrs.items())]
            outputs = [self._type(tensor) for tensor in node.outputs]
            lines.append((node.type, list(map(reference, node.inputs)), attrs, outputs))
            for tensor in node.outputs:
                numbers[id(tensor)] = len(numbers)
        lines.append([(reference(tensor), self._type(tensor)) for tensor in graph.outputs])
        return lines

    def _type(self, tensor: SymbolicTensor) -> Any:
        return tensor.dtype.name, tensor.shape._dims, self.value(tensor._handle)

    def value(self, value: Any) -> Any:
        if id(value) in self._slots:
            return "cell", self._slots[id(value)], type(value).__name__, value.shape
        if isinstance(value, np.ndarray | np.generic) and value.dtype != object:
            return str(value.dtype), value.shape, hashlib.sha256(value.tobytes()).hexdigest()
        if isinstance(value, (*_PLAIN, enum.Enum)):
            return repr(value)
        if isinstance(value, tuple | list):
            return [type(value).__name__, *map(self.value, value)]
        if isinstance(value, Graph):
            return "graph", self.graph(value)
        if dataclasses.is_dataclass(value) and not isinstance(value, type):
            fields = [field.name for field in dataclasses.fields(value) if field.compare]
            return type(value).__name__, [self.value(getattr(value, name)) for name in fields]
        raise Unkeyable(type(value).__name__)


def _is_ours(op: Op) -> bool:
    """Whether the op's code is part of everflow's source, which the cache key covers."""
    rule = op.xla or op.kernel
    while isinstance(rule, functools.partial):
        rule = rule.func
    return getattr(rule, "__module__", "").startswith("everflow.")
