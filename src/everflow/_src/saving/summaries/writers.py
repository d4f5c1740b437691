"""Summary writers, and the settings of each thread that say where and when summaries go."""

from __future__ import annotations

import abc
import contextlib
import re
import threading
from collections.abc import Callable, Iterator
from typing import Any

import numpy as np

import everflow as tf
from everflow._src.core import dtypes, errors
from everflow._src.core.conversion import convert_to_tensor
from everflow._src.core.exports import export
from everflow._src.core.op import Op, no_gradient
from everflow._src.core.state import state
from everflow._src.core.static import static_value
from everflow._src.core.tensor import SymbolicTensor, Tensor, wrap
from everflow._src.protos import messages, tensors
from everflow._src.saving.summaries.event_files import EventFile
from everflow._src.storage.filesystem import as_path

_NOT_IN_SCOPES = re.compile(r"[^-_/.A-Za-z0-9]")


class _Settings(threading.local):
    writer: Any = None
    step: Any = None
    condition: Any = True


_settings = _Settings()


def forget_default_writer() -> None:
    _settings.writer = None


def _event_at(step: Any, **fields: Any) -> Any:
    if step.shape:
        raise ValueError(f"`step` must be a scalar, got shape {list(step.shape)}.")
    return messages.Event(step=int(step), **fields)


def _write_raw(file: EventFile, step: Any, tensor: Any) -> None:
    try:
        # Messages that follow one another parse as their union.
        summary = messages.parse(messages.Summary, b"".join(tensor.flat), "`tensor`")
    except errors.DataLossError as error:
        raise ValueError(error.message) from None
    file.add(_event_at(step, summary=summary))


def _write(file: EventFile, step: Any, tensor: Any, tag: Any, metadata: Any) -> None:
    event = _event_at(step)
    stored = tensors.to_proto(np.asarray(tensor), typed=tensor.dtype == object)
    value = event.summary.value.add(tag=tag.item(), tensor=stored)
    if metadata.item():
        value.metadata.CopyFrom(messages.parse(messages.SummaryMetadata, metadata.item(), "`metadata`"))
    file.add(event)


def writer_op(name: str, inputs: str, kernel: Any) -> Op:
    signature = f"writer: resource{inputs} ->"
    return Op(name, signature, numpy=kernel, grad=no_gradient, stateful=True, writes_files=True)


WriteSummary = writer_op(
    "WriteSummary", ", step: int64, tensor: T, tag: string, summary_metadata: string", _write
)
WriteRawProtoSummary = writer_op("WriteRawProtoSummary", ", step: int64, tensor: string", _write_raw)
WriteGraphSummary = writer_op(
    "WriteGraphSummary",
    ", step: int64, tensor: string",
    lambda file, step, tensor: file.add(_event_at(step, graph_def=tensor.item())),
)
FlushSummaryWriter = writer_op("FlushSummaryWriter", "", lambda file: file.flush())
CloseSummaryWriter = writer_op("CloseSummaryWriter", "", lambda file: file.close())


@export("summary.SummaryWriter")
class SummaryWriter(abc.ABC):
    """Where summaries go. Make one with `tf.summary.create_file_writer`."""

    def set_as_default(self, step: Any = None) -> None:
        """Makes this the thread's writer from now on, and `step`, if given, its default step."""
        _settings.writer = self
        if step is not None:
            _settings.step = step

    def as_default(self, step: Any = None) -> contextlib.AbstractContextManager[Any]:
        """The same for a `with` block, at whose end the writer is flushed."""
        return _DefaultWriter(self, step)

    def init(self) -> None:  # noqa: B027
        """Does nothing: a writer is ready when it is made."""

    @abc.abstractmethod
    def flush(self) -> None:
        """Writes the summaries that are waiting."""

    @abc.abstractmethod
    def close(self) -> None:
        """Flushes, and ends the file."""


class _DefaultWriter:
    """A class and not a generator, which would undo a bare `__enter__()` as soon as it was dropped."""

    def __init__(self, writer: SummaryWriter, step: Any) -> None:
        self._writer, self._step = writer, step

    def __enter__(self) -> SummaryWriter:
        self._outer = _settings.writer, _settings.step
        self._writer.set_as_default(self._step)
        return self._writer

    def __exit__(self, *exception: object) -> None:
        _settings.writer = self._outer[0]
        if self._step is not None:
            _settings.step = self._outer[1]
        self._writer.flush()


class _FileWriter(SummaryWriter):
    def __init__(self, file: EventFile) -> None:
        self._file = file
        self._resource = wrap(file, dtypes.resource)

    def _check_open(self) -> None:
        if not self._file.is_open:
            raise RuntimeError(f"The SummaryWriter of {self._file.path} is already closed.")

    def set_as_default(self, step: Any = None) -> None:
        self._check_open()
        super().set_as_default(step)

    def as_default(self, step: Any = None) -> contextlib.AbstractContextManager[Any]:
        self._check_open()
        return super().as_default(step)

    def flush(self) -> None:
        self._run(FlushSummaryWriter)

    def close(self) -> None:
        self._run(CloseSummaryWriter)

    def _run(self, op: Op) -> None:
        op(self._resource)
        if state.graph is None and state.handler is not None:
            tf.runtime.current_executor().wait()  # the caller may go on to read the file


class _NoopWriter(SummaryWriter):
    def set_as_default(self, step: Any = None) -> None:
        pass

    def as_default(self, step: Any = None) -> contextlib.AbstractContextManager[Any]:
        return contextlib.nullcontext()

    def flush(self) -> None:
        pass

    def close(self) -> None:
        pass


