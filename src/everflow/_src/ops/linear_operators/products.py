"""Matrix and Kronecker products of operators."""

from __future__ import annotations

import abc
import functools
from collections.abc import Iterable
from typing import Any, ClassVar

import everflow as tf
from everflow._src.core import errors
from everflow._src.core.exports import export
from everflow._src.ops.linear_operators.dense import LinearOperatorLowerTriangular
from everflow._src.ops.linear_operators.hints import (
    Hint,
    described,
    hints_of,
    shared,
)
from everflow._src.ops.linear_operators.parts import (
    Assembled,
    Measure,
    as_operators,
    dynamic_size,
    product,
    total,
)
from everflow._src.ops.linear_operators.spec import make_composite_tensor
from everflow._src.ops.stacks import (
    adjoint_if,
    regrouped,
    size_of,
)


class Combination(Assembled):
    """An operator made of a list of others."""

    _part_ranks: ClassVar = {"operators": 0}

    def _set_operators(self, operators: list[Any], joint: str, description: dict[str, Any]) -> None:
        self._operators = operators
        description["name"] = description["name"] or joint.join(item.name for item in operators)
        super().__init__(operators[0].dtype, **description)

    @property
    def operators(self) -> list[Any]:
        return self._operators

    def _all_square(self) -> bool:
        return not any(item.is_square is False for item in self._operators)


class Factorwise(Combination):
    """A combination whose adjoint, inverse and Cholesky factor combine those of its operators."""

    @abc.abstractmethod
    def _like(self, operators: list[Any], **hints: Any) -> Any:
        """The same combination of other operators."""

    def _set_factors(self, scope: dict[str, Any], subject: str, joint: str) -> None:
        operators = as_operators(scope["operators"])
        inherited = shared(operators, "is_non_singular", "is_self_adjoint", "is_positive_definite")
        self._set_operators(operators, joint, described(scope, f"{subject} of these operators", **inherited))

    def _linop_adjoint(self) -> Any:
        return self._like([item.adjoint() for item in self._operators], **hints_of(self))

    def _linop_inverse(self) -> Any:
        return self._like([item.inverse() for item in self._operators], **hints_of(self))

    def _linop_cholesky(self) -> Any:
        return self._like([item.cholesky() for item in self._operators], is_non_singular=True)

    def _assert_non_singular(self) -> Any:
        if not self._all_square():
            raise errors.fail(errors.InvalidArgumentError, "Singular operator: its parts must all be square.")
        return tf.group([item.assert_non_singular() for item in self._operators])

    def _assert_self_adjoint(self) -> Any:
        if not self._all_square():
            return super()._assert_self_adjoint()
        return tf.group([item.assert_self_adjoint() for item in self._operators])


def _is_gram(operators: list[Any]) -> bool:
    """Whether the product is plainly `A @ A.H`."""

    def mirrors(left: Any, right: Any) -> bool:
        if left is right:
            return bool(left.is_self_adjoint)
        return any(
            isinstance(a, tf.linalg.LinearOperatorAdjoint) and a.operator is b
            for a, b in [(left, right), (right, left)]
        )

    return len(operators) % 2 == 0 and all(map(mirrors, operators, operators[::-1]))


@export("linalg.LinearOperatorComposition")
@make_composite_tensor
class LinearOperatorComposition(Combination):
    """The matrix product `operators[0] @ operators[1] @ ...`."""

    def __init__(
        self,
        operators: Iterable[Any],
        is_non_singular: Hint = None,
        is_self_adjoint: Hint = None,
        is_positive_definite: Hint = None,
        is_square: Hint = None,
        name: str | None = None,
    ) -> None:
        scope, factors = dict(locals()), as_operators(operators)
        implied = shared(factors, "is_non_singular")
        if _is_gram(factors):
            implied |= {
                "is_self_adjoint": True,
                "is_positive_definite": implied["is_non_singular"] or is_non_singular or None,
            }
        elif len(factors) == 1:
            implied |= shared(factors, "is_self_adjoint")
        self._set_operators(factors, "_o_", described(scope, "The composition of these operators", **implied))

    def _sides(self, measure: Measure) -> list[Any]:
        for left, right in zip(self._operators, self._operators[1:], strict=False):
            left.domain_dimension.assert_is_compatible_with(right.range_dimension)
        return [measure(self._operators[0], -2), measure(self._operators[-1], -1)]

    def _matmul(self, x: Any, adjoint: bool = False, adjoint_arg: bool = False) -> Any:
        for factor in self._operators[:: 1 if adjoint else -1]:
            x, adjoint_arg = factor.matmul(x, adjoint=adjoint, adjoint_arg=adjoint_arg), False
        return x

    def _solve(self, rhs: Any, adjoint: bool = False, adjoint_arg: bool = False) -> Any:
        if not self._all_square():
            return super()._solve(rhs, adjoint, adjoint_arg)
        for factor in self._operators[:: -1 if adjoint else 1]:
            rhs, adjoint_arg = factor.solve(rhs, adjoint=adjoint, adjoint_arg=adjoint_arg), False
        return rhs

    def _determinant(self) -> Any:
        if not self._all_square():
            return super()._determinant()
        return product(factor.determinant() for factor in self._operators)

    def _log_abs_determinant(self) -> Any:
        if not self._all_square():
            return super()._log_abs_determinant()
        return total(factor.log_abs_determinant() for factor in self._operators)

    def _linop_cholesky(self) -> Any:
        first, *others = self._operators
        if not (
            len(others) == 1
            and isinstance(first, LinearOperatorLowerTriangular)
            and _is_gram(self._operators)
        ):
            return super()._linop_cholesky()
        if first.is_positive_definite:
            return first
        # The factor is unique once its diagonal is positive.
        phases = tf.expand_dims(tf.sign(first.diag_part()), -2)
        return LinearOperatorLowerTriangular(
            first.to_dense() / phases, first.is_non_singular, first.is_self_adjoint
        )

    def _assert_non_singular(self) -> Any:
        if not self._all_square():
            return super()._assert_non_singular()
        return tf.group([factor.assert_non_singular() for factor in self._operators])


