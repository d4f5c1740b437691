"""Reshaping, joining, splitting and picking elements."""

from __future__ import annotations

import itertools
from collections.abc import Sequence
from typing import Any

import everflow as tf
from everflow._src.core import dtypes
from everflow._src.core.exports import export
from everflow._src.core.tensor import Operand
from everflow._src.numpy_api.arrays import (
    asarray,
    axes_in,
    broadcast_arrays,
    converted,
    listed,
    promoted,
    rank_of,
    refuse,
    shape_vector,
    sizes_of,
    tri,
    with_rank,
)


@export("experimental.numpy.reshape")
def reshape(a: Any, newshape: Any, order: str = "C") -> Any:
    """The same elements in another shape. With order `F` the first axis varies fastest."""
    if order not in ("C", "F"):
        raise ValueError(f"`order` must be 'C' or 'F', got {order!r}.")
    if order == "F":
        return tf.transpose(tf.reshape(transpose(a), shape_vector(newshape)[::-1]))
    return tf.reshape(asarray(a), shape_vector(newshape))


@export("experimental.numpy.ravel")
def ravel(a: Any) -> Any:
    """The elements as a vector."""
    return tf.reshape(asarray(a), [-1])


@export("experimental.numpy.flatten")
def flatten(a: Any, order: str = "C") -> Any:
    """The elements as a vector, by rows or, with order `F`, by columns."""
    return reshape(a, -1, "C" if order in ("A", "K") else order)


def flat_without(a: Any, axis: Any) -> tuple[Any, Any]:
    """An array and an axis of it, where no axis means that of the flattened array."""
    return (ravel(a), 0) if axis is None else (asarray(a), axis)


@export("experimental.numpy.expand_dims")
def expand_dims(a: Any, axis: Any) -> Any:
    """`a` with new axes of size one."""
    a = asarray(a)
    for one in sorted(axes_in(axis, rank_of(a) + len(axis))) if isinstance(axis, list | tuple) else [axis]:
        a = tf.expand_dims(a, one)
    return a


@export("experimental.numpy.squeeze")
def squeeze(a: Any, axis: Any = None) -> Any:
    """`a` without its axes of size one, or without those named."""
    return tf.squeeze(asarray(a), axis)


@export("experimental.numpy.transpose")
def transpose(a: Any, axes: Any = None) -> Any:
    """`a` with its axes in the given order, or reversed."""
    a = asarray(a)
    return tf.transpose(a, axes if axes is None or isinstance(axes, Operand) else axes_in(axes, len(axes)))


@export("experimental.numpy.swapaxes")
def swapaxes(a: Any, axis1: Any, axis2: Any) -> Any:
    """`a` with two axes exchanged."""
    a = asarray(a)
    if a.shape.rank is None or isinstance(axis1, Operand) or isinstance(axis2, Operand):
        rank = tf.rank(a)
        i, j = (tf.where(x < 0, x + rank, x) for x in (converted(x, dtypes.int32) for x in (axis1, axis2)))
        return tf.transpose(a, tf.tensor_scatter_nd_update(tf.range(rank), [[i], [j]], [j, i]))
    (i,), (j,) = axes_in(axis1, a.ndim), axes_in(axis2, a.ndim)
    return tf.transpose(a, [{i: j, j: i}.get(axis, axis) for axis in range(a.ndim)])


@export("experimental.numpy.moveaxis")
def moveaxis(a: Any, source: Any, destination: Any) -> Any:
    """`a` with some axes in new places, and the others in their old order."""
    a = asarray(a)
    rank = rank_of(a)
    source, destination = axes_in(source, rank), axes_in(destination, rank)
    if len(source) != len(destination):
        raise ValueError(f"`source` has {len(source)} axes, but `destination` has {len(destination)}.")
    if source == destination:
        return a
    placed, others = dict(zip(destination, source, strict=True)), (i for i in range(rank) if i not in source)
    return tf.transpose(a, [placed[i] if i in placed else next(others) for i in range(rank)])


def _one_or_all(arrays: list[Any]) -> Any:
    return arrays[0] if len(arrays) == 1 else arrays


