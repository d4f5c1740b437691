import time
from concurrent.futures import ThreadPoolExecutor

import pytest

import everflow as tf


@pytest.mark.parametrize("wrap", [lambda f: f, tf.function])
def test_a_critical_section_loses_no_update(wrap):
    section, counter = tf.CriticalSection(), tf.Variable(0)

    def increment():
        before = counter.read_value()
        tf.numpy_function(lambda: time.sleep(0.001), [], [])  # lets the other threads in
        counter.assign(before + 1)
        return before

    step = wrap(lambda: section.execute(increment))
    with ThreadPoolExecutor(4) as pool:
        assert sorted(pool.map(lambda _: int(step()), range(24))) == [*range(24)]


@pytest.mark.parametrize("wrap", [lambda f: f, tf.function])
def test_a_failure_frees_the_section(wrap):
    section = tf.CriticalSection()
    pick = wrap(lambda index: section.execute(lambda: tf.gather([1, 2], index)))
    with pytest.raises(tf.errors.InvalidArgumentError):
        pick(tf.constant(5))
    assert pick(tf.constant(1)) == 2
    with ThreadPoolExecutor(1) as pool:
        assert pool.submit(pick, tf.constant(0)).result() == 1


def test_sections_of_one_shared_name_do_not_nest():
    first, second = (tf.CriticalSection(shared_name="one") for _ in range(2))
    with pytest.raises(ValueError, match="already running"):
        first.execute(lambda: second.execute(lambda: 1))
    assert first.execute(lambda: tf.CriticalSection().execute(lambda: 1)) == 1


def test_a_session_runs_the_section():
    with tf.Graph().as_default(), tf.compat.v1.Session() as session:
        counter = tf.Variable(0)
        update = tf.CriticalSection().execute(lambda: counter.assign_add(2))
        session.run(counter.initializer)
        assert [session.run(update) for _ in range(2)] == [2, 4]


def test_a_traced_timestamp_is_read_at_each_call():
    now = tf.function(tf.timestamp)
    now()
    assert time.time() <= now() <= time.time()


def test_a_batch_function_gives_each_call_its_rows():
    double = tf.nondifferentiable_batch_function(1, 4, 1000)(lambda x: {"y": x * 2})
    assert double(tf.constant([[1], [2]]))["y"].numpy().tolist() == [[2], [4]]
    with pytest.raises(ValueError, match="must be tensors"):
        double([1])
