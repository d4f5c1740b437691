"""TensorFlow has proposals only on a GPU, and its glimpse noise has no seed, so these are worked by hand."""

import numpy as np
import pytest

import everflow as tf


@pytest.mark.parametrize("wrap", [lambda f: f, tf.function])
def test_proposals_are_moved_clipped_filtered_and_suppressed(wrap):
    anchors = np.float32([[0, 0, 20, 20], [1, 1, 21, 21], [40, 40, 60, 60], [70, 70, 72, 72]]).reshape(
        1, 2, 8
    )
    deltas = np.float32([[0, 0, 0, 0], [0, 0, 0, 0], [0.5, 0, 0, np.log(3)], [0, 0, 0, 0]]).reshape(
        1, 1, 2, 8
    )
    scores = np.float32([0.8, 0.9, 0.5, 1.0]).reshape(1, 1, 2, 2)
    propose = wrap(tf.image.generate_bounding_box_proposals)
    rois, probabilities = propose(scores, deltas, np.float32([[100, 75, 1, 0, 0]]), anchors, post_nms_topn=3)
    np.testing.assert_allclose(rois, [[[1, 1, 21, 21], [50, 20, 70, 75], [0, 0, 0, 0]]], rtol=1e-6)
    np.testing.assert_allclose(probabilities, [[0.9, 0.5, 0]])


@pytest.mark.parametrize("noise", ["uniform", "gaussian"])
def test_a_glimpse_has_noise_like_its_image_outside_it(noise):
    image = np.arange(10, 26, dtype=np.float32).reshape(1, 4, 4, 1)
    glimpse = tf.image.extract_glimpse(image, [8, 8], [[2, 2]], False, False, noise).numpy()
    np.testing.assert_array_equal(glimpse[:, :2, :2], image[:, 2:, 2:])
    assert 10 <= glimpse.min() <= glimpse.max() <= 25
    assert len(np.unique(glimpse)) > 30
