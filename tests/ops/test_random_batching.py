import numpy as np
import pytest

import everflow as tf
from everflow._src.autodiff.vectorize import vectorize_function

SEEDS = np.array([[0, 0], [1, -2], [2**40, 7], [-1, -1], [5, 3]])
DRAWS = {
    "uniform": lambda seed: tf.random.stateless_uniform([3, 3], seed),
    "double": lambda seed: tf.random.stateless_normal([3], seed, dtype=tf.float64),
    "half": lambda seed: tf.random.stateless_normal([], seed, dtype=tf.float16),
    "truncated": lambda seed: tf.random.stateless_truncated_normal([5], seed),
    "large": lambda seed: tf.random.stateless_uniform([4099], seed),
    "empty": lambda seed: tf.random.stateless_uniform([0], seed),
    "split": lambda seed: tf.random.split(seed, 3),
    "bounded": lambda seed: tf.random.stateless_uniform([3], seed, -(2**31), 2**31 - 1, tf.int32),
    "own bounds": lambda seed: tf.random.stateless_uniform([], seed, -9, seed[1], tf.int64),
}


def batched(draw):
    return lambda seeds: vectorize_function(lambda seed: [draw(seed)], [seeds], len(SEEDS), loop=False)[0]


@pytest.mark.parametrize("draw", DRAWS.values(), ids=DRAWS)
def test_many_seeds_at_once_give_what_each_gives_alone(draw):
    np.testing.assert_array_equal(batched(draw)(tf.constant(SEEDS)), [draw(seed) for seed in SEEDS])


def test_compiled_batches_give_the_same():
    draws = [DRAWS["uniform"], DRAWS["bounded"]]
    together = tf.function(lambda seeds: [batched(draw)(seeds) for draw in draws], jit_compile=True)
    for draw, values in zip(draws, together(SEEDS), strict=True):
        np.testing.assert_array_equal(values, [draw(seed) for seed in SEEDS])


def test_bounds_are_checked_in_a_batch():
    with pytest.raises(tf.errors.InvalidArgumentError, match="minval < maxval"):
        batched(lambda seed: tf.random.stateless_uniform([], seed, 0, seed[0], tf.int64))(tf.constant(SEEDS))


def test_a_batched_draw_can_be_saved(tmp_path):
    module = tf.Module()
    module.draw = tf.function(batched(DRAWS["uniform"]))
    expected = module.draw(SEEDS)
    tf.saved_model.save(module, str(tmp_path))
    np.testing.assert_array_equal(tf.saved_model.load(str(tmp_path)).draw(SEEDS), expected)
