"""Block matrices of operators. They also act on a list with a tensor for each block, and then give a list."""

from __future__ import annotations

import abc
from collections.abc import Callable, Iterable
from typing import Any, ClassVar

import everflow as tf
from everflow._src.core.conversion import convert_to_tensor
from everflow._src.core.exports import export
from everflow._src.ops.linear_operators.base import LinearOperator
from everflow._src.ops.linear_operators.hints import (
    Hint,
    all_of,
    described,
    hints_of,
    product_hints,
)
from everflow._src.ops.linear_operators.parts import (
    Assembled,
    Measure,
    as_operators,
    dynamic_size,
    product,
    total,
)
from everflow._src.ops.linear_operators.products import Factorwise
from everflow._src.ops.linear_operators.spec import make_composite_tensor
from everflow._src.ops.stacks import (
    adjoint_if,
    size_of,
    stacked_alike,
)


def _joined(pieces: list[Any], rank: int) -> Any:
    """Vectors or matrices, one below the other."""
    return tf.concat(stacked_alike(pieces, rank), -rank)


class _Blocks(Assembled):
    """Blocks on and below the diagonal."""

    @abc.abstractmethod
    def _grid(self) -> dict[tuple[int, int], Any]:
        """The blocks that are not zero, by row and column."""

    def _diagonal(self) -> list[Any]:
        return [block for (row, column), block in self._grid().items() if row == column]

    def _square_diagonal(self, what: str) -> list[Any]:
        if any(block.is_square is False for block in self._diagonal()):
            raise NotImplementedError(f"`{what}` is not implemented for blocks that are not square.")
        return self._diagonal()

    def _sides(self, measure: Measure) -> list[Any]:
        return [sum(measure(block, axis) for block in self._diagonal()) for axis in (-2, -1)]

    def _is_blockwise(self, value: Any, side: int, axis: int) -> bool:
        """Whether `value` lists a piece for each block, rather than the rows of one tensor."""
        sizes = [block.shape[side] for block in self._diagonal()]
        if not isinstance(value, list | tuple) or len(value) != len(sizes):
            return False
        if not any(isinstance(item, list | tuple) for item in value):
            return not all(isinstance(item, int | float | complex) for item in value)
        shapes = [convert_to_tensor(item).shape for item in value]
        if any(shape.rank is not None and shape.rank < -axis for shape in shapes):
            return False
        given = [shape[axis] for shape in shapes]
        if len(set(given)) > 1:
            return True
        if len(sizes) > 1 and set(sizes) == {None}:
            raise ValueError(
                "This nested list is ambiguous: pass one tensor, or a list with one for each block."
            )
        return set(sizes) - {None} == set(given)

    def _operand(self, value: Any, side: int, axis: int) -> Any:
        if not self._is_blockwise(value, side, axis):
            return super()._operand(value, side, axis)
        return [
            piece if isinstance(piece, LinearOperator) else block._operand(piece, side, axis)
            for block, piece in zip(self._diagonal(), value, strict=True)
        ]

    def _as_columns(self, method: Callable[..., Any], vectors: Any, adjoint: bool) -> Any:
        if not isinstance(vectors, list):
            return super()._as_columns(method, vectors, adjoint)
        columns = [tf.expand_dims(vector, -1) for vector in vectors]
        return [tf.squeeze(column, -1) for column in method(columns, adjoint=adjoint)]

    def _pieces(self, x: Any, side: int, adjoint_arg: bool) -> list[Any]:
        if isinstance(x, list):
            return [adjoint_if(adjoint_arg, piece) for piece in x]
        sizes = [dynamic_size(block, side) for block in self._diagonal()]
        return list(tf.split(adjoint_if(adjoint_arg, x), sizes, -2))

    def _row(self, index: int, adjoint: bool) -> dict[int, Any]:
        """The blocks that make a row, of this operator or of its adjoint, by column."""
        grid = self._grid()
        return {place[not adjoint]: block for place, block in grid.items() if place[bool(adjoint)] == index}

    def _matmul(self, x: Any, adjoint: bool = False, adjoint_arg: bool = False) -> Any:
        pieces = self._pieces(x, -2 if adjoint else -1, adjoint_arg)
        results = []
        for index in range(len(pieces)):
            terms = [
                block.matmul(pieces[j], adjoint=adjoint) for j, block in self._row(index, adjoint).items()
            ]
            results.append(terms[0] if len(terms) == 1 else total(terms))
        return results if isinstance(x, list) else _joined(results, 2)

    def _solve(self, rhs: Any, adjoint: bool = False, adjoint_arg: bool = False) -> Any:
        pieces = self._pieces(rhs, -1, adjoint_arg)
        for index in range(len(pieces))[:: -1 if adjoint else 1]:
            row = self._row(index, adjoint)
            pivot, rest = row.pop(index), pieces[index]
            for solved, block in row.items():
                rest = rest - block.matmul(pieces[solved], adjoint=adjoint)
            pieces[index] = pivot.solve(rest, adjoint=adjoint)
        return pieces if isinstance(rhs, list) else _joined(pieces, 2)

    def _determinant(self) -> Any:
        return self._filled(product(block.determinant() for block in self._diagonal()))

    def _log_abs_determinant(self) -> Any:
        logarithm = total(block.log_abs_determinant() for block in self._diagonal())
        return tf.broadcast_to(logarithm, self.batch_shape_tensor())

    def _trace(self) -> Any:
        return self._filled(total(block.trace() for block in self._square_diagonal("trace")))

    def _diag_part(self) -> Any:
        joined = _joined([block.diag_part() for block in self._square_diagonal("diag_part")], 1)
        return self._filled(joined, size_of(joined, -1))

    def _eigvals(self) -> Any:
        joined = _joined([block._eigvals() for block in self._square_diagonal("eigvals")], 1)
        return self._filled(joined, size_of(joined, -1))

    def _to_dense(self) -> Any:
        grid, diagonal = self._grid(), self._diagonal()

        def dense(row: int, column: int) -> Any:
            if (row, column) in grid:
                return grid[row, column].to_dense()
            return tf.zeros([dynamic_size(diagonal[row], -2), dynamic_size(diagonal[column], -1)], self.dtype)

        places = range(len(diagonal))
        return _joined([tf.concat(stacked_alike([dense(i, j) for j in places]), -1) for i in places], 2)


