"""Calling a traced graph, in whatever context the caller is in."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from everflow._src.autodiff.gradients import dense
from everflow._src.autodiff.tape import record_composite, watched_inputs
from everflow._src.core import dtypes
from everflow._src.core.call_sites import inline
from everflow._src.core.graph import Graph
from everflow._src.core.op import Op
from everflow._src.core.state import state
from everflow._src.core.tensor import EagerTensor, Tensor
from everflow._src.engines.executable import Executable
from everflow._src.ops.tensor_list import encoded_shape
from everflow._src.ops.tensor_list_bulk import TensorListFromTensor, TensorListStack
from everflow._src.tracing.loop_gradient import stacked_spec
from everflow._src.tracing.recording import (
    Recording,
    Saved,
    add_gradient_argument,
    flat_gradients,
    packed_gradients,
    read_variables,
)
from everflow._src.tracing.subgraphs import add_argument_like, set_outputs, static_of


class _CallOp(Op):
    """A whole graph as one op, for an executor or a device to take. Its results stay where they were made."""

    def execute(self, inputs: Sequence[Any], attrs: dict[str, Any]) -> Sequence[EagerTensor]:
        return attrs["_executable"].run(inputs)


PartitionedCall, StatefulPartitionedCall = (
    _CallOp(
        name,
        "args: *Tin -> output: *Tout",
        numpy=lambda *values, _executable, **attrs: _executable.run_values(values),
        shape=lambda *inputs, f, **attrs: list(map(static_of, f.outputs)),
        stateful=name.startswith("Stateful"),
    )
    for name in ("PartitionedCall", "StatefulPartitionedCall")
)


class GraphCall:
    """Runs a graph eagerly, or inlines it into the graph being traced."""

    def __init__(self, graph: Graph, jit_compile: bool | None = None) -> None:
        self.graph = graph
        self.executable = Executable(graph, jit_compile)
        self._recorded: dict[tuple[bool, ...], _RecordedCall] = {}

    def __call__(self, inputs: Sequence[Any]) -> Sequence[Any]:
        """`inputs` are flat tensors: the arguments, then `graph.captured`."""
        if state.handler is None and not state.recorders:
            return self.executable.run(inputs)
        if state.graph is not None:
            return inline(self.graph, inputs)
        if state.recorders and any(watched := tuple(watched_inputs(inputs))):
            if watched not in self._recorded:
                self._recorded[watched] = _RecordedCall(self.graph, watched, self.executable.jit_compile)
            return self._recorded[watched](inputs)
        return self.unrecorded(inputs)

    def unrecorded(self, inputs: Sequence[Any]) -> Sequence[Any]:
        if state.handler is None:
            return self.executable.run(inputs)
        kinds = tuple(output.dtype for output in self.graph.outputs)
        op = StatefulPartitionedCall if self.graph.stateful else PartitionedCall
        return state.handler.apply(
            op, inputs, {"f": self.graph, "Tout": kinds, "_executable": self.executable}, None
        )


def _stack(items: Any, spec: Any) -> Any:
    if spec is None:
        return items
    return TensorListStack(
        items, encoded_shape(spec.shape[1:]), element_dtype=spec.dtype, num_elements=spec.shape[0]
    )


def _unstack(rows: Tensor | None) -> Any:
    return None if rows is None else TensorListFromTensor(rows, -1)


class _RecordedCall:
    """An eager call that a recorder follows: a graph that also gives residuals, and one backward."""

    def __init__(self, graph: Graph, watched: Sequence[bool], jit_compile: bool | None) -> None:
        self._recording = recording = Recording(graph, watched)
        kept = [*recording.outputs, *recording.residuals]
        # A list cannot enter compiled code, so the residuals of loops go to the backward graph stacked.
        specs = {id(x): stacked_spec(x) for x in recording.residuals if x.dtype is dtypes.variant}
        self._stacked = specs if all(specs.values()) else {}
        with recording.graph.as_default():
            recording.graph.outputs = [_stack(x, self._stacked.get(id(x))) for x in kept]
        self._forward = GraphCall(recording.graph, jit_compile)
        self._followed = [i for i, y in enumerate(kept) if recording.is_watched(y)]
        self._used = sorted(recording.used)
        self._backward: dict[Any, tuple[GraphCall, list[Any]]] = {}

    def __call__(self, inputs: Sequence[Tensor]) -> Sequence[Tensor]:
        outputs = self._forward.unrecorded(inputs)
        count = len(self._recording.outputs)
        saved = [*(inputs[i] for i in self._used), *read_variables(self._recording, inputs), *outputs[count:]]

        def backward(upstream: list[Any], needs: Sequence[bool]) -> list[Any]:
            key = (tuple([g is not None for g in upstream]), tuple(needs))
            if key not in self._backward:
                self._backward[key] = self._traced_backward(*key)
            call, models = self._backward[key]
            given = [dense(g) for g in upstream if g is not None]
            return packed_gradients(models, call([*given, *saved, *call.graph.captured]))

        record_composite(inputs, [outputs[i] for i in self._followed], backward)
        return outputs[:count]

    def _traced_backward(self, present: Sequence[bool], needs: Sequence[bool]) -> tuple[GraphCall, list[Any]]:
        recording = self._recording
        graph = Graph(f"{recording.graph.name}_grad")
        with graph.as_default():
            upstream: list[Any] = [None] * len(recording.graph.outputs)
            for position, is_present in zip(self._followed, present, strict=True):
                if is_present:
                    upstream[position] = add_gradient_argument(graph, recording.graph.outputs[position])
            inputs = {i: add_argument_like(graph, recording.arguments[i]) for i in self._used}
            reads = [add_gradient_argument(graph, recording.arguments[i]) for i in recording.reads]
            count = len(recording.outputs)
            residuals = [add_argument_like(graph, tensor) for tensor in recording.graph.outputs[count:]]
            for i, original in enumerate(recording.residuals):
                if id(original) in self._stacked:
                    residuals[i], upstream[count + i] = _unstack(residuals[i]), _unstack(upstream[count + i])
            results = recording.gradients(
                upstream, needs, Saved(recording, inputs, reads, residuals.__getitem__)
            )
            set_outputs(graph, flat_gradients(results))
        return GraphCall(graph, self._forward.executable.jit_compile), results
