import concurrent.futures

import pytest

import everflow as tf


@pytest.fixture
def pool():
    with concurrent.futures.ThreadPoolExecutor() as threads:
        yield threads


def test_a_batch_may_be_larger_than_the_queue(pool):
    queue = tf.queue.FIFOQueue(2, tf.int32, [])
    filling = pool.submit(queue.enqueue_many, [tf.range(7)])
    assert queue.dequeue_many(5).numpy().tolist() == [0, 1, 2, 3, 4]
    filling.result()
    queue.close()
    with pytest.raises(tf.errors.OutOfRangeError, match="requested 3, current size 2"):
        queue.dequeue_many(3)
    assert queue.dequeue_up_to(3).numpy().tolist() == [5, 6]
    with pytest.raises(tf.errors.CancelledError, match="closed"):
        queue.enqueue(1)


def test_closing_releases_those_who_wait(pool):
    empty, full = tf.queue.FIFOQueue(1, tf.int32), tf.queue.FIFOQueue(1, tf.int32)
    full.enqueue(0)
    taking, adding = pool.submit(empty.dequeue), pool.submit(full.enqueue, 1)
    empty.close()
    full.close(cancel_pending_enqueues=True)
    assert isinstance(taking.exception(), tf.errors.OutOfRangeError)
    assert isinstance(adding.exception(), tf.errors.CancelledError)


def test_closing_a_session_releases_its_runs(pool):
    with tf.Graph().as_default(), tf.compat.v1.Session() as session:
        started, queue = tf.queue.FIFOQueue(1, tf.int32), tf.queue.FIFOQueue(1, tf.int32)
        with tf.control_dependencies([started.enqueue(0)]):
            taken = queue.dequeue()
        has_started = started.dequeue()
        waiting = pool.submit(session.run, taken)
        session.run(has_started)
    assert isinstance(waiting.exception(), tf.errors.CancelledError)


def test_bad_elements_are_refused():
    queue = tf.queue.FIFOQueue(5, [tf.int32, tf.string], [[2], []])
    with pytest.raises(ValueError, match="incompatible"):
        queue.enqueue([[1], "a"])
    with pytest.raises(tf.errors.InvalidArgumentError, match="the queue holds"):
        queue.enqueue([[1, 2]])
    with pytest.raises(tf.errors.InvalidArgumentError, match="specified shapes"):
        tf.queue.FIFOQueue(5, tf.int32).dequeue_many(1)
    assert queue.size() == 0


def test_a_coordinator_raises_the_first_error():
    coordinator = tf.train.Coordinator()
    for error in (KeyError("first"), ValueError("second")):
        with coordinator.stop_on_exception():
            raise error
    assert coordinator.should_stop()
    with pytest.raises(KeyError, match="first"):
        coordinator.join()


def each_kind(tf):
    shuffling = tf.queue.RandomShuffleQueue(20, 3, tf.int32, [[]], seed=5)
    shuffling.enqueue_many([tf.range(12)])
    found = [shuffling.dequeue(), shuffling.dequeue_many(6), shuffling.size()]
    shuffling.close()
    found += [shuffling.dequeue_up_to(9), shuffling.is_closed()]

    padding = tf.queue.PaddingFIFOQueue(5, [tf.string, tf.int32], [[None], []], names=["words", "count"])
    add = tf.function(lambda words: padding.enqueue({"words": words, "count": tf.size(words)}) and None)
    add(tf.constant(["a"]))
    add(tf.constant(["b", "c"]))
    found += tf.nest.flatten(tf.function(lambda: padding.dequeue_many(2))())

    ranked = tf.queue.PriorityQueue(5, [tf.string], [[]])
    ranked.enqueue_many([[3, -1, 2], ["c", "a", "b"]])
    return [x.numpy().tolist() for x in (*found, *ranked.dequeue_many(3))]


def test_each_kind_gives_tensorflows_order(oracle):
    assert each_kind(tf) == oracle.run(each_kind)
