"""`tf.GradientTape`."""

from __future__ import annotations

import contextlib
import enum
from collections.abc import Iterator, Sequence
from typing import Any, Self

import numpy as np

import everflow as tf
from everflow._src.autodiff import jacobians
from everflow._src.autodiff.composites import gradient_parts, with_gradient_parts
from everflow._src.autodiff.explain import warn_all_none
from everflow._src.autodiff.gradients import DIFFERENTIABLE, zero_gradient
from everflow._src.autodiff.tape import Tape
from everflow._src.core import dtypes, nest
from everflow._src.core.conversion import convert_to_tensor
from everflow._src.core.dtypes import as_dtype
from everflow._src.core.exports import export
from everflow._src.core.log import get_logger
from everflow._src.core.specs import CompositeTensor
from everflow._src.core.state import free_at_step_end, state
from everflow._src.core.tensor import EagerTensor, Tensor, wrap
from everflow._src.kernels import allocator
from everflow._src.ops.indexed_slices import IndexedSlices
from everflow._src.ops.variables import Variable


@export("UnconnectedGradients")
class UnconnectedGradients(enum.Enum):
    """What a source gets when the target does not depend on it."""

    NONE = "none"
    ZERO = "zero"


def traced_tensor(value: Any, argument: str) -> Tensor:
    """The tensor that recorders follow for `value`: itself, a variable's handle or a composite's values."""
    if isinstance(value, Tensor):
        return value
    if isinstance(value, CompositeTensor) and len(parts := gradient_parts([value])) == 1:
        return traced_tensor(parts[0], argument)
    if isinstance(handle := getattr(value, "handle", None), Tensor):
        return handle
    raise ValueError(
        f"`{argument}` takes tensors and variables, got {value!r:.200} of type {type(value).__name__}."
    )


