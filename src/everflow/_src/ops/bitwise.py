"""Operations on the bits of integers."""

from __future__ import annotations

from typing import Any

from everflow._src.core.exports import export
from everflow._src.core.op import no_gradient
from everflow._src.ops.families import INTEGER, array_function, binary, binary_function, unary, unary_function


def _distance(xp: Any, y: Any) -> Any:
    """TensorFlow shifts by at least nothing and by less than the width."""
    return xp.clip(y, 0, 8 * y.dtype.itemsize - 1)


BitwiseAnd = binary("BitwiseAnd", INTEGER, **array_function("bitwise_and"), grad=no_gradient)
BitwiseOr = binary("BitwiseOr", INTEGER, **array_function("bitwise_or"), grad=no_gradient)
BitwiseXor = binary("BitwiseXor", INTEGER, **array_function("bitwise_xor"), grad=no_gradient)
Invert = unary("Invert", INTEGER, **array_function("invert"), grad=no_gradient)
LeftShift = binary(
    "LeftShift", INTEGER, kernel=lambda xp, x, y: xp.left_shift(x, _distance(xp, y)), grad=no_gradient
)
RightShift = binary(
    "RightShift", INTEGER, kernel=lambda xp, x, y: xp.right_shift(x, _distance(xp, y)), grad=no_gradient
)

bitwise_and = export("bitwise.bitwise_and")(binary_function(BitwiseAnd, "bitwise_and", "`x & y`."))
bitwise_or = export("bitwise.bitwise_or")(binary_function(BitwiseOr, "bitwise_or", "`x | y`."))
bitwise_xor = export("bitwise.bitwise_xor")(binary_function(BitwiseXor, "bitwise_xor", "`x ^ y`."))
invert = export("bitwise.invert")(unary_function(Invert, "invert", "`x` with every bit flipped."))
left_shift = export("bitwise.left_shift")(binary_function(LeftShift, "left_shift", "`x << y`."))
right_shift = export("bitwise.right_shift")(
    binary_function(RightShift, "right_shift", "`x >> y`, which keeps the sign of signed integers.")
)
