"""Running a graph on many elements at once, through the ops' batching rules."""

from __future__ import annotations

import dataclasses
from collections.abc import Callable, Iterable, Sequence
from typing import Any, NamedTuple

import everflow as tf
from everflow._src.core import dtypes
from everflow._src.core.graph import Graph, Node
from everflow._src.core.lowering import Unmapped
from everflow._src.core.replay import apply_node, replay, trace
from everflow._src.core.shapes import TensorShape
from everflow._src.core.specs import TensorSpec
from everflow._src.core.tensor import SymbolicTensor, Tensor


class NotVectorizable(ValueError):
    """An op has no way to run on many elements at once, and a loop was not allowed."""


class Value(NamedTuple):
    """A tensor of the vectorised graph. If `mapped`, it has a leading axis that runs over the elements."""

    tensor: Any
    mapped: bool


@dataclasses.dataclass
class NodeBatch:
    """The `Batch` that a rule gets."""

    node: Node
    inputs: Sequence[Tensor]
    mapped: Sequence[bool]
    size: Any
    loop: bool

    def stacked(self, index: int) -> Tensor:
        return stacked(Value(self.inputs[index], self.mapped[index]), self.size)


def stacked(value: Value, size: Any) -> Tensor:
    """The tensor with the leading axis, repeated along it if it is the same for every element."""
    if value.mapped:
        return value.tensor
    return tf.broadcast_to(value.tensor, tf.concat([[size], tf.shape(value.tensor)], 0))


def leading_size(tensor: Tensor) -> Any:
    """The first dimension: an int where it is static, else a scalar int32 tensor."""
    size = tensor.shape[0] if tensor.shape.rank else None
    return tf.shape(tensor)[0] if size is None else size


def vectorize(graph: Graph, inputs: Sequence[Any], size: Any, loop: bool = True) -> list[Value]:
    """Applies `graph` to `size` elements in the current context. `inputs` match `graph.inputs`.

    Each is a `Value`, or a plain tensor that all elements share.
    An op with no batching rule runs once for each element if `loop`, or else raises `NotVectorizable`.
    """

    def apply(node: Node, values: list[Any]) -> list[Value]:
        tensors, mapped = [value.tensor for value in values], [value.mapped for value in values]
        if not any(mapped) and not _differs_between_elements(node):
            return [Value(tensor, False) for tensor in apply_node(node, tensors)]
        results = _apply_batched(NodeBatch(node, tensors, mapped, size, loop))
        return [_as_value(result, output, size) for result, output in zip(results, node.outputs, strict=True)]

    return replay(graph, [x if isinstance(x, Value) else Value(x, False) for x in inputs], apply)


def _differs_between_elements(node: Node) -> bool:
    """Whether running the node once is not the same as running it for each element, given equal inputs."""
    if node.subgraphs:
        return any(_differs_between_elements(inner) for graph in node.subgraphs for inner in graph.nodes)
    return node.definition.stateful and not node.definition.reads_only


def _apply_batched(batch: NodeBatch) -> Sequence[Any]:
    op = batch.node.definition
    result = NotImplemented
    if op.batch is not None:
        result = op.batch(batch, *batch.inputs, **batch.node.attrs)
    elif op.elementwise and not op.stateful:
        result = _elementwise(batch)
    if result is not NotImplemented:
        return (result,) if op.single_output else result or ()
    if not batch.loop:
        raise NotVectorizable(f"The op {op.name}{batch.node.where()} cannot be vectorised.")
    return _in_a_loop(batch)


def _as_value(result: Any, like: SymbolicTensor, size: Any) -> Value:
    value = Value(result.tensor, False) if isinstance(result, Unmapped) else Value(result, True)
    if isinstance(value.tensor, SymbolicTensor) and like.dtype not in (dtypes.variant, dtypes.resource):
        leading = [size if isinstance(size, int) else None] if value.mapped else []
        value.tensor.set_shape(TensorShape(leading).concatenate(like.shape))
    return value


