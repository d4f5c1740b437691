"""Functions on one or several remote devices, and packed inputs."""

import gc

import numpy as np
import pytest

import everflow as tf
from everflow._src.distribute.remote.sessions import Session

pytestmark = [pytest.mark.slow, pytest.mark.usefixtures("workers")]

HERE = "/job:localhost/replica:0/task:0/device:CPU:0"
FIRST, SECOND = (f"/job:worker/replica:0/task:{i}/device:CPU:0" for i in range(2))


def under(device, function, *arguments):
    with tf.device(device):
        return function(*arguments)


@pytest.fixture
def requests(monkeypatch):
    methods, ask = [], Session.ask
    monkeypatch.setattr(
        Session, "ask", lambda s, method, *a, **k: methods.append(method) or ask(s, method, *a, **k)
    )
    return methods


def test_a_step_is_sent_once_and_then_costs_one_call(workers, requests):
    @tf.custom_gradient
    def halved(x):
        return x, lambda g: g / 2

    with tf.device(FIRST):
        w = tf.Variable(1.0)

        @tf.function
        def step(x):
            with tf.GradientTape() as tape:
                total, rows = x, tf.TensorArray(tf.float32, 2)
                for i in tf.range(2):
                    total *= halved(w)
                    rows = rows.write(i, total)
                loss = tf.reduce_sum(rows.stack())
            w.assign_sub(tape.gradient(loss, w))
            return loss

        x = tf.constant(1.0)
        requests.clear()
        losses = [step(x) for _ in range(2)]
    assert requests == ["define", "run_function", "run_function"]
    assert [(loss.backing_device, loss.numpy()) for loss in losses] == [(FIRST, 2), (FIRST, -0.25)]
    assert workers[0].comes_to_hold(3, functions=1)
    step = losses = w = None
    gc.collect()
    assert workers[0].comes_to_hold(0, functions=0)


def test_inner_scopes_place_each_output():
    v, y = under(SECOND, tf.Variable, [1.0, 2.0]), under(SECOND, tf.add, [1.0, 2.0], 1.0)

    @tf.function
    def inner(x):
        return under(FIRST, lambda: (x + 1, tf.constant(4) * 2))

    @tf.function
    def outer(x):
        p, folded = inner(x)
        return p, folded, p * 2, x, v + 1

    for scope in (HERE, SECOND):
        results = under(scope, outer, y)
        assert [x.backing_device for x in results] == [FIRST, FIRST, scope, SECOND, scope]
        assert [x.numpy().tolist() for x in results] == [[3, 4], 8, [6, 8], [2, 3], [2, 3]]


def test_side_effects_keep_their_order_across_devices():
    a, b, c = under(FIRST, tf.Variable, 1), under(SECOND, tf.Variable, 2), tf.Variable(3)

    def shuffle():
        seen = []
        for one, other in [(a, b), (b, c), (c, a), (b, a), (a, c)]:
            seen.append(one.read_value())
            one.assign(one * 3 + other)
        return tf.stack([*seen, a, b, c])

    wanted = shuffle().numpy().tolist()
    for scope in (HERE, FIRST):
        a.assign(1), b.assign(2), c.assign(3)
        assert under(scope, tf.function(shuffle)).numpy().tolist() == wanted


def test_control_flow_and_its_gradient_span_devices(requests):
    def gradients(first, second, function):
        a, b = under(first, tf.Variable, 1.5), under(second, tf.Variable, 0.5)

        def iterate(x, steps):
            for i in tf.range(steps):
                x = under(first, lambda x: x * a, x) if i % 2 == 0 else under(second, lambda x: x * b + a, x)
            return tf.switch_case(steps, [lambda: x, lambda: under(second, tf.sin, x)])

        x = tf.constant([1.0, 2.0])
        with tf.GradientTape() as tape:
            tape.watch(x)
            y = function(iterate)(x, tf.constant(3))
        return [y, *tape.gradient(y, [x, a, b])]

    wanted = gradients(HERE, HERE, lambda f: f)
    assert not requests
    for got, expected in zip(gradients(FIRST, SECOND, tf.function), wanted, strict=True):
        np.testing.assert_allclose(got, expected, rtol=1e-5)
    assert "run_function" in requests


