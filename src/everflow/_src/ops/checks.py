"""Checks on values for compositions of ops. They have no side effect, so they vectorise and compile."""

from __future__ import annotations

from typing import Any

from everflow._src.core.lowering import Batch, require
from everflow._src.core.op import Op
from everflow._src.core.tensor import Tensor
from everflow._src.ops.families import same_shape


def _pass_on(xp: Any, value: Any, holds: Any, message: str) -> Any:
    require(xp, holds, lambda: message)
    return value


def _batch(batch: Batch, value: Tensor, holds: Tensor, message: str) -> Any:
    return Checked(batch.stacked(0), holds, message=message)


Checked = Op(
    "_Checked",
    "value: T, holds: bool -> output: T",
    kernel=_pass_on,
    shape=same_shape,
    batch=_batch,
    grad={"value": lambda g: g},
)


def checked(value: Any, holds: Any, message: str) -> Any:
    """`value`, whose computation raises InvalidArgumentError unless all of `holds` is true."""
    return Checked(value, holds, message=message)
