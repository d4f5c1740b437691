"""Buckets, and distinct slices along an axis."""

from __future__ import annotations

import collections
from typing import Any

import numpy as np

from everflow._src.core import dtypes
from everflow._src.core.dtypes import DType
from everflow._src.core.exports import export
from everflow._src.core.op import Op, no_gradient
from everflow._src.core.shapes import TensorShape
from everflow._src.core.static import static_value
from everflow._src.core.tensor import Tensor
from everflow._src.ops.families import INDEX, elementwise, normalized_axis


def _bucketize(xp: Any, values: Any, boundaries: tuple[float, ...]) -> Any:
    if list(boundaries) != sorted(boundaries):
        raise ValueError(f"Expected sorted boundaries, got {list(boundaries)}.")
    # The attribute holds 32-bit floats, and integers are compared as those.
    values = values if values.dtype.kind == "f" else values.astype(np.float32)
    edges = np.array(boundaries, np.float32).astype(values.dtype)
    return xp.searchsorted(edges, values, side="right").astype(np.int32)


Bucketize = elementwise(
    "Bucketize",
    "input: T -> output: int32",
    INDEX | {dtypes.float32, dtypes.float64},
    kernel=_bucketize,
    grad=no_gradient,
)


def _unique_slices(x: Any, axis: Any, out_idx: DType) -> Any:
    if axis.ndim != 1 or axis.size > 1 or (axis.size == 0 and x.ndim != 1):
        raise ValueError(f"`axis` must hold one axis, or none for a vector, got {axis} for rank {x.ndim}.")
    along = normalized_axis(axis[0], x.ndim) if axis.size else 0
    places: dict[Any, int] = {}
    keys = (tuple(np.ravel(item).tolist()) for item in np.moveaxis(x, along, 0)[:, None])
    index = np.array([places.setdefault(key, len(places)) for key in keys], out_idx.numpy)
    _, firsts, counts = np.unique(index, return_index=True, return_counts=True)
    return x.take(firsts, along), index, counts.astype(out_idx.numpy)


def _unique_shapes(x: Tensor, axis: Tensor, out_idx: DType) -> list[Any]:
    known = static_value(axis)
    if known is None or x.ndim is None:
        return [TensorShape(None), [None], [None]]
    along = normalized_axis(known.flat[0], x.ndim) if known.size else 0
    return [[None if i == along else dim for i, dim in enumerate(x.shape)], [x.shape[along]], [None]]


def _unique_op(name: str, outputs: str, count: int) -> Op:
    return Op(
        name,
        f"x: T, axis: Taxis -> {outputs}",
        types={"Taxis": INDEX, "out_idx": INDEX},
        defaults={"out_idx": dtypes.int32},
        numpy=lambda x, axis, out_idx: _unique_slices(x, axis, out_idx)[:count],
        shape=lambda x, axis, out_idx: _unique_shapes(x, axis, out_idx)[:count],
    )


UniqueV2 = _unique_op("UniqueV2", "y: T, idx: out_idx", 2)
UniqueWithCountsV2 = _unique_op("UniqueWithCountsV2", "y: T, idx: out_idx, count: out_idx", 3)

_Unique = collections.namedtuple("_Unique", ["y", "idx"])
_Counted = collections.namedtuple("_Counted", ["y", "idx", "count"])  # type: ignore[assignment]


@export("raw_ops.Bucketize")
def bucketize(*, input: Any, boundaries: Any, name: str | None = None) -> Any:
    """For each element, how many of the sorted `boundaries` are at or below it."""
    return Bucketize(input, boundaries=tuple(map(float, boundaries)), name=name)


@export("raw_ops.UniqueV2")
def unique_v2(*, x: Any, axis: Any, out_idx: Any = dtypes.int32, name: str | None = None) -> Any:
    """As `tf.unique`, for the slices along the one axis in the vector `axis`."""
    return _Unique(*UniqueV2(x, axis, out_idx=dtypes.as_dtype(out_idx), name=name))


@export("raw_ops.UniqueWithCountsV2")
def unique_with_counts_v2(*, x: Any, axis: Any, out_idx: Any = dtypes.int32, name: str | None = None) -> Any:
    """As `UniqueV2`, with the `count` of each distinct slice."""
    return _Counted(*UniqueWithCountsV2(x, axis, out_idx=dtypes.as_dtype(out_idx), name=name))
