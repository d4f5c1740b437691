"""Eager ops and variables on remote devices. Where devices are asserted, they are TensorFlow 2.21's."""

import copy
import threading
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

import everflow as tf
from everflow._src.distribute.remote.store import Store

pytestmark = [pytest.mark.slow, pytest.mark.usefixtures("workers")]

HERE = "/job:localhost/replica:0/task:0/device:CPU:0"
FIRST, SECOND = (f"/job:worker/replica:0/task:{i}/device:CPU:0" for i in range(2))


def under(device, function, *arguments):
    with tf.device(device):
        return function(*arguments)


@pytest.fixture
def reads(monkeypatch):
    """The keys that servers have been asked to send back."""
    keys, read = [], Store.read
    monkeypatch.setattr(Store, "read", lambda store, key: keys.append(key) or read(store, key))
    return keys


def test_outputs_stay_on_the_server_until_read(workers, reads):
    with tf.device("/job:worker/task:1"):
        x = tf.constant(np.arange(100.0).reshape(10, 10))
        y = tf.matmul(x, x) + 1
    assert (y.device, y.backing_device, y.shape, y.dtype, len(y)) == (
        SECOND,
        SECOND,
        (10, 10),
        tf.float64,
        10,
    )
    assert workers[1].comes_to_hold(2) and workers[0].holds() == (0, 0) and not reads
    np.testing.assert_array_equal(y, x.numpy() @ x.numpy() + 1)
    y.numpy()
    assert len(reads) == 2


def test_where_ops_and_variables_go():
    y = under(SECOND, lambda: tf.constant([1.0, 2.0]) * 2)
    v = under(SECOND, tf.Variable, [1.0, 2.0])
    assert (v.device, v.handle.device, v.handle.backing_device) == (SECOND,) * 3
    assert [x.device for x in (y + 1, v + 1, v.read_value(), tf.Variable(y))] == [HERE] * 4
    assert under(FIRST, v.read_value).device == under("/job:worker", tf.identity, y).device == FIRST
    assert under(SECOND, under, "CPU:0", tf.identity, y).backing_device == SECOND
    assert under(SECOND, tf.constant, 1).backing_device == SECOND
    assert under(FIRST, lambda: y + v).numpy().tolist() == [3, 6]
    listed = [device.name for device in tf.config.list_logical_devices("CPU")]
    assert listed == ["/device:CPU:0", FIRST, SECOND]


@pytest.mark.parametrize("name", ["/job:worker/task:5", "/job:ps", "/task:1", "/job:worker/replica:1/task:0"])
def test_an_unknown_device_is_refused(name):
    with pytest.raises(tf.errors.InvalidArgumentError, match="unknown device"):
        under(name, tf.add, 1, 2)


@pytest.mark.parametrize(
    "value", [[b"a\0", b""], b"text", [True], np.ones([0, 3]), 1j, tf.cast([1.5] * 99, tf.bfloat16).numpy()]
)
def test_values_cross_unchanged(value):
    there, here = under(FIRST, tf.identity, under(SECOND, tf.identity, value)), tf.constant(value)
    assert (there.dtype, there.shape, repr(there)) == (here.dtype, here.shape, repr(here))


@pytest.mark.usefixtures("without_collector")
def test_what_is_dropped_is_freed_on_the_server(workers):
    with tf.device(FIRST):
        kept, v = tf.range(1000.0), tf.Variable(tf.ones([1000]))
        for _ in range(20):
            kept = kept + v
        assert workers[0].holds()[0] <= 5  # and not only at the next heartbeat
        with pytest.raises(tf.errors.InvalidArgumentError):
            tf.reshape(kept + 1, [7])
    assert workers[0].comes_to_hold(2)
    del kept
    assert workers[0].comes_to_hold(1)
    del v
    assert workers[0].comes_to_hold(0)


def test_variables_are_updated_where_they_are(reads):
    v = under(FIRST, tf.Variable, np.zeros([3, 2], np.float32))
    v.assign_add(tf.ones([3, 2]))
    v.scatter_add(tf.IndexedSlices([[1.0, 2.0]], [2]))
    under(SECOND, v.assign_sub, tf.fill([3, 2], 0.5))
    assert not reads
    v[0].assign([7.0, 8.0])
    assert v.numpy().tolist() == [[7, 8], [0.5, 0.5], [1.5, 2.5]]
    assert tf.gather(v, [2]).numpy().tolist() == [[1.5, 2.5]]
    copied = copy.deepcopy(v)
    v.assign(tf.zeros([3, 2]))
    assert (copied.device, copied[0, 0].numpy()) == (HERE, 7)


