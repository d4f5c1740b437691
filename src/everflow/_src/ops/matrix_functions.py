"""The exponential, logarithm and square root of square matrices."""

from __future__ import annotations

import math
import warnings
from typing import Any

import numpy as np

import everflow as tf
from everflow._src.core.conversion import convert_to_tensor
from everflow._src.core.exports import export
from everflow._src.core.graph import named
from everflow._src.core.op import Rule
from everflow._src.core.tensor import Tensor
from everflow._src.ops.families import COMPLEX
from everflow._src.ops.solvers import matrix_op, square_shape
from everflow._src.ops.stacks import size_of

# By the bytes of a real number: the degree of a Padé approximant, and the norm up to which it is exact to
# rounding (Higham, "The scaling and squaring method for the matrix exponential revisited", 2005).
_APPROXIMANTS = {4: (7, 3.9), 8: (13, 5.3)}


def _scipy_kernel(name: str) -> Rule:
    """A matrix gets NaNs if it is not finite, or if it is real and its result is not."""

    def kernel(matrices: Any) -> Any:
        import scipy.linalg

        if matrices.ndim < 2 or matrices.shape[-1] != matrices.shape[-2]:
            raise ValueError(f"the matrices must be square, got the shape {matrices.shape}.")
        results = np.full_like(matrices, np.nan)
        for place in np.ndindex(matrices.shape[:-2]) if matrices.size else ():
            if not np.isfinite(matrices[place]).all():
                continue
            with warnings.catch_warnings(action="ignore"):  # of singular or ill-conditioned matrices
                result = getattr(scipy.linalg, name)(
                    matrices[place].astype(np.result_type(matrices, np.float64))
                )
            if matrices.dtype.kind == "c":
                results[place] = result
            elif np.abs(result.imag).max() <= np.sqrt(np.finfo(matrices.dtype).eps) * np.abs(result).max():
                results[place] = result.real
        return results

    return kernel


def _root_grad(g: Tensor, input: Tensor) -> Any:
    """A function of `[[a, e], [0, a]]` has its derivative at `a` in the direction `e` as its corner."""
    a, size = tf.linalg.adjoint(input), size_of(input, -1)
    # A direction that is far larger or smaller than `a` would lose digits.
    ours, theirs = (tf.reduce_sum(tf.abs(x), [-2, -1], keepdims=True) for x in (a, g))
    scale = tf.cast(tf.stop_gradient(tf.where(ours * theirs > 0, ours / theirs, 1)), g.dtype)
    blocks = tf.concat([tf.concat([a, g * scale], -1), tf.concat([tf.zeros_like(a), a], -1)], -2)
    return MatrixSquareRoot(blocks)[..., :size, size:] / scale


MatrixSquareRoot = matrix_op(
    "MatrixSquareRoot", "input: T -> output: T", _scipy_kernel("sqrtm"), square_shape, _root_grad
)
MatrixLogarithm = matrix_op(
    "MatrixLogarithm", "input: T -> output: T", _scipy_kernel("logm"), square_shape, None
)
MatrixLogarithm.types = {"T": COMPLEX}


@export("linalg.sqrtm", "matrix_square_root")
def sqrtm(input: Any, name: str | None = None) -> Any:
    """The principal square root of each matrix. A real one with a negative eigenvalue gives NaNs."""
    return MatrixSquareRoot(input, name=name)


@export("linalg.logm")
def logm(input: Any, name: str | None = None) -> Any:
    """The principal logarithm of each complex matrix."""
    return MatrixLogarithm(input, name=name)


def _pade(x: Tensor, degree: int) -> Any:
    """`p(x) / p(-x)`, from the even and the odd terms of `p`."""
    weights = [math.comb(degree, k) / math.perm(2 * degree, k) for k in range(degree + 1)]
    powers = [tf.eye(size_of(x, -1), dtype=x.dtype), x @ x]
    while len(powers) <= degree // 2:
        powers.append(powers[-1] @ powers[1])
    even, odd = (sum(w * power for w, power in zip(weights[i::2], powers, strict=True)) for i in (0, 1))
    odd = x @ odd
    return tf.linalg.solve(even - odd, even + odd)


@export("linalg.expm")
def expm(input: Any, name: str | None = None) -> Any:
    """The exponential of each matrix, or NaNs for one that is not finite."""
    x = convert_to_tensor(input)
    if x.dtype not in MatrixSquareRoot.types["T"]:
        raise ValueError(
            f"`expm` takes floating point or complex matrices of 32 or 64 bits, got {x.dtype.name}."
        )
    square_shape(x)
    degree, reach = _APPROXIMANTS[x.dtype.real_dtype.size]
    norms = tf.stop_gradient(tf.reduce_max(tf.reduce_sum(tf.abs(x), -2, keepdims=True), -1, keepdims=True))
    is_finite = norms < np.inf
    halvings = tf.math.ceil(
        tf.math.log(tf.where(is_finite & (norms > reach), norms / reach, 1)) / math.log(2)
    )
    small = tf.where(is_finite, x, 0) * tf.cast(0.5**halvings, x.dtype)

    def square(left: Tensor, value: Tensor) -> Any:
        return left - 1, tf.ensure_shape(tf.where(left > 0, value @ value, value), value.shape)

    _, result = tf.while_loop(
        lambda left, value: tf.reduce_any(left > 0), square, (halvings, _pade(small, degree))
    )
    return named(tf.where(is_finite, result, np.nan), name)
