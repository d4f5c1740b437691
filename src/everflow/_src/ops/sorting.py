"""Sorting and searching."""

from __future__ import annotations

import collections
import functools
from typing import Any

import numpy as np

import everflow as tf
from everflow._src.core import dtypes
from everflow._src.core.conversion import convert_to_tensor
from everflow._src.core.dtypes import DType
from everflow._src.core.exports import export
from everflow._src.core.graph import named
from everflow._src.core.lowering import Batch, Lowering, require
from everflow._src.core.op import Op, no_gradient
from everflow._src.core.tensor import Tensor
from everflow._src.ops.array_rules import as_index, check_scalar, require_in_range, shape_of, static_int
from everflow._src.ops.families import INDEX, REAL, normalized_axis
from everflow._src.ops.gathering import gathered_slices

_POSITION_BITS = 31

TopKV2: Op = Op(
    "TopKV2",
    "input: T, k: Tk -> values: T, indices: index_type",
    types={"T": REAL, "Tk": INDEX | {dtypes.int16}, "index_type": INDEX | {dtypes.int16}},
    defaults={"sorted": True, "index_type": dtypes.int32},
    static=["k"],
    batch=lambda batch, x, k, **attrs: NotImplemented if batch.mapped[1] else TopKV2(x, k, **attrs),
    flops=lambda node: 20.0 * (node.inputs[0].shape.num_elements() or 0),
)


def _check_count(dims: Any, count: int | None) -> None:
    if not len(dims):
        raise ValueError("the input must have at least one axis, got a scalar.")
    if count is not None and (count < 0 or (dims[-1] is not None and count > dims[-1])):
        raise ValueError(f"`k` must be between 0 and the size of the last axis, {dims[-1]}, got {count}.")


def _descending_keys(value: np.ndarray) -> np.ndarray:
    """Integers whose order is the opposite of the values'. As in XLA, a NaN lies beyond its infinity."""
    if value.dtype.kind in "iu":
        return ~value
    bits = (value + value.dtype.type(0)).view(f"i{value.itemsize}")  # adding zero makes -0.0 equal to 0.0
    return ~(bits ^ ((bits >> (8 * value.itemsize - 1)) & np.iinfo(bits.dtype).max))


def _smallest_first(keys: Any, count: int) -> Any:
    """The positions of each row's `count` smallest keys, in stable order."""
    if keys.size and 0 < count < keys.shape[-1] // 8:
        chosen = keys <= np.partition(keys, count - 1, -1)[..., count - 1 : count]
        if (chosen.sum(-1) == count).all():  # otherwise keys tie at the cut
            places = (np.flatnonzero(chosen) % keys.shape[-1]).reshape(*keys.shape[:-1], count)
            return np.take_along_axis(places, np.take_along_axis(keys, places, -1).argsort(-1, "stable"), -1)
    return keys.argsort(-1, kind="stable")[..., :count]


@TopKV2.rule("numpy")
def _top_k(value: Any, k: Any, sorted: bool, index_type: DType) -> Any:
    check_scalar(k, "k")
    count = k.item()
    _check_count(value.shape, count)
    keys, size = _descending_keys(value), value.shape[-1]
    if count == 1:
        order = keys.argmin(-1, keepdims=True)
    elif keys.itemsize > 4 or size >> _POSITION_BITS:
        order = _smallest_first(keys, count)
    else:
        # With its position in the low bits no key ties, so the quick unstable sorts give the stable order.
        packed = keys.astype(np.int64) << _POSITION_BITS
        packed |= np.arange(size)
        if count < size:
            packed.partition(count, -1)
        order = np.sort(packed[..., :count], -1) & (2**_POSITION_BITS - 1)
    return np.take_along_axis(value, order, -1), order.astype(index_type.numpy)


@TopKV2.rule("xla")
def _top_k_xla(cx: Lowering, value: Any, k: Any, sorted: bool, index_type: DType) -> Any:
    _, order = cx.lax.top_k(cx.jnp.where(value == 0, np.zeros((), value.dtype), value), k.item())
    return cx.jnp.take_along_axis(value, order, -1), order.astype(index_type.numpy)


