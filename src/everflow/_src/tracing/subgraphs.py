"""What branches and loop bodies share: their inputs, and what is statically known of their values."""

from __future__ import annotations

from collections.abc import Callable, Hashable, Iterable, Sequence
from typing import Any, TypeVar

from everflow._src.core.conversion import convert_to_tensor
from everflow._src.core.graph import Graph
from everflow._src.core.handles import Handle
from everflow._src.core.static import Static
from everflow._src.core.tensor import SymbolicTensor, Tensor, handle_of

T = TypeVar("T")


def static_of(tensor: Tensor) -> Static:
    return Static(tensor.shape, handle_of(tensor))


def loosened(handle: Any) -> Any:
    """A handle that stays true of a list whatever is later written to it."""
    return handle.loosened() if hasattr(handle, "loosened") else handle


def joined(a: Static, b: Static) -> Static:
    """What holds of a value that is described by either."""
    shape = a.shape.most_specific_compatible_shape(b.shape)
    if hasattr(a.handle, "joined"):
        return Static(shape, a.handle.joined(b.handle))
    if a.handle != b.handle:
        return Static(shape, None)
    if isinstance(a.handle, Handle) and a.handle.variable is not b.handle.variable:
        return Static(shape, Handle(a.handle.dtype, a.handle.shape))
    return Static(shape, a.handle)


def set_outputs(graph: Graph, results: Iterable[Any]) -> None:
    with graph.as_default():
        graph.outputs = [graph.capture(convert_to_tensor(result)) for result in results]


def share_captures(graphs: Sequence[Graph]) -> list[Tensor]:
    """Gives all the graphs the same trailing arguments in place of captures, and returns what to pass."""
    captured = {id(outside): outside for graph in graphs for outside in graph.captured}
    for graph in graphs:
        own = {id(outside): inside for outside, inside in graph.captures}
        for key, outside in captured.items():
            if key in own:
                graph.arguments.append(own[key])
            else:
                graph.add_argument(outside.dtype, outside.shape, handle_of(outside), "unused")
        graph._captures.clear()
        graph.outer = None
    return list(captured.values())


def add_argument_like(graph: Graph, old: SymbolicTensor) -> SymbolicTensor:
    """A new argument of which as much is known as of `old`."""
    new = graph.add_argument(old.dtype, old.shape, old._handle, old.op.name)
    new._known, new._known_mask = old._known, old._known_mask
    return new


def passed_through(body: Graph) -> list[bool]:
    """For each input of a loop, whether the body hands it on untouched."""
    return [before is after for before, after in zip(body.inputs, body.outputs, strict=True)]


def derived(graph: Graph, key: Hashable, make: Callable[[], T]) -> T:
    """Something worked out from a finished graph, made once and freed with it."""
    cache = vars(graph).setdefault("_derived", {})
    if key not in cache:
        cache[key] = make()
    return cache[key]
