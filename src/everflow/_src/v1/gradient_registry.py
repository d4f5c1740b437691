"""Gradient functions that are found by name, for `tf.gradients`."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any

from everflow._src.autodiff.gradients import DIFFERENTIABLE, zero_gradient
from everflow._src.autodiff.tape import Tape, record_composite
from everflow._src.core.exports import export
from everflow._src.core.graph import Node
from everflow._src.core.state import overridden
from everflow._src.saving.graph_import import catalog
from everflow._src.v1.graph import GRADIENT_ATTR

_registered: dict[str, Callable[..., Any] | None] = {}


@export("AggregationMethod")
class AggregationMethod:
    """The ways in which TensorFlow adds up gradients. They give the same sums."""

    ADD_N = DEFAULT = 0
    EXPERIMENTAL_TREE = 1
    EXPERIMENTAL_ACCUMULATE_N = 2


def _own_op(name: str) -> Any:
    entry = catalog.find(name)
    return entry and entry.op


def _register(op_type: str, function: Callable[..., Any] | None) -> None:
    if not isinstance(op_type, str):
        raise TypeError(f"`op_type` must be a string, got {op_type!r}.")
    if op_type in _registered or getattr(_own_op(op_type), "grad", None) is not None:
        raise KeyError(f"Registering two gradients with name {op_type!r}.")
    _registered[op_type] = function


@export("RegisterGradient")
class RegisterGradient:
    """Decorates `function(op, *upstream)`: a gradient for an op type or for `gradient_override_map`."""

    def __init__(self, op_type: str) -> None:
        if not isinstance(op_type, str):
            raise TypeError(f"`op_type` must be a string, got {op_type!r}.")
        self._op_type = op_type

    def __call__(self, f: Callable[..., Any]) -> Callable[..., Any]:
        _register(self._op_type, f)
        return f


@export("no_gradient")
def no_gradient(op_type: str) -> None:
    """Declares that no gradient flows through an op type."""
    _register(op_type, None)


def record(tape: Tape, node: Node) -> None:
    """Shows the tape a node, with the gradient that was chosen for it."""
    override = getattr(node.graph, "annotations", {}).get(node, {}).get(GRADIENT_ATTR)
    name = node.type if override is None else override.s.decode()
    if name not in _registered:
        op = node.definition if override is None else _own_op(name)
        if op is None:
            raise LookupError(f"No gradient defined for operation {node.name!r}: {name!r} is not registered.")
        attrs = node.attrs if override is None else {**op.defaults, **node.attrs}
        tape.record(op, node.inputs, attrs, node.outputs)
    elif (function := _registered[name]) is not None:

        def backward(upstream: Sequence[Any], needs: Sequence[bool]) -> list[Any]:
            pairs = zip(upstream, node.outputs, strict=True)
            given = [zero_gradient(y) if g is None and y.dtype in DIFFERENTIABLE else g for g, y in pairs]
            found = function(node, *given)
            found = list(found) if isinstance(found, list | tuple) else [found]
            if len(found) != len(needs):
                raise ValueError(f"The gradient {name!r} gave {len(found)} results for {len(needs)} inputs.")
            return found

        with overridden(recorders=(tape,)):
            record_composite(node.inputs, node.outputs, backward)
