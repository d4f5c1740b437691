"""The ops that read and write a variable through its handle."""

from __future__ import annotations

from typing import Any

import numpy as np

from everflow._src.core import dtypes
from everflow._src.core.dtypes import DType
from everflow._src.core.handles import Cell
from everflow._src.core.op import Op, no_gradient
from everflow._src.core.shapes import TensorShape
from everflow._src.core.tensor import Tensor, handle_of
from everflow._src.kernels import formulas
from everflow._src.kernels.stages import Formula
from everflow._src.ops.families import INDEX, NUMERIC

_sum, _difference = formulas.tuned(Formula.ADD, np.add), formulas.tuned(Formula.SUBTRACT, np.subtract)


def variable_shape(resource: Tensor) -> TensorShape:
    """The static shape of the variable behind a handle."""
    handle = handle_of(resource)
    return TensorShape(None) if handle is None else handle.shape


def _read(xp: Any, cell: Cell, dtype: DType) -> Any:
    return cell.value


ReadVariableOp = Op(
    "ReadVariableOp",
    "resource: resource -> value: dtype",
    kernel=_read,
    shape=lambda resource, dtype: variable_shape(resource),
    grad=lambda g: g,
    sparse_upstream=True,
    stateful=True,
    reads_only=True,
)

VariableShape = Op(
    "VariableShape",
    "input: resource -> output: out_type",
    types={"out_type": INDEX},
    defaults={"out_type": dtypes.int32},
    kernel=lambda xp, cell, out_type: np.array(cell.value.shape, out_type.numpy),
    shape=lambda resource, out_type: [variable_shape(resource).rank],
    known=lambda resource, out_type: variable_shape(resource)._dims,
    grad=no_gradient,
    stateful=True,
    reads_only=True,
)


def _check_same_shape(cell: Cell, value: Any) -> None:
    if cell.value.shape != value.shape:
        raise ValueError(
            f"a variable of shape {cell.value.shape} cannot take a value of shape {value.shape}."
        )


def _assign(xp: Any, cell: Cell, value: Any, validate_shape: bool) -> None:
    if validate_shape:
        _check_same_shape(cell, value)
    cell.value = value


def _add(xp: Any, cell: Cell, value: Any) -> None:
    _check_same_shape(cell, value)
    cell.value = _sum(cell.value, value) if xp is np else cell.value + value


def _subtract(xp: Any, cell: Cell, value: Any) -> None:
    _check_same_shape(cell, value)
    cell.value = _difference(cell.value, value) if xp is np else cell.value - value


def _write_op(name: str, **rules: Any) -> Op:
    def check(resource: Tensor, value: Tensor, **attrs: Any) -> None:
        variable_shape(resource).assert_is_compatible_with(value.shape)

    signature = "resource: resource, value: dtype ->"
    return Op(name, signature, shape=check, grad=no_gradient, stateful=True, **rules)


AssignVariableOp = _write_op("AssignVariableOp", kernel=_assign, defaults={"validate_shape": False})
AssignAddVariableOp = _write_op("AssignAddVariableOp", kernel=_add, types={"dtype": NUMERIC})
AssignSubVariableOp = _write_op("AssignSubVariableOp", kernel=_subtract, types={"dtype": NUMERIC})
