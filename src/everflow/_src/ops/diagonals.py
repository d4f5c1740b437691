"""Diagonals and bands of matrices."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

import everflow as tf
from everflow._src.core import dtypes
from everflow._src.core.conversion import convert_to_tensor
from everflow._src.core.exports import export
from everflow._src.core.lowering import Batch, require
from everflow._src.core.op import Op
from everflow._src.core.overloads import overloadable
from everflow._src.core.shapes import TensorShape
from everflow._src.core.static import static_value
from everflow._src.core.tensor import Tensor
from everflow._src.ops.array_rules import as_index, check_scalar, scalar, shape_of, static_int, zero_of
from everflow._src.ops.families import INDEX, INEXACT

_ALIGNMENTS = ("LEFT_RIGHT", "RIGHT_LEFT", "LEFT_LEFT", "RIGHT_RIGHT")


def _same_on_each(op: Op, count: int) -> None:
    """Gives an op on batches of matrices its batching rule, for when only its first inputs are mapped."""

    @op.rule("batch")
    def batched(batch: Batch, *inputs: Tensor, **attrs: Any) -> Any:
        if any(batch.mapped[count:]):
            return NotImplemented
        return op(*map(batch.stacked, range(count)), *inputs[count:], **attrs)


def _matrix_dims(dims: Sequence[Any]) -> tuple[Any, Any]:
    if len(dims) < 2:
        raise ValueError(f"the input must be a matrix or a batch of them, got shape {tuple(dims)}.")
    return dims[-2], dims[-1]


def _zero(tensor: Tensor) -> Tensor:
    return scalar(0, tensor.dtype)


def _band_part(xp: Any, value: Any, num_lower: Any, num_upper: Any) -> Any:
    rows, columns = _matrix_dims(value.shape)
    check_scalar(num_lower, "num_lower")
    check_scalar(num_upper, "num_upper")
    require(
        xp,
        (num_lower <= rows) & (num_upper <= columns),
        lambda: (
            f"a band of {num_lower} below and {num_upper} above is wider than a {rows} by {columns} matrix."
        ),
    )
    row, column = xp.arange(rows)[:, None], xp.arange(columns)
    first, last = (
        xp.where(num_lower < 0, 0, row - num_lower),
        xp.where(num_upper < 0, columns, row + num_upper),
    )
    return xp.where((column >= first) & (column <= last), value, zero_of(value.dtype))


MatrixBandPart: Op = Op(
    "MatrixBandPart",
    "input: T, num_lower: Tindex, num_upper: Tindex -> band: T",
    types={"Tindex": INDEX},
    kernel=_band_part,
    shape=lambda x, num_lower, num_upper: x.shape.with_rank_at_least(2),
    grad={"input": lambda g, num_lower, num_upper: MatrixBandPart(g, num_lower, num_upper)},
)
_same_on_each(MatrixBandPart, 1)


class _Band(NamedTuple):
    """The diagonals from `low` to `high`, packed as rows, the highest first. 0 is the main diagonal."""

    low: int
    high: int

    @classmethod
    def of(cls, k: Any) -> _Band:
        if k.ndim > 1 or k.size not in (1, 2) or k.flat[0] > k.flat[-1]:
            raise ValueError(f"`k` must be one diagonal, or the lowest and the highest of a band, got {k}.")
        return cls(int(k.flat[0]), int(k.flat[-1]))

    def packed_dims(self, rows: int | None, columns: int | None) -> list[Any]:
        length = None
        if rows is not None and columns is not None:
            if any(offset and not -rows < offset < columns for offset in self):
                raise ValueError(
                    f"diagonals {self.low} to {self.high} are not all in a {rows} by {columns} matrix."
                )
            length = min(rows + min(self.high, 0), columns - max(self.low, 0))
        return [length] if self.low == self.high else [self.high - self.low + 1, length]

    def places(self, rows: int, columns: int, align: str) -> tuple[Any, Any, Any]:
        """Which packed elements lie in the matrix, and the row and column of each of those."""
        if align not in _ALIGNMENTS:
            raise ValueError(f"`align` must be one of {', '.join(_ALIGNMENTS)}, got {align!r}.")
        dims = self.packed_dims(rows, columns)
        offsets = np.arange(self.high, self.low - 1, -1)[:, None]
        first_row, first_column = np.maximum(-offsets, 0), np.maximum(offsets, 0)
        lengths = np.minimum(rows - first_row, columns - first_column)
        is_left = ((offsets >= 0) & align.startswith("LEFT")) | ((offsets <= 0) & align.endswith("LEFT"))
        steps = np.arange(dims[-1]) - np.where(is_left, 0, dims[-1] - lengths)
        inside = (steps >= 0) & (steps < lengths)
        return np.nonzero(inside.reshape(dims)), (first_row + steps)[inside], (first_column + steps)[inside]

    def matrix_dims(self, packed: Sequence[Any], rows: int | None, columns: int | None) -> list[Any]:
        """The shape of the matrices with these diagonals. A size of -1 is worked out."""
        packed_rank = 1 if self.low == self.high else 2
        if len(packed) < packed_rank or (
            packed_rank == 2 and packed[-2] not in (None, self.high - self.low + 1)
        ):
            raise ValueError(
                f"a tensor of shape {tuple(packed)} cannot hold diagonals {self.low} to {self.high}."
            )
        if packed[-1] is None or rows is None or columns is None:
            return [*packed[:-packed_rank], *[None if size == -1 else size for size in (rows, columns)]]
        least = packed[-1] - min(self.high, 0), packed[-1] + max(self.low, 0)
        if rows == columns == -1:
            rows = columns = max(least)
        rows, columns = least[0] if rows == -1 else rows, least[1] if columns == -1 else columns
        if min(rows - least[0], columns - least[1]) != 0:
            raise ValueError(
                f"the diagonals need {least[0]} rows or {least[1]} columns, got {rows} by {columns}."
            )
        return [*packed[:-packed_rank], rows, columns]


def _with_items(xp: Any, array: Any, places: tuple[Any, ...], items: Any) -> Any:
    """`array` with `items` at `places` in its last axes. A NumPy array is changed in place."""
    if xp is not np:
        return xp.asarray(array).at[(..., *places)].set(items)
    array[(..., *places)] = items
    return array


def _set_band(xp: Any, matrices: Any, diagonal: Any, k: Any, align: str) -> Any:
    band, (rows, columns) = _Band.of(k), _matrix_dims(matrices.shape)
    wanted = (*matrices.shape[:-2], *band.packed_dims(rows, columns))
    if diagonal.shape != wanted:
        raise ValueError(
            f"matrices of shape {matrices.shape} need diagonals of shape {wanted}, got {diagonal.shape}."
        )
    packed, row, column = band.places(rows, columns, align)
    return _with_items(xp, matrices, (row, column), diagonal[(..., *packed)])


MatrixDiagV3 = Op(
    "MatrixDiagV3",
    "diagonal: T, k: int32, num_rows: int32, num_cols: int32, padding_value: T -> output: T",
    defaults={"align": "RIGHT_LEFT"},
    static=["k", "num_rows", "num_cols"],
    grad={"diagonal": lambda g, k, align: MatrixDiagPartV3(g, k, _zero(g), align=align)},
)
_same_on_each(MatrixDiagV3, 1)


@MatrixDiagV3.rule("kernel")
def _matrix_diag(
    xp: Any, diagonal: Any, k: Any, num_rows: Any, num_cols: Any, padding: Any, align: str
) -> Any:
    dims = _Band.of(k).matrix_dims(diagonal.shape, num_rows.item(), num_cols.item())
    return _set_band(xp, xp.full(dims, padding, diagonal.dtype), diagonal, k, align)


@MatrixDiagV3.rule("shape")
def _matrix_diag_shape(
    diagonal: Tensor, k: Tensor, num_rows: Tensor, num_cols: Tensor, padding: Tensor, align: str
) -> Any:
    if diagonal.shape.rank is None or static_value(k) is None:
        return None
    return _Band.of(static_value(k)).matrix_dims(
        diagonal.shape.as_list(), static_int(num_rows), static_int(num_cols)
    )


MatrixDiagPartV3: Op = Op(
    "MatrixDiagPartV3",
    "input: T, k: int32, padding_value: T -> diagonal: T",
    defaults={"align": "RIGHT_LEFT"},
    static=["k"],
)
_same_on_each(MatrixDiagPartV3, 1)


@MatrixDiagPartV3.rule("kernel")
def _matrix_diag_part(xp: Any, value: Any, k: Any, padding: Any, align: str) -> Any:
    band, (rows, columns) = _Band.of(k), _matrix_dims(value.shape)
    packed, row, column = band.places(rows, columns, align)
    items = value[..., row, column]
    if band.low == band.high:
        return items
    blank = xp.full((*value.shape[:-2], *band.packed_dims(rows, columns)), padding, value.dtype)
    return _with_items(xp, blank, packed, items)


@MatrixDiagPartV3.rule("shape")
def _matrix_diag_part_shape(x: Tensor, k: Tensor, *others: Tensor, align: str) -> TensorShape:
    if x.shape.rank is None or static_value(k) is None:
        return TensorShape(None)
    return x.shape[:-2].concatenate(_Band.of(static_value(k)).packed_dims(*_matrix_dims(x.shape.as_list())))


def _matrix_diag_part_grad(g: Tensor, input_like: Tensor, k: Tensor, align: str) -> Any:
    dims = shape_of(input_like)
    return MatrixDiagV3(g, k, dims[-2], dims[-1], _zero(g), align=align)


MatrixDiagPartV3.grad = {"input": _matrix_diag_part_grad}


def _without_diagonal(g: Tensor, diagonal_like: Tensor, k: Tensor, align: str) -> Any:
    return MatrixSetDiagV3(g, tf.zeros(shape_of(diagonal_like), g.dtype), k, align=align)


MatrixSetDiagV3: Op = Op(
    "MatrixSetDiagV3",
    "input: T, diagonal: T, k: int32 -> output: T",
    defaults={"align": "RIGHT_LEFT"},
    kernel=lambda xp, value, diagonal, k, align: _set_band(xp, xp.array(value), diagonal, k, align),
    static=["k"],
    grad={
        "input": _without_diagonal,
        "diagonal": lambda g, k, align: MatrixDiagPartV3(g, k, _zero(g), align=align),
    },
)
_same_on_each(MatrixSetDiagV3, 2)


@MatrixSetDiagV3.rule("shape")
def _matrix_set_diag_shape(x: Tensor, diagonal: Tensor, k: Tensor, align: str) -> Any:
    _matrix_diag_part_shape(x, k, align=align).assert_is_compatible_with(diagonal.shape)
    return x.shape


def _half(shape: TensorShape) -> TensorShape:
    if shape.rank is None:
        return shape
    half = shape.rank // 2
    if not half or not shape[:half].is_compatible_with(shape[half:]):
        raise ValueError(f"the input's shape must be one shape twice over, got {shape}.")
    return shape[:half].merge_with(shape[half:])


def _tensor_diag_part(xp: Any, value: Any) -> Any:
    dims = _half(TensorShape(value.shape)).as_list()
    return xp.diagonal(value.reshape(math.prod(dims), math.prod(dims))).reshape(dims)


def _tensor_diag(xp: Any, diagonal: Any) -> Any:
    if not diagonal.ndim:
        raise ValueError("the diagonal must have at least one axis, got a scalar.")
    return xp.diag(diagonal.ravel()).reshape(diagonal.shape * 2)


Diag: Op = Op(
    "Diag",
    "diagonal: T -> output: T",
    types={"T": INEXACT | INDEX},
    kernel=_tensor_diag,
    shape=lambda diagonal: diagonal.shape.with_rank_at_least(1).concatenate(diagonal.shape),
    grad=lambda g: DiagPart(g),
)

DiagPart: Op = Op(
    "DiagPart",
    "input: T -> diagonal: T",
    types={"T": INEXACT | INDEX},
    kernel=_tensor_diag_part,
    shape=lambda x: _half(x.shape),
    grad=lambda g: Diag(g),
)


@export("linalg.band_part")
def band_part(input: Any, num_lower: Any, num_upper: Any, name: str | None = None) -> Any:
    """Matrices that are zero outside a band around the diagonal. A negative width keeps that whole side."""
    return MatrixBandPart(input, num_lower, num_upper, name=name)


def _padding(value: Any, tensor: Tensor) -> Any:
    return _zero(tensor) if type(value) is int and value == 0 else value


@export("linalg.diag")
def diag(
    diagonal: Any,
    name: str | None = "diag",
    k: Any = 0,
    num_rows: Any = -1,
    num_cols: Any = -1,
    padding_value: Any = 0,
    align: str = "RIGHT_LEFT",
) -> Any:
    """Matrices with the given diagonal `k`, or band of diagonals `k[0]` to `k[1]`, and padding elsewhere."""
    diagonal = convert_to_tensor(diagonal)
    sizes = map(as_index, (k, num_rows, num_cols))
    return MatrixDiagV3(diagonal, *sizes, _padding(padding_value, diagonal), align=align, name=name)


@export("linalg.diag_part")
@overloadable
def diag_part(
    input: Any, name: str | None = "diag_part", k: Any = 0, padding_value: Any = 0, align: str = "RIGHT_LEFT"
) -> Any:
    """The diagonal `k` of each matrix, or its diagonals `k[0]` to `k[1]` padded to one length."""
    input = convert_to_tensor(input)
    return MatrixDiagPartV3(input, as_index(k), _padding(padding_value, input), align=align, name=name)


@export("linalg.set_diag")
def set_diag(
    input: Any, diagonal: Any, name: str | None = "set_diag", k: Any = 0, align: str = "RIGHT_LEFT"
) -> Any:
    """The matrices with their diagonal `k`, or band of diagonals `k[0]` to `k[1]`, replaced."""
    return MatrixSetDiagV3(input, diagonal, as_index(k), align=align, name=name)


@export("linalg.tensor_diag")
def tensor_diag(diagonal: Any, name: str | None = None) -> Any:
    """A tensor of twice the rank with `diagonal[i...]` at `[i..., i...]` and zeros elsewhere."""
    return Diag(diagonal, name=name)


@export("linalg.tensor_diag_part")
def tensor_diag_part(input: Any, name: str | None = None) -> Any:
    """The elements `[i..., i...]` of a tensor whose shape is one shape twice over."""
    return DiagPart(input, name=name)


@export("eye", "linalg.eye")
def eye(
    num_rows: Any,
    num_columns: Any = None,
    batch_shape: Any = None,
    dtype: Any = dtypes.float32,
    name: str | None = None,
) -> Any:
    """Ones on the diagonal and zeros elsewhere, repeated over `batch_shape`."""
    sizes = [as_index(size) for size in (num_rows, num_rows if num_columns is None else num_columns)]
    if not all(size.dtype.is_integer for size in sizes):
        raise TypeError(
            f"`num_rows` and `num_columns` must be integers, got {num_rows!r} and {num_columns!r}."
        )
    rows, columns = (tf.cast(size, dtypes.int32) for size in sizes)
    dims = tf.reshape(tf.minimum(rows, columns), as_index([1]))
    if batch_shape is not None:
        dims = tf.concat([tf.cast(as_index(batch_shape), dtypes.int32), dims], 0)
    return diag(tf.ones(dims, dtype), name or "eye", 0, rows, columns)