@TopKV2.rule("shape")
def _top_k_shape(x: Tensor, k: Tensor, **attrs: Any) -> Any:
    check_scalar(k, "k")
    if x.shape.rank is None:
        return [None, None]
    _check_count(x.shape, static_int(k))
    return [x.shape[:-1].concatenate([static_int(k)])] * 2


def _top_k_grad(g: list[Tensor], input_like: Tensor, indices: Tensor) -> Any:
    last = (input_like.ndim or tf.rank(input_like)) - 1
    return gathered_slices(g[0], indices, shape_of(input_like), last, last)


TopKV2.grad = {"input": _top_k_grad}


def _search(side: str, sorted_inputs: Any, values: Any, out_type: DType) -> Any:
    if sorted_inputs.ndim != 2 or values.ndim != 2 or len(sorted_inputs) != len(values):
        raise ValueError(
            f"wanted two matrices with as many rows, got {sorted_inputs.shape} and {values.shape}."
        )
    result = np.empty(values.shape, out_type.numpy)
    if len(values) and not sorted_inputs.strides[0]:  # one row that was broadcast
        result[:] = sorted_inputs[0].searchsorted(values, side)
    else:
        for i, row in enumerate(sorted_inputs):
            result[i] = row.searchsorted(values[i], side)
    return _with_nan_first(np, result, values) if side == "left" else result


def _with_nan_first(xp: Any, places: Any, values: Any) -> Any:
    """Nothing is less than a NaN, so its lower bound is the start."""
    return xp.where(values != values, 0, places)


def _search_xla(side: str, cx: Lowering, sorted_inputs: Any, values: Any, out_type: DType) -> Any:
    search_row = functools.partial(cx.jnp.searchsorted, side=side)
    result = cx.jax.vmap(search_row)(sorted_inputs, values).astype(out_type.numpy)
    return _with_nan_first(cx.jnp, result, values) if side == "left" else result


def _as_rows(x: Tensor) -> Any:
    dims = shape_of(x)
    return x if x.ndim == 2 else tf.reshape(x, [tf.reduce_prod(dims[:-1]), dims[-1]])


def _search_op(name: str, side: str) -> Op:
    def batched(batch: Batch, sorted_inputs: Tensor, values: Tensor, out_type: DType) -> Any:
        return searchsorted(batch.stacked(0), batch.stacked(1), side, out_type)

    return Op(
        name,
        "sorted_inputs: T, values: T -> output: out_type",
        types={"T": REAL, "out_type": INDEX},
        defaults={"out_type": dtypes.int32},
        numpy=functools.partial(_search, side),
        xla=functools.partial(_search_xla, side),
        shape=lambda rows, values, out_type: values.shape.merge_with([rows.shape.with_rank(2)[0], None]),
        grad=no_gradient,
        batch=batched,
    )


LowerBound = _search_op("LowerBound", "left")
UpperBound = _search_op("UpperBound", "right")


def _invert_permutation(xp: Any, x: Any) -> Any:
    if x.ndim != 1:
        raise ValueError(f"a permutation must be a vector, got a tensor of shape {x.shape}.")
    require_in_range(xp, x, len(x), "x")
    inverse = xp.argsort(x)
    require(
        xp, x[inverse] == xp.arange(len(x)), lambda: f"{x} is not a permutation: a position is duplicated."
    )
    return inverse.astype(x.dtype)


InvertPermutation = Op(
    "InvertPermutation",
    "x: T -> y: T",
    types={"T": INDEX},
    kernel=_invert_permutation,
    shape=lambda x: x.shape.with_rank(1),
    grad=no_gradient,
)


def _unravel_index(xp: Any, indices: Any, dims: Any) -> Any:
    if indices.ndim > 1 or dims.ndim != 1 or (dims <= 0).any():
        raise ValueError(
            f"wanted a scalar or vector, and positive sizes, got shape {indices.shape} and {dims}."
        )
    require_in_range(xp, indices, int(dims.prod(dtype=np.int64)))
    return xp.stack(xp.unravel_index(indices, dims.tolist())).astype(indices.dtype)


UnravelIndex = Op(
    "UnravelIndex",
    "indices: Tidx, dims: Tidx -> output: Tidx",
    types={"Tidx": INDEX},
    kernel=_unravel_index,
    shape=lambda indices, dims: dims.shape.with_rank(1).concatenate(indices.shape),
    static=["dims"],
    grad=no_gradient,
)


