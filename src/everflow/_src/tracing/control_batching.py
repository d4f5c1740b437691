"""`If`, `Case` and `While` on many elements at once.

Where the elements disagree on the way to take, each subgraph gets only the rows that take it. So it cannot
fail, or change state, for an element that would never have reached it.
"""

from __future__ import annotations

import functools
from collections.abc import Sequence
from typing import Any

import everflow as tf
from everflow._src.autodiff.vectorize import NodeBatch, NotVectorizable, Value, stacked, vectorize
from everflow._src.core import dtypes
from everflow._src.core.graph import Graph
from everflow._src.core.lowering import Unmapped
from everflow._src.core.op import Op
from everflow._src.core.replay import trace
from everflow._src.core.shapes import TensorShape
from everflow._src.core.specs import TensorSpec
from everflow._src.core.state import state
from everflow._src.core.tensor import Tensor
from everflow._src.engines.analysis import all_nodes
from everflow._src.tracing.control_ops import FakeParam, If, branches_of, emit_branches, emit_loop
from everflow._src.tracing.subgraphs import passed_through, set_outputs

_HANDLES = (dtypes.variant, dtypes.resource)


def _results(tensors: Sequence[Tensor], mapped: Sequence[bool]) -> list[Any]:
    return [x if is_mapped else Unmapped(x) for x, is_mapped in zip(tensors, mapped, strict=True)]


def _changes_state(graphs: Sequence[Graph]) -> bool:
    ops = (node.definition for graph in graphs for node in all_nodes(graph))
    return any(op.stateful and not op.reads_only for op in ops)


def _on_rows(graph: Graph, values: Sequence[Value], rows: Tensor, loop: bool) -> list[Tensor]:
    """The outputs of the graph for some of the elements."""
    chosen = [Value(tf.gather(x, rows), True) if mapped else Value(x, False) for x, mapped in values]
    count = tf.size(rows)
    results = vectorize(graph, chosen, count, loop)
    return [value.tensor if value.tensor.dtype in _HANDLES else stacked(value, count) for value in results]


def _places(mask: Tensor) -> Tensor:
    return tf.cast(tf.reshape(tf.where(mask), [-1]), dtypes.int32)


def batch_branches(op: Op, batch: NodeBatch, selector: Tensor, *inputs: Tensor, **attrs: Any) -> Any:
    values = list(map(Value, inputs, batch.mapped[1:]))
    rule = _each_its_own_branch if batch.mapped[0] else _all_in_one_branch
    try:
        return rule(op, batch, selector, values, branches_of(attrs))
    except NotVectorizable:
        return NotImplemented


def _all_in_one_branch(
    op: Op, batch: NodeBatch, selector: Tensor, values: Sequence[Value], branches: Sequence[Graph]
) -> Any:
    graphs, rows = [Graph(branch.name, state.graph) for branch in branches], []
    for graph, branch in zip(graphs, branches, strict=True):
        with graph.as_default():
            rows.append(vectorize(branch, values, batch.size, batch.loop))
    mapped = [any(value.mapped for value in column) for column in zip(*rows, strict=True)]
    for graph, row in zip(graphs, rows, strict=True):
        with graph.as_default():
            pairs = zip(row, mapped, strict=True)
            set_outputs(graph, [stacked(value, batch.size) if m else value.tensor for value, m in pairs])
    return _results(emit_branches(op, selector, graphs, batch.node.name), mapped)


def _each_its_own_branch(
    op: Op, batch: NodeBatch, selector: Tensor, values: Sequence[Value], branches: Sequence[Graph]
) -> Any:
    outputs = batch.node.outputs
    if (
        selector.shape.rank != 1
        or selector.dtype is dtypes.string
        or any(y.dtype in _HANDLES or y.shape.rank is None for y in outputs)
        or _changes_state(branches)
    ):
        return NotImplemented
    if op is If:
        taken = tf.where(tf.cast(selector, dtypes.bool_), 0, 1)
    else:
        taken = tf.where((selector >= 0) & (selector < len(branches)), selector, len(branches) - 1)
    places = [_places(tf.equal(taken, number)) for number in range(len(branches))]

    def no_rows() -> list[Tensor]:
        return [tf.zeros([0, *(dim or 0 for dim in y.shape)], y.dtype) for y in outputs]

    # Even on no rows a branch could fail, in its ops on what all the elements share.
    graphs = [
        [
            trace(functools.partial(_on_rows, branch, values, rows, batch.loop), [], branch.name),
            trace(no_rows, [], "none"),
        ]
        for branch, rows in zip(branches, places, strict=True)
    ]
    parts = [
        emit_branches(If, tf.size(rows) > 0, pair, None) for rows, pair in zip(places, graphs, strict=True)
    ]
    results = []
    for position, output in enumerate(outputs):
        column = [part[position] for part in parts]
        if not output.shape.is_fully_defined():
            are_fake = [branch.outputs[position].op.definition is FakeParam for branch in branches]
            column = _alike(column, places, are_fake)
        results.append(tf.dynamic_stitch(places, column))
    return results


