import functools
import inspect
import re
from pathlib import Path

import numpy as np
import pytest

import everflow as tf

OPTIMIZERS = [
    ("GradientDescent", {}),
    ("Momentum", {"momentum": 0.9, "use_nesterov": True}),
    ("Adam", {}),
    ("Adagrad", {}),
    ("Adadelta", {}),
    ("RMSProp", {"centered": True, "momentum": 0.5}),
]


def train(tf, kind, options):
    v1 = tf.compat.v1
    with tf.Graph().as_default(), v1.Session() as session:
        v1.set_random_seed(3)
        with v1.variable_scope("net", regularizer=tf.nn.l2_loss):
            kernel = v1.get_variable("w", [2, 3], initializer=v1.glorot_uniform_initializer(1))
        table = v1.get_variable("table", [4, 2], initializer=v1.truncated_normal_initializer(seed=2))
        v1.losses.sparse_softmax_cross_entropy([0, 1, 2], tf.gather(table, [0, 2, 0]) @ kernel, [1, 0, 2])
        step = v1.train.get_or_create_global_step()
        rate = v1.train.polynomial_decay(0.1, step, 5)
        optimizer = getattr(v1.train, f"{kind}Optimizer")(rate, **options)
        with tf.control_dependencies([optimizer.minimize(v1.losses.get_total_loss(), step)]):
            update = tf.train.ExponentialMovingAverage(0.9).apply([tf.Variable(2.0, name="still")])
        session.run(v1.global_variables_initializer())
        for _ in range(3):
            session.run(update)
        return session.run({variable.name: variable for variable in v1.global_variables()})


@pytest.mark.parametrize(("kind", "options"), OPTIMIZERS)
def test_training(oracle, kind, options):
    ours, theirs = train(tf, kind, options), oracle.run(train, kind, options)
    assert list(ours) == list(theirs)
    for name, value in ours.items():
        np.testing.assert_allclose(value, theirs[name], rtol=1e-4, atol=1e-6, err_msg=name)


def names(tf):
    v1 = tf.compat.v1
    with tf.Graph().as_default():
        x = v1.placeholder(tf.float32, [2, 2])
        calls = [
            tf.nn.relu,
            tf.nn.softmax,
            tf.sigmoid,
            tf.reduce_mean,
            tf.reduce_sum,
            tf.argmax,
            tf.transpose,
        ]
        calls += [tf.identity, tf.squeeze, tf.shape, tf.square, tf.zeros_like, tf.nn.leaky_relu]
        calls += [functools.partial(f, x) for f in (tf.add, tf.multiply, tf.matmul, tf.equal, tf.subtract)]
        calls += [lambda x, **k: tf.gather(x, [1], **k)]
        calls += [lambda x, **k: tf.reshape(x, [4], **k), lambda x, **k: tf.concat([x, x], 0, **k)]
        calls += [lambda x, **k: tf.cast(x, tf.int32, **k), lambda x, **k: tf.nn.bias_add(x, [1.0, 2], **k)]
        found = [tf.constant(value).name for value in (1, x.shape.rank)]
        found += [call(x, **options).name for call in calls for options in ({}, {"name": "given"})]
        found += [y.name for y in (x + 1, x * x, x / 2, tf.Variable(1), tf.Variable(1))]
        template = v1.make_template("t", lambda: v1.get_variable("v", []))
        for _ in range(2):
            with v1.variable_scope("a", reuse=v1.AUTO_REUSE), v1.variable_scope(None, "b"):
                found += [v1.get_variable("v", []).name, (-x).name, template().name]
        return found


def test_names(oracle):
    assert names(tf) == oracle.run(names)


def write_model(tf, folder, resource):
    v1 = tf.compat.v1
    with tf.Graph().as_default(), v1.Session() as session:
        x = v1.placeholder(tf.float32, [None], "x")
        weight = v1.get_variable("w", initializer=2.0, use_resource=resource)
        y = tf.multiply(x, weight, name="y")
        v1.train.MomentumOptimizer(0.25, 0.5).minimize(y, name="train")
        session.run(v1.global_variables_initializer())
        session.run("train", {x: [1]})
        v1.train.Saver().save(session, f"{folder}/model")
        v1.saved_model.simple_save(session, f"{folder}/saved", {"x": x}, {"y": y})


def read_model(tf, folder):
    v1 = tf.compat.v1
    with tf.Graph().as_default(), v1.Session() as session:
        v1.train.import_meta_graph(f"{folder}/model.meta").restore(session, f"{folder}/model")
        session.run("train", {"x:0": [1]})
        trained = session.run(v1.trainable_variables()[0])
    with tf.Graph().as_default(), v1.Session() as session:
        v1.saved_model.loader.load(session, ["serve"], f"{folder}/saved")
        served = session.run("y:0", {"x:0": [2]})[0]
    signature = tf.saved_model.load(f"{folder}/saved").signatures["serving_default"]
    return [float(trained), float(served), float(signature(x=tf.constant([4.0]))["y"][0])]


@pytest.mark.parametrize("resource", [True, False])
def test_we_read_tensorflows_models(oracle, tmp_path, resource):
    oracle.run(write_model, str(tmp_path), resource)
    assert read_model(tf, str(tmp_path)) == [1.375, 3.5, 7]


def test_tensorflow_reads_our_models(oracle, tmp_path):
    write_model(tf, str(tmp_path), True)
    assert oracle.run(read_model, str(tmp_path)) == [1.375, 3.5, 7]