def _elementwise(batch: NodeBatch) -> Any:
    """Broadcasting lines axes up from the back, so a mapped input of lower rank gets more of them."""
    inputs = list(batch.inputs)
    if len(inputs) > 1:
        ranks: list[Any] = [x.shape.rank for x in inputs]
        if None in ranks:
            ranks = [tf.rank(x) for x in inputs]
        ranks = [rank - int(mapped) for rank, mapped in zip(ranks, batch.mapped, strict=True)]
        top = max(ranks) if isinstance(ranks[0], int) else tf.reduce_max(ranks)
        for i, x in enumerate(inputs):
            if batch.mapped[i]:
                inputs[i] = _with_unit_axes(x, top - ranks[i])
    return batch.node.definition(*inputs, **batch.node.attrs)


def _with_unit_axes(x: Tensor, count: Any) -> Tensor:
    if isinstance(count, int):
        for _ in range(count):
            x = tf.expand_dims(x, 1)
        return x
    shape = tf.shape(x)
    return tf.reshape(x, tf.concat([shape[:1], tf.ones([count], shape.dtype), shape[1:]], 0))


def _in_a_loop(batch: NodeBatch) -> Sequence[Any]:
    node = batch.node
    if any(output.dtype in (dtypes.variant, dtypes.resource) for output in node.outputs):
        raise NotVectorizable(f"The op {node.type}{node.where()} gives a handle, so it cannot run in a loop.")

    def one(index: Any) -> list[Tensor]:
        pairs = zip(batch.inputs, batch.mapped, strict=True)
        return [*apply_node(node, [tf.gather(x, index) if mapped else x for x, mapped in pairs]), index]

    return map_indices(one, batch.size, [*node.outputs, TensorSpec([], dtypes.int32)])[:-1]


def map_indices(function: Callable[[Any], list[Tensor]], size: Any, likes: Sequence[Any]) -> list[Tensor]:
    """`function` of each index below `size`, stacked. `likes` have the dtypes and shapes of its results."""
    if isinstance(size, int) and size == 0:
        return [tf.zeros([0, *[dim or 0 for dim in like.shape._dims or ()]], like.dtype) for like in likes]
    specs = [TensorSpec(like.shape, like.dtype) for like in likes]
    return tf.map_fn(
        tf.autograph.experimental.do_not_convert(function), tf.range(size), fn_output_signature=specs
    )


def trace_optional(
    function: Callable[..., Iterable[Any]], likes: Sequence[Any], name: str
) -> tuple[Graph, Callable[[Iterable[Any]], list[Any]]]:
    """Traces a function whose results may be None. Also gives the function that puts those back."""
    present: list[bool] = []

    def without_none(*arguments: Tensor) -> list[Any]:
        results = list(function(*arguments))
        present.extend(result is not None for result in results)
        return [result for result in results if result is not None]

    def restore(outputs: Iterable[Any]) -> list[Any]:
        remaining = iter(outputs)
        return [next(remaining) if is_present else None for is_present in present]

    return trace(without_none, likes, name), restore


def vectorize_function(
    function: Callable[..., Sequence[Any]], batches: Sequence[Tensor], size: Any, loop: bool = True
) -> list[Any]:
    """A function of flat tensors, applied to each row of `batches`. A result that is None stays None."""
    likes = [TensorSpec(batch.shape[1:], batch.dtype) for batch in batches]
    graph, restore = trace_optional(function, likes, "loop_body")
    inputs = [*(Value(batch, True) for batch in batches), *graph.captured]
    try:
        return restore([stacked(value, size) for value in vectorize(graph, inputs, size, loop)])
    except NotVectorizable:
        if not loop:
            raise

    def one(index: Any) -> list[Tensor]:
        return replay(graph, [*(tf.gather(batch, index) for batch in batches), *graph.captured])

    return restore(map_indices(one, size, graph.outputs))
