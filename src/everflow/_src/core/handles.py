"""Values that are not arrays: what resource and variant tensors hold."""

from __future__ import annotations

import dataclasses
import sys
import threading
from collections.abc import Callable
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


_editing = threading.RLock()


def _holders(box: list[Any]) -> int:
    return sys.getrefcount(box[0])


_ONLY_ITS_BOX = _holders([object()])  # what counts as one reference differs between versions of Python


class Cell(Opaque):
    """One mutable array: the state of a variable or of a random op.

    Kernels replace `value` and never write into it, since tensors that were read earlier share it;
    `edit` is the one exception. A compiled step leaves its result on the device, and the host
    view is made on demand.
    """

    # `forms` is `[host value, device value]`, of which one may be None. A write replaces the whole
    # list, so a thread that fills in the missing form can never pair it with a newer value.
    __slots__ = ("__weakref__", "_handle", "forms")

    def __init__(self, value: Any, handle: Handle | None = None) -> None:
        self.forms = [value, None]
        self._handle = handle

    @property
    def handle(self) -> Handle | None:
        return self._handle

    @property
    def value(self) -> Any:
        forms = self.forms
        value = forms[0]
        if value is None:
            if forms[1] is None:  # another thread is inside `edit`
                with _editing:
                    return self.value
            value = forms[0] = np.asarray(forms[1])
        return value

    @value.setter
    def value(self, value: Any) -> None:
        self.forms = [value, None]

    @property
    def device_value(self) -> Any:
        return self.forms[1]

    def edit(self, write: Callable[[np.ndarray], Any]) -> None:
        """Has `write` change the array in place: the array itself if nothing else holds it, else a copy."""
        with _editing:
            box = [self.value]
            self.value = None  # other threads now wait in `value`, so the array gains no new holder
            try:
                if _holders(box) > _ONLY_ITS_BOX or not (box[0].flags.owndata and box[0].flags.carray):
                    box[0] = np.array(box[0], order="C")
                write(box[0])
            finally:
                self.value = box[0]

    def store_on_device(self, array: Any) -> None:
        self.forms = [None, array]

    @property
    def stored(self) -> Any:
        """The array wherever it now lives, with no transfer."""
        device_value = self.forms[1]
        return self.value if device_value is None else device_value
