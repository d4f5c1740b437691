"""`tf.gradients`: a tape is shown the nodes that a graph has already."""

from __future__ import annotations

import contextlib
from collections.abc import Iterator, Sequence
from typing import Any

import everflow as tf
from everflow._src.autodiff.gradients import DIFFERENTIABLE, dense, zero_gradient
from everflow._src.autodiff.tape import NO_OUTPUT, Tape, mark_of
from everflow._src.core.conversion import convert_to_tensor
from everflow._src.core.exports import export
from everflow._src.core.graph import Graph, Node
from everflow._src.core.state import overridden, state
from everflow._src.core.tensor import SymbolicTensor, Tensor
from everflow._src.ops.identity import Identity, IdentityN
from everflow._src.ops.indexed_slices import IndexedSlices
from everflow._src.ops.variables import Variable
from everflow._src.saving.graph_import.stateful_arrays import gradient_source
from everflow._src.tracing.control_ops import SubgraphOp
from everflow._src.v1 import gradient_registry
from everflow._src.v1.default_graph import graph_of


def _listed(value: Any) -> list[Any]:
    return list(value) if isinstance(value, list | tuple) else [value]


def _source(graph: Graph, x: Any) -> SymbolicTensor:
    return graph.capture(x.handle if isinstance(x, Variable) else convert_to_tensor(x))


def _outer_forms(graph: Graph, source: SymbolicTensor) -> list[SymbolicTensor]:
    """What stands for a captured tensor in the graphs around this one."""
    origin = next((outside for outside, inside in graph.captures if inside is source), None)
    _, *outers = graph.lineage()
    forms = [inside for outer in outers for outside, inside in outer.captures if outside is origin]
    return [*forms, origin] if isinstance(origin, SymbolicTensor) else forms


def _links(graph: Graph, sources: Sequence[Any]) -> dict[Node, Node]:
    """For the placeholder of each tensor of an outer graph, a node that makes it from that tensor."""
    links, is_source = {}, set(map(id, sources))
    for outside, inside in (pair for each in graph.lineage() for pair in each.captures):
        if isinstance(outside, SymbolicTensor) and id(inside) not in is_source:
            links[inside.op] = link = Node(inside.graph, Identity, (outside,), {}, inside.op.name)
            link.outputs = (inside,)
    return links


def _sum(parts: Sequence[Any]) -> Any:
    present = [part for part in parts if part is not None]
    return tf.add_n(list(map(dense, present))) if len(present) > 1 else next(iter(present), None)


def _ancestors(targets: Sequence[SymbolicTensor], links: dict[Node, Node]) -> list[Node]:
    """The nodes that the targets are computed from, each after those that it takes."""
    done: dict[Node, None] = {}
    entered = set()
    pending = [target.op for target in targets]
    while pending:
        node = pending[-1]
        if node in entered:
            done.setdefault(pending.pop())
        else:
            entered.add(node)
            inputs = links.get(node, node).inputs
            pending += [tensor.op for tensor in reversed(inputs) if tensor.op not in entered]
    return [links.get(node, node) for node in done]


def _keep_residuals(graph: Graph, node: Node, tape: Tape) -> None:
    """Puts in a branch's or loop's place one that also gives what its gradient needs, so that one runs."""
    start = len(graph.nodes)
    with overridden(recorders=(tape,), origin=node.origin), graph.control_dependencies(node.waits_for):
        outputs = node.definition(*node.inputs, name=f"{node.name.rpartition('/')[2]}_forward", **node.attrs)
    added = graph.nodes[start:]
    del graph.nodes[start:]
    position = graph.nodes.index(node)
    graph.nodes[position:position] = added
    node.definition, node.inputs, node.attrs = IdentityN, tuple(outputs), {}
    if graph.is_dataflow:
        node.waits_for = tuple(each for each in added if each.stateful)


def _recorded(graph: Graph, targets: Sequence[Any], sources: Sequence[Any], stops: Sequence[Tensor]) -> Tape:
    tape = Tape()
    for source in sources:
        if source.dtype in DIFFERENTIABLE:
            tape.watch(source)
    stopped = {mark_of(tensor) for tensor in stops}
    for node in _ancestors(targets, _links(graph, sources)):
        if not any(map(tape.watches, node.inputs)) or all(y._mark in stopped for y in node.outputs):
            continue
        if isinstance(node.definition, SubgraphOp):
            with contextlib.nullcontext() if node.graph is graph else node.graph.as_default():
                _keep_residuals(node.graph, node, tape)
        count = len(tape.steps)
        gradient_registry.record(tape, node)
        for step in tape.steps[count:]:
            step.output_marks = [NO_OUTPUT if mark in stopped else mark for mark in step.output_marks]
    return tape


