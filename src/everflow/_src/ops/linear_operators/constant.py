"""Operators that are given by their sizes: the identity and zero."""

from __future__ import annotations

from typing import Any, ClassVar

import numpy as np

import everflow as tf
from everflow._src.core import dtypes, errors
from everflow._src.core.conversion import convert_to_tensor
from everflow._src.core.dimension import Dimension
from everflow._src.core.exports import export
from everflow._src.core.shapes import TensorShape
from everflow._src.core.static import get_static_value, static_shape
from everflow._src.ops.linear_operators.hints import (
    HINTS,
    Hint,
    described,
)
from everflow._src.ops.linear_operators.parts import (
    Assembled,
    Measure,
    dynamic_size,
    is_reference,
    static_size,
)
from everflow._src.ops.linear_operators.spec import make_composite_tensor
from everflow._src.ops.stacks import (
    adjoint_if,
    extended,
    leading_shape,
    size_of,
    stacked_alike,
)


def _as_sizes(value: Any, name: str, rank: int, checks_at_run: bool) -> Any:
    if is_reference(value):
        raise TypeError(
            f"`{name}` cannot be a reference type such as a variable, got {type(value).__name__}."
        )
    is_empty = isinstance(value, list | tuple) and not value
    sizes = convert_to_tensor(value, dtypes.int32 if is_empty else None, name=name)
    if not sizes.dtype.is_integer:
        raise TypeError(f"`{name}` must be integer type, got {sizes.dtype.name}.")
    wrong_rank, negative = f"`{name}` must be a {rank}-D Tensor", f"`{name}` must be non-negative"
    known = get_static_value(sizes)
    if sizes.shape.rank not in (None, rank):
        raise ValueError(f"{wrong_rank}, got the shape {sizes.shape}.")
    if known is not None and np.any(known < 0):
        raise ValueError(f"{negative}, got {known}.")
    if checks_at_run and known is None:
        checks = [
            tf.debugging.assert_rank(sizes, rank, wrong_rank),
            tf.debugging.assert_non_negative(sizes, negative),
        ]
        with tf.control_dependencies(checks):
            sizes = tf.identity(sizes)
    return tf.cast(sizes, dtypes.int32)


class Sized(Assembled):
    """An operator that is told its numbers of rows and columns."""

    def _set_sides(self, num_rows: Any, num_columns: Any, assert_proper_shapes: bool) -> None:
        self._assert_proper_shapes = assert_proper_shapes
        self._num_rows = self._num_columns = _as_sizes(num_rows, "num_rows", 0, assert_proper_shapes)
        if num_columns is not None:
            self._num_columns = _as_sizes(num_columns, "num_columns", 0, assert_proper_shapes)

    def _sides(self, measure: Measure) -> list[Any]:
        sides = [self._num_rows, self._num_columns]
        return [Dimension(get_static_value(side)) for side in sides] if measure is static_size else sides

    def _operand(self, value: Any, side: int, axis: int) -> Any:
        tensor = super()._operand(value, side, axis)
        if not self._assert_proper_shapes:
            return tensor
        wanted, message = (
            self._sides(dynamic_size)[side],
            "Dimensions are not compatible with the operator's.",
        )
        with tf.control_dependencies([tf.debugging.assert_equal(tf.shape(tensor)[axis], wanted, message)]):
            return tf.identity(tensor)

    def add_to_tensor(self, mat: Any, name: str = "add_to_tensor") -> Any:
        """The sum of the matrices and `mat`."""
        return super().add_to_tensor(convert_to_tensor(mat, dtype_hint=self.dtype), name)

    @property
    def _composite_tensor_prefer_static_fields(self) -> tuple[str, ...]:
        return tuple(
            name for name in ("num_rows", "num_columns", "batch_shape") if name in self._other_fields
        )


class _Constant(Sized):
    """One matrix, repeated over a batch."""

    _part_ranks: ClassVar = {}

    def _set_batch(self, batch_shape: Any) -> None:
        sizes = () if batch_shape is None else batch_shape
        self._batch_shape_arg = _as_sizes(sizes, "batch_shape", 1, self._assert_proper_shapes)

    def _shape(self) -> TensorShape:
        return static_shape(self._batch_shape_arg).concatenate(self._sides(static_size))

    def _shape_tensor(self) -> Any:
        return extended(self._batch_shape_arg, self._num_rows, self._num_columns)

    def _over_batch(self, matrices: Any) -> Any:
        if self.batch_shape.rank == 0:
            return matrices
        return stacked_alike([matrices, self._filled(0, 0, 0)])[0]

    def _indexed(self, index: Any) -> Any:
        chosen = index.apply(self._filled(0, 0), 1)  # no elements, but the batch's axes
        return type(self)(**self.parameters | {"batch_shape": tf.shape(chosen)[:-1]})

    def _eigvals(self) -> Any:
        return self._diag_part()

    def _assert_self_adjoint(self) -> Any:
        return tf.no_op()


