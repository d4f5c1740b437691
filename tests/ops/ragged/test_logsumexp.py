import numpy as np
import pytest

import everflow as tf


@pytest.mark.parametrize("axis", [None, 1])
@pytest.mark.parametrize("keepdims", [False, True])
def test_it_is_that_of_rows_padded_with_minus_infinity(axis, keepdims):
    x = tf.ragged.constant([[1000.0, 1001.0], [], [-3.0]])
    result = tf.reduce_logsumexp(x, axis, keepdims)
    np.testing.assert_allclose(result.numpy(), tf.reduce_logsumexp(x.to_tensor(-np.inf), axis, keepdims))


def test_rows_of_different_lengths_cannot_be_reduced_across_as_in_tensorflow():
    with pytest.raises(tf.errors.InvalidArgumentError, match="Unable to broadcast"):
        tf.reduce_logsumexp(tf.ragged.constant([[1.0, 2.0], [], [3.0]]), axis=0)
