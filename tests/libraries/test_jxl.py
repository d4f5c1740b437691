"""JPEG XL, which needs the `jxl` extra."""

import sys

import numpy as np
import pytest

import everflow as tf
from everflow._src.ops.image import jxl

pytestmark = pytest.mark.libraries


def pixels(*shape):
    return np.random.default_rng(0).integers(0, 256, shape, np.uint8)


def encoded(image, **options):
    import imagecodecs

    return bytes(imagecodecs.jpegxl_encode(image, lossless=True, **options))


@pytest.mark.parametrize("channels", [1, 3, 4])
@pytest.mark.parametrize("decoder", ["decode_jxl", "decode_image", "decode_png"])
def test_a_lossless_file_gives_its_pixels(decoder, channels):
    image = pixels(2, 5, channels)
    np.testing.assert_array_equal(
        getattr(tf.io, decoder)(encoded(image.squeeze()), channels), image, strict=True
    )


def test_sixteen_bits_are_rounded_to_eight():
    image = np.array([[0, 128, 129, 65535]], np.uint16)
    assert tf.io.decode_jxl(encoded(image)).numpy().ravel().tolist() == [0, 0, 1, 255]


def test_an_animation_gives_the_frame_that_tensorflow_gives(oracle):
    data = encoded(pixels(3, 2, 5, 3))
    np.testing.assert_array_equal(
        tf.io.decode_jxl(data), oracle.run(lambda tf: tf.io.decode_jxl(data).numpy())
    )


@pytest.mark.parametrize("container", [False, True])
@pytest.mark.parametrize("size", [(8, 16), (16, 40), (9, 12), (3, 3), (600, 7), (1, 9000)])
def test_the_size_is_read_from_the_header(size, container):
    assert jxl.read_size(encoded(np.zeros(size, np.uint8), usecontainer=container, effort=1)) == size


def test_bad_input_is_refused():
    data = encoded(pixels(9, 9, 3), usecontainer=True)
    square_of_a_billion = b"\xff\x0a" + (0b110 | 10**9 << 3 | 1 << 33).to_bytes(5, "little")
    for arguments, cause in [
        ((data[:-40],), "truncated"),
        ((data[:14],), "truncated"),
        ((data, 4), "has 3 channels"),
        ((square_of_a_billion,), "more than the limit"),
    ]:
        with pytest.raises(tf.errors.InvalidArgumentError, match=cause):
            tf.io.decode_jxl(*arguments)


def test_the_missing_package_is_named(monkeypatch):
    data = encoded(pixels(2, 2))
    monkeypatch.setitem(sys.modules, "imagecodecs", None)
    with pytest.raises(tf.errors.UnimplementedError, match=r"everflow\[jxl\]"):
        tf.io.decode_jxl(data)
