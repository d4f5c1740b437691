"""Eager training walks the same tape back in every step. A pass that keeps coming is traced, and then runs
as straight-line NumPy, without the cost of dispatching each op.

A traced pass is kept only if it gave the very bits that the walk gave.
"""

from __future__ import annotations

import copy
import itertools
from collections.abc import Collection, Hashable, Sequence
from typing import Any

import numpy as np

from everflow._src.autodiff.backward import walk_back
from everflow._src.autodiff.rules import Step
from everflow._src.core import dtypes, interception
from everflow._src.core.conversion import convert_to_tensor
from everflow._src.core.graph import Graph
from everflow._src.core.handles import Handle
from everflow._src.core.op import Op
from everflow._src.core.shapes import TensorShape
from everflow._src.core.tensor import EagerTensor, Tensor, handle_of, wrap
from everflow._src.ops.indexed_slices import IndexedSlices

# Tracing costs about as much as this many walks.
WALKS_BEFORE_TRACING = 20
_MOST_STEPS = 5000
# A traced pass holds all that the tape saved until it ends. With more than this it would gain little anyway.
_MOST_ELEMENTS = 1 << 24
_KEPT_PASSES = 32
_COUNTED_PASSES = 1024

_walks: dict[int, int] = {}  # by the hash of a key
_passes: dict[Hashable, _TracedPass | None] = {}


def walk_back_eagerly(
    steps: list[Step], found: dict[int, Any], reached: Collection[int], sources: Sequence[int]
) -> list[Any]:
    """As `walk_back`, for when no handler or recorder has to see the ops."""
    described = _described(steps, found, sources)
    if described is None:
        return walk_back(steps, found, reached, sources)
    key, values = described
    traced = _passes.get(key, NotImplemented)
    if isinstance(traced, _TracedPass):
        return traced.run(values)
    is_due = traced is NotImplemented and _count(key) > WALKS_BEFORE_TRACING
    if not is_due or _held_elements(values) > _MOST_ELEMENTS:
        del described, values  # so that the walk frees what it has used
        return walk_back(steps, found, reached, sources)
    gradients = walk_back(list(steps), dict(found), reached, sources)
    try:
        traced = _TracedPass(steps, found, reached, sources)
        agrees = _fingerprints(traced.run(values)) == _fingerprints(gradients)
    except Exception:  # whatever cannot be traced can still be walked
        agrees = False
    if len(_passes) >= _KEPT_PASSES:
        _passes.clear()
        _walks.clear()
    _passes[key] = traced if agrees else None
    return gradients


def _count(key: Hashable) -> int:
    if len(_walks) >= _COUNTED_PASSES:
        _walks.clear()
    digest = hash(key)
    count = _walks[digest] = _walks.get(digest, 0) + 1
    return count


def _held_elements(values: Sequence[Any]) -> int:
    """Stand-ins for what the rules do not read have no strides, and hold nothing."""
    return sum({id(x): x.size for x in values if x.ndim and any(x.strides)}.values())


def _described(steps: list[Step], found: dict[int, Any], sources: Sequence[int]) -> tuple[Any, Any] | None:
    """A key that is equal for passes that apply the same ops, and the values that this one starts from."""
    if len(steps) > _MOST_STEPS or interception.is_intercepted(Op.__call__):
        return None
    calls: list[Any] = [len(found), len(sources)]
    marks, tensors = [0, -1, *found, *sources], list(found.values())
    for step in steps:
        plan = step.plan
        if not plan.repeatable:
            return None
        calls.append(plan)
        if step.attrs:
            calls += step.attrs.items()
        marks += step.input_marks
        marks += step.output_marks
        tensors += step.inputs
        tensors += step.outputs
        for position in plan.static_positions:
            static = step.inputs[position]
            if not isinstance(static, EagerTensor) or not static.dtype.size:
                return None
            calls.append(static._value.tobytes())
    try:
        values = [tensor._value for tensor in tensors]
    except AttributeError:  # slices, or a tensor of a trace
        return None
    numbers = dict(zip(marks, itertools.count()))
    calls += [numbers[mark] for mark in marks]
    calls += [value.shape for value in values]
    calls += [tensor.dtype for tensor in tensors]
    return tuple(calls), values


class _TracedPass:
    def __init__(
        self, steps: list[Step], found: dict[int, Any], reached: Collection[int], sources: Sequence[int]
    ) -> None:
        from everflow._src.engines.numpy_engine import NumpyProgram
        from everflow._src.engines.specialize import specialize

        graph = Graph("gradient")
        with graph.as_default():
            seeds = {mark: _argument(graph, gradient) for mark, gradient in found.items()}
            shared: dict[tuple[int, int], Tensor] = {}
            traced_steps = [_on_arguments(graph, step, shared) for step in steps]
            gradients = walk_back(traced_steps, seeds, reached, sources)
            parts = list(map(_parts, gradients))
            graph.outputs = [graph.capture(convert_to_tensor(part)) for group in parts for part in group]
        if graph.captures or any(node.stateful and not node.definition.reads_only for node in graph.nodes):
            raise ValueError("The pass depends on more than its tape.")
        for _ in range(2):  # the second time shares what the first one's rules have in common
            graph = specialize(graph, graph.inputs)
        self._program = NumpyProgram(graph)
        self._kinds = [tensor.dtype for tensor in graph.outputs]
        self._counts = list(map(len, parts))

    def run(self, values: Sequence[Any]) -> list[Any]:
        results = list(map(wrap, self._program.run_values(values), self._kinds))
        if len(results) == self._counts.count(1) == len(self._counts):
            return results
        remaining = iter(results)
        groups = [list(itertools.islice(remaining, count)) for count in self._counts]
        return [IndexedSlices(*group) if len(group) > 1 else next(iter(group), None) for group in groups]


def _argument(graph: Graph, like: Tensor) -> Tensor:
    handle = handle_of(like)
    if like.dtype is dtypes.variant or (like.dtype is dtypes.resource and not isinstance(handle, Handle)):
        raise ValueError("The key does not describe what such a tensor holds.")
    return graph.add_argument(like.dtype, like.shape, handle and Handle(handle.dtype, TensorShape(None)))


def _on_arguments(graph: Graph, step: Step, shared: dict[tuple[int, int], Tensor]) -> Step:
    """A tensor that several steps saved is one argument, so that what they compute from it can be shared."""

    def argument(tensor: Tensor, mark: int) -> Tensor:
        new = _argument(graph, tensor)
        return shared.setdefault((mark, id(tensor)), new) if mark > 0 else new

    traced = copy.copy(step)
    traced.inputs = inputs = list(map(argument, step.inputs, step.input_marks))
    traced.outputs = list(map(argument, step.outputs, step.output_marks))
    for position in step.plan.static_positions:
        inputs[position] = graph.constant(step.inputs[position])  # type: ignore[arg-type]
    return traced


def _parts(gradient: Any) -> list[Any]:
    if type(gradient) is IndexedSlices:
        return [
            part for part in (gradient.values, gradient.indices, gradient.dense_shape) if part is not None
        ]
    return [] if gradient is None else [gradient]


def _fingerprints(gradients: Sequence[Any]) -> list[Any]:
    arrays = [[np.asarray(part) for part in _parts(gradient)] for gradient in gradients]
    return [[(array.dtype, array.shape, array.tobytes()) for array in group] for group in arrays]