@export("experimental.numpy.atleast_1d")
def atleast_1d(*arys: Any) -> Any:
    """Each array with at least one axis."""
    return _one_or_all([with_rank(asarray(x), 1) for x in arys])


@export("experimental.numpy.atleast_2d")
def atleast_2d(*arys: Any) -> Any:
    """Each array with at least two axes. A vector becomes a row."""
    return _one_or_all([with_rank(asarray(x), 2) for x in arys])


@export("experimental.numpy.atleast_3d")
def atleast_3d(*arys: Any) -> Any:
    """Each array with at least three axes. A matrix gains a last one."""
    return _one_or_all([x[..., None] if x.ndim == 2 else x for x in map(atleast_2d, arys)])


@export("experimental.numpy.concatenate")
def concatenate(arys: Any, axis: int | None = 0) -> Any:
    """The arrays, end to end along an axis."""
    arrays = promoted(*arys) if isinstance(arys, list | tuple) else [asarray(arys)]
    if not arrays:
        raise ValueError("Need at least one array to concatenate.")
    return tf.concat([ravel(x) for x in arrays], 0) if axis is None else tf.concat(arrays, axis)


@export("experimental.numpy.append")
def append(arr: Any, values: Any, axis: int | None = None) -> Any:
    """`values` after `arr`. Without an axis both are flattened."""
    return concatenate([arr, values], axis)


@export("experimental.numpy.stack")
def stack(arrays: Any, axis: int = 0) -> Any:
    """The arrays, side by side along a new axis."""
    return moveaxis(arrays, 0, axis) if isinstance(arrays, Operand) else tf.stack(promoted(*arrays), axis)


@export("experimental.numpy.hstack")
def hstack(tup: Any) -> Any:
    """Joins columns, or vectors end to end."""
    arrays = [atleast_1d(x) for x in tup]
    return concatenate(arrays, 1 if arrays and arrays[0].ndim > 1 else 0)


@export("experimental.numpy.vstack")
def vstack(tup: Any) -> Any:
    """Joins rows."""
    return concatenate([atleast_2d(x) for x in tup])


@export("experimental.numpy.dstack")
def dstack(tup: Any) -> Any:
    """Joins along the third axis."""
    return concatenate([atleast_3d(x) for x in tup], 2)


def sliced(a: Any, axis: int, start: Any, stop: Any) -> Any:
    (axis,) = axes_in(axis, rank_of(a))
    return a[(slice(None),) * axis + (slice(start, stop),)]


@export("experimental.numpy.split")
def split(ary: Any, indices_or_sections: Any, axis: int = 0) -> list[Any]:
    """The array in that many equal parts, or cut before each of the given indices."""
    ary = asarray(ary)
    cuts = listed(indices_or_sections)
    if cuts and cuts[0] is indices_or_sections:
        if ary.shape.rank and (ary.shape[axis] or 0) % cuts[0]:
            raise ValueError(f"{ary.shape[axis]} elements cannot be split into {cuts[0]} equal parts.")
        return list(tf.split(ary, int(cuts[0]), axis))
    return [sliced(ary, axis, *bounds) for bounds in itertools.pairwise([None, *cuts, None])]


@export("experimental.numpy.vsplit")
def vsplit(ary: Any, indices_or_sections: Any) -> list[Any]:
    """`split` along the first axis."""
    return split(ary, indices_or_sections)


@export("experimental.numpy.hsplit")
def hsplit(ary: Any, indices_or_sections: Any) -> list[Any]:
    """`split` along the second axis, or along a vector."""
    return split(ary, indices_or_sections, int(asarray(ary).ndim != 1))


@export("experimental.numpy.dsplit")
def dsplit(ary: Any, indices_or_sections: Any) -> list[Any]:
    """`split` along the third axis."""
    return split(ary, indices_or_sections, 2)


@export("experimental.numpy.tile")
def tile(a: Any, reps: Any) -> Any:
    """Copies of the whole array, `reps` of them along each of the last axes."""
    reps = tf.cast(shape_vector(reps), dtypes.int32)
    a = with_rank(asarray(a), len(reps))
    return tf.tile(a, tf.pad(reps, [[a.ndim - len(reps), 0]], constant_values=1))


