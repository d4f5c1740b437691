"""Gradient rules bound to one call of an op: what it must save, and how its gradients are computed."""

from __future__ import annotations

import functools
import inspect
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import numpy as np

from everflow._src.autodiff.gradients import dense, unbroadcast, zero_gradient
from everflow._src.core.dtypes import DType
from everflow._src.core.op import Op
from everflow._src.core.shapes import TensorShape
from everflow._src.core.signature import layout
from everflow._src.core.tensor import EagerTensor, Tensor, wrap
from everflow._src.ops.indexed_slices import IndexedSlices

_ZEROS = bytes(16)
_KEPT_PLANS = 8192
_MOST_SPELLED_OUT = 8
_PLAIN = (bool, int, float, str, tuple, DType, TensorShape)


class Step:
    """One recorded call. Of its tensors it holds those that the rules read, and stand-ins for the rest.

    A single output that no rule asks for is left out.
    """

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
        self.plan = plan = _plans.get((op, needs, len(outputs))) or _new_plan(op, needs, len(outputs), attrs)
        self.inputs, self.outputs = plan.keep(inputs, outputs)

    def gradients(self, upstream: list[Any], needs: Sequence[bool]) -> list[Any]:
        """For each input its gradient or None, from the outputs' gradients, of which some may be None."""
        return self.plan.backward(upstream, needs, self.inputs, self.outputs, self.attrs)


class _Plan:
    """What the parameter names of an op's rules come to, for one layout and set of watched inputs.

    Eager code spends much of its time here, so `keep` and `backward` are written out as straight-line
    Python. Their text has only numbers, and the names of the rules' own parameters.
    """

    def __init__(self, op: Op, needs: tuple[bool, ...], output_count: int, attrs: Mapping[str, Any]) -> None:
        self._op = op
        self.saves_input = [False] * len(needs)
        self.saves_output = [False] * output_count
        self.asked: set[str] = set()  # the parameters of the rules that may run
        self.static_positions = op.positions(op.static, len(needs), attrs)
        # Whether a call's tensors and attributes say all about its gradient, unlike a function's.
        self.repeatable = not op.has_several_lists and all(isinstance(x, _PLAIN) for x in attrs.values())
        self._inputs = _spans(op.inputs, len(needs), attrs)
        self._outputs = _spans(op.outputs, output_count, attrs)
        self._scope: dict[str, Any] = {"op": op, **_HELPERS}
        self._keeps_outputs = not op.single_output
        backward = self._backward_lines(needs, attrs)
        if not self._keeps_outputs:
            self.saves_output = []
        kept = _kept_text("inputs", self.saves_input), _kept_text("outputs", self.saves_output)
        lines = [
            f"def keep(inputs, outputs): return {', '.join(kept)}",
            "def backward(g, needs, inputs, outputs, attrs):",
            *(f" {line}" for line in backward),
        ]
        exec(_compiled("\n".join(lines)), self._scope)
        self.keep: Callable[..., tuple[Sequence[Tensor], Sequence[Tensor]]] = self._scope["keep"]
        self.backward: Callable[..., list[Any]] = self._scope["backward"]

    def _backward_lines(self, needs: tuple[bool, ...], attrs: Mapping[str, Any]) -> list[str]:
        op, count = self._op, len(needs)
        if op.grad is None:
            return ["raise lacks_gradient(op)"]
        lines = [f"result = [None] * {count}"]
        if not op.sparse_upstream:
            single = "if type(g[0]) is Slices: g = [dense(g[0])]"
            lines.append(single if op.single_output else "g = list(map(dense, g))")
        if isinstance(op.grad, Mapping):
            rules = [(function, [name]) for name, function in op.grad.items()]
        else:
            rules = [(op.grad, list(self._inputs))]
        for number, (function, names) in enumerate(rules):
            positions = op.positions(names, count, attrs)
            if any(needs[i] for i in positions):
                self._scope[f"rule{number}"] = function
                parameters = inspect.signature(function).parameters
                self.asked.update(parameters)
                arguments = ", ".join(self._argument(name, attrs) for name in parameters)
                span = f"{positions[0]}:{positions[-1] + 1}"
                wanted = f"needs[{positions[0]}]" if len(positions) == 1 else f"any(needs[{span}])"
                lines += [f"if {wanted}:", f" found = rule{number}({arguments})"]
                lines += [f" {line}" for line in _storing_lines([self._inputs[name] for name in names])]
        if any(isinstance(span, slice) for span in self._inputs.values()):
            lines.append(f"if len(result) != {count}: raise miscounted(op, len(result), {count})")
        if op.elementwise and count > 1:
            lines += [
                f"if result[{i}] is not None: "
                f"result[{i}] = unbroadcast(result[{i}], inputs[{i}], inputs) if needs[{i}] else None"
                for i in range(count)
            ]
        return [*lines, "return result"]

    def _argument(self, name: str, attrs: Mapping[str, Any]) -> str:
        single = self._op.single_output
        if name == "g" and not single:
            return "filled(g, outputs)"
        if name in ("g", "g_or_none"):
            return "g[0]" if single else "g"
        if name in attrs and name not in self._inputs and name not in self._outputs:
            return f"attrs[{name!r}]"
        sides = (("inputs", self._inputs, self.saves_input), ("outputs", self._outputs, self.saves_output))
        for key, is_read in ((name, True), (name.removesuffix("_like"), False)):
            for side, spans, saves in sides:
                if key in spans:
                    _mark_saved(saves, spans[key], is_read)
                    self._keeps_outputs |= side == "outputs"
                    return f"{side}[{_subscript(spans[key])}]"
        if name in ("needs", "attrs"):
            return name
        raise TypeError(
            f"The gradient rule of {self._op.name} asks for `{name}`, which the op does not have."
        )


