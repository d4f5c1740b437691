"""Reading and writing slices at coordinates: `gather_nd` and the scatter ops."""

from __future__ import annotations

import functools
import math
from collections.abc import Sequence
from typing import Any

import numpy as np

import everflow as tf
from everflow._src.core import dtypes
from everflow._src.core.conversion import convert_to_tensor
from everflow._src.core.exports import export
from everflow._src.core.lowering import Batch, require
from everflow._src.core.op import Op
from everflow._src.core.overloads import overloadable
from everflow._src.core.shapes import TensorShape
from everflow._src.core.static import static_shape
from everflow._src.core.tensor import Tensor
from everflow._src.ops.array_rules import prepended, shape_of, zero_of, zeros
from everflow._src.ops.families import INDEX
from everflow._src.ops.gathering import is_variable
from everflow._src.ops.indexed_slices import IndexedSlices

POLICY = {"bad_indices_policy": ""}

# The ways to combine an update with what is there, by the names of jax's `.at[]` methods.
_UFUNCS = {
    "add": np.add,
    "subtract": np.subtract,
    "multiply": np.multiply,
    "divide": np.divide,
    "min": np.minimum,
    "max": np.maximum,
}


def combine_rows(xp: Any, how: str, array: Any, depth: int, rows: Any, updates: Any) -> Any:
    """`array` with `updates` combined into `rows`, which count through its first `depth` axes.

    A NumPy array is changed in place, so it must be the caller's own, and contiguous.
    """
    width = math.prod(array.shape[depth:])
    if not array.size or not rows.size:
        return array
    table, rows, updates = array.reshape(-1, width), rows.ravel(), updates.reshape(-1, width)
    if xp is not np:
        return getattr(table.at[rows], how)(updates, mode="drop").reshape(array.shape)
    if how == "set":
        table[rows] = updates
    else:
        # `at` is many times quicker on vectors than on rows.
        places = rows if width == 1 else (rows.astype(np.intp)[:, None] * width + np.arange(width)).ravel()
        _UFUNCS[how].at(table.reshape(-1), places, updates.ravel())
    return array


def _sliced_dims(dims: Sequence[Any], indices: Sequence[Any]) -> list[Any]:
    """The shape of the slices that coordinates of shape `indices` name in a tensor of shape `dims`."""
    if not indices or indices[-1] > len(dims):
        raise ValueError(
            f"the last axis of `indices` holds at most {len(dims)} coordinates, got shape {tuple(indices)}."
        )
    return [*indices[:-1], *dims[indices[-1] :]]


def slices_shape(shape: TensorShape, indices: TensorShape) -> TensorShape:
    if shape.rank is None or indices.rank is None or (indices.rank and indices[-1] is None):
        return TensorShape(None)
    return TensorShape(_sliced_dims(shape.as_list(), indices.as_list()))


def _rows_at(xp: Any, dims: Sequence[int], indices: Any, policy: str) -> tuple[Any, Any]:
    """The flat row of each coordinate, and which are in range, or None if all must be."""
    if policy not in ("", "DEFAULT", "ERROR", "IGNORE"):
        raise ValueError(f"`bad_indices_policy` must be '', 'DEFAULT', 'ERROR' or 'IGNORE', got {policy!r}.")
    rows, inside = xp.zeros(indices.shape[:-1], np.int64), True
    for axis in range(indices.shape[-1]):
        column = indices[..., axis].astype(np.int64)
        rows, inside = rows * dims[axis] + column, inside & (column >= 0) & (column < dims[axis])
    if policy == "IGNORE":
        return rows, xp.broadcast_to(inside, rows.shape)

    def message() -> str:
        place = np.argwhere(np.logical_not(inside))[0].tolist()
        return f"indices{place} = {indices[tuple(place)].tolist()} does not index into shape {list(dims)}"

    require(xp, inside, message)
    return rows, None


def take_at(xp: Any, params: Any, indices: Any, bad_indices_policy: str = "") -> Any:
    """The kernel of `gather_nd`."""
    dims = _sliced_dims(params.shape, indices.shape)
    rows, inside = _rows_at(xp, params.shape, indices, bad_indices_policy)
    if not params.size:
        return zeros(xp, dims, params.dtype)
    table = params.reshape(-1, math.prod(params.shape[indices.shape[-1] :]))
    picked = xp.take(table, rows.ravel(), 0, mode="clip")
    if inside is not None:
        picked = xp.where(inside.reshape(-1, 1), picked, zero_of(params.dtype))
    return picked.reshape(dims)


def checked_updates(xp: Any, dims: Sequence[int], indices: Any, updates: Any, policy: str) -> tuple[Any, ...]:
    """The last arguments of `combine_rows` for updates at coordinates."""
    wanted = tuple(_sliced_dims(dims, indices.shape))
    if updates.shape != wanted:
        raise ValueError(
            f"indices of shape {indices.shape} into shape {tuple(dims)} need updates of shape {wanted}, "
            f"got {updates.shape}."
        )
    rows, inside = _rows_at(xp, dims, indices, policy)
    if inside is not None and xp is np:
        rows, updates = np.asarray(rows)[inside], np.asarray(updates)[inside]
    elif inside is not None:
        rows = xp.where(inside, rows, math.prod(dims))
    return indices.shape[-1], rows, updates


