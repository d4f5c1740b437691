"""Each thread's device and executor, and the scopes that change them."""

from __future__ import annotations

import contextlib
import functools
import sys
import threading
from collections.abc import Callable, Iterator, Sequence
from typing import Any

from everflow._src.core import errors
from everflow._src.core.config import settings
from everflow._src.core.exports import export
from everflow._src.core.op import Op, out_of_scope
from everflow._src.core.state import ThreadState, overridden, state
from everflow._src.core.tensor import HOST_DEVICE, EagerTensor, SymbolicTensor, Tensor
from everflow._src.engines.devices import has_cuda_plugin
from everflow._src.runtime.device_spec import DeviceSpec
from everflow._src.runtime.executor import Executor, PendingTensor
from everflow._src.runtime.inventory import LogicalDevice
from everflow._src.runtime.placement import execute_on, parse, placed, resolve


class _Thread(threading.local):
    def __init__(self) -> None:
        self.executor = Executor()


_thread = _Thread()


class EagerHandler:
    """Takes the eager ops that do not simply run now, on the first CPU."""

    takes_every_op = False

    def plan(
        self, op: Op, inputs: Sequence[Any], attrs: dict[str, Any]
    ) -> tuple[str, Callable[[], Sequence[EagerTensor]]]:
        """The device of an op, and the call that runs it there."""
        device = resolve(state.device)
        return device, functools.partial(execute_on, device, op, inputs, attrs)

    def apply(
        self, op: Op, inputs: Sequence[Any], attrs: dict[str, Any], name: str | None
    ) -> Sequence[Tensor]:
        for tensor in inputs:
            if isinstance(tensor, SymbolicTensor):
                raise out_of_scope(tensor)
        device, run = self.plan(op, inputs, attrs)
        if settings.log_placement:
            print(f"Executing op {op.name} in device {device}", file=sys.stderr)
        if not _thread.executor.is_async():
            return run()
        try:
            kinds = op.output_dtypes(inputs, attrs)
        except TypeError as error:
            raise errors.fail(errors.InvalidArgumentError, str(error)) from None
        future = _thread.executor._submit(run)
        return [PendingTensor(future, i, kind, device) for i, kind in enumerate(kinds)]

    def constant(self, tensor: EagerTensor, name: str | None) -> Tensor:
        return placed(tensor, resolve(state.device))


_handler = EagerHandler()


def place_every_op() -> None:
    """Sends every thread's ops through placement from the start, which is how they find a GPU."""
    ThreadState.handler = _handler


def replace_handler(handler: EagerHandler) -> None:
    """Gives eager ops to one that knows more devices. A thread in a device scope follows after it."""
    global _handler
    _handler = handler
    place_every_op()
    _choose_handler()


def _choose_handler() -> None:
    """Keeps the short path for as long as it gives the same result."""
    try:
        is_plain = not _thread.executor.is_async() and resolve(state.device) == HOST_DEVICE
    except errors.OpError:
        is_plain = False  # the error belongs to the first op that is placed there
    handler = None if is_plain and not (settings.log_placement or _handler.takes_every_op) else _handler
    if state.graph is not None:
        state.eager_context = (handler, state.eager_context[1])
    elif handler is ThreadState.handler:
        vars(state).pop("handler", None)  # so that this thread follows a change that another makes
    else:
        state.handler = handler


class _DeviceScope:
    def __init__(self, spec: DeviceSpec | None) -> None:
        self._spec = spec
        self._outer: list[str] = []

    def __enter__(self) -> None:
        self._outer.append(state.device)
        state.device = (
            "" if self._spec is None else parse(state.device).make_merged_spec(self._spec).to_string()
        )
        _choose_handler()

    def __exit__(self, *exception: object) -> None:
        state.device = self._outer.pop()
        _choose_handler()


@export("device")
def device(device_name: Any) -> contextlib.AbstractContextManager[None]:
    """Places a block's ops. What the name leaves open comes from the outer scopes; None clears them."""
    if callable(device_name):
        raise RuntimeError("tf.device does not support functions.")
    if isinstance(device_name, LogicalDevice):
        device_name = device_name.name
    if isinstance(device_name, str):
        return _DeviceScope(parse(device_name))
    if device_name is None or isinstance(device_name, DeviceSpec):
        return _DeviceScope(device_name)
    raise ValueError(f"Expecting a device name, a LogicalDevice or a DeviceSpec, got {device_name!r}.")


@export("debugging.set_log_device_placement")
def set_log_device_placement(enabled: bool) -> None:
    """Whether each eager op and function call writes its device to standard error."""
    settings.log_placement = bool(enabled)
    ThreadState.handler = _handler if enabled or has_cuda_plugin() or _handler.takes_every_op else None
    _choose_handler()


@export("debugging.get_log_device_placement")
def get_log_device_placement() -> bool:
    """Whether devices are logged, which they are not by default."""
    return settings.log_placement


@export("runtime.current_executor")
def current_executor() -> Executor:
    """The executor of this thread."""
    return _thread.executor


@export("runtime.set_executor")
def set_executor(executor: Executor) -> None:
    """Replaces this thread's executor, once the old one has run all that it was given."""
    if not isinstance(executor, Executor):
        raise TypeError(f"`executor` must be an everflow.runtime.Executor, got {executor!r}.")
    _thread.executor._drain()
    _thread.executor = executor
    _choose_handler()


@export("runtime.executor_scope")
@contextlib.contextmanager
def executor_scope(executor: Executor) -> Iterator[Executor]:
    """Uses `executor` on this thread for a block. At its end it waits, and raises any op's error."""
    outer = _thread.executor
    set_executor(executor)
    try:
        yield executor
        executor.wait()
    finally:
        set_executor(outer)


@export("experimental.async_scope")
@contextlib.contextmanager
def async_scope() -> Iterator[None]:
    """Runs a block's eager ops and function calls asynchronously, and waits for them at its end."""
    with executor_scope(Executor(asynchronous=True)):
        yield


@export("experimental.async_clear_error")
def async_clear_error() -> None:
    """Lets this thread's executor take ops again after one has failed."""
    _thread.executor.clear_error()


@export("config.experimental.set_synchronous_execution")
def set_synchronous_execution(enable: bool | None) -> None:
    """Gives this thread a synchronous or an asynchronous executor. None means synchronous."""
    asynchronous = enable is not None and not enable
    if asynchronous != _thread.executor.is_async():
        _thread.executor.wait()
        set_executor(Executor(asynchronous))


@export("config.experimental.get_synchronous_execution")
def get_synchronous_execution() -> bool:
    """Whether this thread's ops have run when they return."""
    return not _thread.executor.is_async()


@export("runtime.step_scope")
@contextlib.contextmanager
def step_scope() -> Iterator[contextlib.ExitStack]:
    """One step of a program. When it ends, its pending ops are waited for and its temporary resources freed.

    Those are the gradient tapes and eager `TensorArray`s made in it, and whatever is put on the
    `ExitStack` that it gives. A scope inside another is part of the outer step.
    """
    if state.step is not None:
        yield state.step
        return
    with contextlib.ExitStack() as resources, overridden(step=resources):
        try:
            yield resources
        finally:
            _thread.executor._drain()
        _thread.executor.wait()
