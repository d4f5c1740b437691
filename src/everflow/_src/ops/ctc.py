"""Connectionist temporal classification."""

from __future__ import annotations

import itertools
from typing import Any

import numpy as np

import everflow as tf
from everflow._src.core import dtypes, errors
from everflow._src.core.conversion import convert_to_tensor
from everflow._src.core.exports import export
from everflow._src.core.graph import named
from everflow._src.core.op import Op, no_gradient
from everflow._src.core.tensor import Tensor
from everflow._src.kernels.beam_search import best_labellings
from everflow._src.ops.checks import checked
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


def checked_loss(
    logits: Any,
    indices: Any,
    values: Any,
    frames: Any,
    blank: int,
    collapses_labels: bool,
    merges_repeated: bool,
    ignores_longer: bool,
) -> Any:
    """The loss of sparse labels. Those longer than their frames are an error, or else cost nothing."""
    if not merges_repeated:
        raise NotImplementedError("ctc_merge_repeated=False is not supported")
    rows = tf.RaggedTensor.from_value_rowids(
        values, indices[:, 0], tf.size(frames, dtypes.int64), validate=False
    )
    labels, lengths = rows.to_tensor(), tf.cast(rows.row_lengths(), dtypes.int32)
    if collapses_labels:
        labels, lengths = collapse_repeated(labels, lengths)
    fits = lengths <= frames
    if not ignores_longer:
        logits = checked(logits, fits, "Not enough time for target transition sequence.")
    return ctc_loss(labels, logits, lengths, frames, blank_index=blank) * tf.cast(fits, logits.dtype)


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
    peaks = tf.stop_gradient(tf.reduce_max(logits, 2))
    scores = tf.reduce_sum(tf.where(is_running, peaks, tf.zeros_like(peaks)), 1, keepdims=True)
    is_kept.set_shape([None, None])
    return [tf.ragged.boolean_mask(tf.ensure_shape(best, [None, None]), is_kept).to_sparse()], -scores


def _beam_search(
    inputs: Any, sequence_length: Any, beam_width: int, top_paths: int, merge_repeated: bool
) -> Any:
    if inputs.ndim != 3 or sequence_length.shape != inputs.shape[1:2] or 0 in inputs.shape[::2]:
        raise ValueError("it takes logits of [frames, batch, classes], and a length for each sequence.")
    if sequence_length.max(initial=0) > len(inputs):
        message = f"A `sequence_length` of {sequence_length.max()} is more than the {len(inputs)} frames."
        raise errors.fail(errors.FailedPreconditionError, message)
    if not 1 <= top_paths <= beam_width:
        raise ValueError(f"`top_paths` must be from 1 to the beam width {beam_width}, got {top_paths}.")
    log_probs = inputs - np.logaddexp.reduce(inputs, axis=2, keepdims=True, dtype=np.float64)
    found = [
        best_labellings(log_probs[: max(length, 0), row], beam_width, top_paths)
        for row, length in enumerate(sequence_length)
    ]
    sparse = []
    for rank in range(top_paths):
        paths = [beams[rank][0] for beams in found]
        if merge_repeated:
            paths = [tuple(label for label, _ in itertools.groupby(path)) for path in paths]
        indices = [(row, place) for row, path in enumerate(paths) for place in range(len(path))]
        parts = indices, [*itertools.chain(*paths)], (len(paths), max(map(len, paths), default=0))
        sparse.append([np.array(part, np.int64) for part in parts])
    scores = np.array([[score for _, score in beams] for beams in found], inputs.dtype)
    places, values, shapes = zip(*sparse, strict=True)
    return [*(part.reshape(-1, 2) for part in places), *values, *shapes, scores.reshape(-1, top_paths)]


def _beam_shapes(inputs: Tensor, sequence_length: Tensor, top_paths: int, **attrs: Any) -> list[Any]:
    batch = inputs.shape.with_rank(3)[1:2].merge_with(sequence_length.shape)
    return [*(shape for shape in ([None, 2], [None], [2]) for _ in range(top_paths)), [*batch, top_paths]]


CTCBeamSearchDecoder = Op(
    "CTCBeamSearchDecoder",
    "inputs: T, sequence_length: int32 -> decoded_indices: top_paths*int64, decoded_values: top_paths*int64,"
    " decoded_shape: top_paths*int64, log_probability: T",
    types={"T": {dtypes.float32, dtypes.float64}},
    defaults={"merge_repeated": True},
    numpy=_beam_search,
    shape=_beam_shapes,
    grad=no_gradient,
)


def beam_search(
    inputs: Any, sequence_length: Any, beam_width: int, top_paths: int, merge_repeated: bool
) -> tuple[list[Any], Any]:
    attrs: dict[str, Any] = {
        "beam_width": beam_width,
        "top_paths": top_paths,
        "merge_repeated": merge_repeated,
    }
    *parts, scores = CTCBeamSearchDecoder(inputs, sequence_length, **attrs)
    return [tf.SparseTensor(*parts[rank::top_paths]) for rank in range(top_paths)], scores


@export("nn.ctc_beam_search_decoder")
def ctc_beam_search_decoder(
    inputs: Any, sequence_length: Any, beam_width: int = 100, top_paths: int = 1
) -> tuple[list[Any], Any]:
    """The `top_paths` likeliest labellings that a beam finds, and their log-probabilities. Blank is last."""
    return beam_search(inputs, sequence_length, beam_width, top_paths, merge_repeated=False)


def _packed(values: Any, is_kept: Any, width: Any) -> Any:
    """The kept values of each row at its front, followed by zeros."""
    places = tf.where(is_kept)
    columns = tf.gather_nd(tf.cumsum(tf.cast(is_kept, dtypes.int64), 1), places) - 1
    shape = tf.cast(tf.stack([tf.shape(values)[0], width]), dtypes.int64)
    return tf.scatter_nd(tf.stack([places[:, 0], columns], 1), tf.gather_nd(values, places), shape)


@export("nn.collapse_repeated")
def collapse_repeated(labels: Any, seq_length: Any, name: str | None = None) -> tuple[Any, Any]:
    """Each row with its runs of equal labels merged, padded with zeros, and the new lengths."""
    labels, seq_length = tf.ensure_shape(labels, [None, None]), convert_to_tensor(seq_length)
    width = dims_of(labels)[1]
    is_new = tf.not_equal(labels, tf.roll(labels, 1, 1)) | (tf.range(width) == 0)
    is_kept = is_new & tf.sequence_mask(seq_length, width)
    lengths = tf.reduce_sum(tf.cast(is_kept, dtypes.int32), 1)
    return named(_packed(labels, is_kept, tf.reduce_max(lengths)), name), tf.cast(lengths, seq_length.dtype)


@export("nn.ctc_unique_labels")
def ctc_unique_labels(labels: Any, name: str | None = None) -> list[Any]:
    """The distinct labels of each row, padded with zeros, and the place of each label among them."""
    labels = tf.cast(tf.ensure_shape(labels, [None, None]), dtypes.int64)
    width = dims_of(labels)[1]
    is_same = tf.equal(labels[:, :, None], labels[:, None, :])
    firsts = tf.reduce_min(tf.where(is_same, tf.range(width), width), 2)
    is_first = tf.equal(firsts, tf.range(width))
    numbers = tf.cumsum(tf.cast(is_first, dtypes.int32), 1, exclusive=True)
    return [named(_packed(labels, is_first, width), name), tf.gather(numbers, firsts, batch_dims=1)]
