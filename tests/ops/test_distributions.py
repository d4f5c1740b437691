"""What the records of the samplers do not reach: large draws, extreme parameters and state."""

import numpy as np
import pytest
from scipy import special, stats

import everflow as tf
from everflow._src.kernels.gamma import slope_in_alpha

SEED = [1, 2]


@pytest.mark.parametrize("bounds", [(-2, 2), (0.1, 0.4), (3, np.inf), (-np.inf, -40), (-1, 1.1)])
def test_a_large_truncated_draw_has_its_distribution(bounds):
    values = tf.random.stateless_parameterized_truncated_normal([3000], SEED, 0.0, 1.0, *map(float, bounds))
    assert stats.kstest(values, stats.truncnorm(*bounds).cdf).pvalue > 0.001


@pytest.mark.parametrize("alpha", [0.02, 1.0, 30.0, 9e4, 2e5])
def test_a_gamma_sample_keeps_its_quantile(alpha):
    quantiles, step = np.array([0.01, 0.3, 0.7, 0.999]), alpha * 1e-5
    above, below = (special.gammaincinv(alpha + change, quantiles) for change in (step, -step))
    slopes = slope_in_alpha(np.array(alpha), special.gammaincinv(alpha, quantiles))
    np.testing.assert_allclose(slopes, (above - below) / (2 * step), rtol=1e-5)


def test_extreme_counts_end():
    counts = tf.random.stateless_poisson([4], SEED, [np.nan, np.inf, -1, 1e30], tf.float32)
    np.testing.assert_allclose(counts, [np.nan, np.inf, 0, 1e30], rtol=1e-6)
    counts = tf.random.stateless_binomial([3], SEED, [5, np.nan, 1e15], [np.nan, 0.5, 0.5], tf.float64)
    np.testing.assert_allclose(counts, [np.nan, np.nan, 5e14], rtol=1e-6)
    with pytest.raises(tf.errors.InvalidArgumentError, match="more than `dtype` can hold"):
        tf.random.stateless_poisson([], SEED, 1e12)


@pytest.mark.parametrize("size", [1, 10, 5000])
def test_index_shuffle_is_a_permutation(size):
    assert sorted(tf.random.experimental.index_shuffle(tf.range(size), SEED, size - 1).numpy()) == [
        *range(size)
    ]


def test_the_learned_sampler_counts_until_set_seed():
    def expected():
        found = tf.random.learned_unigram_candidate_sampler([[1], [1]], 1, 4, False, 4, seed=1)
        return float(found.true_expected_count[0, 0])

    for _ in range(2):
        tf.random.set_seed(None)
        assert [expected() for _ in range(3)] == [4 * 1 / 4, 4 * 3 / 6, 4 * 5 / 8]


def test_unigrams_come_from_the_last_column_of_a_file(tmp_path):
    (path := tmp_path / "words.csv").write_text("a,7,1\nb,7,0\nc,7,3\n")
    found = tf.random.fixed_unigram_candidate_sampler([[0, 1, 2]], 3, 8, False, 3, str(path))
    assert found.true_expected_count.numpy().tolist() == [[2, 0, 6]]
    with pytest.raises(tf.errors.InvalidArgumentError, match="3 unique classes of 2"):
        tf.random.fixed_unigram_candidate_sampler([[0]], 1, 3, True, 3, str(path))


def test_a_generator_moves_on_after_binomials_as_tensorflows_does():
    generator = tf.random.Generator.from_seed(5)
    draws = [generator.binomial([8], 40.0, 0.3).numpy().tolist() for _ in range(2)]
    assert draws == [[12, 10, 12, 10, 16, 10, 13, 15], [5, 11, 16, 17, 9, 17, 19, 14]]
    assert generator.state.numpy().tolist() == [281605, 0, 0]
