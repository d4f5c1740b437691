"""Products and linear systems of tridiagonal and banded matrices.

Bands are stored by row: element `i` of a band is in row `i` of the matrix, and the highest band is first.
"""

from __future__ import annotations

from typing import Any

import numpy as np

import everflow as tf
from everflow._src.core.conversion import convert_to_tensor
from everflow._src.core.exports import export
from everflow._src.core.shapes import TensorShape, broadcast_shapes
from everflow._src.core.tensor import Tensor
from everflow._src.ops.axes import summed_to_shape
from everflow._src.ops.families import conj
from everflow._src.ops.solvers import broadcasting_batch, matrix_grad, matrix_op
from everflow._src.ops.stacks import extended, leading_shape, size_of

FORMATS = ("compact", "matrix", "sequence")


def _shifted(x: Any, steps: int, axis: int) -> Any:
    """`x` moved by one place along the last axis or the one before, with a zero entering."""
    rest = (slice(None),) * (-1 - axis)
    edge = tf.zeros_like(x[(..., slice(1), *rest)])
    if steps > 0:
        return tf.concat([edge, x[(..., slice(-1), *rest)]], axis)
    return tf.concat([x[(..., slice(1, None), *rest)], edge], axis)


def adjoint_bands(bands: Any) -> Any:
    upper, main, lower = tf.unstack(conj(bands), 3, axis=-2)
    return tf.stack([_shifted(lower, -1, -1), main, _shifted(upper, 1, -1)], -2)


def _outer_bands(left: Tensor, right: Tensor) -> Any:
    """The three bands of `left @ adjoint(right)`."""
    rows = [_shifted(right, -1, -2), right, _shifted(right, 1, -2)]
    return tf.stack([tf.reduce_sum(left * conj(row), -1) for row in rows], -2)


def _result_shape(bands: Any, rhs: Any, count: int | None, join: Any = TensorShape.merge_with) -> TensorShape:
    ours, theirs = (TensorShape(x.shape).with_rank_at_least(2) for x in (bands, rhs))
    if count is not None and ours[-2] not in (None, count):
        raise ValueError(f"expected {count} diagonals in the next to last axis, got the shape {ours}.")
    rows = TensorShape([ours[-1]]).merge_with([theirs[-2]])
    return TensorShape(join(ours[:-2], theirs[:-2]) + rows + [theirs[-1]])


def _product_shape(superdiag: Any, maindiag: Any, subdiag: Any, rhs: Any) -> TensorShape:
    upper, main, lower = (_result_shape(band, rhs, 1) for band in (superdiag, maindiag, subdiag))
    return upper.merge_with(main).merge_with(lower)


def _product(superdiag: Any, maindiag: Any, subdiag: Any, rhs: Any) -> Any:
    _product_shape(superdiag, maindiag, subdiag, rhs)
    result = maindiag.mT * rhs
    result[..., :-1, :] += superdiag.mT[..., :-1, :] * rhs[..., 1:, :]
    result[..., 1:, :] += subdiag.mT[..., 1:, :] * rhs[..., :-1, :]
    return result


def _product_grad(g: Tensor, superdiag: Tensor, maindiag: Tensor, subdiag: Tensor, rhs: Tensor) -> Any:
    flipped = adjoint_bands(tf.concat([superdiag, maindiag, subdiag], -2))
    return [*tf.split(_outer_bands(g, rhs), 3, -2), tridiagonal_matmul(flipped, g)]


TridiagonalMatMul = matrix_op(
    "TridiagonalMatMul",
    "superdiag: T, maindiag: T, subdiag: T, rhs: T -> output: T",
    _product,
    _product_shape,
    _product_grad,
)


