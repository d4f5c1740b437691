"""Factorisations of stacks of matrices. They run on the host, in LAPACK."""

from __future__ import annotations

import functools
from typing import Any, NamedTuple

import numpy as np

import everflow as tf
from everflow._src.core import dtypes
from everflow._src.core.conversion import convert_to_tensor
from everflow._src.core.dtypes import DType
from everflow._src.core.exports import export
from everflow._src.core.lowering import Batch, Unmapped
from everflow._src.core.op import Op
from everflow._src.core.overloads import overloadable
from everflow._src.core.shapes import TensorShape
from everflow._src.core.tensor import Tensor
from everflow._src.ops.checks import checked
from everflow._src.ops.families import conj
from everflow._src.ops.solvers import accept_halves, matrix_op, square_shape, stack_shape


class QrFactors(NamedTuple):
    q: Any
    r: Any


def _adjoint(x: Tensor) -> Any:
    return tf.linalg.adjoint(x)


def _identity_like(square: Tensor) -> Any:
    return tf.eye(tf.shape(square)[-1], dtype=square.dtype)


def _lower_half(square: Tensor) -> Any:
    """The lower triangle, with the diagonal halved."""
    return tf.linalg.band_part(square, -1, 0) * (1.0 - 0.5 * _identity_like(square))


def _safe_reciprocal(x: Tensor) -> Any:
    return conj(x) / (x * conj(x) + 1e-20)


def _inverse_gaps(values: Tensor) -> Any:
    """The matrix of `1 / (values[j] - values[i])`, with 0 where they are equal."""
    gaps = values[..., None, :] - values[..., None]
    return _safe_reciprocal(gaps) * (1.0 - _identity_like(gaps))


def _cholesky(matrix: Any) -> Any:
    """A matrix that is not positive definite gets NaNs, and leaves the others of its stack alone."""
    if matrix.ndim < 2 or matrix.shape[-1] != matrix.shape[-2]:
        raise ValueError("the matrices must be square.")
    try:
        return np.linalg.cholesky(matrix)
    except np.linalg.LinAlgError:
        if matrix.ndim == 2:
            return np.tril(np.full_like(matrix, np.nan))
        return np.stack([_cholesky(item) for item in matrix])


def _cholesky_grad(g: Tensor, output: Tensor) -> Any:
    middle = _lower_half(tf.matmul(output, g, adjoint_a=True))
    left = tf.linalg.triangular_solve(output, middle, adjoint=True)
    both = tf.linalg.triangular_solve(output, _adjoint(left), adjoint=True)
    return 0.5 * (both + _adjoint(both))


Cholesky = matrix_op("Cholesky", "input: T -> output: T", _cholesky, square_shape, _cholesky_grad)


def _sides(x: Tensor) -> tuple[TensorShape, Any, Any, Any]:
    """The shape of the stack, the rows, the columns, and the lesser of those two."""
    shape = x.shape.with_rank_at_least(2)
    rows, columns = shape[-2], shape[-1]
    return stack_shape(shape), rows, columns, None if None in (rows, columns) else min(rows, columns)


def _qr_shape(x: Tensor, full_matrices: bool) -> list[TensorShape]:
    stack, rows, columns, least = _sides(x)
    inner = rows if full_matrices else least
    return [stack.concatenate([rows, inner]), stack.concatenate([inner, columns])]


def _tall_qr_grad(q: Tensor, r: Tensor, of_q: Tensor, of_r: Tensor) -> Any:
    mixed = tf.matmul(r, of_r, adjoint_b=True) - tf.matmul(of_q, q, adjoint_a=True)
    half = _lower_half(mixed)
    return _adjoint(tf.linalg.triangular_solve(r, _adjoint(of_q + q @ (half + _adjoint(half))), lower=False))


