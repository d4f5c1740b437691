"""A graph cut into pieces by device. This process runs them in turn, and passes handles between them."""

from __future__ import annotations

import functools
from collections.abc import Sequence
from typing import Any

from everflow._src.core import dtypes, errors
from everflow._src.core.graph import Graph, Node
from everflow._src.core.state import merged_device
from everflow._src.core.static import static_value
from everflow._src.core.tensor import HOST_DEVICE, EagerTensor, SymbolicTensor, wrap
from everflow._src.distribute.remote import tensors
from everflow._src.distribute.remote.cluster import Cluster, can_travel, is_local
from everflow._src.distribute.remote.packed import COMPOSITE_DEVICE
from everflow._src.distribute.remote.pieces import Piece
from everflow._src.engines.analysis import is_known, nodes_to_run
from everflow._src.runtime.placement import placed
from everflow._src.tracing.control_ops import Case, If, While, branches_of, chosen, is_true
from everflow._src.tracing.subgraphs import passed_through


class _Control:
    """A branch or a loop whose inside spans devices. This process takes its decisions."""

    device = None

    def __init__(self, node: Node, plans: Sequence[Plan]) -> None:
        self.nodes = [node]
        self.inputs: list[SymbolicTensor] = []
        self.outputs = list(node.outputs)
        self._op, self._plans = node.definition, plans

    def __call__(self, inputs: Sequence[EagerTensor]) -> Sequence[EagerTensor]:
        if self._op is While:
            test, body = self._plans
            while is_true(test.run(inputs)[0]._array()):
                inputs = body.run(inputs)
            return inputs
        selector, *rest = inputs
        if self._op is If:
            return self._plans[0 if is_true(selector._array()) else 1].run(rest)
        try:
            index = chosen(selector._array(), len(self._plans))
        except ValueError as error:
            raise errors.fail(errors.InvalidArgumentError, f"Case: {error}") from None
        return self._plans[index].run(rest)


