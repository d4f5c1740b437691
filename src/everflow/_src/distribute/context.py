"""Which strategy a thread is under, and whether it acts for one replica or for all."""

from __future__ import annotations

import contextlib
import functools
import threading
from collections.abc import Callable, Iterator
from typing import TYPE_CHECKING, Any, NamedTuple

from everflow._src.core.exports import export
from everflow._src.core.state import overridden

if TYPE_CHECKING:
    from everflow._src.distribute.replicas import ReplicaContext
    from everflow._src.distribute.strategy import Strategy


class Mode(NamedTuple):
    strategy: Strategy
    replica: ReplicaContext | None  # None across replicas
    copy: int | None = None  # which of the local copies of a variable is meant, in a replica or an update


class _Thread(threading.local):
    mode: Mode | None = None


_thread = _Thread()


@functools.cache
def _default_mode() -> Mode:
    from everflow._src.distribute.replicas import ReplicaContext
    from everflow._src.distribute.strategy import DefaultStrategy

    strategy = DefaultStrategy()
    return Mode(strategy, ReplicaContext(strategy, 0))


def default_strategy() -> Strategy:
    return _default_mode().strategy


def current() -> Mode:
    return _thread.mode or _default_mode()


@contextlib.contextmanager
def entered(strategy: Strategy, replica: ReplicaContext | None, index: int | None = None) -> Iterator[None]:
    # A function's trace for one replica holds that replica's copies of variables, and suits no other.
    is_common = index is None or strategy is default_strategy()
    outer, _thread.mode = _thread.mode, Mode(strategy, replica, index)
    try:
        with overridden(trace_scope=() if is_common else ((strategy._serial, index, replica is None),)):
            yield
    finally:
        _thread.mode = outer


@export("distribute.get_strategy")
def get_strategy() -> Strategy:
    """The strategy in scope, or the default one, which has a single replica."""
    return current().strategy


@export("distribute.has_strategy")
def has_strategy() -> bool:
    """Whether a strategy other than the default one is in scope."""
    return _thread.mode is not None and _thread.mode.strategy is not default_strategy()


@export("distribute.get_replica_context")
def get_replica_context() -> ReplicaContext | None:
    """The context of the replica that is running, or None in code that acts across replicas."""
    return current().replica


@export("distribute.in_cross_replica_context")
def in_cross_replica_context() -> bool:
    """Whether the running code acts for all replicas at once, as inside `merge_call`."""
    return get_replica_context() is None


def check_across_replicas(strategy: Strategy, action: str) -> None:
    """Raises unless the code is outside every strategy, or under this one and in none of its replicas."""
    mode = current()
    if mode.strategy is default_strategy():
        return
    if mode.strategy is not strategy:
        raise RuntimeError(
            f"Mixing different tf.distribute.Strategy objects: {mode.strategy} and {strategy}."
        )
    if mode.replica is not None:
        raise RuntimeError(
            f"`{action}` requires being in cross-replica context. Use `get_replica_context().merge_call`."
        )


def strategy_supports_no_merge_call() -> bool:
    """Whether a replica may update variables without meeting the others."""
    return get_strategy().num_replicas_in_sync == 1


def maybe_merge_call(fn: Callable[..., Any], strategy: Strategy, *args: Any, **kwargs: Any) -> Any:
    """`fn(strategy, ...)`, through `merge_call` only where the strategy needs that."""
    replica = get_replica_context()
    if replica is None or strategy_supports_no_merge_call():
        return fn(strategy, *args, **kwargs)
    return replica.merge_call(fn, args, kwargs)
