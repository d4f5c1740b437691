"""Kernels of several steps work on 16-bit floats in float32, and round once at the end."""

from __future__ import annotations

from typing import Any

import numpy as np

from everflow._src.core import dtypes
from everflow._src.core.op import Rule

HALVES = frozenset({dtypes.float16.numpy, dtypes.bfloat16.numpy})


def widened(value: Any) -> Any:
    return value.astype(np.float32) if value.dtype in HALVES else value


def in_float32(kernel: Rule) -> Rule:
    """Wraps `kernel(xp, x, *others, **attrs)`, whose results have the dtype of `x`."""

    def wrapped(xp: Any, x: Any, *others: Any, **attrs: Any) -> Any:
        if x.dtype not in HALVES:
            return kernel(xp, x, *others, **attrs)
        result = kernel(xp, widened(x), *map(widened, others), **attrs)
        if isinstance(result, tuple):
            return tuple(item.astype(x.dtype) for item in result)
        return result.astype(x.dtype)

    return wrapped
