"""Keys that tell whether two nodes, or two graphs, compute the same thing."""

from __future__ import annotations

from collections.abc import Hashable, Mapping
from typing import Any

from everflow._src.core.dtypes import DType
from everflow._src.core.shapes import TensorShape

_PLAIN = (type(None), bool, int, float, complex, str, bytes, DType, TensorShape, slice, type(Ellipsis))


def attribute_key(attrs: Mapping[str, Any]) -> Hashable:
    """Equal for attributes that mean the same, while their objects live. `==` confuses 0.0 with -0.0."""
    return tuple((name, _value_key(value)) for name, value in sorted(attrs.items()))


def _value_key(value: Any) -> Hashable:
    if isinstance(value, tuple):
        return tuple(map(_value_key, value))
    return repr(value) if isinstance(value, _PLAIN) else id(value)
