"""Training graphs with TensorFlow 1's control flow restore, and train as they do there."""

import numpy as np
import pytest

import everflow as tf


def recurrent(tf, v1, x, w):
    rows = tf.TensorArray(tf.float32, tf.shape(x)[0]).unstack(x)

    def step(i, hidden, outputs):
        hidden = tf.tanh(tf.matmul(hidden + rows.read(i), w))
        return i + 1, hidden, outputs.write(i, hidden)

    first = (0, tf.zeros([1, 3]), tf.TensorArray(tf.float32, 0, dynamic_size=True))
    return tf.while_loop(lambda i, *_: i < tf.shape(x)[0], step, first)[2]


def conditional(tf, v1, x, w):
    return tf.cond(x[0, 0] > 0, lambda: tf.sin(x @ w) @ w, lambda: tf.exp(x * w[0]))


def nested_conditionals(tf, v1, x, w):
    y = conditional(tf, v1, x, w)
    return tf.cond(x[0, 1] > 0, lambda: conditional(tf, v1, tf.cos(y) * x, w), lambda: y * x)


def conditional_in_a_loop(tf, v1, x, w):
    return tf.scan(lambda total, row: conditional(tf, v1, total * row, w), x, tf.ones([1, 3]))


def loop_in_a_conditional(tf, v1, x, w):
    return tf.cond(x[0, 0] > 0, lambda: recurrent(tf, v1, x, w).concat(), lambda: tf.sin(x @ w))


def nested_loops(tf, v1, x, w):
    return tf.map_fn(lambda row: recurrent(tf, v1, x * row, w).stack(), x)


def rows_in_a_loop(tf, v1, x, w):
    return tf.foldl(lambda total, i: tf.sin(total + tf.gather(w, [i])) * x, tf.constant([0, 2, 0]), x)


MODELS = [
    lambda *given: recurrent(*given).stack(),
    lambda *given: recurrent(*given).read(1),
    conditional,
    nested_conditionals,
    conditional_in_a_loop,
    loop_in_a_conditional,
    nested_loops,
    rows_in_a_loop,
]


def write(tf, build, resource, prefix):
    v1 = tf.compat.v1
    v1.disable_control_flow_v2()
    try:
        with tf.Graph().as_default(), v1.Session() as session:
            x = v1.placeholder(tf.float32, [None, 3], "x")
            w = v1.get_variable("w", [3, 3], use_resource=resource)
            loss = tf.reduce_mean(tf.square(build(tf, v1, x, w) - 0.5), name="loss")
            # As with moving averages, training waits for updates and nothing else may run them.
            totals = [
                v1.get_variable(name, initializer=0.0, trainable=False) for name in ("inputs", "losses")
            ]
            with tf.control_dependencies([totals[0].assign_add(x[0, 0]), totals[1].assign_add(loss)]):
                v1.train.AdamOptimizer(0.1).minimize(loss, name="train")
            tf.identity(tf.gradients(loss, x)[0], "slope")
            session.run(v1.global_variables_initializer())
            v1.train.Saver().save(session, prefix)
    finally:
        v1.enable_control_flow_v2()


def train(tf, prefix, again=None, with_new_gradients=False):
    v1, signs = tf.compat.v1, np.array([[1, 1, 1], [-1, 1, 1], [1, -1, 1], [-1, -1, 1]])
    with tf.Graph().as_default() as graph, v1.Session() as session:
        saver = v1.train.import_meta_graph(f"{prefix}.meta")
        saver.restore(session, prefix)
        fetches = ["loss:0", v1.trainable_variables()[0]]
        loss, x, slope = map(graph.get_tensor_by_name, ["loss:0", "x:0", "slope:0"])
        if with_new_gradients:
            fetches += tf.gradients(loss, x) + tf.gradients(2 * loss, x)
        else:
            fetches += [slope, 2 * slope]
        found = []
        for i, sign in enumerate(signs):
            feeds = {"x:0": np.random.default_rng(i).uniform(0.1, 1, (2 + i, 3)) * sign}
            session.run("train", feeds)
            found += session.run(fetches, feeds) + session.run(v1.global_variables("inputs|losses"))
        if again:
            saver.save(session, again)
        return found


def assert_same(ours, theirs):
    for mine, other in zip(ours, theirs, strict=True):
        np.testing.assert_allclose(mine, other, rtol=1e-3, atol=1e-5)


@pytest.mark.parametrize("resource", [False, True])
@pytest.mark.parametrize("build", MODELS)
def test_training_goes_on(oracle, tmp_path, build, resource):
    oracle.run(write, build, resource, prefix := str(tmp_path / "model"))
    assert_same(train(tf, prefix), oracle.run(train, prefix))


@pytest.mark.parametrize("build", [MODELS[0], conditional])
def test_a_trained_graph_is_saved_for_both(oracle, tmp_path, build):
    oracle.run(write, build, False, prefix := str(tmp_path / "model"))
    train(tf, prefix, ours := str(tmp_path / "ours"))
    oracle.run(train, prefix, theirs := str(tmp_path / "theirs"))
    expected = oracle.run(train, theirs)
    assert_same(train(tf, ours), expected)
    assert_same(oracle.run(train, ours), expected)


@pytest.mark.parametrize("build", MODELS)
def test_new_gradients_go_through_such_a_graph(oracle, tmp_path, build):
    oracle.run(write, build, False, prefix := str(tmp_path / "model"))
    ours = train(tf, prefix, with_new_gradients=True)
    assert_same(ours, oracle.run(train, prefix))
