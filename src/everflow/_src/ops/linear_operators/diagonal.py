"""Operators that are given by their eigenvalues in a fixed basis, and the diagonal ones among them."""

from __future__ import annotations

import abc
from collections.abc import Callable
from typing import Any, ClassVar

import everflow as tf
from everflow._src.core.conversion import convert_to_tensor
from everflow._src.core.exports import export
from everflow._src.ops.families import conj
from everflow._src.ops.linear_operators.base import spread
from everflow._src.ops.linear_operators.constant import Sized
from everflow._src.ops.linear_operators.dense import LinearOperatorLowerTriangular, scaled_triangle
from everflow._src.ops.linear_operators.hints import (
    Hint,
    commuting_hints,
    described,
    hints_of,
    settled,
)
from everflow._src.ops.linear_operators.parts import (
    Assembled,
    Measure,
    as_part,
)
from everflow._src.ops.linear_operators.spec import make_composite_tensor
from everflow._src.ops.stacks import (
    adjoint_if,
    leading_shape,
    stacked_to,
)


class Spectral(Assembled):
    """Algebra on such an operator is elementwise algebra on its one part."""

    _values_name = "Diagonal"

    @abc.abstractmethod
    def _like(self, values: Any, **hints: Any) -> Any:
        """An operator of this kind and size with other values."""

    @abc.abstractmethod
    def _scaled(self, x: Any, scale: Callable[[Any, Any], Any], adjoint: bool) -> Any:
        """The matrices `x` after `scale(coordinates, eigenvalues)` in the operator's basis."""

    @abc.abstractmethod
    def _combined(self, other: Any, scale: Callable[[Any, Any], Any]) -> Any:
        """As `_scaled` for an operator, or None where the result has no special structure."""

    def _set_up(self, values: Any, dtype: Any, description: dict[str, Any]) -> None:
        if not values.dtype.is_complex:
            given = description["is_self_adjoint"]
            description["is_self_adjoint"] = settled(
                "A real spectrum's operator", "is_self_adjoint", given, True
            )
        super().__init__(dtype, **description)

    def _values(self) -> Any:
        ((values, _),) = self._parts()
        return convert_to_tensor(values)

    def _matmul(self, x: Any, adjoint: bool = False, adjoint_arg: bool = False) -> Any:
        return self._scaled(adjoint_if(adjoint_arg, x), tf.multiply, adjoint)

    def _solve(self, rhs: Any, adjoint: bool = False, adjoint_arg: bool = False) -> Any:
        return self._scaled(adjoint_if(adjoint_arg, rhs), tf.divide, adjoint)

    def _linop_matmul(self, left_operator: Any, right_operator: Any) -> Any:
        return self._combined(right_operator, tf.multiply) or super()._linop_matmul(self, right_operator)

    def _linop_solve(self, left_operator: Any, right_operator: Any) -> Any:
        return self._combined(right_operator, tf.divide) or super()._linop_solve(self, right_operator)

    def _linop_adjoint(self) -> Any:
        return self._like(conj(self._values()), **hints_of(self))

    def _linop_inverse(self) -> Any:
        return self._like(1.0 / self._values(), **hints_of(self))

    def _determinant(self) -> Any:
        return cast_values(tf.reduce_prod(self._eigvals(), -1), self.dtype)

    def _log_abs_determinant(self) -> Any:
        return tf.cast(tf.reduce_sum(tf.math.log(tf.abs(self._eigvals())), -1), self.dtype)

    def _trace(self) -> Any:
        return cast_values(tf.reduce_sum(self._eigvals(), -1), self.dtype)

    def _cond(self) -> Any:
        return spread(tf.abs(self._eigvals()))

    def _assert_non_singular(self) -> Any:
        return tf.debugging.assert_positive(
            tf.abs(self._values()), f"Singular operator:  {self._values_name} contained zero values."
        )

    def _assert_positive_definite(self) -> Any:
        message = "The operator is not positive definite: an eigenvalue has a non-positive real part."
        return tf.debugging.assert_positive(tf.math.real(self._values()), message)

    def _assert_self_adjoint(self) -> Any:
        imaginary = tf.math.imag(self._values())
        message = "The operator is not self-adjoint: an eigenvalue has a non-zero imaginary part."
        return tf.debugging.assert_equal(imaginary, tf.zeros_like(imaginary), message)


def cast_values(x: Any, dtype: Any) -> Any:
    """A cast that means to drop imaginary parts."""
    return tf.cast(x if dtype.is_complex else tf.math.real(x), dtype)


