import os
import threading
import time
import weakref

import numpy as np
import pytest

import everflow as tf
from support.processes import output_of

Dataset = tf.data.Dataset
SCALAR = tf.TensorSpec([], tf.int64)
PATIENCE = 20


def eventually(condition):
    deadline = time.monotonic() + PATIENCE
    while not condition() and time.monotonic() < deadline:
        time.sleep(0.002)
    return condition()


def calling(function):
    return lambda x: tf.numpy_function(function, [x], tf.int64)


def generated(generator, *args):
    return Dataset.from_generator(generator, args=args, output_signature=SCALAR)


def values(dataset):
    return [int(x) for x in dataset]


def test_calls_of_a_map_overlap_and_keep_their_order():
    barrier = threading.Barrier(3, timeout=PATIENCE)

    def meet(x):
        barrier.wait()
        return x

    assert values(Dataset.range(9).map(calling(meet), 3)) == list(range(9))


@pytest.mark.parametrize(
    ("decode", "text", "uses_threads"),
    [
        (lambda text: tf.io.decode_csv(text, [0, 0]), lambda: "1,2", False),
        (lambda text: tf.io.decode_raw(text, tf.uint8), lambda: "1,2", False),
        (tf.io.decode_png, lambda: tf.io.encode_png(tf.zeros([1, 1, 1], tf.uint8)), True),
    ],
)
def test_only_a_heavy_parallel_map_starts_threads(decode, text, uses_threads):
    before = set(threading.enumerate())
    iterator = iter(Dataset.from_tensors(text()).repeat().map(decode, 2))
    next(iterator)
    assert bool(set(threading.enumerate()) - before) == uses_threads


def test_interleaved_datasets_are_read_at_the_same_time():
    barrier = threading.Barrier(3, timeout=PATIENCE)

    def generator(start):
        barrier.wait()
        yield from (start, start + 10)

    dataset = Dataset.range(3).interleave(lambda x: generated(generator, x), 3, num_parallel_calls=3)
    assert values(dataset) == [0, 1, 2, 10, 11, 12]


@pytest.mark.parametrize("stage", ["map", "interleave"])
@pytest.mark.parametrize("by_option", [False, True])
def test_without_determinism_a_slow_element_is_overtaken(stage, by_option):
    released = threading.Event()

    def slow_first(x):
        assert x or released.wait(PATIENCE)
        return x

    deterministic = None if by_option else False
    if stage == "map":
        dataset = Dataset.range(2).map(calling(slow_first), 2, deterministic)
    else:
        inner = lambda x: generated(lambda x: [slow_first(x)], x)  # noqa: E731
        dataset = Dataset.range(2).interleave(inner, 2, 1, 2, deterministic)
    options = tf.data.Options()
    options.deterministic = not by_option
    iterator = iter(dataset.with_options(options))
    assert next(iterator) == 1
    released.set()
    assert values(iterator) == [0]


def test_prefetch_fills_its_buffer_and_goes_no_further():
    made = []
    iterator = iter(generated(lambda: (made.append(i) or i for i in range(99))).prefetch(5))
    next(iterator), next(iterator)
    assert eventually(lambda: len(made) >= 7)
    iterator._get_state()  # waits until the thread rests
    assert len(made) == 7


def test_a_dropped_iterator_stops_its_threads_and_frees_its_data():
    before, finished = set(threading.enumerate()), threading.Event()

    def generator():
        try:
            yield from range(10**9)
        finally:
            finished.set()

    dataset = Dataset.range(4).interleave(lambda _: generated(generator), 2, 1, 2)
    iterator = iter(dataset.map(lambda x: tf.fill([50000], x), 2).prefetch(2))
    data = weakref.ref(next(iterator)._value)
    assert set(threading.enumerate()) - before
    del iterator
    assert finished.wait(PATIENCE)
    assert eventually(lambda: set(threading.enumerate()) <= before and data() is None)


def test_a_finished_iterator_has_no_threads():
    before = set(threading.enumerate())
    iterator = iter(Dataset.range(5).prefetch(1))
    assert values(iterator) == [0, 1, 2, 3, 4]
    assert eventually(lambda: set(threading.enumerate()) <= before)
    assert next(iterator, "end") == "end"


def test_threads_that_share_an_iterator_get_each_element_once():
    iterator, seen = iter(Dataset.range(20000).map(lambda x: x + 1).prefetch(2)), []
    threads = [threading.Thread(target=lambda: seen.extend(values(iterator))) for _ in range(4)]
    for thread in threads:
        thread.start()
    for thread in threads:
        thread.join()
    np.testing.assert_array_equal(np.sort(seen), np.arange(1, 20001))


@pytest.mark.skipif(not hasattr(os, "fork"), reason="needs fork and signals")
def test_interrupts_forks_and_exit_with_live_iterators():
    printed = output_of("""
        import os, signal, threading
        import everflow as tf

        endless = tf.data.Dataset.counter().filter(lambda x: x < 1)
        for dataset in (endless, endless.prefetch(1), endless.ignore_errors().prefetch(1)):
            iterator = iter(dataset)
            next(iterator)
            threading.Timer(0.02, os.kill, [os.getpid(), signal.SIGINT]).start()
            try:
                next(iterator)
            except KeyboardInterrupt:
                try:
                    next(iterator)
                except tf.errors.CancelledError as error:
                    print("KeyboardInterrupt" in error.message, flush=True)

        dataset = tf.data.Dataset.range(10**7).prefetch(2)
        threaded, plain = iter(dataset), iter(tf.data.Dataset.range(5))
        next(threaded), next(plain)
        if not os.fork():
            try:
                list(threaded)
            except tf.errors.CancelledError as error:
                print("forked" in error.message, int(next(plain)), int(next(iter(dataset))), flush=True)
            os._exit(0)
        os.wait()
        print(int(next(threaded)))
        busy = iter(endless.prefetch(1))
        next(busy)
    """)
    assert printed.split() == ["True", "True", "True", "True", "1", "0", "1"]


def test_prefetch_to_device_takes_only_the_cpu():
    assert values(Dataset.range(3).apply(tf.data.experimental.prefetch_to_device("/CPU:0"))) == [0, 1, 2]
    with pytest.raises(tf.errors.UnimplementedError, match="gpu"):
        tf.data.experimental.prefetch_to_device("/gpu:0")
