"""`tf.compat`'s groups of types and its horizon, and the names for annotations in `tf.types`."""

from __future__ import annotations

import abc
import contextlib
import numbers
import typing
from collections.abc import Iterator
from typing import Any, Protocol

import numpy as np

from everflow._src.core.exports import export
from everflow._src.core.tensor import Operand
from everflow._src.tracing.concrete import ConcreteFunction
from everflow._src.tracing.function import Function

bytes_or_text_types = export("compat.bytes_or_text_types")((bytes, str))
integral_types = export("compat.integral_types")((numbers.Integral, np.integer))
real_types = export("compat.real_types")((numbers.Real, np.integer, np.floating))
complex_types = export("compat.complex_types")((numbers.Complex, np.number))

_horizons = [(2026, 1, 16)]  # that of TensorFlow 2.21


@export("compat.forward_compatible")
def forward_compatible(year: int, month: int, day: int) -> bool:
    """Whether a date lies before the horizon, so that a change which waited for it may be used."""
    return (year, month, day) < _horizons[-1]


@export("compat.forward_compatibility_horizon")
@contextlib.contextmanager
def forward_compatibility_horizon(year: int, month: int, day: int) -> Iterator[None]:
    """Moves the horizon of `forward_compatible` for a block."""
    _horizons.append((year, month, day))
    try:
        yield
    finally:
        _horizons.pop()


@typing.runtime_checkable
class TensorProtocol(Protocol):
    def __tf_tensor__(self, dtype: Any = None, name: str | None = None) -> Any: ...


TensorLike = export("types.experimental.TensorLike")(
    Operand
    | TensorProtocol
    | int
    | float
    | bool
    | str
    | bytes
    | complex
    | tuple
    | list
    | np.ndarray
    | np.generic
)


@export("types.experimental.SupportsTracingProtocol")
@typing.runtime_checkable
class SupportsTracingProtocol(Protocol):
    """An object that says for itself when `tf.function` must trace again."""

    def __tf_tracing_type__(self, context: Any) -> Any:
        """Its `TraceType`."""


@export("types.experimental.Callable")
class GraphCallable(abc.ABC):
    """What `tf.function`s and their concrete functions are instances of."""

    @abc.abstractmethod
    def __call__(self, *args: Any, **kwargs: Any) -> Any:
        """Runs the graph."""


GraphCallable.register(Function)
GraphCallable.register(ConcreteFunction)
