"""Connectionist temporal classification."""

from __future__ import annotations

from typing import Any

import everflow as tf
from everflow._src.core import dtypes
from everflow._src.core.conversion import convert_to_tensor
from everflow._src.core.exports import export
from everflow._src.ops.families import dims_of

# Finite, so that impossible paths give no NaN to a gradient.
_NEVER = -1e30
# Minus the loss, as in TensorFlow, of labels that do not fit into their frames.
_LOG_ZERO = -706.8936


def _shifted(scores: Any, places: int) -> Any:
    return tf.pad(scores, [[0, 0], [places, 0]], constant_values=_NEVER)[:, :-places]


@export("nn.ctc_loss")
def ctc_loss(
    labels: Any,
    logits: Any,
    label_length: Any,
    logit_length: Any,
    logits_time_major: bool = True,
    unique: Any = None,
    blank_index: int | None = None,
    name: str | None = None,
) -> Any:
    """For each sequence, minus the log of the probability of all the frame labellings that spell it."""
    if isinstance(labels, tf.SparseTensor):
        if blank_index is None:
            raise ValueError("Argument `blank_index` must be given when `labels` is a SparseTensor.")
        label_length = tf.math.unsorted_segment_sum(
            tf.ones_like(labels.values), labels.indices[:, 0], labels.dense_shape[0]
        )
        labels = tf.sparse.to_dense(labels)
    logits = convert_to_tensor(logits)
    wide = tf.cast(logits, dtypes.float32) if logits.dtype.size < 4 else logits
    log_probs = tf.nn.log_softmax(tf.transpose(wide, [1, 0, 2]) if logits_time_major else wide)
    batch, frames, classes = dims_of(log_probs)
    labels, ends = tf.cast(labels, dtypes.int32), 2 * tf.cast(label_length, dtypes.int32)[:, None]
    # The states are the labels, with a blank before, between and after them.
    places = tf.range(2 * dims_of(labels)[1] + 1)
    is_label = (places % 2 == 1) & (places < ends)
    spread = tf.gather(tf.pad(labels, [[0, 0], [0, 1]]), places // 2, axis=1)
    states = tf.where(is_label, spread, (blank_index or 0) % classes)
    may_skip = is_label & (states != tf.pad(states, [[0, 0], [2, 0]])[:, :-2])
    emissions = tf.transpose(tf.gather(log_probs, states, axis=2, batch_dims=1), [1, 0, 2])
    is_running = tf.range(frames)[:, None, None] < tf.cast(logit_length, dtypes.int32)[:, None]
    never = tf.constant(_NEVER, wide.dtype)

    def step(scores: Any, frame: tuple[Any, Any]) -> Any:
        ways = [scores, _shifted(scores, 1), tf.where(may_skip, _shifted(scores, 2), never)]
        updated = tf.where(frame[1], tf.reduce_logsumexp(tf.stack(ways), 0) + frame[0], scores)
        return tf.ensure_shape(updated, scores.shape)

    start = tf.where(places == 0, tf.zeros([batch, 1], wide.dtype), never)
    scores = tf.foldl(step, (emissions, is_running), start)
    total = tf.reduce_logsumexp(tf.where((places == ends) | (places == ends - 1), scores, never), 1)
    return tf.cast(
        -tf.where(total < never / 2, tf.constant(_LOG_ZERO, wide.dtype), total), logits.dtype, name
    )


@export("nn.ctc_greedy_decoder")
def ctc_greedy_decoder(
    inputs: Any, sequence_length: Any, merge_repeated: bool = True, blank_index: int | None = None
) -> tuple[list[Any], Any]:
    """The likeliest class of each frame, without blanks, and minus the sum of those classes' logits."""
    logits = tf.transpose(inputs, [1, 0, 2])
    _, frames, classes = dims_of(logits)
    best, is_running = tf.argmax(logits, 2), tf.sequence_mask(sequence_length, frames)
    blank = (-1 if blank_index is None else blank_index) % classes
    is_kept = is_running & (best != tf.cast(blank, best.dtype))
    if merge_repeated:
        is_kept &= best != tf.pad(best, [[0, 0], [1, 0]], constant_values=-1)[:, :-1]
    peaks = tf.reduce_max(logits, 2)
    scores = tf.reduce_sum(tf.where(is_running, peaks, tf.zeros_like(peaks)), 1, keepdims=True)
    is_kept.set_shape([None, None])
    return [tf.ragged.boolean_mask(tf.ensure_shape(best, [None, None]), is_kept).to_sparse()], -scores
