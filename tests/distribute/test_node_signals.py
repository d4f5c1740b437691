import asyncio
import signal
import threading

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
