"""What the inputs and masks of the strided slice ops mean, for arrays, static shapes and XLA.

An *index* here is what goes between Python's brackets: integers, slices, None and an ellipsis. In place of
an integer it may hold `UNKNOWN` while tracing, or a jax scalar while lowering.
"""

from __future__ import annotations

import dataclasses
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from everflow._src.core.lowering import Lowering
from everflow._src.core.shapes import TensorShape
from everflow._src.core.static import static_items
from everflow._src.core.tensor import Tensor
from everflow._src.ops.array_rules import vector_items

UNKNOWN: Any = object()
NO_MASKS = dict.fromkeys(("begin_mask", "end_mask", "ellipsis_mask", "new_axis_mask", "shrink_axis_mask"), 0)
WHOLE = slice(None, None, 1)


def decode(
    begin: Sequence[Any], end: Sequence[Any], strides: Sequence[Any], masks: Mapping[str, int]
) -> list[Any]:
    """The index that the three vectors and the masks encode."""
    if not len(begin) == len(end) == len(strides):
        lengths = f"{len(begin)}, {len(end)} and {len(strides)}"
        raise ValueError(f"`begin`, `end` and `strides` must have one length, got {lengths}.")
    if masks["ellipsis_mask"].bit_count() > 1:
        raise ValueError("Multiple ellipses in slice spec not allowed.")
    index: list[Any] = []
    for i, (start, stop, step) in enumerate(zip(begin, end, strides, strict=True)):
        bit = 1 << i
        if masks["ellipsis_mask"] & bit:
            index.append(...)
        elif masks["new_axis_mask"] & bit:
            index.append(None)
        elif step == 0:
            raise ValueError(f"strides[{i}] must be non-zero.")
        elif masks["shrink_axis_mask"] & bit:
            index.append(start)
        else:
            start = None if masks["begin_mask"] & bit else start
            index.append(slice(start, None if masks["end_mask"] & bit else stop, step))
    return index


def array_index(begin: Any, end: Any, strides: Any, masks: Mapping[str, int]) -> tuple[Any, ...]:
    """The index for NumPy values of the vectors."""
    if not begin.ndim == end.ndim == strides.ndim == 1:
        raise ValueError("`begin`, `end` and `strides` must be vectors.")
    index = decode(begin.tolist(), end.tolist(), strides.tolist(), masks)
    # An ellipsis keeps a single element an array.
    return tuple(index) if ... in index else (*index, ...)


def static_index(begin: Tensor, end: Tensor, strides: Tensor, masks: Mapping[str, int]) -> list[Any] | None:
    """The index as far as tracing knows it, or None if even its length is unknown."""
    vectors = [vector_items(begin, "begin"), vector_items(end, "end"), vector_items(strides, "strides")]
    length = next((len(items) for items in vectors if items is not None), None)
    if length is None:
        return None
    starts, stops, steps = (
        [UNKNOWN if item is None else item for item in items or [None] * length] for items in vectors
    )
    return decode(starts, stops, steps, masks)


def spelled_out(index: Sequence[Any], rank: int) -> list[Any]:
    """The index with no ellipsis, and one item other than None for each axis."""
    missing = rank - sum(item is not None and item is not ... for item in index)
    if missing < 0:
        raise ValueError(
            f"Index out of range: {rank - missing} axes are indexed; input has only {rank} dims."
        )
    place = next((i for i, item in enumerate(index) if item is ...), len(index))
    return [*index[:place], *[WHOLE] * missing, *index[place + 1 :]]


def sliced_shape(shape: TensorShape, index: Sequence[Any] | None) -> TensorShape:
    if shape.rank is None or index is None:
        return TensorShape(None)
    axes = enumerate(shape)
    dims: list[int | None] = []
    for item in spelled_out(index, shape.rank):
        if item is None:
            dims.append(1)
            continue
        axis, size = next(axes)
        if isinstance(item, slice):
            is_known = size is not None and UNKNOWN not in (item.start, item.stop, item.step)
            dims.append(len(range(size)[item]) if is_known else None)
        elif size is not None and item is not UNKNOWN and not -size <= item < size:
            raise ValueError(f"slice index {item} of dimension {axis} out of bounds for size {size}.")
    return TensorShape.of(tuple(dims))


