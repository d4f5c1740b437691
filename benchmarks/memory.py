"""Programs whose memory must stay flat. Each gives megabytes."""

import os
import tempfile

import numpy as np
from compare import peak_megabytes


def training_steps(tf):
    """The peak after 1,000 and after 11,000 steps, each one compiled and one eager."""
    generator = np.random.default_rng(0)
    weights = [
        tf.Variable(generator.normal(0, 0.1, shape), dtype=tf.float32) for shape in ((64, 128), (128, 10))
    ]
    examples = generator.normal(size=(3200, 64)).astype(np.float32), generator.integers(0, 10, 3200)
    batches = iter(tf.data.Dataset.from_tensor_slices(examples).shuffle(1000).repeat().batch(32).prefetch(2))

    @tf.custom_gradient
    def clipped(x):
        return x, lambda g: tf.clip_by_value(g, -1.0, 1.0)

    def train(x, y):
        with tf.GradientTape(persistent=True) as tape:
            logits = clipped(tf.nn.relu(x @ weights[0])) @ weights[1]
            loss = tf.reduce_mean(tf.nn.sparse_softmax_cross_entropy_with_logits(y, logits))
        for weight, gradient in zip(weights, tape.gradient(loss, weights), strict=True):
            weight.assign_sub(0.01 * gradient)

    compiled, peaks = tf.function(train), []
    for steps in (1_000, 10_000):
        for _ in range(steps):
            compiled(*next(batches))
            train(*next(batches))
        peaks.append(peak_megabytes())
    return peaks


def streaming(tf, hundreds_of_megabytes):
    """The peak of one pass over a TFRecord file through parse, shuffle, batch and prefetch."""
    example = tf.train.Example()
    example.features.feature["x"].float_list.value.extend(range(250))
    record = example.SerializeToString()
    path = os.path.join(tempfile.mkdtemp(), "rows.tfrecord")
    with tf.io.TFRecordWriter(path) as writer:
        for _ in range(100_000 * int(hundreds_of_megabytes)):
            writer.write(record)
    spec = {"x": tf.io.FixedLenFeature([250], tf.float32)}
    dataset = tf.data.TFRecordDataset(path).map(
        lambda r: tf.io.parse_single_example(r, spec), tf.data.AUTOTUNE
    )
    for _ in dataset.shuffle(10_000).batch(128).prefetch(tf.data.AUTOTUNE):
        pass
    return peak_megabytes()