class Plan:
    """How a graph runs under the device scope `request`, on inputs that have these `homes`."""

    def __init__(
        self, cluster: Cluster, graph: Graph, request: str, homes: Sequence[str | None], jit: bool | None
    ) -> None:
        self._cluster, self._graph, self._request, self._jit = cluster, graph, request, jit
        self._homes = dict(zip(map(id, graph.inputs), homes, strict=True))
        self._aliases: dict[int, SymbolicTensor] = {}
        self._steps: list[Piece | _Control] = []
        self._step_of: dict[Node, int] = {}
        self._last_write = self._last_effect = 0
        self.devices: set[str] = set()  # of its nodes, at any depth
        for node in nodes_to_run(graph):
            self._add(node)
        self._results = list(map(self._origin, graph.outputs))
        self._constant_devices = {id(x): self._device_of_constant(x) for x in self._results if is_known(x)}
        everywhere = (*self.devices, *self._constant_devices.values())
        self.is_local = COMPOSITE_DEVICE not in homes and all(map(is_local, everywhere))

    def _origin(self, tensor: SymbolicTensor) -> SymbolicTensor:
        return self._aliases.get(id(tensor), tensor)

    def _device_of_constant(self, tensor: SymbolicTensor) -> str:
        while _passed_on(tensor.op):
            tensor = tensor.op.inputs[tensor.value_index]
        return self._cluster.resolve(merged_device(self._request, tensor.op.device))

    def _add(self, node: Node) -> None:
        inputs = list(map(self._origin, node.inputs))
        if _passed_on(node):
            self._aliases.update(zip(map(id, node.outputs), inputs, strict=False))
            return
        request = merged_device(self._request, node.device)
        homes = [self._homes.get(id(tensor)) for tensor in inputs]
        if node.definition in (If, Case, While):
            device = self._add_control(node, inputs, request, homes)
        else:
            takes, gives = ([x.dtype for x in side] for side in (node.inputs, node.outputs))
            device = self._cluster.place(
                request, homes, can_travel(node.definition, node.attrs, takes, gives)
            )
            self._add_to_piece(node, inputs, device)
        self._homes.update({id(x): device for x in node.outputs if x.dtype is dtypes.resource})

    def _add_control(
        self, node: Node, inputs: list[SymbolicTensor], request: str, homes: list[str | None]
    ) -> str:
        is_loop = node.definition is While
        graphs = (node.attrs["cond"], node.attrs["body"]) if is_loop else branches_of(node.attrs)
        plans = [Plan(self._cluster, g, request, homes if is_loop else homes[1:], self._jit) for g in graphs]
        devices = {device for plan in plans for device in plan.devices} or {self._cluster.resolve(request)}
        device = min(devices)
        # Even a resource that it only hands on cannot go to another process.
        if len(devices) == 1 and self._cluster.place(device, homes, True) == device:
            self._add_to_piece(node, inputs, device)
        else:
            self._steps.append(_Control(node, plans))
            self._note(node, len(self._steps) - 1)
            device = HOST_DEVICE
            self.devices |= {*devices, device}
        if is_loop:
            triples = zip(node.outputs, inputs, passed_through(node.attrs["body"]), strict=True)
            self._aliases.update({id(output): source for output, source, is_same in triples if is_same})
        return device

    def _add_to_piece(self, node: Node, inputs: list[SymbolicTensor], device: str) -> None:
        """Joins the earliest piece that it can, so that there are few. Side effects keep their order."""
        after = [self._step_of.get(tensor.op, 0) for tensor in inputs]
        if node.stateful:
            after.append(self._last_write if node.definition.reads_only else self._last_effect)
        candidates = range(max(after, default=0), len(self._steps))
        index = next((i for i in candidates if self._steps[i].device == device), len(self._steps))
        if index == len(self._steps):
            self._steps.append(Piece(self._cluster, device))
        self._steps[index].nodes.append(node)
        self._note(node, index)
        self.devices.add(device)

    def _note(self, node: Node, index: int) -> None:
        self._step_of[node] = index
        if node.stateful:
            self._last_effect = max(self._last_effect, index)
            if not node.definition.reads_only:
                self._last_write = index

    @functools.cached_property
    def _schedule(self) -> list[tuple[Piece | _Control, list[int]]]:
        """The finished steps, each with the values that are not needed after it."""
        needed = {id(tensor) for tensor in self._results}
        schedule = []
        for step in reversed(self._steps):
            sources = [self._origin(tensor) for node in step.nodes for tensor in node.inputs]
            if isinstance(step, Piece):
                own = set(step.nodes)
                step.inputs = list(
                    {id(x): x for x in sources if x.op not in own and not is_known(x)}.values()
                )
                step.outputs = [x for node in step.nodes for x in node.outputs if id(x) in needed]
                step.finish(self._graph.name, self._origin, self._jit)
            else:
                step.inputs = sources
            schedule.append((step, list({id(x) for x in (*step.inputs, *step.outputs)} - needed)))
            needed.update(map(id, step.inputs))
        return schedule[::-1]

    def run(self, inputs: Sequence[EagerTensor]) -> list[EagerTensor]:
        values: dict[int, Any] = dict(zip(map(id, self._graph.inputs), inputs, strict=True))
        for step, finished in self._schedule:
            given = [values[id(x)] if id(x) in values else _constant(x) for x in step.inputs]
            values.update(zip(map(id, step.outputs), step(given), strict=True))
            for key in finished:
                values.pop(key, None)
        return [values[id(x)] if id(x) in values else self._placed_constant(x) for x in self._results]

    def _placed_constant(self, tensor: SymbolicTensor) -> EagerTensor:
        device = self._constant_devices[id(tensor)]
        if is_local(device):
            return placed(_constant(tensor), device)
        return tensors.copied_to(self._cluster.session(device), device, _constant(tensor))


def _constant(tensor: SymbolicTensor) -> EagerTensor:
    return wrap(static_value(tensor), tensor.dtype)


def _passed_on(node: Node) -> bool:
    """Whether its outputs are its first inputs, wherever those are."""
    if node.type == "Identity":
        return not node.device or node.inputs[0].dtype is dtypes.variant
    return node.type == "_CustomGradient"
