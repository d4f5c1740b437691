"""Slices, and indexing with brackets."""

from __future__ import annotations

import numbers
from collections.abc import Sequence
from typing import Any

import numpy as np

import everflow as tf
from everflow._src.core import dtypes
from everflow._src.core.conversion import convert_to_tensor
from everflow._src.core.dimension import Dimension
from everflow._src.core.exports import export
from everflow._src.core.lowering import Batch, Lowering
from everflow._src.core.op import Op, as_value
from everflow._src.core.state import state
from everflow._src.core.static import static_shape
from everflow._src.core.tensor import EagerTensor, Operand, Tensor, wrap
from everflow._src.ops import joining  # noqa: F401  (lists of tensors convert by packing)
from everflow._src.ops.array_rules import (
    as_index,
    prepended,
    shape_of,
    static_ints,
    unknown_dims,
    vector_items,
    zeros,
)
from everflow._src.ops.cropping import CropEach
from everflow._src.ops.families import INDEX
from everflow._src.ops.slice_specs import (
    NO_MASKS,
    UNKNOWN,
    Window,
    array_index,
    decode,
    lowered_items,
    lowered_window,
    sliced_shape,
    spelled_out,
    static_index,
)

newaxis = export("newaxis")(None)

Slice = Op(
    "Slice",
    "input: T, begin: Index, size: Index -> output: T",
    types={"Index": INDEX},
    static=["size"],
    moves=["input"],
)


def _slice_count(dim: int | None, start: int | None, count: int | None) -> int | None:
    """The length of a slice along one axis, as far as it is known. Refuses one that does not fit."""
    if count == -1:
        count = None if dim is None or start is None else dim - start
    if min(start or 0, count or 0) < 0 or (dim is not None and (start or 0) + (count or 0) > dim):
        raise ValueError(f"a slice of size {count} from {start} does not fit in an axis of size {dim}.")
    return count


@Slice.rule("numpy")
def _slice(value: Any, begin: Any, size: Any) -> Any:
    if not begin.shape == size.shape == (value.ndim,):
        raise ValueError(f"`begin` and `size` must be vectors of length {value.ndim}.")
    sides = zip(value.shape, begin.tolist(), size.tolist(), strict=True)
    return value[
        (*[slice(start, start + _slice_count(dim, start, count)) for dim, start, count in sides], ...)
    ]


@Slice.rule("xla")
def _slice_xla(cx: Lowering, value: Any, begin: Any, size: Any) -> Any:
    corner, counts = lowered_items(cx.node.inputs[1], begin), cx.node.outputs[0].shape.as_list()
    for dim, start, count, asked in zip(value.shape, corner, counts, size.tolist(), strict=True):
        if not isinstance(start, int):
            cx.require(start == dim - count if asked == -1 else (start >= 0) & (start <= dim - count))
    return Window(corner, counts, [1] * value.ndim, counts).read(cx, value)


@Slice.rule("shape")
def _slice_shape(x: Tensor, begin: Tensor, size: Tensor) -> Any:
    starts, counts = vector_items(begin, "begin"), vector_items(size, "size")
    shape = x.shape
    for items in (starts, counts):
        shape = shape.with_rank(None if items is None else len(items))
    if counts is None:
        return unknown_dims(shape.rank)
    return list(map(_slice_count, shape, starts or [None] * len(counts), counts))


def _slice_grad(g: Tensor, input_like: Tensor, begin: Tensor) -> Any:
    end = begin + shape_of(g, begin.dtype)
    return StridedSliceGrad(shape_of(input_like, begin.dtype), begin, end, tf.ones_like(begin), g)


Slice.grad = {"input": _slice_grad}


@Slice.rule("batch")
def _slice_batch(batch: Batch, x: Tensor, begin: Tensor, size: Tensor) -> Any:
    if not any(batch.mapped[1:]):
        return Slice(x, prepended(0, begin), prepended(-1, size))
    counts = None if batch.mapped[2] else static_ints(size)
    if not counts or -1 in counts:  # -1 reaches from each element's own start, so the shapes may differ
        return NotImplemented
    return CropEach(batch.stacked(0), begin, size)


