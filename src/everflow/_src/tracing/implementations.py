"""Functions that say, with `experimental_attributes`, that they are two implementations of one thing.

A library calls the general one, and then adds the one for the CPU to the graph. The second then gives the
results of that call. It matters where the two differ, as samplers do in what they draw from a seed.
"""

from __future__ import annotations

import functools
from collections.abc import Callable, Mapping, Sequence
from typing import Any, NamedTuple

from everflow._src.core.graph import Graph
from everflow._src.core.replay import replay
from everflow._src.core.state import overridden, state
from everflow._src.core.static import fold
from everflow._src.ops.identity import Identity

Run = Callable[[Sequence[Any]], Sequence[Any]]


class _Call(NamedTuple):
    api: str
    arguments: Sequence[Any]
    results: list[Any]
    node_count: int


# Kept on the graph that is being traced, as a call's tensors refer to it.
_LAST_CALL = "_replaceable_call"


def replaceable(run: Run, graph: Graph, attributes: Mapping[str, Any]) -> Run:
    """`run`, which notes each traced call if the function is the general implementation of something."""
    api = attributes.get("api_implements")
    if api is None or graph.stateful:  # what a stateful call has done cannot be taken back
        return run

    def noting(inputs: Sequence[Any]) -> Sequence[Any]:
        outer, results = state.graph, run(inputs)
        if outer is None or outer.is_dataflow:
            return results
        results = [Identity(result) for result in results]
        vars(outer)[_LAST_CALL] = _Call(api, inputs[: len(graph.arguments)], results, len(outer.nodes))
        return results

    return noting


def offer(graph: Graph, attributes: Mapping[str, Any]) -> None:
    """Has `graph` give the results of the call just traced, if it is that call's version for the CPU."""
    outer = state.graph
    if outer is None or attributes.get("api_preferred_device") != "CPU":
        return
    call = vars(outer).pop(_LAST_CALL, None)
    if call is None or (call.api, call.node_count) != (attributes.get("api_implements"), len(outer.nodes)):
        return
    if not (_fit(call.arguments, graph.arguments) and _fit(call.results, graph.outputs)):
        return
    with overridden(recorders=()):
        replacements = replay(graph, [*call.arguments, *graph.captured])
    for result, replacement in zip(call.results, replacements, strict=True):
        node = result.op
        node.inputs = (outer.capture(replacement),)
        outer.nodes.remove(node)
        outer.nodes.append(node)
        result._known = result._known_mask = None
        fold(node)


def is_never_chosen(attributes: Mapping[str, Any] | None) -> bool:
    """Whether a function is being offered to the current trace as the version for another device."""
    if state.graph is None or not attributes or "api_implements" not in attributes:
        return False
    return attributes.get("api_preferred_device", "CPU") != "CPU"


class Untraced:
    """Stands for such a function's trace, which is made only if it is used. It may need cuDNN's ops."""

    def __init__(self, trace: Callable[[], Any]) -> None:
        self._trace = functools.cache(trace)

    def add_to_graph(self, g: Any = None, overwrite: bool = False) -> None:
        """Leaves the general implementation in place."""

    add_gradient_functions_to_graph = add_to_graph

    def __call__(self, /, *args: Any, **kwargs: Any) -> Any:
        return self._trace()(*args, **kwargs)

    def __getattr__(self, name: str) -> Any:
        return getattr(self._trace(), name)


def _fit(these: Sequence[Any], those: Sequence[Any]) -> bool:
    return len(these) == len(those) and all(
        a.dtype is b.dtype and a.shape.is_compatible_with(b.shape) for a, b in zip(these, those, strict=True)
    )