def with_leading_coordinates(indices: Tensor, count: int) -> Any:
    """Coordinates that each start with their own position along the first `count` axes."""
    dims = tf.shape(indices)
    column_dims = tf.concat([dims[:-1], [1]], 0)
    columns = []
    for axis in range(count):
        along = tf.concat([dims[axis : axis + 1], tf.ones_like(dims[axis + 1 :])], 0)
        positions = tf.cast(tf.range(dims[axis]), indices.dtype)
        columns.append(tf.broadcast_to(tf.reshape(positions, along), column_dims))
    return tf.concat([*columns, indices], -1)


def gathered_at(g: Tensor, indices: Tensor, dims: Tensor, bad_indices_policy: str = "") -> Any:
    """The gradient of `gather_nd` from a tensor of shape `dims`."""
    if indices.ndim == 2 and indices.shape[1] == 1 and bad_indices_policy != "IGNORE":
        return IndexedSlices(g, tf.squeeze(indices, -1), dims)
    return ScatterNd(indices, g, dims, bad_indices_policy=bad_indices_policy)


GatherNd = Op(
    "GatherNd",
    "params: Tparams, indices: Tindices -> output: Tparams",
    types={"Tindices": INDEX | {dtypes.int16}},
    defaults=POLICY,
    kernel=take_at,
    shape=lambda params, indices, **attrs: slices_shape(params.shape, indices.shape),
    grad={
        "params": lambda g, params_like, indices, attrs: gathered_at(
            g, indices, shape_of(params_like, indices.dtype), **attrs
        )
    },
)


@GatherNd.rule("batch")
def _gather_nd_batch(batch: Batch, params: Tensor, indices: Tensor, **attrs: Any) -> Any:
    if batch.mapped[0]:
        indices = with_leading_coordinates(batch.stacked(1), 1)
    return GatherNd(params, indices, **attrs)


ScatterNd = Op(
    "ScatterNd",
    "indices: Tindices, updates: T, shape: Tindices -> output: T",
    types={"Tindices": INDEX | {dtypes.int16}},
    defaults=POLICY,
    static=["shape"],
    grad={"updates": lambda g, indices, attrs: GatherNd(g, indices, **attrs)},
)


def _fitting(shape: TensorShape, indices: Tensor, updates: Tensor) -> TensorShape:
    wanted = slices_shape(shape, indices.shape)
    if not wanted.is_compatible_with(updates.shape):
        raise ValueError(
            f"indices of shape {indices.shape} into shape {shape} need updates of shape {wanted}, "
            f"got {updates.shape}."
        )
    return shape


ScatterNd.shape = lambda indices, updates, shape, **attrs: _fitting(static_shape(shape), indices, updates)


@ScatterNd.rule("kernel")
def _scatter_nd(xp: Any, indices: Any, updates: Any, shape: Any, bad_indices_policy: str) -> Any:
    if shape.ndim != 1:
        raise ValueError(f"`shape` must be a vector, got a tensor of shape {shape.shape}.")
    blank = zeros(xp, shape.tolist(), updates.dtype)
    how = "max" if updates.dtype == bool else "add"
    return combine_rows(
        xp, how, blank, *checked_updates(xp, blank.shape, indices, updates, bad_indices_policy)
    )


@ScatterNd.rule("batch")
def _scatter_nd_batch(batch: Batch, indices: Tensor, updates: Tensor, shape: Tensor, **attrs: Any) -> Any:
    if batch.mapped[2]:
        return NotImplemented
    indices = with_leading_coordinates(batch.stacked(0), 1)
    return ScatterNd(indices, batch.stacked(1), prepended(batch.size, shape), **attrs)


def _tensor_scatter(
    how: str, xp: Any, tensor: Any, indices: Any, updates: Any, bad_indices_policy: str
) -> Any:
    checked = checked_updates(xp, tensor.shape, indices, updates, bad_indices_policy)
    return combine_rows(xp, how, np.array(tensor, order="C") if xp is np else xp.asarray(tensor), *checked)


def _tensor_scatter_op(name: str, how: str, grad: Any) -> Op:
    def batched(batch: Batch, *inputs: Tensor, **attrs: Any) -> Any:
        indices = with_leading_coordinates(batch.stacked(1), 1)
        return op(batch.stacked(0), indices, batch.stacked(2), **attrs)

    op = Op(
        name,
        "tensor: T, indices: Tindices, updates: T -> output: T",
        types={"Tindices": INDEX | {dtypes.int16, dtypes.uint16} if how == "set" else INDEX},
        defaults=POLICY,
        kernel=functools.partial(_tensor_scatter, how),
        shape=lambda tensor, indices, updates, **attrs: _fitting(tensor.shape, indices, updates),
        grad=grad,
        batch=batched,
    )
    return op


