"""What tracing and compiling cost: for shapes that keep changing, and for deep models."""

import time

import frameworks
import numpy as np
import steps


def varied_lengths(tf):
    """Seconds to train a small transformer on 200 batches, each of a new length, and the last loss.

    Then the seconds of a first large product, before those: everflow generates its kernels for it, which
    it does once on each machine.
    """
    start = time.perf_counter()
    tf.matmul(tf.ones([256, 256]), tf.ones([256, 256]))
    first_product = time.perf_counter() - start
    model = steps.transformer(batch=8, width=64)
    signature = [tf.TensorSpec([8, None, 64]), tf.TensorSpec([8], tf.int32)]
    ops = frameworks.operations(tf)
    train = ops.trainer(model.loss, steps.first_weights(model), "graph", input_signature=signature)
    rng = np.random.default_rng(0)
    batches = [rng.standard_normal((8, length, 64), np.float32) for length in rng.permutation(200) + 8]
    start = time.perf_counter()
    losses = [float(train(batch, model.batch[1])) for batch in batches]
    return time.perf_counter() - start, losses[-1:], first_product


def depth(tf, *block_counts):
    """For each number of transformer blocks, the seconds to trace a training step and to compile it."""
    ops, seconds = frameworks.operations(tf), []
    for blocks in (1, *map(int, block_counts)):  # the first pays for the imports
        model = steps.transformer(blocks, batch=2, length=16, width=32)
        train = ops.trainer(model.loss, steps.first_weights(model), "xla")
        start = time.perf_counter()
        traced = train.get_concrete_function(*map(tf.constant, model.batch))
        middle = time.perf_counter()
        traced(*map(tf.constant, model.batch))
        seconds.append((middle - start, time.perf_counter() - middle))
    return seconds[1:]