class _Diagonal(Spectral):
    def _entries(self) -> Any:
        """What broadcasts to the diagonals."""
        return self._values()

    def _scaled(self, x: Any, scale: Callable[[Any, Any], Any], adjoint: bool) -> Any:
        entries = self._entries()
        return scale(x, tf.expand_dims(conj(entries) if adjoint else entries, -1))

    def _combined(self, other: Any, scale: Callable[[Any, Any], Any]) -> Any:
        if not isinstance(other, _Diagonal):
            return None
        hints = commuting_hints(self, other)
        if isinstance(self, Sized) and isinstance(other, Sized):
            return self._like(scale(other._values(), self._values()), **hints)
        return LinearOperatorDiag(scale(other._entries(), self._entries()), **hints)

    def _linop_cholesky(self) -> Any:
        return self._like(tf.sqrt(self._values()), **hints_of(self))

    def _diag_part(self) -> Any:
        return self._eigvals()

    def _to_dense(self) -> Any:
        return tf.linalg.diag(self._eigvals())

    def _add_to_tensor(self, x: Any) -> Any:
        diagonals = tf.linalg.diag_part(x) + self._entries()
        return tf.linalg.set_diag(stacked_to(x, leading_shape(diagonals, 1), 2), diagonals)


@export("linalg.LinearOperatorDiag")
@make_composite_tensor
class LinearOperatorDiag(_Diagonal):
    """Diagonal matrices."""

    _part_ranks: ClassVar = {"diag": 1}

    def __init__(
        self,
        diag: Any,
        is_non_singular: Hint = None,
        is_self_adjoint: Hint = None,
        is_positive_definite: Hint = None,
        is_square: Hint = None,
        name: str = "LinearOperatorDiag",
    ) -> None:
        description = described(locals(), "A diagonal operator", is_square=True)
        self._diag = as_part(diag, "diag", 1)
        self._set_up(self._diag, self._diag.dtype, description)

    @property
    def diag(self) -> Any:
        return self._diag

    def _sides(self, measure: Measure) -> list[Any]:
        return [measure(self._diag, -1)] * 2

    def _like(self, values: Any, **hints: Any) -> Any:
        return LinearOperatorDiag(values, **hints)

    def _eigvals(self) -> Any:
        return self._values()

    def _matvec(self, x: Any, adjoint: bool = False) -> Any:
        return x * (conj(self._values()) if adjoint else self._values())

    def _combined(self, other: Any, scale: Callable[[Any, Any], Any]) -> Any:
        if isinstance(other, LinearOperatorLowerTriangular):
            return scaled_triangle(self._scaled(other.to_dense(), scale, False), self, other)
        return super()._combined(other, scale)


@export("linalg.LinearOperatorScaledIdentity")
@make_composite_tensor
class LinearOperatorScaledIdentity(_Diagonal, Sized):
    """Multiples of the identity. The shape of `multiplier` is that of the batch."""

    _part_ranks: ClassVar = {"multiplier": 0}
    _other_fields = ("num_rows", "assert_proper_shapes")

    def __init__(
        self,
        num_rows: Any,
        multiplier: Any,
        is_non_singular: Hint = None,
        is_self_adjoint: Hint = None,
        is_positive_definite: Hint = None,
        is_square: Hint = True,
        assert_proper_shapes: bool = False,
        name: str = "LinearOperatorScaledIdentity",
    ) -> None:
        description = described(locals(), "A scaled identity", is_square=True)
        self._multiplier = as_part(multiplier, "multiplier")
        self._set_up(self._multiplier, self._multiplier.dtype, description)
        self._set_sides(num_rows, None, assert_proper_shapes)

    @property
    def multiplier(self) -> Any:
        return self._multiplier

    def _like(self, values: Any, **hints: Any) -> Any:
        return LinearOperatorScaledIdentity(self._num_rows, values, **hints)

    def _entries(self) -> Any:
        return tf.expand_dims(self._multiplier, -1)

    def _eigvals(self) -> Any:
        return self._filled(self._entries(), self._num_rows)

    def _determinant(self) -> Any:
        return self._values() ** tf.cast(self._num_rows, self.dtype)

    def _log_abs_determinant(self) -> Any:
        return tf.math.log(tf.abs(self._values())) * tf.cast(self._num_rows, self.dtype.real_dtype)

    def _trace(self) -> Any:
        return self._values() * tf.cast(self._num_rows, self.dtype)

    def _cond(self) -> Any:
        return tf.cast(spread(tf.abs(self._entries())), self.dtype)
