"""What the op records do not reach: the order of effects, and ops that only transforms make."""

import itertools
import random

import numpy as np
import pytest

import everflow as tf
from everflow._src.core.replay import trace
from everflow._src.engines.executable import Executable
from everflow._src.ops.printing import PrintV2
from everflow._src.ops.resources import ReadVariableOp
from everflow._src.saving.graph_export.library import Library, graph_def
from everflow._src.saving.graph_export.rewrites import replacement
from support import exporting
from support.cases import floats, ints
from support.compare import arrays, assert_close


def traced(function, inputs):
    specs = [tf.TensorSpec(x.shape, x.dtype) for x in inputs]
    return trace(lambda *xs: tf.nest.flatten(function(*xs)), specs, "case")


def run(graph, inputs):
    return arrays(tf, list(Executable(graph).run([*map(tf.constant, inputs), *graph.captured])))


def ancestors(function):
    found = {}
    for node in function.node_def:
        parents = {name.lstrip("^").split(":")[0] for name in node.input}
        found[node.name] = parents.union(*(found.get(parent, ()) for parent in parents))
    return found


@pytest.mark.parametrize("seed", range(20))
def test_effects_that_could_clash_are_ordered(seed):
    variables, choices, steps = [tf.Variable(0.0) for _ in range(3)], random.Random(seed), []

    def program(x):
        for number in range(12):
            kind, index, name = (
                choices.choice(["read", "write", "any"]),
                choices.randrange(3),
                f"step{number}",
            )
            steps.append((name, kind, index))
            if kind == "read":
                x += ReadVariableOp(variables[index].handle, dtype=tf.float32, name=name)
            elif kind == "write":
                variables[index].assign(1.0, name=name)
            else:
                PrintV2("text", output_stream="stderr", end="", name=name)
        return x

    function = Library().function(traced(program, [floats()]))
    before = ancestors(function)
    for (first, *a), (second, *b) in itertools.combinations(steps, 2):
        if "any" in (a[0], b[0]) or (a[1] == b[1] and "write" in (a[0], b[0])):
            assert first in before[second]
    assert set(function.control_ret) == {name for name, kind, _ in steps if kind != "read"}


def cropped(x, corners):
    with tf.GradientTape() as tape:
        tape.watch(x)
        y = tf.vectorized_map(lambda pair: tf.slice(*pair, [2, 3]), (x, corners))
    return y, tape.gradient(y, x, tf.sin(y))


def reparsed(x):
    return tf.vectorized_map(lambda row: tf.io.parse_tensor(tf.io.serialize_tensor(row), row.dtype), x)


def recomputed(x):
    with tf.GradientTape() as tape:
        tape.watch(x)
        y = tf.recompute_grad(tf.sin)(x)
    return tape.gradient(y, x)


def attended(x):
    with tf.GradientTape() as tape:
        tape.watch(x)
        y = tf.nn.softmax(x)
    return tape.gradient(y, x, tf.sin(x))


PROGRAMS = [
    (attended, [floats(3, 4)], {"_SoftmaxGrad"}),
    (cropped, [floats(3, 4, 5), ints(3, 2, low=0, high=3)], {"_CropEach", "_UncropEach"}),
    (reparsed, [floats(3, 2)], {"_SerializeRows", "_ParseRows"}),
    (recomputed, [floats(3)], {"_Barrier"}),
]


@pytest.mark.parametrize(("function", "inputs", "private"), PROGRAMS)
def test_private_ops_are_replaced(function, inputs, private):
    graph = traced(function, inputs)
    assert private <= {node.type for node in graph.nodes if replacement(node) is not None}
    assert not any(node.op.startswith("_") for node in graph_def(graph).node)


@pytest.mark.parametrize(("function", "inputs", "private"), PROGRAMS)
def test_tensorflow_runs_the_replacements(function, inputs, private, oracle):
    graph = traced(function, inputs)
    assert_close(
        oracle.run(exporting.run_in_session, *exporting.as_function(graph, inputs)), run(graph, inputs)
    )


def test_python_code_is_refused_unless_the_graph_is_for_show():
    graph = traced(lambda x: tf.numpy_function(np.sin, [x], x.dtype), [floats(2)])
    with pytest.raises(tf.errors.UnimplementedError, match=r"PyFunc.*test_graph_export.*numpy_function"):
        graph_def(graph)
    assert "PyFunc" in [node.op for node in graph_def(graph, is_strict=False).node]
