"""That elements travel in blocks cannot be seen."""

import tracemalloc

import numpy as np
import pytest

import everflow as tf
from everflow._src.data.running import Plan
from support.dataset_catalogue import failing
from support.pipelines import drain
from support.processes import output_of

Dataset = tf.data.Dataset
ERROR = "InvalidArgumentError"


def test_an_error_stands_in_the_place_of_its_element():
    assert drain(tf, iter(failing(tf))) == [10, 20, ERROR, 30, 40, ERROR, ERROR, 10, 20, 30, 40, 10]
    checked = Dataset.range(3000).map(lambda x: (tf.debugging.assert_none_equal(x, np.int64(2500)), x)[1])
    assert drain(tf, iter(checked), 4000) == [*range(2500), ERROR, *range(2501, 3000)]


def test_a_variable_is_read_when_its_element_is_asked_for():
    scale = tf.Variable(1, dtype=tf.int64)
    seen = []
    for batch in Dataset.from_tensors(np.int64(1)).repeat(80).map(lambda x: x * scale).batch(8):
        seen.append(set(batch.numpy().tolist()))
        scale.assign_add(1)
    assert seen == [{step} for step in range(1, 11)]


def test_a_variable_in_an_inner_dataset_is_not_read_early():
    scale = tf.Variable(0, dtype=tf.int64)
    inner = Dataset.range(30).map(lambda _: scale.read_value())
    seen = []
    for x in Dataset.range(1).flat_map(lambda _: inner):
        seen.append(int(x))
        scale.assign_add(1)
    assert seen == list(range(30))


def test_side_effects_happen_in_the_order_of_the_elements():
    clock = tf.Variable(0)
    dataset = Dataset.range(40).map(lambda _: clock.assign_add(1)).map(lambda t: (t, clock.assign_add(1)))
    first, second = next(iter(dataset.batch(5)))
    assert (first.numpy().tolist(), second.numpy().tolist()) == ([1, 3, 5, 7, 9], [2, 4, 6, 8, 10])
    assert clock == 10


@pytest.mark.parametrize(
    ("transform", "needed"),
    [
        (lambda d: d.map(lambda x: x + 1), 3),
        (lambda d: d.batch(4), 12),
        (lambda d: d.shuffle(10), 12),
        (lambda d: d.filter(lambda x: x % 2 == 1), 6),
        (lambda d: d.window(4, 2), 8),
        (lambda d: d.shard(3, 1), 8),
        (lambda d: d.cache().enumerate(), 3),
    ],
)
def test_a_generator_runs_no_further_than_needed(transform, needed):
    made = []
    iterator = iter(
        transform(Dataset.from_generator(lambda: (made.append(i) or i for i in range(99)), tf.int32, []))
    )
    drain(tf, iterator, 3)
    assert len(made) == needed


def test_what_is_ready_does_not_wait_for_what_never_comes():
    sparse = Dataset.counter().filter(lambda x: x < 40)
    assert len(drain(tf, iter(sparse.batch(4).shuffle(2).prefetch(1)), 9)) == 9


def test_a_stateless_map_runs_on_whole_blocks(monkeypatch):
    singles = []
    original = Plan.run_element.func
    counting = property(lambda plan: lambda values: singles.append(1) or original(plan)(values))
    monkeypatch.setattr(Plan, "run_element", counting)
    dataset = Dataset.range(5000).map(lambda x: tf.cast(x, tf.float32) * tf.random.uniform([], 1, 1))
    np.testing.assert_array_equal(list(dataset.as_numpy_iterator()), np.arange(5000))
    assert len(singles) < 10


def test_a_simple_pipeline_imports_neither_jax_nor_protobuf():
    printed = output_of("""
        import sys
        import everflow as tf
        dataset = tf.data.Dataset.range(20000).map(lambda x: x * 2 + 1).shuffle(99).batch(256).repeat(3)
        print(len(list(dataset)), "jax" in sys.modules, "google.protobuf" in sys.modules)
    """)
    assert printed == "237 False False"


def test_a_stream_holds_a_bounded_number_of_bytes():
    rows = Dataset.range(4000).map(lambda x: tf.fill([10000], x))
    dataset = rows.shuffle(20).batch(4).prefetch(2)
    tracemalloc.start()
    try:
        assert sum(1 for _ in dataset) == 1000
        peak = tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()
    assert peak < 4000 * 80000 / 10


def test_neither_the_source_nor_the_cache_can_be_changed_from_outside():
    source = np.zeros([4, 2])
    dataset = Dataset.from_tensor_slices(source).cache()
    source += 1
    next(iter(dataset)).numpy()[:] = 2
    with pytest.raises(ValueError, match="read-only"):
        next(dataset.as_numpy_iterator())[:] = 3
    assert not np.any(list(dataset.as_numpy_iterator()))


def test_a_cache_keeps_only_a_whole_pass():
    calls = []
    dataset = Dataset.from_generator(lambda: calls.append(1) or range(5), tf.int32).cache()
    next(iter(dataset))
    assert [list(dataset.as_numpy_iterator()) for _ in range(3)] == [[0, 1, 2, 3, 4]] * 3
    assert len(calls) == 2


@pytest.mark.parametrize("shape", [[], [3], [2, 4], [0]])
def test_random_values_do_not_depend_on_the_blocks(shape):
    def noise(_):
        integers = tf.random.uniform(shape, -(2**31), 2**31 - 5, tf.int32, seed=3)
        wide = tf.random.uniform(shape, dtype=tf.float64, seed=4)
        return tf.random.uniform(shape, seed=1), tf.random.normal(shape, seed=2), integers, wide

    singly = Dataset.from_generator(lambda: range(70), tf.int64)
    assert drain(tf, iter(Dataset.range(70).map(noise))) == drain(tf, iter(singly.map(noise)))


def test_a_long_chain_of_concatenations_needs_no_deep_stack():
    dataset = Dataset.range(0)
    for start in range(1500):
        dataset = dataset.concatenate(Dataset.range(start, start + 1))
    assert list(dataset.as_numpy_iterator()) == list(range(1500))
