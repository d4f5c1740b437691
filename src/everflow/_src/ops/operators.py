"""Python's operators on tensors and variables."""

from __future__ import annotations

from everflow._src.core.tensor import Operand
from everflow._src.ops.arithmetic import AddV2, Mul

Operand.__add__ = lambda x, y: AddV2(x, y, name="add")  # type: ignore[assignment]
Operand.__mul__ = lambda x, y: Mul(x, y, name="mul")  # type: ignore[assignment]
