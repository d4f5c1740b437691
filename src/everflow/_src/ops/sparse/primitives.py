"""The ops on the parts of sparse tensors. The rest of `tf.sparse` is composed of these and dense ops."""

from __future__ import annotations

import math
from typing import Any

import numpy as np

import everflow as tf
from everflow._src.core.op import Op, no_gradient
from everflow._src.core.shapes import TensorShape
from everflow._src.core.static import static_items, static_shape
from everflow._src.core.tensor import Tensor
from everflow._src.ops.array_rules import check_scalar, require_in_range
from everflow._src.ops.families import INDEX

_ANY_VECTOR = TensorShape([None])


def check_inside(indices: np.ndarray, dims: np.ndarray) -> None:
    if dims.ndim != 1 or indices.shape[1:] != dims.shape:
        raise ValueError(f"Indices of shape {indices.shape} do not fit the dense shape {dims.tolist()}.")
    outside = (indices < 0) | (indices >= dims)
    if outside.any():
        row = int(outside.any(axis=1).argmax())
        raise ValueError(
            f"indices[{row}] = {indices[row].tolist()} is out of bounds: need 0 <= index < {dims.tolist()}"
        )


def _strides(dims: list[int]) -> np.ndarray:
    if min(dims, default=0) < 0 or math.prod(filter(None, dims)) >= 2**63:
        raise ValueError(f"The shape {dims} must have no negative size, and fewer than 2**63 elements.")
    return np.array([math.prod(dims[axis + 1 :]) for axis in range(len(dims))], np.int64)


def _to_dense(indices: Any, dims: Any, values: Any, default: Any, validate_indices: bool) -> Any:
    check_scalar(default, "default_value")
    indices = indices if indices.ndim == 2 else indices.reshape(-1, 1)
    check_inside(indices, dims)
    if values.shape not in ((), indices.shape[:1]):
        raise ValueError(f"There are {len(indices)} indices, but values of shape {values.shape}.")
    places = indices @ _strides(dims.tolist())
    if validate_indices and (wrong := places[1:] <= places[:-1]).any():
        row = int(wrong.argmax()) + 1
        fault = "repeated" if places[row] == places[row - 1] else "out of order. Use `tf.sparse.reorder`"
        raise ValueError(f"indices[{row}] = {indices[row].tolist()} is {fault}.")
    result = np.full(math.prod(dims.tolist()), default, values.dtype)
    result[places] = values
    return result.reshape(dims)


def _picked(g: Tensor, indices: Tensor) -> Any:
    return tf.gather_nd(g, tf.reshape(indices, [-1, tf.rank(g)]))


def _to_dense_grad(g: Tensor, sparse_indices: Tensor, sparse_values_like: Tensor) -> Any:
    picked = _picked(g, sparse_indices)
    return tf.reduce_sum(picked) if sparse_values_like.shape.rank == 0 else picked


SparseToDense = Op(
    "SparseToDense",
    "sparse_indices: Tindices, output_shape: Tindices, sparse_values: T, default_value: T -> dense: T",
    types={"Tindices": INDEX},
    defaults={"validate_indices": True},
    numpy=_to_dense,
    shape=lambda indices, dims, *others, **attrs: static_shape(dims),
    grad={
        "sparse_values": _to_dense_grad,
        "default_value": lambda g, sparse_indices: (
            tf.reduce_sum(g) - tf.reduce_sum(_picked(g, sparse_indices))
        ),
    },
)