def test_gradients_cross_devices_to_any_order():
    v, local = under(FIRST, tf.Variable, [1.0, 2.0]), tf.Variable(3.0)
    with tf.GradientTape() as outer:
        with tf.GradientTape() as tape:
            loss = tf.reduce_sum(under(SECOND, lambda: v**3 * local))
        by_v, by_local = tape.gradient(loss, [v, local])
    assert (by_v.numpy().tolist(), by_local.numpy()) == ([9, 36], 9)
    assert outer.gradient(by_v, v).numpy().tolist() == [18, 36]
    with tf.device(FIRST), tf.GradientTape() as tape:
        rows = tape.gradient(tf.gather(v, [1, 1]), v)
    assert rows.device == FIRST and tf.convert_to_tensor(rows).numpy().tolist() == [0, 2]


def test_errors_keep_their_class_and_name_the_server(tmp_path):
    failures = {
        tf.errors.InvalidArgumentError: lambda: tf.matmul(tf.ones([2, 3]), tf.ones([2, 3])),
        tf.errors.NotFoundError: lambda: tf.io.read_file(str(tmp_path / "absent")),
        tf.errors.ResourceExhaustedError: lambda: tf.range(2**58, dtype=tf.int64),
    }
    for kind, fail in failures.items():
        with pytest.raises(kind, match="task:1 at grpc://localhost"):
            under(SECOND, fail)
    with pytest.raises(tf.errors.InvalidArgumentError, match="expected to be a float32"):
        under(SECOND, lambda: tf.constant(1.0) + tf.constant(1))
    assert under(SECOND, tf.add, 1, 2) == 3


def test_seeded_numbers_are_those_of_a_local_run():
    draw = tf.function(lambda: tf.random.uniform([2], seed=2))

    def numbers():
        tf.random.set_seed(5)
        draws = [tf.random.normal([2]), *(tf.random.normal([2], seed=1) for _ in range(2)), draw(), draw()]
        return tf.stack(draws).numpy().tolist()

    try:
        assert under(FIRST, numbers) == under(FIRST, numbers) == numbers()
    finally:
        tf.random.set_seed(None)
    unseeded = tf.function(lambda: tf.random.uniform([4]))
    draws = [under(FIRST, f) for f in (unseeded, lambda: tf.random.uniform([4])) for _ in range(2)]
    assert len({x.numpy().tobytes() for x in draws}) == 4


def test_checkpoints_and_saved_models(tmp_path):
    model = tf.Module()
    model.a, model.b = under(FIRST, tf.Variable, [1.0, 2.0]), under(SECOND, tf.Variable, b"text")
    model.scale = tf.function(lambda x: x * model.a, [tf.TensorSpec([2])])
    path = under(SECOND, tf.train.Checkpoint(model=model).save, str(tmp_path / "state"))
    model.a.assign([0.0, 0.0])
    tf.train.Checkpoint(model=model).restore(path).assert_consumed()
    assert (model.a.device, model.a.numpy().tolist()) == (FIRST, [1, 2])

    late = tf.Module()
    tf.train.Checkpoint(model=late).restore(path).expect_partial()
    late.a, late.b = under(SECOND, tf.Variable, [0.0, 0.0]), tf.Variable(b"")
    assert (late.a.device, late.a.numpy().tolist(), late.b.numpy()) == (SECOND, [1, 2], b"text")

    tf.saved_model.save(model, str(tmp_path / "model"))
    loaded = under(SECOND, tf.saved_model.load, str(tmp_path / "model"))
    result = under(SECOND, loaded.scale, tf.constant([3.0, 3.0]))
    assert (loaded.a.device, result.device, result.numpy().tolist()) == (SECOND, SECOND, [3, 6])


def test_what_is_tied_to_this_process_runs_here():
    v, threads = under(FIRST, tf.Variable, [1, 2]), []

    def callback(x):
        threads.append(threading.current_thread())
        v[0].assign(10)
        return x + v

    with tf.device(SECOND):
        called = tf.py_function(callback, [tf.constant([1, 1])], tf.int32)
        table = tf.lookup.StaticHashTable(tf.lookup.KeyValueTensorInitializer(["a"], [4]), -1)
        found = table.lookup(tf.constant(["a", "b"]))
        elements = [
            x.numpy().tolist() for x in tf.data.Dataset.range(2).map(lambda i: v * tf.cast(i, tf.int32))
        ]
    assert (called.device, called.numpy().tolist(), threads) == (HERE, [11, 3], [threading.current_thread()])
    assert (found.device, found.numpy().tolist(), elements) == (HERE, [4, -1], [[0, 0], [10, 2]])


def test_an_asynchronous_executor_keeps_handles_remote(reads):
    with tf.experimental.async_scope(), tf.device(FIRST):
        v = tf.Variable(tf.ones([100]))
        v.assign_add(tf.ones([100]) * 2)
        y = tf.function(lambda x: x * v)(v + 1)
    assert (y.device, y.backing_device, reads) == (FIRST, FIRST, [])
    assert y.numpy().tolist() == [12] * 100


def test_threads_share_a_connection():
    def count(start):
        with tf.device([FIRST, SECOND][start % 2]):
            total = tf.constant(start)
            for _ in range(10):
                total += 1
            return int(total)

    with ThreadPoolExecutor(6) as pool:
        assert list(pool.map(count, range(6))) == list(range(10, 16))
