"""`compat.v1.summary`: tensors that are `Summary` messages, and the writer that the caller hands them to."""

from __future__ import annotations

import re
import threading
from typing import Any, ClassVar, Self

import everflow as tf
from everflow._src.core.exports import export
from everflow._src.core.op import Op
from everflow._src.core.state import state
from everflow._src.ops import summary_messages
from everflow._src.protos import messages
from everflow._src.saving.summaries.event_files import EventFile
from everflow._src.storage.filesystem import as_path
from everflow._src.v1.default_graph import add_to_collections, get_collection
from everflow._src.v1.keys import GraphKeys

SessionLog = export("compat.v1.SessionLog")(messages.SessionLog)


def _clean(name: str) -> str:
    return re.sub(r"[^-/\w.]", "_", name).lstrip("/")


def _summary(op: Op, name: str, collections: Any, family: str | None, *inputs: Any, **attrs: Any) -> Any:
    prefix = f"{_clean(family)}/" if family else ""
    with tf.name_scope(prefix + _clean(name)) as scope:
        result = op(prefix + scope.rstrip("/"), *inputs, name=scope, **attrs)
    if state.graph is not None:
        add_to_collections([GraphKeys.SUMMARIES] if collections is None else collections, result)
    return result


@export("compat.v1.summary.scalar")
def scalar(name: str, tensor: Any, collections: Any = None, family: str | None = None) -> Any:
    """The summary of one number."""
    return _summary(summary_messages.ScalarSummary, name, collections, family, tensor)


@export("compat.v1.summary.histogram")
def histogram(name: str, values: Any, collections: Any = None, family: str | None = None) -> Any:
    """The summary of how values are spread."""
    return _summary(summary_messages.HistogramSummary, name, collections, family, values)


@export("compat.v1.summary.image")
def image(
    name: str, tensor: Any, max_outputs: int = 3, collections: Any = None, family: str | None = None
) -> Any:
    """The summary of a batch's first images. Floats are stretched to the full range."""
    return _summary(summary_messages.ImageSummary, name, collections, family, tensor, max_images=max_outputs)


@export("compat.v1.summary.audio")
def audio(
    name: str,
    tensor: Any,
    sample_rate: Any,
    max_outputs: int = 3,
    collections: Any = None,
    family: Any = None,
) -> Any:
    """The summary of a batch's first clips."""
    op, rate = summary_messages.AudioSummaryV2, tf.convert_to_tensor(sample_rate, tf.float32)
    return _summary(op, name, collections, family, tensor, rate, max_outputs=max_outputs)


@export("compat.v1.summary.tensor_summary")
def tensor_summary(
    name: str,
    tensor: Any,
    summary_description: str | None = None,
    collections: Any = None,
    summary_metadata: Any = None,
    family: str | None = None,
    display_name: str | None = None,
) -> Any:
    """The summary of a tensor as it is, for the plugin that the metadata names."""
    notes = messages.SummaryMetadata(summary_description=summary_description, display_name=display_name)
    metadata = (summary_metadata.SerializeToString() if summary_metadata else b"") + notes.SerializeToString()
    return _summary(summary_messages.TensorSummaryV2, name, collections, family, tensor, metadata)


@export("compat.v1.summary.text")
def text(name: str, tensor: Any, collections: Any = None) -> Any:
    """The summary of strings, which TensorBoard shows as Markdown."""
    if tensor.dtype is not tf.string:
        raise ValueError(f"Expected the tensor of a text summary to be strings, got {tensor.dtype.name}.")
    metadata = messages.SummaryMetadata(plugin_data={"plugin_name": "text"})
    return tensor_summary(name, tensor, collections=collections, summary_metadata=metadata)


