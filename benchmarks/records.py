"""Parsing Examples whose features differ in length."""

import os
import tempfile

import numpy as np


def variable_examples(tf):
    generator = np.random.default_rng(0)
    path = os.path.join(tempfile.mkdtemp(), "examples.tfrecord")
    with tf.io.TFRecordWriter(path) as writer:
        for label in range(30_000):
            example = tf.train.Example()
            features = example.features.feature
            features["tokens"].int64_list.value.extend(
                generator.integers(0, 30_000, generator.integers(1, 100)).tolist()
            )
            features["scores"].float_list.value.extend(generator.random(generator.integers(0, 20)).tolist())
            features["title"].bytes_list.value.append(b"x" * int(generator.integers(1, 60)))
            features["label"].int64_list.value.append(label % 10)
            writer.write(example.SerializeToString())
    spec = {
        "tokens": tf.io.RaggedFeature(tf.int64),
        "scores": tf.io.VarLenFeature(tf.float32),
        "title": tf.io.FixedLenFeature([], tf.string),
        "label": tf.io.FixedLenFeature([], tf.int64),
    }
    dataset = tf.data.TFRecordDataset(path).batch(256)
    dataset = dataset.map(lambda records: tf.io.parse_example(records, spec), tf.data.AUTOTUNE)
    dataset = dataset.prefetch(tf.data.AUTOTUNE)

    def step():
        for _ in dataset:
            pass

    def check():
        parts = [
            (b["tokens"].values, b["scores"].values, tf.strings.length(b["title"]), b["label"])
            for b in dataset
        ]
        return np.sum([[part.numpy().sum(dtype=np.float64) for part in batch] for batch in parts], axis=0)

    return step, check
