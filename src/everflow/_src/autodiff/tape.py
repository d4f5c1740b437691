"""The record of ops that reverse mode walks backwards. `GradientTape` is its public face."""

from __future__ import annotations

import contextlib
import itertools
from collections.abc import Callable, Sequence
from typing import Any

from everflow._src.autodiff.backward import walk_back
from everflow._src.autodiff.gradients import DIFFERENTIABLE, add_gradients
from everflow._src.autodiff.repeats import walk_back_eagerly
from everflow._src.autodiff.rules import Step
from everflow._src.core import dtypes
from everflow._src.core.op import Op, no_gradient
from everflow._src.core.state import overridden, state
from everflow._src.core.tensor import Tensor, handle_of

_marks = itertools.count(1)
_RESOURCE = dtypes.resource
NO_OUTPUT = -1
"""The mark of an output that has no gradient. That of an unwatched input is 0, so they never meet."""


def mark_of(tensor: Tensor) -> int:
    """The number by which recorders know a tensor. Unlike `id`, it is never used again."""
    if not tensor._mark:
        tensor._mark = next(_marks)
    return tensor._mark


def variable_of(resource: Tensor) -> Any:
    """The variable that a resource tensor is the handle of, or None."""
    reference = getattr(handle_of(resource), "variable", None)
    return None if reference is None else reference()


class Tape:
    """Records the ops that depend on watched tensors."""

    def __init__(self, watch_variables: bool = False) -> None:
        self.watch_variables = watch_variables
        self.watched: set[int] = set()
        self.variables: dict[int, Any] = {}
        self.steps: list[Step] = []
        self.dead_ends: dict[Op, Any] = {}  # ops that took watched inputs and pass no gradient back

    def recording(self) -> contextlib.AbstractContextManager[None]:
        return overridden(recorders=(self, *state.recorders))

    def watch(self, tensor: Tensor) -> None:
        mark = mark_of(tensor)
        self.watched.add(mark)
        if tensor.dtype is dtypes.resource and (variable := variable_of(tensor)) is not None:
            self.variables[mark] = variable

    def watches(self, tensor: Tensor) -> bool:
        if tensor._mark in self.watched:
            return True
        if self.watch_variables and tensor.dtype is dtypes.resource:
            variable = variable_of(tensor)
            if variable is not None and variable.trainable and variable.dtype in DIFFERENTIABLE:
                self.watch(tensor)
                return True
        return False

    def record(
        self, op: Op, inputs: Sequence[Tensor], attrs: dict[str, Any], outputs: Sequence[Tensor]
    ) -> None:
        # Spelled out for two inputs and for one output, since eager training spends its time here.
        watched = self.watched
        needs: tuple[bool, ...]
        if len(inputs) == 2 and (a := inputs[0]).dtype is (b := inputs[1]).dtype is not _RESOURCE:
            needs = a._mark in watched, b._mark in watched
            marks = [a._mark if needs[0] else 0, b._mark if needs[1] else 0]
        else:
            marks = [
                x._mark if x._mark in watched or (x.dtype is _RESOURCE and self.watches(x)) else 0
                for x in inputs
            ]
            needs = tuple(map(bool, marks))
        if True not in needs or not outputs:
            return
        if len(outputs) == 1 and (y := outputs[0]).dtype in DIFFERENTIABLE:
            mark = y._mark = y._mark or next(_marks)
            output_marks = [mark]
        else:
            output_marks = [mark_of(y) if y.dtype in DIFFERENTIABLE else NO_OUTPUT for y in outputs]
            mark = max(output_marks)
        if op.grad is no_gradient or mark == NO_OUTPUT:
            self.dead_ends[op] = outputs[0].dtype
            return
        step = Step(op, inputs, attrs, outputs, needs)
        step.input_marks, step.output_marks = marks, output_marks
        self.steps.append(step)
        watched.update(output_marks)

    def gradients(
        self, targets: Sequence[Tensor], upstream: Sequence[Any], sources: Sequence[Tensor], keep: bool = True
    ) -> list[Any]:
        """For each source the sum of the targets' gradients, weighted by `upstream`, or None.

        A None in `upstream` leaves its target out. Unless `keep`, each step is freed as soon as it is used.
        """
        marks = [source._mark if source._mark in self.watched else 0 for source in sources]
        steps, reached = self._steps_after(set(marks) - {0})
        if not keep:
            self.steps = []
        found: dict[int, Any] = {}
        for target, gradient in zip(targets, upstream, strict=True):
            if gradient is not None and target._mark in reached:
                _accumulate(found, target._mark, gradient)
        walk = walk_back_eagerly if state.handler is None and not state.recorders else walk_back
        return walk(steps, found, reached, marks)

    def _steps_after(self, marks: set[int]) -> tuple[list[Step], set[int]]:
        """The steps that depend on `marks`, and all that they reach."""
        reached = set(marks)
        steps = []
        for step in self.steps:
            if not reached.isdisjoint(step.input_marks):
                steps.append(step)
                reached.update(step.output_marks)
        return steps, reached


def _accumulate(found: dict[int, Any], mark: int, gradient: Any) -> None:
    earlier = found.get(mark)
    found[mark] = gradient if earlier is None else add_gradients(earlier, gradient)


def watched_inputs(inputs: Sequence[Tensor]) -> list[bool]:
    """For each tensor, whether some active recorder follows it."""
    return [True in [recorder.watches(x) for recorder in state.recorders] for x in inputs]


_Composite = Op(
    "_Composite",
    "inputs: *Tin -> outputs: *Tout",
    grad=lambda g_or_none, needs, backward: backward(g_or_none, needs),
    sparse_upstream=True,
)


def record_composite(
    inputs: Sequence[Tensor],
    outputs: Sequence[Tensor],
    backward: Callable[[list[Any], Sequence[bool]], list[Any]],
) -> None:
    """Tells the recorders that `outputs` came from `inputs`, in ops that they were not shown.

    `backward(upstream, needs)` gets a gradient or None for each output, and gives one for each input.
    """
    for recorder in state.recorders:
        recorder.record(_Composite, inputs, {"backward": backward}, outputs)
