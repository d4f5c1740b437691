"""Sums, over the iterations of a backward loop, the gradients of what the loop captured.

A step that read one row of a tensor adds only that row to a list, which keeps the whole loop linear.
The gradient of a weight matrix is one product after the loop.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import everflow as tf
from everflow._src.autodiff.gradients import add_gradients, zero_gradient
from everflow._src.core import dtypes
from everflow._src.core.dtypes import DType
from everflow._src.core.graph import Graph, Node
from everflow._src.core.shapes import TensorShape
from everflow._src.core.static import static_items
from everflow._src.core.tensor import Tensor
from everflow._src.ops.indexed_slices import IndexedSlices
from everflow._src.ops.tensor_list import TensorListPushBack, empty_list
from everflow._src.ops.tensor_list_bulk import TensorListStack, concatenated
from everflow._src.tracing.recording import add_gradient_argument, gradient_shape

Finisher = Callable[[Sequence[Tensor]], Any]
"""From the results of the loop to a gradient."""

_USUAL_BATCH = 32  # stands in for a size that is unknown while tracing


class Carried:
    """The variables of a loop, added while its body is traced. Their `starts` are made later, outside."""

    def __init__(self, graph: Graph) -> None:
        self.graph = graph
        self.starts: list[Callable[[], Tensor]] = []
        self.following: list[Any] = []

    def add(self, dtype: DType, shape: TensorShape, start: Callable[[], Tensor]) -> tuple[int, Tensor]:
        return self._noted(self.graph.add_argument(dtype, shape), start)

    def add_gradient(self, of: Tensor, start: Callable[..., Tensor]) -> tuple[int, Tensor]:
        return self._noted(add_gradient_argument(self.graph, of), start)

    def _noted(self, argument: Tensor, start: Callable[[], Tensor]) -> tuple[int, Tensor]:
        self.starts.append(start)
        self.following.append(argument)
        return len(self.starts) - 1, argument

    def collect(self, *items: Tensor) -> int:
        """Adds a list that gets the items in each iteration."""
        slot, collected = self.add(dtypes.variant, TensorShape([]), lambda: empty_list(items[0].dtype))
        for item in items:
            collected = TensorListPushBack(collected, item)
        self.following[slot] = collected
        return slot


def running_sum(carried: Carried, gradient: Any, source: Tensor) -> Finisher:
    """Has the loop sum one step's `gradient` of `source` over all its steps."""
    if type(gradient) is IndexedSlices:
        return _sum_of_slices(carried, gradient, source)
    rows = _rows_in(carried.graph.capture(gradient))
    if rows and len({(row.axis, row.place.dtype) for row in rows}) == 1:
        return _sum_of_rows(carried, rows, source, gradient.shape.rank)
    if _is_thin_product(product := carried.graph.capture(gradient).op):
        return _sum_of_products(carried, *product.inputs)
    slot, total = carried.add_gradient(source, lambda: zero_gradient(source))
    carried.following[slot] = add_gradients(total, gradient)
    return lambda finals: finals[slot]


def _sum_of_slices(carried: Carried, slices: IndexedSlices, source: Tensor) -> Finisher:
    of_values, of_indices = carried.collect(slices.values), carried.collect(slices.indices)

    def finish(finals: Sequence[Tensor]) -> IndexedSlices:
        shape = gradient_shape(source)
        values = concatenated(finals[of_values], tf.concat([[-1], shape[1:]], 0), slices.dtype)
        return IndexedSlices(values, concatenated(finals[of_indices], [-1], slices.indices.dtype), shape)

    return finish


def _is_thin_product(node: Node) -> bool:
    """Whether the node is a weight's gradient, made of two factors that are smaller than it."""
    if node.type != "MatMul" or not node.attrs["transpose_a"] or node.attrs["transpose_b"]:
        return False
    batch, (rows, columns) = node.inputs[0].shape.with_rank(2)[0], node.outputs[0].shape
    return bool(rows and columns) and (batch or _USUAL_BATCH) * (rows + columns) <= rows * columns


def _sum_of_products(carried: Carried, *factors: Tensor) -> Finisher:
    """One deep product after the loop is much quicker than a thin one, and a sum, in each step."""
    slots = [(carried.collect(factor), factor.shape[1], factor.dtype) for factor in factors]

    def finish(finals: Sequence[Tensor]) -> Tensor:
        inputs, upstream = (concatenated(finals[slot], [-1, width], dtype) for slot, width, dtype in slots)
        return tf.matmul(inputs, upstream, transpose_a=True)

    return finish


class _Row(NamedTuple):
    """The gradient of `x[:, index]` and its like: `values` at one place of one axis, and zeros elsewhere."""

    axis: int
    place: Tensor
    values: Tensor


def _rows_in(gradient: Any) -> list[_Row] | None:
    """The rows that a gradient is the sum of, or None if it is anything else."""
    rows, terms = [], [gradient]
    while terms:
        node = terms.pop().op
        if node.type == "AddV2" and all(x.shape == gradient.shape for x in node.inputs):
            terms += node.inputs
            continue
        position = _only_picked(node) if node.type == "StridedSliceGrad" and gradient.shape.rank else None
        if position is None:
            return None
        _, begin, _, _, values = node.inputs
        is_past_ellipsis = node.attrs["ellipsis_mask"] & ((1 << position) - 1)
        axis = position + (gradient.shape.rank - begin.shape[0] if is_past_ellipsis else 0)
        rows.append(_Row(axis, begin[position], values))
    return rows


def _only_picked(node: Node) -> int | None:
    """The place of the one integer in a subscript whose other items are all `:` or `...`."""
    masks, strides = node.attrs, static_items(node.inputs[3])
    picked = masks["shrink_axis_mask"]
    if strides is None or set(strides) != {1} or masks["new_axis_mask"] or picked.bit_count() != 1:
        return None
    whole = masks["begin_mask"] & masks["end_mask"] | masks["ellipsis_mask"]
    return picked.bit_length() - 1 if whole ^ picked == (1 << len(strides)) - 1 else None


def _sum_of_rows(carried: Carried, rows: Sequence[_Row], source: Tensor, rank: int) -> Finisher:
    of_values = carried.collect(*(row.values for row in rows))
    of_indices = carried.collect(*(row.place for row in rows))
    axis, index, values = rows[0]

    def finish(finals: Sequence[Tensor]) -> Tensor:
        shape = gradient_shape(source)
        row_shape = tf.concat([shape[:axis], shape[axis + 1 :]], 0)
        stacked = TensorListStack(finals[of_values], row_shape, element_dtype=values.dtype)
        places = tf.cast(TensorListStack(finals[of_indices], [], element_dtype=index.dtype), shape.dtype)
        size = shape[axis]
        total = tf.math.unsorted_segment_sum(stacked, tf.where(places < 0, places + size, places), size)
        return tf.transpose(total, [*range(1, axis + 1), 0, *range(axis + 1, rank)]) if axis else total

    return finish
