"""The users' functions in a pipeline: traced once, then run on elements or on whole blocks."""

from __future__ import annotations

import dataclasses
import functools
from collections.abc import Callable
from typing import Any

from everflow._src.core.dtypes import DType
from everflow._src.core.graph import Graph, Node
from everflow._src.core.replay import nested_nodes
from everflow._src.core.specs import TensorSpec
from everflow._src.core.state import state
from everflow._src.data import debugging
from everflow._src.data.stage import Effects, effects_in
from everflow._src.data.structure import Structure, describe
from everflow._src.tracing.autograph.api import converted

_ONLY_CHECKS = frozenset({"Assert"})


class Function:
    """A traced function of elements. Its graph takes their flat components, then what it captured.

    `arguments` is the structure of one element, which is unpacked if it is a plain tuple. `result` is
    the structure of what the function returns, after `convert` has seen that.
    """

    def __init__(
        self,
        function: Callable[..., Any],
        arguments: Structure,
        name: str,
        convert: Callable[[Any], Any] | None = None,
    ) -> None:
        if not callable(function):
            raise TypeError(f"`{name}` needs a function, but got {function!r}.")
        self.name = name
        self.arguments = arguments

        def call(function: Callable[..., Any], element: Any) -> Any:
            result = function(*(element if type(element) is tuple else (element,)))
            result = tuple(result) if isinstance(result, list) else result
            return result if convert is None else convert(result)

        self.graph = graph = Graph(f"Dataset_{name}", state.graph)
        with graph.as_default():
            element = arguments.pack([graph.add_argument(c.dtype, c.shape) for c in arguments.components])
            result = call(converted(function), element)
            try:
                self.result, tensors = describe(result)
            except (TypeError, ValueError) as error:
                raise TypeError(
                    f"Unsupported return value from the function passed to `{name}`: {error}"
                ) from error
            graph.outputs = [graph.capture(tensor) for tensor in tensors]
        if debugging.is_on():
            eagerly = functools.partial(call, function)
            self.graph = debugging.calling_python(eagerly, arguments, self.result, graph.name)

    @functools.cached_property
    def effects(self) -> Effects:
        return max(map(_node_effects, nested_nodes(self.graph)), default=Effects.NONE)

    def __repr__(self) -> str:
        return f"<function {self.graph.name}>"


@dataclasses.dataclass(frozen=True, eq=False)
class Call:
    """A function with the raw values of what it captured."""

    function: Function
    captured: tuple[Any, ...]

    @property
    def effects(self) -> Effects:
        return max(self.function.effects, effects_in(self.captured))


def is_random(node: Node) -> bool:
    return "_stream" in node.attrs


def _node_effects(node: Node) -> Effects:
    op = node.definition
    # An iterator has its own random streams, so drawing from them early is seen by nobody.
    # Input files are read ahead, as the record sources' are.
    is_unseen = is_random(node) or op.name in _ONLY_CHECKS or op.reads_files
    if not op.stateful or node.subgraphs or is_unseen:
        return effects_in(node.attrs.values())
    return Effects.READS if op.reads_only else Effects.WRITES


def tuple_of(*structures: Structure) -> Structure:
    """The `arguments` of a function that takes several elements."""
    return Structure(tuple(structure.spec for structure in structures))


def require_scalar(function: Function, dtype: DType, what: str) -> None:
    spec = function.result.spec
    if not TensorSpec([], dtype).is_compatible_with(spec):
        raise ValueError(
            f"Invalid `{what}`. It must return a scalar `tf.{dtype.name}` tensor, but it returns {spec}."
        )
