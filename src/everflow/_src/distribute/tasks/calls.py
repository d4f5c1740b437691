"""Calls a coroutine function of ours on the event loop of a Dask scheduler or worker.

The function gets that server as its first argument. It may be one that we did not start.
"""

from __future__ import annotations

import asyncio
import concurrent.futures
import contextlib
import functools
import pickle
import sys
import threading
import traceback
from collections.abc import Awaitable, Callable
from typing import Any, TypeVar

from everflow._src.core import errors
from everflow._src.core.version import EVERFLOW_VERSION
from everflow._src.distribute.tasks import nodes
from everflow._src.distribute.tasks.security import Protection

T = TypeVar("T")

_HANDLER = "everflow_call"
# Pickled code and graphs fit only these.
VERSIONS = f"everflow {EVERFLOW_VERSION} on Python {sys.version_info.major}.{sys.version_info.minor}"


class Unreachable(errors.UnavailableError):
    """The connection failed, so the call may or may not have run."""


def as_op_error(error: BaseException) -> errors.OpError:
    """A copy that can be sent. Dask has errors pickled with their causes, which may be anything."""
    if isinstance(error, errors.CodedError):
        public = next(kind for kind in type(error).__mro__ if kind.__module__ == errors.__name__)
        return errors.fail(public, error.message)
    return errors.fail(errors.UnknownError, "".join(traceback.format_exception_only(error)).strip())


def pickled(value: Any, what: str) -> bytes:
    """For `pickle.loads` in another process. `what` names the value in an error."""
    nodes.import_dask()
    from everflow._src.distribute.tasks import pickling  # It needs a package that comes with Dask.

    try:
        return pickling.dumps(value)
    except (TypeError, ValueError, AttributeError, RecursionError, pickle.PicklingError) as error:
        message = f"{what} holds something that cannot be sent to another process: {error}"
        raise errors.fail(errors.InvalidArgumentError, message) from error


async def _handle(server: Any, request: bytes) -> bytes:
    outcome: tuple[Any, errors.OpError | None]
    try:
        function, arguments = pickle.loads(request)
        outcome = await function(server, *arguments), None
    except Exception as error:
        outcome = None, as_op_error(error)
    return pickle.dumps(outcome, pickle.HIGHEST_PROTOCOL)


def _add_handler(dask_scheduler: Any = None, dask_worker: Any = None) -> str:
    """Dask's own way to run a function logs each call, and each error with its traceback."""
    server = dask_scheduler or dask_worker

    async def handler(request: bytes) -> bytes:
        return await _handle(server, request)

    server.handlers[_HANDLER] = handler
    return VERSIONS


class Peer:
    """`rpc` is what a pool of connections gives for an address."""

    def __init__(self, rpc: Any, is_scheduler: bool) -> None:
        self._rpc = rpc
        self._is_scheduler = is_scheduler
        self._name = f"{'dispatcher' if is_scheduler else 'worker'} at {rpc.address}"
        self._is_greeted = False

    async def call(self, function: Callable[..., Awaitable[T]], *arguments: Any) -> T:
        request = pickle.dumps((function, arguments), pickle.HIGHEST_PROTOCOL)
        try:
            if not self._is_greeted:
                await self._greet()
            reply = await getattr(self._rpc, _HANDLER)(request=request)
        except OSError as error:
            reason = error.__cause__ or error
            raise errors.fail(Unreachable, f"The {self._name} cannot be reached: {reason!r}") from error
        if reply is None:
            raise errors.fail(Unreachable, f"The {self._name} has been restarted.")
        result, failure = pickle.loads(reply)
        if failure is not None:
            raise failure
        return result

    async def _greet(self) -> None:
        run = self._rpc.run_function if self._is_scheduler else self._rpc.run
        try:
            # What listens there may not be Dask, and never answer.
            async with asyncio.timeout(2 * nodes.CONNECT_SECONDS):
                reply = await run(function=pickle.dumps(_add_handler))
        except ImportError:
            reply = {"result": "no everflow"}
        found = reply.get("result") if isinstance(reply, dict) else "another role"
        if found != VERSIONS:
            message = f"The {self._name} has {found}, but needs {VERSIONS}, as this process has."
            raise errors.fail(errors.FailedPreconditionError, message)
        self._is_greeted = True


def connections(protection: Protection) -> contextlib.AbstractAsyncContextManager[Any]:
    """A `distributed.core.ConnectionPool`."""
    distributed = nodes.import_dask()
    arguments = nodes.dask_security(protection).get_connection_args("client")
    return distributed.core.ConnectionPool(connection_args=arguments, timeout=nodes.CONNECT_SECONDS)


def ask_scheduler(address: str, function: Callable[..., Awaitable[T]], *arguments: Any) -> T:
    """One call, from any thread but that of the event loop."""
    protection = Protection.from_environment()
    url, pool = protection.url(address), connections(protection)

    async def ask() -> T:
        async with pool as connect:
            return await Peer(connect(url), is_scheduler=True).call(function, *arguments)

    return nodes.launch(ask()).result()


async def in_thread(function: Callable[..., T], *arguments: Any) -> T:
    """Unlike a thread of asyncio's pool, one that is stuck holds up neither other calls nor the exit."""
    future: concurrent.futures.Future[T] = concurrent.futures.Future()
    future.set_running_or_notify_cancel()
    work = functools.partial(_settle, future, function, arguments)
    threading.Thread(target=work, name="everflow-call", daemon=True).start()
    return await asyncio.wrap_future(future)


def _settle(future: concurrent.futures.Future[T], function: Callable[..., T], arguments: Any) -> None:
    try:
        future.set_result(function(*arguments))
    except BaseException as error:  # A SystemExit would end the event loop.
        future.set_exception(as_op_error(error))
