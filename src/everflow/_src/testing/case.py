"""`tf.test.TestCase`: a clean start for each test, evaluation, sessions, threads and scratch space."""

from __future__ import annotations

import contextlib
import os
import random
import tempfile
import threading
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any, NoReturn

import numpy as np

import everflow as tf
from everflow._src.core import nest
from everflow._src.core.exports import export
from everflow._src.core.specs import CompositeTensor
from everflow._src.core.state import overridden, state
from everflow._src.saving.summaries.writers import forget_default_writer
from everflow._src.testing.assertions import Assertions
from everflow._src.testing.environment import get_temp_dir
from everflow._src.v1 import composite_values
from everflow._src.v1.default_graph import get_default_graph, reset_default_graph
from everflow._src.v1.session import Session, get_default_session

SEED = 87654321  # TensorFlow's, so that seeded tests draw the same numbers


def _eager_value(leaf: Any) -> Any:
    if leaf is None:
        return None
    if callable(leaf):
        return nest.map_structure(_eager_value, leaf())
    if isinstance(leaf, tf.SparseTensor | tf.RaggedTensor | tf.IndexedSlices):
        return composite_values.join(leaf, [part.numpy() for part in composite_values.parts(leaf)])
    if callable(getattr(leaf, "numpy", None)):
        return leaf.numpy()
    if isinstance(leaf, CompositeTensor):
        return nest.map_structure(_eager_value, leaf, expand_composites=True)
    raise ValueError(f"Unsupported type {type(leaf).__name__!r}.")


def evaluate(tensors: Any, open_session: Callable[[], Any]) -> Any:
    """The NumPy values of a nest. A graph runs in the default session, or else in one that is opened."""
    if tf.executing_eagerly():
        return nest.map_structure(_eager_value, tensors)
    session = get_default_session()
    with contextlib.nullcontext(session) if session else open_session() as session:
        return session.run(tensors)


class _EagerSession:
    """What `cached_session` gives when there is no graph: it fetches values that exist already."""

    def __init__(self, case: TestCase) -> None:
        self._case = case

    def run(self, fetches: Any, feed_dict: Any = None) -> Any:
        if feed_dict:
            raise RuntimeError("`feed_dict` is not supported when eager execution is enabled.")
        return self._case.evaluate(fetches)


class _NoSession:
    def __getattr__(self, name: str) -> NoReturn:
        raise AttributeError(
            f"There is no session to take `{name}` from, because eager execution is enabled. "
            "Use `self.evaluate`, or build the ops under `tf.Graph().as_default()`."
        )


class _CheckedThread(threading.Thread):
    """A thread whose error fails the test when it is joined."""

    error: Exception | None = None
    was_joined = False

    def run(self) -> None:
        try:
            super().run()
        except Exception as error:
            self.error = error

    def join(self, timeout: float | None = None) -> None:
        super().join(timeout)
        self.was_joined = not self.is_alive()
        if self.error is not None:
            raise AssertionError(f"Error in checkedThread: {self.error}") from self.error

    def check_termination(self) -> None:
        if not self.was_joined:
            raise AssertionError("A checked thread was not joined.")


class _CapturedWrites:
    def __init__(self, path: str) -> None:
        self.capture_location = path

    def contents(self) -> str:
        return Path(self.capture_location).read_text(encoding="utf-8")


@contextlib.contextmanager
def _as_default(session: Session, use_gpu: bool, force_gpu: bool) -> Iterator[Session]:
    device = "/device:GPU:0" if force_gpu else "" if use_gpu else "/device:CPU:0"
    placement = session.graph.device(device) if device else contextlib.nullcontext()
    with session.graph.as_default(), session.as_default(), placement:
        yield session


