"""`==` and `!=` in a `tf.Graph`, whose tensors and variables are the keys of dicts such as `feed_dict`."""

from __future__ import annotations

from typing import Any

import numpy as np

from everflow._src.core.conversion import convert_to_tensor
from everflow._src.core.dtypes import bool_
from everflow._src.core.tensor import Operand


class Comparison(Operand):
    """As a truth value, whether two objects are the same one. As a tensor, their elementwise comparison.

    Programs for TensorFlow 1 count on the first, and code for TensorFlow 2, such as our own functions,
    on the second. No op is added until it is used as a tensor.
    """

    __slots__ = ("_asks_equal", "_x", "_y")
    dtype = bool_

    def __init__(self, x: Any, y: Any, asks_equal: bool) -> None:
        self._x, self._y, self._asks_equal = x, y, asks_equal

    def __bool__(self) -> bool:
        x, y = self._x, self._y
        is_of_truths = isinstance(x, Comparison) and isinstance(y, Comparison | bool)
        return (bool(x) == bool(y) if is_of_truths else x is y) == self._asks_equal

    def __tf_tensor__(self, dtype: Any = None, name: str | None = None) -> Any:
        elementwise = Operand.__eq__ if self._asks_equal else Operand.__ne__
        return convert_to_tensor(elementwise(self._x, self._y), dtype, name=name)

    def __array__(self, dtype: Any = None, copy: bool | None = None) -> np.ndarray:
        return np.array(bool(self), dtype)

    def __getattr__(self, name: str) -> Any:
        if name.startswith("__"):
            raise AttributeError(name)
        return getattr(self.__tf_tensor__(), name)

    def __repr__(self) -> str:
        return repr(bool(self))


def compares_by_identity(kind: Any) -> None:
    """Makes the instances of a class hashable."""
    kind.__eq__ = lambda x, y: False if y is None else Comparison(x, y, True)
    kind.__ne__ = lambda x, y: True if y is None else Comparison(x, y, False)
    kind.__hash__ = object.__hash__


compares_by_identity(Comparison)
