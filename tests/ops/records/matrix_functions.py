"""Banded systems, general eigenvalues, functions of matrices, and operators in stored graphs."""

import itertools

import numpy as np

from support.cases import Case, floats

INVALID = "InvalidArgumentError"
ON_HOST = {"compiles": False, "tolerance": 3e-4}
BANDS = floats(2, 3, 4, dtype=np.complex64) + np.complex64([[0], [4], [0]])
COLUMNS = floats(2, 4, 2, dtype=np.complex64)
SQUARES = floats(2, 3, 3) + np.diag(np.float32([4, 8, 13]))


def tridiagonal_formats(tf, bands, rhs):
    listed = [bands[:, 0, :-1], bands[:, 1], bands[:, 2, 1:]]
    dense = tf.linalg.diag(bands, k=(-1, 1), align="LEFT_RIGHT")
    return [
        tf.linalg.tridiagonal_solve(listed, rhs[..., 0], "sequence", partial_pivoting=False),
        tf.linalg.tridiagonal_solve(dense, tf.linalg.matrix_transpose(rhs), "matrix", True, True),
        tf.linalg.tridiagonal_matmul(dense, rhs, "matrix"),
    ]


def banded(tf, bands, rhs):
    flags = itertools.product([False, True], repeat=2)
    return [tf.linalg.banded_triangular_solve(bands, rhs, *pair) for pair in flags]


def eig(tf, x):
    values, vectors = tf.linalg.eig(x)
    return [values, tf.linalg.eigvals(x), tf.abs(vectors)]


def from_lu(tf, factors, perm, rhs):
    return [
        tf.linalg.lu_solve(factors, perm, rhs),
        tf.linalg.lu_matrix_inverse(factors, perm, validate_args=True),
        tf.linalg.lu_reconstruct(factors, perm),
    ]


def operators(tf, matrix, vector):
    la = tf.linalg
    diag, triangle = la.LinearOperatorDiag(vector), la.LinearOperatorLowerTriangular(matrix)
    blocks = la.LinearOperatorBlockDiag([diag, la.LinearOperatorLowRankUpdate(triangle, 0.1 * matrix[:, :1])])
    kronecker = la.LinearOperatorKronecker([diag, la.LinearOperatorHouseholder(vector[:2])])
    column = tf.concat([vector, -vector], 0)
    return [
        blocks.solvevec(column),
        blocks.log_abs_determinant(),
        kronecker.matvec(column),
        kronecker.trace(),
    ]


CASES = [
    Case(
        "tridiagonal_solve",
        lambda tf, a, b: tf.linalg.tridiagonal_solve(a, b),
        BANDS.real,  # TensorFlow's gradient is wrong for complex numbers
        COLUMNS.real,
        bad=[((BANDS, COLUMNS[:, 1:]), "ValueError")],
        **ON_HOST,
    ),
    Case(
        "tridiagonal_matmul",
        lambda tf, a, b: tf.linalg.tridiagonal_matmul(a, b),
        BANDS,
        COLUMNS,
        bad=[((BANDS, COLUMNS[:, 1:]), INVALID)],
        **ON_HOST,
    ),
    Case("tridiagonal_formats", tridiagonal_formats, BANDS.real, COLUMNS.real, gradient=1, **ON_HOST),
    Case(
        "tridiagonal_singular",
        lambda tf, a, b: tf.linalg.tridiagonal_solve(a, b),
        np.float32([[[1, 1], [1, 1], [1, 1]], [[1, 1], [0, 3], [1, 1]]]),
        floats(2, 2),
        gradient=0,
        **ON_HOST,
    ),
    Case(
        "banded_triangular_solve",
        banded,
        floats(2, 4, low=1, dtype=np.complex64),
        COLUMNS,
        bad=[((np.float32([[1, 0]]), floats(2, 1)), INVALID)],
        **ON_HOST,
    ),
    Case("eig", eig, SQUARES, bad=[(floats(2, 3), INVALID)], **ON_HOST),
    Case("eig_complex", eig, floats(1, 3, 3, dtype=np.complex64), gradient=1, **ON_HOST),
    Case(
        "eigvals_in_pairs",
        lambda tf, x: tf.reduce_sum(tf.abs(tf.linalg.eigvals(x) + 1j), -1),
        floats(2, 4, 4),
        gradient=1,
        **ON_HOST,
    ),
    Case(
        "halves",
        lambda tf, x: [tf.linalg.inv(x), *tf.linalg.qr(x)],
        SQUARES.astype(np.float16),
        gradient=0,
        compiles=False,
        tolerance=1e-2,
    ),
    Case("sqrtm", lambda tf, x: tf.linalg.sqrtm(x), SQUARES, bad=[(floats(2, 3), INVALID)], **ON_HOST),
    Case("logm", lambda tf, x: tf.linalg.logm(x), floats(2, 3, 3, dtype=np.complex64), gradient=0, **ON_HOST),
    Case(
        "expm",
        lambda tf, x: tf.linalg.expm(x),
        floats(2, 2, 2) * np.float32([[[0.1]], [[2]]]),
        gradient=1,
        **ON_HOST,
    ),
    Case("from_lu", from_lu, SQUARES, np.int32([[1, 2, 0], [0, 2, 1]]), floats(3, 2), gradient=1, **ON_HOST),
    Case("linear_operators", operators, SQUARES[0], floats(3, low=1), gradient=1, **ON_HOST),
]
