"""The NumPy loops and XLA's own operations give what the tuned kernels give."""

import functools

import jax
import numpy as np
import pytest

from everflow._src.kernels import convolution, lowerings, native, pooling, portable

from .windows import random_window, whole_numbers

PATHS = pytest.mark.parametrize(("path", "count"), [(portable, 40), (lowerings, 4)], ids=["numpy", "xla"])


def check(path, name, plan, *inputs, **arguments):
    general = functools.partial(getattr(path, name), **arguments)
    result = (general if path is portable else jax.jit(general))(*inputs)
    assert result.dtype == np.float32
    np.testing.assert_allclose(result, native.run(plan, *inputs), atol=1e-5, err_msg=f"{name}, {arguments}")


@PATHS
def test_convolution(path, count):
    rng = np.random.default_rng(1)
    for _ in range(count):
        window, size = random_window(rng, int(rng.integers(2, 4)))
        inputs, outputs, groups = rng.integers(1, 4, 3).tolist()
        x = whole_numbers(rng, (2, *size, inputs * groups))
        w = whole_numbers(rng, (*window.size, inputs, outputs * groups))
        g = whole_numbers(rng, window.output_shape(x.shape, w.shape[-1]))
        sizes = x.shape, w.shape, window
        check(path, "convolve", convolution.forward(*sizes), x, w, window=window)
        check(path, "input_gradient", convolution.input_gradient(*sizes), w, g, images=x.shape, window=window)
        check(
            path, "filter_gradient", convolution.filter_gradient(*sizes), x, g, filters=w.shape, window=window
        )


@PATHS
def test_pooling(path, count):
    rng = np.random.default_rng(1)
    for _ in range(count):
        window, size = random_window(rng, int(rng.integers(2, 4)), pooling=True)
        x = whole_numbers(rng, (2, *size, 3))
        g = whole_numbers(rng, window.output_shape(x.shape, 3))
        sizes = x.shape, window
        check(path, "average", pooling.average(*sizes), x, window=window)
        check(path, "average_gradient", pooling.average_gradient(*sizes), g, images=x.shape, window=window)
        check(path, "maximum_gradient", pooling.maximum_gradient(*sizes), x, g, window=window)
        x[x < 0] = np.nan
        check(path, "maximum", pooling.maximum(*sizes), x, window=window, floor=np.finfo(np.float32).min)
        check(path, "maximum", pooling.maximum(*sizes, False), x, window=window, floor=np.float32(-np.inf))
