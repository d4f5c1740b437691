import logging

import numpy as np
import pytest

import everflow as tf

v1 = tf.compat.v1


@pytest.fixture(autouse=True)
def graph():
    with tf.Graph().as_default() as graph:
        yield graph


@pytest.fixture
def session(graph):
    return v1.Session()


def test_only_what_is_fetched_runs(session):
    counter = tf.Variable(0)
    bump = counter.assign_add(1)
    plain = tf.identity(5)
    with tf.control_dependencies([bump]):
        waiting = tf.identity(5)
    session.run(counter.initializer)
    session.run(plain)
    assert session.run(counter) == 0
    session.run([waiting, tf.group(bump), tf.tuple([plain], [bump])])
    assert session.run(counter) == 1


def test_fetches_and_feeds(session):
    x = v1.placeholder(tf.float32, [None], "x")
    two = tf.constant(2.0)
    y = tf.cond(x[0] > 0, lambda: x * two, lambda: x, name="choice")
    tf.add(y, 1, name="out")
    assert session.run({"a": ("out:0", y.op)}, {"x:0": [1]}) == {"a": ([3], None)}
    assert session.run(y, {x: [1], two: 7}) == [7]
    assert session.make_callable("out:0", [y])([4]) == [5]
    with pytest.raises(tf.errors.InvalidArgumentError, match="placeholder tensor 'x'"):
        session.run(y)
    with pytest.raises(ValueError, match="Cannot feed value of shape"):
        session.run(y, {x: 1})
    session.close()
    with pytest.raises(RuntimeError, match="closed Session"):
        session.run(two)


def test_sparse_feed_and_default(session):
    sparse, scale = v1.sparse_placeholder(tf.int32), v1.placeholder_with_default(2, [])
    total = tf.reduce_sum(sparse.values) * scale
    value = ([[0, 1]], [3], [2, 2])
    assert session.run(total, {sparse: value}) == 6
    assert session.run(total, {sparse: value, scale: 3}) == 9
    assert session.run(sparse, {sparse: value}).dense_shape.tolist() == [2, 2]


def test_state_belongs_to_the_session(session):
    variable, noise = tf.Variable(1.0), tf.random.uniform([], seed=1)
    table = v1.lookup.StaticHashTable(tf.lookup.KeyValueTensorInitializer(["a"], [7]), -1)
    found = table.lookup(tf.constant("a"))
    element = v1.data.Dataset.range(2).map(lambda x: x + 1).make_one_shot_iterator().get_next()
    session.run([v1.global_variables_initializer(), v1.tables_initializer()])
    first = session.run([variable, found, element, noise])
    assert first[:3] == [1, 7, 1]
    assert session.run(element) == 2
    with pytest.raises(tf.errors.OutOfRangeError):
        session.run(element)
    other = v1.Session()
    assert other.run([element, noise]) == first[2:]
    for uninitialized in (variable, found):
        with pytest.raises(tf.errors.FailedPreconditionError):
            other.run(uninitialized)


def test_initializable_iterator(session):
    limit = v1.placeholder(tf.int64, [])
    iterator = v1.data.make_initializable_iterator(tf.data.Dataset.range(limit).batch(9))
    batch = iterator.get_next()
    with pytest.raises(tf.errors.FailedPreconditionError):
        session.run(batch)
    for count in (2, 3):
        session.run(iterator.initializer, {limit: count})
        assert session.run(batch).tolist() == list(range(count))


def test_effects_of_functions_and_branches(session):
    counter = tf.Variable(0)

    @tf.function
    def bump():
        counter.assign_add(1)
        return 0

    step = tf.cond(v1.placeholder_with_default(True, []), lambda: counter.assign_add(10).op, tf.no_op)
    session.run(counter.initializer)
    session.run([bump(), step])
    assert session.run(counter) == 11


def test_gradients_do_not_repeat_effects(session):
    x, counter = v1.placeholder(tf.float32, []), tf.Variable(0)

    def body(i, y):
        counter.assign_add(1)
        return i + 1, y * x

    y = tf.while_loop(lambda i, y: i < 3, body, (0, 1.0))[1]
    (first,) = tf.gradients(y, x)
    session.run(counter.initializer)
    assert session.run([y, first, *tf.gradients(first, x)], {x: 2}) == [8, 12, 12]
    assert session.run(counter) == 3


def test_gradients_in_a_function():
    @tf.function
    def slopes(x):
        y = 2 * x
        return tf.gradients(tf.cond(x > 0, lambda: x * y, lambda: x), [x, y], stop_gradients=[y])

    with v1.Session() as session:
        assert session.run(slopes(tf.constant(3.0))) == [6, 3]


