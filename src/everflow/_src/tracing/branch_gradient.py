"""Gradients through `If` and `Case`: the same branch is taken backwards, with the values that it kept."""

from __future__ import annotations

import itertools
from collections.abc import Sequence
from typing import Any

import everflow as tf
from everflow._src.autodiff.gradients import dense, zero_gradient
from everflow._src.autodiff.tape import record_composite
from everflow._src.core import dtypes
from everflow._src.core.graph import Graph
from everflow._src.core.op import Op
from everflow._src.core.state import overridden, state
from everflow._src.core.tensor import Tensor
from everflow._src.ops.indexed_slices import IndexedSlices
from everflow._src.tracing.control_ops import apply_branches, branches_of, emit_branches, fake_like
from everflow._src.tracing.recording import (
    Pullback,
    Recording,
    Saved,
    flat_gradients,
    gradient_shape,
    packed_gradients,
    read_variables,
)
from everflow._src.tracing.subgraphs import derived, set_outputs, static_of


def _recorded(branches: Sequence[Graph], watched: Sequence[bool]) -> list[Recording]:
    """Branches that give their outputs, then the residuals of each branch in turn."""
    recordings = [Recording(branch, watched) for branch in branches]
    for own in recordings:
        with own.graph.as_default():
            residuals: list[Any] = [
                tensor if other is own else fake_like(tensor.dtype, static_of(tensor))
                for other in recordings
                for tensor in other.residuals
            ]
        own.graph.outputs = [*own.outputs, *residuals]
    return recordings


def differentiate_branches(
    op: Op, all_inputs: Sequence[Tensor], watched: Sequence[bool], name: str | None, **attrs: Any
) -> Sequence[Tensor]:
    selector, *inputs = all_inputs
    first, *others = branches = branches_of(attrs)
    recordings = derived(first, (*others, *watched), lambda: _recorded(branches, watched[1:]))
    with overridden(recorders=()):
        outputs = apply_branches(op, selector, inputs, [recording.graph for recording in recordings], name)
    reads = [read_variables(recording, inputs) for recording in recordings]
    count = len(first.outputs)
    ends = list(itertools.accumulate((len(recording.residuals) for recording in recordings), initial=count))
    spans = [slice(start, end) for start, end in itertools.pairwise(ends)]
    followed = [
        i for i in range(len(outputs)) if any(each.is_watched(each.graph.outputs[i]) for each in recordings)
    ]

    def backward(gradients: list[Any], needs: Sequence[bool]) -> list[Any]:
        upstream: list[Any] = [None] * len(outputs)
        for position, gradient in zip(followed, gradients, strict=True):
            upstream[position] = dense(gradient)
        graphs, rows = [], []
        for recording, read, span in zip(recordings, reads, spans, strict=True):
            graphs.append(Graph(f"{recording.graph.name}_grad", state.graph))
            with graphs[-1].as_default():
                saved = Saved(recording, inputs, read, outputs[span].__getitem__)
                rows.append(recording.gradients([*upstream[:count], *upstream[span]], needs, saved))
        for position, tensor in enumerate(inputs):
            _make_alike(graphs, rows, position, tensor)
        for graph, row in zip(graphs, rows, strict=True):
            with graph.as_default():
                set_outputs(graph, flat_gradients(row))
        return packed_gradients(rows[0], emit_branches(op, selector, graphs, f"{name or op.name}_grad"))

    used = [inputs[i] for recording in recordings for i in sorted(recording.used)]
    saved = [selector, *used, *itertools.chain(*reads), *outputs[count:]]
    likes = list(itertools.compress(inputs, watched[1:]))
    record_composite(inputs, [outputs[i] for i in followed], Pullback(backward, saved, likes))
    return outputs[:count]


def _make_alike(graphs: Sequence[Graph], rows: list[list[Any]], position: int, source: Tensor) -> None:
    """Has all the branches give one kind of gradient for an input: none, slices, or else a dense one."""
    given = [row[position] for row in rows if row[position] is not None]
    are_slices = all(type(gradient) is IndexedSlices for gradient in given)
    for graph, row in zip(graphs, rows if given else (), strict=False):
        gradient = row[position]
        with graph.as_default():
            if not are_slices:
                row[position] = zero_gradient(source) if gradient is None else dense(gradient)
                continue
            kinds = {slices.indices.dtype for slices in given}
            kind = kinds.pop() if len(kinds) == 1 else dtypes.int64
            shape = gradient_shape(source)
            if gradient is None:
                values = tf.zeros(tf.concat([[0], shape[1:]], 0), given[0].dtype)
                row[position] = IndexedSlices(values, tf.zeros([0], kind), shape)
            else:
                row[position] = IndexedSlices(gradient.values, tf.cast(gradient.indices, kind), shape)
