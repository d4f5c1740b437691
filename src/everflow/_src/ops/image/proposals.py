"""Suppression for batches, with outputs of a fixed size: padded indices, and region proposals."""

from __future__ import annotations

import collections
import math
from typing import Any

import everflow as tf
from everflow._src.core import dtypes
from everflow._src.core.conversion import convert_to_tensor
from everflow._src.core.exports import export
from everflow._src.ops.image.suppression import NonMaxSuppressionV5

# A proposal is at most this many times as large as its anchor.
_MOST_GROWTH = 1000 / 16

Proposals = collections.namedtuple("Proposals", ["rois", "roi_probabilities"])


def _suppress_each(boxes: Any, scores: Any, is_eligible: Any, most: Any, threshold: Any) -> tuple[Any, Any]:
    """For each of a batch, `most` indices that end in zeros, and how many are chosen ones."""

    def suppress(image: tuple[Any, Any]) -> tuple[Any, Any]:
        found = NonMaxSuppressionV5(*image, most, threshold, -math.inf, 0.0, pad_to_max_output_size=True)
        return found[0], found[2]

    scores = tf.where(is_eligible, tf.maximum(scores, dtypes.float32.min), -math.inf)
    return tf.map_fn(
        suppress, (boxes, tf.stop_gradient(scores)), fn_output_signature=(dtypes.int32, dtypes.int32)
    )


@export("image.non_max_suppression_padded")
def non_max_suppression_padded(
    boxes: Any,
    scores: Any,
    max_output_size: Any,
    iou_threshold: Any = 0.5,
    score_threshold: Any = -math.inf,
    pad_to_max_output_size: bool = False,
    name: str | None = None,
    sorted_input: bool = False,
    canonicalized_coordinates: bool = False,
    tile_size: int = 512,
) -> tuple[Any, Any]:
    """`non_max_suppression` over any batch axes: the indices, padded with zeros, and their count.

    An overlap equal to the threshold suppresses too, and a box with no positive coordinate is padding.
    """
    boxes, scores = (tf.stop_gradient(tf.cast(x, dtypes.float32)) for x in (boxes, scores))
    if not pad_to_max_output_size and (boxes.shape.rank or 0) > 2:
        raise ValueError("`pad_to_max_output_size` must be True for batched input.")
    batch, count = tf.shape(boxes)[:-2], tf.shape(boxes)[-2]
    size = tf.reduce_prod(batch)
    boxes, scores = tf.reshape(boxes, [size, count, 4]), tf.reshape(scores, [size, count])
    is_eligible = tf.reduce_any(boxes > 0, 2)
    if (known := tf.get_static_value(score_threshold)) is None or known != -math.inf:
        is_eligible &= scores > tf.cast(score_threshold, dtypes.float32)
    ranking = -tf.cast(tf.range(count), dtypes.float32) if sorted_input else scores
    threshold = tf.minimum(tf.math.nextafter(tf.cast(iou_threshold, dtypes.float32), 0.0), 1.0)
    most = tf.cast(max_output_size, dtypes.int32)
    indices, counts = _suppress_each(boxes, ranking, is_eligible, most, threshold)
    if not pad_to_max_output_size:
        return tf.identity(indices[0, : counts[0]], name), counts[0]
    return tf.reshape(indices, tf.concat([batch, [most]], 0), name), tf.reshape(counts, batch)


@export("image.generate_bounding_box_proposals")
def generate_bounding_box_proposals(
    scores: Any,
    bbox_deltas: Any,
    image_info: Any,
    anchors: Any,
    nms_threshold: Any = 0.7,
    pre_nms_topn: Any = 6000,
    min_size: Any = 16,
    post_nms_topn: int = 300,
    name: str | None = None,
) -> Any:
    """Faster R-CNN's proposals: the best anchors, moved by their deltas, clipped and suppressed.

    `scores` is [images, height, width, anchors], and each row of `image_info` starts with the image's
    height, width and scale. Boxes are [y1, x1, y2, x2], deltas [dy, dx, dh, dw], and the rest is zeros.
    """
    scores, deltas, info, anchors = (
        tf.stop_gradient(convert_to_tensor(x, dtypes.float32))
        for x in (scores, bbox_deltas, image_info, anchors)
    )
    dims = tf.shape(tf.ensure_shape(scores, [None] * 4))
    images, count = dims[0], tf.reduce_prod(dims[1:])
    scores, best = tf.math.top_k(tf.reshape(scores, [images, count]), tf.minimum(pre_nms_topn, count))
    deltas = tf.gather(tf.reshape(deltas, [images, count, 4]), best, batch_dims=1)
    first, last = tf.split(tf.gather(tf.reshape(anchors, [count, 4]), best), 2, axis=2)
    centres = first + (last - first) * (0.5 + deltas[..., :2])
    halves = (last - first) * tf.exp(tf.minimum(deltas[..., 2:], math.log(_MOST_GROWTH))) / 2
    first, last = (tf.clip_by_value(centres + step, 0.0, info[:, None, :2]) for step in (-halves, halves))
    is_large = tf.reduce_min(last - first, 2) >= tf.cast(min_size, dtypes.float32) * info[:, None, 2]
    boxes = tf.concat([first, last], 2)
    chosen, counts = _suppress_each(boxes, scores, is_large, post_nms_topn, nms_threshold)
    is_chosen = tf.sequence_mask(counts, post_nms_topn)
    rois = tf.where(is_chosen[..., None], tf.gather(boxes, chosen, batch_dims=1), 0.0, name)
    return Proposals(rois, tf.where(is_chosen, tf.gather(scores, chosen, batch_dims=1), 0.0))
