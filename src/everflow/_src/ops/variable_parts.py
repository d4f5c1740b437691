"""Reading and updating part of a variable, without touching the rest of it."""

from __future__ import annotations

import functools
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

import everflow as tf
from everflow._src.core.conversion import convert_to_tensor
from everflow._src.core.dtypes import DType
from everflow._src.core.handles import Cell
from everflow._src.core.lowering import Batch, Lowering, require
from everflow._src.core.op import Op, Rule, no_gradient
from everflow._src.core.shapes import TensorShape
from everflow._src.core.tensor import Operand, Tensor
from everflow._src.ops.array_rules import require_in_range
from everflow._src.ops.families import INDEX, NUMERIC, REAL
from everflow._src.ops.gathering import gathered_rows, gathered_shape, gathered_slices, take
from everflow._src.ops.indexed_slices import IndexedSlices
from everflow._src.ops.resources import VariableShape, variable_shape
from everflow._src.ops.scattering import (
    POLICY,
    checked_updates,
    combine_rows,
    gathered_at,
    slices_shape,
    take_at,
    with_leading_coordinates,
)
from everflow._src.ops.slice_specs import NO_MASKS, array_index, lowered_window, sliced_shape, static_index


def _dims(resource: Tensor, dtype: DType) -> Any:
    shape = variable_shape(resource)
    return (
        convert_to_tensor(shape, dtype)
        if shape.is_fully_defined()
        else VariableShape(resource, out_type=dtype)
    )


def _gather_grad(g: Tensor, resource: Tensor, indices: Tensor, batch_dims: int) -> Any:
    dims = _dims(resource, tf.int32)
    return (
        gathered_slices(g, indices, dims, batch_dims, batch_dims)
        if batch_dims
        else gathered_rows(g, indices, dims)
    )


def _gather_batch(batch: Batch, resource: Tensor, indices: Tensor, **attrs: Any) -> Any:
    return (
        NotImplemented
        if batch.mapped[0] or attrs["batch_dims"]
        else ResourceGather(resource, indices, **attrs)
    )


ResourceGather = Op(
    "ResourceGather",
    "resource: resource, indices: Tindices -> output: dtype",
    types={"Tindices": INDEX},
    defaults={"batch_dims": 0},
    kernel=lambda xp, cell, indices, dtype, batch_dims: take(xp, cell.value, indices, batch_dims, batch_dims),
    shape=lambda resource, indices, dtype, batch_dims: gathered_shape(
        variable_shape(resource), indices.shape, batch_dims, batch_dims
    ),
    grad={"resource": _gather_grad},
    batch=_gather_batch,
    stateful=True,
    reads_only=True,
)

ResourceGatherNd: Op = Op(
    "ResourceGatherNd",
    "resource: resource, indices: Tindices -> output: dtype",
    types={"Tindices": INDEX},
    kernel=lambda xp, cell, indices, dtype: take_at(xp, cell.value, indices),
    shape=lambda resource, indices, dtype: slices_shape(variable_shape(resource), indices.shape),
    grad={"resource": lambda g, resource, indices: gathered_at(g, indices, _dims(resource, indices.dtype))},
    batch=lambda batch, resource, indices, dtype: (
        NotImplemented if batch.mapped[0] else ResourceGatherNd(resource, indices, dtype=dtype)
    ),
    stateful=True,
    reads_only=True,
)


def _combine(xp: Any, how: str, cell: Cell, *updates: Any) -> None:
    if xp is np:
        cell.edit(lambda array: combine_rows(np, how, array, *updates))
    else:
        cell.value = combine_rows(xp, how, xp.asarray(cell.value), *updates)


def _scatter_rows(how: str, xp: Any, cell: Cell, indices: Any, updates: Any) -> None:
    dims = cell.value.shape
    wanted = (*indices.shape, *dims[1:])
    if not dims or updates.shape not in (wanted, ()):
        raise ValueError(
            f"indices of shape {indices.shape} into a variable of shape {dims} need a scalar or updates of "
            f"shape {wanted}, got {updates.shape}."
        )
    require_in_range(xp, indices, dims[0])
    updates = xp.broadcast_to(updates, wanted)
    if how == "divide" and updates.dtype.kind in "iu":
        divisors = combine_rows(xp, "multiply", xp.ones(dims, updates.dtype), 1, indices, updates)
        require(xp, divisors != 0, lambda: "updates must not contain 0.")
        cell.value = (cell.value - xp.fmod(cell.value, divisors)) // divisors  # rounds towards zero
    else:
        _combine(xp, how, cell, 1, indices, updates)


def _scatter_at(how: str, xp: Any, cell: Cell, indices: Any, updates: Any, bad_indices_policy: str) -> None:
    if indices.ndim == 1:  # a vector names one row with each element
        indices = indices[:, None]
    _combine(xp, how, cell, *checked_updates(xp, cell.value.shape, indices, updates, bad_indices_policy))


def _update_op(name: str, signature: str, **rules: Any) -> Op:
    return Op(name, signature, grad=no_gradient, stateful=True, **rules)


def _scatter_op(suffix: str, how: str, allowed: Any = None) -> Op:
    return _update_op(
        f"ResourceScatter{suffix}",
        "resource: resource, indices: Tindices, updates: dtype ->",
        types={"Tindices": INDEX} | ({"dtype": allowed} if allowed else {}),
        kernel=functools.partial(_scatter_rows, how),
    )