@export("test.TestCase")
class TestCase(Assertions):
    """Abseil's test case with assertions on tensors. Each test starts with fixed seeds and an empty graph."""

    def __init__(self, methodName: str = "runTest") -> None:
        super().__init__(methodName)
        self._threads: list[_CheckedThread] = []
        self._tempdir: str | None = None
        self._cached_session: Session | None = None
        self._cached_for: dict[str, Any] = {}
        self._set_default_seed = True

    def setUp(self) -> None:
        super().setUp()
        self._skip_the_method_that_opens_sessions()
        self._ClearCachedSession()
        if state.graph is None or state.graph is _global_graph():
            reset_default_graph()
        forget_default_writer()
        random.seed(SEED)
        np.random.seed(SEED)
        if self._set_default_seed:
            tf.random.set_seed(SEED)

    def tearDown(self) -> None:
        self._ClearCachedSession()
        for thread in self._threads:
            thread.check_termination()
        super().tearDown()

    def evaluate(self, tensors: Any) -> Any:
        """The NumPy values of a nest of tensors, eager or in a graph."""
        return evaluate(tensors, self.test_session)

    @contextlib.contextmanager
    def session(
        self, graph: Any = None, config: Any = None, use_gpu: bool = True, force_gpu: bool = False
    ) -> Iterator[Any]:
        """A new session, which is the default for a block and is closed at its end."""
        if tf.executing_eagerly():
            yield _NoSession()
            return
        with Session(graph=graph, config=config) as session, _as_default(session, use_gpu, force_gpu):
            yield session

    @contextlib.contextmanager
    def cached_session(
        self, graph: Any = None, config: Any = None, use_gpu: bool = True, force_gpu: bool = False
    ) -> Iterator[Any]:
        """The test's one session, which keeps its variables from block to block."""
        if tf.executing_eagerly():
            yield _EagerSession(self)
            return
        wanted = {"graph": graph, "config": config, "force_gpu": force_gpu}
        session = self._shared_session(wanted)
        for name, value in wanted.items():
            if value is not self._cached_for[name]:
                raise ValueError(f"The cached session was made with another `{name}`. Use `self.session()`.")
        with _as_default(session, use_gpu, force_gpu):
            yield session

    @contextlib.contextmanager
    def test_session(
        self, graph: Any = None, config: Any = None, use_gpu: bool = True, force_gpu: bool = False
    ) -> Iterator[Any]:
        """The older form: the cached session, or a new one for a given graph."""
        self._skip_the_method_that_opens_sessions()
        block: contextlib.AbstractContextManager[Any]
        if tf.executing_eagerly():
            block = contextlib.nullcontext()
        elif graph is None:
            session = self._shared_session({"graph": None, "config": config, "force_gpu": force_gpu})
            block = _as_default(session, use_gpu, force_gpu)
        else:
            block = self.session(graph, config, use_gpu, force_gpu)
        with block as opened:
            yield opened

    def _skip_the_method_that_opens_sessions(self) -> None:
        if self._testMethodName == "test_session":
            self.skipTest("Not a test.")

    def _shared_session(self, wanted: dict[str, Any]) -> Session:
        if self._cached_session is None:
            self._cached_session = Session(graph=wanted["graph"], config=wanted["config"])
            self._cached_for = wanted
        return self._cached_session

    def _ClearCachedSession(self) -> None:  # decorators in other libraries call this
        if self._cached_session is not None:
            self._cached_session.close()
        self._cached_session = None

    def get_temp_dir(self) -> str:
        """A folder of this test's own, which is removed when the process ends."""
        self._tempdir = self._tempdir or tempfile.mkdtemp(dir=get_temp_dir())
        return self._tempdir

    def checkedThread(self, target: Callable[..., Any], args: Any = None, kwargs: Any = None) -> Any:
        """A thread that the test must start and join. An error in it fails the test."""
        self._threads.append(_CheckedThread(target=target, args=args or (), kwargs=kwargs))
        return self._threads[-1]

    @contextlib.contextmanager
    def captureWritesToStream(self, stream: Any) -> Iterator[_CapturedWrites]:
        """Diverts the stream's file descriptor for a block. `.contents()` gives what was written."""
        descriptor, path = tempfile.mkstemp(dir=self.get_temp_dir())
        stream.flush()
        original = os.dup(stream.fileno())
        os.dup2(descriptor, stream.fileno())
        try:
            yield _CapturedWrites(path)
        finally:
            stream.flush()
            os.dup2(original, stream.fileno())
            os.close(original)
            os.close(descriptor)


def _global_graph() -> Any:
    with overridden(graph=None):
        return get_default_graph()
