"""A run of a graph's nodes that are all on one device, as a function of its own."""

from __future__ import annotations

import copy
import functools
from collections.abc import Callable, Sequence
from typing import Any

from everflow._src.core.conversion import from_array
from everflow._src.core.graph import Graph, Node
from everflow._src.core.replay import apply_node, replay, trace
from everflow._src.core.state import overridden
from everflow._src.core.static import static_value
from everflow._src.core.tensor import EagerTensor, SymbolicTensor
from everflow._src.distribute.remote import tensors
from everflow._src.distribute.remote.cluster import Cluster, is_local, seeded_streams
from everflow._src.distribute.remote.packed import part_on
from everflow._src.distribute.remote.sessions import Held
from everflow._src.engines.analysis import is_known
from everflow._src.engines.executable import Executable
from everflow._src.runtime.placement import placed


class Piece:
    """Takes the values of `inputs` and gives those of `outputs`, which are tensors of the whole graph."""

    def __init__(self, cluster: Cluster, device: str) -> None:
        self.device = device
        self.nodes: list[Node] = []
        self.inputs: list[SymbolicTensor] = []
        self.outputs: list[SymbolicTensor] = []
        self._cluster = cluster
        self._defined: Held | None = None

    def finish(
        self, name: str, origin_of: Callable[[SymbolicTensor], SymbolicTensor], jit: bool | None
    ) -> None:
        """Makes the graph, once `nodes`, `inputs` and `outputs` are complete."""

        def apply_all(*arguments: Any) -> list[Any]:
            values = dict(zip(map(id, self.inputs), arguments, strict=True))
            for node in self.nodes:
                sources = list(map(origin_of, node.inputs))
                given = [
                    from_array(static_value(x), x.dtype) if is_known(x) else values[id(x)] for x in sources
                ]
                with overridden(origin=node.origin):
                    values.update(zip(map(id, node.outputs), _apply_forward(node, given), strict=True))
            return [values[id(tensor)] for tensor in self.outputs]

        with overridden(device="", graph=None):
            graph = trace(apply_all, self.inputs, name)
        self._executable = Executable(graph, jit)
        self._streams = list({id(stream): stream for stream in seeded_streams([graph])}.values())

    def __call__(self, inputs: Sequence[EagerTensor]) -> Sequence[EagerTensor]:
        inputs = [part_on(self.device, tensor) for tensor in inputs]
        if is_local(self.device):
            with overridden(device=self.device):
                return [placed(tensor, self.device) for tensor in self._executable.run(inputs)]
        session, defined = self._cluster.session(self.device), self._defined
        if defined is None or defined.session is not session:
            defined, executable = Held(session), self._executable
            session.ask(
                "define", defined.key, executable.graph, executable.jit_compile, self._streams, uses=defined
            )
            self._defined = defined
        kinds = [tensor.dtype for tensor in self.outputs]
        return tensors.run(session, "run_function", defined.key, self._streams, self.device, inputs, kinds)


def _apply_forward(node: Node, inputs: list[Any]) -> Sequence[Any]:
    """As `apply_node`, less the Python functions of custom gradients, which must not travel."""
    if node.type == "_CustomGradient":
        return inputs[: len(node.outputs)]
    if any(map(_has_custom_gradient, node.subgraphs)):
        node = copy.copy(node)
        node.attrs = {name: _forward_only(value) for name, value in node.attrs.items()}
    return apply_node(node, inputs)


def _has_custom_gradient(graph: Graph) -> bool:
    return any(
        node.type == "_CustomGradient" or any(map(_has_custom_gradient, node.subgraphs))
        for node in graph.nodes
    )


def _forward_only(value: Any) -> Any:
    if type(value) is tuple:
        return tuple(map(_forward_only, value))
    if not isinstance(value, Graph):
        return value
    forward = functools.partial(replay, value, apply=_apply_forward)
    return trace(lambda *inputs: forward(inputs), value.inputs, value.name)