@export("experimental.numpy.repeat")
def repeat(a: Any, repeats: Any, axis: int | None = None) -> Any:
    """Each element or slice, `repeats` times over."""
    a, axis = flat_without(a, axis)
    return tf.repeat(with_rank(a, 1), converted(repeats, dtypes.int32), axis)


@export("experimental.numpy.pad")
def pad(array: Any, pad_width: Any, mode: str, **kwargs: Any) -> Any:
    """The array with margins, in the mode `constant` (see `constant_values`), `reflect` or `symmetric`."""
    if mode not in ("constant", "reflect", "symmetric"):
        raise ValueError(f"Unsupported padding mode: {mode!r}.")
    array, fill = asarray(array), kwargs.pop("constant_values", 0)
    refuse("pad", **kwargs)
    widths = tf.broadcast_to(converted(pad_width, dtypes.int32), [tf.rank(array), 2])
    return tf.pad(array, widths, mode.upper(), converted(fill, array.dtype))


@export("experimental.numpy.flip")
def flip(m: Any, axis: Any = None) -> Any:
    """The elements in reverse order along some axes, or along all."""
    m = asarray(m)
    return tf.reverse(m, tf.range(tf.rank(m)) if axis is None else shape_vector(axis))


@export("experimental.numpy.flipud")
def flipud(m: Any) -> Any:
    """The rows in reverse order."""
    return flip(m, 0)


@export("experimental.numpy.fliplr")
def fliplr(m: Any) -> Any:
    """The columns in reverse order."""
    return flip(m, 1)


@export("experimental.numpy.roll")
def roll(a: Any, shift: Any, axis: Any = None) -> Any:
    """The elements moved `shift` places on. Those that leave at one end come back at the other."""
    a = asarray(a)
    if axis is None:
        return tf.reshape(roll(ravel(a), shift, 0), tf.shape(a))
    return tf.roll(a, *broadcast_arrays(shape_vector(shift), shape_vector(axis)))


@export("experimental.numpy.rot90")
def rot90(m: Any, k: int = 1, axes: Sequence[int] = (0, 1)) -> Any:
    """`m` turned `k` quarters, from the first of the axes towards the second."""
    m = asarray(m)
    first, second = axes_in(axes, rank_of(m))
    m = flip(m, [[], [second], [first, second], [first]][k % 4])
    return swapaxes(m, first, second) if k % 2 else m


@export("experimental.numpy.diagonal")
def diagonal(a: Any, offset: Any = 0, axis1: int = 0, axis2: int = 1) -> Any:
    """A diagonal of the matrices that two axes span, along a new last axis."""
    a = moveaxis(a, (axis1, axis2), (-2, -1))
    *leading, rows, columns = sizes_of(a)
    offset = converted(offset, dtypes.int32)
    top, left = tf.maximum(-offset, 0), tf.maximum(offset, 0)
    steps = tf.range(tf.maximum(tf.minimum(rows - top, columns - left), 0))
    flat = tf.reshape(a, [*leading, rows * columns])
    return tf.gather(flat, (top + steps) * columns + left + steps, axis=len(leading))


@export("experimental.numpy.diagflat")
def diagflat(v: Any, k: int = 0) -> Any:
    """A square matrix with the elements of `v` on diagonal `k`."""
    above, below = max(k, 0), max(-k, 0)
    return tf.pad(tf.linalg.diag(ravel(v)), [[below, above], [above, below]])


@export("experimental.numpy.diag")
def diag(v: Any, k: int = 0) -> Any:
    """Diagonal `k` of a matrix, or a matrix with a vector as that diagonal."""
    v = asarray(v)
    if rank_of(v) not in (1, 2):
        raise ValueError(f"diag takes a vector or a matrix, got shape {v.shape}.")
    return diagflat(v, k) if v.ndim == 1 else diagonal(v, k)


def _lower_mask(m: Any, k: Any) -> Any:
    if m.shape.rank is not None and m.shape.rank < 2:
        raise ValueError(f"A triangle needs at least two axes, got shape {m.shape}.")
    return tri(tf.shape(m)[-2], tf.shape(m)[-1], k, bool)


