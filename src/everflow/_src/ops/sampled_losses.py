"""Losses over very many classes, estimated from the true classes and a sample of the others."""

from __future__ import annotations

from typing import Any

import everflow as tf
from everflow._src.core import dtypes
from everflow._src.core.conversion import convert_to_tensor
from everflow._src.core.exports import export


def _logits_and_targets(
    weights: Any, biases: Any, labels: Any, inputs: Any, sampled_values: Any, num_true: int, remove_hits: bool
) -> tuple[Any, Any]:
    """For each example, the corrected logits of its true classes and then of the sampled ones."""
    inputs = convert_to_tensor(inputs)
    sampled, *expected = map(tf.stop_gradient, sampled_values)
    sampled, count = tf.cast(sampled, dtypes.int64), tf.size(labels)
    classes = tf.concat([tf.reshape(labels, [-1]), sampled], 0)
    rows, offsets = (
        tf.cast(tf.nn.embedding_lookup(table, classes), inputs.dtype) for table in (weights, biases)
    )
    own_rows = tf.reshape(rows[:count], [-1, num_true, tf.shape(rows)[1]])
    true = tf.reduce_sum(inputs[:, None] * own_rows, 2) + tf.reshape(offsets[:count], [-1, num_true])
    others = tf.matmul(inputs, rows[count:], transpose_b=True) + offsets[count:]
    if remove_hits:
        examples, places, masks = tf.nn.compute_accidental_hits(labels, sampled, num_true)
        hits = tf.stack([tf.cast(examples, dtypes.int64), places], 1)
        others += tf.tensor_scatter_nd_update(tf.zeros_like(others), hits, tf.cast(masks, others.dtype))
    pairs = zip((true, others), expected, strict=True)
    logits = [part - tf.cast(tf.math.log(counts), part.dtype) for part, counts in pairs]
    return tf.concat(logits, 1), tf.concat([tf.ones_like(true) / num_true, tf.zeros_like(others)], 1)


@export("nn.nce_loss")
def nce_loss(
    weights: Any,
    biases: Any,
    labels: Any,
    inputs: Any,
    num_sampled: int,
    num_classes: int,
    num_true: int = 1,
    sampled_values: Any = None,
    remove_accidental_hits: bool = False,
    name: str | None = "nce_loss",
) -> Any:
    """Each example's noise-contrastive loss: that of telling its true classes from sampled ones."""
    labels = tf.cast(labels, dtypes.int64)
    sample = sampled_values or tf.random.log_uniform_candidate_sampler(
        labels, num_true, num_sampled, True, num_classes
    )
    logits, targets = _logits_and_targets(
        weights, biases, labels, inputs, sample, num_true, remove_accidental_hits
    )
    return tf.reduce_sum(tf.nn.sigmoid_cross_entropy_with_logits(targets, logits), 1, name=name)


@export("nn.sampled_softmax_loss")
def sampled_softmax_loss(
    weights: Any,
    biases: Any,
    labels: Any,
    inputs: Any,
    num_sampled: int,
    num_classes: int,
    num_true: int = 1,
    sampled_values: Any = None,
    remove_accidental_hits: bool = True,
    seed: Any = None,
    name: str | None = "sampled_softmax_loss",
) -> Any:
    """Each example's softmax cross-entropy over its true classes and the sampled ones."""
    labels = tf.cast(labels, dtypes.int64)
    sample = sampled_values or tf.random.log_uniform_candidate_sampler(
        labels, num_true, num_sampled, True, num_classes, seed
    )
    logits, targets = _logits_and_targets(
        weights, biases, labels, inputs, sample, num_true, remove_accidental_hits
    )
    return tf.nn.softmax_cross_entropy_with_logits(targets, logits, name=name)
