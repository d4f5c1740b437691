"""Specialising `If`, `Case` and `While` to concrete shapes, and compiling them."""

from __future__ import annotations

import contextlib
import dataclasses
import functools
import itertools
import math
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from everflow._src.core import dtypes
from everflow._src.core.conversion import from_array
from everflow._src.core.graph import Graph, Node
from everflow._src.core.op import Op
from everflow._src.core.replay import replay
from everflow._src.core.static import Static, static_value
from everflow._src.core.tensor import SymbolicTensor, Tensor
from everflow._src.engines.analysis import is_compilable, work
from everflow._src.engines.specialize import specialize
from everflow._src.kernels import ffi
from everflow._src.ops.tensor_list import is_static_list
from everflow._src.ops.tensor_list_lowering import ListHandle
from everflow._src.tracing import loop_analysis
from everflow._src.tracing.control_ops import (
    FakeParam,
    If,
    While,
    apply_branches,
    branches_of,
    chosen,
    fake_like,
    is_true,
)
from everflow._src.tracing.subgraphs import joined, passed_through, static_of

_GUESSED_TRIPS = 32
_LEAST_TRIPS_TO_PREPARE = 8
_LARGEST_SPARE_BUFFERS = 1 << 28
"""The bytes of lists that a loop may reserve for iterations that it may never reach."""


def specialize_branches(op: Op, selector: Tensor, *inputs: Tensor, **attrs: Any) -> Any:
    branches = branches_of(attrs)
    if (value := static_value(selector)) is not None:
        taken = branches[int(not is_true(value)) if op is If else chosen(value, len(branches))]
        return replay(specialize(taken, inputs), inputs)
    try:
        branches = tuple(specialize(branch, inputs) for branch in branches)
    except ValueError:  # only a run can tell whether it takes the branch that these shapes do not fit
        return NotImplemented
    positions = range(len(branches[0].outputs))
    constants = [_common_constant(branches, position) for position in positions]
    for position in positions:
        _fit_fakes(branches, position)
    outputs = apply_branches(op, selector, inputs, branches, None, _specialized=True)
    return [y if value is None else from_array(value) for y, value in zip(outputs, constants, strict=True)]


def _common_constant(branches: Sequence[Graph], position: int) -> Any:
    """The integers that an output is in every branch that gives it, such as a loop's count, or None."""
    real = [y for branch in branches if (y := branch.outputs[position]).op.definition is not FakeParam]
    values: list[Any] = [static_value(y) if y.dtype.is_integer else None for y in real]
    is_common = values and all(value is not None and np.array_equal(value, values[0]) for value in values)
    return values[0] if is_common else None


def _fit_fakes(branches: Sequence[Graph], position: int) -> None:
    fakes = [branch for branch in branches if branch.outputs[position].op.definition is FakeParam]
    real = [static_of(branch.outputs[position]) for branch in branches if branch not in fakes]
    for branch in fakes if real else ():
        with branch.as_default():
            fake = fake_like(branch.outputs[position].dtype, functools.reduce(joined, real))
            branch.outputs[position] = branch.capture(fake)


def specialize_loop(*inputs: Tensor, cond: Graph, body: Graph, **attrs: Any) -> Any:
    try:
        return _specialized_loop(inputs, cond, body)
    except ValueError:  # the loop may never turn
        return NotImplemented


