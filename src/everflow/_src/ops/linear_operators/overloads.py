"""The functions of `tf.linalg` that take operators, by name."""

from __future__ import annotations

from typing import Any

import everflow as tf


def _is_operator(value: Any) -> bool:
    return isinstance(value, tf.linalg.LinearOperator)


def _matmul(
    a: Any,
    b: Any,
    transpose_a: bool = False,
    transpose_b: bool = False,
    adjoint_a: bool = False,
    adjoint_b: bool = False,
    a_is_sparse: bool = False,
    b_is_sparse: bool = False,
    output_type: Any = None,
    grad_a: bool = False,
    grad_b: bool = False,
    name: str | None = None,
) -> Any:
    if transpose_a or transpose_b:
        raise ValueError("Transposing is not supported with a LinearOperator. Use `adjoint_*`.")
    if a_is_sparse or b_is_sparse:
        raise ValueError("Sparse hints are not supported with a LinearOperator.")
    if output_type is not None and output_type != (a if _is_operator(a) else b).dtype:
        raise ValueError("With a LinearOperator, `output_type` can only be the operator's dtype.")
    if _is_operator(a):
        return a.matmul(b, adjoint_a, adjoint_b, name)
    return tf.linalg.adjoint(b.matmul(a, not adjoint_b, not adjoint_a, name))


def _matvec(
    a: Any,
    b: Any,
    transpose_a: bool = False,
    adjoint_a: bool = False,
    a_is_sparse: bool = False,
    b_is_sparse: bool = False,
    name: str | None = None,
) -> Any:
    columns = tf.expand_dims(b, -1)
    product = _matmul(a, columns, transpose_a, False, adjoint_a, False, a_is_sparse, b_is_sparse, name=name)
    return tf.squeeze(product, -1)


def _solve(matrix: Any, rhs: Any, adjoint: bool = False, name: str | None = None) -> Any:
    if not _is_operator(matrix):
        raise ValueError("`rhs` can be a LinearOperator only if `matrix` is one too.")
    return matrix.solve(rhs, adjoint, name=name)


def _inv(input: Any, adjoint: bool = False, name: str | None = None) -> Any:
    return input.inverse(name).adjoint() if adjoint else input.inverse(name)


def _logdet(matrix: Any, name: str | None = None) -> Any:
    if not (matrix.is_self_adjoint and matrix.is_positive_definite):
        raise ValueError("`logdet` needs an operator that is hinted to be self-adjoint positive definite.")
    return matrix.log_abs_determinant(name)


def _diag_part(
    input: Any, name: str | None = "diag_part", k: Any = 0, padding_value: Any = 0, align: str = "RIGHT_LEFT"
) -> Any:
    if type(k) is int and k == 0:
        return input.diag_part(name)
    return tf.linalg.diag_part(input.to_dense(), name, k, padding_value, align)


OVERLOADS = {
    "adjoint": lambda matrix, name=None: matrix.adjoint(name),
    "cholesky": lambda input, name=None: input.cholesky(name),
    "det": lambda input, name=None: input.determinant(name),
    "diag_part": _diag_part,
    "inv": _inv,
    "logdet": _logdet,
    "matmul": _matmul,
    "matvec": _matvec,
    "solve": _solve,
    "trace": lambda x, name=None: x.trace(name),
}
