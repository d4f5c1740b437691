"""Exporting a traced graph, and running the export on TensorFlow."""

import numpy as np

import everflow as tf
from everflow._src.core.handles import Cell
from everflow._src.saving.graph_export.library import Library
from everflow._src.saving.graph_export.ordering import EffectOrder


def _nodes(graph):
    for node in graph.nodes:
        yield node
        for inner in node.subgraphs:
            yield from _nodes(inner)


def holds_python_or_live_resources(graph):
    is_opaque = [
        x.dtype in (tf.resource, tf.variant) and not isinstance(x._value, Cell) for x in graph.captured
    ]
    return any(is_opaque) or any("PyFunc" in node.type for node in _nodes(graph))


def _feeds(graph, inputs):
    """For each input of the graph: whether it is a variable, and its value."""
    captured = [
        (True, x._value.value) if x.dtype is tf.resource else (False, x._value) for x in graph.captured
    ]
    return [*((False, x) for x in inputs), *captured]


def as_nodes(graph, inputs):
    """The arguments of `run_in_session` for a GraphDef that has the graph's own nodes."""
    library = Library()
    writer = library.top_level()
    writer.write_all(graph.nodes, EffectOrder(graph))
    feeds = dict(zip(writer.references_of(graph.inputs), _feeds(graph, inputs), strict=True))
    return library.graph_def.SerializeToString(), feeds, writer.references_of(graph.outputs)


def as_function(graph, inputs):
    """The same for a GraphDef that calls the graph as a function."""
    library = Library()
    writer = library.top_level()
    names = [writer.unique("input") for _ in graph.inputs]
    for name, tensor in zip(names, graph.inputs, strict=True):
        writer.add(name, "Placeholder", attrs={"dtype": tensor.dtype, "shape": tensor.shape})
    _, results = writer.call("call", graph, names)
    return (
        library.graph_def.SerializeToString(),
        dict(zip(names, _feeds(graph, inputs), strict=True)),
        results,
    )


def run_in_session(tf, serialized, feeds, fetches):
    v1 = tf.compat.v1
    with tf.Graph().as_default():
        given = {
            name: tf.Variable(value).handle if is_variable else v1.placeholder(value.dtype, value.shape)
            for name, (is_variable, value) in feeds.items()
        }
        names = [name if ":" in name else f"{name}:0" for name in fetches]
        outputs = tf.graph_util.import_graph_def(v1.GraphDef.FromString(serialized), given, names)
        fed = {given[name]: value for name, (is_variable, value) in feeds.items() if not is_variable}
        config = v1.ConfigProto()
        rewrites = config.graph_options.rewrite_options
        rewrites.constant_folding = rewrites.OFF  # it divides by multiplying, which can move a `floor`
        with v1.Session(config=config) as session:
            session.run(v1.global_variables_initializer())
            values = session.run(outputs, fed)
    return [
        np.asarray(x, object if y.dtype == tf.string else None) for x, y in zip(values, outputs, strict=True)
    ]
