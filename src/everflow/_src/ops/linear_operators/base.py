"""`tf.linalg.LinearOperator`.

Each public method checks its arguments and calls the method of the same name with an underscore, which is
what subclasses override. The defaults here go through the dense matrix.
"""

from __future__ import annotations

import abc
from collections.abc import Callable
from typing import Any

import numpy as np

import everflow as tf
from everflow._src.core.conversion import convert_to_tensor
from everflow._src.core.dimension import Dimension
from everflow._src.core.exports import export
from everflow._src.core.overloads import NotDense
from everflow._src.ops.linear_operators.description import Described
from everflow._src.ops.linear_operators.hints import hints_of, product_hints
from everflow._src.ops.linear_operators.overloads import OVERLOADS
from everflow._src.ops.stacks import adjoint_if, stacked_alike


def spread(magnitudes: Any) -> Any:
    """The ratio of the largest to the smallest along the last axis."""
    return tf.reduce_max(magnitudes, -1) / tf.reduce_min(magnitudes, -1)


@export("linalg.LinearOperator")
class LinearOperator(Described):
    """A batch of matrices. A subclass defines `_shape` and `_matmul`, and whatever else it can do cheaply.

    The `is_*` hints are promises, which choose algorithms and are not checked against the values.
    """

    def __tf_tensor__(self, dtype: Any = None, name: str | None = None) -> Any:
        raise NotDense(self, "Use its own methods, or `to_dense()`.")

    def _overload(self, name: str, in_list: bool) -> Any:
        return NotImplemented if in_list else OVERLOADS.get(name, NotImplemented)

    def _map_elements(self, name: str, function: Callable[..., Any], operands: Any) -> Any:
        return NotImplemented

    def _check_input_dtype(self, arg: Any) -> None:
        if arg.dtype != self.dtype:
            raise TypeError(f"Expected argument to have dtype {self.dtype!r}, as the operator: got {arg!r}.")

    def _operand(self, value: Any, side: int, axis: int) -> Any:
        """`value` as a tensor whose `axis` fits this operator's axis `side`."""
        tensor = convert_to_tensor(value)
        self._check_input_dtype(tensor)
        Dimension(self.shape[side]).assert_is_compatible_with(tensor.shape[axis])
        return tensor

    def _factors(self, other: Any, adjoint: bool, adjoint_arg: bool) -> tuple[Any, Any]:
        left, right = self.adjoint() if adjoint else self, other.adjoint() if adjoint_arg else other
        if not left.domain_dimension.is_compatible_with(right.range_dimension):
            raise ValueError(f"Operators are incompatible: their shapes are {left.shape} and {right.shape}.")
        return left, right

    def _can_use_cholesky(self) -> Any:
        return self.is_self_adjoint and self.is_positive_definite

    def _require_square(self, what: str) -> None:
        if self.is_square is False:
            raise NotImplementedError(f"{what} is not implemented for an operator known to not be square.")

    def matmul(self, x: Any, adjoint: bool = False, adjoint_arg: bool = False, name: str = "matmul") -> Any:
        """The product with matrices, or with an operator, which gives an operator."""
        with self._name_scope(name):
            if isinstance(x, LinearOperator):
                left, right = self._factors(x, adjoint, adjoint_arg)
                return left._linop_matmul(left, right)
            x = self._operand(x, -2 if adjoint else -1, -1 if adjoint_arg else -2)
            return self._matmul(x, adjoint=adjoint, adjoint_arg=adjoint_arg)

    def __matmul__(self, other: Any) -> Any:
        return self.matmul(other)

    @abc.abstractmethod
    def _matmul(self, x: Any, adjoint: bool = False, adjoint_arg: bool = False) -> Any:
        raise NotImplementedError(f"{type(self).__name__} does not implement `_matmul`.")

    def _linop_matmul(self, left_operator: Any, right_operator: Any) -> Any:
        if isinstance(right_operator, tf.linalg.LinearOperatorIdentity):
            return left_operator
        if isinstance(right_operator, tf.linalg.LinearOperatorZeros):
            return right_operator._linop_matmul(right_operator, left_operator)
        factors = [left_operator, right_operator]
        return tf.linalg.LinearOperatorComposition(factors, **product_hints(*factors))

    def matvec(self, x: Any, adjoint: bool = False, name: str = "matvec") -> Any:
        """The product with vectors."""
        with self._name_scope(name):
            return self._matvec(self._operand(x, -2 if adjoint else -1, -1), adjoint=adjoint)

    def _matvec(self, x: Any, adjoint: bool = False) -> Any:
        return self._as_columns(self.matmul, x, adjoint)

    def _as_columns(self, method: Callable[..., Any], vectors: Any, adjoint: bool) -> Any:
        return tf.squeeze(method(tf.expand_dims(vectors, -1), adjoint=adjoint), -1)

    def solve(self, rhs: Any, adjoint: bool = False, adjoint_arg: bool = False, name: str = "solve") -> Any:
        """The product of the inverse with matrices, or with an operator, which gives an operator."""
        if self.is_non_singular is False:
            raise NotImplementedError("Exact solve is not implemented for an operator known to be singular.")
        self._require_square("Exact solve")
        with self._name_scope(name):
            if isinstance(rhs, LinearOperator):
                left, right = self._factors(rhs, adjoint, adjoint_arg)
                return left._linop_solve(left, right)
            rhs = self._operand(rhs, -1 if adjoint else -2, -1 if adjoint_arg else -2)
            return self._solve(rhs, adjoint=adjoint, adjoint_arg=adjoint_arg)

    def _solve(self, rhs: Any, adjoint: bool = False, adjoint_arg: bool = False) -> Any:
        return self._dense_solve(rhs, adjoint, adjoint_arg)

    def _dense_solve(self, rhs: Any, adjoint: bool = False, adjoint_arg: bool = False) -> Any:
        rhs = adjoint_if(adjoint_arg, rhs)
        if self._can_use_cholesky():
            return tf.linalg.cholesky_solve(tf.linalg.cholesky(self.to_dense()), rhs)
        matrices, rhs = stacked_alike([convert_to_tensor(self.to_dense()), rhs])
        return tf.linalg.solve(matrices, rhs, adjoint)

    def _linop_solve(self, left_operator: Any, right_operator: Any) -> Any:
        if isinstance(right_operator, tf.linalg.LinearOperatorIdentity):
            return left_operator.inverse()
        factors = [tf.linalg.LinearOperatorInversion(left_operator), right_operator]
        return tf.linalg.LinearOperatorComposition(factors, **product_hints(*factors))

    def solvevec(self, rhs: Any, adjoint: bool = False, name: str = "solve") -> Any:
        """The product of the inverse with vectors."""
        with self._name_scope(name):
            return self._solvevec(self._operand(rhs, -1 if adjoint else -2, -1), adjoint=adjoint)

    def _solvevec(self, rhs: Any, adjoint: bool = False) -> Any:
        return self._as_columns(self.solve, rhs, adjoint)

    def adjoint(self, name: str = "adjoint") -> Any:
        """The conjugate transpose, as an operator."""
        with self._name_scope(name):
            return self if self.is_self_adjoint else self._linop_adjoint()

    @property
    def H(self) -> Any:
        return self.adjoint()

    def _linop_adjoint(self) -> Any:
        return tf.linalg.LinearOperatorAdjoint(self, **hints_of(self))

    def inverse(self, name: str = "inverse") -> Any:
        """The inverse, as an operator."""
        if self.is_square is False or self.is_non_singular is False:
            flaw = "non square" if self.is_square is False else "singular"
            raise ValueError(f"Cannot take the Inverse of an operator that is known to be a {flaw} matrix.")
        with self._name_scope(name):
            return self._linop_inverse()

    def _linop_inverse(self) -> Any:
        return tf.linalg.LinearOperatorInversion(self, **hints_of(self))

    def cholesky(self, name: str = "cholesky") -> Any:
        """The Cholesky factor, as an operator."""
        if not self._can_use_cholesky():
            raise ValueError(
                "`cholesky` needs the hints that the operator is positive definite self adjoint."
            )
        with self._name_scope(name):
            return self._linop_cholesky()

    def _linop_cholesky(self) -> Any:
        factor = tf.linalg.cholesky(self.to_dense())
        return tf.linalg.LinearOperatorLowerTriangular(factor, True, False, is_square=True)

    def determinant(self, name: str = "det") -> Any:
        self._require_square("The determinant")
        with self._name_scope(name):
            return self._determinant()

    def _determinant(self) -> Any:
        if self._can_use_cholesky():
            return tf.exp(tf.cast(self.log_abs_determinant(), self.dtype))
        return tf.linalg.det(self.to_dense())

    def log_abs_determinant(self, name: str = "log_abs_det") -> Any:
        self._require_square("The determinant")
        with self._name_scope(name):
            return self._log_abs_determinant()

    def _log_abs_determinant(self) -> Any:
        if self._can_use_cholesky():
            return tf.cast(tf.linalg.logdet(self.to_dense()), self.dtype)
        return tf.linalg.slogdet(self.to_dense()).log_abs_determinant

    def to_dense(self, name: str = "to_dense") -> Any:
        """The matrices themselves."""
        with self._name_scope(name):
            return self._to_dense()

    def _to_dense(self) -> Any:
        size, batch = self.domain_dimension_tensor(), self.batch_shape_tensor()
        return self.matmul(tf.eye(size, batch_shape=batch, dtype=self.dtype))

    def diag_part(self, name: str = "diag_part") -> Any:
        with self._name_scope(name):
            return self._diag_part()

    def _diag_part(self) -> Any:
        return tf.linalg.diag_part(self.to_dense())

    def trace(self, name: str = "trace") -> Any:
        with self._name_scope(name):
            return self._trace()

    def _trace(self) -> Any:
        return tf.reduce_sum(self.diag_part(), -1)

    def add_to_tensor(self, x: Any, name: str = "add_to_tensor") -> Any:
        """The sum of the matrices and `x`."""
        with self._name_scope(name):
            x = convert_to_tensor(x)
            self._check_input_dtype(x)
            return self._add_to_tensor(x)

    def _add_to_tensor(self, x: Any) -> Any:
        return self.to_dense() + x

    def eigvals(self, name: str = "eigvals") -> Any:
        """The eigenvalues of a self-adjoint operator, in no particular order."""
        if not self.is_self_adjoint:
            raise NotImplementedError("Only self-adjoint operators have `eigvals`: give that hint.")
        with self._name_scope(name):
            return self._eigvals()

    def _eigvals(self) -> Any:
        return tf.linalg.eigvalsh(self.to_dense())

    def cond(self, name: str = "cond") -> Any:
        """The ratio of the largest singular value to the smallest."""
        with self._name_scope(name):
            return self._cond()

    def _cond(self) -> Any:
        if self.is_self_adjoint:
            return spread(tf.abs(self._eigvals()))
        return spread(tf.linalg.svd(self.to_dense(), compute_uv=False))

    def assert_non_singular(self, name: str = "assert_non_singular") -> Any:
        """Raises InvalidArgumentError if a matrix is singular, to within rounding."""
        with self._name_scope(name):
            return self._assert_non_singular()

    def _assert_non_singular(self) -> Any:
        if self._can_use_cholesky():
            return self.assert_positive_definite()
        ratio = spread(tf.linalg.svd(self.to_dense(), compute_uv=False))
        size = tf.maximum(tf.reduce_max(self.shape_tensor()[-2:]), 100)
        error = ratio * tf.cast(size, ratio.dtype) * float(np.finfo(ratio.dtype.numpy).eps)
        return tf.debugging.assert_less(error, tf.ones_like(error), "Singular matrix, to within rounding.")

    def assert_positive_definite(self, name: str = "assert_positive_definite") -> Any:
        """Raises InvalidArgumentError unless `x^H A x` has a positive real part for every nonzero `x`."""
        with self._name_scope(name):
            return self._assert_positive_definite()

    def _assert_positive_definite(self) -> Any:
        if not self.is_self_adjoint:
            raise NotImplementedError("`assert_positive_definite` needs the hint `is_self_adjoint` here.")
        pivots = tf.math.real(tf.linalg.diag_part(tf.linalg.cholesky(self.to_dense())))
        return tf.debugging.assert_positive(pivots, "The matrix was not positive definite.")

    def assert_self_adjoint(self, name: str = "assert_self_adjoint") -> Any:
        """Raises InvalidArgumentError unless each matrix is exactly its own adjoint."""
        with self._name_scope(name):
            return self._assert_self_adjoint()

    def _assert_self_adjoint(self) -> Any:
        dense = self.to_dense()
        return tf.debugging.assert_equal(
            dense, tf.linalg.adjoint(dense), "The matrix was not equal to its adjoint: not self-adjoint."
        )
