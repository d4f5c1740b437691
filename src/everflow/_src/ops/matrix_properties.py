"""Rank, pseudo-inverse, LU and the cross product."""

from __future__ import annotations

from typing import Any, NamedTuple

import numpy as np

import everflow as tf
from everflow._src.core import dtypes, errors
from everflow._src.core.conversion import convert_to_tensor
from everflow._src.core.dtypes import DType
from everflow._src.core.exports import export
from everflow._src.core.graph import named
from everflow._src.core.op import Op
from everflow._src.core.tensor import Tensor
from everflow._src.ops.checks import checked
from everflow._src.ops.families import REAL
from everflow._src.ops.solvers import matrix_op, square_shape, stack_shape
from everflow._src.ops.stacks import permuted_rows, size_of


class LuFactors(NamedTuple):
    lu: Any
    p: Any


def _lu(matrix: Any, output_idx_type: DType) -> Any:
    import scipy.linalg

    if matrix.ndim < 2 or matrix.shape[-1] != matrix.shape[-2]:
        raise ValueError(f"the matrices must be square, got the shape {matrix.shape}.")
    if not matrix.size:
        return matrix, np.zeros(matrix.shape[:-1], output_idx_type.numpy)
    rows, lower, upper = scipy.linalg.lu(matrix, p_indices=True, check_finite=False)
    if not upper.diagonal(0, -2, -1).all():
        raise ValueError("Input is not invertible.")
    return np.tril(lower, -1) + upper, rows.argsort(-1).astype(output_idx_type.numpy)


Lu = matrix_op(
    "Lu",
    "input: T -> lu: T, p: output_idx_type",
    _lu,
    lambda x, output_idx_type: [square_shape(x), stack_shape(square_shape(x), 1)],
    None,
    output_idx_type=dtypes.int32,
)


def _cross_shape(a: Any, b: Any) -> Any:
    shape = tf.TensorShape(a.shape).merge_with(b.shape).with_rank_at_least(1)
    if shape[-1] not in (3, None):
        raise ValueError(f"the last axis must have size 3, got the shape {shape}.")
    return shape


def _cross(xp: Any, a: Any, b: Any) -> Any:
    if a.ndim and a.shape[-1] != 3:
        message = f"Cross: the last axis must have size 3, got the shape {a.shape}."
        raise errors.fail(errors.FailedPreconditionError, message)
    _cross_shape(a, b)
    return xp.cross(a, b)


Cross = Op(
    "Cross",
    "a: T, b: T -> product: T",
    types={"T": REAL},
    kernel=_cross,
    shape=_cross_shape,
    grad={"a": lambda g, b: Cross(b, g), "b": lambda g, a: Cross(g, a)},
    batch=lambda batch, a, b: Cross(batch.stacked(0), batch.stacked(1)),
)


@export("linalg.lu")
def lu(input: Any, output_idx_type: Any = dtypes.int32, name: str | None = None) -> Any:
    """`L` (less its unit diagonal) and `U` in one matrix, and the input's row for each of theirs."""
    return LuFactors(*Lu(input, output_idx_type=dtypes.as_dtype(output_idx_type), name=name))


def _factors(lower_upper: Any, perm: Any, validate_args: bool) -> tuple[Any, Any, Any]:
    """The two triangles and the permutation."""
    both = convert_to_tensor(lower_upper, dtype_hint=dtypes.float32)
    perm = convert_to_tensor(perm, dtype_hint=dtypes.int32)
    message = "`lower_upper` must be square matrices, and `perm` must have one axis fewer."
    square = square_shape(both)
    if None not in (square.rank, perm.shape.rank) and square.rank != perm.shape.rank + 1:
        raise ValueError(message)
    if validate_args:
        both = checked(
            both, (tf.rank(both) == tf.rank(perm) + 1) & (tf.shape(both)[-2] == tf.shape(both)[-1]), message
        )
    upper = tf.linalg.band_part(both, 0, -1)
    return both - upper + tf.eye(size_of(both, -1), dtype=both.dtype), upper, perm


@export("linalg.lu_reconstruct")
def lu_reconstruct(lower_upper: Any, perm: Any, validate_args: bool = False, name: str | None = None) -> Any:
    """The matrices that `lu` gave these factors for."""
    lower, upper, perm = _factors(lower_upper, perm, validate_args)
    return named(permuted_rows(lower @ upper, tf.argsort(perm)), name)


@export("linalg.lu_solve")
def lu_solve(
    lower_upper: Any, perm: Any, rhs: Any, validate_args: bool = False, name: str | None = None
) -> Any:
    """As `solve`, given the result of `lu`. The leading axes broadcast."""
    lower, upper, perm = _factors(lower_upper, perm, validate_args)
    rhs = convert_to_tensor(rhs, dtype_hint=upper.dtype)
    message = "`rhs` must be matrices with as many rows as `lower_upper`."
    if rhs.shape.rank in (0, 1) or not tf.TensorShape([rhs.shape[-2]]).is_compatible_with([upper.shape[-1]]):
        raise ValueError(message)
    if validate_args:
        rhs = checked(rhs, tf.shape(rhs)[-2] == tf.shape(upper)[-1], message)
    halfway = tf.linalg.triangular_solve(lower, permuted_rows(rhs, perm))
    return tf.linalg.triangular_solve(upper, halfway, lower=False, name=name)


@export("linalg.lu_matrix_inverse")
def lu_matrix_inverse(
    lower_upper: Any, perm: Any, validate_args: bool = False, name: str | None = None
) -> Any:
    """As `inv`, given the result of `lu`."""
    both = convert_to_tensor(lower_upper, dtype_hint=dtypes.float32)
    both.shape.with_rank_at_least(2)
    identity = tf.eye(size_of(both, -1), dtype=both.dtype)
    return lu_solve(both, perm, identity, validate_args, name)


@export("linalg.cross")
def cross(a: Any, b: Any, name: str | None = None) -> Any:
    """The cross products of the vectors along the last axis."""
    return Cross(a, b, name=name)


def _real_matrices(a: Any) -> Tensor:
    a = convert_to_tensor(a, dtype_hint=dtypes.float32)
    if not a.dtype.is_floating:
        raise TypeError(f"`a` must have a floating point dtype, got {a.dtype.name}.")
    a.shape.with_rank_at_least(2)
    return a


def _rounding_error(a: Tensor) -> Any:
    return tf.cast(tf.reduce_max(tf.shape(a)[-2:]), a.dtype) * np.finfo(a.dtype.numpy).eps


@export("linalg.matrix_rank")
def matrix_rank(a: Any, tol: Any = None, validate_args: bool = False, name: str | None = None) -> Any:
    """How many singular values of each matrix exceed `tol`, which by default is the rounding error."""
    a = _real_matrices(a)
    values = tf.linalg.svd(a, compute_uv=False)
    if tol is None:
        tol = _rounding_error(a) * values[..., :1]
    return tf.reduce_sum(tf.cast(values > tol, dtypes.int32), -1, name=name)


@export("linalg.pinv")
def pinv(a: Any, rcond: Any = None, validate_args: bool = False, name: str | None = None) -> Any:
    """The pseudo-inverse. Singular values of at most `rcond` times the largest count as zero."""
    a = _real_matrices(a)
    rcond = 10 * _rounding_error(a) if rcond is None else convert_to_tensor(rcond, a.dtype)
    values, left, right = tf.linalg.svd(a)
    kept = tf.where(values > rcond[..., None] * values[..., :1], values, tf.constant(np.inf, a.dtype))
    return named(tf.matmul(right / kept[..., None, :], left, adjoint_b=True), name)
