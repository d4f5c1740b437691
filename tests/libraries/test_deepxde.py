"""DeepXDE, unmodified, on both of its TensorFlow backends."""

import pytest

from support.libraries import results_of

pytestmark = pytest.mark.libraries


@pytest.fixture(scope="module", params=["tensorflow", "tensorflow.compat.v1"])
def results(request, tmp_path_factory):
    folder = tmp_path_factory.mktemp("model")
    return results_of("poisson_equation.py", folder, DDE_BACKEND=request.param, MPLBACKEND="Agg")


def test_adam_lowers_the_loss(results):
    first, last = results["losses"]
    assert last < first / 20


def test_the_solution_is_the_parabola(results):
    assert results["solution"] == pytest.approx([0.25, 0, 0.64], abs=0.01)
    assert results["slope"] == pytest.approx([-1, 0, 1.6], abs=0.03)


def test_restoring_undoes_later_training(results):
    assert results["restored"] == pytest.approx(results["before"], abs=1e-6)
    assert results["solution"] != pytest.approx(results["before"], abs=1e-6)
