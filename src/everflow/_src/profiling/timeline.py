"""Spans of time by activity: their totals on the main thread, and a trace of all threads."""

from __future__ import annotations

import collections
import enum
import functools
import json
import os
import threading
import time
from collections.abc import Callable
from typing import Any

MOST_EVENTS = 1_000_000


class Activity(enum.Enum):
    EAGER = "eager ops"
    TRACING = "tracing"
    COMPILING = "compiling"
    COMPILED = "compiled steps"
    HOST = "uncompiled steps"
    INPUT = "waiting for input"


# Whatever runs inside these is part of them.
_OPAQUE = (Activity.TRACING, Activity.COMPILING, Activity.INPUT)


class _Thread(threading.local):
    is_opaque = False
    inner_ns = 0  # of the finished spans directly inside the open one


class Timeline:
    """`own_ns` has the main thread's time by activity and name, without that of the spans inside."""

    def __init__(self, keeps_events: bool) -> None:
        self.start_ns = time.perf_counter_ns()
        self.own_ns: collections.Counter[tuple[Activity, str]] = collections.Counter()
        self.calls: collections.Counter[tuple[Activity, str]] = collections.Counter()
        self.dropped_events = 0
        self._events: list[tuple[Activity, str, int, int, int]] | None = [] if keeps_events else None
        self._thread = _Thread()
        self._main = threading.get_ident()

    def watch(self, owner: Any, attribute: str, activity: Activity, name_of: Callable[..., str]) -> None:
        """Times the calls of a function or method from now on. `name_of` gets their positional arguments."""
        function, thread, is_opaque = getattr(owner, attribute), self._thread, activity in _OPAQUE

        @functools.wraps(function)
        def timed(*arguments: Any, **keywords: Any) -> Any:
            if thread.is_opaque:
                return function(*arguments, **keywords)
            siblings_ns, thread.inner_ns, thread.is_opaque = thread.inner_ns, 0, is_opaque
            start = time.perf_counter_ns()
            try:
                return function(*arguments, **keywords)
            finally:
                length = time.perf_counter_ns() - start
                self._add(activity, name_of(*arguments), start, length, thread.inner_ns)
                thread.inner_ns, thread.is_opaque = siblings_ns + length, False

        setattr(owner, attribute, timed)

    def _add(self, activity: Activity, name: str, start: int, length: int, inner_ns: int) -> None:
        thread = threading.get_ident()
        if thread == self._main:
            self.own_ns[activity, name] += length - inner_ns
            self.calls[activity, name] += 1
        if self._events is not None:
            if len(self._events) < MOST_EVENTS:
                self._events.append((activity, name, start, length, threading.get_native_id()))
            else:
                self.dropped_events += 1

    def trace(self) -> bytes:
        """The spans in Chrome's trace event format, which Perfetto opens."""
        events = [
            {"name": name, "cat": activity.value, "ph": "X", "pid": os.getpid(), "tid": thread}
            | {"ts": (start - self.start_ns) / 1000, "dur": length / 1000}
            for activity, name, start, length, thread in list(self._events or ())
        ]
        return json.dumps({"traceEvents": events}).encode()