def _qr_grad(g: Any, input: Tensor, q: Tensor, r: Tensor, full_matrices: bool) -> Any:
    _, rows, columns, least = _sides(input)
    if least is None or (full_matrices and rows > columns):
        raise NotImplementedError(
            "The gradient of `qr` needs known rows and columns, and `full_matrices=False` for tall matrices."
        )
    of_q, of_r = g
    if rows >= columns:
        return _tall_qr_grad(q, r, of_q, of_r)
    # The first columns decide `q`, and the others are only rotated by it.
    of_q += tf.matmul(input[..., rows:], of_r[..., rows:], adjoint_b=True)
    return tf.concat([_tall_qr_grad(q, r[..., :rows], of_q, of_r[..., :rows]), q @ of_r[..., rows:]], -1)


Qr = matrix_op(
    "Qr",
    "input: T -> q: T, r: T",
    lambda matrix, full_matrices: tuple(np.linalg.qr(matrix, "complete" if full_matrices else "reduced")),
    _qr_shape,
    _qr_grad,
    full_matrices=False,
)
accept_halves(Qr)


def _svd(matrix: Any, compute_uv: bool, full_matrices: bool) -> Any:
    # LAPACK gives up on a matrix that is not finite, where TensorFlow answers NaN.
    is_finite = np.isfinite(matrix).all((-2, -1), keepdims=True)
    result = np.linalg.svd(np.where(is_finite, matrix, 0), full_matrices, compute_uv)  # type: ignore[call-overload]
    values = np.where(is_finite[..., 0], result.S if compute_uv else result, np.nan).astype(matrix.dtype)
    if not compute_uv:
        return values, np.zeros(0, matrix.dtype), np.zeros(0, matrix.dtype)
    return values, np.where(is_finite, result.U, np.nan), np.where(is_finite, result.Vh.conj().mT, np.nan)


def _svd_shape(x: Tensor, compute_uv: bool, full_matrices: bool) -> list[Any]:
    stack, rows, columns, least = _sides(x)
    bases = [stack.concatenate([side, side if full_matrices else least]) for side in (rows, columns)]
    return [stack.concatenate([least]), *(bases if compute_uv else [[0], [0]])]


def _svd_grad(g_or_none: Any, input: Tensor, s: Tensor, u: Tensor, v: Tensor, attrs: Any) -> Any:
    of_s, of_u, of_v = g_or_none if attrs["compute_uv"] else (g_or_none[0], None, None)
    _, rows, columns, least = _sides(input)
    if not attrs["compute_uv"] or (attrs["full_matrices"] and (least is None or rows != columns)):
        if of_u is not None or of_v is not None:
            raise NotImplementedError("The gradient of the singular vectors needs `full_matrices=False`.")
        s, u, v = Svd(input)
    result = tf.matmul(u * (tf.zeros_like(s) if of_s is None else of_s)[..., None, :], v, adjoint_b=True)
    if of_u is not None:
        result += _singular_vector_grad(s, u, v, of_u, turns=False)
    if of_v is not None:
        result += _adjoint(_singular_vector_grad(s, v, u, of_v, turns=s.dtype.is_complex))
    return result


def _singular_vector_grad(s: Tensor, own: Tensor, other: Tensor, of_own: Tensor, turns: bool) -> Any:
    """The part from one basis. With `turns` it also answers for the phase that the two bases share."""
    inner = tf.matmul(own, of_own, adjoint_a=True)
    skew, inverse = inner - _adjoint(inner), _safe_reciprocal(s)[..., None, :]
    weights = _inverse_gaps(s * s) * s[..., None, :]
    if turns:
        weights += 0.5 * inverse * _identity_like(inner)
    return tf.matmul(own @ (weights * skew) + (of_own - own @ inner) * inverse, other, adjoint_b=True)


Svd = matrix_op(
    "Svd", "input: T -> s: T, u: T, v: T", _svd, _svd_shape, _svd_grad, compute_uv=True, full_matrices=False
)


@Svd.rule("batch")
def _svd_batch(batch: Batch, x: Tensor, **attrs: Any) -> Any:
    s, u, v = Svd(x, **attrs)
    return (s, u, v) if attrs["compute_uv"] else (s, Unmapped(u), Unmapped(v))


