"""Distinct values, and partitions whose sizes depend on the data."""

from __future__ import annotations

import collections
import functools
import itertools
from collections.abc import Sequence
from typing import Any

import numpy as np

import everflow as tf
from everflow._src.core import dtypes
from everflow._src.core.conversion import convert_to_tensor
from everflow._src.core.dtypes import DType
from everflow._src.core.exports import export
from everflow._src.core.graph import named
from everflow._src.core.op import Op
from everflow._src.core.overloads import overloadable
from everflow._src.core.shapes import TensorShape
from everflow._src.core.static import static_value
from everflow._src.core.tensor import Tensor
from everflow._src.ops.array_rules import require_in_range, shape_of, zeros
from everflow._src.ops.families import INDEX


def _unique(x: Any, out_idx: DType) -> Any:
    if x.ndim != 1:
        raise ValueError(f"unique expects a 1D vector, got a tensor of shape {x.shape}.")
    if x.dtype.kind == "O":
        places: dict[bytes, int] = {}
        index = [places.setdefault(item, len(places)) for item in x.tolist()]
        return np.array(list(places), object), np.array(index, out_idx.numpy)
    _, firsts, inverse = np.unique(x, return_index=True, return_inverse=True, equal_nan=False)
    by_appearance = firsts.argsort()
    return x[firsts[by_appearance]], by_appearance.argsort().astype(out_idx.numpy)[inverse]


def _unique_with_counts(x: Any, out_idx: DType) -> Any:
    values, index = _unique(x, out_idx)
    return values, index, np.bincount(index).astype(out_idx.numpy)


Unique = Op(
    "Unique",
    "x: T -> y: T, idx: out_idx",
    types={"out_idx": INDEX},
    defaults={"out_idx": dtypes.int32},
    numpy=_unique,
    shape=lambda x, out_idx: [[None], x.shape.with_rank(1)],
)

UniqueWithCounts = Op(
    "UniqueWithCounts",
    "x: T -> y: T, idx: out_idx, count: out_idx",
    types={"out_idx": INDEX},
    defaults={"out_idx": dtypes.int32},
    numpy=_unique_with_counts,
    shape=lambda x, out_idx: [[None], x.shape.with_rank(1), [None]],
)

DynamicPartition = Op("DynamicPartition", "data: T, partitions: int32 -> outputs: num_partitions*T")


def _slice_shape(data: Any, indices: Any) -> TensorShape:
    """The shape of the slice of `data` that each element of `indices` stands for."""
    if data.ndim is None or indices.ndim is None:
        return TensorShape(None)
    if not TensorShape(data.shape[: indices.ndim]).is_compatible_with(indices.shape):
        raise ValueError(f"the data's shape {data.shape} must start with its indices' shape {indices.shape}.")
    return TensorShape(data.shape[indices.ndim :])


@DynamicPartition.rule("numpy")
def _partition(data: Any, partitions: Any, num_partitions: int) -> Any:
    rows = data.reshape(partitions.size, *_slice_shape(data, partitions))
    require_in_range(np, partitions, num_partitions, "partitions")
    ends = np.bincount(partitions.ravel(), minlength=num_partitions).cumsum()
    return np.split(rows[partitions.ravel().argsort(kind="stable")], ends[:-1])


@DynamicPartition.rule("shape")
def _partition_shape(data: Tensor, partitions: Tensor, num_partitions: int) -> Any:
    return [TensorShape([None]).concatenate(_slice_shape(data, partitions))] * num_partitions


def _partition_grad(g: list[Tensor], data_like: Tensor, partitions: Tensor, num_partitions: int) -> Any:
    sources = dynamic_partition(tf.range(tf.size(partitions)), tf.reshape(partitions, [-1]), num_partitions)
    return tf.reshape(DynamicStitch(*sources, *g), shape_of(data_like))


DynamicPartition.grad = {"data": _partition_grad}


def _stitch_grad(g: Tensor, indices: Sequence[Tensor]) -> list[Any]:
    return [tf.gather(g, part) for part in indices]


DynamicStitch = Op(
    "DynamicStitch",
    "indices: N*int32, data: N*T -> merged: T",
    grad={"data": _stitch_grad},
)


