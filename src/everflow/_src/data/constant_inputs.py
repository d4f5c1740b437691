"""Turns `zip(varying, from_tensors(x).repeat()).map(f)` into a map of `varying` that has captured `x`.

That is how Keras feeds arrays. As an input `x` would count towards the size of every element, so that
blocks would hold one each; captured, it is shared by a whole block.
"""

from __future__ import annotations

import copy
from typing import Any

from everflow._src.core.graph import Graph
from everflow._src.core.replay import nested_nodes, replay
from everflow._src.core.state import overridden
from everflow._src.core.tensor import handle_of, wrap
from everflow._src.data.functions import Call, is_random
from everflow._src.data.stage import Stage
from everflow._src.data.stages.sequence import Repeat, Zip
from everflow._src.data.stages.sources import Tensors


def _constant_row(stage: Stage) -> tuple[Any, ...] | None:
    if isinstance(stage, Repeat) and stage.count < 0 and isinstance(stage.input, Tensors):
        return stage.input.components
    return None


def with_constants_captured(source: Stage, call: Call) -> tuple[Stage, Call] | None:
    """The one input of a zip that varies, and the function of it alone. None for any other map."""
    if not isinstance(source, Zip) or call.effects or any(map(is_random, nested_nodes(call.function.graph))):
        return None
    varying = [stage for stage in source.sources if _constant_row(stage) is None]
    if len(varying) != 1 or len(source.sources) == 1:
        return None
    original = call.function.graph
    values: list[Any] = []
    for stage in source.sources:
        values += _constant_row(stage) or [None] * len(stage.structure.components)
    graph = Graph(original.name)
    with overridden(graph=None, handler=None), graph.as_default():
        inputs = [
            graph.add_argument(like.dtype, like.shape, handle_of(like))
            if value is None
            else wrap(value, like.dtype)
            for like, value in zip(original.inputs, [*values, *call.captured], strict=True)
        ]
        try:
            graph.outputs = [graph.capture(tensor) for tensor in replay(original, inputs)]
        except ValueError:  # The values do not fit the function, which each element is to report.
            return None
    function = copy.copy(call.function)
    vars(function).pop("_plan", None)
    function.graph, function.arguments = graph, varying[0].structure
    return varying[0], Call(function, tuple(tensor._value for tensor in graph.captured))  # type: ignore[attr-defined]
