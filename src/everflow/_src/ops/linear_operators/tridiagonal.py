"""Tridiagonal matrices as operators."""

from __future__ import annotations

from typing import Any

import everflow as tf
from everflow._src.core.conversion import convert_to_tensor
from everflow._src.core.exports import export
from everflow._src.ops.linear_operators.hints import (
    Hint,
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
    stacked_alike,
)
from everflow._src.ops.tridiagonal import FORMATS, adjoint_bands, as_bands


@export("linalg.LinearOperatorTridiag")
@make_composite_tensor
class LinearOperatorTridiag(Assembled):
    """Tridiagonal matrices, in any format of `tf.linalg.tridiagonal_solve`."""

    _other_fields = ("diagonals_format",)

    def __init__(
        self,
        diagonals: Any,
        diagonals_format: str = "compact",
        is_non_singular: Hint = None,
        is_self_adjoint: Hint = None,
        is_positive_definite: Hint = None,
        is_square: Hint = None,
        name: str = "LinearOperatorTridiag",
    ) -> None:
        description = described(locals())
        if diagonals_format not in FORMATS:
            raise ValueError(f"`diagonals_format` must be one of {FORMATS}, got {diagonals_format!r}.")
        self._diagonals_format = diagonals_format
        is_listed = diagonals_format == "sequence"
        self._diagonals: Any = (
            [as_part(band, "diagonals", 1) for band in diagonals]
            if is_listed
            else as_part(diagonals, "diagonals", 2)
        )
        super().__init__(self._main_part().dtype, **description)

    @property
    def diagonals(self) -> Any:
        return self._diagonals

    @property
    def diagonals_format(self) -> str:
        return self._diagonals_format

    @property
    def _part_ranks(self) -> dict[str, int]:
        return {"diagonals": 1 if self._diagonals_format == "sequence" else 2}

    def _main_part(self) -> Any:
        return self._diagonals[1] if self._diagonals_format == "sequence" else self._diagonals

    def _sides(self, measure: Measure) -> list[Any]:
        return [measure(self._main_part(), -1)] * 2

    def _bands(self, adjoint: bool = False) -> Any:
        diagonals = self._diagonals
        if self._diagonals_format == "sequence":
            diagonals = stacked_alike([convert_to_tensor(band) for band in diagonals], 1)
        bands = as_bands(diagonals, self._diagonals_format)
        return adjoint_bands(bands) if adjoint else bands

    def _matmul(self, x: Any, adjoint: bool = False, adjoint_arg: bool = False) -> Any:
        return tf.linalg.tridiagonal_matmul(
            *stacked_alike([self._bands(adjoint), adjoint_if(adjoint_arg, x)])
        )

    def _solve(self, rhs: Any, adjoint: bool = False, adjoint_arg: bool = False) -> Any:
        return tf.linalg.tridiagonal_solve(
            *stacked_alike([self._bands(adjoint), adjoint_if(adjoint_arg, rhs)])
        )

    def _diag_part(self) -> Any:
        return self._bands()[..., 1, :]

    def _to_dense(self) -> Any:
        return tf.linalg.diag(self._bands(), k=(-1, 1), align="LEFT_RIGHT")
