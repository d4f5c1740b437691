"""Brackets with arrays of indices and masks in them."""

from __future__ import annotations

from typing import Any

import everflow as tf
from everflow._src.core import dtypes
from everflow._src.numpy_api.arranging import from_the_front, moveaxis, nonzero
from everflow._src.numpy_api.arrays import asarray, broadcast_arrays, rank_of
from everflow._src.ops import slicing

_SEQUENCES = (list, tuple, range)


def _is_array(item: Any) -> bool:
    return isinstance(item, _SEQUENCES) or len(getattr(item, "shape", None) or ()) > 0


def _entries(key: Any) -> list[Any]:
    """A list stands for a tuple if it holds anything but single indices."""
    is_nested = isinstance(key, list) and any(
        x is None or x is ... or type(x) is slice or _is_array(x) for x in key
    )
    return list(key) if is_nested or isinstance(key, tuple) else [key]


def _index_arrays(item: Any, tensor: Any, axis: int) -> list[Any]:
    """One for each axis that the item indexes."""
    array = asarray(item, dtypes.int64 if isinstance(item, _SEQUENCES) and not item else None)
    if array.dtype.is_bool:
        if not array.shape.is_compatible_with(tensor.shape[axis : axis + rank_of(array)]):
            raise IndexError(f"A mask of shape {array.shape} does not fit {tensor.shape} at axis {axis}.")
        return nonzero(array)
    if not array.dtype.is_integer:
        raise IndexError(f"Arrays of indices must hold integers or bools, got {array.dtype.name}.")
    return [array]


def _axes_taken(item: Any) -> int:
    if _is_array(item) and (array := asarray(item)).dtype.is_bool:
        return rank_of(array)
    return int(item is not None and item is not ...)


def getitem(tensor: Any, key: Any) -> Any:
    """`tensor[key]`: first the slices and single indices, then all the arrays together."""
    entries = _entries(key)
    if slicing.is_mask(key) or not (isinstance(key, list) or any(map(_is_array, entries))):
        return slicing.getitem(tensor, key)
    basic: list[Any] = []
    arrays: dict[int, Any] = {}  # by their axis in what the slices leave
    source = target = 0
    for item in entries:
        taken = rank_of(tensor) - sum(map(_axes_taken, entries)) if item is ... else _axes_taken(item)
        if _is_array(item):
            arrays.update(enumerate(_index_arrays(item, tensor, source), target))
            basic += [slice(None)] * taken
            target += taken
        else:
            basic.append(item)
            target += 1 if item is None else taken if item is ... or type(item) is slice else 0
        source += taken
    tensor = slicing.getitem(tensor, tuple(basic))
    axes, indices = list(arrays), [from_the_front(array, tensor, axis) for axis, array in arrays.items()]
    if len(axes) < 2:
        return tf.gather(tensor, indices[0], axis=axes[0]) if axes else tensor
    positions = tf.stack(broadcast_arrays(*indices), -1)
    picked = tf.gather_nd(moveaxis(tensor, axes, range(len(axes))), positions)
    # Neighbouring arrays leave their result where they were. Otherwise it comes first.
    start = axes[0] if axes[-1] - axes[0] < len(axes) else 0
    rank = rank_of(positions) - 1
    return moveaxis(picked, range(rank), range(start, start + rank))
