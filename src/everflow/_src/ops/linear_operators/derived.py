"""The adjoint and the inverse of another operator, which are applied without being formed."""

from __future__ import annotations

from typing import Any, ClassVar

import everflow as tf
from everflow._src.core.exports import export
from everflow._src.ops.families import conj
from everflow._src.ops.linear_operators.hints import (
    Hint,
    described,
    hints_of,
)
from everflow._src.ops.linear_operators.parts import (
    Assembled,
    Measure,
)
from everflow._src.ops.linear_operators.spec import make_composite_tensor


class _Derived(Assembled):
    """It has the hints of its operator, and passes or fails the same checks."""

    _part_ranks: ClassVar = {"operator": 0}

    def _set_operator(self, operator: Any, suffix: str, description: dict[str, Any]) -> None:
        self._operator = operator
        description["name"] = description["name"] or operator.name + suffix
        super().__init__(operator.dtype, **description)

    @property
    def operator(self) -> Any:
        return self._operator

    def _sides(self, measure: Measure) -> list[Any]:
        return [measure(self._operator, -1), measure(self._operator, -2)]

    def _cond(self) -> Any:
        return self._operator.cond()

    def _assert_non_singular(self) -> Any:
        return self._operator.assert_non_singular()

    def _assert_positive_definite(self) -> Any:
        return self._operator.assert_positive_definite()

    def _assert_self_adjoint(self) -> Any:
        return self._operator.assert_self_adjoint()


@export("linalg.LinearOperatorAdjoint")
@make_composite_tensor
class LinearOperatorAdjoint(_Derived):
    """The conjugate transpose of `operator`."""

    def __init__(
        self,
        operator: Any,
        is_non_singular: Hint = None,
        is_self_adjoint: Hint = None,
        is_positive_definite: Hint = None,
        is_square: Hint = None,
        name: str | None = None,
    ) -> None:
        description = described(locals(), "The adjoint of this operator", **hints_of(operator))
        self._set_operator(operator, "_adjoint", description)

    def _linop_adjoint(self) -> Any:
        return self._operator

    def _matmul(self, x: Any, adjoint: bool = False, adjoint_arg: bool = False) -> Any:
        return self._operator.matmul(x, adjoint=not adjoint, adjoint_arg=adjoint_arg)

    def _solve(self, rhs: Any, adjoint: bool = False, adjoint_arg: bool = False) -> Any:
        return self._operator.solve(rhs, adjoint=not adjoint, adjoint_arg=adjoint_arg)

    def _determinant(self) -> Any:
        return conj(self._operator.determinant())

    def _log_abs_determinant(self) -> Any:
        return self._operator.log_abs_determinant()

    def _trace(self) -> Any:
        return conj(self._operator.trace())

    def _to_dense(self) -> Any:
        return tf.linalg.adjoint(self._operator.to_dense())

    def _eigvals(self) -> Any:
        return conj(self._operator._eigvals())


@export("linalg.LinearOperatorInversion")
@make_composite_tensor
class LinearOperatorInversion(_Derived):
    """The inverse of `operator`."""

    def __init__(
        self,
        operator: Any,
        is_non_singular: Hint = None,
        is_self_adjoint: Hint = None,
        is_positive_definite: Hint = None,
        is_square: Hint = None,
        name: str | None = None,
    ) -> None:
        description = described(locals(), "The inverse of this operator", **hints_of(operator))
        for hint in ("is_non_singular", "is_square"):
            if description[hint] is False:
                raise ValueError(f"An operator with the hint {hint}=False has no inverse.")
        self._set_operator(operator, "_inv", description)

    def _linop_inverse(self) -> Any:
        return self._operator

    def _linop_solve(self, left_operator: Any, right_operator: Any) -> Any:
        return self._operator.matmul(right_operator)

    def _matmul(self, x: Any, adjoint: bool = False, adjoint_arg: bool = False) -> Any:
        return self._operator.solve(x, adjoint=adjoint, adjoint_arg=adjoint_arg)

    def _solve(self, rhs: Any, adjoint: bool = False, adjoint_arg: bool = False) -> Any:
        return self._operator.matmul(rhs, adjoint=adjoint, adjoint_arg=adjoint_arg)

    def _determinant(self) -> Any:
        return 1.0 / self._operator.determinant()

    def _log_abs_determinant(self) -> Any:
        return -self._operator.log_abs_determinant()

    def _eigvals(self) -> Any:
        return 1.0 / self._operator._eigvals()
