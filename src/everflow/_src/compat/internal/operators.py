"""`tf.__operators__`: Python's operators as functions, under the names that stored Keras models use."""

from __future__ import annotations

import operator
import re
import types
from typing import Any

import everflow as tf
from everflow._src.core.exports import export
from everflow._src.core.tensor import Operand

_OP_MODULES = re.compile(r"everflow\._src\.(ops\..*|v1\.\w+_forms|compat\.internal\.operators)")

# An operator's method, without its underscores, and the public function that does the same.
_FUNCTIONS = {
    **{name: f"__operators__.{name}" for name in ("add", "eq", "ne", "getitem")},
    **{name: f"math.{name}" for name in ("truediv", "floordiv", "pow", "abs")},
    **{name: f"math.logical_{name}" for name in ("and", "or", "xor")},
    "sub": "math.subtract",
    "mul": "math.multiply",
    "mod": "math.floormod",
    "matmul": "linalg.matmul",
    "neg": "math.negative",
    "invert": "math.logical_not",
    "lt": "math.less",
    "le": "math.less_equal",
    "gt": "math.greater",
    "ge": "math.greater_equal",
}


def is_op_function(function: types.FunctionType) -> bool:
    """Whether a public function is one that computes on tensors."""
    return _OP_MODULES.fullmatch(str(function.__module__)) is not None


@export("__operators__.add")
def add(x: Any, y: Any, name: str | None = None) -> Any:
    """`x + y`."""
    return tf.math.add(x, y, name)


@export("__operators__.eq")
def eq(self: Any, other: Any) -> Any:
    """`self == other`."""
    return other is not None and tf.math.equal(self, other)


@export("__operators__.ne")
def ne(self: Any, other: Any) -> Any:
    """`self != other`."""
    return other is None or tf.math.not_equal(self, other)


@export("__operators__.getitem")
def getitem(tensor: Any, slice_spec: Any, var: Any = None) -> Any:
    """`tensor[slice_spec]`, or the same part of the variable `var`, which can be assigned to."""
    return (tf.convert_to_tensor(tensor) if var is None else var)[slice_spec]


@export("__operators__.ragged_getitem")
def ragged_getitem(rt_input: Any, key: Any) -> Any:
    """`rt_input[key]` of a ragged tensor."""
    if not isinstance(rt_input, tf.RaggedTensor):
        raise TypeError(f"Ragged __getitem__ expects a ragged tensor, got {rt_input!r}.")
    return rt_input[key]


def _through(path: str, is_reflected: bool = False) -> Any:
    def method(*operands: Any) -> Any:
        if is_reflected:
            own, other = operands
            # A layer would convert the 2 of `2 - x` without a look at `x`.
            operands = (other if tf.is_tensor(other) else tf.convert_to_tensor(other, None, own.dtype), own)
        return operator.attrgetter(path)(tf)(*operands)

    return method


def _redirect(cls: Any) -> None:
    for name, path in _FUNCTIONS.items():
        for method, is_reflected in ((f"__{name}__", False), (f"__r{name}__", True)):
            if (own := vars(cls).get(method)) is None:
                continue
            if name == "getitem" and own is tf.RaggedTensor.__getitem__:
                setattr(cls, method, _through("__operators__.ragged_getitem"))
            elif any(own is getattr(lender, method, None) for lender in (Operand, tf.RaggedTensor)):
                setattr(cls, method, _through(path, is_reflected))
    for subclass in cls.__subclasses__():
        _redirect(subclass)


def redirect_borrowed() -> None:
    """Sends the operators of the classes that have copied those of `tf.Tensor` through public functions.

    Dispatchers see them there, and the operators of real tensors stay free of any check.
    """
    for cls in object.__subclasses__():
        if cls is not Operand and vars(cls).get("__getitem__") is Operand.__getitem__:
            _redirect(cls)