StridedSlice = Op(
    "StridedSlice",
    "input: T, begin: Index, end: Index, strides: Index -> output: T",
    types={"Index": INDEX | {dtypes.int16}},
    defaults=NO_MASKS,
    numpy=lambda value, begin, end, strides, **masks: value[array_index(begin, end, strides, masks)],
    shape=lambda x, begin, end, strides, **masks: sliced_shape(
        x.shape, static_index(begin, end, strides, masks)
    ),
    static=["strides"],
    moves=["input"],
    grad={
        "input": lambda g, input_like, begin, end, strides, attrs: StridedSliceGrad(
            shape_of(input_like, begin.dtype), begin, end, strides, g, **attrs
        )
    },
)


@StridedSlice.rule("xla")
def _strided_slice_xla(cx: Lowering, value: Any, *vectors: Any, **masks: int) -> Any:
    dims = cx.node.outputs[0].shape.as_list()
    return lowered_window(cx, value.shape, vectors, dims, masks).read(cx, value).reshape(dims)


def _past_batch(vectors: Sequence[Tensor], masks: dict[str, Any]) -> tuple[list[Any], dict[str, Any]]:
    """The same slice of each element of a batch."""
    shifted = {name: mask << 1 for name, mask in masks.items()}
    shifted["begin_mask"] |= 1
    shifted["end_mask"] |= 1
    return list(map(prepended, (0, 0, 1), vectors)), shifted


@StridedSlice.rule("batch")
def _strided_slice_batch(batch: Batch, x: Tensor, *vectors: Tensor, **masks: Any) -> Any:
    if not any(batch.mapped[1:]):
        shifted, masks = _past_batch(vectors, masks)
        return StridedSlice(x, *shifted, **masks)
    steps = None if batch.mapped[3] else static_ints(vectors[2])
    if steps is None or x.shape.rank is None:
        return NotImplemented
    # With bounds that differ by element, only single positions give results of one shape.
    index = decode(range(len(steps)), [UNKNOWN] * len(steps), steps, masks)
    if any(isinstance(item, slice) and (item.start, item.stop) != (None, None) for item in index):
        return NotImplemented
    index = spelled_out(index, x.shape.rank - batch.mapped[0])
    begin, is_mapped = batch.stacked(1), batch.mapped[0]
    picks = [
        (axis, item) for axis, item in enumerate(i for i in index if i is not None) if isinstance(item, int)
    ]
    if not picks or (not is_mapped and picks[-1][0]):
        x, is_mapped = batch.stacked(0), True
    for axis, column in reversed(picks):
        places = begin[:, column]
        places = tf.where(places < 0, places + tf.cast(tf.shape(x)[axis + is_mapped], places.dtype), places)
        x = tf.gather(x, places, axis=axis + is_mapped, batch_dims=int(is_mapped))
    return x[(slice(None), *[item for item in index if not isinstance(item, int)])]


StridedSliceGrad: Op = Op(
    "StridedSliceGrad",
    "shape: Index, begin: Index, end: Index, strides: Index, dy: T -> output: T",
    types={"Index": INDEX},
    defaults=NO_MASKS,
    shape=lambda shape, *others, **masks: static_shape(shape),
    static=["shape", "strides"],
    grad={"dy": lambda g, begin, end, strides, attrs: StridedSlice(g, begin, end, strides, **attrs)},
)


@StridedSliceGrad.rule("numpy")
def _strided_slice_grad(shape: Any, begin: Any, end: Any, strides: Any, dy: Any, **masks: int) -> Any:
    result = zeros(np, shape.tolist(), dy.dtype)
    result[array_index(begin, end, strides, masks)] = dy
    return result


@StridedSliceGrad.rule("xla")
def _strided_slice_grad_xla(cx: Lowering, shape: Any, *inputs: Any, **masks: int) -> Any:
    *vectors, dy = inputs
    dims = shape.tolist()
    return lowered_window(cx, dims, vectors, dy.shape, masks).among_zeros(cx, dims, dy)


@StridedSliceGrad.rule("batch")
def _strided_slice_grad_batch(batch: Batch, shape: Tensor, *inputs: Tensor, **masks: Any) -> Any:
    if any(batch.mapped[:4]):
        return NotImplemented
    vectors, masks = _past_batch(inputs[:3], masks)
    return StridedSliceGrad(prepended(batch.size, shape), *vectors, inputs[3], **masks)


@export("slice")
def slice_(input_: Any, begin: Any, size: Any, name: str | None = None) -> Any:
    """The box of the given `size` whose corner is `begin`. A size of -1 reaches to the end of its axis."""
    return Slice(input_, begin, size, name=name)


