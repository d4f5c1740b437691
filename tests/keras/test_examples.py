"""The examples that use Keras learn, in runs shorter than their defaults."""

import re
import runpy
from pathlib import Path

import pytest

pytestmark = pytest.mark.slow

EXAMPLES = Path(__file__).parents[2] / "examples"


@pytest.fixture
def quality(keras, monkeypatch, capsys):
    def measured(script, measure, *arguments):
        monkeypatch.setattr("sys.argv", [script, *map(str, arguments)])
        runpy.run_path(str(EXAMPLES / script), run_name="__main__")
        return float(re.search(rf"{measure} ([\d.]+)", capsys.readouterr().out)[1])

    return measured


def test_the_text_classifier_tells_packages_apart(quality):
    assert quality("keras_text.py", "held-out accuracy", "--epochs", 4) > 0.65  # guessing gives 0.27


def test_the_physics_informed_network_nears_the_exact_solution(quality):
    assert quality("pinn.py", "relative error", "--steps", 600) < 0.2  # zero everywhere gives 1
