"""`tf.train.Coordinator`: how threads stop together."""

from __future__ import annotations

import contextlib
import threading
import time
from collections.abc import Iterable, Iterator
from typing import Any

from everflow._src.core import errors, log
from everflow._src.core.exports import export

_POLL_SECONDS = 0.05


@export("train.Coordinator")
class Coordinator:
    """Any thread may ask all to stop, and `join` raises the first error that was given as the reason."""

    def __init__(self, clean_stop_exception_types: Any = None) -> None:
        clean = clean_stop_exception_types
        self._clean_errors = (errors.OutOfRangeError,) if clean is None else tuple(clean)
        self._lock = threading.Lock()
        self._stop = threading.Event()
        self._error: BaseException | None = None
        self._threads: set[threading.Thread] = set()
        self._joined = False

    @property
    def joined(self) -> bool:
        return self._joined

    def request_stop(self, ex: Any = None) -> None:
        """Makes `should_stop` true. `ex` is an exception, or what `sys.exc_info` gives."""
        error = ex[1] if isinstance(ex, tuple) else ex
        error = None if isinstance(error, self._clean_errors) else error
        with self._lock:
            if self._joined and error is not None:
                raise error  # nobody is left to report it
            if not self._stop.is_set():
                self._error = error
                self._stop.set()

    def clear_stop(self) -> None:
        with self._lock:
            self._joined, self._error = False, None
            self._stop.clear()

    def should_stop(self) -> bool:
        return self._stop.is_set()

    def wait_for_stop(self, timeout: float | None = None) -> bool:
        """Whether a stop was asked for within `timeout` seconds."""
        return self._stop.wait(timeout)

    @contextlib.contextmanager
    def stop_on_exception(self) -> Iterator[None]:
        """A block whose exception becomes a request to stop."""
        try:
            yield
        except BaseException as error:
            self.request_stop(error)

    def register_thread(self, thread: threading.Thread) -> None:
        """Adds a thread to those that `join` waits for."""
        with self._lock:
            self._threads.add(thread)

    def raise_requested_exception(self) -> None:
        if self._error is not None:
            raise self._error

    def join(
        self,
        threads: Iterable[threading.Thread] | None = None,
        stop_grace_period_secs: float = 120,
        ignore_live_threads: bool = False,
    ) -> None:
        """Waits for the threads to end, but after a request to stop only for the grace period."""
        with self._lock:
            waited_for = [*self._threads, *(threads or ())]
        for thread in waited_for:
            while thread.is_alive() and not self.should_stop():
                thread.join(_POLL_SECONDS)
        deadline = time.monotonic() + stop_grace_period_secs
        for thread in filter(threading.Thread.is_alive, waited_for):
            thread.join(max(deadline - time.monotonic(), 0))
        with self._lock:
            self._joined, self._threads = True, set()
        self.raise_requested_exception()
        if alive := sorted({thread.name for thread in waited_for if thread.is_alive()}):
            message = f"Coordinator stopped with threads still running: {' '.join(alive)}"
            if not ignore_live_threads:
                raise RuntimeError(message)
            log.get_logger().info("%s", message)
