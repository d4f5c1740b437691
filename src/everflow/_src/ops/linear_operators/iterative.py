"""Solving with nothing but an operator's products."""

from __future__ import annotations

from typing import Any, NamedTuple

import everflow as tf
from everflow._src.core.conversion import convert_to_tensor
from everflow._src.core.exports import export
from everflow._src.ops.families import conj
from everflow._src.ops.stacks import leading_shape, stacked_to


class CGState(NamedTuple):
    i: Any  # the steps taken
    x: Any  # the solution
    r: Any  # the residual
    p: Any  # the next direction
    gamma: Any  # the product of the residual with itself, preconditioned


def _inner(a: Any, b: Any) -> Any:
    return tf.reduce_sum(conj(a) * b, -1)


@export("linalg.experimental.conjugate_gradient")
def conjugate_gradient(
    operator: Any,
    rhs: Any,
    preconditioner: Any = None,
    x: Any = None,
    tol: Any = 1e-5,
    max_iter: Any = 20,
    name: str = "conjugate_gradient",
) -> CGState:
    """Solves for the vectors `rhs`, from the guess `x`, until each residual is within `tol` of its `rhs`.

    `operator` is self-adjoint and positive definite, and so is `preconditioner`, which resembles its inverse.
    """
    if not (operator.is_self_adjoint and operator.is_positive_definite):
        raise ValueError("`operator` must be hinted to be self-adjoint and positive definite.")

    def improved(residual: Any) -> Any:
        return residual if preconditioner is None else preconditioner.matvec(residual)

    def is_unfinished(i: Any, x: Any, r: Any, p: Any, gamma: Any) -> Any:
        return (i < max_iter) & tf.reduce_any(tf.norm(tf.abs(r), axis=-1) > enough)

    def step(i: Any, x: Any, r: Any, p: Any, gamma: Any) -> Any:
        # A system that is solved exactly stays so while the rest of the batch goes on.
        image = operator.matvec(p)
        length = tf.math.divide_no_nan(gamma, _inner(p, image))[..., None]
        residual = r - length * image
        descent = improved(residual)
        size = _inner(residual, descent)
        direction = descent + tf.math.divide_no_nan(size, gamma)[..., None] * p
        moved = (x + length * p, residual, direction, size)
        return i + 1, *[
            tf.ensure_shape(new, old.shape) for new, old in zip(moved, (x, r, p, gamma), strict=True)
        ]

    with tf.name_scope(name):
        rhs = convert_to_tensor(rhs, operator.dtype)
        guess = tf.zeros_like(rhs) if x is None else convert_to_tensor(x, operator.dtype)
        residual = rhs - operator.matvec(guess)
        descent = improved(residual)
        batch = leading_shape(descent, 1)
        enough = tol * tf.norm(tf.abs(rhs), axis=-1)
        start = (
            tf.constant(0),
            *[stacked_to(v, batch, 1) for v in (guess, residual)],
            descent,
            _inner(residual, descent),
        )
        return CGState(*tf.while_loop(is_unfinished, step, start))
