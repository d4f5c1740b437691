"""`experimental_enable_numpy_behavior`. It replaces methods, so tensors pay nothing until it is called."""

from __future__ import annotations

import contextlib
from collections.abc import Mapping
from typing import Any

import numpy as np

import everflow as tf
from everflow._src.core.exports import export
from everflow._src.core.interception import intercept, release
from everflow._src.core.tensor import EagerTensor, Operand, Tensor
from everflow._src.numpy_api import arranging, elementwise, indexing, operators, reductions
from everflow._src.numpy_api.promotion import behavior

_MODES = ("off", "legacy", "safe", "all")

_changes = contextlib.ExitStack()


def _reshape(a: Any, *newshape: Any, order: str = "C") -> Any:
    return arranging.reshape(a, newshape[0] if len(newshape) == 1 else newshape, order)


def _transpose(a: Any, *order: Any, axes: Any = None) -> Any:
    return arranging.transpose(a, order[0] if len(order) == 1 else order or axes)


def _tolist(a: Any) -> Any:
    if not isinstance(a, EagerTensor):
        raise ValueError(f"{a!r} has no value while it is traced, so it cannot be made a list.")
    return np.asarray(a).tolist()


_METHODS = {
    "T": property(arranging.transpose),
    "data": property(lambda a: a),
    "size": property(lambda a: a.shape.num_elements()),
    "astype": lambda a, dtype: tf.cast(a, np.dtype(dtype) if isinstance(dtype, type) else dtype),
    "clip": elementwise.clip,
    "flatten": arranging.flatten,
    "max": reductions.amax,
    "mean": reductions.mean,
    "min": reductions.amin,
    "ravel": arranging.ravel,
    "reshape": _reshape,
    "tolist": _tolist,
    "transpose": _transpose,
    "__getitem__": indexing.getitem,
    "__pos__": lambda a: a,
    "__round__": elementwise.around,
}


def _replace(cls: type, methods: Mapping[str, Any]) -> None:
    for name, method in methods.items():
        if name in vars(cls):
            _changes.callback(setattr, cls, name, vars(cls)[name])
        else:
            _changes.callback(delattr, cls, name)
        setattr(cls, name, method)


def disable_numpy_behavior() -> None:
    _changes.close()
    behavior.mode, behavior.prefer_float32 = "off", False


@export("experimental.numpy.experimental_enable_numpy_behavior")
def enable_numpy_behavior(prefer_float32: bool = False, dtype_conversion_mode: str = "legacy") -> None:
    """Gives tensors NumPy's methods and indexing, and has operators promote mixed dtypes.

    The mode `legacy` promotes as NumPy does, `all` avoids needless width, `safe` refuses to lose precision
    or to widen, and `off` does not promote. With `prefer_float32`, Python floats count as float32.
    """
    if dtype_conversion_mode not in _MODES:
        raise ValueError(f"`dtype_conversion_mode` must be one of {_MODES}, got {dtype_conversion_mode!r}.")
    disable_numpy_behavior()
    behavior.mode, behavior.prefer_float32 = dtype_conversion_mode, prefer_float32
    _replace(Tensor, _METHODS)
    if behavior.mode != "off":
        _replace(Operand, operators.promoting_operators())
    if not behavior.has_weak_types:
        return
    for cls, wrap, names in (
        (EagerTensor, operators.showing_weakness, ("__repr__", "__str__")),
        (tf.Variable, operators.promoting_assignment, ("assign", "assign_add", "assign_sub")),
    ):
        _replace(cls, {name: wrap(getattr(cls, name)) for name in names})
    for function, handler in operators.promoting_handlers():
        intercept(function, handler)
        _changes.callback(release, function, handler)
