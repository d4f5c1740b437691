"""Keras 2, unpatched. It changes the process that imports it, so its programs run in another one."""

import importlib.util
import os
import pickle
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest

from support.libraries import PROGRAMS
from support.oracle import PYTHON_VARIABLE

pytestmark = [pytest.mark.libraries, pytest.mark.timeout(900)]

MODELS = ["convolutional", "recurrent", "attention", "subclassed", "text", "binned"]


def run(command, folder, names, **environment):
    """Runs the named programs, and gives a function from a name to its result."""
    environment |= {"TF_USE_LEGACY_KERAS": "1", "KERAS_HOME": str(folder), "TF_ENABLE_ONEDNN_OPTS": "0"}
    arguments = [*command, PROGRAMS / "keras2.py", folder, *names.split()]
    done = subprocess.run(arguments, env=os.environ | environment, capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    results = pickle.loads((folder / "results.pickle").read_bytes())

    def result(name):
        if isinstance(results[name], Exception):
            raise results[name]
        return results[name]

    return result


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    return tmp_path_factory.mktemp("keras2")


@pytest.fixture(scope="module")
def ours(folder):
    names = "fit save load resume optimizers callbacks mixed_precision op_layers in_a_graph older_layers"
    return run([sys.executable, "-m", "everflow", "run"], folder, names)


@pytest.fixture(scope="module")
def theirs(ours, folder, tmp_path_factory):
    """TensorFlow's results, with the same `tf_keras`. It loads the files that we saved."""
    packages = tmp_path_factory.mktemp("packages")
    (packages / "tf_keras").symlink_to(Path(importlib.util.find_spec("tf_keras").origin).parent)
    return run([os.environ[PYTHON_VARIABLE]], folder, "fit load op_layers", PYTHONPATH=str(packages))


def check_loaded(runtime, ours, model):
    ours("save")
    loaded = runtime("load")[model]
    assert {"checkpoint", "model"} <= set(loaded)
    for kind, predictions in loaded.items():
        np.testing.assert_allclose(predictions, ours("fit")[model]["predictions"], 1e-4, 1e-6, err_msg=kind)


@pytest.mark.parametrize("model", MODELS)
def test_a_saved_model_predicts_the_same(ours, model):
    check_loaded(ours, ours, model)


@pytest.mark.oracle
@pytest.mark.parametrize("model", MODELS)
def test_tensorflow_loads_what_we_save(ours, theirs, model):
    check_loaded(theirs, ours, model)


@pytest.mark.oracle
@pytest.mark.parametrize("model", MODELS)
def test_training_agrees_with_tensorflow(ours, theirs, model):
    got, wanted = ours("fit")[model], theirs("fit")[model]
    assert got["shapes"] == wanted["shapes"]
    for key in ("losses", "evaluation", "predictions"):
        np.testing.assert_allclose(got[key], wanted[key], 1e-4, 1e-5, err_msg=key)


@pytest.mark.oracle
def test_layers_of_ops_are_stored_under_tensorflows_names(ours, theirs):
    assert ours("op_layers") == theirs("op_layers")


def test_the_layers_in_lists_tuples_and_dicts_are_trained(ours):
    shapes = [(5, 4), (4,), (4,), (4,), (4, 4), (4,), (4, 4), (4,), (4, 3), (3,)]
    assert ours("fit")["subclassed"]["shapes"] == shapes


@pytest.mark.parametrize("ending", ["keras", "h5"])
def test_training_goes_on_with_the_optimizers_state(ours, ending):
    unbroken, *resumed = ours("resume")[ending]
    np.testing.assert_allclose(resumed, [unbroken] * 2, 1e-5)


def test_every_optimizer_lowers_the_loss(ours):
    assert [after < before for before, after in ours("optimizers")] == [True] * 10


def test_callbacks_stop_schedule_log_and_save(ours):
    seen = ours("callbacks")
    assert (seen["lr"], seen["steps"], seen["latest"]) == ([0.25, 0.125], 6, "weights2")
    np.testing.assert_allclose(seen["logged"], seen["loss"], 1e-6)


def test_mixed_precision_trains_full_weights(ours):
    computed, stored, (first, second) = ours("mixed_precision")
    assert (computed, stored) == ("float16", "float32")
    assert second < first


def test_the_older_api_trains_alike_in_a_session(ours):
    np.testing.assert_allclose(*ours("in_a_graph"), 1e-5)


def test_the_older_api_has_its_own_layers(ours):
    assert ours("older_layers") == (3.0, True, False)
