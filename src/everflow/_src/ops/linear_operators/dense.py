"""Operators that hold their matrices."""

from __future__ import annotations

from typing import Any, ClassVar

import everflow as tf
from everflow._src.core import dtypes
from everflow._src.core.conversion import convert_to_tensor
from everflow._src.core.exports import export
from everflow._src.ops.families import COMPLEX
from everflow._src.ops.linear_operators.hints import (
    Hint,
    commuting_hints,
    described,
)
from everflow._src.ops.linear_operators.parts import (
    Assembled,
    Measure,
    as_part,
)
from everflow._src.ops.linear_operators.spec import make_composite_tensor
from everflow._src.ops.stacks import (
    adjoint_if,
)

_MATRIX_TYPES = COMPLEX | {dtypes.float16, dtypes.float32, dtypes.float64}


class _Stored(Assembled):
    def _sides(self, measure: Measure) -> list[Any]:
        ((matrices, _),) = self._parts()
        return [measure(matrices, -2), measure(matrices, -1)]

    def _matmul(self, x: Any, adjoint: bool = False, adjoint_arg: bool = False) -> Any:
        return tf.matmul(self._to_dense(), x, adjoint_a=adjoint, adjoint_b=adjoint_arg)


@export("linalg.LinearOperatorFullMatrix")
@make_composite_tensor
class LinearOperatorFullMatrix(_Stored):
    """Any matrices."""

    _part_ranks: ClassVar = {"matrix": 2}

    def __init__(
        self,
        matrix: Any,
        is_non_singular: Hint = None,
        is_self_adjoint: Hint = None,
        is_positive_definite: Hint = None,
        is_square: Hint = None,
        name: str = "LinearOperatorFullMatrix",
    ) -> None:
        description = described(locals())
        self._matrix = as_part(matrix, "matrix", 2)
        if self._matrix.dtype not in _MATRIX_TYPES:
            raise TypeError(
                f"`matrix` must have a floating point or complex dtype, got {self._matrix.dtype.name}."
            )
        super().__init__(self._matrix.dtype, **description)

    @property
    def matrix(self) -> Any:
        return self._matrix

    def _to_dense(self) -> Any:
        return convert_to_tensor(self._matrix)


@export("linalg.LinearOperatorLowerTriangular")
@make_composite_tensor
class LinearOperatorLowerTriangular(_Stored):
    """The lower triangles of the square matrices `tril`."""

    _part_ranks: ClassVar = {"tril": 2}

    def __init__(
        self,
        tril: Any,
        is_non_singular: Hint = None,
        is_self_adjoint: Hint = None,
        is_positive_definite: Hint = None,
        is_square: Hint = None,
        name: str = "LinearOperatorLowerTriangular",
    ) -> None:
        description = described(locals(), "A lower triangular operator", is_square=True)
        self._tril = as_part(tril, "tril", 2)
        super().__init__(self._tril.dtype, **description)

    @property
    def tril(self) -> Any:
        return self._tril

    def _to_dense(self) -> Any:
        return tf.linalg.band_part(self._tril, -1, 0)

    def _diag_part(self) -> Any:
        return tf.linalg.diag_part(self._tril)

    _eigvals = _diag_part

    def _solve(self, rhs: Any, adjoint: bool = False, adjoint_arg: bool = False) -> Any:
        return tf.linalg.triangular_solve(self._tril, adjoint_if(adjoint_arg, rhs), adjoint=adjoint)

    def _determinant(self) -> Any:
        return tf.reduce_prod(self._diag_part(), -1)

    def _log_abs_determinant(self) -> Any:
        return tf.reduce_sum(tf.math.log(tf.abs(self._diag_part())), -1)

    def _assert_non_singular(self) -> Any:
        return tf.debugging.assert_positive(
            tf.abs(self._diag_part()), "Singular operator:  Diagonal contained zero values."
        )

    def _linop_matmul(self, left_operator: Any, right_operator: Any) -> Any:
        if not isinstance(right_operator, tf.linalg.LinearOperatorDiag):
            return super()._linop_matmul(left_operator, right_operator)
        scaled = left_operator.to_dense() * tf.expand_dims(right_operator.diag, -2)
        return scaled_triangle(scaled, left_operator, right_operator)


def scaled_triangle(tril: Any, left: Any, right: Any) -> Any:
    """The operator of `tril`, the product of a triangular and a diagonal operator in either order."""
    hints = commuting_hints(left, right)
    return LinearOperatorLowerTriangular(tril, hints["is_non_singular"], hints["is_self_adjoint"])