def _scatter_nd_op(suffix: str, how: str) -> Op:
    return _update_op(
        f"ResourceScatterNd{suffix}",
        "ref: resource, indices: Tindices, updates: T ->",
        types={"Tindices": INDEX},
        defaults=POLICY,
        kernel=functools.partial(_scatter_at, how),
    )


ResourceStridedSliceAssign = _update_op(
    "ResourceStridedSliceAssign",
    "ref: resource, begin: Index, end: Index, strides: Index, value: T ->",
    types={"Index": INDEX},
    defaults=NO_MASKS,
    static=["strides"],
    compiles=lambda node: _assigned_shape(node.inputs, node.attrs).is_fully_defined(),
)


def _assigned_shape(inputs: Sequence[Tensor], masks: dict[str, int]) -> TensorShape:
    resource, begin, end, strides, _ = inputs
    return sliced_shape(variable_shape(resource), static_index(begin, end, strides, masks))


@ResourceStridedSliceAssign.rule("numpy")
def _assign_slice(cell: Cell, begin: Any, end: Any, strides: Any, value: Any, **masks: int) -> None:
    index = array_index(begin, end, strides, masks)
    cell.edit(lambda array: np.copyto(array[index], value))


@ResourceStridedSliceAssign.rule("xla")
def _assign_slice_xla(cx: Lowering, cell: Cell, *inputs: Any, **masks: int) -> None:
    *vectors, value = inputs
    dims = _assigned_shape(cx.node.inputs, masks).as_list()
    value = cx.jnp.broadcast_to(value, np.broadcast_shapes(value.shape, tuple(dims))).reshape(dims)
    cell.value = lowered_window(cx, cell.value.shape, vectors, dims, masks).write(cx, cell.value, value)


def _rows_method(op: Op, action: str) -> Rule:
    def method(
        self: PartialAccess, sparse_delta: Any, use_locking: bool = False, name: str | None = None
    ) -> Any:
        _check_slices(sparse_delta)
        op(self._handle, sparse_delta.indices, convert_to_tensor(sparse_delta.values, self._dtype), name=name)
        return self._updated()

    method.__doc__ = f"{action} the rows that an `IndexedSlices` names, and gives the variable."
    return method


def _coordinates_method(op: Op, action: str) -> Rule:
    def method(self: PartialAccess, indices: Any, updates: Any, name: str | None = None) -> Any:
        op(self._handle, indices, convert_to_tensor(updates, self._dtype), name=name)
        return self._updated()

    method.__doc__ = f"{action} the slices at the coordinates `indices`, and gives the variable."
    return method


def _check_slices(sparse_delta: Any) -> None:
    if not isinstance(sparse_delta, IndexedSlices):
        raise TypeError(f"`sparse_delta` must be a `tf.IndexedSlices`, got {type(sparse_delta).__name__}.")


class PartialAccess(Operand):
    """The methods of `tf.Variable` that concern some of its elements."""

    _handle: Tensor
    _dtype: DType
    _updated: Callable[..., Any]

    def sparse_read(self, indices: Any, name: str | None = None) -> Any:
        """The rows at `indices`."""
        return ResourceGather(self._handle, indices, dtype=self._dtype, name=name)

    def gather_nd(self, indices: Any, name: str | None = None) -> Any:
        """The slices at the coordinates `indices`."""
        return ResourceGatherNd(self._handle, indices, dtype=self._dtype, name=name)

    scatter_update = _rows_method(_scatter_op("Update", "set"), "Replaces")
    scatter_add = _rows_method(_scatter_op("Add", "add", NUMERIC), "Adds to")
    scatter_sub = _rows_method(_scatter_op("Sub", "subtract", NUMERIC), "Subtracts from")
    scatter_mul = _rows_method(_scatter_op("Mul", "multiply", NUMERIC), "Multiplies")
    scatter_div = _rows_method(_scatter_op("Div", "divide", NUMERIC), "Divides")
    scatter_min = _rows_method(_scatter_op("Min", "min", REAL), "Takes the minimum with")
    scatter_max = _rows_method(_scatter_op("Max", "max", REAL), "Takes the maximum with")

    scatter_nd_update = _coordinates_method(_scatter_nd_op("Update", "set"), "Replaces")
    scatter_nd_add = _coordinates_method(_scatter_nd_op("Add", "add"), "Adds to")
    scatter_nd_sub = _coordinates_method(_scatter_nd_op("Sub", "subtract"), "Subtracts from")
    scatter_nd_min = _coordinates_method(_scatter_nd_op("Min", "min"), "Takes the minimum with")
    scatter_nd_max = _coordinates_method(_scatter_nd_op("Max", "max"), "Takes the maximum with")

    def batch_scatter_update(
        self, sparse_delta: Any, use_locking: bool = False, name: str | None = None
    ) -> Any:
        """As `scatter_update`, with all axes of the indices but the last paired with the variable's."""
        _check_slices(sparse_delta)
        indices = convert_to_tensor(sparse_delta.indices)
        if indices.ndim is None:
            raise ValueError("`batch_scatter_update` needs indices of known rank.")
        coordinates = with_leading_coordinates(indices[..., None], indices.ndim - 1)
        return self.scatter_nd_update(coordinates, sparse_delta.values, name)

    def _assign_slice(
        self, vectors: Sequence[Any], masks: dict[str, int], value: Any, name: str | None
    ) -> Any:
        ResourceStridedSliceAssign(
            self._handle, *vectors, convert_to_tensor(value, self._dtype), name=name, **masks
        )
        return self._updated()
