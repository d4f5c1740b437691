"""`compat.v1.wrap_function`: code that builds a graph, as a function for eager callers."""

from __future__ import annotations

import functools
from collections.abc import Callable, Sequence
from typing import Any

import everflow as tf
from everflow._src.core import nest
from everflow._src.core.exports import export
from everflow._src.core.graph import Node
from everflow._src.core.specs import TensorSpec
from everflow._src.core.state import overridden
from everflow._src.core.trackable import TrackableFunction
from everflow._src.ops.variables import Variable
from everflow._src.tracing.concrete import name_of, trace_with_specs
from everflow._src.v1.graph import Graph
from everflow._src.v1.graph_variables import collect
from everflow._src.v1.pruning import GraphState


class _WrappedGraph(Graph):
    """Its variables are eager ones, which have their values at once."""

    keeps_state = False

    def make_variable(self, collections: Any, **options: Any) -> Any:  # type: ignore[override]
        options["name"] = f"{self.unique_name(options.get('name') or 'Variable')}/"
        variable = type.__call__(Variable, **options)
        collect(variable, collections)
        return variable


class WrappedFunction(TrackableFunction):
    """Part of a graph, from some of its tensors to others."""

    def __init__(self, state: GraphState, feeds: Any, fetches: Any) -> None:
        self.graph: Any = state.graph
        self._state = state
        self.inputs = [self._element(feed, False) for feed in nest.flatten(feeds, expand_composites=True)]
        self._fetches = fetches
        self._elements = [
            self._element(fetch, True) for fetch in nest.flatten(fetches, expand_composites=True)
        ]
        self.outputs = [element for element in self._elements if tf.is_tensor(element)]
        self.structured_outputs = self._packed([x if tf.is_tensor(x) else None for x in self._elements])

    def _element(self, item: Any, is_fetch: bool) -> Any:
        if item is None and is_fetch:
            return None
        if isinstance(item, Variable) and not hasattr(item, "_as_graph_element"):
            with self.graph.as_default():
                item = item.read_value()
        return self.graph.as_graph_element(item, allow_operation=is_fetch)

    def _packed(self, values: list[Any]) -> Any:
        return nest.pack_sequence_as(self._fetches, values, expand_composites=True)

    @functools.cached_property
    def _as_concrete_function(self) -> Any:
        """What a call runs, and what a SavedModel stores."""

        def pruned(*arguments: Any) -> Any:
            operations = [element for element in self._elements if isinstance(element, Node)]
            feeds = dict(zip(map(id, self.inputs), arguments, strict=True))
            results = iter(self._state.apply([*self.outputs, *operations], feeds))
            return self._packed([next(results) if tf.is_tensor(x) else None for x in self._elements])

        specs = [TensorSpec(tensor.shape, tensor.dtype, tensor.op.name) for tensor in self.inputs]
        with overridden(graph=None, handler=None, recorders=()):
            return trace_with_specs(pruned, specs, self.graph.name, autograph=False)

    def __call__(self, /, *args: Any, **kwargs: Any) -> Any:
        given = nest.flatten(args, expand_composites=True)
        names = [tensor.op.name for tensor in self.inputs[len(given) :]]
        if len(given) > len(self.inputs) or set(names) != set(kwargs):
            wanted = [tensor.op.name for tensor in self.inputs]
            raise TypeError(
                f"`{self.graph.name}` takes {wanted}, got {len(given)} arguments and {list(kwargs)}."
            )
        values = zip([*given, *map(kwargs.get, names)], self.inputs, strict=True)
        return self._as_concrete_function(*(tf.convert_to_tensor(x, like.dtype) for x, like in values))

    @property
    def variables(self) -> tuple[Any, ...]:
        return tuple(self.graph.created_variables)

    @property
    def trainable_variables(self) -> tuple[Any, ...]:
        return tuple(variable for variable in self.variables if variable.trainable)

    def prune(
        self, feeds: Any, fetches: Any, name: str | None = None, input_signature: Any = None
    ) -> WrappedFunction:
        """A function from the tensors `feeds` to `fetches`, which runs only what those need."""
        return WrappedFunction(self._state, feeds, fetches)


@export("compat.v1.wrap_function")
def wrap_function(
    fn: Callable[..., Any], signature: Sequence[Any], name: str | None = None
) -> WrappedFunction:
    """Calls `fn` once, with a placeholder for each spec in `signature`, and gives its graph as a function."""
    graph = _WrappedGraph()
    graph.name = name or name_of(fn)

    def stand_in(spec: Any) -> Any:
        if not isinstance(spec, TensorSpec):
            return spec
        return graph.add_argument(spec.dtype, spec.shape, name=spec.name or f"args_{len(graph.arguments)}")

    def as_result(value: Any) -> Any:
        return (
            value if value is None or isinstance(value, Node) else graph.capture(tf.convert_to_tensor(value))
        )

    with graph.as_default():
        returned = fn(*nest.map_structure(stand_in, list(signature), expand_composites=True))
        results = nest.map_structure(as_result, returned, expand_composites=True)
    # As in a session, a call runs only what its results need.
    return WrappedFunction(GraphState(graph), graph.arguments, results)