@functools.lru_cache(maxsize=_KEPT_PLANS)
def _compiled(text: str) -> Any:
    return compile(text, "<everflow gradient>", "exec")


def _subscript(span: int | slice) -> str:
    return f"{span.start}:{span.stop}" if isinstance(span, slice) else str(span)


def _storing_lines(spans: list[int | slice]) -> list[str]:
    """Lines that put what a rule `found` into `result`."""
    if len(spans) == 1:
        return [f"if found is not None: result[{_subscript(spans[0])}] = found"]
    return [
        ", ".join(f"part{i}" for i in range(len(spans))) + " = found",
        *(f"if part{i} is not None: result[{_subscript(span)}] = part{i}" for i, span in enumerate(spans)),
    ]


def _kept_text(side: str, saves: list[bool]) -> str:
    if len(saves) > _MOST_SPELLED_OUT:
        return f"[x if is_read else blank(x) for x, is_read in zip({side}, {saves})]"
    items = (f"{side}[{i}]" if is_read else f"blank({side}[{i}])" for i, is_read in enumerate(saves))
    return f"({''.join(f'{item},' for item in items)})"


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


def _new_plan(op: Op, needs: tuple[bool, ...], output_count: int, attrs: Mapping[str, Any]) -> _Plan:
    plan = _Plan(op, needs, output_count, attrs)
    # With several lists, the attributes say where one ends, so the counts alone are no key.
    if not op.has_several_lists:
        if len(_plans) > _KEPT_PLANS:
            _plans.clear()
        _plans[op, needs, output_count] = plan
    return plan


def _blank_like(tensor: Any) -> Tensor:
    """A tensor with this one's shape and dtype that holds no memory."""
    if type(tensor) is EagerTensor and tensor.dtype.size:  # quicker than `_dims`
        return _blank(tensor._value.shape, tensor.dtype)
    if not isinstance(tensor, EagerTensor) or not tensor.dtype.size:
        return tensor
    return _blank(tensor._dims, tensor.dtype)


@functools.lru_cache(maxsize=4096)
def _blank(dims: tuple[int, ...], dtype: DType) -> Tensor:
    return wrap(np.ndarray(dims, dtype.numpy, _ZEROS, 0, (0,) * len(dims)), dtype)


def _filled(upstream: list[Any], outputs: Sequence[Tensor]) -> list[Any]:
    return [zero_gradient(y) if g is None else g for g, y in zip(upstream, outputs, strict=True)]


def _lacks_gradient(op: Op) -> LookupError:
    return LookupError(f"The op {op.name} has no gradient. Use `tf.stop_gradient` or `tf.custom_gradient`.")


def _miscounted(op: Op, given: int, inputs: int) -> ValueError:
    return ValueError(f"The gradient rule of {op.name} gave {given} gradients for {inputs} inputs.")


_HELPERS = {
    "Slices": IndexedSlices,
    "blank": _blank_like,
    "dense": dense,
    "filled": _filled,
    "lacks_gradient": _lacks_gradient,
    "miscounted": _miscounted,
    "unbroadcast": unbroadcast,
}
