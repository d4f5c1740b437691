"""Linear systems, inverses and determinants of stacks of square matrices. They run on the host."""

from __future__ import annotations

import functools
from typing import Any, NamedTuple

import numpy as np

import everflow as tf
from everflow._src.core import dtypes
from everflow._src.core.conversion import convert_to_tensor
from everflow._src.core.exports import export
from everflow._src.core.lowering import Batch
from everflow._src.core.op import Op, Rule
from everflow._src.core.overloads import overloadable
from everflow._src.core.shapes import TensorShape, broadcast_shapes
from everflow._src.core.tensor import Tensor
from everflow._src.ops.axes import aligned_batches, summed_to_shape
from everflow._src.ops.families import COMPLEX, conj
from everflow._src.ops.precision import in_float32

_TYPES = COMPLEX | {dtypes.float32, dtypes.float64}


class SignAndLog(NamedTuple):
    sign: Any
    log_abs_determinant: Any


def matrix_op(name: str, signature: str, numpy: Rule, shape: Rule, grad: Any, **defaults: Any) -> Op:
    """An op on each matrix of a stack, for which a batch is only a taller stack."""

    def batch(batch: Batch, *inputs: Tensor, **attrs: Any) -> Any:
        return op(*[batch.stacked(i) for i in range(len(inputs))], **attrs)

    op = Op(
        name,
        signature,
        types={"T": _TYPES},
        defaults=defaults,
        numpy=numpy,
        shape=shape,
        grad=grad,
        batch=batch,
    )
    return op


def accept_halves(op: Op) -> None:
    """Lets an op of one input take float16, which LAPACK does not."""
    kernel: Any = op.numpy
    rounded = in_float32(lambda xp, matrix, **attrs: kernel(matrix, **attrs))
    op.types, op.numpy = {"T": _TYPES | {dtypes.float16}}, functools.partial(rounded, np)


def square_shape(x: Tensor, **attrs: Any) -> TensorShape:
    shape = x.shape.with_rank_at_least(2)
    if shape.rank is None:
        return shape
    if not shape[-2:-1].is_compatible_with(shape[-1:]):
        raise ValueError(f"the matrices must be square, got the shape {shape}.")
    side = shape[-2:-1].merge_with(shape[-1:])
    return shape[:-2] + side + side


def stack_shape(shape: TensorShape, dropped: int = 2) -> TensorShape:
    return shape if shape.rank is None else shape[:-dropped]


def _solution_shape(matrix: Tensor, rhs: Tensor, join: Rule) -> TensorShape:
    square, columns = square_shape(matrix), rhs.shape.with_rank_at_least(2)
    if square.rank is None or columns.rank is None:
        return TensorShape(None)
    return join(square[:-2], columns[:-2]) + square[-1:].merge_with(columns[-2:-1]) + columns[-1:]


def _adjoint(value: Any, wanted: bool) -> Any:
    return value.conj().mT if wanted else value


def _invertible(function: Rule, *values: Any) -> Any:
    try:
        return function(*values)
    except np.linalg.LinAlgError:
        raise ValueError("Input matrix is not invertible.") from None


def _solve(matrix: Any, rhs: Any, adjoint: bool) -> Any:
    if matrix.shape[:-1] != rhs.shape[:-1]:
        raise ValueError("`matrix` and `rhs` must differ only in their last dimension.")
    return _invertible(np.linalg.solve, _adjoint(matrix, adjoint), rhs)


def _substitute(lower: Any, unknowns: Any) -> None:
    """Turns the right-hand sides in `unknowns` into the solution. Halving leaves the work to products."""
    half = lower.shape[-1] // 2
    if not half:
        unknowns /= lower
        return
    _substitute(lower[..., :half, :half], unknowns[..., :half, :])
    unknowns[..., half:, :] -= lower[..., half:, :half] @ unknowns[..., :half, :]
    _substitute(lower[..., half:, half:], unknowns[..., half:, :])


