import numpy as np
import pytest

from everflow._src.kernels import native, pooling
from everflow._src.kernels.window import Window

from .windows import crop, pad, random_window, taps, whole_numbers


def cases():
    rng = np.random.default_rng(0)
    for _ in range(100):
        window, size = random_window(rng, int(rng.integers(1, 4)), pooling=True)
        shape = (int(rng.integers(0, 4)), *size, int(rng.choice([1, 3, 8, 13, 32, 43])))
        yield window, whole_numbers(rng, shape), whole_numbers(rng, window.output_shape(shape, shape[-1]))
    window = Window((3, 3), (2, 2), (1, 1), ((1, 1), (0, 1)))
    yield window, whole_numbers(rng, (9, 41, 40, 40)), whole_numbers(rng, (9, 21, 20, 40))


def test_maximum_and_its_gradient_which_goes_to_the_first_of_equals():
    for window, images, gradient in cases():
        padded = pad(images, window, -np.inf)
        slices = [pixels for _, pixels in taps(window, images.shape[1:-1])]
        stacked = np.stack([padded[pixels] for pixels in slices])
        np.testing.assert_array_equal(
            native.run(pooling.maximum(images.shape, window), images), stacked.max(0)
        )
        expected, winners = np.zeros(padded.shape), stacked.argmax(0)
        for index, pixels in enumerate(slices):
            expected[pixels] += gradient * (winners == index)
        result = native.run(pooling.maximum_gradient(images.shape, window), images, gradient)
        np.testing.assert_array_equal(result, crop(expected, window))


def test_average_and_its_gradient_leave_padding_out():
    for window, images, gradient in cases():
        padded, inside = pad(images, window), pad(np.ones_like(images), window)
        slices = [pixels for _, pixels in taps(window, images.shape[1:-1])]
        counts = sum(inside[pixels] for pixels in slices)
        result = native.run(pooling.average(images.shape, window), images)
        np.testing.assert_allclose(result, sum(padded[pixels] for pixels in slices) / counts, atol=1e-6)
        expected = np.zeros(padded.shape)
        for pixels in slices:
            expected[pixels] += gradient / counts
        result = native.run(pooling.average_gradient(images.shape, window), gradient)
        np.testing.assert_allclose(result, crop(expected, window), atol=1e-5)


@pytest.mark.parametrize("channels", [1, 41])
@pytest.mark.parametrize(
    ("values", "maximum", "winner"),
    [
        ([np.nan, 1, 2, 0], 2, 0),
        ([1, np.nan, 2, 0], 2, 2),
        ([1, 2, 0, np.nan], 2, 1),
        ([np.nan] * 4, np.finfo(np.float32).min, 0),
        ([-np.inf] * 4, np.finfo(np.float32).min, 0),
        ([0, np.inf, np.inf, 0], np.inf, 1),
    ],
)
def test_values_that_are_not_finite_pool_as_in_tensorflow(values, maximum, winner, channels):
    images = np.repeat(np.array(values, np.float32).reshape(1, 2, 2, 1), channels, -1)
    window = Window((2, 2), (2, 2), (1, 1), ((0, 0), (0, 0)))
    output = native.run(pooling.maximum(images.shape, window), images)
    np.testing.assert_array_equal(output, maximum)
    gradient = native.run(pooling.maximum_gradient(images.shape, window), images, np.ones_like(output))
    np.testing.assert_array_equal(gradient.reshape(4, -1).T, [np.eye(4)[winner]] * channels)
