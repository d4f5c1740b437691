"""Threads that keep a session's queues filled."""

from __future__ import annotations

import threading
import weakref
from collections.abc import Callable
from typing import Any

from everflow._src.core import errors
from everflow._src.core.exports import export
from everflow._src.core.state import state
from everflow._src.protos import messages
from everflow._src.v1.default_graph import add_to_collection, get_default_graph
from everflow._src.v1.keys import GraphKeys
from everflow._src.v1.session import get_default_session

_BY_CODE = {kind(None, None, "").error_code: kind for kind in (errors.OutOfRangeError, errors.CancelledError)}


@export("compat.v1.train.QueueRunner")
class QueueRunner:
    """Runs each enqueue op over and over in a thread, and closes the queue when all have run out."""

    def __init__(
        self,
        queue: Any = None,
        enqueue_ops: Any = None,
        close_op: Any = None,
        cancel_op: Any = None,
        queue_closed_exception_types: Any = None,
        queue_runner_def: Any = None,
        import_scope: str | None = None,
    ) -> None:
        if state.graph is None:
            raise RuntimeError("QueueRunners are not supported when eager execution is enabled. Use tf.data.")
        if (stored := queue_runner_def) is not None:
            prefix = f"{import_scope.rstrip('/')}/" if import_scope else ""
            names = [stored.queue_name, stored.close_op_name, stored.cancel_op_name, *stored.enqueue_op_name]
            found = (get_default_graph().as_graph_element(prefix + name) for name in names)
            queue, close_op, cancel_op, *enqueue_ops = found
            codes = stored.queue_closed_exception_types
            queue_closed_exception_types = tuple(_BY_CODE[code] for code in codes if code in _BY_CODE)
        if queue is None or not enqueue_ops:
            raise ValueError("Must provide queue and enqueue_ops.")
        self.queue, self.enqueue_ops, self.name = queue, enqueue_ops, queue.name
        self.close_op = queue.close() if close_op is None else close_op
        self.cancel_op = queue.close(cancel_pending_enqueues=True) if cancel_op is None else cancel_op
        self.queue_closed_exception_types = queue_closed_exception_types or (errors.OutOfRangeError,)
        self.exceptions_raised: list[Exception] = []
        self._lock = threading.Lock()
        self._running: weakref.WeakKeyDictionary[Any, int] = weakref.WeakKeyDictionary()

    @staticmethod
    def from_proto(queue_runner_def: Any, import_scope: str | None = None) -> QueueRunner:
        return QueueRunner(queue_runner_def=queue_runner_def, import_scope=import_scope)

    def to_proto(self) -> Any:
        kinds = self.queue_closed_exception_types
        return messages.QueueRunnerDef(
            queue_name=self.queue.queue_ref.op.name if hasattr(self.queue, "queue_ref") else self.name,
            enqueue_op_name=[op.name for op in self.enqueue_ops],
            close_op_name=self.close_op.name,
            cancel_op_name=self.cancel_op.name,
            queue_closed_exception_types=[code for code, kind in _BY_CODE.items() if kind in kinds],
        )

    def _fill(self, sess: Any, enqueue_op: Any, coord: Any) -> None:
        has_run_out = False
        try:
            while coord is None or not coord.should_stop():
                sess.run(enqueue_op)
        except self.queue_closed_exception_types:
            has_run_out = True
        except Exception as error:
            if coord is not None:
                coord.request_stop(error)
            elif not sess._closed:
                self.exceptions_raised.append(error)
                raise
        finally:
            with self._lock:
                self._running[sess] -= 1
                is_last = not self._running[sess]
        if has_run_out and is_last:
            _run_unless_closed(sess, self.close_op)

    def _cancel_on_stop(self, sess: Any, coord: Any) -> None:
        coord.wait_for_stop()
        _run_unless_closed(sess, self.cancel_op)

    def create_threads(
        self, sess: Any, coord: Any = None, daemon: bool = False, start: bool = False
    ) -> list[threading.Thread]:
        """The threads for a session, or none if it has them already. A coordinator's stop ends them."""
        with self._lock:
            if self._running.get(sess):
                return []
            self._running[sess], self.exceptions_raised = len(self.enqueue_ops), []
        jobs: list[tuple[Callable[..., None], tuple[Any, ...]]]
        jobs = [(self._fill, (sess, op, coord)) for op in self.enqueue_ops]
        jobs += [(self._cancel_on_stop, (sess, coord))] * (coord is not None)
        threads = [
            threading.Thread(None, job, f"QueueRunner-{self.name}", args, daemon=daemon) for job, args in jobs
        ]
        for thread in threads:
            if coord is not None:
                coord.register_thread(thread)
            if start:
                thread.start()
        return threads


def _run_unless_closed(sess: Any, op: Any) -> None:
    try:
        sess.run(op)
    except (RuntimeError, errors.CancelledError):
        if not sess._closed:
            raise


@export("compat.v1.train.add_queue_runner")
def add_queue_runner(qr: QueueRunner, collection: str = GraphKeys.QUEUE_RUNNERS) -> None:
    """Adds a runner to those that `start_queue_runners` starts."""
    add_to_collection(collection, qr)


@export("compat.v1.train.start_queue_runners")
def start_queue_runners(
    sess: Any = None,
    coord: Any = None,
    daemon: bool = True,
    start: bool = True,
    collection: str = GraphKeys.QUEUE_RUNNERS,
) -> list[threading.Thread]:
    """Starts the threads of all the runners in the session's graph."""
    sess = sess or get_default_session()
    if sess is None:
        raise ValueError("Cannot start queue runners: pass `sess`, or use `with sess.as_default()`.")
    runners = sess.graph.get_collection(collection)
    return [thread for runner in runners for thread in runner.create_threads(sess, coord, daemon, start)]
