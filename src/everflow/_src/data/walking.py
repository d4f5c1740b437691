"""Walks a pipeline's description, in an order that is the same whenever it is built the same way."""

from __future__ import annotations

from collections.abc import Iterator
from typing import Any

from everflow._src.core.replay import nested_nodes
from everflow._src.data.building import Recipe
from everflow._src.data.functions import Call, Function
from everflow._src.data.stage import Stage, leaves_of


def walk(value: Any) -> Iterator[Any]:
    """Every stage, call, function, recipe and parameter in `value`, each before what it holds."""
    for item in leaves_of(value):
        yield item
        if isinstance(item, Stage):
            yield from walk(tuple(item.parameters().values()))
        elif isinstance(item, Call):
            yield from walk((item.function, item.captured))
        elif isinstance(item, Recipe):
            yield from walk(tuple(template for _, template in item.parameters))
        elif isinstance(item, Function):
            for node in nested_nodes(item.graph):
                yield from walk(tuple(a for a in node.attrs.values() if isinstance(a, Recipe | Function)))
