"""Gradients through `While`: the loop pushes residuals onto lists, and a second loop walks them backwards."""

from __future__ import annotations

import itertools
from collections.abc import Callable, Sequence
from typing import Any

import everflow as tf
from everflow._src.autodiff.gradients import DIFFERENTIABLE, dense, zero_gradient
from everflow._src.autodiff.tape import record_composite
from everflow._src.core import dtypes
from everflow._src.core.graph import Graph
from everflow._src.core.op import no_gradient
from everflow._src.core.replay import replay
from everflow._src.core.shapes import TensorShape
from everflow._src.core.specs import TensorSpec
from everflow._src.core.state import overridden, state
from everflow._src.core.tensor import SymbolicTensor, Tensor
from everflow._src.ops.tensor_list import TensorListGetItem, TensorListPushBack, empty_list, encoded_shape
from everflow._src.tracing.control_ops import While, emit_loop
from everflow._src.tracing.loop_analysis import count_trips, find_counters, list_updates
from everflow._src.tracing.loop_sums import Carried, running_sum
from everflow._src.tracing.recording import Pullback, Recording, Saved, read_variables
from everflow._src.tracing.subgraphs import add_argument_like, derived, passed_through, set_outputs

_SCALAR = TensorShape([])


def _reached(body: Graph, marked: Sequence[bool]) -> list[bool]:
    """The loop's inputs that may, after some iterations, depend differentiably on the marked ones."""
    marked = [mark and x.dtype in DIFFERENTIABLE for x, mark in zip(body.inputs, marked, strict=True)]
    while True:
        found = {id(x) for x in itertools.compress(body.inputs, marked)}
        for node in body.nodes:
            if node.definition.grad is not no_gradient and not found.isdisjoint(map(id, node.inputs)):
                found.update(id(y) for y in node.outputs if y.dtype in DIFFERENTIABLE)
        grown = [mark or id(y) in found for y, mark in zip(body.outputs, marked, strict=True)]
        if grown == marked:
            return marked
        marked = grown


class _RecordedLoop:
    """A loop that also carries a count of its iterations, then a list for each residual."""

    def __init__(self, test: Graph, body: Graph, watched: Sequence[bool]) -> None:
        self.source = body
        self.invariant = passed_through(body)
        self.watched = _reached(body, watched)
        self.variables = [i for i, mark in enumerate(self.watched) if mark and not self.invariant[i]]
        self.recording = recording = Recording(body, self.watched, self.invariant, [test])
        for i in self.variables:
            # A list that is only updated always gets a gradient, so it never needs zeros in place of one.
            if list_updates(body, i) is None:
                recording.keep_like(recording.arguments[i])

        self.body = recording.graph
        with self.body.as_default():
            count = self.body.add_argument(dtypes.int32, _SCALAR, name="count") + 1
            lists = [
                TensorListPushBack(
                    self.body.add_argument(dtypes.variant, _SCALAR, name="residuals"), residual
                )
                for residual in recording.residuals
            ]
        self.body.outputs = [*recording.outputs, count, *lists]
        self.test = Graph(test.name)
        with self.test.as_default():
            arguments = [add_argument_like(self.test, old) for old in self.body.arguments]
            self.test.outputs = replay(test, arguments[: len(watched)])


def differentiate_loop(
    inputs: Sequence[Tensor],
    watched: Sequence[bool],
    name: str | None,
    cond: Graph,
    body: Graph,
    **attrs: Any,
) -> Sequence[Tensor]:
    loop = derived(body, (cond, *watched), lambda: _RecordedLoop(cond, body, watched))
    recording = loop.recording
    with overridden(recorders=()):
        start = [tf.constant(0), *(empty_list(residual.dtype) for residual in recording.residuals)]
        results = While(*inputs, *start, cond=loop.test, body=loop.body, name=name, **attrs)
    outputs = [x if is_same else y for x, y, is_same in zip(inputs, results, loop.invariant, strict=False)]
    count, *lists = results[len(inputs) :]
    reads = read_variables(recording, inputs)
    trips = count_trips(cond, find_counters(body, inputs))
    if trips.is_exact:
        count = tf.constant(trips.most)
        for items, residual in zip(lists, recording.residuals, strict=True):
            if residual.dtype.size and residual.shape.is_fully_defined():
                vars(items)["_stacked"] = TensorSpec([trips.most, *residual.shape], residual.dtype)

    backward = _BackwardLoop(loop, inputs, outputs, count, lists, reads, f"{name or 'while'}_grad")
    finals = [outputs[i] for i in loop.variables]
    saved = [count, *lists, *reads, *(inputs[i] for i in sorted(recording.used))]
    likes = [
        *finals,
        *(x for x, mark, is_same in zip(inputs, watched, loop.invariant, strict=True) if mark and is_same),
    ]
    record_composite(
        inputs, [*finals, *(lists[i] for i in backward.followed)], Pullback(backward, saved, likes)
    )
    return outputs