def parameters(tf, paths):
    symbols = [functools.reduce(getattr, path.split("."), tf.compat.v1) for path in paths]
    return {path: list(inspect.signature(f).parameters) for path, f in zip(paths, symbols, strict=True)}


def test_parameters_are_tensorflows(oracle):
    folder = Path(tf.__file__).parent / "_src" / "v1"
    source = "".join(path.read_text() for path in folder.glob("*.py"))
    paths = re.findall(r'"compat\.v1\.([\w.]+)"', source)
    is_function = [inspect.isfunction(functools.reduce(getattr, p.split("."), tf.compat.v1)) for p in paths]
    functions = [path for path, chosen in zip(paths, is_function, strict=True) if chosen]
    ours, theirs = parameters(tf, functions), oracle.run(parameters, functions)
    assert {path: theirs[path] for path in functions if ours[path] != theirs[path]} == {}


def custom_gradient(tf, v1, x):
    double_slope = tf.custom_gradient(lambda x: (x * x, lambda g: 2 * g))
    return tf.gradients(double_slope(x) * x, x)


def metric(tf, v1, x):
    return v1.metrics.accuracy([1, 0], tf.argmax(x, 1), [1.0, 3.0])[1]


def variable_of_a_function(tf, v1, x):
    weight = v1.get_variable("w", [], initializer=v1.constant_initializer(3))
    return tf.gradients(tf.function(lambda x: x * weight * weight)(x), [weight, x])


def attributes(tf, v1, x):
    op = tf.matmul(x, x, transpose_a=True).op
    facts = [
        op.get_attr("transpose_a"),
        op.get_attr("T") == tf.float32,
        list(op.node_def.input) == ["x", "x"],
    ]
    return tf.constant([*facts, len(x.consumers()) == 2, x == x + 0])


RESULTS = [
    custom_gradient,
    metric,
    variable_of_a_function,
    attributes,
    lambda tf, v1, x: tf.hessians(tf.reduce_sum(x @ x * x), x),
    lambda tf, v1, x: v1.where([True, False], x, -x),
    lambda tf, v1, x: [v1.reduce_sum(x, reduction_indices=1, keep_dims=True), v1.argmax(x, dimension=1)],
    lambda tf, v1, x: [v1.image.resize(x[..., None], [3, 5], method) for method in range(4)],
    lambda tf, v1, x: v1.nn.conv2d(
        x[None, ..., None], filter=tf.ones([2, 2, 1, 1]), strides=1, padding="SAME"
    ),
    lambda tf, v1, x: v1.nn.avg_pool(x[None, ..., None], [1, 2, 2, 1], [1, 1, 1, 1], "SAME"),
    lambda tf, v1, x: [
        v1.losses.huber_loss(x, 2 * x, [[1], [0]]),
        v1.losses.softmax_cross_entropy(tf.eye(2), x),
    ],
    lambda tf, v1, x: v1.py_func(np.sinh, [x], tf.float32),
    lambda tf, v1, x: v1.while_loop(lambda y: y[0, 0] < 9, lambda y: y * 2, [x]),
    lambda tf, v1, x: tf.gradients(tf.map_fn(lambda row: row * row, x), x),
    lambda tf, v1, x: v1.constant([1, 2], shape=[4]),
    lambda tf, v1, x: v1.nn.dropout(x, keep_prob=0.5, seed=1),
    lambda tf, v1, x: v1.scatter_add(v1.Variable([1.0, 2.0]), [1], [5.0]),
    lambda tf, v1, x: tf.constant(tf.make_ndarray(tf.make_tensor_proto([1, 2], shape=[3]))),
    lambda tf, v1, x: [
        v1.train.cosine_decay(1.0, 2, 5),
        v1.train.piecewise_constant(2, [1, 2], [1.0, 2.0, 3.0]),
    ],
]


def result_of(tf, build):
    v1 = tf.compat.v1
    with tf.Graph().as_default(), v1.Session(config=v1.ConfigProto(allow_soft_placement=True)) as session:
        x = v1.placeholder(tf.float32, [2, 2], "x")
        fetches = build(tf, v1, x)
        session.run([v1.global_variables_initializer(), v1.local_variables_initializer()])
        return tf.nest.flatten(session.run(fetches, {x: [[1, 2], [4, 3]]}))


@pytest.mark.parametrize("build", RESULTS)
def test_results(oracle, build):
    for ours, theirs in zip(result_of(tf, build), oracle.run(result_of, build), strict=True):
        np.testing.assert_allclose(ours, theirs, rtol=1e-5, strict=True)


def eager_uses(tf):
    v1 = tf.compat.v1

    def accumulate(x):
        total = tf.Variable(5.0)
        with tf.control_dependencies([total.assign_add(x)]):
            return total.read_value()

    wrapped = v1.wrap_function(accumulate, [tf.TensorSpec([], tf.float32)])
    template = v1.make_template("t", lambda: v1.get_variable("v", initializer=2.0))
    optimizer = v1.train.AdamOptimizer(0.5)
    for _ in range(2):
        optimizer.minimize(lambda: template() ** 2)
    return [float(wrapped(tf.constant(1.0))), float(wrapped(tf.constant(1.0))), float(template())]


def test_eager_uses(oracle):
    assert eager_uses(tf) == pytest.approx(oracle.run(eager_uses), rel=1e-5)
