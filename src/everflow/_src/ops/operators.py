"""Python's operators on tensors and variables."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

from everflow._src.core import dtypes
from everflow._src.core.conversion import convert_to_tensor, from_array, to_array
from everflow._src.core.op import Op
from everflow._src.core.specs import CompositeTensor
from everflow._src.core.tensor import EagerTensor, Operand
from everflow._src.ops import arithmetic, bitwise, comparison, division
from everflow._src.ops.arithmetic import Add, AddV2
from everflow._src.ops.matmul import matmul

Method = Callable[[Any, Any], Any]

_NUMBERS = (float, int)


def _operand(value: Any, dtype: Any, hint: Any, reflection: str) -> Any:
    """The right operand as a tensor, or NotImplemented if its own `reflection` method should have a turn."""
    if type(value) is float and (dtype or hint) is dtypes.float32:
        return from_array(to_array(value, dtypes.float32), dtypes.float32)
    if type(value) in _NUMBERS:
        return convert_to_tensor(value, dtype, hint)
    reflects = hasattr(type(value), reflection)
    if reflects and isinstance(value, CompositeTensor):
        return NotImplemented
    try:
        return convert_to_tensor(value, dtype, hint)
    except (TypeError, ValueError):
        if reflects and type(value).__module__ not in ("builtins", "numpy"):
            return NotImplemented
        raise


def _shortest(function: Callable[..., Any]) -> Callable[..., Any]:
    return function.on_pair if isinstance(function, Op) else function


def _forward(function: Callable[..., Any], name: str | None, reflection: str) -> Method:
    function = _shortest(function)

    def method(x: Any, y: Any) -> Any:
        if not isinstance(y, Operand):
            y = _operand(y, x.dtype, None, reflection)
            if y is NotImplemented:
                return y
        return function(x, y, name=name)

    return method


def _reflected(function: Callable[..., Any], name: str) -> Method:
    function = _shortest(function)

    def method(y: Any, x: Any) -> Any:
        return function(convert_to_tensor(x, y.dtype), y, name=name)

    return method


def _add(x: Any, y: Any) -> Any:
    if type(y) is not EagerTensor and not isinstance(y, Operand):
        y = _operand(y, None, x.dtype, "__radd__")
        if y is NotImplemented:
            return y
    return (Add if x.dtype is dtypes.string else AddV2).on_pair(x, y, "add")


def _by_dtype(on_bools: Callable[..., Any], on_integers: Op) -> Callable[..., Any]:
    def function(*operands: Any, name: str | None = None) -> Any:
        return (on_bools if operands[0].dtype is dtypes.bool_ else on_integers)(*operands, name=name)

    return function


def _equality(op: Op, if_different: bool, reflection: str) -> Method:
    """Unlike `tf.equal`, the operators take None, and shapes that do not broadcast, as plainly different."""

    def compare(x: Any, y: Any, name: str | None) -> Any:
        fits = comparison.can_broadcast(x.shape._dims, y.shape._dims)
        if fits is False and x.dtype is y.dtype:
            return from_array(dtypes.bool_.numpy.type(if_different))
        return op(x, y, incompatible_shape_error=bool(fits))

    method = _forward(compare, None, reflection)
    return lambda x, y: if_different if y is None else method(x, y)


def _python2_division(x: Any, y: Any, name: str | None) -> Any:
    """`__div__`, which libraries copy along with the other operators."""
    return (division.FloorDiv if x.dtype.is_integer else division.truediv)(x, y, name=name)


def _methods() -> dict[str, Callable[..., Any]]:
    invert = _by_dtype(comparison.LogicalNot, bitwise.Invert)
    methods: dict[str, Callable[..., Any]] = {
        "__add__": _add,
        "__radd__": _reflected(arithmetic.add, "add"),
        "__neg__": lambda x: arithmetic.Neg(x),
        "__abs__": arithmetic.absolute,
        "__invert__": lambda x: invert(x),
        "__eq__": _equality(comparison.Equal, False, "__eq__"),
        "__ne__": _equality(comparison.NotEqual, True, "__ne__"),
        "__lt__": _forward(comparison.Less, None, "__gt__"),
        "__le__": _forward(comparison.LessEqual, None, "__ge__"),
        "__gt__": _forward(comparison.Greater, None, "__lt__"),
        "__ge__": _forward(comparison.GreaterEqual, None, "__le__"),
    }
    with_reflections: dict[str, Callable[..., Any]] = {
        "sub": arithmetic.Sub,
        "mul": arithmetic.Mul,
        "pow": arithmetic.Pow,
        "truediv": division.truediv,
        "div": _python2_division,
        "floordiv": division.FloorDiv,
        "mod": division.FloorMod,
        "matmul": matmul,
        "and": _by_dtype(comparison.LogicalAnd, bitwise.BitwiseAnd),
        "or": _by_dtype(comparison.LogicalOr, bitwise.BitwiseOr),
        "xor": _by_dtype(comparison.logical_xor, bitwise.BitwiseXor),
    }
    for name, function in with_reflections.items():
        methods[f"__{name}__"] = _forward(function, name, f"__r{name}__")
        methods[f"__r{name}__"] = _reflected(function, name)
    return methods


for _name, _method in _methods().items():
    setattr(Operand, _name, _method)