@export("experimental.numpy.tril")
def tril(m: Any, k: Any = 0) -> Any:
    """`m` with zeros above diagonal `k`."""
    m = asarray(m)
    return tf.where(_lower_mask(m, k), m, tf.zeros([], m.dtype))


@export("experimental.numpy.triu")
def triu(m: Any, k: Any = 0) -> Any:
    """`m` with zeros below diagonal `k`."""
    m = asarray(m)
    return tf.where(_lower_mask(m, k - 1), tf.zeros([], m.dtype), m)


@export("experimental.numpy.nonzero")
def nonzero(a: Any) -> list[Any]:
    """For each axis, the indices along it of the elements that are not zero."""
    a = atleast_1d(a)
    return list(tf.unstack(tf.where(asarray(a, bool)), a.ndim, 1))


@export("experimental.numpy.where")
def where(condition: Any, x: Any = None, y: Any = None) -> Any:
    """`x` where the condition holds and `y` elsewhere. With neither, `nonzero(condition)`."""
    if (x is None) != (y is None):
        raise ValueError("where takes both `x` and `y`, or neither.")
    return nonzero(condition) if x is None else tf.where(asarray(condition, bool), *promoted(x, y))


@export("experimental.numpy.select")
def select(condlist: Any, choicelist: Any, default: Any = 0) -> Any:
    """At each place, the choice of the first condition that holds there."""
    if len(condlist) != len(choicelist) or not len(condlist):
        raise ValueError(
            f"select needs a choice for each condition, got {len(choicelist)} for {len(condlist)}."
        )
    result, *choices = promoted(default, *choicelist)
    for condition, choice in reversed(list(zip(condlist, choices, strict=True))):
        result = where(condition, choice, result)
    return result


@export("experimental.numpy.compress")
def compress(condition: Any, a: Any, axis: int | None = None) -> Any:
    """The slices along an axis for which a vector of conditions holds."""
    condition, (a, axis) = asarray(condition, bool), flat_without(a, axis)
    if condition.shape.rank not in (1, None):
        raise ValueError(f"`condition` must be a vector, got shape {condition.shape}.")
    return tf.gather(with_rank(a, 1), tf.where(condition)[:, 0], axis=axis)


def from_the_front(indices: Any, a: Any, axis: int) -> Any:
    """Indices along an axis of `a`, with the negative ones counted from its end."""
    indices = tf.cast(indices, dtypes.int64)
    return tf.where(indices < 0, indices + tf.shape(a, dtypes.int64)[axis], indices)


@export("experimental.numpy.take")
def take(a: Any, indices: Any, axis: int | None = None, out: Any = None, mode: str = "clip") -> Any:
    """The slices at `indices`. `mode` says what one out of range does: `clip`, `wrap` or `raise`."""
    refuse("take", out=out)
    (a, axis), indices = flat_without(a, axis), asarray(indices, dtypes.int64)
    size = tf.shape(a, dtypes.int64)[axis]
    if mode == "raise":
        return tf.gather(a, from_the_front(indices, a, axis), axis=axis)
    if mode not in ("clip", "wrap"):
        raise ValueError(f"`mode` must be 'clip', 'wrap' or 'raise', got {mode!r}.")
    return tf.gather(
        a, indices % size if mode == "wrap" else tf.clip_by_value(indices, 0, size - 1), axis=axis
    )


@export("experimental.numpy.take_along_axis")
def take_along_axis(arr: Any, indices: Any, axis: int | None) -> Any:
    """From each line along `axis`, the elements at the indices in the matching line of `indices`."""
    (arr, axis), indices = flat_without(arr, axis), asarray(indices)
    if rank_of(arr) != rank_of(indices):
        raise ValueError(f"`arr` has {arr.ndim} axes, but `indices` has {indices.ndim}.")
    lines = list(tf.experimental.numpy.ix_(*map(tf.range, tf.unstack(tf.shape(arr, dtypes.int64)))))
    lines[axis] = from_the_front(indices, arr, axis)
    return tf.gather_nd(arr, tf.stack(broadcast_arrays(*lines), -1))
