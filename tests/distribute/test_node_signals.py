import asyncio
import signal
import threading
from concurrent.futures import ThreadPoolExecutor

import pytest

from everflow._src.distribute.tasks import nodes


@pytest.mark.skipif(not hasattr(signal, "pthread_kill"), reason="needs POSIX signals")
def test_waiting_for_a_node_is_interrupted_by_a_signal_that_another_thread_took():
    finished, release = threading.Event(), asyncio.Event()

    async def serve():
        await asyncio.sleep(0.1)
        signal.pthread_kill(threading.get_ident(), signal.SIGINT)
        try:
            await asyncio.wait_for(release.wait(), 10)
        finally:
            finished.set()

    async def stop():
        release.set()

    with pytest.raises(KeyboardInterrupt):
        nodes._run(serve())
    assert not finished.is_set()
    nodes.launch(stop()).result()


def test_threads_that_start_at_once_share_one_event_loop(monkeypatch):
    together, make = threading.Barrier(2), asyncio.new_event_loop

    def make_together():
        together.wait(60)
        return make()

    async def running():
        return asyncio.get_running_loop()

    monkeypatch.setattr(nodes, "_loops", {})
    monkeypatch.setattr(asyncio, "new_event_loop", make_together)
    with ThreadPoolExecutor(2) as pool:
        first, second = pool.map(lambda _: nodes.launch(running()).result(), range(2))
    first.call_soon_threadsafe(first.stop)
    assert first is second
