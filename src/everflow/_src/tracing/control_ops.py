"""The ops that run subgraphs, with their host kernels and shapes.

Gradients, batching and compilation are each too large to stand here. `control_rules` attaches them.
"""

from __future__ import annotations

import functools
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from everflow._src.autodiff.tape import watched_inputs
from everflow._src.core import dtypes
from everflow._src.core.dtypes import DType
from everflow._src.core.graph import Graph
from everflow._src.core.op import Op
from everflow._src.core.replay import trace
from everflow._src.core.shapes import TensorShape
from everflow._src.core.state import state
from everflow._src.core.static import Static
from everflow._src.core.tensor import Tensor
from everflow._src.engines.analysis import work
from everflow._src.engines.executable import executable_of, hot_program
from everflow._src.engines.registry import Program
from everflow._src.engines.switch import trips_before_compiling
from everflow._src.ops.tensor_list_values import TensorList
from everflow._src.tracing.subgraphs import joined, passed_through, share_captures, static_of

_TRIPS_BETWEEN_LOOKS = 512


class SubgraphOp(Op):
    """An op whose forward pass must change, to keep what its gradient needs, when a recorder follows it."""

    differentiated: Callable[..., Sequence[Tensor]]

    def __call__(self, /, *inputs: Any, name: str | None = None, **attrs: Any) -> Any:
        if state.recorders and any(watched := watched_inputs(inputs)):
            return tuple(self.differentiated(inputs, watched, name, **attrs)) or None
        return super().__call__(*inputs, name=name, **attrs)


def is_true(value: Any) -> bool:
    """TensorFlow's truth of a tensor: a scalar is true unless zero or empty, anything else unless empty."""
    return bool(value.size) if value.shape else bool(value)


def chosen(index: Any, count: int) -> int:
    """The branch that a `Case` takes. The last one is the default."""
    if index.shape:
        raise ValueError(f"branch_index must be a scalar, got shape {list(index.shape)}.")
    return int(index) if 0 <= index < count else count - 1


def branch_statics(branches: Sequence[Graph]) -> list[Static]:
    columns = zip(*(branch.outputs for branch in branches), strict=True)
    return [functools.reduce(joined, map(static_of, column)) for column in columns]


def _run_if(cond: Any, *values: Any, then_branch: Graph, else_branch: Graph, **attrs: Any) -> Any:
    return executable_of(then_branch if is_true(cond) else else_branch).run_values(values)


def _run_case(index: Any, *values: Any, branches: Sequence[Graph], **attrs: Any) -> Any:
    return executable_of(branches[chosen(index, len(branches))]).run_values(values)


def _run_while(*values: Any, cond: Graph, body: Graph, **attrs: Any) -> Any:
    test, step = executable_of(cond).run_values, executable_of(body).run_values
    current: Sequence[Any] = values
    trips = 0
    # A loop that was specialised, or handed over before, is on the host because it does not compile.
    is_settled = "_results" in attrs or "_resumed" in attrs
    while is_true(test(current)[0]):
        current = step(current)
        trips += 1
        if not trips % _TRIPS_BETWEEN_LOOKS and not is_settled and (rest := _rest_of_loop(cond, body, trips)):
            return rest.run_values(current)
    return current


def _rest_of_loop(cond: Graph, body: Graph, trips: int) -> Program | None:
    """The loop as a compiled program, once it has proved to be long. No estimate foresees that."""
    attributes = vars(body)
    if "_rest_of_loop" not in attributes and trips >= trips_before_compiling(work(cond) + work(body)):
        loop = functools.partial(While, cond=cond, body=body, _resumed=True)
        attributes["_rest_of_loop"] = hot_program(trace(loop, body.inputs, body.name))
    return attributes.get("_rest_of_loop")


def _while_statics(*inputs: Tensor, body: Graph, _results: Any = None, **attrs: Any) -> list[Static]:
    if _results is not None:
        return list(_results)
    triples = zip(inputs, body.inputs, passed_through(body), strict=True)
    return [static_of(outside if is_same else inside) for outside, inside, is_same in triples]


If = SubgraphOp(
    "If",
    "cond: Tcond, input: *Tin -> output: *Tout",
    numpy=_run_if,
    shape=lambda *inputs, then_branch, else_branch, **attrs: branch_statics([then_branch, else_branch]),
)
Case = SubgraphOp(
    "Case",
    "branch_index: int32, input: *Tin -> output: *Tout",
    numpy=_run_case,
    shape=lambda *inputs, branches, **attrs: branch_statics(branches),
)
While = SubgraphOp("While", "input: *T -> output: *T", numpy=_run_while, shape=_while_statics)


def _filled(shape: TensorShape) -> tuple[int, ...]:
    return tuple(dim or 0 for dim in shape._dims or ())


def _fake_value(dtype: DType, shape: TensorShape, _handle: Any) -> Any:
    if dtype is dtypes.variant or dtype is dtypes.resource:
        return TensorList.empty()
    return np.broadcast_to(np.array(b"" if dtype is dtypes.string else 0, dtype.numpy), _filled(shape))


def _lower_fake(cx: Any, dtype: DType, shape: TensorShape, _handle: Any) -> Any:
    return _handle.zeros() if dtype is dtypes.variant else cx.jnp.zeros(_filled(shape), dtype.numpy)


FakeParam = Op(
    "FakeParam",
    "-> output: dtype",
    defaults={"_handle": None},
    numpy=_fake_value,
    xla=_lower_fake,
    shape=lambda dtype, shape, _handle: Static(TensorShape(_filled(shape)), _handle),
    compiles=lambda node: node.attrs["dtype"].size or getattr(node.attrs["_handle"], "is_static", False),
)
"""Fills, in one branch, the place of a value that only another branch computes. Nothing reads it."""


def fake_like(dtype: DType, static: Static) -> Tensor:
    return FakeParam(dtype=dtype, shape=static.shape, _handle=static.handle)


def branches_of(attrs: dict[str, Any]) -> tuple[Graph, ...]:
    return attrs.get("branches") or (attrs["then_branch"], attrs["else_branch"])


def apply_branches(
    op: Op,
    selector: Tensor,
    inputs: Sequence[Tensor],
    branches: Sequence[Graph],
    name: str | None,
    **attrs: Any,
) -> Sequence[Tensor]:
    """Applies `If` or `Case` to branches that have no captures."""
    if op is If:
        attrs["then_branch"], attrs["else_branch"] = branches
    else:
        attrs["branches"] = tuple(branches)
    kinds = tuple(output.dtype for output in branches[0].outputs)
    return op(selector, *inputs, Tout=kinds, name=name, **attrs) or ()


def emit_branches(op: Op, selector: Tensor, branches: Sequence[Graph], name: str | None) -> Sequence[Tensor]:
    """Applies `If` or `Case` to newly traced branches, which take no arguments."""
    return apply_branches(op, selector, share_captures(branches), branches, name)


def emit_loop(
    test: Graph, body: Graph, initial: Sequence[Tensor], name: str | None, **attrs: Any
) -> Sequence[Tensor]:
    """Applies `While` to a newly traced test and body, and gives the last values of the loop variables."""
    captured = share_captures([test, body])
    body.outputs += body.arguments[len(initial) :]
    return (While(*initial, *captured, cond=test, body=body, name=name, **attrs) or ())[: len(initial)]