@pytest.mark.parametrize(
    ("change", "words"),
    [
        (lambda op, other: op._update_input(0, other), "updating input tensor"),
        (lambda op, other: op._add_control_input(other.op), "adding control input"),
        (lambda op, other: op._set_device("/cpu:0"), "setting device"),
        (lambda op, other: op._set_attr("_note", v1.AttrValue(i=1)), "setting attribute"),
    ],
)
def test_a_change_after_a_run_is_reported(session, change, words, caplog):
    y, other = tf.negative(tf.constant(1), name="y"), tf.constant(5)
    session.run(other)
    change(y.op, other)
    tf.get_logger().addHandler(caplog.handler)
    with caplog.at_level(logging.WARNING, tf.get_logger().name):
        assert session.run(y) == -1
    tf.get_logger().removeHandler(caplog.handler)
    assert f"'y' (Neg) was changed by {words}" in caplog.text
    assert v1.Session().run(y) == (-5 if "tensor" in words else -1)


def test_cycles_and_finalized_graphs(graph, session):
    x = tf.constant(1)
    y = -x
    x.op._add_control_input(y.op)
    with pytest.raises(tf.errors.InvalidArgumentError, match="cycle"):
        session.run(y)
    graph.finalize()
    with pytest.raises(RuntimeError, match="finalized"):
        tf.constant(1)


def test_saver_keeps_the_last_few(session, tmp_path):
    weights = v1.get_variable("w", initializer=np.float32([1, 2]))
    saver = v1.train.Saver(max_to_keep=2)
    session.run(weights.initializer)
    paths = [saver.save(session, tmp_path / "m", step) for step in range(3)]
    assert list(map(v1.train.checkpoint_exists, paths)) == [False, True, True]
    with tf.Graph().as_default(), v1.Session() as other:
        restored = v1.train.import_meta_graph(f"{paths[-1]}.meta")
        restored.restore(other, tf.train.latest_checkpoint(tmp_path))
        assert other.run(v1.trainable_variables())[0].tolist() == [1, 2]
        assert tf.train.load_variable(restored.save(other, tmp_path / "n"), "w").tolist() == [1, 2]
    with tf.Graph().as_default(), v1.Session() as other:
        warm = v1.get_variable("new/w", [2])
        v1.train.init_from_checkpoint(paths[-1], {"/": "new/"})
        v1.global_variables_initializer().run()
        assert warm.eval().tolist() == [1, 2]


def test_a_frozen_graph_runs_as_a_function(graph, session):
    x, weight = v1.placeholder(tf.float32, [], "x"), tf.Variable(3.0)
    tf.identity(tf.cond(x > 0, lambda: x * weight, lambda: x) + weight, "y")
    session.run(weight.initializer)
    frozen = v1.graph_util.convert_variables_to_constants(session, graph.as_graph_def(), ["y"])
    assert "VarHandleOp" not in {node.op for node in frozen.node}
    function = v1.wrap_function(lambda: tf.import_graph_def(frozen, name=""), []).prune("x:0", "y:0")
    assert session.run(function(tf.constant(2.0))) == 9


def test_a_comparison_is_a_truth_value_and_a_tensor():
    with tf.Graph().as_default() as graph, tf.compat.v1.Session() as session:
        x, y = tf.constant([1, 2]), tf.constant([1, 3])
        assert x != y
        assert [y, x].index(x) == 1
        assert len(graph.get_operations()) == 2
        assert session.run(tf.where(x == y, 5, 6)).tolist() == [5, 6]


def test_a_gradient_override_does_not_silently_miss_a_branch():
    with tf.Graph().as_default() as graph, graph.gradient_override_map({"Sign": "Identity"}):
        x = tf.compat.v1.placeholder(tf.float32, [])
        with pytest.raises(NotImplementedError, match="custom_gradient"):
            tf.cond(x > 0, lambda: tf.sign(x), lambda: x)
    with pytest.raises(KeyError, match="two gradients"):
        tf.no_gradient("Sin")


def test_imported_nodes_keep_their_names():
    def node(name, op, *inputs, **attrs):
        return {"name": name, "op": op, "input": inputs, "attr": attrs}

    def constant(name, value):
        return node(name, "Const", dtype={"type": 3}, value={"tensor": tf.make_tensor_proto(value)})

    # Reading the variable adds an op, and old graphs have names that differ only in case.
    nodes = [node("v", "VariableV2", dtype={"type": 3}, shape={"shape": {}}), node("negated", "Neg", "v")]
    names = ["ReadVariableOp", "ReadVariableOp_1", "Sum", "sum"]
    nodes += [constant(name, value) for value, name in enumerate(names)]
    with tf.Graph().as_default(), tf.compat.v1.Session() as session:
        tf.import_graph_def(tf.compat.v1.GraphDef(node=nodes), name="")
        assert session.run([f"{name}:0" for name in names]) == [0, 1, 2, 3]
