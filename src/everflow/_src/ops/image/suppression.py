"""Non-maximum suppression: the best boxes that do not overlap better ones."""

from __future__ import annotations

import collections
import functools
import math
from collections.abc import Callable
from typing import Any

import numpy as np

from everflow._src.core import dtypes
from everflow._src.core.conversion import convert_to_tensor
from everflow._src.core.exports import export
from everflow._src.core.op import Op, no_gradient
from everflow._src.core.shapes import TensorShape
from everflow._src.ops.array_rules import check_scalar, static_int

_SCORE_TYPES = frozenset({dtypes.float16, dtypes.float32})

Overlap = Callable[[int, np.ndarray], np.ndarray]  # of one box with each of some others


def _intersection_over_union(boxes: np.ndarray) -> Overlap:
    boxes = boxes.astype(np.float32)
    low, high = np.minimum(boxes[:, :2], boxes[:, 2:]).T, np.maximum(boxes[:, :2], boxes[:, 2:]).T
    areas = (high - low).prod(0)

    def overlap(box: int, others: np.ndarray) -> np.ndarray:
        ends = np.minimum(high[:, others], high[:, box, None])
        shared = np.maximum(ends - np.maximum(low[:, others], low[:, box, None]), 0).prod(0)
        return np.where(shared > 0, shared / (areas[others] + areas[box] - shared), 0)

    return overlap


def _select(
    overlap: Overlap, scores: Any, most: Any, threshold: Any, lowest_score: Any, sigma: Any = 0
) -> tuple[np.ndarray, np.ndarray]:
    """The chosen indices and their scores. With a `sigma`, overlap lowers a score and removes nothing."""
    if most < 0 or sigma < 0:
        raise ValueError(f"the output size and `soft_nms_sigma` must be 0 or more, got {most} and {sigma}.")
    remaining = np.flatnonzero(scores > lowest_score)
    current = scores[remaining]
    chosen: list[int] = []
    chosen_scores = []
    while len(remaining) and len(chosen) < most:
        best = current.argmax()
        chosen.append(remaining[best])
        chosen_scores.append(current[best])
        overlaps = overlap(chosen[-1], remaining)
        if sigma > 0:
            current = current * np.exp(-0.5 / sigma * overlaps * overlaps)
        stays = current > lowest_score if sigma > 0 else ~(overlaps > threshold)
        stays[best] = False
        remaining, current = remaining[stays], current[stays]
    return np.array(chosen, np.int32), np.array(chosen_scores, scores.dtype)


def _check(boxes: Any, scores: Any, *scalars: Any, columns: int | None = 4) -> None:
    """Takes tensors or arrays. With no `columns`, there is one for each box."""
    count = TensorShape(scores.shape).with_rank(1)[0]
    if not TensorShape(boxes.shape).is_compatible_with([count, columns or count]):
        raise ValueError(
            f"scores of shape {scores.shape} need [{count}, {columns or count}], got {boxes.shape}."
        )
    for value in scalars:
        check_scalar(value, "each size and threshold")


def _check_threshold(threshold: Any) -> None:
    if not 0 <= threshold <= 1:
        raise ValueError(f"`iou_threshold` must be in [0, 1], got {threshold}.")


def _suppress(boxes: Any, scores: Any, most: Any, threshold: Any, *others: Any) -> tuple[Any, Any]:
    _check(boxes, scores, most, threshold, *others)
    _check_threshold(threshold)
    return _select(_intersection_over_union(boxes), scores, most, threshold, *others)


def _suppress_with_scores(*values: Any, pad_to_max_output_size: bool) -> list[Any]:
    indices, scores = _suppress(*values)
    padding = (0, int(values[2]) - len(indices) if pad_to_max_output_size else 0)
    return [np.pad(indices, padding), np.pad(scores, padding), np.array(len(indices), np.int32)]


def _suppress_by_overlaps(overlaps: Any, scores: Any, *limits: Any) -> Any:
    _check(overlaps, scores, *limits, columns=None)
    return _select(lambda box, others: overlaps[others, box], scores, *limits)[0]


def _selected_shape(*inputs: Any, columns: int | None = 4) -> list[Any]:
    _check(*inputs, columns=columns)
    return [None]


def _scored_shapes(*inputs: Any, pad_to_max_output_size: bool) -> list[Any]:
    _check(*inputs)
    length = static_int(inputs[2]) if pad_to_max_output_size else None
    return [[length], [length], []]


def _combined_length(classes: Any, per_class: Any, total: Any, pad_per_class: bool) -> Any:
    if not pad_per_class:
        return total
    return None if None in (classes, per_class, total) else min(total, per_class * classes)


def _combined_shapes(boxes: Any, scores: Any, *limits: Any, pad_per_class: bool, **attrs: Any) -> list[Any]:
    batch, count, classes = scores.shape.with_rank(3).as_list()
    boxes.shape.assert_is_compatible_with([batch, count, None, 4])
    length = _combined_length(classes, static_int(limits[0]), static_int(limits[1]), pad_per_class)
    return [[batch, length, 4], [batch, length], [batch, length], [batch]]