@export("compat.v1.summary.merge")
def merge(inputs: Any, collections: Any = None, name: str | None = None) -> Any:
    """One summary with the values of all the inputs, whose tags must differ."""
    if state.graph is None:
        raise RuntimeError("Merging tf.summary.* ops is not compatible with eager execution.")
    with tf.name_scope(name or "Merge"):
        merged = summary_messages.MergeSummary(*inputs)
    add_to_collections(collections or (), merged)
    return merged


@export("compat.v1.summary.merge_all")
def merge_all(key: str = GraphKeys.SUMMARIES, scope: str | None = None, name: str | None = None) -> Any:
    """The summaries of a collection as one, or None if it has none."""
    inputs = get_collection(key, scope)
    return merge(inputs, name=name) if inputs or state.graph is None else None


@export("compat.v1.summary.FileWriter")
class FileWriter:
    """Writes summaries and graphs to a new event file in a folder."""

    def __init__(
        self,
        logdir: Any,
        graph: Any = None,
        max_queue: int = 10,
        flush_secs: float = 120,
        graph_def: Any = None,
        filename_suffix: str | None = None,
        session: Any = None,
    ) -> None:
        if state.graph is None:
            raise RuntimeError(
                "v1.summary.FileWriter is not compatible with eager execution. Use "
                "`tf.summary.create_file_writer`, or a `with v1.Graph().as_default():` block."
            )
        self._logdir = as_path(logdir)
        self._settings = (filename_suffix or "", max_queue, int(1000 * flush_secs))
        self._file = EventFile(self._logdir, *self._settings)
        if graph is not None or graph_def is not None:
            self.add_graph(graph, graph_def=graph_def)

    def get_logdir(self) -> str:
        return self._logdir

    def add_event(self, event: Any) -> None:
        self._file.add(event)

    def _add(self, global_step: Any, **what: Any) -> None:
        self.add_event(messages.Event(step=None if global_step is None else int(global_step), **what))

    def add_summary(self, summary: Any, global_step: Any = None) -> None:
        """Writes a `Summary`, or the bytes of one."""
        is_bytes = isinstance(summary, bytes)
        self._add(global_step, summary=messages.Summary.FromString(summary) if is_bytes else summary)

    def add_session_log(self, session_log: Any, global_step: Any = None) -> None:
        self._add(global_step, session_log=session_log)

    def add_graph(self, graph: Any, global_step: Any = None, graph_def: Any = None) -> None:
        """Writes a graph, or a `GraphDef`."""
        if graph is not None and graph_def is not None:
            raise ValueError("Pass only one of `graph` and `graph_def`.")
        graph = graph_def if graph is None else graph
        if not isinstance(graph, tf.Graph | messages.GraphDef):
            raise TypeError(f"Expected a Graph or a GraphDef, got {graph!r}.")
        proto = graph.as_graph_def(add_shapes=True) if isinstance(graph, tf.Graph) else graph
        self._add(global_step, graph_def=proto.SerializeToString())

    def add_meta_graph(self, meta_graph_def: Any, global_step: Any = None) -> None:
        self._add(global_step, meta_graph_def=meta_graph_def.SerializeToString())

    def flush(self) -> None:
        self._file.flush()

    def close(self) -> None:
        self._file.close()

    def reopen(self) -> None:
        """After `close`, goes on in a new file."""
        if not self._file.is_open:
            self._file = EventFile(self._logdir, *self._settings)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *error: object) -> None:
        self.close()


@export("compat.v1.summary.FileWriterCache")
class FileWriterCache:
    """One shared writer for each folder."""

    _writers: ClassVar[dict[str, FileWriter]] = {}
    _lock = threading.Lock()

    @classmethod
    def get(cls, logdir: Any) -> FileWriter:
        with cls._lock:
            if as_path(logdir) not in cls._writers:
                cls._writers[as_path(logdir)] = FileWriter(logdir, state.graph)
            return cls._writers[as_path(logdir)]

    @classmethod
    def clear(cls) -> None:
        with cls._lock:
            while cls._writers:
                cls._writers.popitem()[1].close()