def _solve_in_a_row(bands: Any, rhs: Any, perturbs: bool) -> Any:
    """A stack of systems is one long system with no coupling at the joints, so LAPACK is called once."""
    import scipy.linalg

    count, _, size = bands.shape
    upper, main, lower = bands.transpose(1, 0, 2).copy()
    upper[:, -1] = lower[:, 0] = 0
    factor, solve = scipy.linalg.get_lapack_funcs(("gttrf", "gttrs"), (bands,))
    # Two more rows of the identity, since SciPy's wrapper needs three.
    spare = np.zeros(2, bands.dtype)
    *factors, _ = factor(
        np.append(lower, spare)[1:], np.append(main, spare + 1), np.append(upper, spare)[:-1]
    )
    pivots = factors[1][:-2].reshape(count, size)
    if perturbs:
        scale = np.abs([upper, main, lower]).max((0, 2))[:, None]
        least = np.finfo(bands.dtype).eps * np.where(scale > 0, scale, 1)
        pivots[...] = np.where(np.abs(pivots) < least, np.where(pivots.real < 0, -least, least), pivots)
    is_singular = (pivots == 0).any(-1)
    pivots[is_singular] = 1
    solution = solve(*factors, np.pad(rhs.reshape(count * size, -1), [(0, 2), (0, 0)]))[0][:-2].reshape(
        rhs.shape
    )
    if count > 1 and not np.isfinite(solution).all():  # it would have spread over the joints
        return np.concatenate([_solve_in_a_row(bands[i, None], rhs[i, None], perturbs) for i in range(count)])
    solution[is_singular] = np.nan
    return solution


def _solve(diagonals: Any, rhs: Any, partial_pivoting: bool, perturb_singular: bool) -> Any:
    _result_shape(diagonals, rhs, 3)
    if not rhs.size:
        return rhs
    stacks = [x.reshape(-1, *x.shape[-2:]) for x in (diagonals, rhs)]
    return np.ascontiguousarray(_solve_in_a_row(*stacks, perturb_singular)).reshape(rhs.shape)  # type: ignore[call-arg]


def _solve_grad(g: Tensor, diagonals: Tensor, output: Tensor, attrs: Any) -> Any:
    of_rhs = TridiagonalSolve(adjoint_bands(diagonals), g, **attrs)
    return [-_outer_bands(of_rhs, output), of_rhs]


TridiagonalSolve = matrix_op(
    "TridiagonalSolve",
    "diagonals: T, rhs: T -> output: T",
    _solve,
    lambda diagonals, rhs, **attrs: _result_shape(diagonals, rhs, 3),
    _solve_grad,
    partial_pivoting=True,
    perturb_singular=False,
)


def _banded_shape(matrix: Any, rhs: Any, **attrs: Any) -> TensorShape:
    shape = _result_shape(matrix, rhs, None, broadcast_shapes)
    count, size = matrix.shape[-2], matrix.shape[-1]
    if count == 0 or (None not in (count, size) and count > size):
        raise ValueError(f"there must be between 1 and {size} bands, got {count}.")
    return shape


def _banded_solve(matrix: Any, rhs: Any, lower: bool, adjoint: bool) -> Any:
    import scipy.linalg

    shape = tuple(_banded_shape(matrix, rhs))
    # Upside down, our bands are LAPACK's for the transposed matrix.
    bands = np.broadcast_to(
        (matrix.conj() if adjoint else matrix)[..., ::-1, :], shape[:-2] + matrix.shape[-2:]
    )
    (solve,) = scipy.linalg.get_lapack_funcs(("tbtrs",), (matrix,))
    result = np.broadcast_to(rhs, shape).copy()
    for place in np.ndindex(shape[:-2]) if result.size else ():
        solution, fault = solve(bands[place], result[place], "U" if lower else "L", "N" if adjoint else "T")
        if fault:
            raise ValueError("Input matrix is not invertible.")
        result[place] = solution
    return result


def _banded_grad(
    g: Tensor, matrix: Tensor, rhs_like: Tensor, output: Tensor, lower: bool, adjoint: bool
) -> Any:
    of_rhs = BandedTriangularSolve(matrix, g, lower=lower, adjoint=not adjoint)
    dense, count = matrix_grad(of_rhs, output, adjoint), size_of(matrix, -2)
    bands = tf.linalg.diag_part(dense, k=(1 - count, 0) if lower else (0, count - 1), align="LEFT_RIGHT")
    bands = tf.reshape(bands, extended(leading_shape(dense, 2), count, size_of(matrix, -1)))
    return [summed_to_shape(bands, matrix), summed_to_shape(of_rhs, rhs_like)]


BandedTriangularSolve = matrix_op(
    "BandedTriangularSolve",
    "matrix: T, rhs: T -> output: T",
    _banded_solve,
    _banded_shape,
    _banded_grad,
    lower=True,
    adjoint=False,
)
BandedTriangularSolve.batch = broadcasting_batch(BandedTriangularSolve)