@export("strided_slice")
def strided_slice(
    input_: Any,
    begin: Any,
    end: Any,
    strides: Any = None,
    begin_mask: int = 0,
    end_mask: int = 0,
    ellipsis_mask: int = 0,
    new_axis_mask: int = 0,
    shrink_axis_mask: int = 0,
    var: Any = None,
    name: str | None = None,
) -> Any:
    """The op behind brackets: bit `i` of a mask says how entry `i` of the three vectors is read.

    With `var`, the result has an `assign` method that writes to this slice of that variable.
    """
    vectors = (begin, end, tf.ones_like(begin) if strides is None else strides)
    masks = dict(
        zip(NO_MASKS, (begin_mask, end_mask, ellipsis_mask, new_axis_mask, shrink_axis_mask), strict=True)
    )
    result = StridedSlice(input_, *vectors, name=name, **masks)
    if var is not None:
        result.assign = lambda val, name=None: var._assign_slice(vectors, masks, val, name)
    return result


def _position(value: Any) -> Any:
    """An entry of an index as an int or a scalar tensor."""
    if type(value) is int:
        return value
    if isinstance(value, Operand | np.ndarray):
        tensor = convert_to_tensor(value)
        if tensor.dtype in StridedSlice.types["Index"] and not tensor.ndim:
            return int(tensor) if isinstance(tensor, EagerTensor) else tensor
    elif isinstance(value, numbers.Integral | Dimension) and not isinstance(value, bool):
        return int(value)
    raise TypeError(
        "Only integers, slices (`:`), ellipsis (`...`), tf.newaxis (`None`) and scalar tf.int32/tf.int64 "
        f"tensors are valid indices, got {value!r}. To pick several positions, use `tf.gather`."
    )


def encode(key: Any) -> tuple[Sequence[Tensor], dict[str, int]]:
    """The three vectors and the masks that mean what `key` does between brackets."""
    masks = dict(NO_MASKS)
    entries = []
    for i, item in enumerate(key if isinstance(key, tuple | list) else (key,)):
        if isinstance(item, slice):
            masks["begin_mask"] |= (item.start is None) << i
            masks["end_mask"] |= (item.stop is None) << i
            entries.append(
                (
                    0 if item.start is None else _position(item.start),
                    0 if item.stop is None else _position(item.stop),
                    1 if item.step is None else _position(item.step),
                )
            )
        elif item is None or item is ...:
            masks["new_axis_mask" if item is None else "ellipsis_mask"] |= 1 << i
            entries.append((0, 0, 1))
        else:
            masks["shrink_axis_mask"] |= 1 << i
            position = _position(item)
            entries.append((position, position + 1, 1))
    columns = list(zip(*entries, strict=True)) or [()] * 3
    kinds = {item.dtype for column in columns for item in column if type(item) is not int}
    is_narrow = all(type(item) is not int or abs(item) < 2**31 for column in columns for item in column)
    if is_narrow and kinds <= {dtypes.int32}:
        return [as_index(column) for column in columns], masks
    return [convert_to_tensor(column, dtypes.int64) for column in columns], masks


def is_mask(key: Any) -> bool:
    return isinstance(key, bool) or (isinstance(key, Operand | np.ndarray) and key.dtype.name == "bool")  # type: ignore[union-attr]


_PLAIN_BOUNDS = frozenset({int, type(None)})
_PLAIN_ITEMS = _PLAIN_BOUNDS | {type(...)}


def _is_plain(key: Any) -> bool:
    """Whether NumPy reads an index exactly as TensorFlow does."""
    for item in key if type(key) is tuple else (key,):
        if type(item) is slice:
            if not _PLAIN_BOUNDS.issuperset((type(item.start), type(item.stop), type(item.step))):
                return False
        elif type(item) not in _PLAIN_ITEMS:
            return False
    return True


def getitem(tensor: Any, key: Any) -> Any:
    """`tensor[key]`."""
    if type(tensor) is EagerTensor and state.handler is None and not state.recorders and _is_plain(key):
        try:
            return wrap(as_value(tensor._value[key], tensor.dtype), tensor.dtype)
        except (IndexError, ValueError, TypeError):
            pass  # the op explains what is wrong
    if is_mask(key):
        return tf.boolean_mask(tensor, key)
    vectors, masks = encode(key)
    return StridedSlice(tensor, *vectors, name="strided_slice", **masks)


Operand.__getitem__ = getitem  # type: ignore[method-assign,assignment]
