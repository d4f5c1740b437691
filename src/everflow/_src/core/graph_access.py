"""What `tf.Graph` and `tf.Operation` offer on every graph, whether traced or built for a session.

Stored forms and sessions belong to later layers, and are reached through the public tree.
"""

from __future__ import annotations

import contextlib
import functools
import re
from collections.abc import Callable, Iterable, Iterator
from typing import TYPE_CHECKING, Any

import everflow as tf
from everflow._src.core.conversion import convert_to_tensor
from everflow._src.core.state import overridden, state
from everflow._src.core.tensor import SymbolicTensor

if TYPE_CHECKING:
    from everflow._src.core.graph import Graph, Node


class NodeAccess:
    __slots__ = ()
    graph: Graph
    name: str
    inputs: tuple[SymbolicTensor, ...]
    outputs: tuple[SymbolicTensor, ...]
    attrs: dict[str, Any]
    definition: Any
    waits_for: tuple[Node, ...]

    @property
    def control_inputs(self) -> list[Node]:
        """The operations that must have run before this one, besides those that give its inputs."""
        return list(self.waits_for)

    @property
    def _control_outputs(self) -> tuple[Node, ...]:
        return tuple(node for node in self.graph.nodes if self in node.waits_for)

    @property
    def node_def(self) -> Any:
        """The operation as a `NodeDef`."""
        return tf.Graph._node_def(self)

    def values(self) -> tuple[SymbolicTensor, ...]:
        return self.outputs

    def get_attr(self, name: str) -> Any:
        """An attribute's value: strings as bytes, shapes and tensors as their messages."""
        return tf.Graph._attr_of(self, name)

    def run(self, feed_dict: Any = None, session: Any = None) -> None:
        """Runs the operation in `session`, or else in the default one."""
        self.graph._run_in(session, self, feed_dict)

    def _update_input(self, index: int, tensor: SymbolicTensor) -> None:
        self.graph._editor().update_input(self, index, tensor)

    def _add_control_input(self, op: Node) -> None:
        self.graph._editor().add_control_input(self, op)

    def _add_control_inputs(self, ops: Iterable[Node]) -> None:
        for op in ops:
            self._add_control_input(op)

    def _set_attr(self, attr_name: str, attr_value: Any) -> None:
        self.graph._editor().set_attr(self, attr_name, attr_value)

    def _set_device(self, device: Any) -> None:
        self.graph._editor().set_device(self, device)