def _eigh(matrix: Any, compute_v: bool) -> Any:
    if not np.isfinite(np.tril(matrix)).all():
        raise ValueError("the matrices must be finite.")
    values, vectors = np.linalg.eigh(matrix) if compute_v else (np.linalg.eigvalsh(matrix), np.zeros(0))
    return values.astype(matrix.dtype), vectors.astype(matrix.dtype, copy=False)


def _eigen_shape(x: Tensor, compute_v: bool, **attrs: Any) -> list[Any]:
    square = square_shape(x)
    return [stack_shape(square, 1), square if compute_v else [0]]


def _eigh_grad(g: Any, input: Tensor, e: Tensor, v: Tensor, compute_v: bool) -> Any:
    middle = tf.linalg.diag(g[0])
    if compute_v:
        middle += _inverse_gaps(e) * tf.matmul(v, g[1], adjoint_a=True)
    else:
        v = SelfAdjointEigV2(input)[1]
    full = tf.matmul(v @ middle, v, adjoint_b=True)
    return _lower_half(full + _adjoint(full))  # only the lower triangle was read


SelfAdjointEigV2 = matrix_op(
    "SelfAdjointEigV2", "input: T -> e: T, v: T", _eigh, _eigen_shape, _eigh_grad, compute_v=True
)


def _eig(matrix: Any, compute_v: bool, Tout: DType) -> Any:
    values, vectors = np.linalg.eig(matrix) if compute_v else (np.linalg.eigvals(matrix), np.zeros(0))
    if matrix.dtype.kind == "c":  # TensorFlow sorts these, and leaves those of real matrices as they come
        order = np.abs(values).argsort(-1, kind="stable")
        values = np.take_along_axis(values, order, -1)
        vectors = np.take_along_axis(vectors, order[..., None, :], -1) if compute_v else vectors
    return values.astype(Tout.numpy), vectors.astype(Tout.numpy)


def _eig_grad(g: Any, input: Tensor, e: Tensor, v: Tensor, compute_v: bool, Tout: DType) -> Any:
    middle = tf.linalg.diag(g[0])
    if compute_v:
        inner = tf.matmul(v, g[1], adjoint_a=True)
        stretch = tf.cast(tf.math.real(tf.linalg.diag_part(inner)), Tout)  # which the unit length forbids
        middle += conj(_inverse_gaps(e)) * (inner - tf.matmul(v, v, adjoint_a=True) * stretch[..., None, :])
    else:
        v = Eig(input, Tout=Tout)[1]
    full = tf.linalg.solve(v, tf.matmul(middle, v, adjoint_b=True), adjoint=True)
    return full if input.dtype.is_complex else tf.math.real(full)


Eig = matrix_op("Eig", "input: T -> e: Tout, v: Tout", _eig, _eigen_shape, _eig_grad, compute_v=True)


def _eigen_batch(op: Op, batch: Batch, x: Tensor, **attrs: Any) -> Any:
    values, vectors = op(x, **attrs)
    return values, vectors if attrs["compute_v"] else Unmapped(vectors)


SelfAdjointEigV2.batch = functools.partial(_eigen_batch, SelfAdjointEigV2)
Eig.batch = functools.partial(_eigen_batch, Eig)


@export("linalg.cholesky")
@overloadable
def cholesky(input: Any, name: str | None = None) -> Any:
    """The lower triangular factor of each Hermitian positive definite matrix, or NaNs where there is none."""
    return Cholesky(input, name=name)


@export("linalg.qr")
def qr(input: Any, full_matrices: bool = False, name: str | None = None) -> Any:
    """Each matrix as `q @ r`, where `q` has orthonormal columns and `r` is upper triangular."""
    return QrFactors(*Qr(input, full_matrices=bool(full_matrices), name=name))


