"""The Dask server behind `tf.distribute.Server`. Importing this module imports Dask.

The client says where each op runs, so there is nothing to schedule: this is the base class of Dask's
scheduler and workers, with two handlers of ours.
"""

from __future__ import annotations

import asyncio
import contextlib
import pickle
import uuid
from concurrent.futures import ThreadPoolExecutor
from typing import Any

from distributed.core import Server, Status
from distributed.protocol import to_serialize

from everflow._src.core import errors
from everflow._src.distribute.remote.store import Store
from everflow._src.distribute.tasks.calls import VERSIONS, as_op_error
from everflow._src.distribute.tasks.nodes import dask_security
from everflow._src.distribute.tasks.security import Protection

_MOST_CALLS_AT_ONCE = 64


class Listener(Server):
    def __init__(self, url: str, protection: Protection, devices: list[str]) -> None:
        handlers = {"everflow_session": self._session, "everflow_request": self._request}
        super().__init__(handlers, needs_workdir=False)
        self.stores: dict[str, Store] = {}
        self._url = url
        self._security = dask_security(protection)
        self._devices = devices
        self._is_serving = asyncio.Event()
        self._threads = ThreadPoolExecutor(_MOST_CALLS_AT_ONCE, "everflow-server")

    async def start_unsafe(self) -> Listener:
        await super().start_unsafe()
        await self.listen(self._url, **self._security.get_listen_args("worker"))
        return self

    async def serve(self) -> None:
        self._is_serving.set()

    async def close(self, timeout: float | None = None, reason: str = "") -> None:
        self._threads.shutdown(wait=False, cancel_futures=True)
        self._is_serving.set()
        for comm in list(self._comms):
            comm.abort()  # closing would wait for a client that has stopped reading
        await super().close(timeout, reason)

    async def _session(self, comm: Any) -> Status:
        """Keeps a client's store for as long as this connection lasts, and answers its heartbeats."""
        await self._is_serving.wait()
        name = uuid.uuid4().hex
        self.stores[name] = store = Store()
        with contextlib.suppress(OSError), contextlib.ExitStack() as ending:
            ending.callback(self.stores.pop, name)
            await comm.write({"session": name, "versions": VERSIONS, "devices": self._devices})
            while True:
                store.release(await comm.read())
                await comm.write("alive")
        return Status.dont_reply

    async def _request(self, session: str, dropped: list[int], request: bytes) -> Any:
        if (store := self.stores.get(session)) is None:
            return None
        store.release(dropped)
        reply = await asyncio.get_running_loop().run_in_executor(self._threads, _answer, store, request)
        return {"outcome": to_serialize(reply)}


def _answer(store: Store, request: bytes) -> bytes:
    try:
        method, arguments = pickle.loads(request)
        return pickle.dumps((getattr(store, method)(*arguments), None), pickle.HIGHEST_PROTOCOL)
    except MemoryError as error:
        return pickle.dumps((None, errors.fail(errors.ResourceExhaustedError, f"Out of memory. {error}")))
    except Exception as error:
        return pickle.dumps((None, as_op_error(error)))
