"""What programs with several threads use: a lock for ops, the clock, and the batching of calls."""

from __future__ import annotations

import contextlib
import functools
import threading
import time
import uuid
import weakref
from collections.abc import Callable, Iterator
from typing import Any

import numpy as np

import everflow as tf
from everflow._src.core import errors, nest
from everflow._src.core.config import settings
from everflow._src.core.exports import export
from everflow._src.core.graph import Node
from everflow._src.core.handles import Opaque
from everflow._src.core.op import Op, no_gradient
from everflow._src.core.tensor import Tensor
from everflow._src.ops.families import scalar_shape


class _Mutex(Opaque):
    """Held by one ticket at a time, until that is handed in or dropped."""

    def __init__(self) -> None:
        self._changed = threading.Condition()
        self._holder: tuple[int, object] | None = None  # a thread, and the mark of its ticket

    def acquire(self) -> _Ticket:
        mark, thread = object(), threading.get_ident()
        with self._changed:
            # Sections do not nest, so a ticket of this very thread is left from a run that failed.
            self._changed.wait_for(lambda: self._holder is None or self._holder[0] == thread)
            self._holder = thread, mark
        return _Ticket(functools.partial(self._release, mark))

    def _release(self, mark: object) -> None:
        with self._changed:
            if self._holder is not None and self._holder[1] is mark:
                self._holder = None
                self._changed.notify()


class _Ticket(Opaque):
    def __init__(self, release: Callable[[], None]) -> None:
        self.release = weakref.finalize(self, release)


# A mutex that nobody holds or waits for has no state, so it need not be kept.
_mutexes: weakref.WeakValueDictionary[str, _Mutex] = weakref.WeakValueDictionary()
_naming = threading.Lock()


def _mutex_named(shared_name: str) -> _Mutex:
    with _naming:
        return _mutexes.setdefault(shared_name, _Mutex())


def _hand_in(ticket: _Ticket) -> None:
    ticket.release()


_effect = functools.partial(Op, grad=no_gradient, stateful=True)
MutexV2 = _effect(
    "MutexV2", "-> resource: resource", defaults={"shared_name": ""}, numpy=_mutex_named, shape=scalar_shape
)
MutexLock = _effect(
    "MutexLock", "mutex: resource -> mutex_lock: variant", numpy=_Mutex.acquire, shape=scalar_shape
)
ConsumeMutexLock = _effect("ConsumeMutexLock", "mutex_lock: variant ->", numpy=_hand_in)
Timestamp = _effect("Timestamp", "-> ts: float64", numpy=lambda: np.float64(time.time()), shape=scalar_shape)


class _Entered(threading.local):
    names: frozenset[str] = frozenset()


_entered = _Entered()


def _passed_on(result: Any) -> Any:
    if isinstance(result, Node):
        return tf.group(result)
    if isinstance(result, tf.TensorArray):
        return result.identity()
    return None if result is None else tf.identity(result)


@export("CriticalSection")
class CriticalSection:
    """Runs functions one at a time, whichever threads and graphs they are called from."""

    def __init__(
        self,
        name: str | None = None,
        shared_name: str | None = None,
        critical_section_def: Any = None,
        import_scope: Any = None,
    ) -> None:
        if critical_section_def:
            raise ValueError("Argument `critical_section_def` is not supported.")
        self._name = name or "CriticalSection"
        self._shared_name = shared_name or f"{self._name}_{uuid.uuid4().hex}"

    @property
    def name(self) -> str:
        return self._name

    @contextlib.contextmanager
    def _marked(self) -> Iterator[None]:
        before = _entered.names
        if self._shared_name in before:
            raise ValueError(
                f"Attempting to lock a CriticalSection ({self._name}) in which we are already running."
            )
        _entered.names = before | {self._shared_name}
        try:
            yield
        finally:
            _entered.names = before

    def execute(
        self, fn: Callable[[], Any], exclusive_resource_access: bool = True, name: str | None = None
    ) -> Any:
        """The results of `fn()`, whose ops run while no other function of this section does."""
        with self._marked(), tf.name_scope(name or "critical_section_execute"):
            lock = MutexLock(MutexV2(shared_name=self._shared_name))
            try:
                with tf.control_dependencies([lock]):
                    results = nest.map_structure(_passed_on, fn())
            except BaseException:
                ConsumeMutexLock(lock)
                raise
            leaves = nest.flatten(results, expand_composites=True)
            with tf.control_dependencies([leaf for leaf in leaves if isinstance(leaf, Tensor | Node)]):
                ConsumeMutexLock(lock)
            if tf.executing_eagerly():
                return results
            with tf.control_dependencies(lock.consumers()):
                return nest.map_structure(_passed_on, results)


@export("timestamp")
def timestamp(name: str | None = None) -> Any:
    """The seconds since the epoch at which the op runs, as a float64."""
    if settings.deterministic_ops:
        raise errors.fail(
            errors.FailedPreconditionError, "Timestamp cannot be called when determinism is enabled."
        )
    return Timestamp(name=name)


@export("nondifferentiable_batch_function")
def nondifferentiable_batch_function(
    num_batch_threads: int,
    max_batch_size: int,
    batch_timeout_micros: int,
    allowed_batch_sizes: Any = None,
    max_enqueued_batches: int = 10,
    autograph: bool = True,
    enable_large_batch_splitting: bool = True,
) -> Callable[[Callable[..., Any]], Callable[..., Any]]:
    """Marks a function of rows whose concurrent calls may be joined. Here each call is its own batch."""

    def decorate(fn: Callable[..., Any]) -> Callable[..., Any]:
        traced = tf.function(fn, autograph=autograph, reduce_retracing=True)

        @functools.wraps(fn)
        def call(*args: Any) -> Any:
            if not all(isinstance(argument, Tensor) for argument in args):
                raise ValueError(f"All arguments of a batch function must be tensors, got {args!r}.")
            return nest.map_structure(tf.stop_gradient, traced(*args))

        return call

    return decorate