@export("linalg.LinearOperatorIdentity")
@make_composite_tensor
class LinearOperatorIdentity(_Constant):
    """Identity matrices."""

    _other_fields = ("num_rows", "batch_shape", "dtype", "assert_proper_shapes")

    def __init__(
        self,
        num_rows: Any,
        batch_shape: Any = None,
        dtype: Any = None,
        is_non_singular: Hint = True,
        is_self_adjoint: Hint = True,
        is_positive_definite: Hint = True,
        is_square: Hint = True,
        assert_proper_shapes: bool = False,
        name: str = "LinearOperatorIdentity",
    ) -> None:
        description = described(locals(), "An identity operator", **dict.fromkeys(HINTS, True))
        super().__init__(dtype or dtypes.float32, **description)
        self._set_sides(num_rows, None, assert_proper_shapes)
        self._set_batch(batch_shape)

    def _matmul(self, x: Any, adjoint: bool = False, adjoint_arg: bool = False) -> Any:
        return self._over_batch(adjoint_if(adjoint_arg, x))

    def _solve(self, rhs: Any, adjoint: bool = False, adjoint_arg: bool = False) -> Any:
        return self._matmul(rhs, adjoint, adjoint_arg)

    def _linop_matmul(self, left_operator: Any, right_operator: Any) -> Any:
        return right_operator

    _linop_solve = _linop_matmul

    def _linop_inverse(self) -> Any:
        return self

    _linop_cholesky = _linop_inverse

    def _determinant(self) -> Any:
        return self._filled(1)

    _cond = _determinant

    def _log_abs_determinant(self) -> Any:
        return self._filled(0)

    def _trace(self) -> Any:
        return self._filled(self._num_rows)

    def _diag_part(self) -> Any:
        return self._filled(1, self._num_rows)

    def _add_to_tensor(self, x: Any) -> Any:
        return self._over_batch(tf.linalg.set_diag(x, tf.linalg.diag_part(x) + 1))

    def _assert_non_singular(self) -> Any:
        return tf.no_op()

    _assert_positive_definite = _assert_non_singular


@export("linalg.LinearOperatorZeros")
@make_composite_tensor
class LinearOperatorZeros(_Constant):
    """Matrices of zeros. For oblong ones, pass `is_square=False` and `is_self_adjoint=False`."""

    _other_fields = ("num_rows", "num_columns", "batch_shape", "dtype", "assert_proper_shapes")

    def __init__(
        self,
        num_rows: Any,
        num_columns: Any = None,
        batch_shape: Any = None,
        dtype: Any = None,
        is_non_singular: Hint = False,
        is_self_adjoint: Hint = True,
        is_positive_definite: Hint = False,
        is_square: Hint = True,
        assert_proper_shapes: bool = False,
        name: str = "LinearOperatorZeros",
    ) -> None:
        description = described(
            locals(),
            "A zero operator",
            is_non_singular=False,
            is_positive_definite=False,
            is_self_adjoint=is_square or None,
        )
        super().__init__(dtype or dtypes.float32, **description)
        self._set_sides(num_rows, num_columns, assert_proper_shapes)
        self._set_batch(batch_shape)
        if is_square and self.range_dimension != self.domain_dimension:
            raise ValueError(
                f"is_square=True was given, but num_rows != num_columns in the shape {self.shape}."
            )

    def _matmul(self, x: Any, adjoint: bool = False, adjoint_arg: bool = False) -> Any:
        rows, columns = (
            self._num_columns if adjoint else self._num_rows,
            size_of(x, -2 if adjoint_arg else -1),
        )
        return self._over_batch(tf.zeros(extended(leading_shape(x, 2), rows, columns), self.dtype))

    def _linop_matmul(self, left_operator: Any, right_operator: Any) -> Any:
        if not (left_operator.is_square and right_operator.is_square):
            raise ValueError("A product with `LinearOperatorZeros` cannot have non-square factors.")
        return left_operator

    def _trace(self) -> Any:
        return self._filled(0)

    _determinant = _trace

    def _diag_part(self) -> Any:
        return self._filled(0, tf.minimum(self._num_rows, self._num_columns))

    def _add_to_tensor(self, x: Any) -> Any:
        return self._over_batch(x)

    def _assert_non_singular(self) -> Any:
        raise errors.fail(errors.InvalidArgumentError, "A zero operator is non-invertible.")

    def _assert_positive_definite(self) -> Any:
        raise errors.fail(errors.InvalidArgumentError, "A zero operator is non-positive definite.")
