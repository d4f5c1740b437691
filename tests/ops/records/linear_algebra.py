"""Products, contractions, norms, solvers and decompositions."""

import itertools

import ml_dtypes
import numpy as np

from support.cases import Case, floats, ints

INVALID = "InvalidArgumentError"
FLAGS = list(itertools.product([False, True], repeat=2))
ON_HOST = {"compiles": False, "tolerance": 2e-4}


def complexes(*shape, seed=0):
    return floats(*shape, dtype=np.complex64, seed=seed)


def conditioned(matrices):
    return matrices + 5 * np.eye(matrices.shape[-1], dtype=matrices.dtype)


def products(tf, a, b):
    transposed = [tf.matmul(a, b, *flags) for flags in FLAGS]
    return transposed + [tf.matmul(a, b, adjoint_a=left, adjoint_b=right) for left, right in FLAGS[1:]]


def einsum(*equations):
    return lambda tf, *inputs: [tf.einsum(equation, *inputs) for equation in equations]


def tensordots(tf, a, b):
    return [tf.tensordot(a, b, axes) for axes in (0, 1, [[0, 2], [1, 0]], [0, -1])]


def solutions(tf, a, b):
    return [tf.linalg.solve(a, b), tf.linalg.solve(a, b, True), tf.linalg.inv(a), tf.linalg.inv(a, True)]


def triangular_solutions(tf, a, b):
    return [tf.linalg.triangular_solve(a, b, *flags) for flags in FLAGS]


def positive_definite(tf, a, b):
    matrix = tf.matmul(a, a, adjoint_b=True)
    factor = tf.linalg.cholesky(matrix)
    return [factor, tf.linalg.cholesky_solve(factor, b), tf.linalg.logdet(matrix)]


def svd(tf, x):
    """Singular vectors are defined up to a phase, which these results do not depend on."""
    s, u, v = tf.linalg.svd(x)
    return [s, tf.linalg.svd(x, compute_uv=False), tf.abs(u), tf.matmul(u, v, adjoint_b=True)]


def eigh(tf, x):
    values, vectors = tf.linalg.eigh(x)
    return [values, tf.linalg.eigvalsh(x), tf.abs(vectors)]


def norms(tf, x):
    vectors = [tf.norm(x, order, axis) for order in ("euclidean", 1, 3, np.inf) for axis in (None, 1)]
    matrices = [tf.norm(x, order, (2, 0), keepdims=True) for order in ("fro", 1, np.inf)]
    return [vectors, matrices, tf.linalg.normalize(x, axis=-1), tf.math.l2_normalize(x, 1)]


CASES = [
    Case(
        "matmul",
        lambda tf, a, b: a @ b,
        floats(2, 3),
        floats(3, 4),
        bad=[((floats(2, 3), floats(4, 3)), INVALID), ((floats(3), floats(3, 2)), INVALID)],
    ),
    Case("matmul_flags", products, complexes(2, 2), complexes(2, 2, seed=1)),
    Case("matmul_broadcast", products, floats(2, 1, 3, 3), floats(2, 3, 3)),
    Case("matmul_by_matrix", products, complexes(3, 2, 2), complexes(2, 2)),
    Case("matmul_of_matrix", products, floats(2, 2), floats(3, 2, 2)),
    Case("matmul_empty", lambda tf, a, b: a @ b, floats(2, 3, 0), floats(0, 2)),
    Case("matmul_integers", lambda tf, a, b: [a @ b, a[0] @ b], ints(2, 2, 3), ints(3, 2)),
    Case("matmul_bfloat16", lambda tf, a: [a @ a, a[0] @ a[1]], floats(2, 3, 3, dtype=ml_dtypes.bfloat16)),
    Case(
        "matvec",
        lambda tf, a, b: [tf.linalg.matvec(a, b, True), tf.linalg.trace(a)],
        floats(2, 3, 4),
        floats(3),
    ),
    Case(
        "einsum",
        einsum("ij,jk->ik", "ij,jk", "ij,kl->li", "ij,jk->"),
        floats(2, 3),
        floats(3, 4),
        bad=[((floats(2, 1), floats(3, 4)), INVALID)],
    ),
    Case("einsum_alone", einsum("iij->j", "iij->ij", "ijk->kj", "...j->j...", "ii..."), floats(2, 2, 3)),
    Case(
        "einsum_ellipsis",
        einsum("...ij,...jk->...ik", "i...j,...jk->k...i"),
        complexes(1, 1, 3),
        complexes(4, 3, 2),
    ),
    Case("einsum_chain", einsum("ab,bc,cd,d->a"), floats(2, 3), floats(3, 4), floats(4, 2), floats(2)),
    Case("tensordot", tensordots, floats(2, 3, 4), floats(4, 2)),
    Case("norms", norms, floats(2, 3, 2)),
    Case("spectral_norm", lambda tf, x: tf.norm(x, 2, [0, 2], True), floats(2, 3, 4), **ON_HOST),
    Case(
        "solve",
        solutions,
        conditioned(complexes(2, 3, 3)),
        complexes(2, 3, 1),
        bad=[
            ((np.zeros((2, 2), np.float32), floats(2, 1)), INVALID),
            ((floats(2, 3), floats(2, 1)), INVALID),
        ],
        **ON_HOST,
    ),
    Case(
        "triangular_solve", triangular_solutions, conditioned(complexes(3, 3)), complexes(2, 3, 2), **ON_HOST
    ),
    Case(
        "lstsq_tall", lambda tf, a, b: tf.linalg.lstsq(a, b, 0.5), floats(2, 4, 2), floats(2, 4, 1), **ON_HOST
    ),
    Case("lstsq_wide", lambda tf, a, b: tf.linalg.lstsq(a, b), floats(1, 2, 4), floats(1, 2, 1), **ON_HOST),
    Case(
        "lstsq_deficient",
        lambda tf, a, b: tf.linalg.lstsq(a, b, fast=False),
        np.float32([[1, 2], [2, 4], [3, 6]]),
        floats(3, 2),
        gradient=0,
        **ON_HOST,
    ),
    Case("det", lambda tf, x: [tf.linalg.det(x), *tf.linalg.slogdet(x)], floats(2, 3, 3), **ON_HOST),
    Case("cholesky", positive_definite, conditioned(floats(2, 3, 3)), floats(2, 3, 2), **ON_HOST),
    Case(
        "cholesky_indefinite",
        # After a failure TensorFlow leaves the upper triangle uninitialised.
        lambda tf, x: tf.linalg.band_part(tf.linalg.cholesky(x), -1, 0),
        np.float32([[[4, 0], [2, 5]], [[1, 2], [2, 1]]]),
        gradient=0,
        **ON_HOST,
    ),
    Case("qr_tall", lambda tf, x: tf.linalg.qr(x), floats(2, 4, 3), **ON_HOST),
    Case("qr_wide", lambda tf, x: tf.linalg.qr(x, True), floats(2, 2, 3), **ON_HOST),
    Case("qr_complex", lambda tf, x: tf.linalg.qr(x), complexes(1, 3, 2), **ON_HOST),
    Case("svd_tall", svd, floats(2, 4, 3), **ON_HOST),
    Case("svd_wide_complex", svd, complexes(1, 2, 3), gradient=1, **ON_HOST),
    Case("eigh", eigh, floats(2, 3, 3), bad=[(np.float32([[np.nan, 1], [1, 1]]), INVALID)], **ON_HOST),
]
