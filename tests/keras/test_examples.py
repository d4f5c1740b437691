"""The examples that use Keras learn, in runs shorter than their defaults."""

import re
from pathlib import Path

import pytest

from support.processes import run_python

pytestmark = [pytest.mark.slow, pytest.mark.usefixtures("keras")]

EXAMPLES = Path(__file__).parents[2] / "examples"


def quality(script, measure, *arguments):
    result = run_python("-m", "everflow", "run", EXAMPLES / script, *arguments)
    assert result.returncode == 0, result.stderr
    return float(re.search(rf"{measure} ([\d.]+)", result.stdout)[1])


def test_the_text_classifier_tells_packages_apart():
    assert quality("keras_text.py", "held-out accuracy", "--epochs", 4) > 0.65  # guessing gives 0.27


def test_the_physics_informed_network_nears_the_exact_solution():
    assert quality("pinn.py", "relative error", "--steps", 600) < 0.2  # zero everywhere gives 1
