"""Sessions: they hold a graph's state, and run the part of it that is fetched."""

from __future__ import annotations

import contextlib
import copy
import functools
import threading
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Any, Self

import numpy as np

from everflow._src.core import dtypes, log, nest
from everflow._src.core.conversion import to_array
from everflow._src.core.exports import export
from everflow._src.core.graph import Graph, Node
from everflow._src.core.handles import Handle
from everflow._src.core.specs import CompositeTensor
from everflow._src.core.state import overridden, state
from everflow._src.core.tensor import SymbolicTensor, Tensor, wrap
from everflow._src.engines.executable import Executable
from everflow._src.engines.numpy_engine import NumpyProgram
from everflow._src.ops.resources import ReadVariableOp
from everflow._src.v1 import composite_values
from everflow._src.v1.default_graph import get_default_graph
from everflow._src.v1.pruning import GraphState


class _Defaults(threading.local):
    def __init__(self) -> None:
        self.sessions: list[Session] = []
        self.blocks: list[contextlib.ExitStack] = []


_defaults = _Defaults()


@export("compat.v1.get_default_session")
def get_default_session() -> Any:
    """The innermost session that was made this thread's default, or None."""
    return _defaults.sessions[-1] if _defaults.sessions else None


class _Plan:
    """What one combination of fetches and feeds needs, as a graph of its own."""

    def __init__(self, source: GraphState, fetches: Sequence[Any], fed: Sequence[SymbolicTensor]) -> None:
        self._graph = graph = Graph("session_run")
        with graph.as_default(), overridden(device=""):
            feeds = {id(x): graph.add_argument(x.dtype, x.shape, name=x.op.name) for x in fed}
            results = source.apply(fetches, feeds)
            graph.outputs = [graph.capture(_readable(result)) for result in results if result is not None]
        self._captured: list[Any] = graph.captured
        values: list[Any] = [getattr(tensor, "_value", None) for tensor in self._captured]
        self._unset = [value for value in values if hasattr(value, "is_set")]
        self._executable = Executable(graph)

    @functools.cached_property
    def _on_host(self) -> NumpyProgram:
        return NumpyProgram(self._graph)

    def run(self, feeds: list[Any]) -> Sequence[Any]:
        # Compiled code is handed every variable that it may touch, so all must have values.
        self._unset = [cell for cell in self._unset if not cell.is_set]
        with overridden(graph=None, handler=None, recorders=(), device=""):
            return (self._on_host if self._unset else self._executable).run([*feeds, *self._captured])


def _readable(tensor: Any) -> Any:
    """Fetching a variable's handle gives its value."""
    handle = getattr(tensor, "_handle", None) or getattr(getattr(tensor, "_value", None), "handle", None)
    if tensor.dtype is dtypes.resource and isinstance(handle, Handle):
        return ReadVariableOp(tensor, dtype=handle.dtype)
    return tensor


def _fed_value(tensor: SymbolicTensor, value: Any) -> Any:
    if isinstance(value, Tensor):
        raise TypeError(
            f"The value of a feed cannot be a tf.Tensor object, but that for {tensor.name} is {value!r}. "
            "Feed Python scalars, strings, lists or NumPy arrays."
        )
    try:
        is_text = tensor.dtype is dtypes.string
        array = to_array(value, dtypes.string) if is_text else np.array(value, tensor.dtype.numpy)
    except OverflowError as error:
        raise TypeError(f"The value for {tensor.name} does not fit {tensor.dtype.name}: {error}") from None
    if not tensor.shape.is_compatible_with(array.shape):
        raise ValueError(
            f"Cannot feed value of shape {array.shape} for Tensor {tensor.name}, "
            f"which has shape {tensor.shape}"
        )
    return wrap(array, tensor.dtype)


