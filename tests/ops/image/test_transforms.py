import numpy as np
import pytest

import everflow as tf
from everflow._src.ops.image import resizing
from support.cases import floats, ints

ALIGNMENTS = [{}, {"align_corners": True}, {"half_pixel_centers": True}]


def raw_resizes(tf, ops, x):
    results = []
    for size in ([1, 1], [4, 13], [17, 3]):
        for name in ("ResizeBilinear", "ResizeBicubic", "ResizeNearestNeighbor"):
            results += [ops(name, x, size, **alignment) for alignment in ALIGNMENTS]
        results.append(ops("ResizeArea", x, size, align_corners=True))
        for kernel in ("box", "lanczos1", "triangle"):
            results.append(ops("ScaleAndTranslate", x, size, [0.7, 1.9], [1.5, -2.0], kernel_type=kernel))
    return [result.numpy() for result in results]


def test_every_alignment_is_tensorflows(oracle):
    def theirs(tf, x):
        def call(name, *inputs, **attrs):
            named = dict(zip(("images", "size", "scale", "translation"), inputs, strict=False))
            return getattr(tf.raw_ops, name)(**named, **attrs)

        return raw_resizes(tf, call, x)

    x = floats(2, 7, 9, 2)
    ours = raw_resizes(tf, lambda name, *inputs, **attrs: getattr(resizing, name)(*inputs, **attrs), x)
    for i, (got, want) in enumerate(zip(ours, oracle.run(theirs, x), strict=True)):
        np.testing.assert_allclose(got, want, atol=1e-5, err_msg=f"result {i}")


@pytest.mark.parametrize("dtype", [np.uint8, np.float32, np.int16])
@pytest.mark.parametrize("channels", [1, 2, 3, 4])
def test_the_generated_resize_gives_the_bits_of_the_plain_one(dtype, channels, monkeypatch):
    images = ints(2, 23, 140, channels, low=0, high=256, dtype=dtype)
    generated = tf.image.resize(tf.reverse(images, [2]), [71, 64])
    monkeypatch.setattr(resizing.pixels, "suits", lambda values, channels: False)
    np.testing.assert_array_equal(generated, tf.image.resize(images[:, :, ::-1], [71, 64]))


def test_a_parallel_map_augments_as_a_serial_one_does():
    files = [tf.io.encode_jpeg(ints(20 + i, 30, 3, low=0, high=256, dtype=np.uint8)) for i in range(12)]

    def load(data):
        begin, size, _ = tf.image.sample_distorted_bounding_box(
            tf.io.extract_jpeg_shape(data), tf.zeros([1, 0, 4]), seed=1, use_image_if_no_bounding_boxes=True
        )
        image = tf.io.decode_and_crop_jpeg(data, tf.concat([begin[:2], size[:2]], 0), channels=3)
        image = tf.image.random_crop(tf.image.resize(image, [12, 12]), [8, 8, 3], seed=2)
        return tf.image.random_contrast(tf.image.random_flip_left_right(image, seed=3), 0.5, 2, seed=4)

    serial, parallel = (tf.data.Dataset.from_tensor_slices(files).map(load, calls) for calls in (None, 3))
    assert parallel.element_spec == tf.TensorSpec([8, 8, 3])
    np.testing.assert_array_equal(list(parallel), list(serial))


def test_images_of_unknown_size_keep_their_known_dimensions():
    def shapes(x, k):
        assert tf.image.resize_with_crop_or_pad(x, 4, 9).shape == [4, 9, 3]
        assert tf.image.resize_with_pad(x, 4, 9).shape == [4, 9, 3]
        assert tf.image.crop_to_bounding_box(x, k, k, 2, 3).shape == [2, 3, 3]
        return tf.image.rot90(tf.image.central_crop(x, 0.6), k)

    function = tf.function(
        shapes, input_signature=[tf.TensorSpec([None, None, 3]), tf.TensorSpec([], tf.int32)]
    )
    x = floats(5, 10, 3)
    np.testing.assert_array_equal(function(x, 3), np.rot90(x[1:4, 2:8], 3))


def test_a_box_of_no_image_is_refused():
    with pytest.raises(tf.errors.InvalidArgumentError, match=r"not in \[0, 1\)"):
        tf.image.crop_and_resize(floats(1, 4, 4, 1), [[0, 0, 1, 1]], [1], [2, 2])
