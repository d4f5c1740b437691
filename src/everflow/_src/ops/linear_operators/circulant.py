"""Convolutions as operators, applied through the Fourier transform."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any, ClassVar

import numpy as np

import everflow as tf
from everflow._src.core import dtypes
from everflow._src.core.conversion import convert_to_tensor
from everflow._src.core.exports import export
from everflow._src.ops.families import conj
from everflow._src.ops.linear_operators.diagonal import Spectral, cast_values
from everflow._src.ops.linear_operators.hints import (
    Hint,
    commuting_hints,
    described,
)
from everflow._src.ops.linear_operators.parts import (
    Assembled,
    Measure,
    as_part,
    dynamic_size,
    product,
    static_size,
)
from everflow._src.ops.linear_operators.spec import make_composite_tensor
from everflow._src.ops.stacks import (
    adjoint_if,
    regrouped,
    size_of,
    stacked_alike,
)


def _complex(x: Any) -> Any:
    if x.dtype.is_complex:
        return x
    return tf.cast(x, dtypes.complex128 if x.dtype is dtypes.float64 else dtypes.complex64)


def _transforms(depth: int) -> tuple[Any, Any]:
    suffix = "" if depth == 1 else f"{depth}d"
    return getattr(tf.signal, f"fft{suffix}"), getattr(tf.signal, f"ifft{suffix}")


class _Circulant(Spectral):
    """The columns that it acts on are grids of `block_shape`, flattened."""

    _block_depth: int
    _values_name = "Spectrum"
    _other_fields = ("input_output_dtype",)

    def _set_spectrum(self, scope: dict[str, Any]) -> None:
        description = described(scope, "A circulant operator", is_square=True)
        self._spectrum = as_part(scope["spectrum"], "spectrum", self._block_depth)
        self._set_up(self._spectrum, scope["input_output_dtype"], description)

    @property
    def _part_ranks(self) -> dict[str, int]:
        return {"spectrum": self._block_depth}

    @property
    def spectrum(self) -> Any:
        return self._spectrum

    @property
    def block_depth(self) -> int:
        """The number of axes of the grid."""
        return self._block_depth

    @property
    def block_shape(self) -> Any:
        return self._spectrum.shape[-self._block_depth :]

    def block_shape_tensor(self) -> Any:
        return tf.stack(self._grid(dynamic_size))

    def _grid(self, measure: Measure) -> list[Any]:
        return [measure(self._spectrum, axis) for axis in range(-self._block_depth, 0)]

    def _sides(self, measure: Measure) -> list[Any]:
        return [product(self._grid(measure))] * 2

    def _like(self, values: Any, **hints: Any) -> Any:
        kind = (LinearOperatorCirculant, LinearOperatorCirculant2D, LinearOperatorCirculant3D)
        return kind[self._block_depth - 1](values, self.dtype, **hints)

    def _scaled(self, x: Any, scale: Callable[[Any, Any], Any], adjoint: bool) -> Any:
        depth, spectrum = self._block_depth, _complex(self._values())
        forward, inverse = _transforms(depth)
        grids = regrouped(
            tf.linalg.matrix_transpose(tf.cast(x, spectrum.dtype)), 1, *self._grid(dynamic_size)
        )
        gains = tf.expand_dims(conj(spectrum) if adjoint else spectrum, -depth - 1)
        rows = regrouped(inverse(scale(forward(grids), gains)), depth, size_of(x, -2))
        return cast_values(tf.linalg.matrix_transpose(rows), self.dtype)

    def _combined(self, other: Any, scale: Callable[[Any, Any], Any]) -> Any:
        if not isinstance(other, _Circulant) or other.block_depth != self._block_depth:
            return None
        if not self.block_shape.is_compatible_with(other.block_shape):
            return None
        theirs, ours = other._values(), self._values()
        if theirs.dtype is not ours.dtype:
            theirs, ours = _complex(theirs), _complex(ours)
        return self._like(scale(theirs, ours), **commuting_hints(self, other))

    def _eigvals(self) -> Any:
        return regrouped(self._values(), self._block_depth, self._sides(dynamic_size)[0])

    def _diag_part(self) -> Any:
        size = self._sides(dynamic_size)[0]
        return self._filled(tf.expand_dims(self._trace(), -1) / tf.cast(size, self.dtype), size)

    def _complex_kernel(self) -> Any:
        return _transforms(self._block_depth)[1](_complex(self._values()))

    def convolution_kernel(self, name: str = "convolution_kernel") -> Any:
        """The first column as a grid: the inverse transform of the spectrum."""
        with self._name_scope(name):
            return cast_values(self._complex_kernel(), self.dtype)

    def assert_hermitian_spectrum(self, name: str = "assert_hermitian_spectrum") -> Any:
        """Raises InvalidArgumentError unless the matrices are real, to within rounding."""
        with self._name_scope(name):
            kernel = self._complex_kernel()
            real = kernel.dtype.real_dtype
            rounding = float(np.finfo(real.numpy).eps) * tf.cast(self.domain_dimension_tensor(), real)
            limit = rounding * tf.maximum(tf.reduce_max(tf.abs(kernel)), 1)
            return tf.debugging.assert_less(
                tf.abs(tf.math.imag(kernel)), limit, "The spectrum was not Hermitian."
            )


@export("linalg.LinearOperatorCirculant")
@make_composite_tensor
class LinearOperatorCirculant(_Circulant):
    """Circular convolution with the kernel whose Fourier transform is `spectrum`."""

    _block_depth = 1

    def __init__(
        self,
        spectrum: Any,
        input_output_dtype: Any = dtypes.complex64,
        is_non_singular: Hint = None,
        is_self_adjoint: Hint = None,
        is_positive_definite: Hint = None,
        is_square: Hint = True,
        name: str = "LinearOperatorCirculant",
    ) -> None:
        self._set_spectrum(locals())


@export("linalg.LinearOperatorCirculant2D")
@make_composite_tensor
class LinearOperatorCirculant2D(_Circulant):
    """Circular convolution over two axes."""

    _block_depth = 2

    def __init__(
        self,
        spectrum: Any,
        input_output_dtype: Any = dtypes.complex64,
        is_non_singular: Hint = None,
        is_self_adjoint: Hint = None,
        is_positive_definite: Hint = None,
        is_square: Hint = True,
        name: str = "LinearOperatorCirculant2D",
    ) -> None:
        self._set_spectrum(locals())


@export("linalg.LinearOperatorCirculant3D")
@make_composite_tensor
class LinearOperatorCirculant3D(_Circulant):
    """Circular convolution over three axes."""

    _block_depth = 3

    def __init__(
        self,
        spectrum: Any,
        input_output_dtype: Any = dtypes.complex64,
        is_non_singular: Hint = None,
        is_self_adjoint: Hint = None,
        is_positive_definite: Hint = None,
        is_square: Hint = True,
        name: str = "LinearOperatorCirculant3D",
    ) -> None:
        self._set_spectrum(locals())


@export("linalg.LinearOperatorToeplitz")
@make_composite_tensor
class LinearOperatorToeplitz(Assembled):
    """Square matrices with constant diagonals, from their first column and row. The corner is `col`'s."""

    _part_ranks: ClassVar = {"col": 1, "row": 1}

    def __init__(
        self,
        col: Any,
        row: Any,
        is_non_singular: Hint = None,
        is_self_adjoint: Hint = None,
        is_positive_definite: Hint = None,
        is_square: Hint = None,
        name: str = "LinearOperatorToeplitz",
    ) -> None:
        description = described(locals(), "A Toeplitz operator", is_square=True)
        self._col, self._row = as_part(col, "col", 1), as_part(row, "row", 1)
        if static_size(self._col, -1) != static_size(self._row, -1):
            raise ValueError(
                f"`col` and `row` must be equally long, got {self._col.shape} and {self._row.shape}."
            )
        super().__init__(self._row.dtype, **description)

    @property
    def col(self) -> Any:
        return self._col

    @property
    def row(self) -> Any:
        return self._row

    def _sides(self, measure: Measure) -> list[Any]:
        return [measure(self._row if self._col.shape[-1] is None else self._col, -1)] * 2

    def _cycle(self) -> Any:
        """The first column of a circulant matrix of twice the size, whose corner is this one."""
        col, row = stacked_alike([convert_to_tensor(self._col), convert_to_tensor(self._row)], 1)
        return tf.concat([col, tf.zeros_like(col[..., :1]), row[..., :0:-1]], -1)

    def _matmul(self, x: Any, adjoint: bool = False, adjoint_arg: bool = False) -> Any:
        x = adjoint_if(adjoint_arg, x)
        around = LinearOperatorCirculant(tf.signal.fft(_complex(self._cycle())), self.dtype)
        return around.matmul(tf.concat([x, tf.zeros_like(x)], -2), adjoint)[..., : size_of(x, -2), :]

    def _to_dense(self) -> Any:
        size = self._sides(dynamic_size)[0]
        steps = tf.range(size)
        return tf.gather(self._cycle(), (steps[:, None] - steps) % (2 * size), axis=-1)

    def _diag_part(self) -> Any:
        return self._filled(convert_to_tensor(self._col)[..., :1], self._sides(dynamic_size)[0])
