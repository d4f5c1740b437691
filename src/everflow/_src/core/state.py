"""What calling an op means on this thread right now."""

from __future__ import annotations

import contextlib
import threading
import weakref
from collections.abc import Callable, Iterator, Sequence
from typing import TYPE_CHECKING, Any, Protocol

from everflow._src.core.exports import export

if TYPE_CHECKING:
    from everflow._src.core.graph import Graph, Origin
    from everflow._src.core.op import Op
    from everflow._src.core.tensor import EagerTensor, Tensor


class Handler(Protocol):
    """Takes ops in place of running them at once on the host: a graph, an executor or a device."""

    def apply(
        self, op: Op, inputs: Sequence[Any], attrs: dict[str, Any], name: str | None
    ) -> Sequence[Tensor]: ...

    def constant(self, tensor: EagerTensor, name: str | None) -> Tensor: ...


class Recorder(Protocol):
    """Sees every op after it was applied: a tape or a forward accumulator."""

    def record(
        self, op: Op, inputs: Sequence[Tensor], attrs: dict[str, Any], outputs: Sequence[Tensor]
    ) -> None: ...

    def watches(self, tensor: Tensor) -> bool: ...


class ThreadState(threading.local):
    handler: Handler | None = None
    recorders: tuple[Recorder, ...] = ()
    graph: Graph | None = None
    name_scope: str = ""
    device: str = ""
    caller_device: str = ""  # while tracing, that of the scopes around the call
    origin: Origin | None = None  # set while a graph is replayed, to keep the user's line
    trace_scope: tuple[Any, ...] = ()  # functions keep apart the traces made under different values
    step: contextlib.ExitStack | None = None  # what to free when the current step ends
    # What `init_scope` returns to: the handler and recorders outside the outermost trace.
    eager_context: tuple[Handler | None, tuple[Recorder, ...]] = (None, ())


state = ThreadState()


@contextlib.contextmanager
def overridden(**fields: Any) -> Iterator[None]:
    """Sets fields of this thread's state for the length of a block."""
    own = vars(state)
    before = own.copy()
    own.update(fields)
    try:
        yield
    finally:
        for name in fields:
            if name in before:
                own[name] = before[name]
            else:  # It follows the class again, whose handler another thread may change.
                own.pop(name, None)


def merged_device(outer: str, inner: str) -> str:
    """The request of one device scope inside another. Each is as `DeviceSpec.to_string` writes it."""
    if not outer or not inner:
        return inner or outer
    parts = {part.partition(":")[0]: part for part in f"{outer}/{inner}".split("/")}
    return "".join(f"/{parts[key]}" for key in ("job", "replica", "task", "device") if key in parts)


def free_at_step_end(method: Callable[[], Any]) -> None:
    """Inside a step scope, calls a bound method when the step ends, unless its object is gone by then."""
    if state.step is not None and state.graph is None:
        reference = weakref.WeakMethod(method)  # type: ignore[arg-type]
        state.step.callback(_call_if_alive, reference)


def _call_if_alive(reference: weakref.WeakMethod[Any]) -> None:
    if (method := reference()) is not None:
        method()


@export("executing_eagerly")
def executing_eagerly() -> bool:
    """Whether ops run now, as opposed to being traced into a graph."""
    return state.graph is None


@export("inside_function")
def inside_function() -> bool:
    """Whether a `tf.function` is being traced."""
    return state.graph is not None and state.graph.building_function


@export("init_scope")
def init_scope() -> contextlib.AbstractContextManager[None]:
    """Leaves any trace for a block: its ops run eagerly, once, and no tape records them.

    Inside a `tf.Graph` they go to that graph, free of control dependencies.
    """
    if state.graph is None:
        return overridden(recorders=())
    if (root := state.graph.root).keeps_state:
        lifted: contextlib.AbstractContextManager[None] = root.lifted()
        return lifted
    return overridden(graph=None, handler=state.eager_context[0], recorders=(), origin=None)
