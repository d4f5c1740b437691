import pytest

import everflow as tf


def write(tf, folder):
    double = tf.function(lambda x: tf.sin(x) * 2)
    double(tf.constant(1.0))
    raw = [tf.compat.v1.Summary(value=[{"tag": tag, "simple_value": 1}]).SerializeToString() for tag in "ab"]
    with tf.summary.create_file_writer(folder).as_default():
        tf.summary.trace_on()
        double(tf.constant(2.0))
        tf.summary.trace_export("step", 3)
        assert tf.summary.graph(double.get_concrete_function(tf.TensorSpec([])).graph)
        assert tf.summary.experimental.write_raw_pb(raw, step=4)


def events(tf, folder):
    (path,) = tf.io.gfile.glob(f"{folder}/*")
    return list(tf.compat.v1.train.summary_iterator(path))[1:]


def test_graphs_and_raw_summaries(tmp_path):
    write(tf, str(tmp_path))
    trace, graph, raw = events(tf, tmp_path)
    assert (trace.step, trace.summary.value[0].tag) == (3, "step")
    assert "Sin" in [node.op for node in tf.compat.v1.GraphDef.FromString(graph.graph_def).node]
    assert (raw.step, [value.tag for value in raw.summary.value]) == (4, ["a", "b"])
    with pytest.raises(ValueError, match="Must enable trace"):
        tf.summary.trace_export("step", 3)


def traced_ops(tf, folder):
    (value,) = events(tf, folder)[0].summary.value
    functions = tf.compat.v1.RunMetadata.FromString(value.tensor.string_val[0]).function_graphs
    ops = {node.op for function in functions for node in function.pre_optimization_graph.node}
    return value.tag, value.metadata.SerializeToString(), ops & {"Sin", "Mul"}


def test_tensorflow_reads_a_trace_as_its_own(oracle, tmp_path):
    ours, theirs = str(tmp_path / "ours"), str(tmp_path / "theirs")
    write(tf, ours)
    oracle.run(write, theirs)
    assert oracle.run(traced_ops, ours) == (*oracle.run(traced_ops, theirs)[:2], {"Sin", "Mul"})


def test_a_graph_that_writes_summaries_or_runs_python(tmp_path):
    @tf.function
    def step(x):
        tf.summary.scalar("x", tf.py_function(abs, [x], tf.float32), step=0)

    with tf.summary.create_file_writer(str(tmp_path)).as_default():
        tf.summary.trace_on()
        step(tf.constant(1.0))
        tf.summary.trace_export("step", 0)
    assert b"WriteSummary" in events(tf, tmp_path)[-1].summary.value[0].tensor.string_val[0]