def _plain(name: str, value: Any, default: Any) -> Any:
    if isinstance(value, SymbolicTensor):
        raise ValueError(f"`{name}` of create_file_writer cannot be a tensor of a graph. Pass a plain value.")
    return default if value is None else value.numpy() if isinstance(value, Tensor) else value


@export("summary.create_file_writer")
def create_file_writer(
    logdir: Any,
    max_queue: Any = None,
    flush_millis: Any = None,
    filename_suffix: Any = None,
    name: str | None = None,
    experimental_trackable: bool = False,
    experimental_mesh: Any = None,
) -> SummaryWriter:
    """A writer to a new event file in `logdir`.

    Summaries wait until there are more than `max_queue` (10), or until one is written over
    `flush_millis` (two minutes) after the last flush.
    """
    if logdir is None:
        raise ValueError("Argument `logdir` cannot be None")
    if experimental_trackable or experimental_mesh is not None:
        raise NotImplementedError("`experimental_trackable` and `experimental_mesh` are not supported.")
    folder, suffix = as_path(_plain("logdir", logdir, "")), _plain("filename_suffix", filename_suffix, ".v2")
    limits = int(_plain("max_queue", max_queue, 10)), int(_plain("flush_millis", flush_millis, 120_000))
    return _FileWriter(EventFile(folder, tf.compat.as_str(suffix), *limits))


@export("summary.create_noop_writer")
def create_noop_writer() -> SummaryWriter:
    """A writer that does nothing, not even take the place of the default one."""
    return _NoopWriter()


@export("summary.flush")
def flush(writer: SummaryWriter | None = None, name: str | None = None) -> None:
    """Flushes a writer, or else the default one."""
    writer = _settings.writer if writer is None else writer
    if not isinstance(writer, SummaryWriter | None):
        raise ValueError(f"Invalid argument to flush(): {writer!r} is not a SummaryWriter.")
    if writer is not None:
        writer.flush()


@export("summary.experimental.set_step")
def set_step(step: Any) -> None:
    """Sets the thread's default step. A trace fixes a number, so give a variable for use in a function."""
    _settings.step = step


@export("summary.experimental.get_step")
def get_step() -> Any:
    """The thread's default step, or None."""
    return _settings.step


@export("summary.record_if")
@contextlib.contextmanager
def record_if(condition: Any) -> Iterator[None]:
    """In this block summaries are written only if `condition` holds: a bool, a tensor, or a callable."""
    outer, _settings.condition = _settings.condition, condition
    try:
        yield
    finally:
        _settings.condition = outer


@export("summary.should_record_summaries")
def should_record_summaries() -> Any:
    """A bool tensor: whether there is a default writer and the `record_if` condition holds.

    Among the replicas of a strategy only the first records.
    """
    replica = tf.distribute.get_replica_context() if tf.distribute.has_strategy() else None
    if _settings.writer is None or (replica is not None and replica._replica_id):
        return convert_to_tensor(False)
    condition = _settings.condition() if callable(_settings.condition) else _settings.condition
    return convert_to_tensor(True if condition is None else condition, dtypes.bool_)


def tag_for(name: str | None, default_name: str) -> str:
    return f"{state.name_scope}{name or default_name}"


@export("summary.experimental.summary_scope")
@contextlib.contextmanager
def summary_scope(name: str | None, default_name: str = "summary", values: Any = None) -> Iterator[Any]:
    """For writing a new kind of summary: a name scope, which gives the summary's tag and its own name."""
    tag = tag_for(name, default_name)
    with tf.name_scope(_NOT_IN_SCOPES.sub("", name or default_name) or default_name) as scope:
        yield tag, scope


@export("summary.write")
def write(tag: Any, tensor: Any, step: Any = None, metadata: Any = None, name: str | None = None) -> Any:
    """Writes any tensor as a summary, and gives a bool tensor that says whether it was written.

    `tensor` may be a callable, called only when it is needed. `metadata` is a `SummaryMetadata` or bytes.
    """
    serialized = metadata.SerializeToString() if hasattr(metadata, "SerializeToString") else metadata or b""

    def apply(writer: Any, number: Any) -> None:
        WriteSummary(writer, number, tensor() if callable(tensor) else tensor, tag, serialized, name=name)

    return if_recording(step, apply)


@export("summary.experimental.write_raw_pb")
def write_raw_pb(tensor: Any, step: Any = None, name: str | None = None) -> Any:
    """Writes one or more serialised `Summary` messages, and gives whether they were written."""
    return if_recording(step, lambda writer, number: WriteRawProtoSummary(writer, number, tensor, name=name))


def if_recording(step: Any, apply: Callable[[Any, Any], Any]) -> Any:
    """Calls `apply(writer's handle, step)` if summaries are being recorded, and gives whether they are."""
    writer, step = _settings.writer, _settings.step if step is None else step

    def record() -> Any:
        if step is None:
            raise ValueError(
                "No step set. Pass the `step` argument, or call tf.summary.experimental.set_step() first."
            )
        number = convert_to_tensor(step, None, dtypes.int64)
        if not number.dtype.is_integer:
            raise TypeError(f"`step` must be an integer, got a {number.dtype.name}.")
        apply(writer._resource, tf.cast(number, dtypes.int64))
        return convert_to_tensor(True)

    condition = should_record_summaries()
    known = condition.numpy() if state.graph is None else static_value(condition)
    if known is None:
        return tf.cond(condition, record, lambda: False, name="summary_cond")
    return record() if known else convert_to_tensor(False)