def as_bands(diagonals: Any, diagonals_format: str) -> Any:
    """Tridiagonal matrices in the compact format."""
    if diagonals_format not in FORMATS:
        raise ValueError(f"Unrecognized `diagonals_format` {diagonals_format!r}: use one of {FORMATS}.")
    if diagonals_format == "sequence":
        if not isinstance(diagonals, list | tuple) or len(diagonals) != 3:
            raise ValueError("In the sequence format, `diagonals` must be a list or tuple of length 3.")
        upper, main, lower = map(convert_to_tensor, diagonals)
        zero, size = tf.zeros_like(main[..., :1]), main.shape[-1]
        if size is not None and upper.shape[-1] == size - 1:
            upper = tf.concat([upper, zero], -1)
        if size is not None and lower.shape[-1] == size - 1:
            lower = tf.concat([zero, lower], -1)
        if not all(band.shape.is_compatible_with(main.shape) for band in (upper, lower)):
            shapes = f"{upper.shape}, {main.shape} and {lower.shape}"
            raise ValueError(
                f"The diagonals must have one shape, or the outer ones be one shorter: {shapes}."
            )
        return tf.stack([upper, main, lower], -2)
    diagonals = convert_to_tensor(diagonals)
    if diagonals_format == "compact":
        return diagonals
    square = diagonals.shape.with_rank_at_least(2)
    if None not in (square[-2], square[-1]) and square[-2] != square[-1]:
        raise ValueError(f"In the matrix format, the matrices must be square, got the shape {square}.")
    if square[-1] == 1:
        return tf.concat([tf.zeros_like(diagonals), diagonals, tf.zeros_like(diagonals)], -2)
    return tf.linalg.diag_part(diagonals, k=(-1, 1), align="LEFT_RIGHT")


@export("linalg.tridiagonal_matmul")
def tridiagonal_matmul(
    diagonals: Any, rhs: Any, diagonals_format: str = "compact", name: str | None = None
) -> Any:
    """The products of tridiagonal matrices, in a format of `tridiagonal_solve`, with `rhs`."""
    bands = as_bands(diagonals, diagonals_format)
    return TridiagonalMatMul(*tf.split(bands, 3, -2), rhs, name=name)


@export("linalg.tridiagonal_solve")
def tridiagonal_solve(
    diagonals: Any,
    rhs: Any,
    diagonals_format: str = "compact",
    transpose_rhs: bool = False,
    conjugate_rhs: bool = False,
    name: str | None = None,
    partial_pivoting: bool = True,
    perturb_singular: bool = False,
) -> Any:
    """Solves tridiagonal systems for matrices or vectors. A singular one gives NaNs unless it is perturbed.

    The upper, main and lower diagonals are stacked as `[..., 3, n]` ("compact"), listed ("sequence"), or
    taken from square matrices ("matrix"). The upper one's last element and the lower one's first are unused.
    """
    if perturb_singular and not partial_pivoting:
        raise ValueError("`perturb_singular` needs `partial_pivoting`.")
    bands = as_bands(diagonals, diagonals_format)
    rhs = convert_to_tensor(rhs, dtype_hint=bands.dtype)
    rhs = conj(rhs) if conjugate_rhs else rhs
    is_vector = rhs.shape.rank is not None and rhs.shape.rank + 1 == bands.shape.rank
    columns = rhs[..., None] if is_vector else tf.linalg.matrix_transpose(rhs) if transpose_rhs else rhs
    _result_shape(bands, columns, 3)  # a ValueError, also when eager
    attrs = {"partial_pivoting": bool(partial_pivoting), "perturb_singular": bool(perturb_singular)}
    solution = TridiagonalSolve(bands, columns, name=name, **attrs)
    return tf.squeeze(solution, -1) if is_vector else solution


@export("linalg.banded_triangular_solve")
def banded_triangular_solve(
    bands: Any, rhs: Any, lower: bool = True, adjoint: bool = False, name: str | None = None
) -> Any:
    """As `triangular_solve`, given the bands of the matrices as `diag_part` aligns them with "LEFT_RIGHT"."""
    return BandedTriangularSolve(bands, rhs, lower=bool(lower), adjoint=bool(adjoint), name=name)
