"""The default graph, its collections, and the switch between eager execution and building graphs."""

from __future__ import annotations

import contextlib
from typing import Any

import everflow as tf
from everflow._src.core.exports import export
from everflow._src.core.state import state
from everflow._src.v1.graph import Graph

_default = Graph()


@export("compat.v1.get_default_graph")
def get_default_graph() -> Any:
    """The graph that ops are being added to, or else the global one."""
    return state.graph or _default


@export("compat.v1.reset_default_graph")
def reset_default_graph() -> None:
    """Replaces the global graph with an empty one."""
    global _default
    if state.graph not in (None, _default):
        raise AssertionError(
            "Do not use tf.reset_default_graph() to clear nested graphs. "
            "If you need a cleared graph, exit the nesting and create a new graph."
        )
    _default = Graph()
    if state.graph is not None:
        state.graph = state.handler = _default
        state.name_scope = ""


@export("compat.v1.disable_eager_execution")
def disable_eager_execution() -> None:
    """From now on this thread adds its ops to the global graph."""
    if state.graph is None:
        state.eager_context = (state.handler, ())
        state.graph = state.handler = _default


@export("compat.v1.enable_eager_execution")
def enable_eager_execution(config: Any = None, device_policy: Any = None, execution_mode: Any = None) -> None:
    """Undoes `disable_eager_execution`, provided that the global graph is still empty."""
    if device_policy is not None or execution_mode is not None:
        raise NotImplementedError("`device_policy` and `execution_mode` are not supported.")
    if state.graph is None:
        return
    if state.graph is not _default or _default.nodes:
        raise ValueError("tf.enable_eager_execution must be called at program startup.")
    state.graph, state.handler = None, state.eager_context[0]


@export("compat.v1.disable_v2_behavior")
def disable_v2_behavior() -> None:
    """Disables eager execution. Variables, control flow and shapes keep their TensorFlow 2 forms."""
    disable_eager_execution()


@export("compat.v1.enable_v2_behavior", "enable_v2_behavior")  # the second for `compat.v2`
def enable_v2_behavior() -> None:
    """Enables eager execution."""
    enable_eager_execution()


@export("compat.v1.enable_resource_variables")
def enable_resource_variables() -> None:
    """Has variables be resource variables, as all of them are."""


@export("compat.v1.enable_control_flow_v2")
def enable_control_flow_v2() -> None:
    """Has conditionals and loops be single operations, as all of them are."""


@export("compat.v1.enable_v2_tensorshape")
def enable_v2_tensorshape() -> None:
    """Has the items of a shape be integers or None, as they always are."""


@export("compat.v1.resource_variables_enabled")
def resource_variables_enabled() -> bool:
    """True: there is no other kind of variable."""
    return True


@export("compat.v1.control_flow_v2_enabled")
def control_flow_v2_enabled() -> bool:
    """True: there is no other kind of control flow."""
    return True


@export("compat.v1.executing_eagerly_outside_functions")
def executing_eagerly_outside_functions() -> bool:
    """Whether ops run at once outside the functions that are being traced."""
    return state.graph is None or not state.graph.root.keeps_state


@export("compat.v1.add_to_collection")
def add_to_collection(name: Any, value: Any) -> None:
    """Appends to a collection of the default graph."""
    get_default_graph().add_to_collection(name, value)


@export("compat.v1.add_to_collections")
def add_to_collections(names: Any, value: Any) -> None:
    """Appends to several collections of the default graph."""
    get_default_graph().add_to_collections(names, value)


@export("compat.v1.get_collection")
def get_collection(key: Any, scope: str | None = None) -> Any:
    """A copy of a collection of the default graph; with `scope`, of the items whose names match it."""
    return get_default_graph().get_collection(key, scope)


@export("compat.v1.get_collection_ref")
def get_collection_ref(key: Any) -> Any:
    """A collection of the default graph itself."""
    return get_default_graph().get_collection_ref(key)


@export("compat.v1.device")
def device(device_name_or_function: Any) -> Any:
    """Places a block's ops: by name or, in a graph, by a function of each operation."""
    return (state.graph or tf).device(device_name_or_function)


@export("compat.v1.name_scope")
class name_scope:
    """A block in which names start with `name/`, or `default_name/`. With neither they have no prefix."""

    def __init__(self, name: str | None, default_name: str | None = None, values: Any = None) -> None:
        if not (default_name is None or isinstance(default_name, str)):
            raise TypeError(f"`default_name` must be a string, got {default_name!r}. Was `values=` meant?")
        self.name = name
        self._scope = tf.name_scope((default_name if name is None else name) or "")

    def __enter__(self) -> str:
        return self._scope.__enter__()

    def __exit__(self, *error: object) -> None:
        self._scope.__exit__(*error)


@export("compat.v1.set_random_seed")
def set_random_seed(seed: Any) -> None:
    """Sets the seed of the default graph, or the global one when executing eagerly."""
    tf.random.set_seed(seed)


def graph_of(element: Any) -> contextlib.AbstractContextManager[Any]:
    """Makes the `tf.Graph` of a tensor or variable the default, unless something is being traced in it."""
    graph = getattr(element, "graph", None)
    if graph is None or not graph.is_dataflow or (state.graph is not None and state.graph.root is graph):
        return contextlib.nullcontext()
    context: contextlib.AbstractContextManager[Any] = graph.as_default()
    return context