def test_a_function_makes_its_variables_where_it_is_called():
    made = []

    @tf.function
    def count():
        if not made:
            made.extend([tf.Variable(1), under(SECOND, tf.Variable, 10)])
        return made[0].assign_add(1) + made[1]

    assert [int(under(FIRST, count)) for _ in range(2)] == [12, 13]
    assert [v.device for v in made] == [FIRST, SECOND]


def test_a_compiled_function_and_python_in_the_middle():
    v, seen = under(FIRST, tf.Variable, [1.0, 2.0]), []
    compiled = tf.function(lambda x: v.assign_add(x) * 2, jit_compile=True)

    @tf.function
    def mixed(x):
        tf.numpy_function(lambda value: seen.append(value.tolist()), [x + v], [])
        return x * v

    with tf.device(FIRST):
        result = mixed(compiled(tf.ones([2])))
    assert (result.device, result.numpy().tolist(), seen) == (FIRST, [8, 18], [[6, 9]])


def test_an_error_in_a_function_names_its_line():
    @tf.function
    def pick(i):
        return under(SECOND, tf.gather, [1, 2], i)

    with pytest.raises(tf.errors.InvalidArgumentError, match=r"(?s)test_remote_functions.py.*task:1"):
        pick(tf.constant(5))
    assert pick(tf.constant(1)) == 2


def test_a_packed_input_gives_each_device_its_part(requests):
    variables = [under(FIRST, tf.Variable, 1.0), under(SECOND, tf.Variable, 2.0), tf.Variable(3.0)]
    handles = tf.runtime.pack_eager_tensors([v.handle for v in variables])
    steps = tf.runtime.pack_eager_tensors([under(v.device, tf.cast, v * 10, tf.int32) for v in variables])
    assert handles.is_packed and handles.device == "/job:localhost/replica:0/task:0/device:COMPOSITE:0"

    def update(handle, step):
        for _ in tf.range(2):
            tf.raw_ops.AssignAddVariableOp(resource=handle, value=tf.cast(step, tf.float32))
        return tf.raw_ops.ReadVariableOp(resource=handle, dtype=tf.float32)

    update = tf.function(update)
    everywhere = tf.function(lambda handle, step: [under(v.device, update, handle, step) for v in variables])
    requests.clear()
    results = everywhere(handles, steps)
    assert "read" not in requests and [x.device for x in results] == [FIRST, SECOND, HERE]
    assert [float(x) for x in results] == [21, 42, 63]
    assert [float(x) for x in tf.function(lambda: everywhere(handles, steps))()] == [41, 82, 123]
    assert under(SECOND, tf.identity, steps) == 20


def test_what_cannot_be_packed_or_unpacked():
    pack, x, y = tf.runtime.pack_eager_tensors, under(FIRST, tf.ones, [2]), under(SECOND, tf.ones, [2])
    refused = [
        ((x, y), TypeError, "must be a list"),
        ([], ValueError, "empty"),
        ([x, 1.0], TypeError, "item 1"),
        ([x, tf.ones([3])], ValueError, "same shape"),
        ([x, tf.ones([2], tf.int32)], ValueError, "same dtype"),
        ([tf.Variable(1).handle, tf.Variable([1]).handle], ValueError, "same handle data"),
    ]
    for tensors, kind, words in refused:
        with pytest.raises(kind, match=words):
            pack(tensors)
    with pytest.raises(tf.errors.InvalidArgumentError, match="no one value"):
        pack([x, y]).numpy()
    with pytest.raises(tf.errors.InvalidArgumentError, match="has parts only on"):
        tf.function(lambda packed: packed + 1)(pack([x, y]))
    with tf.GradientTape() as tape:
        tape.watch(x)
        doubled = under(FIRST, tf.multiply, pack([x, y]), 2.0)
    with pytest.raises(ValueError, match="gradients through"):
        tape.gradient(doubled, x)
