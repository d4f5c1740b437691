"""Datasets and iterators inside `tf.function`."""

import numpy as np
import pytest

import everflow as tf

Dataset = tf.data.Dataset


def test_a_dataset_is_built_from_symbolic_tensors():
    @tf.function
    def total(values, size, scale):
        dataset = Dataset.from_tensor_slices(values).map(lambda x: x * scale).batch(size, True)
        return dataset.reduce(0.0, lambda state, batch: state + tf.reduce_max(batch)), dataset.cardinality()

    values = tf.range(10.0)
    for size, scale, expected in [(3, 1.0, [15, 3]), (5, 2.0, [26, 2])]:
        result = total(values, tf.constant(size, tf.int64), tf.constant(scale))
        assert [int(x) for x in result] == expected
    assert total.experimental_get_tracing_count() == 1


def test_datasets_are_arguments_and_results():
    @tf.function
    def doubled(dataset):
        return dataset.map(lambda x: x * 2).shuffle(4, seed=1)

    assert sorted(doubled(Dataset.range(3)).as_numpy_iterator()) == [0, 2, 4]
    assert sorted(doubled(Dataset.range(4, 6)).as_numpy_iterator()) == [8, 10]
    assert doubled.experimental_get_tracing_count() == 1


def test_autograph_loops_over_a_captured_dataset_and_trains():
    dataset = Dataset.from_tensor_slices(
        ({"x": np.ones([6, 1], "float32")}, np.full(6, 3.0, "float32"))
    ).batch(2)
    weight = tf.Variable(0.0)

    @tf.function
    def epoch():
        steps = tf.constant(0, tf.int64)
        for step, (features, label) in enumerate(dataset.prefetch(1)):
            with tf.GradientTape() as tape:
                loss = tf.reduce_mean((features["x"][:, 0] * weight - label) ** 2)
            weight.assign_sub(0.25 * tape.gradient(loss, weight))
            steps = step + 1
        return steps

    assert epoch() == epoch() == 3
    assert float(weight) == 3 - 3 / 2**6


def test_an_iterator_keeps_its_place_between_calls_and_eager_code():
    @tf.function
    def until_odd(iterator):
        total = tf.constant(0, tf.int64)
        for x in iterator:
            total += x
            if x % 2 == 1:
                break
        return total

    iterator = iter(Dataset.from_tensor_slices(np.array([2, 4, 1, 7, 8, 3, 6])))
    take_one = tf.function(lambda: next(iterator))
    assert [int(until_odd(iterator)), int(next(iterator)), int(take_one())] == [7, 7, 8]
    assert [int(until_odd(iterator)), int(until_odd(iterator))] == [3, 6]
    assert not tf.function(lambda it: it.get_next_as_optional().has_value())(iterator)
    with pytest.raises(tf.errors.OutOfRangeError, match="End of sequence"):
        take_one()


def test_an_input_signature_takes_dataset_and_iterator_specs():
    element = tf.TensorSpec([None], tf.int64)

    @tf.function(input_signature=[tf.data.DatasetSpec(element), tf.data.IteratorSpec(element)])
    def joined(dataset, iterator):
        return tf.concat([dataset.get_single_element(), iterator.get_next()], 0)

    result = joined(Dataset.range(2).batch(2, True), iter(Dataset.range(5, 9).batch(3)))
    assert result.numpy().tolist() == [0, 1, 5, 6, 7]


def test_a_seed_may_be_a_tensor():
    def order(seed):
        return Dataset.range(9).shuffle(9, seed).batch(9).get_single_element()

    np.testing.assert_array_equal(tf.function(order)(tf.constant(5, tf.int64)), order(5))


def test_inner_functions_capture_from_all_the_functions_around_them():
    @tf.function
    def table(offset):
        rows = Dataset.range(3).flat_map(lambda i: Dataset.range(2).map(lambda j: offset + 10 * i + j))
        return rows.batch(6).get_single_element()

    assert table(tf.constant(100, tf.int64)).numpy().tolist() == [100, 101, 110, 111, 120, 121]


def test_optionals_are_elements():
    dataset = Dataset.range(3).map(tf.experimental.Optional.from_value).shuffle(1).prefetch(1)
    assert [int(optional.get_value()) for optional in dataset] == [0, 1, 2]


def test_options_merge_along_the_pipeline():
    first, second = tf.data.Options(), tf.data.Options()
    first.experimental_deterministic, first.threading.private_threadpool_size = False, 3
    second.threading.private_threadpool_size = 5
    dataset = Dataset.zip(Dataset.range(3).with_options(first), Dataset.range(3)).with_options(second)
    assert dataset.options() == first.merge(second)
    assert (dataset.options().deterministic, dataset.options().threading.private_threadpool_size) == (
        False,
        5,
    )


@pytest.mark.parametrize("call", [len, lambda dataset: dataset.as_numpy_iterator()])
def test_what_needs_eager_mode_says_so(call):
    with pytest.raises((TypeError, RuntimeError), match="eager mode"):
        tf.function(lambda: call(Dataset.range(3)), autograph=False)()