@dataclasses.dataclass
class Window:
    """The box of an array that a slice lies in. Its corner may be known only when the step runs."""

    corner: list[Any]
    extents: list[int]
    steps: list[int]
    counts: list[int]  # the elements taken along each axis

    def _box(self, cx: Lowering, array: Any) -> Any:
        if all(isinstance(start, int) for start in self.corner):
            limits = [start + extent for start, extent in zip(self.corner, self.extents, strict=True)]
            return cx.lax.slice(array, self.corner, limits)
        return cx.lax.dynamic_slice(array, self._corner(cx), self.extents, allow_negative_indices=False)

    def _corner(self, cx: Lowering) -> list[Any]:
        return [cx.jnp.asarray(start, np.int32) for start in self.corner]

    def _flipped(self, cx: Lowering, array: Any) -> Any:
        backward = [axis for axis, step in enumerate(self.steps) if step < 0]
        return cx.lax.rev(array, backward) if backward else array

    def read(self, cx: Lowering, array: Any) -> Any:
        box = self._box(cx, array)
        if any(abs(step) > 1 for step in self.steps):
            box = cx.lax.slice(box, [0] * box.ndim, box.shape, [abs(step) for step in self.steps])
        return self._flipped(cx, box)

    def _spread(self, cx: Lowering, values: Any) -> Any:
        gaps = [(0, 0, abs(step) - 1) for step in self.steps]
        return cx.lax.pad(self._flipped(cx, values.reshape(self.counts)), np.zeros((), values.dtype), gaps)

    def write(self, cx: Lowering, array: Any, values: Any) -> Any:
        box = self._spread(cx, values)
        if self.counts != self.extents:
            box = cx.jnp.where(self._spread(cx, cx.jnp.ones(self.counts, bool)), box, self._box(cx, array))
        return cx.lax.dynamic_update_slice(array, box, self._corner(cx), allow_negative_indices=False)

    def among_zeros(self, cx: Lowering, dims: Sequence[int], values: Any) -> Any:
        box = self._spread(cx, values)
        if all(isinstance(start, int) for start in self.corner):
            sides = zip(self.corner, self.extents, dims, strict=True)
            margins = [(start, size - start - extent, 0) for start, extent, size in sides]
            return cx.lax.pad(box, np.zeros((), box.dtype), margins)
        blank = cx.jnp.zeros(dims, box.dtype)
        return cx.lax.dynamic_update_slice(blank, box, self._corner(cx), allow_negative_indices=False)


def lowered_items(tensor: Tensor, value: Any) -> list[Any]:
    """A vector's elements while lowering: ints where they are known, else jax scalars."""
    if isinstance(value, np.ndarray):
        return value.tolist()
    items = static_items(tensor) or [None] * len(value)
    return [value[i] if item is None else item for i, item in enumerate(items)]


def lowered_window(
    cx: Lowering, dims: Sequence[int], vectors: Sequence[Any], result: Sequence[int], masks: Mapping[str, int]
) -> Window:
    """The window of a slice of shape `result`. `vectors` are inputs 1 to 3 of the node being lowered."""
    begin, end, strides = map(lowered_items, cx.node.inputs[1:4], vectors)
    window = Window([], [], [], [])
    sizes, counts = iter(dims), iter(result)
    for item in spelled_out(decode(begin, end, strides, masks), len(dims)):
        if item is None:
            next(counts)
            continue
        size = next(sizes)
        if isinstance(item, slice):
            count, step = next(counts), item.step
            start = _slice_start(cx, item, size, count)
        else:
            count, step = 1, 1
            if not isinstance(item, int):
                cx.require((item >= -size) & (item < size))
            start = item % size
        extent = (count - 1) * abs(step) + 1 if count else 0
        window.corner.append(0 if not count else start if step > 0 else start - extent + 1)
        window.extents.append(extent)
        window.steps.append(step)
        window.counts.append(count)
    return window


def _slice_start(cx: Lowering, item: slice, size: int, count: int) -> Any:
    """The first position of a slice that is checked to take `count` elements."""
    low, high = (0, size) if item.step > 0 else (-1, size - 1)

    def clamped(bound: Any, default: int) -> Any:
        if bound is None:
            return default
        if isinstance(bound, int):
            return min(max(bound + size * (bound < 0), low), high)
        return cx.jnp.clip(cx.jnp.where(bound < 0, bound + size, bound), low, high)

    first, last = (low, high) if item.step > 0 else (high, low)
    start, stop = clamped(item.start, first), clamped(item.stop, last)
    taken = -((start - stop) // item.step)
    holds = taken == count if count else taken <= 0
    if holds is not True:
        cx.require(holds)
    return start
