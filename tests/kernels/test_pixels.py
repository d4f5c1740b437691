import numpy as np
import pytest

from everflow._src.kernels import pixels
from everflow._src.ops.image import taps

SIDES = [(1, 1), (1, 9), (7, 1), (5, 18), (13, 37)]
each_depth = pytest.mark.parametrize("channels", [1, 2, 3, 4])


def images_of(dtype, *shape):
    return np.random.default_rng(0).integers(0, 256, shape).astype(dtype)


@each_depth
@pytest.mark.parametrize("dtype", [np.uint8, np.float32])
def test_bilinear_has_the_bits_of_the_plain_formula(dtype, channels):
    for old in SIDES:
        images = images_of(dtype, 2, *old, channels)
        for new in SIDES:
            rows, columns = (taps.linear_pairs(*sizes, False, True) for sizes in zip(old, new, strict=True))
            left, right = (images[:, :, side].astype(np.float32) for side in columns[0].T)
            across = left + (right - left) * columns[1][:, None]
            top, bottom = (across[:, side] for side in rows[0].T)
            expected = top + (bottom - top) * rows[1][:, None, None]
            np.testing.assert_array_equal(pixels.bilinear(images, rows, columns), expected, strict=True)


@pytest.mark.parametrize(("dtype", "channels"), [(np.uint8, 1), (np.uint8, 3), (np.float32, 3), (complex, 4)])
def test_mirror_takes_any_view(dtype, channels):
    images = images_of(dtype, 2, 6, 9, channels)
    for view in (images, images[0, 1:5, 2:7], images[:, ::-1], images[:, :, ::2], images[..., ::-1]):
        np.testing.assert_array_equal(pixels.mirror(view), view[..., ::-1, :], strict=True)


@each_depth
def test_contrast(channels):
    for size in SIDES:
        images = images_of(np.float32, 2, *size, channels)
        means = images.mean((1, 2), keepdims=True)
        np.testing.assert_allclose(pixels.contrast(images, 0.7), (images - means) * 0.7 + means, rtol=1e-5)