def _picked(g: Tensor, indices: Tensor, attrs: dict[str, Any]) -> Any:
    return GatherNd(g, indices, **attrs)


def _extremum_grad(
    g: Tensor, tensor: Tensor, indices: Tensor, updates: Tensor, output: Tensor, attrs: Any
) -> Any:
    """Shares the gradient equally among the values that tie for an element of the output."""
    tensor_wins = tf.cast(tf.equal(tensor, output), g.dtype)
    update_wins = tf.cast(tf.equal(updates, GatherNd(output, indices, **attrs)), g.dtype)
    share = g / TensorScatterAdd(tensor_wins, indices, update_wins, **attrs)
    return share * tensor_wins, None, GatherNd(share, indices, **attrs) * update_wins


def _not_overwritten(g: Tensor, indices: Tensor, updates_like: Tensor, attrs: dict[str, Any]) -> Any:
    return TensorScatterUpdate(g, indices, tf.zeros(shape_of(updates_like), g.dtype), **attrs)


TensorScatterUpdate = _tensor_scatter_op(
    "TensorScatterUpdate", "set", {"tensor": _not_overwritten, "updates": _picked}
)
TensorScatterAdd = _tensor_scatter_op("TensorScatterAdd", "add", {"tensor": lambda g: g, "updates": _picked})
TensorScatterSub = _tensor_scatter_op(
    "TensorScatterSub",
    "subtract",
    {"tensor": lambda g: g, "updates": lambda g, indices, attrs: -_picked(g, indices, attrs)},
)
TensorScatterMin = _tensor_scatter_op("TensorScatterMin", "min", _extremum_grad)
TensorScatterMax = _tensor_scatter_op("TensorScatterMax", "max", _extremum_grad)


@export("gather_nd")
@overloadable
def gather_nd(
    params: Any, indices: Any, batch_dims: int = 0, name: str | None = None, bad_indices_policy: str = ""
) -> Any:
    """The slices of `params` at the coordinates in the last axis of `indices`.

    The first `batch_dims` axes of both are paired.
    """
    if batch_dims:
        params, indices = convert_to_tensor(params), convert_to_tensor(indices)
        if batch_dims < 0 or any(x.ndim is not None and x.ndim <= batch_dims for x in (params, indices)):
            raise ValueError(
                f"`batch_dims` must be 0 or more and below the ranks of `params` {params.shape} "
                f"and `indices` {indices.shape}, got {batch_dims}."
            )
        params.shape[:batch_dims].assert_is_compatible_with(indices.shape[:batch_dims])
        indices = with_leading_coordinates(indices, int(batch_dims))
    elif is_variable(params) and bad_indices_policy in ("", "DEFAULT"):
        return params.gather_nd(indices, name=name)
    return GatherNd(params, indices, bad_indices_policy=bad_indices_policy, name=name)


@export("scatter_nd")
def scatter_nd(
    indices: Any, updates: Any, shape: Any, bad_indices_policy: str = "", name: str | None = None
) -> Any:
    """Zeros of the given shape, with `updates` added at the coordinates `indices`."""
    return ScatterNd(indices, updates, shape, bad_indices_policy=bad_indices_policy, name=name)


@export("tensor_scatter_nd_update")
def tensor_scatter_nd_update(tensor: Any, indices: Any, updates: Any, name: str | None = None) -> Any:
    """A copy of the tensor with `updates` at the coordinates `indices`."""
    return TensorScatterUpdate(tensor, indices, updates, name=name)


def _scatter_function(op: Op, public_name: str, doc: str) -> Any:
    def function(
        tensor: Any, indices: Any, updates: Any, bad_indices_policy: str = "", name: str | None = None
    ) -> Any:
        return op(tensor, indices, updates, bad_indices_policy=bad_indices_policy, name=name)

    function.__name__ = function.__qualname__ = public_name
    function.__doc__ = f"A copy of the tensor {doc} at the coordinates `indices`."
    return function


tensor_scatter_nd_add = export("tensor_scatter_nd_add")(
    _scatter_function(TensorScatterAdd, "tensor_scatter_nd_add", "with `updates` added")
)
tensor_scatter_nd_sub = export("tensor_scatter_nd_sub")(
    _scatter_function(TensorScatterSub, "tensor_scatter_nd_sub", "with `updates` subtracted")
)
tensor_scatter_nd_min = export("tensor_scatter_nd_min")(
    _scatter_function(TensorScatterMin, "tensor_scatter_nd_min", "lowered to at most `updates`")
)
tensor_scatter_nd_max = export("tensor_scatter_nd_max")(
    _scatter_function(TensorScatterMax, "tensor_scatter_nd_max", "raised to at least `updates`")
)
