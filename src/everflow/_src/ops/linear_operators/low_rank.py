"""An operator plus a matrix of low rank."""

from __future__ import annotations

from typing import Any, ClassVar

import everflow as tf
from everflow._src.core.conversion import convert_to_tensor
from everflow._src.core.exports import export
from everflow._src.ops.families import conj
from everflow._src.ops.linear_operators.hints import (
    Hint,
    described,
)
from everflow._src.ops.linear_operators.parts import (
    Assembled,
    Measure,
    as_part,
    product,
    static_size,
    total,
)
from everflow._src.ops.linear_operators.spec import make_composite_tensor
from everflow._src.ops.stacks import (
    size_of,
)


@export("linalg.LinearOperatorLowRankUpdate")
@make_composite_tensor
class LinearOperatorLowRankUpdate(Assembled):
    """`base_operator + u @ diag(diag_update) @ v^H`. `v` defaults to `u`, and `diag_update` to ones.

    Solving and determinants go through the base's and one small matrix, by Woodbury's identity.
    """

    _part_ranks: ClassVar = {"base_operator": 0, "u": 2, "diag_update": 1, "v": 2}
    _other_fields = ("is_diag_update_positive",)

    def __init__(
        self,
        base_operator: Any,
        u: Any,
        diag_update: Any = None,
        v: Any = None,
        is_diag_update_positive: Hint = None,
        is_non_singular: Hint = None,
        is_self_adjoint: Hint = None,
        is_positive_definite: Hint = None,
        is_square: Hint = None,
        name: str = "LinearOperatorLowRankUpdate",
    ) -> None:
        scope = dict(locals())
        if diag_update is None and is_diag_update_positive is False:
            raise ValueError(
                "The default `diag_update` is the identity, which is positive: the hint cannot be False."
            )
        self._base_operator = base_operator
        self._is_diag_update_positive = True if diag_update is None else is_diag_update_positive
        self._u = as_part(u, "u", 2)
        self._v = self._u if v is None else as_part(v, "v", 2)
        self._diag_update = None if diag_update is None else as_part(diag_update, "diag_update", 1)
        is_symmetric = v is None and base_operator.is_self_adjoint
        self._use_cholesky = bool(
            is_symmetric and base_operator.is_positive_definite and self._is_diag_update_positive
        )
        description = described(
            scope,
            "This update of the base operator",
            is_self_adjoint=self._use_cholesky
            or (is_symmetric and not base_operator.dtype.is_complex)
            or None,
            is_positive_definite=self._use_cholesky or None,
        )
        super().__init__(base_operator.dtype, **description)
        rank = static_size(self._u, -1).merge_with(self._v.shape[-1])
        base_operator.range_dimension.assert_is_compatible_with(self._u.shape[-2])
        base_operator.domain_dimension.assert_is_compatible_with(self._v.shape[-2])
        self._diag_operator: Any
        if self._diag_update is None:
            self._diag_operator = tf.linalg.LinearOperatorIdentity(size_of(self._u, -1), dtype=self.dtype)
        else:
            rank.assert_is_compatible_with(self._diag_update.shape[-1])
            self._diag_operator = tf.linalg.LinearOperatorDiag(
                self._diag_update, is_positive_definite=is_diag_update_positive
            )
        self._shape()  # raises unless the batches broadcast

    @property
    def base_operator(self) -> Any:
        return self._base_operator

    @property
    def u(self) -> Any:
        return self._u

    @property
    def v(self) -> Any:
        return self._v

    @property
    def diag_update(self) -> Any:
        return self._diag_update

    @property
    def diag_operator(self) -> Any:
        return self._diag_operator

    @property
    def is_diag_update_positive(self) -> Hint:
        return self._is_diag_update_positive

    def _sides(self, measure: Measure) -> list[Any]:
        return [measure(self._base_operator, -2), measure(self._base_operator, -1)]

    def _outer_factors(self, adjoint: bool = False) -> tuple[Any, Any]:
        """`u` and `v`, each read once. In the adjoint they trade places."""
        u = convert_to_tensor(self._u)
        v = u if self._v is self._u else convert_to_tensor(self._v)
        return (v, u) if adjoint else (u, v)

    def _matmul(self, x: Any, adjoint: bool = False, adjoint_arg: bool = False) -> Any:
        u, v = self._outer_factors(adjoint)
        inner = self._diag_operator.matmul(tf.matmul(v, x, adjoint_a=True, adjoint_b=adjoint_arg), adjoint)
        return self._base_operator.matmul(x, adjoint=adjoint, adjoint_arg=adjoint_arg) + tf.matmul(u, inner)

    def _capacitance(self, adjoint: bool = False) -> tuple[Any, Any, Any]:
        """The small matrix as an operator, the base's inverse times `u`, and `v`."""
        u, v = self._outer_factors(adjoint)
        solved = self._base_operator.solve(u, adjoint=adjoint)
        weights = self._diag_operator.adjoint() if adjoint else self._diag_operator
        small = weights.inverse().add_to_tensor(tf.matmul(v, solved, adjoint_a=True))
        hint = self._use_cholesky or None
        return tf.linalg.LinearOperatorFullMatrix(small, hint, hint, hint, True), solved, v

    def _solve(self, rhs: Any, adjoint: bool = False, adjoint_arg: bool = False) -> Any:
        if self._base_operator.is_non_singular is False:
            raise ValueError("`solve` needs the base of a low rank update to be non-singular.")
        small, solved, v = self._capacitance(adjoint)
        guess = self._base_operator.solve(rhs, adjoint=adjoint, adjoint_arg=adjoint_arg)
        return guess - tf.matmul(solved, small.solve(tf.matmul(v, guess, adjoint_a=True)))

    def _determinant_factors(self) -> list[Any]:
        return [self._capacitance()[0], self._diag_operator, self._base_operator]

    def _determinant(self) -> Any:
        return product(factor.determinant() for factor in self._determinant_factors())

    def _log_abs_determinant(self) -> Any:
        return total(factor.log_abs_determinant() for factor in self._determinant_factors())

    def _diag_part(self) -> Any:
        if not self.is_square:
            return super()._diag_part()
        u, v = self._outer_factors()
        return self._base_operator.diag_part() + tf.linalg.matvec(
            u * conj(v), self._diag_operator.diag_part()
        )
