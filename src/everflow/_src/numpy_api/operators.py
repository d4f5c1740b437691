"""Type promotion in Python's operators and, in the modes with weak types, in the plainer `tf` functions.

Only the calls that a program makes are promoted. Our own rules and compositions are written for operands
that take the dtype of the tensor, and keep that meaning.
"""

from __future__ import annotations

import functools
import inspect
import operator
import sys
from collections.abc import Callable, Iterator
from typing import Any

import numpy as np

import everflow as tf
from everflow._src.core import dtypes
from everflow._src.core.interception import Handler
from everflow._src.core.tensor import Operand
from everflow._src.numpy_api.arrays import converted
from everflow._src.numpy_api.products import matmul
from everflow._src.numpy_api.promotion import Kind, behavior, common_kind, is_weak
from everflow._src.ops.identity import Identity

_ARITHMETIC = "add sub mul pow truediv floordiv mod matmul and or xor"
_COMPARISONS = "eq ne lt le gt ge"
_MAY_BE_WEAK = (dtypes.int32, dtypes.int64, dtypes.float32, dtypes.float64, dtypes.complex128)
_PROMOTABLE = (Operand, int, float, complex, list, tuple, np.ndarray, np.generic)

# By module: the functions whose first two arguments are promoted, and those that keep the first one weak.
_OF_TWO = {
    "math": "add subtract multiply multiply_no_nan divide divide_no_nan truediv floordiv floormod pow "
    "maximum minimum equal",
    "": "matmul realdiv truncatediv truncatemod",
}
_OF_ONE = {
    "": "cast clip_by_value constant expand_dims identity ones_like reshape squeeze stop_gradient transpose "
    "zeros_like",
    "bitwise": "invert",
    "linalg": "diag diag_part matrix_transpose tensor_diag_part trace",
    "math": "abs acos acosh angle asin asinh atan atanh ceil conj cos cosh digamma erf erfc erfinv exp "
    "expm1 floor imag lgamma log log1p log_sigmoid ndtri negative real reciprocal reciprocal_no_nan "
    "reduce_euclidean_norm reduce_logsumexp reduce_max reduce_mean reduce_min reduce_prod reduce_std "
    "reduce_sum reduce_variance rint round rsqrt sigmoid sign sin sinh softplus sqrt square tan tanh",
    "nn": "elu gelu leaky_relu log_softmax relu relu6 selu silu softsign",
    "experimental.numpy": "abs amax amin angle arange arccos arcsin arcsinh arctan arctanh around array "
    "asarray ascontiguousarray average bitwise_not cbrt ceil conj copy cos cosh cumprod cumsum deg2rad diag "
    "diagflat diagonal diff exp exp2 expand_dims expm1 fix flatten flip fliplr flipud floor full_like imag "
    "log log10 log1p log2 max mean min moveaxis nanmean negative ones_like positive prod rad2deg ravel real "
    "reciprocal repeat reshape rot90 sin sinc sinh sort sqrt square squeeze std sum swapaxes tan tanh trace "
    "transpose triu vander var zeros_like",
}


def _is_our_call(depth: int) -> bool:
    module = sys._getframe(depth + 1).f_globals.get("__name__", "")
    return bool(module.startswith("everflow._src.") and ".autograph." not in module)


def _as_kind(result: Any, kind: Kind) -> Any:
    weak = kind.weak and getattr(result, "dtype", None) in _MAY_BE_WEAK
    if weak:
        result._is_weak = True
    return Identity(result) if is_weak(result) and not weak else result


def _promoted(function: Callable[..., Any], x: Any, y: Any) -> Any:
    kind = common_kind(x, y)
    return _as_kind(function(converted(x, kind.dtype), converted(y, kind.dtype)), kind)


def _binary_operator(plain: Callable[..., Any], on_tensors: Callable[..., Any]) -> Callable[..., Any]:
    def method(x: Any, y: Any) -> Any:
        if _is_our_call(1) or not isinstance(y, _PROMOTABLE) or x.dtype is dtypes.string:
            return plain(x, y)
        if x.dtype is getattr(y, "dtype", None) and not behavior.has_weak_types:
            return on_tensors(x, y)
        return _promoted(on_tensors, x, y)

    return method


def _keeping_weakness(plain: Callable[..., Any]) -> Callable[..., Any]:
    return lambda x: _as_kind(plain(x), Kind(x.dtype, is_weak(x)))


def promoting_operators() -> dict[str, Callable[..., Any]]:
    """Replacements for the present operators of tensors and variables."""
    names = [f"__{side}{name}__" for name in _ARITHMETIC.split() for side in ("", "r")]
    plain = {name: getattr(Operand, name) for name in names + [f"__{x}__" for x in _COMPARISONS.split()]}
    on_tensors = dict(plain)
    if behavior.mode == "legacy":
        on_tensors.update(__matmul__=matmul, __rmatmul__=lambda y, x: matmul(x, y))
    methods = {name: _binary_operator(plain[name], on_tensors[name]) for name in plain}
    if behavior.has_weak_types:
        methods |= {x: _keeping_weakness(getattr(Operand, x)) for x in ("__neg__", "__abs__", "__invert__")}
    return methods


def _handler(function: Callable[..., Any], count: int) -> Handler:
    signature = inspect.signature(function)
    names = list(signature.parameters)[:count]

    def handle(args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
        if _is_our_call(3):  # past the interception and the function's own frame
            return NotImplemented
        call = signature.bind(*args, **kwargs)
        operands = [call.arguments[name] for name in names]
        if call.arguments.get("dtype") is not None:
            return _as_kind(function(*args, **kwargs), Kind(dtypes.float32))
        if not all(isinstance(x, _PROMOTABLE) for x in operands):
            return NotImplemented
        kind = common_kind(*operands)
        if function is tf.constant:
            call.arguments["dtype"] = kind.dtype
        else:
            call.arguments |= {x: _as_kind(converted(call.arguments[x], kind.dtype), kind) for x in names}
        return _as_kind(function(*call.args, **call.kwargs), kind)

    return handle


def promoting_handlers() -> Iterator[tuple[Callable[..., Any], Handler]]:
    """The public functions that know of weak types, each with what to put in front of it."""
    for count, table in enumerate((_OF_ONE, _OF_TWO), 1):
        for module, names in table.items():
            for name in names.split():
                function = operator.attrgetter(f"{module}.{name}".lstrip("."))(tf)
                yield function, _handler(function, count)


def showing_weakness(show: Callable[[Any], str]) -> Callable[[Any], str]:
    @functools.wraps(show)
    def method(tensor: Any) -> str:
        text = show(tensor)
        return f"{text[:-1]}, weak=True{text[-1]}" if is_weak(tensor) else text

    return method


def promoting_assignment(plain: Callable[..., Any]) -> Callable[..., Any]:
    """A variable's method that takes whatever is promoted to the variable's own dtype."""
    signature = inspect.signature(plain)
    name = list(signature.parameters)[1]

    @functools.wraps(plain)
    def method(variable: Any, *args: Any, **kwargs: Any) -> Any:
        call = signature.bind(variable, *args, **kwargs)
        value = call.arguments[name]
        if not _is_our_call(1) and isinstance(value, _PROMOTABLE):
            if (wanted := common_kind(variable, value).dtype) is not variable.dtype:
                raise TypeError(
                    f"Variable dtype is immutable: it is {variable.dtype.name}, and this value would promote "
                    f"it to {wanted.name}. Use `tf.cast`."
                )
            call.arguments[name] = converted(value, wanted)
        return plain(*call.args, **call.kwargs)

    return method