@export("GradientTape", "autodiff.GradientTape")
class GradientTape:
    """Records ops inside a `with` block, to differentiate them afterwards.

    A plain tape serves one call of `gradient` or `jacobian`, and frees what it saved as it goes.
    A persistent one serves many, and frees all when it is dropped.
    """

    def __init__(self, persistent: bool = False, watch_accessed_variables: bool = True) -> None:
        self._persistent = persistent
        self._watch_accessed_variables = watch_accessed_variables
        self._tape: Tape | None = None
        self._recording = False
        self._watched_variables: tuple[Variable, ...] = ()
        free_at_step_end(self._release)
        allocator.tune()  # an eager training step frees and takes back the same memory each time

    def __enter__(self) -> Self:
        if self._recording:
            raise ValueError(
                "This tape is already recording: it cannot be entered again inside its own block."
            )
        if self._tape is None:
            self._tape = Tape(self._watch_accessed_variables)
        self._start()
        return self

    def __exit__(self, *exception: object) -> None:
        if self._recording:
            self._stop()

    def _start(self) -> None:
        assert self._tape is not None
        # Tapes go first, so that they know an op's outputs before an accumulator computes with them.
        state.recorders = (self._tape, *state.recorders)
        self._recording = True

    def _stop(self) -> None:
        state.recorders = tuple([recorder for recorder in state.recorders if recorder is not self._tape])
        self._recording = False

    def watch(self, tensor: Any) -> None:
        """Follows a tensor or variable, or a nest of them, from here on."""
        if self._tape is None:
            self._tape = Tape(self._watch_accessed_variables)
        for value in nest.flatten(tensor):
            if isinstance(value, CompositeTensor):
                parts = nest.flatten(value, expand_composites=True)
                self.watch([part for part in parts if part.dtype in DIFFERENTIABLE])
                continue
            traced = traced_tensor(value, "watch")
            if traced.dtype in DIFFERENTIABLE and as_dtype(value.dtype) in DIFFERENTIABLE:
                self._tape.watch(traced)
            else:
                get_logger().warning(
                    "A watched tensor must be float or complex to get a gradient, got %r.", value.dtype
                )

    def watched_variables(self) -> tuple[Variable, ...]:
        """The variables that the tape watches, in the order of their creation."""
        if self._tape is None:
            return self._watched_variables
        return tuple(sorted(self._tape.variables.values(), key=lambda variable: variable._serial))

    @contextlib.contextmanager
    def stop_recording(self) -> Iterator[None]:
        """Leaves the ops of a block out of this tape."""
        if self._tape is None or not self._recording:
            raise RuntimeError("Trying to stop recording a tape which is not recording.")
        self._stop()
        try:
            yield
        finally:
            self._start()

    def reset(self) -> None:
        """Forgets all that was recorded and watched."""
        if not self._recording:
            raise ValueError("Tape is not recording, so it cannot be reset.")
        self._stop()
        self._tape = None
        self.__enter__()

    def _use(self) -> Tape:
        """The record, which a plain tape gives up."""
        tape = self._tape
        if tape is None:
            raise RuntimeError(
                "A non-persistent GradientTape can only be used to compute one set of gradients (or "
                "jacobians); create it with `persistent=True` for more. This tape has been used, "
                "has not recorded yet, or was freed at the end of its step scope."
            )
        if not self._persistent:
            self._release()
        return tape

    def _release(self) -> None:
        self.__exit__()
        self._watched_variables = self.watched_variables()
        self._tape = None

    def gradient(
        self,
        target: Any,
        sources: Any,
        output_gradients: Any = None,
        unconnected_gradients: Any = UnconnectedGradients.NONE,
    ) -> Any:
        """The gradient of the sum of `target` for each of `sources`, in the structure of `sources`."""
        if target is None:
            raise TypeError("Argument `target` should be a tensor or a nest of tensors, but received None.")
        fill = UnconnectedGradients(unconnected_gradients) is UnconnectedGradients.ZERO
        flat_sources = nest.flatten(sources)
        traced = [traced_tensor(source, "sources") for source in gradient_parts(flat_sources)]
        targets = [self._as_target(value) for value in gradient_parts(nest.flatten(target))]
        tape = self._use()
        found = tape.gradients(targets, _upstream(targets, output_gradients), traced, keep=self._persistent)
        if fill:
            found = [zero_gradient(x) if g is None else g for g, x in zip(found, traced, strict=True)]
        elif found and targets and all(g is None for g in found):
            warn_all_none(tape, targets, traced)
        return nest.pack_sequence_as(sources, with_gradient_parts(flat_sources, found))

    def _as_target(self, value: Any) -> Tensor:
        if isinstance(value, Tensor | CompositeTensor):
            return traced_tensor(value, "target")
        if not hasattr(value, "__tf_tensor__"):
            raise TypeError(
                f"Argument `target` takes tensors, got {value!r:.200} of type {type(value).__name__}."
            )
        with self._ensure_recording():
            return convert_to_tensor(value)

    def _ensure_recording(self) -> contextlib.AbstractContextManager[Any]:
        return contextlib.nullcontext() if self._recording or self._tape is None else self

    def jacobian(
        self,
        target: Any,
        sources: Any,
        unconnected_gradients: Any = UnconnectedGradients.NONE,
        parallel_iterations: int | None = None,
        experimental_use_pfor: bool = True,
    ) -> Any:
        """The derivative of each element of `target`, shaped `target.shape + source.shape`."""
        fill = UnconnectedGradients(unconnected_gradients) is UnconnectedGradients.ZERO
        traced = [traced_tensor(source, "sources") for source in nest.flatten(sources)]
        target = self._as_target(target)
        rows = jacobians.rows_at_once(parallel_iterations, experimental_use_pfor)
        found = jacobians.jacobian(self._use(), target, traced, fill, rows)
        return nest.pack_sequence_as(sources, found)

    def batch_jacobian(
        self,
        target: Any,
        source: Any,
        unconnected_gradients: Any = UnconnectedGradients.NONE,
        parallel_iterations: int | None = None,
        experimental_use_pfor: bool = True,
    ) -> Any:
        """The Jacobian of each `target[b]` for `source[b]`, where the examples do not mix."""
        target = self._as_target(target)
        ranks_fit = all(shape.rank is None or shape.rank >= 2 for shape in (target.shape, source.shape))
        if not ranks_fit or not target.shape[:1].is_compatible_with(source.shape[:1]):
            raise ValueError(
                "`batch_jacobian` needs a target and a source of rank 2 or more with the same first "
                f"dimension, got shapes {target.shape} and {source.shape}."
            )
        UnconnectedGradients(unconnected_gradients)  # either way TensorFlow gives zeros here
        rows = jacobians.rows_at_once(parallel_iterations, experimental_use_pfor)
        return jacobians.batch_jacobian(self._use(), target, traced_tensor(source, "source"), rows)


def _ones_like(target: Tensor) -> Tensor:
    if isinstance(target, EagerTensor) and state.handler is None:
        ones = np.empty(target._dims, target.dtype.numpy)
        ones.fill(1)  # quicker than `np.ones`, and with no op to record
        return wrap(ones, target.dtype)
    return tf.ones_like(target)


def _upstream(targets: Sequence[Tensor], output_gradients: Any) -> list[Any]:
    given: list[Any] = [None] * len(targets)
    if output_gradients is not None:
        given = gradient_parts(nest.flatten(output_gradients), keep_slices=True)
    if len(given) != len(targets):
        raise ValueError(f"Got {len(given)} `output_gradients` for {len(targets)} targets.")
    upstream: list[Any] = []
    for target, gradient in zip(targets, given, strict=True):
        if gradient is None:
            is_number = target.dtype in DIFFERENTIABLE and target.dtype not in (
                dtypes.resource,
                dtypes.variant,
            )
            upstream.append(_ones_like(target) if is_number else None)
        else:
            upstream.append(
                gradient
                if isinstance(gradient, IndexedSlices)
                else convert_to_tensor(gradient, None, target.dtype)
            )
    return upstream
