"""Gradient rules bound to one call of an op: what it must save, and how its gradients are computed."""

from __future__ import annotations

import functools
import inspect
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import numpy as np

from everflow._src.autodiff.gradients import dense, unbroadcast, zero_gradient
from everflow._src.core.dtypes import DType
from everflow._src.core.op import Op, Rule
from everflow._src.core.signature import layout
from everflow._src.core.tensor import EagerTensor, Tensor, wrap

_ZEROS = bytes(16)


class Step:
    """One recorded call. Of its tensors it holds those that the rules read, and stand-ins for the rest."""

    __slots__ = ("attrs", "input_marks", "inputs", "op", "output_marks", "outputs", "plan")
    input_marks: list[int]  # 0 for an input that is not watched
    output_marks: list[int]

    def __init__(
        self,
        op: Op,
        inputs: Sequence[Tensor],
        attrs: dict[str, Any],
        outputs: Sequence[Tensor],
        needs: tuple[bool, ...],
    ) -> None:
        self.op = op
        self.attrs = attrs
        self.plan = plan = _plan(op, needs, len(outputs), attrs)
        self.inputs = list(map(_kept, inputs, plan.saves_input))
        self.outputs = list(map(_kept, outputs, plan.saves_output))

    def gradients(self, upstream: list[Any], needs: Sequence[bool]) -> list[Any]:
        """For each input its gradient or None, from the outputs' gradients, of which some may be None."""
        op = self.op
        if op.grad is None:
            raise LookupError(
                f"The op {op.name} has no gradient. Use `tf.stop_gradient` or `tf.custom_gradient`."
            )
        if not op.sparse_upstream:
            upstream = list(map(dense, upstream))
        result: list[Any] = [None] * len(needs)
        for function, getters, spans, positions in self.plan.rules:
            if len(needs) == 1 or any(map(needs.__getitem__, positions)):
                found = function(*[get(self, upstream, needs) for get in getters])
                if len(spans) > 1:
                    for span, gradient in zip(spans, found, strict=True):
                        if gradient is not None:
                            result[span] = gradient
                elif found is not None:
                    result[spans[0]] = found
        if len(result) != len(needs):
            raise ValueError(
                f"The gradient rule of {op.name} gave {len(result)} gradients for {len(needs)} inputs."
            )
        if op.elementwise and len(needs) > 1:
            for i, gradient in enumerate(result):
                if gradient is not None:
                    result[i] = unbroadcast(gradient, self.inputs[i], self.inputs) if needs[i] else None
        return result


Getter = Callable[[Step, list[Any], Sequence[bool]], Any]


class _Plan:
    """What the parameter names of an op's rules come to, for one layout and set of watched inputs."""

    def __init__(self, op: Op, needs: tuple[bool, ...], output_count: int, attrs: Mapping[str, Any]) -> None:
        self._op = op
        self.saves_input = [False] * len(needs)
        self.saves_output = [False] * output_count
        self._inputs = _spans(op.inputs, len(needs), attrs)
        self._outputs = _spans(op.outputs, output_count, attrs)
        self.rules: list[tuple[Rule, list[Getter], list[Any], list[int]]] = []
        if isinstance(op.grad, Mapping):
            rules = [(function, [name]) for name, function in op.grad.items()]
        else:
            rules = [(op.grad, list(self._inputs))] if op.grad is not None else []
        for function, names in rules:
            positions = op.positions(names, len(needs), attrs)
            if any(needs[i] for i in positions):
                getters = [self._getter(name, attrs) for name in inspect.signature(function).parameters]
                self.rules.append((function, getters, [self._inputs[name] for name in names], positions))

    def _getter(self, name: str, attrs: Mapping[str, Any]) -> Getter:
        single = self._op.single_output
        if name == "g" and not single:
            return lambda step, g, needs: [
                zero_gradient(y) if item is None else item for item, y in zip(g, step.outputs, strict=True)
            ]
        if name in ("g", "g_or_none"):
            return lambda step, g, needs: g[0] if single else g
        if name in attrs and name not in self._inputs and name not in self._outputs:
            return lambda step, g, needs: step.attrs[name]
        for key, is_read in ((name, True), (name.removesuffix("_like"), False)):
            if key in self._inputs:
                span = self._inputs[key]
                _mark_saved(self.saves_input, span, is_read)
                return lambda step, g, needs: step.inputs[span]
            if key in self._outputs:
                span = self._outputs[key]
                _mark_saved(self.saves_output, span, is_read)
                return lambda step, g, needs: step.outputs[span]
        if name == "needs":
            return lambda step, g, needs: needs
        if name == "attrs":
            return lambda step, g, needs: step.attrs
        raise TypeError(
            f"The gradient rule of {self._op.name} asks for `{name}`, which the op does not have."
        )


def _spans(arguments: Any, count: int, attrs: Mapping[str, Any]) -> dict[str, Any]:
    return {
        argument.name: slice(span.start, span.stop) if argument.is_list else span.start
        for argument, span in zip(arguments, layout(arguments, count, attrs), strict=True)
    }


def _mark_saved(saves: list[bool], span: int | slice, is_read: bool) -> None:
    if is_read:
        for i in range(len(saves))[span] if isinstance(span, slice) else (span,):
            saves[i] = True


_plans: dict[tuple[Any, ...], _Plan] = {}


def _plan(op: Op, needs: tuple[bool, ...], output_count: int, attrs: Mapping[str, Any]) -> _Plan:
    # With several lists, the attributes say where one ends, so the counts alone are no key.
    if op.has_several_lists:
        return _Plan(op, needs, output_count, attrs)
    key = (op, needs, output_count)
    plan = _plans.get(key)
    if plan is None:
        if len(_plans) > 8192:
            _plans.clear()
        plan = _plans[key] = _Plan(op, needs, output_count, attrs)
    return plan


def _kept(tensor: Any, is_read: bool) -> Tensor:
    """The tensor if a rule reads it, or else one with its shape and dtype that holds no memory."""
    if is_read or not isinstance(tensor, EagerTensor) or not tensor.dtype.size:
        return tensor
    return _blank(tensor._dims, tensor.dtype)


@functools.lru_cache(maxsize=4096)
def _blank(dims: tuple[int, ...], dtype: DType) -> Tensor:
    return wrap(np.ndarray(dims, dtype.numpy, _ZEROS, 0, (0,) * len(dims)), dtype)
