"""Calls, conditionals and loops over the functions of a library."""

from __future__ import annotations

import functools
from collections.abc import Callable, Sequence
from typing import TYPE_CHECKING, Any

import everflow as tf
from everflow._src.core import dtypes
from everflow._src.core.dtypes import DType
from everflow._src.core.graph import Graph
from everflow._src.core.op import Op
from everflow._src.core.replay import trace
from everflow._src.core.shapes import TensorShape
from everflow._src.core.state import state
from everflow._src.core.tensor import Tensor, handle_of
from everflow._src.saving.graph_import.catalog import UNKNOWN_SHAPE, composition, own
from everflow._src.tracing import control_ops, control_rules  # noqa: F401
from everflow._src.tracing.subgraphs import loosened, set_outputs

if TYPE_CHECKING:
    from everflow._src.saving.graph_import.importer import Site

Tensors = Sequence[Tensor]


def check_same_types(results: Sequence[Tensors]) -> None:
    kinds = [[output.dtype.name for output in outputs] for outputs in results]
    if any(other != kinds[0] for other in kinds):
        raise ValueError(f"its branches give different types: {kinds}")


def branch(op: Op, selector: Tensor, functions: Sequence[Callable[[], Tensors]]) -> Tensors:
    """Applies `If` or `Case` to functions that capture what they need."""
    graphs = [trace(function, (), f"branch{i}") for i, function in enumerate(functions)]
    check_same_types([graph.outputs for graph in graphs])
    return control_ops.emit_branches(op, selector, graphs, None)


def loop(
    test: Callable[[Tensors], Tensor],
    body: Callable[[Tensors], Tensors],
    initial: Tensors,
    shapes: Sequence[TensorShape],
) -> Tensors:
    """Applies `While`. Where `shapes` turn out not to last through an iteration, they are loosened."""

    def traced(name: str, function: Callable[[Tensors], Tensors]) -> Graph:
        graph = Graph(name, state.graph)
        with graph.as_default():
            for tensor, shape in zip(initial, shapes, strict=True):
                graph.add_argument(tensor.dtype, shape, loosened(handle_of(tensor)))
            set_outputs(graph, function(list(graph.arguments)))
        return graph

    while True:
        step = traced("while_body", body)
        if [output.dtype for output in step.outputs] != [tensor.dtype for tensor in initial]:
            raise ValueError("the loop's body changes the types of its variables")
        pairs = zip(shapes, step.outputs, strict=True)
        lasting = [
            shape if after.dtype is dtypes.variant else shape.most_specific_compatible_shape(after.shape)
            for shape, after in pairs
        ]
        if [shape._dims for shape in lasting] == [shape._dims for shape in shapes]:
            break
        shapes = lasting
    return control_ops.emit_loop(traced("while_cond", lambda values: [test(values)]), step, initial, None)


@composition("PartitionedCall StatefulPartitionedCall", takes_site=True)
def _call(site: Site, *inputs: Tensor, f: str) -> Tensors:
    return site.importer.call(f, inputs)


@composition("If StatelessIf", takes_site=True)
def _if(
    site: Site, cond: Tensor, *inputs: Tensor, then_branch: str, else_branch: str, output_shapes: Any = ()
) -> Tensors:
    calls = [functools.partial(site.importer.call, name, inputs) for name in (then_branch, else_branch)]
    return branch(control_ops.If, cond, calls)


@composition("Case StatelessCase", takes_site=True)
def _case(
    site: Site, index: Tensor, *inputs: Tensor, branches: Sequence[str], output_shapes: Any = ()
) -> Any:
    calls = [functools.partial(site.importer.call, name, inputs) for name in branches]
    return branch(control_ops.Case, index, calls)


@composition("While StatelessWhile", takes_site=True)
def _while(site: Site, *inputs: Tensor, cond: str, body: str, output_shapes: Any = ()) -> Tensors:
    importer = site.importer
    function = importer.library.function(body)
    # What the body only hands on is captured, so that all that is known of it stays known.
    varying = [
        i for i, x in enumerate(inputs) if x.dtype is not dtypes.resource and not function.passes_on(i)
    ]
    stated = list(output_shapes) or [tensor.shape for tensor in inputs]
    shapes = [stated[i] if stated[i].is_compatible_with(inputs[i].shape) else UNKNOWN_SHAPE for i in varying]

    def merged(values: Tensors) -> Tensors:
        replaced = dict(zip(varying, values, strict=True))
        return [replaced.get(i, tensor) for i, tensor in enumerate(inputs)]

    def step(values: Tensors) -> Tensors:
        results = importer.call(body, merged(values))
        if output_shapes:  # TensorFlow has checked them, and may have inferred more than we can
            for i, shape in zip(varying, shapes, strict=True):
                if results[i].shape.is_compatible_with(shape) and not results[i].shape.is_subtype_of(shape):
                    results[i] = tf.identity(results[i])
                    results[i].set_shape(shape)
        return [results[i] for i in varying]

    def test(values: Tensors) -> Tensor:
        return importer.call(cond, merged(values))[0]  # type: ignore[no-any-return]

    return merged(loop(test, step, [inputs[i] for i in varying], shapes))


@composition("FakeParam")
def _fake(*, dtype: DType, shape: TensorShape) -> Any:
    return control_ops.FakeParam(dtype=dtype, shape=shape)


@composition("Placeholder PlaceholderV2", takes_site=True)
def _placeholder(site: Site, *, dtype: DType, shape: TensorShape = UNKNOWN_SHAPE) -> Any:
    if site.function and site.name == "unused_resource":
        # The handle of the object that initializes a TensorFlow 1 model inside a newer one. Nothing reads it.
        return own("HashTableV2")(key_dtype=dtypes.int64, value_dtype=dtypes.int64)
    raise ValueError(f"this {dtype.name} placeholder of shape {shape} must be fed")


@composition("PlaceholderWithDefault")
def _default(value: Tensor, *, shape: TensorShape = UNKNOWN_SHAPE) -> Tensor:
    return value


@composition("ToBool")
def _to_bool(value: Tensor) -> Any:
    blank = b"" if value.dtype is dtypes.string else tf.zeros([], value.dtype)
    is_set = tf.reduce_any(tf.not_equal(value, blank))
    return tf.where(tf.equal(tf.rank(value), 0), is_set, tf.size(value) > 0)
