"""A Dask scheduler or worker on a thread of this process.

`protection` is everywhere that of the environment unless it is given.
"""

from __future__ import annotations

import asyncio
import atexit
import concurrent.futures
import functools
import logging
import os
import sys
import threading
from collections.abc import Callable, Coroutine
from typing import Any, TypeVar

from everflow._src.core import errors
from everflow._src.distribute.addresses import LOOPBACK, join_address
from everflow._src.distribute.tasks.security import Protection

T = TypeVar("T")

CONNECT_SECONDS = 30.0
DEFAULT_THREADS = min(os.cpu_count() or 1, 4)
_CLOSE_SECONDS = 5.0
_SIGNAL_SECONDS = 0.25
# Dask samples stacks and its event loop a hundred times a second, for a dashboard that is off.
_NO_SAMPLING = {"distributed.worker.profile.enabled": False, "distributed.admin.tick.interval": "500ms"}


@functools.cache
def import_dask() -> Any:
    """The module `distributed`."""
    was_imported = "distributed" in sys.modules
    try:
        import dask
        import distributed
    except ImportError as error:
        message = "Working across processes needs Dask. Install it with: pip install 'everflow[cluster]'"
        raise ImportError(message) from error
    if not was_imported and not dask.config.get("distributed.logging", None):
        logging.getLogger("distributed").setLevel(logging.WARNING)
    return distributed


def dask_security(protection: Protection) -> Any:
    """A `distributed.Security`."""
    return import_dask().Security(**protection.dask_arguments())


class _NoHttp:
    """Dask serves HTTP, without authentication, even where its dashboard is off."""

    def start_http_server(self, *arguments: Any, **options: Any) -> None:
        pass


@functools.cache
def _without_http(name: str) -> Any:
    return type(name, (_NoHttp, getattr(import_dask(), name)), {})


_loops: dict[int, asyncio.AbstractEventLoop] = {}  # by process, as a forked child lacks its parent's threads


def _loop() -> asyncio.AbstractEventLoop:
    process = os.getpid()
    if process not in _loops:
        loop = asyncio.new_event_loop()
        if _loops.setdefault(process, loop) is loop:  # Threads that get here at once must share one.
            threading.Thread(target=loop.run_forever, name="everflow-dask", daemon=True).start()
        else:
            loop.close()
    return _loops[process]


def launch(coroutine: Coroutine[Any, Any, T]) -> concurrent.futures.Future[T]:
    """Runs it on the event loop that the nodes of this process share."""
    return asyncio.run_coroutine_threadsafe(coroutine, _loop())


def _run(coroutine: Coroutine[Any, Any, Any]) -> Any:
    future = launch(coroutine)
    # A signal that another thread takes does not wake this one, which has to run its handler.
    while not future.done():
        concurrent.futures.wait([future], _SIGNAL_SECONDS)
    return future.result()


class Node:
    """A running scheduler or worker. `server` is Dask's object, whose methods belong to its event loop."""

    def __init__(self, make: Callable[[], Any], description: str, **closing: Any) -> None:
        import dask

        async def start() -> Any:
            with dask.config.set(_NO_SAMPLING):
                server = make()
            return await server

        try:
            self.server = _run(start())
        except (RuntimeError, OSError) as error:  # Dask wraps the cause, and a timeout is an OSError.
            message = f"Could not start {description}: {error.__cause__ or error}"
            raise errors.fail(errors.UnavailableError, message) from error
        self.url: str = self.server.address
        self.port: int = self.server.port
        self._closing = closing
        atexit.register(self.stop)

    def join(self) -> None:
        """Waits until it has stopped. A worker stops by itself when it loses its scheduler."""
        _run(self.server.finished())

    def begin_to_stop(self) -> concurrent.futures.Future[Any]:
        """Does not wait, so that any thread may call it, as a finalizer's must."""
        closing = launch(self.server.close(**self._closing))
        closing.add_done_callback(lambda _: atexit.unregister(self.stop))
        return closing

    def stop(self) -> None:
        self.begin_to_stop().result()


def start_scheduler(
    host: str = LOOPBACK, port: int = 0, protection: Protection | None = None, **options: Any
) -> Node:
    """Listens on that one address. `options` go to `distributed.Scheduler`."""
    protection = protection or Protection.from_environment()
    make = _maker("Scheduler", host, port, protection, options)
    return Node(make, f"a scheduler at {join_address(host, port)}", timeout=_CLOSE_SECONDS)


def start_worker(
    scheduler: str,
    host: str = LOOPBACK,
    port: int = 0,
    protection: Protection | None = None,
    timeout: float | None = CONNECT_SECONDS,
    **options: Any,
) -> Node:
    """Returns once the scheduler has taken it in. `options` go to `distributed.Worker`."""
    protection = protection or Protection.from_environment()
    options = {
        "scheduler_ip": protection.url(scheduler),
        "death_timeout": timeout,
        "memory_limit": 0,  # Dask would pause for memory that the rest of the process uses.
        **options,
    }
    make = _maker("Worker", host, port, protection, options)
    description = f"a worker at {join_address(host, port)} for the scheduler at {scheduler}"
    return Node(make, description, timeout=_CLOSE_SECONDS, executor_wait=False)


def _maker(name: str, host: str, port: int, protection: Protection, options: dict[str, Any]) -> Any:
    ip = protection.listening_host(host)
    return functools.partial(
        _without_http(name),
        host=f"[{ip}]" if ":" in ip else ip,
        port=port,
        protocol=protection.protocol,
        security=dask_security(protection),
        dashboard=False,
        **options,
    )
