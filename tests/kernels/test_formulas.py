import numpy as np
import pytest

import everflow as tf
from everflow._src.core import config
from everflow._src.kernels import native


def updated(method):
    def update(x, y):
        return getattr(tf.Variable(x), method)(y)

    return update


FORMULAS = {
    "add": (updated("assign_add"), np.add),
    "subtract": (updated("assign_sub"), np.subtract),
    "relu": (lambda x, y: tf.nn.relu(x), lambda x, y: np.maximum(x, 0)),
    "relu gradient": (lambda g, x: tf.raw_ops.ReluGrad(gradients=g, features=x), lambda g, x: g * (x > 0)),
    "tanh gradient": (lambda y, g: tf.raw_ops.TanhGrad(y=y, dy=g), lambda y, g: g * (1 - y * y)),
    "sigmoid gradient": (lambda y, g: tf.raw_ops.SigmoidGrad(y=y, dy=g), lambda y, g: g * y * (1 - y)),
}


@pytest.fixture
def kernel_runs(monkeypatch):
    native.library()
    runs, run = [], native.run_unchecked
    monkeypatch.setattr(config, "intra_op_threads", lambda: 3)
    monkeypatch.setattr(native, "run_unchecked", lambda plan, arrays: runs.append(plan) or run(plan, arrays))
    return runs


def operands(shape, dtype=np.float32):
    rng = np.random.default_rng(0)
    values = rng.standard_normal((2, *shape)).astype(dtype)
    special = rng.choice(np.array([0, np.nan, np.inf, -np.inf, 1e-42, 3e38], dtype), values.shape)
    return np.where(rng.random(values.shape) < 0.3, special, values)


@pytest.mark.parametrize("name", FORMULAS)
@pytest.mark.parametrize("shape", [(8192,), (91, 101), (3, 333, 517)])
def test_formulas_equal_numpys(name, shape, kernel_runs):
    ours, numpys = FORMULAS[name]
    x, y = operands(shape)
    with np.errstate(all="ignore"):
        np.testing.assert_array_equal(ours(tf.constant(x), tf.constant(y)).numpy(), numpys(x, y), strict=True)
    assert len(kernel_runs) == 1


@pytest.mark.parametrize("name", ["relu", "relu gradient", "sigmoid gradient"])
def test_views_and_other_dtypes_stay_with_numpy(name, kernel_runs):
    ours, numpys = FORMULAS[name]
    x, y = operands((200, 200))
    wide = operands((200, 200), np.float64)
    with np.errstate(all="ignore"):
        result = ours(tf.constant(x)[:, ::2], tf.constant(y[:, ::2]))
        np.testing.assert_array_equal(result, numpys(x[:, ::2], y[:, ::2]))
        np.testing.assert_array_equal(ours(*map(tf.constant, wide)), numpys(*wide), strict=True)
    assert kernel_runs == []
