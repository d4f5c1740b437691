"""The wrappers of recurrent cells, and the TensorFlow 1 forms of the rarer functions."""

import numpy as np
import pytest

import everflow as tf
from support.cases import floats
from support.compare import arrays, assert_close


def wrapped_steps(tf):
    class Cell(tf.Module):
        state_size, output_size = (4, 4), 4

        def build(self, shape):
            pass

        def call(self, x, state):
            return x * 2 + state[0], (state[0] + x, state[1] - x)

        __call__ = call

    tf.random.set_seed(3)
    x, nn = tf.constant(floats(3, 4)), tf.nn
    cells = [
        nn.RNNCellResidualWrapper(Cell()),
        nn.RNNCellDeviceWrapper(Cell(), "/cpu:0"),
        nn.RNNCellDropoutWrapper(Cell(), 0.6, 0.7, 0.5),
        nn.RNNCellDropoutWrapper(Cell(), 0.6, 0.7, 0.5, True, 4, tf.float32, seed=2),
        nn.RNNCellDropoutWrapper(
            Cell(),
            state_keep_prob=0.5,
            seed=2,
            dropout_state_filter_visitor=lambda s: (False, True) if isinstance(s, tuple) else True,
        ),
    ]
    results = [cell(x, cell(x, cell.get_initial_state(x, 3, tf.float32))[1]) for cell in cells]
    return arrays(tf, tf.nest.flatten(results))


def older_forms(tf):
    v1, x, ones = tf.compat.v1, tf.constant(floats(2, 4, 4, 2)), [1] * 4
    tf.random.set_seed(3)
    shards, biases, labels = [floats(3, 2), floats(2, 2)], floats(5), tf.constant([[4], [1]], tf.int64)
    results = [
        v1.random_poisson([2.0, 30.0], [3]),
        v1.nn.crelu(x, None, 1),
        v1.nn.weighted_moments(x, [1], tf.abs(x), keep_dims=True),
        v1.nn.sufficient_statistics(x, [1], None, True)[:3],
        v1.nn.max_pool_with_argmax(x, [1, 2, 2, 1], ones, "SAME", Targmax=tf.int64),
        v1.nn.dilation2d(x, floats(2, 2, 2), ones, [1, 2, 1, 1], "VALID"),
        v1.nn.erosion2d(x, floats(2, 2, 2), ones, ones, "SAME"),
        v1.nn.batch_norm_with_global_normalization(x, x, x * x, x, x, 0.1, True),
        v1.nn.ctc_beam_search_decoder(tf.constant(floats(9, 4, 3)) * 3, [9] * 4),
        v1.nn.nce_loss(shards, biases, labels, x[:, 0, 0], 3, 5),
        v1.nn.sampled_softmax_loss(shards, biases, labels, x[:, 0, 0], 3, 5, partition_strategy="div"),
    ]
    return arrays(tf, tf.nest.flatten(results, expand_composites=True))


@pytest.mark.parametrize("program", [wrapped_steps, older_forms])
def test_agrees_with_tensorflow(program, oracle):
    assert_close(program(tf), oracle.run(program), 1e-5)


def test_variational_masks_serve_every_step_and_example():
    class Cell:
        state_size = output_size = 50

        def __call__(self, x, state):
            return x, state

    cell = tf.nn.RNNCellDropoutWrapper(
        Cell(), output_keep_prob=0.5, variational_recurrent=True, dtype="float32"
    )
    rows = np.concatenate([cell(tf.ones([2, 50]), cell.zero_state(2, tf.float32))[0] for _ in range(2)])
    assert (rows == rows[0]).all() and set(rows[0]) == {0, 2}
