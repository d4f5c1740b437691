"""What can be told of a loop before it runs: how often it turns, and how long its lists get."""

from __future__ import annotations

from collections.abc import Iterator, Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np

from everflow._src.core.graph import Graph, Node
from everflow._src.core.static import static_value
from everflow._src.core.tensor import SymbolicTensor, Tensor
from everflow._src.tracing.subgraphs import passed_through

# A comparison as `sign * (counter - limit) < slack`.
_COMPARISONS = {"Less": (1, 0), "LessEqual": (1, 1), "Greater": (-1, 0), "GreaterEqual": (-1, 1)}
_LONGEST_COUNTER_CHAIN = 12
_LIST_UPDATES = frozenset(
    {"Identity", "TensorListSetItem", "TensorListPushBack", "TensorListPopBack", "TensorListResize"}
)


class Counter(NamedTuple):
    """An integer that is `start + step * n` in iteration `n`."""

    start: int
    step: int

    def at(self, iteration: int) -> int:
        return self.start + self.step * iteration


class Trips(NamedTuple):
    most: int | None
    is_exact: bool


def _integer(tensor: Tensor) -> int | None:
    value = static_value(tensor) if tensor.dtype.is_integer else None
    return None if value is None or value.shape else int(value)


def _counter_of(tensor: SymbolicTensor, known: Mapping[int, Counter], depth: int = 0) -> Counter | None:
    """The tensor as a counter, given those among the graph's arguments."""
    if id(tensor) in known:
        return known[id(tensor)]
    if (value := _integer(tensor)) is not None:
        return Counter(value, 0)
    node = tensor.op
    if depth == _LONGEST_COUNTER_CHAIN:
        return None
    if node.type == "Identity":
        return _counter_of(node.inputs[0], known, depth + 1)
    if node.type not in ("Add", "AddV2", "Sub") or not tensor.dtype.is_integer:
        return None
    a = _counter_of(node.inputs[0], known, depth + 1)
    b = a and _counter_of(node.inputs[1], known, depth + 1)
    sign = -1 if node.type == "Sub" else 1
    return a and b and Counter(a.start + sign * b.start, a.step + sign * b.step)


def _by_argument(graph: Graph, counters: Mapping[int, Counter]) -> dict[int, Counter]:
    arguments = graph.inputs
    return {id(arguments[position]): counter for position, counter in counters.items()}


def find_counters(body: Graph, inputs: Sequence[Tensor]) -> dict[int, Counter]:
    """The loop's inputs that start at a known integer and change by a known step, by position."""
    starts = {i: value for i, tensor in enumerate(inputs) if (value := _integer(tensor)) is not None}
    is_fixed = passed_through(body)
    fixed = {i: Counter(value, 0) for i, value in starts.items() if is_fixed[i]}
    counters = dict(fixed)
    for i in starts.keys() - fixed.keys():
        # With the variable itself standing for `n`, its next value must be `n` plus a constant.
        following = _counter_of(body.outputs[i], _by_argument(body, {**fixed, i: Counter(0, 1)}))
        if following is not None and following.step == 1:
            counters[i] = Counter(starts[i], following.start)
    return counters


def _conditions(tensor: SymbolicTensor) -> Iterator[SymbolicTensor | None]:
    """Tensors that must all hold for this one to. None stands for a condition that is not looked into."""
    node = tensor.op
    if node.type == "LogicalAnd":
        for operand in node.inputs:
            yield from _conditions(operand)
    elif node.type == "If" and _is_constant(node.attrs["else_branch"].outputs[tensor.value_index], False):
        yield from _conditions(node.inputs[0])
        yield None
    elif not _is_constant(tensor, True):
        yield tensor


def _is_constant(tensor: Tensor, truth: bool) -> bool:
    value = static_value(tensor)
    return value is not None and not value.shape and bool(value) is truth


def _trips_allowed(condition: SymbolicTensor | None, known: Mapping[int, Counter]) -> int | None:
    if condition is None:
        return None
    if _is_constant(condition, False):
        return 0
    if condition.op.type not in _COMPARISONS:
        return None
    left, right = (_counter_of(operand, known) for operand in condition.op.inputs)
    if left is None or right is None:
        return None
    sign, slack = _COMPARISONS[condition.op.type]
    room, speed = slack - sign * (left.start - right.start), sign * (left.step - right.step)
    if room > 0 and speed <= 0:
        return None
    trips = 0 if room <= 0 else -(-room // speed)
    limits = np.iinfo(condition.op.inputs[0].dtype.numpy)
    values = [side.at(iteration) for side in (left, right) for iteration in (0, trips)]
    return trips if all(limits.min <= value <= limits.max for value in values) else None


def count_trips(test: Graph, counters: Mapping[int, Counter]) -> Trips:
    """From the comparisons of counters in a specialised test."""
    known = _by_argument(test, counters)
    allowed = [_trips_allowed(condition, known) for condition in _conditions(test.outputs[0])]
    most = min((trips for trips in allowed if trips is not None), default=None)
    return Trips(most, most == 0 or (most is not None and None not in allowed))


def list_updates(body: Graph, position: int) -> list[Node] | None:
    """The writes, pushes and pops that lead from a list variable to its next value, if nothing else does."""
    nodes: list[Node] = []
    tensor, argument = body.outputs[position], body.inputs[position]
    if tensor.dtype.name != "variant":
        return None
    while tensor is not argument:
        if tensor.op.type not in _LIST_UPDATES or tensor.value_index:
            return None
        nodes.append(tensor.op)
        tensor = tensor.op.inputs[0]
    return nodes[::-1]


def _appends(node: Node) -> bool:
    if node.type == "TensorListSetItem" and node.attrs["resize_if_index_out_of_bounds"]:
        items, index, _ = node.inputs
        return index.op.type == "TensorListLength" and index.op.inputs[0] is items
    return node.type == "TensorListPushBack"


def list_lengths(
    body: Graph, position: int, handle: Any, counters: Mapping[int, Counter], trips: Trips
) -> tuple[int | None, int | None] | None:
    """The room that a list needs during the loop and its length afterwards, or None if no op resizes it."""
    updates = list_updates(body, position) or []
    pushes = sum(map(_appends, updates))
    pops = sum(node.type == "TensorListPopBack" for node in updates)
    writes = [
        node for node in updates if node.attrs.get("resize_if_index_out_of_bounds") and not _appends(node)
    ]
    if any(node.type == "TensorListResize" for node in updates):
        # Only gradients resize, and never past the room that the list had in the forward pass.
        return (None if pushes else handle.capacity), None
    if not pushes and not pops and not writes:
        return None
    indices = [_counter_of(node.inputs[1], _by_argument(body, counters)) for node in writes]
    if trips.most is None or handle.capacity is None or None in indices or (writes and pushes + pops):
        return (None if pushes or writes else handle.capacity), None
    written = max((index.at(n) + 1 for index in indices if index for n in (0, trips.most - 1)), default=0)
    room = max(handle.capacity + pushes * trips.most, written)
    if handle.length is None or not trips.is_exact:
        return room, None
    return room, max(handle.length + (pushes - pops) * trips.most, written)
