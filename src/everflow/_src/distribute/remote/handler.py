"""The handler that takes every eager op once this process knows of a cluster."""

from __future__ import annotations

import functools
from collections.abc import Callable, Sequence
from typing import Any

from everflow._src.core import dtypes, errors
from everflow._src.core.handles import Cell, Handle, Opaque
from everflow._src.core.op import Op
from everflow._src.core.state import merged_device, overridden, state
from everflow._src.core.tensor import HOST_DEVICE, EagerTensor, Tensor, wrap
from everflow._src.distribute.remote import tensors
from everflow._src.distribute.remote.cluster import Cluster, can_travel, home_of, is_local, seeded_streams
from everflow._src.distribute.remote.packed import part_on
from everflow._src.distribute.remote.plans import Plan
from everflow._src.ops.resources import ReadVariableOp
from everflow._src.runtime.context import EagerHandler
from everflow._src.runtime.executor import PendingTensor
from everflow._src.runtime.placement import execute_on, placed
from everflow._src.tracing.call import PartitionedCall, StatefulPartitionedCall
from everflow._src.tracing.subgraphs import derived


class ClusterHandler(EagerHandler):
    takes_every_op = True  # an op on a remote variable goes there from any scope

    def __init__(self) -> None:
        self.cluster = Cluster({})

    def plan(
        self, op: Op, inputs: Sequence[Any], attrs: dict[str, Any]
    ) -> tuple[str, Callable[[], Sequence[EagerTensor]]]:
        cluster, request = self.cluster, state.device
        asked = cluster.resolve(request)
        if op is PartitionedCall or op is StatefulPartitionedCall:
            return asked, functools.partial(_call, cluster, request, op, inputs, attrs)
        homes = [home_of(tensor) for tensor in inputs]
        if is_local(asked) and {None, HOST_DEVICE}.issuperset(homes):
            return asked, functools.partial(execute_on, asked, op, inputs, attrs)
        try:
            kinds = op.output_dtypes(inputs, attrs)
        except TypeError as error:
            raise errors.fail(errors.InvalidArgumentError, str(error)) from None
        device = cluster.place(request, homes, can_travel(op, attrs, [x.dtype for x in inputs], kinds))
        run = functools.partial(_execute, cluster, device, op, inputs, attrs, kinds)
        if op is ReadVariableOp and device != asked:
            return asked, lambda: [_moved(cluster, asked, run()[0])]
        return device, run

    def constant(self, tensor: EagerTensor, name: str | None) -> Tensor:
        if isinstance(tensor._value, Opaque):
            return tensor
        return _moved(self.cluster, self.cluster.resolve(state.device), tensor)

    def place_variable(self, first: EagerTensor, handle: Handle) -> tuple[str, Tensor]:
        """The device and the handle of a new variable. `tf.Variable` calls it."""
        device = self.cluster.resolve(merged_device(state.caller_device, state.device))
        first = part_on(device, _settled(first))
        if is_local(device):
            return device, wrap(Cell(first._value, handle), dtypes.resource)
        return device, tensors.new_variable(self.cluster.session(device), device, first, handle)


def _settled(tensor: EagerTensor) -> EagerTensor:
    return tensor._result() if isinstance(tensor, PendingTensor) else tensor


def _moved(cluster: Cluster, device: str, tensor: EagerTensor) -> EagerTensor:
    if is_local(device):
        return placed(wrap(tensor._value, tensor.dtype), device)
    return tensors.copied_to(cluster.session(device), device, tensor)


def _execute(
    cluster: Cluster, device: str, op: Op, inputs: Sequence[Any], attrs: dict[str, Any], kinds: Any
) -> Sequence[EagerTensor]:
    inputs = [part_on(device, _settled(tensor)) for tensor in inputs]
    if is_local(device):
        return execute_on(device, op, inputs, attrs)
    streams = list(seeded_streams(attrs.values()))
    return tensors.run(
        cluster.session(device), "run_op", (op, attrs, streams), streams, device, inputs, kinds
    )


def _call(
    cluster: Cluster, request: str, op: Op, inputs: Sequence[Any], attrs: dict[str, Any]
) -> Sequence[EagerTensor]:
    inputs = list(map(_settled, inputs))
    graph, jit = attrs["f"], attrs["_executable"].jit_compile
    homes = tuple(map(home_of, inputs))
    with overridden(handler=None, recorders=()):
        plan = derived(
            graph, (cluster, request, homes, jit), lambda: Plan(cluster, graph, request, homes, jit)
        )
        if plan.is_local and is_local(device := cluster.resolve(request)):
            return execute_on(device, op, inputs, attrs)
        return list(map(tensors.twin, plan.run(inputs)))


HANDLER = ClusterHandler()