def _resolved(dims: list[int], wanted: list[int]) -> list[int]:
    """`wanted`, with its -1 worked out."""
    if wanted.count(-1) > 1 or min(wanted, default=0) < -1:
        raise ValueError(f"A shape may have one -1 and no other negative size, got {wanted}.")
    size, rest = math.prod(dims), abs(math.prod(wanted))
    resolved = [size // rest if dim == -1 and rest else dim for dim in wanted]
    if math.prod(resolved) != size or -1 in resolved:
        raise ValueError(f"Cannot reshape a tensor with {size} elements, of shape {dims}, to shape {wanted}.")
    return resolved


def _reshape(indices: Any, dims: Any, wanted: Any) -> Any:
    if wanted.ndim != 1:
        raise ValueError(f"The new shape must be a vector, got a tensor of shape {wanted.shape}.")
    check_inside(indices, dims)
    resolved = _resolved(dims.tolist(), wanted.tolist())
    places, new_dims = indices @ _strides(dims.tolist()), np.array(resolved, np.int64)
    return places[:, None] // _strides(resolved) % new_dims, new_dims


def reshaped_dims(dims: Tensor, wanted: Tensor) -> TensorShape:
    """What is statically known of the result's dense shape."""
    old, new = static_items(dims), static_items(wanted)
    if old is not None and new is not None and None not in old + new:
        return TensorShape(_resolved(old, new))
    return TensorShape(None if new is None else [None if size == -1 else size for size in new])


SparseReshape = Op(
    "SparseReshape",
    "input_indices: int64, input_shape: int64, new_shape: int64"
    " -> output_indices: int64, output_shape: int64",
    numpy=_reshape,
    shape=lambda indices, dims, wanted: [
        indices.shape[:1].concatenate(wanted.shape.with_rank(1)),
        wanted.shape,
    ],
    grad=no_gradient,
)


def _fill_empty_rows(indices: Any, values: Any, dims: Any, default: Any) -> Any:
    check_scalar(default, "default_value")
    if dims.ndim != 1 or not dims.size or values.ndim != 1 or indices.shape != (len(values), len(dims)):
        raise ValueError("The indices, values and dense shape do not form a sparse tensor with rows.")
    require_in_range(np, indices[:, 0], int(dims[0]), "rows")
    empty = np.ones(dims[0], bool)
    empty[indices[:, 0]] = False
    added = np.zeros((empty.sum(), len(dims)), np.int64)
    added[:, 0] = np.flatnonzero(empty)
    indices = np.concatenate([indices, added])
    filled = np.concatenate([values, np.full(len(added), default, values.dtype)])
    order = np.argsort(indices[:, 0], kind="stable")
    return indices[order], filled[order], empty, np.argsort(order)[: len(values)]


def _fill_shape(indices: Tensor, values: Tensor, dims: Tensor, default: Tensor) -> list[TensorShape]:
    return [
        _ANY_VECTOR.concatenate(dims.shape),
        _ANY_VECTOR,
        static_shape(dims)[:1].with_rank(1),
        values.shape,
    ]


def _fill_grad(g: list[Tensor], reverse_index_map: Tensor) -> Any:
    kept = tf.gather(g[1], reverse_index_map)
    return None, kept, None, tf.reduce_sum(g[1]) - tf.reduce_sum(kept)


SparseFillEmptyRows = Op(
    "SparseFillEmptyRows",
    "indices: int64, values: T, dense_shape: int64, default_value: T"
    " -> output_indices: int64, output_values: T, empty_row_indicator: bool, reverse_index_map: int64",
    numpy=_fill_empty_rows,
    shape=_fill_shape,
    grad=_fill_grad,
)


def _sort_places(indices: np.ndarray) -> Any:
    order = np.lexsort(indices.T[::-1]) if indices.shape[1] else np.arange(len(indices))
    ordered = indices[order]
    is_new = np.ones(len(indices), bool)
    is_new[1:] = (ordered[1:] != ordered[:-1]).any(axis=1)
    groups = np.empty(len(indices), np.int64)
    groups[order] = np.cumsum(is_new) - 1
    return order, ordered[is_new], groups


# The row-major order of some indices, the distinct ones in that order, and which of those each one is.
SortPlaces = Op(
    "_SortPlaces",
    "indices: int64 -> order: int64, distinct: int64, groups: int64",
    numpy=_sort_places,
    shape=lambda x: [x.shape[:1], _ANY_VECTOR.concatenate(x.shape[1:]), x.shape[:1]],
    grad=no_gradient,
)
