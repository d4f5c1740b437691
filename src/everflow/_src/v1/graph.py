"""`tf.Graph`: a graph of which only what is fetched runs, through its data and control edges."""

from __future__ import annotations

import contextlib
import re
import threading
import weakref
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from typing import Any

import everflow as tf
from everflow._src.core import graph as core
from everflow._src.core.exports import export
from everflow._src.core.graph import Node
from everflow._src.core.op import Op
from everflow._src.core.specs import CompositeTensor
from everflow._src.core.state import overridden, state
from everflow._src.core.tensor import EagerTensor, SymbolicTensor, Tensor
from everflow._src.ops import random_seed
from everflow._src.ops.identity import Identity
from everflow._src.ops.variables import Variable, creators_in_scope
from everflow._src.v1 import graph_variables
from everflow._src.v1.comparisons import compares_by_identity
from everflow._src.v1.editing import Editor

_VALID_NAME = re.compile(r"[A-Za-z0-9.][A-Za-z0-9_.\\/>-]*")
_OVERRIDES_UNSUPPORTED = (
    "`gradient_override_map` does not reach into conditionals, loops or gradient tapes. "
    "Use `tf.custom_gradient` there."
)
GRADIENT_ATTR = "_gradient_op_type"


def _inner_types(node: Node) -> Iterator[str]:
    for inner in (each for graph in node.subgraphs for each in graph.nodes):
        yield inner.type
        yield from _inner_types(inner)


class GraphTensor(SymbolicTensor):
    """A tensor of a `tf.Graph`."""

    __slots__ = ()


compares_by_identity(GraphTensor)
compares_by_identity(graph_variables.GraphVariable)


class _Scopes(threading.local):
    waits_for: tuple[Node, ...] = ()
    device_functions: tuple[Callable[[Node], Any], ...] = ()
    gradient_names: tuple[tuple[str, str], ...] = ()


class _GraphType(type):
    def __instancecheck__(cls, instance: Any) -> bool:
        return isinstance(instance, core.Graph) if cls is Graph else super().__instancecheck__(instance)