_TopK = collections.namedtuple("TopKV2", ["values", "indices"])  # type: ignore[name-match]


@export("math.top_k", "nn.top_k")
def top_k(
    input: Any, k: Any = 1, sorted: bool = True, index_type: Any = dtypes.int32, name: str | None = None
) -> Any:
    """The `k` largest `values` along the last axis and their `indices`. Ties keep their order."""
    return _TopK(
        *TopKV2(input, as_index(k), sorted=sorted, index_type=dtypes.as_dtype(index_type), name=name)
    )


def _order_flipped(x: Tensor) -> Any:
    """Values in the opposite order. Done twice it gives the values back, with no overflow."""
    if x.dtype.is_floating:
        return -x
    return np.array(x.dtype.min + x.dtype.max, x.dtype.numpy) - x


def _sorted(values: Any, axis: Any, direction: str, wants_indices: bool) -> Any:
    if direction not in ("ASCENDING", "DESCENDING"):
        raise ValueError(f"`direction` must be 'ASCENDING' or 'DESCENDING', got {direction!r}.")
    values, known_axis = convert_to_tensor(values), static_int(as_index(axis))
    if known_axis is None:
        raise ValueError(f"`axis` must be a constant scalar, got {axis!r}.")
    if values.dtype not in REAL:
        return TopKV2(values, 0)  # which refuses the dtype
    swap = None
    if values.ndim is None and known_axis != -1:
        axes, last = tf.range(tf.rank(values)), tf.rank(values) - 1
        axis = known_axis % tf.rank(values)
        swap = tf.where(tf.equal(axes, axis), last, tf.where(tf.equal(axes, last), axis, axes))
    elif values.ndim is not None and normalized_axis(known_axis, values.ndim) != values.ndim - 1:
        swap = list(range(values.ndim))
        swap[known_axis], swap[-1] = swap[-1], swap[known_axis]
    if swap is not None:
        values = tf.transpose(values, swap)
    flip = _order_flipped if direction == "ASCENDING" else convert_to_tensor
    size = values.shape[-1]
    ordered, indices = TopKV2(flip(values), tf.shape(values)[-1] if size is None else as_index(size))
    result = indices if wants_indices else flip(ordered)
    return result if swap is None else tf.transpose(result, swap)


@export("sort")
def sort(values: Any, axis: Any = -1, direction: str = "ASCENDING", name: str | None = None) -> Any:
    """The values sorted along an axis."""
    return named(_sorted(values, axis, direction, wants_indices=False), name)


@export("argsort")
def argsort(
    values: Any, axis: Any = -1, direction: str = "ASCENDING", stable: bool = False, name: str | None = None
) -> Any:
    """The positions that sort the values along an axis. The sort is always stable."""
    return named(_sorted(values, axis, direction, wants_indices=True), name)


@export("searchsorted")
def searchsorted(
    sorted_sequence: Any,
    values: Any,
    side: str = "left",
    out_type: Any = dtypes.int32,
    name: str | None = None,
) -> Any:
    """Where each value would go in the matching sorted last axis: before its equals, or to their "right"."""
    if side not in ("left", "right"):
        raise ValueError(f"`side` must be 'left' or 'right', got {side!r}.")
    sorted_sequence = convert_to_tensor(sorted_sequence, dtype_hint=getattr(values, "dtype", None))
    values = convert_to_tensor(values, dtype_hint=sorted_sequence.dtype)
    op = LowerBound if side == "left" else UpperBound
    found = op(_as_rows(sorted_sequence), _as_rows(values), out_type=dtypes.as_dtype(out_type), name=name)
    return tf.reshape(found, shape_of(values))


@export("math.invert_permutation")
def invert_permutation(x: Any, name: str | None = None) -> Any:
    """The permutation `y` with `y[x[i]] = i`."""
    return InvertPermutation(x, name=name)


@export("unravel_index")
def unravel_index(indices: Any, dims: Any, name: str | None = None) -> Any:
    """The coordinates, one row for each axis, of flat positions in a tensor of shape `dims`."""
    return UnravelIndex(indices, dims, name=name)
