"""The threads of one iterator."""

from __future__ import annotations

import atexit
import os
import queue
import threading
import time
import weakref
from collections.abc import Callable

from everflow._src.core import errors
from everflow._src.storage import file_use

_EXIT_WAIT_SECONDS = 2.0

_started: weakref.WeakSet[Workers] = weakref.WeakSet()


class Workers:
    """Runs each task at once, on an idle thread or a new one. Stages bound how many they submit.

    The threads are daemons, so that one stuck in a user's generator cannot keep the process alive.
    """

    def __init__(self) -> None:
        self.cancelled = False
        self.changed = threading.Condition()  # guards, and announces changes to, all that threads share
        self._reason = "The iterator was closed."
        self._tasks: queue.SimpleQueue[Callable[[], None] | None] = queue.SimpleQueue()
        self._threads: list[threading.Thread] = []
        self._idle = 0

    def submit(self, task: Callable[[], None]) -> None:
        """Call it with `changed` held. The task must not raise, and is dropped after `cancel`."""
        if self.cancelled:
            return
        self._tasks.put(file_use.carried(task))
        if self._idle:
            self._idle -= 1
            return
        _started.add(self)
        self._threads.append(threading.Thread(target=self._serve, name="everflow-data", daemon=True))
        self._threads[-1].start()

    def _serve(self) -> None:
        while (task := self._tasks.get()) is not None:
            task()
            del task
            with self.changed:
                if self.cancelled:
                    break
                self._idle += 1
        self._tasks.put(None)

    def wait(self) -> None:
        """Waits, with `changed` held, for another thread to change something."""
        if self.cancelled:
            raise self.cancellation()
        self.changed.wait()

    def cancellation(self) -> errors.OpError:
        return errors.fail(errors.CancelledError, self._reason)

    def cancel(self, reason: str | None = None) -> None:
        """Has every thread end after the element that it is working on."""
        with self.changed:
            if not self.cancelled:
                self.cancelled = True
                self._reason = reason or self._reason
                self._tasks.put(None)
                self.changed.notify_all()


@atexit.register
def _stop_all() -> None:
    """Native code that still runs while the interpreter is torn down can crash it."""
    running = list(_started)
    for workers in running:
        workers.cancel()
    deadline = time.monotonic() + _EXIT_WAIT_SECONDS
    for workers in running:
        for thread in workers._threads:
            thread.join(max(0.0, deadline - time.monotonic()))


def _abandon_in_child() -> None:
    for workers in list(_started):
        workers.changed = threading.Condition()
        workers._threads.clear()
        workers.cancel(
            "This iterator's threads were started before the process forked, and the child does not "
            "have them. Make a new iterator in the child."
        )


os.register_at_fork(after_in_child=_abandon_in_child)