class GraphAccess:
    is_dataflow = False
    """Whether only what is fetched runs. Otherwise every stateful node does."""
    keeps_state = False
    """Whether the variables and tables that are made in it are its nodes, with their state in sessions."""
    make_variable: Callable[..., Any] | None = None
    name: str
    nodes: list[Node]

    if TYPE_CHECKING:

        def lineage(self) -> Iterator[Graph]: ...
        def capture(self, tensor: Any) -> SymbolicTensor: ...
        def as_default(self) -> contextlib.AbstractContextManager[Any]: ...

    @property
    def root(self) -> Any:
        """The outermost of the graphs that are being built around this one."""
        *_, outermost = self.lineage()
        return outermost

    @property
    def building_function(self) -> bool:
        return not self.keeps_state

    @property
    def version(self) -> int:
        """A number that grows as operations are added."""
        return len(self.nodes)

    @functools.cached_property
    def _by_name(self) -> dict[str, Node]:
        return {}

    def _find(self, name: str) -> Node | None:
        node = self._by_name.get(name)
        if node is None or node.name != name:
            self._by_name = {each.name: each for each in self.nodes}
        return self._by_name.get(name)

    def get_operation_by_name(self, name: str) -> Any:
        """The operation with this name. Raises KeyError if there is none."""
        if not isinstance(name, str):
            raise TypeError(f"Operation names are strings, not {type(name).__name__}.")
        return self.as_graph_element(name, allow_tensor=False)

    def get_tensor_by_name(self, name: str) -> Any:
        """The tensor called `<op name>:<output index>`. Raises KeyError if there is none."""
        if not isinstance(name, str):
            raise TypeError(f"Tensor names are strings, not {type(name).__name__}.")
        return self.as_graph_element(name, allow_operation=False)

    def as_graph_element(self, obj: Any, allow_tensor: bool = True, allow_operation: bool = True) -> Any:
        """The tensor or operation of this graph that `obj` is, names or stands for."""
        if hasattr(obj, "_as_graph_element"):
            obj = obj._as_graph_element()
        if isinstance(obj, str | bytes):
            name = obj.decode() if isinstance(obj, bytes) else obj
            if ":" in name:
                if not allow_tensor:
                    raise ValueError(f"Name {name!r} appears to refer to a Tensor, not an Operation.")
                return self._tensor_named(name)
            if not allow_operation:
                raise ValueError(
                    f"The name {name!r} refers to an Operation, not a Tensor. "
                    'Tensor names must be of the form "<op_name>:<output_index>".'
                )
            if (node := self._find(name)) is None:
                raise KeyError(f"The name {name!r} refers to an Operation not in the graph.")
            return node
        is_tensor = isinstance(obj, SymbolicTensor)
        if not (allow_tensor if is_tensor else allow_operation and isinstance(obj, NodeAccess)):
            wanted = " or ".join(["Tensor"] * allow_tensor + ["Operation"] * allow_operation)
            raise TypeError(f"Can not convert a {type(obj).__name__} into a {wanted}.")
        if obj.graph is not self:
            raise ValueError(f"{obj!r} is not an element of this graph.")
        return obj

    def _tensor_named(self, name: str) -> SymbolicTensor:
        op_name, _, index = name.partition(":")
        if not index.isdecimal():
            raise ValueError(f'The name {name!r} is not of the form "<op_name>:<output_index>".')
        missing = f"The name {name!r} refers to a Tensor which does not exist. The operation, {op_name!r},"
        if (node := self._find(op_name)) is None:
            raise KeyError(f"{missing} does not exist in the graph.")
        if int(index) >= len(node.outputs):
            raise KeyError(f"{missing} exists but only has {len(node.outputs)} outputs.")
        return node.outputs[int(index)]

    @functools.cached_property
    def _collections(self) -> dict[Any, list[Any]]:
        return {}

    @property
    def collections(self) -> list[Any]:
        """The names of the collections."""
        return list(self.root._collections)

    def get_all_collection_keys(self) -> list[str]:
        return [name for name in self.collections if isinstance(name, str)]

    def get_collection_ref(self, name: Any) -> list[Any]:
        """The collection itself, which is made if need be."""
        collection: list[Any] = self.root._collections.setdefault(name, [])
        return collection

    def get_collection(self, name: Any, scope: str | None = None) -> list[Any]:
        """A copy of a collection; with `scope`, of the items whose `name` starts with that pattern."""
        items = self.root._collections.get(name, ())
        if scope is None:
            return list(items)
        return [item for item in items if hasattr(item, "name") and re.match(scope, item.name)]

    def add_to_collection(self, name: Any, value: Any) -> None:
        self.root._check_not_finalized()
        self.get_collection_ref(name).append(value)

    def add_to_collections(self, names: Any, value: Any) -> None:
        for name in [names] if isinstance(names, str) else dict.fromkeys(names):
            self.add_to_collection(name, value)

    def clear_collection(self, name: Any) -> None:
        self.root._check_not_finalized()
        self.root._collections.pop(name, None)

    def _check_not_finalized(self) -> None:
        """Only a graph that was built for a session can be finalized."""

    def name_scope(self, name: str | None) -> contextlib.AbstractContextManager[str]:
        """A block in which the names of new operations start with `name/`."""
        return tf.name_scope(name or "")

    def get_name_scope(self) -> str:
        return tf.get_current_name_scope()

    def device(self, device_name_or_function: Any) -> contextlib.AbstractContextManager[Any]:
        """A block whose operations are given a device."""
        return tf.device(device_name_or_function)

    def control_dependencies(self, control_inputs: Any) -> contextlib.AbstractContextManager[Any]:
        """A block whose operations run after `control_inputs`."""
        root = self.root
        if root.is_dataflow and control_inputs:
            # Program order covers this graph's own nodes. The others are waited for through an input.
            outside = [op for op in root._operations_of(control_inputs) if op.graph is root]
            if outside:
                with overridden(graph=root, handler=root), root.control_dependencies(outside):
                    done = convert_to_tensor(0.0)
                self.capture(done)
        return contextlib.nullcontext()

    def as_graph_def(
        self, from_version: int | None = None, add_shapes: bool = False, use_pybind11_proto: bool = False
    ) -> Any:
        """The graph as a `GraphDef`."""
        return tf.Graph._graph_def(self, add_shapes)

    # Keras 2 asks every graph for the next four.
    def _get_control_flow_context(self) -> None:
        """None: branches and loops are graphs of their own."""

    def _apply_device_functions(self, op: Any) -> None:
        op._set_device_from_string(state.device)

    @property
    def _graph_key(self) -> int:
        return id(self.root)

    @property
    def _variable_creator_stack(self) -> Any:
        return tf.Graph._variable_creators()

    def _editor(self) -> Any:
        raise NotImplementedError(f"The operations of the traced function `{self.name}` cannot be changed.")

    def _run_in(self, session: Any, element: Any, feed_dict: Any) -> Any:
        session = session or tf.compat.v1.get_default_session()
        if session is None:
            raise ValueError(
                f"Cannot evaluate {element!r}: No default session is registered. "
                "Use `with sess.as_default()` or pass `session=sess`."
            )
        if session.graph is not self:
            raise ValueError(f"Cannot evaluate {element!r}: its graph is different from the session's graph.")
        return session.run(element, feed_dict)
