"""Functions that TensorFlow traces without knowing a rank, as after `tf.squeeze` or `tf.py_function`."""

import numpy as np
import pytest

import everflow as tf

CALLS = {
    "frame": ((2, 5), lambda x: tf.signal.frame(x, 2, 2)),
    "padded frames": ((5, 2), lambda x: tf.signal.frame(x, 2, 2, pad_end=True, pad_value=7, axis=0)),
    "stft": ((2, 9), lambda x: tf.signal.stft(x, 4, 2, pad_end=True)),
    "overlap_and_add": ((2, 3, 4), lambda x: tf.signal.overlap_and_add(x, 3)),
    "inverse_stft": ((2, 3), lambda x: tf.signal.inverse_stft(tf.cast(x, tf.complex64), 4, 2)),
    "rot90 of one": ((2, 3, 1), lambda x: tf.image.rot90(x, 3)),
    "rot90 of a batch": ((2, 2, 3, 1), tf.image.rot90),
    "ssim_multiscale": ((1, 5, 4, 1), lambda x: tf.image.ssim_multiscale(x, x * x, 1.0, (0.5, 0.5), 2)),
}


@pytest.mark.parametrize(("shape", "call"), CALLS.values(), ids=CALLS)
def test_the_result_is_that_of_a_known_rank(shape, call):
    x = tf.constant(np.random.default_rng(0).random(shape, np.float32))
    traced = tf.function(call, input_signature=[tf.TensorSpec(None)], autograph=False)
    np.testing.assert_allclose(traced(x), call(x), atol=1e-5, strict=True)
