"""TensorFlow Probability, unmodified, against SciPy and closed forms."""

import numpy as np
import pytest
from scipy import special, stats

from support.libraries import results_of

pytestmark = pytest.mark.libraries


@pytest.fixture(scope="module")
def results(tmp_path_factory):
    return results_of("probability.py", tmp_path_factory.mktemp("model"))


def test_densities(results):
    expected = {
        "gamma": stats.gamma(3, scale=0.5).logpdf(1.5),
        "student": stats.t(4, 1, 2).cdf(2.5),
        "normal": stats.multivariate_normal([0, 1], [[2, 0.5], [0.5, 1]]).logpdf([1, 1]),
        "dirichlet": stats.dirichlet([1, 2, 3]).entropy(),
    }
    assert results["densities"] == pytest.approx(expected, rel=1e-5)


def test_a_sample_has_the_gradient_of_its_mean(results):
    assert results["sample_gradient"] == pytest.approx([1.5, 0.5], rel=0.04)


def test_bijectors_invert_and_know_their_slopes(results):
    np.testing.assert_allclose(results["bijectors"]["back"], [[-1, 0.5]] * 2, atol=1e-5)
    np.testing.assert_allclose(results["bijectors"]["log_det"], np.log(2 * special.expit([-1, 2])), rtol=1e-5)


def test_distributions_of_one_kind_share_a_trace(results):
    assert results["distribution_as_argument"] == [[1.0], [2.0], [1]]


def test_a_transformed_variable_is_saved(results):
    assert results["saved_bijector"] == pytest.approx(6)


def test_hamiltonian_monte_carlo_finds_a_conjugate_posterior(results):
    assert results["posterior"] == pytest.approx([1.5, 0.5], abs=0.05)


def test_arguments_are_validated(results):
    assert "`scale` must be positive" in results["validation"]