def _specialized_loop(inputs: Sequence[Tensor], cond: Graph, body: Graph) -> Sequence[Tensor]:
    is_fixed = passed_through(body)

    def likes(statics: Mapping[int, Static]) -> list[Any]:
        return [statics.get(i, tensor) for i, tensor in enumerate(inputs)]

    variables = [i for i in range(len(inputs)) if not is_fixed[i]]
    counters = loop_analysis.find_counters(body, inputs)
    any_iteration = likes({i: static_of(body.inputs[i]) for i in variables})
    trips = loop_analysis.count_trips(specialize(cond, any_iteration), counters)
    if trips.most == 0 and not cond.stateful:
        return inputs

    statics = {i: static_of(inputs[i]) for i in variables}
    last_lengths = {}
    for i, entry in statics.items():
        is_list = isinstance(entry.handle, ListHandle)
        if is_list and (lengths := loop_analysis.list_lengths(body, i, entry.handle, counters, trips)):
            room, last_lengths[i] = lengths
            statics[i] = Static(entry.shape, dataclasses.replace(entry.handle, length=None, capacity=room))
    while True:
        step = specialize(body, likes(statics))
        widened = {i: _widened(static, static_of(step.outputs[i])) for i, static in statics.items()}
        if widened == statics:
            break
        statics = widened
    for i in itertools.compress(range(len(inputs)), is_fixed):
        step.outputs[i] = step.arguments[i]

    results = [statics.get(i) or static_of(tensor) for i, tensor in enumerate(inputs)]
    for i, length in last_lengths.items():
        results[i] = Static(results[i].shape, results[i].handle and results[i].handle.with_length(length))
    exact = trips.most if trips.is_exact else None
    test = specialize(cond, likes(statics))
    outputs = While(*inputs, cond=test, body=step, _results=tuple(results), _trips=exact) or ()
    outputs = [x if fixed else y for x, y, fixed in zip(inputs, outputs, is_fixed, strict=True)]
    for i, counter in counters.items() if exact is not None else ():
        outputs[i] = from_array(np.array(counter.at(exact)).astype(inputs[i].dtype.numpy))  # type: ignore[arg-type]
    return outputs


def _widened(before: Static, after: Static) -> Static:
    static = joined(before, after)
    if isinstance(static.handle, ListHandle) and static.handle.length != before.handle.length:
        return Static(static.shape, dataclasses.replace(static.handle, capacity=None))  # it grows unforeseen
    return static


def loop_work(node: Node) -> float:
    trips = node.attrs.get("_trips")
    return (_GUESSED_TRIPS if trips is None else trips) * sum(map(work, node.subgraphs))


def _can_carry(tensor: SymbolicTensor) -> bool:
    if tensor.dtype is dtypes.variant:
        return is_static_list(tensor)
    return tensor.dtype is not dtypes.resource and tensor.shape.is_fully_defined()


def _subgraphs_compile(node: Node) -> bool:
    lists = (tensor for tensor in node.inputs if tensor.dtype is dtypes.variant)
    return all(map(is_static_list, lists)) and all(map(is_compilable, node.subgraphs))


def branches_compile(node: Node) -> bool:
    is_ready = "_specialized" in node.attrs and node.inputs[0].shape.rank == 0
    return is_ready and all(map(_can_carry, node.outputs)) and _subgraphs_compile(node)


def loop_compiles(node: Node) -> bool:
    body, test = node.attrs["body"], node.attrs["cond"]
    carried = [x for x, is_fixed in zip(body.inputs, passed_through(body), strict=True) if not is_fixed]
    if "_results" not in node.attrs or test.outputs[0].shape.rank != 0 or not all(map(_can_carry, carried)):
        return False
    growing = [x._handle for x in carried if x.dtype is dtypes.variant and x._handle.length is None]
    spare = sum(math.prod(dims) * kind.itemsize for handle in growing for dims, kind in handle.array_types())
    return (node.attrs["_trips"] is not None or spare <= _LARGEST_SPARE_BUFFERS) and _subgraphs_compile(node)


def _packed(value: Any, like: SymbolicTensor) -> Any:
    """A value as the arrays that jax can carry through a branch or a loop."""
    return like._handle.to_arrays(value) if like.dtype is dtypes.variant else value


def _unpacked(arrays: Any, like: SymbolicTensor) -> Any:
    return like._handle.from_lowered(arrays) if like.dtype is dtypes.variant else arrays


def _contents(cx: Any, cells: Sequence[Any]) -> list[Any]:
    return [cx.jnp.asarray(cell.value) for cell in cells]


def _store(cells: Sequence[Any], contents: Sequence[Any]) -> None:
    for cell, array in zip(cells, contents, strict=True):
        cell.value = array


