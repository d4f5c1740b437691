"""Forward mode. An op's tangent comes from its gradient rule, which is linear, transposed once more."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any, Self

import everflow as tf
from everflow._src.autodiff.gradient_tape import UnconnectedGradients, traced_tensor
from everflow._src.autodiff.gradients import DIFFERENTIABLE, dense, zero_gradient
from everflow._src.autodiff.rules import Step
from everflow._src.autodiff.tape import Tape, mark_of
from everflow._src.core import nest
from everflow._src.core.conversion import convert_to_tensor
from everflow._src.core.exports import export
from everflow._src.core.op import Op, no_gradient
from everflow._src.core.state import overridden, state
from everflow._src.core.tensor import Tensor


@export("autodiff.ForwardAccumulator")
class ForwardAccumulator:
    """Carries `tangents` of `primals` through the ops of a `with` block: Jacobian-vector products."""

    def __init__(self, primals: Any, tangents: Any) -> None:
        self._tangents: dict[int, Tensor] = {}
        nest.assert_same_structure(primals, tangents)
        for primal, tangent in zip(nest.flatten(primals), nest.flatten(tangents), strict=True):
            mark = mark_of(traced_tensor(primal, "primals"))
            if mark in self._tangents:
                raise ValueError(
                    f"{primal!r} is given more than once in `primals`. Sum its tangents instead."
                )
            self._tangents[mark] = convert_to_tensor(tangent, primal.dtype)

    def __enter__(self) -> Self:
        if self in state.recorders:
            raise ValueError("Accumulator is already recording.")
        state.recorders = (*state.recorders, self)
        return self

    def __exit__(self, *exception: object) -> None:
        state.recorders = tuple(recorder for recorder in state.recorders if recorder is not self)

    def jvp(self, primals: Any, unconnected_gradients: Any = UnconnectedGradients.NONE) -> Any:
        """The tangent of each tensor in `primals`, or None where it depends on no watched one."""
        fill = UnconnectedGradients(unconnected_gradients) is UnconnectedGradients.ZERO

        def tangent_of(value: Any) -> Any:
            tensor = traced_tensor(value, "primals")
            tangent = self._tangents.get(tensor._mark)
            return zero_gradient(tensor) if tangent is None and fill else tangent

        return nest.map_structure(tangent_of, primals)

    def watches(self, tensor: Tensor) -> bool:
        return tensor._mark in self._tangents

    def record(
        self, op: Op, inputs: Sequence[Tensor], attrs: dict[str, Any], outputs: Sequence[Tensor]
    ) -> None:
        needs = tuple(map(self.watches, inputs))
        if True not in needs or op.grad is no_gradient or not any(y.dtype in DIFFERENTIABLE for y in outputs):
            return
        # Tapes and outer accumulators see this work, so that they can differentiate the tangents.
        with overridden(recorders=state.recorders[: state.recorders.index(self)]):
            upstream = [_seed(y) if y.dtype in DIFFERENTIABLE else None for y in outputs]
            seeds = [seed for seed in upstream if seed is not None]
            tape = Tape()
            for seed in seeds:
                tape.watch(seed)
            with tape.recording():
                gradients = [
                    dense(g) for g in Step(op, inputs, attrs, outputs, needs).gradients(upstream, needs)
                ]
            used = [i for i, g in enumerate(gradients) if needs[i] and g is not None]
            weights = [self._tangents[inputs[i]._mark] for i in used]
            found = tape.gradients([gradients[i] for i in used], weights, seeds, keep=False)
            for output, tangent in zip((y for y in outputs if y.dtype in DIFFERENTIABLE), found, strict=True):
                if tangent is not None:
                    self._tangents[mark_of(output)] = dense(tangent)


def _seed(output: Tensor) -> Tensor:
    """Any upstream gradient serves, but some rules treat zeros specially."""
    return tf.ones_like(output) if output.dtype.is_numeric else zero_gradient(output)
