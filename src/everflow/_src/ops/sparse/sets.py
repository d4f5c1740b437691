"""`tf.sets`. The last axis of a dense or sparse tensor holds a set for each place in the other axes."""

from __future__ import annotations

import collections
from typing import Any

import numpy as np

import everflow as tf
from everflow._src.core import dtypes
from everflow._src.core.conversion import convert_to_tensor
from everflow._src.core.exports import export
from everflow._src.core.op import Op, no_gradient
from everflow._src.core.static import static_shape
from everflow._src.ops.families import SIGNED
from everflow._src.ops.sparse.primitives import check_inside

_OPERATIONS: dict[str, Any] = {
    "intersection": set.intersection,
    "union": set.union,
    "a-b": set.difference,
    "b-a": lambda a, b: b - a,
}


def _grouped(
    indices: Any, values: Any, shape: Any, validate_indices: bool
) -> dict[tuple[int, ...], set[Any]]:
    check_inside(indices[:, :-1], shape[:-1])
    places = indices.tolist()
    if validate_indices and any(map(list.__ge__, places, places[1:])):
        raise ValueError("the indices are out of order or repeated. Use `tf.sparse.reorder`.")
    groups = collections.defaultdict(set)
    for place, value in zip(places, values.tolist(), strict=True):
        groups[tuple(place[:-1])].add(value)
    return groups


def _combined(*parts: Any, set_operation: str, validate_indices: bool) -> Any:
    a_shape, b_shape = parts[2].tolist(), parts[5].tolist()
    if len(a_shape) < 2 or a_shape[:-1] != b_shape[:-1]:
        raise ValueError(
            f"the shapes must have 2 or more axes and differ only in the last, got {a_shape} and {b_shape}."
        )
    a, b = (_grouped(parts[start], parts[start + 1], parts[start + 2], validate_indices) for start in (0, 3))
    results = {place: sorted(_OPERATIONS[set_operation](a[place], b[place])) for place in sorted({*a, *b})}
    indices = [(*place, i) for place, items in results.items() for i in range(len(items))]
    return (
        np.array(indices, np.int64).reshape(-1, len(a_shape)),
        np.array([item for items in results.values() for item in items], parts[1].dtype),
        np.array([*a_shape[:-1], max(map(len, results.values()), default=0)], np.int64),
    )


SparseToSparseSetOperation = Op(
    "SparseToSparseSetOperation",
    "set1_indices: int64, set1_values: T, set1_shape: int64, set2_indices: int64, set2_values: T,"
    " set2_shape: int64 -> result_indices: int64, result_values: T, result_shape: int64",
    types={"T": SIGNED | {dtypes.uint8, dtypes.uint16, dtypes.string}},
    defaults={"validate_indices": True},
    numpy=_combined,
    shape=lambda indices, values, shape, *_, **attrs: [[None, shape.shape[0]], [None], shape.shape],
    grad=no_gradient,
)


def _sizes(indices: Any, values: Any, shape: Any, validate_indices: bool) -> Any:
    if shape.ndim != 1 or len(shape) < 2:
        raise ValueError(f"the shape must have 2 or more axes, got {shape}.")
    sizes = np.zeros(shape[:-1], np.int32)
    for place, members in _grouped(indices, values, shape, validate_indices).items():
        sizes[place] = len(members)
    return sizes


SetSize = Op(
    "SetSize",
    "set_indices: int64, set_values: T, set_shape: int64 -> size: int32",
    types=SparseToSparseSetOperation.types,
    defaults={"validate_indices": True},
    numpy=_sizes,
    shape=lambda indices, values, shape, **attrs: static_shape(shape)[:-1],
    grad=no_gradient,
)


def _parts(value: Any) -> tuple[Any, Any, Any]:
    if isinstance(value, tf.SparseTensor):
        return value.indices, value.values, value.dense_shape
    value = convert_to_tensor(value)
    shape = tf.shape(value, dtypes.int64)
    return tf.where(tf.ones(shape, dtypes.bool_)), tf.reshape(value, [-1]), shape


def _combine(a: Any, b: Any, operation: str, validate_indices: bool) -> Any:
    options: dict[str, Any] = {"set_operation": operation, "validate_indices": bool(validate_indices)}
    return tf.SparseTensor(*SparseToSparseSetOperation(*_parts(a), *_parts(b), **options))


@export("sets.intersection")
def intersection(a: Any, b: Any, validate_indices: bool = True) -> Any:
    """The sorted members that each set of `a` shares with that of `b`, as a sparse tensor."""
    return _combine(a, b, "intersection", validate_indices)


@export("sets.union")
def union(a: Any, b: Any, validate_indices: bool = True) -> Any:
    """The sorted members of each set of `a` and that of `b` together, as a sparse tensor."""
    return _combine(a, b, "union", validate_indices)


@export("sets.difference")
def difference(a: Any, b: Any, aminusb: bool = True, validate_indices: bool = True) -> Any:
    """The sorted members of each set of `a` that are not in that of `b`, or the other way round."""
    return _combine(a, b, "a-b" if aminusb else "b-a", validate_indices)


@export("sets.size")
def size(a: Any, validate_indices: bool = True) -> Any:
    """The number of distinct members of each set of a sparse tensor."""
    if not isinstance(a, tf.SparseTensor):
        raise TypeError(f"Expected `SparseTensor`, got {a!r:.200}.")
    if a.dtype not in SetSize.types["T"]:
        raise TypeError(f"A set holds integers or strings, got {a.dtype.name}.")
    return SetSize(*_parts(a), validate_indices=bool(validate_indices))