def _triangular_solve(matrix: Any, rhs: Any, lower: bool, adjoint: bool) -> Any:
    if rhs.ndim < 2 or matrix.shape[-2:] != (rhs.shape[-2],) * 2:
        raise ValueError("`matrix` must be square, with as many rows as `rhs`.")
    leading = np.broadcast_shapes(matrix.shape[:-2], rhs.shape[:-2])
    matrix, is_lower = _adjoint(matrix, adjoint), lower != adjoint
    if not is_lower:
        matrix, rhs = matrix[..., ::-1, ::-1].copy(), rhs[..., ::-1, :]
    unknowns = np.broadcast_to(rhs, leading + rhs.shape[-2:]).copy()
    if unknowns.size:
        _substitute(matrix, unknowns)
    return unknowns if is_lower else unknowns[..., ::-1, :].copy()


def matrix_grad(rhs_grad: Tensor, solution: Tensor, adjoint: bool) -> Any:
    left, right = (solution, rhs_grad) if adjoint else (rhs_grad, solution)
    return -tf.matmul(left, right, adjoint_b=True)


def _solve_grad(g: Tensor, matrix: Tensor, output: Tensor, adjoint: bool) -> Any:
    of_rhs = MatrixSolve(matrix, g, adjoint=not adjoint)
    return [matrix_grad(of_rhs, output, adjoint), of_rhs]


def _triangular_grad(
    g: Tensor, matrix: Tensor, rhs_like: Tensor, output: Tensor, lower: bool, adjoint: bool
) -> Any:
    of_rhs = MatrixTriangularSolve(matrix, g, lower=lower, adjoint=not adjoint)
    of_matrix = tf.linalg.band_part(matrix_grad(of_rhs, output, adjoint), *((-1, 0) if lower else (0, -1)))
    return [summed_to_shape(of_matrix, matrix), summed_to_shape(of_rhs, rhs_like)]


def _inverse_grad(g: Tensor, output: Tensor, adjoint: bool) -> Any:
    inner = tf.matmul(g, output, adjoint_a=adjoint, adjoint_b=not adjoint)
    return -tf.matmul(output, inner, adjoint_a=not adjoint)


def _log_determinant_grad(g: Tensor, matrix: Tensor) -> Any:
    return g[..., None, None] * MatrixInverse(matrix, adjoint=True)


MatrixSolve = matrix_op(
    "MatrixSolve",
    "matrix: T, rhs: T -> output: T",
    _solve,
    lambda matrix, rhs, adjoint: _solution_shape(matrix, rhs, TensorShape.merge_with),
    _solve_grad,
    adjoint=False,
)

MatrixTriangularSolve = matrix_op(
    "MatrixTriangularSolve",
    "matrix: T, rhs: T -> output: T",
    _triangular_solve,
    lambda matrix, rhs, **attrs: _solution_shape(matrix, rhs, broadcast_shapes),
    _triangular_grad,
    lower=True,
    adjoint=False,
)


def broadcasting_batch(op: Op) -> Rule:
    """The batching rule of an op whose inputs' leading axes broadcast."""

    def rule(batch: Batch, *inputs: Tensor, **attrs: Any) -> Any:
        aligned = aligned_batches(batch, *inputs)
        return NotImplemented if aligned is None else op(*aligned, **attrs)

    return rule


MatrixTriangularSolve.batch = broadcasting_batch(MatrixTriangularSolve)


MatrixInverse = matrix_op(
    "MatrixInverse",
    "input: T -> output: T",
    lambda matrix, adjoint: _invertible(np.linalg.inv, _adjoint(matrix, adjoint)),
    square_shape,
    _inverse_grad,
    adjoint=False,
)
accept_halves(MatrixInverse)

MatrixDeterminant = matrix_op(
    "MatrixDeterminant",
    "input: T -> output: T",
    np.linalg.det,
    lambda matrix: stack_shape(square_shape(matrix)),
    lambda g, input, output: _log_determinant_grad(g * conj(output), input),
)

LogMatrixDeterminant = matrix_op(
    "LogMatrixDeterminant",
    "input: T -> sign: T, log_abs_determinant: T",
    lambda matrix: [part.astype(matrix.dtype) for part in np.linalg.slogdet(matrix)],
    lambda matrix: [stack_shape(square_shape(matrix))] * 2,
    lambda g, input: _log_determinant_grad(g[1], input),
)