def stacked_spec(residuals: Tensor) -> TensorSpec | None:
    """The spec of a loop's list of residuals as one tensor, if tracing could tell it."""
    return vars(residuals).get("_stacked")


class _BackwardLoop:
    """A loop's `backward`. It takes the gradients of the variables, then those of the followed lists."""

    def __init__(
        self,
        loop: _RecordedLoop,
        inputs: Sequence[Tensor],
        outputs: Sequence[Tensor],
        count: Tensor,
        lists: Sequence[Tensor],
        reads: Sequence[Tensor],
        name: str,
    ) -> None:
        self._loop, self._recording = loop, loop.recording
        self._inputs, self._outputs = inputs, outputs
        self._count, self._lists, self._reads, self._name = count, lists, reads, name
        self.followed = [i for i, x in enumerate(loop.recording.residuals) if loop.recording.is_watched(x)]

    def __call__(self, upstream: list[Any], needs: Sequence[bool]) -> list[Any]:
        loop = self._loop
        sources = _reached(loop.source, needs)
        given = zip(loop.variables, upstream, strict=False)
        of_finals = {i: dense(g) for i, g in given if g is not None and sources[i]}
        given = zip(self.followed, upstream[len(loop.variables) :], strict=True)
        of_lists = {i: g for i, g in given if g is not None}
        variables = self._variables_with_gradients(set(of_finals), of_lists, sources)

        carried = Carried(Graph(f"{self._name}_body", state.graph))
        with carried.graph.as_default():
            finishers = self._trace_step(carried, variables, of_finals, of_lists, sources)
        test = Graph(f"{self._name}_cond", state.graph)
        with test.as_default():
            remaining, *_ = (add_argument_like(test, old) for old in carried.graph.arguments)
            set_outputs(test, [remaining > 0])
        set_outputs(carried.graph, carried.following)
        finals = emit_loop(test, carried.graph, [make() for make in carried.starts], self._name)
        return [finishers[i](finals) if needed and i in finishers else None for i, needed in enumerate(needs)]

    def _variables_with_gradients(self, found: set[int], of_lists: Any, sources: Sequence[bool]) -> list[int]:
        """A gradient of one variable in one iteration may give others one in the iteration before."""
        while True:
            present = [i in found for i in range(len(self._inputs))]
            present += [i in of_lists for i in range(len(self._lists))]
            results = self._recording.backward(present, sources).results
            more = {i for i in self._loop.variables if results[i] is not None}
            if more <= found:
                return sorted(found)
            found |= more

    def _trace_step(
        self,
        carried: Carried,
        variables: Sequence[int],
        of_finals: dict[int, Tensor],
        of_lists: dict[int, Tensor],
        sources: Sequence[bool],
    ) -> dict[int, Callable[[Sequence[Tensor]], Any]]:
        """Fills the body. For each input with a gradient, gives how that follows from the loop's results."""
        recording = self._recording
        slot, remaining = carried.add(dtypes.int32, _SCALAR, lambda: self._count)
        index = carried.following[slot] = remaining - 1
        saved = Saved(
            recording,
            self._inputs,
            self._reads,
            lambda i: _item(self._lists[i], index, recording.residuals[i]),
        )

        slots: dict[int, int] = {}
        upstream: list[Any] = [None] * (len(self._inputs) + len(self._lists))
        for i in variables:
            slots[i], upstream[i] = carried.add_gradient(
                recording.arguments[i],
                lambda i=i: of_finals[i] if i in of_finals else zero_gradient(self._outputs[i]),
            )
        for i, gradients in of_lists.items():
            upstream[len(self._inputs) + i] = _item(gradients, index, recording.residuals[i])

        finishers: dict[int, Callable[..., Any]] = {}
        for i, gradient in enumerate(recording.gradients(upstream, sources, saved)):
            if i in slots:
                is_cut = gradient is None
                carried.following[slots[i]] = (
                    zero_gradient(saved.value_of(recording.arguments[i])) if is_cut else dense(gradient)
                )
                finishers[i] = lambda finals, i=i: _shaped_like(finals[slots[i]], self._inputs[i])
            elif gradient is not None:
                finishers[i] = running_sum(carried, gradient, self._inputs[i])
        return finishers


def _item(items: Tensor, index: Tensor, like: Tensor) -> Tensor:
    item = TensorListGetItem(items, index, encoded_shape(like.shape), element_dtype=like.dtype)
    if like.dtype is dtypes.resource:
        item._handle = like._handle  # type: ignore[attr-defined]
    return item


def _shaped_like(gradient: Tensor, source: Tensor) -> Tensor:
    if isinstance(gradient, SymbolicTensor) and source.dtype is not dtypes.resource:
        gradient.set_shape(source.shape)
    return gradient