def _vector_product(a: Any, b: Any) -> Any:
    return regrouped(a[..., :, None] * b[..., None, :], 2, size_of(a, -1) * size_of(b, -1))


def _matrix_product(a: Any, b: Any) -> Any:
    sides = [size_of(a, axis) * size_of(b, axis) for axis in (-2, -1)]
    return regrouped(a[..., :, None, :, None] * b[..., None, :, None, :], 4, *sides)


@export("linalg.LinearOperatorKronecker")
@make_composite_tensor
class LinearOperatorKronecker(Factorwise):
    """The Kronecker product of `operators`."""

    def __init__(
        self,
        operators: Iterable[Any],
        is_non_singular: Hint = None,
        is_self_adjoint: Hint = None,
        is_positive_definite: Hint = None,
        is_square: Hint = None,
        name: str | None = None,
    ) -> None:
        self._set_factors(locals(), "The Kronecker product", "_x_")

    def _like(self, operators: list[Any], **hints: Any) -> Any:
        return LinearOperatorKronecker(operators, **hints)

    def _sides(self, measure: Measure) -> list[Any]:
        return [product(measure(factor, axis) for factor in self._operators) for axis in (-2, -1)]

    def _along_each_axis(self, method: str, x: Any, adjoint: bool) -> Any:
        """A column is a grid with an axis for each factor. Each in turn is at the front, then sent last."""
        columns, given = size_of(x, -1), -2 if adjoint else -1
        waiting = [dynamic_size(factor, given) for factor in self._operators]
        done = 1
        for factor in self._operators:
            size = waiting.pop(0)
            x = regrouped(x, 2, size, product([*waiting, columns, done]))
            x = tf.linalg.matrix_transpose(getattr(factor, method)(x, adjoint=adjoint))
            done *= size_of(x, -1)
        return tf.linalg.matrix_transpose(regrouped(x, 2, columns, done))

    def _matmul(self, x: Any, adjoint: bool = False, adjoint_arg: bool = False) -> Any:
        return self._along_each_axis("matmul", adjoint_if(adjoint_arg, x), adjoint)

    def _solve(self, rhs: Any, adjoint: bool = False, adjoint_arg: bool = False) -> Any:
        return self._along_each_axis("solve", adjoint_if(adjoint_arg, rhs), adjoint)

    def _repeats(self, factor: Any, like: Any) -> Any:
        """How often each eigenvalue of `factor` enters the determinant."""
        return tf.cast(dynamic_size(self, -1) // dynamic_size(factor, -1), like.dtype)

    def _determinant(self) -> Any:
        values = [(factor, factor.determinant()) for factor in self._operators]
        return product(value ** self._repeats(factor, value) for factor, value in values)

    def _log_abs_determinant(self) -> Any:
        values = [(factor, factor.log_abs_determinant()) for factor in self._operators]
        return total(value * self._repeats(factor, value) for factor, value in values)

    def _trace(self) -> Any:
        if not self._all_square():
            return super()._trace()
        return product(factor.trace() for factor in self._operators)

    def _diag_part(self) -> Any:
        if not self._all_square():
            return super()._diag_part()
        return functools.reduce(_vector_product, [factor.diag_part() for factor in self._operators])

    def _eigvals(self) -> Any:
        if not all(factor.is_self_adjoint for factor in self._operators):
            return super()._eigvals()
        return functools.reduce(_vector_product, [factor.eigvals() for factor in self._operators])

    def _to_dense(self) -> Any:
        return functools.reduce(_matrix_product, [factor.to_dense() for factor in self._operators])
