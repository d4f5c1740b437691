"""Products of vectors and matrices, and polynomials."""

from __future__ import annotations

from typing import Any

import everflow as tf
from everflow._src.core import dtypes, errors
from everflow._src.core.exports import export
from everflow._src.numpy_api.arranging import moveaxis, ravel
from everflow._src.numpy_api.arrays import (
    asarray,
    converted,
    promoted,
    promoted_pair,
    rank_of,
    refuse,
    sizes_of,
    with_rank,
)
from everflow._src.numpy_api.elementwise import multiply


def _contracted(contract: Any, a: Any, b: Any) -> Any:
    """Matrix products have no kernels for bools and small integers."""
    a, b = promoted_pair(a, b)
    if a.dtype.is_bool or (a.dtype.is_integer and a.dtype not in (dtypes.int32, dtypes.int64)):
        return tf.cast(contract(tf.cast(a, dtypes.int64), tf.cast(b, dtypes.int64)), a.dtype)
    return contract(a, b)


@export("experimental.numpy.tensordot")
def tensordot(a: Any, b: Any, axes: Any = 2) -> Any:
    """The sum of products over pairs of axes."""
    return _contracted(lambda a, b: tf.tensordot(a, b, axes), a, b)


@export("experimental.numpy.inner")
def inner(a: Any, b: Any) -> Any:
    """The sum of products over the last axis of each."""
    a, b = promoted_pair(a, b)
    return tensordot(a, b, [[-1], [-1]]) if rank_of(a) and rank_of(b) else multiply(a, b)


@export("experimental.numpy.dot")
def dot(a: Any, b: Any) -> Any:
    """The sum of products over the last axis of `a` and the last but one of `b`."""
    a, b = promoted_pair(a, b)
    return tensordot(a, b, [[-1], [-2]]) if rank_of(a) and rank_of(b) > 1 else inner(a, b)


@export("experimental.numpy.vdot")
def vdot(a: Any, b: Any) -> Any:
    """The dot product of all the elements, with those of `a` conjugated."""
    a, b = promoted(a, b)
    return inner(ravel(tf.math.conj(a) if a.dtype.is_complex else a), ravel(b))


@export("experimental.numpy.matmul")
def matmul(x1: Any, x2: Any) -> Any:
    """The product of matrices or of stacks of them. A vector is a row on the left, a column on the right."""
    x1, x2 = promoted_pair(x1, x2)
    if 0 in (x1.ndim, x2.ndim):
        raise ValueError("matmul does not take scalars. Use `*`.")
    try:
        return dot(x1, x2) if 1 in (x1.ndim, x2.ndim) else _contracted(tf.matmul, x1, x2)
    except errors.InvalidArgumentError as error:
        raise ValueError(error.message) from None


@export("experimental.numpy.outer")
def outer(a: Any, b: Any) -> Any:
    """The product of each element of `a` with each of `b`, as a matrix."""
    a, b = promoted_pair(a, b)
    return multiply(ravel(a)[:, None], ravel(b))


@export("experimental.numpy.kron")
def kron(a: Any, b: Any) -> Any:
    """Blocks of `b`, each scaled by one element of `a`."""
    a, b = promoted(a, b)
    a, b = with_rank(a, rank_of(b)), with_rank(b, rank_of(a))
    blocks = multiply(a[(slice(None), None) * a.ndim], b[(None, slice(None)) * a.ndim])
    return tf.reshape(blocks, [m * n for m, n in zip(sizes_of(a), sizes_of(b), strict=True)])


@export("experimental.numpy.cross")
def cross(a: Any, b: Any, axisa: int = -1, axisb: int = -1, axisc: int = -1, axis: int | None = None) -> Any:
    """The cross product of vectors of size 3 or 2. Two of size 2 give only its last component."""
    if axis is not None:
        axisa = axisb = axisc = axis
    a, b = promoted_pair(a, b)
    u, v = (tf.unstack(x, x.shape[along] or 3, along) for x, along in ((a, axisa), (b, axisb)))
    if not {len(u), len(v)} <= {2, 3}:
        raise ValueError(f"cross takes vectors of size 2 or 3, got {len(u)} and {len(v)}.")
    if len(u) == len(v) == 2:
        return u[0] * v[1] - u[1] * v[0]
    u, v = ([*x, tf.zeros_like(x[0])][:3] for x in (u, v))
    return moveaxis(tf.stack([u[i - 2] * v[i - 1] - u[i - 1] * v[i - 2] for i in range(3)]), 0, axisc)


@export("experimental.numpy.einsum")
def einsum(subscripts: str, *operands: Any, **kwargs: Any) -> Any:
    """Einstein summation. `casting` is `safe` or `no`, and `optimize` a bool, `greedy` or `optimal`."""
    casting, optimize = kwargs.pop("casting", "safe"), kwargs.pop("optimize", False)
    refuse("einsum", **kwargs)
    if casting not in ("safe", "no") or optimize not in (False, True, "greedy", "optimal"):
        raise ValueError(f"einsum does not support casting={casting!r} with optimize={optimize!r}.")
    arrays = promoted(*operands) if casting == "safe" else map(asarray, operands)
    return tf.einsum(subscripts, *arrays, optimize="optimal" if optimize == "optimal" else "greedy")


@export("experimental.numpy.polyval")
def polyval(p: Any, x: Any) -> Any:
    """The polynomial with the coefficients `p`, highest power first, at `x`."""
    p, x = promoted_pair(p, x)
    p, start = with_rank(p, 1), tf.zeros_like(x)
    if p.shape[0] is None:
        return tf.foldl(
            lambda total, coefficient: total * x + coefficient, p, start + tf.reduce_sum(p[:0], 0)
        )
    for coefficient in tf.unstack(p):
        start = start * x + coefficient
    return start


@export("experimental.numpy.vander")
def vander(x: Any, N: Any = None, increasing: bool = False) -> Any:
    """The first `N` powers of a vector, as columns."""
    x = asarray(x)
    if x.shape.rank not in (1, None) or (isinstance(N, int) and N < 0):
        raise ValueError(f"vander takes a vector and an `N` of 0 or more, got shape {x.shape} and {N}.")
    powers = tf.range(tf.size(x) if N is None else converted(N, dtypes.int32))
    return x[:, None] ** tf.cast(powers if increasing else powers[::-1], x.dtype)
