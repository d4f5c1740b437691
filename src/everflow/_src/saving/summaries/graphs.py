"""Graphs for TensorBoard: one that is given, or those of the functions that ran while tracing was on."""

from __future__ import annotations

from typing import Any

import everflow as tf
from everflow._src.core.exports import export
from everflow._src.core.graph import Graph
from everflow._src.core.interception import intercept, release
from everflow._src.core.log import get_logger
from everflow._src.core.state import state
from everflow._src.protos import messages, varints
from everflow._src.saving.summaries import writers
from everflow._src.tracing.call import GraphCall

# The numbers of `RunMetadata.function_graphs`, and of `pre_optimization_graph` in each of those.
_FUNCTION_GRAPHS, _PRE_OPTIMIZATION_GRAPH = 4, 2


@export("summary.graph")
def graph(graph_data: Any) -> Any:
    """Writes a `tf.Graph` or a `GraphDef`, and gives a bool tensor that says whether it was written."""
    if state.graph is not None:
        raise ValueError("graph() cannot be invoked inside a graph context.")
    if not isinstance(graph_data, Graph | messages.GraphDef):
        raise ValueError(f"`graph_data` must be a tf.Graph or a GraphDef, got {type(graph_data).__name__}.")

    def serialized() -> Any:
        message = graph_data.as_graph_def(add_shapes=True) if isinstance(graph_data, Graph) else graph_data
        return message.SerializeToString()

    return writers.if_recording(0, lambda writer, step: writers.WriteGraphSummary(writer, step, serialized()))


class _Trace:
    """Notes the graph of each function that is called."""

    active: _Trace | None = None

    def __init__(self, collects: bool) -> None:
        self.graphs: dict[Graph, None] = {}
        self._collects = collects

    def __call__(self, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
        if self._collects and state.graph is None:
            self.graphs[args[0].graph] = None
        return NotImplemented


@export("summary.trace_on")
def trace_on(graph: bool = True, profiler: bool = False, profiler_outdir: Any = None) -> None:
    """Starts to collect the graphs of the `tf.function`s that run, for `trace_export`."""
    if profiler and profiler_outdir is not None:
        raise NotImplementedError("The profiler is not supported. Pass `profiler=False`.")
    if profiler:
        get_logger().warning("No `profiler_outdir` was passed to trace_on, so there will be no profile.")
    if state.graph is not None or _Trace.active is not None:
        get_logger().warning("trace_on does nothing inside a graph, or while a trace is on already.")
        return
    _Trace.active = _Trace(graph)
    intercept(GraphCall.__call__, _Trace.active)


@export("summary.trace_off")
def trace_off() -> None:
    """Stops collecting, and drops what was collected."""
    if _Trace.active is not None:
        release(GraphCall.__call__, _Trace.active)
    _Trace.active = None


def _field(number: int, content: bytes) -> bytes:
    return varints.encode_all([number << 3 | 2, len(content)]) + content


@export("summary.trace_export")
def trace_export(name: str, step: Any = None, profiler_outdir: Any = None) -> None:
    """Writes the graphs collected since `trace_on` under the tag `name`, and stops collecting."""
    if state.graph is not None:
        get_logger().warning("trace_export does nothing inside a graph.")
        return
    if _Trace.active is None:
        raise ValueError("Must enable trace before export through tf.summary.trace_on.")
    graphs = _Trace.active.graphs

    def run_metadata() -> bytes:
        stored = (graph.as_graph_def(add_shapes=True).SerializeToString() for graph in graphs)
        return b"".join(_field(_FUNCTION_GRAPHS, _field(_PRE_OPTIMIZATION_GRAPH, each)) for each in stored)

    metadata = messages.SummaryMetadata(
        plugin_data={"plugin_name": "graph_run_metadata_graph", "content": b"1"}
    )
    tf.summary.write(writers.tag_for(name, "graph"), run_metadata, step, metadata)
    trace_off()