def _stitched_shape(inputs: Sequence[Any], known_indices: Sequence[Any]) -> TensorShape:
    count = len(known_indices)
    slices = functools.reduce(TensorShape.merge_with, map(_slice_shape, inputs[count:], inputs[:count]))
    if any(part is None for part in known_indices):
        return TensorShape([None]).concatenate(slices)
    return TensorShape([max(int(part.max(initial=-1)) for part in known_indices) + 1]).concatenate(slices)


DynamicStitch.shape = lambda *inputs: _stitched_shape(
    inputs, [static_value(x) for x in inputs[: len(inputs) // 2]]
)


@DynamicStitch.rule("numpy")
def _stitch(*inputs: Any) -> Any:
    indices, data = inputs[: len(inputs) // 2], inputs[len(inputs) // 2 :]
    merged = zeros(np, _stitched_shape(inputs, indices).as_list(), data[0].dtype)
    for places, part in zip(indices, data, strict=True):
        require_in_range(np, places, len(merged))
        merged[places.ravel()] = part.reshape(places.size, *merged.shape[1:])
    return merged


_Unique = collections.namedtuple("Unique", ["y", "idx"])  # type: ignore[name-match]


_Counted = collections.namedtuple("UniqueWithCounts", ["y", "idx", "count"])  # type: ignore[name-match]


@export("unique")
def unique(x: Any, out_idx: Any = dtypes.int32, name: str | None = None) -> Any:
    """A vector's distinct values `y` in the order they appear, and each element's place `idx` among them."""
    return _Unique(*Unique(x, out_idx=dtypes.as_dtype(out_idx), name=name))


@export("unique_with_counts")
def unique_with_counts(x: Any, out_idx: Any = dtypes.int32, name: str | None = None) -> Any:
    """As `unique`, with the `count` of each distinct value."""
    return _Counted(*UniqueWithCounts(x, out_idx=dtypes.as_dtype(out_idx), name=name))


@export("dynamic_partition")
@overloadable
def dynamic_partition(data: Any, partitions: Any, num_partitions: int, name: str | None = None) -> list[Any]:
    """Deals the slices of `data` out into the parts that `partitions` names, keeping their order."""
    if num_partitions < 1:
        raise ValueError(f"`num_partitions` must be 1 or more, got {num_partitions}.")
    return list(DynamicPartition(data, partitions, num_partitions=int(num_partitions), name=name))


@export("dynamic_stitch")
def dynamic_stitch(indices: Any, data: Any, name: str | None = None) -> Any:
    """One tensor with each slice of `data[i]` in the row that `indices[i]` names. Later slices win."""
    if len(indices) != len(data) or not len(data):
        raise ValueError(
            f"`indices` and `data` must be lists of one length, got {len(indices)} and {len(data)}."
        )
    return DynamicStitch(*indices, *data, name=name)


def _sharded_rows(shards: Sequence[Any], ids: Tensor) -> Any:
    """Rows of a table that is kept as consecutive shards."""
    flat = tf.reshape(ids, [-1])
    sizes = [tf.shape(shard)[0] if shard.shape[0] is None else shard.shape[0] for shard in shards]
    starts = tf.cast(list(itertools.accumulate(sizes[:-1], initial=0)), ids.dtype)
    owners = tf.searchsorted(starts[1:], flat, side="right")
    local_ids = dynamic_partition(flat - tf.gather(starts, owners), owners, len(shards))
    places = dynamic_partition(tf.range(tf.size(flat)), owners, len(shards))
    rows = dynamic_stitch(places, list(map(tf.gather, shards, local_ids)))
    return tf.reshape(rows, tf.concat([tf.shape(ids), tf.shape(rows)[1:]], 0))


@export("nn.embedding_lookup")
@overloadable
def embedding_lookup(params: Any, ids: Any, max_norm: Any = None, name: str | None = None) -> Any:
    """The rows `ids` of a table, or of a list of its consecutive shards, each clipped to `max_norm`."""
    shards = params if isinstance(params, list) else [params]
    if params is None or not shards:
        raise ValueError(f"`params` must be a table or a list of its shards, got {params!r}.")
    ids = convert_to_tensor(ids)
    if len(shards) == 1:
        rows = tf.gather(shards[0], ids)
    else:
        rows = _sharded_rows([x if isinstance(x, tf.Variable) else convert_to_tensor(x) for x in shards], ids)
    if max_norm is not None:
        rows = tf.clip_by_norm(rows, max_norm, axes=tf.range(tf.rank(ids), tf.rank(rows)))
    return named(rows, name)