@export("linalg.solve")
@overloadable
def solve(matrix: Any, rhs: Any, adjoint: bool = False, name: str | None = None) -> Any:
    """The `x` for which `matrix @ x`, or the adjoint of `matrix` times `x`, is `rhs`."""
    return MatrixSolve(matrix, rhs, adjoint=bool(adjoint), name=name)


@export("linalg.triangular_solve")
def triangular_solve(
    matrix: Any, rhs: Any, lower: bool = True, adjoint: bool = False, name: str | None = None
) -> Any:
    """As `solve`, reading only one triangle of `matrix`. The leading axes broadcast."""
    return MatrixTriangularSolve(matrix, rhs, lower=bool(lower), adjoint=bool(adjoint), name=name)


@export("linalg.cholesky_solve")
def cholesky_solve(chol: Any, rhs: Any, name: str | None = None) -> Any:
    """As `solve`, given the Cholesky factor of the matrix."""
    return MatrixTriangularSolve(chol, MatrixTriangularSolve(chol, rhs), adjoint=True, name=name)


@export("linalg.lstsq")
def lstsq(
    matrix: Any, rhs: Any, l2_regularizer: Any = 0.0, fast: bool = True, name: str | None = None
) -> Any:
    """The least-squares solution of least norm. Only `fast` regularises, and it needs full rank."""
    a = convert_to_tensor(matrix)
    b = convert_to_tensor(rhs, dtype_hint=a.dtype)
    if not fast:
        return tf.matmul(_pseudo_inverse(a), b, name=name)
    ridge = tf.cast(convert_to_tensor(l2_regularizer, dtype_hint=a.dtype), a.dtype)

    def through_gram(is_tall: bool) -> Any:
        gram = tf.matmul(a, a, adjoint_a=is_tall, adjoint_b=not is_tall)
        factor = tf.linalg.cholesky(gram + ridge * tf.eye(tf.shape(gram)[-1], dtype=a.dtype))
        if is_tall:
            return cholesky_solve(factor, tf.matmul(a, b, adjoint_a=True), name)
        return tf.matmul(a, cholesky_solve(factor, b), adjoint_a=True, name=name)

    rows, columns = a.shape[-2], a.shape[-1]
    if rows is not None and columns is not None:
        return through_gram(rows >= columns)
    return tf.cond(
        tf.shape(a)[-2] >= tf.shape(a)[-1], lambda: through_gram(True), lambda: through_gram(False)
    )


def _pseudo_inverse(a: Tensor) -> Any:
    """Singular values that are within rounding of zero count as zero."""
    s, u, v = tf.linalg.svd(a)
    rounding = float(np.finfo(s.dtype.numpy).eps) * tf.cast(tf.shape(s)[-1], s.dtype) * s[..., :1]
    inverse = tf.math.reciprocal_no_nan(tf.where(s > rounding, s, 0))
    return tf.matmul(v * tf.cast(inverse, a.dtype)[..., None, :], u, adjoint_b=True)


@export("linalg.inv")
@overloadable
def inv(input: Any, adjoint: bool = False, name: str | None = None) -> Any:
    """The inverse of each matrix, or of its adjoint."""
    return MatrixInverse(input, adjoint=bool(adjoint), name=name)


@export("linalg.det")
@overloadable
def det(input: Any, name: str | None = None) -> Any:
    """The determinant of each matrix."""
    return MatrixDeterminant(input, name=name)


@export("linalg.slogdet")
def slogdet(input: Any, name: str | None = None) -> Any:
    """The sign of each determinant, and the logarithm of its magnitude."""
    return SignAndLog(*LogMatrixDeterminant(input, name=name))


@export("linalg.logdet")
@overloadable
def logdet(matrix: Any, name: str | None = None) -> Any:
    """The logarithm of the determinant of each Hermitian positive definite matrix."""
    diagonal = tf.math.real(tf.linalg.diag_part(tf.linalg.cholesky(convert_to_tensor(matrix))))
    return tf.multiply(2.0, tf.reduce_sum(tf.math.log(diagonal), -1), name)


@export("linalg.trace")
@overloadable
def trace(x: Any, name: str | None = None) -> Any:
    """The sum of the diagonal of each matrix."""
    return tf.reduce_sum(tf.linalg.diag_part(convert_to_tensor(x)), -1, name=name or "Trace")
