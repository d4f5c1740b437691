"""Reflections and permutations, whose inverses are their adjoints."""

from __future__ import annotations

from typing import Any, ClassVar

import numpy as np

import everflow as tf
from everflow._src.core import dtypes, errors
from everflow._src.core.conversion import convert_to_tensor
from everflow._src.core.exports import export
from everflow._src.core.static import get_static_value
from everflow._src.ops.families import conj
from everflow._src.ops.linear_operators.hints import (
    Hint,
    described,
    settled,
)
from everflow._src.ops.linear_operators.parts import (
    Assembled,
    Measure,
    as_part,
    dynamic_size,
    is_reference,
)
from everflow._src.ops.linear_operators.spec import make_composite_tensor
from everflow._src.ops.stacks import (
    adjoint_if,
    permuted_rows,
)


class _Unitary(Assembled):
    """It is given by one vector for each matrix."""

    def _sides(self, measure: Measure) -> list[Any]:
        ((vectors, _),) = self._parts()
        return [measure(vectors, -1)] * 2

    def _solve(self, rhs: Any, adjoint: bool = False, adjoint_arg: bool = False) -> Any:
        return self._matmul(rhs, not adjoint, adjoint_arg)

    def _log_abs_determinant(self) -> Any:
        return self._filled(0)

    def _cond(self) -> Any:
        return self._filled(1)

    def _assert_non_singular(self) -> Any:
        return tf.no_op()


@export("linalg.LinearOperatorHouseholder")
@make_composite_tensor
class LinearOperatorHouseholder(_Unitary):
    """Reflection in the plane at right angles to `reflection_axis`."""

    _part_ranks: ClassVar = {"reflection_axis": 1}

    def __init__(
        self,
        reflection_axis: Any,
        is_non_singular: Hint = None,
        is_self_adjoint: Hint = None,
        is_positive_definite: Hint = None,
        is_square: Hint = None,
        name: str = "LinearOperatorHouseholder",
    ) -> None:
        description = described(
            locals(),
            "A Householder operator",
            is_self_adjoint=True,
            is_positive_definite=False,
            is_square=True,
        )
        self._reflection_axis = as_part(reflection_axis, "reflection_axis", 1)
        super().__init__(self._reflection_axis.dtype, **description)

    @property
    def reflection_axis(self) -> Any:
        return self._reflection_axis

    def _normal(self) -> Any:
        return tf.math.l2_normalize(convert_to_tensor(self._reflection_axis), -1)

    def _matmul(self, x: Any, adjoint: bool = False, adjoint_arg: bool = False) -> Any:
        x, normal = adjoint_if(adjoint_arg, x), tf.expand_dims(self._normal(), -1)
        return x - 2 * normal * tf.matmul(normal, x, adjoint_a=True)

    def _linop_inverse(self) -> Any:
        return self

    def _determinant(self) -> Any:
        return self._filled(-1)

    def _trace(self) -> Any:
        return self._filled(dynamic_size(self, -1) - 2)

    def _diag_part(self) -> Any:
        normal = self._normal()
        return 1 - 2 * normal * conj(normal)

    def _eigvals(self) -> Any:
        size = dynamic_size(self, -1)
        return self._filled(tf.where(tf.range(size) > 0, 1, -1), size)

    def _assert_positive_definite(self) -> Any:
        raise errors.fail(errors.InvalidArgumentError, "A Householder operator is non-positive definite.")

    def _assert_self_adjoint(self) -> Any:
        return tf.no_op()


@export("linalg.LinearOperatorPermutation")
@make_composite_tensor
class LinearOperatorPermutation(_Unitary):
    """The operator that puts row `perm[..., i]` of its operand in row `i`."""

    _part_ranks: ClassVar = {"perm": 1}
    _other_fields = ("dtype",)

    def __init__(
        self,
        perm: Any,
        dtype: Any = dtypes.float32,
        is_non_singular: Hint = None,
        is_self_adjoint: Hint = None,
        is_positive_definite: Hint = None,
        is_square: Hint = None,
        name: str = "LinearOperatorPermutation",
    ) -> None:
        description = described(locals(), "A permutation", is_square=True)
        settled("A permutation", "is_non_singular", is_non_singular, True)
        self._perm = as_part(perm, "perm", 1)
        if not self._perm.dtype.is_integer:
            raise TypeError(f"`perm` must be integer dtype, got {self._perm.dtype.name}.")
        known = None if is_reference(perm) else get_static_value(self._perm)
        if known is not None and (np.sort(known) != np.arange(known.shape[-1])).any():
            raise ValueError(
                f"`perm` must be a vector of unique integers below {known.shape[-1]}, got {known}."
            )
        super().__init__(dtype, **description)

    @property
    def perm(self) -> Any:
        return self._perm

    def _order(self) -> Any:
        return tf.cast(self._perm, dtypes.int32)

    def _matmul(self, x: Any, adjoint: bool = False, adjoint_arg: bool = False) -> Any:
        return permuted_rows(
            adjoint_if(adjoint_arg, x), tf.argsort(self._order()) if adjoint else self._order()
        )

    def _to_dense(self) -> Any:
        return tf.cast(tf.one_hot(self._order(), dynamic_size(self, -1)), self.dtype)

    def _diag_part(self) -> Any:
        return tf.cast(tf.equal(self._order(), tf.range(dynamic_size(self, -1))), self.dtype)