def _combined(boxes: Any, scores: Any, *limits: Any, pad_per_class: bool, clip_boxes: bool) -> list[Any]:
    per_class, total, threshold, lowest_score = limits
    batch, count, classes = TensorShape(scores.shape).with_rank(3).as_list()
    if boxes.shape not in ((batch, count, 1, 4), (batch, count, classes, 4)):
        raise ValueError(f"`boxes` must be [{batch}, {count}, 1 or {classes}, 4], got {list(boxes.shape)}.")
    if per_class <= 0 or total <= 0:
        raise ValueError(f"the output sizes must be positive, got {per_class} and {total}.")
    _check_threshold(threshold)
    boxes = np.broadcast_to(boxes, (batch, count, classes, 4))
    length = _combined_length(classes, int(per_class), int(total), pad_per_class)
    found = np.zeros((batch, length, 6), np.float32)  # the corners, the score and the class
    counts = np.zeros(batch, np.int32)
    for image in range(batch):
        rows = [np.zeros((0, 6), np.float32)]
        for label in range(classes):
            own = boxes[image, :, label]
            overlap = _intersection_over_union(own)
            chosen, values = _select(overlap, scores[image, :, label], per_class, threshold, lowest_score)
            rows.append(np.column_stack([own[chosen], values, np.full_like(values, label)]))
        candidates = np.concatenate(rows)
        best = candidates[np.argsort(-candidates[:, 4], kind="stable")[:length]]
        found[image, : len(best)], counts[image] = best, len(best)
    corners = found[..., :4].clip(0, 1) if clip_boxes else found[..., :4]
    return [corners, found[..., 4], found[..., 5], counts]


NonMaxSuppressionV3 = Op(
    "NonMaxSuppressionV3",
    "boxes: T, scores: T, max_output_size: int32, iou_threshold: T_threshold, score_threshold: T_threshold"
    " -> selected_indices: int32",
    types={"T": _SCORE_TYPES, "T_threshold": _SCORE_TYPES},
    numpy=lambda *values: _suppress(*values)[0],
    shape=_selected_shape,
    grad=no_gradient,
)
NonMaxSuppressionV5 = Op(
    "NonMaxSuppressionV5",
    "boxes: T, scores: T, max_output_size: int32, iou_threshold: T, score_threshold: T, soft_nms_sigma: T"
    " -> selected_indices: int32, selected_scores: T, valid_outputs: int32",
    types={"T": _SCORE_TYPES},
    defaults={"pad_to_max_output_size": False},
    numpy=_suppress_with_scores,
    shape=_scored_shapes,
    grad=no_gradient,
)
NonMaxSuppressionWithOverlaps = Op(
    "NonMaxSuppressionWithOverlaps",
    "overlaps: float32, scores: float32, max_output_size: int32, overlap_threshold: float32,"
    " score_threshold: float32 -> selected_indices: int32",
    numpy=_suppress_by_overlaps,
    shape=functools.partial(_selected_shape, columns=None),
    grad=no_gradient,
)
CombinedNonMaxSuppression = Op(
    "CombinedNonMaxSuppression",
    "boxes: float32, scores: float32, max_output_size_per_class: int32, max_total_size: int32,"
    " iou_threshold: float32, score_threshold: float32"
    " -> nmsed_boxes: float32, nmsed_scores: float32, nmsed_classes: float32, valid_detections: int32",
    numpy=_combined,
    shape=_combined_shapes,
    grad=no_gradient,
)

_Detections = collections.namedtuple(  # type: ignore[name-match]
    "CombinedNonMaxSuppression", ["nmsed_boxes", "nmsed_scores", "nmsed_classes", "valid_detections"]
)


@export("image.non_max_suppression")
def non_max_suppression(
    boxes: Any,
    scores: Any,
    max_output_size: Any,
    iou_threshold: Any = 0.5,
    score_threshold: Any = -math.inf,
    name: str | None = None,
) -> Any:
    """The indices of boxes by falling score, without those that overlap a chosen one too much."""
    thresholds = (
        convert_to_tensor(value, None, dtypes.float32) for value in (iou_threshold, score_threshold)
    )
    boxes = convert_to_tensor(boxes, None, dtypes.float32)
    return NonMaxSuppressionV3(boxes, scores, max_output_size, *thresholds, name=name)


@export("image.non_max_suppression_with_scores")
def non_max_suppression_with_scores(
    boxes: Any,
    scores: Any,
    max_output_size: Any,
    iou_threshold: Any = 0.5,
    score_threshold: Any = -math.inf,
    soft_nms_sigma: Any = 0.0,
    name: str | None = None,
) -> Any:
    """The chosen indices and their scores. A positive `soft_nms_sigma` makes overlap lower the scores."""
    boxes = convert_to_tensor(boxes, None, dtypes.float32)
    limits = max_output_size, iou_threshold, score_threshold, soft_nms_sigma
    return NonMaxSuppressionV5(boxes, scores, *limits, name=name)[:2]


@export("image.non_max_suppression_overlaps")
def non_max_suppression_overlaps(
    overlaps: Any,
    scores: Any,
    max_output_size: Any,
    overlap_threshold: Any = 0.5,
    score_threshold: Any = -math.inf,
    name: str | None = None,
) -> Any:
    """`non_max_suppression` with the overlap of each pair of boxes given as a square matrix."""
    limits = max_output_size, overlap_threshold, score_threshold
    return NonMaxSuppressionWithOverlaps(overlaps, scores, *limits, name=name)


@export("image.combined_non_max_suppression")
def combined_non_max_suppression(
    boxes: Any,
    scores: Any,
    max_output_size_per_class: Any,
    max_total_size: Any,
    iou_threshold: Any = 0.5,
    score_threshold: Any = -math.inf,
    pad_per_class: bool = False,
    clip_boxes: bool = True,
    name: str | None = None,
) -> Any:
    """Suppression for each image and class: the best boxes, scores and classes, padded, and their count."""
    limits = max_output_size_per_class, max_total_size, iou_threshold, score_threshold
    attrs = {"pad_per_class": pad_per_class, "clip_boxes": clip_boxes}
    return _Detections(*CombinedNonMaxSuppression(boxes, scores, *limits, name=name, **attrs))
