import numpy as np
import pytest

import everflow
from support.dataset_catalogue import PIPELINES, numbers, slices, thirds, uneven
from support.outcomes import assert_same_outcomes
from support.pipelines import drain


def observe(tf, make):
    dataset = make(tf)
    return repr(dataset), int(dataset.cardinality()), drain(tf, iter(dataset)), drain(tf, iter(dataset))


@pytest.mark.parametrize("name", PIPELINES)
def test_two_passes_give_the_same_as_in_tensorflow(oracle, name):
    assert observe(everflow, PIPELINES[name]) == oracle.run(observe, PIPELINES[name])


MISUSES = [
    lambda tf: numbers(tf, 3).element_spec,
    lambda tf: numbers(tf),
    lambda tf: numbers(tf, 0, 5, 0),
    lambda tf: numbers(tf, 2.5),
    lambda tf: tf.data.Dataset(),
    lambda tf: slices(tf, 3),
    lambda tf: slices(tf, ()),
    lambda tf: slices(tf, ([1, 2], [1])),
    lambda tf: slices(tf, [[1], [1, 2]]),
    lambda tf: numbers(tf, 3).batch(0),
    lambda tf: numbers(tf, 3).batch([1, 2]),
    lambda tf: numbers(tf, 3).batch(tf.constant(2)),
    lambda tf: numbers(tf, 3).batch(2, name="not valid"),
    lambda tf: numbers(tf, 3).shuffle(0),
    lambda tf: numbers(tf, 3).shard(2, 2),
    lambda tf: numbers(tf, 3).window(0),
    lambda tf: numbers(tf, 3).prefetch(-5),
    lambda tf: numbers(tf, 3).map(tf.identity, 0),
    lambda tf: numbers(tf, 3).map(lambda x, y: x),
    lambda tf: numbers(tf, 3).map(lambda x: object()),
    lambda tf: numbers(tf, 3).map(lambda x: x.numpy()),
    lambda tf: numbers(tf, 3).filter(lambda x: x),
    lambda tf: numbers(tf, 3).take_while(lambda x: x),
    lambda tf: numbers(tf, 3).interleave(tf.data.Dataset.range, 0),
    lambda tf: numbers(tf, 3).interleave(tf.data.Dataset.range, 1, 1, 2),
    lambda tf: numbers(tf, 3).scan(0, lambda s, x: (x, x)),
    lambda tf: numbers(tf, 3).scan(0, lambda s, x: s),
    lambda tf: numbers(tf, 3).reduce(0, lambda s, x: x),
    lambda tf: numbers(tf, 3).unbatch(),
    lambda tf: numbers(tf, 3).apply(lambda dataset: 3),
    lambda tf: numbers(tf, 3).concatenate(slices(tf, [1.0])),
    lambda tf: numbers(tf, 3).get_single_element(),
    lambda tf: numbers(tf, 0).get_single_element(),
    lambda tf: numbers(tf, 3).window(1).as_numpy_iterator(),
    lambda tf: numbers(tf, 3).group_by_window(tf.identity, lambda key, window: window),
    lambda tf: iter(numbers(tf, 0)).get_next(),
    lambda tf: len(numbers(tf, 3).repeat()),
    lambda tf: len(uneven(tf).unbatch()),
    lambda tf: slices(tf, [1.0]).unique(),
    lambda tf: uneven(tf).padded_batch(2, [2, 2]),
    lambda tf: uneven(tf).padded_batch(2, padding_values=1.5),
    lambda tf: uneven(tf).padded_batch(2, padding_values=np.ones(2, "int32")),
    lambda tf: tf.data.Dataset.zip(thirds(tf)),
    lambda tf: tf.data.Dataset.zip(),
    lambda tf: tf.data.Dataset.from_generator(3, tf.int32),
    lambda tf: tf.data.Dataset.from_generator(list),
    lambda tf: tf.data.Dataset.from_generator(list, output_signature=[tf.TensorSpec([])]),
    lambda tf: tf.data.Dataset.sample_from_datasets(thirds(tf), [1.0]),
    lambda tf: tf.data.Dataset.choose_from_datasets(thirds(tf), slices(tf, [0])),
    lambda tf: setattr(tf.data.Options(), "fast", True),
    lambda tf: setattr(tf.data.Options(), "deterministic", 1),
    lambda tf: setattr(numbers(tf, 3).options().threading, "private_threadpool_size", 1),
    lambda tf: tf.type_spec_from_value(iter(numbers(tf, 3))),
    lambda tf: tf.type_spec_from_value(numbers(tf, 3)),
]


def test_misuse_raises_the_same_errors(oracle):
    assert_same_outcomes(oracle, lambda tf, index: MISUSES[index](tf), lambda tf: [range(len(MISUSES))])