@export("compat.v1.Session")
class Session:
    """Runs parts of a graph, and holds the values of its variables, tables and iterators."""

    def __init__(self, target: str = "", graph: Any = None, config: Any = None) -> None:
        if target:
            raise NotImplementedError(f"Only sessions in this process are supported, not target {target!r}.")
        graph = get_default_graph() if graph is None else graph
        if not isinstance(graph, Graph) or not graph.is_dataflow:
            raise TypeError(
                f"Argument `graph` must be a tf.Graph that is not a function's, but got {graph!r}."
            )
        if config is not None and type(config).__name__ != "ConfigProto":
            raise TypeError(f"Argument `config` must be a tf.ConfigProto, but got {type(config).__name__}.")
        self._graph: Any = graph
        self._state: GraphState | None = GraphState(graph)
        self._plans: dict[tuple[Any, ...], _Plan] = {}
        self._lock = threading.RLock()
        self._known: set[Node] = set()  # the nodes that the graph had at the last run
        self._changes: list[str] = []
        self.graph.sessions.add(self)

    @property
    def graph(self) -> Any:
        return self._graph

    @property
    def graph_def(self) -> Any:
        return self._graph.as_graph_def()

    @property
    def sess_str(self) -> str:
        return ""

    @property
    def _closed(self) -> bool:
        return self._state is None

    def close(self) -> None:
        """Frees the session's state, and fails the runs that wait for its queues."""
        with self._lock:
            if self._state is not None:
                self._state.abandon()
            self._state = None
        self._plans = {}
        self._graph.sessions.discard(self)

    @contextlib.contextmanager
    def as_default(self) -> Iterator[Self]:
        """Within this block `Tensor.eval` and `Operation.run` use this session."""
        _defaults.sessions.append(self)
        try:
            yield self
        finally:
            position = len(_defaults.sessions) - 1 - _defaults.sessions[::-1].index(self)
            del _defaults.sessions[position]

    def __enter__(self) -> Self:
        block = contextlib.ExitStack()
        block.callback(self.close)
        block.enter_context(self._graph.as_default())
        block.enter_context(self.as_default())
        _defaults.blocks.append(block)
        return self

    def __exit__(self, *error: object) -> None:
        _defaults.blocks.pop().close()

    def _note_change(self, node: Node, change: str) -> None:
        """Called before a node changes. One that this session has seen stays for it as it was."""
        with self._lock:
            if node in self._known and self._state is not None:
                self._state.originals.setdefault(node, copy.copy(node))
                self._changes.append(
                    f"Operation '{node.name}' ({node.type}) was changed by {change} after it was run by a "
                    "session. This mutation will have no effect in that session. Either don't modify nodes "
                    "after running them or create a new session."
                )

    def _element(self, item: Any, role: str) -> Any:
        if item is None:
            raise TypeError(
                f"Argument `{role}` = None is invalid: it must be a tensor, an operation or a name."
            )
        try:
            return self._graph.as_graph_element(item, allow_operation=role == "fetch")
        except (TypeError, ValueError, KeyError) as error:
            kind = TypeError if isinstance(error, TypeError) or role != "fetch" else ValueError
            raise kind(f"Argument `{role}` = {item!r} cannot be interpreted as a Tensor. ({error})") from None

    def _feeds(self, feed_dict: Mapping[Any, Any]) -> dict[SymbolicTensor, Any]:
        feeds = {}
        for keys, values in feed_dict.items():
            for key, value in composite_values.fed_parts(keys, values):
                tensor = self._element(key, "feed_dict")
                if not self._graph.is_feedable(tensor):
                    raise ValueError(f"Tensor {tensor.name} may not be fed.")
                feeds[tensor] = _fed_value(tensor, value)
        return feeds

    def _plan(self, fetches: list[Any], fed: list[SymbolicTensor]) -> _Plan:
        with self._lock:
            if self._state is None:
                raise RuntimeError("Attempted to use a closed Session.")
            if not self._graph.nodes:
                raise RuntimeError(
                    "The Session graph is empty. Add operations to the graph before calling run()."
                )
            if len(self._known) != len(self._graph.nodes):
                self._known.update(self._graph.nodes)
            while self._changes:
                log.get_logger().warning("%s", self._changes.pop(0))
            key = (*map(id, fetches), None, *map(id, fed))
            if key not in self._plans:
                for fetch in fetches:
                    if not self._graph.is_fetchable(fetch):
                        raise ValueError(f"Operation {fetch.name} has been marked as not fetchable.")
                self._plans[key] = _Plan(self._state, fetches, fed)
            return self._plans[key]

    def run(self, fetches: Any, feed_dict: Any = None, options: Any = None, run_metadata: Any = None) -> Any:
        """The NumPy values of a nest of tensors, with None for each operation in it."""
        if options is not None or run_metadata is not None:
            raise NotImplementedError("`options` and `run_metadata` are not supported.")
        if self._state is None:
            raise RuntimeError("Attempted to use a closed Session.")
        leaves = nest.flatten(fetches)
        groups = [[self._element(x, "fetch") for x in composite_values.parts(leaf)] for leaf in leaves]
        feeds = self._feeds(feed_dict or {})
        plan = self._plan([element for group in groups for element in group], list(feeds))
        outputs = iter(plan.run(list(feeds.values())))
        results = []
        for leaf, group in zip(leaves, groups, strict=True):
            values = [None if isinstance(element, Node) else next(outputs).numpy() for element in group]
            results.append(
                composite_values.join(leaf, values) if isinstance(leaf, CompositeTensor) else values[0]
            )
        return nest.pack_sequence_as(fetches, results)

    def make_callable(
        self, fetches: Any, feed_list: Any = None, accept_options: bool = False
    ) -> Callable[..., Any]:
        """A function that takes a value for each of `feed_list`, and runs `fetches`."""
        if feed_list is not None and not isinstance(feed_list, list | tuple):
            raise TypeError(f"Argument `feed_list` must be a list or tuple, got {feed_list!r}.")
        for leaf in nest.flatten(fetches):
            for part in composite_values.parts(leaf):
                self._element(part, "fetch")
        return lambda *values, **options: self.run(
            fetches, dict(zip(feed_list or (), values, strict=True)), **options
        )

    def _make_callable_from_options(self, options: Any) -> Callable[..., Any]:
        """How Keras 2 runs its steps in a `tf.Graph`."""
        run = self.make_callable([options.fetch, options.target], options.feed)
        return lambda *values, **run_options: run(*values, **run_options)[0]


@export("compat.v1.InteractiveSession")
class InteractiveSession(Session):
    """A session that is the default from when it is made until it is closed, as is a `graph` given to it."""

    def __init__(self, target: str = "", graph: Any = None, config: Any = None) -> None:
        super().__init__(target, graph, config)
        self._defaults = contextlib.ExitStack()
        self._defaults.enter_context(self.as_default())
        if graph is not None and graph is not state.graph:
            self._defaults.enter_context(graph.as_default())

    def close(self) -> None:
        super().close()
        self._defaults.close()
