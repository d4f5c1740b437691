"""Executors: eager ops run in the calling thread, or in order on a thread of their own."""

from __future__ import annotations

import os
import threading
from collections.abc import Callable, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from typing import Any

from everflow._src.core import errors
from everflow._src.core.dtypes import DType
from everflow._src.core.exports import export
from everflow._src.core.shapes import TensorShape
from everflow._src.core.tensor import EagerTensor

_MOST_PENDING = 1024  # the caller waits beyond this, which bounds the memory that queued ops hold


class PendingTensor(EagerTensor):
    """An output of an op that may not have run yet. Reading its value waits, and raises the op's error."""

    __slots__ = ("_future", "_index", "_process", "device")

    def __init__(self, future: Future[Any], index: int, dtype: DType, device: str) -> None:
        self._future, self._index, self._process = future, index, os.getpid()
        self.dtype, self._mark = dtype, 0
        self.device = device  # type: ignore[misc]

    def _result(self) -> EagerTensor:
        if self._process != os.getpid() and not self._future.done():
            raise errors.fail(
                errors.FailedPreconditionError, "The process was forked while this tensor was pending."
            )
        return self._future.result()[self._index]

    @property
    def _value(self) -> Any:  # type: ignore[override]
        return self._result()._value

    @property
    def device_value(self) -> Any:  # type: ignore[override]
        return self._result().device_value

    @property
    def _dims(self) -> tuple[int, ...]:
        return self._result()._dims

    @property
    def shape(self) -> TensorShape:
        return self._result().shape

    @property
    def backing_device(self) -> str:
        return self._result().backing_device


@export("runtime.Executor")
class Executor:
    """Runs the eager ops of the threads that use it.

    An asynchronous one returns pending tensors at once. After an op fails, those queued behind it fail
    with the same error, and so do new ones, until `clear_error`.
    """

    def __init__(self, asynchronous: bool = False) -> None:
        self._asynchronous = asynchronous
        self._process: int | None = None
        self._error: BaseException | None = None
        self._starting = threading.Lock()

    def is_async(self) -> bool:
        return self._asynchronous

    def wait(self) -> None:
        """Blocks until every queued op has run, and raises the error of the one that failed, if any."""
        self._drain()
        if self._error is not None:
            raise self._error

    def clear_error(self) -> None:
        """Drops the ops that are queued behind a failure, and takes new ones again."""
        self._drain()
        self._error = None

    def _drain(self) -> None:
        if self._process == os.getpid():
            self._worker.submit(lambda: None).result()

    def _submit(self, run: Callable[[], Sequence[EagerTensor]]) -> Future[Any]:
        if self._error is not None:
            raise self._error
        if self._process != os.getpid():  # on first use, and in a forked child, which has no worker
            with self._starting:
                if self._process != os.getpid():
                    self._worker = ThreadPoolExecutor(1, "everflow-executor")
                    self._room = threading.Semaphore(_MOST_PENDING)
                    self._process = os.getpid()
        self._room.acquire()
        return self._worker.submit(self._run, run)

    def _run(self, run: Callable[[], Sequence[EagerTensor]]) -> Sequence[EagerTensor]:
        try:
            if self._error is not None:
                raise self._error
            return run()
        except Exception as error:
            self._error = error
            raise
        finally:
            self._room.release()
