"""`everflow.compilation`: a record of each compilation, and listeners that are told of them."""

from __future__ import annotations

import collections
import dataclasses
from collections.abc import Callable

from everflow._src.core import errors
from everflow._src.core.exports import export
from everflow._src.core.log import get_logger

_KEPT_RECORDS = 10_000


@dataclasses.dataclass(frozen=True)
class Compilation:
    """One program that was compiled, or read from the persistent cache."""

    function: str
    compile_time_us: int
    cumulative_compile_time_us: int  # of this trace of the function, over all its shapes and clusters
    used_persistent_cache: bool


Listener = Callable[[Compilation], object]

_records: collections.deque[Compilation] = collections.deque(maxlen=_KEPT_RECORDS)
_listeners: list[Listener] = []


@dataclasses.dataclass
class Account:
    """What the programs of one traced function share."""

    function: str
    strict: bool  # whether the user asked for compilation, so that failing at it is an error
    compile_time_us: int = 0
    warned_of_recompiling: bool = False

    def report(self, compile_time_us: int, used_persistent_cache: bool) -> None:
        self.compile_time_us += compile_time_us
        record = Compilation(self.function, compile_time_us, self.compile_time_us, used_persistent_cache)
        _records.append(record)
        for listener in list(_listeners):
            listener(record)

    def give_up(self, fault: Exception, excusable: bool = False) -> None:
        """Says that a part of the function could not be compiled."""
        message = f"XLA could not compile `{self.function}`"
        if self.strict and not excusable:
            raise errors.fail(errors.InternalError, f"{message}: {fault!r}") from fault
        get_logger().warning("%s, so it runs on NumPy: %r", message, fault)


@export("compilation.activity")
def activity() -> list[Compilation]:
    """A record of each compilation in this process, oldest first. The last 10,000 are kept."""
    return list(_records)


@export("compilation.add_listener")
def add_listener(listener: Listener) -> None:
    """Has `listener(record)` called after each compilation, on the thread that asked for it."""
    if not callable(listener):
        raise TypeError(f"`listener` must be a function of one record, got {listener!r}.")
    _listeners.append(listener)


@export("compilation.remove_listener")
def remove_listener(listener: Listener) -> None:
    """Undoes `add_listener`."""
    if listener not in _listeners:
        raise ValueError(f"{listener!r} is not a listener: it was never added, or was removed already.")
    _listeners.remove(listener)