def _cells_written(cx: Any, graphs: Sequence[Graph], values: Sequence[Any]) -> list[Any]:
    return list(dict.fromkeys(cell for graph in graphs for cell in cx.cells_written(graph, values)))


def lower_branches(cx: Any, selector: Any, *values: Any, **attrs: Any) -> list[Any]:
    node, branches = cx.node, branches_of(attrs)
    cells = _cells_written(cx, branches, values)

    def run(branch: Graph, contents: Sequence[Any]) -> Any:
        _store(cells, contents)
        return list(map(_packed, cx.call(branch, values), node.outputs)), _contents(cx, cells)

    if node.definition is If:
        index = (selector == 0).astype(np.int32)
    else:
        index = cx.jnp.where(selector < 0, len(branches) - 1, selector)  # `switch` clamps the large ones
    functions = [functools.partial(run, branch) for branch in branches]
    results, contents = cx.lax.switch(index, functions, _contents(cx, cells))
    _store(cells, contents)
    return list(map(_unpacked, results, node.outputs))


def _is_filled_by_pushes(loop: Node, index: int) -> bool:
    """Whether each step pushes one float32 item, and so the loop writes all of an empty list's buffer."""
    body = loop.attrs["body"]
    push, handle = body.outputs[index].op, body.inputs[index]._handle
    if push.type != "TensorListPushBack" or push.inputs[0] is not body.inputs[index]:
        return False
    is_empty = getattr(loop.inputs[index]._handle, "length", None) == 0
    return is_empty and handle.dtype is dtypes.float32 and handle.capacity == loop.attrs["_trips"] != 0


def lower_loop(
    cx: Any, *values: Any, cond: Graph, body: Graph, _trips: int | None, **attrs: Any
) -> list[Any]:
    node = cx.node
    likes = {
        i: x for i, (x, same) in enumerate(zip(body.inputs, passed_through(body), strict=True)) if not same
    }

    def packed(current: Sequence[Any]) -> dict[int, Any]:
        return {i: _packed(current[i], like) for i, like in likes.items()}

    def unpacked(arrays: Mapping[int, Any]) -> list[Any]:
        return [_unpacked(arrays[i], likes[i]) if i in likes else value for i, value in enumerate(values)]

    start = packed(values)
    cells = _cells_written(cx, [cond, body], unpacked(start))
    is_counted = _trips is not None and not cond.stateful
    filled = [i for i in likes if is_counted and _is_filled_by_pushes(node, i)]
    for i in filled if cx.has_kernels else ():
        start[i][1] = ffi.uninitialized(start[i][1].shape, i)

    def holds(arrays: Mapping[int, Any]) -> Any:
        # A failed check ends the loop, which its garbage might otherwise keep going for ever.
        return None if is_counted else (cx.call(cond, unpacked(arrays))[0] != 0) & cx.ok.value

    def step(carry: Any) -> Any:
        _store(cells, carry[2])
        arrays = packed(cx.call(body, unpacked(carry[1])))
        return holds(arrays), arrays, _contents(cx, cells)

    carry = (holds(start), start, _contents(cx, cells))
    is_short = _trips is not None and _trips < _LEAST_TRIPS_TO_PREPARE
    with contextlib.nullcontext() if is_short else cx.repeating(body, values):
        if is_counted:
            carry, _ = cx.lax.scan(lambda carry, _: (step(carry), None), carry, length=_trips)
        else:
            carry = cx.lax.while_loop(lambda carry: carry[0], step, carry)
    _store(cells, carry[2])
    # Lists of the same items are one list, and XLA drops the others.
    by_item: dict[int, Any] = {}
    for i in filled:
        carry[1][i] = by_item.setdefault(id(body.outputs[i].op.inputs[1]), carry[1][i])
    results = unpacked(carry[1])
    for i in likes:
        results[i] = _unpacked(_packed(results[i], node.outputs[i]), node.outputs[i])
    return results