@export("linalg.svd")
def svd(tensor: Any, full_matrices: bool = False, compute_uv: bool = True, name: str | None = None) -> Any:
    """`s` (falling), `u` and `v`, such that each matrix is `u @ diag(s) @ adjoint(v)`."""
    s, u, v = Svd(tensor, compute_uv=bool(compute_uv), full_matrices=bool(full_matrices), name=name)
    return (tf.math.real(s), u, v) if compute_uv else tf.math.real(s)


@export("linalg.eigh")
def eigh(tensor: Any, name: str | None = None) -> Any:
    """The rising eigenvalues, and the eigenvectors, of Hermitian matrices given by their lower triangles."""
    return SelfAdjointEigV2(tensor, name=name)


@export("linalg.eigvalsh")
def eigvalsh(tensor: Any, name: str | None = None) -> Any:
    """The eigenvalues of `eigh` alone."""
    return SelfAdjointEigV2(tensor, compute_v=False, name=name)[0]


def _general_eigen(tensor: Any, compute_v: bool, name: str | None) -> Any:
    x = convert_to_tensor(tensor)
    result_type = dtypes.complex128 if x.dtype.real_dtype is dtypes.float64 else dtypes.complex64
    return Eig(x, compute_v=compute_v, Tout=result_type, name=name)


@export("linalg.eig", "eig")
def eig(tensor: Any, name: str | None = None) -> Any:
    """The complex eigenvalues and unit eigenvectors. Only those of complex matrices are sorted, by size."""
    return _general_eigen(tensor, True, name)


@export("linalg.eigvals", "eigvals")
def eigvals(tensor: Any, name: str | None = None) -> Any:
    """The eigenvalues of `eig` alone."""
    return _general_eigen(tensor, False, name)[0]


def _chosen_eigenvalues(values: Tensor, select: str, select_range: Any) -> Any:
    first, last = select_range[0], select_range[1]
    if select == "i":
        return tf.range(
            checked(first, tf.less_equal(first, last), "`select_range` is an empty range."), last + 1
        )
    low, high = (
        tf.cast(convert_to_tensor(end, dtype_hint=values.dtype), values.dtype) for end in (first, last)
    )
    low = checked(low, low < high, "`select_range` is an empty interval.")
    rounding = float(np.finfo(values.dtype.numpy).eps) * tf.cast(tf.size(values), values.dtype)
    slack = 2 * rounding * tf.reduce_max(tf.abs(values))
    return tf.where((values >= low - slack) & (values <= high + slack))[:, 0]


@export("linalg.eigh_tridiagonal")
def eigh_tridiagonal(
    alpha: Any,
    beta: Any,
    eigvals_only: bool = True,
    select: str = "a",
    select_range: Any = None,
    tol: Any = None,
    name: str | None = None,
) -> Any:
    """As `eigh`, for the one Hermitian matrix with the diagonal `alpha` and `beta` just above it.

    `select` keeps all ("a"), or those whose indices ("i") or values ("v") are within `select_range`.
    The results have full precision, which meets any `tol`.
    """
    if select not in ("a", "i", "v"):
        raise ValueError(f"`select` must be 'a', 'i' or 'v', got {select!r}.")
    alpha = convert_to_tensor(alpha)
    beta = convert_to_tensor(beta, dtype_hint=alpha.dtype)
    if alpha.dtype is not beta.dtype:
        raise ValueError(
            f"`alpha` and `beta` must have one dtype, got {alpha.dtype.name} and {beta.dtype.name}."
        )
    below = tf.pad(tf.linalg.diag(conj(beta)), [[1, 0], [0, 1]])
    values, vectors = SelfAdjointEigV2(
        tf.linalg.set_diag(below, alpha), compute_v=not eigvals_only, name=name
    )
    values = tf.math.real(values)
    if select != "a":
        chosen = _chosen_eigenvalues(values, select, select_range)
        values, vectors = (
            tf.gather(values, chosen),
            None if eigvals_only else tf.gather(vectors, chosen, axis=1),
        )
    return values if eigvals_only else (values, vectors)
