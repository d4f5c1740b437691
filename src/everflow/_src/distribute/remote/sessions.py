"""A client's connections to one server, and the keys of what that server holds for it."""

from __future__ import annotations

import asyncio
import collections
import contextlib
import itertools
import os
import pickle
import threading
from collections.abc import Sequence
from typing import Any

from everflow._src.core import errors
from everflow._src.distribute.tasks import nodes
from everflow._src.distribute.tasks.calls import VERSIONS, pickled
from everflow._src.distribute.tasks.security import Protection

_HEARTBEAT_SECONDS = 0.5
_SILENT_SECONDS = 7  # a call gives up when the server has answered no heartbeat for so long
_RECONNECT_SECONDS = 3.0
_LOST = "the connection was lost, and with it all that was held there"

_keys = itertools.count()


class Held:
    """A tensor, variable or function on a server, which frees it soon after this object has gone."""

    __slots__ = ("key", "session")

    def __init__(self, session: Session) -> None:
        self.session, self.key = session, next(_keys)

    def __del__(self) -> None:
        # This may run in any thread and under any lock, so it only leaves a note.
        if self.session.ending is None:
            self.session.dropped.append(self.key)


class Session:
    """Lasts as long as its first connection, which carries heartbeats. Each call at once has another."""

    def __init__(self, label: str, url: str, protection: Protection, timeout: float) -> None:
        self.label = label
        self.ending: str | None = None  # why it is over
        self.dropped: collections.deque[int] = collections.deque()
        self._dask = nodes.import_dask()
        self._url = url
        self._arguments = nodes.dask_security(protection).get_connection_args("client")
        self._process = os.getpid()
        self._beats = 0
        self._comms: set[Any] = set()
        self._idle: list[Any] = []
        greeting = nodes.launch(self._open(timeout)).result()
        self._name: str = greeting["session"]
        self.devices: Sequence[str] = greeting["devices"]

    def ask(self, method: str, *arguments: Any, uses: Any = None) -> Any:
        """Calls a method of the server's `Store`. `uses` stay alive until it has run, whoever still waits."""
        self.check()
        request = pickled((method, arguments), f"An input or an attribute for {self.label}")
        reply = self._wait(nodes.launch(self._exchange(request, uses)))
        if reply is None:
            raise self._unavailable(self.ending or "could not connect")
        result, failure = pickle.loads(reply["outcome"])
        if failure is None:
            return result
        failure.message = f"{failure.message}\n\t[[on {self.label}]]"
        failure.args = (failure.message,)
        try:
            raise failure
        finally:
            del failure  # or this frame and the error would keep each other, and the inputs, alive

    def is_usable(self) -> bool:
        return self.ending is None and self._process == os.getpid()

    def check(self) -> None:
        if self._process != os.getpid():
            message = f"A forked process cannot use its parent's connection to {self.label}."
            raise errors.fail(errors.FailedPreconditionError, message)
        if self.ending is not None:
            raise self._unavailable(self.ending)

    def close(self, reason: str) -> None:
        async def end() -> None:
            self._end(reason)

        if self._process == os.getpid():
            nodes.launch(end()).result()

    def _unavailable(self, reason: str) -> errors.OpError:
        return errors.fail(errors.UnavailableError, f"{self.label} is unavailable: {reason}.")

    def _wait(self, future: Any) -> Any:
        # Counts waits and not the clock, so that a pause of this process is not blamed on the server.
        silent = 0
        while silent < _SILENT_SECONDS:
            beats = self._beats
            with contextlib.suppress(TimeoutError):
                return future.result(1)
            silent = silent + 1 if self._beats == beats else 0
        raise self._unavailable(f"it has not answered for {_SILENT_SECONDS} seconds")

    # The rest runs on the event loop.

    async def _connect(self, timeout: float) -> Any:
        comm = await self._dask.comm.connect(self._url, timeout, **self._arguments)
        self._comms.add(comm)
        return comm

    async def _open(self, timeout: float) -> dict[str, Any]:
        try:
            async with asyncio.timeout(timeout + 1):  # Dask's own limit leaves out the handshake.
                comm = await self._connect(timeout)
                await comm.write({"op": "everflow_session"})
                greeting = await comm.read()
        except (OSError, ValueError, MemoryError) as error:  # The last two: it speaks another protocol.
            self._end(f"could not connect ({_first_cause(error)})")
            raise self._unavailable(str(self.ending)) from error
        found = greeting.get("versions") if isinstance(greeting, dict) else None
        if found != VERSIONS:
            self._end("it is of another kind")
            message = f"{self.label} must be a tf.distribute.Server of {VERSIONS}, but is {found or 'none'}."
            raise errors.fail(errors.FailedPreconditionError, message)
        self._heartbeats = asyncio.create_task(self._beat(comm))
        return greeting

    async def _beat(self, comm: Any) -> None:
        try:
            while True:
                await comm.write(self._take_dropped())
                await comm.read()
                self._beats += 1
                await asyncio.sleep(_HEARTBEAT_SECONDS)
        except OSError:
            self._end(_LOST)

    async def _exchange(self, request: bytes, uses: Any) -> Any:
        """The reply, or None if the session is over."""
        try:
            comm = self._idle.pop() if self._idle else await self._connect(_SILENT_SECONDS)
        except OSError:
            return None
        message = {"op": "everflow_request", "session": self._name, "dropped": self._take_dropped()}
        try:
            await comm.write({**message, "request": self._dask.protocol.to_serialize(request)})
            reply = await comm.read()
        except OSError:
            reply = None
        if reply is not None and "outcome" in reply:
            self._idle.append(comm)
            return reply
        self._end(_LOST)
        return None

    def _take_dropped(self) -> list[int]:
        return [self.dropped.popleft() for _ in range(len(self.dropped))]

    def _end(self, reason: str) -> None:
        self.ending = self.ending or reason
        self._idle.clear()
        while self._comms:
            self._comms.pop().abort()


def _first_cause(error: BaseException) -> str:
    return _first_cause(error.__cause__) if error.__cause__ else str(error) or "no answer"


class Task:
    """A server of the cluster. When it comes back after a failure it gets a new session."""

    def __init__(self, name: str, address: str, protection: Protection, timeout: float) -> None:
        self.name = name
        self.place = (protection.url(address), protection)
        self._session = Session(f"{name} at {address}", *self.place, timeout)
        self.devices = [name + device for device in self._session.devices]
        self._is_closed = False
        self._replacing = threading.Lock()

    def session(self) -> Session:
        ended = self._session
        if ended.ending is not None and not self._is_closed:
            # Not under the lock, where each thread would wait out the attempts of all before it.
            fresh = Session(ended.label, *self.place, _RECONNECT_SECONDS)
            with self._replacing:
                if self._session is ended:
                    self._session = fresh
                else:
                    fresh.close("another thread has connected")
        return self._session

    def is_connected(self) -> bool:
        return self._session.is_usable()

    def close(self) -> None:
        self._is_closed = True
        self._session.close("it is no longer in the cluster that this process is connected to")