@export("linalg.LinearOperatorBlockDiag")
@make_composite_tensor
class LinearOperatorBlockDiag(_Blocks, Factorwise):
    """The matrices with `operators` along the diagonal."""

    def __init__(
        self,
        operators: Iterable[Any],
        is_non_singular: Hint = None,
        is_self_adjoint: Hint = None,
        is_positive_definite: Hint = None,
        is_square: Hint = True,
        name: str | None = None,
    ) -> None:
        self._set_factors(locals(), "The direct sum", "_ds_")

    def _like(self, operators: list[Any], **hints: Any) -> Any:
        return LinearOperatorBlockDiag(operators, **{"is_square": None} | hints)

    def _grid(self) -> dict[tuple[int, int], Any]:
        return {(index, index): block for index, block in enumerate(self._operators)}

    def _block_by_block(self, method: str, other: Any) -> Any:
        if len(self._operators) != len(other.operators):
            raise ValueError(f"`{method}` of two block diagonal operators needs the same number of blocks.")
        pairs = zip(self._operators, other.operators, strict=True)
        return self._like(
            [getattr(ours, method)(theirs) for ours, theirs in pairs], **product_hints(self, other)
        )

    def _linop_matmul(self, left_operator: Any, right_operator: Any) -> Any:
        if isinstance(right_operator, LinearOperatorBlockDiag):
            return self._block_by_block("matmul", right_operator)
        return super()._linop_matmul(left_operator, right_operator)

    def _linop_solve(self, left_operator: Any, right_operator: Any) -> Any:
        if isinstance(right_operator, LinearOperatorBlockDiag):
            return self._block_by_block("solve", right_operator)
        return super()._linop_solve(left_operator, right_operator)

    def _assert_positive_definite(self) -> Any:
        return tf.group([block.assert_positive_definite() for block in self._operators])


def _negated_sum(terms: list[Any]) -> Any:
    if all(isinstance(term, tf.linalg.LinearOperatorDiag) for term in terms):
        return tf.linalg.LinearOperatorDiag(-total(term.diag for term in terms))
    return tf.linalg.LinearOperatorFullMatrix(-total(term.to_dense() for term in terms))


@export("linalg.LinearOperatorBlockLowerTriangular")
@make_composite_tensor
class LinearOperatorBlockLowerTriangular(_Blocks):
    """Row `i` of blocks starts with the `i + 1` in `operators[i]`, of which the last is square."""

    _part_ranks: ClassVar = {"operators": 0}

    def __init__(
        self,
        operators: Iterable[Iterable[Any]],
        is_non_singular: Hint = None,
        is_self_adjoint: Hint = None,
        is_positive_definite: Hint = None,
        is_square: Hint = None,
        name: str = "LinearOperatorBlockLowerTriangular",
    ) -> None:
        scope = dict(locals())
        self._operators = [as_operators(row) for row in operators]
        dtype = as_operators([block for row in self._operators for block in row])[0].dtype
        for index, row in enumerate(self._operators):
            if len(row) != index + 1:
                raise ValueError(
                    f"Row {index} of `operators` must contain {index + 1} blocks, got {len(row)}."
                )
            if row[-1].is_square is False:
                raise ValueError(
                    f"The blocks on the diagonal must be square, got {row[-1].shape} in row {index}."
                )
        diagonal = self._diagonal()
        for (i, j), block in self._grid().items():
            if not block.shape[-2:].is_compatible_with([diagonal[i].shape[-2], diagonal[j].shape[-1]]):
                raise ValueError(
                    f"The dimensions of `operators[{i}][{j}]`, {block.shape}, must be the same "
                    f"as those of the diagonal's blocks in its row and column."
                )
        is_invertible = all_of(block.is_non_singular for block in diagonal)
        subject = "A block triangular operator with this diagonal"
        super().__init__(dtype, **described(scope, subject, is_square=True, is_non_singular=is_invertible))

    @property
    def operators(self) -> list[list[Any]]:
        return self._operators

    def _grid(self) -> dict[tuple[int, int], Any]:
        return {(i, j): block for i, row in enumerate(self._operators) for j, block in enumerate(row)}

    def _linop_inverse(self) -> Any:
        inverse: list[list[Any]] = []
        for i, row in enumerate(self._operators):
            pivot = row[i].inverse()
            sums = [_negated_sum([row[k] @ inverse[k][j] for k in range(j, i)]) for j in range(i)]
            inverse.append([*(pivot @ block for block in sums), pivot])
        return LinearOperatorBlockLowerTriangular(inverse, **hints_of(self))

    def _assert_non_singular(self) -> Any:
        return tf.group([block.assert_non_singular() for block in self._diagonal()])