@export("Graph")
class Graph(core.Graph, metaclass=_GraphType):
    """Operations that a session runs. The graphs of concrete functions count as instances too."""

    is_dataflow = True
    keeps_state = True
    make_variable = staticmethod(graph_variables.make_graph_variable)
    after_update = staticmethod(graph_variables.UpdatedVariable)
    _variable_creators = staticmethod(creators_in_scope)

    def __init__(self) -> None:
        super().__init__("graph")
        self.sessions: weakref.WeakSet[Any] = weakref.WeakSet()
        self.annotations: dict[Node, dict[str, Any]] = {}  # `AttrValue`s that no kernel takes
        self.imported_variables: dict[str, Any] = {}  # by the name of their tensor
        self.released_names: set[str] = set()
        self._scopes = _Scopes()
        self._finalized = False
        self._unfeedable: set[Any] = set()
        self._unfetchable: set[Node] = set()
        self.seed = None

    @property
    def seed(self) -> int | None:
        """The graph-level random seed."""
        return random_seed._seeds_of(self).seed

    @seed.setter
    def seed(self, seed: int | None) -> None:
        random_seed._seeds_of(self).seed = seed

    @contextlib.contextmanager
    def as_default(self) -> Iterator[Graph]:
        """Within this block ops are added to the graph."""
        with super().as_default():
            yield self

    @contextlib.contextmanager
    def lifted(self) -> Iterator[None]:
        """Leaves branches, loops, functions and control dependencies for a block."""
        with overridden(graph=self, handler=self, recorders=()), self.control_dependencies(None):
            yield

    @property
    def finalized(self) -> bool:
        return self._finalized

    def finalize(self) -> None:
        """Makes adding to the graph an error."""
        self._finalized = True

    def _check_not_finalized(self) -> None:
        if self._finalized:
            raise RuntimeError("Graph is finalized and cannot be modified.")

    def prevent_feeding(self, tensor: SymbolicTensor) -> None:
        self._unfeedable.add(tensor)

    def is_feedable(self, tensor: SymbolicTensor) -> bool:
        return tensor not in self._unfeedable

    def prevent_fetching(self, op: Node) -> None:
        self._unfetchable.add(op)

    def is_fetchable(self, tensor_or_op: Any) -> bool:
        return getattr(tensor_or_op, "op", tensor_or_op) not in self._unfetchable

    def unique_name(self, name: str, mark_as_used: bool = True) -> str:
        """A name in the current scope that differs from all others, also if case is ignored."""
        if name.endswith("/"):  # the name of a scope, which is reserved already
            return name[:-1]
        name = unique = state.name_scope + name
        if not _VALID_NAME.fullmatch(name):
            raise ValueError(f"{name!r} is not a valid node name. Use letters, digits and `_.-/>`.")
        if name in self.released_names:
            self.released_names -= {name} if mark_as_used else set()
            return name
        counts = self._name_counts
        count = counts.get(name.lower(), 0)
        while unique.lower() in counts:
            unique = f"{name}_{count}"
            count += 1
        if mark_as_used:
            counts[name.lower()] = max(count, 1)
            counts.setdefault(unique.lower(), 1)
        return unique

    def reserve_names(self, names: Iterable[str]) -> set[str]:
        """Keeps the free ones of these full names from being given out until they are in `released_names`."""
        free = {name for name in names if name.lower() not in self._name_counts}
        self._name_counts.update(dict.fromkeys(map(str.lower, free), 1))
        return free

    def constant(self, tensor: EagerTensor, name: str | None = None) -> SymbolicTensor:
        # Operands that were plain values must not use up the names that `tf.constant` gives out.
        return super().constant(tensor, name or "Const/operand")

    def capture(self, tensor: Tensor) -> SymbolicTensor:
        if isinstance(tensor, SymbolicTensor) and tensor.op.graph is self:
            return tensor
        if isinstance(tensor, SymbolicTensor) and tensor.graph.is_dataflow:
            raise ValueError(f"{tensor!r} must be from the same graph as the operation that takes it.")
        with self.control_dependencies(None):
            if isinstance(tensor, EagerTensor) and tensor.dtype.is_numpy_compatible and self.keeps_state:
                return self.constant(tensor)
            return super().capture(tensor)

    def apply(
        self, op: Op, inputs: Sequence[Tensor], attrs: dict[str, Any], name: str | None
    ) -> tuple[SymbolicTensor, ...]:
        self._check_not_finalized()
        name = name or op.name
        # Our own op types start with an underscore, as do their nodes in a trace. Names here may not.
        outputs = super().apply(op, inputs, attrs, name.lstrip("_") if op.name[0] == "_" else name)
        node = self.nodes[-1]
        node.waits_for = self._scopes.waits_for
        for tensor in outputs:
            tensor.__class__ = GraphTensor
        for choose in reversed(self._scopes.device_functions):
            chosen = choose(node)
            node.device = chosen.to_string() if hasattr(chosen, "to_string") else chosen or ""
        if self._scopes.gradient_names:
            self._override_gradient(node, dict(self._scopes.gradient_names))
        return outputs

    def _override_gradient(self, node: Node, names: Mapping[str, str]) -> None:
        from everflow._src.protos import messages

        if (node.type in names and state.recorders) or not names.keys().isdisjoint(_inner_types(node)):
            raise NotImplementedError(_OVERRIDES_UNSUPPORTED)
        if node.type in names:
            value = messages.AttrValue(s=names[node.type].encode())
            self.annotations.setdefault(node, {})[GRADIENT_ATTR] = value

    def gradient_override_map(self, op_type_map: Mapping[str, str]) -> contextlib.AbstractContextManager[Any]:
        """A block whose operations of these types get the gradients that are registered under other names."""
        if not isinstance(op_type_map, dict) or not all(
            isinstance(name, str) for pair in op_type_map.items() for name in pair
        ):
            raise TypeError(f"`op_type_map` must be a dict from strings to strings, got {op_type_map!r}.")
        if state.graph is not None and state.graph is not self and state.graph.root is self:
            raise NotImplementedError(_OVERRIDES_UNSUPPORTED)
        return self._scoped("gradient_names", (*self._scopes.gradient_names, *op_type_map.items()))

    @contextlib.contextmanager
    def _scoped(self, field: str, value: tuple[Any, ...]) -> Iterator[None]:
        outer = getattr(self._scopes, field)
        setattr(self._scopes, field, value)
        try:
            yield
        finally:
            setattr(self._scopes, field, outer)

    def device(self, device_name_or_function: Any) -> contextlib.AbstractContextManager[Any]:
        """A block whose operations are given a device: by name, or by a function of the operation."""
        if callable(device_name_or_function):
            return self._scoped("device_functions", (*self._scopes.device_functions, device_name_or_function))
        return tf.device(device_name_or_function)

    def _operations_of(self, items: Iterable[Any]) -> list[Node]:
        operations = []
        for item in items:
            if isinstance(item, CompositeTensor):
                operations += self._operations_of(tf.nest.flatten(item, expand_composites=True))
            elif isinstance(item, Node):
                operations.append(item)
            elif isinstance(item, SymbolicTensor | graph_variables.GraphVariable):
                operations.append(item.op)
            elif item is not None and not isinstance(item, EagerTensor | Variable):
                operations += self._operations_of([self.as_graph_element(item)])
        return operations

    def control_dependencies(self, control_inputs: Any) -> contextlib.AbstractContextManager[Any]:
        """A block whose operations run after `control_inputs`. None clears the enclosing blocks."""
        if control_inputs is None:
            return self._scoped("waits_for", ())
        added = map(self.as_graph_element, self._operations_of(control_inputs))
        return self._scoped("waits_for", tuple(dict.fromkeys([*self._scopes.waits_for, *added])))

    def as_one_step(self, name: str, build: Callable[[], list[Any]]) -> list[Any]:
        """The results of `build()`, each of which waits for all the side effects that it added."""
        start = len(self.nodes)
        with tf.name_scope(re.sub(r"\W", "", name, flags=re.ASCII).lstrip("_") or "call"):
            results = build()
            effects = [node for node in self.nodes[start:] if node.stateful]
            with self.control_dependencies([tf.group(effects)] if effects else []):
                return [Identity(result) for result in results]

    def _editor(self) -> Editor:
        return Editor(self)

    # The stored forms need protobuf, which is imported on first use.
    @staticmethod
    def _graph_def(graph: Any, add_shapes: bool) -> Any:
        from everflow._src.v1 import graph_defs

        return graph_defs.graph_def_of(graph, add_shapes)

    @staticmethod
    def _node_def(node: Any) -> Any:
        from everflow._src.v1 import graph_defs

        return graph_defs.node_def_of(node)

    @staticmethod
    def _attr_of(node: Any, name: str) -> Any:
        from everflow._src.v1 import graph_defs

        return graph_defs.attr_of(node, name)

    def __repr__(self) -> str:
        return f"<tf.Graph at 0x{id(self):x}>"
