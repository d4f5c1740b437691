"""Elementwise arithmetic."""

from __future__ import annotations

from everflow._src.core.exports import export
from everflow._src.ops.families import NUMERIC, array_function, binary, binary_function, conj

AddV2 = binary("AddV2", NUMERIC, **array_function("add"), grad=lambda g: [g, g])
Mul = binary(
    "Mul",
    NUMERIC,
    **array_function("multiply"),
    grad={"x": lambda g, y: g * conj(y), "y": lambda g, x: g * conj(x)},
)

add = export("add", "math.add")(binary_function(AddV2, "add", "`x + y`, elementwise."))
multiply = export("multiply", "math.multiply")(binary_function(Mul, "multiply", "`x * y`, elementwise."))
