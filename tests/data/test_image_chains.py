import numpy as np
import pytest

import everflow as tf
from everflow._src.data.image_chains import fused
from everflow._src.engines.analysis import nodes_to_run

PHOTOS = [np.random.default_rng(n).integers(0, 256, (30 + n, 70 - n, 3), np.uint8) for n in range(8)]
MEANS = [120.0, 110.0, 100.0]


def augmented(image, seed):
    image = tf.image.stateless_random_crop(image, [41, 37, 3], seed)
    image = tf.image.stateless_random_flip_left_right(image, seed)
    image = tf.image.stateless_random_flip_up_down(image, seed + 1)
    return tf.image.stateless_random_contrast(
        tf.image.stateless_random_brightness(image, 9.0, seed), 1, 2, seed
    )


CHAINS = {
    "augmented": (augmented, set()),
    "normalised": (lambda image, seed: (tf.reverse(image, [0, 1]) - MEANS) / 58.0, set()),
    "cropped after contrast": (
        lambda image, seed: tf.slice(tf.image.adjust_contrast(image, 2.0), [1, 2, 0], [9, 9, 3]),
        {"Slice"},
    ),
    "channels reversed": (lambda image, seed: tf.reverse(image * 2, [2]), {"ReverseV2"}),
    "used twice": (lambda image, seed: (image + 1) * image, {"ResizeBilinear"}),
}


@pytest.mark.parametrize("name", CHAINS)
def test_a_chain_gives_the_values_of_its_separate_ops(name):
    chain, left_apart = CHAINS[name]

    def load(file, seed):
        return chain(tf.image.resize(tf.io.decode_png(file, 3), [48, 52]), seed)

    files, seeds = [tf.io.encode_png(photo) for photo in PHOTOS], np.arange(16).reshape(8, 2)
    dataset = tf.data.Dataset.from_tensor_slices((files, seeds)).map(load)
    for image, file, seed in zip(dataset, files, seeds, strict=True):
        np.testing.assert_array_equal(image, load(file, seed), strict=True)
    graph = tf.function(load).get_concrete_function(files[0], tf.constant(seeds[0])).graph
    types = {node.type for node in nodes_to_run(fused(graph))}
    assert types & {"ResizeBilinear", "Slice", "ReverseV2", "If", "AdjustContrastv2"} == left_apart


def test_a_crop_outside_the_image_is_refused():
    def load(file, top):
        return tf.slice(tf.image.resize(tf.io.decode_png(file, 3), [48, 52]), [top, 0, 0], [40, 40, 3])

    with pytest.raises(tf.errors.InvalidArgumentError, match=r"from \[9, 0, 0\] does not fit"):
        list(tf.data.Dataset.from_tensors((tf.io.encode_png(PHOTOS[0]), 9)).map(load))
