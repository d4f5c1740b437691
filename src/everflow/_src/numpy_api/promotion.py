"""Which dtype mixed values become: by NumPy's rules, or by those of the `safe` and `all` modes.

In those two modes a Python number is *weak*, and so is a tensor that was made from nothing else: it takes
the precision of what it meets.
"""

from __future__ import annotations

import dataclasses
import functools
from collections.abc import Iterator
from typing import Any, NamedTuple

import numpy as np

from everflow._src.core import dtypes
from everflow._src.core.dtypes import DType
from everflow._src.core.exports import export
from everflow._src.core.shapes import TensorShape


@dataclasses.dataclass
class _Behavior:
    mode: str = "off"
    prefer_float32: bool = False

    @property
    def has_weak_types(self) -> bool:
        return self.mode in ("safe", "all")


behavior = _Behavior()

_NUMBERS = (bool, int, float, complex)


class Kind(NamedTuple):
    dtype: DType
    weak: bool = False


_WEAK = {
    bool: Kind(dtypes.bool_),
    int: Kind(dtypes.int32, True),
    float: Kind(dtypes.float32, True),
    complex: Kind(dtypes.complex128, True),
}


def _leaves(values: Any) -> Iterator[Any]:
    """What nested sequences hold. A zero for each type, and the extreme integers, stand for a long one."""
    for value in values:
        if not isinstance(value, list | tuple | range):
            yield value
        elif len(value) > 16 and (kinds := set(map(type, value))).issubset(_NUMBERS):
            yield from (kind() for kind in kinds)
            yield from (min(value), max(value)) if kinds == {int} and behavior.has_weak_types else ()
        else:
            yield from _leaves(value)


def is_weak(value: Any) -> bool:
    return getattr(value, "_is_weak", False) is True


def _declared_dtype(value: Any) -> DType:
    if isinstance(value, TensorShape):
        return dtypes.int32
    if isinstance(value, type | np.dtype):
        value = np.dtype(value)
    elif isinstance(value, bytes | str):
        return dtypes.string
    elif not isinstance(value, DType):
        value = value.dtype if hasattr(value, "dtype") else np.asarray(value).dtype
    return dtypes.string if getattr(value, "kind", "") in ("O", "S", "U") else dtypes.as_dtype(value)


def numpy_type(*values: Any) -> DType:
    """NumPy's dtype for values and dtypes together."""
    found: dict[Any, Any] = {}
    for leaf in _leaves(values):
        if behavior.prefer_float32 and type(leaf) in (float, complex):
            leaf = np.float32 if type(leaf) is float else np.complex64
        if type(leaf) in _NUMBERS:
            found[type(leaf)] = leaf
        else:
            dtype = _declared_dtype(leaf)
            found[dtype.name] = dtype.numpy
    return _declared_dtype(np.result_type(*found.values() or [float]))


def _kind(value: Any) -> Kind:
    if type(value) is int and not -(2**31) <= value < 2**31:
        return Kind(dtypes.int64, True)
    python_type = value if isinstance(value, type) else type(value)
    return _WEAK.get(python_type) or Kind(_declared_dtype(value), is_weak(value))


def _level(dtype: DType) -> int:
    return dtype.is_integer + 2 * dtype.is_floating + 3 * dtype.is_complex


def _join(a: Kind, b: Kind) -> tuple[Kind, bool]:
    """The kind that holds both, and whether it is safe: nothing is lost, and no type is wider than both."""
    low, high = sorted((a, b), key=lambda kind: (_level(kind.dtype), not kind.weak, kind.dtype.size))
    if low == high or low.dtype.is_bool or low.weak:
        return high, True
    if low.dtype.is_integer and not high.dtype.is_integer:
        result = Kind(dtypes.float64, True) if high == _WEAK[float] else high
        return result, result == high and low.dtype.size < result.dtype.real_dtype.size
    if high.weak:  # a Python complex meets a float
        is_double = low.dtype is dtypes.float64
        return Kind(dtypes.complex128 if is_double else dtypes.complex64), is_double
    if high.dtype.is_floating and high.dtype.size == low.dtype.size:
        return Kind(dtypes.float32), False
    dtype = dtypes.as_dtype(np.promote_types(low.dtype.numpy, high.dtype.numpy))
    return Kind(dtype, _level(dtype) > _level(high.dtype)), dtype is high.dtype


def _joined(a: Kind, b: Kind) -> Kind:
    if a != b and not all(_level(kind.dtype) or kind.dtype.is_bool for kind in (a, b)):
        raise TypeError(f"There is no dtype that holds both {a.dtype.name} and {b.dtype.name}.")
    result, is_safe = _join(a, b)
    if behavior.mode == "safe" and not is_safe:
        first, second = ("weak " * kind.weak + kind.dtype.name for kind in (a, b))
        raise TypeError(
            f"In promotion mode 'safe', implicit dtype promotion between {first} and {second} is "
            "disallowed. Use `tf.cast`, or `dtype_conversion_mode='all'`."
        )
    return result


def common_kind(*values: Any) -> Kind:
    """The kind of values and dtypes together, in the present mode."""
    if not behavior.has_weak_types:
        return Kind(numpy_type(*values))
    return functools.reduce(_joined, [_kind(leaf) for leaf in _leaves(values)] or [_WEAK[float]])


@export("experimental.numpy.result_type")
def result_type(*arrays_and_dtypes: Any) -> DType:
    """The dtype that these arrays, numbers and dtypes are promoted to."""
    return common_kind(*(np.dtype(x) if isinstance(x, str) else x for x in arrays_and_dtypes)).dtype


@export("experimental.numpy.promote_types")
def promote_types(type1: Any, type2: Any) -> np.dtype:
    """The smallest NumPy dtype that holds both."""
    return np.promote_types(*(getattr(x, "as_numpy_dtype", x) for x in (type1, type2)))


@export("experimental.numpy.finfo")
def finfo(dtype: Any) -> Any:
    """The limits of a floating-point dtype."""
    return np.finfo(getattr(dtype, "as_numpy_dtype", dtype))