def _alike(parts: Sequence[Tensor], places: Sequence[Tensor], are_fake: Sequence[bool]) -> list[Tensor]:
    """Gives the parts that are empty or fake the row shape of the others."""
    row_shape = functools.reduce(tf.maximum, [tf.shape(part)[1:] for part in parts])
    shapes = [tf.concat([tf.shape(rows), row_shape], 0) for rows in places]
    return [
        tf.zeros(shape, part.dtype) if is_fake else tf.reshape(part, shape)
        for part, shape, is_fake in zip(parts, shapes, are_fake, strict=True)
    ]


class _BatchedLoop:
    def __init__(self, batch: NodeBatch, test: Graph, body: Graph) -> None:
        self._batch, self._test, self._body = batch, test, body
        self._variables = [i for i, is_fixed in enumerate(passed_through(body)) if not is_fixed]
        self._mapped = list(batch.mapped)

    def _values(self, variables: Sequence[Tensor]) -> list[Value]:
        given = dict(zip(self._variables, variables, strict=True))
        return [Value(given.get(i, x), self._mapped[i]) for i, x in enumerate(self._batch.inputs)]

    def _likes(self) -> list[Any]:
        size = self._batch.size
        leading = TensorShape([size if isinstance(size, int) else None])
        arguments = [(self._body.inputs[i], self._mapped[i]) for i in self._variables]
        return [
            x if x.dtype is dtypes.resource else TensorSpec(leading + x.shape if mapped else x.shape, x.dtype)
            for x, mapped in arguments
        ]

    def _starts(self) -> list[Tensor]:
        batch = self._batch
        return [batch.stacked(i) if self._mapped[i] else batch.inputs[i] for i in self._variables]

    def _vectorized(self, graph: Graph, variables: Sequence[Tensor]) -> list[Value]:
        return vectorize(graph, self._values(variables), self._batch.size, self._batch.loop)

    def apply(self) -> Any:
        tests_differ = False

        def step(*variables: Tensor) -> list[Tensor]:
            results = self._vectorized(self._body, variables)
            for i in self._variables:
                self._mapped[i] |= results[i].mapped
            size = self._batch.size
            return [
                stacked(results[i], size) if self._mapped[i] else results[i].tensor for i in self._variables
            ]

        def holds(*variables: Tensor) -> list[Tensor]:
            nonlocal tests_differ
            ((result, tests_differ),) = self._vectorized(self._test, variables)
            return [result]

        before = None
        while before != self._mapped:
            before = list(self._mapped)
            body = trace(step, self._likes(), self._body.name)
        test = trace(holds, self._likes(), self._test.name)
        finals = (
            self._ending_apart()
            if tests_differ
            else emit_loop(test, body, self._starts(), self._batch.node.name)
        )
        return _results([value.tensor for value in self._values(finals)], self._mapped)

    def _ending_apart(self) -> Sequence[Tensor]:
        """Also carries the places of the elements that are still going, and steps only those."""
        arguments, batch = [self._body.inputs[i] for i in self._variables], self._batch
        if (
            any(x.dtype in _HANDLES or not x.shape.is_fully_defined() for x in arguments)
            or self._test.outputs[0].shape.rank != 0
            or _changes_state([self._test, self._body])
        ):
            raise NotVectorizable("The elements of this loop cannot end at different times.")
        for i in self._variables:
            self._mapped[i] = True

        def still_going(rows: Tensor, variables: Sequence[Tensor]) -> Tensor:
            (holds,) = _on_rows(self._test, self._values(variables), rows, batch.loop)
            return tf.gather(rows, _places(tf.cast(holds, dtypes.bool_)))

        def step(rows: Tensor, *variables: Tensor) -> list[Tensor]:
            results = _on_rows(self._body, self._values(variables), rows, batch.loop)
            pairs = zip(variables, self._variables, strict=True)
            updated = [tf.tensor_scatter_nd_update(old, rows[:, None], results[i]) for old, i in pairs]
            return [still_going(rows, updated), *updated]

        likes = [TensorSpec([None], dtypes.int32), *self._likes()]
        body = trace(step, likes, self._body.name)
        test = trace(lambda rows, *variables: [tf.size(rows) > 0], likes, self._test.name)
        starts = self._starts()
        return emit_loop(test, body, [still_going(tf.range(batch.size), starts), *starts], batch.node.name)[
            1:
        ]


def batch_loop(batch: NodeBatch, *inputs: Tensor, cond: Graph, body: Graph, **attrs: Any) -> Any:
    try:
        return _BatchedLoop(batch, cond, body).apply()
    except NotVectorizable:
        return NotImplemented
