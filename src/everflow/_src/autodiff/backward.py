"""The backward pass over recorded steps."""

from __future__ import annotations

from collections.abc import Collection, Sequence
from typing import Any

from everflow._src.autodiff.gradients import add_gradients
from everflow._src.autodiff.rules import Step


def walk_back(
    steps: list[Step], found: dict[int, Any], reached: Collection[int], sources: Sequence[int]
) -> list[Any]:
    """The gradient of each source, or None, from those `found` for the targets. Tensors go by their marks.

    `reached` has those that depend on a source. Steps are taken out of the list as they are used.
    """
    wanted = set(sources)
    while steps:
        step = steps.pop()
        if len(step.output_marks) == 1:
            (mark,) = step.output_marks
            outer = [found.get(mark) if mark in wanted else found.pop(mark, None)]
            if outer[0] is None:
                continue
        else:
            outer = [found.get(m) if m in wanted else found.pop(m, None) for m in step.output_marks]
            if all(gradient is None for gradient in outer):
                continue
        marks = step.input_marks
        needs = [mark in reached for mark in marks]
        inner = step.plan.backward(outer, needs, step.inputs, step.outputs, step.attrs)
        for i, gradient in enumerate(inner):
            if gradient is not None and needs[i]:
                mark = marks[i]
                found[mark] = add_gradients(found[mark], gradient) if mark in found else gradient
    return list(map(found.get, sources))
