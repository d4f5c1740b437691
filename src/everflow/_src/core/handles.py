"""Values that are not arrays: what resource and variant tensors hold."""

from __future__ import annotations

import dataclasses
from typing import Any

import numpy as np

from everflow._src.core.dtypes import DType
from everflow._src.core.shapes import TensorShape


@dataclasses.dataclass(frozen=True)
class Handle:
    """What a trace knows of the contents of a resource or variant tensor."""

    dtype: DType
    shape: TensorShape
    # The variable behind a resource, weakly, so that tapes can tell whether to watch it.
    variable: Any = dataclasses.field(default=None, compare=False, repr=False)


class Opaque:
    """The value of a scalar resource or variant tensor."""

    __slots__ = ()
    shape: tuple[int, ...] = ()
    ndim = 0
    size = 1

    @property
    def handle(self) -> Any:
        """The static description of this value, such as a `Handle`."""
        return None


class Cell(Opaque):
    """One mutable array: the state of a variable or of a random op.

    Kernels replace `value` and never write into it, since tensors that were read earlier share it.
    A compiled step leaves its result in `device_value`, and the host view is made on demand.
    """

    __slots__ = ("__weakref__", "_handle", "_host_value", "device_value")

    def __init__(self, value: Any, handle: Handle | None = None) -> None:
        self._host_value = value
        self._handle = handle
        self.device_value: Any = None

    @property
    def handle(self) -> Handle | None:
        return self._handle

    @property
    def value(self) -> Any:
        value = self._host_value
        if value is None:
            value = self._host_value = np.asarray(self.device_value)
        return value

    @value.setter
    def value(self, value: Any) -> None:
        self._host_value = value
        self.device_value = None

    def store_on_device(self, array: Any) -> None:
        self.device_value = array
        self._host_value = None

    @property
    def stored(self) -> Any:
        """The array wherever it now lives, with no transfer."""
        return self._host_value if self.device_value is None else self.device_value