@contextlib.contextmanager
def _source_named(name: str) -> Iterator[None]:
    token = gradient_source.set(name)
    try:
        yield
    finally:
        gradient_source.reset(token)


def _upstream(y: Tensor, given: Any) -> Any:
    if given is None:
        if y.dtype.is_complex:
            raise TypeError(f"Gradients of complex tensors such as {y!r} must set `grad_ys`.")
        return tf.ones_like(y) if y.dtype.is_floating else None
    return given if isinstance(given, IndexedSlices) else convert_to_tensor(given, y.dtype)


@export("gradients")
def gradients(
    ys: Any,
    xs: Any,
    grad_ys: Any = None,
    name: str = "gradients",
    gate_gradients: bool = False,
    aggregation_method: Any = None,
    stop_gradients: Any = None,
    unconnected_gradients: Any = tf.UnconnectedGradients.NONE,
) -> list[Any]:
    """In a graph, the derivative of the sum of `ys` with respect to each of `xs`, or None if it has none."""
    ys, xs = _listed(ys), _listed(xs)
    zero_if_unconnected = tf.UnconnectedGradients(unconnected_gradients) is tf.UnconnectedGradients.ZERO
    weights = [None] * len(ys) if grad_ys is None else _listed(grad_ys)
    if len(weights) != len(ys):
        raise ValueError(f"Length mismatch. Passed {len(weights)} grad_ys for {len(ys)} ys.")
    with graph_of(ys[0] if ys else None):
        graph = state.graph
        if graph is None:
            raise RuntimeError(
                "tf.gradients is not supported when eager execution is enabled. Use tf.GradientTape instead."
            )
        with tf.name_scope(name or "gradients") as scope, _source_named(scope):
            targets = [graph.capture(convert_to_tensor(y)) for y in ys]
            sources = [_source(graph, x) for x in xs]
            stops = [] if stop_gradients is None else [_source(graph, x) for x in _listed(stop_gradients)]
            # In a branch or a loop's body, part of the way from `xs` may lie outside.
            forms = [[source, *_outer_forms(graph, source)] for source in sources]
            every_form = [form for group in forms for form in group]
            stops += [form for stop in stops for form in _outer_forms(graph, stop)]
            tape = _recorded(graph, targets, every_form, stops)
            parts = iter(tape.gradients(targets, list(map(_upstream, targets, weights)), every_form))
            found = [_sum([next(parts) for _ in group]) for group in forms]
            if zero_if_unconnected:
                found = [zero_gradient(x) if g is None else g for g, x in zip(found, sources, strict=True)]
            return tf.tuple(found) if gate_gradients else found


@export("compat.v1.gradients")
def gradients_v1(
    ys: Any,
    xs: Any,
    grad_ys: Any = None,
    name: str = "gradients",
    colocate_gradients_with_ops: bool = False,
    gate_gradients: bool = False,
    aggregation_method: Any = None,
    stop_gradients: Any = None,
    unconnected_gradients: Any = tf.UnconnectedGradients.NONE,
) -> list[Any]:
    """As `tf.gradients`."""
    return gradients(ys, xs, grad_ys, name, gate_gradients, None, stop_gradients, unconnected_gradients)


def _hessian(gradient: Any, x: Any) -> Any:
    """The rows are the gradients of the gradient's elements, for which one backward graph serves."""
    graph: Any = state.graph
    flat, source = tf.reshape(dense(gradient), [-1]), _source(graph, x)
    tape = _recorded(graph, [flat], [source], ())
    count = tf.size(flat)

    def row(index: Any) -> Any:
        (found,) = tape.gradients([flat], [tf.one_hot(index, count, dtype=flat.dtype)], [source])
        return zero_gradient(source) if found is None else dense(found)

    rows = tf.map_fn(row, tf.range(count), fn_output_signature=flat.dtype)
    return tf.reshape(rows, tf.concat([tf.shape(x), tf.shape(x)], 0))


@export("hessians")
def hessians(
    ys: Any, xs: Any, gate_gradients: bool = False, aggregation_method: Any = None, name: str = "hessians"
) -> list[Any]:
    """In a graph, the second derivatives of the sum of `ys` with respect to each of `xs`."""
    xs = _listed(xs)
    with graph_of(_listed(ys)[0]):
        found = gradients(ys, xs, name=name, gate_gradients=gate_gradients)
        if any(gradient is None for gradient in found):
            raise ValueError("`ys` must depend on each of `xs` to have a Hessian.")
        return list(map(_hessian, found, xs))


@export("compat.v1.hessians")
def hessians_v1(
    ys: Any,
    xs: Any,
    name: str = "hessians",
    colocate_gradients_with_ops: bool = False,
    gate_gradients: bool = False,
    aggregation_method: Any = None,
) -> list[Any]:
    """As `tf.hessians`."""
    return hessians(ys, xs, gate_gradients, aggregation_method, name)
